"""The table of blocks."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cobayes.data.core.keys import cell_keys
from cobayes.inference.blocks.program.program import chance_of
from cobayes.inference.blocks.results.predictive import Draws
from cobayes.inference.blocks.results.values import CellValues
from cobayes.inference.core.result import Fit
from cobayes.models.families.blocks import Globals


def _typical_cells(draws: Draws, numbers: Tensor) -> tuple[Tensor, Tensor | None]:
    """Draws (blocks, draws) of the chance and the mean value of a cell whose labels are their clusters' average."""
    program, restart, relation = draws.program, draws.restart, draws.program.relation
    owners = dict(zip(relation.axes, relation.owners, strict=True))
    if program.is_dense:
        members = [restart.responsibilities[owner].argmax(0)[restart.occupied[owner]] for owner in relation.owners]
        chance, value = draws.cells(torch.stack([each[at] for each, at in zip(members, numbers, strict=True)]))
        return chance, None if value is None else value.mean

    def average(axis: str, values: Tensor) -> Tensor:
        shares = restart.responsibilities[owners[axis]]
        return torch.einsum("sn...,nk->sk...", values, shares / shares.sum(0).clamp(min=1e-12))

    labels = {name: {axis: average(axis, v) for axis, v in axes.items()} for name, axes in draws.globals.labels.items()}
    clusters = [restart.occupied[owner][at].unsqueeze(1) for owner, at in zip(relation.owners, numbers, strict=True)]
    cell = program.cell_at(Globals({}, draws.globals.blocks, labels), clusters, clusters, torch.arange(draws.count))
    shape = numbers.shape[1], draws.count
    return chance_of(cell.present).expand(shape), None if cell.value is None else CellValues(cell.value, shape).mean


def entries_by_block(codes: np.ndarray, clusters: Sequence[np.ndarray], shape: Sequence[int]) -> np.ndarray:
    """How many of some cells each block holds, given the cluster of each axis's labels."""
    counts = np.zeros(math.prod(shape), dtype=np.int64)
    for part in np.array_split(codes, 1 + codes.shape[1] // 2**22, axis=1):
        blocks = cell_keys([each[at] for each, at in zip(clusters, part, strict=True)], shape)
        counts += np.bincount(blocks, minlength=len(counts))
    return counts.reshape(shape)


def block_table(draws: Draws, tails: tuple[float, float] | None, entries: np.ndarray | None = None) -> pd.DataFrame:
    """A row for each block of occupied clusters. Without ``tails`` the intervals are left empty.

    ``entries`` has each block's count, in the restart's own numbering, if the relation's cells are not at hand.
    """
    restart, relation = draws.restart, draws.program.relation
    assigned = [restart.assignments(owner).numpy() for owner in relation.owners]
    shape = [int(each.max()) + 1 for each in assigned]
    numbers = np.indices(shape).reshape(len(shape), -1)
    table = pd.DataFrame({f"{axis}_cluster": at for axis, at in zip(relation.axes, numbers, strict=True)})
    table["cells"] = np.prod([np.bincount(each)[at] for each, at in zip(assigned, numbers, strict=True)], axis=0)
    if entries is None:
        table["entries"] = entries_by_block(relation.codes, assigned, shape).ravel()
    else:
        table["entries"] = entries[np.ix_(*(restart.occupied[owner].numpy() for owner in relation.owners))].ravel()

    parts = []
    for chunk in torch.as_tensor(numbers).split(max(1, 2**20 // draws.count), dim=1):
        chance, mean = _typical_cells(draws, chunk)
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
