"""How a row's or a column's offset moves a value, for each kind of distribution."""

from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import constraints

from cobayes.data import InputError, Relation
from cobayes.models.core.distributions import Levels, Shifted, base_of, broadcast_shapes, is_real, tensor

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
    """Shift a real value, multiply a count's mean or a positive value by exp(offset), and tilt levels or odds.

    ``offset`` has a last dimension of components, even if the value is a scalar.
    """
    base = base_of(value)
    if is_real(value.support):
        return Shifted(value, offset)
    if isinstance(base, dist.Multinomial):
        return dist.Multinomial(base.total_count, logits=base.logits + offset, validate_args=False)
    if isinstance(base, Levels):
        steps = (base.levels - base.levels.mean()) / base.levels.std(correction=0).clamp(min=1e-300)
        return Levels(base.levels, (base.probs.clamp(min=1e-300).log() + offset * steps).softmax(-1))
    own = offset if value.event_shape else offset[..., 0]
    if type(base) is dist.Poisson:
        moved = dist.Poisson(base.rate * own.exp())
    elif type(base) in (dist.GammaPoisson, dist.Gamma):
        moved = type(base)(base.concentration, base.rate / own.exp())
    elif type(base) in (dist.NegativeBinomial, dist.Binomial):
        moved = type(base)(base.total_count, logits=base.logits + own)
    elif type(base) is dist.Bernoulli:
        moved = dist.Bernoulli(logits=base.logits + own)
    elif type(base) is dist.LogNormal:
        moved = dist.LogNormal(base.loc + own, base.scale)
    elif base.support in (constraints.positive, constraints.nonnegative):
        wide = base.expand(broadcast_shapes(base.batch_shape, own.shape))
        moved = dist.TransformedDistribution(wide, [dist.transforms.AffineTransform(0.0, own.exp())])
    else:
        raise InputError(
            f"An offset cannot be added to a {type(base).__name__}. Leave out offset_prior, or override `cell` to say "
            'how at.each("offset") moves the value.'
        )
    return moved.to_event(len(value.event_shape))
