"""Fitting by sampling: warm chains, the draws that they keep, and whether they have mixed."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from pyro.ops.stats import split_gelman_rubin
from torch import Tensor

from cobayes.inference.core import nuts
from cobayes.inference.core.density import Density, is_unweighted
from cobayes.inference.core.diagnosis import Finding
from cobayes.inference.core.driver import Driver, Run
from cobayes.inference.core.nuts import Draw
from cobayes.inference.core.posterior import Posterior
from cobayes.inference.core.sampling import Chains
from cobayes.models.core.tracing import trace_of

_NUTS_WARM_UP = 40
_PRIOR_NUMBERS = 1e6
_LONGEST = 4
"""Short chains that have not mixed go on, to at most this many times their first length."""
_CLOSE = 1.1
"""From this R-hat up, another seed moves the figures visibly."""
_R_HAT = 1.4
"""Below it, the chains' own differences are under half of an answer's variance, which pooling them takes in."""
Sampled = list[tuple[Posterior, Run]]


class Lengths(NamedTuple):
    """A short chain's trajectories, the gradient steps of each, and their first size.

    A density that is ``whitened``, with this many gradients at once, needs too few steps to be worth compiling.
    """

    warm_up: int = 44
    draws: int = 32
    leaps: int = 32
    step_size: float = 0.1
    whitened: int = 0


def sample(
    density: Density,
    kept: Collection[str],
    params: dict[str, Tensor],
    driver: Driver,
    starts: Sequence[Mapping[str, Tensor]],
    has_mixed: Callable[[Sampled], bool],
    lengths: Lengths = Lengths(),  # noqa: B008
) -> Sampled:
    """Each chain's draws of the ``kept`` sites. There is a chain for each start, which gives every site a value."""
    options = driver.options

    summary = partial(nuts.summary, density, kept, params)

    def by_chain(draws: Sequence[Draw], run: Run) -> Sampled:
        return [
            summary(
                [
                    Draw(each.points[at], {name: value[at].item() for name, value in each.stats.items()})
                    for each in draws
                ],
                replace(run, history=[float(each.stats["lp"][at]) for each in chains.draws]),
            )
            for at in range(len(starts))
        ]

    if not _has_evidence(density):  # the posterior is the prior
        count = options.draws or int(np.clip(_PRIOR_NUMBERS / len(density.is_scale), 12, 64))
        drawn = [[Draw(density.from_prior(), {}) for _ in range(count)] for _ in starts]
        return [summary(each, Run([float(density.log_density(each[0].points))], converged=True)) for each in drawn]

    points = torch.stack([density.point(start) for start in starts])
    wanted, is_nuts = options.draws or lengths.draws, options.method == "nuts"
    warm_up = 100 if is_nuts else max(lengths.warm_up, wanted // (4 if lengths.whitened else 2))
    first = warm_up if is_nuts else warm_up + wanted
    gradient = density.gradient(points, compiled=(options.max_steps or first) > 8 and not lengths.whitened)
    chains = Chains(gradient, points, warm_up, density.is_scale, lengths.leaps, lengths.step_size)
    found: Sampled = []

    def latest() -> Sequence[Draw]:
        """The wanted draws or, of chains that were cut short or went on, the later half."""
        count = len(chains.draws)
        return chains.draws[warm_up if count == first and not is_nuts else count // 2 :]

    def has_converged(run: Run) -> bool:
        nonlocal found
        if is_nuts or len(run.history) % first:
            return is_nuts and len(run.history) == first
        return has_mixed(found := by_chain(latest(), replace(run, converged=True)))

    run = driver.climb(chains.step, has_converged, first * _LONGEST)
    if not chains.draws:
        raise KeyboardInterrupt
    if not is_nuts or driver.interrupted:
        return found if run.converged and not is_nuts else by_chain(latest() or chains.draws[-1:], run)
    gradient, ran = density.gradient(points[:1]), []
    for start, scales, size in zip(chains.points, chains.scales, chains.step_size, strict=True):
        if not driver.interrupted:
            ran.append(nuts.nuts(gradient, start, scales, float(size), _NUTS_WARM_UP, driver))
    whole = [summary(*each) for each in ran if len(each[0]) == len(ran[0][0]) > 0]
    return whole or by_chain(chains.draws[-1:], replace(run, converged=False))


def _has_evidence(density: Density) -> bool:
    sites = [site for site in trace_of(density.program).nodes.values() if site["type"] == "sample"]
    return any(site["is_observed"] or not is_unweighted(site) for site in sites)


def mixing(estimates: Tensor, is_whole: bool) -> Finding:
    """For short chains, from draws of some answers, shape (chains, draws, answers)."""
    varied = estimates[..., estimates.std((0, 1)) > 1e-6 * estimates.abs().amax((0, 1))]
    if estimates.shape[1] < 8:
        r_hat = torch.inf
    else:
        r_hat = float(split_gelman_rubin(varied).nan_to_num(torch.inf).mean()) if varied.numel() else 1.0
    ok = is_whole and r_hat < _R_HAT
    text = f"Over the main counts, the chains' split R-hat averages {r_hat:.2f}."
    figures = {"converged": ok, "r_hat": r_hat}
    if not ok:
        text += (
            " They have not run long enough, so the intervals may be off. Raise draws=, and max_steps= if it is set."
        )
    elif r_hat >= _CLOSE:
        text += " They agree only roughly, so another seed will move the figures within their intervals. Raise draws=."
        return Finding("convergence", None, text, figures)
    return Finding("convergence", ok, text, figures)


def divergences(runs: Sequence[Run]) -> list[Finding]:
    """Of chains that recorded them."""
    if "diverging" not in runs[0].stats:
        return []
    flags = np.concatenate([run.stats["diverging"] for run in runs])
    ok = bool(flags.mean() < 0.1)
    text = f"{flags.sum()} of {len(flags)} trajectories diverged."
    advice = "" if ok else " The chains may be missing a narrow part of the posterior. Try lighter-tailed priors."
    return [Finding("divergences", ok, text + advice, {"divergences": int(flags.sum())})]
