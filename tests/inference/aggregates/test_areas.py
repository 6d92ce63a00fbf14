"""Tables for many areas, against simulated truth, brute force and their own margins."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from planted import fit, voters
from scipy import stats

from cobayes import analysis
from cobayes.data import InputError, InputWarning, Margins, read_margins
from cobayes.data.core.rounding import whole_tables
from cobayes.inference import load
from cobayes.models import AreaCrosstab, Crosstab
from cobayes.models.core.distributions import tensor
from cobayes.models.families.areas import SumOfMultinomials

pytestmark = pytest.mark.filterwarnings("ignore::cobayes.inference.ConvergenceWarning")
EVERYONE = voters()
ROWS = [(0, "x", "a", 6), (0, "x", "b", 4), (0, "y", "p", 7), (0, "y", "q", 3), (1, "x", "a", 5), (1, "y", "q", 5)]
COUNTS = pd.DataFrame(ROWS, columns=["area", "variable", "level", "count"])


def by_area(everyone, records=0, **options):
    return Margins.from_population(everyone, records, by="area", **options)


def true_rate(everyone):
    return (everyone["vote"][everyone["group"] == "a"] == "no").mean()


def first_rate(result):
    return result.rates("vote", "group").iloc[0, 2:].tolist()


def assert_margins_met(table, everyone):
    for name in set(table) & set(everyone) - {"area"}:
        found = table.groupby(["area", name])["count"].sum()
        np.testing.assert_allclose(
            found, everyone.value_counts(["area", name]).reindex(found.index, fill_value=0), atol=1e-4
        )


@pytest.fixture(scope="module")
def result():
    return fit(AreaCrosstab(), by_area(EVERYONE))


def test_the_margins_are_scored_with_the_moments_of_the_multinomials():
    rates, design = (
        np.array([[0.5, 0.2, 0.2, 0.1], [0.1, 0.1, 0.3, 0.5]]),
        np.array([[1.0, 0, 1, 0], [1, 0, 0, 1], [0, 1, 1, 0], [0, 1, 0, 1]]),
    )
    outcomes = list(itertools.product(range(4), repeat=3))  # two people of the first row, and one of the second
    counts, chances = design[outcomes,].sum(axis=1), rates[[0, 0, 1], outcomes].prod(axis=1)
    normal = stats.multivariate_normal(chances @ counts, np.cov(counts.T, aweights=chances, ddof=0) + 0.1 * np.eye(4))
    with torch.no_grad():
        found = SumOfMultinomials(tensor([[2.0, 1.0]]), tensor(rates), tensor(design)).log_prob(tensor(counts[[7]]))
    assert float(found) == pytest.approx(normal.logpdf(counts[7]))


def test_it_finds_what_goodmans_regression_finds(result):
    rate, low, high = first_rate(result)
    assert rate == pytest.approx(true_rate(EVERYONE), abs=0.03)
    assert 0.7 < low < true_rate(EVERYONE) < high
    assert analysis.goodman_table(result.data, "group", "vote")["count"][0] / (
        EVERYONE["group"] == "a"
    ).sum() == pytest.approx(0.9, abs=0.02)
    assert result.given == "group"
    assert result.diagnose().ok


def test_areas_meet_their_margins_add_up_and_hold_the_truth(result):
    table = result.table("vote", "group", by="area").set_index(["area", "vote", "group"])
    assert_margins_met(table.reset_index(), EVERYONE)
    np.testing.assert_allclose(table.groupby(["vote", "group"])["count"].sum(), result.table("vote", "group")["count"])
    truth = EVERYONE.value_counts(table.index.names).reindex(table.index, fill_value=0)
    assert truth.between(table["count_low"], table["count_high"]).mean() > 0.85
    rates = result.rates("group", "vote", by="area")
    np.testing.assert_allclose(
        rates["rate"], table["count"] / table.groupby(["area", "vote"])["count"].transform("sum")
    )


def test_a_synthetic_population_is_whole_and_meets_the_margins(result):
    people = result.sample_records()
    assert_margins_met(people.value_counts().reset_index(), EVERYONE)
    assert true_rate(people) == pytest.approx(0.88, abs=0.15)
    assert not people.equals(result.sample_records(seed=1))
    assert len(result.sample_records(7)) == 7


@given(st.integers(0, 10**6))
def test_rounding_meets_the_margins_and_fills_no_empty_cell(seed):
    rng = np.random.default_rng(seed)
    design = np.hstack([np.eye(2).repeat(2, axis=0), np.tile(np.eye(2), (2, 1))])
    whole = rng.poisson(1.5, (3, 3, 4))
    swap = (
        np.outer([1, -1, 0], [1, -1, 0, 0])
        * rng.random((3, 1, 1))
        * (whole[:, :2, :2] > 0).all(axis=(1, 2), keepdims=True)
    )
    margins = np.hstack([whole.sum(axis=2), whole.sum(axis=1) @ design])
    found = whole_tables(whole + swap, design, margins, rng)
    np.testing.assert_array_equal(np.hstack([found.sum(axis=2), found.sum(axis=1) @ design]), margins)
    assert not found[whole == 0].any()


def test_it_is_saved_exported_and_drawn(result, tmp_path):
    result.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(load(tmp_path / "fit.nc").tables(by="area"), result.tables(by="area"))
    exported = result.to_arviz(draws=4)
    assert exported.log_likelihood["margins"].shape == (4, 4, 60)
    assert (
        abs(exported.posterior_predictive["margins"].mean(["chain", "draw"]) - exported.observed_data["margins"]).mean()
        < 8
    )
    np.testing.assert_allclose(
        analysis.plot_rates(result).lines[0].get_xdata(), result.rates("vote", "group")["rate"][::2]
    )
    assert len(analysis.plot_flow(result).collections) == 4
    assert len(analysis.plot_areas(result, "a", "no").lines[0].get_xdata()) == 60


@pytest.mark.parametrize("method", ["svi", "map"])
def test_other_methods_agree(result, method):
    assert first_rate(fit(AreaCrosstab(), result.data, method=method))[0] == pytest.approx(
        first_rate(result)[0], abs=0.03
    )


def test_without_any_allowance_for_context_the_interval_is_a_regressions(result):
    _, low, high = first_rate(fit(AreaCrosstab(context_prior=0), result.data, draws=16))
    assert high - low < 0.06


def test_it_recovers_its_own_simulation(result):
    model = AreaCrosstab(given="group", context_prior=0)
    simulated = model.simulate(result.data, given={"association": [[-1.0, 1.0], [0.5, -0.5]]})
    assert true_rate(simulated.truth["everyone"]) == pytest.approx(0.12, abs=0.03)
    assert first_rate(fit(model, simulated.data, draws=8))[0] == pytest.approx(
        true_rate(simulated.truth["everyone"]), abs=0.03
    )


@pytest.mark.parametrize("everyone", [voters(spread=0), voters(areas=1)], ids=["alike", "one"])
def test_areas_that_tell_little_are_named_and_give_wide_intervals(everyone):
    result = fit(AreaCrosstab(), by_area(everyone), draws=16)
    assert "too few or too alike" in str(result.diagnose())
    assert not result.diagnose().ok
    assert np.diff(first_rate(result)[1:]) > 0.2


def test_a_survey_undoes_an_ecological_fallacy_and_relates_a_third_variable():
    everyone = voters(20, by_neighbours=True)
    assert first_rate(fit(AreaCrosstab(given="group"), by_area(everyone), draws=8))[0] > true_rate(everyone) + 0.1
    everyone["sex"] = np.where((everyone["vote"] == "no") ^ (np.arange(len(everyone)) % 5 == 0), "f", "m")
    with pytest.raises(InputError, match="two variables"):
        fit(AreaCrosstab(), by_area(everyone))
    result = fit(AreaCrosstab(given="group"), by_area(everyone, 600), draws=16)
    assert first_rate(result)[0] == pytest.approx(true_rate(everyone), abs=0.04)
    assert result.rates("sex", ["group", "vote"])["rate"].tolist() == pytest.approx([0.8, 0.2, 0.2, 0.8] * 2, abs=0.08)
    assert_margins_met(result.table("sex", "vote", "group", by="area"), everyone)
    assert_margins_met(result.sample_records().value_counts().reset_index(), everyone)


def test_a_survey_that_contradicts_the_margins_is_named():
    data = by_area(voters(6), 200)
    swapped = data.replace(records=data.records.assign(vote=0.0))
    assert "contradict" in str(fit(AreaCrosstab(), swapped, method="map", max_steps=25).diagnose())


def test_much_scatter_does_not_pass_for_independence():
    rng = np.random.default_rng(0)
    sizes = rng.integers(50, 600, 300)
    rows = np.c_[sizes, 1000 - sizes]
    no = rng.binomial(rows, rng.beta(8 * np.array([0.9, 0.4]), 8 * np.array([0.1, 0.6]), (300, 2))).sum(axis=1)
    sides = {"group": pd.DataFrame(rows).stack(), "vote": pd.DataFrame(np.c_[no, 1000 - no]).stack()}
    counts = pd.concat(sides, names=["variable", "area", "level"]).reset_index(name="count")
    rate, low, high = first_rate(fit(AreaCrosstab(given="group"), Margins(counts, by="area"), draws=32))
    assert rate > 0.77
    assert low < 0.9 < high


def test_features_let_the_rates_vary():
    flipped = EVERYONE.assign(area=EVERYONE["area"] + 60, vote=EVERYONE["vote"].map({"no": "yes", "yes": "no"}))
    features = pd.DataFrame({"area": range(120), "side": ["north"] * 60 + ["south"] * 60})
    result = fit(AreaCrosstab(), by_area(pd.concat([EVERYONE, flipped]), features=features), draws=8)
    rates = result.rates("vote", "group", by="area")["rate"][::4]
    assert [rates[:60].mean(), rates[60:].mean()] == pytest.approx([0.88, 0.12], abs=0.06)


def test_odd_areas_and_impossible_cells():
    counts = pd.concat([COUNTS, pd.DataFrame([(2, "x", "a", 0)], columns=COUNTS.columns)])
    result = fit(AreaCrosstab(), Margins(counts, by="area", impossible=[{"x": "b", "y": "q"}]), draws=8)
    assert result.table("x", "y", by="area")["count"].tolist() == pytest.approx(
        [3, 3, 4, 0, 0, 5, 0, 0, 0, 0, 0, 0], abs=1e-5
    )
    assert result.table("x", "y")["count_low"].tolist() == result.table("x", "y")["count_high"].tolist() == [3, 8, 4, 0]
    assert result.rates("y", "x", by="area")["rate"].isna().tolist() == [False] * 6 + [True] * 6


def test_totals_shares_and_files_give_the_same_areas(tmp_path):
    plain = Margins(COUNTS, by="area").area_counts
    assert plain.tolist() == [[6, 4, 7, 3], [5, 0, 0, 5]]
    total = COUNTS.groupby(["variable", "level"], as_index=False)["count"].sum().assign(area="Total")
    with pytest.warns(InputWarning, match="'Total' is a total"):
        np.testing.assert_array_equal(Margins(pd.concat([total, COUNTS]), by="area").area_counts, plain)
    with pytest.warns(InputWarning, match="'Statewide' is a total"):
        assert Margins(pd.concat([COUNTS, total.assign(area="Statewide")]), by="area").population == 15
    with pytest.warns(InputWarning, match="'North Total' is a total"):
        assert (
            Margins(pd.concat([COUNTS[:4], COUNTS[:4].assign(area="North Total"), COUNTS[4:]]), by="area").population
            == 15
        )
    shares = COUNTS.assign(count=["60%", "40%", "70%", "30%", "100%", "100%"])
    np.testing.assert_array_equal(Margins(shares, by="area", population={0: 10, 1: 5}).area_counts, plain)
    with pytest.warns(InputWarning, match="1 area"):
        assert (
            Margins(COUNTS.assign(count=[6, 4, 7, 3, 4, 6]), by="area", rescale=True).area_counts.tolist()
            == plain.tolist()
        )
    COUNTS[::-1].to_csv(tmp_path / "margins.csv", sep=";")
    (tmp_path / "survey.csv").write_text("Area,x,y\n1,a,q\n,b,p\n")
    (tmp_path / "features.csv").write_text("size,area\n3,1\n0,0\n")
    data = read_margins(
        tmp_path / "margins.csv", tmp_path / "survey.csv", features=tmp_path / "features.csv", by="area"
    )
    assert (data.area_counts.tolist(), data.record_segments.tolist()) == (plain.tolist(), [1, -1])
    assert data.area_features["size"].tolist() == [0, 3]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"counts": COUNTS.assign(count=[6, 4, 7, 3, 4, 6])}, "area '1': 'x' sums to 4, 'y' sums to 6"),
        ({"counts": COUNTS[:5], "rescale": True}, "area '1'.*drop it"),
        ({"counts": pd.concat([COUNTS, COUNTS[:1]])}, "'a' of 'x' in area '0' is listed twice"),
        ({"counts": COUNTS.assign(count="50%")}, "Series by area"),
        ({"impossible": [{"x": "a", "y": "q"}]}, "impossible"),
        (
            {"counts": COUNTS.assign(level=list("abpqbp")), "impossible": [{"x": "a", "y": "q"}, {"x": "b", "y": "p"}]},
            "In area '1'",
        ),
        ({"records": pd.DataFrame({"area": [7], "x": "a", "y": "p"})}, "Unknown area in records: '7'"),
        ({"by": None}, "several areas"),
        ({"by": ["county", "area"]}, "one column"),
        ({"population": 99}, "hold 15 people"),
        ({"impossible": [{"area": 0, "x": "b", "y": "q"}]}, "every area"),
        ({"counts": pd.concat([COUNTS, COUNTS[:4].assign(area="North Total")])}, "'North Total' could be a total"),
        ({"by": "aera"}, "did you mean 'area'"),
    ],
)
def test_bad_areas_are_named(changes, message):
    with pytest.raises(InputError, match=message):
        Margins(**({"counts": COUNTS, "by": "area"} | changes))


def test_each_crosstab_points_to_the_other():
    with pytest.raises(InputError, match="Use AreaCrosstab"):
        fit(Crosstab(), Margins(COUNTS, by="area"))
    with pytest.raises(InputError, match="use Crosstab"):
        fit(AreaCrosstab(), Margins(COUNTS[:4]))
