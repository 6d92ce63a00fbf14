"""A Wishart distribution that works under SVI and with Pyro's autoguides, which torch's does not."""

import math
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import biject_to, constraints, transform_to

from cobayes.models.core.distributions import broadcast_shapes, tensor


class _Precision(constraints.Constraint):
    event_dim = 2

    def check(self, value: Tensor) -> Tensor:
        return torch.linalg.cholesky_ex(value).info == 0


class _ToPrecision(torch.distributions.Transform):
    """A vector becomes D U U' D: D is a positive diagonal, and U unit lower triangular and free of units."""

    domain = constraints.real_vector
    codomain = _Precision()
    bijective = True

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _ToPrecision)

    def forward_shape(self, shape: Any) -> tuple[int, ...]:
        size = math.isqrt(2 * shape[-1])
        return (*shape[:-1], size, size)

    def inverse_shape(self, shape: Any) -> tuple[int, ...]:
        return (*shape[:-2], shape[-1] * (shape[-1] + 1) // 2)

    def _call(self, x: Tensor) -> Tensor:
        size = math.isqrt(2 * x.shape[-1])
        rows, columns = torch.tril_indices(size, size, -1)
        unit = torch.eye(size, dtype=x.dtype).repeat(*x.shape[:-1], 1, 1)
        unit[..., rows, columns] = x[..., size:]
        root = x[..., :size, None].exp() * unit
        return root @ root.mT

    def _inverse(self, y: Tensor) -> Tensor:
        root = torch.linalg.cholesky(y)
        diagonal = root.diagonal(dim1=-2, dim2=-1)
        rows, columns = torch.tril_indices(y.shape[-1], y.shape[-1], -1)
        return torch.cat([diagonal.log(), (root / diagonal.unsqueeze(-1))[..., rows, columns]], -1)

    def log_abs_det_jacobian(self, x: Tensor, y: Tensor) -> Tensor:
        size = y.shape[-1]
        return size * math.log(2) + (size + 1) * x[..., :size].sum(-1)


for _registry in (biject_to, transform_to):
    _registry.register(_Precision, lambda _: _ToPrecision())


def log_determinant(matrix: Tensor) -> Tensor:
    """Of a batch of positive definite matrices."""
    return matrix[..., 0, 0].log() if matrix.shape[-1] == 1 else torch.linalg.slogdet(matrix).logabsdet


def inverse(matrix: Tensor) -> Tensor:
    """Of a batch of positive definite matrices."""
    if matrix.shape[-1] == 1:
        return matrix.reciprocal()
    return torch.cholesky_inverse(torch.linalg.cholesky(matrix))


class Wishart(dist.TorchDistribution):
    """The Wishart distribution over precision matrices, with mean ``df * scale``.

    Examples
    --------
    >>> Wishart(3.0, torch.eye(2)).mean.diagonal().tolist()
    [3.0, 3.0]
    """

    arg_constraints = {"df": constraints.positive, "scale": _Precision()}
    support = _Precision()
    has_rsample = True

    def __init__(self, df: Any, scale: Any, validate_args: bool | None = None) -> None:
        df, scale = tensor(df), tensor(scale)
        batch = broadcast_shapes(df.shape, scale.shape[:-2])
        self.df, self.scale = df.expand(batch), scale.expand(*batch, -1, -1)
        super().__init__(batch, scale.shape[-2:], validate_args)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "Wishart":
        return Wishart(self.df.expand(batch_shape), self.scale, False)

    @property
    def mean(self) -> Tensor:
        return self.df[..., None, None] * self.scale

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        # Bartlett's decomposition.
        freedom = self.df.unsqueeze(-1) - torch.arange(self.event_shape[0])
        diagonal = dist.Chi2(freedom).rsample(sample_shape).sqrt()
        lower = torch.randn(self.shape(sample_shape), dtype=diagonal.dtype).tril(-1) + torch.diag_embed(diagonal)
        if self.event_shape[0] == 1:
            return self.scale * lower**2
        root = torch.linalg.cholesky(self.scale) @ lower
        return root @ root.mT

    def log_prob(self, value: Tensor) -> Tensor:
        size = self.event_shape[0]
        normaliser = self.df * (size * math.log(2) + log_determinant(self.scale)) / 2 + torch.mvlgamma(
            self.df / 2, size
        )
        trace = (inverse(self.scale) * value).sum((-2, -1))
        return ((self.df - size - 1) * log_determinant(value) - trace) / 2 - normaliser


def as_wishart(prior: Any, components: int) -> Any:
    """Torch's Wishart, or a Gamma prior on the precision of one component, as a `Wishart`; others as they are."""
    if isinstance(prior, torch.distributions.Wishart):
        return Wishart(prior.df, prior.covariance_matrix)
    if isinstance(prior, torch.distributions.Gamma) and components == 1 and not prior.batch_shape:
        return Wishart(2 * prior.concentration, (0.5 / prior.rate).reshape(1, 1))
    return prior


def normal(mean: Tensor, precision: Tensor) -> Any:
    """A multivariate normal given its precision matrix, without any linear algebra for one component."""
    if precision.shape[-1] == 1:
        return dist.Normal(mean, precision[..., 0].rsqrt()).to_event(1)
    return dist.MultivariateNormal(mean, precision_matrix=precision)
