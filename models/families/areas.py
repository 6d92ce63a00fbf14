"""The tables of many areas. A *row* is a level of the given variable, and a *cell* a combination of the others'."""

import itertools
import math
import weakref
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyro.distributions as dist
import torch
from torch import Tensor

from cobayes.data import InputError, Margins
from cobayes.data.core.constraints import allowed_cells
from cobayes.data.core.errors import require_memory
from cobayes.data.core.features import encode_features
from cobayes.models.core.distributions import tensor
from cobayes.models.distributions.raking import NEVER, meeting
from cobayes.models.families.regression import Regression, likely_given

_MOST_CELLS, _FEATURE_DIRECTIONS = 1000, 8
_ROUNDING = 0.1
"""Added to each count's variance, since counts are whole."""
_areas: "weakref.WeakKeyDictionary[Margins, dict[Any, Areas]]" = weakref.WeakKeyDictionary()


class Areas:
    """The areas that are not empty, as tensors.

    Attributes
    ----------
    axes : the given variable's position, and then the others'.
    is_ambiguous : whether another variable could as well be the given one.
    kept : the areas' positions in the data.
    rows : (areas, rows) people.
    columns : (areas, columns) people with each level of the other variables.
    design : (cells, columns) the levels of each cell.
    terms : (terms, cells) the cells with each level, and then with each two.
    barred : (rows, cells) 0 for what is possible.
    features : (areas, D) principal components, with a mean squared length of 1.
    """

    def __init__(self, data: Margins, given: Any) -> None:
        if data.by is None:
            raise InputError(
                "AreaCrosstab needs margins by area: Margins(counts, by='area'). For one table, use Crosstab."
            )
        if math.prod(data.shape) > _MOST_CELLS:
            raise InputError(
                f"A table of {math.prod(data.shape):,} cells is over the limit of {_MOST_CELLS:,}. Merge levels."
            )
        require_memory(
            1500.0 * len(data.areas) * math.prod(data.shape),
            f"A fit of {len(data.areas):,} areas",
            "Merge areas or levels",
        )
        self.kept = np.flatnonzero(data.area_counts.any(axis=1))
        margins = np.split(data.area_counts[self.kept], np.cumsum(data.shape)[:-1], axis=1)
        first, self.is_ambiguous = likely_given(margins) if given is None else (data.axes_of([given])[0], False)
        self.axes = [first, *(axis for axis in range(len(data.shape)) if axis != first)]
        self.shape = [data.shape[axis] for axis in self.axes]
        self.rows, self.columns = tensor(margins[first]), tensor(np.hstack([margins[axis] for axis in self.axes[1:]]))
        self.sizes = self.rows.sum(1)

        grid = np.indices(self.shape[1:]).reshape(len(self.axes) - 1, -1)
        levels = [codes == np.arange(size)[:, None] for codes, size in zip(grid, self.shape[1:], strict=True)]
        pairs = [(a[:, None] & b).reshape(-1, grid.shape[1]) for a, b in itertools.combinations(levels, 2)]
        self.design, self.terms = tensor(1.0 * np.vstack(levels).T), tensor(1.0 * np.vstack([*levels, *pairs]))
        allowed = allowed_cells(data, tuple(range(len(data.shape)))).transpose(self.axes).reshape(self.shape[0], -1)
        self.barred = tensor(
            NEVER * ~(allowed & (self.design @ (self.columns.sum(0) == 0).double() == 0).cpu().numpy())
        )
        self.log_shares = self.design @ ((self.columns.sum(0) + 0.5) / self.sizes.sum()).log()

        features = encode_features(data.area_features, len(data.areas))[self.kept]
        features = features - features.mean(axis=0)
        left, strength, _ = np.linalg.svd(features / features.std(axis=0).clip(min=1e-9), full_matrices=False)
        features = (left * strength)[:, strength > 1e-6][:, :_FEATURE_DIRECTIONS]
        features = features * np.sign(features[np.abs(features).round(9).argmax(axis=0), np.arange(features.shape[1])])
        self.features = tensor(features / max(1e-9, np.sqrt(np.square(features).sum(axis=1).mean())))
        self.regression = Regression(*(each.cpu().numpy() for each in (self.rows, self.columns, self.features)))
        self.of_records = torch.tensor(pd.Index(self.kept).get_indexer(data.record_segments))

    @classmethod
    def of(cls, data: Margins, given: Any = None) -> "Areas":
        """Built once."""
        found, key = _areas.setdefault(data, {}), (given, torch.empty(()).device)
        if key not in found:
            found[key] = cls(data, given)
        return found[key]

    def __len__(self) -> int:
        return len(self.kept)

    def in_data_order(self, tables: np.ndarray) -> np.ndarray:
        """From (..., rows, cells) to a dimension for each variable."""
        lead = tables.ndim - 2
        return tables.reshape(*tables.shape[:lead], *self.shape).transpose(
            *range(lead), *(lead + np.argsort(self.axes))
        )


