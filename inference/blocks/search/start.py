"""A good start: k-means on a spectral embedding of each axis."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from cobayes.inference.blocks.conjugate.terms import Observations
from cobayes.inference.blocks.sparse.cells import Cells, Features
from cobayes.inference.blocks.sparse.tall import column_sums, cross
from cobayes.inference.blocks.sparse.whole import Ranks

_POWER_STEPS = 4
_LLOYD_STEPS = 5
_SEEDING_SAMPLE = 5000


class Embedder:
    """Places each label by what it relates to, and how.

    ``values`` are standardised, with shape (components, cells) and 0 for blanks. When ``balanced``, how much a label
    relates is divided out.
    """

    def __init__(self, seen: Observations, values: Tensor, balanced: bool) -> None:
        relation, self.ranks, self.balanced = seen.relation, seen.ranks, balanced
        self.relation, self._dtype = relation, seen.present.dtype
        cells = Cells(relation, relation.codes, tied=False) if relation.shared else seen.present
        features = values / math.sqrt(len(values)) if len(values) > 1 else values
        self._features = Features(cells, [None, *features] if relation.absences else list(features))
        self._scales = []
        for axis in range(len(relation.axes) if balanced else 0):
            counts = self.ranks.over_cells(axis, cells.degrees(axis)).double()
            mean = self.ranks.over_labels(axis, counts.sum()) / self.ranks.labels(axis, counts)
            self._scales.append((counts + mean / 10).rsqrt().unsqueeze(1).to(self._dtype))

    def _scaled(self, axis: int, rows: Tensor) -> Tensor:
        return rows * self._scales[axis] if self.balanced else rows

    def embed(self, clusters: Sequence[int]) -> dict[str, Tensor]:
        """Coordinates for each clustering's labels, by subspace iteration from a random start."""
        relation, ranks, points = self.relation, self.ranks, {}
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
                joined = ranks.over_cells(axes[0], torch.cat(profiles, 1) if len(axes) > 1 else profiles[0])
                points[clustering], lengths = _principal(joined, clusters[axes[0]], axes[0], ranks)
                for axis in axes:
                    bases[axis] = self._scaled(axis, points[clustering] / lengths.clamp(min=1e-9).to(self._dtype))
        # Busy labels lie far out and far apart, and would take most of the clusters. They are drawn in.
        power = 1.0 if self.balanced else 0.5
        return {name: each / each.norm(dim=1, keepdim=True).clamp(min=1e-12) ** power for name, each in points.items()}


def _principal(rows: Tensor, count: int, axis: int, ranks: Ranks) -> tuple[Tensor, Tensor]:
    """The rows' coordinates along their leading singular vectors, and the length of each column of those."""
    labels = ranks.labels(axis, rows)
    if labels >= rows.shape[1]:
        directions = torch.linalg.eigh(ranks.over_labels(axis, cross(rows, rows))).eigenvectors[:, -count:]
        points = rows @ ranks.agreed(_signed(directions)).to(rows.dtype)
    else:
        whole = ranks.rows(axis, rows, torch.arange(labels)).double()
        strength, left = torch.linalg.eigh(whole @ whole.T)
        points = ranks.own(axis, ranks.agreed(_signed(left) * strength.clamp(min=0).sqrt()))[:, -count:].to(rows.dtype)
    return points, ranks.over_labels(axis, column_sums(points.square())).sqrt()


def _signed(vectors: Tensor) -> Tensor:
    """An eigenvector's sign is up to rounding. Fix it, so that a fit does not depend on how its sums were split."""
    return vectors * vectors.gather(0, vectors.abs().argmax(0, keepdim=True)).sign()


def _nearest(points: Tensor, centres: Tensor) -> Tensor:
    return torch.addmm(centres.square().sum(1), points, centres.T, alpha=-2).argmin(1)


def _seeds(sample: Tensor, count: int) -> Tensor:
    """Greedy k-means++."""
    lengths = sample.square().sum(1)
    centres, nearest = [sample[0]], (sample - sample[0]).square().sum(1)
    # The draws do not depend on the data, so that all ranks' random streams stay in step.
    for chances in torch.rand(min(count, len(sample)) - 1, 4):
        reached = nearest.cumsum(0)
        if float(reached[-1]) <= 1e-9:
            break
        candidates = torch.searchsorted(reached, chances * reached[-1]).clamp(max=len(sample) - 1)
        distances = torch.addmm(lengths[candidates].unsqueeze(1) + lengths, sample[candidates], sample.T, alpha=-2)
        options = torch.minimum(distances.clamp_(min=0), nearest)
        best = int(options.sum(1).argmin())
        centres.append(sample[candidates[best]])
        nearest = options[best]
    return torch.stack(centres)


def k_means(points: Tensor, count: int, axis: int, ranks: Ranks) -> Tensor:
    """Hard responsibilities, largest cluster first, from a few Lloyd steps on a sample of an axis's labels."""
    sample = ranks.rows(axis, points, torch.randperm(ranks.labels(axis, points))[:_SEEDING_SAMPLE]).double()
    means = _seeds(sample, count)
    for _ in range(_LLOYD_STEPS):
        assigned = _nearest(sample, means)
        sizes = torch.bincount(assigned, minlength=len(means)).unsqueeze(1)
        sums = torch.zeros_like(means).index_add_(0, assigned, sample)
        means = torch.where(sizes > 0, sums / sizes.clamp(min=1), means)
    # Ranks may have found different numbers of seeds, so the leader's come padded with copies of its first.
    means = ranks.agreed(torch.cat([means, means[:1].expand(count - len(means), -1)]))
    assigned = _nearest(points, means.to(points.dtype))
    sizes = ranks.over_labels(axis, torch.bincount(assigned, minlength=count))
    return torch.eye(count, dtype=points.dtype)[sizes.argsort(descending=True, stable=True).argsort()[assigned]]
