"""Whether any population has some given overlaps: a point of the correlation polytope (Pitowsky 1991)."""

from typing import Any

import numpy as np
from scipy import optimize, sparse
from scipy.sparse import csgraph

_MOST_IN_LOOPS = 150
"""The overlaps of one linear program. Beyond it, only each three items are checked before the fit."""
_ROUNDS, _STARTS, _NODES = 60, 128, 2000
_TOLERANCE = 1e-7


def conflict(
    a: np.ndarray, b: np.ndarray, both: np.ndarray, low: np.ndarray, high: np.ndarray, size: float
) -> np.ndarray:
    """The positions of some overlaps that cannot hold together, if each item's total is between low and high.

    Overlaps that form no loop always can, provided that each is within its own bounds.
    """
    rows = np.arange(len(a))
    while len(rows):
        degrees = np.bincount(np.r_[a[rows], b[rows]])
        is_inner = (degrees[a[rows]] > 1) & (degrees[b[rows]] > 1)
        if is_inner.all():
            break
        rows = rows[is_inner]
    graph = sparse.coo_array((np.ones(len(rows)), (a[rows], b[rows])), shape=(len(low), len(low)))
    parts = csgraph.connected_components(graph, directed=False)[1][a[rows]]
    for own in (rows[parts == part] for part in np.unique(parts)):
        items, places = np.unique([a[own], b[own]], return_inverse=True)
        unit = max(1.0, size / 1e7)  # the solver's tolerances are absolute
        given: Any = *places.reshape(2, -1), both[own] / unit, low[items] / unit, high[items] / unit, size / unit
        found = _triangle(*given)
        if len(found) or (len(own) <= _MOST_IN_LOOPS and len(found := _by_patterns(*given))):
            return own[found]
    return rows[:0]


def _triangle(
    a: np.ndarray, b: np.ndarray, both: np.ndarray, low: np.ndarray, high: np.ndarray, size: float
) -> np.ndarray:
    counts, numbers = np.full((len(low), len(low)), np.nan), np.zeros((len(low), len(low)), dtype=int)
    counts[a, b], numbers[a, b] = counts[b, a], numbers[b, a] = both, np.arange(len(a))
    sides = counts[a] + counts[b]
    excess = np.maximum(sides - both[:, None] - high, (low[a] + low[b] - both)[:, None] + low - sides - size)
    for at, third in np.argwhere(excess > 1e-6):
        return np.sort([at, numbers[a[at], third], numbers[b[at], third]])
    return np.zeros(0, dtype=int)


def _by_patterns(
    a: np.ndarray, b: np.ndarray, both: np.ndarray, low: np.ndarray, high: np.ndarray, size: float
) -> np.ndarray:
    """Column generation: share the people out among patterns of items, and add those that would lessen the misses."""
    count, generator = len(low), np.random.default_rng(0)
    patterns = np.vstack([high >= np.r_[np.inf, high][:, None], generator.random((4 * _STARTS, count)) * size < high])
    rows = np.eye(1 + count + len(a))
    spare = np.hstack([-rows[:, 1 : 1 + count], rows[:, 1 + count :], -rows[:, 1 + count :]])
    for _ in range(_ROUNDS):
        columns = np.hstack([np.ones((len(patterns), 1)), patterns, patterns[:, a] & patterns[:, b]]).T
        solved = optimize.linprog(
            np.r_[np.zeros(count), np.ones(2 * len(a)), np.zeros(len(patterns))],
            A_eq=np.hstack([spare, columns]),
            b_eq=np.r_[size, np.zeros(count), both],
            bounds=[*zip(low, high, strict=True), *[(0, None)] * (2 * len(a) + len(patterns))],
        )
        if not solved.success or solved.fun < 1e-3:
            break
        prices = solved.eqlin.marginals
        better: Any = _climbed(prices, a, b, generator.random((_STARTS, count)) < generator.random((_STARTS, 1)))
        if not len(better) and (better := _best(prices, a, b)) is None:
            break
        if not len(better):
            return np.flatnonzero(np.abs(prices[1 + count :]) > _TOLERANCE)
        patterns = np.vstack([patterns, better])
    return np.zeros(0, dtype=int)


def _worth(prices: np.ndarray, a: np.ndarray, b: np.ndarray, patterns: np.ndarray) -> np.ndarray:
    return prices[0] + np.hstack([patterns, patterns[:, a] & patterns[:, b]]) @ prices[1:]


def _climbed(prices: np.ndarray, a: np.ndarray, b: np.ndarray, patterns: np.ndarray) -> np.ndarray:
    """The patterns of some worth that changing one item at a time reaches."""
    count = patterns.shape[1]
    links = np.zeros((count, count))
    links[a, b] = links[b, a] = prices[1 + count :]
    for item in 3 * list(range(count)):
        patterns[:, item] = patterns @ links[item] + prices[1 + item] > 0
    return np.unique(patterns[_worth(prices, a, b, patterns) > _TOLERANCE], axis=0)


def _best(prices: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray | None:
    """The best pattern if it has any worth, by an integer program. None if that was not solved."""
    count = len(prices) - 1 - len(a)
    rows = np.eye(count + len(a))
    pairs = rows[count:]
    limits = np.vstack([pairs - rows[a], pairs - rows[b], rows[a] + rows[b] - pairs])
    solved = optimize.milp(
        -prices[1:],
        constraints=optimize.LinearConstraint(limits, ub=np.repeat([0, 0, 1], len(a))),
        integrality=np.arange(len(rows)) < count,
        bounds=optimize.Bounds(0, 1),
        options={"node_limit": _NODES},
    )
    if not solved.success:
        return None
    best = solved.x[None, :count] > 0.5
    return best[_worth(prices, a, b, best) > _TOLERANCE]
