"""How a row's or a column's offset moves a value, for each kind of distribution."""

from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor

from cobayes.data import Relation
from cobayes.models.core.distributions import Levels, Shifted, base_of, is_real, tensor

_LOG_SCALE = 0.5


def default_offset_prior(value: Any, relation: Relation, axis: str) -> Any:
    """For real values, a normal as wide as the axis's labels differ; for counts and levels, one on the log scale.

    None for any other distribution, which then has no offsets.
    """
    zeros = torch.zeros(len(relation.value_names), dtype=torch.float64)
    if is_real(value.support):
        covariance = tensor(relation.label_covariance[axis])
        return (
            dist.MultivariateNormal(zeros, covariance)
            if len(zeros) > 1
            else dist.Normal(zeros, covariance[0].sqrt()).to_event(1)
        )
    if isinstance(base_of(value), Levels | dist.Poisson | dist.Multinomial):
        return dist.Normal(zeros, _LOG_SCALE).to_event(1)
    return None


def with_offset(value: Any, offset: Tensor) -> Any:
    """A real value is shifted. A rate or word probabilities are multiplied by exp(offset); levels are tilted."""
    base = base_of(value)
    if isinstance(base, dist.Poisson):
        return dist.Poisson((base.rate if value.event_shape else base.rate.unsqueeze(-1)) * offset.exp()).to_event(1)
    if isinstance(base, dist.Multinomial):
        return dist.Multinomial(base.total_count, logits=base.logits + offset, validate_args=False)
    if isinstance(base, Levels):
        steps = (base.levels - base.levels.mean()) / base.levels.std(correction=0).clamp(min=1e-300)
        return Levels(base.levels, (base.probs.clamp(min=1e-300).log() + offset * steps).softmax(-1))
    return Shifted(value, offset)
