"""Tables for many areas, against simulated truth, brute force and their own margins."""

import itertools

import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from planted import fit, voters
from scipy import special, stats

from cobayes import analysis
from cobayes.data import InputError, Margins, load_flights
from cobayes.data.core.counts.rounding import whole_tables
from cobayes.inference import from_guide, load
from cobayes.inference.saving import storage
from cobayes.models import AreaCrosstab, Crosstab
from cobayes.models.core.distributions import tensor
from cobayes.models.core.isolation import isolated
from cobayes.models.distributions.area_tables import SumOfMultinomials

pytestmark = pytest.mark.filterwarnings("ignore::cobayes.inference.ConvergenceWarning")
EVERYONE = voters()
ROWS = [(0, "x", "a", 6), (0, "x", "b", 4), (0, "y", "p", 7), (0, "y", "q", 3), (1, "x", "a", 5), (1, "y", "q", 5)]
COUNTS = pd.DataFrame(ROWS, columns=["area", "variable", "level", "count"])
NO_CONTEXT = {"given": "group", "context_prior": 0, "neighbourhood_prior": 0}


def by_area(everyone, records=0, **options):
    return Margins.from_population(everyone, records, by="area", **options)


def of_tables(tables):
    sides = {"group": pd.DataFrame(tables.sum(axis=2)).stack(), "vote": pd.DataFrame(tables.sum(axis=1)).stack()}
    return Margins(pd.concat(sides, names=["variable", "area", "level"]).reset_index(name="count"), by="area")


def with_survey(data, survey):
    counts = pd.DataFrame(data.area_counts, data.areas, data.counts.index).T.stack()
    return Margins(counts.reset_index(name="count"), survey, by="area")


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


@pytest.fixture
def result(areas):
    return areas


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


@pytest.mark.parametrize(("swing", "correlation"), [(0.15, 0.0), (0.0, 0.02)])
def test_the_random_effects_are_summed_out_as_a_simulation_of_them_has_it(swing, correlation):
    rows, rates = tensor([[300.0, 500.0]]), tensor([[0.6, 0.3, 0.1], [0.2, 0.3, 0.5]])
    with isolated(0), torch.no_grad():
        columns = SumOfMultinomials(rows, rates, torch.eye(3), swing, correlation)
        drawn = columns.sample((20_000,))[:, 0].numpy()
        found = columns.log_prob(tensor(drawn[:200])).numpy()
    normal = stats.multivariate_normal(drawn.mean(axis=0), np.cov(drawn.T) + 0.1 * np.eye(3))
    assert np.abs(found - normal.logpdf(drawn[:200])).mean() < 0.05


def test_it_finds_what_goodmans_regression_finds(result):
    rate, low, high = first_rate(result)
    assert rate == pytest.approx(true_rate(EVERYONE), abs=0.03)
    assert 0.7 < low < true_rate(EVERYONE) < high
    assert (result.method, result.given, result.model.given) == ("svi", "group", "group")
    assert result.diagnose().ok


def test_a_local_swing_is_not_taken_for_independence():
    rng = np.random.default_rng(0)
    rows = rng.multinomial(800, rng.dirichlet(np.full(3, 4.0), 300))
    tables = rng.multinomial(rows, special.softmax(2.1 * np.eye(3) + 0.3 * rng.standard_normal((300, 1, 3)), axis=2))
    result = fit(AreaCrosstab(given="group"), of_tables(tables))
    table, truth = result.table("group", "vote"), tables.sum(axis=0).ravel()
    assert 50 * np.abs(table["count"] - truth).sum() / truth.sum() < 6
    assert ((table["count_low"] <= truth) & (truth <= table["count_high"])).all()
    assert float(result.to_arviz().posterior["swing"].median()) == pytest.approx(0.3, abs=0.08)


def test_the_intervals_reach_the_neighbourhood_model_where_rows_explain_little():
    rng = np.random.default_rng(0)
    shares = rng.uniform(0.1, 0.9, 200)
    rates = special.expit(2 * (shares - 0.5) + 0.8 * rng.standard_normal(200))  # the same in both groups
    rows = np.round(500 * np.c_[shares, 1 - shares]).astype(int)
    tables = rng.multinomial(rows, np.c_[rates, 1 - rates][:, None])
    row = fit(AreaCrosstab(given="group"), of_tables(tables)).baselines().iloc[0]
    truth = tables[:, 0, 0].sum() / rows[:, 0].sum()
    assert row["neighbourhood"] == pytest.approx(truth, abs=0.005)
    assert row["rate_low"] < truth < row["goodman"] - 0.1 < row["rate_high"]


