"""Overlaps that are known, and how likely they are given the share that a model expects."""

import weakref
from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor

from cobayes.data import Aggregates
from cobayes.models.core.distributions import tensor
from cobayes.models.families.pairs import both_at, table_of

_known: "weakref.WeakKeyDictionary[Aggregates, Known]" = weakref.WeakKeyDictionary()
_TAILS = 4.0


class Known:
    """Their counts of ``both`` among the people who are not members.

    ``a`` and ``b`` list each pair's items, and then every item with itself.
    """

    def __init__(self, data: Aggregates) -> None:
        known, items = data.overlaps, np.arange(len(data.items))
        self.a, self.b = torch.tensor(np.r_[known.a, items]), torch.tensor(np.r_[known.b, items])
        self._sizes = tensor(data.published.sizes[:, None] * known.covers)
        self._members = tensor(1.0 * known.tables(data.members, data.member_segments))
        self.both = (tensor(known.both) - self._members[1, 1]).clamp(min=0)

    @classmethod
    def of(cls, data: Aggregates) -> "Known":
        """Built once."""
        if data not in _known or _known[data].both.device != torch.empty(()).device:
            _known[data] = cls(data)
        return _known[data]

    def distribution(self, products: Tensor, shares: Tensor, crowding: Tensor, tolerance: Tensor) -> Any:
        """Of the counts, from each segment's ``shares``, and its mean ``products`` of the chances at a and b."""
        a, b = self.a[: len(self.both)], self.b[: len(self.both)]
        variances = (shares - products[:, len(a) :]).clamp(min=0)
        # Hajek's (1964) covariance of two items in a basket of fixed size.
        both = products[:, : len(a)] - crowding * variances[:, a] * variances[:, b] / (variances.sum(1, True) + 1e-12)
        both, first, second = ((self._sizes * each).sum(0) for each in (both, shares[:, a], shares[:, b]))
        people, members = self._sizes.sum(0), self._members
        odds_ratio = _log_odds_ratio(table_of(both, first, second, people) + 1e-3).exp()
        first, second = (first - members[1].sum(0)).clamp(min=0), (second - members[:, 1].sum(0)).clamp(min=0)
        return Overlap(odds_ratio, first, second, (people - members.sum((0, 1))).clamp(min=0), tolerance).to_event(1)


def _log_odds_ratio(cells: Tensor) -> Tensor:
    return cells.log() @ tensor([1.0, -1.0, -1.0, 1.0])


class Overlap(dist.TorchDistribution):
    """The count with both of two items that have the totals ``first`` and ``second`` among ``people``.

    With half a person added to each cell, its log odds ratio is a Student t around that of the expected table. Its
    squared scale is the sum of 1 / cell, as chance gives (Woolf 1955), plus the squared ``tolerance``.
    """

    arg_constraints: dict[str, Any] = {}
    support = dist.constraints.real

    def __init__(self, odds_ratio: Tensor, first: Tensor, second: Tensor, people: Tensor, tolerance: Tensor) -> None:
        self._margins = first, second, people
        cells = table_of(both_at(odds_ratio, *self._margins), *self._margins) + 0.5
        scale = (cells.reciprocal().sum(-1) + tolerance**2).sqrt()
        self._log_odds_ratio = dist.StudentT(tensor(_TAILS), _log_odds_ratio(cells), scale, validate_args=False)
        super().__init__(odds_ratio.shape, validate_args=False)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        first, second, people = self._margins
        both = both_at(
            self._log_odds_ratio.sample(sample_shape).clamp(-60, 60).exp(), first + 1, second + 1, people + 2
        )
        return (both - 0.5).round().clamp((first + second - people).clamp(min=0), torch.minimum(first, second))

    def log_prob(self, value: Tensor) -> Tensor:
        cells = table_of(value, *self._margins) + 0.5
        return self._log_odds_ratio.log_prob(_log_odds_ratio(cells)) + cells.reciprocal().sum(-1).log()
