"""Sums over all known cells: the whole grid in closed form, less the cells that are unknown or impossible."""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np
from torch import Tensor

from cobayes.data import Relation
from cobayes.data.core.keys import cell_codes, cell_keys
from cobayes.inference.blocks.sparse.cells import Cells, Features
from cobayes.inference.blocks.sparse.tall import column_sums, cross

Loads = Sequence[Tensor] | None
"""A matrix (labels, factors) for each axis. A cell weighs the sum over factors of its labels' product, or else 1."""


def _sizes(axis: int, shares: Sequence[Tensor], loads: Loads) -> Tensor:
    """The load of each cluster of an axis: (clusters, factors)."""
    return column_sums(shares[axis]).unsqueeze(1) if loads is None else cross(loads[axis], shares[axis]).T


def _other_sizes(axis: int, shares: Sequence[Tensor], loads: Loads) -> Tensor:
    """The products of those over every axis but one: (blocks, factors)."""
    sizes = [_sizes(other, shares, loads) for other in range(len(shares)) if other != axis]
    return reduce(lambda left, right: (left.unsqueeze(1) * right).flatten(0, 1), sizes)


def _contract(table: Tensor, axis: int, shares: Sequence[Tensor], loads: Loads) -> Tensor:
    """Sum a table against the clusters' loads on every axis but one: (clusters, factors)."""
    return (table.movedim(axis, 0).flatten(1) @ _other_sizes(axis, shares, loads)).to(shares[axis].dtype)


class KnownCells:
    """Every present or absent cell, weighted by its labels' `Loads`."""

    def __init__(self, relation: Relation) -> None:
        self._corrections = [(-1.0, Cells(relation, relation.unknown))] if relation.unknown.size else []
        if relation.shared:
            # The grid's formula takes a self-link's two assignments as independent. Take those out, and put them
            # back tied if they can exist.
            loops = _self_links(relation)
            self._corrections.append((-1.0, Cells(relation, loops, tied=False)))
            if relation.self_links:
                self._corrections.append((1.0, Cells(relation, loops)))
        self._last: tuple[Loads, list[Features]] | None = None

    def _features(self, loads: Loads) -> list[Features]:
        if self._last is None or self._last[0] is not loads:
            weighted = [
                Features(cells, [None if loads is None else cells.inner(loads)]) for _, cells in self._corrections
            ]
            self._last = (loads, weighted)
        return self._last[1]

    def pool(self, shares: Sequence[Tensor], loads: Loads = None) -> Tensor:
        """The expected weight of each block."""
        total = (_sizes(0, shares, loads) @ _other_sizes(0, shares, loads).T).reshape(
            [each.shape[1] for each in shares]
        )
        for (sign, _), features in zip(self._corrections, self._features(loads), strict=True):
            total = total + sign * features.pool(shares)[..., 0]
        return total.clamp(min=0)

    def add_scores(
        self, scores: Tensor, axis: int, shares: Sequence[Tensor], table: Tensor, loads: Loads = None
    ) -> None:
        """Add, for each label and cluster of an axis, the expected weighted sum of a table over its known cells."""
        rows = _contract(table, axis, shares, loads).T
        if loads is None:
            scores += rows
        else:
            scores.addmm_(loads[axis].to(rows.dtype), rows)
        for (sign, _), features in zip(self._corrections, self._features(loads), strict=True):
            features.add_scores(scores, axis, shares, sign * table.unsqueeze(-1))

    def exposures(self, shares: Sequence[Tensor], table: Tensor) -> Callable[[int, Sequence[Tensor]], Tensor]:
        """Gives, for each label of an axis and factor, the expected sum of table x the others' loads over its cells."""
        listed = [(sign, cells, cells.lookup(shares, table)) for sign, cells in self._corrections]

        def exposure(axis: int, loads: Sequence[Tensor]) -> Tensor:
            total = (shares[axis] @ _contract(table, axis, shares, loads)).double()
            for sign, cells, values in listed:
                total += sign * cells.gather(axis, loads, values)
            return total.clamp(min=0)

        return exposure


def _self_links(relation: Relation) -> np.ndarray:
    first, second = (relation.axes.index(axis) for axis in relation.shared)
    shape = [1 if axis == second else size for axis, size in enumerate(relation.shape)]
    codes = np.indices(shape).reshape(len(shape), -1)
    codes[second] = codes[first]
    return cell_codes(np.sort(cell_keys(codes, relation.shape)), relation.shape)
