"""The least change, in relative entropy, at which weighted people meet some known counts (Deville and Sarndal 1992)."""

from typing import Any

import numpy as np
from scipy import linalg, special

_STEPS, _ROWS = 80, 8192
_LONGEST = 8.0
"""The most that one step changes anyone's log weight or log odds."""


def reweighted(
    features: np.ndarray, weights: np.ndarray, counts: np.ndarray, slack: np.ndarray | float = 0.0
) -> np.ndarray:
    """New weights, at which the ``features`` (people, counts) sum to the counts. One with ``slack`` may give way."""
    weights = weights * ~features[:, (counts < 1e-9) & (slack == 0)].any(axis=1)
    found, kept = np.zeros(len(weights)), weights > 0
    found[kept] = _tilted(features[kept], weights[kept], np.zeros(kept.sum()), counts, slack, False)
    return found * weights


def shifted(
    features: np.ndarray, weights: np.ndarray, log_odds: np.ndarray, counts: np.ndarray, slack: np.ndarray | float
) -> np.ndarray:
    """New chances of one item, at which the features of its holders sum to the counts."""
    return _tilted(features, weights, log_odds, counts, slack, True)


def _tilted(
    features: np.ndarray,
    weights: np.ndarray,
    scores: np.ndarray,
    counts: np.ndarray,
    slack: np.ndarray | float,
    is_chance: bool,
) -> np.ndarray:
    """Newton's method on the convex dual. Where the counts cannot be met, it stops as near to them as it gets."""
    parts = [slice(start, start + _ROWS) for start in range(0, len(weights), _ROWS)]
    design, point = [features[rows].astype(float) for rows in parts], np.zeros(len(counts))
    link, integral = (special.expit, lambda scores: np.logaddexp(0, scores)) if is_chance else (np.exp, np.exp)
    values, misses = link(scores), []
    for _ in range(_STEPS * bool(parts)):
        missed = (
            sum((weights * values)[rows] @ own for rows, own in zip(parts, design, strict=True))
            - counts
            + slack * point
        )
        misses.append(np.abs(missed).sum())
        if (np.abs(missed) < 1e-8 + 1e-10 * counts).all() or (len(misses) > 12 and misses[-1] > 0.95 * misses[-7]):
            break
        roots = np.sqrt(weights * values * (1 - values * is_chance))[:, None]
        curvature: Any = sum((scaled := roots[rows] * own).T @ scaled for rows, own in zip(parts, design, strict=True))
        curvature[np.diag_indices(len(counts))] += slack + 1e-12 * curvature.diagonal() + 1e-7 * np.abs(missed) + 1e-14
        step = -linalg.cho_solve(linalg.cho_factor(curvature), missed)
        change = np.concatenate([own @ step for own in design])
        size = min(1.0, _LONGEST / max(1e-300, np.abs(change[roots[:, 0] > 0]).max(initial=0)))
        while size * np.abs(change).max() > 0.5:  # a shorter step always gains
            gain = size * step @ (counts - slack * (point + size * step / 2)) - weights @ (
                integral(scores + size * change) - integral(scores)
            )
            if gain >= 0:
                break
            size /= 2
        point, scores = point + size * step, scores + size * change
        values = link(scores)
    return values
