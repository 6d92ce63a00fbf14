"""Sums over all known cells: the whole grid in closed form, less the cells that are unknown or impossible."""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from cobayes.data import Relation
from cobayes.data.core.cells.keys import cell_codes, cell_keys
from cobayes.inference.blocks.sparse.cells import Cells, Features
from cobayes.inference.blocks.sparse.tall import column_sums, cross

Loads = Sequence[Tensor] | None
"""A matrix (members, factors) for each axis. A cell weighs the sum over factors of its labels' product, or else 1."""


class _Grid:
    """Every cell."""

    def _sizes(self, axis: int, memberships: Sequence[Tensor], loads: Loads) -> Tensor:
        """The load of each cluster of an axis: (clusters, factors)."""
        return column_sums(memberships[axis]).unsqueeze(1) if loads is None else cross(loads[axis], memberships[axis]).T

    def _other_sizes(self, axis: int, memberships: Sequence[Tensor], loads: Loads) -> Tensor:
        """The products of those over every axis but one: (blocks, factors)."""
        sizes = [self._sizes(other, memberships, loads) for other in range(len(memberships)) if other != axis]
        return reduce(lambda left, right: (left.unsqueeze(1) * right).flatten(0, 1), sizes)

    def _contract(self, table: Tensor, axis: int, memberships: Sequence[Tensor], loads: Loads) -> Tensor:
        """Sum a table against the clusters' loads on every axis but one: (clusters, factors)."""
        return (table.movedim(axis, 0).flatten(1) @ self._other_sizes(axis, memberships, loads)).to(
            memberships[axis].dtype
        )

    def pool(self, memberships: Sequence[Tensor], loads: Loads) -> Tensor:
        sums = self._sizes(0, memberships, loads) @ self._other_sizes(0, memberships, loads).T
        return sums.reshape([each.shape[1] for each in memberships])

    def add_scores(self, scores: Tensor, axis: int, memberships: Sequence[Tensor], table: Tensor, loads: Loads) -> None:
        rows = self._contract(table, axis, memberships, loads).T
        if loads is None:
            scores += rows
        else:
            scores.addmm_(loads[axis].to(rows.dtype), rows)

    def exposure(self, axis: int, memberships: Sequence[Tensor], table: Tensor, loads: Loads) -> Tensor:
        return (memberships[axis] @ self._contract(table, axis, memberships, loads)).double()


class _SteppedGrid(_Grid):
    """Members meet only within a step. Loads have one factor, and the steps take the factors' place in the sums."""

    def __init__(self, steps: int) -> None:
        self._steps = steps

    def _by_step(self, members: Tensor) -> Tensor:
        return members.view(self._steps, -1, members.shape[1])

    def _sizes(self, axis: int, memberships: Sequence[Tensor], loads: Loads) -> Tensor:
        own = self._by_step(memberships[axis])
        return (own.sum(1) if loads is None else (self._by_step(loads[axis].to(own.dtype)).mT @ own)[:, 0]).T.double()

    def _contract(self, table: Tensor, axis: int, memberships: Sequence[Tensor], loads: Loads) -> Tensor:
        if table.dim() == len(memberships):
            return super()._contract(table, axis, memberships, loads)
        sums = (table.movedim(axis, 0).flatten(1, -2) * self._other_sizes(axis, memberships, loads)).sum(1)
        return sums.to(memberships[axis].dtype)

    def pool_by_step(self, memberships: Sequence[Tensor], loads: Loads) -> Tensor:
        sums = self._sizes(0, memberships, loads).unsqueeze(1) * self._other_sizes(0, memberships, loads)
        return sums.reshape(*(each.shape[1] for each in memberships), self._steps)

    def add_scores(self, scores: Tensor, axis: int, memberships: Sequence[Tensor], table: Tensor, loads: Loads) -> None:
        rows = self._contract(table, axis, memberships, loads).T.unsqueeze(1)
        self._by_step(scores).add_(rows if loads is None else rows * self._by_step(loads[axis].to(rows.dtype)))

    def exposure(self, axis: int, memberships: Sequence[Tensor], table: Tensor, loads: Loads) -> Tensor:
        rows = self._contract(table, axis, memberships, loads).T.unsqueeze(2)
        return (self._by_step(memberships[axis]) @ rows).flatten(0, 1).double()


