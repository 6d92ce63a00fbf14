"""Counts over several items, against brute force and against one another."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from planted import aggregates, census, fit, shoppers

from cobayes.data import Aggregates, InputError, Margins
from cobayes.inference import load
from cobayes.inference.aggregates.population import people, segment
from cobayes.inference.aggregates.population.events import Event, Events, Frequency
from cobayes.inference.aggregates.population.measuring import most_telling
from cobayes.models import CopulaCooccurrence, Crosstab, DirichletCooccurrence

pytestmark = pytest.mark.filterwarnings("ignore::cobayes.inference.ConvergenceWarning")
EVERYONE = shoppers(items=12)[0]
ITEMS = list(EVERYONE)
SETS = st.frozensets(st.integers(0, 4), max_size=4)


@pytest.fixture(scope="module")
def result():
    return fit(CopulaCooccurrence(), aggregates(40, items=12), max_steps=8)


@pytest.fixture(scope="module")
def saved(result, tmp_path_factory):
    result.save(path := tmp_path_factory.mktemp("saved") / "fit.nc")
    return load(path)


@given(st.frozensets(st.integers(0, 4), max_size=1), SETS, SETS, st.integers(0, 3), st.integers(0, 99))
def test_an_event_has_the_chance_of_its_patterns(needed, first, second, least, seed):
    outcomes = Events([Event(needed, frozenset([5]), ((first, least), (second, 1)))])
    chances, patterns = np.random.default_rng(seed).random(6), np.array(list(itertools.product([0, 1], repeat=6)))
    mass = np.where(patterns, chances, 1 - chances).prod(axis=1)
    holds = patterns[:, list(needed)].all(axis=1) & (patterns[:, 5] == 0) & patterns[:, list(second)].any(axis=1)
    expected = mass @ (holds & (patterns[:, list(first)].sum(axis=1) >= least))
    own = chances[outcomes.items]
    assert outcomes.chances(own[None])[0, 0] == pytest.approx(expected)
    low, high = outcomes.bounds(own, own)
    assert low[0] - 1e-9 <= expected <= high[0] + 1e-9
    assert Frequency(np.arange(6)).chances(chances[None])[0] == pytest.approx(np.bincount(patterns.sum(axis=1), mass))


@pytest.mark.parametrize("items", [ITEMS[:4], ITEMS], ids=["listed", "sampled"])
@pytest.mark.parametrize("which", ["result", "saved"])
def test_frequency_agrees_with_totals_pairs_and_counts(request, which, items):
    result = request.getfixturevalue(which)
    table = result.frequency(items)
    size, count = table["items"], table["count"]
    assert count.sum() == pytest.approx(2000)
    assert size @ count == pytest.approx(EVERYONE[items].sum().sum(), rel=1e-5)
    assert size * (size - 1) / 2 @ count == pytest.approx(result.pairs(items)["both"].sum(), rel=1e-5)
    assert result.count(any_of=items, at_least=3)["estimate"] == pytest.approx(count[3:].sum(), rel=1e-5)
    assert result.count(none_of=items).tolist() == pytest.approx(table.iloc[0, 1:].tolist(), rel=1e-5)


def test_a_saved_fit_answers_nearly_as_it_did_with_the_records(result, saved, tmp_path):
    for items in (ITEMS[:4], ITEMS):
        found, expected = saved.frequency(items), result.frequency(items)
        assert found["count"].between(expected["count_low"], expected["count_high"]).all()
    whole = fit(Crosstab(), Margins.from_population(census(), 200), method="svi", max_steps=20)
    whole.save(path := tmp_path / "fit.nc")
    table, expected = load(path).table("x", "y", "z"), whole.table("x", "y", "z")
    assert expected["count"].between(table["count_low"], table["count_high"]).all()
    np.testing.assert_allclose(table.groupby(["x", "z"])["count"].sum(), whole.table("x", "z")["count"], atol=40)


def test_intervals_are_alike_whether_patterns_are_listed_or_sampled(result, monkeypatch):
    listed = result.frequency(ITEMS[:6])
    for module in (people, segment):
        monkeypatch.setattr(module, "LISTED_ITEMS", 5)
    np.testing.assert_allclose(result.frequency(ITEMS[:6]), listed, rtol=0.03, atol=2)


def test_a_share_is_a_ratio_of_counts(result):
    row = result.pairs(ITEMS[:2]).iloc[0]
    expected = row[["b_given_a", "b_given_a_low", "b_given_a_high"]].tolist()
    assert result.share("item1", given={"all_of": "item0"}).tolist() == pytest.approx(expected, rel=1e-5)
    found = result.share(any_of=ITEMS[:2], given={"any_of": ITEMS[:4], "at_least": 2})
    size, neither = result.count(any_of=ITEMS[:4], at_least=2), result.count(ITEMS[2:4], none_of=ITEMS[:2])
    assert found["estimate"] == pytest.approx(1 - neither["estimate"] / size["estimate"])
    assert found["low"] < found["estimate"] < found["high"]
    assert result.share("item0", given={"all_of": ITEMS[:2]}).tolist() == [1, 1, 1]
    assert result.share("item0", given={"all_of": "item1", "none_of": "item1"}).isna().all()
    assert result.share("item0").tolist() == pytest.approx([EVERYONE["item0"].mean()] * 3)


def test_with_everyone_in_the_records_every_answer_is_exact():
    everyone = EVERYONE.iloc[:30, :5]
    result, size = (
        fit(CopulaCooccurrence(), Aggregates.from_population(everyone, 30), max_steps=2),
        everyone.sum(axis=1),
    )
    assert result.frequency().iloc[:, 1:].T.to_numpy().tolist() == [np.bincount(size, minlength=6).tolist()] * 3
    assert result.share("item0", given={"any_of": ITEMS[:5]}).tolist() == pytest.approx(
        [everyone["item0"][size > 0].mean()] * 3
    )
    assert result.best_reach(2)["reach"].iloc[-1] == max(
        everyone[list(pair)].any(axis=1).sum() for pair in itertools.combinations(everyone, 2)
    )
    assert result.next_overlaps(3).empty


def test_best_reach_is_the_best_of_all_sets(result):
    among, costs = ITEMS[2:8], pd.Series([9, 5, 4, 3, 3, 1], ITEMS[2:8])
    reach = {
        each: result.count(any_of=each)["estimate"]
        for size in (1, 2, 3)
        for each in itertools.combinations(among, size)
    }
    for options, is_allowed in [
        ({}, lambda _: True),
        ({"keep": "item7"}, lambda each: "item7" in each),
        ({"costs": costs, "budget": 9}, lambda each: costs[list(each)].sum() <= 9),
    ]:
        table = result.best_reach(3, among, **options)
        assert set(table["item"]) == set(max(filter(is_allowed, reach), key=reach.get))
        assert table.iloc[-1, 1:4].tolist() == pytest.approx(result.count(any_of=table["item"]).tolist())
        assert table["gain"].cumsum().tolist() == pytest.approx(table["reach"].tolist())


def test_best_reach_does_better_than_greed():
    everyone = pd.DataFrame({"left": [1, 1, 1, 0, 0, 0], "right": [0, 0, 0, 1, 1, 1], "middle": [0, 1, 1, 1, 1, 0]})
    result = fit(CopulaCooccurrence(), Aggregates.from_population(everyone, 6), max_steps=2)
    assert set(result.best_reach(2)["item"]) == {"left", "right"}


def test_the_most_telling_count_is_one_that_many_others_follow():
    rng = np.random.default_rng(0)
    draws = np.c_[
        rng.standard_normal((4000, 1)) + 0.1 * rng.standard_normal((4000, 5)),
        [2, 0.5, 0] * rng.standard_normal((4000, 3)),
    ]
    chosen, gains = most_telling(draws, np.zeros(8), 8)
    assert chosen[0] < 5
    assert chosen[1] == 5
    assert 7 not in chosen
    assert gains[1] == pytest.approx(np.abs(draws[:, 5]).mean(), rel=0.05)


@pytest.mark.parametrize(
    ("ask", "message"),
    [
        (lambda result: result.count(all_of="item0", at_least=2), "any_of"),
        (lambda result: result.share("item0", given=["item1"]), "must be a dict"),
        (lambda result: result.share("item0", given={"all": "item1"}), "'all_of'"),
        (lambda result: result.frequency([]), "at least one"),
        (lambda result: result.pairs(segment="old"), "no segments"),
        (lambda result: result.best_reach(1, keep=ITEMS[:2]), "2 item"),
        (lambda result: result.best_reach(2, budget=3), "go together"),
        (lambda result: result.best_reach(2, costs={"item0": 1}, budget=3), "no cost.*'item1'"),
        (lambda result: result.best_reach(2, [], ["item0"], {"item0": 4}, 3), "over the budget"),
        (lambda result: result.best_reach(2, ["item0"], costs={"item0": 4}, budget=3), "within the budget"),
    ],
)
def test_bad_questions(result, ask, message):
    with pytest.raises(InputError, match=message):
        ask(result)


def test_the_papers_model_points_to_the_copula():
    result = fit(DirichletCooccurrence(hidden=3), aggregates(8, items=4), max_steps=2)
    with pytest.raises(InputError, match="CopulaCooccurrence"):
        result.best_reach(2)
    assert not hasattr(result, "count")
