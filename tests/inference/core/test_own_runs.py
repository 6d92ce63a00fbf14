"""A user's own SVI loop or MCMC run becomes a full result."""

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from planted import aggregates, blocks, census, one_block, recovery
from pyro.infer import MCMC, NUTS, SVI, Predictive, Trace_ELBO, TraceEnum_ELBO
from pyro.infer.autoguide import AutoDelta, AutoNormal
from saved_fits import answer
from scipy import stats

from cobayes.analysis import plot_elbo
from cobayes.data import InputError, Margins
from cobayes.inference import from_guide, from_samples, load
from cobayes.models import IRM, ContinuousIRM, CopulaCooccurrence, Crosstab, DirichletCooccurrence

pytestmark = [pytest.mark.usefixtures("hasty"), pytest.mark.usefixtures("own_store")]
CASES = {
    "dirichlet": (lambda: DirichletCooccurrence(alpha=50.0, hidden=4), aggregates(100, items=4), "both"),
    "copula": (lambda: CopulaCooccurrence(factors=2), aggregates(100, items=4), "both"),
    "crosstab": (lambda: Crosstab(factors=2), Margins.from_population(census(), 100), "count"),
}


def train(model, guide, data, steps, loss=None, rate=0.05):
    svi = SVI(model.model, guide, pyro.optim.Adam({"lr": rate}), loss or Trace_ELBO())
    for _ in range(steps):
        svi.step(data)


def is_whole(result, folder):
    result.save(folder / "fit.nc", include_data=True)
    pd.testing.assert_frame_equal(answer(load(folder / "fit.nc")), answer(result))
    return "posterior_predictive" in result.to_arviz(draws=10) and bool(result.diagnose().findings)


@pytest.mark.parametrize("guide_of", [lambda model: model.guide, lambda model: AutoNormal(model.model)])
@pytest.mark.parametrize("case", CASES)
@pytest.mark.long
def test_a_loop_on_aggregates_gives_its_guides_posterior(case, guide_of, tmp_path):
    make, data, column = CASES[case]
    guide = guide_of(model := make())
    train(model, guide, data, 30)
    site = "both" if case == "dirichlet" else "strength"
    drawn = Predictive(model.model, guide=guide, num_samples=100, return_sites=[site])(data)[site]
    result = from_guide(model, data, guide)
    pyro.clear_param_store()
    table = answer(result)
    kept = table["both"].to_numpy() if case == "dirichlet" else float(result.posteriors[0][site].mean)
    assert (np.abs(kept - drawn.mean(0).squeeze().numpy()) < 0.4 * drawn.std(0).squeeze().numpy()).all()
    assert (table[f"{column}_high"] > table[f"{column}_low"]).all()
    assert is_whole(result, tmp_path)


@pytest.mark.long
def test_a_loop_on_a_block_model(tmp_path):
    model, (relation, truth) = ContinuousIRM(concentration=1.0, max_clusters=3), blocks((24, 16))
    train(model, model.guide, relation, 200, TraceEnum_ELBO(max_plate_nesting=2), 0.1)
    result = from_guide(model, relation, model.guide)
    assert recovery(result, truth) > 0.8
    frame = relation.to_frame()
    assert np.corrcoef(result.predict(frame[["a", "b"]])["y0_mean"], frame["y0"])[0, 1] > 0.9
    assert is_whole(result, tmp_path)
    with pytest.raises(InputError, match="run of your own"):
        plot_elbo(result)


def test_a_point_guide_gives_no_intervals():
    make, data, _ = CASES["crosstab"]
    guide = AutoDelta((model := make()).model)
    train(model, guide, data, 5)
    result = from_guide(model, data, guide)
    assert result.method == "map"
    assert result.tables()["count_low"].isna().all()


def test_an_untrained_guide_is_refused():
    make, data, _ = CASES["copula"]
    model = make()
    for guide in (model.guide, AutoNormal(model.model), AutoNormal):
        with pytest.raises(InputError, match="trained"):
            from_guide(model, data, guide)


def test_nuts_on_a_block_model_gives_the_exact_interval(tmp_path):
    model, data = IRM(presence_prior=dist.Beta(2.0, 2.0), max_clusters=1), one_block(np.zeros(30), absent=7)
    held = {"a_cluster": torch.zeros(10, 1).long(), "b_cluster": torch.zeros(10).long()}
    mcmc = MCMC(NUTS(pyro.condition(model.model, held)), 400, 100, disable_progbar=True)
    mcmc.run(data)
    result = from_samples(model, data, mcmc.get_samples(group_by_chain=True))
    found = result.blocks().iloc[0][["presence_low", "presence_high"]]
    assert found.tolist() == pytest.approx(stats.beta(32, 72).interval(0.9), abs=0.02)
    assert result.method == "mcmc"
    assert is_whole(result, tmp_path)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.long_after(1)
def test_chains_stay_apart_and_are_checked(case, tmp_path):
    make, data, column = CASES[case]
    model, chains = make(), []
    for _ in range(2):
        mcmc = MCMC(NUTS(model.model, max_tree_depth=2), 12, 12, disable_progbar=True)
        mcmc.run(data)
        chains.append(mcmc.get_samples())
    samples = {name: torch.stack([chain[name] for chain in chains]) for name in chains[0]}
    result = from_samples(model, data, samples)
    assert result.to_arviz().posterior[column].shape[:2] == (2, 12)
    assert "run the chains for longer" in " ".join(repr(result.diagnose()).split())
    assert is_whole(result, tmp_path)
    first = next(iter(samples))
    for bad, message in [({first: samples[first] * np.nan}, "not numbers"), ({first: samples[first][:, :3]}, "chains")]:
        if len(samples) > 1 or message != "chains":
            with pytest.raises(InputError, match=message):
                from_samples(model, data, samples | bad)


def test_a_chain_whose_cluster_numbers_swap_is_refused():
    model, data = IRM(max_clusters={"a": 2, "b": 1}), one_block(np.zeros(30), absent=3)
    clusters, presence = (torch.arange(6) // 3).expand(20, 6), torch.tensor([[0.95], [0.05]]).expand(20, 2, 1)
    samples = {
        "a_sticks": 0.4 + 0.2 * torch.rand(2, 20, 1),
        "presence": torch.stack([presence, presence.flip(1)]),
        "a_cluster": torch.stack([clusters, 1 - clusters]),
    }
    assert answer(from_samples(model, data, samples))["presence"][0] == pytest.approx(0.95)
    with pytest.raises(InputError, match="swap their cluster numbers"):
        from_samples(model, data, {name: value.flatten(0, 1) for name, value in samples.items()})