class SumOfMultinomials(dist.TorchDistribution):
    """An area's columns, if the people of each row fall into cells at its ``rates`` (..., rows, cells).

    It is scored as the normal with the same mean, and ``inflation`` times the covariance.
    """

    arg_constraints: dict[str, Any] = {}
    support = dist.constraints.real_vector

    def __init__(self, rows: Tensor, rates: Tensor, design: Tensor, inflation: float = 1.0) -> None:
        self.rows, self.rates, self.design, self.inflation = rows, rates, design, inflation
        super().__init__(rows.shape[:-1], design.shape[1:], False)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        rates = self.rates.detach().expand(*sample_shape, *self.rows.shape, -1).cpu().numpy()
        drawn = generator().multinomial(self.rows.round().long().cpu().numpy(), rates)
        return tensor(1.0 * drawn.sum(axis=-2)) @ self.design

    def log_prob(self, value: Tensor) -> Tensor:
        design, by_row = self.design, self.rates @ self.design
        cells = (self.rows.unsqueeze(-2) @ self.rates).squeeze(-2)
        products = (cells @ (design.unsqueeze(2) * design.unsqueeze(1)).flatten(1)).unflatten(-1, (design.shape[1], -1))
        covariance = self.inflation * (products - by_row.mT @ (self.rows.unsqueeze(-1) * by_row))
        covariance = covariance + _ROUNDING * torch.eye(design.shape[1])
        return _normal_log_prob(value - cells @ design, covariance)


def _normal_log_prob(missed: Tensor, covariance: Tensor) -> Tensor:
    """By Gaussian elimination with the batch last, which for many small matrices is four times as fast as LAPACK."""
    rest, total = torch.cat([covariance.expand(*missed.shape, -1), missed.unsqueeze(-1)], -1), []
    rest = rest.movedim((-2, -1), (0, 1)).contiguous()
    for size in range(len(rest), 0, -1):
        (pivot, row), (column, rest) = (each.split([1, size], 1) for each in rest.split([1, size - 1]))
        rest = torch.addcmul(rest, column / pivot, row, value=-1)
        total.append(torch.cat([pivot, row[:, -1:]], 1))
    variances, residuals = torch.cat(total).unbind(1)
    return -(residuals.square() / variances + (math.tau * variances).log()).sum(0) / 2


def generator() -> np.random.Generator:
    """NumPy's, seeded from torch's random stream."""
    return np.random.default_rng(int(torch.randint(2**62, ())))


def raked(logits: Tensor, areas: Areas) -> Tensor:
    """People (..., areas, rows, cells) in the tables that have these odds ratios and meet every area's margins."""
    lacking = (areas.columns == 0).double() @ areas.design.T > 0
    sizes = areas.sizes.unsqueeze(1)
    logs = meeting(logits + NEVER * lacking.unsqueeze(1), areas.rows / sizes, areas.design, areas.columns / sizes)
    return areas.rows.unsqueeze(-1) * logs.exp()


class Surveyed(dist.TorchDistribution):
    """A person's levels, NaN where blank, from the `raked` table of their area, or of all areas where it is -1.

    Outsiders' chances are multiplied by exp(``shifts``), of shape (rows, cells).
    """

    arg_constraints: dict[str, Any] = {}
    support = dist.constraints.dependent

    def __init__(self, logits: Tensor, areas: Areas, area: Tensor, shifts: Tensor | None = None) -> None:
        self.logits, self.areas, self.area, self.shifts = logits, areas, area, shifts
        super().__init__(area.shape, torch.Size([len(areas.axes)]), False)

    @cached_property
    def _chances(self) -> Tensor:
        tables = raked(self.logits, self.areas)
        tables = torch.cat([tables, tables.sum(0, keepdim=True)]) * (1 if self.shifts is None else self.shifts.exp())
        return (tables / tables.sum((1, 2), keepdim=True)).flatten(1)[self.area]

    @property
    def _codes(self) -> Tensor:
        """Of each row and cell, in the data's order of variables."""
        return tensor(
            1.0 * np.indices(self.areas.shape).reshape(len(self.areas.axes), -1)[np.argsort(self.areas.axes)].T
        )

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self._codes[dist.Categorical(self._chances, validate_args=False).sample(sample_shape)]

    def log_prob(self, value: Tensor) -> Tensor:
        fits = ((self._codes == value.unsqueeze(-2)) | value.unsqueeze(-2).isnan()).all(-1)
        return ((self._chances * fits).sum(-1) + 1e-12).log()
