"""Weights at which the records have given shares (Deville and Sarndal 1992)."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, special

from cobayes.data import InputError
from cobayes.data.core.errors import listing, require_memory, warn

_EXACT, _LOOSE = 1e-8, 0.01
"""Penalties on the weights' squared tilt. The second is for shares that no weights meet, where the first would leave
all the weight to a few records.
"""
_MISSED, _AT_ONCE = 1e-3, 2**20


def _solved(has: np.ndarray, logs: np.ndarray, shares: np.ndarray, axes: np.ndarray, penalty: float) -> Any:
    """Weights (targets, records) that add up to 1, and how far each target is missed along the whitened ``axes``."""
    is_known, has = 1.0 * ~np.isnan(has), np.nan_to_num(has)
    is_barred = (shares < 1e-12) @ has.T > 0
    logs = logs - 1e3 * (is_barred & ~is_barred.all(axis=1, keepdims=True))

    def at(point: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        tilts = point.reshape(len(shares), -1) @ axes.T
        own = logs + tilts @ has.T - (tilts * shares) @ is_known.T
        weights = np.exp(own - (totals := special.logsumexp(own, axis=1, keepdims=True)))
        return weights, (weights @ has - weights @ is_known * shares) @ axes, totals.sum()

    def dual(point: np.ndarray) -> tuple[float, np.ndarray]:
        _, gaps, value = at(point)
        return value + penalty * point @ point / 2, gaps.ravel() + penalty * point

    point, settings = np.zeros(len(shares) * axes.shape[1]), {"maxiter": 300, "gtol": 1e-8, "ftol": 1e-15}
    if len(point):
        point = optimize.minimize(dual, point, jac=True, method="L-BFGS-B", options=settings).x
    weights, gaps, _ = at(point)
    return weights, np.abs(gaps).max(axis=1, initial=0)


def _raked(has: np.ndarray, start: np.ndarray, shares: np.ndarray) -> np.ndarray:
    centred = np.nan_to_num(has - shares.mean(axis=0))
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(centred.T, aweights=start, ddof=0)))
    axes = axes[:, variances > 1e-10] / np.sqrt(variances[variances > 1e-10])
    found = []
    for part in np.array_split(shares, min(len(shares), math.ceil(len(shares) * len(has) / _AT_ONCE))):
        weights, missed = _solved(has, np.log(start), part, axes, _EXACT)
        if (is_missed := missed > 10 * _MISSED).any():
            weights[is_missed] = _solved(has, np.log(start), part[is_missed], axes, _LOOSE)[0]
        found.append(weights)
    return np.vstack(found)


def calibrated_weights(
    data: Any, has: np.ndarray, names: Sequence[str], counts: np.ndarray, sizes: np.ndarray, labels: pd.Index | None
) -> Any:
    """For records that have some columns (records, columns), NaN where blank, and those columns' ``counts`` in groups.

    Without the groups' ``labels`` there is one, and the result is a Series.
    """
    if not len(has):
        raise InputError("weights() gives each record a weight, and there are no records.")
    if not data.records.index.is_unique:
        raise InputError("The records' labels repeat, so their weights could not be told apart. Reset their index.")
    require_memory(
        24.0 * len(has) * len(sizes), f"{len(has):,} weights in each of {len(sizes):,} areas", "Use districts"
    )
    shares = np.where(sizes[:, None] > 0, counts / sizes[:, None].clip(min=1e-9), counts.sum(axis=0) / sizes.sum())
    _, first, kinds = np.unique(np.nan_to_num(has, nan=-1), axis=0, return_index=True, return_inverse=True)
    start = np.bincount(kinds := kinds.ravel(), data.record_weights)
    found = _raked(has := has[first], start, shares)
    gaps = np.abs(found @ np.nan_to_num(has) - found @ ~np.isnan(has) * shares) * (sizes > 0)[:, None]
    if gaps.max() > _MISSED:
        where = "" if labels is None else f" in {(gaps.max(axis=1) > _MISSED).sum():,} of {len(sizes):,} areas"
        worst = listing([names[at] for at in np.argsort(-gaps.max(axis=0))[: (gaps.max(axis=0) > _MISSED).sum()]], 3)
        how = f"{worst}{where}, by up to {gaps.max():.1%} of the people"
        warn(f"No weights of these records meet every count. They miss {how}.")
    weights = (found / start)[:, kinds] * data.record_weights
    effective, weights = (sizes > 0) / np.square(weights).sum(axis=1), weights * sizes[:, None]
    table = pd.DataFrame(weights.T, data.records.index, labels, copy=False)
    is_ordered = data.given_labels is not None and data.given_labels.is_unique
    table = table.reindex(data.given_labels, fill_value=0.0) if is_ordered else table.sort_index()
    answer = table[0].rename("weight") if labels is None else table
    answer.attrs["effective_size"] = (
        float(effective[0]) if labels is None else dict(zip(labels, effective.tolist(), strict=True))
    )
    return answer
