"""Records whose hidden tastes are summed out over classes of people."""

import math
from collections.abc import Sequence
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor


class ClassMixture(dist.TorchDistribution):
    """A record's levels, NaN where blank, from equally likely classes with chances (classes, levels)."""

    arg_constraints: dict[str, Any] = {}
    support = torch.distributions.constraints.dependent

    def __init__(self, chances: Tensor, shape: Sequence[int], batch_shape: Sequence[int] = ()) -> None:
        self.chances, self.sizes = chances, list(shape)
        super().__init__(torch.Size(batch_shape), torch.Size([len(shape)]), False)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "ClassMixture":
        return ClassMixture(self.chances, self.sizes, batch_shape)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        chances = self.chances[torch.randint(len(self.chances), self.shape(sample_shape)[:-1])]
        return torch.stack([dist.Categorical(part).sample() for part in chances.split(self.sizes, -1)], -1).double()

    def log_prob(self, value: Tensor) -> Tensor:
        positions = torch.cat([torch.arange(size) for size in self.sizes])
        indicators = (value.repeat_interleave(torch.tensor(self.sizes), -1) == positions).double()
        return (indicators @ self.chances.clamp(min=1e-300).log().T).logsumexp(-1) - math.log(len(self.chances))