def test_identical_areas_give_independence_and_a_wide_interval():
    row = fit(AreaCrosstab(), of_tables(np.tile([[18, 12], [42, 28]], (20, 1, 1)))).table("group", "vote").iloc[0]
    assert row["count"] == pytest.approx(360, abs=40)
    assert row["count_low"] < 150 and row["count_high"] > 520


def test_the_flights_days_hold_their_true_table():
    flights = load_flights().days
    table = fit(AreaCrosstab(given="departure"), Margins.from_population(flights, 0, by="day")).table(
        "departure", "arrival"
    )
    truth = flights.value_counts(["departure", "arrival"]).sort_index().to_numpy()
    assert ((table["count_low"] <= truth) & (truth <= table["count_high"])).sum() >= 8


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
    assert exported.log_likelihood["margins"].shape == (1, 4, 60)
    assert (
        abs(exported.posterior_predictive["margins"].mean(["chain", "draw"]) - exported.observed_data["margins"]).mean()
        < 8
    )
    np.testing.assert_allclose(
        analysis.plot_rates(result).lines[0].get_xdata(), result.rates("vote", "group")["rate"][::2]
    )
    assert len(analysis.plot_flow(result).collections) == 4
    assert len(analysis.plot_areas(result, "a", "no").lines[0].get_xdata()) == 60


def test_a_point_estimate_agrees(result):
    assert first_rate(fit(AreaCrosstab(), result.data, method="map"))[0] == pytest.approx(
        first_rate(result)[0], abs=0.03
    )


@pytest.mark.long
def test_a_users_own_loop_with_a_stock_guide_agrees(result):
    model = AreaCrosstab()
    with pyro.get_param_store().scope():
        pyro.set_rng_seed(0)
        guide = pyro.infer.autoguide.AutoNormal(model.model)
        optimiser = pyro.optim.ClippedAdam({"lr": 0.1, "lrd": 0.995})
        svi = pyro.infer.SVI(model.model, guide, optimiser, pyro.infer.Trace_ELBO())
        for _ in range(400):
            svi.step(result.data)
        assert first_rate(from_guide(model, result.data, guide)) == pytest.approx(first_rate(result), abs=0.04)


def test_without_any_allowance_for_context_the_interval_is_a_regressions(result):
    _, low, high = first_rate(fit(AreaCrosstab(**NO_CONTEXT), result.data))
    assert high - low < 0.06


def test_it_recovers_its_own_simulation(result):
    model = AreaCrosstab(**NO_CONTEXT)
    simulated = model.simulate(result.data, given={"association": [[-1.0, 1.0], [0.5, -0.5]], "swing": 0.1})
    assert true_rate(simulated.truth["everyone"]) == pytest.approx(0.12, abs=0.03)
    assert first_rate(fit(model, simulated.data))[0] == pytest.approx(true_rate(simulated.truth["everyone"]), abs=0.03)


@pytest.mark.parametrize("everyone", [voters(spread=0), voters(areas=1)], ids=["alike", "one"])
def test_areas_that_tell_little_are_named_and_give_wide_intervals(everyone):
    result = fit(AreaCrosstab(), by_area(everyone))
    assert "too few or too alike" in str(result.diagnose())
    assert not result.diagnose().ok
    assert np.diff(first_rate(result)[1:]) > 0.2


@pytest.mark.long
def test_a_survey_undoes_an_ecological_fallacy_and_relates_a_third_variable():
    everyone = voters(20, by_neighbours=True)
    assert first_rate(fit(AreaCrosstab(given="group"), by_area(everyone), draws=8))[0] > true_rate(everyone) + 0.1
    everyone["sex"] = np.where((everyone["vote"] == "no") ^ (np.arange(len(everyone)) % 5 == 0), "f", "m")
    with pytest.raises(InputError, match="two variables"):
        fit(AreaCrosstab(), by_area(everyone))
    result = fit(AreaCrosstab(given="group"), by_area(everyone, 600))
    assert first_rate(result)[0] == pytest.approx(true_rate(everyone), abs=0.04)
    assert result.rates("sex", ["group", "vote"])["rate"].tolist() == pytest.approx([0.8, 0.2, 0.2, 0.8] * 2, abs=0.08)
    assert_margins_met(result.table("sex", "vote", "group", by="area"), everyone)
    assert_margins_met(result.sample_records().value_counts().reset_index(), everyone)


def test_a_survey_whose_response_depends_on_both_variables_is_corrected():
    everyone = voters(20, spread=0.1)
    response = np.where(everyone["group"] == "a", 3, 1) * np.where(everyone["vote"] == "no", 0.3, 1)
    survey = everyone[["group", "vote"]].sample(1500, weights=response, replace=True, random_state=0)
    rate, low, high = first_rate(fit(AreaCrosstab(given="group"), with_survey(by_area(everyone), survey)))
    assert rate == pytest.approx(true_rate(everyone), abs=0.025)
    assert low < true_rate(everyone) < high < low + 0.08


