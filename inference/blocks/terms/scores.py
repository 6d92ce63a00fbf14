"""Values of any kind as a few roughly normal numbers, for the start and for the stand-in likelihood."""

import numpy as np
from scipy import special

from cobayes.data import Relation
from cobayes.inference.blocks.sparse.whole import whole_of

_COMPONENTS = 4
_SAMPLE = 100_000
_KNOTS = 512


def _normal_scores(values: np.ndarray, relation: Relation) -> np.ndarray:
    """The standard normal quantile of each value's place in order; ties share one."""
    whole = whole_of(relation)
    known = values[~np.isnan(values)]
    sample = np.concatenate(whole.gathered(known[:: max(1, sum(whole.gathered(len(known))) // _SAMPLE)]))
    levels, counts = np.unique(sample, return_counts=True)
    scores = special.ndtri((counts.cumsum() - counts / 2) / len(sample))
    scores -= np.average(scores, weights=counts)
    # A search among all the levels would miss the cache at every step.
    knots = np.unique(np.linspace(0, len(levels) - 1, _KNOTS).round().astype(int))
    return np.interp(values, levels[knots], scores[knots]) + values * 0


def quantile_scores(relation: Relation, values: np.ndarray | None = None) -> np.ndarray:
    """Of its own values or others: shape (cells, at most 4), NaN where blank. Going by their order blunts outliers."""
    columns = (relation.values if values is None else values).T
    values = np.column_stack([_normal_scores(column, relation) for column in columns])
    if values.shape[1] <= _COMPONENTS:
        return values
    filled, whole = np.nan_to_num(values), whole_of(relation)
    strength, directions = np.linalg.eigh(sum(whole.gathered(filled.T @ filled)) / whole.cells(relation)[0])
    scaled = whole.gathered(directions / np.sqrt(strength.clip(min=1e-9)))[0]
    return np.where(np.isnan(values).all(axis=1)[:, None], np.nan, filled @ scaled[:, -_COMPONENTS:])
