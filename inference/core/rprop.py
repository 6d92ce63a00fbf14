"""Rprop's steps towards a mode."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim.rprop import rprop

_SETTINGS: dict[str, Any] = {"step_size_min": 1e-8, "step_size_max": 1e12, "etaminus": 0.5, "etaplus": 1.4}


class Rprop:
    """Over torch's function, since its class takes seconds to import torch's compiler."""

    def __init__(self, params: Sequence[Tensor]) -> None:
        self._params, self._steps = params, [torch.zeros(()) for _ in params]
        self._last, self._sizes = ([torch.full_like(each, first) for each in params] for first in (0.0, 0.1))

    def ascend(self, objective: Tensor, limits: Sequence[float]) -> None:
        """One step, after which each parameter is kept so near to 0."""
        gradients = torch.autograd.grad(-objective, self._params, materialize_grads=True)
        rprop([each.data for each in self._params], list(gradients), self._last, self._sizes, self._steps, **_SETTINGS)
        for each, limit in zip(self._params, limits, strict=True):
            each.data.clamp_(-limit, limit)
