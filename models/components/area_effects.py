"""How far a variable that has no margin by area differs between areas, beyond what their people's other levels give."""

from typing import Any

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from cobayes.data import Margins
from cobayes.models.core.distributions import number_or_site
from cobayes.models.core.sites import standard_normals
from cobayes.models.distributions.places import places_of

TAILS = 5.0
"""The degrees of freedom of an area's departure. A few areas are far from all others."""


def sample_area_effects(data: Margins, context_prior: Any, area_prior: Any) -> dict[str, Tensor]:
    """For each such level, a regression on the areas' margins and features, and each area's own departure from it.

    The intercept moves the level from its share of the records. The departures are returned in units of their spread,
    but sampled in their own: in the other form, the noise of minibatches drives that spread to 0.
    """
    if not data.has_places:
        return {}
    places = places_of(data)
    levels, zero = len(places.free), torch.zeros(len(places), len(places.free), dtype=torch.float64)
    effects, spreads, departures = zero, zero[0], zero
    if levels:
        effects = effects + standard_normals("intercepts", levels)
    if levels and len(places) > 1:
        with pyro.plate("outcomes", count := int(places.owners.max()) + 1):
            context = places.dispersion * number_or_site("context", context_prior).expand(count)[places.owners]
            spreads = places.dispersion * number_or_site("area_spread", area_prior).expand(count)[places.owners]
        if size := places.covariates.shape[1]:
            effects = effects + context * (places.covariates @ standard_normals("slopes", size, levels))
        if spreads.all():
            with pyro.plate("areas", len(places)):
                departures = pyro.sample("departures", dist.StudentT(TAILS, zero, spreads).to_event(1)) / spreads
    return {"effects": effects, "spreads": spreads, "departures": departures}
