"""Tables for many areas from their margins: ecological inference."""

import math
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor
from torch.distributions import constraints

from cobayes.data import Margins
from cobayes.models.parts import (
    AreaModel,
    Areas,
    SumOfMultinomials,
    Surveyed,
    heavy_tailed_normals,
    number_or_site,
    require_prior,
    sample_each,
    sample_selection,
    standard_normals,
    view,
)


class AreaCrosstab(AreaModel):
    """The people of each row fall into the columns at rates that vary by area, and may follow their neighbours.

    Parameters
    ----------
    given : optional
        The variable whose levels are the rows. By default it is the one that differs most among the areas.
    association_prior : Distribution
        Of each logit of the rates that the margins show.
    popularity : float
        Those logits are centred on this multiple of the log of their column's share.
    feature_prior : float or Distribution
        How far the areas' features move them.
    swing_prior : float or Distribution
        How far an area moves a column's logit, in all rows alike.
    variation_prior : float or Distribution
        How far an area moves a single cell's logit, as a multiple of the swing.
    dispersion_prior : float or Distribution
        The variance of chance, as a multiple of that among independent people.
    neighbourhood_prior : float or Distribution
        The odds of the neighbourhood model against Goodman's, where the rows explain all that the areas differ by.
    neighbourhood_power : float
        Where they explain less, those odds are divided by R squared to this power.
    context_prior : float or Distribution
        How far people's logits are otherwise from those that the margins show, even where areas have no swing.
    distance_prior : float or Distribution
        How far a survey is from a fair sample.

    Examples
    --------
    >>> AreaCrosstab(given="party", association_prior=dist.StudentT(3.0, 0.0, 0.7)).given
    'party'
    """

    association_prior: Any = dist.Normal(0.0, 0.6)
    popularity: float = 0.3
    feature_prior: Any = dist.HalfNormal(0.4)
    swing_prior: Any = dist.LogNormal(math.log(0.1), 1.0)
    variation_prior: Any = dist.LogNormal(0.0, 0.6)
    dispersion_prior: Any = dist.LogNormal(0.0, 1.0)
    neighbourhood_prior: Any = dist.LogNormal(math.log(0.002), 2.5)
    neighbourhood_power: float = 2.0
    context_prior: Any = dist.LogNormal(math.log(0.33), 0.3)
    distance_prior: Any = dist.LogNormal(math.log(0.03), 1.5)

    def sample_logits(self, areas: Areas) -> Tensor:
        """Those that the margins show, shape (covariates, rows, cells): an intercept, and a slope for each feature."""
        shape = len(areas.barred), len(areas.terms)
        association = sample_each("association", self.association_prior, *shape)
        logits = (self.popularity * areas.log_shares + association @ areas.terms).unsqueeze(0)
        if not areas.features.shape[1]:
            return logits
        slopes = standard_normals("feature_weights", areas.features.shape[1], *shape) @ areas.terms
        return torch.cat([logits, number_or_site("feature", self.feature_prior) * slopes])

    def sample_globals(self, data: Margins) -> dict[str, Tensor]:
        """The priors. A saved fit keeps each draw of what this returns."""
        areas = Areas.of(data, self.given)
        logits = self.sample_logits(areas)
        swing = number_or_site("swing", self.swing_prior)
        # An area's people are a Dirichlet process, in which two have the correlation that gives a cell this variance.
        variance = (number_or_site("variation", self.variation_prior) * swing) ** 2
        correlation = variance / (variance + areas.barred.numel())

        # The margins cannot tell whether people follow their own row (Goodman 1953) or their neighbours (Freedman et
        # al. 1991). The less of the areas' differences their rows explain, the more room there is for the neighbours.
        explained = areas.explained(logits, swing, correlation)
        odds = number_or_site("neighbourhood", self.neighbourhood_prior) / explained**self.neighbourhood_power
        neighbours = odds / (1 + odds)
        # What moves an area may also be tied to its rows in any other way, which would bias every logit.
        spread = (neighbours + swing**2 + number_or_site("context", self.context_prior) ** 2 + 1e-12).sqrt()
        unseen = heavy_tailed_normals("unseen", len(areas.barred), len(areas.terms)) @ areas.terms
        peoples_logits = (1 - neighbours) * logits
        return {
            "logits": logits,
            "peoples_logits": torch.cat([peoples_logits[:1] + spread * unseen, peoples_logits[1:]]),
            "swing": swing,
            "correlation": correlation,
            "dispersion": number_or_site("dispersion", self.dispersion_prior),
            "shifts": sample_selection(data, self.distance_prior),
        }

    def model(self, data: Margins) -> None:
        areas, drawn = Areas.of(data, self.given), self.sample_globals(data)
        rates = areas.by_area(drawn["logits"]).softmax(-1)
        with pyro.plate("areas", len(areas)):
            scatter = drawn["swing"], drawn["correlation"], drawn["dispersion"]
            pyro.sample("margins", SumOfMultinomials(areas.rows, rates, areas.design, *scatter), obs=areas.columns)
        if not len(data.records):
            return

        # Given its margins, an area's expected table is the one with the odds ratios of the people's logits.
        logits = areas.by_area(drawn["peoples_logits"])
        with pyro.plate("records", len(data.records)) as rows, poutine.scale(scale=view(data).weights[rows]):
            people = Surveyed(logits, drawn["correlation"], drawn["shifts"], areas, areas.of_records[rows])
            pyro.sample("levels", people, obs=view(data).records[rows])

    def validate(self) -> None:
        require_prior("association_prior", self.association_prior)
        require_prior("popularity", self.popularity, number=True)
        require_prior("neighbourhood_power", self.neighbourhood_power, constraints.nonnegative, number=True)
        for name in ("feature", "swing", "variation", "dispersion", "neighbourhood", "context", "distance"):
            require_prior(f"{name}_prior", getattr(self, f"{name}_prior"), constraints.nonnegative, number=True)
