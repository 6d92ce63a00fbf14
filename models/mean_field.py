"""The default guide: an independent normal for each latent site, in unconstrained coordinates."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from pyro.distributions.util import sum_rightmost
from torch import Tensor
from torch.distributions import biject_to

from cobayes.data.errors import InputError
from cobayes.models.distributions import is_real, tensor


def latent_sites(trace: Any) -> Iterator[tuple[str, Any]]:
    """The sample sites of a trace that are neither observed nor a plate's own."""
    for name, site in trace.nodes.items():
        if site["type"] == "sample" and not site["is_observed"] and not poutine.util.site_is_subsample(site):
            yield name, site


def transform_of(name: str, prior: Any) -> Any:
    """The map from unconstrained coordinates to a prior's support."""
    try:
        return biject_to(prior.support)
    except NotImplementedError:
        raise InputError(
            f"Site {name!r} has a {type(prior).__name__} prior, which has no continuous coordinates for SVI. "
            "Use a continuous prior; for a precision matrix, cobayes.models.Wishart."
        ) from None


def _moment(prior: Any, name: str) -> Tensor | None:
    try:
        value = tensor(getattr(prior, name)).detach().expand(prior.shape())
    except NotImplementedError:
        return None
    return value if bool(value.isfinite().all()) else None


def centre_and_unit(name: str, prior: Any) -> tuple[Tensor, Tensor]:
    """A typical point of a prior in unconstrained coordinates, and the size of a typical step away from it."""
    transform, mean = transform_of(name, prior), _moment(prior, "mean")
    if mean is None:
        centre = transform.inv(tensor(prior.sample((31,)))).nan_to_num().median(0).values.detach()
    else:
        centre = transform.inv(mean)
    if not is_real(prior.support):
        return centre, torch.ones_like(centre)
    unit = _moment(prior, "stddev")
    return centre, (prior.sample((31,)) - centre).abs().median(0).values if unit is None else unit


@dataclass
class Coordinates:
    """Where a site lives: ``transform(centre + unit * x)``, inside the plates ``frames``, scaled by ``weight``."""

    transform: Any
    centre: Tensor
    unit: Tensor
    frames: tuple[Any, ...]
    event_dim: int
    weight: Any = 1.0


class _Typical(poutine.messenger.Messenger):
    def __init__(self, given: Mapping[str, Tensor]) -> None:
        self.given = given
        self.sites: dict[str, Coordinates] = {}

    def _pyro_sample(self, site: Any) -> None:
        if site["is_observed"] or poutine.util.site_is_subsample(site):
            return
        name, prior = site["name"], site["fn"]
        transform = transform_of(name, prior)
        centre, unit = centre_and_unit(name, prior)
        if name in self.given:
            centre = transform.inv(self.given[name].detach())
        self.sites[name] = Coordinates(transform, centre, unit, site["cond_indep_stack"], prior.event_dim, site["scale"])
        site["value"], site["done"] = transform(centre), True


def find_coordinates(program: Callable[[], Any], given: Mapping[str, Tensor] | None = None) -> dict[str, Coordinates]:
    """Each latent site of a program, centred on the ``given`` value or else on a typical one."""
    with poutine.block(), torch.no_grad(), _Typical(given or {}) as typical:
        program()
    return typical.sites


class MeanField:
    """A guide like ``AutoNormal``, whose steps are in each prior's own units, so that any scale of data fits.

    For the sites named in ``points`` it is a point mass at the mode in unconstrained coordinates, Jacobian included: that mode
    exists even where the density itself is unbounded, as under Beta(0.1, 0.1).
    """

    def __init__(self, sites: dict[str, Coordinates], *, points: Collection[str] = (), spread: float = 0.1) -> None:
        self.sites, self.points, self.spread = sites, points, spread

    def moments(self, name: str) -> tuple[Tensor, Tensor]:
        """A site's mean and standard deviation in unconstrained coordinates."""
        site = self.sites[name]
        loc = site.centre + site.unit * pyro.param(f"{name}.loc", lambda: torch.zeros_like(site.centre))
        if name in self.points:
            return loc, torch.zeros_like(loc)
        log_scale = pyro.param(f"{name}.log_scale", lambda: torch.zeros_like(site.centre))
        return loc, site.unit * self.spread * log_scale.exp()

    def __call__(self, *args: Any) -> dict[str, Tensor]:
        values, plates = {}, {}
        for name, site in self.sites.items():
            free, scale = self.moments(name)
            density = torch.zeros_like(free)
            if name not in self.points:
                noise = torch.randn_like(free)
                free, density = free + scale * noise, -(noise**2 + tensor(2 * torch.pi).log()) / 2 - scale.log()
            value = site.transform(free)
            batch = value.dim() - site.event_dim
            jacobian = site.transform.log_abs_det_jacobian(free, value)
            density = sum_rightmost(density, density.dim() - batch) - sum_rightmost(jacobian, jacobian.dim() - batch)
            with ExitStack() as stack:
                for frame in site.frames:
                    if frame.name not in plates:
                        plates[frame.name] = pyro.plate(frame.name, frame.size, dim=frame.dim)
                    stack.enter_context(plates[frame.name])
                values[name] = pyro.sample(name, dist.Delta(value, density * site.weight, event_dim=site.event_dim))
        return values
