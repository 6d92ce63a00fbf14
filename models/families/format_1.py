"""The copula and the crosstab that files of format 1 were fitted with. They give those fits' answers, and fit nothing.

Each random draw here keeps its place, since the answers are averages over them.
"""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.special import ndtri

from cobayes.data import InputError, Margins
from cobayes.data.core.constraints import Group
from cobayes.models.core.distributions import number_or_site, tensor
from cobayes.models.families.crowd import meeting_totals, with_means
from cobayes.models.families.tables import ClassTables, variable_of_level
from cobayes.models.families.taste_model import standard_normals, typical_tastes, view

_ROUNDS = 20_000
_TOLERANCE = 1e-11
_FLOOR = 1e-4
"""The share of each class that ignores its tastes, so that every open cell can be reached and raking converges."""


def copula_globals(self: Any, data: Any) -> dict[str, Tensor]:
    """Its ``sample_globals``."""
    shares, features, _, _ = view(data)
    popularity = ndtri(shares.clamp(1e-6, 1 - 1e-6))
    popularity = (popularity - popularity.mean()) / popularity.std().clamp(min=0.1)
    traits = torch.cat([popularity.unsqueeze(1) / 2, features], 1)
    with pyro.plate("factors", self.factors):
        strength = number_or_site("strength", self.strength_prior) / torch.arange(1, self.factors + 1).sqrt()
    predicted = traits @ standard_normals("trait_weights", traits.shape[1], self.factors)
    own = standard_normals("own_loadings", len(shares), self.factors)
    free = strength * (predicted + pyro.sample("own_share", dist.LogNormal(shares.new_zeros(()), 0.5)) * own)
    free = free + number_or_site("general", self.general_prior) * (torch.arange(self.factors) == 0)
    loadings = torch.cat([free, number_or_site("similarity", self.similarity_prior) * features], 1)
    dispersion = number_or_site("dispersion", self.dispersion_prior)
    crowding, variance = (1 - dispersion**2).clamp(min=0), shares * (1 - shares) + 1e-12
    loadings = loadings - crowding * (variance @ loadings) / variance.sum()
    return {"loadings": loadings, "dispersion": dispersion, "crowding": crowding}


def crosstab_globals(self: Any, data: Any) -> dict[str, Tensor]:
    """Its ``sample_globals``."""
    shares, features, _, _ = view(data)
    with pyro.plate("factors", self.factors):
        strength = number_or_site("strength", self.strength_prior) / torch.arange(1, self.factors + 1).sqrt()
        with pyro.plate("variables", len(data.shape)):
            following = number_or_site("following", self.variable_prior).expand(len(data.shape), self.factors)
    loadings = standard_normals("own_loadings", len(shares), self.factors)
    if features.shape[1]:
        loadings = (loadings + features @ standard_normals("feature_weights", features.shape[1], self.factors)) / 2**0.5
    return {"loadings": strength * following[variable_of_level(data)] * loadings}


def crosstab_appeal(self: Any, taste: Tensor, loadings: Tensor) -> Tensor:
    """Its ``appeal``."""
    return (taste @ loadings.T).clamp(-60, 60).exp()


def thresholds(shares: Tensor, loadings: Tensor) -> Tensor:
    """The scores at which normal tastes and a probit link give each item its share."""
    return ndtri(shares.clamp(1e-12, 1 - 1e-12)) * (1 + loadings.square().sum(-1)).sqrt()


