"""A table from its margins and some records: latent classes of people, and a softmax for each variable."""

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
    LevelClasses,
    Records,
    Residents,
    TableModel,
    features_of,
    heavy_tailed_normals,
    margins_of,
    number_or_site,
    places_of,
    require_prior,
    sample_area_effects,
    sample_each,
    sample_selection,
    standard_normals,
    view,
)

LARGEST_LOG = 20.0
"""Of a potential, which levels off there so that raking stays within double precision."""


class Crosstab(TableModel):
    """Within a class of people the variables are independent, but for the joint tables and impossible cells.

    Parameters
    ----------
    strength_prior : float or Distribution
        The size of the loadings.
    factor_size_prior : Distribution
        Of each factor's multiple of that.
    variable_prior : float or Distribution
        How strongly a variable follows a factor. Its heavy tail lets a few variables be tied closely.
    taste_prior, class_size_prior : Distribution
        Of a class's latent factors, and of its size.
    concentration_prior : float or Distribution
        How many records the classes count for, beside the real ones.
    distance_prior : float or Distribution
        How far the records are from a fair sample.
    outlier_prior : float or Distribution
        The odds that the classes say nothing of some pair of levels.
    context_prior, area_prior : float or Distribution
        How far an outcome's log odds differ between areas: with their margins and features, and beyond those. Both are
        multiples of how far those of the variables with margins do.
    factors, classes : int

    Examples
    --------
    >>> Crosstab(factors=3, strength_prior=dist.HalfNormal(2.0)).factors
    3
    """

    strength_prior: Any = dist.LogNormal(math.log(0.8), 0.7)
    factor_size_prior: Any = dist.LogNormal(0.0, 0.5)
    variable_prior: Any = dist.LogNormal(0.0, 0.7)
    taste_prior: Any = dist.Normal(0.0, 1.0)
    class_size_prior: Any = dist.LogNormal(0.0, 1.2)
    concentration_prior: Any = dist.LogNormal(math.log(200), 1.5)
    distance_prior: Any = dist.LogNormal(math.log(0.03), 1.5)
    outlier_prior: Any = dist.LogNormal(math.log(0.03), 1.5)
    context_prior: Any = dist.LogNormal(math.log(0.4), 0.5)
    area_prior: Any = dist.LogNormal(math.log(0.45), 0.6)
    factors: int = 8
    classes: int = 64

    def sample_loadings(self, data: Margins) -> Tensor:
        """Of each level on each latent factor."""
        features, rank = features_of(data), torch.arange(1, self.factors + 1)
        strength = number_or_site("strength", self.strength_prior)
        sizes = sample_each("factor_sizes", self.factor_size_prior, self.factors) / rank.sqrt()
        with pyro.plate("factors", self.factors), pyro.plate("variables", len(data.shape)):
            following = number_or_site("following", self.variable_prior).expand(len(data.shape), self.factors)

        loadings = heavy_tailed_normals("own_loadings", len(features), self.factors)
        if features.shape[1]:  # they explain half of the loadings' variance
            predicted = features @ standard_normals("coefficients", features.shape[1], self.factors)
            loadings = (loadings + predicted) / math.sqrt(2)
        return strength * sizes * following.repeat_interleave(torch.tensor(data.shape), 0) * loadings

    def sample_globals(self, data: Margins) -> dict[str, Tensor]:
        """The priors. A saved fit keeps each draw of what this returns."""
        loadings = self.sample_loadings(data)
        with pyro.plate("classes", self.classes):
            sizes = pyro.sample("class_sizes", self.class_size_prior)
            factors = sample_each("class_factors", self.taste_prior, self.factors)
        return {
            "weights": sizes / sizes.sum(),
            "factors": factors,
            "loadings": loadings,
            "shifts": sample_selection(data, self.distance_prior),
            "concentration": number_or_site("concentration", self.concentration_prior),
        } | sample_area_effects(data, self.context_prior, self.area_prior)

    def appeal(self, taste: Tensor, loadings: Tensor) -> Tensor:
        """Each class's potential for each level, from its latent factors: shape (classes, levels)."""
        return (LARGEST_LOG * (taste @ loadings.T / LARGEST_LOG).tanh()).exp()

    def model(self, data: Margins) -> None:
        drawn = self.sample_globals(data)
        if not len(data.records):
            return
        potentials = self.appeal(drawn["factors"], drawn["loadings"])
        population = LevelClasses.meeting(margins_of(data), drawn["weights"], potentials)
        with pyro.plate("records", len(data.records)) as rows, poutine.scale(scale=view(data).weights[rows]):
            pyro.sample("levels", self.people(data, population, drawn, rows), obs=view(data).records[rows])

    def people(self, data: Margins, population: LevelClasses, drawn: dict[str, Tensor], rows: Tensor) -> Any:
        """Who is in these records: a selection of the population or, in each area, of its own mixture of it."""
        shifts, concentration = drawn["shifts"], drawn["concentration"]
        if not data.has_places:
            return Records(population, population.shifted(population.on_cells(shifts)), concentration)
        effects = drawn["effects"] + drawn["spreads"] * drawn["departures"]
        return Residents(places_of(data), population, effects, shifts, concentration, view(data).strata[rows])

    def validate(self) -> None:
        super().validate()
        for name in ("variable_prior", "context_prior", "area_prior"):
            require_prior(name, getattr(self, name), constraints.nonnegative, number=True)
