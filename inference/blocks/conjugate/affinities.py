"""The closed form for presence whose rate also has the mean product of its labels' Gamma affinities.

A present cell's hidden count is shared out among the factors, given which each affinity is conjugate too.

At a low evenness the factors part, on pure noise too; at a high one they say nothing. The bound cannot choose, since
it charges low values too much. So the factors first get some turns without a tenth of the entries. The evenness then
stays at the low end of its prior if they predict those entries, and goes to the high end if not.
"""

import itertools
from collections.abc import Sequence
from functools import reduce
from typing import Any, Self

import pyro.distributions as dist
import torch
from torch import Tensor

from cobayes.inference.blocks.conjugate.activity import ActivityPresence, gamma_divergence, gamma_priors, place
from cobayes.inference.blocks.conjugate.counts import gamma_normaliser
from cobayes.inference.blocks.conjugate.evenness import EvenPrior
from cobayes.inference.blocks.conjugate.terms import Observations, Shares
from cobayes.inference.blocks.program.probe import Probe
from cobayes.inference.core.posterior import GammaFactor

TRIAL_TURNS = 25
_FIRST_SPREAD = 0.3
_HIDDEN = 0.1
_SURE = 3
"""By how many standard errors the factors must pass their trial."""


class AffinityPresence(ActivityPresence):
    """``affinities`` has each axis's site. They have one evenness, if any."""

    can_hold = False

    def __init__(
        self, sites: list[str], priors: list[GammaFactor], seen: Observations, affinities: list[EvenPrior]
    ) -> None:
        evenness = affinities[0].evenness
        super().__init__(
            [*sites, *(each.site for each in affinities), *([evenness.site] if evenness else [])], priors, seen
        )
        self._affinities, self._evenness, self._turns = affinities, evenness, 0
        self._unit = affinities[0][1].rate.shape[1] ** (-1 / len(affinities))  # each axis's part in taking the mean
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
        affinities = list(filter(None, (EvenPrior.recognise(probe, name) for name in names)))
        if len(affinities) < len(names) or len({bool(each.evenness) for each in affinities}) > 1:
            return None

        def statement(at: Any) -> Any:
            activities, matches = (
                reduce(torch.mul, map(at, each, itertools.count())) for each in (found[0][1:], names)
            )
            rate = at(found[0][0]) * activities * matches.mean(-1)
            return dist.Bernoulli(-torch.expm1(-rate))

        is_alike = len({probe.values[name].shape[1] for name in names}) == 1 and probe.says("present", statement)
        return cls(*found, seen, affinities).stating(statement) if is_alike else None

    def plain(self) -> ActivityPresence:
        return ActivityPresence(list(self.sites[: len(self._priors)]), self._priors, self.seen)

    def _mean_rates(self, shares: Shares, posterior: Any, loads: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Each present cell's rate, and the sum of the absent cells'."""
        cells, intensity = self.seen.present, posterior[self.sites[0]].mean
        rates = (cells.lookup(shares, intensity) * cells.inner(loads)).double().clamp(min=1e-30)
        return rates, self.whole.total((self.seen.known.pool(shares, loads) * intensity).sum() - rates.sum())

    def _scatter(self, spread: float, posterior: Any) -> None:
        for axis, (name, prior, _) in enumerate(self._affinities):
            noise = torch.randn(self.seen.relation.shape[axis], prior.rate.shape[1]) * spread
            noise = (self.whole.agreed(noise) if axis else noise).softmax(1) * noise.shape[1]
            posterior[name] = GammaFactor(torch.full_like(noise, 100.0), 100 / (prior.mean * noise))

    def _begin(self, shares: Shares, posterior: Any) -> None:
        if self._affinities[0][0] not in posterior:
            self._scatter(_FIRST_SPREAD, posterior)
            if self._evenness:
                loads = [ActivityPresence._load(self, axis, posterior) for axis in range(len(shares))]
                self._trial = torch.rand(len(self.seen.present)) < _HIDDEN, *self._mean_rates(shares, posterior, loads)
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
        priors = [each.given(posterior) for each in self._affinities]
        sums = [gamma_normaliser(each.shape, each.rate).sum(1).mean() for each in priors]
        self._even_priors = list(zip(priors, map(torch.mul, sums, self.seen.relation.shape), strict=True))

    def _load(self, axis: int, posterior: Any) -> Tensor:
        affinity = posterior[self._affinities[axis][0]].mean
        return super()._load(axis, posterior) * self._unit * affinity

    def _rates(self, logs: Tensor, posterior: Any) -> Tensor:
        cells = self.seen.present
        self._typical = [posterior[name].mean_log.to(cells.dtype).exp() for name, *_ in self._affinities]
        self._match = cells.inner(self._typical).clamp_(min=1e-30)
        return super()._rates(logs, posterior).mul_(self._match).div_(self._typical[0].shape[1])

    def _evidence(self, axes: Sequence[int], exposure: Tensor, posterior: Any) -> Sequence[Tensor]:
        axis, cells = axes[0], self.seen.present
        name, prior, weights = self._affinities[axis][0], self._even_priors[axis][0], self._counts / self._match
        if self._trial:
            weights = weights.masked_fill_(self._trial[0], 0).div_(1 - _HIDDEN)
        counts = reduce(torch.add, (cells.gather(each, self._typical, weights) for each in axes)) * self._typical[axis]
        totals = self._sums(axes, cells) if self._trial else counts.sum(1)
        counts, totals, exposure = (
            self.whole.over_cells(axis, each) for each in (counts, totals, exposure * self._unit)
        )
        activity = posterior[self.sites[1 + axis]].mean.unsqueeze(1)
        place(posterior, name, GammaFactor(prior.shape + counts, prior.rate + activity * exposure), axes)
        return totals, (posterior[name].mean * exposure).sum(1)

    def update(self, shares: Shares, posterior: Any) -> float:
        if self._trial and self._turns == TRIAL_TURNS:
            self._judge(*self._trial, shares, posterior)
        bound, self._turns = super().update(shares, posterior), self._turns + 1
        for axis, *_ in self.seen.roles:
            name = self._affinities[axis][0]
            bound -= float(self.whole.over_labels(axis, gamma_divergence(posterior[name], *self._even_priors[axis])))
        return bound
