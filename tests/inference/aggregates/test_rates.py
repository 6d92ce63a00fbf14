"""Rates, gaps, districts and baselines, against simulated tables and sums by hand."""

import numpy as np
import pandas as pd
import pytest
from planted import census, fit
from scipy import special, stats

from cobayes.data import InputError, Margins
from cobayes.inference import load
from cobayes.inference.aggregates.counts import Tally
from cobayes.inference.aggregates.rates import Rates
from cobayes.models import AreaCrosstab, Crosstab

RNG = np.random.default_rng(0)
ROWS = RNG.multinomial(600, RNG.dirichlet([1.5, 1.5, 1.5], 60))
LOGITS = np.log([[0.6, 0.1, 0.3], [0.1, 0.4, 0.5], [0.3, 0.3, 0.4]]) + 0.1 * RNG.standard_normal((60, 1, 3))
TABLES = RNG.multinomial(ROWS, special.softmax(LOGITS, axis=2))
FRAME = pd.DataFrame(np.c_[ROWS, TABLES.sum(axis=1)[:, :2]], columns=list("xyzab")).assign(
    county=np.repeat(["Ash", "Elm", "Oak"], 20), ward=np.tile(range(20), 3)
)
VARIABLES = {"race": list("xyz"), "vote": list("ab")}


@pytest.fixture(scope="module")
def result():
    return fit(AreaCrosstab(given="race"), Margins.from_wide(FRAME, ["county", "ward"], VARIABLES, rest="none"))


def holds(found, name, truth):
    return ((found[f"{name}_low"] <= truth.ravel() + 1e-9) & (truth.ravel() <= found[f"{name}_high"] + 1e-9)).mean()


def test_chance_in_a_gap_and_among_some_levels_is_that_of_random_tables():
    rows, columns = np.array([300, 500, 200]), np.array([250, 450, 300])
    tables = stats.random_table(rows, columns, seed=0).rvs(20_000)
    mean = tables.mean(axis=0).ravel()
    tally = Tally(mean, mean[None], tables.var(axis=0).ravel(), 0 * mean, np.minimum.outer(rows, columns).ravel())
    for among in (None, np.array([0, 2])):
        chosen = tables if among is None else tables[..., among]
        shares = chosen / chosen.sum(axis=2, keepdims=True)
        rates = Rates.of(tally, 3, among, are_known=True)
        assert rates.of_people(np.sqrt(rates.flat.noise)) == pytest.approx(shares.std(axis=0).ravel(), rel=0.03)
        gaps, spreads = rates.gaps(3), (shares[:, [0, 0, 1]] - shares[:, [1, 2, 2]]).std(axis=0)
        assert gaps.of_people(np.sqrt(gaps.flat.noise)) == pytest.approx(spreads.ravel(), rel=0.03)


@pytest.mark.parametrize("among", [None, ["b", "a"]])
def test_gaps_are_differences_of_rates_and_hold_the_truth(result, among):
    rates, gaps = result.rates("vote", "race", among=among), result.gaps("vote", "race", among=among)
    assert list(gaps) == ["vote", "race_a", "race_b", "gap", "gap_low", "gap_high", "p_above_0"]
    counts = result.table("race", "vote")["count"].to_numpy().reshape(3, 3)[:, : len(among or "all")]
    np.testing.assert_allclose(rates["rate"], (counts / counts.sum(axis=1, keepdims=True)).ravel())
    by_cell = rates.set_index(["race", "vote"])["rate"]
    sides = [by_cell[list(zip(gaps[side], gaps["vote"], strict=True))].to_numpy() for side in ("race_a", "race_b")]
    np.testing.assert_allclose(gaps["gap"], sides[0] - sides[1], atol=1e-12)

    truth = TABLES.sum(axis=0)[:, : counts.shape[1]]
    truth = truth / truth.sum(axis=1, keepdims=True)
    assert holds(rates, "rate", truth) == holds(gaps, "gap", truth[[0, 0, 1]] - truth[[1, 2, 2]]) == 1
    assert gaps["p_above_0"][0] > 0.95 and gaps["gap_low"][0] > 0
    assert ((gaps["p_above_0"] > 0.97) <= (gaps["gap_low"] > 0)).all()
    assert (gaps["gap_high"] - gaps["gap_low"]).max() < 0.7


