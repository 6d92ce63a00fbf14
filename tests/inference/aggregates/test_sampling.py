"""The samplers reach the posterior, and the posterior yields to the records."""

import warnings

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from planted import aggregates, blocks, fit, voters
from scipy import stats

from cobayes import analysis
from cobayes.data import Aggregates, InputError, InputWarning, Margins
from cobayes.inference import load
from cobayes.inference.core.density import Density
from cobayes.models import IRM, AreaCrosstab, CopulaCooccurrence, Crosstab, DirichletCooccurrence
from cobayes.models.core.isolation import isolated
from cobayes.models.core.tracing import find_coordinates

pytestmark = pytest.mark.filterwarnings("ignore:In the export")
ONLY_GENERAL = {"strength_prior": 0.0, "dispersion_prior": 2.0, "groups": 1, "factors": 1}


def extremes(items, records):
    """Items 0 and 1 never go together, and all who have item 2 have item 3."""
    rng = np.random.default_rng(0)
    has, (first, second) = rng.random((100_000, items)) < 0.3, rng.random((2, 100_000))
    has[:, :4] = np.column_stack([first < 0.3, first > 0.7, second < 0.1, second < 0.3])
    return Aggregates.from_population(pd.DataFrame(has.astype(int)), records)


@pytest.mark.long
def test_the_default_sampler_matches_quadrature(tmp_path):
    method, draws = "hmc", 150
    # With shares of a half and one loading g, both items go together with chance 1/4 + asin(g^2 / (1 + g^2)) / 2 pi.
    records = pd.DataFrame([[1, 1], [0, 0]] * 11 + [[1, 0], [0, 1]] * 4, columns=["a", "b"])
    loading = np.linspace(0, 6, 3000)
    share = 0.25 + np.arcsin(loading**2 / (1 + loading**2)) / (2 * np.pi)
    weights = stats.norm.pdf(loading) * share**22 * (0.5 - share) ** 8
    ends = share[np.searchsorted(weights.cumsum() / weights.sum(), [0.05, 0.95])]

    model = CopulaCooccurrence(general_prior=dist.HalfNormal(1.0), **ONLY_GENERAL)
    result = fit(model, Aggregates({"a": 5e6, "b": 5e6}, 1e7, records), method=method, chains=2, draws=draws)
    row = result.pairs().iloc[0]
    assert row["both"] / 1e7 == pytest.approx(np.average(share, weights=weights), abs=0.008)
    assert [row["both_low"] / 1e7, row["both_high"] / 1e7] == pytest.approx(ends, abs=0.018)

    result.save(tmp_path / "fit.nc")
    exported, report = load(tmp_path / "fit.nc").to_arviz(), result.diagnose()
    assert exported.sample_stats["diverging"].shape == exported.posterior["general"].shape == (2, draws)
    assert (result.method, report["divergences"]) == (method, int(exported.sample_stats["diverging"].sum()))
    assert 0.97 < report["r_hat"] < 1.1


def test_nuts_finds_the_areas_rate():
    result = fit(
        AreaCrosstab(context_prior=0),
        Margins.from_population(voters(20), 0, by="area"),
        method="nuts",
        chains=1,
        draws=20,
    )
    assert result.method == "nuts"
    assert result.rates("vote", "group")["rate"][0] == pytest.approx(0.9, abs=0.03)


@pytest.mark.long
def test_nuts_on_the_dirichlet_model_matches_its_quadrature():
    model, data = DirichletCooccurrence(alpha=40.0, hidden=3), aggregates(20, 10, items=3)
    sampled, exact = fit(model, data, method="nuts", chains=1, draws=150).pairs(), fit(model, data).pairs()
    width = exact["both_high"] - exact["both_low"]
    assert ((sampled["both"] - exact["both"]).abs() < 0.12 * width).all()
    assert ((sampled["both_high"] - sampled["both_low"]) / width).to_numpy() == pytest.approx(1, abs=0.25)


@pytest.mark.long
def test_single_pairs_follow_the_records():
    result = fit(CopulaCooccurrence(), extremes(21, 200))
    table = result.pairs().set_index(["item_a", "item_b"])
    assert table["both"][0, 1] < 2500
    assert table["both"][2, 3] > 7000
    assert (table["lift"].drop([(0, 1), (2, 3)]) - 1).abs().mean() < 0.08
    assert result.diagnose()["contradictions"] == 0


