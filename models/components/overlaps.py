"""Overlaps that are known, and how likely they are under a population's classes."""

from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from cobayes.data import Aggregates
from cobayes.models.core.distributions import tensor
from cobayes.models.core.view import built_once
from cobayes.models.distributions.classes import Classes
from cobayes.models.distributions.pair_tables import both_at, table_of

TAILS = 50.0
"""The degrees of freedom of a known pair's departure. With heavier tails, SVI takes all pairs for outliers."""


def observe_overlaps(data: Aggregates, population: Classes, tolerance: Tensor) -> None:
    """The site ``known``: each known overlap's count among the people who are not in the records."""
    known = _known_of(data)
    shares = population.both(known.items)
    pairs = (known.a, known.b), (known.a, known.a), (known.b, known.b)
    both, first, second = ((known.sizes * shares[:, left, right]).sum(0) for left, right in pairs)
    people, members = known.sizes.sum(0), known.members
    odds_ratio = _log_odds_ratio(table_of(both, first, second, people) + 1e-3).exp()
    margins = first - members[1].sum(0), second - members[:, 1].sum(0), people - members.sum((0, 1))
    first, second, people = (each.clamp(min=0) for each in margins)
    pyro.sample("known", Overlap(odds_ratio, first, second, people, tolerance).to_event(1), obs=known.both)


class _Known:
    """The ``items`` in known pairs, and each pair's two places among them, ``a`` and ``b``."""

    def __init__(self, data: Aggregates) -> None:
        known = data.overlaps
        items, places = np.unique([known.a, known.b], return_inverse=True)
        self.items, (self.a, self.b) = torch.tensor(items), torch.tensor(places.reshape(2, -1))
        self.sizes = tensor(data.published.sizes[:, None] * known.covers)
        self.members = tensor(1.0 * known.tables(data.members, data.member_segments))
        self.both = (tensor(known.both) - self.members[1, 1]).clamp(min=0)


_known_of = built_once(_Known)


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
        self._log_odds_ratio = dist.StudentT(tensor(TAILS), _log_odds_ratio(cells), scale, validate_args=False)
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
