"""Each item's prevalence, where a published total may be a range or have a standard error."""

import numpy as np
import torch
from scipy import special
from torch import Tensor

from cobayes.data import Aggregates
from cobayes.models.core.distributions import tensor
from cobayes.models.core.sites import standard_normals
from cobayes.models.core.view import built_once


def sample_prevalence(data: Aggregates) -> Tensor:
    """The share of each segment with each item, shape (segments, items). An exact total needs no site."""
    totals = totals_of(data)
    return totals.at(standard_normals("totals", totals.uncertain)) if totals.uncertain else totals.shares


class Totals:
    """The published ``shares`` (segments, items), of which so many are ``uncertain``."""

    def __init__(self, data: Aggregates) -> None:
        sizes, count, low, high, se = published = data.published
        self._sizes, self.shares = tensor(sizes), tensor(count.clip(low, high) / sizes[:, None])
        self._places = tuple(map(torch.tensor, published.is_uncertain.nonzero()))
        self.uncertain = len(self._places[0])
        count, low, high, se = (each[published.is_uncertain] for each in (count, low, high, se))
        # A whole number stands for all that rounds to it.
        start, end, scale = low - 0.5, high + 0.5, np.where(se > 0, se, 1.0)
        first, last = (special.ndtr((each - count) / scale) for each in (start, end))
        power = 1 / ((count - start) / (end - start)).clip(1 / 3, 2 / 3) - 1
        self._doubts = tuple(map(tensor, (count, low, high, se, first, last, power)))

    def at(self, normals: Tensor) -> Tensor:
        """The shares, with each uncertain total at the quantile of a standard normal.

        A standard error gives a normal, cut off at the total's limits. A range gives a uniform, tilted to any count.
        """
        count, low, high, se, first, last, power = self._doubts
        level = torch.special.ndtr(normals).clamp(1e-12, 1 - 1e-12)
        normal = count + se * torch.special.ndtri((first + level * (last - first)).clamp(1e-14, 1 - 1e-14))
        totals = torch.where(se > 0, normal, low - 0.5 + (high - low + 1) * level**power).clamp(low, high)
        return self.shares.index_put(self._places, totals / self._sizes[self._places[0]])


totals_of = built_once(Totals)
