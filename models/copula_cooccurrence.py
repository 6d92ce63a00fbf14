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
from cobayes.models.families.overlaps import Known
from cobayes.models.families.segments import Population, Segments, plus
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
    tolerance_prior : float or Distribution
        With known overlaps: how far a pair's log odds ratio may be from what the tastes explain.
    contrast_prior : float or Distribution
        With segments: how much their loadings differ.
    distance_prior, departure_prior : float or Distribution
        With outside records: how far those people's shares are from the population's, and how far their loadings.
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
    tolerance_prior: Any = 0.07
    contrast_prior: Any = dist.LogNormal(math.log(0.45), 0.4)
    distance_prior: Any = dist.LogNormal(math.log(0.2), 0.7)
    departure_prior: Any = dist.LogNormal(0.0, 0.5)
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

    def sample_shares(self, segments: Segments) -> Tensor:
        """Each segment's share with each item. An uncertain total lies somewhere within what was published."""
        if not segments.uncertain:
            return segments.shares
        return segments.shares_at(standard_normals("totals", segments.uncertain))

    def sample_segments(self, segments: Segments, loadings: Tensor) -> Tensor:
        """Each segment's loadings. The more their totals differ, the more may what goes together within them."""
        if len(segments) == 1:
            return loadings.unsqueeze(0)
        contrast = number_or_site("contrast", self.contrast_prior) * (0.2 + segments.apart**2)
        contrast = contrast * spread_around_1("segment_contrasts", 1.0, len(segments), 1, 1)
        own = standard_normals("segment_loadings", len(segments), len(loadings), min(self.factors, 2))
        general = standard_normals("segment_generals", len(segments), 1, 1) + spread_around_1("general_within", 1.2) / 3
        return plus(loadings, contrast * plus(own, general))

    def sample_outsiders(self, segments: Segments, here: Population) -> tuple[Population, Population]:
        """The population, and the people whom outside records are of. Those have each item's probit shifted."""
        level = pyro.sample("outside_level", dist.Normal(tensor(0.0), 0.5))
        distance, (_, items, size) = number_or_site("distance", self.distance_prior), here.loadings.shape
        shifts = pyro.sample("outside_shifts", dist.StudentT(tensor(4.0), level, distance).expand([items]).to_event(1))
        apart, width = (shifts.square().mean() + 0.001).sqrt(), (1 + here.loadings.square().sum(-1, True)).sqrt()

        # The further apart the shares, the more the population's tastes may be mixed, turned up or down, and added to.
        departure = apart * number_or_site("departure", self.departure_prior)
        mixed = here.loadings @ standard_normals("mixing", size, self.factors) * 1.2 / self.factors**0.5
        added = width * standard_normals("drift", items, min(self.factors, 3)) * 0.15
        loadings = plus(here.loadings, departure * plus(mixed, added))
        loadings = loadings * (departure * standard_normals("volume") / 2).exp()

        # Picking people for having more of everything hides that taste, and makes items seem to compete. Shifts of
        # both signs can instead mean that the population is the picked part. Each side gets a taste along the shifts.
        hidden, gained = pyro.sample("picked", dist.Uniform(tensor([0.0, 0.0]), tensor([1.4, 0.7])).to_event(1))
        heavier, along = shifts.mean() / apart, width * shifts.unsqueeze(1)
        hidden = hidden * heavier * (along + 0.4 * departure * width * standard_normals("hidden_loadings", items, 1))
        return (
            Population(
                here.shares, torch.cat([loadings, hidden], -1), here.crowding / (1 + (shifts.mean() / 0.07) ** 4)
            ),
            Population(
                segments.shifted(here.shares, shifts),
                torch.cat([here.loadings, gained * (1 - heavier**2) * along], -1),
                here.crowding,
            ),
        )

    def model(self, data: Aggregates) -> None:
        (_, _, records, weights), segments, drawn = view(data), Segments.of(data), self.sample_globals(data)
        shares, loadings = self.sample_shares(segments), self.sample_segments(segments, drawn["loadings"])
        here = there = Population(shares, loadings, drawn["crowding"])
        if data.has_outsiders:
            here, there = self.sample_outsiders(segments, here)
        groups = self.sample_groups(size := here.loadings.shape[-1])

        if data.known is not None:
            known, thresholds = Known.of(data), groups.thresholds(shares, here.loadings, self.sample_taste, self.chance)
            products = groups.overlaps(known.a, known.b, thresholds, here.loadings, self.sample_taste, self.chance)
            tolerance = number_or_site("tolerance", self.tolerance_prior)
            pyro.sample("known", known.distribution(products, shares, here.crowding, tolerance), obs=known.both)
        if not len(records):
            return

        shares, loadings, crowding = there if data.outside else here
        if data.outside or data.known is None:
            thresholds = groups.thresholds(shares, loadings, self.sample_taste, self.chance)
        with pyro.plate("records", len(records)) as rows, poutine.scale(scale=weights[rows]):
            with groups:
                taste = self.sample_taste(size)
            chances = self.chance(segments.pick(thresholds, rows) + segments.scores(taste, loadings, rows))
            chances = towards_size(chances, segments.pick(shares.sum(1, keepdim=True), rows), crowding)
            pyro.sample("has", segments.summed_out(Basket(chances, crowding), rows), obs=records[rows])

    def validate(self) -> None:
        super().validate()
        require_count("ties", self.ties)
        require_count("groups", self.groups)
        require_prior("general_prior", self.general_prior, number=True)
        require_prior("separation_prior", self.separation_prior, constraints.half_open_interval(0, 1), number=True)
        for name in ("strength", "similarity", "dispersion", "tolerance", "contrast", "departure"):
            require_prior(f"{name}_prior", getattr(self, f"{name}_prior"), constraints.nonnegative, number=True)
        require_prior("distance_prior", self.distance_prior, constraints.positive, number=True)
