"""Moving classes until their pairs have given shares."""

from dataclasses import replace

import torch
from torch import Tensor

from cobayes.models.core.distributions import tensor
from cobayes.models.distributions.classes import Classes, mixture
from cobayes.models.distributions.items import ItemClasses
from cobayes.models.distributions.pair_tables import table_of

_CLASSES = 4096
_STEPS, _RATE = 80, 0.5
_WEIGHTS_PACE = 0.1
_SHARES_WEIGHT = 5.0
_JITTER = 0.03
"""Of the logits at the start. Classes that are all alike are at a saddle point."""


def moved(draws: Classes, columns: Tensor, target: Tensor, records: float) -> Classes:
    """Classes near those of some ``draws``, whose shares in both of two columns are ``target``.

    It is least squares on the shares and the linearised log odds ratios, weighted by the precision that so many records have. Each
    class's logits and weight are free. The classes stay in the order of their draws.
    """
    needed = int(((draws.weights > 0).sum(1).cumsum(0) < _CLASSES).sum()) + 1
    classes = mixture([draws[:needed]])
    if not isinstance(classes, ItemClasses):
        return _fitted(classes, columns, target, records)
    # The other items play no part, and may be many.
    own = _fitted(replace(classes, chances=classes.chances[:, columns]), torch.arange(len(columns)), target, records)
    return replace(own, chances=classes.chances.index_copy(1, columns, own.chances))


def _fitted(classes: Classes, columns: Tensor, target: Tensor, records: float) -> Classes:
    shares = target.diagonal()
    cells = table_of(target, shares.unsqueeze(1), shares, 1.0) + 1 / records
    slopes = tensor([1.0, -1.0, -1.0, 1.0]) / cells
    variances = 1 / cells.reciprocal().sum(-1).diagonal_scatter(torch.full_like(shares, torch.inf))
    precisions = _SHARES_WEIGHT / (shares * (1 - shares) + 1 / records)
    shifts = (_JITTER * torch.randn_like(classes.chances)).requires_grad_()
    gains = torch.zeros_like(classes.weights, requires_grad=True)

    def current() -> Classes:
        weights = (classes.weights.log() + _WEIGHTS_PACE * gains).softmax(0)
        return replace(classes, weights=weights, chances=classes.tilt(shifts)[1])

    optimiser = torch.optim.Adam([shifts, gains], betas=(0.9, 0.9), eps=1e-12)
    with torch.enable_grad():
        for step in range(_STEPS):
            optimiser.param_groups[0]["lr"] = _RATE * min(1, (step + 1) / 5, 2 * (1 - step / _STEPS))
            optimiser.zero_grad()
            missed = current().both(columns) - target
            first, second = missed.diagonal().unsqueeze(1), missed.diagonal()
            by_cell = missed - first - second, second - missed, first - missed, missed
            log_odds_ratios = (slopes * torch.stack(by_cell, -1)).sum(-1)
            (records * ((variances * log_odds_ratios.square()).sum() + precisions @ second.square())).backward()
            optimiser.step()
    with torch.no_grad():
        return current()
