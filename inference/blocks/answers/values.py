"""Means, quantiles and conditionals of cells' values. Shapes are (cells, draws, components)."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
from scipy import special
from torch import Tensor

from cobayes.models.core.distributions import PartlyObserved, Shifted, base_of, tensor

_NODES = 16


def mean_of(value: PartlyObserved) -> Tensor:
    """A distribution's mean, worked out if it states none. Where there is none, as for a Cauchy, its median."""
    if isinstance(value.base, Shifted):
        return mean_of(PartlyObserved(value.base.base)) + value.as_vector(value.base.shift)
    base, stated = base_of(value.base), None
    with suppress(NotImplementedError):
        stated = value.mean
    if stated is not None and stated.isfinite().all():
        return stated
    spare = [1] * len(base.shape())
    if base.has_enumerate_support and not base.event_shape:
        levels = base.enumerate_support(expand=False)
        return value.as_vector((base.log_prob(levels).exp() * levels).sum(0))
    try:
        scores, weights = map(tensor, special.roots_hermitenorm(_NODES if stated is None else 1))
        quantiles = base.icdf(torch.special.ndtr(scores).reshape(-1, *spare))
        return value.as_vector(torch.tensordot(weights / weights.sum(), quantiles.double(), 1))
    except NotImplementedError:
        drawn = value.sample((_NODES * 4,))
        return drawn.mean(0) if stated is None else drawn.median(0).values


class CellValues:
    """The values of some cells under some draws."""

    def __init__(self, distribution: Any, shape: Sequence[int]) -> None:
        self._value, self._shape = PartlyObserved(distribution), tuple(shape)
        self._base, self._shift = distribution, torch.zeros(())
        if isinstance(distribution, Shifted):
            self._base = distribution.base
            self._shift = distribution.shift if distribution.event_shape else distribution.shift.unsqueeze(-1)

    @property
    def mean(self) -> Tensor:
        """The mean of each."""
        return mean_of(self._value).expand(*self._shape, -1)

    def sample(self) -> Tensor:
        """One draw of each."""
        return self._value.expand(self._shape).sample()

    def log_prob(self, values: Tensor) -> Tensor:
        """Of the components that are not NaN."""
        return self._value.log_prob(values).expand(self._shape)

    def given(self, told: Tensor, levels: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and a draw of each component, given the components of ``told`` that are not NaN.

        Where the distribution has quantiles, draw s is its quantile at ``levels[s]``. Evenly spread levels give
        steadier intervals than random draws, and the same ones whatever other cells are asked about.
        """
        base, levels = base_of(self._base), levels.unsqueeze(-1)
        if isinstance(base, torch.distributions.MultivariateNormal):
            mean, variance = _conditional(self.mean, base.covariance_matrix, told)
            return mean, mean + variance.sqrt() * torch.special.ndtri(levels)
        levels = levels if self._base.event_shape else levels[..., 0]
        if isinstance(base, torch.distributions.StudentT) and bool((base.df == base.df.flatten()[0]).all()):
            drawn = base.loc + base.scale * torch.as_tensor(
                special.stdtrit(float(base.df.flatten()[0]), levels.numpy())
            )
        else:
            try:
                drawn = base.icdf(levels)
            except NotImplementedError:
                return self.mean, self.sample()
        return self.mean, ((drawn if self._base.event_shape else drawn.unsqueeze(-1)) + self._shift).expand(
            *self._shape, -1
        )


def _conditional(mean: Tensor, covariance: Tensor, told: Tensor) -> tuple[Tensor, Tensor]:
    """A multivariate normal's mean and variances, given some components."""
    variance, seen = covariance.diagonal(dim1=-2, dim2=-1), (~told.isnan()).double()
    if not seen.any():
        return mean, variance
    cross = covariance * seen.unsqueeze(-1)
    gain = torch.linalg.solve(cross * seen.unsqueeze(-2) + torch.diag_embed(1 - seen), cross)
    surprise = (told - mean).nan_to_num().unsqueeze(-1)
    return mean + (gain * surprise).sum(-2), (variance - (gain * cross).sum(-2)).clamp(min=0)


class GridValues:
    """As `CellValues`, from a dense program's distribution over every cell, one for each draw."""

    def __init__(self, grids: Sequence[PartlyObserved], positions: Sequence[Tensor], shape: Sequence[int]) -> None:
        self._grids = [grid.expand(shape) for grid in grids]
        self._cells = [tuple(at[:, draw] for at in positions) for draw in range(len(grids))]

    def _gather(self, each: Sequence[Tensor]) -> Tensor:
        return torch.stack([grid[cells] for grid, cells in zip(each, self._cells, strict=True)], 1)

    @property
    def mean(self) -> Tensor:
        """The mean of each."""
        return self._gather([mean_of(grid).expand(grid.shape()) for grid in self._grids])

    def sample(self) -> Tensor:
        """One draw of each."""
        return self._gather([grid.sample() for grid in self._grids])

    def log_prob(self, values: Tensor) -> Tensor:
        """Of the components that are not NaN."""
        blank = torch.full(self._grids[0].shape(), torch.nan)
        return self._gather(
            [
                grid.log_prob(blank.index_put(cells, values[:, 0]))
                for grid, cells in zip(self._grids, self._cells, strict=True)
            ]
        )

    def given(self, told: Tensor, levels: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and a draw of each component. Given components weigh the draws, but do not move a draw's mean."""
        return self.mean, self.sample()
