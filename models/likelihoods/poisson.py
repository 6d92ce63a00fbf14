"""Frequencies."""

from typing import Any

import pyro
import pyro.distributions as dist
from torch import Tensor
from torch.distributions import constraints

from cobayes.data import Relation
from cobayes.models.parts import CellParameters, Likelihood, per_component, require_prior, tensor


class Poisson(Likelihood):
    """Counts, with a rate for each block and component. A present cell may count 0.

    Parameters
    ----------
    rate_prior : Distribution, optional
        The default is an exponential, written as a Gamma, whose mean is the data's.

    Examples
    --------
    >>> Poisson(rate_prior=dist.Gamma(2.0, 0.5))
    Poisson(
        rate_prior=Gamma(2, 0.5),
    )
    """

    rate_prior: Any = None

    def sample_blocks(self, relation: Relation) -> dict[str, Tensor]:
        mean = tensor(relation.centre)
        prior = self.rate_prior or dist.Gamma(1.0, 1 / mean.where(mean > 0, 1.0))
        return {"rate": pyro.sample("rate", per_component(prior, len(relation.value_names)))}

    def distribution(self, block: CellParameters) -> Any:
        return dist.Poisson(block["rate"]).to_event(1)

    def validate(self) -> None:
        if self.rate_prior is not None:
            require_prior("rate_prior", self.rate_prior, constraints.positive)
