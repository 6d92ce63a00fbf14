"""The classical estimates of a region's table from its areas' margins, which are people by area and level."""

import numpy as np

from cobayes.data import InputError, Margins


def margins_by_area(data: Margins, axes: list[int]) -> list[np.ndarray]:
    """Of these variables, in the areas that are not empty."""
    if data.by is None:
        raise InputError("Goodman's regression needs margins by area: Margins(counts, by='area').")
    margins = np.split(data.area_counts[data.area_counts.any(axis=1)], np.cumsum(data.shape)[:-1], axis=1)
    return [margins[axis] for axis in axes]


def goodman(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Goodman's (1953) regression of the areas' shares on one another, with its rates cut off at 0 and rescaled."""
    sizes = rows.sum(axis=1, keepdims=True)
    rates = np.linalg.lstsq(rows / sizes, columns / sizes, rcond=None)[0].clip(min=0)
    return rows.sum(axis=0)[:, None] * rates / rates.sum(axis=1, keepdims=True).clip(min=1e-300)


def neighbourhood(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The model of Freedman et al. (1991), in which the variables are independent within each area."""
    return rows.T @ (columns / rows.sum(axis=1, keepdims=True))


def explained(rows: np.ndarray, columns: np.ndarray, features: np.ndarray) -> float:
    """The adjusted R squared of that regression beyond the areas' features, with areas weighted by their people."""
    sizes = rows.sum(axis=1, keepdims=True)

    def variance_left(known: np.ndarray) -> float:
        known, shares = known / np.sqrt(sizes), columns / np.sqrt(sizes)
        rates, _, rank, _ = np.linalg.lstsq(known, shares, rcond=1e-9)
        return float(np.square(shares - known @ rates).sum() / (len(rows) - rank)) if len(rows) > rank else np.inf

    before, after = (variance_left(np.c_[first, sizes * features]) for first in (sizes, rows))
    return 1 - after / before if before > 1e-9 and after < before else 0.0
