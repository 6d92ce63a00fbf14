"""Tastes that cluster in groups of people, and the thresholds at which they give each item its share."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
from pyro import poutine
from pyro.poutine.messenger import Messenger
from torch import Tensor
from torch.nn.functional import pad
from torch.special import ndtr, ndtri

from cobayes.models.core.distributions import base_of, tensor
from cobayes.models.core.isolation import current_device, isolated
from cobayes.models.families.taste_model import balanced_draws

_PEOPLE_A_GROUP = 96
_NEWTON_STEPS = 3
_NODES = 6
_STEP = 1e-4
_EDGE = 1e-9
_fixed: dict[Any, Tensor] = {}


class Groups(Messenger):
    """Inside it, the site ``taste`` is a random group's centre, plus ``spread`` times a draw from its own prior.

    Standard normal ``centres`` are moved and scaled so that tastes keep their mean and, on average, their variance.
    They are for the first few of ``size`` tastes: groups that differed in all would be too far apart for a chain to
    move anyone between them.
    """

    def __init__(self, shares: Tensor, centres: Tensor, separation: Tensor, size: int) -> None:
        super().__init__()
        separation = separation * (len(shares) > 1)
        centres = (centres - shares @ centres) * ((separation + 1e-30) / (1 + 1e-9 - shares @ shares)).sqrt()
        self.shares, self.centres = shares, pad(centres, (0, size - centres.shape[1]))
        self.spread = (1 - separation * (torch.arange(size) < centres.shape[1])).sqrt()

    def _pyro_sample(self, site: Any) -> None:
        if site["name"] == "taste":
            site["fn"] = Grouped(site["fn"], self)

    def thresholds(
        self, shares: Tensor, loadings: Tensor, sample_taste: Callable[[int], Tensor], link: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """The t at which the population's mean of link(t + taste . loadings) is each of the ``shares`` (..., items).

        That mean has a closed form for normal tastes and the probit link. Otherwise it is taken over fixed people.
        """
        flat, loadings = shares.flatten(), loadings.flatten(0, -2)
        if (people := self._fixed_people(sample_taste, link)) is not None:
            return _solve(flat, people[0] @ loadings.T, people[1], link).view(shares.shape)
        width = (1 + loadings.square() @ self.spread.square()).sqrt()
        return (width * _solve(flat, self.centres @ loadings.T / width, self.shares, ndtr)).view(shares.shape)

    def overlaps(
        self,
        a: Tensor,
        b: Tensor,
        thresholds: Tensor,
        loadings: Tensor,
        sample_taste: Callable[[int], Tensor],
        link: Callable[[Tensor], Tensor],
    ) -> Tensor:
        """The population's mean product of the chances of the items at ``a`` and at ``b``: (segments, pairs)."""
        if (people := self._fixed_people(sample_taste, link)) is not None:
            chances = link(thresholds.unsqueeze(1) + people[0] @ loadings.mT)
            return people[1] @ (chances[..., a] * chances[..., b])
        width = (1 + loadings.square() @ self.spread.square()).sqrt()
        scores = (thresholds.unsqueeze(1) + self.centres @ loadings.mT) / width.unsqueeze(1)
        within = loadings * self.spread / width.unsqueeze(-1)
        correlations = (within[:, a] * within[:, b]).sum(-1).unsqueeze(1)
        return self.shares @ both_below(scores[..., a], scores[..., b], correlations)

    def _fixed_people(self, sample_taste: Callable[[int], Tensor], link: Callable[[Tensor], Tensor]) -> Any:
        """Tastes, and the share of the population that each stands for. None where the closed forms hold."""
        size, grid = len(self.spread), tensor(torch.linspace(-8, 8, 65))
        with poutine.block(), _Given(lambda _: grid.new_zeros(size)) as given:
            is_plain = sample_taste(size) is given.value and _is_standard_normal(given.prior)
        if is_plain and torch.equal(link(grid), ndtr(grid)):
            return None
        group = torch.arange(len(self.shares)).repeat_interleave(_PEOPLE_A_GROUP)
        with poutine.block(), _Given(lambda prior: self.centres[group] + self.spread * _fixed_draws(prior, len(group))):
            return sample_taste(size), self.shares[group] / _PEOPLE_A_GROUP


def both_below(first: Tensor, second: Tensor, correlation: Tensor) -> Tensor:
    """The standard bivariate normal's distribution function, by Sheppard's (1900) integral over the angle."""
    nodes, weights = (tensor(each) / 2 for each in np.polynomial.legendre.leggauss(_NODES))
    angle = correlation.asin()
    sines = (angle.unsqueeze(-1) * (nodes + 0.5)).sin()
    product, squares = (first * second).unsqueeze(-1), (first.square() + second.square()).unsqueeze(-1) / 2
    heights = ((product * sines - squares) / (1 - sines.square())).exp()
    return ndtr(first) * ndtr(second) + angle * (heights @ weights) / math.tau


