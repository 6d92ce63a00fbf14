"""Sums of normal values by block, with any components missing.

They are taken over standardised values, so that values near 1e9 lose no digits.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import pyro.distributions as dist
import torch
from torch import Tensor

from cobayes.data.core.cells.sorting import parts_of
from cobayes.inference.blocks.program.probe import Probe
from cobayes.inference.blocks.sparse.cells import Cells, Features
from cobayes.inference.blocks.sparse.observations import Memberships, Observations
from cobayes.inference.blocks.sparse.tall import vector_for
from cobayes.models.core.distributions import Shifted, base_of, tensor
from cobayes.models.core.wishart import inverse, log_determinant, normal
from cobayes.models.distributions.readings import Readings

LOG_TAU = math.log(2 * math.pi)


def outer(left: Tensor, right: Tensor) -> Tensor:
    """The outer product over the last dimension."""
    return left.unsqueeze(-1) * right.unsqueeze(-2)


def apply(matrix: Tensor, vector: Tensor) -> Tensor:
    """A batch of matrices times a batch of vectors."""
    return (matrix * vector.unsqueeze(-2)).sum(-1)


def normal_divergence(gaps: Tensor, covariance: Tensor, precision: Tensor) -> Tensor:
    """Kullback-Leibler, summed, from priors of precision ``precision`` whose means are ``gaps`` away."""
    total = (precision * (covariance + outer(gaps, gaps))).sum() - gaps.numel()
    return (total - (log_determinant(precision) + log_determinant(covariance)).sum()) / 2


class Quadratic(NamedTuple):
    """An expected log density for each block: ``constant + linear . y - y' curvature y / 2``."""

    constant: Tensor
    linear: Tensor
    curvature: Tensor


@dataclass
class Pattern:
    """The cells that have one set of components, ``have``, with their standardised ``values`` and features.

    The features are 1, each component, and each product of two. Under a precision that all blocks share, the products
    score alike in every block. They are then no features, and only their sums over all cells, ``squares``, are kept.
    """

    have: list[int]
    lack: list[int]
    values: Tensor
    features: Features
    squares: Tensor | None

    def __post_init__(self) -> None:
        self.rows, self.columns = torch.triu_indices(len(self.have), len(self.have))

    def marginal(self, full: Quadratic) -> tuple[Quadratic, Tensor, Tensor, Tensor]:
        """Integrate out the missing components, which given a block are normal: ``base + slope y``, ``covariance``."""
        cross = full.curvature[..., self.lack, :][..., self.have]
        covariance = inverse(full.curvature[..., self.lack, :][..., self.lack])
        base, slope = apply(covariance, full.linear[..., self.lack]), -covariance @ cross
        volume = log_determinant(covariance) + len(self.lack) * LOG_TAU
        reduced = Quadratic(
            full.constant + ((base * full.linear[..., self.lack]).sum(-1) + volume) / 2,
            full.linear[..., self.have] - apply(cross.mT, base),
            full.curvature[..., self.have, :][..., self.have] + cross.mT @ slope,
        )
        return reduced, base, slope, covariance

    def density(self, full: Quadratic) -> Quadratic:
        """The expected log density of the components that these cells have."""
        return self.marginal(full)[0] if self.lack else full

    def table(self, full: Quadratic) -> Tensor:
        """That density's coefficient for each feature."""
        own = self.density(full)
        if self.squares is not None:
            return torch.cat([own.constant.unsqueeze(-1), own.linear], -1)
        squares = own.curvature[..., self.rows, self.columns] * torch.where(self.rows == self.columns, -0.5, -1.0)
        return torch.cat([own.constant.unsqueeze(-1), own.linear, squares], -1)

    def sums(self, memberships: Memberships, full: Quadratic | None) -> tuple[Tensor, Tensor, Tensor, float]:
        """Each block's count, sum and sum of squares over all components, and the entropy of the missing ones."""
        pooled, size = self.features.pool(memberships), len(self.have)
        count, first = pooled[..., 0], pooled[..., 1 : 1 + size]
        second = pooled.new_zeros(*count.shape, size, size)
        products = pooled[..., 1 + size :] if self.squares is None else self.squares / count.numel()
        second[..., self.rows, self.columns] = second[..., self.columns, self.rows] = products
        if full is None or not self.lack:
            return count, first, second, 0.0
        _, base, slope, covariance = self.marginal(full)
        moved = apply(slope, first)
        filled = count.unsqueeze(-1) * base + moved
        mixed = outer(base, first) + slope @ second
        squared = (
            outer(base, filled) + outer(moved, base) + slope @ second @ slope.mT + count[..., None, None] * covariance
        )
        order = np.argsort(self.have + self.lack).tolist()
        second = torch.cat([torch.cat([second, mixed.mT], -1), torch.cat([mixed, squared], -1)], -2)
        entropy = (count * (log_determinant(covariance) + len(self.lack) * (LOG_TAU + 1))).sum() / 2
        return count, torch.cat([first, filled], -1)[..., order], second[..., order, :][..., order], float(entropy)


