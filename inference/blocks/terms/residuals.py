"""What the labels' parts of a Gaussian sum leave of the values."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, reduce

import torch
from torch import Tensor

from cobayes.inference.blocks.sparse.observations import Memberships
from cobayes.inference.blocks.sparse.tall import vector_for
from cobayes.inference.blocks.terms.moments import Pattern, Quadratic, moments


class Residuals:
    """One pattern's values less the offsets, with each cell's expected quadratic under the responsibilities.

    Attributes
    ----------
    covariances : dict
        Of each axis's offsets.
    products, variances : list of Tensor
        For each component, the mean and the variance of what latent factors add to each cell, if there are any.
    explained, doubts : list of Tensor
        The same for covariates.
    """

    def __init__(self, pattern: Pattern, full: Quadratic, memberships: Memberships) -> None:
        self.pattern, self.cells, own = pattern, pattern.features.cells, pattern.density(full)
        self._is_shared, size = pattern.squares is not None, range(len(pattern.have))

        def expected(table: Tensor) -> Tensor:
            return table.flatten()[0].to(self.cells.dtype) if self._is_shared else self.cells.lookup(memberships, table)

        upper = {(a, b): expected(own.curvature[..., a, b]) for a in size for b in size if a <= b}
        self.curvature = [[upper[min(a, b), max(a, b)] for b in size] for a in size]
        self._memberships, self._tables = memberships, own.linear.unbind(-1)
        self._offsets: dict[int, Tensor] = {}
        self._taken: dict[int, list[Tensor]] = {}
        self.covariances: dict[int, Tensor] = {}
        self.products: Sequence[Tensor] = ()
        self.variances: Sequence[Tensor] = ()
        self.explained: Sequence[Tensor] = ()
        self.doubts: Sequence[Tensor] = ()

    def set_offsets(self, axis: int, offsets: Tensor) -> None:
        self._offsets[axis] = offsets
        self._taken.pop(axis, None)

    def _less_offsets(self) -> list[Tensor]:
        for axis in self._offsets.keys() - self._taken.keys():
            self._taken[axis] = [self.cells.take(axis, self._offsets[axis][:, at]) for at in self.pattern.have]
        parts = [*(self._taken[axis] for axis in sorted(self._taken)), *filter(len, [self.products, self.explained])]
        return [
            reduce(Tensor.sub_, own[1:], torch.sub(values, own[0], out=vector_for(len(values), values)))
            if own
            else values
            for values, *own in zip(self.pattern.values, *parts, strict=True)
        ]

    @cached_property
    def _linear(self) -> list[Tensor]:
        return [self.cells.lookup(self._memberships, table) for table in self._tables]

    def gradients(self) -> list[Tensor]:
        """For each component, how each cell's expected log density grows with what is added to its mean."""
        values, gradients = self._less_offsets(), [each.neg() for each in self._linear]
        for gradient, curvatures in zip(gradients, self.curvature, strict=True):
            for curvature, value in zip(curvatures, values, strict=True):
                gradient.addcmul_(curvature, value)
        return gradients

    def _gradients_by_label(self, axis: int) -> list[Tensor]:
        """Under one precision, and with one assignment a label, these take the products that a local step takes."""
        if not self._is_shared or not self.cells.is_plain:
            return [self.cells.sum_by(axis, each) for each in self.gradients()]
        sums = [self.cells.sum_by(axis, values) for values in self._less_offsets()]
        return [
            sum(map(torch.mul, curvatures, sums), -self.cells.expected_sums(axis, self._memberships, table))
            for curvatures, table in zip(self.curvature, self._tables, strict=True)
        ]

    def add_evidence(self, axis: int, evidence: Tensor) -> None:
        """Add what the cells say of each label's offset: its precision, and precision x mean in a last column."""
        self._offsets.pop(axis, None)
        self._taken.pop(axis, None)
        for first, natural, curvatures in zip(
            self.pattern.have, self._gradients_by_label(axis), self.curvature, strict=True
        ):
            for second, curvature in zip(self.pattern.have, curvatures, strict=True):
                evidence[:, first, second] += self.cells.sum_by(axis, curvature)
            evidence[:, first, -1] += natural

    def as_pattern(self) -> Pattern:
        """The pattern with the residuals' expected moments as its features."""
        have = self.pattern.have
        own = {axis: each[:, have][..., have] if self.pattern.lack else each for axis, each in self.covariances.items()}
        variances = [reduce(torch.add, each) for each in zip(*filter(len, [self.variances, self.doubts]), strict=True)]
        features, squares = moments(self.cells, self._less_offsets(), self._is_shared, own, variances)
        return replace(self.pattern, features=features, squares=squares)
