"""The effects of the entries' covariates on their values."""

from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from cobayes.data import Relation
from cobayes.models.components.offsets import offset_unit
from cobayes.models.core.distributions import base_of, is_real, tensor
from cobayes.models.core.isolation import current_device


def sample_effects(relation: Relation, any_value: Any, prior: Any) -> Tensor:
    """The site ``effects``, shape (components, covariates).

    By default, a covariate's standard deviation moves a value by about the values' own.
    """
    spreads = tensor(relation.encoded_covariates.std(ddof=0).to_numpy())
    unit = offset_unit(any_value, relation)
    if is_real(any_value.support):
        unit = unit.maximum(tensor(np.nanstd(relation.values, axis=0)))
    elif isinstance(base_of(any_value), dist.LogNormal):
        unit = unit.clamp(min=1)
    sizes = unit.unsqueeze(1) / spreads
    return pyro.sample("effects", (prior or dist.Normal(0.0, sizes)).expand(sizes.shape).to_event(2))


def effect_of(effects: Tensor, covariates: Tensor) -> Tensor:
    """What covariates add to each component."""
    return (effects * covariates.unsqueeze(-2)).sum(-1)


def centred_covariates(relation: Relation) -> Tensor:
    """Shape (entries, covariates)."""
    table = relation.encoded_covariates
    return tensor((table - table.mean()).to_numpy(float))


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
