"""Rates and the gaps between them, from the counts of a table whose last variable they are of."""

from typing import NamedTuple, Self

import numpy as np
from scipy import special

from cobayes.inference.aggregates.counts import Tally


class Rates(NamedTuple):
    """Each rate times ``people``, the mean number that it is a share of. Shapes end in (groups, levels)."""

    tally: Tally
    people: np.ndarray

    @classmethod
    def of(cls, table: Tally, levels: int, among: np.ndarray | None, are_known: bool) -> Self:
        """Among some of the levels, or all. ``are_known`` says whether the groups' sizes are."""
        whole = Tally(*(each.reshape(*each.shape[:-1], -1, levels) for each in table))
        parts = whole if among is None else Tally(*(each[..., among] for each in whole))
        totals = Tally(*(each.sum(axis=-1, keepdims=True) for each in parts))
        people = totals.mean + 0 * parts.mean
        if are_known and parts.mean.shape == whole.mean.shape:
            return cls(parts, people)

        rate, others = _ratio(parts.mean, people), Tally(*(a - b for a, b in zip(totals, parts, strict=True)))
        draws = np.where(totals.draws > 1e-9, _ratio(parts.draws, totals.draws), rate)
        # By the delta method. Within a group of known size, the part and the rest are correlated as a multinomial's.
        size = whole.mean.sum(axis=-1, keepdims=True)
        correlation = are_known * np.sqrt(_ratio(parts.mean * others.mean, (size - parts.mean) * (size - others.mean)))
        noise = _opposed((1 - rate) ** 2 * parts.noise, rate**2 * others.noise, correlation)
        low = np.minimum(rate, _ratio(parts.low, parts.low + others.high))
        high = np.maximum(rate, _ratio(parts.high, parts.high + others.low))
        return cls(Tally(parts.mean, people * draws, noise, people * low, people * high), people)

    def gaps(self, groups: int) -> Self:
        """Between each two of every so many groups, the first less the second."""
        *counts, people = (
            each.reshape(*each.shape[:-2], -1, groups, each.shape[-1]) for each in (*self.tally, self.people)
        )
        mean, draws, noise, low, high = counts
        rates = Tally(*(_ratio(each, people) for each in (mean, draws, _ratio(noise, people), low, high)))
        # A level's total is known, so what one group gains by chance the others lose, each as far as it can vary.
        weights = mean * (1 - rates.mean)
        odds = _ratio(weights, weights.sum(axis=-2, keepdims=True) - weights)
        first, second = np.triu_indices(groups, 1)
        a, b = (Tally(*(each[..., side, :] for each in rates)) for side in (first, second))
        noise = _opposed(a.noise, b.noise, np.sqrt(odds[:, first] * odds[:, second]))
        both = (people[:, first] + people[:, second]) * (np.minimum(people[:, first], people[:, second]) > 1e-6)
        gap = Tally(a.mean - b.mean, a.draws - b.draws, both * noise, a.low - b.high, a.high - b.low)
        return type(self)(Tally(*(both * each for each in gap)), both)

    @property
    def flat(self) -> Tally:
        """In row-major order."""
        mean, draws, *others = self.tally
        return Tally(mean.ravel(), draws.reshape(len(draws), -1), *(each.ravel() for each in others))

    def of_people(self, counts: np.ndarray) -> np.ndarray:
        """Flat counts as rates, which are empty where there is nobody."""
        return counts / np.where(self.people > 1e-6, self.people, np.nan).ravel()

    def chance_above_0(self) -> np.ndarray:
        """Of each gap."""
        _, draws, noise, low, high = self.flat
        chance = special.ndtr(draws / np.sqrt(noise + 1e-18)).mean(axis=0)
        return np.where(self.people.ravel() > 1e-6, np.where(low > 0, 1.0, chance * (high > 1e-9)), np.nan)


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return top / np.where(bottom > 1e-12, bottom, np.inf)


def _opposed(first: np.ndarray, second: np.ndarray, correlation: np.ndarray) -> np.ndarray:
    """The variance of a difference, from its two sides' variances and how closely one falls as the other rises."""
    return first + second + 2 * correlation.clip(max=1) * np.sqrt((first * second).clip(min=0))
