"""A normal offset for each label, as a part of a Gaussian sum."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch.nn.functional import pad

from cobayes.inference.blocks.program.probe import Probe
from cobayes.inference.blocks.sparse.observations import Memberships, Observations
from cobayes.inference.blocks.terms.base import STEADYING, common_to_clusters
from cobayes.inference.blocks.terms.links import Link
from cobayes.inference.blocks.terms.moments import NORMALS, Scale, apply, normal_divergence, normal_parameters, outer
from cobayes.inference.blocks.terms.residuals import Residuals
from cobayes.inference.core.posterior import NormalFactor
from cobayes.models.core.wishart import inverse


@dataclass(frozen=True)
class Offsets:
    """Those of the labels in one role, which has these ``axes``. A ``link`` moves their prior's mean."""

    site: str
    axes: Sequence[int]
    prior: NormalFactor
    link: Link | None = None

    @classmethod
    def of(cls, probe: Probe, seen: Observations, name: str, axes: Sequence[int]) -> Self | None:
        """From a label site's prior."""
        shape, above = (seen.relation.shape[axes[0]], len(seen.relation.value_names)), probe.uses(("prior", name))
        prior = probe.prior(name, NORMALS, above)
        if prior is None or probe.values[name].shape != shape or prior.loc.shape != shape:
            return None
        loc, precision = normal_parameters(prior)
        if not above:
            return cls(name, axes, NormalFactor(loc, precision))
        width = prior.scale if hasattr(prior, "scale") else prior._unbroadcasted_scale_tril
        link = Link.of(probe, seen, name, loc)
        if link is None or probe.formulas.sources(width) or (precision != precision[0]).any():
            return None
        return cls(name, axes, NormalFactor(link.base[..., 0], precision), link)

    @property
    def sites(self) -> list[str]:
        """Its own, and its link's."""
        return [self.site, self.link.site] if self.link else [self.site]

    def subtract(self, residuals: Sequence[Residuals], scale: Scale, posterior: Any) -> None:
        """Take the offsets as they stand from the values."""
        loc = posterior.get(self.site, self.prior).loc / scale.unit
        for each, axis in itertools.product(residuals, self.axes):
            each.set_offsets(axis, loc)

    def update(self, residuals: Sequence[Residuals], scale: Scale, seen: Observations, posterior: Any) -> float:
        """Fit them to what the other parts leave. Returns their divergence from their prior."""
        before, centre, divergence = posterior.get(self.site, self.prior).loc, self.prior.loc, 0.0
        if self.link:
            variance, divergence = self.link.update(before.unsqueeze(-1), self.prior.precision[0], posterior)
            centre = self.link.mean(posterior)[..., 0]
            divergence += float(self.prior.precision[0].diagonal() @ variance) / 2
        units = outer(scale.unit, scale.unit)
        centre, prior_precision = centre / scale.unit, self.prior.precision * units

        evidence = torch.zeros(len(centre), len(units), len(units) + 1)
        for each, axis in itertools.product(residuals, self.axes):
            each.add_evidence(axis, evidence)
            if len(self.axes) > 1:
                each.set_offsets(axis, before / scale.unit)
        evidence = seen.whole.over_cells(self.axes[0], evidence)
        precision = prior_precision + evidence[..., :-1]
        loc = apply(inverse(precision), apply(prior_precision, centre) + evidence[..., -1]) * scale.unit
        # Both ends of a tie move at once, so each goes half the way.
        posterior[self.site] = NormalFactor(loc if len(self.axes) == 1 else (loc + before) / 2, precision / units)

        # Read back, since a posterior may hold some labels as they were.
        loc, covariance = posterior[self.site].loc / scale.unit, inverse(posterior[self.site].precision * units)
        for each, axis in itertools.product(residuals, self.axes):
            each.set_offsets(axis, loc)
            each.covariances[axis] = covariance
        own = normal_divergence(loc - centre, covariance, prior_precision)
        return divergence + float(seen.whole.over_labels(self.axes[0], own))

    def hand_over(self, mean_site: str, memberships: Memberships, seen: Observations, posterior: Any) -> None:
        """Move what a cluster's offsets have in common to its blocks' means."""
        own, factor = memberships[self.axes[0]], posterior[self.site]
        gaps = pad(factor.loc - self.prior.loc, (1, 0), value=1.0)
        sums, part = common_to_clusters(gaps, own, self.axes[0], seen)
        common = (part * sums[1:] / (sums[0] + STEADYING)).T
        posterior[self.site] = replace(factor, loc=factor.loc - own @ common.to(own.dtype))
        for axis in self.axes:
            mean = posterior[mean_site]
            posterior[mean_site] = replace(mean, loc=(mean.loc.movedim(axis, -2) + common).movedim(-2, axis))
