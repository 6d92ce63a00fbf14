"""The product of the labels' latent factors, as a part of a Gaussian sum.

Given the other axes' factors, a label's are a linear regression, and get a normal posterior with a full covariance.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from cobayes.inference.blocks.program.probe import Probe
from cobayes.inference.blocks.sparse.observations import Observations
from cobayes.inference.blocks.sparse.tall import CACHED_ROWS
from cobayes.inference.blocks.terms.base import gamma_divergence
from cobayes.inference.blocks.terms.links import Link
from cobayes.inference.blocks.terms.residuals import Residuals
from cobayes.inference.core.posterior import GammaFactor, NormalFactor
from cobayes.models.core.distributions import tensor

_AIMING_TURNS = 20
_HELD_TURNS = 6
"""The factors get this many turns to grow before their precision may rise and shrink them."""


class FactorPrior(NamedTuple):
    """Of one axis's site. Its ``precision`` is multiplied by the site ``above``, if there is one."""

    site: str
    link: Link
    precision: Tensor
    above: str = ""
    above_prior: GammaFactor | None = None

    @classmethod
    def of(cls, probe: Probe, seen: Observations, name: str) -> Self | None:
        """From a label site's prior."""
        prior = probe.prior(name, torch.distributions.Normal, probe.uses(("prior", name)))
        if prior is None or probe.values[name].shape[1] != len(seen.relation.value_names):
            return None
        link, scale = Link.of(probe, seen, name, prior.loc), prior.scale.flatten()[0]
        if link is None or (prior.scale != scale).any():
            return None
        if not (sources := probe.formulas.sources(prior.scale)):
            return cls(name, link, scale**-2)
        above = min(sources)
        own = probe.prior(above, torch.distributions.Gamma) if sources <= set(probe.values) else None
        if own is None or own.shape() or not probe.is_scaled(prior.scale, probe.values[above], torch.rsqrt):
            return None
        return cls(name, link, scale**-2 / probe.values[above], above, GammaFactor(own.concentration, own.rate))

    @property
    def sites(self) -> list[str]:
        """Its own, and those above it."""
        return list(filter(None, (self.site, self.link.site, self.above)))


class _Moments(NamedTuple):
    """Of one axis: means (components, labels, factors), and the upper triangles of their second moments."""

    first: Tensor
    second: Tensor


