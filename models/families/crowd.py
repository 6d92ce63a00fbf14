"""The copula's population as a crowd of typical people, each with a chance of having each item.

Items are independent for one person, so any question about the population is an average of products over the crowd.
"""

from collections.abc import Mapping
from typing import Any

import pandas as pd
import torch
from torch import Tensor
from torch.special import ndtri

from cobayes.data import Aggregates
from cobayes.data.core.errors import require_memory
from cobayes.models.core.isolation import isolated
from cobayes.models.core.simulation import Simulation
from cobayes.models.families.mixture import ClassMixture
from cobayes.models.families.taste_model import (
    TasteModel,
    globals_at,
    people_at,
    typical_tastes,
    view,
    with_blank_records,
)

_EDGE = 1e-7


def thresholds(shares: Tensor, loadings: Tensor) -> Tensor:
    """The scores at which normal tastes and a probit link give each item its share."""
    return ndtri(shares.clamp(1e-12, 1 - 1e-12)) * (1 + loadings.square().sum(-1)).sqrt()


class ItemModel(TasteModel):
    """A joint distribution of which items a person has."""

    observed = "has"

    def simulate(
        self, like: Aggregates, *, records: int | None = None, given: Mapping[str, Any] | None = None, seed: int = 0
    ) -> Simulation[Aggregates]:
        """Draw a population of the size, shares and features of ``like``; ``truth["everyone"]`` holds all of it."""
        people = int(like.population)
        require_memory(24.0 * people * len(like.items), f"A population of {people:,}", "Simulate a smaller one")
        with isolated(seed), torch.no_grad():
            model = self.fresh()
            sites, truth = model._prior_draw(like, given)
            chances = replayed_crowd(model, with_blank_records(like, 4096), sites, view(like).shares)
            has = torch.bernoulli(chances[torch.randint(len(chances), (people,))])
        everyone = pd.DataFrame(has.numpy().astype("int8"), columns=like.items)
        size = len(like.records) if records is None else records
        sample = Aggregates.from_population(everyone, size, like.features, seed=seed)
        return Simulation(sample, truth | {"everyone": everyone})


def _chances(model: TasteModel, blank: Aggregates, sites: Mapping[str, Tensor]) -> Tensor:
    parts: list[Tensor] = []
    while sum(map(len, parts)) < len(blank.records):
        has = people_at(model, blank, sites)
        parts.append(has.chances[:, 1::2] if isinstance(has, ClassMixture) else has.mean)
    return torch.cat(parts)[: len(blank.records)]


def replayed_crowd(model: TasteModel, blank: Aggregates, sites: Mapping[str, Tensor], shares: Tensor) -> Tensor:
    """The program's chances for each blank record and item, in float32, moved until each item has its share."""
    dispersion = float(globals_at(model, blank, sites).get("dispersion", 1.0))
    scores = ndtri(_chances(model, blank, sites).clamp(1e-300, 1 - 1e-16)).float()
    return _meeting_totals(scores, torch.special.ndtr, (1 + scores.var(0)).sqrt(), dispersion, shares)


def crowd(model: Any, drawn: Mapping[str, Tensor], shares: Tensor, people: int) -> Tensor:
    """The same from the model's tastes, loadings and link alone, as fits of format 1 predict."""
    loadings = drawn["loadings"]
    scores = typical_tastes(model, people, loadings.shape[1]).float() @ loadings.T.float()
    scores += thresholds(shares, loadings).float()
    return _meeting_totals(
        scores, model.chance, (1 + loadings.square().sum(1)).sqrt().float(), float(drawn["dispersion"]), shares
    )


def _meeting_totals(scores: Tensor, link: Any, reach: Tensor, dispersion: float, shares: Tensor) -> Tensor:
    target = ndtri(shares.clamp(_EDGE, 1 - _EDGE)).float()

    def shortfall(chances: Tensor) -> Tensor:
        return target - ndtri(chances.mean(0).clamp(_EDGE, 1 - _EDGE))

    if dispersion < 1:
        # Baskets vary less than chance. Part of each person's luck is then drawn too, and their scores are moved
        # together until they expect the mean basket: they take their favourites. The luck left sets the spread.
        luck, size = max(dispersion**2, 0.04), float(shares.sum())
        scores += (1 - luck**2) ** 0.5 * torch.randn_like(scores)
        for step in range(6 if luck > 0.4 else 14):
            width = max(luck, 0.5 * 0.75**step)  # sharpened by stages, or most people would have no slope to follow
            chances = link(scores / width)
            slope = 1.8 * (chances * (1 - chances)).sum(1, keepdim=True) + 1e-6
            scores += width * ((size - chances.sum(1, keepdim=True)) / slope).clamp(-2, 2)
            scores += 0.8 * shortfall(link(scores / width))
        scores /= luck
    else:
        chances = link(scores)
        for _ in range(8):
            missed = shortfall(chances)
            if float((missed * shares * (1 - shares)).abs().sum()) < 0.005 * float((shares * (1 - shares)).sum()):
                return _with_means(chances, shares)
            scores += missed * reach
            chances = link(scores)
    return _with_means(link(scores), shares)


def _with_means(chances: Tensor, shares: Tensor) -> Tensor:
    """Close the last small gap exactly, by scaling each item's chances towards 0 or towards 1."""
    mean = chances.mean(0).double()
    # A rare item is scaled up rather than lifted for everyone, as long as no chance passes 1.
    scaled = (mean >= shares) | (chances.amax(0) * shares < mean)
    slope = torch.where(scaled, shares / mean.clamp(min=1e-300), (1 - shares) / (1 - mean).clamp(min=1e-300))
    return torch.addcmul(torch.where(scaled, 0.0, 1 - slope).float(), chances, slope.float()).clamp_(0, 1)
