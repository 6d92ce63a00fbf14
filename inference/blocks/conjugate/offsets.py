"""The closed form for normal values plus a normal offset for each label."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor

from cobayes.inference.blocks.conjugate.normal import (
    NORMALS,
    NormalValues,
    Pattern,
    Quadratic,
    Scale,
    apply,
    moments,
    normal_divergence,
    normal_parameters,
    normal_wishart_prior,
)
from cobayes.inference.blocks.conjugate.terms import Observations, Shares
from cobayes.inference.blocks.program.probe import Probe
from cobayes.inference.core.posterior import NormalFactor, WishartFactor
from cobayes.models.core.wishart import inverse


class Residuals:
    """One pattern's values less the offsets, with each cell's expected quadratic under the responsibilities.

    Attributes
    ----------
    products, variances : list of Tensor
        For each component, the mean and the variance of what tastes add to each cell, if there are any.
    """

    def __init__(self, pattern: Pattern, full: Quadratic, shares: Shares) -> None:
        self.pattern, self.cells, own = pattern, pattern.features.cells, pattern.density(full)
        self._is_shared, size = pattern.squares is not None, range(len(pattern.have))

        def expected(table: Tensor) -> Tensor:
            return table.flatten()[0].to(self.cells.dtype) if self._is_shared else self.cells.lookup(shares, table)

        upper = {(a, b): expected(own.curvature[..., a, b]) for a in size for b in size if a <= b}
        self.curvature = [[upper[min(a, b), max(a, b)] for b in size] for a in size]
        self.linear = [self.cells.lookup(shares, own.linear[..., a]) for a in size]
        self._offsets: dict[int, list[Tensor]] = {}
        self.products: Sequence[Tensor] = ()
        self.variances: Sequence[Tensor] = ()

    def set_offsets(self, axis: int, offsets: Tensor) -> None:
        self._offsets[axis] = [self.cells.take(axis, offsets[:, component]) for component in self.pattern.have]

    def _less_offsets(self) -> Tensor:
        values = self.pattern.values.clone()
        for offsets in (*self._offsets.values(), self.products):
            for component, offset in zip(values, offsets, strict=False):
                component -= offset
        return values

    def pulls(self) -> list[Tensor]:
        """For each component, how each cell's expected log density grows with what is added to its mean."""
        values, pulls = self._less_offsets(), [each.neg() for each in self.linear]
        for pull, curvatures in zip(pulls, self.curvature, strict=True):
            for curvature, value in zip(curvatures, values, strict=True):
                pull.addcmul_(curvature, value)
        return pulls

    def add_evidence(self, axis: int, evidence: Tensor) -> None:
        """Add what the cells say of each label's offset: its precision, and precision x mean in a last column."""
        self._offsets.pop(axis, None)
        for first, pull, curvatures in zip(self.pattern.have, self.pulls(), self.curvature, strict=True):
            for second, curvature in zip(self.pattern.have, curvatures, strict=True):
                evidence[:, first, second] += self.cells.sum_by(axis, curvature)
            evidence[:, first, -1] += self.cells.sum_by(axis, pull)

    def updated(self, covariances: dict[int, Tensor]) -> Pattern:
        """The pattern with the residuals' expected moments as its features."""
        have = self.pattern.have
        own = {axis: each[:, have][..., have] if self.pattern.lack else each for axis, each in covariances.items()}
        features, squares = moments(self.cells, self._less_offsets(), self._is_shared, own, self.variances)
        return replace(self.pattern, features=features, squares=squares)


class OffsetValues(NormalValues):
    """``offsets`` gives each axis's site and prior. The block posterior is that of the residuals."""

    def __init__(
        self,
        sites: list[str],
        prior: tuple[NormalFactor, WishartFactor],
        seen: Observations,
        scale: Scale,
        offsets: dict[int, tuple[str, NormalFactor]],
    ) -> None:
        super().__init__([*sites, *(name for name, _ in offsets.values())], prior, seen, scale)
        self._offsets = offsets
        self._standard_priors = {
            axis: (each.loc / self.spread, each.precision * self.units) for axis, (_, each) in offsets.items()
        }

    @classmethod
    def recognise(cls, probe: Probe, seen: Observations) -> Self | None:
        """The term for the present cells' values."""
        relation, used, size = seen.relation, probe.uses("value"), len(seen.relation.value_names)
        by_axis = {
            at: name for at, axis in enumerate(relation.axes) for name in probe.program.sites_of(axis) if name in used
        }
        found = normal_wishart_prior(probe, list(used - set(by_axis.values())))
        if not by_axis or found is None or not probe.serve_only("value", used):
            return None
        offsets = {}
        for axis, name in by_axis.items():
            prior, shape = probe.prior(name, NORMALS), (relation.shape[axis], size)
            if prior is None or probe.values[name].shape != shape or prior.loc.shape != shape:
                return None
            offsets[axis] = (name, NormalFactor(*normal_parameters(prior)))
        scale = Scale.of(probe)

        def statement(at: Any) -> Any:
            return scale.stated(at(found[0][0]), at(found[0][1]), sum(map(at, by_axis.values(), by_axis)))

        return cls(*found, seen, scale, offsets).stating(statement) if probe.says("value", statement) else None

    def _explain(self, residuals: list[Residuals], posterior: Any) -> float:
        """Update any further sites of the labels, before their offsets. Returns their divergence from their priors."""
        return 0.0

    def update(self, shares: Shares, posterior: Any) -> float:
        residuals = [Residuals(pattern, self.expectation(posterior), shares) for pattern in self.patterns]
        for axis, (name, prior) in self._offsets.items():
            for each in residuals:
                each.set_offsets(axis, posterior.get(name, prior).loc / self.spread)
        covariances: dict[int, Tensor] = {}
        divergence = self._explain(residuals, posterior)
        for axes in (axes for axes in self.seen.roles if axes[0] in self._offsets):
            (name, prior), (centre, tightness) = self._offsets[axes[0]], self._standard_priors[axes[0]]
            evidence, before = torch.zeros(len(centre), self.size, self.size + 1), posterior.get(name, prior).loc
            for each, axis in itertools.product(residuals, axes):
                each.add_evidence(axis, evidence)
                if len(axes) > 1:
                    each.set_offsets(axis, before / self.spread)
            evidence = self.whole.over_cells(axes[0], evidence)
            precision, pull = tightness + evidence[..., :-1], apply(tightness, centre) + evidence[..., -1]
            loc = apply(inverse(precision), pull) * self.spread
            # Both ends of a tie move at once, so each goes half the way.
            posterior[name] = NormalFactor(loc if len(axes) == 1 else (loc + before) / 2, precision / self.units)
            # Read back, since a posterior may hold some labels as they were.
            loc, covariance = posterior[name].loc / self.spread, inverse(posterior[name].precision * self.units)
            covariances |= dict.fromkeys(axes, covariance)
            for each, axis in itertools.product(residuals, axes):
                each.set_offsets(axis, loc)
            divergence += float(self.whole.over_labels(axes[0], normal_divergence(loc - centre, covariance, tightness)))
        self.patterns = [each.updated(covariances) for each in residuals]
        return super().update(shares, posterior) - divergence
