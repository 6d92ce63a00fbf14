"""The effects of the entries' covariates on their values."""

import math
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from cobayes.data import Relation
from cobayes.models.components.offsets import normal_side, offset_unit
from cobayes.models.core.distributions import base_of, tensor
from cobayes.models.core.isolation import current_device

_LEAST_LOG_UNIT = 1.0
"""The logs' spread is net of the covariates, and is tiny where those explain nearly everything."""


def sample_effects(relation: Relation, any_value: Any, prior: Any) -> dict[str, Tensor]:
    """The site ``effects``, shape (components, covariates), if there are any.

    By default, the part of a covariate that the others do not share moves a value by about the values' own spread.
    """
    if relation.covariates.empty:
        return {}
    unit = offset_unit(any_value, relation)
    if shifted := normal_side(any_value, relation):
        unit = unit.maximum(tensor(np.nanstd(shifted.values, axis=0)))
    elif isinstance(base_of(any_value), dist.LogNormal):
        unit = unit.clamp(min=_LEAST_LOG_UNIT)
    sizes = unit.unsqueeze(1) / tensor(relation.covariate_spreads)
    return {"effects": pyro.sample("effects", (prior or dist.Normal(0.0, sizes)).expand(sizes.shape).to_event(2))}


def effect_of(effects: Tensor, covariates: Tensor) -> Tensor:
    """What covariates add to each component."""
    return (effects * covariates.unsqueeze(-2)).sum(-1)


def centred_covariates(relation: Relation) -> Tensor:
    """Shape (entries, covariates)."""
    return tensor((relation.encoded_covariates - relation.covariate_means).to_numpy(float))


def lend_covariates(relation: Relation) -> np.ndarray:
    """Give every cell without an entry the covariates of a random entry. Returns each cell's entry, in flat order."""
    rows = torch.randint(relation.entries, (math.prod(relation.shape),))
    rows[torch.as_tensor(relation.keys)] = torch.arange(relation.entries)
    tables = torch.arange(len(rows)), centred_covariates(relation)[rows]
    vars(relation)["_covariate_tables"] = {str(current_device()): tables}
    return rows.cpu().numpy()


def covariates_at(relation: Relation, cells: Any) -> Tensor:
    """Those of some cells, less their means, in a last dimension. A cell without an entry has 0."""
    tables = vars(relation).setdefault("_covariate_tables", {})
    if (device := str(current_device())) not in tables:
        tables[device] = torch.as_tensor(relation.keys), centred_covariates(relation)
    (keys, table), wanted = tables[device], torch.zeros((), dtype=torch.long)
    for size, at in zip(relation.shape, cells, strict=True):
        wanted = wanted * size + at
    found = torch.searchsorted(keys, wanted.contiguous()).clamp(max=len(keys) - 1).unsqueeze(-1)
    return table[found].squeeze(-2) * (keys[found] == wanted.unsqueeze(-1))
