"""A population's segments, and the totals that are published of each. Data without segments has one."""

import weakref
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyro.distributions as dist
import torch
from scipy import special
from torch import Tensor
from torch.nn.functional import pad

from cobayes.data import Aggregates
from cobayes.models.core.distributions import tensor

_segments: "weakref.WeakKeyDictionary[Aggregates, Segments]" = weakref.WeakKeyDictionary()


class Population(NamedTuple):
    """Each segment's ``shares`` (segments, items) and ``loadings`` (segments, items, tastes), and the crowding."""

    shares: Tensor
    loadings: Tensor
    crowding: Tensor


def plus(loadings: Tensor, first: Tensor) -> Tensor:
    """With something added on the first few tastes."""
    return loadings + pad(first, (0, loadings.shape[-1] - first.shape[-1]))


class Segments:
    """As tensors.

    Attributes
    ----------
    sizes : (segments, 1)
    shares : (segments, items) as published.
    apart : the standard deviation of an item's probit among the segments.
    uncertain : how many of those are not exact.
    of_records : (segments, records) the chance that each record is of each segment.
    """

    def __init__(self, data: Aggregates) -> None:
        sizes, count, low, high, se = published = data.published
        self.sizes, self.shares = tensor(sizes[:, None]), tensor(count.clip(low, high) / sizes[:, None])
        probits = special.ndtri((count + 0.5) / (sizes[:, None] + 1))
        variances = data.shares * (1 - data.shares) + 1e-12
        spread = np.average((probits - np.average(probits, 0, sizes)) ** 2, 0, sizes)
        self.apart = float(np.sqrt(np.average(spread, weights=variances)))
        self._places = tuple(map(torch.tensor, published.is_uncertain.nonzero()))
        self.uncertain = len(self._places[0])
        count, low, high, se = (each[published.is_uncertain] for each in (count, low, high, se))
        # A whole number stands for all that rounds to it.
        start, end, scale = low - 0.5, high + 0.5, np.where(se > 0, se, 1.0)
        first, last = (special.ndtr((each - count) / scale) for each in (start, end))
        power = 1 / ((count - start) / (end - start)).clip(1 / 3, 2 / 3) - 1
        self._doubts = tuple(map(tensor, (count, low, high, se, first, last, power)))

        self._codes = data.record_segments
        self._of_record, self._is_mixed = torch.tensor(data.record_segments), bool((data.record_segments < 0).any())
        self.of_records = torch.where(
            self._of_record < 0, self.sizes / self.sizes.sum(), self._of_record == torch.arange(len(sizes))[:, None]
        )

    @classmethod
    def of(cls, data: Aggregates) -> "Segments":
        """Built once."""
        if data not in _segments or _segments[data].sizes.device != torch.empty(()).device:
            _segments[data] = cls(data)
        return _segments[data]

    def __len__(self) -> int:
        return len(self.sizes)

    def shares_at(self, normals: Tensor) -> Tensor:
        """With each uncertain total at the quantile of a standard normal.

        A standard error gives a normal, cut off at the total's limits. A range gives a uniform, tilted to any count.
        """
        count, low, high, se, first, last, power = self._doubts
        level = torch.special.ndtr(normals).clamp(1e-12, 1 - 1e-12)
        normal = count + se * torch.special.ndtri((first + level * (last - first)).clamp(1e-14, 1 - 1e-14))
        totals = torch.where(se > 0, normal, low - 0.5 + (high - low + 1) * level**power).clamp(low, high)
        return self.shares.index_put(self._places, totals / self.sizes[self._places[0], 0])

    def pick(self, values: Tensor, rows: Tensor) -> Tensor:
        """From (segments, ...), each record's own. If some record's segment is not known: (segments, 1, ...)."""
        return values[0] if len(self) == 1 else values.unsqueeze(1) if self._is_mixed else values[self._of_record[rows]]

    def scores(self, taste: Tensor, loadings: Tensor, rows: Tensor) -> Tensor:
        """Each record's taste times the ``loadings`` (segments, items, tastes) that `pick` would give it."""
        if len(self) == 1 or self._is_mixed:
            return taste @ (loadings[0] if len(self) == 1 else loadings).mT
        own = self._codes[rows.tolist()]
        places = pd.Series(own).groupby(own).cumcount().to_numpy()
        by_segment = np.zeros((len(self), places.max() + 1), dtype=int)
        by_segment[own, places] = np.arange(len(own))
        return (taste[torch.tensor(by_segment)] @ loadings.mT)[torch.tensor(own), torch.tensor(places)]

    def shifted(self, shares: Tensor, shifts: Tensor) -> Tensor:
        """Shares whose probits are moved. Half a person is added first, so that one of 0 can move."""
        return torch.special.ndtr(torch.special.ndtri((shares * self.sizes + 0.5) / (self.sizes + 1)) + shifts)

    def summed_out(self, has: Any, rows: Tensor) -> Any:
        """A distribution that was built from `pick`, with the segment summed out where it is not known."""
        return _Mixed(has, self.of_records[:, rows]) if self._is_mixed and len(self) > 1 else has


class _Mixed(dist.TorchDistribution):
    """A mixture over the first dimension of ``weights`` (segments, records)."""

    arg_constraints: dict[str, Any] = {}
    support = dist.constraints.dependent

    def __init__(self, parts: Any, weights: Tensor) -> None:
        self.parts, self.weights = parts, weights
        super().__init__(weights.shape[1:], parts.event_shape, False)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        chosen = dist.OneHotCategorical(self.weights.T).sample(sample_shape).mT
        return (self.parts.sample(sample_shape) * chosen.unsqueeze(-1)).sum(-3)

    def log_prob(self, value: Tensor) -> Tensor:
        return (self.parts.log_prob(value.unsqueeze(-3)) + self.weights.log()).logsumexp(-2)
