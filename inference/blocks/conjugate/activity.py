"""The closed form for presence with chance 1 - exp(-intensity x activities), under Gamma priors.

A present cell hides a Poisson count of at least 1, and an absent one a count of 0. Given those counts everything is
conjugate, and the absent cells still enter only through sums over clusters.
"""

import math
from typing import Any, Self

import pyro.distributions as dist
import torch
from torch import Tensor

from cobayes.inference.blocks.conjugate.counts import gamma_normaliser
from cobayes.inference.blocks.conjugate.terms import Conjugate, Observations, Shares
from cobayes.inference.blocks.program.probe import Probe
from cobayes.inference.blocks.sparse.cells import Features
from cobayes.inference.core.posterior import GammaFactor


def _divergence(q: GammaFactor, prior: GammaFactor, prior_normaliser: Tensor) -> Tensor:
    gaps = (q.shape - prior.shape) * q.mean_log - (q.rate - prior.rate) * q.mean
    return (gaps - gamma_normaliser(q.shape, q.rate)).sum() + prior_normaliser


class ActivityPresence(Conjugate):
    """``sites`` are the blocks' intensity, and then each axis's activity."""

    def __init__(self, sites: list[str], priors: list[GammaFactor], seen: Observations) -> None:
        self.sites, self._priors, self._seen, self.whole = sites, priors, seen, seen.whole
        self.prior = torch.stack([priors[0].shape, priors[0].rate], -1)
        self._normalisers = [gamma_normaliser(prior.shape, prior.rate).sum() for prior in priors]
        self._counts, self._features = torch.ones(()), Features(seen.present)
        self._activity = []
        for axis, prior in enumerate(priors[1:]):
            degrees = self.whole.over_cells(axis, seen.present.degrees(axis)) + 1.0
            average = self.whole.over_labels(axis, degrees.sum()) / self.whole.labels(axis, degrees)
            self._activity.append(prior.mean * degrees / average)

    @classmethod
    def recognise(cls, probe: Probe, seen: Observations) -> Self | None:
        """The term for which cells are present."""
        program, used = probe.program, probe.uses("present")
        names = [name for name in program.block_sites if name in used]
        names += [
            name
            for axis in seen.relation.axes
            for name, of in program.label_sites.items()
            if name in used and of == axis
        ]
        shapes = [program.clusters, *((size,) for size in seen.relation.shape)]
        if [probe.values[name].shape for name in names] != shapes or not probe.serve_only("present", names):
            return None
        priors = [probe.prior(name, torch.distributions.Gamma) for name in names]

        def statement(at: Any) -> Any:
            return dist.Bernoulli(-torch.expm1(-(at(names[0]) * math.prod(map(at, names[1:])))))

        if None in priors or not probe.says("present", statement):
            return None
        factors = [
            GammaFactor(prior.concentration.expand(shape), prior.rate.expand(shape))
            for prior, shape in zip(priors, shapes, strict=True)
        ]
        return cls(names, factors, seen).stating(statement)

    def log_normaliser(self, natural: Tensor) -> Tensor:
        return gamma_normaliser(*natural.unbind(-1))

    def add_scores(self, scores: Tensor, axis: int, shares: Shares, posterior: Any) -> None:
        intensity = posterior[self.sites[0]]
        self._features.add_scores(scores, axis, shares, intensity.mean_log.unsqueeze(-1))
        self._seen.known.add_scores(scores, axis, shares, -intensity.mean, self._activity)

    def update(self, shares: Shares, posterior: Any) -> float:
        present, known, whole, activity = self._seen.present, self._seen.known, self.whole, list(self._activity)
        self.statistics = whole.total(
            torch.stack([self._features.pool(shares)[..., 0], known.pool(shares, self._activity)], -1)
        )
        posterior[self.sites[0]] = GammaFactor(*(self.prior + self.statistics).unbind(-1))
        intensity = posterior[self.sites[0]]
        exposure_of, logs = known.exposures(shares, intensity.mean), present.lookup(shares, intensity.mean_log)
        for axis, (name, prior) in enumerate(zip(self.sites[1:], self._priors[1:], strict=True)):
            exposure = exposure_of(axis, activity)
            sums = whole.over_cells(axis, torch.stack([present.sum_by(axis, self._counts), exposure]))
            posterior[name] = GammaFactor(prior.shape + sums[0], prior.rate + sums[1])
            activity[axis] = posterior[name].mean
            logs += present.take(axis, posterior[name].mean_log)
        rates = logs.exp_().clamp_(min=1e-30)
        chances = rates.neg().expm1_().neg_()
        self._activity, self._counts = activity, rates / chances
        self._features = Features(present, [self._counts])
        bound = whole.total(chances.log_().add_(rates).sum().double() - exposure @ activity[-1])
        blocks, *labels = map(_divergence, [posterior[name] for name in self.sites], self._priors, self._normalisers)
        return float(bound - blocks - sum(whole.over_labels(axis, each) for axis, each in enumerate(labels)))
