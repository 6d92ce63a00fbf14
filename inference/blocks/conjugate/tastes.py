"""The closed form for normal values plus each label's offset and the product of its labels' tastes.

Given the other axes' tastes, a label's are a linear regression, and get a normal factor with a full covariance.
"""

import itertools
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from cobayes.inference.blocks.conjugate.activity import gamma_divergence
from cobayes.inference.blocks.conjugate.links import Link
from cobayes.inference.blocks.conjugate.normal import NORMALS, Scale, normal_parameters, normal_wishart_prior
from cobayes.inference.blocks.conjugate.offsets import OffsetValues, Residuals
from cobayes.inference.blocks.conjugate.terms import Observations
from cobayes.inference.blocks.program.probe import Probe
from cobayes.inference.blocks.sparse.tall import CACHED_ROWS
from cobayes.inference.core.posterior import GammaFactor, NormalFactor
from cobayes.models.core.distributions import tensor

_AIMING_TURNS = 20
_HELD_TURNS = 6
"""The tastes get this many turns to grow before their precision may rise and shrink them."""


class Taste(NamedTuple):
    """One axis's site. Its prior's precision is ``tightness``, times that of the site ``above`` if there is one."""

    site: str
    link: Link
    tightness: Tensor
    above: str
    prior: GammaFactor | None

    @classmethod
    def recognise(cls, probe: Probe, name: str, given: set[str]) -> Self | None:
        """From a label site's prior, which may depend on the sites that are ``given``."""
        prior = probe.prior(name, torch.distributions.Normal, given)
        link = prior and Link.recognise(probe, name, prior.loc)
        if not link or (prior.scale != (scale := prior.scale.flatten()[0])).any():
            return None
        if not (sources := probe.formulas.sources(prior.scale)):
            return cls(name, link, scale**-2, "", None)
        above = min(sources)
        own = probe.prior(above, torch.distributions.Gamma) if sources <= set(probe.values) else None
        if own is None or own.shape() or not probe.is_scaled(prior.scale, probe.values[above], torch.rsqrt):
            return None
        return cls(name, link, scale**-2 / probe.values[above], above, GammaFactor(own.concentration, own.rate))


class LabelPriors(NamedTuple):
    """Each axis's offsets, with their links, and either no tastes or each axis's. ``above`` are their priors' sites."""

    offsets: dict[int, tuple[str, NormalFactor]]
    links: dict[int, Link]
    tastes: list[Taste]
    above: set[str]

    @classmethod
    def recognise(cls, probe: Probe) -> Self | None:
        """From the label sites that the values use, whatever their likelihood."""
        relation, used = probe.program.relation, probe.uses("value")
        own, size = (
            [n for axis in relation.axes for n in probe.program.sites_of(axis) if n in used],
            len(relation.value_names),
        )
        offsets, tastes = ([name for name in own if probe.values[name].dim() == rank] for rank in (2, 3))
        above = set().union(*(probe.uses(("prior", name)) for name in own))
        for names in (offsets, tastes or offsets):
            shapes = [(probe.program.label_sites[name], *probe.values[name].shape[1:]) for name in names]
            if not names or shapes != [(relation.role_of(axis), size, *shapes[0][2:]) for axis in relation.axes]:
                return None
        links, priors = {}, {}
        for axis, name in enumerate(offsets):
            prior = probe.prior(name, NORMALS, above)
            link = prior and Link.recognise(probe, name, prior.loc)
            width = prior and (prior.scale if hasattr(prior, "scale") else prior._unbroadcasted_scale_tril)
            if not link or probe.formulas.sources(width):
                return None
            tightness = normal_parameters(prior)[1].expand(len(link.base), size, size)
            if (tightness != tightness[0]).any():
                return None
            links[axis], priors[axis] = link, (name, NormalFactor(link.base[..., 0], tightness))
        parts = [Taste.recognise(probe, name, above) for name in tastes]
        return None if None in parts else cls(priors, links, list(filter(None, parts)), above)


class _Moments(NamedTuple):
    """Of one axis's tastes: means (components, labels, factors), and the upper triangles of their second moments."""

    first: Tensor
    second: Tensor


