"""Crosstab with areas and outcomes: against the planted truth, brute force, and what was published."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
import torch
from planted import fit, shoppers
from planted_areas import residents

from cobayes import analysis
from cobayes.data import Aggregates, InputError, InputWarning, Margins
from cobayes.data.core.counts.constraints import rake
from cobayes.inference import load
from cobayes.models import AreaCrosstab, CopulaCooccurrence, Crosstab
from cobayes.models.core.isolation import isolated

SMALL = {"classes": 16, "factors": 3}
PEOPLE = residents(40, 300, known=3, outcomes=2)
SURVEY = PEOPLE[~PEOPLE["area"].isin(["a0", "a1", "a2", "a3"])].sample(500, random_state=0)
OUTCOMES = ["y0", "y1"]


def counts_of(people, *names):
    tallies = {name: people.value_counts(["area", name]).rename_axis(["area", "level"]) for name in names}
    return pd.concat(tallies, names=["variable"]).reset_index().astype({"area": str, "level": str})


def beside(table, people):
    """With the true counts."""
    names = table.columns[:-3].tolist()
    truth = people.astype(str).value_counts(names)
    return table.assign(truth=[truth.get(tuple(each), 0) for each in table[names].astype(str).to_numpy()])


def held(table):
    return table["truth"].between(table["count_low"], table["count_high"]).mean()


COUNTS = counts_of(PEOPLE, "x0", "x1", "x2")


@pytest.fixture(scope="module")
def result():
    return fit(Crosstab(**SMALL), Margins(COUNTS, SURVEY, by="area", outcomes=OUTCOMES), draws=32)


def test_outcomes_beat_the_survey_in_areas_with_respondents_and_without(result):
    found = beside(result.table("y0", by="area"), PEOPLE).join(result.baselines("y0")[["survey", "respondents"]])
    sizes = found.groupby("area")["truth"].transform("sum")
    overall = found["y0"].map(SURVEY["y0"].value_counts(normalize=True)).astype(float)
    ours, direct, flat = (
        (each - found["truth"] / sizes).abs() for each in (found["count"] / sizes, found["survey"], overall)
    )
    is_asked = found["respondents"] > 0
    assert ours[is_asked].mean() < 0.7 * direct.mean()
    assert ours[~is_asked].mean() < 0.8 * flat[~is_asked].mean()
    assert 0.85 < held(found) < 0.99
    assert (found["count_high"] - found["count_low"]).mean() < 7 * (found["count"] - found["truth"]).abs().mean()


def test_tables_beat_raking_meet_every_margin_and_agree(result):
    found = beside(result.table("x1", "y1", by="area"), PEOPLE)
    seen = pd.crosstab(SURVEY["x1"], SURVEY["y1"]).to_numpy()
    margins = found.groupby(["area", "x1"], sort=False)[["count", "truth"]].sum()
    raked = margins["truth"].to_numpy().reshape(40, -1, 1) * seen / seen.sum(axis=1, keepdims=True)
    assert (found["count"] - found["truth"]).abs().sum() < 0.9 * np.abs(raked.ravel() - found["truth"]).sum()
    assert held(found) > 0.85
    np.testing.assert_allclose(margins["count"], margins["truth"], atol=1e-3)
    wider = result.table("y1", "x2", "x1").groupby(["x1", "y1"])["count"].sum()
    np.testing.assert_allclose(wider, found.groupby(["x1", "y1"])["count"].sum(), atol=1e-3)
    known = beside(result.table("x2", by="area"), PEOPLE)
    assert known["count_low"].tolist() == pytest.approx(known["truth"]) == known["count_high"].tolist()


def test_rates_of_subgroups_and_districts(result):
    halves = pd.Series({f"a{at}": "north" if at < 20 else "south" for at in range(40)}, name="half")
    found = result.rates("y1", given=["x0", "y0"], by=halves).dropna()
    people = PEOPLE.assign(half=PEOPLE["area"].map(halves)).astype(str)
    truth = people.groupby(["half", "x0", "y0"])["y1"].value_counts(normalize=True)
    truth = truth.reindex(pd.MultiIndex.from_frame(found.iloc[:, :4]), fill_value=0).to_numpy()
    assert ((found["rate_low"] <= truth) & (truth <= found["rate_high"])).mean() > 0.8
    assert np.abs(found["rate"] - truth).mean() < 0.1


def test_a_records_likelihood_is_that_of_the_full_table_raked_to_its_area(result):
    people, shape, first = result._records[0], result.data.shape, np.cumsum([0, *result.data.shape])
    cells = torch.tensor(list(itertools.product(*map(range, shape))))
    levels = cells + torch.tensor(first[:-1])
    with isolated(0), torch.no_grad():
        effects = torch.zeros(first[-1]).index_copy(0, people.places.free, people.effects[7])
        table = (people.region[0].table(range(5)).flatten() * effects[levels].sum(1).exp()).reshape(shape).numpy()
        table = rake(table, np.split(result.data.area_counts[7], first[1:])[:3])
        table = table * people.shifts[levels].sum(1).exp().reshape(shape).numpy()
        found = people.of(torch.full((len(cells),), 7)).log_prob(cells.double()).exp()
        partly = people.of(torch.tensor([7])).log_prob(torch.tensor([[1, np.nan, 2, np.nan, 0]])).exp()
        anywhere = people.of(torch.full((len(cells),), -1)).log_prob(cells.double()).exp()
    np.testing.assert_allclose(found, table.ravel() / table.sum(), rtol=0.02)
    assert float(partly) == pytest.approx(table[1, :, 2, :, 0].sum() / table.sum(), rel=0.02)
    assert float(anywhere.sum()) == pytest.approx(1)


def test_weights_meet_the_margins_and_are_rakings(result):
    weights = result.weights()
    raked = pd.Series(1.0, SURVEY.index)
    for name in ["x0", "x1", "x2"] * 200:
        raked *= SURVEY[name].map(PEOPLE[name].value_counts() / raked.groupby(SURVEY[name]).sum()).astype(float)
    np.testing.assert_allclose(weights, raked, rtol=1e-4)
    assert weights.attrs["effective_size"] == pytest.approx(raked.sum() ** 2 / (raked**2).sum(), rel=1e-4)
    by_area = result.weights(by="area")
    for name in ("x1", "y0"):
        found = by_area.groupby(SURVEY[name]).sum().T.stack()
        np.testing.assert_allclose(found, result.table(name, by="area")["count"], atol=0.05)


@pytest.mark.long
def test_a_default_save_shows_no_lone_respondent(tmp_path):
    """Areas a4 to a23 have one respondent each, and the areas' effects are made large enough to give them away."""
    lone = PEOPLE[PEOPLE["area"].isin([f"a{at}" for at in range(4, 24)])].groupby("area", observed=True).head(1)
    survey = pd.concat([lone, SURVEY[SURVEY["area"].isin([f"a{at}" for at in range(24, 40)])]])
    model = Crosstab(**SMALL, area_prior=4.0, context_prior=0.0)
    whole = fit(model, Margins(COUNTS, survey.drop(columns="y1"), by="area", outcomes=["y0"]), draws=64)
    whole.save(tmp_path / "fit.nc")
    opened = load(tmp_path / "fit.nc")

    def read_back(result):
        departures = result._draws.parameters["departures"].mean(0)[result.data.areas.get_indexer(lone["area"])]
        return (departures.argmax(1).numpy() == lone["y0"].cat.codes).mean(), float(departures.abs().max())

    assert read_back(whole)[0] > 0.8
    assert read_back(opened)[1] < 1e-6
    assert "departures" not in opened.posteriors[0]
    found = opened.baselines("y0")
    assert found.loc[found["area"].isin(lone["area"]), ["survey", "respondents"]].isna().all().all()
    assert not (opened._surveyed % 5).any() and opened._surveyed.any()
    pd.testing.assert_frame_equal(found, whole._shareable.baselines("y0"))
    with pytest.raises(InputError, match="include_data"):
        opened.weights()


