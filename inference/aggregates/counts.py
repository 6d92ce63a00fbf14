"""A population's realised count: a beta-binomial between its bounds, with a given mean and variance."""

import numpy as np
import torch
from scipy import special

_EXACT_STEPS = 48


class Counts:
    """One such distribution for each element. The count is reckoned from its nearer bound."""

    def __init__(self, mean: np.ndarray, variance: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
        mean = mean.clip(low, high)
        self._flipped = mean - low > high - mean
        self._origin, self._sign = np.where(self._flipped, high, low), np.where(self._flipped, -1, 1)
        self._range, self._mean = np.ceil(high - low - 1e-6).clip(min=0), np.abs(mean - self._origin)
        share = (self._mean / self._range.clip(min=1)).clip(1e-12, 0.5)
        binomial = self._range.clip(min=1) * share * (1 - share)
        self._variance = variance.clip(0, 0.98 * binomial * self._range.clip(min=1))
        strength = 1 / ((self._variance / binomial - 1) / (self._range - 1).clip(min=1)).clip(1e-9, 0.98) - 1
        self._a, self._b = share * strength, (1 - share) * strength

    def _smooth(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The Beta of (count + uniform) / (range + 1), which serves where a count is too large to sum up to."""
        size = self._range[rows] + 1
        share = (self._mean[rows] + 0.5) / size
        strength = (share * (1 - share) * size**2 / (self._variance[rows] + 1 / 12) - 1).clip(min=1e-3)
        return share * strength, (1 - share) * strength

    def summary(self, ends: tuple[float, float], threshold: np.ndarray | None = None) -> np.ndarray:
        """The quantiles at both ends of a central interval, and the chance of a count above ``threshold``."""
        beyond = self._sign * ((self._origin if threshold is None else threshold) - self._origin)
        last = np.where(self._flipped, np.ceil(beyond - 1e-9) - 1, np.floor(beyond + 1e-9))
        near, far, below = np.full((3, len(last)), np.nan)
        below[last < 0], below[last >= self._range] = 0, 1
        rows = np.flatnonzero(self._mean < _EXACT_STEPS / 3)
        a, b, size = self._a[rows], self._b[rows], self._range[rows]
        mass = np.exp(special.betaln(a, b + size) - special.betaln(a, b))
        total = mass.copy()
        for step in range(_EXACT_STEPS):
            for found, level in ((near, ends[0]), (far, ends[1])):
                found[rows[np.isnan(found[rows]) & ((total >= level) | (step >= size))]] = step
            below[rows[last[rows] == step]] = total[last[rows] == step].clip(max=1)
            going = np.isnan(far[rows]) | np.isnan(below[rows])
            rows, a, b, size, mass, total = (each[going] for each in (rows, a, b, size, mass, total))
            mass = mass * (size - step) * (a + step) / ((step + 1) * (b + size - step - 1))
            total = total + mass
        for found, level in ((near, ends[0]), (far, ends[1])):
            rows = np.flatnonzero(np.isnan(found))
            found[rows] = np.floor(special.betaincinv(*self._smooth(rows), level) * (self._range[rows] + 1)).clip(
                max=self._range[rows]
            )
        rows = np.flatnonzero(np.isnan(below))
        below[rows] = special.betainc(*self._smooth(rows), (last[rows] + 1) / (self._range[rows] + 1))
        bounds = np.sort(self._origin + self._sign * np.stack([near, far]), axis=0)
        return np.stack([*bounds, np.where(self._flipped, below, 1 - below)])

    def sample(self) -> np.ndarray:
        """One draw of each, from torch's random stream."""
        a, b, size = (
            torch.as_tensor(np.array(each, dtype=float)) for each in np.broadcast_arrays(self._a, self._b, self._range)
        )
        return self._origin + self._sign * torch.binomial(size, torch.distributions.Beta(a, b).sample()).numpy()


def pair_noise(both: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """One person's variance of having both items that is left once both totals are known. All three are shares."""
    return 1 / (1 / np.stack([both, a - both, b - both, 1 - a - b + both]).clip(min=1e-30)).sum(axis=0)


def unexplained(chance: np.ndarray, covariance: np.ndarray, among: np.ndarray) -> np.ndarray:
    """`pair_noise` for any event, from its covariance (..., k) with k known margins, and theirs (..., k, k)."""
    explained = np.einsum("...i,...ij,...j", covariance, np.linalg.pinv(among, 1e-10, hermitian=True), covariance)
    return (chance * (1 - chance) - explained).clip(min=0)