def test_svi_follows_them_too_and_warns_of_its_intervals():
    result = fit(CopulaCooccurrence(), extremes(10, 200), method="svi")
    both = result.pairs().set_index(["item_a", "item_b"])["both"]
    assert both[0, 1] < 4500 < 6000 < both[2, 3]  # independence: 9,000 and 3,000
    assert not result.diagnose().ok
    assert "too narrow" in " ".join(str(result.diagnose()).split())


def test_a_fit_that_cannot_follow_the_records_says_so():
    result = fit(CopulaCooccurrence(general_prior=0.0, **ONLY_GENERAL), extremes(5, 300), method="map")
    for report in (result.diagnose(), result.check(folds=2)):
        assert not report.ok
        assert "0 of 300 have both 0 and 1, where it expects 2" in " ".join(str(report).split())


@pytest.mark.long
def test_a_cell_that_the_records_never_have_comes_out_nearly_empty():
    rng = np.random.default_rng(0)
    role = rng.choice(["husband", "wife", "child"], 45_000, p=[0.4, 0.1, 0.5])
    sex = np.where(role == "child", rng.choice(["f", "m"], 45_000), np.where(role == "wife", "f", "m"))
    data = Margins.from_population(
        pd.DataFrame({"role": role, "sex": sex, "town": rng.integers(4, size=45_000)}), 10_000
    )
    assert fit(Crosstab(), data, chains=2).table("role", "sex").set_index(["role", "sex"])["count"]["husband", "f"] < 30
    report = fit(Crosstab(strength_prior=0.01), data, method="map").diagnose()
    assert report["contradictions"] >= 4


def test_a_program_that_branches_on_a_site_is_run_each_time():
    def program():
        x = pyro.sample("x", dist.Normal(0.0, 1.0))
        pyro.factor("wall", -(x**2) if x > 0 else 0 * x)

    with isolated(0):
        gradient = Density(program, find_coordinates(program)).gradient(torch.ones(2, 1))
        assert gradient(torch.tensor([[1.0], [-1.0]]))[1].flatten().tolist() == [-3, 1]


def test_the_shipped_programs_are_recorded():
    model, data = CopulaCooccurrence(factors=2), aggregates(10)
    with isolated(0):
        density = Density(lambda: model.model(data), find_coordinates(lambda: model.model(data)))
        first, second = (torch.stack([density.point(density.start()) for _ in range(2)]) for _ in range(2))
        recorded = density.gradient(first)
        expected, density.program = density.gradient(first, compiled=False)(second), None
        torch.testing.assert_close(recorded(second), expected)


def test_hidden_randomness_is_refused():
    class Noisy(CopulaCooccurrence):
        def sample_taste(self, size):
            return super().sample_taste(size) + torch.randn(size)

    with pytest.raises(InputError, match="differs between two runs"):
        fit(Noisy(factors=2), aggregates(10, items=3))


@pytest.mark.parametrize(
    ("model", "data", "options", "message"),
    [
        (IRM(), blocks((6, 5))[0], {"method": "nuts"}, "method"),
        (IRM(), blocks((6, 5))[0], {"chains": 2}, "chains= does not apply"),
        (CopulaCooccurrence(), aggregates(), {"method": "svi", "draws": 9}, "draws= does not apply"),
        (CopulaCooccurrence(), aggregates(), {"method": "nuts", "batch_size": 9}, "batch_size= does not apply"),
        (CopulaCooccurrence(), aggregates(), {"chains": 2, "restarts": 3}, "not both"),
    ],
)
def test_options_that_a_method_cannot_honour(model, data, options, message):
    with pytest.raises(InputError, match=message):
        fit(model, data, **options)


def test_a_long_run_is_announced_before_it_starts(monkeypatch):
    monkeypatch.setattr("cobayes.inference.aggregates.tastes._SLOW_CELLS", 100)
    with warnings.catch_warnings(action="error", category=InputWarning), pytest.raises(InputWarning, match="svi"):
        fit(CopulaCooccurrence(), aggregates(30))


@pytest.mark.long
def test_svi_finds_weak_tastes_in_many_records():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(20_000, 3)) @ rng.normal(0, 0.45, (3, 60)) + rng.normal(size=(20_000, 60))
    everyone = pd.DataFrame(1 * (scores > rng.uniform(0.5, 2, 60)))
    data = Aggregates.from_population(everyone, 400, seed=0)
    table = fit(CopulaCooccurrence(), data, method="svi").pairs()
    errors = [analysis.cooccurrence_error(each, everyone) for each in (table, analysis.independence(data))]
    assert errors[0] < 0.55 * errors[1]
