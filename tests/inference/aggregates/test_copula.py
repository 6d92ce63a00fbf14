import itertools

import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
import torch
from planted import aggregates, fit, shoppers
from scipy import stats

from cobayes import analysis
from cobayes.data import Aggregates, InputError
from cobayes.inference.aggregates.counts import Counts, Tally
from cobayes.models import CopulaCooccurrence, DirichletCooccurrence

EVERYONE, FEATURES = shoppers()
ITEMS = list(EVERYONE)


@pytest.fixture
def result(copula):
    return copula


def test_it_beats_independence_and_its_intervals_hold(result):
    table = result.pairs()
    assert result.converged
    assert analysis.cooccurrence_error(table, EVERYONE) < 0.4 * analysis.cooccurrence_error(
        analysis.independence(result.data), EVERYONE
    )
    assert (
        analysis.interval_coverage(analysis.true_tables(table, EVERYONE)["both"], table["both_low"], table["both_high"])
        >= 0.8
    )
    assert (result.pairs(level=0.5)["both_high"] < table["both_high"]).all()


def test_measures_follow_their_definitions(result):
    row, totals = result.pairs(["item0", "item2"]).iloc[0], result.data.totals
    a, b, both = totals["item0"], totals["item2"], row["both"]
    expected = [
        both * 2000 / (a * b),
        both / b,
        both / a,
        both / (a + b - both),
        both * (2000 - a - b + both) / ((a - both) * (b - both)),
    ]
    assert row[["lift", "a_given_b", "b_given_a", "jaccard", "odds_ratio"]].tolist() == pytest.approx(expected)
    assert row["lift_low"] == pytest.approx(row["both_low"] * 2000 / (a * b))
    assert row["p_lift_above_1"] > 0.95


@pytest.mark.parametrize("by", ["lift", "both", "a_given_b"])
def test_top_and_items_are_parts_of_the_whole(result, by):
    whole = result.pairs()
    pd.testing.assert_frame_equal(result.pairs(top=4, by=by), whole.nlargest(4, by).reset_index(drop=True), rtol=1e-4)
    with_item = whole[(whole["item_a"] == "item3") | (whole["item_b"] == "item3")].reset_index(drop=True)
    pd.testing.assert_frame_equal(result.pairs(["item3"]), with_item, rtol=1e-4)


def test_counts_agree_with_pairs_and_with_one_another(result):
    (a, b, c), totals = ITEMS[:3], result.data.totals
    row = result.pairs([a, b]).iloc[0]
    assert result.count(all_of=[a, b]).tolist() == pytest.approx(
        row[["both", "both_low", "both_high"]].tolist(), abs=0.01
    )
    assert result.count(any_of=[a, b])["estimate"] == pytest.approx(totals[a] + totals[b] - row["both"], abs=0.01)
    assert result.count(all_of=a).tolist() == [totals[a]] * 3
    assert result.count(all_of=[a], none_of=[a]).tolist() == [0, 0, 0]
    assert result.count(any_of=ITEMS)["estimate"] + result.count(none_of=ITEMS)["estimate"] == pytest.approx(2000)
    splits = [
        (
            [x for x, has in zip((a, b, c), pick, strict=True) if has],
            [x for x, has in zip((a, b, c), pick, strict=True) if not has],
        )
        for pick in itertools.product([0, 1], repeat=3)
    ]
    assert sum(result.count(all_of=yes, none_of=no)["estimate"] for yes, no in splits) == pytest.approx(2000)
    reach = result.count(any_of=[a, b, c])
    assert reach["low"] <= EVERYONE[[a, b, c]].any(axis=1).sum() <= reach["high"]
    with pytest.raises(InputError, match="at least one item"):
        result.count()


def test_synthetic_records_have_the_fitted_counts(result):
    drawn = result.sample_records(40_000)
    table = result.pairs()
    saved = result._shareable.pairs()  # synthetic people, too, come from what a saved fit keeps
    assert analysis.true_tables(table, drawn)["both"].to_numpy() / 20 == pytest.approx(saved["both"], abs=20)


@pytest.mark.long
def test_fixed_baskets_give_negative_dependence_that_holds_together():
    picks = np.random.default_rng(0).gumbel(size=(3000, 6)).argsort(axis=1) < 3
    everyone = pd.DataFrame(picks.astype(int), columns=ITEMS)
    table = fit(CopulaCooccurrence(), Aggregates.from_population(everyone, 20)).pairs()
    assert table["lift"].quantile(0.8) < 0.95  # the truth is 0.8 for every pair
    assert table["both"].sum() == pytest.approx(3 * 3000, rel=0.03)


