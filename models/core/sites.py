"""Sites that several programs write alike."""

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor


def sample_each(name: str, prior: dist.Distribution, *shape: int) -> Tensor:
    """One site that holds independent draws of a prior."""
    return pyro.sample(name, prior.expand(shape).to_event(len(shape)))


def standard_normals(name: str, *shape: int) -> Tensor:
    """A site of independent standard normals; scaling them afterwards keeps a hierarchy easy to fit."""
    return sample_each(name, dist.Normal(torch.zeros((), dtype=torch.float64), 1.0), *shape)


def heavy_tailed_normals(name: str, *shape: int) -> Tensor:
    """Johnson's (1949) SU distribution: like a standard normal near 0, with the tails of a log-normal."""
    return 2 * torch.sinh(standard_normals(name, *shape) / 2)
