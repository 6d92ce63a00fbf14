"""Copies of a release's model files, and subclasses of its block models, keep working. A copy is never rewritten."""

import runpy
from pathlib import Path

import pyro
import pyro.distributions as dist
import pytest
from planted import aggregates, blocks, fit, recovery

from cobayes import models
from cobayes.inference import load

RELEASES = [Path(__file__).parent / "c81a741"]
each_with_copies = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)


@each_with_copies
@pytest.mark.parametrize(
    ("file", "name"), [("irm", "IRM"), ("continuous_irm", "ContinuousIRM"), ("corrected_irm", "CorrectedIRM")]
)
def test_copies_of_the_block_models_fit_in_closed_form(release, file, name, tmp_path):
    model, (relation, truth) = runpy.run_path(str(release / f"{file}.py"))[name](), blocks((150, 300))
    result = fit(model, relation, restarts=2)
    assert result.method == "vb"
    assert recovery(result, truth) > 0.95
    result.save(tmp_path / "fit.nc")
    assert load(tmp_path / "fit.nc", model=model).blocks().equals(result.blocks())


@each_with_copies
def test_a_copy_of_the_dirichlet_model_fits(release, tmp_path):
    model = runpy.run_path(str(release / "dirichlet_cooccurrence.py"))["DirichletCooccurrence"]()
    result = fit(model, aggregates(100, 50))
    lifts = result.pairs().set_index(["item_a", "item_b"])["lift"]
    assert lifts["item0", "item2"] > max(1.05, lifts["item0", "item1"])
    assert len(model.simulate(result.data)) == 15
    result.save(tmp_path / "fit.nc")
    assert load(tmp_path / "fit.nc", model=model).concentrations().equals(result.concentrations())


class Laplace(models.Likelihood):
    def sample_blocks(self, relation):
        return {
            "location": pyro.sample("location", dist.Normal(0.0, 10.0)),
            "scale": pyro.sample("scale", dist.LogNormal(0.0, 1.0)),
        }

    def distribution(self, block):
        return dist.Laplace(block["location"], block["scale"])


class OwnStory(models.ContinuousIRM):
    def sample_globals(self, relation):
        drawn = super().sample_globals(relation)
        return models.Globals(drawn.weights, drawn.blocks, drawn.labels)

    def cell(self, at):
        return models.Cell(dist.Bernoulli(0.01 + 0.98 * at["presence"]), super().cell(at).value)


class OwnModel(models.ContinuousIRM):
    def model(self, relation):
        super().model(relation)


@pytest.mark.parametrize("kind", [OwnStory, OwnModel, lambda **kw: models.ContinuousIRM(likelihood=Laplace(), **kw)])
def test_the_block_models_hooks(kind):
    relation, truth = blocks((24, 20))
    assert recovery(fit(kind(max_clusters=4), relation, restarts=1), truth) == 1
