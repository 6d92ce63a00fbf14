"""Normal effects of the entries' covariates, as a part of a Gaussian sum."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor

from cobayes.inference.blocks.program.probe import Probe
from cobayes.inference.blocks.sparse.observations import Observations
from cobayes.inference.blocks.terms.moments import Scale, apply, normal_divergence
from cobayes.inference.blocks.terms.residuals import Residuals
from cobayes.inference.core.posterior import NormalFactor
from cobayes.models.components.covariates import covariates_at
from cobayes.models.core.distributions import tensor
from cobayes.models.core.wishart import inverse

SITE = "effects"


@dataclass(frozen=True)
class Effects:
    """Those on each component have one joint factor: shape (components, covariates)."""

    site: str
    prior: NormalFactor
    seen: Observations
    _designs: dict[tuple[int, ...], Tensor] = field(default_factory=dict)

    @classmethod
    def of(cls, probe: Probe, seen: Observations) -> Self | None:
        """From the site's prior."""
        prior, shape = probe.prior(SITE, torch.distributions.Normal), probe.values[SITE].shape
        if prior is None or shape != (len(seen.relation.value_names), seen.relation.encoded_covariates.shape[1]):
            return None
        return cls(SITE, NormalFactor(prior.loc.expand(shape), torch.diag_embed(prior.scale.expand(shape) ** -2)), seen)

    @classmethod
    def standing_in(cls, components: int, seen: Observations) -> Self:
        """On values whose spread is 1."""
        precision = tensor(seen.relation.covariate_spreads**2).expand(components, -1)
        return cls(f"~{SITE}", NormalFactor(torch.zeros_like(precision), torch.diag_embed(precision)), seen)

    def _design(self, own: Residuals) -> Tensor:
        if (have := tuple(own.pattern.have)) not in self._designs:
            self._designs[have] = covariates_at(self.seen.relation, own.cells.codes.long())
        return self._designs[have]

    def subtract(self, residuals: Sequence[Residuals], scale: Scale, posterior: Any) -> None:
        """Take the effects as they stand from the values."""
        loc = posterior.get(self.site, self.prior).loc / scale.unit.unsqueeze(1)
        for each in residuals:
            each.explained = [(self._design(each) @ loc[at]).to(each.cells.dtype) for at in each.pattern.have]

    def update(self, residuals: Sequence[Residuals], scale: Scale, posterior: Any) -> float:
        """A weighted regression for each component in turn. Returns their divergence from their prior."""
        loc, precision = posterior.get(self.site, self.prior).loc.clone(), self.prior.precision.clone()
        for component, unit in enumerate(scale.unit):
            gradient = apply(self.prior.precision[component], self.prior.loc[component] - loc[component])
            for each in (each for each in residuals if component in each.pattern.have):
                design, at = self._design(each) / unit, each.pattern.have.index(component)
                gradient += each.gradients()[at].double() @ design
                precision[component] += (design.T * each.curvature[at][at]) @ design
            loc[component] += torch.linalg.solve(precision[component], gradient)
            posterior[self.site] = NormalFactor(loc, precision)
            self.subtract(residuals, scale, posterior)
        covariance = inverse(precision)
        for each in residuals:
            design, standard = self._design(each), covariance / scale.unit.square().view(-1, 1, 1)
            each.doubts = [(design @ standard[at] * design).sum(1).to(each.cells.dtype) for at in each.pattern.have]
        return float(normal_divergence(loc - self.prior.loc, covariance, self.prior.precision))
