"""A single number above a conjugate prior, under any prior of its own, which is fitted as a point."""

from collections.abc import Collection
from typing import Any, Self

import torch
from torch import Tensor

from cobayes.inference.blocks.program.probe import Probe
from cobayes.inference.core.posterior import FreeFactor


class Point:
    """Its values are ``free``, in unconstrained coordinates, unless they say otherwise.

    Attributes
    ----------
    nodes, values, logs : Tensor
        A grid around the prior's centre, the same as values of the site, and their `log_prior`.
    """

    def __init__(self, site: str, prior: Any, transform: Any, centre: Tensor) -> None:
        self.site, self.prior, self.transform, self.centre = site, prior, transform, centre
        self.nodes = centre + torch.linspace(-20, 20, 161)
        self.values, self.logs = transform(self.nodes), self.log_prior(self.nodes)

    @classmethod
    def among(cls, probe: Probe, names: Collection[str]) -> Self | None:
        """The one site of these, if it is a number whose prior depends on no other."""
        if len(names) != 1 or (site := min(names)) not in probe.values or probe.values[site].dim():
            return None
        prior, place = probe.prior(site, torch.distributions.Distribution), probe.program.sites[site]
        return None if prior is None else cls(site, prior, place.transform, place.centre)

    def log_prior(self, free: Tensor) -> Tensor:
        """Jacobian included."""
        value = self.transform(free)
        logs = self.prior.log_prob(value) + self.transform.log_abs_det_jacobian(free, value)
        return logs.nan_to_num(-1e300, -1e300, -1e300)

    def at(self, free: Tensor) -> FreeFactor:
        """Its factor."""
        return FreeFactor(free, torch.zeros(()), self.transform)

    def quantiles(self, levels: list[float]) -> Tensor:
        """The nodes at these levels of its prior."""
        return self.nodes[(self.logs.softmax(0).cumsum(0).unsqueeze(1) < torch.tensor(levels)).sum(0)]
