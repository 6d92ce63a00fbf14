"""Latent classes of people who have or lack each item."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from cobayes.models.core.distributions import tensor
from cobayes.models.distributions.baskets import full_baskets, full_to_independent, towards_size
from cobayes.models.distributions.classes import Classes, mixture

Link = Callable[[Tensor], Tensor]
_EDGE = 1e-12
_NEWTON_STEPS, _TOLERANCE, _LONG_STEP, _NUDGE = 30, 0.02, 3.0, 1e-4
"""For the intercepts, on the logit scale. A last step follows, which squares what is missed."""
_LARGEST_SHIFT = 16.0
"""Single precision cannot tell exp(-16) from 0 beside 1."""
_FULL_BASKETS = 2048


@dataclass(frozen=True, eq=False)
class ItemClasses(Classes):
    """A share ``crowding`` of each class has a full basket, in which the items compete for room."""

    crowding: Tensor | float = 0.0

    @classmethod
    def meeting(
        cls, prevalence: Tensor, weights: Tensor, scores: Tensor, link: Link, crowding: Tensor | float = 0.0
    ) -> Self:
        """With the chances link(intercept + score), at the intercepts that give each item its prevalence.

        Parameters
        ----------
        prevalence : (strata, items)
        weights : (classes,) or (strata, classes)
        scores : (strata, classes, items)
        """
        weights, prevalence = weights.expand(scores.shape[:-1]), prevalence.unsqueeze(-2)
        chances = link(scores + _intercepts(prevalence, weights.unsqueeze(-2), scores, link))
        if not crowding > 0:
            return cls(weights, chances)
        chances = towards_size(chances, prevalence.sum(-1, keepdim=True), tensor(crowding))
        return cls(weights, chances, crowding).with_shares(prevalence.squeeze(-2))

    @property
    def record_length(self) -> int:
        return self.chances.shape[-1]

    def log_likelihood(self, records: Tensor) -> Tensor:
        chances = self.chances.double().clamp(_EDGE, 1 - _EDGE)
        lacking = (-chances).log1p()
        logs = records.nan_to_num() @ (chances.log() - lacking).mT + lacking.sum(-1).unsqueeze(-2)
        if (blank := records.isnan()).any():
            logs = logs - blank.double() @ lacking.mT
        if self.crowding > 0:
            logs = logs + (1 + _EDGE + self.crowding * (full_to_independent(chances, records) - 1)).log()
        return logs

    def answers(self, classes: Tensor, known: Tensor | None = None) -> Tensor:
        chances = self.chances[classes]
        has = torch.bernoulli(chances)
        if self.crowding > 0:
            is_full = torch.rand(len(classes)) < self.crowding
            has[is_full] = full_baskets(chances[is_full])
        return has if known is None else torch.where(known.isnan(), has, known)

    def tilt(self, shifts: Tensor) -> tuple[Tensor, Tensor]:
        shifts = shifts.clamp(-_LARGEST_SHIFT, _LARGEST_SHIFT).to(self.chances.dtype)
        having = self.chances * shifts.exp()
        gains = 1 - self.chances + having
        return gains.log().sum(-1).double(), having / gains

    def both(self, columns: Tensor) -> Tensor:
        chances = self.chances[..., columns]
        weighted = chances * self.weights.to(chances).unsqueeze(-1)
        shares = weighted.mT @ chances
        if self.crowding > 0:  # Hajek's (1964) covariance of two items in a basket of fixed size
            variances, total = chances * (1 - chances), (self.chances * (1 - self.chances)).sum(-1, keepdim=True)
            shares = shares - self.crowding * (weighted * (1 - chances) / (total + _EDGE)).mT @ variances
        return shares.diagonal_scatter(weighted.sum(-2), 0, -2, -1).double()

    def of_people(self, weights: Tensor, records: Tensor) -> Self:
        return type(self)(weights, records.float())

    def indicators(self, records: Tensor) -> Tensor:
        return records

    def independent(self) -> Self:
        """Full baskets are drawn, and stand as classes of 0s and 1s."""
        plain, crowding = replace(self, crowding=0.0), float(self.crowding)
        if not crowding:
            return plain
        count = max(1, round(crowding * min(_FULL_BASKETS, 2**16 // self.record_length)))
        places = (torch.arange(count) + torch.rand(())) / count
        classes = torch.searchsorted(self.weights.cumsum(0)[:-1], places)
        full = type(self)(torch.full((count,), 1 / count), full_baskets(self.chances[classes]))
        return mixture([plain, full], [1 - crowding, crowding])

    def calibrated_to(self, shares: Tensor) -> Self:
        """The nearest classes that have these shares, exactly."""
        is_sure = (shares == 0) | (shares == 1)
        settled = replace(self, chances=torch.where(is_sure, shares.to(self.chances), self.chances))
        return settled.calibrated(shares).with_shares(shares)

    def with_shares(self, shares: Tensor) -> Self:
        """Close a small gap to these shares exactly, by scaling each item's chances towards 0 or towards 1."""
        mean = self.cell_shares()
        # A rare item is scaled up rather than lifted for everyone, as long as no chance passes 1.
        is_scaled = (mean >= shares) | (self.chances.amax(-2) * shares < mean)
        slope = torch.where(is_scaled, shares / mean.clamp(min=1e-100), (1 - shares) / (1 - mean).clamp(min=1e-100))
        start = torch.where(is_scaled, 0.0, 1 - slope)
        start, slope = (each.unsqueeze(-2).to(self.chances) for each in (start, slope))
        return replace(self, chances=torch.addcmul(start, self.chances, slope).clamp(0, 1))


def _intercepts(prevalence: Tensor, weights: Tensor, scores: Tensor, link: Link) -> Tensor:
    """By Newton's method. At a root, one more step has the root's own gradient, so only the last is differentiated."""
    target = prevalence.logit(1e-9)

    def reached(intercepts: Tensor) -> Tensor:
        return (weights @ link(scores + intercepts)).logit(1e-15)

    with torch.no_grad():
        origin, beside = link(tensor([0.0, _NUDGE])).logit(1e-15)
        steepness = ((beside - origin) / _NUDGE).clamp(min=1e-9)
        mean = weights @ scores
        # A logistic-normal's mean is about that of a logistic which is this much wider (MacKay 1992).
        width = (1 + torch.pi / 8 * steepness**2 * (weights @ (scores - mean).square())).sqrt()
        intercepts = (target * width - origin) / steepness - mean
        for _ in range(_NEWTON_STEPS):
            missed = reached(intercepts) - target
            slope = ((reached(intercepts + _NUDGE) - target - missed) / _NUDGE).clamp(min=steepness / 50)
            if float(missed.abs().max()) < _TOLERANCE:
                break
            intercepts = intercepts - _shortened(missed / slope, steepness)
    return intercepts - _shortened((reached(intercepts) - target) / slope, steepness)


def _shortened(step: Tensor, steepness: Tensor) -> Tensor:
    """Far from the root, full steps can go round in a cycle."""
    return step / (1 + (step.detach() * steepness / _LONG_STEP).square()) ** 0.25
