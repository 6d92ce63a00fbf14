"""A good start: k-means on a spectral embedding of each axis."""

import itertools
import math
import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from scipy.cluster.vq import kmeans2
from torch import Tensor
from torch.nn.functional import normalize, pad

from cobayes.data import Relations
from cobayes.inference.blocks.plan import Plan
from cobayes.inference.blocks.sparse.cells import Cells, Features
from cobayes.inference.blocks.sparse.observations import Observations
from cobayes.inference.blocks.sparse.tall import column_sums, cross
from cobayes.inference.blocks.sparse.whole import Whole
from cobayes.inference.blocks.terms.counts import DirichletValues
from cobayes.inference.blocks.terms.gaussian_sum import GaussianSum
from cobayes.inference.blocks.terms.product import GammaProduct
from cobayes.inference.blocks.terms.scores import quantile_scores
from cobayes.models import Nominal
from cobayes.models.components.offsets import normal_side
from cobayes.models.core.distributions import tensor
from cobayes.models.core.isolation import generator

_POWER_STEPS = 4
_LLOYD_STEPS = 5
_SAMPLE, _SEEDS_A_CLUSTER = 5000, 10


class _Embedder:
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
        return {
            name: each.repeat(relation.steps, 1) if name in relation.moving else each for name, each in points.items()
        }


def embed(data: Relations, plans: Mapping[str, Plan], with_values: bool = True) -> dict[str, Tensor]:
    """Points for each clustering's labels, from all the relations that have them."""
    found: dict[str, list[Tensor]] = {name: [] for name in data.clusterings}
    dtype = min((plan.seen.present.dtype for plan in plans.values()), key=lambda each: each.itemsize)
    for plan in plans.values():
        values = _values_of(plan) if with_values or "present" not in plan.search else torch.empty(0, 0)
        embedder = _Embedder(plan.seen, values, balanced=isinstance(plan.search.get("present"), GammaProduct))
        for axis, points in embedder.embed(plan.program.clusters).items():
            found[data.clustering_of[axis]].append(points.to(dtype))
    return {
        name: found[name][0] if len(found[name]) == 1 else _principal(torch.cat(found[name], 1), count, 0, Whole())[0]
        for name, count in _truncations(plans).items()
    }


def _truncations(plans: Mapping[str, Plan]) -> dict[str, int]:
    """By clustering."""
    return {
        name: size
        for plan in plans.values()
        for name, size in zip(plan.seen.owners, plan.program.clusters, strict=True)
    }


def _values_of(plan: Plan) -> Tensor:
    """Standardised, less what covariates explain, and less the labels' means if those have offsets."""
    term, relation, cells = plan.search.get("value"), plan.seen.relation, plan.seen.present
    if isinstance(term, DirichletValues) and isinstance(getattr(plan.program.model, "likelihood", None), Nominal):
        levels = torch.as_tensor(relation.values[:, 0] == relation.levels[:, None]).to(cells.dtype)
        return (levels - levels.mean(1, keepdim=True)) * math.sqrt(2 * len(levels))
    if not isinstance(term, GaussianSum):
        summary = quantile_scores(relation) if term else relation.values[:, :0]
        return torch.as_tensor(summary).T.to(cells.dtype).contiguous().nan_to_num_()
    values = term.all_values().clone() if term.offsets else term.all_values()
    if term.effects:
        relation = normal_side(plan.probe.cell.value, relation) or relation
        values = (
            tensor((relation.net_values - relation.centre) / relation.spread)
            .T.nan_to_num()
            .to(values.dtype)
            .contiguous()
        )
    for component, axis in itertools.product(values, range(len(relation.axes) if term.offsets else 0)):
        sums = torch.stack([cells.sum_by(axis, component), cells.degrees(axis)])
        total, count = plan.seen.whole.over_cells(axis, sums)
        component -= cells.take(axis, total / (count + 5))
    return values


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


def k_means(
    plans: Mapping[str, Plan], points: Mapping[str, Tensor], most: Mapping[str, int] | None = None
) -> dict[str, Tensor]:
    """Hard responsibilities for at most so many clusters, from as many of the embedding's leading directions."""
    found, whole = {}, next(iter(plans.values())).seen.whole
    for axis, (name, size) in enumerate(_truncations(plans).items()):
        count = min((most or {}).get(name, size), size)
        leading = points[name] if count == size else normalize(points[name][:, -count:])
        found[name] = pad(clustered(leading, count, axis, whole), (0, size - count))
    return found


def clustered(points: Tensor, count: int, axis: int, whole: Whole) -> Tensor:
    """Largest cluster first, from a few of Lloyd's steps on a sample of an axis's labels."""
    chosen = torch.randperm(whole.labels(axis, points))[:_SAMPLE]
    # Rounded, so that a label without entries, which is as far from every centre, falls the same way on any machine.
    sample = whole.rows(axis, points, chosen).double().round(decimals=6).cpu().numpy()
    seeds = np.unique(sample[: _SEEDS_A_CLUSTER * count], axis=0)
    with warnings.catch_warnings(action="ignore"):  # that a cluster is empty
        if len(seeds) > count:
            seeds = kmeans2(seeds, count, 1, minit="++", seed=generator())[0]
        means = tensor(kmeans2(sample, seeds, _LLOYD_STEPS, minit="matrix")[0])
    means = whole.agreed(torch.cat([means, means[:1].expand(count - len(means), -1)])).to(points.dtype)
    assigned = torch.addmm(means.square().sum(1), points, means.T, alpha=-2).min(1).indices
    sizes = whole.over_labels(axis, torch.bincount(assigned, minlength=count))
    return torch.eye(count, dtype=points.dtype)[sizes.argsort(descending=True, stable=True).argsort()[assigned]]
