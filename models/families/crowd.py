"""The copula's population as a crowd of typical people, each with a chance of having each item.

Items are independent for one person, so any question about the population is an average of products over the crowd.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import stats
from torch import Tensor
from torch.special import ndtri

from cobayes.data import Aggregates
from cobayes.data.core.errors import require_memory
from cobayes.models.core.distributions import tensor
from cobayes.models.core.isolation import isolated
from cobayes.models.core.simulation import Simulation
from cobayes.models.families.baskets import full_baskets
from cobayes.models.families.taste_model import (
    TasteModel,
    people_at,
    with_blank_records,
)
from cobayes.models.families.ties import start_tied

_EDGE = 1e-7


class ItemModel(TasteModel):
    """A joint distribution of which items a person has."""

    observed = "has"

    def _adjust_start(self, values: dict[str, Tensor], data: Aggregates) -> None:
        if not len(data.records):
            return
        records = data.records.to_numpy(dtype=float)
        known, shares = ~np.isnan(records), data.shares
        if data.outside:
            shares = (np.nansum(records, axis=0) + shares) / (known.sum(axis=0) + 1)
        if "outside_shifts" in values:
            here = (data.totals.to_numpy() + 0.5) / (data.population + 1)
            values["outside_shifts"] = ndtri(tensor(shares.clip(1e-6, 1 - 1e-6))) - ndtri(tensor(here))
            centre, spread = values["outside_shifts"].median(), values["outside_shifts"].std()
            values |= {
                name: own
                for name, own in (("outside_level", centre), ("distance", 0.7 * spread + 0.01))
                if name in values
            }
        strength = values.get("strength", getattr(self, "strength_prior", None))
        if {"ties", "taste"} <= values.keys() and isinstance(strength, Tensor | float) and tensor(strength).mean() > 0:
            start_tied(values, records, shares, float(tensor(strength).mean()))
        # From the spread of basket sizes. Above 1 the dispersion has no gradient, and free tastes would stand in
        # for a general one that started too weak.
        by_chance, spread = (
            (known @ (shares * (1 - shares))).sum(),
            np.square(np.nansum(records - shares, axis=1)).sum(),
        )
        if "dispersion" in values and spread < by_chance:
            values["dispersion"] = torch.full_like(values["dispersion"], math.sqrt(spread / by_chance + 0.02))
        if "general" in values and spread > by_chance:
            correlation = min(
                0.5, (spread - by_chance) / np.square(known @ stats.norm.pdf(stats.norm.ppf(shares))).sum()
            )
            values["general"] = torch.full_like(values["general"], math.sqrt(correlation))

    def simulate(
        self, like: Aggregates, *, records: int | None = None, given: Mapping[str, Any] | None = None, seed: int = 0
    ) -> Simulation[Aggregates]:
        """Draw a population of the size, shares and features of ``like``; ``truth["everyone"]`` holds all of it."""
        people, sizes = int(like.population), like.published.sizes.astype(int)
        require_memory(24.0 * people * len(like.items), f"A population of {people:,}", "Simulate a smaller one")
        size = len(like.records) if records is None else records
        with isolated(seed), torch.no_grad():
            model = self.fresh()
            sites, truth = model._prior_draw(like, given)
            everyone = model._people(like.replace(outside=False), sites, np.arange(len(sizes)).repeat(sizes))
            if like.outside:
                others = model._people(like, sites, torch.multinomial(tensor(sizes), max(1, size), True).numpy())
        name = None if like.segments is None else like.segments.name
        sample = Aggregates.from_population(
            everyone,
            others[:size] if like.outside else size,
            like.features,
            seed=seed,
            known=None if like.known is None else like.known.drop(columns="both"),
            segment=name,
        )
        return Simulation(sample, truth | {"everyone": everyone})

    def _people(self, like: Aggregates, sites: Mapping[str, Tensor], segments: np.ndarray) -> pd.DataFrame:
        """Records of people in these segments."""
        blank, parts = with_blank_records(like, min(len(segments), 4096)), []
        for start in range(0, len(segments), 4096):
            own = np.resize(segments[start : start + 4096], len(blank.records))
            blank = blank if like.segments is None else blank.replace(_record_segments=own)
            parts.append(people_at(self, blank, sites, balanced=False).sample().to(torch.int8))
        has = pd.DataFrame(torch.cat(parts)[: len(segments)].numpy(), columns=like.items)
        if like.segments is not None:
            has.insert(0, like.segments.name, like.segments.index[segments])
        return has


def replayed_crowd(model: TasteModel, blank: Aggregates, sites: Mapping[str, Tensor], shares: Tensor | None) -> Tensor:
    """The program's chances for blank records in float32, shape (segments, people, items), at any given ``shares``.

    Items are not independent for a person whose basket is full, so that basket is drawn, and stands as 0s and 1s.
    """
    has, crowds = people_at(model, blank, sites), []
    for at, own in enumerate(has.mean.unflatten(0, (-1, len(blank.published.sizes))).unbind(1)):
        scores, target = ndtri(own.clamp(1e-30, 1 - 1e-16)).float(), own.mean(0) if shares is None else shares[at]
        chances = meeting_totals(scores, torch.special.ndtr, (1 + scores.var(0)).sqrt(), target)
        if full := round(len(chances) * float(getattr(has, "crowding", 0))):
            rows = torch.randperm(len(chances))[:full]
            chances[rows] = full_baskets(chances[rows])
        crowds.append(with_means(chances, target) if full else chances)
    return torch.stack(crowds)


def meeting_totals(scores: Tensor, link: Any, reach: Tensor, shares: Tensor) -> Tensor:
    """The chances that scores give, once shifted to each item's share; ``reach`` is the shift for one probit."""
    target, chances = ndtri(shares.clamp(_EDGE, 1 - _EDGE)).float(), link(scores)
    for _ in range(8):
        missed = target - ndtri(chances.mean(0).clamp(_EDGE, 1 - _EDGE))
        if float((missed * shares * (1 - shares)).abs().sum()) < 0.005 * float((shares * (1 - shares)).sum()):
            break
        scores += missed * reach
        chances = link(scores)
    return with_means(chances, shares)


def weighted_sum(weights: Tensor, values: Tensor) -> Tensor:
    """Over the rows of float32 values, in float64 and a part at a time."""
    return torch.stack(
        [own @ part.double() for own, part in zip(weights.split(2048), values.split(2048), strict=True)]
    ).sum(0)


def with_means(chances: Tensor, shares: Tensor, weights: Tensor | None = None) -> Tensor:
    """Close the last small gap exactly, by scaling each item's chances towards 0 or towards 1."""
    mean = chances.mean(0).double() if weights is None else weighted_sum(weights, chances)
    # A rare item is scaled up rather than lifted for everyone, as long as no chance passes 1.
    scaled = (mean >= shares) | (chances.amax(0) * shares < mean)
    slope = torch.where(scaled, shares / mean.clamp(min=1e-300), (1 - shares) / (1 - mean).clamp(min=1e-300))
    return torch.addcmul(torch.where(scaled, 0.0, 1 - slope).float(), chances, slope.float()).clamp_(0, 1)
