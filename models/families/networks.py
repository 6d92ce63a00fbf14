"""The networks of Iwata and Marumo (2020), Eq. 5-7, which turn two items' features into concentrations."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from cobayes.data import InputError
from cobayes.models.core.isolation import current_device


class FeedForward(nn.Module):
    """Three layers, in float32 for speed. A single output starts near 1, so that the ReLU after it starts alive."""

    def __init__(self, inputs: int, outputs: int, hidden: int, dropout: float) -> None:
        super().__init__()
        sizes, self.dropout = [(inputs, hidden), (hidden, hidden), (hidden, outputs)], dropout
        self.first, self.second, self.last = (nn.Linear(*size, dtype=torch.float32) for size in sizes)
        if outputs == 1:
            nn.init.ones_(self.last.bias)

    def _activate(self, inputs: Tensor) -> Tensor:
        """ReLU and dropout as one mask, which takes a third of the time of torch's two."""
        kept = inputs.detach() > 0
        if not self.training or not self.dropout:
            return inputs * kept
        return inputs * torch.rand_like(inputs).ge_(self.dropout).mul_(kept).div_(1 - self.dropout)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.last(self._activate(self.second(self._activate(self.first(inputs.float())))))


class Invariant(nn.Module):
    """rho(phi(s_i) + phi(s_j)), Eq. 7, from the two items' features side by side."""

    def __init__(self, features: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.phi, self.rho = FeedForward(features, hidden, hidden, dropout), FeedForward(hidden, 1, hidden, dropout)

    def forward(self, pair: Tensor) -> Tensor:
        return self.rho(self.phi(pair.unflatten(-1, (2, -1))).sum(-2))


class Constant(nn.Module):
    """What a network is without features: one learned positive number."""

    def __init__(self) -> None:
        super().__init__()
        self.log_value = nn.Parameter(torch.zeros(1, dtype=torch.float64))

    def forward(self, pair: Tensor) -> Tensor:
        return self.log_value.exp().expand(*pair.shape[:-1], 1)


class _RevivingReLU(torch.autograd.Function):
    """A ReLU that lets a gradient through where it would raise a negative output, which so cannot die for good."""

    @staticmethod
    def forward(context: Any, inputs: Tensor) -> Tensor:
        context.save_for_backward(inputs)
        return inputs.relu()

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Tensor:
        return gradients[0] * ((context.saved_tensors[0] > 0) | (gradients[0] < 0))


class PairNetworks(nn.Module):
    """f_0, f_01 and f_1. A given network is copied; f_0 and f_1 are averaged over both orders unless invariant."""

    def __init__(self, features: int, given: list[nn.Module | None], hidden: int, dropout: float) -> None:
        super().__init__()
        built = []
        for place, network in enumerate(given):
            if network is not None:
                built.append(copy.deepcopy(network).double())
            elif not features:
                built.append(Constant())
            else:
                built.append(
                    FeedForward(2 * features, 1, hidden, dropout)
                    if place == 1
                    else Invariant(features, hidden, dropout)
                )
        self.neither, self.one, self.both = built
        self.to(current_device()).eval()
        try:
            with torch.no_grad():
                self(*torch.zeros(2, 3, features, dtype=torch.float64))
        except (RuntimeError, TypeError) as error:
            raise InputError(
                f"A network must map two items' features side by side, {2 * features} numbers here, to one number: "
                f"{error}"
            ) from error

    def forward(self, first: Tensor, second: Tensor) -> Tensor:
        """The four cells' second terms of Eq. 5, shape (pairs, 4)."""
        orders = torch.cat([torch.cat([first, second], -1), torch.cat([second, first], -1)])

        def symmetric(network: nn.Module) -> Tensor:
            if isinstance(network, Invariant | Constant):
                return network(orders[: len(first)]).reshape(len(first))
            return network(orders).reshape(2, len(first)).mean(0)

        outputs = [symmetric(self.neither), *self.one(orders).reshape(2, len(first)), symmetric(self.both)]
        return _RevivingReLU.apply(torch.stack(outputs, -1).double())