def test_the_rough_margins_that_a_file_keeps_count_records_in_fives():
    survey = SURVEY.drop(columns="y1").assign(y0=["z", *SURVEY["y0"][1:]])
    *others, alone = Margins(COUNTS, survey, by="area", outcomes=["y0"]).known[(3,)]
    np.testing.assert_allclose(fives := np.array(others) / alone / 5, fives.round())


@pytest.mark.long
def test_a_whole_save_the_export_the_report_and_the_plot(result, tmp_path):
    result.save(tmp_path / "fit.nc", include_data=True)
    opened = load(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(opened.table("y0", by="area"), result.table("y0", by="area"))
    exported = result.to_arviz(["x0", "y0"], draws=4)
    assert exported.log_likelihood["records"].shape == (1, 4, 500)
    assert exported.posterior_predictive["records_count"].sum("cell").to_numpy().tolist() == [[500] * 4]
    result.report(tmp_path / "report.html")
    assert "How all the people divide by y1" in (tmp_path / "report.html").read_text()
    rates = result.rates("y0", by="area").query("y0 == 'q'")["rate"]
    assert analysis.plot_outcome(result, "y0", "q").lines[0].get_xdata() == pytest.approx(np.sort(rates))


@pytest.mark.filterwarnings("ignore::cobayes.inference.ConvergenceWarning")
@pytest.mark.usefixtures("hasty")
def test_every_kind_of_published_table_is_met_by_answers_and_by_whole_people():
    """A suppressed joint table by area, margins of counties and of the region, and impossible cells."""
    people = residents(12, 150, known=4, outcomes=3).query("not (x3 == 'p' and y2 == 'q')")
    people = people.assign(county=people["area"].cat.codes % 3)
    joint = people.value_counts(["area", "x0", "x1"]).reset_index()
    is_small = joint["count"].between(1, 4)
    regional = people.value_counts("y1").rename_axis("level").reset_index().assign(variable="y1")
    data = Margins(
        pd.concat([counts_of(people, "x0", "x2", "x3"), regional]),
        people.drop(columns="county").sample(200, random_state=0),
        by="area",
        features=people[["area", "county"]].drop_duplicates(),
        joint=[
            joint.assign(count=joint["count"].astype(object).mask(is_small, "1-4")),
            people.value_counts(["county", "y0"]).reset_index(),
            people.value_counts(["x2", "x3"]).reset_index(),
        ],
        impossible=[{"x3": "p", "y2": "q"}],
        outcomes=["y2"],
    )
    assert (data.outcomes, is_small.any()) == (("y2",), True)
    found = fit(Crosstab(**SMALL), data, draws=4, max_steps=50)
    counties, synthetic = data.area_features["county"], found.sample_records()
    synthetic["county"] = synthetic["area"].map(counties).astype(int)
    for names, by in ([["x2"], "area"], [["x3"], "area"], [["y0"], counties], [["y1"], None], [["x2", "x3"], None]):
        table = found.table(names, by=by)
        table = table.astype({"county": int}) if "county" in table else table
        for name in ("count", "count_low", "count_high"):
            np.testing.assert_allclose(table[name], beside(table, people)["truth"], atol=0.01)
        assert beside(table, synthetic)["truth"].equals(beside(table, people)["truth"])
    table = beside(found.table("x0", "x1", by="area"), people)
    is_small = table["truth"].between(1, 4)
    np.testing.assert_allclose(table["count"][~is_small], table["truth"][~is_small], atol=0.01)
    assert table[is_small].filter(like="count").stack().between(1 - 1e-3, 4 + 1e-3).all()
    assert held(table) == 1
    np.testing.assert_allclose(beside(table.iloc[:, :-1], synthetic)["truth"], table["count"], atol=0.01)
    assert found.table("x3", "y2").query("x3 == 'p' and y2 == 'q'")["count_high"].item() == 0
    assert synthetic.query("x3 == 'p' and y2 == 'q'").empty

    drawn = Crosstab(**SMALL).simulate(data.replace(outside=True), records=5000)
    everyone, again = drawn.truth["everyone"], fit(Crosstab(**SMALL), drawn.data, draws=2, max_steps=2)
    assert (len(drawn.data.records), drawn.data.outside, len(drawn.data.impossible)) == (5000, True, 1)
    for table in (again.table("x0", "x1", by="area"), again.table("x2", "x3"), again.table("y1")):
        np.testing.assert_allclose(table["count_high"], beside(table, everyone)["truth"], atol=0.01)


def test_synthetic_people_keep_what_goes_together(result):
    table = beside(result.table("x1", "x2", "y0"), result.sample_records())
    apart = analysis.independent_table(result.data, "x1", "x2", "y0")["count"]
    assert (table["count"] - table["truth"]).abs().sum() < 0.5 * (apart - table["truth"]).abs().sum()


@pytest.mark.parametrize("by", [None, "area"])
@pytest.mark.long
def test_a_selected_survey_without_areas_is_corrected(by):
    """The survey's own shares of the outcome are far off."""
    chances = np.exp(1.5 * (PEOPLE["x2"].cat.codes == PEOPLE["x2"].cat.codes[PEOPLE["y0"] == "p"].mode()[0]))
    survey = PEOPLE.drop(columns=["area", "y1"]).sample(500, weights=chances, random_state=0)
    counts = COUNTS if by else COUNTS.groupby(["variable", "level"], as_index=False)["count"].sum()
    table = beside(
        fit(Crosstab(**SMALL), Margins(counts, survey, by=by, outcomes=["y0"]), draws=32).table("y0"), PEOPLE
    )
    own = len(PEOPLE) * survey["y0"].value_counts(normalize=True).sort_index().to_numpy()
    assert (table["count"] - table["truth"]).abs().sum() < 0.8 * np.abs(own - table["truth"]).sum()
    assert held(table) >= 0.8


def test_an_edit_of_the_areas_prior_changes_the_simulation():
    like = Margins(COUNTS, SURVEY.drop(columns="y1"), by="area", outcomes=["y0"])
    spreads = []
    for prior in (0.0, dist.Uniform(5.0, 6.0)):
        model = Crosstab(**SMALL, area_prior=prior, context_prior=0.0, strength_prior=0.0, concentration_prior=1e6)
        drawn = model.simulate(like, records=100)
        everyone = drawn.truth["everyone"]
        spreads.append(pd.crosstab(everyone["area"], everyone["y0"], normalize="index").std().mean())
        assert (drawn.data.outcomes, len(drawn.data.records)) == (("y0",), 100)
    assert spreads[0] < 0.04 < 0.15 < spreads[1]


def wrong_joint():
    found = PEOPLE.value_counts(["area", "x0", "x1"]).reset_index()
    return found.assign(count=found["count"] + 3 * (found.index == 0))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"outcomes": ["x0"]}, "is no outcome"),
        ({"outcomes": ["y9"]}, "no column 'y9'"),
        ({"outcomes": ["y0"], "records": None}, "needs records"),
        ({"outcomes": ["y0"], "records": SURVEY.assign(y0=range(500))}, "into bands"),
        ({"joint": wrong_joint()}, "but the margins have"),
    ],
)
def test_bad_input_is_named(options, message):
    with pytest.raises(InputError, match=message):
        Margins(COUNTS, by="area", **{"records": SURVEY.drop(columns="y1")} | options)


