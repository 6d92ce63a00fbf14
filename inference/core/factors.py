"""Posterior factors: what is kept of a fit for each site. Plain arrays, so that they can be saved."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import pyro.distributions as dist
import torch
from torch import Tensor

from cobayes.models.core.wishart import Wishart


def _noise(count: int, like: Tensor, paired: bool) -> Tensor:
    """Standard normals; when paired, each is followed by its negative, which steadies any average."""
    if not paired:
        return torch.randn(count, *like.shape, dtype=like.dtype)
    half = torch.randn((count + 1) // 2, *like.shape, dtype=like.dtype)
    return torch.stack([half, -half], 1).flatten(0, 1)[:count]


@dataclass(frozen=True, eq=False)
class Factor:
    """One site's posterior. The leading dimensions of every tensor are the site's plates."""

    @property
    def mean(self) -> Tensor:
        """The posterior mean or, where that has no closed form, a central value."""
        raise NotImplementedError

    def sample(self, count: int, earlier: Mapping[str, Tensor], paired: bool) -> Tensor:
        """Draws, shape (count, ...), given the draws of earlier sites."""
        raise NotImplementedError

    def tensors(self) -> dict[str, Tensor]:
        """The parameters by name."""
        return {f.name: getattr(self, f.name) for f in fields(self) if isinstance(getattr(self, f.name), Tensor)}

    def map(self, change: Callable[[Tensor], Tensor]) -> Self:
        """The same kind of factor with each parameter changed."""
        return replace(self, **{name: change(value) for name, value in self.tensors().items()})


@dataclass(frozen=True, eq=False)
class BetaFactor(Factor):
    """Beta, from the weights of (yes, no) in the last dimension."""

    weights: Tensor

    @property
    def mean(self) -> Tensor:
        return self.weights[..., 0] / self.weights.sum(-1)

    def sample(self, count: int, earlier: Mapping[str, Tensor], paired: bool) -> Tensor:
        return dist.Dirichlet(self.weights).sample((count,))[..., 0]


@dataclass(frozen=True, eq=False)
class DirichletFactor(Factor):
    """Dirichlet."""

    weights: Tensor

    @property
    def mean(self) -> Tensor:
        return self.weights / self.weights.sum(-1, keepdim=True)

    def sample(self, count: int, earlier: Mapping[str, Tensor], paired: bool) -> Tensor:
        return dist.Dirichlet(self.weights).sample((count,))


@dataclass(frozen=True, eq=False)
class GammaFactor(Factor):
    """Gamma."""

    shape: Tensor
    rate: Tensor

    @property
    def mean(self) -> Tensor:
        return self.shape / self.rate

    @cached_property
    def mean_log(self) -> Tensor:
        """E[log x]."""
        return self.shape.digamma() - self.rate.log()

    def sample(self, count: int, earlier: Mapping[str, Tensor], paired: bool) -> Tensor:
        return dist.Gamma(self.shape, self.rate).sample((count,))


@dataclass(frozen=True, eq=False)
class WishartFactor(Factor):
    """Wishart."""

    df: Tensor
    scale: Tensor

    @property
    def mean(self) -> Tensor:
        return self.df[..., None, None] * self.scale

    def sample(self, count: int, earlier: Mapping[str, Tensor], paired: bool) -> Tensor:
        return Wishart(self.df, self.scale).sample((count,))


@dataclass(frozen=True, eq=False)
class NormalFactor(Factor):
    """Normal with a precision matrix or, with ``given``, a number that multiplies that site's precision matrix."""

    loc: Tensor
    precision: Tensor
    given: str = ""

    @property
    def mean(self) -> Tensor:
        return self.loc

    def sample(self, count: int, earlier: Mapping[str, Tensor], paired: bool) -> Tensor:
        precision = self.precision
        if self.given:
            matrices = earlier[self.given]  # one for each block, or one for all
            spare = [1] * (precision.dim() + 3 - matrices.dim())
            precision = precision[..., None, None] * matrices.reshape(count, *spare, *matrices.shape[1:])
        noise = _noise(count, self.loc, paired)
        if self.loc.shape[-1] == 1:
            return self.loc + noise * precision[..., 0].rsqrt()
        root = torch.linalg.cholesky(precision).mT
        return self.loc + torch.linalg.solve_triangular(root, noise.unsqueeze(-1), upper=True).squeeze(-1)


@dataclass(frozen=True, eq=False)
class FreeFactor(Factor):
    """Independent normals in unconstrained coordinates; a point where the scale is 0."""

    loc: Tensor
    scale: Tensor
    transform: Any = None

    @property
    def mean(self) -> Tensor:
        return self.transform(self.loc)

    def sample(self, count: int, earlier: Mapping[str, Tensor], paired: bool) -> Tensor:
        return self.transform(self.loc + self.scale * _noise(count, self.loc, paired))


@dataclass(frozen=True, eq=False)
class DrawsFactor(Factor):
    """Draws from a user's guide, in the last dimension. Every site gives them in one order, so they stay joint."""

    draws: Tensor

    @property
    def mean(self) -> Tensor:
        return self.draws.mean(-1)

    def sample(self, count: int, earlier: Mapping[str, Tensor], paired: bool) -> Tensor:
        return self.draws[..., torch.arange(count) % self.draws.shape[-1]].movedim(-1, 0)


Posterior = dict[str, Factor]
_KINDS = {
    "beta": BetaFactor,
    "dirichlet": DirichletFactor,
    "gamma": GammaFactor,
    "wishart": WishartFactor,
    "normal": NormalFactor,
    "free": FreeFactor,
    "draws": DrawsFactor,
}


def draw(posterior: Mapping[str, Factor], count: int, *, paired: bool = False) -> dict[str, Tensor]:
    """Joint draws of every site, each of shape (count, ...)."""
    draws: dict[str, Tensor] = {}
    for name in sorted(posterior, key=lambda name: (bool(getattr(posterior[name], "given", "")), name)):
        draws[name] = posterior[name].sample(count, draws, paired)
    return draws


def means(posterior: Mapping[str, Factor]) -> dict[str, Tensor]:
    """A central value of every site."""
    return {name: factor.mean for name, factor in posterior.items()}


def to_cpu(posterior: Mapping[str, Factor]) -> Posterior:
    """The posterior as a fit keeps it, whatever device it was fitted on."""
    return {name: factor.map(lambda value: value.detach().cpu().contiguous()) for name, factor in posterior.items()}


def pack(posterior: Mapping[str, Factor]) -> dict[str, Any]:
    """The posterior as names and arrays."""
    names = {kind: name for name, kind in _KINDS.items()}
    return {
        site: {"kind": names[type(factor)], "given": getattr(factor, "given", ""), "parameters": factor.tensors()}
        for site, factor in posterior.items()
    }


def unpack(packed: Mapping[str, Any]) -> Posterior:
    """The inverse of `pack`, but for the transforms, which `bind` restores."""
    return {
        site: _KINDS[part["kind"]](**part["parameters"], **({"given": part["given"]} if part["given"] else {}))
        for site, part in packed.items()
    }


def bind(posterior: Mapping[str, Factor], sites: Mapping[str, Any]) -> Posterior:
    """Give each factor in unconstrained coordinates the transform of its site in the program."""
    return {
        name: replace(factor, transform=sites[name].transform) if isinstance(factor, FreeFactor) else factor
        for name, factor in posterior.items()
    }
