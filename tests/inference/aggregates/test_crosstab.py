import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
from planted import census, fit

from cobayes import analysis
from cobayes.data import InputError, InputWarning, Margins
from cobayes.models import Crosstab

EVERYONE = census()


def margins(**counts):
    return pd.DataFrame(
        [(name, f"{name}{at}", count) for name, each in counts.items() for at, count in enumerate(each)],
        columns=["variable", "level", "count"],
    )


def truth(table, variables):
    return EVERYONE.value_counts(variables).reindex(pd.MultiIndex.from_frame(table[variables]), fill_value=0).to_numpy()


@pytest.fixture
def result(crosstab):
    return crosstab


@pytest.mark.parametrize("variables", [["x", "y"], ["z", "x", "y"]])
def test_tables_meet_the_margins_and_beat_independence(result, variables):
    table = result.table(*variables, level=0.99)  # the cells of one table miss together, so 90% would be luck
    for name in variables:
        assert table.groupby(name)["count"].sum().to_dict() == pytest.approx(EVERYONE[name].value_counts().to_dict())
    independent = analysis.independent_table(result.data, *variables)
    assert (
        np.abs(table["count"] - truth(table, variables)).sum()
        < 0.5 * np.abs(independent["count"] - truth(table, variables)).sum()
    )
    assert analysis.interval_coverage(truth(table, variables), table["count_low"], table["count_high"]) >= 0.8


def test_tables_agree_with_one_another(result):
    summed = result.table("x", "y", "z").groupby(["z", "x"])["count"].sum()
    assert summed.to_numpy() == pytest.approx(result.table("z", "x")["count"])
    assert len(result.tables()) == 9 + 6 + 6
    assert result.table("x")["count_low"].tolist() == pytest.approx(result.table("x")["count_high"].tolist())


@pytest.mark.usefixtures("hasty")
def test_a_known_two_way_margin_is_met_exactly():
    joint = EVERYONE.value_counts(["y", "x"]).reset_index()
    result = fit(Crosstab(), Margins.from_population(EVERYONE, 30, joint=joint))
    table = result.table("x", "y")
    for column in ("count", "count_low", "count_high"):
        assert table[column].to_numpy() == pytest.approx(truth(table, ["x", "y"]), abs=1e-4)
    assert result.table("x", "y", "z").groupby(["x", "y"])["count"].sum().to_numpy() == pytest.approx(table["count"])


@pytest.mark.long
def test_an_unseen_level_is_positive_and_impossible_cells_stay_empty():
    records = pd.DataFrame({"a": ["a0", "a1", "a0", None], "b": ["b0", "b1", "b1", "b0"]})
    data = Margins(margins(a=[50, 30, 20], b=[60, 40]), records, impossible=[{"a": "a1", "b": "b0"}])
    table = fit(Crosstab(), data).table("a", "b").set_index(["a", "b"])
    assert table.loc["a1", "b0"].tolist() == [0, 0, 0]
    assert table.loc["a1", "b1"]["count"] == pytest.approx(30)
    assert (table.loc["a2"]["count"] > 1).all()
    assert (table.loc["a2"]["count_high"] - table.loc["a2"]["count_low"] >= 4).all()


@pytest.mark.usefixtures("hasty")
def test_cells_that_the_constraints_force_to_zero():
    table = fit(Crosstab(), Margins(margins(a=[40, 60], b=[40, 60]), impossible=[{"a": "a0", "b": "b1"}])).table(
        "a", "b"
    )
    assert table["count"].tolist() == pytest.approx([40, 0, 0, 60])


def test_a_prior_without_dependence_gives_independence_and_features_are_used():
    features = pd.DataFrame(
        {"variable": list("aab"), "level": ["a0", "a1", "b0"], "size": [2.0, None, 2.0], "rank": [1, 2, 2]}
    )
    data = Margins(margins(a=[40, 60], b=[30, 70]), features=features)
    result = fit(Crosstab(strength_prior=dist.HalfNormal(0.01)), data)
    assert result.table("a", "b")["count"].tolist() == pytest.approx([12, 28, 18, 42], abs=0.05)
    assert "coefficients" in result.posteriors[0]
    assert Crosstab().simulate(data, records=5).truth["everyone"].shape == (100, 2)


