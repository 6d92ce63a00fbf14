"""One crowd that meets the known overlaps exactly, so that every answer does.

Items are independent for a person in a crowd, so no chances make two of them exclusive. Of each known pair, one item
or both are therefore drawn as 0s and 1s, each given those before it. The people are then reweighted to undo the luck
of that draw, and the chances of the other items are moved to their totals and overlaps.
"""

from dataclasses import replace

import numpy as np
import torch
from scipy import special
from torch import Tensor

from cobayes.data.core.overlaps import Overlaps
from cobayes.inference.aggregates.population import tilting
from cobayes.inference.aggregates.population.people import People
from cobayes.models.core.distributions import tensor
from cobayes.models.families.crowd import with_means

_SURE = 1e4
_RARE = 40, 400
"""A rare cell is given to at least this many of the crowd, who then count for less: the more cells, the fewer each."""
_TRIES = 3


def meeting_overlaps(people: People) -> tuple[People, np.ndarray]:
    """The same people with exact crowds, and the positions of any overlaps that those miss."""
    segments, known = people.segments, people.known
    counts = len(known.both) + len(segments) * len(_drawn_items(known, np.zeros(known.b.max() + 1)))
    size = max(2048, int(np.clip(2e10 / counts**2, 2**14, 2**17)) // len(segments))  # for a bounded amount of work
    everyone = len(segments[0].pooled[1])
    members = np.array([each.members.both(known.a, known.b) for each in segments])
    for _ in range(_TRIES):  # a draw can lack some rare pattern that is needed
        rows = torch.randperm(everyone).repeat(-(-size // everyone))[:size]
        found = _Exact(
            torch.stack([each.pooled[0][rows] for each in segments]),
            np.array([each.others for each in segments]),
            np.array([each.others * each.mean_shares for each in segments]),
            np.array([each.low < each.high for each in segments]),
            known._replace(both=known.both - (members * known.covers).sum(axis=0)),
        )
        if not len(found.unmet):
            break
    exact = zip(found.chances, found.weights, strict=True)
    return People([replace(each, exact=own) for each, own in zip(segments, exact, strict=True)], known), found.unmet


def _drawn_items(known: Overlaps, rarity: np.ndarray) -> np.ndarray:
    """Those in several pairs, and the commoner of any pair that stands alone. The rarest come first: they fix most."""
    a, b = np.unique([known.a, known.b], axis=1)
    degrees = np.bincount(np.r_[a, b])
    alone = np.where(rarity[a] < rarity[b], a, b)[(degrees[a] == 1) & (degrees[b] == 1)]
    items = np.r_[np.flatnonzero(degrees > 1), alone]
    return items[np.argsort(-rarity[items], kind="stable")]


class _Exact:
    """From ``chances`` (segments, people, items), the segments' ``sizes`` and their ``totals`` (segments, items).

    Attributes
    ----------
    chances : as they are afterwards.
    weights : (segments, people), summing to 1 in each segment.
    unmet : the positions of any overlaps that it misses.
    """

    def __init__(
        self, chances: Tensor, sizes: np.ndarray, totals: np.ndarray, is_uncertain: np.ndarray, known: Overlaps
    ) -> None:
        segments, people, items = chances.shape
        self._sizes, self._totals, self._known = sizes, totals, known
        self._slack = 1e-4 * is_uncertain * (totals + 1)
        self._segment = np.arange(segments).repeat(people)
        self._in_segment = self._segment[:, None] == np.arange(segments)
        self._weights, self._has = (sizes / people).repeat(people), dict[int, np.ndarray]()
        flat = chances.view(-1, items).numpy()

        drawn = _drawn_items(known, np.abs(totals.sum(axis=0) - sizes.sum() / 2))
        for item in drawn:
            self._draw(item, flat[:, item])
            flat[:, item] = self._has[item]
        self._reweight(drawn)
        for item in np.setdiff1d([known.a, known.b], drawn):
            flat[:, item] = self._given_drawn(item, flat[:, item], 0.0)[0]

        weights = self._weights.reshape(segments, people) + (sizes == 0)[:, None]
        self.chances, self.weights = chances, weights / weights.sum(axis=1, keepdims=True).clip(min=1e-300)
        apart = np.setdiff1d(np.arange(items), [known.a, known.b])
        for own, weights, shares in zip(chances, self.weights, totals / sizes.clip(min=1)[:, None], strict=True):
            own[:, apart] = with_means(own[:, apart], tensor(shares[apart]), tensor(weights))
        self.unmet = self._unmet(flat)

    def _unmet(self, flat: np.ndarray) -> np.ndarray:
        known, weights = self._known, (self.weights * self._sizes[:, None]).ravel()
        columns = {item: flat[:, item].copy() for item in np.union1d(known.a, known.b)}
        is_off = {
            item: (
                ~np.isclose(np.bincount(self._segment, weights * column), self._totals[:, item], 1e-6, 0.05)
                & (self._slack[:, item] == 0)
            ).any()
            for item, column in columns.items()
        }
        both = [
            weights @ (columns[a] * columns[b] * covers[self._segment])
            for a, b, covers in zip(known.a, known.b, known.covers.T, strict=True)
        ]
        return np.flatnonzero(
            ~np.isclose(both, known.both, 1e-6, 0.05)
            | [is_off[a] or is_off[b] for a, b in zip(known.a, known.b, strict=True)]
        )

    def _given_drawn(self, item: int, chances: np.ndarray, slack: float) -> tuple[np.ndarray, list[np.ndarray]]:
        """An item's chances, moved to its overlaps with the items drawn so far; and the people that each concerns."""
        known, totals, is_exact = self._known, self._totals, self._slack == 0
        shares = (totals[:, item] / self._sizes.clip(min=1))[self._segment]
        log_odds = special.logit((0.999 * chances + 0.001 * shares).clip(1e-14, 1 - 1e-14))
        never, always = shares < 1e-13, shares > 1 - 1e-13
        strata, features, counts = list(self._in_segment.T), list(self._in_segment.T), list(totals[:, item])
        for a, b, both, covers in zip(*known[:3], known.covers.T, strict=True):
            if item in (a, b) and (other := a + b - item) in self._has:
                having, lacking = (side & covers[self._segment] for side in (self._has[other], ~self._has[other]))
                own, others = covers @ totals[:, item], covers @ totals[:, other]
                is_sure = is_exact[covers][:, [a, b]].all()
                never |= having & (both < 1e-6) | lacking & (own - both < 1e-6)
                always |= having & (others - both < 1e-6) | lacking & (
                    is_sure and covers @ self._sizes - own - others + both < 1e-6
                )
                strata, features, counts = [*strata, having, lacking], [*features, having], [*counts, both]
        self._weights = self._weights * ~(never & always)
        log_odds = np.where(never, -_SURE, np.where(always, _SURE, log_odds))
        given_way = np.pad(self._slack[:, item], (0, len(counts) - len(totals))) + slack * (np.array(counts) + 1)
        return tilting.shifted(np.array(features).T, self._weights, log_odds, np.array(counts), given_way), strata

    def _draw(self, item: int, chances: np.ndarray) -> None:
        chances, strata = self._given_drawn(item, chances, 1e-3)
        boosts, enough = np.ones((2, len(chances))), np.clip(len(chances) / 8 / self._known.covers.sum(), *_RARE)
        for boost, own in zip(boosts, (chances, 1 - chances), strict=True):
            for rows in strata:
                wanted, expected = min(enough, rows.sum() / 16), own @ rows
                if 1e-9 < expected < wanted:
                    boost[rows] = np.maximum(boost[rows], wanted / expected)
        odds = chances * boosts[0]
        proposed = odds / (odds + (1 - chances) * boosts[1])
        has = self._has[item] = torch.rand(len(chances), dtype=torch.float64).numpy() < proposed
        self._weights = self._weights * np.where(has, chances, 1 - chances) / np.where(has, proposed, 1 - proposed)

    def _reweight(self, drawn: np.ndarray) -> None:
        known = self._known.where(np.isin(self._known.a, drawn) & np.isin(self._known.b, drawn))
        keys = np.c_[self._segment[:, None].view(np.uint8), np.packbits([self._has[item] for item in drawn], axis=0).T]
        _, rows, same = np.unique(np.ascontiguousarray(keys).view(f"V{keys.shape[1]}").ravel(), True, True)
        has, inside = {item: self._has[item][rows] for item in drawn}, self._in_segment[rows].T
        features = [
            *inside,
            *(column for item in drawn for column in inside & has[item]),
            *(
                has[a] & has[b] & covers[self._segment[rows]]
                for a, b, covers in zip(known.a, known.b, known.covers.T, strict=True)
            ),
        ]
        counts = np.r_[self._sizes, self._totals[:, drawn].T.ravel(), known.both]
        slack = np.r_[0 * self._sizes, self._slack[:, drawn].T.ravel(), 0 * known.both]
        before = np.bincount(same, self._weights)
        after = tilting.reweighted(np.array(features).T, before, counts, slack)
        self._weights = self._weights * (after / before.clip(min=1e-300))[same]
