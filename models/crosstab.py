"""A table from its margins and a few records: hidden tastes, and a softmax for each variable."""

import math
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor
from torch.distributions import constraints

from cobayes.data import Margins
from cobayes.models.core.distributions import number_or_site, require_prior
from cobayes.models.families.mixture import ClassMixture
from cobayes.models.families.raking import TableModel, variable_of_level
from cobayes.models.families.taste_model import standard_normals, typical_tastes, view

_CLASSES = 256


class Crosstab(TableModel):
    """Given a person's tastes the variables are independent; the population is then raked to every known margin.

    Parameters
    ----------
    strength_prior : float or Distribution
        The size of each taste's loadings.
    variable_prior : float or Distribution
        How strongly a variable follows a taste. Its heavy tail lets a few variables be tied closely.
    taste_prior : Distribution
    factors : int
        The number of tastes.
    misfit : float
        The allowance in intervals for dependence that the tastes miss; see `misfit_variance`.

    Examples
    --------
    >>> Crosstab(factors=3, strength_prior=dist.HalfNormal(2.0)).factors
    3
    """

    strength_prior: Any = dist.LogNormal(math.log(1.5), 0.7)
    variable_prior: Any = dist.LogNormal(0.0, 0.7)

    def sample_globals(self, data: Margins) -> dict[str, Tensor]:
        shares, features, _, _ = view(data)
        with pyro.plate("factors", self.factors):
            strength = number_or_site("strength", self.strength_prior) / torch.arange(1, self.factors + 1).sqrt()
            with pyro.plate("variables", len(data.shape)):
                following = number_or_site("following", self.variable_prior).expand(len(data.shape), self.factors)
        loadings = standard_normals("own_loadings", len(shares), self.factors)
        if features.shape[1]:
            loadings = (
                loadings + features @ standard_normals("feature_weights", features.shape[1], self.factors)
            ) / 2**0.5
        return {"loadings": strength * following[variable_of_level(data)] * loadings}

    def appeal(self, taste: Tensor, loadings: Tensor) -> Tensor:
        """How much each person leans to each level, up to a factor for each level: shape (people, levels)."""
        return (taste @ loadings.T).clamp(-60, 60).exp()

    def model(self, data: Margins) -> None:
        shares, _, records, weights = view(data)
        loadings = self.sample_globals(data)["loadings"]
        if not len(records):
            return
        # Tastes are summed out over classes of typical people. Each level's factor is set so that the classes meet
        # its margin; a few rounds are close enough to fit with.
        same = (variable_of_level(data).unsqueeze(1) == variable_of_level(data)).double()
        appeal, factor = self.appeal(typical_tastes(self, _CLASSES, self.factors), loadings), shares.clamp(min=1e-12)
        for _ in range(4):
            factor = shares.clamp(min=1e-12) / (appeal / ((appeal * factor) @ same)).mean(0)
        chances = appeal * factor / ((appeal * factor) @ same)

        with pyro.plate("records", len(records)) as rows, poutine.scale(scale=weights[rows]):
            pyro.sample("levels", ClassMixture(chances, data.shape), obs=records[rows])

    def validate(self) -> None:
        super().validate()
        for name in ("strength_prior", "variable_prior"):
            require_prior(name, getattr(self, name), constraints.nonnegative, number=True)
