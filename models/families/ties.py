"""Tastes on which nearly all loadings are nearly 0 and a few are very large, so that each ties a few items closely."""

import math

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from cobayes.models.core.distributions import tensor

_LARGEST, _STEEPNESS, _SMALL = 4.0, 4.0, 5e-5
_SCREENED = 1000


def rarely_large(normals: Tensor, strength: Tensor) -> Tensor:
    """4 tanh(strength sinh(4 x) / 20,000). At a strength of 1, one in fifty is beyond 1, and most of those near 4."""
    return _LARGEST * (strength * _SMALL * (_STEEPNESS * normals.clamp(-8, 8)).sinh()).tanh()


def _closest_pairs(records: np.ndarray, count: int) -> list[tuple[int, int, float]]:
    """Pairs whose dependence is beyond chance, and least explained by other items, with their latent correlations."""
    spread = np.nan_to_num(records).std(axis=0)
    items = np.argsort(-spread, kind="stable")[: min(_SCREENED, np.count_nonzero(spread))]
    answers = [1.0 * (records[:, items] == answer) for answer in (0, 1)]
    tables = np.array([[left.T @ right for right in answers] for left in answers])
    expected = tables.sum(0, keepdims=True) * tables.sum(1, keepdims=True) / tables.sum((0, 1)).clip(min=1)
    deviance = 2 * (tables * np.log(tables.clip(min=1e-9) / expected.clip(min=1e-9))).sum((0, 1))
    standard = np.nan_to_num(records[:, items] - np.nanmean(records[:, items], axis=0)) / spread[items]
    direct = np.abs(np.linalg.inv(standard.T @ standard / len(records) + np.eye(len(items))))
    direct = np.triu(direct * (deviance > stats.chi2.isf(0.1 / max(1, len(items)) ** 2, 1)), 1)
    found: list[tuple[int, int, float]] = []
    while len(found) < count and direct.any():
        a, b = np.unravel_index(direct.argmax(), direct.shape)
        (neither, only_b), (only_a, both) = tables[..., a, b] + 0.5
        correlation = math.cos(math.pi / (1 + math.sqrt(neither * both / (only_a * only_b))))
        found.append((int(items[a]), int(items[b]), float(np.clip(correlation, -0.9, 0.9))))
        direct[[a, b]] = direct[:, [a, b]] = 0
    return found


def start_tied(values: dict[str, Tensor], records: np.ndarray, shares: np.ndarray, strength: float) -> None:
    """Start the ``ties``, and the last of its tastes, at the closest pairs in the records.

    The posterior has a separate mode for each pair that a tie could take, and no gradient leads to it.
    """
    grid, count = torch.linspace(-4, 4, 161), values["ties"].shape[1]
    for at, (a, b, correlation) in enumerate(_closest_pairs(records, count)):
        size, logs = math.sqrt(abs(correlation) / (1 - abs(correlation))), -grid.square() / 2
        for item, loading in ((a, size), (b, math.copysign(size, correlation))):
            values["ties"][item, at] = math.asinh(math.atanh(loading / _LARGEST) / (strength * _SMALL)) / _STEEPNESS
            score = float(stats.norm.ppf(shares[item])) * math.hypot(1, size) + loading * grid
            sign = tensor(np.nan_to_num(2 * records[:, [item]] - 1))
            logs = logs + torch.special.log_ndtr(sign * score)
        values["taste"][:, at - count] = grid[torch.multinomial(logs.softmax(1), 1)[:, 0]]
