"""The 2 x 2 tables of pairs of items. Cells are in the order: neither, second only, first only, both."""

import weakref
from functools import cached_property
from typing import Any

import pandas as pd
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import constraints

from cobayes.data import Aggregates, InputError
from cobayes.models.core.distributions import tensor
from cobayes.models.distributions.pair_tables import frechet_bounds, table_of


class Answers:
    """Records as weighted indicators, shape (items, 2, records), of lacking and of having each item."""

    def __init__(self, records: pd.DataFrame, weights: Any = 1.0) -> None:
        values = tensor(records.to_numpy(dtype=float)).T
        self.indicators = torch.stack([values == 0, values == 1], 1) * tensor(weights).sqrt()

    def tables(self, first: Tensor, second: Tensor) -> Tensor:
        """Each pair's four counts. A record with a blank is left out of that item's pairs only."""
        return (self.indicators[first] @ self.indicators[second].mT).flatten(-2)


class Pairs:
    """An `Aggregates` as tensors, with its pairs numbered in the order (0, 1), (0, 2), ..., (1, 2), ..."""

    _cache: "weakref.WeakKeyDictionary[Aggregates, Pairs]" = weakref.WeakKeyDictionary()

    def __init__(self, data: Aggregates) -> None:
        if data.extras:
            raise InputError(
                f"The paper's model has a separate table for each pair, and cannot use {' or '.join(data.extras)}. "
                "CopulaCooccurrence (--model copula) can."
            )
        self.population, self.totals = data.population, tensor(data.totals.to_numpy())
        self.features = tensor(data.feature_matrix)
        self.records = Answers(data.records, data.record_weights)
        self.count = len(self.totals) * (len(self.totals) - 1) // 2

    @classmethod
    def of(cls, data: Aggregates) -> "Pairs":
        """The tensors of this data, built once."""
        if data not in cls._cache or cls._cache[data].totals.device != torch.empty(()).device:
            cls._cache[data] = cls(data)
        return cls._cache[data]

    @cached_property
    def items(self) -> Tensor:
        """The two items of each pair, shape (2, pairs)."""
        return torch.triu_indices(len(self.totals), len(self.totals), 1)

    @cached_property
    def rarest_cell(self) -> Tensor:
        """The probability of an average pair's rarest cell under independence."""
        return (torch.minimum(self.totals, self.population - self.totals).mean().clamp(min=1) / self.population) ** 2

    def number(self, first: Tensor, second: Tensor) -> Tensor:
        """The number of each pair, whichever item comes first."""
        low, high = torch.minimum(first, second), torch.maximum(first, second)
        return low * (2 * len(self.totals) - low - 1) // 2 + high - low - 1

    def bounds(self, first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
        """The Frechet bounds of these pairs."""
        return frechet_bounds(self.totals[first], self.totals[second], self.population)

    def tables(self, both: Tensor, first: Tensor, second: Tensor) -> Tensor:
        """The population's four counts."""
        return table_of(both, self.totals[first], self.totals[second], self.population)

    def independence(self, first: Tensor, second: Tensor) -> Tensor:
        """The four probabilities if the items were independent."""
        return self.tables(self.totals[first] * self.totals[second] / self.population, first, second) / self.population


class DirichletMultinomial(dist.DirichletMultinomial):
    """Pyro's Eq. 9, allowed real counts, and drawn for totals that differ or are too large to draw one by one."""

    arg_constraints = {"concentration": constraints.independent(constraints.positive, 1)}
    support = constraints.independent(constraints.nonnegative, 1)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        chances = dist.Dirichlet(self.concentration).sample(sample_shape)
        left, later, counts = (
            self.total_count.round().expand(chances.shape[:-1]),
            chances.flip(-1).cumsum(-1).flip(-1),
            [],
        )
        for cell in range(chances.shape[-1] - 1):
            counts.append(
                torch.binomial(left.contiguous(), (chances[..., cell] / later[..., cell]).nan_to_num().clamp(0, 1))
            )
            left = left - counts[-1]
        return torch.stack([*counts, left], -1)
