"""Normal values with a Normal-Wishart prior: Suzuki et al. (2012), Eq. 15, 16 and 18."""

from contextlib import nullcontext
from typing import Any

import numpy as np
import pyro
import torch
from torch import Tensor
from torch.distributions import constraints

from cobayes.data import InputError, Relation
from cobayes.models.parts import (
    CellParameters,
    Likelihood,
    Wishart,
    as_wishart,
    normal,
    number_or_site,
    outside_block_plates,
    per_component,
    require_prior,
    tensor,
)


class NormalWishart(Likelihood):
    """Normal values of any dimension, with a mean and a full precision matrix for each block.

    Parameters
    ----------
    mean_prior : float, sequence or Distribution, optional
        The centre m_0 of the conjugate prior of the block means, by default the data's mean; or any prior for them.
    mean_weight : float or Distribution
        How many observations that centre is worth (xi). With a prior it is learned from how far apart the blocks lie.
    precision_prior : Distribution, optional
        A Wishart, or any prior on positive numbers for each component. The default is a Wishart whose mean is
        the data's precision.
    precision_weight : float
        The default Wishart's degrees of freedom, less the number of components.
    shared_precision : bool
        One precision for all blocks. On ratings this keeps blocks from collapsing onto one value, such as five stars.

    Examples
    --------
    >>> import pyro.distributions as dist
    >>> NormalWishart(mean_prior=3.0, precision_prior=dist.Gamma(2.0, 2.0)).mean_prior
    3.0
    """

    mean_prior: Any = None
    mean_weight: Any = 1.0
    precision_prior: Any = None
    precision_weight: float = 2.0
    shared_precision: bool = False

    def moments(self, relation: Relation) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation to which the default priors are scaled."""
        return relation.centre, relation.spread

    def sample_blocks(self, relation: Relation) -> dict[str, Tensor]:
        components, (centre, spread) = len(relation.value_names), map(tensor, self.moments(relation))
        freedom = components + self.precision_weight
        scaled = Wishart(freedom, torch.diag(spread**-2) / freedom)
        prior = scaled if self.precision_prior is None else as_wishart(self.precision_prior, components)
        with outside_block_plates() if self.shared_precision else nullcontext():
            precision = pyro.sample("precision", per_component(prior, components))  # Lambda, Eq. 15
        if prior.event_dim < 2:
            precision = torch.diag_embed(precision)

        prior = self.mean_prior
        if not isinstance(prior, torch.distributions.Distribution):
            centre = centre if prior is None else tensor(prior)
            if centre.numel() not in (1, components) or precision.shape[-1] != components:
                raise InputError(f"mean_prior and precision_prior must match the data's {components} value column(s).")
            with outside_block_plates():
                weight = number_or_site("mean_weight", self.mean_weight)
            prior = normal(centre.expand(components), weight * precision)
        mean = pyro.sample("mean", per_component(prior, components))  # mu, Eq. 16
        return {"precision": precision.expand(*mean.shape, -1) if self.shared_precision else precision, "mean": mean}

    def distribution(self, block: CellParameters) -> Any:
        return normal(block["mean"], block["precision"])  # Eq. 18

    def validate(self) -> None:
        for name in ("mean_weight", "precision_weight"):
            require_prior(name, getattr(self, name), constraints.positive, number=True)
        if self.precision_prior is not None:
            require_prior("precision_prior", self.precision_prior, constraints.positive)
        if isinstance(self.mean_prior, torch.distributions.Distribution):
            require_prior("mean_prior", self.mean_prior)
