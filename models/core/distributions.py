"""Small distributions and helpers that the programs share."""

import copy
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import Distribution, constraints
from torch.distributions.transforms import _InverseTransform

from cobayes.data.core.errors import InputError
from cobayes.models.core.isolation import current_device

LOWEST = -1e12
"""The floor of a log probability, so that an impossible value in a block that does not hold it adds 0, not NaN."""


def tensor(value: Any) -> Tensor:
    """A float64 tensor: ``lgamma`` of large counts is wrong in float32, and the user's default is left alone."""
    if isinstance(value, Tensor):
        return value.to(dtype=torch.float64, device=current_device())
    return torch.tensor(value, dtype=torch.float64)


def as_double(value: Any) -> Any:
    """A copy of a distribution with float64 parameters on the current device; anything else as it is."""
    if isinstance(value, Tensor) and value.is_floating_point():
        return tensor(value)
    if isinstance(value, list):
        return [as_double(part) for part in value]
    if isinstance(value, Distribution | torch.distributions.Transform):
        # A transform and its cached inverse point at each other. The cache is dropped, and is rebuilt on demand.
        cached = () if isinstance(value, _InverseTransform) else ("_inv",)
        parts = {name: None if name in cached else as_double(part) for name, part in vars(value).items()}
        value = copy.copy(value)
        vars(value).update(parts)
    return value


def base_of(distribution: Any) -> Any:
    """A distribution without the wrappers that only change its shape."""
    while isinstance(distribution, torch.distributions.Independent | dist.torch_distribution.ExpandedDistribution):
        distribution = distribution.base_dist
    return distribution


def unmasked(distribution: Any) -> Any:
    """A distribution without the masks that say which of its cells were observed."""
    if isinstance(distribution, dist.Independent):
        return unmasked(distribution.base_dist).to_event(distribution.reinterpreted_batch_ndims)
    return unmasked(distribution.base_dist) if isinstance(distribution, dist.MaskedDistribution) else distribution


def is_real(support: Any) -> bool:
    """Whether a support is the whole real line in every component."""
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    return support is constraints.real


def bijection_to(support: Any) -> Any:
    """From unconstrained coordinates. torch has none for a mixture, whose components have one range."""
    is_mixed = type(support).__name__ == "MixtureSameFamilyConstraint"
    return torch.distributions.biject_to(support.base_constraint if is_mixed else support)


def require_prior(name: str, prior: Any, within: Any = constraints.real, *, number: bool = False) -> None:
    """Check that a setting is a continuous Pyro distribution (or a number) whose values lie ``within`` a range."""
    if number and isinstance(prior, int | float | Tensor):
        if not bool((within.check(tensor(prior)) & tensor(prior).isfinite()).all()):
            raise InputError(f"{name}={prior!r} is outside its range, {within}.")
        return
    if not isinstance(prior, dist.Distribution):
        kind = "a number or a distribution" if number else "a distribution"
        raise InputError(f"{name} must be {kind} from pyro.distributions, not {prior!r}.")
    if prior.support.is_discrete:
        raise InputError(f"{name} must be a continuous distribution, not {type(prior).__name__}.")
    if prior.support.event_dim == 0 and within.event_dim == 0:
        reach = bijection_to(prior.support)(tensor([-12.0, 12.0]).reshape(2, *[1] * len(prior.shape())))
        if not bool(within.check(reach).all()):
            raise InputError(f"{name}={type(prior).__name__}(...) gives values outside its range, {within}.")


def broadcast_shapes(*shapes: Any) -> torch.Size:
    """As torch's own, which imports SymPy on first use and so would hold up a first fit by half a second."""
    return torch.Size(np.broadcast_shapes(*shapes))


def number_or_site(name: str, setting: Any) -> Tensor:
    """A fixed number, or a latent site if the setting is a prior."""
    return pyro.sample(name, setting) if isinstance(setting, Distribution) else tensor(setting)


def per_component(prior: Any, components: int) -> Any:
    """A prior over vectors: a scalar prior is repeated for each component."""
    return prior if prior.event_shape else prior.expand([components]).to_event(1)