class LatentFactors:
    """Like a term, it replaces its attributes, so that a copy is a snapshot."""

    def __init__(self, priors: Sequence[FactorPrior], seen: Observations) -> None:
        self._priors, self.seen, self._turns = priors, seen, 0
        self._moments: list[_Moments] = []
        self._products: list[list[Tensor]] = []
        _, self._components, size = priors[0].link.base.shape
        self._rows, self._columns = torch.triu_indices(size, size)
        self._places, places = torch.zeros(size, size, dtype=torch.long), torch.arange(len(self._rows))
        self._places[self._rows, self._columns] = self._places[self._columns, self._rows] = places

    def _inverted(self, precision: Tensor, natural: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The means, the covariances' upper triangles, and half the log determinant. A few labels at a time."""
        parts = []
        for own, own_natural in zip(precision.split(CACHED_ROWS), natural.split(CACHED_ROWS), strict=True):
            root = torch.linalg.cholesky(own)
            undone = torch.linalg.solve_triangular(root, torch.eye(len(self._places)), upper=False)
            covariance, volume = undone.mT @ undone, root.diagonal(dim1=-2, dim2=-1).log().sum()
            parts.append(
                ((covariance @ own_natural.unsqueeze(-1))[..., 0], covariance[..., self._rows, self._columns], volume)
            )
        means, covariances, volumes = zip(*parts, strict=True)
        return torch.cat(means), torch.cat(covariances), torch.stack(volumes).sum()

    def _set_moments(
        self, axes: Sequence[int], loc: Tensor, covariance: Tensor, residuals: Sequence[Residuals]
    ) -> None:
        moments = self._moments_of(loc, covariance, residuals[0].cells.dtype)
        self._moments = [moments if axis in axes else each for axis, each in enumerate(self._moments)]
        for each in residuals:
            each.products = self._sums(each, [moments.first for moments in self._moments])

    def _moments_of(self, loc: Tensor, covariance: Tensor, dtype: torch.dtype) -> _Moments:
        second = torch.addcmul(covariance, loc[..., self._rows], loc[..., self._columns])
        return _Moments(*(each.transpose(0, 1).to(dtype).contiguous() for each in (loc, second)))

    def _begin(self, residuals: Sequence[Residuals], posterior: Any) -> None:
        self._turns = _HELD_TURNS * (self._priors[0].site in posterior)
        for axis, own in enumerate(self._priors):
            if own.site not in posterior:
                noise, size = torch.randn(own.link.base.shape), len(self._places)
                loc = (self.seen.whole.agreed(noise) if axis else noise) * own.precision.rsqrt() / 2
                posterior[own.site] = NormalFactor(
                    loc, (1e6 * own.precision * torch.eye(size)).expand(*loc.shape, size)
                )
        factors, dtype = [posterior[own.site] for own in self._priors], residuals[0].cells.dtype
        self._moments = [self._moments_of(q.loc, self._inverted(q.precision, q.loc)[1], dtype) for q in factors]
        if len(factors) > 2 and not self._turns:
            self._aim(residuals, posterior)
        self._products = [self._sums(each, [moments.first for moments in self._moments]) for each in residuals]

    def _aim(self, residuals: Sequence[Residuals], posterior: Any) -> None:
        """Least squares in turn, with no factor below its usual size: a product of three small ones only shrinks."""
        size = len(self._places)
        for each in residuals:
            each.products = self._sums(each, [moments.first for moments in self._moments])
        for _, axes in itertools.product(range(_AIMING_TURNS), self.seen.roles):
            evidence, own = self._evidence(axes, residuals), self._priors[axes[0]]
            precision = evidence[..., size:][..., self._places] + own.precision * torch.eye(size)
            loc = posterior[own.site].loc.lerp(torch.linalg.solve(precision, evidence[..., :size]), 1 / len(axes))
            squares = self.seen.whole.over_labels(axes[0], loc.square().sum(0)) / self.seen.whole.labels(axes[0], loc)
            loc = loc / (squares * own.precision).sqrt().clamp(1e-100, 1)
            posterior[own.site] = NormalFactor(loc, posterior[own.site].precision)
            self._set_moments(axes, loc, torch.zeros(()), residuals)

    @staticmethod
    def _sums(residuals: Residuals, factors: list[Tensor]) -> list[Tensor]:
        return [residuals.cells.inner([each[at] for each in factors]) for at in residuals.pattern.have]

    def _evidence(self, axes: Sequence[int], residuals: Sequence[Residuals]) -> Tensor:
        """What the cells say of each label's factors: precision x mean, and then the precision's upper triangle."""
        size, base = len(self._places), self._priors[axes[0]].link.base
        evidence = torch.zeros(*base.shape[:2], size + len(self._rows))
        for each in residuals:
            for a, (at, natural) in enumerate(zip(each.pattern.have, each.gradients(), strict=True)):
                curvature = each.curvature[a][a]
                natural.addcmul_(curvature, each.products[a])
                firsts, seconds = ([each[at] for each in own] for own in zip(*self._moments, strict=True))
                for axis in axes:
                    evidence[:, at, :size] += each.cells.gather(axis, firsts, natural)
                    evidence[:, at, size:] += each.cells.gather(axis, seconds, curvature)
        return self.seen.whole.over_cells(axes[0], evidence)

    def _update_role(self, axes: Sequence[int], residuals: Sequence[Residuals], posterior: Any) -> float:
        own, size, components = self._priors[axes[0]], len(self._places), torch.eye(self._components)
        above = posterior.get(own.above, own.above_prior)
        prior_precision = own.precision * (above.mean if above else 1)
        variance, divergence = own.link.update(posterior[own.site].loc, prior_precision * components, posterior)
        centre, loc = own.link.mean(posterior), posterior[own.site].loc.clone()
        for at in range(self._components):  # in turn, since the components' errors may go together
            evidence = self._evidence(axes, residuals)
            precision = evidence[..., size:][..., self._places].add_(prior_precision * torch.eye(size))
            means, covariance, volume = self._inverted(precision, evidence[..., :size] + prior_precision * centre)
            loc[:, at] = loc[:, at].lerp(means[:, at], 1 / len(axes))  # both ends of a tie move at once
            posterior[own.site] = NormalFactor(loc.clone(), precision)
            loc = posterior[own.site].loc.clone()  # a posterior may hold some labels as they were
            self._set_moments(axes, loc, covariance, residuals)
        squares = (loc - centre).square().sum() + covariance[..., self._rows == self._columns].sum()
        squares, volume, count = self.seen.whole.over_labels(
            axes[0], torch.stack([squares, volume, tensor(loc.numel())])
        )
        squares, logs = own.precision * (squares + variance.sum()), own.precision.log()
        if own.above_prior is not None:
            fitted = GammaFactor(own.above_prior.shape + count / 2, own.above_prior.rate + squares / 2)
            held = GammaFactor(fitted.shape, fitted.shape / own.above_prior.mean)
            posterior[own.above] = fitted if self._turns >= _HELD_TURNS else held
            above = posterior[own.above]
            squares, logs = squares * above.mean, logs + above.mean_log
            divergence += float(gamma_divergence(above, own.above_prior))
        return divergence + float(volume + (squares - count * (1 + logs)) / 2)

    def update(self, residuals: Sequence[Residuals], posterior: Any) -> float:
        """Fit them to what the other parts leave, and take them from it. Returns their divergence from their priors."""
        if not self._moments:
            self._begin(residuals, posterior)
        for each, products in zip(residuals, self._products, strict=True):
            each.products = products
        divergence = sum(self._update_role(axes, residuals, posterior) for axes in self.seen.roles)
        first, *rest = (moments.second for moments in self._moments)
        doubled = first * torch.where(self._rows == self._columns, 1, 2)
        for each in residuals:
            squares = zip(self._sums(each, [doubled, *rest]), each.products, strict=True)
            each.variances = [square.addcmul_(mean, mean, value=-1) for square, mean in squares]
        self._products, self._turns = [list(each.products) for each in residuals], self._turns + 1
        return divergence
