"""The copula and the crosstab are distributions: normalised, with their margins, and the same forwards as in a fit."""

import itertools

import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
import torch
from planted import aggregates, census, fit

from cobayes import analysis
from cobayes.data import Aggregates, Margins
from cobayes.inference import from_samples
from cobayes.inference.core.density import Density
from cobayes.models import CopulaCooccurrence, Crosstab
from cobayes.models.core.isolation import isolated
from cobayes.models.core.tracing import find_coordinates, latent_sites, trace_of
from cobayes.models.core.view import with_blank_records
from cobayes.models.distributions.classes import Records
from cobayes.models.distributions.items import ItemClasses
from cobayes.models.families.record_model import people_at

EVERYONE = census()
KEPT = EVERYONE[(EVERYONE["x"] != "c") | (EVERYONE["z"] != "yes")]
TIED = Margins.from_population(
    KEPT, 30, joint=KEPT.value_counts(["x", "y"]).reset_index(), impossible=[{"x": "c", "z": "yes"}]
)


class LogLog(CopulaCooccurrence):
    def chance(self, score):
        return -torch.expm1(-score.clamp(max=3).exp())


@pytest.fixture(autouse=True)
def in_double():
    with isolated(0):
        yield


def patterns(*sizes):
    return torch.tensor(list(itertools.product(*map(range, sizes)))).double()


@pytest.mark.parametrize("items", [2, 7, 12, 13])
@pytest.mark.parametrize("crowding", [0.0, 0.6, 1.0])
def test_a_basket_against_enumeration(items, crowding):
    chances, every = torch.rand(items), patterns(*[2] * items)
    basket = ItemClasses(torch.ones(1), chances[None], crowding)
    mass, tolerance = basket.log_likelihood(every)[:, 0].exp(), 0.03 * crowding + 1e-9  # of the binomial's normaliser
    assert float(mass.sum()) == pytest.approx(1, abs=tolerance)
    mass /= mass.sum()
    torch.testing.assert_close(mass @ every, chances, atol=tolerance / 5, rtol=0)
    both, drawn, classes = (every.T * mass) @ every, basket.sample(20_000), basket.independent()
    torch.testing.assert_close(drawn.T @ drawn / len(drawn), both, atol=0.015, rtol=0)
    torch.testing.assert_close(classes.both(torch.arange(items)), both, atol=0.04, rtol=0)
    for known in (1, items - 1):
        partial = torch.cat([chances[:known].round(), torch.full((items - known,), torch.nan)])
        expected = float(mass[(every[:, :known] == partial[:known]).all(1)].sum())
        assert float(basket.log_likelihood(partial[None]).exp()) == pytest.approx(expected, rel=2 * tolerance)


def test_selection_and_calibration_against_enumeration():
    classes, shifts, every = (
        ItemClasses(torch.rand(3).softmax(0), torch.rand(3, 4)),
        torch.randn(4),
        patterns(2, 2, 2, 2),
    )

    def mass(classes):
        return classes.log_likelihood(every).exp() @ classes.weights

    panel = classes.shifted(shifts)
    torch.testing.assert_close(mass(panel), (mass(classes).log() + every @ shifts).softmax(0))
    torch.testing.assert_close(mass(panel.calibrated_to(classes.margins())), mass(classes), atol=5e-4, rtol=0)


@pytest.mark.parametrize(
    ("model", "data"),
    [
        (CopulaCooccurrence(dispersion_prior=dist.Uniform(0.2, 0.9)), aggregates(10)),
        (LogLog(taste_prior=dist.StudentT(5.0, 0.0, 1.0), factors=2), aggregates(10, items=14)),
        (Crosstab(factors=3), TIED),
    ],
)
def test_the_density_is_a_function_of_the_sites_with_its_true_gradient(model, data):
    density = Density(lambda: model.model(data), find_coordinates(lambda: model.model(data)))
    prior = {name: site["value"] for name, site in latent_sites(trace_of(density.program))}
    point = (0.3 * density.point(prior).clamp(-3, 3)).requires_grad_()
    value, direction = density.log_density(point), 1e-5 * torch.randn_like(point)
    nodes = trace_of(density.program, density.values(point)).nodes
    assert [name for name in nodes if nodes[name].get("is_observed") and name not in density.sites] == [model.observed]
    with torch.no_grad():
        assert density.log_density(point) == value
        change = (density.log_density(point + direction) - density.log_density(point - direction)) / 2
    assert float(torch.autograd.grad(value, point)[0] @ direction) == pytest.approx(float(change), rel=1e-2)
    trace = trace_of(density.program, density.values(point))
    jacobian = sum(
        site.transform.log_abs_det_jacobian(site.transform.inv(nodes[name]["value"]), nodes[name]["value"]).sum()
        for name, site in density.sites.items()
    )
    assert float(value.detach()) == pytest.approx(float((trace.log_prob_sum() + jacobian).detach()))


