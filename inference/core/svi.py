"""Gradient steps on Pyro's ELBO, with the default guide and optimiser or the user's."""

import copy
import math
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any

import pyro
import torch
from pyro import poutine
from pyro.infer.autoguide import AutoLaplaceApproximation
from pyro.optim import PyroLRScheduler
from torch import Tensor, nn
from torch.optim.lr_scheduler import ReduceLROnPlateau

from cobayes.data import InputError
from cobayes.inference.core.driver import Driver, Options, Run
from cobayes.inference.core.guides import KEPT_DRAWS, guide_draws, private_guide, with_spread
from cobayes.inference.core.learned import Learned
from cobayes.inference.core.posterior import DrawsFactor, Factor, FreeFactor, NormalFactor, Posterior
from cobayes.models.core.distributions import tensor
from cobayes.models.core.mean_field import MeanField, Rows
from cobayes.models.core.tracing import Coordinates, is_latent, trace_of, typical_values

Pace = Callable[[str, Tensor], dict[str, Any]]
"""Gives Adam's settings for a parameter, from its name and itself."""


def _adams(params: Mapping[str, Tensor], pace: Pace) -> list[torch.optim.Optimizer]:
    """One optimiser for all parameters with the same settings. A sparse gradient moves only the rows that it names."""
    groups: dict[tuple[Any, ...], list[Tensor]] = {}
    for name, param in params.items():
        groups.setdefault((param.grad is not None and param.grad.is_sparse, *pace(name, param).items()), []).append(
            param
        )
    return [
        torch.optim.SparseAdam(group, **dict(settings))
        if sparse
        else torch.optim.Adam(group, fused=True, **dict(settings))
        for (sparse, *settings), group in groups.items()
    ]


def continued(sites: Mapping[str, Coordinates], earlier: Mapping[str, Factor]) -> tuple[dict[str, Coordinates], Any]:
    """The sites that an earlier posterior fits, centred on it, and the standard deviations that it has for them."""
    centred = {
        name: replace(site, centre=site.transform.inv(mean))
        for name, site in sites.items()
        if name in earlier and site.can_be(mean := tensor(earlier[name].mean))
    }
    scales = {}
    for name in centred:
        if isinstance(factor := earlier[name], FreeFactor):
            scales[name] = factor.scale
        elif isinstance(factor, NormalFactor) and not factor.given:
            scales[name] = factor.precision.diagonal(dim1=-2, dim2=-1).rsqrt()
    return centred, scales


def require_batches(program: Callable[[], Any], plate: str, count: int) -> None:
    """Check that a program scores only the rows of a plate that it is given."""
    try:
        with poutine.trace() as tracer:
            pyro.plate(plate, count, subsample=torch.zeros(1, dtype=torch.long))
        trace = trace_of(poutine.replay(program, tracer.trace))
        trace.compute_log_prob()
        scored = [site for site in trace.nodes.values() if "log_prob" in site]
        sizes = {site["log_prob"].shape[-1] for site in scored if plate in [f.name for f in site["cond_indep_stack"]]}
    except RuntimeError:
        sizes = set()
    if sizes != {1}:
        raise InputError(
            f"For minibatches, the program must score only the rows of its plate: `with pyro.plate({plate!r}, n) as "
            "rows`, and then `obs=records[rows]`."
        )