class TasteValues(OffsetValues):
    """``plain`` are the arguments of `NormalValues`."""

    can_hold = False

    def __init__(self, *plain: Any, own: LabelPriors) -> None:
        self._plain: tuple[Any, ...] = (*plain, own.offsets)
        super().__init__(*self._plain)
        links, tastes = own.links, own.tastes
        self._links, self._tastes, self._turns = links, tastes, 0
        further = [link.site for link in links.values()] + [n for t in tastes for n in (t.site, t.link.site, t.above)]
        self.sites = [*self.sites, *filter(None, further)]
        self._moments: list[_Moments] = []
        self._products: list[list[Tensor]] = []
        size = tastes[0].link.base.shape[-1] if tastes else 0
        self._rows, self._columns = torch.triu_indices(size, size)
        self._places = torch.zeros(size, size, dtype=torch.long)
        self._places[self._rows, self._columns] = self._places[self._columns, self._rows] = torch.arange(
            len(self._rows)
        )

    @classmethod
    def recognise(cls, probe: Probe, seen: Observations) -> Self | None:
        """The term for the present cells' values."""
        if (own := LabelPriors.recognise(probe)) is None:
            return None
        used, scale = probe.uses("value"), Scale.of(probe)
        offsets, tastes = [name for name, _ in own.offsets.values()], [taste.site for taste in own.tastes]
        found = normal_wishart_prior(probe, list(used - {*offsets, *tastes}))
        if found is None or not probe.serve_only("value", used, own.above):
            return None

        def statement(at: Any) -> Any:
            shift = sum(map(at, offsets, itertools.count()))
            if tastes:
                shift = shift + tensor(scale.spread) * reduce(torch.mul, map(at, tastes, itertools.count())).sum(-1)
            return scale.stated(at(found[0][0]), at(found[0][1]), shift)

        if not probe.says("value", statement):
            return None
        term = cls(*found, seen, scale, own=own)
        return term.stating(statement) if set(term.sites) == used | own.above and term._has_own_sites() else None

    def _has_own_sites(self) -> bool:
        """Whether no two roles share a link or a precision, which each would then update without the other."""
        names = [self._links[axis].site for axis, *_ in self.seen.roles]
        names += [
            n for axis, *_ in self.seen.roles for t in self._tastes[axis : axis + 1] for n in (t.link.site, t.above)
        ]
        return len(named := list(filter(None, names))) == len(set(named))

    def plain(self) -> OffsetValues:
        return OffsetValues(*self._plain)

    def _inverted(self, precision: Tensor, pull: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The means, the covariances' upper triangles, and half the log determinant. A few labels at a time."""
        parts = []
        for own, pulled in zip(precision.split(CACHED_ROWS), pull.split(CACHED_ROWS), strict=True):
            root = torch.linalg.cholesky(own)
            undone = torch.linalg.solve_triangular(root, torch.eye(len(self._places)), upper=False)
            covariance, volume = undone.mT @ undone, root.diagonal(dim1=-2, dim2=-1).log().sum()
            parts.append(
                ((covariance @ pulled.unsqueeze(-1))[..., 0], covariance[..., self._rows, self._columns], volume)
            )
        means, covariances, volumes = zip(*parts, strict=True)
        return torch.cat(means), torch.cat(covariances), torch.stack(volumes).sum()

    def _set_moments(self, axes: Sequence[int], loc: Tensor, covariance: Tensor, residuals: list[Residuals]) -> None:
        own = self._moments_of(loc, covariance, residuals[0].cells.dtype)
        self._moments = [own if axis in axes else each for axis, each in enumerate(self._moments)]
        for each in residuals:
            each.products = self._sums(each, [own.first for own in self._moments])

    def _moments_of(self, loc: Tensor, covariance: Tensor, dtype: torch.dtype) -> _Moments:
        second = torch.addcmul(covariance, loc[..., self._rows], loc[..., self._columns])
        return _Moments(*(each.transpose(0, 1).to(dtype).contiguous() for each in (loc, second)))

    def _begin(self, residuals: list[Residuals], posterior: Any) -> None:
        self._turns = _HELD_TURNS * (self._tastes[0].site in posterior)
        for axis, taste in enumerate(self._tastes):
            if taste.site not in posterior:
                noise, size = torch.randn(taste.link.base.shape), len(self._places)
                loc = (self.whole.agreed(noise) if axis else noise) * taste.tightness.rsqrt() / 2
                posterior[taste.site] = NormalFactor(
                    loc, (1e6 * taste.tightness * torch.eye(size)).expand(*loc.shape, size)
                )
        factors, dtype = [posterior[taste.site] for taste in self._tastes], residuals[0].cells.dtype
        self._moments = [self._moments_of(q.loc, self._inverted(q.precision, q.loc)[1], dtype) for q in factors]
        if len(factors) > 2 and not self._turns:
            self._aim(residuals, posterior)
        self._products = [self._sums(each, [own.first for own in self._moments]) for each in residuals]

    def _aim(self, residuals: list[Residuals], posterior: Any) -> None:
        """Least squares in turn, with no factor below its usual size: a product of three small ones only shrinks."""
        size = len(self._places)
        for each in residuals:
            each.products = self._sums(each, [own.first for own in self._moments])
        for _, axes in itertools.product(range(_AIMING_TURNS), self.seen.roles):
            evidence, taste = self._evidence(axes, residuals), self._tastes[axes[0]]
            precision = evidence[..., size:][..., self._places] + taste.tightness * torch.eye(size)
            loc = posterior[taste.site].loc.lerp(torch.linalg.solve(precision, evidence[..., :size]), 1 / len(axes))
            squares = self.whole.over_labels(axes[0], loc.square().sum(0)) / self.whole.labels(axes[0], loc)
            loc = loc / (squares * taste.tightness).sqrt().clamp(1e-100, 1)
            posterior[taste.site] = NormalFactor(loc, posterior[taste.site].precision)
            self._set_moments(axes, loc, torch.zeros(()), residuals)

    @staticmethod
    def _sums(residuals: Residuals, factors: list[Tensor]) -> list[Tensor]:
        return [residuals.cells.inner([each[at] for each in factors]) for at in residuals.pattern.have]

    def _evidence(self, axes: Sequence[int], residuals: list[Residuals]) -> Tensor:
        """What the cells say of each label's tastes: precision x mean, and then the precision's upper triangle."""
        size, base = len(self._places), self._tastes[axes[0]].link.base
        evidence = torch.zeros(*base.shape[:2], size + len(self._rows))
        for each in residuals:
            for a, (at, pull) in enumerate(zip(each.pattern.have, each.pulls(), strict=True)):
                curvature = each.curvature[a][a]
                pull.addcmul_(curvature, each.products[a])
                firsts, seconds = ([each[at] for each in own] for own in zip(*self._moments, strict=True))
                for axis in axes:
                    evidence[:, at, :size] += each.cells.gather(axis, firsts, pull)
                    evidence[:, at, size:] += each.cells.gather(axis, seconds, curvature)
        return self.whole.over_cells(axes[0], evidence)

    def _update_tastes(self, axes: Sequence[int], residuals: list[Residuals], posterior: Any) -> float:
        taste, size, components = self._tastes[axes[0]], len(self._places), torch.eye(self.size)
        above = posterior.get(taste.above, taste.prior)
        tightness = taste.tightness * (above.mean if above else 1)
        variance, divergence = taste.link.update(posterior[taste.site].loc, tightness * components, posterior)
        centre, loc = taste.link.mean(posterior), posterior[taste.site].loc.clone()
        for at in range(self.size):  # in turn, since the components' errors may go together
            evidence = self._evidence(axes, residuals)
            precision = evidence[..., size:][..., self._places].add_(tightness * torch.eye(size))
            means, covariance, volume = self._inverted(precision, evidence[..., :size] + tightness * centre)
            loc[:, at] = loc[:, at].lerp(means[:, at], 1 / len(axes))  # both ends of a tie move at once
            posterior[taste.site] = NormalFactor(loc.clone(), precision)
            loc = posterior[taste.site].loc.clone()  # a posterior may hold some labels as they were
            self._set_moments(axes, loc, covariance, residuals)
        squares = (loc - centre).square().sum() + covariance[..., self._rows == self._columns].sum()
        squares, volume, count = self.whole.over_labels(axes[0], torch.stack([squares, volume, tensor(loc.numel())]))
        squares, logs = taste.tightness * (squares + variance.sum()), taste.tightness.log()
        if taste.prior is not None:
            fitted = GammaFactor(taste.prior.shape + count / 2, taste.prior.rate + squares / 2)
            held = GammaFactor(fitted.shape, fitted.shape / taste.prior.mean)
            posterior[taste.above] = fitted if self._turns >= _HELD_TURNS else held
            above = posterior[taste.above]
            squares, logs = squares * above.mean, logs + above.mean_log
            divergence += float(gamma_divergence(above, taste.prior))
        return divergence + float(volume + (squares - count * (1 + logs)) / 2)

    def _explain(self, residuals: list[Residuals], posterior: Any) -> float:
        divergence = 0.0
        if self._tastes:
            if not self._moments:
                self._begin(residuals, posterior)
            for each, products in zip(residuals, self._products, strict=True):
                each.products = products
            divergence = sum(self._update_tastes(axes, residuals, posterior) for axes in self.seen.roles)
            first, *rest = (own.second for own in self._moments)
            doubled = first * torch.where(self._rows == self._columns, 1, 2)
            for each in residuals:
                squares = self._sums(each, [doubled, *rest])
                each.variances = [
                    square.addcmul_(mean, mean, value=-1) for square, mean in zip(squares, each.products, strict=True)
                ]
            self._products, self._turns = [list(each.products) for each in residuals], self._turns + 1
        self._standard_priors = dict(self._standard_priors)
        for axis, *_ in self.seen.roles:
            link, (name, prior) = self._links[axis], self._offsets[axis]
            variance, own = link.update(posterior.get(name, prior).loc.unsqueeze(-1), prior.precision[0], posterior)
            self._standard_priors[axis] = link.mean(posterior)[..., 0] / self.spread, self._standard_priors[axis][1]
            divergence += own + float(prior.precision[0].diagonal() @ variance) / 2
        return divergence
