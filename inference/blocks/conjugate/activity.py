"""The closed form for presence with chance 1 - exp(-intensity x activities), under Gamma priors.

A present cell hides a Poisson count of at least 1, and an absent one a count of 0. Given those counts everything is
conjugate, and the absent cells still enter only through sums over clusters.
"""

import itertools
import math
from collections.abc import Collection, Sequence
from functools import reduce
from typing import Any, Self

import pyro.distributions as dist
import torch
from torch import Tensor

from cobayes.inference.blocks.conjugate.counts import gamma_normaliser
from cobayes.inference.blocks.conjugate.terms import STEADYING, Conjugate, Observations, Shares, leap_of
from cobayes.inference.blocks.program.probe import Probe
from cobayes.inference.blocks.sparse.cells import Cells, Features
from cobayes.inference.blocks.sparse.tall import vector_for
from cobayes.inference.core.posterior import GammaFactor


def gamma_divergence(q: GammaFactor, prior: GammaFactor, prior_normaliser: Tensor | None = None) -> Tensor:
    """Kullback-Leibler, summed."""
    gaps = (q.shape - prior.shape) * q.mean_log - (q.rate - prior.rate) * q.mean
    own = gamma_normaliser(prior.shape, prior.rate).sum() if prior_normaliser is None else prior_normaliser
    return (gaps - gamma_normaliser(q.shape, q.rate)).sum() + own


