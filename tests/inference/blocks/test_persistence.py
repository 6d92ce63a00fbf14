"""Ties that last from step to step."""

import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
import torch
from planted import fit
from planted_ties import ENDS, lasting_ties

from cobayes import analysis
from cobayes.data import InputWarning
from cobayes.models import DynamicIRM
from cobayes.models.components.history import FADING, history_at, total_history
from cobayes.models.core.isolation import isolated

DATA, TRUTH = lasting_ties(120, 8, 0.85)


@pytest.fixture(scope="module")
def result():
    return fit(DynamicIRM(), DATA, restarts=1)


def kept_share(frame):
    keys = pd.MultiIndex.from_frame(frame)
    earlier = frame[frame["step"] < frame["step"].max()]
    return pd.MultiIndex.from_frame(earlier.assign(step=earlier["step"] + 1)).isin(keys).mean()


def test_lasting_ties_are_no_new_evidence(result):
    found = result.clusters("source")
    assert (result.method, found["cluster"].nunique()) == ("vb", 4)
    assert analysis.adjusted_rand_index(found["cluster"].to_numpy(), TRUTH[found["label"]]) > 0.9


@pytest.mark.long
def test_a_tie_is_forecast_to_last_and_then_to_fade(result):
    last = DATA.to_frame().query("step == 7")[ENDS][::8]
    chances = [result.predict(last.assign(step=step), level=None)["presence"].mean() for step in (8, 11, 200)]
    usual = np.where(TRUTH[last["source"]] == TRUTH[last["target"]], 0.3, 0.1).mean()
    assert chances[:2] == pytest.approx([0.86, usual + (1 - usual) * 0.82**4], abs=0.06)
    assert chances[2] < 0.4
    with pytest.warns(InputWarning, match="New labels"):
        assert result.forecast(last.assign(source=-1))["presence"].mean() < 0.1


def test_histories_are_moving_averages_of_the_dense_table():
    data = analysis.hide_cells(lasting_ties(40, 5, 0.5)[0])[0]
    data = fit(DynamicIRM(max_clusters=1), data, restarts=1, max_steps=50).data
    present, averages = np.zeros(data.shape), np.zeros((40, 40, 6, 3))
    present[tuple(data.codes)] = 1
    for step in range(5):
        averages[:, :, step + 1] = FADING * averages[:, :, step] + (1 - np.array(FADING)) * present[:, :, step, None]
    with isolated(0):
        assert history_at(data, torch.as_tensor(np.indices((40, 40, 6)))).numpy() == pytest.approx(averages)
        is_known = data.is_known(np.indices(data.shape).reshape(3, -1))
        assert total_history(data).numpy() == pytest.approx(averages[:, :, :5].reshape(-1, 3)[is_known].sum(axis=0))


@pytest.mark.parametrize("prior", [dist.Gamma(1e6, 1e12), dist.LogNormal(0.0, 2.0)])
def test_the_prior_of_persistence_is_heeded_with_or_without_a_closed_form(prior):
    found = fit(DynamicIRM(persistence_prior=prior, max_clusters=1), lasting_ties(60, 4, 0.7)[0], restarts=1)
    kept = -np.expm1(-float(found.restarts[0].posterior["persistence"].mean @ (1 - torch.tensor(FADING).double())))
    assert kept == pytest.approx(0 if isinstance(prior, dist.Gamma) else 0.6, abs=0.1)


def test_a_simulation_follows_its_own_past():
    given = {"persistence": [2.0, 1e-9, 1e-9], "intensity": 0.02}
    frame = DynamicIRM(max_clusters=1).simulate({"a": 40, "b": 30, "step": 6}, values=(), given=given).data.to_frame()
    assert kept_share(frame) == pytest.approx(-np.expm1(-2), abs=0.05)
