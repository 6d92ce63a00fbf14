"""Known overlaps, uncertain totals, segments and outside records, each against a truth made without the model."""

import itertools

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from planted import census, fit, knowledge, shoppers
from scipy import stats

from cobayes import analysis
from cobayes.data import Aggregates, InputError, Margins
from cobayes.inference import load
from cobayes.models import CopulaCooccurrence, Crosstab, DirichletCooccurrence
from cobayes.models.components.overlaps import Overlap
from cobayes.models.core.distributions import tensor
from cobayes.models.core.isolation import isolated
from cobayes.models.core.tracing import trace_of

pytestmark = pytest.mark.filterwarnings("ignore::cobayes.inference.ConvergenceWarning")
EVERYONE = shoppers()[0]


def pairs(*rows):
    return pd.DataFrame(rows, columns=["item_a", "item_b", "both"][: len(rows[0])])


def scored(table, everyone):
    truth = analysis.true_tables(table, everyone)["both"]
    return (table["both"] - truth).abs().mean(), truth.between(table["both_low"], table["both_high"]).mean()


def independence_error(everyone):
    return scored(
        analysis.independence(Aggregates.from_population(everyone, 0)).assign(both_low=0, both_high=0), everyone
    )[0]


def test_an_overlap_is_drawn_as_it_is_scored():
    overlap, counts = Overlap(*tensor([[3.0], [40], [25], [100], [0.1]])), torch.arange(26.0).double()
    with isolated(0):
        drawn = overlap.sample((20000,)).flatten().long().bincount(minlength=26) / 20000
    np.testing.assert_allclose(drawn, overlap.log_prob(counts[:, None]).exp().flatten(), atol=0.01)


@pytest.mark.parametrize("settings", [{}, {"taste_prior": dist.Laplace(0.0, 1.0)}, {"dispersion_prior": 0.0}])
def test_the_known_site_expects_what_the_program_simulates(settings):
    model, known = CopulaCooccurrence(**settings), pairs(("item0", "item2"), ("item1", "item2"))
    like = Aggregates.from_population(pd.concat([EVERYONE] * 20), 0, known=known)
    simulated = model.simulate(like, given={"concentration": 1e9}, seed=1)
    sites = {name: tensor(value) for name, value in simulated.truth.items() if name != "everyone"}
    with isolated(0):
        expected = trace_of(lambda: model.fresh().model(like), sites).nodes["known"]["fn"].sample((999,)).median(0)
    assert simulated.data.known["both"].tolist() == pytest.approx(
        expected.values.tolist(), abs=700 if "dispersion_prior" in settings else 400
    )


def test_known_overlaps_inform_the_other_pairs():
    known = pairs(*[("item0", f"item{at}") for at in range(1, 6)], ("item1", "item3"), ("item1", "item5"))
    result = fit(CopulaCooccurrence(), Aggregates.from_population(EVERYONE, 0, known=known))
    others = result.pairs(["item2", "item3", "item4", "item5"])
    error, coverage = scored(others, EVERYONE)
    assert error < 0.6 * independence_error(EVERYONE.iloc[:, 2:])
    assert coverage > 0.8
    advised = result.next_overlaps(20)
    assert len(advised) == 15 - len(known)
    assert advised.merge(known).empty


@pytest.mark.usefixtures("few_draws")
def test_known_overlaps_and_all_that_follows_from_them_are_met_exactly():
    totals = {"a": 500_000, "b": 92, "c": 300_000, "d": 400_000, "e": 200_000, "f": 500_000}
    known = pairs(("a", "b", 92), ("a", "c", 0), ("a", "d", 3), ("c", "d", 250_000), ("a", "f", 0))
    result = fit(CopulaCooccurrence(), Aggregates(totals, 10**6, known=known), max_steps=4)
    table = result.pairs().set_index(["item_a", "item_b"])[["both", "both_low", "both_high"]]
    for a, b, both in [*known.to_numpy(), ("b", "c", 0), ("c", "f", 300_000), ("d", "f", 399_997)]:
        assert result.count([a, b]).tolist() == pytest.approx([both] * 3, abs=0.01)
    np.testing.assert_array_equal(table.loc[pd.MultiIndex.from_frame(known.iloc[:, :2])].T, [known["both"]] * 3)
    assert table.loc["d", "f"].tolist() == pytest.approx([399_997] * 3, abs=0.01)
    assert ("d", "f") not in result.next_overlaps(15).set_index(["item_a", "item_b"]).index
    assert result.best_reach(2, ["a", "b", "e"])["item"].tolist() == ["a", "e"]
    assert result.count(["a", "c", "e"]).tolist() == [0, 0, 0]
    assert result.count(any_of=["a", "c", "d"]).tolist() == pytest.approx([949_997] * 3, abs=0.01)
    assert result.share("a", given={"all_of": ["b", "e"]}).tolist() == pytest.approx([1, 1, 1])
    assert (result.sample_records(2000)[["a", "f"]].sum(axis=1) == 1).all()
    assert (result.to_arviz([("a", "d")], draws=2).posterior["both"] == 3).all()


