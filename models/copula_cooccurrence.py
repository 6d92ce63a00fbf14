"""One joint distribution over all items: a Gaussian copula of hidden tastes, with the totals as its margins."""

import math
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor
from torch.distributions import constraints

from cobayes.data import Aggregates
from cobayes.models.core.distributions import number_or_site, require_prior
from cobayes.models.families.crowd import ItemModel, thresholds
from cobayes.models.families.mixture import ClassMixture
from cobayes.models.families.taste_model import standard_normals, typical_tastes, view

_FEW_ITEMS = 20
_TYPICAL_PEOPLE = 256


class CopulaCooccurrence(ItemModel):
    """A person has an item when their tastes for it, plus chance, pass a threshold that its total sets.

    Parameters
    ----------
    general_prior : float or Distribution
        The loading that all items share: some people have more of everything.
    strength_prior : float or Distribution
        The size of each free taste's loadings.
    similarity_prior : float or Distribution
        How strongly items with similar features go together.
    dispersion_prior : float or Distribution
        The spread of basket sizes, as a ratio to that of independent items. Below 1, items compete for room.
    taste_prior : Distribution
    factors : int
        The number of free tastes.
    misfit : float
        The allowance in intervals for dependence that the tastes miss; see `misfit_variance`.

    Examples
    --------
    >>> CopulaCooccurrence(factors=4, similarity_prior=dist.HalfNormal(1.0)).factors
    4
    """

    general_prior: Any = dist.Normal(0.0, 0.35)
    strength_prior: Any = dist.LogNormal(math.log(0.6), 0.7)
    similarity_prior: Any = dist.LogNormal(math.log(0.5), 0.5)
    dispersion_prior: Any = dist.LogNormal(0.3, 0.5)

    def sample_globals(self, data: Aggregates) -> dict[str, Tensor]:
        shares, features, _, _ = view(data)
        popularity = torch.special.ndtri(shares.clamp(1e-6, 1 - 1e-6))
        popularity = (popularity - popularity.mean()) / popularity.std().clamp(min=0.1)
        traits = torch.cat([popularity.unsqueeze(1) / 2, features], 1)

        # Free tastes, ever weaker. An item's loading is what its traits predict, plus a part of its own.
        with pyro.plate("factors", self.factors):
            strength = number_or_site("strength", self.strength_prior) / torch.arange(1, self.factors + 1).sqrt()
        predicted = traits @ standard_normals("trait_weights", traits.shape[1], self.factors)
        own = standard_normals("own_loadings", len(shares), self.factors)
        own_share = pyro.sample("own_share", dist.LogNormal(shares.new_zeros(()), 0.5))
        free = strength * (predicted + own_share * own)
        # The first of them is also a general appetite, and there is one more taste for each feature.
        free = free + number_or_site("general", self.general_prior) * (torch.arange(self.factors) == 0)
        similarity = number_or_site("similarity", self.similarity_prior)
        loadings = torch.cat([free, similarity * features], 1)

        # Where baskets vary less than chance, items compete for room, and a taste cannot raise them all.
        dispersion = number_or_site("dispersion", self.dispersion_prior)
        crowding, sway = (1 - dispersion.detach() ** 2).clamp(min=0), shares * (1 - shares) + 1e-12
        return {
            "loadings": loadings - crowding * (sway @ loadings) / sway.sum(),
            "dispersion": dispersion,
            "crowding": crowding,
        }

    def chance(self, score: Tensor) -> Tensor:
        """The probability of having an item: the probit link."""
        return torch.special.ndtr(score)

    def model(self, data: Aggregates) -> None:
        shares, _, records, weights = view(data)
        drawn = self.sample_globals(data)
        if not len(records):
            return
        loadings, few = drawn["loadings"], len(shares) <= _FEW_ITEMS
        # Few items say little about a person's tastes, which are then better summed out over typical people.
        typical = typical_tastes(self, _TYPICAL_PEOPLE, loadings.shape[1]) if few else None
        with pyro.plate("records", len(records)) as rows, poutine.scale(scale=weights[rows]):
            records, known = records[rows], ~records[rows].isnan()
            taste = self.sample_taste(loadings.shape[1]) if typical is None else typical
            chance = self.chance(thresholds(shares, loadings) + taste @ loadings.T)
            luck = (chance * (1 - chance)).sum(1) + 0.1
            if few:
                pyro.sample(
                    "has",
                    ClassMixture(torch.stack([1 - chance, chance], -1).flatten(1), [2] * len(shares)),
                    obs=records,
                )
            else:
                pyro.sample("has", dist.Bernoulli(chance).mask(known).to_event(1), obs=records.nan_to_num())

            # Basket sizes tell the dispersion. As far as they are fixed, a record is scored given its size.
            variance = drawn["dispersion"] ** 2 * (known * shares * (1 - shares)).sum(1) + 0.02
            pyro.sample("basket_size", dist.Normal((known * shares).sum(1), variance.sqrt()), obs=records.nansum(1))
            pyro.factor(
                "given_size", -drawn["crowding"] * known.all(1) * (luck.rsqrt().mean() if few else luck.rsqrt()).log()
            )

    def validate(self) -> None:
        super().validate()
        require_prior("general_prior", self.general_prior, number=True)
        for name in ("strength_prior", "similarity_prior", "dispersion_prior"):
            require_prior(name, getattr(self, name), constraints.nonnegative, number=True)
