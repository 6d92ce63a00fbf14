"""Two ranks against one process, for each kind of closed form."""

import numpy as np
import pandas as pd
import pytest
import sharded_fits
from launching import torchrun
from planted import fit

from cobayes.analysis import adjusted_rand_index
from cobayes.data import InputError
from cobayes.inference import load


@pytest.mark.long
def test_two_ranks_match_one_process(tmp_path):
    done = torchrun(sharded_fits.__file__, tmp_path)
    assert done.returncode == 0, done.stderr
    for name, case in sharded_fits.CASES.items():
        model, relation = case()
        alone, sharded = fit(model, relation, restarts=1), load(tmp_path / f"{name}.nc")
        assert sharded.model.max_clusters == alone.model.max_clusters, name
        cells = relation.to_frame()[list(relation.axes)][::9]
        if name == "factors":  # they start at random on each rank
            assert sharded.history[-1] == pytest.approx(alone.history[-1], rel=2e-3)
            assert (sharded.predict(cells)["y0_mean"] - alone.predict(cells)["y0_mean"]).abs().mean() < 0.2
            continue
        if name == "sparse":  # each rank evens out its own messages
            found = [each.clusters("source") for each in (sharded, alone)]
            assert found[0]["cluster"].nunique() == 4
            assert adjusted_rand_index(*(each["cluster"].to_numpy() for each in found)) > 0.9
            assert found[0]["probability"].mean() == pytest.approx(found[1]["probability"].mean(), abs=0.01)
            continue
        assert sharded.history[-1] == pytest.approx(alone.history[-1], rel=1e-6), name
        if name != "single precision":
            np.testing.assert_allclose(sharded.history, alone.history, rtol=1e-9, err_msg=name)
        for axis in relation.axes:
            pd.testing.assert_frame_equal(sharded.clusters(axis), alone.clusters(axis), atol=1e-5, obj=name)
        counts = ["cells", "entries"]
        pd.testing.assert_frame_equal(sharded.blocks()[counts], alone.blocks()[counts], obj=name)
        pd.testing.assert_frame_equal(sharded.predict(cells, None), alone.predict(cells, None), atol=0.02, obj=name)
        assert sharded.data.known_cells == relation.known_cells

    gathered, relation = load(tmp_path / "untidy.nc"), sharded_fits.untidy()
    pd.testing.assert_frame_equal(gathered.data.to_frame(), relation.to_frame())
    np.testing.assert_array_equal(gathered.data.unknown, relation.unknown)

    # Without its entries a fit says what it lacks, and the way out that it names works.
    outlined, relation = load(tmp_path / "counts.nc"), sharded_fits.CASES["counts"]()[1]
    for call in (outlined.to_arviz, lambda: outlined.recommend(0), lambda: fit(outlined.model, outlined.data)):
        with pytest.raises(InputError, match="leaves with its ranks"):
            call()
    assert len(fit(outlined.model, relation, init=outlined).recommend(0, k=2)) == 2
    assert "Only closed-form fits" in (tmp_path / "refusal.txt").read_text()
