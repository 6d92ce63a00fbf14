"""How present a cell has been at the steps before."""

from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cobayes.data import Relation
from cobayes.models.core.distributions import tensor
from cobayes.models.core.isolation import current_device

FADING = (0.0, 0.5, 0.9)
"""A history is three moving averages, in which a step weighs so much of the next. The first is the last step."""


def one_step_on(history: Tensor, present: Tensor) -> Tensor:
    """The next step's history."""
    return tensor(FADING) * history + (1 - tensor(FADING)) * present.unsqueeze(-1)


def history_at(relation: Relation, cells: Any) -> Tensor:
    """That of some cells, up to the step after the last, in a last dimension. An unknown cell counts as absent."""
    tables = vars(relation).setdefault("_history_tables", {})
    if (device := str(current_device())) not in tables:
        tables[device] = _after_each_entry(relation, relation.codes)
    (keys, after), wanted = tables[device], _keys(relation, cells).unsqueeze(-1)
    last = (torch.searchsorted(keys, wanted.contiguous()) - 1).clamp(min=0)
    since = wanted - keys[last] - 1
    is_own = (since >= 0) & (keys[last] // (relation.steps + 1) == wanted // (relation.steps + 1))
    return after[last].squeeze(-2) * tensor(FADING) ** since.clamp(0, relation.steps) * is_own


def remember(relation: Relation, codes: np.ndarray) -> None:
    """Take a relation's histories from these entries, in place of its own."""
    vars(relation)["_history_tables"] = {str(current_device()): _after_each_entry(relation, codes)}


def total_history(relation: Relation) -> Tensor:
    """Summed over the present and the absent cells."""
    later = relation.steps - 1 - tensor(relation.codes[relation.axes.index(str(relation.time))])
    unknown = history_at(relation, torch.as_tensor(relation.unknown).long())
    return ((1 - tensor(FADING) ** later.unsqueeze(1)).sum(0) - unknown.sum(0)).clamp(min=0)


def _keys(relation: Relation, cells: Any) -> Tensor:
    """Flat positions in which one cell's steps follow one another."""
    keys, time = torch.zeros((), dtype=torch.long), relation.axes.index(str(relation.time))
    for axis, (size, at) in enumerate(zip(relation.shape, cells, strict=True)):
        keys = keys if axis == time else keys * size + at
    return keys * (relation.steps + 1) + cells[time]


def _after_each_entry(relation: Relation, codes: np.ndarray) -> tuple[Tensor, Tensor]:
    """The entries' sorted keys, after one of no cell; and the history of the step after each."""
    keys = np.r_[-1, np.sort(_keys(relation, torch.as_tensor(codes).long()).cpu().numpy())]
    cells, fading = pd.Series(keys // (relation.steps + 1)), np.array(FADING)
    after = np.tile(1 - fading, (len(keys), 1))
    for turn, rows in cells.groupby(cells.groupby(cells).cumcount()).indices.items():
        if turn:
            after[rows] += after[rows - 1] * fading ** (keys[rows] - keys[rows - 1])[:, None]
    return torch.as_tensor(keys), tensor(after)
