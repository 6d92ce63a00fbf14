"""``device="cuda"`` against the CPU: on a stand-in everywhere, and on a real GPU where there is one."""

import pandas as pd
import pyro.distributions as dist
import pytest
import torch
from planted import aggregates, blocks, census, drifting, fit, halves, knowledge, recovery, voters
from pretend_gpu import pretend_gpu
from pyro.infer.autoguide import AutoNormal
from saved_fits import answer
from sharded_fits import untidy

from cobayes import models
from cobayes.data import Margins, Relation, Relations

pytestmark = pytest.mark.filterwarnings("ignore::cobayes.inference.ConvergenceWarning")


def small():
    return blocks((12, 12), shared=["a", "b"], draw=lambda rng, mean: rng.poisson(mean + 3))[0]


def in_time():
    return Relation.from_frame(drifting(12, 2, 3)[0], ["a", "b", "t"], directed=False, time="t")


class OwnModel(models.IRM):
    def model(self, relation):
        super().model(relation)


CASES = {
    "dense": lambda: (OwnModel(max_clusters=2), blocks((6, 5))[0], {}),
    "vectors": lambda: (models.ContinuousIRM(max_clusters=2), untidy(), {"method": "svi"}),
    "map": lambda: (models.DirichletCooccurrence(latent_weight=0.0), aggregates(10), {"method": "map"}),
    "corrected": lambda: (models.CorrectedIRM(max_clusters=3, max_raises=0), untidy(), {"max_steps": 6}),
    "factors": lambda: (
        models.FactorIRM(max_clusters=2, max_raises=0, affinities=2, tastes=2),
        blocks((20, 8), features={"a": pd.DataFrame({"x": range(20)}).rename_axis("a")})[0],
        {},
    ),
    "ordinal": lambda: (models.CorrectedIRM(likelihood=models.Ordinal(), max_clusters=2, max_raises=0), small(), {}),
    "relations": lambda: (models.CorrectedIRM(max_clusters=2, max_raises=0), Relations(halves(12)[0]), {}),
    "dynamic": lambda: (models.DynamicIRM(max_clusters=2, max_raises=0), in_time(), {}),
    "dynamic, by gradient": lambda: (models.DynamicIRM(max_clusters=2, max_raises=0), in_time(), {"method": "svi"}),
    "tensor": lambda: (models.IRM(max_clusters=3), blocks((8, 6, 5), (2, 2, 2))[0], {"max_steps": 6}),
    "poisson": lambda: (models.ContinuousIRM(likelihood=models.Poisson(), max_clusters=2), small(), {}),
    "levels": lambda: (models.ContinuousIRM(likelihood=models.Categorical(), max_clusters=2), small(), {}),
    "student": lambda: (models.ContinuousIRM(likelihood=models.StudentT(), max_clusters=2), small(), {}),
    "minibatches": lambda: (
        models.CorrectedIRM(
            likelihood=models.StudentT(), activity_prior=dist.LogNormal(0.0, 1.0), max_clusters=2, max_raises=0
        ),
        small(),
        {"batch_size": 20},
    ),
    "copula": lambda: (models.CopulaCooccurrence(), aggregates(10, items=24), {}),
    "knowledge": lambda: (models.CopulaCooccurrence(), knowledge(), {}),
    "areas": lambda: (models.AreaCrosstab(), Margins.from_population(voters(4), 9, by="area"), {"tolerance": None}),
    "guide": lambda: (models.CopulaCooccurrence(), aggregates(10, items=3), {"guide": AutoNormal}),
    "dirichlet": lambda: (models.DirichletCooccurrence(alpha=dist.LogNormal(2.0, 1.0)), aggregates(10, 5), {}),
    "crosstab": lambda: (models.Crosstab(), Margins.from_population(census(), 20), {}),
    "copula, sampled": lambda: (
        models.CopulaCooccurrence(factors=1, classes=4),
        aggregates(20, items=3),
        {"method": "nuts", "tolerance": None, "max_steps": None, "draws": 2},
    ),
}


@pytest.mark.parametrize("name", CASES)
@pytest.mark.long_after(4)
@pytest.mark.usefixtures("hasty")
def test_every_tensor_is_on_the_right_device(name, monkeypatch):
    monkeypatch.setattr("cobayes.inference.blocks.gradient.term.STEPS_A_SWEEP", 2)
    monkeypatch.setattr("cobayes.inference.blocks.gradient.term._PLACING_STEPS", 2)
    monkeypatch.setattr("cobayes.inference.blocks.stages.features._ROUNDS", 2)
    monkeypatch.setattr("cobayes.inference.core.svi.KEPT_DRAWS", 8)
    monkeypatch.setattr("cobayes.inference.core.nuts._WARM_UP", 2)
    monkeypatch.setattr("cobayes.inference.aggregates.fitting._PATIENCE", 0)
    model, data, options = CASES[name]()
    options = {"restarts": 1, "max_steps": 3, "tolerance": 10.0} | options
    expected = answer(fit(model, data, **options))
    with pretend_gpu() as marks:
        result = fit(model, data, device="cuda", **options)
        found = answer(result)
        fit(model, data, device="cuda", init=result, **options)
    assert marks.count > 100
    # The areas' guide starts from a curvature by finite differences, which magnifies rounding.
    pd.testing.assert_frame_equal(found, expected, rtol=1e-4 if name == "areas" else 1e-5)


def test_the_stand_in_refuses_what_a_gpu_would():
    with pretend_gpu():
        there = torch.ones(2, device="cuda")
        with pytest.raises(RuntimeError, match="two devices"):
            there[:1] + torch.ones(2)
        with pytest.raises(TypeError, match="numpy"):
            there.numpy()
        assert (there * torch.tensor(2.0)).cpu().numpy().tolist() == [2, 2]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
def test_a_real_gpu_agrees():
    relation, truth = blocks((400, 200), (4, 3))
    for model in (models.ContinuousIRM(), models.CorrectedIRM(), models.ContinuousIRM(likelihood=models.StudentT())):
        here, there = (fit(model, relation, restarts=2, device=device) for device in ("cpu", "cuda"))
        assert recovery(there, truth) == 1
        assert there.history[-1] == pytest.approx(here.history[-1], rel=0.01)
    data = Margins.from_population(census(), 200)
    here, there = (fit(models.Crosstab(), data, device=device).tables()["count"] for device in ("cpu", "cuda"))
    assert there.to_numpy() == pytest.approx(here.to_numpy(), abs=40)
    for model in (models.CopulaCooccurrence(), models.DirichletCooccurrence()):
        here, there = (fit(model, aggregates(200, 50), device=device).pairs()["both"] for device in ("cpu", "cuda"))
        assert there.to_numpy() == pytest.approx(here.to_numpy(), rel=0.15)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize("name", CASES)
def test_every_model_runs_on_a_real_gpu(name):
    model, data, options = CASES[name]()
    options = {"restarts": 1, "max_steps": 3, "tolerance": 10.0} | options
    # The devices' random streams differ, so both go on from one finished fit.
    first = fit(model, data, **options | {"max_steps": None, "tolerance": None})
    here, there = (answer(fit(model, data, device=device, init=first, **options)) for device in ("cpu", "cuda"))
    assert there.notna().equals(here.notna())
    for column in here.filter(regex="^(presence|both|count)$|_mean$") if "draws" not in options else ():
        assert (there[column] - here[column]).abs().mean() <= 0.2 * here[column].abs().mean(), column

    with pretend_gpu():
        assert fit(models.CorrectedIRM(max_clusters=2), untidy(), device="cuda", restarts=1, max_steps=3).restarts
