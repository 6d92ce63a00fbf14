import pyro
import pytest
import torch
from planted import aggregates, blocks, census, drifting, halves, knowledge, voters
from pyro import poutine
from pyro.infer import Predictive, WeighedPredictive
from pyro.infer.autoguide import AutoNormal

from cobayes import models
from cobayes.data import InputError, Margins, Relation, Relations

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


@pytest.mark.parametrize("case", CASES)
def test_replicas_have_the_shapes_of_the_observations(case):
    model, data = CASES[case]()
    trace = poutine.trace(model.model).get_trace(data)
    drawn = Predictive(poutine.uncondition(model.model), guide=model.guide, num_samples=3)(data)
    observed = drawn.keys() & set(trace.observation_nodes)
    assert observed
    assert all(drawn[name].numel() == 3 * trace.nodes[name]["value"].numel() for name in observed)


def test_draws_follow_the_samples_that_are_given():
    model, data = CASES["irm"]()
    presence = torch.tensor([0.0, 1.0, 0.0]).double()[:, None, None].expand(3, 3, 3)
    drawn = Predictive(poutine.uncondition(model.model), {"presence": presence})(data)
    assert drawn["present"].reshape(3, -1).mean(1).tolist() == [0, 1, 0]
    with pytest.raises(InputError, match="Leave out Predictive's parallel=True"):
        Predictive(model.model, {"presence": presence}, parallel=True)(data)


def test_an_autoguides_draws_have_their_weights():
    model, data = CASES["copula"]()
    drawn = WeighedPredictive(model.model, guide=AutoNormal(model.model), num_samples=3)(data)
    for at in range(3):
        held = {name: value[at] for name, value in drawn.samples.items()}
        trace = poutine.trace(poutine.condition(model.model, held)).get_trace(data)
        assert float(drawn.model_log_prob[at]) == pytest.approx(float(trace.log_prob_sum()))
