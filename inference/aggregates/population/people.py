"""Some segments together: their counts, with the known overlaps met."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import optimize, sparse
from scipy.sparse import csgraph

from cobayes.data.core.counts.overlaps import Overlaps
from cobayes.data.core.errors import require_memory
from cobayes.inference.aggregates.counts import Tally
from cobayes.inference.aggregates.population.events import Event, Events, Outcomes
from cobayes.inference.aggregates.population.segment import (
    LISTED_ITEMS,
    SAMPLED,
    Segment,
    every_pattern,
    unexplained_rows,
)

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
        return sum(each.stratum.size for each in self.segments)

    @cached_property
    def totals(self) -> Tally:
        """Of each item."""
        return Tally.total([each.totals for each in self.segments])

    def bounds(self, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The Frechet bounds of pairs, summed over the segments."""
        lows = [(each.least[a] + each.least[b] - each.stratum.size).clip(min=0) for each in self.segments]
        highs = [np.minimum(each.most[a], each.most[b]) for each in self.segments]
        return np.sum(lows, axis=0), np.sum(highs, axis=0)

    def means(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """How many have both, for these items by those."""
        found = np.zeros((len(rows), len(columns)))
        for each in self.segments:
            found += each.stratum.others * each.shares_with(rows, columns) + each.members_with(rows, columns)
        return found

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
        for each, own in zip(self.segments, np.eye(len(self.segments), dtype=bool), strict=True):
            found = [Tally.total([*found, self._with_known(each.pairs(a, b), a, b, own)])]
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
        count = len(self.segments[0].least)
        graph = sparse.coo_array((np.ones(len(self.known.a)), (self.known.a, self.known.b)), shape=(count, count))
        groups = csgraph.connected_components(graph, directed=False)[1]
        sizes = np.bincount(groups)[groups]
        return np.where((sizes > 2) & (sizes <= LISTED_ITEMS), groups, -1)

    def parts(self, a: np.ndarray, b: np.ndarray) -> Iterator[np.ndarray]:
        """The positions in a list of pairs, in parts whose draws fit in memory."""
        rows, row_of = np.unique(a, return_inverse=True)
        size = max(1, min(_ROWS, 2**22 // len(self.segments[0].stratum.draws.weights) // len(np.unique(b))))
        order = np.argsort(row_of, kind="stable")
        yield from np.split(order, np.searchsorted(row_of[order], np.arange(size, len(rows), size)))

    def tally(self, outcomes: Outcomes) -> Tally:
        """How many people each outcome is true of.

        Chance adds the part of an outcome's variance that the totals and the known overlaps leave unexplained. The
        same regression takes out of the draws what they miss those overlaps by.
        """
        items, group = outcomes.items, self._groups[outcomes.items]
        items = np.flatnonzero(self._groups == group[0]) if (group == group.max(initial=0)).all() else items
        require_memory(
            32.0 * (SAMPLED + len(items)) * len(items), f"A count over {len(items):,} items", "Name fewer items"
        )
        known = self.known.where(np.isin(self.known.a, items) & np.isin(self.known.b, items))
        a, b = np.searchsorted(items, known.a), np.searchsorted(items, known.b)
        tally, rows = Tally.total([each.tally(outcomes) for each in self.segments]), []
        missed, added = -known.both, np.zeros(len(tally.mean))
        for each, covers in zip(self.segments, known.covers, strict=True):
            patterns, weights = each.patterns(items)
            own = outcomes.chances(patterns[:, np.isin(items, outcomes.items)])
            left = unexplained_rows(np.c_[own, patterns[:, a] * patterns[:, b] * covers], patterns, weights)
            variance = np.square(left[:, : own.shape[1]]).sum(axis=0)
            added += each.stratum.added(outcomes.items[None], variance * (variance > 1e-20))
            rows.append(np.linalg.qr(left, "r") * each.stratum.inflation**0.5)
            if len(a):
                missed = missed + covers * each.pairs(known.a, known.b).draws
        values, overlaps = np.split(np.vstack(rows), [len(tally.mean)], axis=1)
        slopes = np.linalg.lstsq(overlaps * (np.square(overlaps).sum(axis=0) > 1e-7), values, rcond=1e-10)[0]
        before, noise = np.square(values).sum(axis=0), np.square(values - overlaps @ slopes).sum(axis=0)
        noise += added * np.divide(noise, before, out=np.ones_like(noise), where=before > 0)

        tally = tally._replace(draws=tally.draws - missed @ slopes, noise=noise)
        if len(items) > LISTED_ITEMS:  # a sample misses what is rare, which the distance to a bound shows
            inflation = sum(each.stratum.inflation for each in self.segments)
            room = np.minimum(tally.mean - tally.low, tally.high - tally.mean) / self.size
            return tally._replace(noise=np.maximum(noise, inflation * np.minimum(room, 2 / SAMPLED)))
        if len(a):
            low, high = self._implied_bounds(outcomes, items, known)
            tally = tally._replace(low=np.maximum(tally.low, low), high=np.minimum(tally.high, high))
        is_exact = (self.totals.low == self.totals.high)[items].all()
        return tally.fixed(is_exact & (noise < 1e-7), tally.mean.round(4))

    def _implied_bounds(self, outcomes: Outcomes, items: np.ndarray, known: Overlaps) -> np.ndarray:
        """The least and the most of each outcome in any population with these totals and overlaps."""
        known, patterns = known.where(np.asarray(known.covers.all(axis=0))), every_pattern(len(items))
        a, b = np.searchsorted(items, known.a), np.searchsorted(items, known.b)
        counts = optimize.LinearConstraint(
            np.c_[np.ones(len(patterns)), patterns, patterns[:, a] * patterns[:, b]].T,
            np.r_[self.size, self.totals.low[items], known.both],
            np.r_[self.size, self.totals.high[items], known.both],
        )

        def extreme(values: np.ndarray, sign: int) -> float:
            solved = optimize.milp(sign * values, constraints=counts)
            return sign * (np.floor(solved.fun + 1e-4) if solved.success else -np.inf)

        by_pattern = outcomes.chances(patterns[:, np.isin(items, outcomes.items)])
        return np.array([[extreme(values, sign) for values in by_pattern.T] for sign in (1, -1)])
