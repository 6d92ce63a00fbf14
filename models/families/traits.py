"""What items or levels have in common, as amounts that are never negative: sharing little makes none opposites."""

import weakref
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import special, stats
from torch import Tensor

from cobayes.models.core.distributions import tensor

_MOST_FEATURES = 64
_traits: "weakref.WeakKeyDictionary[Any, Traits]" = weakref.WeakKeyDictionary()


class Traits(NamedTuple):
    """Of each item or level.

    Attributes
    ----------
    features : (items, D)
        How much it has of each feature that at least two have. Their variances add up to 1.
    popularity : (items, 1)
        The normal quantile of its share, less their mean. It is 0 for two items, which it would make opposites.
    places : (items, D)
        Numbers the features' entries that are not 0.
    """

    features: Tensor
    popularity: Tensor
    places: Tensor


def _amounts(column: np.ndarray) -> list[np.ndarray]:
    """A flag or a category is one feature. A number is three, by its rank: low, middling and high."""
    others = np.unique(column[(column > 0) & (column < 1)])
    if len(others) < 2 and np.isclose(others, column.mean()).all():  # a blank has its column's mean
        return [1.0 * (column == 1)]
    ranks = stats.rankdata(column)
    place = 2 * (ranks - ranks.min()) / np.ptp(ranks)
    return [np.sqrt((1 - np.abs(place - knot)).clip(min=0)) for knot in range(3)]


def traits_of(data: Any) -> Traits:
    """Of an `Aggregates` or a `Margins`, built once."""
    if data not in _traits or _traits[data].features.device != torch.empty(()).device:
        columns = [part for column in data.feature_matrix.T for part in _amounts(column)]
        features = np.array(columns).reshape(-1, len(data.shares)).T
        holders = np.count_nonzero(features, axis=0)
        kept = np.sort(np.argsort(-holders, kind="stable")[:_MOST_FEATURES])
        features = features[:, kept[holders[kept] > 1]]
        features = features / np.sqrt(max(features.var(axis=0).sum(), np.square(features).mean(axis=0).sum() / 4, 1e-9))
        popularity = special.ndtri(data.shares.clip(1e-6, 1 - 1e-6))[:, None]
        popularity = (popularity - popularity.mean()) * (1 - 2 / len(popularity))
        places = (np.cumsum(features > 0) - 1).clip(min=0).reshape(features.shape)
        _traits[data] = Traits(tensor(features), tensor(popularity), torch.tensor(places))
    return _traits[data]