@pytest.mark.long
def test_a_selected_survey_overrules_margins_that_people_do_not_follow():
    rng = np.random.default_rng(0)
    shares = rng.beta(2, 2, 60).repeat(800)
    is_a, chance = rng.random(48_000) < shares, rng.random(48_000)
    votes = np.where(chance < 0.6 - 0.5 * shares, "no", np.where(chance < 0.7, "or", "yes"))
    everyone = pd.DataFrame({"area": np.arange(60).repeat(800), "group": np.where(is_a, "a", "b"), "vote": votes})
    response = np.where(votes == "yes", 0.2, 1) * np.where(is_a, 0.4, 1)
    survey = everyone[["group", "vote"]].sample(1500, weights=response, replace=True, random_state=2)
    data = with_survey(by_area(everyone), survey)
    found = fit(AreaCrosstab(given="group"), data).table("group", "vote")["count"] / is_a.sum()
    assert found.tolist() == pytest.approx(analysis.raked_table(data, "group", "vote")["count"] / is_a.sum(), abs=0.02)


def test_a_feature_that_is_a_rows_share_leaves_the_rows_nothing_to_explain(result):
    features = pd.DataFrame({"share": result.data.area_counts[:, 0] / 300})
    assert not fit(AreaCrosstab(), by_area(EVERYONE, features=features), method="map").diagnose().ok


def test_an_areas_own_records_move_its_table_and_a_save_keeps_no_few_of_them(tmp_path):
    rng = np.random.default_rng(0)
    odds = np.exp(rng.normal(0, 0.8, (30, 2, 2)))
    tables = rng.multinomial(400, (odds / odds.sum(axis=(1, 2), keepdims=True)).reshape(30, 4)).reshape(30, 2, 2)
    everyone = pd.DataFrame(
        np.repeat(np.argwhere(tables + 1), tables.ravel(), axis=0), columns=["area", "group", "vote"]
    )
    few = everyone[everyone["area"] >= 15].groupby("area").sample(3, random_state=0)
    survey = pd.concat([everyone[everyone["area"] < 15].sample(frac=0.5, random_state=0), few])
    result = fit(AreaCrosstab(given="group"), with_survey(of_tables(tables), survey))
    result.save(tmp_path / "fit.nc")
    for each in (result, load(tmp_path / "fit.nc")):
        errors = np.abs(each.table("group", "vote", by="area")["count"].to_numpy() - tables.ravel()).reshape(2, -1)
        assert errors[0].mean() < 0.35 * errors[1].mean()
    kept = storage.read(tmp_path / "fit.nc")["evidence"]
    assert result._evidence.tilts[15:].any() and not kept["tilts"][15:].any() and not kept["records"][15:].any()


def test_a_survey_that_contradicts_the_margins_is_named():
    data = by_area(voters(30), 1500)
    swapped = data.replace(records=data.records.assign(vote=0.0))
    assert "contradict" in str(fit(AreaCrosstab(distance_prior=0), swapped, method="map", max_steps=25).diagnose())


def test_much_scatter_does_not_pass_for_independence():
    rng = np.random.default_rng(0)
    sizes = rng.integers(50, 600, 300)
    rows = np.c_[sizes, 1000 - sizes]
    no = rng.binomial(rows, rng.beta(8 * np.array([0.9, 0.4]), 8 * np.array([0.1, 0.6]), (300, 2))).sum(axis=1)
    sides = {"group": pd.DataFrame(rows).stack(), "vote": pd.DataFrame(np.c_[no, 1000 - no]).stack()}
    counts = pd.concat(sides, names=["variable", "area", "level"]).reset_index(name="count")
    rate, low, high = first_rate(fit(AreaCrosstab(given="group"), Margins(counts, by="area")))
    assert rate > 0.77
    assert low < 0.9 < high


def test_features_let_the_rates_vary():
    flipped = EVERYONE.assign(area=EVERYONE["area"] + 60, vote=EVERYONE["vote"].map({"no": "yes", "yes": "no"}))
    features = pd.DataFrame({"area": range(120), "side": ["north"] * 60 + ["south"] * 60})
    result = fit(AreaCrosstab(), by_area(pd.concat([EVERYONE, flipped]), features=features))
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


def test_each_crosstab_points_to_the_other():
    with pytest.raises(InputError, match="Use AreaCrosstab"):
        fit(Crosstab(), Margins(COUNTS, by="area"))
    with pytest.raises(InputError, match="use Crosstab"):
        fit(AreaCrosstab(), Margins(COUNTS[:4]))
