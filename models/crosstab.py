"""A table from its margins and a few records: classes of people with hidden tastes, and a softmax for each variable."""

import math
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor
from torch.distributions import constraints

from cobayes.data import Margins
from cobayes.data.core.errors import require_count
from cobayes.models.core.distributions import number_or_site, require_prior, tensor
from cobayes.models.families.tables import Raked, TableModel, margins_of, variable_of_level
from cobayes.models.families.taste_model import heavy_tailed, spread_around_1, standard_normals, view
from cobayes.models.families.traits import traits_of


class Crosstab(TableModel):
    """Within a class of people the variables are independent, but for the joint tables and impossible cells.

    Parameters
    ----------
    strength_prior : float or Distribution
        The size of the loadings.
    variable_prior : float or Distribution
        How strongly a variable follows a taste. Its heavy tail lets a few variables be tied closely.
    distance_prior : float or Distribution
        With outside records: how far their levels' log shares are from the population's.
    taste_prior : Distribution
    factors, classes : int
        The numbers of tastes and of classes.
    misfit : float
        Widens the intervals beyond the posterior's; see `misfit_variance`.

    Examples
    --------
    >>> Crosstab(factors=3, strength_prior=dist.HalfNormal(2.0)).factors
    3
    """

    strength_prior: Any = dist.LogNormal(math.log(0.4), 1.0)
    variable_prior: Any = dist.LogNormal(0.0, 0.7)
    distance_prior: Any = dist.LogNormal(math.log(0.5), 0.7)
    classes: int = 48

    def sample_globals(self, data: Margins) -> dict[str, Tensor]:
        levels, features, rank = len(view(data).shares), traits_of(data).features, torch.arange(self.factors)
        strength = number_or_site("strength", self.strength_prior)
        sizes = strength * spread_around_1("taste_sizes", 0.5, self.factors) / (rank + 1).sqrt()
        with pyro.plate("factors", self.factors), pyro.plate("variables", len(data.shape)):
            following = number_or_site("following", self.variable_prior).expand(len(data.shape), self.factors)

        # Heavy tails let one taste tie two levels closely, and leave the rest alone.
        loadings = heavy_tailed(standard_normals("own_loadings", levels, self.factors), 0.5)
        if features.shape[1]:
            loadings = (
                loadings + features @ standard_normals("feature_weights", features.shape[1], self.factors)
            ) / 2**0.5
        return {"loadings": sizes * following[variable_of_level(data)] * loadings}

    def appeal(self, taste: Tensor, loadings: Tensor) -> Tensor:
        """How much each class leans to each level, up to a factor for each level: shape (classes, levels)."""
        return (20 * (taste @ loadings.T / 20).tanh()).exp()

    def model(self, data: Margins) -> None:
        _, _, records, weights = view(data)
        loadings = self.sample_globals(data)["loadings"]
        class_shares = standard_normals("class_sizes", self.classes).softmax(0)
        with pyro.plate("classes", self.classes):
            taste = self.sample_taste(loadings.shape[1])
        if not len(records):
            return
        # Each level, and each cell of a joint table, gets the factor at which the population meets its margin.
        population = Raked(class_shares, self.appeal(taste, loadings), margins_of(data))
        if data.outside:  # other people have each level more often or less, and nearly the same odds ratios
            distance = number_or_site("distance", self.distance_prior)
            shifts = dist.StudentT(tensor(4.0), 0.0, distance).expand([len(loadings)]).to_event(1)
            drift = 0.1 * distance * standard_normals("drift", *loadings.shape)
            population = Raked(
                class_shares,
                self.appeal(taste, loadings + drift),
                margins_of(data),
                shifts=pyro.sample("outside_shifts", shifts),
            )
        with pyro.plate("records", len(records)) as rows, poutine.scale(scale=weights[rows]):
            pyro.sample("levels", population, obs=records[rows])

    def validate(self) -> None:
        super().validate()
        require_count("classes", self.classes)
        require_prior("distance_prior", self.distance_prior, constraints.positive, number=True)
        for name in ("strength_prior", "variable_prior"):
            require_prior(name, getattr(self, name), constraints.nonnegative, number=True)