class KnownCells:
    """Every present or absent cell, weighted by its labels' `Loads`.

    Undirected cells are half the grid. That holds for symmetric tables, and for sums that are then folded.
    """

    def __init__(self, relation: Relation) -> None:
        self._grid = _SteppedGrid(relation.steps) if relation.moving else _Grid()
        self._part = 1.0 if relation.directed else 0.5
        self._listed = [
            torch.as_tensor(np.resize(relation.listed.get(axis, True), (size, 1))).double()
            for axis, size in zip(relation.axes, relation.members, strict=True)
            if relation.listed
        ]
        corrections = [(-1.0, Cells(relation, relation.unknown))] if relation.unknown.size else []
        if relation.shared:
            # The grid's formula takes a self-link's two assignments as independent. Take those out, and put them
            # back tied if they can exist.
            loops = _self_links(relation)
            corrections.append((-self._part, Cells(relation, loops, tied=False)))
            if relation.self_links:
                corrections.append((1.0, Cells(relation, loops)))
        self._corrections = [(sign, cells.by_member) for sign, cells in corrections]
        self._last: tuple[Loads, list[Features]] | None = None

    def _features(self, loads: Loads) -> list[Features]:
        if self._last is None or self._last[0] is not loads:
            weighted = [
                Features(cells, [None if loads is None else cells.inner(loads)]) for _, cells in self._corrections
            ]
            self._last = (loads, weighted)
        return self._last[1]

    def _of_listed(self, loads: Loads) -> Loads:
        if not self._listed:
            return loads
        return self._listed if loads is None else [own * each for own, each in zip(self._listed, loads, strict=True)]

    def pool(self, memberships: Sequence[Tensor], loads: Loads = None) -> Tensor:
        """The expected weight of each block."""
        total = self._grid.pool(memberships, self._of_listed(loads)) * self._part
        for (sign, _), features in zip(self._corrections, self._features(loads), strict=True):
            total = total + sign * features.pool(memberships)[..., 0]
        return total

    def pool_by_step(self, memberships: Sequence[Tensor], loads: Loads) -> Tensor:
        """The same, at each step."""
        assert isinstance(self._grid, _SteppedGrid)
        total = self._grid.pool_by_step(memberships, self._of_listed(loads)) * self._part
        for (sign, _), features in zip(self._corrections, self._features(loads), strict=True):
            total += sign * features.pool_by_step(memberships, total.shape[-1])
        return total

    def add_scores(
        self, scores: Tensor, axis: int, memberships: Sequence[Tensor], table: Tensor, loads: Loads = None
    ) -> None:
        """Add, for each label and cluster of an axis, the expected weighted sum of a table over its known cells."""
        self._grid.add_scores(scores, axis, memberships, table * self._part, self._of_listed(loads))
        for (sign, _), features in zip(self._corrections, self._features(loads), strict=True):
            features.add_scores_of_one(scores, axis, memberships, sign * table)

    def exposures(self, memberships: Sequence[Tensor], table: Tensor) -> Callable[[int, Sequence[Tensor]], Tensor]:
        """Gives, for each label of an axis and factor, the expected sum of table x the others' loads over its cells."""
        listed = [(sign, cells, cells.lookup(memberships, table)) for sign, cells in self._corrections]

        def exposure(axis: int, loads: Sequence[Tensor]) -> Tensor:
            total = self._grid.exposure(axis, memberships, table * self._part, self._of_listed(loads))
            if self._listed:
                total *= self._listed[axis]
            for sign, cells, values in listed:
                total += sign * cells.gather(axis, loads, values)
            return total

        return exposure


def _self_links(relation: Relation) -> np.ndarray:
    first, second = relation.pair
    shape = [1 if axis == second else size for axis, size in enumerate(relation.shape)]
    codes = np.indices(shape).reshape(len(shape), -1)
    codes[second] = codes[first]
    for axis, own in relation.listed.items():
        codes = codes[:, own[codes[relation.axes.index(axis)]]]
    return cell_codes(np.sort(cell_keys(codes, relation.shape)), relation.shape)
