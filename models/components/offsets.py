"""How a row's or a column's offset moves a value, for each kind of distribution."""

from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import constraints

from cobayes.data import InputError, Relation
from cobayes.models.core.distributions import Shifted, base_of, broadcast_shapes, is_real, tensor
from cobayes.models.distributions.values import Amounts, Counts, Graded, Levels

_LOGIT_UNIT = 2.0


def offset_unit(value: Any, relation: Relation) -> Tensor:
    """How widely each component varies, on the scale on which offsets move it."""
    base = base_of(value)
    if is_real(value.support):
        return tensor(relation.spread)
    if isinstance(base, Amounts):
        return tensor(relation.log_moments[1])
    return tensor([_LOGIT_UNIT if isinstance(base, Graded) else 1.0] * len(relation.value_names))


def default_offset_prior(value: Any, relation: Relation, axis: str) -> Any:
    """For real values, a normal as wide as the axis's labels differ; for the other shipped ones, half a unit wide.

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
    if isinstance(base_of(value), Levels | Amounts | Counts | dist.Poisson | dist.Multinomial):
        return dist.Normal(zeros, offset_unit(value, relation) / 2).to_event(1)
    return None


def with_offset(value: Any, offset: Tensor) -> Any:
    """Shift a real value or a grade, multiply a count's mean or an amount by exp(offset), and tilt levels or odds.

    ``offset`` has a last dimension of components, even if the value is a scalar.
    """
    base = base_of(value)
    if is_real(value.support):
        return Shifted(value, offset)
    if isinstance(base, dist.Multinomial):
        return dist.Multinomial(base.total_count, logits=base.logits + offset, validate_args=False)
    if isinstance(base, Graded):
        return Graded(base.levels, base.place + offset[..., 0], base.cuts)
    if isinstance(base, Levels):
        steps = (base.levels - base.levels.mean()) / base.levels.std(correction=0).clamp(min=1e-300)
        return Levels(base.levels, (base.probs.clamp(min=1e-300).log() + offset * steps).softmax(-1))
    own = offset if value.event_shape else offset[..., 0]
    if type(base) is dist.Poisson:
        moved = dist.Poisson(base.rate * own.exp())
    elif type(base) in (dist.GammaPoisson, dist.Gamma):
        moved = type(base)(base.concentration, base.rate / own.exp())
    elif type(base) in (Counts, dist.NegativeBinomial, dist.Binomial):
        moved = type(base)(base.total_count, logits=base.logits + own)
    elif type(base) is dist.Bernoulli:
        moved = dist.Bernoulli(logits=base.logits + own)
    elif type(base) in (Amounts, dist.LogNormal):
        moved = type(base)(base.loc + own, base.scale)
    elif base.support in (constraints.positive, constraints.nonnegative):
        wide = base.expand(broadcast_shapes(base.batch_shape, own.shape))
        moved = dist.TransformedDistribution(wide, [dist.transforms.AffineTransform(0.0, own.exp())])
    else:
        raise InputError(
            f"An offset cannot be added to a {type(base).__name__}. Leave out offset_prior, or override `cell` to say "
            'how at.each("offset") moves the value.'
        )
    return moved.to_event(len(value.event_shape))
