"""No record can be read back from a default save, or from a command's folder. A fit in memory shows that they could."""

import numpy as np
import pandas as pd
import pytest
from disclosure import long_tailed, matrix, shown, subtracted
from planted import census, fit, shoppers
from typer.testing import CliRunner

from cobayes import analysis
from cobayes.cli.app import app
from cobayes.data import Aggregates, Margins
from cobayes.inference import load
from cobayes.inference.saving import storage
from cobayes.models import CopulaCooccurrence, Crosstab

EVERYONE = long_tailed(400, 250)


def reopened(result, folder, **options):
    result.save(folder / "fit.nc", **options)
    return load(folder / "fit.nc")


def with_holders(table, records):
    """The attacker is told how many records have each item."""
    return matrix(table, records.columns, "both") + np.diag(records.sum())


@pytest.mark.parametrize("people", [80, 400], ids=["a census", "a sample"])
@pytest.mark.long_after(1)
def test_a_default_save_gives_no_basket_back(people, tmp_path):
    everyone = EVERYONE[:people].loc[:, EVERYONE[:people].any()]
    data = Aggregates(everyone.sum(), people, everyone[:80])
    result, records = fit(CopulaCooccurrence(), data), data.records
    assert shown(result.pairs(), records) > 0.4

    table = reopened(result, tmp_path).pairs()
    assert shown(table, records) <= 0.05
    assert subtracted(records.T.to_numpy() @ records.to_numpy(), records) > 60
    assert subtracted(with_holders(table, records), records) == 0

    (evidence,) = storage.read(tmp_path / "fit.nc")["evidence"]
    assert records.iloc[:, evidence["columns"]].sum().min() >= 5
    steps = evidence["departures"] * evidence["records"] / result._strata[0].of_records / 5
    np.testing.assert_allclose(steps, steps.round(), atol=1e-6)


@pytest.mark.long
def test_a_commands_folder_gives_none_back(tmp_path):
    everyone = EVERYONE[:120].loc[:, EVERYONE[:120].any()].add_prefix("item")
    everyone.sum().rename_axis("item").rename("count").to_csv(tmp_path / "totals.csv")
    everyone[:80].to_csv(tmp_path / "records.csv", index=False)
    arguments = ["cooccur", tmp_path / "totals.csv", "--population", 120, "--records", tmp_path / "records.csv"]
    assert CliRunner().invoke(app, list(map(str, [*arguments, "--out", tmp_path / "out"]))).exit_code == 0

    table = pd.read_csv(tmp_path / "out" / "pairs.csv")
    assert shown(table, everyone[:80]) <= 0.05
    assert subtracted(with_holders(table, everyone[:80]), everyone[:80]) == 0
    assert table["both"].tolist() == pytest.approx(load(tmp_path / "out" / "fit.nc").pairs()["both"].tolist(), rel=1e-4)


@pytest.mark.long
def test_a_level_that_one_person_has_does_not_show_their_others(tmp_path):
    everyone = census(60).assign(job=["mayor"] + ["clerk", "cook"] * 29 + ["cook"])
    result = fit(Crosstab(), Margins.from_population(everyone, 60))
    for each, is_shown in ((result, True), (reopened(result, tmp_path), False)):
        table = each.table("job", "x", "y", "z").query("job == 'mayor'")
        assert (table["count"].max() > 0.5) == (table["count_low"].max() > 0.5) == is_shown


@pytest.mark.long
def test_with_many_records_a_default_save_keeps_what_the_classes_miss(tmp_path):
    everyone = shoppers(40_000, 8)[0]
    model = CopulaCooccurrence(strength_prior=0.01, general_prior=0.0)
    result = fit(model, Aggregates.from_population(everyone, 4000), max_steps=2000)
    saved = reopened(result, tmp_path)
    errors = [analysis.cooccurrence_error(each.pairs(), everyone) for each in (result, saved)]
    assert errors[1] < 1.5 * errors[0] < 0.1 * analysis.cooccurrence_error(analysis.independence(result.data), everyone)
    reach = saved.count(any_of=list(everyone)[:4])
    assert reach["low"] <= everyone.iloc[:, :4].any(axis=1).sum() <= reach["high"]
    pd.testing.assert_frame_equal(reopened(saved, tmp_path).pairs(), saved.pairs())
    pd.testing.assert_frame_equal(reopened(result, tmp_path, include_data=True).pairs(), result.pairs())
