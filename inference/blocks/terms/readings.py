"""The normal quantities behind recorded values, and the labels' scales, as a part of a Gaussian sum.

A value that stands for an interval hides a truncated normal (Albert and Chib 1993). A scale has a log-normal factor.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import pyro.distributions as dist
import torch
from torch import Tensor

from cobayes.inference.blocks.program.probe import POSITIONS, Probe
from cobayes.inference.blocks.sparse.observations import Observations
from cobayes.inference.blocks.terms.moments import Pattern, Scale
from cobayes.inference.blocks.terms.residuals import Residuals
from cobayes.inference.core.posterior import FreeFactor
from cobayes.models.core.distributions import tensor
from cobayes.models.distributions.readings import Readings, Units

_NEWTON_STEPS = 4
_DEEPEST = 25.0
"""In standard deviations. Beyond, a normal's tail is not far from what a float can hold."""


def truncated(low: Tensor, high: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The mean, the variance and the entropy of a standard normal between two ends."""
    side = (low + high).sign().add_(0.5).sign_()  # it is turned so that it lies in the upper tail, where the digits are
    near = torch.minimum(side * low, side * high)
    beyond = (near - _DEEPEST).clamp_(min=0)
    near -= beyond
    far = (high - low).add_(near).clamp_(max=_DEEPEST + 10)
    mass = (near * 0.5**0.5).erfc_().sub_((far * 0.5**0.5).erfc_()).mul_(math.sqrt(math.pi / 2))
    at_near, at_far = (end.square().mul_(-0.5).exp_().div_(mass) for end in (near, far))
    mean, surplus = at_near - at_far, (near * at_near).addcmul_(far, at_far, value=-1).add_(1)
    variance = surplus.addcmul(mean, mean, value=-1).clamp_(min=0)
    return mean.add_(beyond).mul_(side), variance, mass.log_().add_(surplus, alpha=0.5)


@dataclass(frozen=True)
class Scales:
    """The ``site`` on an ``axis``, with the mean and the standard deviation of its log under its ``prior``."""

    site: str
    axis: int
    prior: FreeFactor

    @classmethod
    def of(cls, probe: Probe, name: str, axis: int) -> Self | None:
        """From a label site's prior."""
        prior = probe.prior(name, torch.distributions.TransformedDistribution)
        if type(prior) is not dist.LogNormal:
            return None
        return cls(name, axis, FreeFactor(prior.loc, prior.scale, probe.program.sites[name].transform))

    def moments(self, posterior: Any) -> tuple[Tensor, Tensor]:
        """The means of one over each scale, and of its square."""
        if self.site not in posterior:
            return torch.ones_like(self.prior.loc), torch.ones_like(self.prior.loc)
        loc, variance = posterior[self.site].loc, posterior[self.site].scale.square()
        return (variance / 2 - loc).exp(), (2 * (variance - loc)).exp()

    def update(self, counts: Tensor, squares: Tensor, products: Tensor, posterior: Any) -> float:
        """For a log density ``counts log u + products u - squares u^2 / 2`` of u, one over the scale.

        Returns their divergence from their prior, less their part in the Jacobian.
        """
        inverse, second = self.moments(posterior)
        logs, variance, firmness = inverse.log(), (second / inverse.square()).log(), self.prior.scale**-2
        for _ in range(_NEWTON_STEPS):
            pull, push = squares * (2 * logs + variance).exp(), products * logs.exp()
            gradient = counts + push - pull - (logs - variance / 2 + self.prior.loc) * firmness
            logs = logs + (gradient / ((2 * pull - push).maximum(counts) + firmness)).clamp(-1, 1)
            variance = 1 / (counts + squares * (2 * logs + variance).exp() + firmness)
        posterior[self.site] = replace(self.prior, loc=variance / 2 - logs, scale=variance.sqrt())
        fitted = posterior[self.site]  # a posterior may hold some labels as they were
        ratio = fitted.scale.square() * firmness
        divergence = (ratio - 1 - ratio.log() + (fitted.loc - self.prior.loc).square() * firmness) / 2
        return float((divergence + counts * fitted.loc).sum())


@dataclass(frozen=True, eq=False)
class Hidden:
    """For the entries that have a value."""

    seen: Observations
    scales: Scales | None

    @classmethod
    def of(cls, probe: Probe, seen: Observations) -> Self:
        """With the scales, if their prior is one that it can fit."""
        axis = seen.relation.units.index.name
        has_site = (name := f"{axis}_scale") in probe.uses("value")
        return cls(seen, Scales.of(probe, name, seen.relation.axes.index(axis)) if has_site else None)

    @property
    def site(self) -> str:
        """That of any scales."""
        return self.scales.site if self.scales else ""

    def stated(self, at: Any, mean: Tensor, precision: Tensor, shift: Tensor | None) -> Readings:
        """The distribution that it assumes."""
        multiple = at(self.site, self.scales.axis) if self.scales else tensor(1.0)
        found = Readings(
            mean[..., 0], precision[..., 0, 0].rsqrt(), multiple, Units.of(self.seen.relation, at(POSITIONS))
        )
        return found if shift is None else found.moved(shift[..., 0])

    @cached_property
    def _recorded(self) -> tuple[Tensor, Tensor, Tensor, Tensor, float]:
        """On the normal scale: the values; which are intervals, and their ends; and the others' log Jacobian."""
        relation = self.seen.relation
        values = tensor(relation.values[:, 0])
        has_value = ~values.isnan()
        units, values = Units.of(relation, torch.as_tensor(relation.codes)[:, has_value].long()), values[has_value]
        is_interval, low, high = units.interval(values)
        normal, rows = tensor(relation.latent.values[:, 0])[has_value], is_interval.nonzero()[:, 0]
        return normal, rows, low[rows], high[rows], float(units.log_slope(values)[~is_interval].sum())

    def _by_cell(self, pattern: Pattern, posterior: Any) -> list[Tensor]:
        """`Scales.moments`."""
        if self.scales is None:
            return [tensor(1.0)] * 2
        labels = pattern.features.cells.codes[self.scales.axis]
        return [each.index_select(0, labels) for each in self.scales.moments(posterior)]

    def begun(self, pattern: Pattern, scale: Scale, posterior: Any) -> Pattern:
        """With the values under any scales that an earlier fit has left."""
        values = (self._recorded[0] * self._by_cell(pattern, posterior)[0] - scale.centre[0]) / scale.unit
        return replace(pattern, values=values.to(pattern.values.dtype).unsqueeze(0))

    def update(self, residuals: Residuals, scale: Scale, posterior: Any) -> float:
        """Put the normal quantities' moments in place of the values. Returns what the bound loses besides."""
        (_, rows, _, _, jacobian), pattern, cells = self._recorded, residuals.pattern, residuals.cells
        cost = -jacobian
        if len(rows) or self.scales:
            curvature = residuals.curvature[0][0]
            means = scale.centre[0] + scale.unit * (pattern.values[0] - residuals.gradients()[0] / curvature).double()
            precision = curvature.double() / scale.unit.square()
            first, second, entropy = self._hidden_moments(means, precision, *self._by_cell(pattern, posterior))
            cost -= entropy
        cost = float(self.seen.whole.total(tensor(cost)))
        if not (len(rows) or self.scales):
            return cost

        if self.scales:
            axis = self.scales.axis
            sums = [cells.degrees(axis), *(cells.sum_by(axis, precision * each) for each in (second, means * first))]
            counts, squares, products = (self.seen.whole.total(each.double()) for each in sums)
            cost += self.scales.update(counts, squares, products, posterior)
            inverse, squared = self._by_cell(pattern, posterior)
            first, second = inverse * first, squared * second
        doubt = ((second - first.square()) / scale.unit.square()).to(cells.dtype)
        residuals.pattern = replace(pattern, values=((first - scale.centre[0]) / scale.unit).to(cells.dtype)[None])
        residuals.doubts = [sum(residuals.doubts, doubt)]
        return cost

    def _hidden_moments(
        self, means: Tensor, precision: Tensor, inverse: Tensor, squared: Tensor
    ) -> tuple[Tensor, Tensor, float]:
        """Of each value's normal quantity, times its scale: the mean and the mean square; and the entropy of all."""
        first, rows, low, high, _ = self._recorded
        centre, width = means * (inverse / squared), (precision * squared).rsqrt()
        if len(rows) < len(first):
            centre, width = centre[rows], width.expand_as(first)[rows]
        mean, variance, entropy = truncated((low - centre) / width, (high - centre) / width)
        mean, variance = centre.addcmul(width, mean).clamp_(low, high), variance * width.square()
        total = float(entropy.add_(width.log()).sum())
        if len(rows) == len(first):
            return mean, variance.addcmul_(mean, mean), total
        first = first.index_copy(0, rows, mean)
        return first, first.square().index_add_(0, rows, variance), total
