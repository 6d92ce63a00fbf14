"""The closed form for a label site that is normal about a linear function of the labels' implicit feedback."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor

from cobayes.inference.blocks.program.probe import Probe
from cobayes.inference.blocks.sparse.observations import Observations
from cobayes.inference.blocks.terms.moments import NORMALS, normal_divergence, normal_parameters
from cobayes.inference.core.posterior import NormalFactor
from cobayes.models.core.distributions import tensor
from cobayes.models.core.wishart import inverse


@dataclass(frozen=True)
class Link:
    """A prior mean of ``base + size * feedback . link``, for values of shape (labels, components, factors).

    Without a ``site`` it is ``base`` alone. Each column of the link, over the feedback, has a normal factor.
    """

    base: Tensor
    site: str = ""
    axis: int = 0
    whole: Any = None
    feedback: Any = None
    squares: Any = None
    size: Any = None
    prior: Any = None

    @classmethod
    def of(cls, probe: Probe, seen: Observations, name: str, loc: Tensor) -> Self | None:
        """From the mean of a label site's prior."""
        program, shape, sources = probe.program, probe.values[name].shape, probe.formulas.sources(loc)
        shaped = (*shape, 1)[:3]
        if not sources:
            return cls(loc.expand(shape).reshape(shaped))
        site, axis = min(sources), program.label_sites[name]
        feedback = (program.feedback or {}).get(axis)
        if len(sources) > 1 or site not in program.sites or feedback is None or loc.shape != shape:
            return None
        link, prior = probe.values[site], probe.prior(site, NORMALS)
        if prior is None or link.shape != (*shape[1:], feedback.shape[1]) or prior.loc.shape != link.shape:
            return None
        base = program.prior_at(name, probe.values | {site: torch.zeros_like(link)}).loc
        size = (loc - base).norm(dim=0) / torch.inner(feedback, link).norm(dim=0).clamp(min=1e-300)

        def stated(with_features: bool) -> tuple[Tensor, Tensor]:
            mean = base + size * torch.inner(feedback, link)
            return loc, mean + tensor(0.0) if with_features else mean

        if not any(probe.are_alike(lambda: stated(each)) for each in (False, True)):
            return None
        whole, at = seen.whole, program.relation.axes.index(axis)
        centre, prior_precision = normal_parameters(prior)
        own = NormalFactor(
            centre.reshape(*shaped[1:], -1), prior_precision.reshape(*shaped[1:], *prior_precision.shape[-2:])
        )
        squares = whole.over_labels(at, feedback.T @ feedback)
        return cls(
            base.reshape(shaped), site, at, whole, feedback, squares, size.reshape(shaped[1:]), (own, link.shape)
        )

    def _factor(self, posterior: Any) -> NormalFactor:
        own = self.prior[0]
        found = posterior.get(self.site, own)
        return NormalFactor(found.loc.reshape(own.loc.shape), found.precision.reshape(own.precision.shape))

    def mean(self, posterior: Any) -> Tensor:
        """The labels' expected prior mean."""
        return (
            self.base + self.size * torch.inner(self.feedback, self._factor(posterior).loc) if self.site else self.base
        )

    def update(self, values: Tensor, prior_precision: Tensor, posterior: Any) -> tuple[Tensor, float]:
        """Given the values' means, and their prior's precision matrix over the components.

        Returns the variance of the prior mean, summed over the labels and the factors, and the link's divergence.
        """
        if not self.site:
            return torch.zeros(len(prior_precision)), 0.0
        (prior, shape), loc = self.prior, self._factor(posterior).loc.clone()
        precision = (
            prior.precision + (prior_precision.diagonal()[:, None] * self.size**2)[..., None, None] * self.squares
        )
        sums = self.whole.over_labels(self.axis, (values - self.base).movedim(0, -1) @ self.feedback)
        for at, row in enumerate(prior_precision):
            loc[at] = 0
            natural = self.size[at, :, None] * torch.tensordot(row, sums - self.size[..., None] * loc @ self.squares, 1)
            natural += (prior.precision[at] @ prior.loc[at].unsqueeze(-1))[..., 0]
            loc[at] = torch.linalg.solve(precision[at], natural)
        posterior[self.site] = NormalFactor(loc.reshape(shape), precision.reshape(*shape, -1))
        q = self._factor(posterior)
        covariance = inverse(q.precision)
        variance = (self.size**2 * (covariance * self.squares).sum((-2, -1))).sum(1)
        return variance, float(normal_divergence(q.loc - prior.loc, covariance, prior.precision))