def test_what_no_population_meets_is_refused_before_the_fit():
    """Each area has one level of each variable, the same of both; so no one in the region has two unlike ones."""
    people = pd.DataFrame({"area": list("aabb"), "u": list("ppqq"), "v": list("ppqq")})
    joint = pd.DataFrame({"u": list("ppqq"), "v": list("pqpq"), "count": 1})
    with pytest.raises(InputError, match="cannot all be met"):
        fit(Crosstab(), Margins(counts_of(people, "u", "v"), by="area", joint=joint))
    with pytest.raises(InputError, match="use Crosstab"):
        fit(AreaCrosstab(), Margins(COUNTS, SURVEY, by="area", outcomes=OUTCOMES))
    with pytest.warns(InputWarning, match="name it in outcomes="):
        Margins(COUNTS, SURVEY, by="area")


@pytest.mark.filterwarnings("ignore::cobayes.inference.ConvergenceWarning")
@pytest.mark.usefixtures("hasty")
def test_the_copulas_weights_meet_the_totals_among_those_who_answered():
    everyone = shoppers()[0]
    records = everyone[:300].astype(float)
    records.iloc[::7, 0] = np.nan
    weights = fit(
        CopulaCooccurrence(factors=2, classes=8),
        Aggregates(everyone.sum(), len(everyone), records),
        draws=2,
        max_steps=5,
    ).weights()
    np.testing.assert_allclose(
        weights @ records.fillna(0) / (weights @ (1.0 * records.notna())), everyone.mean(), rtol=1e-5
    )
    assert weights.sum() == pytest.approx(len(everyone))


