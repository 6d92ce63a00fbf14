"""A good start: k-means on a spectral embedding of each axis."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from cobayes.inference.blocks.conjugate.terms import Observations
from cobayes.inference.blocks.sparse.cells import Cells, Features
from cobayes.inference.blocks.sparse.tall import column_sums, cross
from cobayes.inference.blocks.sparse.whole import Whole

_POWER_STEPS = 4
_LLOYD_STEPS = 5
_SEEDING_SAMPLE = 5000
_SAME = 1e-8
"""Points with a smaller squared distance are one."""


class Embedder:
    """Places each label by what it relates to, and how.

    ``values`` are standardised, with shape (components, cells) and 0 for blanks. When ``balanced``, how much a label
    relates is divided out.
    """

    def __init__(self, seen: Observations, values: Tensor, balanced: bool) -> None:
        relation, self.whole, self.balanced = seen.relation, seen.whole, balanced
        self.relation, self._dtype = relation, seen.present.dtype
        cells = (
            Cells(relation, relation.codes, tied=False, still=True)
            if relation.shared or relation.moving
            else seen.present
        )
        features = values / math.sqrt(len(values)) if len(values) > 1 else values
        self._features = Features(cells, [None, *features] if relation.absences else list(features))
        self._scales = []
        for axis in range(len(relation.axes) if balanced else 0):
            ends = next(each for each in seen.roles if axis in each)
            counts = self.whole.over_cells(axis, torch.stack([cells.degrees(end) for end in ends]).sum(0)).double()
            mean = self.whole.over_labels(axis, counts.sum()) / self.whole.labels(axis, counts)
            self._scales.append((counts + mean / 10).rsqrt().unsqueeze(1).to(self._dtype))

    def _scaled(self, axis: int, rows: Tensor) -> Tensor:
        return rows * self._scales[axis] if self.balanced else rows

    def embed(self, clusters: Sequence[int]) -> dict[str, Tensor]:
        """Coordinates for each clustering's labels, by subspace iteration. They are the same at every step."""
        relation, whole, points = self.relation, self.whole, {}
        bases = [
            # The first axis is placed by the others, and so needs no start unless it is one of them.
            self._scaled(axis, torch.randn(size, count, dtype=self._dtype))
            if axis or relation.axes[0] in relation.shared
            else torch.empty(size, 0)
            for axis, (size, count) in enumerate(zip(relation.shape, clusters, strict=True))
        ]
        for _ in range(_POWER_STEPS):
            for clustering in relation.clusterings:
                axes = [axis for axis, owner in enumerate(relation.owners) if owner == clustering]
                profiles = [self._scaled(axis, self._features.profiles(axis, bases)) for axis in axes]
                profiles = profiles if relation.directed else [torch.stack(profiles).sum(0)]
                joined = whole.over_cells(axes[0], torch.cat(profiles, 1) if len(profiles) > 1 else profiles[0])
                points[clustering], lengths = _principal(joined, clusters[axes[0]], axes[0], whole)
                for axis in axes:
                    bases[axis] = self._scaled(axis, points[clustering] / lengths.clamp(min=1e-9).to(self._dtype))
        # Busy labels lie far out and far apart, and would take most of the clusters. They are drawn in.
        power = 1.0 if self.balanced else 0.5
        points = {
            name: each / each.norm(dim=1, keepdim=True).clamp(min=1e-12) ** power for name, each in points.items()
        }
        steps = len(relation.labels[str(relation.time)]) if relation.moving else 1
        return {name: each.repeat(steps, 1) if name in relation.moving else each for name, each in points.items()}


def together(points: Sequence[Tensor], count: int) -> Tensor:
    """One embedding from those that several relations give the same labels."""
    return points[0] if len(points) == 1 else _principal(torch.cat(list(points), 1), count, 0, Whole())[0]


def _principal(rows: Tensor, count: int, axis: int, whole: Whole) -> tuple[Tensor, Tensor]:
    """The rows' coordinates along their leading singular vectors, and the length of each column of those."""
    labels = whole.labels(axis, rows)
    if labels >= rows.shape[1]:
        directions = torch.linalg.eigh(whole.over_labels(axis, cross(rows, rows))).eigenvectors[:, -count:]
        points = rows @ whole.agreed(_signed(directions)).to(rows.dtype)
    else:
        every = whole.rows(axis, rows, torch.arange(labels)).double()
        strength, left = torch.linalg.eigh(every @ every.T)
        points = whole.own(axis, whole.agreed(_signed(left) * strength.clamp(min=0).sqrt()))[:, -count:].to(rows.dtype)
    return points, whole.over_labels(axis, column_sums(points.square())).sqrt()


def _signed(vectors: Tensor) -> Tensor:
    """An eigenvector's sign is up to rounding. Fix it, so that a fit does not depend on how its sums were split."""
    return vectors * vectors.gather(0, vectors.abs().argmax(0, keepdim=True)).sign()


def _nearest(points: Tensor, means: Tensor) -> Tensor:
    return torch.addmm(means.square().sum(1), points, means.T, alpha=-2).min(1).indices


def _seeds(points: Tensor, count: int) -> Tensor:
    """By k-means++ (Arthur and Vassilvitskii, 2007). There are fewer if fewer points are distinct."""
    squares, gaps, chosen, totals = points.square().sum(1), torch.full([len(points)], 1e30), [], []
    for luck in torch.rand(count, 1):
        sums = torch.threshold(gaps, _SAME, 0).cumsum(0)
        chosen.append(at := torch.searchsorted(sums, luck * sums[-1], right=True).clamp_(max=len(points) - 1))
        totals.append(sums[-1])
        gaps = gaps.minimum(torch.addmv(squares + squares[at], points, points[at][0], alpha=-2))
    return points[torch.cat(chosen)[torch.stack(totals) > 0]]


def k_means(points: Tensor, count: int, axis: int, whole: Whole) -> Tensor:
    """Hard responsibilities, largest cluster first, from a few Lloyd steps on a sample of an axis's labels."""
    chosen = torch.randperm(whole.labels(axis, points))[:_SEEDING_SAMPLE]
    # Rounded, so that a label without entries, which is as far from every centre, falls the same way on any machine.
    sample = whole.rows(axis, points, chosen).double().round(decimals=6)
    means = _seeds(sample, count)
    for _ in range(_LLOYD_STEPS):
        nearest = _nearest(sample, means)
        sizes = nearest.bincount(minlength=len(means)).unsqueeze(1)
        means = (torch.zeros_like(means).index_add_(0, nearest, sample) / sizes).where(sizes > 0, means)
    means = whole.agreed(torch.cat([means, means[:1].expand(count - len(means), -1)])).to(points.dtype)
    assigned = _nearest(points, means)
    sizes = whole.over_labels(axis, torch.bincount(assigned, minlength=count))
    return torch.eye(count, dtype=points.dtype)[sizes.argsort(descending=True, stable=True).argsort()[assigned]]
