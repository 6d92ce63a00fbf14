"""The copula's population as a crowd of typical people, each with a chance of having each item.

Items are independent for one person, so any question about the population is an average of products over the crowd.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.special import ndtri

from cobayes.models.families.taste_model import typical_tastes

_EDGE = 1e-7


def thresholds(shares: Tensor, loadings: Tensor) -> Tensor:
    """The scores at which normal tastes and a probit link give each item its share."""
    return ndtri(shares.clamp(1e-12, 1 - 1e-12)) * (1 + loadings.square().sum(-1)).sqrt()


def crowd(model: Any, drawn: Mapping[str, Tensor], shares: Tensor, people: int) -> Tensor:
    """Chances of shape (people, items), in float32, whose mean for each item is its share under any link or tastes."""
    loadings, dispersion = drawn["loadings"], float(drawn["dispersion"])
    scores = typical_tastes(model, people, loadings.shape[1]).float() @ loadings.T.float()
    scores += thresholds(shares, loadings).float()
    target, reach = ndtri(shares.clamp(_EDGE, 1 - _EDGE)).float(), (1 + loadings.square().sum(1)).sqrt().float()

    def shortfall(chances: Tensor) -> Tensor:
        return target - ndtri(chances.mean(0).clamp(_EDGE, 1 - _EDGE))

    if dispersion < 1:
        # Baskets vary less than chance. Part of each person's luck is then drawn too, and their scores are moved
        # together until they expect the mean basket: they take their favourites. The luck left sets the spread.
        luck, size = max(dispersion**2, 0.04), float(shares.sum())
        scores += (1 - luck**2) ** 0.5 * torch.randn_like(scores)
        for step in range(6 if luck > 0.4 else 14):
            width = max(luck, 0.5 * 0.75**step)  # sharpened by stages, or most people would have no slope to follow
            chances = model.chance(scores / width)
            slope = 1.8 * (chances * (1 - chances)).sum(1, keepdim=True) + 1e-6
            scores += width * ((size - chances.sum(1, keepdim=True)) / slope).clamp(-2, 2)
            scores += 0.8 * shortfall(model.chance(scores / width))
        scores /= luck
    else:
        chances = model.chance(scores)
        for _ in range(8):
            missed = shortfall(chances)
            if float((missed * shares * (1 - shares)).abs().sum()) < 0.005 * float((shares * (1 - shares)).sum()):
                return _with_means(chances, shares)
            scores += missed * reach
            chances = model.chance(scores)
    return _with_means(model.chance(scores), shares)


def _with_means(chances: Tensor, shares: Tensor) -> Tensor:
    """Close the last small gap exactly, by scaling each item's chances towards 0 or towards 1."""
    mean = chances.mean(0).double()
    # A rare item is scaled up rather than lifted for everyone, as long as no chance passes 1.
    scaled = (mean >= shares) | (chances.amax(0) * shares < mean)
    slope = torch.where(scaled, shares / mean.clamp(min=1e-300), (1 - shares) / (1 - mean).clamp(min=1e-300))
    return torch.addcmul(torch.where(scaled, 0.0, 1 - slope).float(), chances, slope.float()).clamp_(0, 1)
