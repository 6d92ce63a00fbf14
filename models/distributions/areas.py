"""The margins of many areas. A *row* is a level of the given variable, and a *cell* a combination of the others'."""

import itertools
import math
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import special
from torch import Tensor

from cobayes.data import InputError, Margins
from cobayes.data.core.counts.constraints import allowed_cells
from cobayes.data.core.errors import require_memory
from cobayes.data.core.features import encode_features
from cobayes.models.core.distributions import tensor
from cobayes.models.core.isolation import current_device
from cobayes.models.distributions.raking import NEVER

_MOST_CELLS, _FEATURE_DIRECTIONS = 1000, 8
_areas: "weakref.WeakKeyDictionary[Margins, dict[Any, Areas]]" = weakref.WeakKeyDictionary()


class Areas:
    """The areas that are not empty, as tensors.

    Attributes
    ----------
    axes : the given variable's position, and then the others'.
    kept : the areas' positions in the data.
    rows : (areas, rows) people.
    columns : (areas, columns) people with each level of the other variables.
    design : (cells, columns) the levels of each cell.
    terms : (terms, cells) the cells with each level, and then with each two.
    barred : (rows, cells) 0 for what is possible.
    codes, levels : (rows x cells, variables) the places of its levels, within their variables and among all levels.
    features : (areas, D) principal components, with a mean squared length of 1.
    """

    def __init__(self, data: Margins, given: Any) -> None:
        _require_areas(data)
        self.kept = np.flatnonzero(data.area_counts.any(axis=1))
        margins = np.split(data.area_counts[self.kept], np.cumsum(data.shape)[:-1], axis=1)
        first = _most_segregated(margins) if given is None else data.axes_of([given])[0]
        self.axes = [first, *(axis for axis in range(len(data.shape)) if axis != first)]
        self.shape = [data.shape[axis] for axis in self.axes]
        self.rows, self.columns = tensor(margins[first]), tensor(np.hstack([margins[axis] for axis in self.axes[1:]]))
        self.sizes = self.rows.sum(1)
        self.of_records = torch.tensor(pd.Index(self.kept).get_indexer(data.record_segments))

        codes = np.indices(self.shape).reshape(len(self.axes), -1)[np.argsort(self.axes)].T
        self.codes, self.levels = tensor(1.0 * codes), torch.tensor(codes + np.cumsum([0, *data.shape[:-1]]))
        grid = np.indices(self.shape[1:]).reshape(len(self.axes) - 1, -1)
        levels = [codes == np.arange(size)[:, None] for codes, size in zip(grid, self.shape[1:], strict=True)]
        pairs = [(a[:, None] & b).reshape(-1, grid.shape[1]) for a, b in itertools.combinations(levels, 2)]
        self.design, self.terms = tensor(1.0 * np.vstack(levels).T), tensor(1.0 * np.vstack([*levels, *pairs]))
        allowed = allowed_cells(data, tuple(range(len(data.shape)))).transpose(self.axes).reshape(self.shape[0], -1)
        is_filled = self.design @ (self.columns.sum(0) == 0).double() == 0
        self.barred = tensor(NEVER * ~(allowed & is_filled.cpu().numpy()))
        self.log_shares = self.design @ ((self.columns.sum(0) + 0.5) / self.sizes.sum()).log()

        features = principal_components(encode_features(data.area_features, len(data.areas))[self.kept], True)
        self.features, self._row_residuals = tensor(features), tensor(_residuals(margins[first], features))

    @classmethod
    def of(cls, data: Margins, given: Any = None) -> "Areas":
        """Built once."""
        found, key = _areas.setdefault(data, {}), (given, current_device())
        if key not in found:
            found[key] = cls(data, given)
        return found[key]

    def __len__(self) -> int:
        return len(self.kept)

    def by_area(self, logits: Tensor) -> Tensor:
        """From an intercept and the features' slopes, (covariates, rows, cells). Without features, areas share them."""
        intercept = logits[0] + self.barred
        return intercept + torch.tensordot(self.features, logits[1:], 1) if len(logits) > 1 else intercept

    def explained(self, logits: Tensor, swing: Tensor, correlation: Tensor) -> Tensor:
        """R squared: how much of the variance of the areas' shares in the columns comes from their rows.

        The rest comes from their random effects. What features or chance give is left out of both.
        """
        rates = self.by_area(logits).softmax(-1)
        by_rows = (self._row_residuals.unsqueeze(1) @ (rates @ self.design)).square().sum()
        shares = self.rows.sum_to_size(rates.shape[:-1]) / self.sizes.sum()
        chance = by_chance(shares.flatten(), rates.flatten(0, -2), self.design)
        by_areas = swing**2 * chance.square().sum() + correlation * chance.trace()
        return (by_rows + 1e-30) / (by_rows + by_areas + 1e-15)

    def in_data_order(self, tables: np.ndarray) -> np.ndarray:
        """From (..., rows, cells) to a dimension for each variable."""
        lead = tables.ndim - 2
        by_variable = tables.reshape(*tables.shape[:lead], *self.shape)
        return by_variable.transpose(*range(lead), *(lead + np.argsort(self.axes)))


