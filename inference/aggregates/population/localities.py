"""Small areas in every draw, and their tables with the doubt that the draws do not show.

An area's people are a Dirichlet process around its mixture. Its own respondents so get a share of it, and then all are
raked to its margins. They leave its outcomes as they were, since the area's effects have already counted them.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from cobayes.data import Margins
from cobayes.data.core.areas import zones
from cobayes.inference.aggregates.counts import Tally, pair_noise
from cobayes.inference.aggregates.population.areas import in_groups
from cobayes.inference.aggregates.population.concentration import Concentration
from cobayes.models.core.view import view
from cobayes.models.distributions.mixtures import Mixtures, Named
from cobayes.models.distributions.places import TINY, Margin, Places
from cobayes.models.distributions.residents import Residents, met, raked_areas

_AT_ONCE = 2**17
_ROUGHLY = 3e-4


def _respondents(data: Margins) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The areas, records and weights of those that name an area with people; and each area's share that they are."""
    _, records, weights, areas = view(data)
    sizes = torch.as_tensor(zones.area_sizes(data))
    is_used = (areas >= 0) & (sizes[areas] > 0)
    heads = torch.bincount(areas[is_used], minlength=len(sizes)) * (not data.outside)
    return areas[is_used], records[is_used], weights[is_used], (heads / sizes.clamp(min=1)).clamp(max=1 - 1e-6)


def _with_respondents(data: Margins, people: Residents, concentration: float) -> tuple[Mixtures, Tensor]:
    """One draw, and the effective number of each area's respondents."""
    places, (areas, records, weights, members) = people.places, _respondents(data)
    if not len(areas):
        return raked_areas(data, people), torch.zeros(len(places))

    def by_area(values: Tensor) -> Tensor:
        return torch.zeros(len(places)).index_add(0, areas, values)

    found, selection = raked_areas(data, people, _ROUGHLY), people.selection()
    panel = found.scaled([each.expand(len(places), -1) for each in selection])
    cells = panel.completed(places, areas, records)
    for own, at, factors in zip(selection, cells, found.factors, strict=True):
        weights = weights / own[at] * (factors[areas, at] > 0)
    sums = by_area(weights) + TINY
    counts = sums**2 / (by_area(weights**2) + TINY)
    share = (members + (1 - members) * counts / (counts + concentration)).clamp(max=1 - 1e-6)

    margins = [*places.by_zone, *(each._replace(target=each.target[: len(places)]) for each in places.by_area)]
    for at in sorted(set(range(len(places.groups))) - {each.group for each in margins}):
        seen = torch.zeros_like(found.factors[at]).index_put_((areas, cells[at]), torch.ones(len(areas)), True)
        own, part = found.shares(at), members.unsqueeze(1)
        others = torch.maximum(own + part * (own - panel.shares(at)), own / 2)  # who lack what the selected have
        target = part * seen / (seen.sum(1, keepdim=True) + TINY) + (1 - part) * others
        margins.append(Margin(at, torch.eye(own.shape[1]), target / target.sum(1, keepdim=True)))
    named = Named(areas, cells, weights * (share / sums)[areas])
    return met(data, replace(found, weights=found.weights * (1 - share).unsqueeze(1), named=named), margins), counts