def crowd(model: Any, drawn: Mapping[str, Tensor], shares: Tensor, people: int) -> Tensor:
    """Chances, shape (people, items), from the model's tastes, loadings and link."""
    loadings, dispersion, link = drawn["loadings"], float(drawn["dispersion"]), model.chance
    scores = typical_tastes(model, people, loadings.shape[1]).float() @ loadings.T.float()
    scores += thresholds(shares, loadings).float()
    if dispersion >= 1:
        return meeting_totals(scores, link, (1 + loadings.square().sum(1)).sqrt().float(), shares)
    # Part of each person's luck is drawn too, and their scores are moved together until they expect the mean basket.
    luck, size, target = max(dispersion**2, 0.04), float(shares.sum()), ndtri(shares.clamp(1e-7, 1 - 1e-7)).float()
    scores += (1 - luck**2) ** 0.5 * torch.randn_like(scores)
    for step in range(6 if luck > 0.4 else 14):
        width = max(luck, 0.5 * 0.75**step)
        chances = link(scores / width)
        slope = 1.8 * (chances * (1 - chances)).sum(1, keepdim=True) + 1e-6
        scores += width * ((size - chances.sum(1, keepdim=True)) / slope).clamp(-2, 2)
        scores += 0.8 * (target - ndtri(link(scores / width).mean(0).clamp(1e-7, 1 - 1e-7)))
    return with_means(link(scores / luck), shares)


class Classes(ClassTables):
    """Classes of equal weight with this ``appeal`` (draws, classes, levels), raked to the margins."""

    def __init__(self, data: Margins, groups: Sequence[Group], appeal: Tensor) -> None:
        self.groups, size = groups, appeal.shape[1]
        levels = []
        for axis, chances in enumerate(appeal.split(data.shape, -1)):
            # Classes of equal weight first meet the margin by themselves, so that raking hardly moves the weights.
            target = factor = tensor(data.known[(axis,)] / data.population).clamp(min=1e-12)
            for _ in range(12):
                factor = target / (chances / (chances * factor).sum(-1, keepdim=True)).mean(1, keepdim=True)
            levels.append(torch.lerp(torch.nn.functional.normalize(chances * factor, 1, -1, 1e-300), target, _FLOOR))
        self.weights, self.tables = torch.full(appeal.shape[:2], 1 / size), []
        for group in groups:
            table = reduce(
                lambda left, right: (left.unsqueeze(-1) * right.unsqueeze(-2)).flatten(2),
                [levels[axis] for axis in group.axes],
            )
            table = table * tensor(group.allowed.ravel() | (not group.allowed.any()))
            self.tables.append((table / table.sum(-1, keepdim=True)).unflatten(2, group.allowed.shape))
        if all(group.allowed.any() for group in groups):
            self._rake()

    def _rake(self) -> None:
        flat = [table.flatten(2) for table in self.tables]
        tilts = [torch.ones(len(self.weights), table.shape[2]) for table in flat]
        totals = [torch.ones_like(self.weights) for _ in flat]
        targets = [
            [
                (tensor(table / table.sum()), tuple(1 + at for at, axis in enumerate(group.axes) if axis not in key))
                for key, table in group.margins.items()
            ]
            for group in self.groups
        ]
        for _ in range(_ROUNDS):
            worst = 0.0
            for at, group in enumerate(self.groups):
                rest = self.weights / totals[at]
                base = (rest.unsqueeze(1) @ flat[at]).reshape(-1, *group.allowed.shape)
                tilt = tilts[at].reshape(base.shape)
                for target, others in targets[at]:
                    margin = (base * tilt).sum(others, keepdim=True) if others else base * tilt
                    target = target.reshape(margin.shape[1:])
                    worst = max(worst, float((margin - target).abs().max()))
                    tilt = tilt * target / margin.clamp(min=1e-300)
                tilts[at] = tilt.flatten(1)
                totals[at] = (flat[at] @ tilts[at].unsqueeze(-1))[..., 0].clamp(min=1e-300)
                self.weights = rest * totals[at]
            if worst < _TOLERANCE:
                break
        if not worst < 1e-7:
            raise InputError(
                f"Raking missed a margin by {worst:.2g} of the population. Check the joint tables and impossible cells."
            )
        parts = zip(flat, tilts, totals, self.tables, strict=True)
        self.tables = [
            (table * tilt.unsqueeze(1) / total.unsqueeze(-1)).reshape(old.shape) for table, tilt, total, old in parts
        ]
