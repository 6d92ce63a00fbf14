import numpy as np
import pandas as pd
import pytest
import torch
from planted import aggregates, fit, shoppers
from scipy import special, stats

from cobayes.analysis import cooccurrence_error, independence
from cobayes.data import Aggregates, load_sushi
from cobayes.models import DirichletCooccurrence
from cobayes.models.core.isolation import isolated
from cobayes.models.families.pairs import DirichletMultinomial

CELLS = ["neither", "only_b", "only_a", "both"]


@pytest.mark.parametrize("weight", [0.5, 0.1])
def test_svi_matches_quadrature_of_eq_10(weight, dirichlet):
    data = dirichlet.data
    result = dirichlet if weight == 0.5 else fit(DirichletCooccurrence(latent_weight=weight), data)
    for pair, beta in zip(result.pairs().itertuples(), result.concentrations()[CELLS].to_numpy(), strict=True):
        both, a, b = (
            np.linspace(pair.bound_low, pair.bound_high, 20_001),
            data.totals[pair.item_a],
            data.totals[pair.item_b],
        )
        cells = np.stack([data.population - a - b + both, b - both, a - both, both], 1)
        density = special.softmax(weight * (special.gammaln(cells + beta) - special.gammaln(cells + 1)).sum(1))
        assert pair.both == pytest.approx(density @ both, abs=0.5)
        assert [pair.both_low, pair.both_high] == pytest.approx(np.interp([0.05, 0.95], density.cumsum(), both), abs=2)
        assert pair.p_lift_above_1 == pytest.approx(density[both > a * b / data.population].sum(), abs=0.02)


def test_eq_9_matches_scipy():
    beta, counts = np.array([0.3, 2.0, 5.0, 1.1]), np.array([3, 0, 12, 5])
    found = DirichletMultinomial(torch.tensor(beta), 20).log_prob(torch.tensor(counts).double())
    assert float(found) == pytest.approx(stats.dirichlet_multinomial(beta, 20).logpmf(counts))


@pytest.mark.parametrize("network", [None, torch.nn.Linear(4, 1)])
def test_swapping_two_items_changes_no_concentration(network):
    data, model = (
        aggregates(),
        DirichletCooccurrence(neither_network=network, one_network=network, both_network=network),
    )
    first, second = torch.triu_indices(6, 6, 1)
    with isolated(0):
        forward, backward = (
            model.concentrations(data, torch.tensor(3.0), *order) for order in ((first, second), (second, first))
        )
    torch.testing.assert_close(forward, backward[:, [0, 2, 1, 3]])


@pytest.mark.parametrize("method", ["map", "svi"])
@pytest.mark.usefixtures("hasty")
def test_tables_meet_their_margins_at_a_population_of_a_billion(method):
    totals = pd.Series({"none": 0, "one": 1, "rare": 500, "half": 5e8, "most": 1e9 - 3, "all": 1e9})
    records = pd.DataFrame({"none": 0, "one": 0, "rare": [1, 0, 0], "half": [1, 1, 0], "most": 1, "all": 1})
    table = fit(DirichletCooccurrence(), Aggregates(totals, 10**9, records), method=method).pairs()
    a, b = totals[table["item_a"]].to_numpy(), totals[table["item_b"]].to_numpy()
    assert (np.stack([table["both"], a - table["both"], b - table["both"], 1e9 - a - b + table["both"]]) >= 0).all()
    assert table["both_low"].isna().all() == (method == "map")
    assert (table["lift"].isna() == (a * b == 0)).all()


@pytest.mark.parametrize("batch_size", [None, 16])
@pytest.mark.long_after(1)
def test_features_and_records_beat_independence(batch_size):
    everyone, features = shoppers(items=10)
    data = Aggregates.from_population(everyone, 60, features, validation=30)
    error = cooccurrence_error(
        fit(DirichletCooccurrence(), data, method="map", batch_size=batch_size).pairs(), everyone
    )
    assert error < 0.8 * cooccurrence_error(independence(data), everyone)


def test_totals_alone_give_about_independence():
    data = Aggregates(pd.Series({"a": 300, "b": 500, "c": 650}), 1000)
    assert fit(DirichletCooccurrence(), data, method="map").pairs()["lift"].to_numpy() == pytest.approx(1, abs=0.05)


def test_simulated_tables_hold_everyone():
    drawn = DirichletCooccurrence(alpha=1e6).simulate(aggregates(), seed=1)
    assert (drawn[CELLS].sum(axis=1) == 2000).all()
    assert drawn["both"].to_numpy() == pytest.approx(independence(aggregates())["both"], rel=0.25)


@pytest.mark.long
def test_sushi_is_well_ahead_of_independence(shared_data):
    sushi = load_sushi(shared_data)
    samples = [
        Aggregates.from_population(sushi.records, 20, sushi.features, validation=10, seed=seed) for seed in range(3)
    ]
    errors = [
        cooccurrence_error(fit(DirichletCooccurrence(), data, method="map").pairs(), sushi.records) for data in samples
    ]
    assert cooccurrence_error(independence(samples[0]), sushi.records) == pytest.approx(0.1222, abs=1e-4)
    assert np.mean(errors) < 0.1
