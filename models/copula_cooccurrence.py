"""One joint distribution over all items: latent classes of people, with the totals as its margins."""

import math
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor
from torch.distributions import constraints

from cobayes.data import Aggregates
from cobayes.models.parts import (
    ItemClasses,
    ItemModel,
    Records,
    apart,
    crowding_beside,
    features_of,
    heavy_tailed_normals,
    hidden_scores,
    number_or_site,
    observe_overlaps,
    popularity_of,
    require_choice,
    require_prior,
    sample_each,
    sample_prevalence,
    sample_segments,
    sample_selection,
    segments_of,
    view,
)


class CopulaCooccurrence(ItemModel):
    """People are in latent classes. A class's latent factors, times an item's loadings, give its chance of the item.

    Parameters
    ----------
    general_prior : float or Distribution
        The loading that all items share: some people have more of everything.
    strength_prior : float or Distribution
        The size of the other loadings.
    factor_size_prior : Distribution
        Of each factor's multiple of that.
    coefficient_prior : Distribution
        Of the coefficients by which an item's popularity and features predict its loadings.
    similarity_prior : float or Distribution
        How strongly items that share a feature go together.
    dispersion_prior : float or Distribution
        Below 1, items compete for room: it is the spread of a person's basket size, as a ratio to that of chance.
    taste_prior, class_size_prior : Distribution
        Of a class's latent factors, and of its size.
    concentration_prior : float or Distribution
        How many records the classes count for, beside the real ones.
    distance_prior : float or Distribution
        How far the records are from a fair sample.
    hidden_prior : float or Distribution
        How much of the differences between people a panel of heavy users hides.
    tolerance_prior : float or Distribution
        With known overlaps: how far a pair's log odds ratio may be from what the classes give.
    contrast_prior : float or Distribution
        With segments: how much their loadings differ.
    outlier_prior : float or Distribution
        The odds that the classes say nothing of some pair.
    factors, classes : int
    link : {"logit", "probit"}

    Examples
    --------
    >>> CopulaCooccurrence(factors=4, similarity_prior=dist.HalfNormal(1.0)).factors
    4
    """

    general_prior: Any = dist.LogNormal(math.log(0.35), 0.8)
    strength_prior: Any = dist.LogNormal(math.log(0.9), 0.6)
    factor_size_prior: Any = dist.LogNormal(0.0, 0.5)
    coefficient_prior: Any = dist.Normal(0.0, 0.4)
    similarity_prior: Any = dist.LogNormal(math.log(2.0), 0.5)
    dispersion_prior: Any = dist.LogNormal(1.0, 1.0)
    taste_prior: Any = dist.Normal(0.0, 1.0)
    class_size_prior: Any = dist.LogNormal(0.0, 1.2)
    concentration_prior: Any = dist.LogNormal(math.log(100), 1.5)
    distance_prior: Any = dist.LogNormal(math.log(0.03), 1.5)
    hidden_prior: Any = dist.HalfNormal(1.5)
    tolerance_prior: Any = 0.07
    contrast_prior: Any = dist.LogNormal(math.log(0.15), 0.5)
    outlier_prior: Any = dist.LogNormal(math.log(0.001), 1.5)
    factors: int = 8
    classes: int = 128
    link: str = "logit"

    def sample_loadings(self, data: Aggregates, variances: Tensor) -> Tensor:
        """Of each item on each latent factor: the free factors, and then one for each feature."""
        features, rank = features_of(data), torch.arange(1, self.factors + 1)
        # Among rare items the same loadings mean far larger lifts, so they scale with the items' standard deviation.
        strength = number_or_site("strength", self.strength_prior) * (4 * variances.mean()).sqrt()
        sizes = sample_each("factor_sizes", self.factor_size_prior, self.factors) / rank.sqrt()

        covariates = torch.cat([popularity_of(data), features], 1)
        predicted = covariates @ sample_each("coefficients", self.coefficient_prior, covariates.shape[1], self.factors)
        own = heavy_tailed_normals("own_loadings", len(features), self.factors)
        general = number_or_site("general", self.general_prior)
        loadings = strength * sizes * (predicted + own) + general * (rank == 1)
        if not features.shape[1]:
            return loadings
        similarity = number_or_site("similarity", self.similarity_prior)
        return torch.cat([loadings, strength * similarity * features], 1)

    def sample_globals(self, data: Aggregates) -> dict[str, Tensor]:
        """The priors. A saved fit keeps each draw of what this returns."""
        variances = view(data).shares * (1 - view(data).shares) + 1e-12
        loadings = self.sample_loadings(data, variances)

        # As far as items compete for room, no factor can raise them all.
        crowding = (1 - number_or_site("dispersion", self.dispersion_prior) ** 2).clamp(min=0)
        loadings = loadings - crowding * (variances @ loadings) / variances.sum()

        with pyro.plate("classes", self.classes):
            sizes = pyro.sample("class_sizes", self.class_size_prior)
            factors = sample_each("class_factors", self.taste_prior, loadings.shape[1])
        drawn = {
            "prevalence": sample_prevalence(data),
            "weights": sizes / sizes.sum(),
            "factors": factors,
            "loadings": sample_segments(data, loadings, self.contrast_prior),
            "crowding": crowding,
            "shifts": sample_selection(data, self.distance_prior),
            "hidden": number_or_site("hidden", self.hidden_prior),
            "concentration": number_or_site("concentration", self.concentration_prior) / (1 + apart(data) ** 2),
        }
        if data.known is not None:
            drawn["tolerance"] = number_or_site("tolerance", self.tolerance_prior)
        return drawn

    def chance(self, score: Tensor) -> Tensor:
        """The inverse link: the probability of having an item."""
        return torch.sigmoid(score) if self.link == "logit" else torch.special.ndtr(score)

    def model(self, data: Aggregates) -> None:
        drawn = self.sample_globals(data)
        prevalence, weights, shifts = drawn["prevalence"], drawn["weights"], drawn["shifts"]
        scores = drawn["factors"] @ drawn["loadings"].mT  # (segments, classes, items)
        panel = ItemClasses.meeting(prevalence, weights, scores, self.chance, drawn["crowding"]).shifted(shifts)

        def population() -> ItemClasses:
            hidden = drawn["hidden"] * hidden_scores(scores, weights, panel, shifts)
            return ItemClasses.meeting(
                prevalence, weights, scores + hidden, self.chance, crowding_beside(panel, prevalence)
            )

        if data.known is not None:
            observe_overlaps(data, population(), drawn["tolerance"])
        if not len(data.records):
            return

        with pyro.plate("records", len(data.records)) as rows, poutine.scale(scale=view(data).weights[rows]):
            records = Records(population, panel, drawn["concentration"], segments_of(data)[rows])
            pyro.sample("has", records, obs=view(data).records[rows])

    def validate(self) -> None:
        super().validate()
        require_choice("link", self.link, ["logit", "probit"])
        require_prior("general_prior", self.general_prior, number=True)
        require_prior("coefficient_prior", self.coefficient_prior)
        for name in ("similarity_prior", "dispersion_prior", "hidden_prior", "tolerance_prior", "contrast_prior"):
            require_prior(name, getattr(self, name), constraints.nonnegative, number=True)
