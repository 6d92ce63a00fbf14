"""A relation's size, and the summaries of its values to which priors are scaled."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from cobayes.data.core.cells.sorting import parts_of


class Scales:
    """The base of `Relation`."""

    axes: tuple[str, ...]
    codes: np.ndarray
    values: np.ndarray
    labels: dict[str, Any]

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of labels on each axis."""
        return tuple(len(self.labels[axis]) for axis in self.axes)

    @property
    def entries(self) -> int:
        """The number of present cells."""
        return self.codes.shape[1]

    def _by_part(self, part: Any) -> np.ndarray:
        """A summary of these entries, stacked with those of any other parts of the same data."""
        return np.asarray(part)[None]

    def _less_covariates(self, values: np.ndarray) -> np.ndarray:
        """Values, or their logs, without what any covariates explain."""
        return values

    @cached_property
    def net_values(self) -> np.ndarray:
        """The values as they would be at the average covariates, by least squares. Spreads are of these."""
        return self._less_covariates(self.values)

    def _mean(self, change: Callable[[np.ndarray], np.ndarray], values: np.ndarray) -> np.ndarray:
        """Of a function of some values, but for NaN."""
        totals = np.zeros((2, self.values.shape[1]))
        for part in parts_of(self.entries):
            own = change(values[part])
            sums = own.sum(axis=0)
            has_blanks = np.isnan(sums).any()
            totals[0] += np.nansum(own, axis=0) if has_blanks else sums
            totals[1] += (~np.isnan(own)).sum(axis=0) if has_blanks else len(own)
        sums, counts = self._by_part(totals).sum(axis=0)
        return sums / counts

    @cached_property
    def centre(self) -> np.ndarray:
        """The mean of each value component."""
        return self._mean(lambda values: values, self.values)

    @cached_property
    def spread(self) -> np.ndarray:
        """The standard deviation of each value component; where all are equal, their size or 1."""
        varies = np.ptp(self._by_part([np.nanmin(self.values, axis=0), np.nanmax(self.values, axis=0)]), (0, 1)) > 0
        deviation = np.sqrt(self._mean(lambda values: (values - self.centre) ** 2, self.net_values))
        return np.where(varies, deviation, np.where(self.centre == 0, 1.0, abs(self.centre)))

    @cached_property
    def robust_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The median of each component, and a standard deviation from its 10% and 90% quantiles."""
        low, median, high = self._by_part(np.nanquantile(self.net_values, [0.1, 0.5, 0.9], axis=0)).mean(axis=0)
        return median, np.where(high > low, (high - low) / 2.563, self.spread)

    @cached_property
    def label_covariance(self) -> dict[str, np.ndarray]:
        """For each axis, roughly how the labels' mean values vary beyond what chance gives."""
        size = self.values.shape[1]
        products, by_axis = np.zeros((size, size)), [np.zeros((1 + size, count)) for count in self.shape]
        for part in parts_of(self.entries, max(self.shape)):
            standard = (self.net_values[part] - self.centre) / self.spread
            standard[np.isnan(standard)] = 0
            # Not a matrix product: NumPy's BLAS threads would go on spinning beside torch's.
            products += np.einsum("na,nb->ab", standard, standard)
            for by_label, at in zip(by_axis, self.codes[:, part].astype(np.intp), strict=True):
                for row, column in zip(by_label, [None, *standard.T], strict=True):
                    row += np.bincount(at, column, len(row))
        entries, found = self._by_part(self.entries).sum(), {}
        correlation = 0.9 * self._by_part(products).sum(axis=0) / entries
        np.fill_diagonal(correlation, 1)
        for axis, by_label in zip(self.axes, by_axis, strict=True):
            # A row lies in one part; any other label has cells in all of them.
            counts, *sums = by_label if axis == self.axes[0] else self._by_part(by_label).sum(axis=0)
            totals = np.array([np.count_nonzero(counts), *((each**2 / counts.clip(min=1)).sum() for each in sums)])
            used, *between = self._by_part(totals).sum(axis=0) if axis == self.axes[0] else totals
            spread = self.spread * np.sqrt(((np.array(between) - used) / max(1, entries - used)).clip(0.01, 1))
            found[axis] = correlation * np.outer(spread, spread)
        return found

    @cached_property
    def levels(self) -> np.ndarray:
        """The distinct values, sorted."""
        return np.unique(self.values[~np.isnan(self.values)])

    @cached_property
    def log_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation of the logs of each component's positive values, or 0 and 1."""

        def logs(values: np.ndarray) -> np.ndarray:
            return np.log(np.where(values > 0, values, np.nan))

        with np.errstate(invalid="ignore"):
            net = self._less_covariates(logs(self.values))
            mean = self._mean(lambda values: values, net)
            deviation = np.sqrt(self._mean(lambda values: (values - mean) ** 2, net))
        return np.nan_to_num(mean), np.where(deviation > 1e-9, deviation, 1.0)
