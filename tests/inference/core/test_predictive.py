import pyro
import pytest
import torch
from planted import aggregates, blocks, census, drifting, halves, knowledge, voters
from pyro import poutine
from pyro.infer import Predictive, WeighedPredictive
from pyro.infer.autoguide import AutoNormal

from cobayes import models
from cobayes.data import Margins, Relation, Relations

CASES = {
    "irm": lambda: (models.IRM(max_clusters=3), blocks((6, 5))[0]),
    "continuous": lambda: (models.ContinuousIRM(max_clusters=3), blocks((6, 5), components=2)[0]),
    "corrected": lambda: (models.CorrectedIRM(max_clusters=3, likelihood=models.StudentT()), blocks((6, 5))[0]),
    "factor": lambda: (models.FactorIRM(max_clusters=3), blocks((6, 5))[0]),
    "relations": lambda: (models.CorrectedIRM(max_clusters=3), Relations(halves(12)[0])),
    "dynamic": lambda: (
        models.DynamicIRM(max_clusters=3),
        Relation.from_frame(drifting(10, 2, 3)[0], ["a", "b", "t"], directed=False, time="t"),
    ),
    "dirichlet": lambda: (models.DirichletCooccurrence(), aggregates()),
    "copula": lambda: (models.CopulaCooccurrence(), aggregates()),
    "knowledge": lambda: (models.CopulaCooccurrence(), knowledge()),
    "crosstab": lambda: (models.Crosstab(), Margins.from_population(census(), 20)),
    "areas": lambda: (models.AreaCrosstab(), Margins.from_population(voters(6), 30, by="area")),
}


@pytest.fixture(autouse=True)
def own_store():
    with pyro.get_param_store().scope():
        yield


def both_ways(make, data):
    make(False)(data)  # parameters are drawn on first use
    for parallel in (False, True):
        pyro.set_rng_seed(0)
        yield make(parallel)(data)


@pytest.mark.parametrize("case", CASES)
def test_parallel_draws_are_those_of_the_sequential_run(case):
    model, data = CASES[case]()
    program = poutine.uncondition(model.model)
    one_by_one, at_once = both_ways(
        lambda parallel: Predictive(program, guide=model.guide, num_samples=3, parallel=parallel), data
    )
    assert one_by_one.keys() == at_once.keys()
    assert all(torch.allclose(one_by_one[name], at_once[name], equal_nan=True) for name in at_once)


def test_parallel_draws_follow_the_samples_that_are_given():
    model, data = CASES["irm"]()
    presence = torch.tensor([0.0, 1.0, 0.0]).double()[:, None, None].expand(3, 3, 3)
    drawn = Predictive(poutine.uncondition(model.model), {"presence": presence}, parallel=True)(data)
    assert drawn["present"].reshape(3, -1).mean(1).tolist() == [0, 1, 0]


def test_an_autoguides_parallel_draws_have_their_weights():
    model, data = CASES["copula"]()
    guide = AutoNormal(model.model)
    drawn = WeighedPredictive(model.model, guide=guide, num_samples=3, parallel=True)(data)
    for at in range(3):
        held = {name: value[at] for name, value in drawn.samples.items()}
        trace = poutine.trace(poutine.condition(model.model, held)).get_trace(data)
        assert float(drawn.model_log_prob[at]) == pytest.approx(float(trace.log_prob_sum()))
