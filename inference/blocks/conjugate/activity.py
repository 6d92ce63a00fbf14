"""The closed form for presence with chance 1 - exp(-intensity x activities), under Gamma priors.

A present cell hides a Poisson count of at least 1, and an absent one a count of 0. Given those counts everything is
conjugate, and the absent cells still enter only through sums over clusters.
"""

import math
from collections.abc import Collection, Sequence
from typing import Any, Self

import pyro.distributions as dist
import torch
from torch import Tensor

from cobayes.inference.blocks.conjugate.counts import gamma_normaliser
from cobayes.inference.blocks.conjugate.terms import Conjugate, Observations, Shares
from cobayes.inference.blocks.program.probe import Probe
from cobayes.inference.blocks.sparse.cells import Features
from cobayes.inference.core.posterior import GammaFactor


def gamma_divergence(q: GammaFactor, prior: GammaFactor, prior_normaliser: Tensor | None = None) -> Tensor:
    """Kullback-Leibler, summed."""
    gaps = (q.shape - prior.shape) * q.mean_log - (q.rate - prior.rate) * q.mean
    own = gamma_normaliser(prior.shape, prior.rate).sum() if prior_normaliser is None else prior_normaliser
    return (gaps - gamma_normaliser(q.shape, q.rate)).sum() + own


def gamma_priors(probe: Probe, used: Collection[str]) -> tuple[list[str], list[GammaFactor]] | None:
    """The names and the priors of these sites, if they are one Gamma for each block and one for each label."""
    program = probe.program
    names = [name for name in program.block_sites if name in used]
    names += [name for axis in program.relation.axes for name in program.sites_of(axis) if name in used]
    shapes = [program.clusters, *((size,) for size in program.relation.shape)]
    if [probe.values[name].shape for name in names] != shapes or set(names) != set(used):
        return None
    priors = [probe.prior(name, torch.distributions.Gamma) for name in names]
    if None in priors:
        return None
    return names, [
        GammaFactor(prior.concentration.expand(shape), prior.rate.expand(shape))
        for prior, shape in zip(priors, shapes, strict=True)
    ]


class ActivityPresence(Conjugate):
    """``sites`` are the blocks' intensity, and then each axis's activity. It goes on from a posterior that has them."""

    def __init__(self, sites: list[str], priors: list[GammaFactor], seen: Observations) -> None:
        self.sites, self._priors, self._seen, self.whole = sites, priors, seen, seen.whole
        self.prior = torch.stack([priors[0].shape, priors[0].rate], -1)
        self._normalisers = [gamma_normaliser(prior.shape, prior.rate).sum() for prior in priors]
        self._counts, self._features = torch.ones(()), Features(seen.present)
        self._loads: list[Tensor] = []

    @classmethod
    def recognise(cls, probe: Probe, seen: Observations) -> Self | None:
        """The term for which cells are present."""
        found = gamma_priors(probe, probe.uses("present"))
        if found is None or not probe.serve_only("present", found[0]):
            return None

        def statement(at: Any) -> Any:
            return dist.Bernoulli(-torch.expm1(-(at(found[0][0]) * math.prod(map(at, found[0][1:])))))

        return cls(*found, seen).stating(statement) if probe.says("present", statement) else None

    def log_normaliser(self, natural: Tensor) -> Tensor:
        return gamma_normaliser(*natural.unbind(-1))

    def add_scores(self, scores: Tensor, axis: int, shares: Shares, posterior: Any) -> None:
        intensity = posterior[self.sites[0]]
        self._features.add_scores(scores, axis, shares, intensity.mean_log.unsqueeze(-1))
        self._seen.known.add_scores(scores, axis, shares, -intensity.mean, self._loads)

    def _begin(self, shares: Shares, posterior: Any) -> None:
        if self.sites[1] in posterior:
            self._loads = [self._load(axis, posterior) for axis in range(len(shares))]
            self._recount(shares, posterior)
            return
        self._loads = []
        for axis, prior in enumerate(self._priors[1:]):
            degrees = self.whole.over_cells(axis, self._seen.present.degrees(axis)) + 1.0
            average = self.whole.over_labels(axis, degrees.sum()) / self.whole.labels(axis, degrees)
            self._loads.append((prior.mean * degrees / average).unsqueeze(1))

    def _load(self, axis: int, posterior: Any) -> Tensor:
        return posterior[self.sites[1 + axis]].mean.unsqueeze(1)

    def _evidence(self, axis: int, exposure: Tensor, posterior: Any) -> Sequence[Tensor]:
        """Each label's hidden count, and its exposure."""
        sums = torch.stack([self._seen.present.sum_by(axis, self._counts), exposure[:, 0]])
        return self.whole.over_cells(axis, sums).unbind()

    def _rates(self, shares: Shares, posterior: Any) -> Tensor:
        """Of the present cells' hidden counts."""
        logs = self._seen.present.lookup(shares, posterior[self.sites[0]].mean_log)
        for axis, name in enumerate(self.sites[1 : len(self._priors)]):
            logs += self._seen.present.take(axis, posterior[name].mean_log)
        return logs.exp_()

    def _recount(self, shares: Shares, posterior: Any) -> Tensor:
        """Update the hidden counts, and return the present cells' part of the bound."""
        rates = self._rates(shares, posterior).clamp_(min=1e-30)
        chances = rates.neg().expm1_().neg_()
        self._counts = rates / chances
        self._features = Features(self._seen.present, [self._counts])
        return chances.log_().add_(rates).sum().double()

    def update(self, shares: Shares, posterior: Any) -> float:
        if not self._loads:
            self._begin(shares, posterior)
        known, whole, loads = self._seen.known, self.whole, list(self._loads)
        self.statistics = whole.total(
            torch.stack([self._features.pool(shares)[..., 0], known.pool(shares, self._loads)], -1)
        )
        posterior[self.sites[0]] = GammaFactor(*(self.prior + self.statistics).unbind(-1))
        exposure_of = known.exposures(shares, posterior[self.sites[0]].mean)
        for axis, prior in enumerate(self._priors[1:]):
            exposure = exposure_of(axis, loads)
            count, total = self._evidence(axis, exposure, posterior)
            posterior[self.sites[1 + axis]] = GammaFactor(prior.shape + count, prior.rate + total)
            loads[axis] = self._load(axis, posterior)
        self._loads = loads
        bound = whole.total(self._recount(shares, posterior) - (exposure * loads[-1]).sum())
        blocks, *labels = map(gamma_divergence, map(posterior.__getitem__, self.sites), self._priors, self._normalisers)
        return float(bound - blocks - sum(whole.over_labels(axis, each) for axis, each in enumerate(labels)))
