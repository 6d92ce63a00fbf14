"""A population's realised count, which lies between two bounds and strays by chance from the expected one."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from scipy import special

_EXACT_STEPS = 48
_LEAST_SHAPE = 1.0
"""An exponential's. A Beta with a smaller shape piles up at its bound, and more variance then shortens its interval."""


class Tally(NamedTuple):
    """Of some counts: their means, their draws (draws, counts), the variance that chance adds, and their bounds."""

    mean: np.ndarray
    draws: np.ndarray
    noise: np.ndarray
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def total(cls, tallies: list["Tally"]) -> "Tally":
        """Over separate people."""
        return cls(*(sum(each[1:], each[0]) for each in zip(*tallies, strict=True)))

    @classmethod
    def sure(cls, counts: np.ndarray) -> "Tally":
        """Of counts that are known."""
        return cls(counts, counts[None], 0 * counts, counts, counts)

    def fixed(self, where: np.ndarray, counts: np.ndarray) -> "Tally":
        """With some of them known."""
        return Tally(*(np.where(where, new, old) for new, old in zip(Tally.sure(counts), self, strict=True)))

    def as_share(self) -> "Tally":
        """From the outcomes of a `Share`: the share, times the mean number of people that it is a share of."""
        (part, size, _), (of_part, of_size, of_rest) = self.mean, self.noise
        rate = part / size
        noise = max(0.0, of_part + rate**2 * of_size - rate * (of_part + of_size - of_rest))
        parts, sizes, _ = self.draws.clip(self.low, self.high).T
        draws = np.divide(parts, sizes, out=np.full(len(sizes), rate), where=sizes > 1e-9).clip(max=1)
        low, high = self.low[0] / self.high[1], min(1.0, self.high[0] / max(self.low[1], 1e-9))
        low, high = (rate, rate) if min(rate, 1 - rate) < 1e-9 else (low, high)
        return Tally(np.array([part]), size * draws[:, None], *np.array([[noise], [size * low], [size * high]]))

    def interval(self, ends: tuple[float, float]) -> np.ndarray:
        """The two ends for each realised count.

        On the arcsine scale between the bounds, each side joins the draws' own quantile and that of chance in
        quadrature, so that both keep their skew.
        """
        width, ordered = (self.high - self.low).clip(min=0), np.sort(self.draws, axis=0)

        def angle(count: np.ndarray) -> np.ndarray:
            return np.arcsin(np.sqrt(((count - self.low) / width.clip(min=1e-9)).clip(0, 1)))

        centre, found = angle(_quantile(ordered, 0.5)), []
        by_chance = Counts(self.mean, self.noise, self.low, self.high).quantiles(ends)
        for side, level, own in zip((-1, 1), ends, by_chance, strict=True):
            # Beyond what the draws can show, their tail goes on as a normal's.
            edge = min(0.25, 2 / (len(ordered) + 1))
            shown = float(np.clip(level, edge, 1 - edge))
            of_draws = (angle(_quantile(ordered, shown)) - centre) * special.ndtri(level) / special.ndtri(shown)
            of_chance = (side * (angle(own) - angle(self.mean))).clip(min=0)
            end = (centre + side * np.hypot(of_draws, of_chance)).clip(0, np.pi / 2)
            found.append(self.low + np.round(width * np.sin(end) ** 2).clip(0, width))
        return np.stack(found)

    def chance_above(self, threshold: np.ndarray) -> np.ndarray:
        """That each realised count is above its threshold."""
        return Counts(self.mean, self.draws.var(axis=0) + self.noise, self.low, self.high).chance_above(threshold)

    def sample(self) -> np.ndarray:
        """A realised count for each draw."""
        return Counts(self.draws, self.noise + 0 * self.draws, self.low, self.high).sample()


def _quantile(ordered: np.ndarray, level: float) -> np.ndarray:
    at = np.clip(level * (len(ordered) + 1) - 1, 0, len(ordered) - 1)
    below, above = ordered[int(at)], ordered[int(np.ceil(at))]
    return below + (above - below) * (at % 1)