class Stepper:
    """SVI on some latent sites of ``program(data)`` and on what it learns, slowing down when the objective levels off.

    Parameters
    ----------
    rate, pace
        The default optimiser's first learning rate, or all of its settings.
    rows : Rows, optional
        A plate from which each step takes the next ``batch`` of ``options.batch_size`` rows, an epoch at a time.
    averaged : collection of str
        The sites that even a MAP fit averages over.
    extra_guide, loss
        For discrete sites.
    family, start
        The default guide's class, and what is passed to it.
    """

    slowdowns = 3

    def __init__(
        self,
        program: Callable[[Any], Any],
        data: Any,
        sites: Mapping[str, Coordinates],
        options: Options,
        learned: Learned | None,
        *,
        rate: float = 0.1,
        pace: Pace | None = None,
        rows: Rows | None = None,
        averaged: Collection[str] = (),
        extra_guide: Callable[[Any], Any] | None = None,
        loss: Any = None,
        family: type[MeanField] = MeanField,
        **start: Any,
    ) -> None:
        self.data, self.sites, self._learned = data, sites, learned
        self.batch: Tensor | None = None
        self._batches = self._epochs(rows, options.batch_size)
        points = set(sites) - set(averaged) if options.method == "map" else ()
        self.guide: Any = family(sites, points=points, rows=rows, **start)
        if options.guide is not None and sites:
            self.guide = private_guide(
                options.guide, poutine.block(program, hide_fn=self._is_foreign), typical_values(sites)
            )
            if missing := set(sites) - set(guide_draws(self.guide, data, 1)):
                raise InputError(f"The guide has no site for {sorted(missing)}. It must cover {list(sites)}.")
            if extra_guide is not None and isinstance(self.guide, AutoLaplaceApproximation):
                raise InputError(
                    "A Laplace approximation cannot see the assignments of a dense program. Use AutoNormal."
                )

        def guide(data: Any) -> None:
            if isinstance(self.guide, MeanField):
                self.guide(data, self.batch)
            else:
                if rows and self.batch is not None:
                    pyro.plate(rows.plate, rows.count, subsample=self.batch)
                poutine.block(self.guide, hide_fn=self._is_foreign)(data)
            if extra_guide is not None:
                extra_guide(data)

        def default_pace(name: str, param: Tensor) -> dict[str, Any]:
            is_weight = learned is not None and name in learned.tensors and isinstance(param, nn.Parameter)
            # A short memory, since the first gradients are far larger than the later ones.
            return {"lr": rate / 5 if is_weight else rate, "betas": (0.8, 0.95)}

        self._pace, self._users = pace or default_pace, copy.deepcopy(options.optim)
        self.optimisers: list[torch.optim.Optimizer] = []
        self._gradient = partial((loss or pyro.infer.Trace_ELBO()).loss_and_grads, program, guide, data)
        self._best, self._stalls = -math.inf, 0

    @staticmethod
    def _epochs(rows: Rows | None, size: int | None) -> Iterator[Tensor | None]:
        while True:
            yield from torch.randperm(rows.count).split(size) if rows and size else [None]

    def _is_foreign(self, site: Any) -> bool:
        return is_latent(site) and site["name"] not in self.sites and not site["infer"].get("is_auxiliary")

    def step(self) -> float:
        """Take a step, and return its objective. A user's scheduler takes one too."""
        self.batch = next(self._batches)
        with self._learned.training() if self._learned else nullcontext(), torch.enable_grad():
            loss = float(self._gradient())
        self.batch, params = None, dict(pyro.get_param_store().named_parameters())
        self._update(params, loss)
        for param in params.values():
            param.grad = None
        return -loss

    def _update(self, params: dict[str, Tensor], loss: float) -> None:
        if self._users is None:
            self.optimisers = self.optimisers or _adams(params, self._pace)
            for each in self.optimisers:
                each.step()
        else:
            self._users([param for param in params.values() if param.grad is not None])
            if isinstance(self._users, PyroLRScheduler):
                self._users.step(*[loss] * (self._users.pt_scheduler_constructor is ReduceLROnPlateau))

    def judge(self, objective: float, least_gain: float) -> bool:
        """Slow down if a round gained too little, and say if even the slowest steps gain nothing.

        A user's optimiser keeps its own pace, and gets longer.
        """
        if objective < self._best + least_gain and self._stalls <= self._most_stalls:
            self._stalls += 1
            self._slow_down()
        self._best = max(self._best, objective)
        return self._stalls > self._most_stalls

    @property
    def _most_stalls(self) -> int:
        return self.slowdowns * (1 if self._users is None else 2)

    def _slow_down(self) -> None:
        for each in self.optimisers:
            each.param_groups[0]["lr"] *= 0.4

    def ascend(self, driver: Driver, least_gain: float, patience: int = 0, round_size: int = 25) -> Run:
        """Rounds of steps until they level off.

        With ``patience``, the default guide holds the scales for so many rounds, since they would shrink to fit a
        random start. Steps then keep full pace until so many rounds together gain too little.
        """
        is_warm = not patience

        def has_converged(run: Run) -> bool:
            nonlocal is_warm
            self._hold(len(run.history) < patience)
            if not is_warm and len(run.history) >= 2 * patience:
                is_warm = max(run.history[-patience:]) < max(run.history[:-patience]) + least_gain
            fewest_left = max(0, 2 * patience - len(run.history)) + max(1, self._most_stalls - self._stalls)
            driver.progress.reach(len(run.history) / (len(run.history) + fewest_left))
            return self.judge(run.objective, least_gain if is_warm else -math.inf)

        self._hold(patience > 0)
        return driver.ascend(self.step, has_converged, max_steps=5000, round_size=round_size)

    def _hold(self, is_held: bool) -> None:
        if isinstance(self.guide, MeanField):
            self.guide.holds_scales = is_held

    def factors(self, draws: int | None = None) -> dict[str, Factor]:
        """The guide as it stands. A user's gives this many quick ``draws``, or else those that a fit keeps."""
        if isinstance(self.guide, MeanField):
            with poutine.block():
                moments = {
                    name: [each.detach().clone() for each in pair] for name, pair in self.guide.moments().items()
                }
            return {name: FreeFactor(loc, scale, self.sites[name].transform) for name, (loc, scale) in moments.items()}
        drawn = guide_draws(self.guide if draws else with_spread(self.guide, self.data), self.data, draws or KEPT_DRAWS)
        return {name: DrawsFactor.of(drawn[name]) for name in self.sites}

    def posterior(self) -> Posterior:
        """What a fit keeps."""
        return Posterior(self.factors(), self._learned.values() if self._learned else {}).to("cpu")
