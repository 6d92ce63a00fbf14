"""The closed form for presence with chance 1 - exp(-rate), where the rate is a product of Gamma sites.

A present cell hides a Poisson count of at least 1, and an absent one a count of 0. Given those counts each site is
conjugate, and the absent cells enter only through sums over clusters. Where the labels have latent factors the rate
has the mean of their products, and a hidden count is shared out among them.
"""

import copy
import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, Self

import pyro.distributions as dist
import torch
from torch import Tensor

from cobayes.inference.blocks.program.probe import HISTORY, Probe
from cobayes.inference.blocks.sparse.cells import Features
from cobayes.inference.blocks.sparse.observations import Memberships, Observations
from cobayes.inference.blocks.sparse.tall import vector_for
from cobayes.inference.blocks.terms.base import (
    STEADYING,
    Match,
    Presence,
    common_to_clusters,
    gamma_divergence,
    gamma_normaliser,
)
from cobayes.inference.blocks.terms.coarsening import degree_corrected_gains
from cobayes.inference.blocks.terms.multipliers import KINDS, Multiplier, mean_log_product, mean_product
from cobayes.inference.blocks.terms.persistence import Persistence
from cobayes.inference.core.posterior import GammaFactor

_FIRST_SPREAD = 0.3
"""Of the logs of the latent factors, which would never part if they began alike."""


