"""Sums over all known cells: the whole grid in closed form, less the cells that are unknown or impossible."""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from cobayes.data import Relation
from cobayes.data.core.keys import cell_codes, cell_keys
from cobayes.inference.blocks.sparse.cells import Cells, Features
from cobayes.inference.blocks.sparse.tall import column_sums


def _size(axis: int, shares: Sequence[Tensor], activity: Sequence[Tensor] | None) -> Tensor:
    return column_sums(shares[axis], None if activity is None else activity[axis])


def _contract(table: Tensor, axis: int, shares: Sequence[Tensor], activity: Sequence[Tensor] | None) -> Tensor:
    """Sum a table against the clusters' sizes on every axis but one."""
    for other in reversed(range(len(shares))):
        if other != axis:
            table = table.movedim(other, -1) @ _size(other, shares, activity)
    return table.to(shares[axis].dtype)


class KnownCells:
    """Every present or absent cell, each weighted by the product of its labels' ``activity`` if that is given."""

    def __init__(self, relation: Relation) -> None:
        self._corrections = [(-1.0, Cells(relation, relation.unknown))] if relation.unknown.size else []
        if relation.shared:
            # The grid's formula takes a self-link's two assignments as independent. Take those out, and put them
            # back tied if they can exist.
            loops = _self_links(relation)
            self._corrections.append((-1.0, Cells(relation, loops, tied=False)))
            if relation.self_links:
                self._corrections.append((1.0, Cells(relation, loops)))
        self._last: tuple[Sequence[Tensor] | None, list[Features]] | None = None

    def _features(self, activity: Sequence[Tensor] | None) -> list[Features]:
        if self._last is None or self._last[0] is not activity:
            weighted = [
                Features(cells, [None if activity is None else _product(cells, activity)])
                for _, cells in self._corrections
            ]
            self._last = (activity, weighted)
        return self._last[1]

    def pool(self, shares: Sequence[Tensor], activity: Sequence[Tensor] | None = None) -> Tensor:
        """The expected weight of each block."""
        sizes = [_size(axis, shares, activity) for axis in range(len(shares))]
        total = reduce(lambda left, right: left.unsqueeze(-1) * right, sizes)
        for (sign, _), features in zip(self._corrections, self._features(activity), strict=True):
            total = total + sign * features.pool(shares)[..., 0]
        return total.clamp(min=0)

    def add_scores(
        self,
        scores: Tensor,
        axis: int,
        shares: Sequence[Tensor],
        table: Tensor,
        activity: Sequence[Tensor] | None = None,
    ) -> None:
        """Add, for each label and cluster of an axis, the expected weighted sum of a table over its known cells."""
        row = _contract(table, axis, shares, activity)
        if activity is None:
            scores += row
        else:
            scores.addcmul_(activity[axis].to(row.dtype).unsqueeze(1), row)
        for (sign, _), features in zip(self._corrections, self._features(activity), strict=True):
            features.add_scores(scores, axis, shares, sign * table.unsqueeze(-1))

    def exposures(self, shares: Sequence[Tensor], table: Tensor) -> Callable[[int, Sequence[Tensor]], Tensor]:
        """Gives, for each label of an axis, the expected sum of table x the other labels' activity over its cells."""
        listed = [(sign, cells, cells.lookup(shares, table)) for sign, cells in self._corrections]

        def exposure(axis: int, activity: Sequence[Tensor]) -> Tensor:
            total = (shares[axis] @ _contract(table, axis, shares, activity)).double()
            for sign, cells, values in listed:
                total += sign * cells.sum_by(axis, values * _product(cells, activity)) / activity[axis]
            return total.clamp(min=0)

        return exposure


def _product(cells: Cells, activity: Sequence[Tensor]) -> Tensor:
    return reduce(torch.mul, [cells.take(axis, weights) for axis, weights in enumerate(activity)])


def _self_links(relation: Relation) -> np.ndarray:
    first, second = (relation.axes.index(axis) for axis in relation.shared)
    shape = [1 if axis == second else size for axis, size in enumerate(relation.shape)]
    codes = np.indices(shape).reshape(len(shape), -1)
    codes[second] = codes[first]
    return cell_codes(np.sort(cell_keys(codes, relation.shape)), relation.shape)
