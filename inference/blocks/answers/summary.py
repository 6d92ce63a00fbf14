"""The table of blocks."""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cobayes.data import Relation
from cobayes.data.core.cells.keys import cell_keys
from cobayes.inference.blocks.answers.predictive import Draws
from cobayes.inference.blocks.answers.values import CellValues
from cobayes.inference.blocks.program.program import chance_of
from cobayes.inference.blocks.restart import Restart
from cobayes.inference.result import Fit
from cobayes.models.core.distributions import tensor
from cobayes.models.distributions.readings import Readings, Units
from cobayes.models.families.blocks import Globals

_MEMBERS = 12


def _typical_cells(draws: Draws, numbers: Tensor, is_standard: bool) -> tuple[Tensor, Tensor | None]:
    """Draws (blocks, draws) of the chance and the mean value of a cell whose labels are their clusters' average."""
    program, restart, relation = draws.program, draws.restart, draws.program.relation
    owners = dict(zip(relation.axes, relation.owners, strict=True))
    if program.is_dense:
        members = [restart.responsibilities[owner].argmax(0)[restart.occupied[owner]] for owner in relation.owners]
        chance, value = draws.cells(torch.stack([each[at] for each, at in zip(members, numbers, strict=True)]))
        return chance, None if value is None else value.mean

    def average(axis: str, values: Tensor, by_step: bool = False) -> Tensor:
        memberships = restart.responsibilities[owners[axis]]
        memberships = (memberships / memberships.sum(0).clamp(min=1e-12)).view(
            -1, values.shape[1], memberships.shape[1]
        )
        if by_step:
            return torch.einsum("snt,tnk->sk", values, memberships).unsqueeze(-1)
        return torch.einsum("sn...,nk->sk...", values, memberships.sum(0))

    labels, steps = (
        {name: {axis: average(axis, each, by_step) for axis, each in axes.items()} for name, axes in own.items()}
        for own, by_step in ((draws.globals.labels, False), (draws.globals.steps, True))
    )
    clusters = [restart.occupied[owner][at].unsqueeze(1) for owner, at in zip(relation.owners, numbers, strict=True)]
    block_steps = {name: each.mean(-1, keepdim=True) for name, each in draws.globals.block_steps.items()}
    averaged = Globals({}, draws.globals.blocks, labels, steps, block_steps, shared=draws.globals.shared)
    cell = program.cell_of(averaged.at(relation, clusters, clusters, torch.arange(draws.count), is_typical=True))
    shape = numbers.shape[1], draws.count
    if isinstance(cell.value, Readings) and relation.units.index.name and not is_standard:
        return chance_of(cell.present).expand(shape), _in_own_units(cell.value, draws, numbers).unsqueeze(-1)
    return chance_of(cell.present).expand(shape), None if cell.value is None else CellValues(cell.value, shape).mean


def _in_own_units(value: Readings, draws: Draws, numbers: Tensor) -> Tensor:
    """The mean over some members of each cluster, of the axis whose labels have their own units."""
    relation, axis = draws.program.relation, str(draws.program.relation.units.index.name)
    at, order = relation.axes.index(axis), tensor(relation.units["centre"].to_numpy()).argsort()
    owner, scales = relation.owners[at], draws.globals.labels["scale"][axis]
    clusters = draws.restart.assignments(owner)[-len(order) :][order]
    order, sizes = order[clusters.argsort(stable=True)], clusters.bincount(minlength=int(numbers[at].max()) + 1)
    total = torch.zeros(())
    for share in (torch.arange(_MEMBERS) + 0.5) / _MEMBERS:
        members = order[(sizes.cumsum(0) - share * sizes).long().clamp(max=len(order) - 1)][numbers[at]]
        units = Units.of(relation, [members.unsqueeze(1)] * len(numbers))
        total = total + Readings(value.loc, value.scale, scales[:, members].T, units).mean
    return total / _MEMBERS


