"""One segment's people: its members, who are counted as they are, and crowds that stand for the others."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce

import numpy as np
import torch
from torch import Tensor

from cobayes.inference.aggregates.counts import Tally, pair_noise
from cobayes.inference.aggregates.members import Members
from cobayes.inference.aggregates.population import tilting
from cobayes.inference.aggregates.population.events import Limits, Outcomes
from cobayes.models.core.distributions import tensor
from cobayes.models.families.crowd import weighted_sum, with_means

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
    """Shares are among the people who are not members.

    Attributes
    ----------
    crowds : (draws, people, items)
        Chances.
    shares : (draws, items)
    low, high : (items,)
        The limits of the shares.
    misfit
        What the model's ``misfit`` adds to the variance of a correlation.
    exact : (people, items) and (people,), optional
        Chances and weights that meet the known overlaps. Means then come from these,
        and only the spread from the crowds.
    """

    size: float
    members: Members
    crowds: Tensor
    shares: np.ndarray
    low: np.ndarray
    high: np.ndarray
    misfit: float = 0.0
    exact: tuple[Tensor, np.ndarray] | None = None

    @property
    def others(self) -> float:
        """How many people are not members."""
        return self.size - self.members.size

    @property
    def inflation(self) -> float:
        """The variance of a count, as a multiple of one person's."""
        return self.others + self.others**2 * self.misfit

    @property
    def pooled(self) -> tuple[Tensor, np.ndarray]:
        """The chances and weights over which every mean is taken."""
        everyone = self.crowds.flatten(0, 1)
        return self.exact or (everyone, np.full(len(everyone), 1 / len(everyone)))

    @property
    def mean_shares(self) -> np.ndarray:
        """Over the posterior."""
        if (self.low == self.high).all():
            return self.low
        found = weighted_sum(tensor(self.exact[1]), self.exact[0]).numpy() if self.exact else self.shares.mean(axis=0)
        return found.clip(self.low, self.high)

    @staticmethod
    def _in_people(outcomes: Outcomes, size: float, low: np.ndarray, high: np.ndarray) -> Limits:
        """An outcome's bounds, which are whole numbers where the totals are."""
        least, most = (np.round(size * each, 5) for each in outcomes.bounds(low, high))
        is_whole = np.allclose(size * np.r_[low, high], np.round(size * np.r_[low, high]), 0, 1e-4)
        return (np.floor(least), np.ceil(most)) if is_whole else (least, most)

    def joint(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Each draw's share with both, shape (draws, rows, columns)."""
        return (_columns(self.crowds, rows).mT @ _columns(self.crowds, columns)).numpy().astype(
            float
        ) / self.crowds.shape[1]

    def mean_joint(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The posterior mean of that."""
        everyone, weights = self.pooled
        left, right = _columns(everyone, rows), _columns(everyone, columns)
        if not self.exact:
            return (left.T @ right).numpy() / np.float64(len(left))
        parts = zip(left.split(_PART), right.split(_PART), torch.as_tensor(weights).float().split(_PART), strict=True)
        return reduce(np.add, (((own.T * weight) @ other).numpy().astype(float) for own, other, weight in parts))

    def pairs(self, a: np.ndarray, b: np.ndarray, shares: np.ndarray) -> Tally:
        """How many have both items, where the items have these `mean_shares`."""
        (left, at), (right, other) = (np.unique(side, return_inverse=True) for side in (a, b))
        draws = self.joint(left, right)[:, at, other]
        share = self.mean_joint(left, right)[at, other] if self.exact else draws.mean(axis=0)
        low, high = (self.low[a] + self.low[b] - 1).clip(min=0), np.minimum(self.high[a], self.high[b])
        noise = self.inflation * pair_noise(share, shares[a], shares[b])
        rest = Tally(
            self.others * share, self.others * draws, noise, *(np.round(self.others * each, 5) for each in (low, high))
        )
        return Tally.total([rest, Tally.sure(self.members.both(a, b))])

    def tally(self, outcomes: Outcomes) -> Tally:
        """Of the people who are not members, without any noise."""
        items = outcomes.items
        draws = np.array([outcomes.chances(each[:, items].double().numpy()).mean(axis=0) for each in self.crowds])
        mean = (
            sum(weights @ outcomes.chances(own) for own, weights in self._parts(items))
            if self.exact
            else draws.mean(axis=0)
        )
        low, high = self._in_people(outcomes, self.others, self.low[items], self.high[items])
        return Tally(np.clip(self.others * mean, low, high), self.others * draws, 0 * low, low, high)

    def _parts(self, items: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        everyone, weights = self.pooled
        for start in range(0, len(weights), _PART):
            yield everyone[start : start + _PART, items].double().numpy(), weights[start : start + _PART]

    def patterns(self, items: np.ndarray, shares: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Rows of 0s and 1s for these items, and the share of people with each. A sample can be given other shares."""
        if len(items) <= LISTED_ITEMS:
            halves = (
                (_table(own[:, : len(items) // 2]) * weights, _table(own[:, len(items) // 2 :]))
                for own, weights in self._parts(items)
            )
            table = sum(first @ second.T for first, second in halves)
            return np.array(list(itertools.product([0.0, 1.0], repeat=len(items)))), np.ravel(table)
        everyone, weights = self.pooled
        chances = everyone[torch.multinomial(tensor(weights), SAMPLED, True)[:, None], items]
        chances = chances if shares is None else with_means(chances, tensor(shares))
        return torch.bernoulli(chances).double().numpy(), np.full(SAMPLED, 1 / SAMPLED)

    def members_tally(self, outcomes: Outcomes, a: np.ndarray, b: np.ndarray) -> Tally:
        """Without their rows, the model's patterns stand in for them, reweighted to their pair counts.

        A sample of patterns meets the counts of the pairs at ``a`` and ``b`` among the items, and the sum of all.
        """
        members, items = self.members, outcomes.items
        if members.rows is not None or not members.size:
            rows = members.root if members.rows is None else members.rows
            return Tally.sure(
                outcomes.chances(rows[:, items]).sum(axis=0)
                if len(rows)
                else 0 * outcomes.chances(np.zeros((1, len(items))))[0]
            )
        counts, both = members.counts[items], members.pairs(items, items)
        patterns, weights = self.patterns(items, counts / members.size)
        a, b = np.triu_indices(len(items), 1) if len(items) <= LISTED_ITEMS else (a, b)
        size = patterns.sum(axis=1)
        features = np.c_[np.ones(len(size)), patterns, patterns[:, a] * patterns[:, b], size * (size - 1)]
        wanted = np.r_[members.size, counts, both[a, b], both.sum() - counts.sum()]
        weights = tilting.reweighted(features, members.size * (weights + 1e-6 / len(weights)), wanted)
        values = outcomes.chances(patterns)
        low, high = self._in_people(outcomes, members.size, counts / members.size, counts / members.size)
        mean, noise = (
            (weights @ values).clip(low, high),
            np.square(unexplained_rows(values, features, weights)).sum(axis=0),
        )
        return Tally(mean, mean[None], noise, low, high).fixed(
            (noise < 1e-6) & (len(items) <= LISTED_ITEMS), mean.round(5)
        )


def _columns(chances: Tensor, items: np.ndarray) -> Tensor:
    is_run = len(items) and items[-1] - items[0] == len(items) - 1 and (np.diff(items) == 1).all()
    return chances[..., items[0] : items[-1] + 1] if is_run else chances[..., items]


def _table(chances: np.ndarray) -> np.ndarray:
    """Each person's chance of each pattern, shape (patterns, people)."""
    table = np.ones((1, len(chances)))
    for column in chances.T[::-1]:
        table = np.concatenate([table * (1 - column), table * column])
    return table
