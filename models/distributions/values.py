"""Distributions of a cell's value that an offset knows how to move."""

from functools import cached_property
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import constraints
from torch.nn.functional import logsigmoid, pad

from cobayes.models.core.distributions import broadcast_shapes

_FAR = 1e4


class _OneOf(constraints.Constraint):
    is_discrete = True

    def __init__(self, levels: Tensor) -> None:
        self.levels = levels

    def check(self, value: Tensor) -> Tensor:
        return torch.isin(value, self.levels)


class Levels(dist.TorchDistribution):
    """A categorical distribution over sorted numbers, which so has a mean and quantiles."""

    arg_constraints: dict[str, Any] = {}

    def __init__(self, levels: Tensor, probs: Tensor) -> None:
        self.levels, self.probs = levels, probs
        super().__init__(probs.shape[:-1], validate_args=False)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "Levels":
        return Levels(self.levels, self.probs.expand(*batch_shape, -1))

    @property
    def support(self) -> Any:
        return _OneOf(self.levels)

    @property
    def mean(self) -> Tensor:
        return self.probs @ self.levels

    def icdf(self, value: Tensor) -> Tensor:
        return self.levels[(self.probs.cumsum(-1)[..., :-1] < value.unsqueeze(-1)).sum(-1)]

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self.icdf(torch.rand(self.shape(sample_shape), dtype=self.probs.dtype))

    def log_prob(self, value: Tensor) -> Tensor:
        return (self.probs * (value.unsqueeze(-1) == self.levels)).sum(-1).log()


class Graded(Levels):
    """The level into which ``place`` plus logistic noise falls, between rising ``cuts``."""

    def __init__(self, levels: Tensor, place: Tensor, cuts: Tensor) -> None:
        self.levels, self.place, self.cuts = levels, place, cuts
        dist.TorchDistribution.__init__(self, broadcast_shapes(place.shape, cuts.shape[:-1]), validate_args=False)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "Graded":
        return Graded(self.levels, self.place.expand(batch_shape), self.cuts)

    @cached_property
    def probs(self) -> Tensor:  # type: ignore[override]
        below = (self.cuts - self.place.unsqueeze(-1)).sigmoid()
        return pad(below, (0, 1), value=1.0) - pad(below, (1, 0))

    def log_prob(self, value: Tensor) -> Tensor:
        at = torch.searchsorted(self.levels, value.contiguous()).clamp(max=len(self.levels) - 1)
        ends = pad(pad(self.cuts, (1, 0), value=-_FAR), (0, 1), value=_FAR)
        shape = broadcast_shapes(at.shape, ends.shape[:-1])
        low, high = (ends.expand(*shape, -1).gather(-1, (at + up).expand(shape).unsqueeze(-1))[..., 0] for up in (0, 1))
        logs = logsigmoid(high - self.place) + logsigmoid(self.place - low) + (low - high).expm1().neg().log()
        return logs + (self.levels[at] == value).double().log()


class Amounts(dist.LogNormal):
    """A log-normal that each label's offset multiplies, by default."""


class Counts(dist.NegativeBinomial):
    """A negative binomial whose mean each label's offset multiplies, by default."""
