"""The distributions of an area's margins, and of a survey's records given the areas' tables."""

import math
from functools import cached_property
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor

from cobayes.models.core.distributions import tensor
from cobayes.models.core.isolation import generator
from cobayes.models.distributions.areas import Areas, by_chance
from cobayes.models.distributions.raking import NEVER, meeting

_ROUNDING = 0.1
"""Added to each count's variance, since counts are whole."""


class SumOfMultinomials(dist.TorchDistribution):
    """An area's columns, if the people of each row fall into cells at about its ``rates`` (..., rows, cells).

    The area's random effects are summed out, and the columns scored as the normal with the same moments. With V as
    `by_chance` gives it, the covariance among n people is (dispersion + correlation n) V + swing^2 V V.

    Parameters
    ----------
    swing
        The standard deviation of a shift in each column's logit, which all rows share. It is linearised.
    correlation
        Of two people of one row and area, whose rates are Dirichlet (Brown and Payne 1986).
    dispersion
        The variance of chance, as a multiple of a multinomial's.
    """

    arg_constraints: dict[str, Any] = {}
    support = dist.constraints.real_vector

    def __init__(
        self,
        rows: Tensor,
        rates: Tensor,
        design: Tensor,
        swing: Any = 0.0,
        correlation: Any = 0.0,
        dispersion: Any = 1.0,
    ) -> None:
        self.rows, self.rates, self.design, self.swing = rows, rates, design, swing
        self.inflation = dispersion + correlation * rows.sum(-1)[..., None, None]
        super().__init__(rows.shape[:-1], design.shape[1:], False)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        """Whole people, who vary no less than independent ones would."""
        with torch.no_grad():
            swings = self.swing * torch.randn(self.shape(sample_shape), dtype=self.design.dtype) @ self.design.T
            rates = (self.rates.log() + swings.unsqueeze(-2)).softmax(-1)
            people = self.rows.unsqueeze(-1)
            concentration = (people - self.inflation).clamp(min=1e-3) / (self.inflation - 1).clamp(min=1e-9)
            rates = dist.Dirichlet((concentration * rates).clamp(min=1e-300)).sample()
        drawn = generator().multinomial(self.rows.round().long().cpu().numpy(), rates.cpu().numpy())
        return tensor(1.0 * drawn.sum(axis=-2)) @ self.design

    def log_prob(self, value: Tensor) -> Tensor:
        mean = (self.rows.unsqueeze(-2) @ self.rates).squeeze(-2) @ self.design
        chance = by_chance(self.rows, self.rates, self.design)
        covariance = self.inflation * chance + self.swing**2 * (chance @ chance)
        return _normal_log_prob(value - mean, covariance + _ROUNDING * torch.eye(len(self.design.T)))


def _normal_log_prob(missed: Tensor, covariance: Tensor) -> Tensor:
    """By Gaussian elimination with the batch last, which for many small matrices is four times as fast as LAPACK."""
    rest, total = torch.cat([covariance.expand(*missed.shape, -1), missed.unsqueeze(-1)], -1), []
    rest = rest.movedim((-2, -1), (0, 1)).contiguous()
    for size in range(len(rest), 0, -1):
        (pivot, row), (column, rest) = (each.split([1, size], 1) for each in rest.split([1, size - 1]))
        rest = torch.addcmul(rest, column / pivot, row, value=-1)
        total.append(torch.cat([pivot, row[:, -1:]], 1))
    variances, residuals = torch.cat(total).unbind(1)
    variances = variances.clamp(min=_ROUNDING / 2)  # only rounding errors take one below it
    return -(residuals.square() / variances + (math.tau * variances).log()).sum(0) / 2


def raked(logits: Tensor, areas: Areas) -> Tensor:
    """People (..., areas, rows, cells) in the tables that have these odds ratios and meet every area's margins."""
    lacking = (areas.columns == 0).double() @ areas.design.T > 0
    sizes = areas.sizes.unsqueeze(1)
    logs = meeting(logits + NEVER * lacking.unsqueeze(1), areas.rows / sizes, areas.design, areas.columns / sizes)
    return areas.rows.unsqueeze(-1) * logs.exp()


class Surveyed(dist.TorchDistribution):
    """A person's levels, NaN where blank, from the `raked` table of their ``area``, or of all areas where it is -1.

    Parameters
    ----------
    logits : (rows, cells), or the same for each area
    correlation
        An area's real people are a Dirichlet process around its table, in which two of them have this correlation.
    shifts : (levels,)
        Having a level multiplies a person's chance to be in the survey by exp(shift).
    """

    arg_constraints: dict[str, Any] = {}
    support = dist.constraints.dependent

    def __init__(self, logits: Tensor, correlation: Tensor, shifts: Tensor, areas: Areas, area: Tensor) -> None:
        self.logits, self.correlation, self.shifts, self.areas, self.area = logits, correlation, shifts, areas, area
        super().__init__(area.shape, torch.Size([len(areas.axes)]), False)

    @property
    def selection(self) -> Tensor:
        """The relative chance of a person in each row and cell to be in the survey."""
        return self.shifts[self.areas.levels].sum(-1).exp().view_as(self.areas.barred)

    @cached_property
    def chances(self) -> Tensor:
        """Of each row and cell in a survey of each area, and lastly of all: shape (areas + 1, rows x cells)."""
        tables = raked(self.logits, self.areas)
        tables = (torch.cat([tables, tables.sum(0, keepdim=True)]) * self.selection).flatten(1)
        return tables / tables.sum(1, keepdim=True)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self.areas.codes[dist.Categorical(self.chances[self.area], validate_args=False).sample(sample_shape)]

    def log_prob(self, value: Tensor) -> Tensor:
        codes = value.unsqueeze(-2)
        fits = ((self.areas.codes == codes) | codes.isnan()).all(-1)
        return ((self.chances[self.area] * fits).sum(-1) + 1e-12).log()
