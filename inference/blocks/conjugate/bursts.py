"""The closed form for presence in time, where at each step a label may have a Gamma burst, and a block a surge."""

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

_BLOCK_TURNS = 2
_STRIDES = (0.0, -0.7, 0.7, -0.1, 0.1)
"""The changes of the steadiness's log that each step tries."""


class BurstPresence(ActivityPresence):
    """``bursts`` has the site of each axis that has one, and ``surge`` is the blocks'. A steadiness is a point."""

    can_hold = False

    def __init__(
        self,
        sites: list[str],
        priors: list[GammaFactor],
        seen: Observations,
        bursts: dict[int, EvenPrior],
        surge: EvenPrior | None = None,
    ) -> None:
        self._bursts, self._surge = bursts, surge
        self._stepped = list({each.site: each for each in (*bursts.values(), surge) if each}.values())
        self._above = [each.evenness.site for each in self._stepped if each.evenness]
        super().__init__([*sites, *(each.site for each in self._stepped), *self._above], priors, seen)

    @classmethod
    def recognise(cls, probe: Probe, seen: Observations) -> Self | None:
        """The term for which cells are present."""
        program, used = probe.program, probe.uses("present")
        stepped = {name for name in used & program.sites.keys() if "by_step" in program.sites[name].role}
        priors = {name: prior for name in stepped if (prior := EvenPrior.recognise(probe, name))}
        axes = enumerate(seen.relation.axes)
        names = {at: name for at, axis in axes for name in program.sites_of(axis) if name in priors}
        surges = [name for name in program.block_sites if name in priors][:1]
        if (found := gamma_priors(probe, used - stepped)) is None or {*names.values(), *surges} != stepped:
            return None
        term = cls(*found, seen, {at: priors[name] for at, name in names.items()}, *map(priors.get, surges))
        if len(set(term._above)) < len(term._above) or not probe.serve_only("present", used, term._above):
            return None

        def statement(at: Any) -> Any:
            rate: Any = math.prod(map(at, [found[0][0], *surges])) * math.prod(map(at, found[0][1:], itertools.count()))
            return dist.Bernoulli(-torch.expm1(-(rate * math.prod(map(at, names.values(), names)))))

        return term.stating(statement) if probe.says("present", statement) else None

    def _tables(self, posterior: Any) -> tuple[Tensor, Tensor]:
        logs, means = super()._tables(posterior)
        if self._surge is None:
            return logs, means
        surge = posterior[self._surge.site]
        return logs.unsqueeze(-1) + surge.mean_log, means.unsqueeze(-1) * surge.mean

    def _fit_blocks(self, shares: Shares, posterior: Any) -> Tensor:
        if (own := self._surge) is None:
            return super()._fit_blocks(shares, posterior)
        sums = (
            self._features.pool_by_step(shares, own.prior.rate.shape[-1]),
            self.seen.known.pool_by_step(shares, self._loads),
        )
        counts, exposure = (self.seen.folded(each).clamp(min=0) for each in sums)
        surge = posterior.get(own.site, own.given(posterior))
        for turn in range(_BLOCK_TURNS):
            divergence = self._set_blocks(torch.stack([counts.sum(-1), (surge.mean * exposure).sum(-1)], -1), posterior)
            expected = posterior[self.sites[0]].mean.unsqueeze(-1) * exposure
            if own.evenness and not turn:
                self._steady(own, counts, expected, posterior)
            prior = own.given(posterior).map(lambda each: each.expand_as(counts))
            surge = GammaFactor(prior.shape + counts, prior.rate + expected)
        posterior[own.site] = self.seen.mirrored(surge)
        return divergence + gamma_divergence(surge, prior)

    def _spread(self, axis: int, activity: Tensor) -> Tensor:
        return activity.repeat(self.seen.relation.members[axis] // len(activity)).unsqueeze(1)

    def _load(self, axis: int, posterior: Any) -> Tensor:
        load = super()._load(axis, posterior)
        return load * posterior[self._bursts[axis].site].mean.T.reshape(-1, 1) if axis in self._bursts else load

    def _begin(self, shares: Shares, posterior: Any) -> None:
        for own in self._stepped:
            if own.evenness and own.evenness.site not in posterior:
                posterior[own.evenness.site] = own.evenness.at(own.evenness.centre)
        super()._begin(shares, posterior)

    def _rates(self, logs: Tensor, posterior: Any) -> Tensor:
        rates = super()._rates(logs, posterior)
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
        there = expected > 1e-6
        prior = own.prior.map(lambda each: own.evenness.transform(free).unsqueeze(1) * each.expand_as(counts)[there])  # type: ignore[union-attr]
        counts, expected = counts[there], expected[there]
        logs = (prior.shape + counts).lgamma() - prior.shape.lgamma() - counts * (prior.rate + expected).log()
        logs = (logs - prior.shape * (expected / prior.rate).log1p()).sum(1) + own.evenness.log_prior(free)
        posterior[own.evenness.site] = own.evenness.at(free[logs.argmax()])

    def update(self, shares: Shares, posterior: Any) -> float:
        bound = super().update(shares, posterior)
        for own in self._stepped:
            if own is not self._surge:
                burst = posterior[own.site]
                bound -= float(
                    gamma_divergence(burst, own.given(posterior).map(lambda each: each.expand_as(burst.rate)))
                )
            if own.evenness:
                bound += float(own.evenness.log_prior(posterior[own.evenness.site].loc))
        return bound