class GammaProduct(Presence):
    """``blocks`` are the blocks' multipliers, and ``labels`` has each axis's. The first of each is plain.

    Attributes
    ----------
    factors : list of Multiplier
        Each axis's latent factors, if there are any.
    """

    def __init__(
        self,
        blocks: Sequence[Multiplier],
        labels: Sequence[Sequence[Multiplier]],
        seen: Observations,
        persistence: Persistence | None = None,
    ) -> None:
        self.persistence, self._cost = persistence, 0.0
        self.blocks, self.labels, self.seen, self.whole = blocks, labels, seen, seen.whole
        every = [*blocks, *(each for axes in seen.roles for each in labels[axes[0]])]
        self._points = list({each.evenness.site: each.evenness for each in every if each.evenness}.values())
        self.sites = [each.site for each in every] + [each.site for each in self._points]
        self.sites += [persistence.site] if persistence else []
        self.can_hold = all(each.kind == "plain" for each in every)
        self.factors = [each for own in labels for each in own if each.kind == "by_factor"]
        self._unit = self.factors[0].width ** (-1 / len(labels)) if self.factors else 1  # each axis's part in the mean
        intensity = blocks[0].prior
        self.prior = torch.stack(torch.broadcast_tensors(intensity.shape, intensity.rate), -1)
        self._counts, self._features = torch.ones(()), Features(seen.present)
        self._kept: Tensor | None = None
        self._loads: list[Tensor] = []

    def plain(self) -> "GammaProduct":
        labels = [[each for each in own if each.kind != "by_factor"] for own in self.labels]
        return GammaProduct(self.blocks, labels, self.seen) if self.factors else self

    def thinned(self, kept: Tensor) -> Self:
        """A copy that fits only the ``kept`` entries, scaled up to all. Its bound means nothing."""
        other = copy.copy(self)
        other._kept = kept / kept.to(self.seen.present.dtype).mean()
        return other

    def log_normaliser(self, natural: Tensor) -> Tensor:
        return gamma_normaliser(*natural.unbind(-1))

    def _tables(self, posterior: Any) -> tuple[Tensor, Tensor]:
        """The expected log of each block's rate, and the expected rate. They are by step if a multiplier is."""
        if len(self.blocks) == 1:
            return posterior[self.sites[0]].mean_log, posterior[self.sites[0]].mean
        return mean_log_product(self.blocks, posterior), mean_product(self.blocks, posterior)

    def potentials(self, posterior: Any) -> Tensor:
        return mean_log_product(self.blocks, posterior).mean(-1)

    def _load(self, axis: int, posterior: Any) -> Tensor:
        """What an axis's labels multiply a rate by: shape (members, factors)."""
        load = self.seen.by_member(axis, mean_product(self.labels[axis], posterior))
        return load * self._unit if self.factors else load

    def add_scores(self, scores: Tensor, axis: int, memberships: Memberships, posterior: Any) -> None:
        logs, means = self._tables(posterior)
        self._features.add_scores_of_one(scores, axis, memberships, logs)
        self.seen.known.add_scores(scores, axis, memberships, -means, self._loads)

    def _begin(self, memberships: Memberships, posterior: Any) -> None:
        """Give every site that lacks one a first factor."""
        is_continued = self.sites[0] in posterior and self.labels[0][0].site in posterior
        for point in (each for each in self._points if each.site not in posterior):
            posterior[point.site] = point.at(point.centre)
        for each in self.blocks[1:]:
            if each.site not in posterior:
                shape = *(own.shape[1] for own in memberships), self.seen.relation.steps
                posterior[each.site] = each.prior_in(posterior).map(lambda own: own.expand(shape))
        for axes in self.seen.roles:
            for each in (each for each in self.labels[axes[0]] if each.site not in posterior):
                mean = each.prior.mean * self._first_multiple(each, axes)
                posterior[each.site] = GammaFactor(torch.full_like(mean, 100.0), 100 / mean)
        self._loads = [self._load(axis, posterior) for axis in range(len(memberships))]
        if is_continued:
            self._recount(memberships, posterior)

    def _first_multiple(self, multiplier: Multiplier, axes: Sequence[int]) -> Tensor:
        axis, size = axes[0], self.seen.relation.shape[axes[0]]
        if multiplier.kind == "by_step":
            return torch.ones(size, self.seen.relation.steps)
        if multiplier.kind == "by_factor":
            noise = _FIRST_SPREAD * torch.randn(size, multiplier.width)
            return (self.whole.agreed(noise) if axis else noise).softmax(1) * multiplier.width
        degrees = self.whole.over_cells(axis, reduce(torch.add, map(self.seen.present.degrees, axes))) + 1.0
        return degrees * self.whole.labels(axis, degrees) / self.whole.over_labels(axis, degrees.sum())

    def _evidence_for(
        self, own: Multiplier, group: Sequence[Multiplier], counts: Tensor, exposure: Tensor, posterior: Any
    ) -> tuple[Tensor, Tensor]:
        """What one multiplier's shape and rate gain, from the counts and the exposure of its whole ``group``."""
        if others := [each for each in group if each is not own]:
            exposure = exposure * mean_product(others, posterior)
        counts, exposure = own.summed(counts), own.summed(exposure)
        if own.evenness and own.kind == "by_step" and self._counts.dim():
            own.learn_evenness(counts, exposure, posterior)
        return counts, exposure

    def _block_sums(self, memberships: Memberships) -> tuple[Tensor, Tensor]:
        """The blocks' hidden counts and their exposure, with a last dimension of steps or of 1."""
        known = self.seen.known
        if len(self.blocks) == 1:
            sums = self._features.pool(memberships), known.pool(memberships, self._loads).unsqueeze(-1)
        else:
            steps = self.seen.relation.steps
            sums = self._features.pool_by_step(memberships, steps), known.pool_by_step(memberships, self._loads)
        if self.surplus is not None:
            by_step = (sums[0] + 1e-12) / (sums[0] + 1e-12).sum(-1, keepdim=True)
            sums = sums[0] + self.surplus.unsqueeze(-1) * by_step, sums[1]
        counts, exposure = self.seen.total(torch.cat(sums, -1)).clamp_(min=0).chunk(2, -1)
        return counts, exposure

    def _fit_blocks(self, memberships: Memberships, posterior: Any) -> float:
        """Returns their divergence from their priors. Several multipliers take two turns."""
        sums, fitted = self._block_sums(memberships), {}
        for own in [*self.blocks] * min(2, len(self.blocks)):
            counts, exposure = self._evidence_for(own, self.blocks, *sums, posterior)
            prior = own.prior_in(posterior)
            fitted[own.site] = GammaFactor(prior.shape + counts, prior.rate + exposure), prior
            posterior[own.site] = self.seen.mirrored(fitted[own.site][0])
            if own is self.blocks[0]:
                self.statistics = torch.stack([counts, exposure], -1)
        return sum(float(gamma_divergence(*each)) for each in fitted.values())

    def _label_counts(self, axes: Sequence[int]) -> Tensor:
        """The hidden counts of the labels in one role: shape (members, factors)."""
        cells = self.seen.present.by_member
        if not self.factors:
            return reduce(torch.add, (cells.sum_by(axis, self._counts) for axis in axes)).unsqueeze(1)
        weights = self._counts / self._matches
        return reduce(torch.add, (cells.gather(axis, self._typical, weights) for axis in axes)) * self._typical[axes[0]]

    def _fit_labels(self, axes: Sequence[int], exposure: Tensor, posterior: Any) -> float:
        """Those of one role. Returns their divergence from their priors."""
        axis, group, divergence = axes[0], self.labels[axes[0]], 0.0
        exposure = exposure * self._unit if self.factors else exposure
        sums = [
            self.seen.by_label(axis, self.whole.over_cells(axis, each)) for each in (self._label_counts(axes), exposure)
        ]
        for own in reversed(group):
            counts, exposure = self._evidence_for(own, group, sums[0], sums[1], posterior)
            prior = own.prior_in(posterior)
            factor = GammaFactor(prior.shape + counts, prior.rate + exposure)
            if len(axes) > 1:  # both ends of a tie move at once, so the mean goes half the way
                factor = GammaFactor(factor.shape, factor.shape / (factor.mean * posterior[own.site].mean).sqrt())
            posterior[own.site] = factor
            divergence += float(self.whole.over_labels(axis, gamma_divergence(posterior[own.site], prior)))
        return divergence

    def _recount(self, memberships: Memberships, posterior: Any) -> Tensor:
        """Update the hidden counts. Returns the present cells' part of the bound, and how much of it is the blocks'."""
        cells = self.seen.present
        self._typical = [
            self.seen.by_member(axis, mean_log_product(own, posterior)).to(cells.dtype).exp()
            for axis, own in enumerate(self.labels)
        ]
        logs, matches = cells.lookup(memberships, self._tables(posterior)[0]), cells.by_member.inner(self._typical)
        rates = torch.exp(logs, out=vector_for(len(logs), logs)).mul_(matches)
        if self.factors:
            self._matches, rates = matches.clamp_(min=1e-30), rates.div_(self.factors[0].width)
        every = rates.clamp_(min=1e-30)
        if self.persistence:
            lasting, self._cost = self.persistence.update(rates, posterior)
            every = rates + lasting
        total = every.sum().double() - self._cost
        chances = torch.neg(every, out=vector_for(len(rates), rates) if self.factors else matches).expm1_().neg_()
        self._counts = rates.div_(chances) if self._kept is None else rates.div_(chances).mul_(self._kept)
        self._features = Features(cells, [self._counts])
        return torch.stack([total + chances.log_().sum(), logs.mul_(self._counts).sum()])

    def update(self, memberships: Memberships, posterior: Any) -> float:
        if not self._loads:
            self._begin(memberships, posterior)
        of_blocks, of_labels, loads = self._fit_blocks(memberships, posterior), 0.0, self._loads
        exposure_of = self.seen.known.exposures(memberships, self._tables(posterior)[1])
        for axes in self.seen.roles:
            exposure = reduce(torch.add, (exposure_of(axis, loads) for axis in axes))
            of_labels += self._fit_labels(axes, exposure.clamp_(min=0), posterior)
            loads = [self._load(axis, posterior) if axis in axes else each for axis, each in enumerate(loads)]
        self._loads, last = loads, self.seen.roles[-1]
        expected = ((exposure if len(last) == 1 else exposure_of(last[0], loads)) * loads[last[0]]).sum()
        sums = torch.cat([self._recount(memberships, posterior), expected[None]])
        present, by_block, expected = self.whole.total(sums).tolist()
        self._held = present - by_block - of_labels
        of_points = sum(float(each.log_prior(posterior[each.site].loc)) for each in self._points)
        return present - expected - of_labels - of_blocks + of_points

    def update_blocks(self, memberships: Memberships, posterior: Any) -> float:
        self.statistics = torch.cat(self._block_sums(memberships), -1)
        posterior[self.sites[0]] = self.seen.mirrored(GammaFactor(*(self.prior + self.statistics).unbind(-1)))
        return self._held + self.evidence()

    def expand(self, memberships: Memberships, posterior: Any) -> None:
        loads = []
        for axis, ((activity,), load, own) in enumerate(zip(self.labels, self._loads, memberships, strict=True)):
            columns = torch.broadcast_tensors(activity.prior.shape, activity.prior.rate * load[:, 0])
            sums, part = common_to_clusters(torch.stack(columns, 1), own, axis, self.seen)
            wanted, found = (sums + STEADYING).log()
            loads.append(load * (own @ (part * (wanted - found)).to(own.dtype)).exp().unsqueeze(1))
        self._loads = loads

    def coarsening_gains(self, axis: int, kept: Tensor, merged: Tensor) -> Tensor:
        return degree_corrected_gains(self.statistics[..., 0], self.seen.relation, axis, kept, merged)

    def rates(self, memberships: Memberships, posterior: Any) -> tuple[Tensor, Tensor]:
        """Each present cell's expected rate, and the sum of the absent cells'."""
        loads = [self._load(axis, posterior) for axis in range(len(memberships))]
        cells, intensity = self.seen.present, posterior[self.sites[0]].mean
        rates = (cells.lookup(memberships, intensity) * cells.inner(loads)).double().clamp(min=1e-30)
        return rates, self.whole.total((self.seen.known.pool(memberships, loads) * intensity).sum() - rates.sum())


