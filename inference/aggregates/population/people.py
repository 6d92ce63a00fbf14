"""Some segments together: their counts, with the known overlaps met."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from cobayes.data.core.errors import require_memory
from cobayes.data.core.overlaps import Overlaps
from cobayes.inference.aggregates.counts import Tally
from cobayes.inference.aggregates.population.events import Event, Events, Outcomes
from cobayes.inference.aggregates.population.segment import LISTED_ITEMS, SAMPLED, Segment, unexplained_rows

_ROWS = 256


@dataclass(eq=False)
class People:
    """The ``segments``, and the overlaps that are ``known`` among all of them or within one."""

    segments: list[Segment]
    known: Overlaps

    def within(self, at: int) -> "People":
        """One of the segments."""
        known = self.known.where(self.known.covers[at] & (self.known.covers.sum(axis=0) == 1))
        return People([self.segments[at]], known._replace(covers=known.covers[[at]]))

    @property
    def size(self) -> float:
        """How many people there are."""
        return sum(each.size for each in self.segments)

    @cached_property
    def _shares(self) -> list[np.ndarray]:
        return [each.mean_shares for each in self.segments]

    def _totals_at(self, shares: list[np.ndarray]) -> list[np.ndarray]:
        return [
            (each.members.counts + each.others * own).round(6) for each, own in zip(self.segments, shares, strict=True)
        ]

    @cached_property
    def totals(self) -> Tally:
        """Of each item."""
        mean, draws, low, high = (
            np.sum(self._totals_at(shares), axis=0)
            for shares in (
                self._shares,
                *([getattr(each, name) for each in self.segments] for name in ("shares", "low", "high")),
            )
        )
        return Tally(mean, draws, 0 * mean, low, high)

    def bounds(self, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The Frechet bounds of pairs, summed over the segments."""
        lows, highs = (self._totals_at([getattr(each, name) for each in self.segments]) for name in ("low", "high"))
        least = [(low[a] + low[b] - each.size).clip(min=0) for each, low in zip(self.segments, lows, strict=True)]
        return np.sum(least, axis=0), np.sum([np.minimum(high[a], high[b]) for high in highs], axis=0)

    def means(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """How many have both, for these items by those."""
        return np.sum(
            [
                each.others * each.mean_joint(rows, columns) + each.members.pairs(rows, columns)
                for each in self.segments
            ],
            axis=0,
        )

    def _with_known(self, tally: Tally, a: np.ndarray, b: np.ndarray, covers: np.ndarray) -> Tally:
        known = self.known.where((self.known.covers == covers[:, None]).all(axis=0))
        if not len(known.a):
            return tally
        keys, asked = (known.a << 32) + known.b, (np.minimum(a, b) << 32) + np.maximum(a, b)
        at = np.searchsorted(keys, asked).clip(max=len(keys) - 1)
        return tally.fixed(keys[at] == asked, known.both[at])

    def pairs(self, a: np.ndarray, b: np.ndarray) -> Tally:
        """How many have both, for a list of pairs."""
        found: list[Tally] = []
        for each, shares, own in zip(self.segments, self._shares, np.eye(len(self.segments), dtype=bool), strict=True):
            tally = each.pairs(a, b, shares)
            found = [Tally.total([*found, self._with_known(tally.centred() if each.exact else tally, a, b, own)])]
        tally, groups = found[0], self._groups
        for group in np.unique(groups[a][(groups[a] == groups[b]) & (groups[a] >= 0)]):
            rows = np.flatnonzero((groups[a] == group) & (groups[b] == group))
            events = [
                Event(frozenset(pair), frozenset()) for pair in zip(a[rows].tolist(), b[rows].tolist(), strict=True)
            ]
            for whole, part in zip(tally, self.tally(Events(events)), strict=True):
                whole[..., rows] = part
        return self._with_known(tally, a, b, own | True)

    @cached_property
    def _groups(self) -> np.ndarray:
        """Numbers each set of a few items that known overlaps connect, since any of those can bear on the others."""
        count = len(self.segments[0].low)
        graph = sparse.coo_array((np.ones(len(self.known.a)), (self.known.a, self.known.b)), shape=(count, count))
        groups = csgraph.connected_components(graph, directed=False)[1]
        sizes = np.bincount(groups)[groups]
        return np.where((sizes > 2) & (sizes <= LISTED_ITEMS), groups, -1)

    def parts(self, a: np.ndarray, b: np.ndarray) -> Iterator[np.ndarray]:
        """The positions in a list of pairs, in parts whose draws fit in memory."""
        rows, row_of = np.unique(a, return_inverse=True)
        size = max(1, min(_ROWS, 2**22 // len(self.segments[0].crowds) // len(np.unique(b))))
        order = np.argsort(row_of, kind="stable")
        yield from np.split(order, np.searchsorted(row_of[order], np.arange(size, len(rows), size)))

    def tally(self, outcomes: Outcomes) -> Tally:
        """How many people each outcome is true of.

        Chance adds the part of an outcome's variance that the totals and the known overlaps leave unexplained. The
        same regression takes out of the draws what the crowds miss those overlaps by.
        """
        items, group = outcomes.items, self._groups[outcomes.items]
        items = np.flatnonzero(self._groups == group[0]) if (group == group.max(initial=0)).all() else items
        require_memory(
            32.0 * (SAMPLED + len(items)) * len(items), f"A count over {len(items):,} items", "Name fewer items"
        )
        known = self.known.where(np.isin(self.known.a, items) & np.isin(self.known.b, items))
        a, b = np.searchsorted(items, known.a), np.searchsorted(items, known.b)
        rest, rows, missed = Tally.total([each.tally(outcomes) for each in self.segments]), [], -known.both
        for each, covers in zip(self.segments, known.covers, strict=True):
            patterns, weights = each.patterns(items)
            values = np.c_[
                outcomes.chances(patterns[:, np.isin(items, outcomes.items)]), patterns[:, a] * patterns[:, b] * covers
            ]
            rows.append(np.linalg.qr(unexplained_rows(values, patterns, each.inflation * weights), "r"))
            if len(a):
                missed = missed + covers * each.pairs(known.a, known.b, each.mean_shares).draws
        values, overlaps = np.split(np.vstack(rows), [len(rest.mean)], axis=1)
        slopes = np.linalg.lstsq(overlaps * (np.square(overlaps).sum(axis=0) > 1e-7), values, rcond=1e-10)[0]
        noise = np.square(values - overlaps @ slopes).sum(axis=0)

        rest = rest._replace(draws=rest.draws - missed @ slopes, noise=noise)
        rest = rest.centred() if self.segments[0].exact else rest
        if len(items) > LISTED_ITEMS:  # a sample misses what is rare, which the distance to a bound shows
            others, room = (
                sum(each.others for each in self.segments),
                np.minimum(rest.mean - rest.low, rest.high - rest.mean),
            )
            rest = rest._replace(noise=np.maximum(noise, np.minimum(2 * room, 4 * others / SAMPLED)))
        elif (self.totals.low == self.totals.high)[items].all():
            rest = rest.fixed(noise < 1e-7, rest.mean.round(4))
        return Tally.total([rest, *(each.members_tally(outcomes, a, b) for each in self.segments)])
