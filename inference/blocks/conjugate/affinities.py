"""The closed form for presence whose rate also has the mean product of its labels' Gamma affinities.

A present cell's hidden count is shared out among the factors, given which each affinity is conjugate too.
"""

import math
from collections.abc import Sequence
from typing import Any, Self

import pyro.distributions as dist
import torch
from torch import Tensor

from cobayes.inference.blocks.conjugate.activity import ActivityPresence, gamma_priors
from cobayes.inference.blocks.conjugate.counts import gamma_normaliser
from cobayes.inference.blocks.conjugate.terms import Observations, Shares
from cobayes.inference.blocks.program.probe import Probe
from cobayes.inference.core.posterior import FreeFactor, GammaFactor

_FIRST_SPREAD = 0.3
_HELD_TURNS = 20
"""The factors get this many turns to part, at a low evenness, before the evenness may rise and even them out."""
_FIRST = 0.5
_NODES = 65


class Evenness:
    """The site that is every affinity's shape and multiplies its rate. Under any prior it is summed over a grid."""

    def __init__(self, site: str, prior: Any, transform: Any) -> None:
        self.site, self._prior, self._transform = site, prior, transform
        self._nodes = torch.linspace(-30, 20, 4001)
        self.first = transform(self._nodes[(self._log_prior(self._nodes).softmax(0).cumsum(0) < 0.01).sum()]) * _FIRST

    def _log_prior(self, nodes: Tensor) -> Tensor:
        values = self._transform(nodes)
        return (self._prior.log_prob(values) + self._transform.log_abs_det_jacobian(nodes, values)).nan_to_num(-1e300)

    def fitted(self, count: Tensor, gaps: Tensor) -> tuple[FreeFactor, Tensor]:
        """Its factor and its part of the bound, given the sum of E[log x - x] over ``count`` affinities."""
        nodes = self._nodes[::50]
        for _ in range(6):
            values = self._transform(nodes)
            logs = self._log_prior(nodes) + (values * gaps - count * gamma_normaliser(values, values)).nan_to_num(
                -1e300
            )
            step, chances, weighed = nodes[1] - nodes[0], logs.softmax(0), nodes
            near = nodes[logs > logs.max() - 20]
            if len(near) > _NODES // 3:
                break
            nodes = torch.linspace(float(near[0] - step), float(near[-1] + step), _NODES)
        loc = chances @ weighed
        factor = FreeFactor(loc, (chances @ (weighed - loc) ** 2).sqrt(), self._transform)
        return factor, logs.logsumexp(0) + step.log()


