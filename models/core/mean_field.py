"""The default guide: an independent normal for each latent site, in unconstrained coordinates."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor
from torch.distributions import biject_to

from cobayes.data.core.errors import InputError
from cobayes.models.core.distributions import is_real, tensor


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

    support: Any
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
        self.sites[name] = Coordinates(
            prior.support, transform, centre, unit, site["cond_indep_stack"], prior.event_dim, site["scale"]
        )
        site["value"], site["done"] = transform(centre), True


def find_coordinates(program: Callable[[], Any], given: Mapping[str, Tensor] | None = None) -> dict[str, Coordinates]:
    """Each latent site of a program, centred on the ``given`` value or else on a typical one."""
    with poutine.block(), torch.no_grad(), _Typical(given or {}) as typical:
        program()
    return typical.sites


class MeanField:
    """A guide like ``AutoNormal``, whose steps are in each prior's own units, so that any scale of data fits.

    For the sites named in ``points`` it is a point mass at the mode in unconstrained coordinates, Jacobian
    included: that mode exists even where the density itself is unbounded, as under Beta(0.1, 0.1).
    """

    def __init__(self, sites: dict[str, Coordinates], *, points: Collection[str] = (), spread: float = 0.1) -> None:
        self.sites = sites
        self._constrained = {name: site for name, site in sites.items() if not is_real(site.support)}
        # All sites share two flat parameters: the cost of a small step is in the number of tensors, not their size.
        self._sizes = [site.centre.numel() for site in sites.values()]
        self._centre, self._unit = self._flat(lambda _, site: site.centre), self._flat(lambda _, site: site.unit)
        self._varies = self._flat(lambda name, _: tensor(float(name not in points)))
        self._spread = spread * self._unit * self._varies
        self._weight = self._varies * self._flat(lambda _, site: self._weights(site, site.centre))
        self._constant = -self._weight @ (spread * self._unit * math.sqrt(2 * math.pi)).log()

    def _flat(self, part: Callable[[str, Coordinates], Tensor]) -> Tensor:
        parts = [part(name, site).expand(site.centre.shape).flatten() for name, site in self.sites.items()]
        return torch.cat([tensor([]), *parts])

    @staticmethod
    def _weights(site: Coordinates, like: Tensor) -> Tensor:
        batch = site.centre.dim() - max(
            0, site.event_dim + site.transform.domain.event_dim - site.transform.codomain.event_dim
        )
        weight = tensor(site.weight)
        return weight.reshape(*weight.shape, *[1] * (like.dim() - batch)) if weight.dim() else weight

    def resume(self, scales: Mapping[str, Tensor]) -> None:
        """Start some sites at an earlier fit's standard deviations. Call it before the first step."""
        wanted = self._flat(lambda name, _: tensor(scales.get(name, 0.0)))
        pyro.param("guide.log_scale", torch.where(wanted * self._spread > 0, wanted / self._spread, 1.0).log())

    def _parameters(self) -> tuple[Tensor, Tensor]:
        loc, log_scale = (
            pyro.param(f"guide.{name}", lambda: torch.zeros_like(self._centre)) for name in ("loc", "log_scale")
        )
        return self._centre.addcmul(self._unit, loc), log_scale

    def _by_site(self, flat: Tensor) -> list[Tensor]:
        return [
            part.reshape(site.centre.shape)
            for part, site in zip(flat.split(self._sizes), self.sites.values(), strict=True)
        ]

    def moments(self) -> dict[str, tuple[Tensor, Tensor]]:
        """Each site's mean and standard deviation in unconstrained coordinates."""
        if not self.sites:
            return {}
        loc, log_scale = self._parameters()
        return dict(
            zip(
                self.sites,
                zip(self._by_site(loc), self._by_site(self._spread * log_scale.exp()), strict=True),
                strict=True,
            )
        )

    def draw(self) -> tuple[dict[str, Tensor], Tensor]:
        """A value for each site, and their log density, both differentiable in the parameters."""
        if not self.sites:
            return {}, tensor(0.0)
        (loc, log_scale), noise = self._parameters(), torch.randn_like(self._centre)
        density = self._constant - self._weight @ log_scale.addcmul(noise, noise, value=0.5)
        values = dict(zip(self.sites, self._by_site(loc.addcmul(self._spread * noise, log_scale.exp())), strict=True))
        for name, site in self._constrained.items():
            free, values[name] = values[name], site.transform(values[name])
            jacobian = site.transform.log_abs_det_jacobian(free, values[name])
            is_plain = isinstance(site.weight, float) and site.weight == 1
            density = density - (jacobian if is_plain else jacobian * self._weights(site, jacobian)).sum()
        return values, density

    def __call__(self, *args: Any) -> dict[str, Tensor]:
        (values, density), plates = self.draw(), {}
        for name, site in self.sites.items():
            with ExitStack() as stack:
                for frame in site.frames:
                    if frame.name not in plates:
                        plates[frame.name] = pyro.plate(frame.name, frame.size, dim=frame.dim)
                    stack.enter_context(plates[frame.name])
                values[name] = pyro.sample(name, dist.Delta(values[name], event_dim=site.event_dim))
        if self.sites:
            pyro.factor("guide.density", density, has_rsample=True)
        return values
