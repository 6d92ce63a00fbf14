"""The closed form for normal values plus a normal offset for each label."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from cobayes.inference.blocks.cells import Features
from cobayes.inference.blocks.normal import (
    NORMALS,
    NormalValues,
    Pattern,
    Quadratic,
    apply,
    moment_features,
    normal_parameters,
    normal_wishart_prior,
)
from cobayes.inference.blocks.program import Probe
from cobayes.inference.blocks.terms import Observations, Shares
from cobayes.inference.factors import NormalFactor, WishartFactor
from cobayes.models.distributions import Shifted
from cobayes.models.wishart import inverse, log_determinant, normal


class _Residuals:
    """One pattern's values less the offsets, with each cell's expected quadratic under the responsibilities."""

    def __init__(self, pattern: Pattern, full: Quadratic, shares: Shares, offsets: dict[int, Tensor]) -> None:
        self.pattern, self.cells, own = pattern, pattern.features.cells, pattern.density(full)
        size = range(len(pattern.have))
        upper = {(a, b): self.cells.lookup(shares, own.curvature[..., a, b]) for a in size for b in size if a <= b}
        self.curvature = [[upper[min(a, b), max(a, b)] for b in size] for a in size]
        self.linear = [self.cells.lookup(shares, own.linear[..., a]) for a in size]
        self.values = pattern.values.clone()
        for axis, offset in offsets.items():
            self.subtract(axis, offset)

    def subtract(self, axis: int, change: Tensor) -> None:
        for values, component in zip(self.values, self.pattern.have, strict=True):
            values -= self.cells.take(axis, change[:, component])

    def add_derivatives(self, axis: int, slope: Tensor, curvature: Tensor) -> None:
        """Add each label's first and (negated) second derivative of the expected log density in its offset."""
        for a, first in enumerate(self.pattern.have):
            pull = self.linear[a].neg()
            for b, second in enumerate(self.pattern.have):
                pull.addcmul_(self.curvature[a][b], self.values[b])
                curvature[:, first, second] += self.cells.sum_by(axis, self.curvature[a][b])
            slope[:, first] += self.cells.sum_by(axis, pull)

    def updated(self, covariances: dict[int, Tensor]) -> Pattern:
        """The pattern with the residuals' expected moments as its features."""
        have, spread = self.pattern.have, {}
        for a, b in torch.triu_indices(len(have), len(have)).T.tolist():
            first, *rest = (self.cells.take(axis, each[:, have[a], have[b]]) for axis, each in covariances.items())
            spread[a, b] = sum(rest, first)
        return replace(self.pattern, features=Features(self.cells, moment_features(self.values, spread)))


class OffsetValues(NormalValues):
    """``offsets`` gives each axis's site and prior. The block posterior is that of the residuals."""

    def __init__(
        self,
        sites: list[str],
        prior: tuple[NormalFactor, WishartFactor],
        seen: Observations,
        values: np.ndarray,
        centre: np.ndarray,
        spread: np.ndarray,
        offsets: dict[int, tuple[str, NormalFactor]],
    ) -> None:
        super().__init__([*sites, *(name for name, _ in offsets.values())], prior, seen, values, centre, spread)
        self._offsets = offsets

    @classmethod
    def recognise(cls, probe: Probe, seen: Observations) -> Self | None:
        """The term for the present cells' values."""
        relation, used, size = seen.relation, probe.uses["value"], len(seen.relation.value_names)
        by_axis = {relation.axes.index(axis): name for name, axis in probe.program.label_sites.items() if name in used}
        found = normal_wishart_prior(probe, list(used - set(by_axis.values())))
        if not by_axis or found is None or not probe.serve_only("value", used):
            return None
        offsets = {}
        for axis, name in by_axis.items():
            prior, shape = probe.prior(name, NORMALS), (relation.shape[axis], size)
            if prior is None or probe.values[name].shape != shape or prior.loc.shape != shape:
                return None
            offsets[axis] = (name, NormalFactor(*normal_parameters(prior)))
        shift = torch.stack([probe.at_cells(name) for name in by_axis.values()]).sum(0)
        if not probe.value_is(Shifted(normal(*map(probe.at_cells, found[0])), shift)):
            return None
        return cls(*found, seen, relation.values, relation.centre, relation.spread, offsets)

    def update(self, shares: Shares, posterior: Any) -> float:
        current = {axis: posterior.get(name, prior).loc / self.spread for axis, (name, prior) in self._offsets.items()}
        residuals = [_Residuals(pattern, self.expectation(posterior), shares, current) for pattern in self.patterns]
        covariances, divergence = {}, 0.0
        for axis, (name, prior) in self._offsets.items():
            centre, tightness = prior.loc / self.spread, prior.precision * self.units
            slope, curvature = apply(tightness, centre - current[axis]), tightness.clone()
            for each in residuals:
                each.add_derivatives(axis, slope, curvature)
            posterior[name] = NormalFactor(
                (current[axis] + apply(inverse(curvature), slope)) * self.spread, curvature / self.units
            )
            loc, covariances[axis] = posterior[name].loc / self.spread, inverse(posterior[name].precision * self.units)
            for each in residuals:
                each.subtract(axis, loc - current[axis])
            gaps = (tightness * covariances[axis]).sum((1, 2)) + (apply(tightness, loc - centre) * (loc - centre)).sum(
                1
            )
            divergence += (
                float((gaps - self.size - log_determinant(tightness) - log_determinant(covariances[axis])).sum()) / 2
            )
        self.patterns = [each.updated(covariances) for each in residuals]
        return super().update(shares, posterior) - divergence
