"""A normal quantity as it is written down: in its label's units, perhaps as an exponential, rounded, and in a range."""

import math
from typing import Any, NamedTuple, Self

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import constraints

from cobayes.data import Relation
from cobayes.models.core.distributions import broadcast_shapes, tensor

_FAR = 1e4
"""Where an open interval ends, on the normal scale."""
_NARROWEST = 1e-7
_SUMMED_STEPS = 11
"""A mean is exact over so many steps from the lowest value. Beyond them, rounding is taken to cancel."""


class Units(NamedTuple):
    """Of some cells; see `Relation.units`."""

    low: Tensor
    high: Tensor
    step: Tensor
    is_log: Tensor
    shift: Tensor
    centre: Tensor
    spread: Tensor

    @classmethod
    def of(cls, relation: Relation, cells: Any) -> Self:
        """From the cells' positions. Without any, labels that have their own units are in standard ones."""
        units = relation.units
        if units.index.name is not None and not len(cells):
            return cls(*map(tensor, (-_FAR, _FAR, 0, 0, 0, 0, 1)))
        rows = 0 if units.index.name is None else cells[relation.axes.index(str(units.index.name))]
        return cls(*(tensor(units[name].to_numpy(float))[rows] for name in cls._fields))

    def to_normal(self, value: Tensor) -> Tensor:
        """The inverse of `from_normal`, before any rounding."""
        logs = (value + self.shift).clamp(min=1e-300).log()
        return (torch.where(self.is_log > 0, logs, value) - self.centre) / self.spread

    def from_normal(self, normal: Tensor) -> Tensor:
        """What is written down."""
        value = self.centre + self.spread * normal
        value = torch.where(self.is_log > 0, value.clamp(max=700).exp() - self.shift, value)
        rounded = self.low + self.step * ((value - self.low) / self.step.clamp(min=1e-300)).round()
        return torch.where(self.step > 0, rounded, value).clamp(self.low, self.high)

    def interval(self, value: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Whether a value stands for an interval of the normal scale; and its ends, which mean nothing elsewhere."""
        value = value.clamp(self.low, self.high)
        low = torch.where(value <= self.low, -_FAR, self.to_normal(value - self.step / 2))
        high = torch.where(value >= self.high, _FAR, self.to_normal(value + self.step / 2))
        return (self.step > 0) | (value <= self.low) | (value >= self.high), low, high.maximum(low + _NARROWEST)

    def log_slope(self, value: Tensor) -> Tensor:
        """Of `to_normal`."""
        return -self.spread.log() - self.is_log * (value.clamp(min=self.low) + self.shift).clamp(min=1e-300).log()


def log_mass(low: Tensor, high: Tensor) -> Tensor:
    """Of a standard normal between two ends. It is taken in the lower tail, where the digits are."""
    is_upper = low + high > 0
    low, high = (torch.special.log_ndtr(torch.where(is_upper, -a, b)) for a, b in ((high, low), (low, high)))
    return high + (low - high).clamp(max=-1e-300).expm1().neg().log()


def log_density(standard: Tensor) -> Tensor:
    """Of a standard normal."""
    return -(standard.square() + math.log(math.tau)) / 2


class Readings(dist.TorchDistribution):
    """``multiple`` times a normal of this ``loc`` and ``scale``, written down in some `Units`."""

    arg_constraints: dict[str, Any] = {}
    support = constraints.interval(-math.inf, math.inf)

    def __init__(self, loc: Tensor, scale: Tensor, multiple: Tensor, units: Units) -> None:
        self.loc, self.scale, self.multiple, self.units = loc, scale, multiple, units
        shape = broadcast_shapes(loc.shape, scale.shape, multiple.shape, units.low.shape)
        super().__init__(shape, validate_args=False)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "Readings":
        return Readings(self.loc.expand(batch_shape), self.scale, self.multiple, self.units)

    def moved(self, offset: Tensor) -> "Readings":
        """With an offset on the normal scale."""
        return Readings(self.loc + offset, self.scale, self.multiple, self.units)

    def _standard(self, normal: Tensor) -> Tensor:
        return (normal / self.multiple - self.loc) / self.scale

    def log_prob(self, value: Tensor) -> Tensor:
        is_interval, low, high = self.units.interval(value)
        density = log_density(self._standard(low)) - (self.multiple * self.scale).log() + self.units.log_slope(value)
        mass = log_mass(self._standard(low), self._standard(torch.where(is_interval, high, low + 1)))
        return torch.where(is_interval, mass, density)

    def icdf(self, value: Tensor) -> Tensor:
        return self.units.from_normal(self.multiple * (self.loc + self.scale * torch.special.ndtri(value)))

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self.icdf(torch.rand(self.shape(sample_shape), dtype=torch.float64).clamp(min=1e-300))

    def _beyond(self, end: Tensor) -> Tensor:
        """The mean of what the value exceeds an end by, before it is rounded or kept in range."""
        units, gap = self.units, -self._standard(self.units.to_normal(end))
        width, above = units.spread * self.multiple * self.scale, torch.special.ndtr(gap)
        plain = width * (gap * above + log_density(gap).exp())
        if not units.is_log.any():
            return plain
        centre = units.centre + units.spread * self.multiple * self.loc
        whole = (centre + width.square() / 2 + torch.special.log_ndtr(gap + width)).clamp(max=700).exp()
        return torch.where(units.is_log > 0, whole - (end + units.shift) * above, plain)

    @property
    def mean(self) -> Tensor:
        units = self.units
        most = ((units.high - units.low) / units.step).nan_to_num(0, 0).max()
        steps = min(round(float(most)), _SUMMED_STEPS)
        reached = (units.low + steps * units.step).minimum(units.high)
        total = units.low.expand(self.batch_shape)
        if (reached < units.high).any():
            total = total + self._beyond(reached) - self._beyond(units.high)
        slope, start = 0.5**0.5 / (self.multiple * self.scale), -(0.5**0.5) * self.loc / self.scale
        for turn in range(steps):
            cut = units.low + (turn + 0.5) * units.step
            twice_above = torch.addcmul(start, slope, units.to_normal(cut)).erfc()
            total = total.addcmul(units.step * (cut < units.high) / 2, twice_above)
        return total.clamp(units.low, units.high)