def place(posterior: Any, name: str, factor: GammaFactor, axes: Sequence[int]) -> None:
    """Update a label site. If it is at both ends of a tie, which move at once, its mean goes half the way."""
    if len(axes) > 1 and name in posterior:
        factor = GammaFactor(factor.shape, factor.shape / (factor.mean * posterior[name].mean).sqrt())
    posterior[name] = factor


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

    can_hold = True

    def __init__(self, sites: list[str], priors: list[GammaFactor], seen: Observations) -> None:
        self.sites, self._priors, self.seen, self.whole = sites, priors, seen, seen.whole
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
            return dist.Bernoulli(
                -torch.expm1(-(at(found[0][0]) * math.prod(map(at, found[0][1:], itertools.count()))))
            )

        return cls(*found, seen).stating(statement) if probe.says("present", statement) else None

    def log_normaliser(self, natural: Tensor) -> Tensor:
        return gamma_normaliser(*natural.unbind(-1))

    def add_scores(self, scores: Tensor, axis: int, shares: Shares, posterior: Any) -> None:
        logs, means = self._tables(posterior)
        self._features.add_scores_of_one(scores, axis, shares, logs)
        self.seen.known.add_scores(scores, axis, shares, -means, self._loads)

    def _tables(self, posterior: Any) -> tuple[Tensor, Tensor]:
        """The expected log of each block's rate, and the expected rate."""
        return posterior[self.sites[0]].mean_log, posterior[self.sites[0]].mean

    def _block_sums(self, shares: Shares) -> Tensor:
        sums = torch.stack([self._features.pool(shares)[..., 0], self.seen.known.pool(shares, self._loads)], -1)
        return self.seen.total(sums).clamp(min=0)

    def _fit_blocks(self, shares: Shares, posterior: Any) -> Tensor:
        """Returns their divergence from their prior."""
        return self._set_blocks(self._block_sums(shares), posterior)

    def update_blocks(self, shares: Shares, posterior: Any) -> float:
        self.statistics = self._block_sums(shares)
        posterior[self.sites[0]] = self.seen.mirrored(GammaFactor(*(self.prior + self.statistics).unbind(-1)))
        return self._held + self.evidence()

    def leap(self, shares: Shares, posterior: Any) -> None:
        loads = []
        for axis, (prior, load, own) in enumerate(zip(self._priors[1:], self._loads, shares, strict=True)):
            sums, part = leap_of(torch.stack([prior.shape, prior.rate * load[:, 0]], 1), own, axis, self.whole)
            wanted, found = (sums + STEADYING).log()
            loads.append(load * (own @ (part * (wanted - found)).to(own.dtype)).exp().unsqueeze(1))
        self._loads = loads

    def _set_blocks(self, statistics: Tensor, posterior: Any) -> Tensor:
        self.statistics, blocks = statistics, GammaFactor(*(self.prior + statistics).unbind(-1))
        posterior[self.sites[0]] = self.seen.mirrored(blocks)
        return gamma_divergence(blocks, self._priors[0], self._normalisers[0])

    def _begin(self, shares: Shares, posterior: Any) -> None:
        if self.sites[1] in posterior:
            self._loads = [self._load(axis, posterior) for axis in range(len(shares))]
            self._recount(shares, posterior)
            return
        self._loads = []
        for axis, prior in enumerate(self._priors[1:]):
            axes = next(each for each in self.seen.roles if axis in each)
            degrees = self.whole.over_cells(axis, self._sums(axes, self.seen.present)) + 1.0
            average = self.whole.over_labels(axis, degrees.sum()) / self.whole.labels(axis, degrees)
            self._loads.append(self._spread(axis, prior.mean * degrees / average))

    def _spread(self, axis: int, activity: Tensor) -> Tensor:
        """The labels' activity as a column of loads."""
        return activity.unsqueeze(1)

    def _load(self, axis: int, posterior: Any) -> Tensor:
        return self._spread(axis, posterior[self.sites[1 + axis]].mean)

    def _sums(self, axes: Sequence[int], cells: Cells) -> Tensor:
        """Each label's hidden count."""
        return reduce(torch.add, (cells.sum_by(axis, self._counts) for axis in axes))

    def _evidence(self, axes: Sequence[int], exposure: Tensor, posterior: Any) -> Sequence[Tensor]:
        """For the labels in one role: their hidden counts, and their exposure."""
        return self.whole.over_cells(
            axes[0], torch.stack([self._sums(axes, self.seen.present), exposure[:, 0]])
        ).unbind()

    def _rates(self, logs: Tensor, posterior: Any) -> Tensor:
        """Of the present cells' hidden counts, from the logs of their blocks' rates."""
        first, *rest = (posterior[name].mean_log for name in self.sites[1 : len(self._priors)])
        total = self.seen.present.take(0, first).add_(logs)
        for axis, own in enumerate(rest, 1):
            total += self.seen.present.take(axis, own)
        return total.exp_()

    def _recount(self, shares: Shares, posterior: Any) -> Tensor:
        """Update the hidden counts. Returns the present cells' part of the bound, and how much of it is the blocks'."""
        logs = self.seen.present.lookup(shares, self._tables(posterior)[0])
        rates = self._rates(logs, posterior).clamp_(min=1e-30)
        chances, total = torch.neg(rates, out=vector_for(len(rates), rates)).expm1_().neg_(), rates.sum().double()
        self._counts = rates.div_(chances)
        self._features = Features(self.seen.present, [self._counts])
        return torch.stack([total + chances.log_().sum(), logs.mul_(self._counts).sum()])

    def update(self, shares: Shares, posterior: Any) -> float:
        if not self._loads:
            self._begin(shares, posterior)
        whole, loads, of_blocks, divergence = self.whole, self._loads, self._fit_blocks(shares, posterior), 0.0
        exposure_of = self.seen.known.exposures(shares, self._tables(posterior)[1])
        for axes in self.seen.roles:
            name, prior = self.sites[1 + axes[0]], self._priors[1 + axes[0]]
            exposure = reduce(torch.add, (exposure_of(axis, loads) for axis in axes)).clamp_(min=0)
            count, total = self._evidence(axes, exposure, posterior)
            place(posterior, name, GammaFactor(prior.shape + count, prior.rate + total), axes)
            own = gamma_divergence(posterior[name], prior, self._normalisers[1 + axes[0]])
            divergence += float(whole.over_labels(axes[0], own))
            loads = [self._load(axis, posterior) if axis in axes else each for axis, each in enumerate(loads)]
        self._loads, last = loads, self.seen.roles[-1]
        expected = ((exposure if len(last) == 1 else exposure_of(last[0], loads)) * loads[last[0]]).sum()
        present, by_block, expected = whole.total(
            torch.cat([self._recount(shares, posterior), expected[None]])
        ).tolist()
        self._held = present - by_block - divergence
        return present - expected - divergence - float(of_blocks)