def _cells_by_block(relation: Relation, restart: Restart, shape: Sequence[int]) -> np.ndarray:
    """How many cells each block's labels make. An undirected tie counts once, and labels meet only within a step."""
    steps, sizes = relation.steps, []
    for axis, owner, count in zip(relation.axes, relation.owners, shape, strict=True):
        clusters = restart.assignments(owner).numpy()
        counted = np.resize(relation.listed.get(axis, True), len(clusters)) & np.asarray(
            restart.attending.get(owner, True)
        )
        places = (np.arange(len(clusters)) * steps // len(clusters) * count + clusters)[counted]
        sizes.append(np.bincount(places, minlength=steps * count).reshape(steps, count))

    def product(axes: Sequence[int]) -> np.ndarray:
        return np.einsum(*(each for at in axes for each in (sizes[at], [len(shape), at])), list(axes))

    cells = product(range(len(shape)))
    if relation.shared:
        first, second = relation.pair
        loops = np.expand_dims(product([at for at in range(len(shape)) if at != second]), second)
        grid = np.indices(shape)
        within = (cells - loops) // (1 if relation.directed else 2) + loops * relation.self_links
        cells = np.where(grid[first] == grid[second], within, cells)
    return cells


def entries_by_block(codes: np.ndarray, clusters: Sequence[np.ndarray], shape: Sequence[int]) -> np.ndarray:
    """How many of some cells each block holds, given the cluster of each axis's labels."""
    counts = np.zeros(math.prod(shape), dtype=np.int64)
    for part in np.array_split(codes, 1 + codes.shape[1] // 2**22, axis=1):
        blocks = cell_keys([each[at] for each, at in zip(clusters, part, strict=True)], shape)
        counts += np.bincount(blocks, minlength=len(counts))
    return counts.reshape(shape)


def block_table(
    draws: Draws,
    tails: tuple[float, float] | None,
    entries: np.ndarray | None,
    groups: Sequence[np.ndarray] | None,
    is_standard: bool,
) -> pd.DataFrame:
    """A row for each block of occupied clusters. Without ``tails`` the intervals are left empty.

    ``entries`` has each block's count, in the restart's own numbering, if the relation's cells are not at hand.
    ``groups`` has, for each axis, the coarser cluster of each cluster. Labels with units of their own are taken in
    standard ones if ``is_standard``.
    """
    restart, relation = draws.restart, draws.program.relation
    assigned = [restart.assignments(owner).numpy() for owner in relation.owners]
    shape = [len(restart.occupied[owner]) for owner in relation.owners]
    numbers = np.indices(shape).reshape(len(shape), -1)
    table = pd.DataFrame({f"{axis}_cluster": at for axis, at in zip(relation.axes, numbers, strict=True)})
    table["cells"] = _cells_by_block(relation, restart, shape).ravel()
    if entries is None:
        entries = entries_by_block(np.asarray(relation.members_at(relation.codes)), assigned, shape)
        if not relation.directed:
            entries = entries + entries.swapaxes(*relation.pair) * np.not_equal(*np.indices(shape)[relation.pair])
        table["entries"] = entries.ravel()
    else:
        table["entries"] = entries[np.ix_(*(restart.occupied[owner].numpy() for owner in relation.owners))].ravel()

    parts, typical = [], partial(_typical_cells, draws, is_standard=is_standard)
    if groups is not None:
        table, found = _coarser(table, draws, typical, numbers, groups)
    else:
        found = map(typical, torch.as_tensor(numbers).split(_chunk(draws), dim=1))
    for chance, mean in found:
        columns = {}
        named = [("presence", "presence", chance)]
        if mean is not None:
            named += [(f"{name}_mean", name, mean[..., at]) for at, name in enumerate(relation.value_names)]
        for centre, stem, values in named:
            columns[centre] = values.mean(1).numpy()
            ends = tails and np.quantile(values.numpy(), tails, axis=1)
            columns[f"{stem}_low"], columns[f"{stem}_high"] = Fit._interval(columns[centre], ends)
        parts.append(pd.DataFrame(columns))
    return table.join(pd.concat(parts, ignore_index=True))


def _chunk(draws: Draws) -> int:
    return max(1, 2**20 // draws.count)


def _coarser(
    table: pd.DataFrame,
    draws: Draws,
    typical: Callable[[Tensor], Any],
    numbers: np.ndarray,
    groups: Sequence[np.ndarray],
) -> tuple[pd.DataFrame, Iterable[tuple[Tensor, Tensor | None]]]:
    """The table for groups of clusters, and draws of their presence and mean value: averages over their cells."""
    relation, shape = draws.program.relation, [int(each.max()) + 1 for each in groups]
    coarse = np.stack([each[at] for each, at in zip(groups, numbers, strict=True)])
    is_mirror = np.zeros(len(table), dtype=bool)
    if not relation.directed:  # within a group, two clusters' ties are listed twice
        is_mirror = np.equal(*coarse[relation.pair]) & np.greater(*numbers[relation.pair])
    keys, counts = torch.as_tensor(cell_keys(coarse, shape)), table[["cells", "entries"]].mul(~is_mirror, axis=0)
    sizes = tensor(counts["cells" if relation.absences else "entries"].to_numpy()).unsqueeze(1) + 1e-9
    sums = torch.zeros(math.prod(shape), draws.count, 2 + len(relation.value_names))
    for rows in torch.arange(len(table)).split(_chunk(draws)):
        chance, mean = typical(torch.as_tensor(numbers)[:, rows])
        present = (sizes[rows] * chance.clamp(min=1e-30)).unsqueeze(-1)
        sums[..., :2].index_add_(0, keys[rows], torch.cat([sizes[rows, None].expand_as(present), present], -1))
        if mean is not None:
            sums[..., 2:].index_add_(0, keys[rows], present * mean)
    table = counts.groupby([pd.Series(each, name=name) for name, each in zip(table, coarse, strict=False)]).sum()
    means = sums[..., 2:] / sums[..., 1:2] if draws.program.has_values else None
    return table.reset_index(), [(sums[..., 1] / sums[..., 0], means)]
