"""Counts that vary more than a Poisson's do."""

from typing import Any

import pyro
import pyro.distributions as dist
from torch import Tensor
from torch.distributions import constraints

from cobayes.data import Relation
from cobayes.models.parts import (
    CellParameters,
    Counts,
    Likelihood,
    outside_block_plates,
    per_component,
    require_prior,
    tensor,
)


class NegativeBinomial(Likelihood):
    """Counts with a mean for each block and component, and variance mean + mean^2 / shape. A present cell may count 0.

    Parameters
    ----------
    mean_prior : Distribution, optional
        The default is a wide log-normal about the data's mean.
    shape_prior : Distribution
        Of the one shape that all blocks have. The smaller, the more a block's counts vary.

    Examples
    --------
    >>> NegativeBinomial(shape_prior=dist.Gamma(2.0, 1.0)).shape_prior
    Gamma(concentration: 2.0, rate: 1.0)
    """

    mean_prior: Any = None
    shape_prior: Any = dist.LogNormal(1.0, 2.0)

    def sample_blocks(self, relation: Relation) -> dict[str, Tensor]:
        components, centre = len(relation.value_names), tensor(relation.centre)
        with outside_block_plates():
            shape = pyro.sample("shape", per_component(self.shape_prior, components))
        prior = self.mean_prior or dist.LogNormal(centre.where(centre > 0, 1.0).log() - 0.5, 1.5)
        mean = pyro.sample("mean", per_component(prior, components))
        return {"mean": mean, "shape": shape.expand_as(mean)}

    def distribution(self, block: CellParameters) -> Any:
        return Counts(block["shape"], logits=(block["mean"] / block["shape"]).log()).to_event(1)

    def validate(self) -> None:
        require_prior("shape_prior", self.shape_prior, constraints.positive)
        if self.mean_prior is not None:
            require_prior("mean_prior", self.mean_prior, constraints.positive)
