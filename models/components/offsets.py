"""How a row's or a column's offset moves a value, for each kind of distribution."""

from contextlib import suppress
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import constraints

from cobayes.data import InputError, Relation
from cobayes.models.core.distributions import Shifted, base_of, broadcast_shapes, is_real, tensor
from cobayes.models.core.settings import arguments
from cobayes.models.distributions.readings import Readings
from cobayes.models.distributions.values import Amounts, Counts, Graded, Levels

_LOGIT_UNIT = 2.0


def normal_side(value: Any, relation: Relation) -> Relation | None:
    """The relation whose values an offset simply shifts, if there is one."""
    return relation.latent if isinstance(value, Readings) else relation if is_real(value.support) else None


def offset_unit(value: Any, relation: Relation) -> Tensor:
    """How widely each component varies, on the scale on which offsets move it."""
    base = base_of(value)
    if shifted := normal_side(value, relation):
        return tensor(shifted.spread)
    if isinstance(base, Amounts):
        return tensor(relation.log_moments[1])
    return tensor([_LOGIT_UNIT if isinstance(base, Graded) else 1.0] * len(relation.value_names))


def offset_prior_of(model: Any, value: Any, relation: Relation, axis: str) -> Any:
    """A model's ``offset_prior``, or else the default, unless its likelihood says ``has_offsets = False``."""
    has_default = getattr(model.likelihood, "has_offsets", True)
    return model.offset_prior or (default_offset_prior(value, relation, axis) if has_default else None)


def default_offset_prior(value: Any, relation: Relation, axis: str) -> Any:
    """For real values, a normal as wide as the axis's labels differ; for any others, half a unit wide."""
    zeros = torch.zeros(len(relation.value_names), dtype=torch.float64)
    if shifted := normal_side(value, relation):
        covariance = tensor(shifted.label_covariance[axis])
        return (
            dist.MultivariateNormal(zeros, covariance)
            if len(zeros) > 1
            else dist.Normal(zeros, covariance[0].sqrt()).to_event(1)
        )
    return dist.Normal(zeros, offset_unit(value, relation) / 2).to_event(1)


def with_offset(value: Any, offset: Tensor) -> Any:
    """Shift a real value or a grade, multiply a count's mean or an amount by exp(offset), and tilt levels or odds.

    ``offset`` has a last dimension of components, even if the value is a scalar.
    """
    base = base_of(value)
    if is_real(value.support):
        return Shifted(value, offset)
    if isinstance(value, Readings):
        return value.moved(offset[..., 0])
    if isinstance(base, dist.Multinomial):
        return dist.Multinomial(base.total_count, logits=base.logits + offset, validate_args=False)
    if isinstance(base, Graded):
        return Graded(base.levels, base.place + offset[..., 0], base.cuts)
    if isinstance(base, Levels):
        logs = base.probs.clamp(min=1e-300).log() + offset * _standardised(base.levels)
        return Levels(base.levels, logs.softmax(-1))
    return _moved(base, offset if value.event_shape else offset[..., 0]).to_event(len(value.event_shape))


def _moved(base: Any, offset: Tensor) -> Any:
    """A distribution of one number. A class that is not known here is built again, with one argument moved."""
    kind = type(base)
    if kind in (dist.GammaPoisson, dist.Gamma):
        return kind(base.concentration, base.rate / offset.exp())
    if kind in (Counts, dist.NegativeBinomial, dist.Binomial):
        return kind(base.total_count, logits=base.logits + offset)
    if kind is dist.Bernoulli:
        return kind(logits=base.logits + offset)
    if kind is dist.Geometric:
        return kind(logits=base.logits - offset)
    if kind is dist.Categorical:
        levels = torch.arange(base.logits.shape[-1]).double()
        return kind(logits=base.logits + offset.unsqueeze(-1) * _standardised(levels))
    if kind in (dist.Beta, dist.BetaBinomial):
        yes, no = base.concentration1, base.concentration0
        mean = ((yes / no).log() + offset).sigmoid()
        return kind(
            **arguments(base) | {"concentration1": (yes + no) * mean, "concentration0": (yes + no) * (1 - mean)}
        )
    if kind is dist.ZeroInflatedNegativeBinomial:
        return kind(base.base_dist.total_count, logits=base.base_dist.logits + offset, gate=base.gate)
    if kind is dist.ZeroInflatedDistribution:
        return kind(_moved(base.base_dist, offset), gate=base.gate)
    if kind is dist.MixtureSameFamily:
        parts = _moved(base.component_distribution, offset.unsqueeze(-1))
        return kind(base.mixture_distribution.expand(parts.batch_shape[:-1]), parts)

    given, is_count = arguments(base), base.support.is_discrete
    is_positive = base.support in (constraints.positive, constraints.nonnegative)
    with suppress(TypeError):  # it keeps other things than it is built from
        if kind in (Amounts, dist.LogNormal) or not is_positive:
            for name in sorted(given.keys() & {"loc", "logits", "predictor"}):
                return kind(**given | {name: given[name] + offset})
        for name in sorted(given.keys() & {"rate", "mean", "mu"}) if is_count else ():
            return kind(**given | {name: given[name] * offset.exp()})
    if is_positive:
        wide = base.expand(broadcast_shapes(base.batch_shape, offset.shape))
        return dist.TransformedDistribution(wide, [dist.transforms.AffineTransform(0.0, offset.exp())])
    raise InputError(
        f"An offset cannot be added to a {kind.__name__}. Give the likelihood `has_offsets = False` and leave out "
        'offset_prior, or override `cell` to say how at.each("offset") moves the value.'
    )


def _standardised(levels: Tensor) -> Tensor:
    return (levels - levels.mean()) / levels.std(correction=0).clamp(min=1e-300)
