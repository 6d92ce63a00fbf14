"""Gamma priors whose width is set by one further site, which is fitted as a point."""

from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from cobayes.inference.blocks.program.probe import Probe
from cobayes.inference.core.posterior import FreeFactor, GammaFactor


class Evenness(NamedTuple):
    """The site that is a prior's shape, and multiplies its rate. ``centre`` is unconstrained."""

    site: str
    prior: Any
    transform: Any
    centre: Tensor

    def log_prior(self, free: Tensor) -> Tensor:
        """In unconstrained coordinates."""
        value = self.transform(free)
        return (self.prior.log_prob(value) + self.transform.log_abs_det_jacobian(free, value)).nan_to_num(-1e300)

    def at(self, free: Tensor) -> FreeFactor:
        """Its factor."""
        return FreeFactor(free, torch.zeros(()), self.transform)

    def end(self, is_low: bool) -> FreeFactor:
        """The prior's 1% or 95% quantile."""
        nodes = torch.linspace(-30, 20, 20_001)
        return self.at(nodes[(self.log_prior(nodes).softmax(0).cumsum(0) < (0.01 if is_low else 0.95)).sum()])


class EvenPrior(NamedTuple):
    """A site, and its ``prior`` at an evenness of 1: with one row, if all rows are the same."""

    site: str
    prior: GammaFactor
    evenness: Evenness | None

    @classmethod
    def recognise(cls, probe: Probe, name: str) -> Self | None:
        """From the site's prior."""
        above = probe.uses(("prior", name))
        if len(above) > 1 or not above <= probe.values.keys():
            return None
        if (prior := probe.prior(name, torch.distributions.Gamma, given=above)) is None:
            return None
        found = GammaFactor(prior.concentration, prior.rate).map(lambda each: each.expand(probe.values[name].shape))
        found = found.map(lambda each: each if each.stride(0) else each[:1])
        if not above:
            return cls(name, found, None)
        site = min(above)
        even, own = probe.values[site], probe.prior(site, torch.distributions.Distribution)
        if own is None or even.dim() or not probe.is_scaled(prior.rate, even):
            return None
        if not probe.are_alike(lambda: (prior.concentration, even.expand_as(prior.concentration))):
            return None
        place = probe.program.sites[site]
        return cls(name, found.map(lambda each: each / even), Evenness(site, own, place.transform, place.centre))

    def given(self, posterior: Any) -> GammaFactor:
        """The prior at a posterior's evenness."""
        return self.prior.map(posterior[self.evenness.site].mean.mul) if self.evenness else self.prior