def test_areas_are_summed_into_districts(result, tmp_path):
    each = result.table("race", "vote", by=["county", "ward"])
    assert (
        each[["county", "ward"]].drop_duplicates().to_numpy().tolist() == FRAME[["county", "ward"]].to_numpy().tolist()
    )
    counties = result.table("race", "vote", by="county")
    np.testing.assert_allclose(counties["count"], each.groupby(["county", "race", "vote"])["count"].sum())
    assert holds(counties, "count", TABLES.reshape(3, 20, 3, 3).sum(axis=1)) > 0.9

    districts = FRAME.assign(seat=FRAME["ward"] % 2).set_index(["ward", "county"])["seat"][::-1]
    seats = result.table("race", "vote", by=districts)
    np.testing.assert_allclose(seats["count"], each.groupby([each["ward"] % 2, "race", "vote"])["count"].sum())
    assert list(result.gaps("vote", "race", among=["a", "b"], by=districts))[:2] == ["seat", "vote"]
    pd.testing.assert_frame_equal(result.table("race", "vote", by=districts.reset_index()), seats)
    north = result.table("race", "vote", by={"Ash": "N", "Elm": "N", "Oak": "S"})["count"][:9]
    np.testing.assert_allclose(north, counties["count"][:18].to_numpy().reshape(2, 9).sum(axis=0))
    everything = pd.Series("all", result.data.areas)
    pd.testing.assert_frame_equal(result.rates("vote", "race", by=everything).iloc[:, 1:], result.rates("vote", "race"))

    result.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(load(tmp_path / "fit.nc").table("race", "vote", by=districts), seats)


def test_the_baselines_are_the_classical_ones(result):
    found, columns = result.baselines(), TABLES.sum(axis=1)
    pd.testing.assert_frame_equal(found.iloc[:, :5], result.rates("vote", "race"))
    rows, people = ROWS[:, :, None], ROWS.sum(axis=0)[:, None]
    expected = {
        "goodman": np.linalg.solve(ROWS.T @ ROWS, ROWS.T @ columns),
        "neighbourhood": (rows * columns[:, None] / 600).sum(axis=0) / people,
        "bound_low": (rows + columns[:, None] - 600).clip(min=0).sum(axis=0) / people,
        "bound_high": np.minimum(rows, columns[:, None]).sum(axis=0) / people,
    }
    for name, rates in expected.items():
        np.testing.assert_allclose(found[name], rates.ravel(), err_msg=name)
    voters = expected["goodman"][:, :2]
    np.testing.assert_allclose(result.baselines(among=["a", "b"])["goodman"], (voters.T / voters.sum(axis=1)).T.ravel())


def test_a_suppressed_count_is_in_doubt():
    frame = pd.DataFrame({"area": [0, 1], "x": [50, "<5"], "y": [50, "<5"], "a": [60, 4], "b": [40, 0]})
    result = fit(AreaCrosstab(), Margins.from_wide(frame, "area", {"race": list("xy"), "vote": list("ab")}), draws=16)
    row = result.table("race", "vote", by="area").iloc[4]
    assert row["count_low"] <= 1 < row["count"] < 3 <= row["count_high"]


@pytest.mark.long
def test_a_crosstabs_rate_given_two_variables_has_the_doubt_of_its_sample():
    everyone = census(30_000)
    result = fit(Crosstab(factors=2, classes=16), Margins.from_population(everyone, 1000))
    row = result.rates("z", ["x", "y"]).iloc[0]
    seen = len(result.data.records.query("x == 0 and y == 0"))
    assert row["rate_high"] - row["rate_low"] > 3.29 * np.sqrt(0.16 / seen) / 3
    gap = result.gaps("z", "x").iloc[0]
    assert gap["gap_low"] < -0.5 < gap["gap_high"] < gap["gap_low"] + 0.15


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda result: result.rates("vote", "race", among=["a", "c"]), "Unknown level of 'vote'"),
        (lambda result: result.rates("vote", "race", among="a"), "at least two"),
        (lambda result: result.gaps("vote", ["race", "county"]), "one given variable"),
        (lambda result: result.table("vote", by=pd.Series({"Ash / 0": 1})), "no district for.*'Ash / 1'"),
        (lambda result: result.table("vote", by=pd.Series(1, result.data.areas, name="vote")), "two columns 'vote'"),
    ],
)
def test_bad_questions_are_named(result, ask, message):
    with pytest.raises(InputError, match=message):
        ask(result)
