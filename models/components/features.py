"""What items or levels have in common, as amounts that are never negative: sharing little makes none opposites."""

from typing import Any

import numpy as np
from scipy import stats
from torch import Tensor

from cobayes.models.core.distributions import tensor
from cobayes.models.core.view import built_once

_MOST_FEATURES = 64


def _amounts(column: np.ndarray) -> list[np.ndarray]:
    """A flag or a category is one feature. A number is three, by its rank: low, middling and high."""
    others = np.unique(column[(column > 0) & (column < 1)])
    if len(others) < 2 and np.isclose(others, column.mean()).all():  # a blank has its column's mean
        return [1.0 * (column == 1)]
    ranks = stats.rankdata(column)
    place = 2 * (ranks - ranks.min()) / np.ptp(ranks)
    return [np.sqrt((1 - np.abs(place - knot)).clip(min=0)) for knot in range(3)]


@built_once
def features_of(data: Any) -> Tensor:
    """How much each item or level has of each feature that at least two have. Their variances add up to 1."""
    columns = [part for column in data.feature_matrix.T for part in _amounts(column)]
    features = np.array(columns).reshape(-1, len(data.shares)).T
    holders = np.count_nonzero(features, axis=0)
    kept = np.sort(np.argsort(-holders, kind="stable")[:_MOST_FEATURES])
    features = features[:, kept[holders[kept] > 1]]
    return tensor(features / np.sqrt(max(features.var(axis=0).sum(), np.square(features).mean(axis=0).sum() / 4, 1e-9)))


@built_once
def popularity_of(data: Any) -> Tensor:
    """Each item's logit, centred, as a column. It is 0 for two items, which it would make opposites."""
    logits = tensor(data.shares).logit(1e-6).unsqueeze(1)
    return (logits - logits.mean()) * (1 - 2 / len(logits))