class Counts:
    """A beta-binomial with a given mean and variance, for each element. The count is reckoned from its nearer bound.

    It has as many trials as the bounds leave room for, or fewer where known totals make it steadier than a binomial.
    """

    def __init__(self, mean: np.ndarray, variance: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
        mean = mean.clip(low, high)
        self._flipped = mean - low > high - mean
        self._origin, self._sign = np.where(self._flipped, high, low), np.where(self._flipped, -1, 1)
        self._range, self._mean = np.ceil(high - low - 1e-6).clip(min=0), np.abs(mean - self._origin)
        share = (self._mean / self._range.clip(min=1)).clip(1e-12, 0.5)
        binomial = self._range.clip(min=1) * share * (1 - share)
        most = np.minimum(0.98 * binomial * self._range.clip(min=1), self._mean + self._mean**2 / _LEAST_SHAPE)
        self._variance = variance.clip(0, most)
        steady = np.floor(self._mean**2 / (self._mean - self._variance).clip(min=1e-30) + 1e-6)
        self._trials = np.where(self._variance < binomial, steady.clip(np.ceil(self._mean - 1e-6)), self._range)
        self._trials = np.minimum(self._trials, self._range)
        share = (self._mean / self._trials.clip(min=1)).clip(1e-12, 1 - 1e-12)
        binomial = self._trials.clip(min=1) * share * (1 - share)
        strength = 1 / ((self._variance / binomial - 1) / (self._trials - 1).clip(min=1)).clip(1e-9, 0.98) - 1
        self._a, self._b = share * strength, (1 - share) * strength

    def _smooth(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The Beta of (count + uniform) / (range + 1), which serves where a count is too large to sum up to."""
        size = self._range[rows] + 1
        share = (self._mean[rows] + 0.5) / size
        strength = (share * (1 - share) * size**2 / (self._variance[rows] + 1 / 12) - 1).clip(min=1e-3)
        return share * strength, (1 - share) * strength

    def _cumulative(self, is_open: np.ndarray) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
        """For small counts: each step from the bound, the rows that are still open, and their chances up to it."""
        rows = np.flatnonzero((self._mean < _EXACT_STEPS / 3) & is_open)
        a, b, size = self._a[rows], self._b[rows], self._trials[rows]
        total = mass = np.exp(special.betaln(a, b + size) - special.betaln(a, b))
        for step in range(_EXACT_STEPS):
            yield step, rows, np.where(step >= size, 1, total.clip(max=1))
            rows, a, b, size, mass, total = (each[is_open[rows]] for each in (rows, a, b, size, mass, total))
            mass = mass * (size - step) * (a + step) / ((step + 1) * (b + (size - step - 1)))
            total = total + mass

    def quantiles(self, ends: tuple[float, float]) -> np.ndarray:
        """At both ends of a central interval."""
        found, is_open = np.full((2, len(self._mean)), np.nan), np.ones(len(self._mean), dtype=bool)
        for step, rows, total in self._cumulative(is_open):
            for own, level in zip(found, ends, strict=True):
                own[rows[np.isnan(own[rows]) & (total >= level)]] = step
            is_open[rows] = total < ends[1]
        for own, level in zip(found, ends, strict=True):
            rows = np.flatnonzero(np.isnan(own))
            place = special.betaincinv(*self._smooth(rows), level)
            own[rows] = np.floor(place * (self._range[rows] + 1)).clip(max=self._range[rows])
        return np.sort(self._origin + self._sign * found, axis=0)

    def chance_above(self, threshold: np.ndarray) -> np.ndarray:
        """Of each count."""
        beyond = self._sign * (threshold - self._origin)
        last = np.where(self._flipped, np.ceil(beyond - 1e-9) - 1, np.floor(beyond + 1e-9))
        below, is_open = 1.0 * (last >= self._range), (last >= 0) & (last < self._range)
        for step, rows, total in self._cumulative(is_open):
            below[rows], is_open[rows] = total, last[rows] > step
        rows = np.flatnonzero(is_open)
        below[rows] = special.betainc(*self._smooth(rows), (last[rows] + 1) / (self._range[rows] + 1))
        return np.where(self._flipped, below, 1 - below)

    def sample(self) -> np.ndarray:
        """One draw of each, from torch's random stream."""
        a, b, size = (
            torch.as_tensor(np.array(each, dtype=float)) for each in np.broadcast_arrays(self._a, self._b, self._trials)
        )
        return self._origin + self._sign * torch.binomial(size, torch.distributions.Beta(a, b).sample()).numpy()


def pair_noise(both: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """One person's variance of having both items that is left once both totals are known. All three are shares."""
    return 1 / (1 / np.stack([both, a - both, b - both, 1 - a - b + both]).clip(min=1e-30)).sum(axis=0)


def unexplained(chance: np.ndarray, covariance: np.ndarray, among: np.ndarray) -> np.ndarray:
    """`pair_noise` for any event, from its covariance (..., k) with k known margins, and theirs (..., k, k)."""
    explained = np.einsum("...i,...ij,...j", covariance, np.linalg.pinv(among, 1e-10, hermitian=True), covariance)
    return (chance * (1 - chance) - explained).clip(min=0)