def simplex_prior(name: str, setting: Any, size: int) -> Any:
    """A symmetric Dirichlet from its concentration, or the given prior over this many probabilities."""
    if not isinstance(setting, Distribution):
        require_prior(name, setting, constraints.positive, number=True)
        return dist.Dirichlet(tensor(setting).expand(size))
    if setting.event_shape != (size,):
        raise InputError(f"{name} must be over {size} probabilities, not {tuple(setting.event_shape)}.")
    return setting


class Shifted(dist.TorchDistribution):
    """``base + shift``, where ``shift`` has a last dimension of components even if ``base`` is scalar."""

    arg_constraints: dict[str, Any] = {}

    def __init__(self, base: Any, shift: Tensor) -> None:
        self.base, self.shift = base, shift if base.event_shape else shift[..., 0]
        super().__init__(broadcast_shapes(base.batch_shape, shift.shape[:-1]), base.event_shape, False)

    @property
    def support(self) -> Any:
        return self.base.support

    @property
    def mean(self) -> Tensor:
        return self.base.mean + self.shift

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self.base.expand(self.batch_shape).sample(sample_shape) + self.shift

    def log_prob(self, value: Tensor) -> Tensor:
        return self.base.log_prob(value - self.shift)


class PartlyObserved(dist.TorchDistribution):
    """A cell's value as a vector, scored on its components that are not NaN."""

    arg_constraints: dict[str, Any] = {}
    support = constraints.dependent

    def __init__(self, base: Any) -> None:
        self.base = base
        super().__init__(base.batch_shape, base.event_shape or torch.Size([1]), False)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "PartlyObserved":
        return (
            self if tuple(batch_shape) == tuple(self.batch_shape) else PartlyObserved(_expand(self.base, batch_shape))
        )

    def as_vector(self, value: Tensor) -> Tensor:
        """With a last dimension of components, which a scalar distribution lacks."""
        return value if self.base.event_shape else value.unsqueeze(-1)

    @property
    def mean(self) -> Tensor:
        return self.as_vector(self.base.mean)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        return self.as_vector(self.base.sample(sample_shape)).double()

    def log_prob(self, value: Tensor) -> Tensor:
        base = self.base
        if isinstance(base, Shifted):
            base, value = base.base, value - self.as_vector(base.shift)
        blank = value.isnan()
        if not blank.any():
            return base.log_prob(value if base.event_shape else value[..., 0])
        # Blanks are filled from a real cell, so that what is masked away is finite and has a finite gradient.
        flat = value.detach().reshape(-1, value.shape[-1])
        filled = torch.where(blank, flat[flat.isnan().sum(-1).argmin()].nan_to_num(1.0), value)
        empty = blank.all(-1)
        if (blank.any(-1) == empty).all():
            return torch.where(empty, 0.0, base.log_prob(filled if base.event_shape else filled[..., 0]))
        if isinstance(base, torch.distributions.Independent):
            return torch.where(blank, 0.0, base.base_dist.log_prob(filled)).sum(-1)
        if isinstance(base, torch.distributions.MultivariateNormal):
            # A blank component becomes an independent standard normal at 0, whose density is then taken out.
            seen = (~blank).to(value.dtype)
            covariance = base.covariance_matrix * seen.unsqueeze(-1) * seen.unsqueeze(-2) + torch.diag_embed(1 - seen)
            marginal = dist.MultivariateNormal(base.loc * seen, covariance, validate_args=False)
            return marginal.log_prob(filled * seen) + (1 - seen).sum(-1) * tensor(2 * torch.pi).log() / 2
        raise InputError(
            f"Some cells have only part of their components, which {type(base).__name__} cannot score. "
            "Fill the blanks (with 0, for counts) or blank those cells' values entirely."
        )


def _expand(distribution: Any, batch_shape: Any) -> Any:
    if isinstance(distribution, Shifted):
        shift = distribution.shift if distribution.event_shape else distribution.shift.unsqueeze(-1)
        return Shifted(distribution.base.expand(batch_shape), shift)
    return distribution.expand(batch_shape)