class _Given(Messenger):
    """Gives the site ``taste`` a value from its prior, and any other site fixed draws for as many people."""

    def __init__(self, make: Callable[[Any], Tensor]) -> None:
        super().__init__()
        self._make = make
        self.prior: Any = None
        self.value: Any = None

    def _pyro_sample(self, site: Any) -> None:
        if site["name"] == "taste":
            self.prior = site["fn"]
            site["value"] = self.value = self._make(site["fn"])
        elif site["value"] is None:
            people = 1 if self.value is None or self.value.dim() < 2 else len(self.value)
            site["value"] = _fixed_draws(site["fn"], people)


def _is_standard_normal(prior: Any) -> bool:
    prior = base_of(prior)
    return type(prior) is dist.Normal and not prior.loc.any() and bool((prior.scale == 1).all())


def _fixed_draws(prior: Any, count: int) -> Tensor:
    """The same draws each time, so that the density is no random function."""
    marks = prior.log_prob(torch.linspace(-2, 2, 5).reshape(5, *[1] * len(prior.shape())).expand(5, *prior.shape()))
    key = repr(base_of(prior)), repr(marks.tolist()), count, marks.device
    if marks.requires_grad or key not in _fixed:
        with isolated(0, current_device()):
            drawn = prior.rsample((count,)) if marks.requires_grad else _even_draws(prior, count)
        if marks.requires_grad or len(_fixed) > 32:
            return drawn
        _fixed[key] = drawn
    return _fixed[key]


def _even_draws(prior: Any, count: int) -> Tensor:
    """Where the tastes are independent, each group's people get evenly spaced quantiles of each, in random order."""
    if count % _PEOPLE_A_GROUP or base_of(prior).event_shape:
        return prior.sample((count,))
    quantiles = prior.sample((_PEOPLE_A_GROUP * 201,)).sort(0).values[100::201]
    orders = torch.rand(count // _PEOPLE_A_GROUP, *quantiles.shape).argsort(1).flatten(0, 1)
    return quantiles.gather(0, orders)


def _solve(shares: Tensor, scores: Tensor, weights: Tensor, link: Callable[[Tensor], Tensor]) -> Tensor:
    """The roots of weights @ link(t + scores) = shares, by Newton's method on the probit scale.

    At a root, the gradient of one more step is that of the root itself, so only the last step is differentiated.
    """
    target, nudge = ndtri(shares.clamp(_EDGE, 1 - _EDGE)), tensor([0.0, _STEP]).reshape(2, 1, 1)

    def reached(roots: Tensor, scores: Tensor) -> Tensor:
        return ndtri((weights @ link(roots + scores)).clamp(1e-15, 1 - 1e-15))

    with torch.no_grad():
        origin, beside = ndtri(link(nudge.flatten()).clamp(1e-15, 1 - 1e-15))
        steepness, mean = ((beside - origin) / _STEP).clamp(min=1e-9), weights @ scores
        width = (1 + steepness**2 * (weights @ (scores - mean).square())).sqrt()
        roots, usual = (target * width - origin) / steepness - mean, steepness / width
        for _ in range(_NEWTON_STEPS):
            here, there = reached(roots + nudge, scores)
            roots = roots - (here - target) / torch.maximum((there - here) / _STEP, usual / 4)
        there = reached(roots + _STEP, scores)
    here = reached(roots, scores)
    with torch.no_grad():
        slope = torch.maximum((there - here) / _STEP, usual / 50)
    return roots - (here - target) / slope


class Grouped(dist.TorchDistribution):
    """A person's tastes, with their group summed out."""

    arg_constraints: dict[str, Any] = {}
    support = dist.constraints.real_vector

    def __init__(self, within: Any, groups: Groups) -> None:
        self.within, self.groups = within, groups
        super().__init__(within.batch_shape, within.event_shape, False)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "Grouped":
        wide = Grouped(self.within, self.groups)
        wide._batch_shape = torch.Size(batch_shape)
        return wide

    @property
    def mean(self) -> Tensor:
        return self.within.mean.expand(self.shape())

    @property
    def variance(self) -> Tensor:
        return self.within.variance.expand(self.shape())

    def sample(self, sample_shape: Any = ()) -> Tensor:
        shape = self.shape(sample_shape)[:-1]
        group = dist.Categorical(self.groups.shares).sample(shape)
        return self.groups.centres[group] + self.groups.spread * tensor(self.within.expand(shape).sample())

    def balanced(self) -> Tensor:
        """Draws for a crowd, in which each group has its share, and comes in pairs of opposite departures."""
        people, groups = self.batch_shape[0], self.groups
        levels = (torch.arange(people) % ((people + 1) // 2) + torch.rand(())) / ((people + 1) // 2)
        group = torch.searchsorted(groups.shares.cumsum(0)[:-1], levels)
        return groups.centres[group] + groups.spread * balanced_draws(self.within.expand([people]))

    def log_prob(self, value: Tensor) -> Tensor:
        spread, size = self.groups.spread, value.shape[-1]
        value, centres = value / spread, self.groups.centres / spread
        if _is_standard_normal(self.within):
            own = -(value.square().sum(-1) + size * math.log(math.tau)) / 2
            by_group = value @ centres.T - centres.square().sum(-1) / 2
        else:
            own, by_group = torch.zeros(()), self.within.log_prob(value.unsqueeze(-2) - centres)
        return own + (by_group + self.groups.shares.log()).logsumexp(-1) - spread.log().sum()
