"""Sums over listed cells as sparse x dense products. Nothing here costs rows x columns.

Throughout, ``memberships`` is a list with a matrix of shape (labels, clusters) for each axis, and a *table* has a
leading dimension of clusters for each axis. Where clusters move, one that is *by step* has a last dimension of steps.
"""

import copy
import itertools
import warnings
import weakref
from collections.abc import Sequence
from functools import cached_property, reduce
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from cobayes.data import Relation
from cobayes.inference.blocks.sparse.tall import cross, vector_for
from cobayes.inference.blocks.sparse.whole import whole_of

_SINGLE_PRECISION_FROM = 20_000
_TILE_LABELS = 2**14
_LEAST_BAG = 16
_CHUNK = 2**20


def working_precision(relation: Relation) -> torch.dtype:
    """Of the products and the responsibilities. On all but small data it is float32, which is ten times faster."""
    return torch.float32 if max(whole_of(relation).cells(relation)) >= _SINGLE_PRECISION_FROM else torch.float64


def _taken(values: Tensor, places: Tensor) -> Tensor:
    if values.requires_grad or values.dim() > 1:
        return values.index_select(0, places)
    return torch.index_select(values, 0, places, out=vector_for(len(places), values))


class _Grouping:
    """The cells in the order of one axis: a bag of cells for each of ``labels``, where None is all of them.

    If the first axis is long, the other axes are ordered within ``tiles`` of its labels, each a run of cells with the
    offsets of its bags. What a tile looks up then fits in the cache.
    """

    def __init__(self, codes: Tensor, axis: int, shape: Sequence[int]) -> None:
        own, size = codes[axis], shape[axis]
        tiles = max(1, min(shape[0] // _TILE_LABELS, len(own) // (size * _LEAST_BAG))) if axis else 1
        parts = own.tensor_split(tiles)
        counts = [torch.bincount(part, minlength=size) for part in parts]
        used = reduce(torch.logical_or, counts)
        # Leaving out the labels without cells pays only if there are many of them.
        self.labels = None if 2 * int(used.count_nonzero()) > size else used.nonzero()[:, 0]
        self.order = torch.empty_like(own) if axis else None
        self.tiles, start = [], 0
        for part, sizes in zip(parts, counts, strict=True):
            run, start = slice(start, start + len(part)), start + len(part)
            offsets = pad((sizes if self.labels is None else sizes[self.labels]).cumsum(0), (1, 0))
            self.tiles.append((run, offsets.to(codes.dtype)))
            if self.order is not None:
                self.order[run] = torch.sort(part, stable=True).indices + run.start
        self.others = {other: self.sort(codes[other]) for other in range(len(codes)) if other != axis}

    def sort(self, values: Tensor) -> Tensor:
        return values if self.order is None else _taken(values, self.order)

    def bags(self, other: int, dense: Tensor, weights: Tensor | None) -> Tensor:
        """Each label's weighted sum of the rows of ``dense`` that its cells have on another axis."""
        sums = (
            embedding_bag(
                self.others[other][run],
                dense,
                offsets,
                mode="sum",
                per_sample_weights=None if weights is None else weights[run],
                include_last_offset=True,
            )
            for run, offsets in self.tiles
        )
        return reduce(Tensor.add_, sums)


class _Product:
    """Cells whose axes have independent assignments."""

    def __init__(self, codes: Tensor, shape: Sequence[int], dtype: torch.dtype) -> None:
        self.codes, self.shape, self.dtype = codes, shape, dtype
        self._groupings: dict[int, _Grouping] = {}
        self.plain = _Feature(self, None)

    def grouping(self, axis: int) -> _Grouping:
        if axis not in self._groupings:
            self._groupings[axis] = _Grouping(self.codes, axis, self.shape)
        return self._groupings[axis]

    def spread(self, axis: int, memberships: Sequence[Tensor], weights: Tensor | None) -> Tensor:
        """For each label of an axis, its cells' weights spread over the other axes' clusters: (labels, blocks)."""
        grouping = self.grouping(axis)
        if not grouping.others:
            sizes = grouping.tiles[0][1].diff().to(self.dtype)  # 1 or 0
            return (sizes if weights is None else sizes.masked_scatter(sizes > 0, weights)).unsqueeze(1)
        *outer, inner = grouping.others
        dense = memberships[inner].to(self.dtype)
        if not outer:
            return grouping.bags(inner, dense, weights)
        # Further axes enter one cluster at a time, as weights, which keeps memory at one number a cell.
        columns = {other: memberships[other].T.to(self.dtype).contiguous() for other in outer}
        used = {other: columns[other].any(1).tolist() for other in outer}
        empty = torch.zeros(len(grouping.tiles[0][1]) - 1, dense.shape[1], dtype=self.dtype)
        parts = []
        for clusters in itertools.product(*(range(len(columns[other])) for other in outer)):
            if not all(used[other][cluster] for other, cluster in zip(outer, clusters, strict=True)):
                parts.append(empty)
                continue
            scale = weights
            for other, cluster in zip(outer, clusters, strict=True):
                share = columns[other][cluster].index_select(0, grouping.others[other])
                scale = share if scale is None else scale * share
            parts.append(grouping.bags(inner, dense, scale))
        return torch.cat(parts, 1)

    @cached_property
    def _prefixes(self) -> tuple[list[tuple[Tensor, Tensor]], Tensor]:
        """The distinct beginnings of the cells, axis by axis, and the cells as a sparse matrix under the longest."""
        levels, parent, parents = [], self.codes[0], self.shape[0]
        for axis in range(1, len(self.codes) - 1):
            keys, parent = torch.unique_consecutive(
                parent.long() * self.shape[axis] + self.codes[axis], return_inverse=True
            )
            levels.append((keys // self.shape[axis], keys % self.shape[axis]))
            parents = len(keys)
        offsets = pad(torch.bincount(parent, minlength=parents).cumsum(0), (1, 0))
        zeros = torch.zeros(len(parent), dtype=self.dtype)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # torch announces that CSR tensors are in beta
            pattern = torch.sparse_csr_tensor(
                offsets.to(self.codes.dtype), self.codes[-1], zeros, (parents, self.shape[-1])
            )
        return levels, pattern

    def lookup(self, memberships: Sequence[Tensor], table: Tensor) -> Tensor:
        """Each cell's expected entry of a table."""
        if table.dim() > len(memberships):
            by_step = table.reshape(len(table), -1, table.shape[-1]).permute(2, 0, 1).to(self.dtype)
            partial = (memberships[0].to(self.dtype).view(len(by_step), -1, len(table)) @ by_step).flatten(0, 1)
        else:
            partial = memberships[0].to(self.dtype) @ table.reshape(len(table), -1).to(self.dtype)
        if len(memberships) == 1:
            return partial[self.codes[0], 0]
        levels, pattern = self._prefixes
        for own, (parent, label) in zip(memberships[1:], levels, strict=False):
            size = own.shape[1]
            rows = parent.unsqueeze(1) * size + torch.arange(size)
            weights = own.to(self.dtype)[label]
            partial = embedding_bag(
                rows, partial.reshape(len(partial) * size, -1), mode="sum", per_sample_weights=weights
            )
        return torch.sparse.sampled_addmm(pattern, partial, memberships[-1].to(self.dtype).T, beta=0).values()

    def inner(self, factors: Sequence[Tensor]) -> Tensor:
        (levels, pattern), partial = self._prefixes, factors[0]
        for factor, (parent, label) in zip(factors[1:], levels, strict=False):
            partial = partial[parent] * factor[label]
        return torch.sparse.sampled_addmm(pattern, partial, factors[-1].T, beta=0).values()

    def gather(self, axis: int, factors: Sequence[Tensor], weights: Tensor | None) -> Tensor:
        others = [other for other in range(len(factors)) if other != axis]
        if len(others) == 1:
            grouping = self.grouping(axis)
            sums = grouping.bags(others[0], factors[others[0]], None if weights is None else grouping.sort(weights))
            if grouping.labels is None:
                return sums
            return torch.zeros_like(factors[axis]).index_copy_(0, grouping.labels, sums)
        sums, size = torch.zeros_like(factors[axis]), max(1, _CHUNK // factors[axis].shape[1])
        for start in range(0, self.codes.shape[1], size):
            codes = self.codes[:, start : start + size]
            rows = reduce(torch.mul, [factors[other].index_select(0, codes[other]) for other in others])
            sums.index_add_(0, codes[axis], rows if weights is None else rows * weights[start : start + size, None])
        return sums


class _Feature:
    """A number for each cell (None for 1). Its products are kept while they hold, since the steps share them."""

    def __init__(self, product: _Product, weights: Tensor | None) -> None:
        self.product = product
        self._weights = None if weights is None else weights.to(product.dtype).contiguous()
        self._sorted: dict[int, Tensor] = {}
        self._last: dict[int, tuple[list[Any], Tensor]] = {}

    def ready_axis(self, memberships: Sequence[Tensor]) -> int | None:
        return next((axis for axis in reversed(self._last) if self._is_ready(axis, memberships)), None)

    def _is_ready(self, axis: int, memberships: Sequence[Tensor]) -> bool:
        used = self._last[axis][0] if axis in self._last else None
        return used is not None and all(a is None or a() is b for a, b in zip(used, memberships, strict=True))

    def spread(self, axis: int, memberships: Sequence[Tensor], keep: bool) -> Tensor:
        if self._is_ready(axis, memberships):
            return self._last[axis][1]
        if self._weights is not None and axis not in self._sorted:
            self._sorted[axis] = self.product.grouping(axis).sort(self._weights)
        self._last = {at: own for at, own in self._last.items() if self._is_ready(at, memberships)}  # freed first
        result = self.product.spread(axis, memberships, self._sorted.get(axis))
        if keep:
            self._last[axis] = (
                [None if at == axis else weakref.ref(each) for at, each in enumerate(memberships)],
                result,
            )
        return result


class Cells:
    """Distinct cells of a relation in row-major order, given as positions of shape (axes, cells).

    On a self-link both shared axes have one and the same assignment, so its block lies on the table's diagonal.
    ``tied=False`` ignores that. Where clusters move, ``memberships`` have a row for each label at each step, unless the
    cells are taken ``still``.
    """

    def __init__(
        self,
        relation: Relation,
        codes: np.ndarray,
        *,
        tied: bool = True,
        still: bool = False,
        shape: Sequence[int] | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        self.codes = torch.as_tensor(np.ascontiguousarray(codes))
        self.dtype = dtype or working_precision(relation)
        self.pair, self.shape, self._is_sorted = relation.pair, list(shape or relation.shape), True
        self._time = relation.axes.index(str(relation.time)) if relation.moving and not still else None
        self.moves, axes = self._time is not None, [axis for axis in range(len(codes)) if axis != self._time]
        self._members, self._sizes = self.codes, self.shape
        if self.moves:  # the steps have one cluster, and so no part in the products
            self._members, self._sizes = torch.stack(relation.members_at(self.codes)), list(relation.members)
        choices: list[tuple[list[int], Any]] = [(axes, slice(None))]
        if self.pair and tied and (loops := self.codes[self.pair[0]] == self.codes[self.pair[1]]).any():
            choices = [(axes, ~loops), ([axis for axis in axes if axis != self.pair[1]], loops)]
        self.pieces = []
        self._degrees: dict[int, Tensor] = {}
        for own, which in choices:
            if self._time is not None:
                rows = torch.arange(len(self))[which]
                which = rows[self.codes[self._time, rows].argsort(stable=True)]
            chosen = self.codes[:, which] if len(own) == len(codes) else self._members[own][:, which]
            if chosen.shape[1]:
                self.pieces.append((_Product(chosen, [self._sizes[axis] for axis in own], self.dtype), own, which))

    @cached_property
    def by_member(self) -> "Cells":
        """The same cells, for which a label at each step counts as a label of its own."""
        if not self.moves:
            return self
        other = copy.copy(self)
        other.codes, other.shape, other._degrees, other._is_sorted = self._members, self._sizes, {}, False
        return other

    def __len__(self) -> int:
        return self.codes.shape[1]

    def take(self, axis: int, values: Tensor) -> Tensor:
        """Each cell's entry of a vector over an axis's labels."""
        return _taken(values.to(self.dtype), self.codes[axis])

    def degrees(self, axis: int) -> Tensor:
        """How many cells each label of an axis has."""
        if axis not in self._degrees:
            self._degrees[axis] = torch.bincount(self.codes[axis], minlength=self.shape[axis])
        return self._degrees[axis]

    def sum_by(self, axis: int, values: Tensor) -> Tensor:
        """For each label of an axis, the sum over its cells of a vector, or of one number."""
        if not values.dim():
            return self.degrees(axis) * values.double()
        if axis == 0 and self._is_sorted:
            return torch.segment_reduce(values, "sum", lengths=self.degrees(0), unsafe=True).double()
        return torch.bincount(self.codes[axis], values, minlength=self.shape[axis]).double()

    @property
    def is_plain(self) -> bool:
        """Whether each cell has an independent assignment on every axis."""
        return len(self.pieces) == 1 and len(self.pieces[0][1]) == len(self.codes)

    def expected_sums(self, axis: int, memberships: Sequence[Tensor], table: Tensor) -> Tensor:
        """For plain cells, `sum_by` of `lookup`, with no number for each cell."""
        scores = torch.zeros_like(memberships[axis], dtype=self.dtype)
        Features(self).add_scores(scores, axis, memberships, table.unsqueeze(-1))
        return scores.mul_(memberships[axis]).sum(1).double()

    @cached_property
    def _untied(self) -> _Product:
        return self.pieces[0][0] if self.is_plain else _Product(self.codes, self.shape, self.dtype)

    def inner(self, factors: Sequence[Tensor]) -> Tensor:
        """For each cell, the sum over factors of its labels' product. Each axis has a matrix (labels, factors)."""
        if factors[0].shape[1] == 1:
            return reduce(torch.mul, [self.take(axis, each[:, 0]) for axis, each in enumerate(factors)])
        return self._untied.inner([each.to(self.dtype).contiguous() for each in factors])

    def gather(self, axis: int, factors: Sequence[Tensor], weights: Tensor) -> Tensor:
        """For each label of an axis and each factor, the weighted sum over its cells of the other labels' product."""
        if factors[0].shape[1] == 1:
            others = [self.take(other, each[:, 0]) for other, each in enumerate(factors) if other != axis]
            return self.sum_by(axis, reduce(torch.mul, others, weights)).unsqueeze(1)
        own = [each.to(self.dtype).contiguous() for each in factors]
        return (
            self._untied.gather(axis, own, weights).double()
            if weights.dim()
            else (self._untied.gather(axis, own, None).double() * weights)
        )

    def view(self, table: Tensor, axes: list[int]) -> Tensor:
        """The part of a table that a piece with these axes can reach."""
        if self.pair and self.pair[1] not in axes:
            table = table.diagonal(dim1=self.pair[0], dim2=self.pair[1]).movedim(-1, self.pair[0])
        return table if self._time is None else table.select(sum(axis < self._time for axis in axes), 0)

    def lookup(self, memberships: Sequence[Tensor], table: Tensor) -> Tensor:
        """Each cell's expected entry of a table, shape (cells,)."""
        found = [
            product.lookup([memberships[axis] for axis in axes], self.view(table, axes))
            for product, axes, _ in self.pieces
        ]
        if len(found) == 1 and not self.moves:
            return found[0]
        result = torch.empty(len(self), dtype=self.dtype)
        for (_, _, which), part in zip(self.pieces, found, strict=True):
            result[which] = part
        return result


class Features:
    """Numbers attached to cells: each feature is a vector over the cells, or None for a constant 1."""

    def __init__(self, cells: Cells, features: Sequence[Tensor | None] = (None,), *, keep: bool = True) -> None:
        self.cells, self.count, self._keep = cells, len(features), keep
        self._pieces = [
            (axes, [product.plain if values is None else _Feature(product, values[which]) for values in features])
            for product, axes, which in cells.pieces
        ]

    def pool(self, memberships: Sequence[Tensor]) -> Tensor:
        """Each feature's expected sum over each block: a table with a last dimension of features."""
        sums = torch.zeros(*(each.shape[1] for each in memberships), self.count, dtype=torch.float64)
        for axes, features in self._pieces:
            own, target = [memberships[axis] for axis in axes], self.cells.view(sums, axes)
            for at, feature in enumerate(features):
                axis = feature.ready_axis(own) or 0
                labels = feature.product.grouping(axis).labels
                pooled = cross(
                    own[axis] if labels is None else own[axis].index_select(0, labels),
                    feature.spread(axis, own, self._keep),
                )
                view = target[..., at].movedim(axis, 0)
                view += pooled.reshape(view.shape)
        return sums

    def add_scores(self, scores: Tensor, axis: int, memberships: Sequence[Tensor], table: Tensor) -> None:
        """Add, for each label and cluster of an axis, the expected sum of features x table over its cells."""
        for axes, features in self._pieces:
            if axis not in axes:
                continue
            at, own = axes.index(axis), [memberships[other] for other in axes]
            flat = self.cells.view(table, axes).movedim(at, -2).reshape(-1, scores.shape[1], self.count)
            flat = flat.permute(2, 0, 1).to(self.cells.dtype).contiguous()
            labels = features[0].product.grouping(at).labels
            total = scores if labels is None else scores.new_zeros(len(labels), scores.shape[1])
            for feature, part in zip(features, flat, strict=True):
                total.addmm_(feature.spread(at, own, self._keep), part)
            if labels is not None:
                scores.index_add_(0, labels, total)

    def _by_step(self, steps: int, memberships: Sequence[Tensor], feature: _Feature, axis: int) -> Tensor:
        """A feature's spread, shape (steps, labels, blocks)."""
        found, labels = feature.spread(axis, memberships, self._keep), feature.product.grouping(axis).labels
        if labels is not None:
            found = found.new_zeros(len(memberships[axis]), found.shape[1]).index_copy_(0, labels, found)
        return found.view(steps, -1, found.shape[1])

    def pool_by_step(self, memberships: Sequence[Tensor], steps: int) -> Tensor:
        """As `pool`, for the one feature."""
        sums = torch.zeros(*(each.shape[1] for each in memberships), steps, dtype=torch.float64)
        for axes, (feature,) in self._pieces:
            axis = feature.ready_axis(own := [memberships[each] for each in axes]) or 0
            pooled = own[axis].view(steps, -1, own[axis].shape[1]).mT @ self._by_step(steps, own, feature, axis)
            view = self.cells.view(sums, axes).movedim(axis, 0)
            view += pooled.permute(1, 2, 0).reshape(view.shape)
        return sums

    def add_scores_of_one(self, scores: Tensor, axis: int, memberships: Sequence[Tensor], table: Tensor) -> None:
        """As `add_scores`, for the one feature and a table that may be by step."""
        if table.dim() == len(memberships):
            return self.add_scores(scores, axis, memberships, table.unsqueeze(-1))
        steps, count = table.shape[-1], scores.shape[1]
        for axes, (feature,) in self._pieces:
            if axis in axes:
                at, own = axes.index(axis), [memberships[other] for other in axes]
                flat = self.cells.view(table, axes).movedim(at, -2).reshape(-1, count, steps).permute(2, 0, 1)
                scores.view(steps, -1, count).baddbmm_(self._by_step(steps, own, feature, at), flat.to(scores.dtype))
        return None

    def profiles(self, axis: int, memberships: Sequence[Tensor]) -> Tensor:
        """Each label's features, spread over the other axes' columns of ``memberships``. The cells must not be tied."""
        ((_, features),) = self._pieces
        found = torch.cat([feature.spread(axis, memberships, False) for feature in features], 1)
        labels = features[0].product.grouping(axis).labels
        if labels is None:
            return found
        return found.new_zeros(len(memberships[axis]), found.shape[1]).index_copy_(0, labels, found)
