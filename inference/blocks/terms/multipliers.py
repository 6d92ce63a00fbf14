"""The Gamma sites that a rate of presence is the product of."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Literal, Self

import torch
from torch import Tensor

from cobayes.inference.blocks.program.probe import Probe
from cobayes.inference.blocks.terms.points import Point
from cobayes.inference.core.posterior import GammaFactor

Kind = Literal["plain", "by_step", "by_factor"]
KINDS: tuple[Kind, ...] = ("plain", "by_step", "by_factor")
_STRIDES = (0.0, -0.7, 0.7, -0.1, 0.1)
"""The changes of an evenness's log that each update tries."""


@dataclass(frozen=True)
class Multiplier:
    """A site of each block or of each label. Unless it is plain, it has a last dimension of steps or latent factors.

    With an ``evenness``, its prior's shape and rate are those of ``prior`` times that site. ``width`` is the
    size of its last dimension.
    """

    site: str
    prior: GammaFactor
    kind: Kind = "plain"
    evenness: Point | None = None
    width: int = 1

    @classmethod
    def of(cls, probe: Probe, name: str, leading: Sequence[int]) -> Self | None:
        """From a site's prior. ``leading`` is the shape of its plates."""
        shape, above = probe.values[name].shape, probe.uses(("prior", name))
        prior = probe.prior(name, torch.distributions.Gamma, given=above)
        if prior is None or shape[: len(leading)] != tuple(leading) or len(shape) > len(leading) + 1:
            return None
        is_by_step = "by_step" in probe.program.sites[name].role
        kind: Kind = "plain" if len(shape) == len(leading) else "by_step" if is_by_step else "by_factor"
        found = GammaFactor(prior.concentration, prior.rate).map(lambda each: _unexpanded(each.expand(shape)))
        if not above:
            return cls(name, found, kind, None, shape[-1])
        if kind == "plain" or (evenness := Point.among(probe, above)) is None:
            return None
        value = probe.values[evenness.site]
        is_shape = probe.are_alike(lambda: (prior.concentration, value.expand_as(prior.concentration)))
        is_even = is_shape and probe.is_scaled(prior.rate, value)
        return cls(name, found.map(lambda each: each / value), kind, evenness, shape[-1]) if is_even else None

    def prior_in(self, posterior: Any) -> GammaFactor:
        """At a posterior's evenness."""
        return self.prior.map(posterior[self.evenness.site].mean.mul) if self.evenness else self.prior

    def widened(self, values: Tensor) -> Tensor:
        """With a last dimension, in which all multipliers broadcast."""
        return values.unsqueeze(-1) if self.kind == "plain" else values

    def summed(self, values: Tensor) -> Tensor:
        """Sums with such a last dimension, as they bear on this site."""
        return values.sum(-1) if self.kind == "plain" else values

    def learn_evenness(self, counts: Tensor, exposure: Tensor, posterior: Any) -> None:
        """A step up the likelihood of the counts with this site summed out, which is a negative binomial's."""
        assert self.evenness
        free, there = posterior[self.evenness.site].loc + torch.tensor(_STRIDES), exposure > 1e-6
        candidates = self.evenness.transform(free).unsqueeze(1)
        prior = self.prior.map(lambda each: candidates * each.expand_as(counts)[there])
        counts, exposure = counts[there], exposure[there]
        logs = (prior.shape + counts).lgamma() - prior.shape.lgamma() - counts * (prior.rate + exposure).log()
        logs = (logs - prior.shape * (exposure / prior.rate).log1p()).sum(1) + self.evenness.log_prior(free)
        posterior[self.evenness.site] = self.evenness.at(free[logs.argmax()])


def mean_product(multipliers: Sequence[Multiplier], posterior: Any) -> Tensor:
    """The expected product of some, `widened`."""
    return reduce(torch.mul, [each.widened(posterior[each.site].mean) for each in multipliers])


def mean_log_product(multipliers: Sequence[Multiplier], posterior: Any) -> Tensor:
    """Its expected log."""
    return reduce(torch.add, [each.widened(posterior[each.site].mean_log) for each in multipliers])


def _unexpanded(values: Tensor) -> Tensor:
    return values[tuple(slice(None if stride else 1) for stride in values.stride())]
