"""A program's log density and its gradient, as a function of one vector."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import pyro.distributions as dist
import torch
from pyro import poutine
from pyro.distributions.util import scale_and_mask
from torch import Tensor

from cobayes.data import InputError
from cobayes.models.core.distributions import base_of, is_real, tensor
from cobayes.models.core.tracing import Coordinates, trace_of


class Density:
    """A point holds every latent site, in unconstrained coordinates and in its prior's own units."""

    def __init__(self, program: Callable[[], Any], sites: Mapping[str, Coordinates]) -> None:
        self.program, self.sites = program, sites
        self._sizes = [site.centre.numel() for site in sites.values()]
        self._centre = torch.cat([site.centre.flatten() for site in sites.values()])
        self._unit = torch.cat([site.unit.expand_as(site.centre).flatten() for site in sites.values()])
        self._normal: set[str] = set()
        self._find_normals()

    def _find_normals(self) -> None:
        """Sites with a fixed normal or log-normal prior, whose terms come to one quadratic in far fewer operations."""
        uneven = torch.arange(len(self._centre)).sin()
        with torch.enable_grad():
            runs = [trace_of(self.program, self.values((at * uneven).requires_grad_())).nodes for at in (0, 3, -3)]
        locs, precisions = [], []
        for name, site in self.sites.items():
            prior, shape = base_of(runs[0][name]["fn"]), site.centre.shape
            if all(_is_fixed_normal(nodes[name], prior) for nodes in runs):
                self._normal.add(name)
            locs.append(prior.loc.expand(shape).flatten() if name in self._normal else torch.zeros(shape.numel()))
            precisions.append(prior.scale.expand(shape).flatten() ** -2 if name in self._normal else 0 * locs[-1])
        self._loc, precision = (torch.cat(locs) - self._centre) / self._unit, torch.cat(precisions)
        self._precision = precision * self._unit**2 / 2
        self._constant = (precision[precision > 0] / math.tau).log().sum() / 2

    def _free(self, point: Tensor) -> dict[str, Tensor]:
        parts = zip(self.sites.items(), self._centre.addcmul(self._unit, point).split(self._sizes), strict=True)
        return {name: part.view(site.centre.shape) for (name, site), part in parts}

    def values(self, point: Tensor) -> dict[str, Tensor]:
        """Each site's value at a point."""
        return {name: self.sites[name].transform(free) for name, free in self._free(point).items()}

    def point(self, values: Mapping[str, Tensor]) -> Tensor:
        """The inverse of `values`."""
        free = [site.transform.inv(tensor(values[name])).flatten() for name, site in self.sites.items()]
        return ((torch.cat(free) - self._centre) / self._unit).nan_to_num(0.0, 0.0, 0.0)

    def log_density(self, point: Tensor) -> Tensor:
        """At one point, by a run of the program."""
        free = self._free(point)
        values = {name: self.sites[name].transform(each) for name, each in free.items()}
        total = self._constant - (point - self._loc).square() @ self._precision
        for name, site in trace_of(self.program, values).nodes.items():
            if site["type"] == "sample" and not poutine.util.site_is_subsample(site) and name not in self._normal:
                total = total + scale_and_mask(site["fn"].log_prob(site["value"]), site["scale"], site["mask"]).sum()
                if name in free and not is_real(self.sites[name].support):
                    total = total + self.sites[name].transform.log_abs_det_jacobian(free[name], values[name]).sum()
        return total

    def gradient(self, point: Tensor) -> tuple[Tensor, Tensor]:
        """The log density at a point, and its gradient."""
        with torch.enable_grad():
            found = self.log_density(point := point.detach().requires_grad_())
            return found.detach(), torch.autograd.grad(found, point)[0]

    def require_repeatable(self, point: Tensor) -> None:
        """Refuse a program with randomness that Pyro does not see."""
        with torch.no_grad():
            if not torch.allclose(self.log_density(point), self.log_density(point), rtol=1e-10, equal_nan=True):
                raise InputError(
                    "The program's density differs between two runs at the same values. Draw everything random with "
                    "pyro.sample."
                )


def _is_unweighted(site: Any) -> bool:
    """Whether a site of a trace has neither a scale nor a mask."""
    return site["mask"] is None and isinstance(site["scale"], float) and site["scale"] == 1


def _is_fixed_normal(site: Any, first: Any) -> bool:
    prior = base_of(site["fn"])
    if not _is_unweighted(site) or type(prior) not in (dist.Normal, dist.LogNormal) or type(prior) is not type(first):
        return False
    pairs = (prior.loc, first.loc), (prior.scale, first.scale)
    return all(torch.equal(own, other) and not own.requires_grad for own, other in pairs)
