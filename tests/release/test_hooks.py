"""Subclasses of the block models, as the released docs write them, keep working."""

import pyro
import pyro.distributions as dist
import pytest
from planted import blocks, fit, recovery

from cobayes import models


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
@pytest.mark.long_after(1)
def test_the_block_models_hooks(kind):
    relation, truth = blocks((24, 20))
    assert recovery(fit(kind(max_clusters=4), relation, restarts=1), truth) == 1
