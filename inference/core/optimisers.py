"""The default optimisers.

They call torch's functional updates. Its optimiser classes import the compiler on first use, which takes longer than
a whole small fit, and Pyro's wrappers make an optimiser for each parameter.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import pyro
import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.rprop import rprop

_EPSILON = 1e-8


class Adam(pyro.optim.PyroOptim):
    """Adam over all parameters at once. A sparse gradient moves only the rows that it names."""

    def __init__(self, rate: float, betas: tuple[float, float] = (0.9, 0.999), weight_decay: float = 0.0) -> None:
        self.rate, self._betas, self._weight_decay = rate, betas, weight_decay
        self._moments: dict[Tensor, tuple[Tensor, Tensor, Tensor]] = {}

    @torch.no_grad()
    def __call__(self, params: Iterable[Tensor], *args: Any, **kwargs: Any) -> None:
        dense = []
        for param in params:
            if param.grad is None:
                continue
            if param not in self._moments:
                steps = torch.zeros((), dtype=torch.float32, device=param.device)
                self._moments[param] = torch.zeros_like(param), torch.zeros_like(param), steps
            mean, square, steps = self._moments[param]
            if param.grad.is_sparse:
                gradient = param.grad.coalesce()
                rows = gradient.indices()[0]
                parts = param[rows], mean[rows], square[rows]
                self._step([(parts[0], gradient.values(), *parts[1:], steps)])
                param[rows], mean[rows], square[rows] = parts
            else:
                dense.append((param, param.grad, mean, square, steps))
            param.grad = None
        if dense:
            self._step(dense)

    def _step(self, each: Sequence[tuple[Tensor, ...]]) -> None:
        params, gradients, means, squares, steps = map(list, zip(*each, strict=True))
        adam(
            params,
            gradients,
            means,
            squares,
            [],
            steps,
            fused=params[0].device.type in ("cpu", "cuda"),
            amsgrad=False,
            beta1=self._betas[0],
            beta2=self._betas[1],
            lr=self.rate,
            weight_decay=self._weight_decay,
            eps=_EPSILON,
            maximize=False,
        )


class Rprop:
    """Steps that grow while a gradient keeps its sign and shrink when it turns, and so suit any distance and scale."""

    def __init__(self, params: Iterable[Tensor]) -> None:
        self._params = list(params)
        self._previous = [torch.zeros_like(param) for param in self._params]
        self._sizes = [torch.full_like(param, 0.1) for param in self._params]
        self._steps = [torch.zeros(()) for _ in self._params]

    def step(self, loss: Tensor) -> None:
        """Take one step down a loss."""
        gradients = torch.autograd.grad(loss, self._params, materialize_grads=True)
        with torch.no_grad():
            rprop(
                self._params,
                list(gradients),
                self._previous,
                self._sizes,
                self._steps,
                step_size_min=1e-8,
                step_size_max=1e12,
                etaminus=0.5,
                etaplus=1.4,
            )
