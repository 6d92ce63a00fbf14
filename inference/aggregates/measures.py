"""The measures of association that follow from a pair's count."""

import numpy as np
from scipy import special

MEASURES = ("lift", "a_given_b", "b_given_a", "jaccard", "odds_ratio")


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.full(np.broadcast(top, bottom).shape, np.nan), where=bottom > 0)


def measure(name: str, both: np.ndarray, a: np.ndarray, b: np.ndarray, population: float) -> np.ndarray:
    """One measure, NaN where it is undefined. Each rises with ``both``, so an interval's ends carry over."""
    match name:
        case "lift":
            return _ratio(both * population, a * b)
        case "a_given_b":
            return _ratio(both, b)
        case "b_given_a":
            return _ratio(both, a)
        case "jaccard":
            return _ratio(both, a + b - both)
        case "odds_ratio":
            # An empty cell in the denominator counts as half a person, which keeps the ratio finite.
            only_a, only_b = (np.where(cell > 0, cell, 0.5) for cell in (a - both, b - both))
            varies = (a > 0) & (b > 0) & (a < population) & (b < population)
            return _ratio(both * (population - a - b + both).clip(min=0), only_a * only_b * varies)
    return both


def drawn_ends(
    both: np.ndarray, a: np.ndarray, b: np.ndarray, population: float, ends: tuple[float, float]
) -> dict[str, np.ndarray]:
    """Every measure's interval, from draws (draws, pairs) of the counts. Undefined draws are left out."""
    found = {}
    for name in MEASURES:
        values = np.sort(measure(name, both, a, b, population), axis=0)
        last = np.isfinite(values).sum(axis=0) - 1
        for side, level, rounded in zip(("low", "high"), ends, (np.floor, np.ceil), strict=True):
            found[f"{name}_{side}"] = values[rounded(level * last).astype(int), np.arange(len(last))]
        if name == "lift":
            found["p_lift_above_1"] = _ratio((values > 1 + 1e-9).sum(axis=0), last + 1)
    return found


KNOTS = np.linspace(-3.2, 3.2, 33)
"""A distribution is kept as its quantiles at these standard normal scores."""
KNOT_LEVELS = special.ndtr(KNOTS)


def quantile_of(knots: np.ndarray, level: np.ndarray | float) -> np.ndarray:
    """Interpolate quantiles of shape (n, knots) at a level, or at levels of shape (..., n)."""
    place = np.interp(special.ndtri(level), KNOTS, np.arange(len(KNOTS)))
    below, rows = np.minimum(place.astype(int), len(KNOTS) - 2), np.arange(len(knots))
    return knots[rows, below] + (place - below) * (knots[rows, below + 1] - knots[rows, below])


def chance_above(knots: np.ndarray, value: np.ndarray) -> np.ndarray:
    """The probability beyond a value, for quantiles of shape (n, knots)."""
    passed, rows = (knots <= value[:, None]).sum(axis=1), np.arange(len(knots))
    below = (passed - 1).clip(0, len(KNOTS) - 2)
    part = np.nan_to_num(_ratio(value - knots[rows, below], knots[rows, below + 1] - knots[rows, below]))
    chance = special.ndtr(-(KNOTS[below] + part * (KNOTS[1] - KNOTS[0])))
    return np.where(passed == 0, 1.0, np.where(passed == len(KNOTS), 0.0, chance))
