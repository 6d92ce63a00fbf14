"""The posterior: a factor for each site, and what the program learned. Plain arrays, so that it can be saved."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Self

import pyro.distributions as dist
import torch
from torch import Tensor

from cobayes.models.core.distributions import as_double
from cobayes.models.core.tracing import Coordinates
from cobayes.models.core.wishart import Wishart


def _noise(count: int, like: Tensor, paired: bool) -> Tensor:
    """Standard normals; when paired, each is followed by its negative, which steadies any average."""
    if not paired:
        return torch.randn(count, *like.shape, dtype=like.dtype)
    half = torch.randn((count + 1) // 2, *like.shape, dtype=like.dtype)
    return torch.stack([half, -half], 1).flatten(0, 1)[:count]


@dataclass(frozen=True, eq=False)
class Factor(ABC):
    """One site's posterior. The leading dimensions of every tensor are the site's plates."""

    @property
    @abstractmethod
    def mean(self) -> Tensor:
        """The posterior mean or, where that has no closed form, a central value."""

    @abstractmethod
    def sample(self, count: int, earlier: Mapping[str, Tensor], paired: bool) -> Tensor:
        """Draws, shape (count, ...), given the draws of earlier sites."""

    @property
    def is_point(self) -> bool:
        """Whether it has no spread."""
        return False

    def widened(self, ratio: Tensor) -> Self:
        """With about so many times the variance, by plate, if this kind of factor can be widened."""
        return self

    def _by_plate(self, ratio: Tensor, like: Tensor) -> Tensor:
        return ratio.reshape(*ratio.shape, *[1] * (like.dim() - ratio.dim()))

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

    def widened(self, ratio: Tensor) -> Self:
        return self.map(lambda each: each / self._by_plate(ratio, each))


@dataclass(frozen=True, eq=False)
class DirichletFactor(Factor):
    """Dirichlet."""

    weights: Tensor

    @property
    def mean(self) -> Tensor:
        return self.weights / self.weights.sum(-1, keepdim=True)

    def sample(self, count: int, earlier: Mapping[str, Tensor], paired: bool) -> Tensor:
        return dist.Dirichlet(self.weights).sample((count,))

    def widened(self, ratio: Tensor) -> Self:
        return self.map(lambda each: each / self._by_plate(ratio, each))


@dataclass(frozen=True, eq=False)
class GammaFactor(Factor):
    """Gamma."""

    shape: Tensor
    rate: Tensor

    @cached_property
    def mean(self) -> Tensor:
        return self.shape / self.rate

    @cached_property
    def mean_log(self) -> Tensor:
        """E[log x]."""
        return self.shape.digamma() - self._log_rate

    @cached_property
    def log_normaliser(self) -> Tensor:
        """Of the density."""
        return self.shape.lgamma() - self.shape * self._log_rate

    @cached_property
    def _log_rate(self) -> Tensor:
        return self.rate.log()

    def sample(self, count: int, earlier: Mapping[str, Tensor], paired: bool) -> Tensor:
        return dist.Gamma(self.shape, self.rate).sample((count,))

    def widened(self, ratio: Tensor) -> Self:
        return self.map(lambda each: each / self._by_plate(ratio, each))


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
        if not self.given:  # one solve for all draws
            return self.loc + torch.linalg.solve_triangular(root, noise.movedim(0, -1), upper=True).movedim(-1, 0)
        return self.loc + torch.linalg.solve_triangular(root, noise.unsqueeze(-1), upper=True).squeeze(-1)

    def widened(self, ratio: Tensor) -> Self:
        return replace(self, precision=self.precision / self._by_plate(ratio, self.precision))


@dataclass(frozen=True, eq=False)
class FreeFactor(Factor):
    """Independent normals in unconstrained coordinates; a point where the scale is 0."""

    loc: Tensor
    scale: Tensor
    transform: Any = None

    @property
    def mean(self) -> Tensor:
        return self.transform(self.loc)

    @property
    def is_point(self) -> bool:
        return not self.scale.any()

    def sample(self, count: int, earlier: Mapping[str, Tensor], paired: bool) -> Tensor:
        return self.transform(self.loc + self.scale * _noise(count, self.loc, paired))

    def widened(self, ratio: Tensor) -> Self:
        return replace(self, scale=self.scale * self._by_plate(ratio, self.scale).sqrt())


@dataclass(frozen=True, eq=False)
class DrawsFactor(Factor):
    """Draws from a guide or a chain, in the last dimension. Every site gives them in one order, so they stay joint."""

    draws: Tensor

    @classmethod
    def of(cls, draws: Tensor) -> Self:
        """From draws in the first dimension."""
        return cls(draws.movedim(0, -1))

    @property
    def mean(self) -> Tensor:
        return self.draws.mean(-1)

    @property
    def is_point(self) -> bool:
        return bool((self.draws == self.draws[..., :1]).all())

    def sample(self, count: int, earlier: Mapping[str, Tensor], paired: bool) -> Tensor:
        return self.draws[..., torch.arange(count) * self.draws.shape[-1] // count].movedim(-1, 0)


_KINDS = {
    "beta": BetaFactor,
    "dirichlet": DirichletFactor,
    "gamma": GammaFactor,
    "wishart": WishartFactor,
    "normal": NormalFactor,
    "free": FreeFactor,
    "draws": DrawsFactor,
}


@dataclass(frozen=True, eq=False)
class Posterior(Mapping[str, Factor]):
    """The ``factors`` by site, and the unconstrained values of the program's ``params``; see `Learned`."""

    factors: dict[str, Factor]
    params: dict[str, Tensor] = field(default_factory=dict)

    def __getitem__(self, name: str) -> Factor:
        return self.factors[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.factors)

    def __len__(self) -> int:
        return len(self.factors)

    @property
    def size(self) -> int:
        """How many numbers a draw has."""
        return sum(factor.mean.numel() for factor in self.values())

    @property
    def stored_draws(self) -> int:
        """How many different draws there are, or 0 if there is no end to them."""
        return max((each.draws.shape[-1] for each in self.values() if isinstance(each, DrawsFactor)), default=0)

    def method(self, ran: str) -> str:
        """What to call a fit: ``"map"`` if it has no spread, whatever ran."""
        return "map" if self and all(factor.is_point for factor in self.values()) else ran

    def draw(self, count: int, *, paired: bool = False) -> dict[str, Tensor]:
        """Joint draws of every site, each of shape (count, ...)."""
        draws: dict[str, Tensor] = {}
        for name in sorted(self, key=lambda name: (bool(getattr(self[name], "given", "")), name)):
            draws[name] = self[name].sample(count, draws, paired)
        return draws

    def each_draw(self, count: int, *, paired: bool = False) -> list[dict[str, Tensor]]:
        """The same, one draw at a time."""
        draws = self.draw(count, paired=paired)
        return [{name: value[at] for name, value in draws.items()} for at in range(count)]

    def means(self) -> dict[str, Tensor]:
        """A central value of every site."""
        return {name: factor.mean for name, factor in self.items()}

    def only(self, names: Iterable[str]) -> Self:
        """Without any other site."""
        return replace(self, factors={name: self[name] for name in names})

    def to(self, device: str | torch.device) -> Self:
        """With its factors on a device. A fit keeps them on the CPU."""
        moved = {name: each.map(lambda value: value.detach().to(device).contiguous()) for name, each in self.items()}
        with torch.device(device):
            free = {name: each for name, each in moved.items() if isinstance(each, FreeFactor)}
            moved |= {name: replace(each, transform=as_double(each.transform)) for name, each in free.items()}
        return replace(self, factors=moved)

    def pack(self) -> dict[str, Any]:
        """As names and arrays."""
        names = {kind: name for name, kind in _KINDS.items()}
        factors = {
            site: {"kind": names[type(factor)], "given": getattr(factor, "given", ""), "parameters": factor.tensors()}
            for site, factor in self.items()
        }
        return {"factors": factors, "params": self.params}

    @classmethod
    def unpack(cls, packed: Mapping[str, Any]) -> Self:
        """The inverse of `pack`, but for the transforms, which `bind` restores."""
        factors = {
            site: _KINDS[part["kind"]](**part["parameters"], **({"given": part["given"]} if part["given"] else {}))
            for site, part in packed["factors"].items()
        }
        return cls(factors, packed["params"])

    def bind(self, sites: Mapping[str, Coordinates]) -> None:
        """Give each factor in unconstrained coordinates the transform of its site in the program."""
        for name, factor in self.items():
            if isinstance(factor, FreeFactor):
                self.factors[name] = replace(factor, transform=sites[name].transform)