@pytest.mark.long
def test_three_items_at_half_can_hold_together():
    records = pd.DataFrame([[1, 0, 0], [0, 1, 0], [0, 0, 1], [1, 1, 0], [1, 0, 1], [0, 1, 1]] * 5, columns=list("abc"))
    assert (
        fit(CopulaCooccurrence(), Aggregates(pd.Series(500, index=list("abc")), 1000, records)).pairs()["both"].sum()
        >= 500 - 1e-3
    )


@pytest.mark.usefixtures("hasty")
def test_a_census_leaves_no_doubt_unless_it_is_weighted():
    everyone = EVERYONE[:60]
    table = fit(CopulaCooccurrence(), Aggregates.from_population(everyone, 60), method="svi").pairs()
    for column in ("both", "both_low", "both_high"):
        assert table[column].tolist() == analysis.true_tables(table, everyone)["both"].tolist()
    weighted = fit(
        CopulaCooccurrence(), Aggregates(everyone.sum(), 60, everyone, weights=np.ones(60)), method="svi"
    ).pairs()
    assert (weighted["both_high"] > weighted["both_low"]).all()


@pytest.mark.long
def test_weights_are_honoured_and_blanks_are_not_zeros():
    def lift(rows, **options):
        data = Aggregates(pd.Series({"a": 500, "b": 500}), 1000, pd.DataFrame(rows, columns=["a", "b"]), **options)
        return fit(CopulaCooccurrence(factors=2), data, chains=1).pairs()["lift"].item()

    together, apart = [[1, 1], [0, 0]] * 20, [[1, 0], [0, 1]] * 20
    assert (
        lift(together + apart, weights=[9] * 40 + [1] * 40)
        > 1.2
        > 0.8
        > lift(together + apart, weights=[1] * 40 + [9] * 40)
    )
    assert lift(together + [[1, None]] * 60) > 1.5


def test_priors_and_the_link_move_the_fit():
    class Logit(CopulaCooccurrence):
        def chance(self, score):
            return torch.sigmoid(score / 3)

    def lifts(model):
        return fit(model, aggregates(records=0), chains=1).pairs().set_index(["item_a", "item_b"])["lift"]

    quiet = {"strength_prior": 0.01, "dispersion_prior": 2.0, "general_prior": 0.0, "similarity_prior": 0.0}
    assert lifts(CopulaCooccurrence(**quiet)).to_numpy() == pytest.approx(1, abs=0.01)
    general = quiet | {"general_prior": dist.Normal(2.0, 0.01)}
    strong, weak = lifts(CopulaCooccurrence(**general)), lifts(Logit(**general))
    assert (strong > weak).all()
    assert (weak > 1).all()
    similar = lifts(CopulaCooccurrence(**quiet | {"similarity_prior": 150.0}))
    assert similar["item0", "item2"] > 1.15
    assert similar["item0", "item1"] == pytest.approx(1, abs=0.04)


def test_normal_tastes_give_the_bivariate_normal_count():
    model = CopulaCooccurrence(general_prior=1.0, strength_prior=0.0, dispersion_prior=2.0, link="probit", classes=4000)
    both = fit(model, Aggregates(pd.Series({"a": 200, "b": 600}), 1000)).pairs()["both"].item()
    assert both == pytest.approx(
        1000 * stats.multivariate_normal(cov=[[1, 0.5], [0.5, 1]]).cdf(stats.norm.ppf([0.2, 0.6])), abs=1
    )


@pytest.mark.long
def test_map_has_no_intervals_and_simulation_meets_the_shares():
    simulated = CopulaCooccurrence().simulate(
        aggregates(),
        given={"general": 1.5, "strength": 0.0, "similarity": 0.0, "dispersion": 2.0, "concentration": 1e6},
        seed=1,
    )
    assert simulated.data.shares == pytest.approx(aggregates().shares, abs=0.04)
    result = fit(CopulaCooccurrence(), simulated.data, method="map")
    assert result.pairs()["both_low"].isna().all()
    assert result.pairs()["lift"].mean() > 1.1
    assert np.isnan(result.count(any_of=ITEMS)["low"])


