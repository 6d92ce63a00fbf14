"""The closed form for normal values under a Normal-Wishart prior, with any components missing.

The factor for a block's mean and precision is a joint Normal-Wishart, which is tighter than Eq. 20 of Suzuki et al.
(2012). Sums are taken over standardised values, so that values near 1e9 lose no digits.
"""

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import pyro.distributions as dist
import torch
from torch import Tensor

from cobayes.data.core.sorting import parts_of
from cobayes.inference.blocks.conjugate.terms import Conjugate, Observations, Shares
from cobayes.inference.blocks.program.probe import Probe
from cobayes.inference.blocks.sparse.cells import Cells, Features
from cobayes.inference.blocks.sparse.tall import vector_for
from cobayes.inference.core.posterior import NormalFactor, WishartFactor
from cobayes.models.core.distributions import Shifted, base_of, tensor
from cobayes.models.core.wishart import Wishart, as_wishart, inverse, log_determinant, normal

LOG_TAU = math.log(2 * math.pi)


def outer(left: Tensor, right: Tensor) -> Tensor:
    """The outer product over the last dimension."""
    return left.unsqueeze(-1) * right.unsqueeze(-2)


def apply(matrix: Tensor, vector: Tensor) -> Tensor:
    """A batch of matrices times a batch of vectors."""
    return (matrix * vector.unsqueeze(-2)).sum(-1)


def normal_divergence(gaps: Tensor, covariance: Tensor, tightness: Tensor) -> Tensor:
    """Kullback-Leibler, summed, from priors of precision ``tightness`` whose means are ``gaps`` away."""
    total = (tightness * (covariance + outer(gaps, gaps))).sum() - gaps.numel()
    return (total - (log_determinant(tightness) + log_determinant(covariance)).sum()) / 2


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

    def sums(self, shares: Shares, full: Quadratic | None) -> tuple[Tensor, Tensor, Tensor, float]:
        """Each block's count, sum and sum of squares over all components, and the entropy of the missing ones."""
        pooled, size = self.features.pool(shares), len(self.have)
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


class Scale(NamedTuple):
    """The numbers that are normal, their mean and their spread, and whether they are the values' logs."""

    values: np.ndarray
    centre: np.ndarray
    spread: np.ndarray
    of_logs: bool = False

    @classmethod
    def of(cls, probe: Probe) -> Self:
        """The values themselves or, under a log-normal of one component, their logs."""
        relation = probe.program.relation
        if isinstance(base_of(probe.cell.value), dist.LogNormal) and len(relation.value_names) == 1:
            return cls(np.log(relation.values), *relation.log_moments, True)
        return cls(relation.values, relation.centre, relation.spread)

    def stated(self, mean: Tensor, precision: Tensor, shift: Any = None) -> Any:
        """The distribution that a closed form assumes."""
        if self.of_logs:
            return dist.LogNormal(mean if shift is None else mean + shift, precision[..., 0].rsqrt()).to_event(1)
        return normal(mean, precision) if shift is None else Shifted(normal(mean, precision), shift)