def by_chance(rows: Tensor, rates: Tensor, design: Tensor) -> Tensor:
    """The columns' covariance if the people of each of the ``rows`` fall into cells independently, at its ``rates``."""
    by_row = rates @ design
    in_both = (rates @ (design.unsqueeze(2) * design.unsqueeze(1)).flatten(1)).unflatten(-1, (design.shape[1], -1))
    a_person = in_both - by_row.unsqueeze(-1) * by_row.unsqueeze(-2)
    return (rows.unsqueeze(-2) @ a_person.flatten(-2)).squeeze(-2).unflatten(-1, (design.shape[1], -1))


def _require_areas(data: Margins) -> None:
    if data.by is None:
        raise InputError("AreaCrosstab needs margins by area: Margins(counts, by='area'). For one table, use Crosstab.")
    if not data.has_plain_areas:
        raise InputError(
            "AreaCrosstab takes only each area's one-way margins. For outcomes or more tables, use Crosstab."
        )
    if (cells := math.prod(data.shape)) > _MOST_CELLS:
        raise InputError(
            f"A table of {cells:,} cells is over the limit of {_MOST_CELLS:,}. Merge levels, or use Crosstab."
        )
    require_memory(1500.0 * len(data.areas) * cells, f"A fit of {len(data.areas):,} areas", "Merge areas or levels")


def _most_segregated(margins: Sequence[np.ndarray]) -> int:
    """By the mutual information of area and level, less what chance gives.

    What follows from another variable cannot tell the areas apart better than that one does, unless by a swing.
    """
    found = []
    for counts in margins:
        shares, freedom = counts / counts.sum(), (len(counts) - 1) * (counts.any(axis=0).sum() - 1)
        information = special.rel_entr(shares, shares.sum(axis=0) * shares.sum(axis=1, keepdims=True)).sum()
        found.append(information - freedom / 2 / counts.sum())
    return int(np.argmax(found))


def principal_components(features: np.ndarray, standardises: bool = False) -> np.ndarray:
    """The first few, with a mean squared length of 1."""
    features = features - features.mean(axis=0)
    units = features.std(axis=0).clip(min=1e-9) if standardises else 1
    left, strength, _ = np.linalg.svd(features / units, full_matrices=False)
    found = (left * strength)[:, strength > 1e-6][:, :_FEATURE_DIRECTIONS]
    found = found * np.sign(found[np.abs(found).round(9).argmax(axis=0), np.arange(found.shape[1])])
    return found / max(1e-9, np.sqrt(np.square(found).sum(axis=1).mean()))


def _residuals(rows: np.ndarray, features: np.ndarray) -> np.ndarray:
    """The rows' shares less what the features predict, scaled so that their squares add up to a variance by people."""
    sizes = rows.sum(axis=1, keepdims=True)
    weights = np.sqrt(sizes / sizes.sum())
    known, shares = weights * np.c_[np.ones(len(rows)), features], weights * rows / sizes
    return shares - known @ np.linalg.lstsq(known, shares, rcond=None)[0]
