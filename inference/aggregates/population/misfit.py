"""What a survey of many areas shows beyond the fitted classes: in all its records together, and area by area.

The region's people are a Dirichlet process around the classes. Its records hold what goes together between areas as
well as within them, so they are not mixed in as they are. The classes move by the ratio of pairs seen to expected.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from cobayes.data import Margins
from cobayes.data.core.counts.records import FEWEST
from cobayes.inference.aggregates.population.concentration import Concentration, Seen
from cobayes.inference.aggregates.population.distilling import each_moved
from cobayes.models.core.distributions import tensor
from cobayes.models.core.view import view
from cobayes.models.distributions.classes import mixture
from cobayes.models.distributions.places import TINY
from cobayes.models.distributions.residents import Residents

_WEIGHED_AREAS, _WEIGHING_DRAWS, _SWEEPS = 40, 4, 20
_FEWEST_DRAWS, _MOST_DRAWS, _AREAS = 8, 65, 12_000
"""The expected pairs are the mean of as many draws as have so many areas in all."""
_MOST_LEVELS = 200
"""Of more, the classes are moved to the pairs of those that most records have."""


def _some(draws: Sequence[Residents]) -> slice:
    """Those that give the expected pairs. The ratios are applied to their mean too, so that their noise cancels."""
    step = len(draws) // _MOST_DRAWS + 1
    return slice(0, step * max(_FEWEST_DRAWS, _AREAS // len(draws[0].places)), step)


class Misfit(NamedTuple):
    """Of the region's classes.

    Attributes
    ----------
    records, concentration : the records' effective number, and what the classes count for beside them.
    ratios : (levels, levels) by what the records multiply the share with both.
    rounded : the same, from steps of `FEWEST` records, and only where so many were seen or expected.
    """

    records: float
    concentration: float
    ratios: np.ndarray
    rounded: np.ndarray

    @classmethod
    def of(cls, data: Margins, draws: Sequence[Residents], prior: Concentration, odds: Any) -> Self:
        """From each draw's distribution of a record."""
        (_, records, weights, areas), places = view(data), draws[0].places
        if not len(records):
            return cls(0.0, prior.beside(0), *np.ones((2, 0, 0)))
        counts = torch.zeros(len(places)).index_add(0, areas[areas >= 0], weights[areas >= 0])
        counts = torch.cat([counts, weights[areas < 0].sum() * draws[0].kind_chances()])
        rows, columns, boths = counts.nonzero()[:, 0], torch.arange(sum(data.shape)), []
        for each in draws[_some(draws)]:
            own = each.panel(rows).in_classes(each.region, torch.arange(len(rows)))
            boths.append(mixture([replace(own, weights=own.weights * counts[rows, None])]).both(columns))
        is_unknown, indicators = draws[0].region.is_unknown(columns), draws[0].region.indicators(records)
        panels: list[Any] = [_Pairs(each, is_unknown) for each in boths[:_WEIGHING_DRAWS]]
        size = float(weights.sum())
        concentration = prior.given([Seen(indicators, weights, panels)], odds).beside(size)

        has, was_asked = indicators.nan_to_num(), (~indicators.isnan()).double()
        seen, asked = ((each.T * weights) @ each for each in (has, was_asked))
        expected = asked * torch.stack(boths).mean(0) + TINY
        is_supported = torch.maximum(has.T @ has, expected) >= FEWEST
        surpluses = seen - expected, FEWEST * ((seen - expected) / FEWEST).round() * is_supported
        is_common = has.sum(0).argsort(descending=True, stable=True).argsort() < _MOST_LEVELS
        share = asked / (asked + concentration + TINY) * is_unknown * is_common.outer(is_common)
        return cls(size, concentration, *((1 + share * (each / expected).clamp(min=-1)).numpy() for each in surpluses))

    @property
    def doubt(self) -> float:
        """The variance of a pair's share, for a unit of one person's."""
        return 1 / (self.concentration + self.records + 1)

    def mended(self, draws: Sequence[Residents]) -> list[Residents]:
        """With the region's classes moved. The draws come together as far as the records have weight."""
        if (self.ratios == 1).all():
            return list(draws)
        like, ratios = draws[0].region, tensor(self.ratios)
        columns = (ratios == 1).all(0).argsort(stable=True)[:_MOST_LEVELS].sort().values
        owners = torch.repeat_interleave(torch.tensor(like.constraints.shape))[columns]
        weights, chances = (
            torch.cat([getattr(each.region, name) for each in draws]) for name in ("weights", "chances")
        )
        classes = replace(like, weights=weights, chances=chances)
        both = classes.both(columns)
        both = both.lerp(both[_some(draws)].mean(0), self.records / (self.records + self.concentration))
        later = each_moved(classes, columns, _raked(both, ratios[columns][:, columns], owners), self.records)
        return [each.around(later[at : at + 1]) for at, each in enumerate(draws)]


class _Pairs(NamedTuple):
    """All that `Seen` asks of classes."""

    shares: Tensor
    unknown: Tensor

    def both(self, columns: Tensor) -> Tensor:
        return self.shares[columns][:, columns]

    def is_unknown(self, columns: Tensor) -> Tensor:
        return self.unknown[columns][:, columns]


def _raked(both: Tensor, ratios: Tensor, owners: Tensor) -> Tensor:
    """Every two variables' table times the ratios, with the margins that it had. ``owners`` are the variables."""
    by_variable, found = torch.nn.functional.one_hot(owners).to(both), both * ratios
    margins = both @ by_variable
    for _ in range(2 * _SWEEPS):
        found = (found * (margins / (found @ by_variable + TINY))[..., owners]).mT
    return (found + found.mT) / 2


def area_concentration(data: Margins, draws: Sequence[Residents], prior: Concentration, odds: Any) -> Concentration:
    """From the areas with the most respondents."""
    _, records, weights, areas = view(data)
    counts = torch.bincount(areas[areas >= 0], minlength=1)
    chosen = counts.argsort(descending=True, stable=True)[:_WEIGHED_AREAS]
    if not len(chosen := chosen[counts[chosen] > 1]):
        return prior
    some = draws[:: len(draws) // _WEIGHING_DRAWS + 1]
    panels = [each.panel(chosen).in_classes(each.region, torch.arange(len(chosen))) for each in some]
    seen = [
        Seen(draws[0].region.indicators(records[areas == area]), weights[areas == area], [each[at] for each in panels])
        for at, area in enumerate(chosen)
    ]
    return prior.given(seen, odds)