@pytest.mark.long
def test_an_interval_spans_what_the_known_overlaps_leave_open():
    data = Aggregates({"a": 100, "b": 200, "c": 300}, 10**6, known=pairs(("a", "b", 100), ("b", "c", 150)))
    low, high = fit(CopulaCooccurrence(), data).pairs(["a", "c"])[["both_low", "both_high"]].iloc[0]
    assert 50 <= low < 55 and 95 < high <= 100


@pytest.mark.usefixtures("few_draws")
def test_exclusive_categories_with_uncertain_totals_share_out_everyone():
    totals = pd.DataFrame({"count": [350, 350, 330], "se": 20}, list("abc"))
    known = pairs(*((a, b, 0) for a, b in itertools.combinations("abc", 2)))
    result = fit(CopulaCooccurrence(), Aggregates(totals, 1000, known=known), max_steps=4)
    assert result.frequency()["count"].tolist()[2:] == [0, 0]
    assert 950 < sum(result.count(item)["estimate"] for item in "abc") < 1000.01


def test_the_doubt_of_a_total_reaches_every_interval():
    totals = pd.DataFrame({"count": ["<5", 4000, 5000], "se": [None, 400, None]}, list("abc"))
    model = CopulaCooccurrence(
        general_prior=0, strength_prior=0, dispersion_prior=1, concentration_prior=1e9
    )  # independent items
    result = fit(model, Aggregates(totals, 10000), draws=256)
    assert result.count("a").tolist() == pytest.approx([2, 0, 4], abs=0.3)
    assert result.count("b").tolist() == pytest.approx(stats.norm(4000, 400).ppf([0.5, 0.05, 0.95]), rel=0.04)
    table = result.pairs()
    assert table.notna().all(axis=None)
    assert table["both_high"][0] <= table["bound_high"][0] == 4
    assert table.iloc[2, 2:5].tolist() == pytest.approx(stats.norm(2000, 202).ppf([0.5, 0.05, 0.95]), rel=0.04)
    assert 0.97 < table["lift_low"][2] < 0.99 < 1.01 < table["lift_high"][2] < 1.03
    assert result.share("c", given={"all_of": "b"}).tolist() == pytest.approx([0.5, 0.49, 0.51], abs=0.003)


@pytest.mark.long
def test_records_move_an_uncertain_total():
    data = Aggregates({"item0": "0-2000", "item5": EVERYONE["item5"].sum()}, 2000, EVERYONE[["item0", "item5"]][:200])
    found = fit(CopulaCooccurrence(factors=1), data, method="map").count("item0")["estimate"]
    assert found == pytest.approx(2000 * EVERYONE["item0"][:200].mean(), rel=0.05)


def test_segments_alone_beat_independence_and_add_up():
    rng, age = np.random.default_rng(0), np.arange(6000) % 3
    everyone = pd.DataFrame(rng.random((6000, 5)) < np.outer([0.1, 0.4, 0.8], [1, 0.9, 0.8, 0.7, 0.6])[age]).astype(int)
    result = fit(CopulaCooccurrence(), Aggregates.from_population(everyone.assign(age=age), 0, segment="age"), draws=16)
    error, coverage = scored(result.pairs(), everyone)
    assert error < 0.4 * independence_error(everyone)
    assert coverage == 1
    assert sum(result.pairs(segment=at)["both"] for at in range(3)).tolist() == pytest.approx(
        result.pairs()["both"].tolist()
    )
    assert result.count(4, segment=2).tolist() == [everyone[4][age == 2].sum()] * 3
    assert result.sample_records(9000).groupby("age")[0].mean().tolist() == pytest.approx([0.1, 0.4, 0.8], abs=0.04)


