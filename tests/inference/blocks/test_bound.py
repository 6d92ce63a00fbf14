"""The sparse, closed-form bound against Pyro's own ELBO of the dense program, and against brute force."""

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
from bounds import as_distribution, over_all_assignments
from planted import blocks, fit
from pyro import poutine

from cobayes.data import Relation, Relations
from cobayes.inference.blocks.fitting import Fitter
from cobayes.inference.blocks.stages.order import begin
from cobayes.inference.core.driver import Driver, Options
from cobayes.models import (
    IRM,
    Categorical,
    ContinuousIRM,
    CorrectedIRM,
    FactorIRM,
    LogNormal,
    Multinomial,
    NormalWishart,
    Poisson,
)
from cobayes.models.core.isolation import isolated
from cobayes.models.families.dense import label_plates, sample_assignments


def pyro_elbo(result, particles):
    """Draws of Pyro's ELBO, with the fit's factors as the guide and the assignments enumerated."""
    restart, relation = result.restarts[0], result.data
    with isolated(0), poutine.block():
        sites = poutine.trace(result.model.sample_globals).get_trace(relation).nodes

    def guide(relation):
        values, plates = {}, {}
        for name in (name for name in sites if name in restart.posterior):
            q = as_distribution(restart.posterior[name], values)
            frames = sites[name]["cond_indep_stack"]
            for frame in frames:
                if frame.name not in plates:
                    plates[frame.name] = pyro.plate(frame.name, frame.size, dim=frame.dim)
                plates[frame.name].__enter__()
            values[name] = pyro.sample(name, q.to_event(len(q.batch_shape) - len(frames)))
            for frame in reversed(frames):
                plates[frame.name].__exit__(None, None, None)
        for axis, plate in label_plates(relation).items():
            sample_assignments(relation, plate, axis, restart.responsibilities[axis].clamp(min=1e-300).log())

    with isolated(1):
        elbo = pyro.infer.TraceEnum_ELBO(max_plate_nesting=len(relation.axes))
        return np.array([-elbo.loss(result.model.model, guide, relation) for _ in range(particles)])


def with_unknown(relation):
    frame = relation.to_frame()
    return Relation.from_frame(frame[3:], relation.axes, relation.value_names, frame[:3], labels=relation.labels)


def whole_numbers(rng, mean):
    return rng.poisson(np.exp(mean / 3))


SOFT = {"max_clusters": 3, "concentration": 1.5, "presence_prior": dist.Beta(2.0, 3.0)}


@pytest.mark.parametrize(
    ("model", "relation"),
    [
        (IRM(**SOFT), blocks((7, 6))[0]),
        (IRM(**SOFT), with_unknown(blocks((4, 4, 3), (2, 2, 2))[0])),
        (ContinuousIRM(**SOFT), blocks((7, 6))[0]),
        (ContinuousIRM(**SOFT), blocks((7, 6), absences=False)[0]),
        (
            ContinuousIRM(likelihood=NormalWishart(mean_prior=[1, -1], mean_weight=0.3), **SOFT),
            blocks((7, 6), components=2)[0],
        ),
        (ContinuousIRM(likelihood=NormalWishart(shared_precision=True), **SOFT), blocks((7, 6), components=2)[0]),
        (ContinuousIRM(likelihood=NormalWishart(mean_weight=dist.LogNormal(0.0, 1.0)), **SOFT), blocks((7, 6))[0]),
        (ContinuousIRM(likelihood=LogNormal(), **SOFT), blocks((7, 6), draw=lambda rng, mean: rng.lognormal(mean))[0]),
        (ContinuousIRM(likelihood=Poisson(), **SOFT), blocks((7, 6), draw=whole_numbers)[0]),
        (ContinuousIRM(likelihood=Categorical(), **SOFT), blocks((7, 6), draw=whole_numbers)[0]),
        (ContinuousIRM(likelihood=Multinomial(), **SOFT), blocks((7, 6), components=3, draw=whole_numbers)[0]),
    ],
)
def test_bound_equals_pyros_enumerated_elbo(model, relation):
    result = fit(model, relation, restarts=1)
    # At the optimal factors the ELBO does not vary with the draw of the globals, so a few draws give it exactly.
    assert result.method == "vb"
    assert pyro_elbo(result, 3) == pytest.approx(result.history[-1], abs=1e-4)


