"""Pyro's own tools, given to `fit` or used by hand."""

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
from planted import aggregates, blocks, census, fit, one_block, recovery
from pyro.infer import SVI, Predictive, Trace_ELBO, TraceEnum_ELBO
from pyro.infer.autoguide import AutoLowRankMultivariateNormal, AutoMultivariateNormal, AutoNormal

from cobayes.analysis import adjusted_rand_index
from cobayes.data import InputError, Margins
from cobayes.inference import DivergenceError, load
from cobayes.models import IRM, ContinuousIRM, CopulaCooccurrence, CorrectedIRM, Crosstab, DirichletCooccurrence

MODEL = ContinuousIRM(max_clusters=4)


@pytest.mark.parametrize(
    "options",
    [
        {"guide": AutoNormal},
        {"guide": AutoNormal(MODEL.model)},
        {"guide": AutoMultivariateNormal(MODEL.model)},
        {"guide": lambda model: AutoLowRankMultivariateNormal(model, rank=2)},
        {"guide": MODEL.guide},
        {"optim": pyro.optim.ClippedAdam({"lr": 0.02})},
    ],
)
@pytest.mark.long
def test_guides_and_optimisers(options, tmp_path):
    relation, truth = blocks((40, 30))
    result, cells = fit(MODEL, relation, restarts=1, **options), relation.to_frame()[["a", "b"]]
    assert (result.method, recovery(result, truth)) == ("svi", 1)
    assert result.predict(cells)["y0_mean"].to_numpy() == pytest.approx(
        truth["mean"][truth["a"][cells["a"]], truth["b"][cells["b"]], 0], abs=0.3
    )
    result.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(load(tmp_path / "fit.nc").predict(cells), result.predict(cells))


def test_a_hand_written_guide_is_the_posterior():
    def guide(relation):
        with pyro.plate("a_clusters", 1, dim=-2), pyro.plate("b_clusters", 1, dim=-1):
            pyro.sample("presence", dist.Beta(900.0, 100.0))

    data = one_block(np.zeros(10), absent=5)
    assert fit(IRM(max_clusters=1), data, guide=guide, restarts=1).blocks()["presence"].item() == pytest.approx(
        0.9, abs=0.005
    )
    with pytest.raises(InputError, match="no site for"):
        fit(IRM(max_clusters=1), data, guide=lambda relation: None)


@pytest.mark.long
def test_an_autoguide_on_pairs_is_near_the_default():
    data, model = aggregates(records=0), DirichletCooccurrence(alpha=200.0)
    default = fit(model, data).pairs()
    auto = fit(model, data, guide=AutoNormal, optim=pyro.optim.Adam({"lr": 0.01})).pairs()
    assert auto["both"].to_numpy() == pytest.approx(default["both"], rel=0.12)


def test_a_fit_that_diverges_says_so():
    with pytest.raises(DivergenceError, match="diverged"):
        fit(MODEL, blocks()[0], optim=pyro.optim.SGD({"lr": 1e6}))


@pytest.mark.long
def test_a_hand_written_loop_and_predictive_on_a_block_model(own_store):
    relation, truth = blocks((24, 16))
    svi = SVI(MODEL.model, MODEL.guide, pyro.optim.Adam({"lr": 0.1}), TraceEnum_ELBO(max_plate_nesting=2))
    for _ in range(200):
        svi.step(relation)
    assert adjusted_rand_index(pyro.param("a_logits").argmax(1), truth["a"]) > 0.8
    drawn = Predictive(pyro.poutine.uncondition(MODEL.model), guide=MODEL.guide, num_samples=30)(relation)
    assert float(drawn["present"].mean()) == pytest.approx(relation.entries / 384, abs=0.05)
    assert (
        np.corrcoef(drawn["value"].median(0).values.squeeze()[tuple(relation.codes)], relation.values[:, 0])[0, 1] > 0.9
    )


@pytest.mark.parametrize(
    ("model", "data", "site"),
    [
        (CorrectedIRM(max_clusters=3), blocks((12, 10), components=2)[0], "a_offset"),
        (CopulaCooccurrence(), aggregates(), "general"),
        (CopulaCooccurrence(), aggregates(items=24), "class_factors"),
        (Crosstab(), Margins.from_population(census(), 40), "strength"),
    ],
)
@pytest.mark.usefixtures("hasty")
@pytest.mark.long_after(1)
def test_hand_written_loops_on_the_other_models(own_store, model, data, site):
    loss = TraceEnum_ELBO(max_plate_nesting=2) if isinstance(model, CorrectedIRM) else Trace_ELBO()
    svi = SVI(model.model, model.guide, pyro.optim.Adam({"lr": 0.1}), loss)
    losses = [svi.step(data) for _ in range(50)]
    assert np.mean(losses[-10:]) < np.mean(losses[:5])
    assert Predictive(model.model, guide=model.guide, num_samples=3)(data)[site].isfinite().all()


@pytest.mark.long
def test_a_hand_written_loop_and_predictive_on_pairs(own_store):
    data, model = aggregates(), DirichletCooccurrence()
    svi = SVI(model.model, model.guide, pyro.optim.Adam({"lr": 0.02}), Trace_ELBO())
    losses = [svi.step(data) for _ in range(150)]
    both = Predictive(model.model, guide=model.guide, num_samples=10)(data)["both"]
    assert np.mean(losses[-30:]) < np.mean(losses[:10])
    assert (both.reshape(10, -1)[:, 0] <= data.totals.iloc[:2].min()).all()
