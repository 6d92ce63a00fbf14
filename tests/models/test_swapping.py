"""Each swappable part is changed, and the posterior moves the way it must."""

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from planted import aggregates, blocks, fit, one_block, recovery

from cobayes.data import InputError
from cobayes.models import IRM, ContinuousIRM, DirichletCooccurrence, NormalWishart, StudentT

CELL = pd.DataFrame({"a": [0], "b": [0]})
ONE = one_block(np.random.default_rng(0).normal(0, 1, 30), absent=7)


def predicted(model, **options):
    result = fit(model, ONE, restarts=1, **options)
    return result.method, result.predict(CELL).iloc[0]


@pytest.mark.parametrize("method", ["vb", "svi"])
def test_presence_prior(method):
    ran, row = predicted(IRM(presence_prior=dist.Beta(90.0, 10.0), max_clusters=1), method=method)
    assert (ran, row["presence"]) == (method, pytest.approx(120 / 200, abs=0.015))


def test_a_non_conjugate_prior_falls_to_svi_and_matches_quadrature():
    grid = torch.linspace(0.001, 0.999, 2000, dtype=torch.float64)
    prior = dist.Kumaraswamy(20.0, 3.0)
    exact = (19 * grid.log() + 2 * (-(grid**20)).log1p() + 30 * grid.log() + 70 * (-grid).log1p()).softmax(0) @ grid
    ran, row = predicted(IRM(presence_prior=prior, max_clusters=1))
    assert (ran, row["presence"]) == ("svi", pytest.approx(float(exact), abs=0.015))


def test_a_subclass_changes_a_default_by_assignment():
    class Dense(IRM):
        presence_prior = dist.Beta(90.0, 10.0)

    assert predicted(Dense(max_clusters=1))[1]["presence"] == pytest.approx(0.6)


@pytest.mark.parametrize(
    ("likelihood", "method"),
    [
        (NormalWishart(mean_prior=5.0, mean_weight=1e4), "vb"),
        (NormalWishart(mean_prior=dist.Normal(5.0, 0.01)), "svi"),
        (StudentT(mean_prior=dist.Normal(5.0, 0.01)), "svi"),
    ],
)
def test_mean_prior(likelihood, method):
    ran, row = predicted(ContinuousIRM(likelihood=likelihood, max_clusters=1))
    assert (ran, row["y0_mean"]) == (method, pytest.approx(5, abs=0.05))


@pytest.mark.parametrize(
    ("prior", "method"),
    [
        (dist.Gamma(1e4, 1e6), "vb"),
        (dist.Wishart(torch.tensor(2e4), torch.eye(1) / 2e6), "vb"),
        (dist.LogNormal(-4.605, 0.01), "svi"),
    ],
)
def test_precision_prior(prior, method):
    ran, row = predicted(ContinuousIRM(likelihood=NormalWishart(precision_prior=prior), max_clusters=1))
    assert (ran, row["y0_high"] - row["y0_low"]) == (method, pytest.approx(2 * 1.645 * 10, rel=0.06))


@pytest.mark.parametrize(
    ("few", "many", "method"), [(0.01, 50.0, "vb"), (dist.Gamma(50.0, 5000.0), dist.Gamma(500.0, 10.0), "svi")]
)
def test_concentration(few, many, method):
    results = [fit(IRM(concentration=value, max_clusters=4), blocks((12, 10))[0], restarts=1) for value in (few, many)]
    first_stick = [float(result.restarts[0].posterior["a_sticks"].mean[0]) for result in results]
    assert results[0].method == method
    assert first_stick[0] > 0.5 > 0.2 > first_stick[1]


