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
from cobayes.models.core.distributions import number_or_site, require_prior, tensor
from cobayes.models.core.sites import standard_normals
from cobayes.models.core.view import view
from cobayes.models.families.area_model import AreaModel
from cobayes.models.families.areas import Areas, SumOfMultinomials, Surveyed


class AreaCrosstab(AreaModel):
    """The people of each row fall into the columns at rates that the areas share, as far as their margins show.

    Parameters
    ----------
    given : optional
        The variable whose levels are the rows. By default it is the one that differs most among the areas.
    association_prior : Distribution
        Of each logit of the rates that the margins show.
    feature_prior : float or Distribution
        How far the areas' features move those logits.
    context_prior : float or Distribution
        How far people's own logits are from what the margins show. Only a survey can tell.
    variation_prior : float or Distribution
        How far a single area's logits are from the region's, as a multiple of what the margins' scatter suggests.
    design_effect : float, optional
        What the areas' evidence is divided by. By default, how much more their margins vary than chance would give.

    Examples
    --------
    >>> AreaCrosstab(given="party", association_prior=dist.StudentT(3.0, 0.0, 0.7)).given
    'party'
    """

    association_prior: Any = dist.Normal(0.0, 1.0)
    feature_prior: Any = dist.HalfNormal(0.4)
    context_prior: Any = dist.LogNormal(math.log(0.55), 0.3)
    variation_prior: Any = dist.LogNormal(0.0, 0.4)
    design_effect: float | None = None

    def sample_globals(self, data: Margins) -> dict[str, Tensor]:
        areas = Areas.of(data, self.given)
        shape = len(areas.barred), len(areas.terms)
        # At the prior's centre the variables are independent, and a common column is a little more likely.
        association = pyro.sample("association", self.association_prior.expand(shape).to_event(2))
        logits = 0.3 * areas.log_shares + areas.barred + association @ areas.terms
        if areas.features.shape[1]:
            weights = standard_normals("feature_weights", areas.features.shape[1], *shape) @ areas.terms
            logits = logits + number_or_site("feature", self.feature_prior) * torch.tensordot(
                areas.features, weights, 1
            )
        # People may differ from what their areas suggest, as when a row's rates depend on its neighbours.
        unseen = number_or_site("context", self.context_prior) * standard_normals("unseen", *shape) @ areas.terms
        variation = number_or_site("variation", self.variation_prior) * (0.06 + 4 * areas.regression.correlation) ** 0.5
        return {"logits": logits, "unseen": unseen, "variation": variation}

    def model(self, data: Margins) -> None:
        areas, drawn, (_, records, weights, _) = Areas.of(data, self.given), self.sample_globals(data), view(data)
        each_area, scatter = pyro.plate("areas", len(areas)), areas.regression
        discount, inflation = (self.design_effect, 1.0) if self.design_effect else (scatter.discount, scatter.inflation)
        with each_area, poutine.scale(scale=1 / discount):
            columns = SumOfMultinomials(areas.rows, drawn["logits"].softmax(-1), areas.design, inflation)
            pyro.sample("margins", columns, obs=areas.columns)
        if not len(records):
            return

        # Given its margins, an area's table is the one with the odds ratios of its own logits.
        with each_area:
            own = pyro.sample("own", dist.Normal(torch.zeros_like(areas.barred), 1.0).to_event(2))
        logits, shifts = drawn["logits"] + drawn["unseen"] + drawn["variation"] * own, None
        if data.outside:  # other people have each level more often or less, and nearly the same odds ratios
            levels = dist.StudentT(tensor(4.0), 0.0, 0.5).expand([sum(areas.shape)]).to_event(1)
            by_row, by_column = pyro.sample("outside_shifts", levels).tensor_split([len(areas.barred)])
            shifts = (
                by_row.unsqueeze(1) + areas.design @ by_column + 0.15 * standard_normals("drift", *areas.barred.shape)
            )
        with pyro.plate("records", len(records)) as rows, poutine.scale(scale=weights[rows]):
            pyro.sample("levels", Surveyed(logits, areas, areas.of_records[rows], shifts), obs=records[rows])

    def validate(self) -> None:
        require_prior("association_prior", self.association_prior)
        if self.design_effect is not None:
            require_prior("design_effect", self.design_effect, constraints.positive, number=True)
        for name in ("feature_prior", "context_prior", "variation_prior"):
            require_prior(name, getattr(self, name), constraints.nonnegative, number=True)
