"""Full baskets, in which items compete for room, by the design of Sampford (1967).

A full basket has the expected size m, rounded up or down at random, and gives each item exactly its chance. With
n = floor(m), its probability is that of independent items times (n + 1 - m) x the summed chances of the items left, at
size n, or times (m - n) x the summed misses of the items taken, at size n + 1. Those products sum to
E[max(m - size, 0)].
"""

import torch
from torch import Tensor

_TINY = 1e-11
"""Added to a probability, of which the last digits are rounding, before it divides."""


def full_to_independent(chances: Tensor, records: Tensor) -> Tensor:
    """The ratio of the two probabilities, for chances (..., classes, items): shape (..., records, classes)."""
    has, blank = (records == 1).to(chances), records.isnan().to(chances)
    variances = chances * (1 - chances)
    moments = [chances, variances, variances * chances]
    mean, variance, third = (each.sum(-1).unsqueeze(-2) for each in moments)
    floor, size, taken = mean.floor(), has.sum(-1, keepdim=True), has @ chances.mT
    if blank.any():
        blank_mean, blank_variance, blank_third = (blank @ each.mT for each in moments)
        at_floor, above, below = _sizes(blank_mean, blank_variance, blank_third, floor - size)
        left = mean - taken - blank_mean
    else:
        at_floor, above, below = size == floor, size == floor + 1, torch.zeros_like(taken)
        left = mean - taken
    weight = (floor + 1 - mean) * left * at_floor + (mean - floor) * (size - taken) * above + below
    return (weight + _TINY) / (_sizes(mean, variance, third, floor)[2] + _TINY)


def _sizes(mean: Tensor, variance: Tensor, third: Tensor, at: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For independent items: P(size = at), P(size = at + 1), and the sum of (mean - size) P(size) up to ``at``.

    They are those of the shifted binomial with the same three moments, for which de Moivre's formula gives the sum.
    """
    is_sure = variance < _TINY
    chance = (third / (variance + _TINY)).clamp(1e-5, 1 - 1e-5)
    wins = variance / (1 - chance) + at - mean + 1
    losses = variance / chance - at + mean

    def binomial(wins: Tensor, losses: Tensor) -> Tensor:
        is_inside = (wins > -1) & (losses > -1)
        wins, losses = wins.clamp(min=1e-9 - 1), losses.clamp(min=1e-9 - 1)
        ways = (wins + losses + 1).clamp(min=1e-9).lgamma() - (wins + 1).lgamma() - (losses + 1).lgamma()
        return (ways + wins * chance.log() + losses * (-chance).log1p()).clamp(max=0).exp() * is_inside

    at_size = torch.where(is_sure, (at - mean).abs() < 0.5, binomial(wins - 1, losses))
    above = torch.where(is_sure, (at + 1 - mean).abs() < 0.5, binomial(wins, losses - 1))
    return at_size, above, at_size * losses.clamp(min=0) * chance * ~is_sure


def towards_size(chances: Tensor, size: Tensor, crowding: Tensor) -> Tensor:
    """Move each class's chances, in proportion to their variances, this part of the way to an expected size."""
    variances = chances * (1 - chances)
    step = (size - chances.sum(-1, keepdim=True)) / (variances.sum(-1, keepdim=True) + _TINY)
    return chances.addcmul(variances, crowding * step.clamp(-1, 1))


def full_baskets(chances: Tensor) -> Tensor:
    """Draws of Sampford's design for rows of chances.

    One item is marked in proportion to its variance, and the others are drawn until they number the floor of the
    expected size. The marked one is then taken with the chance that is left over.
    """
    has, mean = chances.round(), chances.sum(-1)
    waiting = ((chances * (1 - chances)).sum(-1) > 1e-3).nonzero()[:, 0]
    while len(waiting):
        tries = waiting.repeat(max(1, 2**13 // (len(waiting) * chances.shape[-1])))
        own = chances[tries]
        marked = torch.multinomial(own * (1 - own), 1)
        drawn = torch.bernoulli(own).scatter_(1, marked, 0.0)
        fits = drawn.sum(-1) == mean[tries].floor()
        drawn.scatter_(1, marked, torch.bernoulli(mean[tries].frac()).unsqueeze(1))
        first = torch.full((len(chances),), len(tries)).scatter_reduce_(0, tries[fits], fits.nonzero()[:, 0], "amin")
        has[first < len(tries)] = drawn[first[first < len(tries)]]
        waiting = waiting[first[waiting] == len(tries)]
    return has
