"""A correlated normal guide, whose correlations are those of the Laplace approximation."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyro
import torch
from scipy import optimize
from threadpoolctl import threadpool_limits
from torch import Tensor

from cobayes.inference.core.density import Density
from cobayes.inference.core.posterior import DrawsFactor, Factor
from cobayes.models.core.distributions import tensor
from cobayes.models.core.mean_field import MeanField
from cobayes.models.core.tracing import Coordinates

_STEP = 1e-4
_FLAT = 0.1
"""A slope of the log density, or a gain in it, that is too slight to follow."""
_WIDEST = 2.0
"""No direction is taken to be wider than this many of the prior's units."""


def find_mode(density: Density, start: Tensor) -> Tensor:
    """By L-BFGS, and roughly: SVI goes on from it. A wild step can end a run early, so it is run until none gains."""

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        height, slopes = density.gradient(tensor(point))
        return -float(height.nan_to_num(-1e300)), -slopes.nan_to_num().cpu().numpy()

    settings = {"maxcor": 60, "maxiter": 1000, "ftol": 1e-9, "gtol": _FLAT}
    point, gain, least = start.cpu().numpy(), math.inf, math.inf
    with threadpool_limits(1, "blas"):  # SciPy's idle threads would spin, and slow torch's down
        while gain > _FLAT:
            found = optimize.minimize(loss, point, jac=True, method="L-BFGS-B", options=settings)
            point, gain, least = found.x, least - found.fun, found.fun
    return tensor(point)


def curvature_root(density: Density, point: Tensor) -> Tensor:
    """The symmetric root of the inverse curvature, by finite differences. It leaves unrelated coordinates unmixed."""
    slopes, curvature = density.gradient(point)[1], torch.eye(len(point))

    def along(direction: Tensor) -> Tensor:
        return ((slopes - density.gradient(point + _STEP * direction)[1]) / _STEP).nan_to_num()

    # A standard normal that the data do not see has a row of the identity, which one uneven direction shows.
    uneven = torch.arange(1.0, len(point) + 1).sin()
    for at in ((along(uneven) - uneven).abs() > 1e-7).nonzero()[:, 0]:
        curvature[at] = along(curvature[at])
    sizes, directions = torch.linalg.eigh((curvature + curvature.T) / 2)
    return directions * sizes.abs().clamp(min=_WIDEST**-2).rsqrt() @ directions.T


class Whitened(MeanField):
    """Independent normals in coordinates that ``root`` maps to the sites' own units, about their centres."""

    def __init__(self, sites: Mapping[str, Coordinates], *, root: Tensor, **options: Any) -> None:
        super().__init__(sites, **options)
        self._root = self._unit.unsqueeze(1) * root
        self._constant = torch.linalg.slogdet(self._root)[1] + len(root) * math.log(math.tau) / 2

    def _white_moments(self) -> tuple[Tensor, Tensor]:
        loc = pyro.param("guide.loc", lambda: torch.zeros_like(self._centre))
        return loc, pyro.param("guide.log_scale", lambda: torch.zeros_like(self._centre)).exp()

    def _flat_moments(self) -> tuple[Tensor, Tensor]:
        loc, scale = self._white_moments()
        return self._centre + self._root @ loc, (self._root * scale).norm(dim=1)

    def _flat_draw(self) -> tuple[Tensor, Tensor]:
        if self.points:
            return self._flat_moments()[0], tensor(0.0)
        loc, scale = self._white_moments()
        white = loc + scale * torch.randn_like(loc)
        # The gradient follows the draw alone, so it has no noise where the guide is exact (Roeder et al. 2017).
        density = -((white - loc.detach()) / scale.detach()).square().sum() / 2 - scale.detach().log().sum()
        return self._centre + self._root @ white, density - self._constant

    def draws(self, count: int) -> dict[str, Factor]:
        """A Latin hypercube, which steadies an average over a long tail."""
        with pyro.poutine.block(), torch.no_grad():
            loc, scale = self._white_moments()
        levels = (torch.rand(count, len(loc)).argsort(0) + 0.5) / count
        flat = self._centre + (loc + scale * torch.special.ndtri(levels)).detach() @ self._root.T
        each = [self._by_site(point) for point in flat]
        return {
            name: DrawsFactor.of(site.transform(torch.stack([draw[name] for draw in each])))
            for name, site in self.sites.items()
        }