@pytest.mark.long
def test_alpha_and_the_networks():
    class Fixed(torch.nn.Module):
        def forward(self, pair):
            return torch.full((len(pair), 1), 3000.0)

    def lift(**settings):
        return fit(DirichletCooccurrence(**settings), aggregates(records=0)).pairs()["lift"].to_numpy()

    assert lift(alpha=1e7) == pytest.approx(1, abs=0.01)
    assert lift(alpha=dist.LogNormal(16.0, 0.1)) == pytest.approx(1, abs=0.01)
    assert (lift(alpha=100.0, both_network=Fixed(), neither_network=Fixed()) > 1.15).all()


def test_a_users_network_is_trained_on_a_copy():
    network = torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.Tanh(), torch.nn.Linear(3, 1))
    before = network[0].weight.detach().clone()
    result = fit(DirichletCooccurrence(both_network=network), aggregates(validation=10))
    assert torch.equal(network[0].weight, before)
    assert not torch.allclose(result.parameters["networks$$$both.0.weight"].float(), before)
    with pytest.raises(InputError, match="4 numbers"):
        fit(DirichletCooccurrence(both_network=torch.nn.Linear(7, 1)), aggregates())


def test_a_factor_in_the_story_is_not_ignored():
    class Penalised(IRM):
        def sample_globals(self, relation):
            drawn = super().sample_globals(relation)
            pyro.factor("penalty", 100 * drawn.blocks["presence"].log().sum())
            return drawn

    ran, row = predicted(Penalised(max_clusters=1))
    assert (ran, row["presence"]) == ("svi", pytest.approx(130.1 / 200.2, abs=0.015))


class Tempered(ContinuousIRM):
    def model(self, relation):
        with pyro.poutine.trace() as tracer:
            super().model(relation)
        pyro.factor("penalty", 100 * tracer.trace.nodes["presence"]["value"].log().sum())


@pytest.mark.long
def test_overriding_model_selects_the_dense_path(tmp_path):
    result = fit(Tempered(max_clusters=1), ONE, restarts=1)
    assert result.predict(CELL)["presence"].item() == pytest.approx(130.1 / 200.2, abs=0.02)
    assert result.predict(CELL)["y0_mean"].item() == pytest.approx(ONE.values.mean(), abs=0.1)
    assert result.blocks()["presence"].item() == pytest.approx(0.65, abs=0.02)
    assert result.to_arviz(draws=20).log_likelihood["observation"].shape == (1, 20, 100)
    with pytest.raises(InputError, match="densely"):
        fit(Tempered(), blocks((200, 200))[0])


@pytest.mark.long
def test_an_edit_to_the_base_model_method_is_noticed(monkeypatch):
    from cobayes.models import BlockModel

    original = BlockModel.model

    def model(self, relation):
        original(self, relation)
        pyro.factor("extra", torch.tensor(1.0))

    monkeypatch.setattr(BlockModel, "model", model)
    relation, truth = blocks((24, 20))
    result = fit(ContinuousIRM(max_clusters=4), relation, restarts=1)
    assert result.is_dense
    assert recovery(result, truth) == 1


def test_a_fits_own_model_can_be_fitted_again():
    first = fit(
        ContinuousIRM(likelihood=StudentT(scale_prior=dist.LogNormal(0.0, 1.0)), max_clusters=1), ONE, restarts=1
    )
    pd.testing.assert_frame_equal(fit(first.model, ONE, restarts=1).blocks(), first.blocks())


def test_settings_are_printed_and_checked():
    assert "presence_prior=Beta(2, 3)" in repr(ContinuousIRM(presence_prior=dist.Beta(2.0, 3.0)))
    assert ContinuousIRM().priors(ONE)["a_sticks"] == "Beta(1, 10)"
    with pytest.raises(TypeError, match="did you mean 'presence_prior'"):
        IRM(presense_prior=dist.Beta(1.0, 1.0))
    for settings in ({"presence_prior": dist.Normal(0.0, 1.0)}, {"concentration": -1}, {"likelihood": StudentT}):
        with pytest.raises(InputError, match=next(iter(settings))):
            ContinuousIRM(**settings)
