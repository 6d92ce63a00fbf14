"""What a cell's own history adds to its rate of presence: a Gamma weight for each of its moving averages."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from cobayes.inference.blocks.program.probe import Probe
from cobayes.inference.blocks.sparse.observations import Observations
from cobayes.inference.blocks.terms.base import gamma_divergence
from cobayes.inference.core.posterior import GammaFactor
from cobayes.models.components.history import FADING, history_at, total_history

_TURNS, _FIRST_WEIGHT = 10, 0.3


@dataclass(frozen=True)
class Persistence:
    """``history`` is the entries', shape (entries, averages), and ``exposure`` its sum over all known cells."""

    site: str
    prior: GammaFactor
    history: Tensor
    exposure: Tensor

    @classmethod
    def under(cls, site: str, prior: GammaFactor, seen: Observations) -> Self:
        """For a relation in time."""
        history = history_at(seen.relation, seen.present.codes.long()).to(seen.present.dtype)
        return cls(site, prior, history, total_history(seen.relation))

    @classmethod
    def of(cls, probe: Probe, site: str, seen: Observations) -> Self | None:
        """From a site's prior."""
        if not probe.program.reads_history or site not in probe.values or probe.values[site].shape != (len(FADING),):
            return None
        prior = probe.prior(site, torch.distributions.Gamma)
        return prior and cls.under(site, GammaFactor(prior.concentration, prior.rate), seen)

    def update(self, other_rates: Tensor, posterior: Any) -> tuple[Tensor, float]:
        """Share the entries' hidden counts with their other rates. Returns its own rates, and what it costs."""
        first = torch.full_like(self.exposure, _FIRST_WEIGHT)
        weights = posterior[self.site].mean_log.exp() if self.site in posterior else first
        for _ in range(_TURNS):
            rates = (other_rates + self.history @ weights.to(other_rates.dtype)).clamp_(min=1e-30)
            counts = weights * (rates.neg_().expm1_().neg_().reciprocal_() @ self.history)
            posterior[self.site] = GammaFactor(self.prior.shape + counts, self.prior.rate + self.exposure)
            weights = posterior[self.site].mean_log.exp()
        cost = posterior[self.site].mean @ self.exposure + gamma_divergence(posterior[self.site], self.prior)
        return self.history @ weights.to(other_rates.dtype), float(cost)
