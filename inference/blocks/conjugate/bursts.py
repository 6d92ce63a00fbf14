"""The closed form for presence in time, where a label's activity may have a Gamma burst at each step."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, Self

import pyro.distributions as dist
import torch
from torch import Tensor

from cobayes.inference.blocks.conjugate.activity import ActivityPresence, gamma_divergence, gamma_priors, place
from cobayes.inference.blocks.conjugate.evenness import EvenPrior
from cobayes.inference.blocks.conjugate.terms import Observations, Shares
from cobayes.inference.blocks.program.probe import Probe
from cobayes.inference.core.posterior import GammaFactor

_STRIDES = (0.0, -0.7, 0.7, -0.1, 0.1)
"""The changes of the steadiness's log that each step tries."""


class BurstPresence(ActivityPresence):
    """``bursts`` has the site of each axis that has one, with its prior. The steadiness's factor is a point."""

    def __init__(
        self, sites: list[str], priors: list[GammaFactor], seen: Observations, bursts: dict[int, EvenPrior]
    ) -> None:
        above = [each.evenness.site for each in bursts.values() if each.evenness]
        super().__init__([*sites, *(each.site for each in bursts.values()), *above], priors, seen)
        self._bursts = bursts

    @classmethod
    def recognise(cls, probe: Probe, seen: Observations) -> Self | None:
        """The term for which cells are present."""
        program, used = probe.program, probe.uses("present")
        stepped = {name for name in used & program.sites.keys() if "by_step" in program.sites[name].role}
        names = {
            at: name for at, axis in enumerate(seen.relation.axes) for name in program.sites_of(axis) if name in stepped
        }
        bursts = {at: prior for at, name in names.items() if (prior := EvenPrior.recognise(probe, name))}
        found, above = (
            gamma_priors(probe, used - stepped),
            {each.evenness.site for each in bursts.values() if each.evenness},
        )
        if (
            found is None
            or {each.site for each in bursts.values()} != stepped
            or not probe.serve_only("present", used, above)
        ):
            return None
        if len(above) < len({each.site for each in bursts.values() if each.evenness}):
            return None

        def statement(at: Any) -> Any:
            activities = math.prod(map(at, found[0][1:], itertools.count()))
            return dist.Bernoulli(
                -torch.expm1(-(at(found[0][0]) * activities * math.prod(map(at, names.values(), names))))
            )

        return cls(*found, seen, bursts).stating(statement) if probe.says("present", statement) else None

    def _spread(self, axis: int, activity: Tensor) -> Tensor:
        return activity.repeat(self.seen.relation.members[axis] // len(activity)).unsqueeze(1)

    def _load(self, axis: int, posterior: Any) -> Tensor:
        load = super()._load(axis, posterior)
        return load * posterior[self._bursts[axis].site].mean.T.reshape(-1, 1) if axis in self._bursts else load

    def _begin(self, shares: Shares, posterior: Any) -> None:
        for axis, own in self._bursts.items():
            if own.evenness and own.evenness.site not in posterior:
                posterior[own.evenness.site] = own.evenness.at(own.evenness.centre)
            if own.site not in posterior and self.sites[1] in posterior:
                shape = self.seen.relation.shape[axis], own.prior.rate.shape[1]
                posterior[own.site] = own.given(posterior).map(lambda each: each.expand(shape))
        super()._begin(shares, posterior)

    def _rates(self, shares: Shares, posterior: Any) -> Tensor:
        rates = super()._rates(shares, posterior)
        for axis, own in self._bursts.items():
            rates *= self.seen.present.by_member.take(axis, posterior[own.site].mean_log.T.flatten().exp())
        return rates

    def _evidence(self, axes: Sequence[int], exposure: Tensor, posterior: Any) -> Sequence[Tensor]:
        size, name = self.seen.relation.shape[axes[0]], self.sites[1 + axes[0]]
        counts, exposure = (each.view(-1, size).T for each in (self._sums(axes, self.seen.present.by_member), exposure))
        if (own := self._bursts.get(axes[0])) is None:
            return counts.sum(1), exposure.sum(1)
        activity = posterior[name].mean if name in posterior else self._loads[axes[0]][:size, 0]
        expected = activity.unsqueeze(1) * exposure
        if own.evenness and own.site in posterior:
            self._steady(own, counts, expected, posterior)
        prior = own.given(posterior)
        place(posterior, own.site, GammaFactor(prior.shape + counts, prior.rate + expected), axes)
        return counts.sum(1), (posterior[own.site].mean * exposure).sum(1)

    @staticmethod
    def _steady(own: EvenPrior, counts: Tensor, expected: Tensor, posterior: Any) -> None:
        """A step up the likelihood of the counts with the bursts summed out, which is a negative binomial's."""
        assert own.evenness
        free = posterior[own.evenness.site].loc + torch.tensor(_STRIDES)
        prior = own.prior.map(own.evenness.transform(free)[:, None, None].mul)
        logs = (prior.shape + counts).lgamma() - prior.shape.lgamma() - counts * (prior.rate + expected).log()
        logs = (logs - prior.shape * (expected / prior.rate).log1p()).sum((1, 2)) + own.evenness.log_prior(free)
        posterior[own.evenness.site] = own.evenness.at(free[logs.argmax()])

    def update(self, shares: Shares, posterior: Any) -> float:
        bound = super().update(shares, posterior)
        for own in {each.site: each for each in self._bursts.values()}.values():
            burst = posterior[own.site]
            bound -= float(gamma_divergence(burst, own.given(posterior).map(lambda each: each.expand_as(burst.rate))))
            if own.evenness:
                bound += float(own.evenness.log_prior(posterior[own.evenness.site].loc))
        return bound