@pytest.mark.filterwarnings("ignore::cobayes.inference.ConvergenceWarning")
@pytest.mark.usefixtures("hasty")
def test_an_area_that_answered_in_full_is_known_and_areas_keep_the_parts_of_their_names():
    people = residents(4, 20)
    people.insert(0, "county", people["area"].cat.codes // 2)
    people = people.astype({"area": str})
    data = Margins.from_population(people, len(people), by=["county", "area"], outcomes=["y0"])
    found = fit(Crosstab(**SMALL), data, draws=4, max_steps=25)
    table = beside(found.table("y0", by=["county", "area"]), people)
    for name in ("count", "count_low", "count_high"):
        np.testing.assert_allclose(table[name], table["truth"], atol=0.01)
    assert found.sample_records().columns.tolist() == people.columns.tolist()
    assert found.baselines().columns[:3].tolist() == ["county", "area", "y0"]
    assert len(analysis.plot_outcome(found).lines[0].get_xdata()) == 4

    counts = counts_of(people, "x0", "x1")
    counts["county"] = counts["area"].map(dict(zip(people["area"], people["county"], strict=True)))
    with pytest.warns(InputWarning, match="no known area"):
        data = Margins(counts, people.assign(area=None), by=["county", "area"], outcomes=["y0"])
    with pytest.raises(InputError, match="only a part of their area"):
        fit(Crosstab(), data)


@pytest.mark.filterwarnings("ignore::cobayes.inference.ConvergenceWarning")
@pytest.mark.long
def test_many_records_overrule_classes_that_cannot_follow_them(monkeypatch):
    """The classes are held near independence, and the areas' own respondents are too few to mend that.

    There are more levels than are moved, and the rarest stay as they are.
    """
    people = residents(200, 100, known=2, outcomes=1, seed=1)
    most = people.nunique().drop("area").sum()
    monkeypatch.setattr("cobayes.inference.aggregates.population.misfit._MOST_LEVELS", most + 1)
    people["rare"] = np.minimum(np.arange(len(people)) % 997, 3)
    data = Margins.from_population(people, 3000, by="area", outcomes=["y0"])
    found = fit(Crosstab(**SMALL, strength_prior=0.1, variable_prior=1.0), data, draws=8, max_steps=100)
    errors = []
    for each in (found, replace(found, _misfit=found._misfit._replace(ratios=np.ones((0, 0))))):
        table = beside(each.table("x1", "y0"), people)
        errors.append((table["count"] - table["truth"]).abs().sum() / len(people))
    assert errors[0] < min(0.08, 0.6 * errors[1])
