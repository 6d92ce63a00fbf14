"""A user's guide: making a private one for a program, and drawing the posterior that it stands for."""

import copy
import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from pyro.infer.autoguide import AutoGuide, AutoLaplaceApproximation, init_to_median, init_to_value
from pyro.infer.autoguide.initialization import InitMessenger
from torch import Tensor, nn

from cobayes.data import InputError
from cobayes.models.core.distributions import tensor
from cobayes.models.core.tracing import latent_sites, trace_of

KEPT_DRAWS = 500
_LARGEST_HESSIAN = 5000


def private_guide(given: Any, program: Callable[[Any], Any], start: Mapping[str, Tensor]) -> Any:
    """A guide for ``program`` from an autoguide (class, instance or factory) or a function of the data."""
    if isinstance(given, type):
        if "init_loc_fn" not in inspect.signature(given).parameters:
            return given(program)
        return given(program, init_loc_fn=init_to_value(values=dict(start), fallback=init_to_median))
    if isinstance(given, AutoGuide):
        if given.prototype_trace is not None:
            raise InputError("This guide has already been run. Pass its class, or use from_guide(model, data, guide).")
        if isinstance(given, nn.ModuleList):
            raise InputError("Pass an AutoGuideList as a function that builds it from a model: guide=lambda model: ...")
        guide = copy.deepcopy(given)
        # An autoguide offers no way to change its model, which it keeps in a tuple.
        guide._model = (InitMessenger(getattr(guide, "init_loc_fn", init_to_median))(program),)
        return guide
    if not callable(given):
        raise InputError(f"guide must be an autoguide class such as AutoNormal, or a function, not {given!r}.")
    # Only a call tells a factory from a guide. A guide that fails on a model reports its own errors at the first step.
    with suppress(Exception), poutine.block(), pyro.get_param_store().scope():
        if callable(built := given(program)):
            return built
    return given


def with_spread(guide: Any, data: Any) -> Any:
    """A Laplace approximation trains as a point. This gives the normal around that point; any other guide as it is."""
    if isinstance(guide, nn.ModuleList) and any(isinstance(part, AutoLaplaceApproximation) for part in guide):
        raise InputError("A Laplace approximation of some sites alone gives them no spread. Use it for all, or none.")
    if not isinstance(guide, AutoLaplaceApproximation):
        return guide
    if guide.latent_dim > _LARGEST_HESSIAN:
        raise InputError(
            f"A Laplace approximation takes at most {_LARGEST_HESSIAN:,} numbers, not {guide.latent_dim:,}. "
            "Use AutoLowRankMultivariateNormal."
        )
    try:
        with poutine.block(), torch.enable_grad():
            return guide.laplace_approximation(data)
    except torch.linalg.LinAlgError:
        raise InputError(
            "The density is not curved downwards in every direction where training ended, so there is no Laplace "
            "approximation. Use AutoMultivariateNormal, or train for longer."
        ) from None


def guide_draws(guide: Any, data: Any, count: int) -> dict[str, Tensor]:
    """Draws, shape (count, ...), of each of a guide's sites. A categorical one gives its probabilities."""
    with torch.no_grad():
        runs = [dict(latent_sites(trace_of(lambda: guide(data)))) for _ in range(count)]
        return {
            name: torch.stack([tensor(run[name]["fn"].probs if is_choice else run[name]["value"]) for run in runs])
            for name, site in runs[0].items()
            for is_choice in [isinstance(site["fn"], dist.Categorical)]
            if not site["infer"].get("is_auxiliary")
        }
