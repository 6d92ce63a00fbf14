"""Classes that meet the known overlaps exactly, so that every answer does.

Items are independent within a class, so no chances make two of them exclusive. Of each known pair, one item
or both are therefore drawn as 0s and 1s, each given those before it. The people are then reweighted to undo the luck
of that draw, and the chances of the other items are moved to their totals and overlaps.
"""

from dataclasses import replace

import numpy as np
import torch
from scipy import special

from cobayes.data.core.counts.overlaps import Overlaps
from cobayes.inference.aggregates.population import tilting
from cobayes.inference.aggregates.population.people import People
from cobayes.models.core.distributions import tensor
from cobayes.models.distributions.classes import Classes
from cobayes.models.distributions.items import ItemClasses

_SURE = 1e4
_RARE = 40, 400
"""A rare cell is given to at least this many classes, who then count for less: the more cells, the fewer each."""
_TRIES = 3


def meeting_overlaps(people: People) -> tuple[People, np.ndarray]:
    """The same people with means that meet the known overlaps, and the positions of any that they miss."""
    segments, known = people.segments, people.known
    counts = len(known.both) + len(segments) * len(_drawn_items(known, np.zeros(known.b.max() + 1)))
    size = max(2048, int(np.clip(2e10 / counts**2, 2**14, 2**17)) // len(segments))  # for a bounded amount of work
    items, places = np.unique([known.a, known.b], return_inverse=True)
    members = np.array([each.members_with(items, items)[tuple(places.reshape(2, -1))] for each in segments])
    sizes = np.array([each.stratum.others for each in segments])
    for _ in range(_TRIES):  # a draw can lack some rare pattern that is needed
        found = _Exact(
            [_copied(each.stratum.mean, size) for each in segments],
            sizes,
            sizes[:, None] * np.array([each.among_others(each.totals.mean) for each in segments]),
            np.array([each.least < each.most for each in segments]),
            known._replace(both=known.both - (members * known.covers).sum(axis=0)),
        )
        if not len(found.unmet):
            break
    means = zip(segments, found.classes, strict=True)
    return People([replace(each, stratum=replace(each.stratum, mean=mean)) for each, mean in means], known), found.unmet


def _copied(classes: Classes, size: int) -> ItemClasses:
    """About so many classes of like weight, by systematic resampling. Copies of a large class share its own weight."""
    ends = (classes.weights.cumsum(0) * size + torch.rand(())).floor().long()
    copies = ends.diff(prepend=ends.new_zeros(1))
    rows = torch.repeat_interleave(copies)
    weights = torch.where(classes.weights * size >= 1, classes.weights / copies, 1 / size)[rows]
    return ItemClasses(weights / weights.sum(), classes.chances[rows])


def _drawn_items(known: Overlaps, rarity: np.ndarray) -> np.ndarray:
    """Those in several pairs, and the commoner of any pair that stands alone. The rarest come first: they fix most."""
    a, b = np.unique([known.a, known.b], axis=1)
    degrees = np.bincount(np.r_[a, b])
    alone = np.where(rarity[a] < rarity[b], a, b)[(degrees[a] == 1) & (degrees[b] == 1)]
    items = np.r_[np.flatnonzero(degrees > 1), alone]
    return items[np.argsort(-rarity[items], kind="stable")]


class _Exact:
    """From each segment's ``classes``, the segments' ``sizes`` and their ``totals`` (segments, items).

    Attributes
    ----------
    classes : as they are afterwards.
    unmet : the positions of any overlaps that they miss.
    """

    def __init__(
        self,
        classes: list[ItemClasses],
        sizes: np.ndarray,
        totals: np.ndarray,
        is_uncertain: np.ndarray,
        known: Overlaps,
    ) -> None:
        self._sizes, self._totals, self._known = sizes, totals, known
        self._slack = 1e-4 * is_uncertain * (totals + 1)
        self._segment = np.arange(len(classes)).repeat([len(each.weights) for each in classes])
        self._in_segment = self._segment[:, None] == np.arange(len(classes))
        self._weights = sizes[self._segment] * np.concatenate([each.weights for each in classes])
        self._has = dict[int, np.ndarray]()
        flat = np.concatenate([each.chances for each in classes])

        drawn = _drawn_items(known, np.abs(totals.sum(axis=0) - sizes.sum() / 2))
        for item in drawn:
            self._draw(item, flat[:, item])
            flat[:, item] = self._has[item]
        self._reweight(drawn)
        for item in np.setdiff1d([known.a, known.b], drawn):
            flat[:, item] = self._given_drawn(item, flat[:, item], 0.0)[0]

        self.classes = []
        apart = np.setdiff1d(np.arange(flat.shape[1]), [known.a, known.b])
        for rows, size, own in zip(self._in_segment.T, sizes, totals, strict=True):
            weights = self._weights[rows] + (size == 0)
            weights, chances = tensor(weights / max(1e-300, weights.sum())), torch.as_tensor(flat[rows])
            shares = tensor(own[apart] / max(1, size))
            chances[:, apart] = ItemClasses(weights, chances[:, apart]).with_shares(shares).chances
            self.classes.append(ItemClasses(weights, chances))
        self.unmet = self._unmet(flat)

    def _unmet(self, flat: np.ndarray) -> np.ndarray:
        known = self._known
        weights = self._sizes[self._segment] * np.concatenate([each.weights for each in self.classes])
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
