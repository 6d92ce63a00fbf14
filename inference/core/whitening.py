"""A density in the coordinates of its Laplace approximation, where a nearly normal posterior is easy to sample."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import torch
from scipy import optimize
from torch import Tensor

from cobayes.inference.core.density import Density
from cobayes.models.core.distributions import tensor
from cobayes.models.core.tracing import Coordinates

_STEP = 1e-4
_WIDEST = 2.0
"""No direction is taken to be wider than this many of the prior's units."""


class Whitened(Density):
    """The ``shared`` sites are measured from their mode, in units of its curvature. The rest are left as they are.

    The curvature takes a gradient for each coordinate, of which ``batch`` are found at once.
    """

    def __init__(
        self, program: Callable[[], Any], sites: Mapping[str, Coordinates], shared: Collection[str], batch: int
    ) -> None:
        is_shared = torch.cat([torch.full([site.centre.numel()], name in shared) for name, site in sites.items()])
        self._places = is_shared.nonzero()[:, 0]
        self._mode, self._root = tensor(np.zeros(len(self._places))), tensor(np.eye(len(self._places)))
        super().__init__(program, sites)
        self.is_scale = torch.zeros_like(self.is_scale)

        def whole(shared: Tensor) -> Tensor:
            return shared.new_zeros(len(shared), len(is_shared)).index_copy(1, self._places, shared)

        def loss(shared: np.ndarray) -> tuple[float, np.ndarray]:
            logs, slopes = alone(whole(tensor(shared[None])))
            return -float(logs.nan_to_num(-1e300)), -slopes[0, self._places].nan_to_num().cpu().numpy()

        alone, together = (self.gradient(whole(self._mode.expand(count, -1)), compiled=False) for count in (1, 2))
        settings = {"maxcor": 60, "maxiter": 1000, "ftol": 1e-13, "gtol": 0.02}
        mode = tensor(
            optimize.minimize(loss, np.zeros(len(self._places)), jac=True, method="L-BFGS-B", options=settings).x
        )
        nudged = torch.cat([mode[None], mode + _STEP * self._root])
        slopes = torch.cat([together(whole(part))[1][:, self._places] for part in nudged.split(batch)])
        curvature = ((slopes[0] - slopes[1:]) / _STEP).nan_to_num()
        sizes, directions = torch.linalg.eigh((curvature + curvature.T) / 2)
        self._mode, self._root = mode, directions / sizes.abs().clamp(min=_WIDEST**-2).sqrt()

    def _original(self, point: Tensor) -> Tensor:
        return point.scatter(0, self._places, self._mode + self._root @ point[self._places])

    def values(self, point: Tensor) -> dict[str, Tensor]:
        return super().values(self._original(point))

    def point(self, values: Mapping[str, Tensor]) -> Tensor:
        point = super().point(values)
        return point.scatter(0, self._places, torch.linalg.solve(self._root, point[self._places] - self._mode))

    def start(self) -> dict[str, Tensor]:
        """A draw of the approximation, with the shared sites drawn in a little."""
        point = torch.randn(len(self.is_scale), dtype=torch.float64)
        return self.values(point.scatter(0, self._places, 0.6 * point[self._places]))

    def log_density(self, point: Tensor) -> Tensor:
        return super().log_density(self._original(point))
