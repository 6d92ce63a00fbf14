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
from cobayes.models.distributions.readings import Readings, Units, log_density, log_mass

_NEWTON_STEPS = 4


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
            return [tensor(1.0).expand(pattern.values.shape[1])] * 2
        labels = pattern.features.cells.codes[self.scales.axis]
        return [each.index_select(0, labels) for each in self.scales.moments(posterior)]

    def begun(self, pattern: Pattern, scale: Scale, posterior: Any) -> Pattern:
        """With the values under any scales that an earlier fit has left."""
        values = (self._recorded[0] * self._by_cell(pattern, posterior)[0] - scale.centre[0]) / scale.unit
        return replace(pattern, values=values.to(pattern.values.dtype).unsqueeze(0))

    def update(self, residuals: Residuals, scale: Scale, posterior: Any) -> float:
        """Put the normal quantities' moments in place of the values. Returns what the bound loses besides."""
        (first, rows, low, high, jacobian), pattern, cells = self._recorded, residuals.pattern, residuals.cells
        curvature = residuals.curvature[0][0]
        means = scale.centre[0] + scale.unit * (pattern.values[0] - residuals.gradients()[0] / curvature).double()
        precision = (curvature.double() / scale.unit.square()).expand_as(means)

        inverse, squared = (each[rows] for each in self._by_cell(pattern, posterior))
        centre, width = means[rows] * inverse / squared, (precision[rows] * squared).rsqrt()
        ends = (low - centre) / width, (high - centre) / width
        mass = log_mass(*ends)
        at_low, at_high = ((log_density(end) - mass).exp() for end in ends)
        surplus = ends[0] * at_low - ends[1] * at_high
        first = first.index_copy(0, rows, (centre + width * (at_low - at_high)).clamp(low, high))
        variance = (width.square() * (1 + surplus - (at_low - at_high).square())).clamp(min=0)
        second = first.square().index_add_(0, rows, variance)
        cost = -jacobian - float((mass + width.log() + (surplus + 1 + math.log(math.tau)) / 2).sum())

        if self.scales:
            axis = self.scales.axis
            squares, products = (cells.sum_by(axis, precision * each) for each in (second, means * first))
            cost += self.scales.update(cells.degrees(axis).double(), squares, products, posterior)
        inverse, squared = self._by_cell(pattern, posterior)
        values = inverse * first
        doubt = ((squared * second - values.square()) / scale.unit.square()).to(cells.dtype)
        residuals.pattern = replace(pattern, values=((values - scale.centre[0]) / scale.unit).to(cells.dtype)[None])
        residuals.doubts = [sum(residuals.doubts, doubt)]
        return cost
