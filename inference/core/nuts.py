"""Pyro's NUTS, a chain at a time, and ArviZ's standards for any chains."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyro
import torch
from pyro.infer.mcmc.adaptation import BlockMassMatrix
from torch import Tensor

from cobayes.inference.core.density import Density
from cobayes.inference.core.diagnosis import Finding
from cobayes.inference.core.driver import Driver, Run
from cobayes.inference.core.laplace import curvature_root
from cobayes.inference.core.posterior import DrawsFactor, Factor, FreeFactor, Posterior
from cobayes.models.core.isolation import current_device
from cobayes.models.core.tracing import find_coordinates

CHAINS = 4
DRAWS = 250
_WARM_UP, _FIRST_STEP = 200, 0.1
_DEPTH = 8
_R_HAT, _EFFECTIVE_DRAWS = 1.01, 100
"""The limits of Vehtari et al. (2021), the second for each chain."""


class Draw(NamedTuple):
    """Points, and what ArviZ calls their sample stats."""

    points: Tensor
    stats: dict[str, Any]


class _Masses(BlockMassMatrix):
    """Notes the kinetic energy with which a trajectory starts, which Pyro does not report."""

    kinetic = 0.0

    def scale(self, r_unscaled: dict[Any, Tensor], r_prototype: Any) -> Any:
        self.kinetic = sum(float(each.square().sum()) for each in r_unscaled.values()) / 2
        return super().scale(r_unscaled, r_prototype)


def chain(program: Callable[[], Any], guide: Posterior, driver: Driver) -> tuple[Posterior, Run]:
    """One chain, from a draw of a trained guide. An independent guide gives its mass matrix, and else the curvature."""
    density, guide = Density(program, find_coordinates(program)), guide.to(current_device())
    start = density.point(guide.each_draw(1)[0])
    density.require_repeatable(start)
    factors = [(guide[name], site) for name, site in density.sites.items()]
    scales = [(factor.scale / site.unit).flatten() for factor, site in factors if isinstance(factor, FreeFactor)]
    root = torch.cat(scales) if len(scales) == len(factors) else curvature_root(density, density.point(guide.means()))
    draws, run = _nuts(density, start, root, driver)
    if not draws:
        raise KeyboardInterrupt
    return _summary(density, guide.params, draws, run)


def _nuts(density: Density, start: Tensor, root: Tensor, driver: Driver) -> tuple[list[Draw], Run]:
    """``root`` is that of the inverse mass matrix, or its diagonal. The warm-up finds the step size."""
    found: list[Draw] = []
    leaps, length = 0, _WARM_UP + (driver.options.draws or DRAWS)

    def point_of(state: dict[str, Tensor]) -> Tensor:
        return start + (root @ state["offset"] if root.dim() > 1 else root * state["offset"])

    def potential(state: dict[str, Tensor]) -> Tensor:
        nonlocal leaps
        leaps += 1
        return -density.log_density(point_of(state))

    def height(state: dict[str, Tensor]) -> float:
        with torch.no_grad():
            return float(density.log_density(point_of(state)))

    kernel = pyro.infer.NUTS(
        potential_fn=potential,
        step_size=_FIRST_STEP,
        adapt_mass_matrix=False,
        max_tree_depth=_DEPTH,
        target_accept_prob=0.85,
    )
    kernel.mass_matrix_adapter = masses = _Masses()
    kernel.initial_params = state = {"offset": torch.zeros_like(start)}
    kernel.setup(_WARM_UP)

    def divergences() -> int:
        return len(kernel.diagnostics()["divergences"]) if len(found) > _WARM_UP else 0

    def step() -> float:
        nonlocal state, leaps
        before, last = divergences(), found[-1].stats["lp"] if found else height(state)
        leaps = 0
        state = kernel.sample(state)
        stats = {
            "lp": height(state),
            "energy": masses.kinetic - last,
            "n_steps": leaps,
            "tree_depth": leaps.bit_length(),
            "reached_max_treedepth": leaps >= 2**_DEPTH - 1,
            "step_size": kernel.step_size,
        }
        found.append(Draw(point_of(state).detach(), stats))
        stats["diverging"] = divergences() > before
        driver.progress.reach(len(found) / length)
        return stats["lp"]

    run = driver.ascend(step, lambda _: len(found) >= length, length)
    return found[min(_WARM_UP, len(found) // 2) if run.interrupted else _WARM_UP :], run


def _summary(density: Density, params: Mapping[str, Tensor], draws: Sequence[Draw], run: Run) -> tuple[Posterior, Run]:
    """A chain's draws, and its run with their stats."""
    values = [density.values(draw.points) for draw in draws]
    factors: dict[str, Factor] = {
        name: DrawsFactor.of(torch.stack([each[name] for each in values])) for name in density.sites
    }
    stats = {name: np.array([draw.stats[name] for draw in draws]) for name in draws[0].stats}
    return Posterior(factors, dict(params)).to("cpu"), replace(run, stats=stats)


def whole(chains: list[tuple[Posterior, Run]]) -> list[tuple[Posterior, Run]]:
    """Without one that Ctrl-C cut short."""
    longest = max(posterior.stored_draws for posterior, _ in chains)
    return [each for each in chains if each[0].stored_draws == longest]


def judged(r_hat: float, size: float, runs: Sequence[Run]) -> Finding:
    """From the largest rank-normalised R-hat and the least effective sample size, and the trajectories' own stats."""

    def count(name: str) -> int:
        return sum(int(run.stats[name].sum()) for run in runs if name in run.stats)

    divergences, cut_short = count("diverging"), count("reached_max_treedepth")
    needed = _EFFECTIVE_DRAWS * len(runs)
    faults = []
    if r_hat > _R_HAT or size < needed:
        faults.append(f"They should be at most {_R_HAT} and at least {needed}: run the chains for longer (draws=).")
    if divergences:
        faults.append(f"{divergences} trajectories diverged, so the chains may miss a narrow part of the posterior.")
    if cut_short:
        faults.append(f"{cut_short} trajectories reached the greatest tree depth.")
    text = f"Over the answers, R-hat is at most {r_hat:.3f}, and the effective sample size at least {size:.0f}."
    figures = {"converged": not faults, "r_hat": r_hat, "ess": size, "divergences": divergences}
    return Finding("convergence", not faults, " ".join([text, *faults]), figures)
