"""A relation as the dense program sees it: every cell, with a plate and a cluster for each label."""

import math
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from cobayes.data import Relation, Relations
from cobayes.data.core.errors import require_memory
from cobayes.models.core.distributions import tensor
from cobayes.models.families.blocks import open_grid


def assigned(relation: Relation, clusters: Mapping[str, Tensor] | None = None) -> dict[str, Tensor]:
    """Values for the assignments' sites, from a vector for each clustering. By default all labels are in cluster 0."""
    grid = dict(zip(relation.axes, open_grid(relation.shape), strict=True))
    return {
        f"{axis}_cluster": clusters[axis][grid[axis]] if clusters else 0 * grid[axis] for axis in relation.clusterings
    }


def label_plate(relation: Relation, axis: str) -> Any:
    """A plate over the labels of an axis."""
    return pyro.plate(f"{axis}_labels", len(relation.labels[axis]), dim=relation.axes.index(axis) - len(relation.axes))


def label_plates(relation: Relation) -> dict[str, Any]:
    """One for each axis."""
    return {axis: label_plate(relation, axis) for axis in relation.axes}


def clusters_of_cells(data: Relations, name: str, clusters: Mapping[str, Tensor]) -> list[Tensor]:
    """For each axis of one relation, its labels' clusters, shaped to broadcast over the cells."""
    relation, found = data[name], []
    grid = dict(zip(relation.axes, open_grid(relation.shape), strict=True))
    for (axis, at), owner in zip(grid.items(), data.owners(name), strict=True):
        own = clusters[owner]
        if axis in relation.moving:
            found.append(own.reshape(len(at), -1)[at, grid[str(relation.time)]])
        else:  # one that is enumerated has further dimensions, and is in place
            found.append(own if data.is_alone and owner == axis else own.reshape(at.shape))
    return found


def every_block(relation: Relation, memberships: Sequence[Tensor]) -> tuple[list[Tensor], Tensor]:
    """Each axis's clusters in a dimension of its own, and each cell's chance of each block: (*blocks, *cells)."""
    shape = [*(each.shape[1] for each in memberships), *relation.shape]
    require_memory(200.0 * math.prod(shape), "Scoring every cell in every block", "Lower max_clusters, or use fit()")
    grid = open_grid(shape)
    clusters, cells = grid[: len(memberships)], grid[len(memberships) :]
    chances = [each[at, cluster] for each, at, cluster in zip(memberships, cells, clusters, strict=True)]
    if relation.shared:  # both ends of a self-link have one assignment
        first, second = relation.pair
        chances[second] = torch.where(
            cells[first] == cells[second], clusters[first] == clusters[second], chances[second]
        )
    return clusters, reduce(torch.mul, chances)


def sample_assignments(relation: Relation, plate: Any, axis: str, logits: Tensor, is_alone: bool = True) -> None:
    """The guide's site for an axis's assignments, from logits of shape (labels, K) or (labels, steps, K)."""
    # Enumeration cannot express a clustering that meets itself in a cell, is in several relations, or moves.
    infer = {"enumerate": "parallel"} if is_alone and not relation.shared and not relation.moving else {}
    with plate:
        shaped = logits.reshape(len(logits), *[1] * (-plate.dim - 1), *logits.shape[1:])
        pyro.sample(f"{axis}_cluster", dist.Categorical(logits=shaped).to_event(logits.dim() - 2), infer=infer)


def dense_cells(relation: Relation) -> tuple[Tensor, Tensor, Tensor]:
    """Which cells are present, which are known, and their values (NaN where there is none)."""
    components = max(1, len(relation.value_names))
    size = 64 * math.prod(relation.shape) * components
    require_memory(size, f"The dense program over {relation.shape} cells", "Use fit(), which works on sparse data")
    present, values = np.zeros(relation.shape), np.full((*relation.shape, components), np.nan)
    present[tuple(relation.codes)] = 1
    if relation.value_names:
        values[tuple(relation.codes)] = relation.values
    known = relation.is_known(np.indices(relation.shape).reshape(len(relation.axes), -1)).reshape(relation.shape)
    return tensor(present), torch.tensor(known), tensor(values)


def first_logits(relation: Relation, axis: str, clusters: int) -> Tensor:
    """Lean each label towards the most similar of a few far-apart ones: equal logits are a saddle point."""
    present, _, values = dense_cells(relation)
    if not relation.directed:
        present, values = (each.fmax(each.transpose(*relation.pair)) for each in (present, values))
    if relation.value_names:
        values = (values - tensor(relation.centre)) / tensor(relation.spread)
    rows = torch.cat([present.unsqueeze(-1), values.nan_to_num()], -1).movedim(relation.axes.index(axis), 0).flatten(1)
    left, strength, _ = torch.linalg.svd(rows - rows.mean(0), full_matrices=False)
    points = (left * strength)[:, :clusters]
    seeds = [int(torch.randint(len(points), ()))]
    while len(seeds) < clusters:
        seeds.append(int(torch.cdist(points, points[seeds]).amin(1).argmax()))
    logits = 4 * torch.nn.functional.one_hot(torch.cdist(points, points[seeds]).argmin(1), clusters).double()
    return logits.unsqueeze(1).repeat(1, relation.steps, 1) if axis in relation.moving else logits
