"""What is known of small areas, as tensors. Data without areas is one area."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from cobayes.data import Margins
from cobayes.data.core.areas import zones
from cobayes.data.core.counts.constraints import Group
from cobayes.data.core.features import encode_features
from cobayes.models.core.distributions import tensor
from cobayes.models.core.view import built_once
from cobayes.models.distributions.areas import principal_components
from cobayes.models.distributions.raking import margins_of

TINY = 1e-100
_LEAST_DISPERSION = 0.1
"""Of log odds. Areas whose margins are all alike may still differ in an outcome."""
_SHRINKING = 50
"""A small area's margins are mostly chance, so as covariates they get so many of the region's people."""
_HALVINGS = 3
"""A record of no known area is from one of the kinds of area that so many cuts along their margins give."""


class Margin(NamedTuple):
    """Some sums of the cells of one group of variables.

    Attributes
    ----------
    design : (cells, sums) which cells each has.
    target : (areas or zones, sums) their shares.
    zones : (areas,) and ``parts``, each area's share of its zone, unless the target is by area.
    """

    group: int
    design: Tensor
    target: Tensor
    zones: Tensor | None = None
    parts: Any = None

    def _reached(self, shares: Tensor) -> Tensor:
        reached = shares @ self.design
        return (
            reached
            if self.zones is None
            else torch.zeros_like(self.target).index_add(0, self.zones, self.parts * reached)
        )

    def ratios(self, shares: Tensor) -> Tensor:
        """By what the areas' ``shares`` of the cells are multiplied to meet it."""
        ratios = (self.target / (self._reached(shares) + TINY)) @ self.design.T
        if self.zones is None:
            return ratios
        ratios = ratios[self.zones].where((self.parts > 0) & (shares > 0), 1.0)
        return ratios / (ratios * shares).sum(1, keepdim=True)

    def missed(self, shares: Tensor) -> Tensor:
        """For each area, the largest gap in its zone."""
        gaps = (self._reached(shares) - self.target).abs().amax(1).nan_to_num(1.0)
        return gaps if self.zones is None else gaps[self.zones] * (self.parts[:, 0] > 0)


class Places:
    """A *free* level is one of a variable that has no margin by area. The kinds of area follow the areas, as more rows.

    Attributes
    ----------
    sizes : (areas,)
    by_area, by_zone : list of Margin
    is_open : for each group of variables, (rows, cells) 1 where it can be filled.
    free, owners : (free levels,) their places among all levels, and their variables' among the free ones.
    levels : for each group, (cells, all levels) 1 for each cell's.
    covariates : (areas, D) principal components of the margins, and of any features.
    dispersion : how far the log odds of the levels that have margins differ between areas, beyond chance.
    kinds : (kinds, areas) each area's share of a kind's people; and ``kind_shares``, each kind's of all.
    kind_rows : (kinds,)
    """

    def __init__(self, data: Margins) -> None:
        self.groups, tables, sizes = margins_of(data).groups, zones.published(data), zones.area_sizes(data)
        local = [each for each in tables if each.is_by_area]
        first, self.sizes = np.cumsum([0, *data.shape]), tensor(sizes)
        owners = np.repeat(np.arange(len(data.shape)), data.shape)
        free = np.flatnonzero(~np.isin(owners, [axis for each in local for axis in each.axes]))
        self.free, self.owners = torch.tensor(free), torch.tensor(np.unique(owners[free], return_inverse=True)[1])
        self.levels = [
            tensor((self.grid(group)[..., None] + first[list(group.axes), None, None] == np.arange(first[-1])).sum(0))
            for group in self.groups
        ]

        # Roots give all shares about the same noise.
        roots = np.sqrt(
            np.hstack(
                [
                    _shares(each.counts + _SHRINKING * _shares(each.counts.sum(0)[None]).reshape(each.counts[0].shape))
                    for each in local
                ]
            )
        )
        by_margins = principal_components(roots)
        features = encode_features(data.area_features, len(sizes))
        self.covariates = tensor(np.hstack([by_margins, principal_components(features, standardises=True)]))
        one_way = [each.counts for each in local if len(each.axes) == 1]
        self.dispersion = max(_LEAST_DISPERSION, float(np.mean(list(map(_dispersion, one_way)))))
        kinds = _kinds(by_margins, sizes) * sizes
        self.kinds, self.kind_shares = tensor(_shares(kinds)), tensor(kinds.sum(axis=1) / sizes.sum())
        self.kind_rows = len(sizes) + torch.arange(len(kinds))

        needed = [each for each in tables if not any(set(each.axes) < set(other.axes) for other in local)]
        self.by_area = [self._margin(each, sizes) for each in needed if each.is_by_area]
        self.by_zone = [self._margin(each, sizes) for each in needed if not each.is_by_area]
        self.is_open = []
        for group in self.groups:
            own = tensor(1.0 * zones.open_cells(data, group.axes, group.allowed).reshape(len(sizes), -1))
            self.is_open.append(self.with_kinds(own).sign())

    @staticmethod
    def grid(group: Group) -> np.ndarray:
        """The levels of each cell, shape (variables, cells)."""
        return np.indices(group.allowed.shape).reshape(len(group.axes), -1)

    def _margin(self, table: zones.Zoned, sizes: np.ndarray) -> Margin:
        at, group = next((at, each) for at, each in enumerate(self.groups) if table.axes[0] in each.axes)
        own = np.ravel_multi_index(tuple(self.grid(group)[np.isin(group.axes, table.axes)]), table.counts.shape[1:])
        design, target = tensor(np.eye(table.counts[0].size)[own]), tensor(_shares(table.counts))
        if table.is_by_area:
            return Margin(at, design, self.with_kinds(target))
        parts = sizes / zones.summed(sizes, table.zones)[table.zones].clip(min=TINY)
        return Margin(at, design, target, torch.tensor(table.zones), tensor(parts[:, None]))

    def with_kinds(self, by_area: Tensor) -> Tensor:
        """With a further row for each kind: the mean of its areas."""
        return torch.cat([by_area, self.kinds @ by_area])

    def __len__(self) -> int:
        return len(self.sizes)


@built_once
def places_of(data: Margins) -> Places:
    """The areas, with the tables that they must meet."""
    return Places(data)


def _shares(counts: np.ndarray) -> np.ndarray:
    """Of each row's cells. An empty row has those of all."""
    counts = counts.reshape(len(counts), -1)
    counts = np.where(counts.any(axis=1, keepdims=True), counts, counts.sum(axis=0))
    return counts / counts.sum(axis=1, keepdims=True)


def _dispersion(counts: np.ndarray) -> float:
    """Of one variable, from the variance of its shares, by the delta method."""
    sizes, shares = counts.sum(axis=1), counts.sum(axis=0) / counts.sum()
    by_chance = np.diag(shares) - np.outer(shares, shares)
    excess = sizes @ np.square(_shares(counts) - shares).sum(axis=1) - np.count_nonzero(sizes) * by_chance.trace()
    return float(np.sqrt(max(0.0, excess) / sizes.sum() / (np.square(by_chance).sum() + TINY)))


def _kinds(points: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Shape (kinds, areas). Each cut is at a part's mean, across the direction in which it varies most."""
    parts = [sizes > 0]
    for _ in range(_HALVINGS if points.size else 0):
        places = [points[:, points[own].var(axis=0).argmax()] for own in parts]
        above = [each > np.average(each[own], weights=sizes[own]) for each, own in zip(places, parts, strict=True)]
        halves = [own & side for own, each in zip(parts, above, strict=True) for side in (each, ~each)]
        parts = [own for own in halves if own.any()]
    return np.array(parts)
