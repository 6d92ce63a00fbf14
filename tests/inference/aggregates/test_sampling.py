"""The samplers reach the posterior."""

import arviz as az
import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from planted import aggregates, blocks, fit, voters
from scipy import stats

from cobayes.data import Aggregates, InputError, Margins
from cobayes.inference import load
from cobayes.inference.core.driver import Run
from cobayes.inference.core.nuts import judged
from cobayes.models import IRM, AreaCrosstab, CopulaCooccurrence, DirichletCooccurrence

pytestmark = pytest.mark.filterwarnings("ignore:Over the answers")


@pytest.mark.parametrize("method", ["nuts", "svi"])
def test_the_posterior_matches_quadrature(method, tmp_path, monkeypatch):
    monkeypatch.setattr("cobayes.inference.core.nuts._WARM_UP", 40)
    # With shares of a half and one loading g, both items go together with chance 1/4 + asin(g^2 / (1 + g^2)) / 2 pi.
    records = pd.DataFrame([[1, 1], [0, 0]] * 11 + [[1, 0], [0, 1]] * 4, columns=["a", "b"])
    loading = np.linspace(0, 6, 3000)
    share = 0.25 + np.arcsin(loading**2 / (1 + loading**2)) / (2 * np.pi)
    weights = stats.norm.pdf(loading) * share**22 * (0.5 - share) ** 8
    ends = share[np.searchsorted(weights.cumsum() / weights.sum(), [0.05, 0.95])]

    class OneLoading(CopulaCooccurrence):
        def sample_globals(self, data):
            factors = torch.special.ndtri((torch.arange(100.0) + 0.5) / 100).unsqueeze(1)
            return {
                "prevalence": torch.full((1, 2), 0.5),
                "weights": torch.full((100,), 0.01),
                "factors": factors,
                "loadings": pyro.sample("general", dist.HalfNormal(1.0)).expand(1, 2, 1),
                "shifts": torch.zeros(2),
                "concentration": 1e9,
            } | dict.fromkeys(["crowding", "hidden"], 0.0)

    options = {"chains": 2, "draws": 150} if method == "nuts" else {}
    data = Aggregates({"a": 5e6, "b": 5e6}, 1e7, records)
    result = fit(OneLoading(link="probit", outlier_prior=0), data, method=method, **options)
    row = result.pairs().iloc[0]
    assert row["both"] / 1e7 == pytest.approx(
        np.average(share, weights=weights), abs=0.008 if method == "nuts" else 0.015
    )
    assert [row["both_low"] / 1e7, row["both_high"] / 1e7] == pytest.approx(ends, abs=0.025)
    if method == "nuts":
        result.save(tmp_path / "fit.nc")
        exported, report = load(tmp_path / "fit.nc").to_arviz(), result.diagnose()
        assert exported.sample_stats["diverging"].shape == exported.posterior["general"].shape == (2, 150)
        assert report["divergences"] == int(exported.sample_stats["diverging"].sum())
        assert float(az.rhat(exported)["both"].max()) <= report["r_hat"] < 1.1
        # In one dimension, twice the kinetic energy is chi-squared.
        kinetic = exported.sample_stats["energy"].values[:, 1:] + exported.sample_stats["lp"].values[:, :-1]
        assert stats.kstest(2 * kinetic.ravel(), stats.chi2(1).cdf).pvalue > 0.001


@pytest.mark.parametrize(
    ("r_hat", "size", "stat", "fault"),
    [
        (1.005, 250, None, None),
        (1.02, 250, None, "longer"),
        (1.005, 150, None, "longer"),
        (1.005, 250, "diverging", "diverged"),
        (1.005, 250, "reached_max_treedepth", "depth"),
    ],
)
def test_chains_are_judged_by_arviz_standards(r_hat, size, stat, fault):
    finding = judged(r_hat, size, [Run(), Run(stats={stat: np.arange(500) == 7})])
    assert finding.ok == (fault is None)
    assert fault is None or fault in finding.message


@pytest.mark.long
def test_the_areas_guide_matches_nuts(monkeypatch):
    monkeypatch.setattr("cobayes.inference.core.nuts._WARM_UP", 50)
    model = AreaCrosstab(context_prior=0, neighbourhood_prior=0, swing_prior=0)
    data = Margins.from_population(voters(20, spread=0.2), 0, by="area")
    sampled, guided = fit(model, data, method="nuts", chains=1, draws=200), fit(model, data)
    assert sampled.method == "nuts"
    exact, found = (each.rates("vote", "group").iloc[0, 2:].to_numpy(float) for each in (sampled, guided))
    assert found == pytest.approx(exact, abs=0.25 * (exact[2] - exact[1]))


def test_nuts_on_the_dirichlet_model_matches_its_quadrature(monkeypatch):
    monkeypatch.setattr("cobayes.inference.core.nuts._WARM_UP", 40)
    model, data = DirichletCooccurrence(alpha=40.0, hidden=3), aggregates(20, 10, items=3)
    sampled, exact = fit(model, data, method="nuts", chains=1, draws=150).pairs(), fit(model, data).pairs()
    width = exact["both_high"] - exact["both_low"]
    assert ((sampled["both"] - exact["both"]).abs() < 0.12 * width).all()
    assert ((sampled["both_high"] - sampled["both_low"]) / width).to_numpy() == pytest.approx(1, abs=0.25)


def test_hidden_randomness_is_refused():
    class Noisy(AreaCrosstab):
        def sample_globals(self, data):
            drawn = super().sample_globals(data)
            return drawn | {"logits": drawn["logits"] + torch.randn_like(drawn["logits"])}

    with pytest.raises(InputError, match="differs between two runs"):
        fit(Noisy(), Margins.from_population(voters(4), 0, by="area"))


@pytest.mark.parametrize(
    ("model", "data", "options", "message"),
    [
        (IRM(), blocks((6, 5))[0], {"method": "nuts"}, "method"),
        (IRM(), blocks((6, 5))[0], {"chains": 2}, "chains= does not apply"),
        (DirichletCooccurrence(), aggregates(), {"method": "svi", "draws": 9}, "draws= does not apply"),
        (AreaCrosstab(), Margins.from_population(voters(4), 0, by="area"), {"method": "hmc"}, "method"),
        (CopulaCooccurrence(), aggregates(), {"method": "nuts", "batch_size": 9}, "batch_size= does not apply"),
        (CopulaCooccurrence(), aggregates(), {"chains": 2, "restarts": 3}, "not both"),
    ],
)
def test_options_that_a_method_cannot_honour(model, data, options, message):
    with pytest.raises(InputError, match=message):
        fit(model, data, **options)