@pytest.mark.parametrize(
    ("model", "given"),
    [
        (CopulaCooccurrence(), {"general": 2.5, "dispersion": 2.0}),
        (CopulaCooccurrence(), {"strength": 1.5, "dispersion": 0.2}),
        (LogLog(), {"general": 2.0, "dispersion": 2.0}),
        (CopulaCooccurrence(taste_prior=dist.Exponential(1.0)), {"general": 1.7, "dispersion": 2.0}),
    ],
)
def test_the_copula_meets_its_totals_and_predicts_what_it_simulates(model, given):
    like = aggregates(0, people=50_000)
    simulated = model.simulate(like, given=given | {"concentration": 1e9})
    assert simulated.data.shares == pytest.approx(like.shares, abs=0.015)
    sites = find_coordinates(lambda: model.model(like))
    samples = {name: torch.tensor(simulated.truth[name]).expand(1, 20, *simulated.truth[name].shape) for name in sites}
    table = from_samples(model, simulated.data, samples).pairs()
    truth = analysis.true_tables(table, simulated.truth["everyone"])["both"]
    assert table["both"].to_numpy() == pytest.approx(truth, abs=250)
    assert (table["lift"] - 1).abs().max() > 0.15


def test_simulated_people_stray_from_the_classes_as_the_concentration_says():
    model = CopulaCooccurrence(general_prior=0.0, strength_prior=0.0, dispersion_prior=2.0)
    like = Aggregates(pd.Series([10_000] * 20), 20_000)
    has = model.simulate(like, given={"concentration": 400.0}).truth["everyone"].to_numpy(dtype=float)
    correlations = np.corrcoef(has.T)[np.triu_indices(20, 1)]
    assert correlations.var() == pytest.approx(1 / 401 + 2 / 20_000, rel=0.35)


def test_the_crosstabs_program_meets_joint_tables_and_impossible_cells():
    model, every = Crosstab(strength_prior=2.0), patterns(3, 3, 2)
    levels = people_at(model, with_blank_records(TIED, 1), {"distance": torch.zeros(())})
    levels = Records(levels.population, levels.panel, levels.concentration)
    mass = levels.log_prob(every).exp().reshape(3, 3, 2).numpy()
    assert mass.sum(2) * len(KEPT) == pytest.approx(TIED.known[0, 1])
    assert mass.sum((0, 1)) * len(KEPT) == pytest.approx(TIED.known[2,])
    assert mass[2, :, 1] == pytest.approx(0)
    assert float(levels.log_prob(torch.tensor([0.0, torch.nan, 1.0])).exp()) == pytest.approx(mass[0, :, 1].sum())
    assert TIED.tally([0, 1, 2], levels.sample((40_000,)).numpy()) / 40_000 == pytest.approx(mass, abs=0.01)


def test_margins_that_leave_one_person_room_are_met():
    counts = pd.DataFrame(
        {"variable": list("aabb"), "level": list("xyxy"), "count": [400_000, 600_000, 400_001, 599_999]}
    )
    table = fit(Crosstab(), Margins(counts, impossible=[{"a": "x", "b": "y"}])).table("a", "b")
    assert table["count"].tolist() == pytest.approx([400_000, 0, 1, 599_999], abs=0.01)


@pytest.mark.parametrize("totals", [(300, 300), (100, 500)])
@pytest.mark.parametrize("prices", [None, (10.0, 10.01)])
def test_without_records_two_items_are_about_independent(totals, prices):
    features = prices and pd.DataFrame({"price": prices}, ["a", "b"])
    row = fit(CopulaCooccurrence(), Aggregates(pd.Series(totals, ["a", "b"]), 1000, features=features)).pairs().iloc[0]
    assert row["lift"] == pytest.approx(1, abs=0.12)
    assert row["lift_low"] < 0.7 < 1.3 < row["lift_high"]


def test_unlike_features_make_no_opposites():
    features = pd.DataFrame({"price": np.repeat([10.0, 10.01], 4)})
    table = fit(CopulaCooccurrence(), Aggregates(pd.Series([300] * 8), 1000, features=features)).pairs()
    assert table["lift"].min() > 0.9