@pytest.mark.long
def test_check_trusts_a_fair_sample_and_spots_heavy_buyers(result):
    report = result.check(folds=2)
    assert (report["beats_independence"], report["sample_agrees"]) == (True, True)
    assert report["feature_gain"] > -0.01
    assert report["raking_gain"] > 0
    heavy = Aggregates(EVERYONE.sum(), 2000, EVERYONE[EVERYONE.sum(axis=1) >= 4][:20])
    report = fit(CopulaCooccurrence(factors=2), heavy, method="map").check(folds=2)
    assert report["sample_agrees"] is False
    assert "heavy" in str(report)


@pytest.mark.usefixtures("hasty")
def test_the_papers_model_chooses_lambda_on_held_out_records():
    data = aggregates(validation=20)
    chosen = fit(DirichletCooccurrence(latent_weight="auto"), data, method="map", max_steps=150, tolerance=1)
    fixed = fit(
        DirichletCooccurrence(latent_weight=chosen.model.latent_weight), data, method="map", max_steps=150, tolerance=1
    )
    pd.testing.assert_frame_equal(chosen.pairs(), fixed.pairs())
    with pytest.raises(InputError, match="validation"):
        fit(DirichletCooccurrence(latent_weight="auto"), aggregates(records=2))


@pytest.mark.parametrize(("size", "a", "b"), [(3, 1.2, 19), (40, 2, 30), (40, 30, 2), (5000, 3, 7), (5000, 1.3, 900)])
def test_count_intervals_match_the_beta_binomial(size, a, b):
    exact = stats.betabinom(size, a, b, loc=10)
    counts = Counts(*np.array([[exact.mean()], [exact.var()], [10], [10 + size]]))
    (low, high), (above,) = counts.quantiles((0.05, 0.95))[:, 0], counts.chance_above(np.array([exact.median()]))
    assert [low, high] == pytest.approx(exact.ppf([0.05, 0.95]), rel=0.002)
    assert above == pytest.approx(exact.sf(exact.median()), abs=0.002)


@pytest.mark.parametrize(("people", "a", "b"), [(40, 20, 20), (60, 30, 26), (30, 12, 9), (2000, 1000, 900)])
def test_a_count_that_its_totals_steady_has_the_hypergeometrics_interval(people, a, b, own_store):
    exact = stats.hypergeom(people, a, b)
    counts = Counts(*np.array([[exact.mean()], [exact.var()], [0], [min(a, b)]]).repeat(4000, axis=1))
    assert counts.quantiles((0.05, 0.95))[:, 0] == pytest.approx(exact.ppf([0.05, 0.95]), abs=1)
    assert counts.sample().var() == pytest.approx(exact.var(), rel=0.1)


@pytest.mark.parametrize("mean", [0.01, 0.3, 1, 5, 40, 900, 1995])
def test_a_certain_share_gives_the_binomials_interval(mean):
    exact, one = stats.binom(2000, mean / 2000), np.ones(1)
    draws, parts = np.full((50, 1), mean), (exact.var() * one, 0 * one, 2000 * one)
    tally = Tally(mean * one, draws, *parts)
    low, high = tally.interval((0.05, 0.95))[:, 0]
    assert [low, high] == pytest.approx(exact.ppf([0.05, 0.95]), abs=1)
    assert exact.cdf(high) - exact.cdf(low - 1) > 0.89
    assert tally.chance_above(mean * one)[0] == pytest.approx(exact.sf(mean), abs=0.02)


def test_a_skewed_posterior_keeps_its_quantiles():
    exact, one = stats.lognorm(1.0, scale=1e4), np.ones(1)
    draws, parts = exact.ppf(np.arange(1, 200) / 200)[:, None], (1e4 * one, 0 * one, 1e7 * one)
    found = Tally(draws.mean(axis=0), draws, *parts)
    assert found.interval((0.05, 0.95))[:, 0] == pytest.approx(exact.ppf([0.05, 0.95]), rel=0.01)


def test_more_doubt_never_shortens_an_interval():
    one = np.ones(6)
    highs = Counts(5 * one, np.geomspace(5, 5e5, 6), 0 * one, 1e4 * one).quantiles((0.05, 0.95))[1]
    assert (np.diff(highs) >= 0).all()
    assert highs[-1] > 14