@dataclass(frozen=True, eq=False)
class Localities:
    """Every answer is read from these.

    Attributes
    ----------
    others : (areas,) the people who are not respondents.
    own_doubt : (areas,) the variance of a share among those, beyond chance, for a unit of one person's.
    shared_doubt : what the classes' misfit adds to that of how variables go together, alike in all areas.
    """

    data: Margins
    places: Places
    draws: Sequence[Mixtures]
    others: np.ndarray
    own_doubt: np.ndarray
    shared_doubt: float

    @classmethod
    def of(cls, data: Margins, draws: Sequence[Residents], own: Concentration, regional_doubt: float) -> Self:
        """From each draw's distribution of a record."""
        places, (areas, *_, members) = draws[0].places, _respondents(data)
        concentration = own.beside(len(areas) / max(1, len(areas.unique())))
        found, each_count = zip(*(_with_respondents(data, each, concentration) for each in draws), strict=True)
        counts = torch.stack(each_count).mean(0).numpy()
        doubt = 1 / (concentration + counts + 1) * (len(places) > 1)
        return cls(data, places, found, (places.sizes * (1 - members)).numpy(), doubt, regional_doubt)

    def expected(self, axes: Sequence[int], part: slice = slice(None)) -> np.ndarray:
        """Some areas' counts in each draw: shape (draws, areas, cells)."""
        shares = torch.stack([each.table(self.places, axes, part) for each in self.draws])
        return (shares * self.places.sizes[part, None]).numpy()

    def tallies(self, axes: Sequence[int], groups: np.ndarray | None) -> Iterator[Tally]:
        """A table's cells in the region or, some at a time, in each of the ``groups`` that the areas are put in."""
        cells = math.prod(each.allowed.size for each in self.places.groups if set(each.axes) & set(axes))
        count, size, misfit = len(self.places), max(1, _AT_ONCE // cells), self._misfit(axes)
        found = in_groups(lambda part: self._tally(axes, part, misfit), count, size, groups)
        if groups is not None and np.array_equal(groups, np.arange(count)):
            return found
        return iter([self._within_zones(next(found), axes, np.zeros(count, dtype=int) if groups is None else groups)])

    def weighted(self, axes: Sequence[int], weights: np.ndarray) -> np.ndarray:
        """Draws of the sum of the areas' counts with these weights."""
        _, draws, noise, *_ = self._tally(axes, slice(None), self._misfit(axes))
        return (weights @ draws + self._misfit(axes)[:, 0] * np.sqrt(weights**2 @ noise)).clip(min=0)

    def _misfit(self, axes: Sequence[int]) -> np.ndarray:
        """Standard normals for each draw and cell, with exactly that mean and variance."""
        found = torch.randn(len(self.draws), 1, math.prod(self.data.shape[axis] for axis in axes)).numpy()
        return (found - found.mean(axis=0)) / (found.std(axis=0) + TINY)

    def _members(self, axes: Sequence[int]) -> np.ndarray:
        """Each area's table of its respondents, shape (areas, cells)."""
        codes, areas = self.data.records.to_numpy()[:, axes], self.data.record_segments
        is_used = (areas >= 0) & ~np.isnan(codes).any(axis=1) & (not self.data.outside)
        found = np.zeros([len(self.places), *(self.data.shape[axis] for axis in axes)])
        np.add.at(found, (areas[is_used], *codes[is_used].astype(int).T), 1)
        return found.reshape(len(found), -1)

    def _on_cells(self, table: zones.Zoned, axes: Sequence[int]) -> list[np.ndarray]:
        """For each zone and cell over the axes: its count in a published table, and the least and most that can be."""
        table, grid = table.over(axes), np.indices([self.data.shape[axis] for axis in axes]).reshape(len(axes), -1)
        return [each[(slice(None), *(grid[axes.index(axis)] for axis in table.axes))] for each in table[2:]]

    def _tally(self, axes: Sequence[int], part: slice, misfit: np.ndarray) -> Tally:
        """Of some areas, with shapes (areas, cells)."""
        draws, sizes, others = self.expected(axes, part), self.places.sizes[part, None].numpy(), self.others[part, None]
        mean, people = draws.mean(axis=0), sizes.clip(min=TINY)
        table = mean.reshape(-1, *(self.data.shape[axis] for axis in axes))
        every = range(1, table.ndim)
        margins = [(table.sum(tuple(set(every) - {at}), keepdims=True) + 0 * table).reshape(mean.shape) for at in every]
        if len(axes) == 2:
            together = pair_noise(*(each / people for each in (mean, *margins)))
        else:
            together = (mean / people * (1 - mean / (np.min(margins, axis=0) + TINY))).clip(min=0)

        high, within, lacking, blur, known = sizes + 0 * mean, sizes, [], 0 * mean, set[int]()
        is_published = False
        for each in zones.published(self.data):
            if each.is_by_area and (shared := set(each.axes) & set(axes)):
                counts, least, most = self._on_cells(zones.Zoned(each.axes, *(own[part] for own in each[1:])), axes)
                high, within = np.minimum(high, most), np.minimum(within, counts)
                if not shared <= known:
                    lacking.append(sizes - least)
                    blur = blur + (most - least) ** 2 / 12 * (mean + 1) / (counts + 1)
                    known |= shared
                if shared == set(axes):
                    is_published, floor = True, least
        is_whole = known == set(axes)
        low = (sizes - np.sum(lacking, axis=0)).clip(min=0) if is_whole else 0 * mean
        if is_published:
            return Tally(mean.clip(floor, high), draws, (high - floor) ** 2 / 12, np.maximum(low, floor), high)
        chance = together if is_whole else (mean / people * (1 - mean / (within + TINY))).clip(min=0)
        noise = others * (1 + others * self.own_doubt[part, None]) * chance + blur
        seen = self._members(axes)[part]  # they bound an interval, as far as the mean allows
        low = np.maximum(low, np.minimum(seen, np.floor(mean + 1e-3)))
        most = np.maximum(seen + sizes - seen.sum(axis=1, keepdims=True), np.ceil(mean - 1e-3))
        high = np.where(blur > 0, high, np.minimum(high, most) * (mean > 1e-20))
        tally = Tally(mean.clip(low, high), draws, noise, np.minimum(low, high), high)
        if is_whole and len(self.data.impossible) and len(draws) > 1:  # they can force other cells
            is_forced = (np.ptp(draws, axis=0) < 1e-6 * sizes) & (blur == 0)
            tally, together = tally.fixed(is_forced, tally.mean.round(4)), together * ~is_forced
        return tally._replace(draws=tally.draws + misfit * others * np.sqrt(self.shared_doubt * together))

    def _within_zones(self, tally: Tally, axes: Sequence[int], groups: np.ndarray) -> Tally:
        """Where the groups are made of whole zones, with what the zones' tables fix."""
        for table in zones.published(self.data):
            of_zones = np.zeros(len(table.counts), dtype=int)
            of_zones[table.zones] = groups
            if not table.is_by_area and set(axes) <= set(table.axes) and np.array_equal(of_zones[table.zones], groups):
                counts, least, most = (zones.summed(each, of_zones).ravel() for each in self._on_cells(table, axes))
                tally = Tally(counts, counts + 0 * tally.draws, (most - least) ** 2 / 12, least, most)
        return tally
