"""Counting a stratum's people by their items."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any

import numpy as np
import torch

from cobayes.inference.aggregates.counts import Tally, pair_noise
from cobayes.inference.aggregates.population.events import Limits, Outcomes
from cobayes.inference.aggregates.population.stratum import Stratum

LISTED_ITEMS = 10
"""Up to this many items, every pattern of them is listed. Beyond it, `SAMPLED` people are drawn."""
SAMPLED = 8192
_PART = 4096


def unexplained_rows(values: np.ndarray, known: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """What is left of weighted people's values after a regression on what is known of them, times root weights."""
    roots = np.sqrt(weights)[:, None]
    values, known = roots * values, roots * np.c_[np.ones(len(known)), known]
    return values - known @ np.linalg.lstsq(known, values, rcond=1e-12)[0]


@dataclass(eq=False)
class Segment:
    """A ``stratum``, with the least and the most that each item's total can be."""

    stratum: Stratum
    least: np.ndarray
    most: np.ndarray

    @cached_property
    def _member_counts(self) -> np.ndarray:
        return self.stratum.members.sum(axis=0)

    @cached_property
    def totals(self) -> Tally:
        """Of each item."""
        stratum, is_uncertain = self.stratum, self.least < self.most
        mean = self._member_counts + stratum.others * stratum.mean.cell_shares().numpy()
        mean = mean.clip(self.least, self.most)
        draws = stratum.around(mean, stratum.draws.cell_shares().numpy(), True) if is_uncertain.any() else mean[None]
        return Tally(mean, draws.clip(self.least, self.most), 0 * mean, self.least, self.most)

    def among_others(self, totals: np.ndarray) -> np.ndarray:
        """These totals as shares of the people who are not members."""
        return ((totals - self._member_counts) / max(1, self.stratum.others)).clip(0, 1)

    def members_with(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """How many members have both, for these items by those."""
        return _columns(self.stratum.members, rows).T @ _columns(self.stratum.members, columns)

    def shares_with(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The mean share of the others who have both."""
        mean = self.stratum.mean
        tensors = _columns(mean.chances, rows), _columns(mean.chances, columns), mean.weights.float()
        parts = zip(*(each.split(_PART) for each in tensors), strict=True)
        return reduce(np.add, (((left.T * weights) @ right).numpy().astype(float) for left, right, weights in parts))

    def pairs(self, a: np.ndarray, b: np.ndarray) -> Tally:
        """How many have both, for a list of pairs."""
        stratum, others = self.stratum, self.stratum.others
        (left, at), (right, other) = (np.unique(side, return_inverse=True) for side in (a, b))
        share, members = self.shares_with(left, right)[at, other], self.members_with(left, right)[at, other]
        weighted = _columns(stratum.draws.chances, left) * stratum.draws.weights.float().unsqueeze(-1)
        draws = (weighted.mT @ _columns(stratum.draws.chances, right)).numpy()[:, at, other].astype(float)

        shares, least, most = (self.among_others(each) for each in (self.totals.mean, self.least, self.most))
        low = np.round(others * (least[a] + least[b] - 1).clip(min=0), 5)
        high = np.round(others * np.minimum(most[a], most[b]), 5)
        variance = pair_noise(share, shares[a], shares[b])
        noise = stratum.inflation * variance + stratum.added(np.c_[a, b], variance)
        mean, is_uncertain = members + (others * share).clip(low, high), self.least < self.most
        draws = stratum.around(mean, draws, is_uncertain[a] | is_uncertain[b])
        return Tally(mean, draws, noise, members + low, members + high)

    def tally(self, outcomes: Outcomes) -> Tally:
        """Without any noise."""
        stratum, items = self.stratum, outcomes.items
        each_draw = zip(stratum.draws.weights.numpy(), stratum.draws.chances[..., items].double().numpy(), strict=True)
        draws = np.array([weights @ outcomes.chances(chances) for weights, chances in each_draw])
        share = sum(weights @ outcomes.chances(chances) for chances, weights in self._parts(items))
        members = outcomes.chances(stratum.members[:, items]).sum(axis=0) if len(stratum.members) else 0
        low, high = self._bounds(outcomes)
        mean = members + np.clip(stratum.others * share, low, high)
        draws = stratum.around(mean, draws, bool((self.least < self.most)[items].any()))
        return Tally(mean, draws, 0 * low, members + low, members + high)

    def _bounds(self, outcomes: Outcomes) -> Limits:
        """Among the others. They are whole numbers where the totals are."""
        others = self.stratum.others
        low, high = (self.among_others(each)[outcomes.items] for each in (self.least, self.most))
        least, most = (np.round(others * each, 5) for each in outcomes.bounds(low, high))
        is_whole = np.allclose(others * np.r_[low, high], np.round(others * np.r_[low, high]), 0, 1e-4)
        return (np.floor(least), np.ceil(most)) if is_whole else (least, most)

    def _parts(self, items: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        mean = self.stratum.mean
        for chances, weights in zip(mean.chances.split(_PART), mean.weights.split(_PART), strict=True):
            yield chances[:, items].double().numpy(), weights.numpy()

    def patterns(self, items: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Rows of 0s and 1s for these items, and the share of the others with each."""
        if len(items) <= LISTED_ITEMS:
            half = len(items) // 2
            table = sum(
                (_table(own[:, :half]) * weights) @ _table(own[:, half:]).T for own, weights in self._parts(items)
            )
            return every_pattern(len(items)), np.ravel(table)
        mean = self.stratum.mean
        chances = mean.chances[torch.multinomial(mean.weights, SAMPLED, True)[:, None], items]
        return torch.bernoulli(chances).double().numpy(), np.full(SAMPLED, 1 / SAMPLED)


def every_pattern(items: int) -> np.ndarray:
    """Of 0s and 1s."""
    return np.array(list(itertools.product([0.0, 1.0], repeat=items)))


def _columns(chances: Any, items: np.ndarray) -> Any:
    is_run = len(items) and items[-1] - items[0] == len(items) - 1 and (np.diff(items) == 1).all()
    return chances[..., items[0] : items[-1] + 1] if is_run else chances[..., items]


def _table(chances: np.ndarray) -> np.ndarray:
    """Each person's chance of each pattern, shape (patterns, people)."""
    table = np.ones((1, len(chances)))
    for column in chances.T[::-1]:
        table = np.concatenate([table * (1 - column), table * column])
    return table
