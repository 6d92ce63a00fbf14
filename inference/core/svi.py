"""Gradient steps through ``pyro.infer.SVI``, with the default guide and optimiser or the user's."""

import copy
import inspect
import math
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import Any

import pyro
import torch
from pyro import poutine
from pyro.infer.autoguide import AutoGuide, init_to_median, init_to_value
from pyro.infer.autoguide.initialization import InitMessenger
from torch import Tensor

from cobayes.data import InputError
from cobayes.inference.core.elbo import MeanFieldELBO
from cobayes.inference.core.factors import DrawsFactor, FreeFactor, Posterior
from cobayes.inference.core.optimisers import Adam
from cobayes.inference.core.options import DivergenceError, Options, Run
from cobayes.models.core.mean_field import Coordinates, MeanField, latent_sites

KEPT_DRAWS = 500
"""How many draws of a user's guide a fit keeps."""


def user_guide(given: Any, program: Callable[[Any], Any], start: Mapping[str, Tensor]) -> Any:
    """A private guide for ``program`` from an autoguide (class, instance or factory) or a function of the data."""
    if isinstance(given, type):
        if "init_loc_fn" not in inspect.signature(given).parameters:
            return given(program)
        return given(program, init_loc_fn=init_to_value(values=dict(start), fallback=init_to_median))
    if isinstance(given, AutoGuide):
        if given.prototype_trace is not None:
            raise InputError("This guide has already been run. Pass a fresh one, or its class: guide=AutoNormal.")
        return _aimed_at(copy.deepcopy(given), program)
    if not callable(given):
        raise InputError(f"guide must be an autoguide class such as AutoNormal, or a function, not {given!r}.")
    # Only a call tells a factory from a guide. A guide that fails on a model reports its own errors at the first step.
    with suppress(Exception), poutine.block(), pyro.get_param_store().scope():
        if callable(built := given(program)):
            return built
    return given


def _aimed_at(guide: Any, program: Callable[[Any], Any]) -> Any:
    if isinstance(guide, torch.nn.ModuleList):
        raise InputError("Pass an AutoGuideList as a function that builds it from a model: guide=lambda model: ...")
    # An autoguide offers no way to change its model, which it keeps in a tuple.
    guide._model = (InitMessenger(getattr(guide, "init_loc_fn", init_to_median))(program),)
    return guide


class Stepper:
    """SVI on the given latent sites of ``program(data)``, slowing down each time the objective levels off.

    A MAP fit takes a point for each site but the ``local`` ones, which it averages over.
    """

    SLOWDOWNS = 3

    def __init__(
        self,
        program: Callable[[Any], Any],
        data: Any,
        sites: dict[str, Coordinates],
        options: Options,
        *,
        rate: float = 0.1,
        spread: float = 0.1,
        extra_guide: Callable[[Any], Any] | None = None,
        loss: Any = None,
        local: Collection[str] = (),
    ) -> None:
        self.data, self.sites = data, sites
        self.guide: Any = MeanField(
            sites, points=set(sites) - set(local) if options.method == "map" else (), spread=spread
        )
        if options.guide is not None and sites:
            start = {name: site.transform(site.centre) for name, site in sites.items()}
            self.guide = self._restricted(
                user_guide(options.guide, poutine.block(program, hide_fn=self._is_foreign), start)
            )
        if loss is None and extra_guide is None and isinstance(self.guide, MeanField):
            loss = MeanFieldELBO(self.guide)
        # A short memory, since the first gradients are far larger than the later ones.
        self.optimiser = Adam(rate, betas=(0.8, 0.95)) if options.optim is None else copy.deepcopy(options.optim)

        def guide(data: Any) -> None:
            self.guide(data)
            if extra_guide is not None:
                extra_guide(data)

        self._svi = pyro.infer.SVI(program, guide, self.optimiser, loss or pyro.infer.Trace_ELBO())
        self._best, self.stalls = -math.inf, 0

    def _is_foreign(self, site: Any) -> bool:
        latent = site["type"] == "sample" and not site["is_observed"] and not poutine.util.site_is_subsample(site)
        return latent and site["name"] not in self.sites and not site["infer"].get("is_auxiliary")

    def _restricted(self, guide: Any) -> Any:
        restricted = poutine.block(guide, hide_fn=self._is_foreign)
        with poutine.block():
            covered = dict(latent_sites(poutine.trace(restricted).get_trace(self.data)))
        missing = [name for name in self.sites if name not in covered]
        if missing:
            raise InputError(f"The guide has no site for {missing}. It must cover {list(self.sites)}.")
        return restricted

    def step(self, count: int = 1) -> float:
        """Take steps, and return the mean of their objectives."""
        try:
            objective = -sum(self._svi.step(self.data) for _ in range(count)) / count
        except torch.linalg.LinAlgError as error:
            raise DivergenceError from error
        if not math.isfinite(objective):
            raise DivergenceError
        return objective

    def judge(self, objective: float, least_gain: float) -> None:
        """Slow down if a round of steps gained too little."""
        if objective < self._best + least_gain:
            self.stalls += 1
            if isinstance(self.optimiser, Adam):
                self.optimiser.rate *= 0.4
        self._best = max(self._best, objective)

    @property
    def converged(self) -> bool:
        """Whether even the slowest steps gain nothing. A user's optimiser keeps its pace, and gets longer."""
        return self.stalls > self.SLOWDOWNS * (1 if isinstance(self.optimiser, Adam) else 2)

    def run(self, options: Options, least_gain: float, max_steps: int, round_size: int = 25, warm_up: int = 0) -> Run:
        """Take rounds of steps until they converge, run out or are interrupted. The ``warm_up`` keeps full pace."""
        run, left = Run(), options.max_steps or max_steps
        try:
            while left > 0 and not self.converged:
                count = min(round_size, left)
                run.history.append(self.step(count))
                self.judge(run.history[-1], least_gain if len(run.history) > warm_up else -math.inf)
                options.progress.advance(run.history[-1], count)
                left -= count
        except KeyboardInterrupt:
            run.interrupted = True
        run.converged = self.converged
        return run

    def posterior(self, draws: int = KEPT_DRAWS) -> Posterior:
        """The guide as it stands."""
        with torch.no_grad(), poutine.block():
            if isinstance(self.guide, MeanField):
                return {
                    name: FreeFactor(*pair, self.sites[name].transform) for name, pair in self.guide.moments().items()
                }
            traces = [poutine.trace(self.guide).get_trace(self.data) for _ in range(draws)]
            return {name: DrawsFactor(torch.stack([t.nodes[name]["value"] for t in traces], -1)) for name in self.sites}
