"""The closed form for normal values plus a normal offset for each label."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, reduce
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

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
from cobayes.inference.blocks.conjugate.terms import STEADYING, Observations, Shares, leap_of
from cobayes.inference.blocks.program.probe import Probe
from cobayes.inference.blocks.sparse.tall import vector_for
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
        self._shares, self._tables = shares, own.linear.unbind(-1)
        self._offsets: dict[int, Tensor] = {}
        self._taken: dict[int, list[Tensor]] = {}
        self.products: Sequence[Tensor] = ()
        self.variances: Sequence[Tensor] = ()

    def set_offsets(self, axis: int, offsets: Tensor) -> None:
        self._offsets[axis] = offsets
        self._taken.pop(axis, None)

    def _less_offsets(self) -> list[Tensor]:
        for axis in self._offsets.keys() - self._taken.keys():
            self._taken[axis] = [self.cells.take(axis, self._offsets[axis][:, at]) for at in self.pattern.have]
        parts = [*(self._taken[axis] for axis in sorted(self._taken)), *filter(len, [self.products])]
        return [
            reduce(Tensor.sub_, own[1:], torch.sub(values, own[0], out=vector_for(len(values), values)))
            if own
            else values
            for values, *own in zip(self.pattern.values, *parts, strict=True)
        ]

    @cached_property
    def _linear(self) -> list[Tensor]:
        return [self.cells.lookup(self._shares, table) for table in self._tables]

    def pulls(self) -> list[Tensor]:
        """For each component, how each cell's expected log density grows with what is added to its mean."""
        values, pulls = self._less_offsets(), [each.neg() for each in self._linear]
        for pull, curvatures in zip(pulls, self.curvature, strict=True):
            for curvature, value in zip(curvatures, values, strict=True):
                pull.addcmul_(curvature, value)
        return pulls

    def _pulls_by_label(self, axis: int) -> list[Tensor]:
        """Under one precision, and with one assignment a label, these take the products that a local step takes."""
        if not self._is_shared or not self.cells.is_plain:
            return [self.cells.sum_by(axis, pull) for pull in self.pulls()]
        sums = [self.cells.sum_by(axis, values) for values in self._less_offsets()]
        return [
            sum(map(torch.mul, curvatures, sums), -self.cells.expected_sums(axis, self._shares, table))
            for curvatures, table in zip(self.curvature, self._tables, strict=True)
        ]

    def add_evidence(self, axis: int, evidence: Tensor) -> None:
        """Add what the cells say of each label's offset: its precision, and precision x mean in a last column."""
        self._offsets.pop(axis, None)
        self._taken.pop(axis, None)
        for first, pull, curvatures in zip(self.pattern.have, self._pulls_by_label(axis), self.curvature, strict=True):
            for second, curvature in zip(self.pattern.have, curvatures, strict=True):
                evidence[:, first, second] += self.cells.sum_by(axis, curvature)
            evidence[:, first, -1] += pull

    def updated(self, covariances: dict[int, Tensor]) -> Pattern:
        """The pattern with the residuals' expected moments as its features."""
        have = self.pattern.have
        own = {axis: each[:, have][..., have] if self.pattern.lack else each for axis, each in covariances.items()}
        features, squares = moments(self.cells, self._less_offsets(), self._is_shared, own, self.variances)
        return replace(self.pattern, features=features, squares=squares)


class OffsetValues(NormalValues):
    """``offsets`` gives each axis's site and prior. The block posterior is that of the residuals."""

    can_hold = True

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
        self.patterns, self._divergence = [each.updated(covariances) for each in residuals], divergence
        return super().update(shares, posterior) - divergence

    def leap(self, shares: Shares, posterior: Any) -> None:
        if self.seen.relation.moving:  # a label has no one cluster
            return
        for axes in (axes for axes in self.seen.roles if axes[0] in self._offsets):
            (name, prior), own = self._offsets[axes[0]], shares[axes[0]]
            gaps = pad(posterior[name].loc - prior.loc, (1, 0), value=1.0)
            sums, part = leap_of(gaps, own, axes[0], self.whole)
            common = (part * sums[1:] / (sums[0] + STEADYING)).T
            posterior[name] = replace(posterior[name], loc=posterior[name].loc - own @ common.to(own.dtype))
            for axis in axes:
                mean = posterior[self.sites[0]]
                posterior[self.sites[0]] = replace(mean, loc=(mean.loc.movedim(axis, -2) + common).movedim(-2, axis))

    def update_blocks(self, shares: Shares, posterior: Any) -> float:
        return super().update(shares, posterior) - self._divergence
