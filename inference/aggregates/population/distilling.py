"""Moving classes until their pairs have given shares."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from cobayes.models.core.distributions import tensor
from cobayes.models.distributions.classes import Classes, mixture
from cobayes.models.distributions.items import ItemClasses
from cobayes.models.distributions.pair_tables import table_of

_CLASSES, _CHANCES = 4096, 3e5
"""It takes as many draws as have so many classes, or so many chances in the columns, if that is more."""
_STEPS, _RATE, _MEMORY = 80, 0.6, 0.8
_WEIGHTS_PACE = 0.1
_SHARES_WEIGHT = 5.0
_JITTER = 0.03
"""Of the logits at the start. Classes that are all alike are at a saddle point."""


def moved(draws: Classes, columns: Tensor, target: Tensor, records: float) -> Classes:
    """Classes near those of some ``draws``, whose shares in both of two columns are ``target``.

    It is least squares on the shares and the linearised log odds ratios, weighted by the precision that so many records
    have. Each class's logits and weight are free. The classes stay in the order of their draws.
    """
    needed = int(((draws.weights > 0).sum(1).cumsum(0) < max(_CLASSES, _CHANCES / len(columns))).sum()) + 1
    classes = mixture([draws[:needed]])
    if not isinstance(classes, ItemClasses):
        return each_moved(classes, columns, target, records)
    # The other items play no part, and may be many.
    own = each_moved(replace(classes, chances=classes.chances[:, columns]), torch.arange(len(columns)), target, records)
    return replace(own, chances=classes.chances.index_copy(1, columns, own.chances))


def each_moved(classes: Classes, columns: Tensor, target: Tensor, records: float) -> Any:
    """The same for these classes or, with a leading dimension of draws, for each draw's to a target of its own."""
    shares = target.diagonal(0, -2, -1)
    cells = table_of(target, shares.unsqueeze(-1), shares.unsqueeze(-2), 1.0) + 1 / records
    slopes = tensor([1.0, -1.0, -1.0, 1.0]) / cells
    variances = 1 / cells.reciprocal().sum(-1).diagonal_scatter(torch.full_like(shares, torch.inf), 0, -2, -1)
    precisions = _SHARES_WEIGHT / (shares * (1 - shares) + 1 / records)
    shifts, gains = _JITTER * torch.randn_like(classes.chances), torch.zeros_like(classes.weights)
    by_shifts, by_gains = _Steps(-2), _Steps(-1)

    def current() -> Classes:
        return replace(classes, weights=(classes.weights.log() + gains).softmax(-1), chances=classes.tilt(shifts)[1])

    for step in range(_STEPS):
        with torch.enable_grad():
            free = shifts.requires_grad_(), gains.requires_grad_()
            missed = (now := current()).both(columns) - target
            first, second = (missed.diagonal(0, -2, -1).unsqueeze(at) for at in (-1, -2))
            by_cell = missed - first - second, second - missed, first - missed, missed
            log_odds_ratios = (slopes * torch.stack(by_cell, -1)).sum(-1)
            loss = (variances * log_odds_ratios.square()).sum() + precisions.flatten() @ second.flatten().square()
            of_shifts, of_gains = torch.autograd.grad(loss, free)
        if not step:  # steps much longer than the way would shake the classes apart
            longest = min(_RATE, float(log_odds_ratios.detach().abs().max()) / 2)
        rate, weights = longest * min((step + 1) / 5, (1 - step / _STEPS) ** 2), now.weights.detach()
        information = weights.to(shifts).unsqueeze(-1) * (now.chances * (1 - now.chances)).detach()
        shifts = shifts.detach() - rate * by_shifts(of_shifts, information)
        gains = gains.detach() - rate * _WEIGHTS_PACE * by_gains(of_gains, weights)
    return current()


class _Steps:
    """Adam on the natural gradient, with one scale for all classes.

    Each class then moves in proportion to what it can give, which changes all that is not asked for least. With a
    scale for each class, counts over three items or more drift by a few percent.
    """

    def __init__(self, of_classes: int) -> None:
        self._dim = of_classes
        self._mean: Tensor | float = 0.0
        self._square: Tensor | float = 0.0

    def __call__(self, gradient: Tensor, information: Tensor) -> Tensor:
        natural = gradient / (information + 1e-20)
        square = (information * natural.square()).sum(self._dim, True) / (information.sum(self._dim, True) + 1e-20)
        self._mean = _MEMORY * self._mean + (1 - _MEMORY) * natural
        self._square = _MEMORY * self._square + (1 - _MEMORY) * square
        return (self._mean / (self._square + 1e-30) ** 0.5).clamp(-3, 3)
