"""Reading a Pyro program: its latent sites, where each of them lives, and what it says at one site."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import torch
from pyro import poutine
from pyro.poutine.messenger import Messenger
from torch import Tensor

from cobayes.data import InputError
from cobayes.models.core.distributions import base_of, bijection_to, is_real, tensor
from cobayes.models.core.isolation import current_device, isolated


def is_latent(site: Any) -> bool:
    """Whether a site is sampled, and is neither observed nor a plate's own."""
    return site["type"] == "sample" and not site["is_observed"] and not poutine.util.site_is_subsample(site)


def latent_sites(trace: Any) -> Iterator[tuple[str, Any]]:
    """The latent sites of a trace, by name."""
    return ((name, site) for name, site in trace.nodes.items() if is_latent(site))


def trace_of(program: Callable[[], Any], values: Mapping[str, Tensor] | None = None) -> Any:
    """Run a program, unseen by any other handler, with some sites held at values."""
    with poutine.block():
        return poutine.trace(poutine.condition(program, dict(values or {}))).get_trace()


class _Reached(Exception):
    """Ends a run early, with the site that was wanted."""


def read_site(program: Callable[[], Any], name: str, values: Mapping[str, Tensor], *handlers: Messenger) -> Any:
    """Run a program only as far as a site, which is returned."""

    class Stop(Messenger):
        def _pyro_post_sample(self, site: Any) -> None:
            if site["name"] == name:
                raise _Reached(site)

    try:
        with ExitStack() as stack:
            for handler in (poutine.block(), Stop(), *handlers, poutine.condition(data=dict(values))):
                stack.enter_context(handler)
            program()
    except _Reached as reached:
        return reached.args[0]
    raise InputError(f"The answers are read from the program's site {name!r}, which it does not have. Keep that name.")


@dataclass(frozen=True)
class Coordinates:
    """Where a site lives: ``transform(centre + unit * x)``, inside the plates ``frames``.

    ``scale`` is what the program multiplies its log probability by, and ``role`` what it declares in ``infer=``.
    """

    support: Any
    transform: Any
    centre: Tensor
    unit: Tensor
    frames: tuple[Any, ...]
    event_dim: int
    scale: Any
    role: Mapping[str, Any]

    @property
    def typical(self) -> Tensor:
        """The value at the centre."""
        return self.transform(self.centre)

    def is_in(self, plate: str | None) -> bool:
        """Whether the site has a value for each row of a plate."""
        return any(frame.name == plate for frame in self.frames)

    def can_be(self, value: Tensor) -> bool:
        """Whether a value has the site's shape and lies strictly inside its support."""
        has_shape = value.shape == self.typical.shape
        return has_shape and bool(self.support.check(value).all()) and bool(self.transform.inv(value).isfinite().all())


def _moment(prior: Any, name: str) -> Tensor | None:
    try:
        value = tensor(getattr(prior, name)).detach().expand(prior.shape())
    except NotImplementedError:
        return None
    return value if bool(value.isfinite().all()) else None


def _coordinates(site: Any) -> Coordinates:
    prior = site["fn"]
    try:
        transform = bijection_to(prior.support)
    except NotImplementedError:
        raise InputError(
            f"Site {site['name']!r} has a {type(base_of(prior)).__name__} prior, which has no continuous coordinates "
            "for SVI. Use a continuous prior; for a precision matrix, cobayes.models.Wishart."
        ) from None

    def draws() -> Tensor:
        # The same ones each time: a guide's parameters are relative to the centre.
        with isolated(0, current_device()):
            return transform.inv(tensor(prior.sample((31,)))).nan_to_num()

    mean = _moment(prior, "mean")
    centre = draws().median(0).values if mean is None else transform.inv(mean)
    unit = _moment(prior, "stddev") if is_real(prior.support) else torch.ones_like(centre)
    unit = (draws() - centre).abs().median(0).values if unit is None else unit
    frames = site["cond_indep_stack"]
    return Coordinates(prior.support, transform, centre, unit, frames, prior.event_dim, site["scale"], site["infer"])


def find_coordinates(
    program: Callable[[], Any], given: Mapping[str, Tensor] | None = None, shift: float = 0.0
) -> dict[str, Coordinates]:
    """Each latent site of a program, centred on the ``given`` value if it can be, and else on a typical one.

    With ``shift``, each site is run that many units from its centre, in an uneven pattern that is never random.
    """
    sites = {}

    class Place(Messenger):
        def _pyro_sample(self, site: Any) -> None:
            if is_latent(site):
                found, value = _coordinates(site), (given or {}).get(site["name"])
                if value is not None and found.can_be(value := tensor(value).detach()):
                    found = replace(found, centre=found.transform.inv(value))
                if shift:
                    uneven = torch.arange(1.0, found.centre.numel() + 1).sin().reshape(found.centre.shape)
                    found = replace(found, centre=found.centre + shift * found.unit * uneven)
                sites[site["name"]], site["value"], site["done"] = found, found.typical, True

    with poutine.block(), torch.no_grad(), Place():
        program()
    return sites


def typical_values(sites: Mapping[str, Coordinates]) -> dict[str, Tensor]:
    """Each site's value at its centre."""
    return {name: site.typical for name, site in sites.items()}


def require_fixed_supports(program: Callable[[], Any]) -> None:
    """Check that no site's range follows another site, since a guide's coordinates could not follow it."""
    first, second = find_coordinates(program), find_coordinates(program, shift=1.0)
    if list(first) != list(second):
        raise InputError(f"The program samples {sorted(set(first) ^ set(second))} only in some runs. Always sample it.")
    for name, site in first.items():
        if not torch.equal(site.typical, second[name].transform(site.centre)):
            raise InputError(
                f"The range of site {name!r} depends on another site. Sample it on a fixed range, and scale it."
            )