def moments(
    cells: Cells,
    values: Tensor | Sequence[Tensor],
    shared: bool,
    covariances: Mapping[int, Tensor] | None = None,
    variances: Sequence[Tensor] = (),
) -> tuple[Features, Tensor | None]:
    """A pattern's features and squares, for values of shape (components, cells).

    Where the values are uncertain, ``covariances`` has what each label of an axis adds to its cells' covariance, and
    ``variances`` what else each cell has in each component.
    """
    products = []
    for a, b in itertools.combinations_with_replacement(range(len(values)), 2):
        product = torch.mul(values[a], values[b], out=vector_for(len(cells), values[a]))
        product = product.sum().double() if shared else product
        for axis, each in (covariances or {}).items():
            product += (cells.degrees(axis) * each[:, a, b]).sum() if shared else cells.take(axis, each[:, a, b])
        if variances and a == b:
            product += variances[a].sum() if shared else variances[a]
        products.append(product)
    if shared:
        return Features(cells, [None, *values]), torch.stack(products)
    return Features(cells, [None, *values, *products]), None


def patterns_of(
    seen: Observations, values: np.ndarray, centre: np.ndarray, spread: np.ndarray, shared: bool
) -> list[Pattern]:
    """Group the cells by which components they have."""
    blank, patterns = np.isnan(values), []
    has_blanks = blank.any()
    for kind in ~(_distinct_rows(blank)[::-1] if has_blanks else blank[:1]):
        if kind.any():
            chosen = (blank != kind).all(axis=1) if has_blanks else None
            cells, have = seen.present if chosen is None else seen.subset(chosen), np.flatnonzero(kind).tolist()
            standard = standardised(values if cells is seen.present else values[chosen], centre, spread, cells.dtype)
            standard = standard if kind.all() else standard[have]
            patterns.append(Pattern(have, np.flatnonzero(~kind).tolist(), standard, *moments(cells, standard, shared)))
    return patterns


def _distinct_rows(flags: np.ndarray) -> np.ndarray:
    """As ``np.unique(flags, axis=0)``, which sorts rows byte by byte and takes minutes on millions."""
    return np.unique(pd.DataFrame(flags).drop_duplicates().to_numpy(), axis=0)


def standardised(values: np.ndarray, centre: np.ndarray, spread: np.ndarray, dtype: torch.dtype) -> Tensor:
    """Values of shape (cells, components) as (components, cells), without a whole float64 copy on the way."""
    standard = torch.empty(values.shape[::-1], dtype=dtype)
    origin, unit = tensor(centre), tensor(spread)
    for part in parts_of(len(values)):
        standard[:, part] = torch.tensor(values[part]).sub_(origin).div_(unit).T
    return standard


@dataclass(frozen=True, eq=False)
class Scale:
    """The numbers that are normal, their mean and their spread, and whether they are the values' logs."""

    values: np.ndarray
    centre: np.ndarray
    spread: np.ndarray
    of_logs: bool = False

    @classmethod
    def of(cls, probe: Probe) -> Self:
        """The values on their normal scale or, under a log-normal of one component, their logs."""
        relation = probe.program.relation
        if isinstance(probe.cell.value, Readings):
            relation = relation.latent
        if isinstance(base_of(probe.cell.value), dist.LogNormal) and len(relation.value_names) == 1:
            return cls(np.log(relation.values), *relation.log_moments, True)
        return cls(relation.values, relation.centre, relation.spread)

    @cached_property
    def unit(self) -> Tensor:
        """The spread."""
        return tensor(self.spread)

    def stated(self, mean: Tensor, precision: Tensor, shift: Any = None) -> Any:
        """The distribution that a closed form assumes."""
        if self.of_logs:
            return dist.LogNormal(mean if shift is None else mean + shift, precision[..., 0].rsqrt()).to_event(1)
        return normal(mean, precision) if shift is None else Shifted(normal(mean, precision), shift)


def normal_parameters(prior: Any) -> tuple[Tensor, Tensor]:
    """The mean and precision matrix of a multivariate normal, or of independent normals."""
    if isinstance(prior, torch.distributions.MultivariateNormal):
        return prior.loc, prior.precision_matrix
    return prior.loc, torch.diag_embed(prior.scale**-2)


NORMALS = (torch.distributions.Normal, torch.distributions.MultivariateNormal)
