"""Which items a person has, given their chance of each, when items may compete for room."""

import math
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import constraints

_EXACT_ITEMS = 12
_TINY = 1e-11
"""Added to a probability, of which the last digits are rounding, before its log is taken."""


class Basket(dist.TorchDistribution):
    """0/1 for each item, NaN where blank, with exactly the ``chances`` (..., items) whatever the ``crowding``.

    With probability 1 - crowding the items are independent. Otherwise the basket has the expected size m, rounded
    up or down at random, and is filled by the design of Sampford (1967). With n = floor(m), that multiplies the
    probability of independent items by (n + 1 - m) x the summed chances of the items left, at size n, and by
    (m - n) x the summed misses of the items taken, at size n + 1. The products sum to E[max(m - size, 0)].
    """

    arg_constraints: dict[str, Any] = {}
    support = constraints.dependent

    def __init__(self, chances: Tensor, crowding: Tensor | float = 0.0) -> None:
        self.chances, self.crowding = chances, crowding
        super().__init__(chances.shape[:-1], chances.shape[-1:], False)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "Basket":
        return Basket(self.chances.expand(*batch_shape, -1), self.crowding)

    @property
    def mean(self) -> Tensor:
        return self.chances

    def sample(self, sample_shape: Any = ()) -> Tensor:
        chances = self.chances.detach().expand(self.shape(sample_shape))
        has, crowded = torch.bernoulli(chances), torch.rand(chances.shape[:-1]) < self.crowding
        has[crowded] = full_baskets(chances[crowded])
        return has

    def log_prob(self, value: Tensor) -> Tensor:
        chances = torch.broadcast_tensors(self.chances, value)[0]
        has, lacks = (value == 1).to(chances), (value == 0).to(chances)
        independent = torch.addcmul(1 - has + _TINY, has - lacks, chances).log().sum(-1)

        mean, taken, size = chances.sum(-1), (has * chances).sum(-1), has.sum(-1)
        floor = mean.floor()
        left = (lacks * chances).sum(-1) if value.isnan().any() else mean - taken
        at_floor, above, below = _sizes_of_blanks(chances, value.isnan(), floor - size)
        weight = (floor + 1 - mean) * left * at_floor + (mean - floor) * (size - taken) * above + below
        ratio = (weight + _TINY) / (_sizes(chances, floor)[2] + _TINY)
        return independent + (1 + _TINY + self.crowding * (ratio - 1)).log()


def towards_size(chances: Tensor, size: Tensor, crowding: Tensor) -> Tensor:
    """Move each person's chances, in proportion to their variances, this part of the way to an expected size."""
    variances = chances * (1 - chances)
    step = (size - chances.sum(-1, keepdim=True)) / (variances.sum(-1, keepdim=True) + _TINY)
    return chances.addcmul(variances, crowding * step.clamp(-1, 1))


def _sizes(chances: Tensor, at: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """For independent items: P(size = at), P(size = at + 1), and the sum of (mean - size) P(size) up to ``at``."""
    mean, items = chances.sum(-1), chances.shape[-1]
    if items <= _EXACT_ITEMS:  # from the characteristic function, at an odd number of angles so that it is never 0
        sizes = torch.arange(items + 1).to(chances)
        count = items + 1 + items % 2
        angles, each = math.tau / count * sizes[1 : count // 2 + 1], chances.unsqueeze(-1)
        length = (((each - each.square()) * (2 * angles.cos() - 2)).log1p().sum(-2) / 2).exp()
        turn = torch.atan2(each * angles.sin(), 1 + each * (angles.cos() - 1)).sum(-2)
        waves = angles.unsqueeze(1) * sizes
        mass = (1 + 2 * (length * turn.cos()) @ waves.cos() + 2 * (length * turn.sin()) @ waves.sin()) / count
        gap = sizes - at.unsqueeze(-1)
        below = (mass * (mean.unsqueeze(-1) - sizes) * (gap <= 0)).sum(-1)
        return (mass * (gap == 0)).sum(-1), (mass * (gap == 1)).sum(-1), below.clamp(min=0)
    # The shifted binomial with the same three moments, for which de Moivre's formula gives the sum.
    spread = chances * (1 - chances)
    variance = spread.sum(-1) + _TINY
    chance = ((spread * chances).sum(-1) / variance).clamp(1e-5, 1 - 1e-5)
    wins, losses = variance / (1 - chance) + at - mean + 1, variance / chance - at + mean
    is_inside, wins, losses = (wins > 0) & (losses > 0), wins.clamp(min=1e-9), losses.clamp(min=1e-9)
    logs = (wins + losses).lgamma() - wins.lgamma() - losses.lgamma() + wins * chance.log() + losses * (-chance).log1p()
    below = logs.exp() * is_inside
    return below / (losses * chance), below / (wins * (1 - chance)), below


def _sizes_of_blanks(chances: Tensor, blank: Tensor, at: Tensor) -> list[Tensor]:
    """`_sizes` of each record's blank items."""
    found, counts = [(at == 0).to(chances), (at == -1).to(chances), torch.zeros_like(at)], blank.sum(-1)
    for rows in ((counts > 0) & (counts <= _EXACT_ITEMS), counts > _EXACT_ITEMS):
        if rows.any():
            order = blank.to(torch.int8).argsort(dim=-1, descending=True, stable=True)[..., : int(counts[rows].max())]
            own = (chances * blank).gather(-1, order.expand(*chances.shape[:-1], -1))
            found = [torch.where(rows, new, old) for new, old in zip(_sizes(own, at), found, strict=True)]
    return found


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
