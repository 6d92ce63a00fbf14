"""Coarser groups of a fit's clusters, and recommendations for many labels."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from planted import drifting, fit
from scipy.cluster import hierarchy
from scipy.special import betaln

from cobayes import analysis
from cobayes.data import InputError, InputWarning, Relation, Relations
from cobayes.inference import load
from cobayes.models import IRM, ContinuousIRM, CorrectedIRM, DynamicIRM, FactorIRM, StudentT

ENDS = ["a", "b"]


def nested(values=False):
    """Two camps of three groups. Label n is in group n % 6, and in camp n % 2."""
    generator, (a, b) = np.random.default_rng(0), np.triu_indices(120, 1)
    chances = np.select([a % 6 == b % 6, a % 2 == b % 2], [0.8, 0.3], 0.02)
    frame = pd.DataFrame({"a": a, "b": b, "y": 2 * (a % 2 == b % 2) + generator.normal(0, 0.3, len(a))})
    return Relation.from_frame(frame[generator.random(len(a)) < chances], ENDS, ["y"] * values, directed=False)


@pytest.fixture(scope="module")
def result():
    return fit(CorrectedIRM(), nested(values=True), restarts=1)


def index(table, modulus):
    return analysis.adjusted_rand_index(table["cluster"].to_numpy(), table["label"].to_numpy() % modulus)


def test_every_cut_is_scipys_of_the_linkage(result):
    linkage, fine = result.hierarchy("b"), result.clusters("a")
    assert (index(fine, 6), index(result.clusters("a", k=2), 2)) == (1, 1)
    assert hierarchy.is_valid_linkage(linkage)
    assert hierarchy.is_monotonic(linkage)
    for k in range(1, 7):
        coarse = result.clusters("a", k=k)["cluster"]
        assert analysis.adjusted_rand_index(coarse.to_numpy(), hierarchy.cut_tree(linkage, k)[fine["cluster"], 0]) == 1
        assert coarse.value_counts().sort_index().is_monotonic_decreasing
    assert result.memberships("a", k=2).shape == (120, 2)
    assert result.profiles("a", k=2)["size"].tolist() == [60, 60]
    with pytest.warns(InputWarning, match="only 6"):
        pd.testing.assert_frame_equal(result.clusters("a", k=9), fine)
    with pytest.raises(InputError, match="k"):
        result.clusters("a", k=0)


def test_heights_are_the_fall_of_the_exact_evidence():
    found = fit(IRM(max_clusters=8, concentration=1.0), data := nested(), restarts=1, tolerance=1e-9)

    def evidence(k):
        clusters = found.clusters("a", k)["cluster"].to_numpy()
        sizes, ties = np.bincount(clusters, minlength=8), np.zeros((8, 8))
        np.add.at(ties, tuple(np.sort(clusters[data.codes], axis=0)), 1)
        cells = np.triu(np.outer(sizes, sizes), 1) + np.diag(sizes * (sizes - 1) / 2)
        sticks = betaln(1 + sizes[:-1], 1 + 120 - sizes.cumsum()[:-1]).sum()
        return sticks + (betaln(0.1 + ties, 0.1 + cells - ties) - betaln(0.1, 0.1)).sum()

    falls = [evidence(6) - evidence(k) for k in range(5, 0, -1)]
    assert found.hierarchy("a")[:, 2] == pytest.approx(falls, abs=0.5)


def test_coarse_blocks_count_and_average_their_cells(result):
    table, frame = result.blocks(k=2), result.data.to_frame()
    camps = result.clusters("a", k=2)["cluster"].to_numpy()
    counted = frame.groupby(list(np.sort(camps[frame[ENDS].to_numpy()], axis=1).T))["y"].agg(["size", "mean"])
    upper = table.query("a_cluster <= b_cluster")
    assert (upper["cells"].tolist(), upper["entries"].tolist()) == ([1770, 3600, 1770], counted["size"].tolist())
    assert upper["presence"].tolist() == pytest.approx((upper["entries"] / upper["cells"]).tolist(), abs=0.02)
    assert upper["y_mean"].tolist() == pytest.approx(counted["mean"].tolist(), abs=0.1)
    pd.testing.assert_frame_equal(result.blocks(k={"b": 2}), table)
    assert result.blocks(k=6)["presence"].tolist() == pytest.approx(result.blocks()["presence"].tolist())


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (ContinuousIRM(likelihood=StudentT(), max_clusters=8), nested(values=True)),
        (FactorIRM(max_clusters=8, affinities=2, tastes=2), nested(values=True)),
        (CorrectedIRM(), Relations({"ties": nested(), "weights": nested(values=True)})),
    ],
)
@pytest.mark.long_after(1)
def test_other_models_have_it_too(model, data):
    assert index(fit(model, data, restarts=1).clusters("a", k=2), 2) == 1


def test_clusters_that_move_have_it_too():
    data = Relation.from_frame(drifting()[0], ["a", "b", "t"], directed=False, time="t")
    found = fit(DynamicIRM(max_clusters=6), data, restarts=1)
    assert pd.crosstab(found.clusters("a")["cluster"], found.clusters("a", k=2)["cluster"]).gt(0).sum().sum() == 3
    assert found.blocks(k=2).query("a_cluster <= b_cluster")["entries"].sum() == data.entries


def test_the_report_suggests_the_camps_and_a_saved_fit_has_them(result, tmp_path):
    result.report(tmp_path / "report.html")
    assert "try 2 groups" in (tmp_path / "report.html").read_text()
    result.save(tmp_path / "fit.nc")
    assert load(tmp_path / "fit.nc").hierarchy("a") == pytest.approx(result.hierarchy("a"))
    assert len(analysis.plot_hierarchy(result, "a").lines) == 5 + 1


@pytest.mark.parametrize(("name", "least"), [("polblogs", 0.78), ("dolphins", 0.9)])
@pytest.mark.long_after(1)
def test_real_camps_are_found(name, least):
    if "COBAYES_DATA" not in os.environ:
        pytest.skip("COBAYES_DATA is not set")
    folder = Path(os.environ["COBAYES_DATA"]) / "networks" / name
    data = Relation.from_frame(pd.read_csv(folder / "edges.csv"), ["source", "target"], directed=False)
    found = fit(CorrectedIRM(), data, restarts=2).clusters("source", k=2).set_index("label")["cluster"]
    assert analysis.adjusted_rand_index(found, pd.read_csv(folder / "groups.csv", index_col=0)["group"]) > least


def test_recommendations_for_many_are_each_labels_own(result):
    several = result.recommend([7, 3], k=4)
    pd.testing.assert_frame_equal(several, pd.concat([result.recommend(n, k=4) for n in (7, 3)], ignore_index=True))
    every = result.recommend(None, k=1, among=range(12))
    assert every["a"].tolist() == list(range(120))
    assert every["b"].max() < 12

    ranked = result.recommend(7, k=120)["b"].tolist()
    assert result.recommend(7, k=3, exclude=ranked[:2])["b"].tolist() == ranked[2:5]
    assert result.recommend(7, k=3, among={"b": ranked[4::2]}, exclude=[ranked[4]])["b"].tolist() == ranked[6:11:2]
    assert result.recommend(7, k=1, exclude=pd.DataFrame({"a": ranked[:1], "b": 7}))["b"].tolist() == ranked[1:2]
    assert result.recommend(7, among=[7]).empty
    for options, message in (({"among": [999]}, "Unknown b"), ({"label": []}, "at least one")):
        with pytest.raises(InputError, match=message):
            result.recommend(**{"label": 7} | options)
