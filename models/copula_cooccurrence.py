"""One joint distribution over all items: a copula of hidden tastes, with the totals as its margins."""

import math
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor
from torch.distributions import constraints

from cobayes.data import Aggregates
from cobayes.data.core.errors import require_count
from cobayes.models.core.distributions import number_or_site, require_prior, tensor
from cobayes.models.families.baskets import Basket, towards_size
from cobayes.models.families.crowd import ItemModel
from cobayes.models.families.groups import Groups
from cobayes.models.families.taste_model import heavy_tailed, spread_around_1, standard_normals, view
from cobayes.models.families.ties import rarely_large
from cobayes.models.families.traits import traits_of


class CopulaCooccurrence(ItemModel):
    """A person has an item when their tastes for it, plus chance, pass a threshold that its total sets.

    Parameters
    ----------
    general_prior : float or Distribution
        The loading that all items share: some people have more of everything.
    strength_prior : float or Distribution
        The size of the free tastes' loadings.
    similarity_prior : float or Distribution
        How strongly items that share a feature go together.
    dispersion_prior : float or Distribution
        Below 1, items compete for room: it is the spread of a person's basket size, as a ratio to that of chance.
    separation_prior : float or Distribution
        The share of the tastes' variance that lies between groups of people.
    taste_prior : Distribution
        Of a taste within a group.
    factors, ties, groups : int
        The numbers of free tastes, of tastes that can tie single items together, and of groups.
    misfit : float
        Widens the intervals beyond the posterior's; see `misfit_variance`.

    Examples
    --------
    >>> CopulaCooccurrence(factors=4, similarity_prior=dist.HalfNormal(1.0)).factors
    4
    """

    general_prior: Any = dist.HalfNormal(0.3)
    strength_prior: Any = dist.LogNormal(math.log(0.75), 0.4)
    similarity_prior: Any = dist.LogNormal(math.log(1.15), 0.5)
    dispersion_prior: Any = dist.LogNormal(0.8, 1.0)
    separation_prior: Any = dist.Beta(2.5, 2.5)
    ties: int = 6
    groups: int = 12

    def sample_globals(self, data: Aggregates) -> dict[str, Tensor]:
        shares, (features, popularity, places) = view(data).shares, traits_of(data)
        rank, variance = torch.arange(self.factors), shares * (1 - shares) + 1e-12
        # One scale for all dependence. It is smaller among rare items, where the same loadings mean far larger lifts.
        scale = (4 * variance.mean()) ** 0.75 * pyro.sample("scale", dist.InverseGamma(tensor(2.0), 1.2))

        # Free tastes, ever weaker. A loading is what the item's traits predict, plus a part of its own.
        strength = number_or_site("strength", self.strength_prior)
        sizes = scale * strength * spread_around_1("taste_sizes", 0.7, self.factors) / (rank + 1).sqrt()
        traits = torch.cat([0.7 * popularity, features / 3], 1)
        predicted = traits @ standard_normals("trait_weights", traits.shape[1], self.factors)
        own = heavy_tailed(standard_normals("own_loadings", len(shares), self.factors), 0.5)
        free = sizes * (predicted + spread_around_1("own_share", 0.25) * own)
        free = free + number_or_site("general", self.general_prior) * (rank == 0)

        # One more taste for each feature. The items that have it load on it alike, but some may go the other way.
        similarity = number_or_site("similarity", self.similarity_prior)
        by_feature = scale * similarity * features
        if features.shape[1]:
            departures = heavy_tailed(standard_normals("departures", int(places.max()) + 1), 0.5)[places]
            by_feature = by_feature * (1 + 0.6 * spread_around_1("variety", 0.4) * departures)

        # Each of the last tastes ties a few items closely, and leaves the rest alone.
        ties = rarely_large(standard_normals("ties", len(shares), min(self.ties, len(shares) // 2)), strength)
        loadings = torch.cat([free, by_feature, ties], 1)

        # As far as items compete for room, a taste cannot raise them all.
        dispersion = number_or_site("dispersion", self.dispersion_prior)
        crowding = (1 - dispersion**2).clamp(min=0)
        loadings = loadings - crowding * (variance @ loadings) / variance.sum()
        return {"loadings": loadings, "dispersion": dispersion, "crowding": crowding}

    def sample_groups(self, size: int) -> Groups:
        """People come in groups, each with its own share of the population and its own typical tastes."""
        shares = standard_normals("group_sizes", self.groups).softmax(0)
        centres = standard_normals("group_tastes", self.groups, min(size, self.factors))
        return Groups(shares, centres, number_or_site("separation", self.separation_prior), size)

    def chance(self, score: Tensor) -> Tensor:
        """The probability of having an item: the probit link."""
        return torch.special.ndtr(score)

    def model(self, data: Aggregates) -> None:
        shares, _, records, weights = view(data)
        drawn = self.sample_globals(data)
        loadings, size = drawn["loadings"], drawn["loadings"].shape[1]
        groups = self.sample_groups(size)
        if not len(records):
            return
        thresholds = groups.thresholds(shares, loadings, self.sample_taste, self.chance)
        with pyro.plate("records", len(records)) as rows, poutine.scale(scale=weights[rows]):
            with groups:
                taste = self.sample_taste(size)
            chances = self.chance(thresholds + taste @ loadings.T)
            chances = towards_size(chances, shares.sum(), drawn["crowding"])
            pyro.sample("has", Basket(chances, drawn["crowding"]), obs=records[rows])

    def validate(self) -> None:
        super().validate()
        require_count("ties", self.ties)
        require_count("groups", self.groups)
        require_prior("general_prior", self.general_prior, number=True)
        require_prior("separation_prior", self.separation_prior, constraints.half_open_interval(0, 1), number=True)
        for name in ("strength_prior", "similarity_prior", "dispersion_prior"):
            require_prior(name, getattr(self, name), constraints.nonnegative, number=True)
