"""The closed form for normal values whose mean is a sum: of the block's, the labels' offsets and their factors."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any, NamedTuple, Self

import torch

from cobayes.inference.blocks.program.probe import COVARIATES, Probe
from cobayes.inference.blocks.sparse.observations import Memberships, Observations
from cobayes.inference.blocks.terms.base import Match
from cobayes.inference.blocks.terms.effects import SITE, Effects
from cobayes.inference.blocks.terms.latent_factors import FactorPrior, LatentFactors
from cobayes.inference.blocks.terms.moments import Scale
from cobayes.inference.blocks.terms.normal import BlockPrior, NormalBlocks
from cobayes.inference.blocks.terms.offsets import Offsets
from cobayes.inference.blocks.terms.readings import Hidden
from cobayes.inference.blocks.terms.residuals import Residuals
from cobayes.models.components.covariates import effect_of
from cobayes.models.distributions.readings import Readings


class LabelParts(NamedTuple):
    """The ``offsets`` of any roles, and either no latent ``factors`` or each axis's; any ``effects``; and
    what is ``hidden`` behind recorded values.
    """

    offsets: Sequence[Offsets] = ()
    factors: Sequence[FactorPrior] = ()
    effects: Effects | None = None
    hidden: Hidden | None = None

    @classmethod
    def of(cls, probe: Probe, seen: Observations) -> Self | None:
        """From the label sites that the values use, whatever their likelihood."""
        offsets, factors, used = [], dict[int, FactorPrior | None](), probe.uses("value")
        hidden = Hidden.of(probe, seen) if isinstance(probe.cell.value, Readings) else None
        for axes in seen.roles:
            names = [name for name in probe.program.sites_of(seen.relation.axes[axes[0]]) if name in used]
            names = [name for name in names if not (hidden and name == hidden.site)]
            ranks = sorted(probe.values[name].dim() for name in names)
            if ranks not in ([], [2], [2, 3]):
                return None
            for name in names:
                if probe.values[name].dim() == 2:
                    offsets.append(Offsets.of(probe, seen, name, axes))
                else:
                    factors |= dict.fromkeys(axes, FactorPrior.of(probe, seen, name))
        if None in (*offsets, *factors.values()) or len(factors) not in (0, len(seen.relation.axes)):
            return None
        effects = Effects.of(probe, seen) if SITE in used else None
        found = cls(list(filter(None, offsets)), list(filter(None, map(factors.get, sorted(factors)))), effects, hidden)
        is_alike = len({each.link.base.shape[1:] for each in found.factors}) < 2
        # Two roles that shared a link or a precision would each update it without the other.
        return found if is_alike and len(set(found.sites)) == len(found.sites) else None

    @property
    def sites(self) -> list[str]:
        """With those above them."""
        by_role = {each.site: each.sites for each in self.offsets} | {each.site: each.sites for each in self.factors}
        others = [each.site for each in (self.effects, self.hidden) if each and each.site]
        return [name for own in by_role.values() for name in own] + others


class GaussianSum(NormalBlocks):
    """The blocks are fitted to what the labels' parts leave of the values."""

    def __init__(self, prior: BlockPrior, parts: LabelParts, scale: Scale, seen: Observations) -> None:
        super().__init__(prior, scale, seen)
        self._take(parts)

    def _take(self, parts: LabelParts) -> None:
        self.offsets, self.sites = parts.offsets, [*self.block_prior.sites, *parts.sites]
        self._factors = LatentFactors(parts.factors, self.seen) if parts.factors else None
        self.effects, self._hidden, self._is_begun = parts.effects, parts.hidden, False
        self._is_plain = not parts.factors and not any(each.link for each in parts.offsets)
        self.can_hold = self._is_plain and bool(parts.offsets or parts.hidden)

    def plain(self) -> Self:
        if self._is_plain:
            return self
        other = copy.copy(self)
        other._take(LabelParts([replace(each, link=None) for each in self.offsets], (), self.effects, self._hidden))
        return other

    def update(self, memberships: Memberships, posterior: Any) -> float:
        self._divergence = 0.0
        if self._hidden and not self._is_begun:
            self.patterns, self._is_begun = [self._hidden.begun(self.patterns[0], self.scale, posterior)], True
        if self.offsets or self.effects or self._hidden:
            residuals = [Residuals(pattern, self.expectation(posterior), memberships) for pattern in self.patterns]
            for each in self.offsets:
                each.subtract(residuals, self.scale, posterior)
            if self.effects:
                self.effects.subtract(residuals, self.scale, posterior)
            if self._factors:
                self._factors = copy.copy(self._factors)
                self._divergence += self._factors.update(residuals, posterior)
            if self.effects:
                self._divergence += self.effects.update(residuals, self.scale, posterior)
            self._divergence += sum(each.update(residuals, self.scale, self.seen, posterior) for each in self.offsets)
            if self._hidden:
                self._divergence += self._hidden.update(residuals[0], self.scale, posterior)
            self.patterns = [each.as_pattern() for each in residuals]
        return self.fit_blocks(memberships, posterior, learns_weight=True) - self._divergence

    def update_blocks(self, memberships: Memberships, posterior: Any) -> float:
        return self.fit_blocks(memberships, posterior, learns_weight=False) - self._divergence

    def expand(self, memberships: Memberships, posterior: Any) -> None:
        if not self.seen.relation.moving:  # a label that moves has no one cluster
            for each in self.offsets:
                each.hand_over(self.sites[0], memberships, self.seen, posterior)


def match_sum(probe: Probe, seen: Observations) -> Match | None:
    """Normal-Wishart blocks, and any `LabelParts`."""
    parts = LabelParts.of(probe, seen)
    prior = parts and BlockPrior.of(probe, probe.uses("value") - set(parts.sites))
    if not parts or not prior:
        return None
    scale = Scale.of(probe)

    def statement(at: Any) -> Any:
        shifts = [at(each.site, axis) for each in parts.offsets for axis in each.axes]
        if parts.effects:
            shifts.append(effect_of(at(parts.effects.site, whole=True), at(COVARIATES)))
        if parts.factors:
            products = reduce(torch.mul, (at(each.site, axis) for axis, each in enumerate(parts.factors)))
            shifts.append(scale.unit * products.sum(-1))
        mean, precision, shift = at(prior.sites[0]), at(prior.sites[1]), reduce(torch.add, shifts) if shifts else None
        return parts.hidden.stated(at, mean, precision, shift) if parts.hidden else scale.stated(mean, precision, shift)

    return Match([*prior.sites, *parts.sites], statement, lambda: GaussianSum(prior, parts, scale, seen))
