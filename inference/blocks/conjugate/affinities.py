"""The closed form for presence whose rate also has the mean product of its labels' Gamma affinities.

A present cell's hidden count is shared out among the factors, given which each affinity is conjugate too.

At a low evenness the factors part, on pure noise too; at a high one they say nothing. The bound cannot choose, since
it charges low values too much. So the factors first get some turns without a tenth of the entries. The evenness then
stays at the low end of its prior if they predict those entries, and goes to the high end if not.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import pyro.distributions as dist
import torch
from torch import Tensor

from cobayes.inference.blocks.conjugate.activity import ActivityPresence, gamma_divergence, gamma_priors
from cobayes.inference.blocks.conjugate.counts import gamma_normaliser
from cobayes.inference.blocks.conjugate.terms import Observations, Shares
from cobayes.inference.blocks.program.probe import Probe
from cobayes.inference.core.posterior import FreeFactor, GammaFactor

TRIAL_TURNS = 25
_FIRST_SPREAD = 0.3
_HIDDEN = 0.1
_SURE = 3
"""By how many standard errors the factors must pass their trial."""


class Evenness(NamedTuple):
    """The site that is every affinity's shape, and multiplies its rate. Its factor is a point."""

    site: str
    prior: Any
    transform: Any

    def log_prior(self, free: Tensor) -> Tensor:
        """In unconstrained coordinates."""
        value = self.transform(free)
        return (self.prior.log_prob(value) + self.transform.log_abs_det_jacobian(free, value)).nan_to_num(-1e300)

    def end(self, is_low: bool) -> FreeFactor:
        """The prior's 1% or 95% quantile."""
        nodes = torch.linspace(-30, 20, 20_001)
        free = nodes[(self.log_prior(nodes).softmax(0).cumsum(0) < (0.01 if is_low else 0.95)).sum()]
        return FreeFactor(free, torch.zeros(()), self.transform)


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
        self._trial: tuple[Tensor, Tensor, Tensor] | None = None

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

    def _mean_rates(self, shares: Shares, posterior: Any, loads: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Each present cell's rate, and the sum of the absent cells'."""
        cells, intensity = self._seen.present, posterior[self.sites[0]].mean
        rates = (cells.lookup(shares, intensity) * cells.inner(loads)).double().clamp(min=1e-30)
        return rates, self.whole.total((self._seen.known.pool(shares, loads) * intensity).sum() - rates.sum())

    def _scatter(self, spread: float, posterior: Any) -> None:
        for axis, (name, prior) in enumerate(self._affinities):
            noise = torch.randn(prior.rate.shape) * spread
            noise = (self.whole.agreed(noise) if axis else noise).softmax(1) * noise.shape[1]
            posterior[name] = GammaFactor(torch.full_like(noise, 100.0), 100 / (prior.mean * noise))

    def _begin(self, shares: Shares, posterior: Any) -> None:
        if self._affinities[0][0] not in posterior:
            self._scatter(_FIRST_SPREAD, posterior)
            if self._evenness:
                loads = [ActivityPresence._load(self, axis, posterior) for axis in range(len(shares))]
                self._trial = torch.rand(len(self._seen.present)) < _HIDDEN, *self._mean_rates(shares, posterior, loads)
        if self._evenness and self._evenness.site not in posterior:
            posterior[self._evenness.site] = self._evenness.end(is_low=True)
        self._set_priors(posterior)
        super()._begin(shares, posterior)

    def _judge(self, hidden: Tensor, rates: Tensor, absent: Tensor, shares: Shares, posterior: Any) -> None:
        """End the trial: have the factors raised the rates of the hidden entries more than those of absent cells?"""
        new_rates, new_absent = self._mean_rates(shares, posterior, self._loads)
        gains = (new_rates / rates)[hidden] / (new_absent / absent).nan_to_num(1.0) - 1
        gain, squares = self.whole.total(torch.stack([gains.sum(), gains.square().sum()]))
        self._trial = None
        if self._evenness and gain <= _SURE * squares.sqrt():
            posterior[self._evenness.site] = self._evenness.end(is_low=False)
            self._scatter(0.0, posterior)
            self._begin(shares, posterior)

    def _set_priors(self, posterior: Any) -> None:
        priors = [prior for _, prior in self._affinities]
        priors = [each.map(posterior[self._evenness.site].mean.mul) for each in priors] if self._evenness else priors
        self._even_priors = [(each, gamma_normaliser(each.shape, each.rate).sum()) for each in priors]

    def _load(self, axis: int, posterior: Any) -> Tensor:
        affinity = posterior[self._affinities[axis][0]].mean
        return super()._load(axis, posterior) * affinity / (1 if axis else affinity.shape[1])

    def _rates(self, shares: Shares, posterior: Any) -> Tensor:
        cells = self._seen.present
        self._typical = [posterior[name].mean_log.to(cells.dtype).exp() for name, _ in self._affinities]
        self._match = cells.inner(self._typical).clamp_(min=1e-30)
        return super()._rates(shares, posterior).mul_(self._match).div_(self._typical[0].shape[1])

    def _evidence(self, axis: int, exposure: Tensor, posterior: Any) -> Sequence[Tensor]:
        name, prior, own = self._affinities[axis][0], self._even_priors[axis][0], self._typical[axis]
        weights = self._counts / self._match
        if self._trial:
            weights = weights.masked_fill_(self._trial[0], 0).div_(1 - _HIDDEN)
        counts = self._seen.present.gather(axis, self._typical, weights) * own
        totals = self._seen.present.sum_by(axis, self._counts) if self._trial else counts.sum(1)
        counts, totals, exposure = (self.whole.over_cells(axis, each) for each in (counts, totals, exposure))
        exposure = exposure if axis else exposure / own.shape[1]
        activity = posterior[self.sites[1 + axis]].mean.unsqueeze(1)
        posterior[name] = GammaFactor(prior.shape + counts, prior.rate + activity * exposure)
        return totals, (posterior[name].mean * exposure).sum(1)

    def update(self, shares: Shares, posterior: Any) -> float:
        if self._trial and self._turns == TRIAL_TURNS:
            self._judge(*self._trial, shares, posterior)
        bound, self._turns = super().update(shares, posterior), self._turns + 1
        for axis, (name, _) in enumerate(self._affinities):
            bound -= float(self.whole.over_labels(axis, gamma_divergence(posterior[name], *self._even_priors[axis])))
        return bound