@pytest.mark.parametrize(
    ("counts", "options", "message"),
    [
        (margins(a=[40, 60], b=[50, 51]), {}, "100.*101.*rescale"),
        (
            margins(a=[40, 60], b=[30, 70]),
            {"impossible": [{"a": "a0", "b": "b1"}, {"a": "a1", "b": "b0"}]},
            "40 people have a = 'a0'.*30",
        ),
        (margins(a=[40, "<5"], b=[30, 15]), {}, "'a1'.*suppressed"),
        (margins(a=[0.4, 0.6], b=[0.3, 0.7]), {}, "unit"),
        (
            margins(a=[1, 9], b=[5, 5]),
            {"records": pd.DataFrame({"a": ["a0", "a0"], "b": ["b0", "b1"]})},
            "2 records have a = 'a0'",
        ),
        (margins(a=[1, 9], b=[5, 5]), {"records": pd.DataFrame({"a": ["A0"], "b": ["b0"]})}, "did you mean 'a0'"),
        (
            margins(a=[5, 5], b=[5, 5]),
            {"records": pd.DataFrame({"a": ["a0"], "b": ["b0"]}), "impossible": [{"a": "a0", "b": "b0"}]},
            "impossible",
        ),
        (
            margins(a=[5, 5], b=[5, 5]),
            {"joint": pd.DataFrame({"a": ["a0", "a1"], "b": ["b0", "b1"], "count": [4, 6]})},
            "its margin is 5",
        ),
    ],
)
def test_bad_margins_are_named(counts, options, message):
    with pytest.raises(InputError, match=message):
        Margins(counts, **options)


def test_rescaling_says_so_and_shares_need_a_population():
    with pytest.warns(InputWarning, match="rescaled"):
        assert Margins(margins(a=[40, 60], b=[50, 51]), rescale=True).counts.groupby(
            "variable"
        ).sum().tolist() == pytest.approx([100, 100])
    assert Margins(margins(a=["40%", "60%"], b=["30%", "70%"]), population=200).counts.tolist() == pytest.approx(
        [80, 120, 60, 140]
    )


@pytest.mark.long
def test_rates_a_whole_population_and_a_check():
    everyone = census(600)
    everyone = everyone[(everyone["x"] != "c") | (everyone["z"] != "yes")]
    joint, never = everyone.value_counts(["x", "y"]).reset_index(), [{"x": "c", "z": "yes"}]
    result = fit(
        Crosstab(), Margins.from_population(everyone, 100, joint=joint, impossible=never), method="map", max_steps=50
    )
    table = result.table("x", "z")
    assert result.rates("z", "x")["rate"].tolist() == pytest.approx(
        (table["count"] / table.groupby("x")["count"].transform("sum")).tolist()
    )
    people = result.sample_records()
    for names in (["x", "y"], ["z"]):
        pd.testing.assert_series_equal(
            people.value_counts(names).sort_index(), everyone.value_counts(names).sort_index()
        )
    assert people.query("x == 'c' and z == 'yes'").empty
    assert (people["z"][people["x"] == "a"] == "yes").mean() == pytest.approx(0.8, abs=0.1)
    figures = result.check(folds=2).figures
    assert figures["beats_independence"]
    assert figures["sample_agrees"]
    assert figures["beats_raking"] is not False
    skewed = result.data.keep_records(np.flatnonzero(result.data.records["z"] == 1))
    assert "disagrees with the margins of" in str(fit(Crosstab(), skewed, method="map", max_steps=2).check(folds=2))


def test_margins_that_leave_one_person_free_are_met():
    data = Margins(margins(a=[400_000, 600_000], b=[400_001, 599_999]), impossible=[{"a": "a0", "b": "b1"}])
    assert fit(Crosstab(), data, draws=4).table("a", "b")["count"].tolist() == pytest.approx(
        [400_000, 0, 1, 599_999], abs=0.05
    )


def test_seventy_variables_meet_their_margins():
    result = fit(Crosstab(), Margins(margins(**{f"v{at}": [10 + at, 40, 150 - at] for at in range(70)})), draws=2)
    assert result.table("v0", "v69").groupby("v69")["count"].sum().tolist() == pytest.approx([79, 40, 81])
    assert result.sample_records()["v69"].value_counts().sort_index().tolist() == [79, 40, 81]
