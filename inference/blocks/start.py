"""A good start: k-means on a spectral embedding of each axis."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from cobayes.inference.blocks.cells import Cells, Features
from cobayes.inference.blocks.terms import Observations

_POWER_STEPS = 4
_LLOYD_STEPS = 8
_SEEDING_SAMPLE = 5000


class Embedder:
    """Places each label by what it relates to, and how.

    ``values`` are standardised, with NaN for blanks. When ``balanced``, how much a label relates is divided out.
    """

    def __init__(self, seen: Observations, values: np.ndarray, balanced: bool) -> None:
        relation = self.relation = seen.relation
        cells = Cells(relation, relation.codes, tied=False) if relation.shared else seen.present
        features: list[Tensor | None] = [torch.as_tensor(column).to(cells.dtype).nan_to_num() for column in values.T]
        features = [feature / math.sqrt(len(features)) for feature in features if feature is not None]
        self.balanced = balanced
        self._features = Features(cells, [None, *features] if relation.absences else features)
        self._scales = [torch.ones(size, 1) for size in relation.shape]
        if balanced:
            counts = [
                torch.bincount(at, minlength=size).double()
                for at, size in zip(cells.codes, relation.shape, strict=True)
            ]
            self._scales = [(count + count.mean() / 10).rsqrt().unsqueeze(1) for count in counts]

    def embed(self, clusters: Sequence[int]) -> dict[str, Tensor]:
        """Coordinates for each clustering's labels, by subspace iteration from a random start."""
        relation = self.relation
        bases = [torch.randn(size, count) for size, count in zip(relation.shape, clusters, strict=True)]
        points = {}
        for _ in range(_POWER_STEPS):
            for clustering in relation.clusterings:
                axes = [axis for axis, owner in enumerate(relation.owners) if owner == clustering]
                scaled = [basis * scale for basis, scale in zip(bases, self._scales, strict=True)]
                profiles = torch.cat([self._features.profiles(axis, scaled) * self._scales[axis] for axis in axes], 1)
                points[clustering] = _principal(profiles, clusters[axes[0]])
                for axis in axes:
                    bases[axis] = torch.nn.functional.normalize(points[clustering], dim=0, eps=1e-9)
        if self.balanced:
            return {name: torch.nn.functional.normalize(found, dim=1) for name, found in points.items()}
        return points


def _principal(rows: Tensor, count: int) -> Tensor:
    """The rows' coordinates along their leading singular vectors."""
    if len(rows) >= rows.shape[1]:
        return rows @ torch.linalg.eigh(rows.T @ rows).eigenvectors[:, -count:]
    strength, left = torch.linalg.eigh(rows @ rows.T)
    return (left * strength.clamp(min=0).sqrt())[:, -count:]


def _squared_distances(points: Tensor, centres: Tensor) -> Tensor:
    return torch.addmm(centres.square().sum(1) + points.square().sum(1, keepdim=True), points, centres.T, alpha=-2)


def k_means(points: Tensor, count: int) -> Tensor:
    """Hard responsibilities, largest cluster first, from greedy k-means++ and a few Lloyd steps."""
    sample = points[torch.randperm(len(points))[:_SEEDING_SAMPLE]]
    centres, nearest = [sample[0]], (sample - sample[0]).square().sum(1)
    while len(centres) < min(count, len(sample)) and float(nearest.sum()) > 1e-9:
        candidates = sample[torch.multinomial(nearest, 4, replacement=True)]
        options = torch.minimum(_squared_distances(candidates, sample).clamp(min=0), nearest)
        best = int(options.sum(1).argmin())
        centres.append(candidates[best])
        nearest = options[best]
    means = torch.stack(centres)
    for step in range(_LLOYD_STEPS):
        used = points if step == _LLOYD_STEPS - 1 else sample
        assigned = torch.addmm(means.square().sum(1), used, means.T, alpha=-2).argmin(1)
        sizes = torch.bincount(assigned, minlength=len(means)).unsqueeze(1)
        means = torch.where(
            sizes > 0, torch.zeros_like(means).index_add_(0, assigned, used) / sizes.clamp(min=1), means
        )
    rank = sizes[:, 0].argsort(descending=True, stable=True).argsort()
    return torch.nn.functional.one_hot(rank[assigned], count).double()