class NormalValues(Conjugate):
    """Suzuki et al. (2012), Eq. 15, 16 and 18.

    The natural parameters are (weight, degrees of freedom, weight x mean, scatter + weight x mean mean'). If the
    prior has one precision for all blocks, what the blocks add to the second and the fourth is pooled.
    """

    def __init__(
        self,
        sites: list[str],
        prior: tuple[NormalFactor, WishartFactor],
        seen: Observations,
        scale: Scale,
    ) -> None:
        values, centre, spread, of_logs = scale
        self.sites, self.centre, self.spread = sites, tensor(centre), tensor(spread)
        self.size, self.units = len(centre), outer(self.spread, self.spread)
        self.seen, self.whole, self.prior_factors, self._scale = seen, seen.whole, prior, scale
        mean, precision = prior
        self._is_shared, self._curvature = not precision.df.dim(), torch.eye(self.size)
        built = seen.patterns if values is seen.relation.values else {}
        if self._is_shared not in built:
            built[self._is_shared] = patterns_of(seen, values, centre, spread, self._is_shared)
        self.patterns: list[Pattern] = built[self._is_shared]
        weight, loc = mean.precision.unsqueeze(-1), (mean.loc - self.centre) / self.spread
        start = inverse(precision.scale * self.units)
        scatter = start + weight.unsqueeze(-1) * outer(loc, loc)
        self.prior = torch.cat(
            [weight, precision.df.unsqueeze(-1).expand_as(weight), weight * loc, scatter.flatten(-2)], -1
        )
        self._prior_parts = self._split(self.prior)
        self._shared_prior = precision.df, start, self._wishart_normaliser(precision.df, start)
        self._last: tuple[Any, Quadratic] | None = None
        stretch = sum(each.values.shape[1] * np.log(spread[each.have]).sum() for each in self.patterns)
        stretch += np.nansum(values) if of_logs else 0
        self._jacobian = -float(self.whole.total(tensor(stretch)))

    @classmethod
    def recognise(cls, probe: Probe, seen: Observations) -> Self | None:
        """The term for the present cells' values."""
        found = normal_wishart_prior(probe, list(probe.uses("value")))
        if found is None or not probe.serve_only("value", found[0]):
            return None
        scale = Scale.of(probe)

        def statement(at: Any) -> Any:
            return scale.stated(*map(at, found[0]))

        return cls(*found, seen, scale).stating(statement) if probe.says("value", statement) else None

    def all_values(self) -> Tensor:
        """Every present cell's standardised value, shape (components, cells), with 0 for a blank."""
        if len(self.patterns) == 1 and self.patterns[0].values.shape == self._scale.values.shape[::-1]:
            return self.patterns[0].values
        return standardised(*self._scale[:3], self.patterns[0].values.dtype).nan_to_num_()

    def _split(self, natural: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        weight, freedom, first = natural[..., 0], natural[..., 1], natural[..., 2 : 2 + self.size]
        loc = first / weight.unsqueeze(-1)
        scatter = natural[..., 2 + self.size :].unflatten(-1, (self.size, self.size)) - outer(loc, first)
        return weight, freedom, loc, scatter

    def _wishart_normaliser(self, freedom: Tensor, scatter: Tensor) -> Tensor:
        gammas = ((freedom.unsqueeze(-1) - torch.arange(self.size)) / 2).lgamma().sum(-1)
        return gammas - freedom * (log_determinant(scatter) + self.size * math.log(math.pi)) / 2

    def log_normaliser(self, natural: Tensor) -> Tensor:
        weight, freedom, _, scatter = self._split(natural)
        if self._is_shared:  # with the shared precision held at its mean, as merges need it
            return -((self._curvature * scatter).sum((-2, -1)) + self.size * weight.log()) / 2
        return self._wishart_normaliser(freedom, scatter) - self.size * weight.log() / 2

    def _pool(self, weight: Tensor, freedom: Tensor, scatter: Tensor) -> tuple[Tensor, Tensor, float]:
        """The shared precision's degrees of freedom and scatter, and the evidence."""
        before, (first_freedom, start, normaliser) = self._prior_parts, self._shared_prior
        freedom = first_freedom + (freedom - before[1]).sum()
        scatter = start + (scatter - before[3]).flatten(0, -3).sum(0)
        self._curvature = freedom * inverse(scatter)
        gain = self._wishart_normaliser(freedom, scatter) - normaliser
        return freedom, scatter, float(gain - self.size * (weight / before[0]).log().sum() / 2)

    def expectation(self, posterior: Any) -> Quadratic:
        """E[log Normal(y | mean, precision)] in standardised units."""
        mean, precision = (
            (posterior[name] for name in self.sites[:2]) if self.sites[0] in posterior else self.prior_factors
        )
        if self._last is None or self._last[0] is not mean:
            scale, loc = precision.scale * self.units, (mean.loc - self.centre) / self.spread
            curvature = precision.df[..., None, None] * scale
            linear = apply(curvature, loc)
            digammas = ((precision.df.unsqueeze(-1) - torch.arange(self.size)) / 2).digamma().sum(-1)
            volume = digammas + log_determinant(scale) - self.size * math.log(math.pi)
            constant = (volume - (linear * loc).sum(-1) - self.size / mean.precision) / 2
            self._last = (mean, Quadratic(constant, linear, curvature.expand(*linear.shape, -1)))
        return self._last[1]

    def add_scores(self, scores: Tensor, axis: int, shares: Shares, posterior: Any) -> None:
        full = self.expectation(posterior)
        for pattern in self.patterns:
            pattern.features.add_scores(scores, axis, shares, pattern.table(full))

    def update(self, shares: Shares, posterior: Any) -> float:
        full = self.expectation(posterior) if any(pattern.lack for pattern in self.patterns) else None
        count, first, second, entropy = (
            sum(parts[1:], parts[0]) for parts in zip(*(p.sums(shares, full) for p in self.patterns), strict=True)
        )
        self.statistics = self.seen.total(
            torch.cat([count.unsqueeze(-1), count.unsqueeze(-1), first, second.flatten(-2)], -1)
        )
        weight, freedom, loc, scatter = self._split(self.prior + self.statistics)
        freedom, scatter, evidence = (
            self._pool(weight, freedom, scatter) if self._is_shared else (freedom, scatter, self.evidence())
        )
        posterior[self.sites[0]] = self.seen.mirrored(
            NormalFactor(self.centre + self.spread * loc, weight, self.sites[1])
        )
        precision = WishartFactor(freedom, inverse(scatter) / self.units)
        posterior[self.sites[1]] = precision if self._is_shared else self.seen.mirrored(precision)
        return evidence + float(self.whole.total(tensor(entropy))) + self._jacobian


def normal_parameters(prior: Any) -> tuple[Tensor, Tensor]:
    """The mean and precision matrix of a multivariate normal, or of independent normals."""
    if isinstance(prior, torch.distributions.MultivariateNormal):
        return prior.loc, prior.precision_matrix
    return prior.loc, torch.diag_embed(prior.scale**-2)


NORMALS = (torch.distributions.Normal, torch.distributions.MultivariateNormal)


def normal_wishart_prior(probe: Probe, names: list[str]) -> tuple[list[str], tuple[NormalFactor, WishartFactor]] | None:
    """The names (mean, precision) and the prior of two block sites, if they are Normal-Wishart."""
    program = probe.program
    if len(names) != 2 or not set(names) <= set(program.sites):
        return None
    mean_site, precision_site = sorted(names, key=lambda name: program.sites[name].event_dim)
    blocks = program.clusters if precision_site in program.block_sites else ()
    size, drawn = len(program.relation.value_names), probe.values[precision_site]
    wishart = probe.prior(precision_site, (Wishart, torch.distributions.Wishart))
    conditional = probe.prior(mean_site, NORMALS, given=[precision_site])
    if wishart is None or conditional is None or drawn.shape != (*blocks, size, size):
        return None
    if mean_site not in program.block_sites or {probe.values[mean_site].shape, conditional.loc.shape} != {
        (*program.clusters, size)
    }:
        return None
    # The mean's prior must have a fixed centre, and a precision that is the block's times a fixed weight.
    loc, precision = normal_parameters(conditional)
    weight = precision[..., 0, 0] / drawn[..., 0, 0]
    passed = "precision_matrix" if size > 1 else "scale"

    def is_passed(build: Callable[[], Tensor]) -> bool:
        return probe.are_alike(lambda: (getattr(conditional, passed), getattr(base_of(normal(loc, build())), passed)))

    if probe.formulas.sources(loc) or not hasattr(conditional, passed):
        return None
    if not is_passed(lambda: weight[..., None, None] * drawn) and not is_passed(lambda: drawn):
        return None
    wishart = as_wishart(wishart, size).expand(blocks)
    return [mean_site, precision_site], (
        NormalFactor(loc, weight, precision_site),
        WishartFactor(wishart.df, wishart.scale),
    )
