"""Taking in a user's own inference: the draws of a trained guide, or of a sampler."""

from collections.abc import Callable, Mapping
from typing import Any

import pyro
import torch
from pyro.infer.autoguide import AutoGuide
from torch import Tensor, nn

from cobayes.data import InputError
from cobayes.data.core.errors import listing
from cobayes.inference.core.guides import KEPT_DRAWS, guide_draws, with_spread
from cobayes.inference.core.learned import Learned
from cobayes.inference.core.posterior import DrawsFactor, Factor, Posterior
from cobayes.models.core.distributions import tensor
from cobayes.models.core.settings import Configurable
from cobayes.models.core.tracing import Coordinates

Draws = dict[str, Tensor]


def trained_draws(guide: Any, data: Any, store: dict[str, Any]) -> Draws:
    """Draws of a guide, under the param store that the user's loop left."""
    if not callable(guide) or isinstance(guide, type):
        raise InputError(f"guide must be the guide that your SVI loop trained, not {guide!r}.")
    is_new = isinstance(guide, AutoGuide) and guide.prototype_trace is None
    with pyro.get_param_store().scope({part: dict(held) for part, held in store.items()}) as used:
        draws = {} if is_new else guide_draws(with_spread(guide, data), data, KEPT_DRAWS)
    # An autoguide holds its own parameters, so it outlives a cleared store.
    untrained = [] if isinstance(guide, nn.Module) else [name for name in used["params"] if name not in store["params"]]
    if is_new or untrained:
        raise InputError(
            f"The guide has not been trained{f': the param store lacks {listing(untrained)}' * bool(untrained)}. "
            "Call from_guide after your SVI loop, and before clearing the store."
        )
    # For a guide without assignments, a block model learns their logits itself.
    logits = {name.removesuffix("_logits"): each for name, each in store["params"].items() if name.endswith("_logits")}
    return {f"{name}_cluster": tensor(each.detach()).softmax(-1).unsqueeze(0) for name, each in logits.items()} | draws


def trained_params(model: Configurable, program: Callable[[], Any], store: dict[str, Any]) -> dict[str, Tensor]:
    """What the program has learned in the user's store."""
    learned = Learned(model, program, store["params"])
    shapes = {name: value.shape for name, value in store["params"].items()}
    own = {name: value for name, value in learned.tensors.items() if not name.startswith("buffer.")}
    lacking = [name for name, value in own.items() if shapes.get(name) != value.shape]
    if lacking:
        raise InputError(
            f"The program has the parameters {listing(lacking)}, which Pyro's param store lacks. Make this call "
            "straight after your own run, before clearing the store."
        )
    return learned.values()


def by_chain(samples: Any, sites: Mapping[str, Coordinates]) -> list[Draws]:
    """Each chain's draws, from samples that are grouped by chain or are of one chain."""
    if not isinstance(samples, Mapping):
        raise InputError(f"samples must be a dict, as mcmc.get_samples() gives, not a {type(samples).__name__}.")
    given = {name: torch.as_tensor(value).detach().cpu() for name, value in samples.items()}
    leading = {given[name].shape[: given[name].dim() - sites[name].typical.dim()] for name in sites if name in given}
    if len(leading) != 1 or len(shape := leading.pop()) not in (1, 2) or not shape.numel():
        wanted = ", ".join(f"{name} {tuple(site.typical.shape)}" for name, site in sites.items())
        raise InputError(f"samples must have (chains, draws) in front of the shape of each site: {wanted}.")
    return (
        [given] if len(shape) == 1 else [{name: value[at] for name, value in given.items()} for at in range(shape[0])]
    )


def posterior_of(draws: Draws, sites: Mapping[str, Coordinates], params: dict[str, Tensor]) -> Posterior:
    """Of one chain, whose draws are checked against the program's sites."""
    if missing := [name for name in sites if name not in draws]:
        raise InputError(f"There are no draws of {listing(missing)}. The program's sites are {listing(sites, 20)}.")
    factors: dict[str, Factor] = {}
    for name, site in sites.items():
        value, shape = tensor(draws[name]), site.typical.shape
        if value[0].squeeze().shape != site.typical.squeeze().shape:
            raise InputError(f"Site {name!r} has the shape {tuple(shape)} on this data, not {tuple(value.shape[1:])}.")
        value = value.reshape(len(value), *shape)
        if not value.isfinite().all() or not site.support.check(value).all():
            raise InputError(
                f"Some draws of {name!r} are not numbers in its range. Check that your run did not diverge."
            )
        factors[name] = DrawsFactor.of(value.clone())
    return Posterior(factors, params)