def match_product(probe: Probe, seen: Observations) -> Match | None:
    """An intensity for each block and an activity for each label; and either multipliers by step, or latent factors."""
    program, relation, used = probe.program, seen.relation, probe.uses("present")
    groups = []
    for names, shape in [(program.block_sites, program.clusters)] + [
        (program.sites_of(axis), [size]) for axis, size in zip(relation.axes, relation.shape, strict=True)
    ]:
        found = [Multiplier.of(probe, name, shape) for name in names if name in used]
        group = sorted(filter(None, found), key=lambda each: KINDS.index(each.kind))
        further = "by_step" if relation.moving else "by_factor"
        if None in found or [each.kind for each in group] not in (["plain"], ["plain", further]):
            return None
        groups.append(group)
    blocks, *labels = groups
    every = list({each.site: each for group in groups for each in group}.values())
    factors = [each for group in groups for each in group if each.kind == "by_factor"]
    above = [each.evenness.site if each.evenness else "" for each in every if each.kind != "plain"]
    if factors:  # every axis has as many, of one evenness
        if len(blocks) > 1 or len(factors) != len(labels) or len({*above}) > 1 or len({f.width for f in factors}) > 1:
            return None
    elif len({*filter(None, above)}) < len([*filter(None, above)]):
        return None

    others = [Persistence.of(probe, name, seen) for name in used - {each.site for each in every}]
    if None in others or len(others) > 1:
        return None
    persistence = next(iter(others), None)

    def statement(at: Any) -> Any:
        rate: Any = math.prod(at(each.site) for each in blocks)
        for kind in KINDS:
            if own := [at(each.site, axis) for axis, group in enumerate(labels) for each in group if each.kind == kind]:
                product = reduce(torch.mul, own)
                rate = rate * (product.mean(-1) if kind == "by_factor" else product)
        if persistence:
            rate = rate + (at(persistence.site, whole=True) * at(HISTORY)).sum(-1)
        return dist.Bernoulli(-torch.expm1(-rate))

    sites = [*(each.site for each in every), *filter(None, above), *(each.site for each in others if each)]
    return Match(sites, statement, lambda: GammaProduct(blocks, labels, seen, persistence))