class AffinityPresence(ActivityPresence):
    """``affinities`` has each axis's site, and its prior at an evenness of 1."""

    def __init__(
        self,
        sites: list[str],
        priors: list[GammaFactor],
        seen: Observations,
        affinities: list[tuple[str, GammaFactor]],
        evenness: Evenness | None,
    ) -> None:
        super().__init__([*sites, *dict(affinities), *([evenness.site] if evenness else [])], priors, seen)
        self._affinities, self._evenness, self._turns = affinities, evenness, 0
        self._even = torch.ones(()) if evenness is None else evenness.first

    @classmethod
    def recognise(cls, probe: Probe, seen: Observations) -> Self | None:
        """The term for which cells are present."""
        program, used = probe.program, probe.uses("present")
        by_axis = [
            [name for name in program.sites_of(axis) if name in used and probe.values[name].dim() == 2]
            for axis in seen.relation.axes
        ]
        if any(len(each) != 1 for each in by_axis):
            return None
        names = [name for (name,) in by_axis]
        found, shared = gamma_priors(probe, used - set(names)), set().union(*(probe.uses(("prior", n)) for n in names))
        if found is None or len(shared) > 1 or not probe.serve_only("present", used, shared):
            return None
        affinities, evenness = [], None
        for name in names:
            if (prior := probe.prior(name, torch.distributions.Gamma, given=shared)) is None:
                return None
            shape, rate = (each.expand(probe.values[name].shape) for each in (prior.concentration, prior.rate))
            for site in shared:
                even, own = probe.values[site], probe.prior(site, torch.distributions.Distribution)
                if own is None or even.dim() or not probe.is_scaled(prior.rate, even):
                    return None
                if not probe.are_alike(lambda: (prior.concentration, even.expand_as(prior.concentration))):
                    return None
                shape, rate, evenness = shape / even, rate / even, Evenness(site, own, program.sites[site].transform)
            affinities.append((name, GammaFactor(shape, rate)))

        def statement(at: Any) -> Any:
            rate = at(found[0][0]) * math.prod(map(at, found[0][1:])) * math.prod(map(at, names)).mean(-1)
            return dist.Bernoulli(-torch.expm1(-rate))

        is_alike = len({probe.values[name].shape[1] for name in names}) == 1 and probe.says("present", statement)
        return cls(*found, seen, affinities, evenness).stating(statement) if is_alike else None

    def plain(self) -> ActivityPresence:
        return ActivityPresence(list(self.sites[: len(self._priors)]), self._priors, self._seen)

    def _begin(self, shares: Shares, posterior: Any) -> None:
        for axis, (name, prior) in enumerate(self._affinities):
            if name not in posterior:
                noise = torch.randn(prior.rate.shape) * _FIRST_SPREAD
                noise = (self.whole.agreed(noise) if axis else noise).softmax(1) * noise.shape[1]
                posterior[name] = GammaFactor(torch.full_like(noise, 100.0), 100 / (prior.mean * noise))
        if self._evenness and self._evenness.site in posterior:
            self._even, self._turns = posterior[self._evenness.site].mean, _HELD_TURNS
        super()._begin(shares, posterior)

    def _load(self, axis: int, posterior: Any) -> Tensor:
        affinity = posterior[self._affinities[axis][0]].mean
        return super()._load(axis, posterior) * affinity / (1 if axis else affinity.shape[1])

    def _rates(self, shares: Shares, posterior: Any) -> Tensor:
        cells = self._seen.present
        self._typical = [posterior[name].mean_log.to(cells.dtype).exp() for name, _ in self._affinities]
        self._match = cells.inner(self._typical).clamp_(min=1e-30)
        return super()._rates(shares, posterior).mul_(self._match).div_(self._typical[0].shape[1])

    def _evidence(self, axis: int, exposure: Tensor, posterior: Any) -> Sequence[Tensor]:
        (name, prior), own = self._affinities[axis], self._typical[axis]
        counts = self._seen.present.gather(axis, self._typical, self._counts / self._match) * own
        counts, exposure = (self.whole.over_cells(axis, each) for each in (counts, exposure))
        exposure = exposure if axis else exposure / own.shape[1]
        activity = posterior[self.sites[1 + axis]].mean.unsqueeze(1)
        posterior[name] = GammaFactor(self._even * prior.shape + counts, self._even * prior.rate + activity * exposure)
        return counts.sum(1), (posterior[name].mean * exposure).sum(1)

    def update(self, shares: Shares, posterior: Any) -> float:
        bound, sums = super().update(shares, posterior), torch.zeros(3)
        for axis, (name, prior) in enumerate(self._affinities):
            q = posterior[name]
            # The entropy, and all of the log prior that the evenness does not multiply.
            rest = (gamma_normaliser(q.shape, q.rate) + q.shape * (1 - q.mean_log)).sum()
            gaps = (prior.shape * (q.mean_log + prior.rate.log()) - prior.rate * q.mean).sum()
            rest -= 0 if self._evenness else prior.shape.lgamma().sum()
            sums += self.whole.over_labels(axis, torch.stack([rest, gaps, torch.tensor(float(q.shape.numel()))]))
        rest, gaps, count = sums
        if self._evenness is None:
            return bound + float(rest + gaps)
        posterior[self._evenness.site], evidence = self._evenness.fitted(count, gaps)
        self._turns += 1
        if self._turns >= _HELD_TURNS:
            self._even = posterior[self._evenness.site].mean
        return bound + float(rest + evidence)
