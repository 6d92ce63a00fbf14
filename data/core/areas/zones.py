"""Published tables, each of the areas, of coarser zones or of the region; and the cells that they leave open."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from cobayes.data.core.counts import constraints
from cobayes.data.core.errors import InputError, listing, require_memory


class Zoned(NamedTuple):
    """The ``counts`` (zones, *levels) of some variables, with the least and the most that each can be."""

    axes: tuple[int, ...]
    zones: np.ndarray
    counts: np.ndarray
    least: np.ndarray
    most: np.ndarray

    @property
    def is_by_area(self) -> bool:
        """Whether each area is a zone of its own, in the areas' order."""
        return len(self.counts) == len(self.zones)

    def over(self, axes: Any) -> "Zoned":
        """Summed to some of its variables."""
        others = tuple(1 + at for at, axis in enumerate(self.axes) if axis not in axes)
        kept = tuple(axis for axis in self.axes if axis in axes)
        return Zoned(kept, self.zones, *(each.sum(others) for each in self[2:]))


def summed(by_area: np.ndarray, zones: np.ndarray) -> np.ndarray:
    """From (areas, ...) to (zones, ...)."""
    members = sparse.csr_array((np.ones(len(zones)), (zones, np.arange(len(zones)))))
    return (members @ by_area.reshape(len(zones), -1)).reshape(-1, *by_area.shape[1:])


def by_variable(data: Any, by_level: np.ndarray) -> list[np.ndarray]:
    """Views of the last dimension."""
    return np.split(by_level, np.cumsum(data.shape)[:-1], axis=-1)


def published(data: Any) -> list[Zoned]:
    """All that a `Margins` knows. One without areas is a single area."""
    if data.by is None:
        tables = {axes: each[None] for axes, each in data.given.items()}
        return [Zoned(axes, np.zeros(1, dtype=int), each, each, each) for axes, each in tables.items()]
    ranges = (data.area_counts, data.area_counts) if data.area_ranges is None else data.area_ranges
    parts = zip(*(by_variable(data, each) for each in (data.area_counts, *ranges)), strict=True)
    one_way = [Zoned((axis,), np.arange(len(data.areas)), *each) for axis, each in enumerate(parts)]
    return [each for each in one_way if not np.isnan(each.counts).any()] + [Zoned(*each) for each in data.zoned]


def area_sizes(data: Any) -> np.ndarray:
    """How many people each has."""
    return published(data)[0].counts.sum(axis=1)


def open_cells(data: Any, axes: tuple[int, ...], allowed: np.ndarray) -> np.ndarray:
    """Those ``allowed`` cells that each area can fill, shape (areas, *levels). Most show it after a little raking."""
    own = [each for each in published(data) if each.is_by_area and each.axes[0] in axes]
    sizes, shape = area_sizes(data), allowed.shape
    require_memory(24.0 * len(sizes) * allowed.size, f"{len(sizes):,} tables of {allowed.size:,} cells", "Merge levels")
    margins = {(0, *(1 + axes.index(axis) for axis in each.axes)): each.counts for each in own}
    tables = constraints.rake(1.0 * allowed[None].repeat(len(sizes), 0), margins, 100)
    missed = np.zeros(len(sizes))
    for kept, counts in margins.items():
        gaps = np.abs(np.einsum(tables, range(tables.ndim), kept) - counts)
        missed = np.maximum(missed, gaps.reshape(len(sizes), -1).max(axis=1))
    found = tables > 0
    for area in sorted(np.flatnonzero(missed > 1e-6), key=lambda area: -missed[area]):
        known = {each.axes: each.counts[area] for each in own}
        shaped = [
            table.reshape([size if axis in key else 1 for axis, size in zip(axes, shape, strict=True)])
            for key, table in known.items()
        ]
        found[area] = constraints.support(found[area], shaped)
        if not found[area].any():
            why = constraints.conflict(data, axes, constraints.allowed_cells(data, axes), known, 0)
            raise InputError(f"In {data.by} {listing(data.areas[[area]])}: {why}")
    found[sizes == 0] = allowed
    return found