@pytest.mark.parametrize("self_links", [True, False])
def test_bound_of_a_shared_clustering_equals_the_sum_over_all_assignments(self_links):
    edges = [(0, 1), (1, 0), (1, 2), (2, 3), (3, 2), (0, 3)] + [(1, 1), (2, 2)] * self_links
    frame = pd.DataFrame(edges, columns=["a", "b"]).assign(y=np.linspace(-1, 2, len(edges)))
    relation = Relation.from_frame(
        frame, ["a", "b"], ["y"], pd.DataFrame({"a": [3, 0], "b": [3, 2]}), shared=["a", "b"]
    )
    result = fit(ContinuousIRM(**SOFT), relation, restarts=1)
    assert over_all_assignments(result) == pytest.approx(result.history[-1], abs=1e-4)


TWO = {"max_clusters": 2, "max_raises": 0}


@pytest.mark.parametrize("model", [CorrectedIRM(**TWO), FactorIRM(tastes=2, **TWO)])
def test_bound_with_offsets_and_tastes_equals_pyros_on_average(model):
    result = fit(model, blocks((7, 6), components=2, absences=False)[0], restarts=1)
    draws = pyro_elbo(result, 100)
    assert draws.mean() == pytest.approx(result.history[-1], abs=4 * draws.std() / 100**0.5)


@pytest.mark.parametrize(
    ("model", "cost"), [(CorrectedIRM(**TWO), 0.12), (FactorIRM(affinities=2, evenness=4.0, **TWO), 0.25)]
)
def test_bound_with_activities_and_affinities_is_just_below_pyros(model, cost):
    relation = with_unknown(Relation.from_array(np.random.default_rng(0).random((12, 10)) < 0.15, ["a", "b"]))
    result = fit(model, relation, restarts=1)
    # Pyro's program has no hidden counts; the closed form's factor for them costs a little for each entry.
    gap = pyro_elbo(result, 300).mean() - result.history[-1]
    assert -0.3 < gap < cost * relation.entries


def test_bound_with_missing_components_is_just_below_pyros():
    frame = blocks((8, 6), components=2)[0].to_frame()
    frame.loc[::5, "y0"] = frame.loc[1::7, "y1"] = np.nan
    result = fit(ContinuousIRM(**SOFT), Relation.from_frame(frame, ["a", "b"], ["y0", "y1"]), restarts=1)
    # Pyro's program integrates the missing components out exactly, where the closed form has a factor for them.
    gap = pyro_elbo(result, 200).mean() - result.history[-1]
    assert -0.2 < gap < 2.5


@pytest.mark.parametrize("model", [IRM(), ContinuousIRM(), CorrectedIRM()])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.long_after(3)
def test_no_sweep_lowers_the_bound(model, seed):
    relation, _ = blocks(
        components=2,
        seed=seed,
        draw=lambda rng, mean: np.where(rng.random(mean.shape) < 0.2, np.nan, mean + 3 * rng.normal(size=mean.shape)),
    )
    assert (np.diff(fit(model, relation, restarts=1).history) >= 0).all()
    # A fit keeps the older state if a sweep is worse, so the raw updates are checked too.
    with isolated(seed):
        data, driver = Relations.of(relation), Driver(Options())
        state = begin(data, Fitter(model, data, driver).plans, driver, None).state
        for _ in range(15):
            before, state = state.bound, state.global_step(state.local_step())
            assert state.bound >= before - 1e-7
