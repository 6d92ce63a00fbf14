"""The strata of a region: every area's table in every draw, held in arrays so that there can be very many.

As in a `Stratum`, an area's people are a Dirichlet process around the model's table. Given n records of that area and
a concentration c, its mean is the table with weight c and the records with weight n, raked to the area's margins.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from cobayes.data import InputError, Margins
from cobayes.data.core.counts.records import FEWEST
from cobayes.data.core.errors import listing
from cobayes.inference.aggregates.counts import Tally, pair_noise
from cobayes.models.core.distributions import tensor
from cobayes.models.distributions.area_tables import Surveyed, raked
from cobayes.models.distributions.areas import Areas

_AT_ONCE = 2**18
"""Cells that are raked together."""
_WEIGHING_DRAWS = 16


class AreaEvidence(NamedTuple):
    """What the records that name their area tell of it: their effective number, and ``tilts`` of its logits."""

    records: np.ndarray
    tilts: np.ndarray

    @classmethod
    def of(cls, data: Margins, areas: Areas, draws: Sequence[Surveyed], is_shared: bool) -> Self | None:
        """Evidence that ``is_shared`` keeps only what `FEWEST` records support, in steps of so many."""
        codes, places = data.records.to_numpy()[:, areas.axes], areas.of_records.numpy()
        is_used = (places >= 0) & ~np.isnan(codes).any(axis=1)
        if not is_used.any():
            return None
        some = draws[:: max(1, len(draws) // _WEIGHING_DRAWS)]
        shares = np.mean(list(each_raked(data, areas, (each.logits for each in some))), axis=0)
        shares = shares.reshape(len(areas), -1) / areas.sizes.numpy()[:, None]
        selection = torch.stack([each.selection for each in some]).log().mean(0).exp().flatten().numpy()

        cells = places[is_used], np.ravel_multi_index(tuple(codes[is_used].astype(int).T), areas.shape)
        weights = data.record_weights[is_used] / selection[cells[1]]
        heads, sums, squares = (sparse.coo_array((weights**power, cells), shares.shape).toarray() for power in range(3))
        counts = sums * (sums.sum(axis=1) / squares.sum(axis=1).clip(min=1e-300))[:, None]
        records = counts.sum(axis=1, keepdims=True)
        if is_shared:
            is_supported = np.maximum(heads, heads.sum(axis=1, keepdims=True) * shares) >= FEWEST
            departures = FEWEST * np.round((counts - records * shares) * is_supported / FEWEST)
            records = FEWEST * np.floor(records / FEWEST)
            counts = (records * shares + departures).clip(min=0)
        concentration = 1 / max(_correlation(draws), 1e-12) - 1
        tilts = np.log1p(counts / (concentration * shares + 1e-300) * (shares > 1e-100))
        tilts -= np.log1p(records / concentration)
        return cls(records[:, 0], tilts.reshape(len(areas), *areas.barred.shape))


def _correlation(draws: Sequence[Surveyed]) -> float:
    return float(np.mean([float(each.correlation) for each in draws]))


def each_raked(data: Margins, areas: Areas, logits: Iterable[Tensor]) -> Iterator[np.ndarray]:
    """Each draw's tables, shape (areas, rows, cells)."""
    every = (each.expand(len(areas), -1, -1) for each in logits)
    while some := list(itertools.islice(every, max(1, _AT_ONCE // (len(areas) * areas.barred.numel())))):
        tables = raked(torch.stack(some), areas)
        missed = (tables.sum(-2) @ areas.design - areas.columns).abs().amax((0, 2)) / areas.sizes
        if not missed.max() < 1e-6:
            label = listing(data.areas[areas.kept[[int(missed.argmax())]]])
            raise InputError(f"Raking missed a margin of {label}. Check it against the impossible cells.")
        yield from tables.numpy()


@dataclass(frozen=True, eq=False)
class Region:
    """An empty area has its place.

    Attributes
    ----------
    draws : (draws, areas, *levels) the expected tables, in single precision.
    mean : (areas, *levels)
    doubt : (areas,) one over the concentration, the area's records and 1.
    """

    data: Margins
    draws: np.ndarray
    mean: np.ndarray
    doubt: np.ndarray

    @classmethod
    def of(cls, data: Margins, areas: Areas, draws: Sequence[Surveyed], evidence: AreaEvidence | None) -> Self:
        """From each draw's distribution of a record."""
        shape, records = (len(data.areas), *data.shape), np.zeros(len(data.areas))
        tables, mean = np.zeros((len(draws), *shape), dtype=np.float32), np.zeros(shape)
        tilts = tensor(evidence.tilts if evidence else 0.0)
        for own, found in zip(tables, each_raked(data, areas, (each.logits + tilts for each in draws)), strict=True):
            own[areas.kept] = areas.in_data_order(found)
            mean[areas.kept] += areas.in_data_order(found) / len(draws)
        records[areas.kept] = evidence.records if evidence else 0.0
        correlation = _correlation(draws)
        return cls(data, tables, mean, correlation / (1 + correlation * records))

    def tallies(self, axes: Sequence[int], groups: np.ndarray | None) -> Iterator[Tally]:
        """A table's cells in the region or, some at a time, in each of the ``groups`` that the areas are put in."""
        size = max(1, 2**14 // math.prod(self.data.shape))
        return in_groups(lambda part: self._tally(part, axes), len(self.mean), size, groups)

    def _tally(self, part: slice, axes: Sequence[int]) -> Tally:
        """Of some areas, with shapes (areas, cells)."""
        shape, counts = self.data.shape, self.data.area_counts[part]
        every, kept = list(range(2 + len(shape))), [0, 1, *(2 + axis for axis in axes)]
        draws, (mean,) = (
            np.einsum(each, every, kept, dtype=float).reshape(len(each), len(counts), -1)
            for each in (self.draws[:, part], self.mean[None, part])
        )
        grid = np.indices([shape[axis] for axis in axes]).reshape(len(axes), -1)
        columns = grid + np.cumsum([0, *shape])[list(axes), None]
        margins, sizes = counts[:, columns].swapaxes(0, 1), counts.sum(axis=1, keepdims=True) / len(shape)
        high = margins.min(axis=0) * (mean > 0)
        low = (margins.sum(axis=0) - (len(axes) - 1) * sizes).clip(0, high)
        if len(axes) == 2:
            noise = sizes * pair_noise(*(each / sizes.clip(min=1e-9) for each in (mean, *margins)))
        else:
            noise = mean * (1 - mean / high.clip(min=1e-9)).clip(min=0)
        inflation = 1 + self.doubt[part, None] * (sizes - 1).clip(min=0)
        tally = Tally(mean.clip(low, high), draws, inflation * noise, low, high)
        if len(self.data.impossible) and len(draws) > 1:  # they can force other cells
            tally = tally.fixed(np.ptp(draws, axis=0) < 2e-6 * sizes, tally.mean.round(4))
        if self.data.area_ranges is None:
            return tally
        least, most = self.data.area_ranges[:, part][:, :, columns].swapaxes(1, 2)
        noise = ((most - least) ** 2 / 12 * (mean + 1) / (margins + 1)).sum(axis=0)
        low = (tally.low - (margins - least).sum(axis=0)).clip(min=0)
        return tally._replace(
            noise=tally.noise + noise, low=low, high=tally.high + most.min(axis=0) - margins.min(axis=0)
        )


def in_groups(tally_of: Callable[[slice], Tally], count: int, size: int, groups: np.ndarray | None) -> Iterator[Tally]:
    """The flat sums of so many areas' tallies, ``size`` areas at a time. Without ``groups`` they are all one."""
    parts = [slice(start, start + size) for start in range(0, count, size)]
    if groups is not None and np.array_equal(groups, np.arange(count)):
        yield from (_flat(tally_of(part)) for part in parts)
        return
    groups = np.zeros(count, dtype=int) if groups is None else groups
    members, total = sparse.csc_array((np.ones(count), (groups, np.arange(count)))), None
    for part in parts:
        own = Tally(*(_summed(members[:, part], each) for each in tally_of(part)))
        total = own if total is None else Tally.total([total, own])
    yield _flat(total)


def _flat(tally: Any) -> Tally:
    return Tally(*(each.reshape(*each.shape[:-2], -1) for each in tally))


def _summed(members: sparse.csc_array, by_area: np.ndarray) -> np.ndarray:
    """From (..., areas, cells) to (..., groups, cells)."""
    first = np.moveaxis(by_area, -2, 0)
    return np.moveaxis((members @ first.reshape(len(first), -1)).reshape(-1, *first.shape[1:]), 0, -2)
