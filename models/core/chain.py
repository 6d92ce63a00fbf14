"""A Markov chain as one distribution over its whole path."""

from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import constraints


class MarkovChain(dist.TorchDistribution):
    """A state at each of ``steps``: the first by ``chances``, and each later one by a row of ``transitions``."""

    arg_constraints: dict[str, Any] = {}

    def __init__(self, chances: Tensor, transitions: Tensor, steps: int, batch_shape: Any = ()) -> None:
        self.chances, self.transitions = chances.flatten(), transitions.reshape(transitions.shape[-2:])
        super().__init__(torch.Size(batch_shape), torch.Size([steps]), False)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "MarkovChain":
        return MarkovChain(self.chances, self.transitions, self.event_shape[0], batch_shape)

    @property
    def support(self) -> Any:
        return constraints.independent(constraints.integer_interval(0, len(self.chances) - 1), 1)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        path = [dist.Categorical(self.chances).sample(self.shape(sample_shape)[:-1])]
        while len(path) < self.event_shape[0]:
            path.append(dist.Categorical(self.transitions[path[-1]]).sample())
        return torch.stack(path, -1)

    def log_prob(self, value: Tensor) -> Tensor:
        return self.chances[value[..., 0]].log() + self.transitions[value[..., :-1], value[..., 1:]].log().sum(-1)