@pytest.mark.long
def test_one_segments_records_teach_the_others():
    everyone = EVERYONE.assign(age=np.arange(2000) % 2)
    data = Aggregates(everyone.groupby("age").sum(), {0: 1000, 1: 1000}, everyone[:200:2])
    table = fit(CopulaCooccurrence(), data, draws=16).pairs(segment=1)
    assert scored(table, EVERYONE[1::2])[0] < 0.6 * independence_error(EVERYONE[1::2])


def test_a_record_of_no_segment_is_of_each_in_proportion():
    totals, sizes = pd.DataFrame({"a": [30, 4], "b": [6, 20]}, ["young", "old"]), {"young": 60, "old": 40}

    def chances(segments):
        data = Aggregates(totals, sizes, pd.DataFrame({"a": [1, 0], "b": 1, "segment": segments}).iloc[::-1])
        with isolated(0):
            site = trace_of(lambda: CopulaCooccurrence().fresh().model(data)).nodes["has"]
            return site["fn"].log_prob(site["value"]).exp().numpy()

    young, old = chances(["young", "young"]), chances(["old", "old"])
    assert chances(["old", "young"]) == pytest.approx([young[0], old[1]])
    assert chances([None, "old"]) == pytest.approx([old[0], 0.6 * young[1] + 0.4 * old[1]])


@pytest.mark.long
def test_a_panel_of_heavy_users_alone_does_not_make_items_compete():
    heavy = EVERYONE[EVERYONE.sum(axis=1) > 2][:150]
    data = Aggregates.from_population(EVERYONE, heavy)
    error, coverage = scored(fit(CopulaCooccurrence(), data).pairs(), EVERYONE)
    assert error < 0.7 * scored(analysis.estimate_pairs("Raking", data).assign(both_low=0, both_high=0), EVERYONE)[0]
    assert coverage >= 0.8


@pytest.mark.long
def test_a_regions_records_teach_a_towns_table():
    region = census()
    town = region[np.random.default_rng(0).random(3000) < region["x"].map({"a": 0.02, "b": 0.1, "c": 0.3})]
    result = fit(Crosstab(), Margins.from_population(town, region[:500]), method="svi", max_steps=200)
    truth = town.value_counts(["x", "y"]).reindex(pd.MultiIndex.from_product([list("abc"), list("pqr")]), fill_value=0)
    assert np.abs(result.table("x", "y")["count"] - truth.to_numpy()).sum() < 0.15 * len(town)
    assert result.to_arviz(draws=2).log_likelihood["records"].shape[-1] == 500


@pytest.mark.parametrize("outside", [False, True])
@pytest.mark.usefixtures("hasty")
@pytest.mark.long_after(1)
def test_all_kinds_together(outside, tmp_path):
    data = knowledge(outside)
    result = fit(CopulaCooccurrence(factors=2), data, max_steps=4, draws=4)
    result.save(tmp_path / "fit.nc")
    result.save(tmp_path / "whole.nc", include_data=True)
    pd.testing.assert_frame_equal(load(tmp_path / "whole.nc").pairs(), result.pairs())
    for each in (result, load(tmp_path / "fit.nc")):
        assert each.count(["item0", "item2"]).tolist() == pytest.approx([data.known["both"][0]] * 3)
        assert each.pairs(["item1", "item2"], segment="old")["both_low"][0] == data.known["both"][1]
    exported = result.to_arviz(draws=2)
    assert exported.posterior["total"].coords["item"].values.tolist() == ["item3"]
    assert np.isfinite(exported.log_likelihood["records"]).all()
    assert CopulaCooccurrence().simulate(data).data.extras == [each for each in data.extras if "totals" not in each]


def test_knowledge_is_never_ignored():
    class Edited(CopulaCooccurrence):
        def model(self, data):
            pyro.sample("anything", dist.Normal(0.0, 1.0))

    class Personal(CopulaCooccurrence):
        def model(self, data):
            with pyro.poutine.block(hide=["records"]), pyro.plate("records", len(data.records)):
                pyro.sample("mood", dist.Normal(0.0, 1.0))
            super().model(data)

    with pytest.raises(InputError, match="plate 'classes'"):
        fit(Personal(), Aggregates.from_population(EVERYONE, 5))
    with pytest.raises(InputError, match="no site 'known'"):
        fit(Edited(), knowledge())
    with pytest.raises(InputError, match=r"known overlaps or uncertain totals or segments or outside records\. Copula"):
        fit(DirichletCooccurrence(), knowledge())
