"""Pyro's NUTS, a chain at a time, and ArviZ's standards for any chains."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyro
import torch
from pyro.infer.mcmc.adaptation import BlockMassMatrix
from torch import Tensor

from cobayes.inference.core.density import Density, Gradient
from cobayes.inference.core.diagnosis import Finding
from cobayes.inference.core.driver import Driver, Run
from cobayes.inference.core.posterior import DrawsFactor, Factor, Posterior

CHAINS = 4
DRAWS = 250
_DEPTH = 8
_R_HAT, _EFFECTIVE_DRAWS = 1.01, 100
"""The limits of Vehtari et al. (2021), the second for each chain."""


class Draw(NamedTuple):
    """Points, and what ArviZ calls their sample stats."""

    points: Tensor
    stats: dict[str, Any]


class _Potential(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, point: Tensor, gradient: Gradient) -> Tensor:
        logs, context.slopes = gradient(point.unsqueeze(0))
        return -logs[0]

    @staticmethod
    def backward(context: Any, outer: Tensor) -> tuple[Tensor, None]:
        return -outer * context.slopes[0], None


class _Masses(BlockMassMatrix):
    """Notes the kinetic energy with which a trajectory starts, which Pyro does not report."""

    kinetic = 0.0

    def scale(self, r_unscaled: dict[Any, Tensor], r_prototype: Any) -> Any:
        self.kinetic = sum(float(each.square().sum()) for each in r_unscaled.values()) / 2
        return super().scale(r_unscaled, r_prototype)


def nuts(
    gradient: Gradient, start: Tensor, scales: Tensor, step_size: float, warm_up: int, driver: Driver
) -> tuple[list[Draw], Run]:
    """One chain. The ``scales`` of the coordinates give its mass matrix, and the warm-up its step size."""
    found: list[Draw] = []
    leaps, length = 0, warm_up + (driver.options.draws or DRAWS)

    def potential(state: dict[str, Tensor]) -> Tensor:
        nonlocal leaps
        leaps += 1
        return _Potential.apply(state["point"] * scales, gradient)

    kernel = pyro.infer.NUTS(
        potential_fn=potential,
        step_size=step_size,
        adapt_mass_matrix=False,
        max_tree_depth=_DEPTH,
        target_accept_prob=0.85,
    )
    kernel.mass_matrix_adapter = masses = _Masses()
    kernel.initial_params = state = {"point": start / scales}
    kernel.setup(warm_up)

    def divergences() -> int:
        return len(kernel.diagnostics()["divergences"]) if len(found) >= warm_up + 1 else 0

    def step() -> float:
        nonlocal state, leaps
        before, height = divergences(), found[-1].stats["lp"] if found else float(gradient(start[None])[0])
        leaps = 0
        state = kernel.sample(state)
        point = state["point"].detach() * scales
        stats = {
            "lp": float(gradient(point[None])[0]),
            "energy": masses.kinetic - height,
            "n_steps": leaps,
            "tree_depth": leaps.bit_length(),
            "reached_max_treedepth": leaps >= 2**_DEPTH - 1,
            "step_size": kernel.step_size,
        }
        found.append(Draw(point, stats))
        stats["diverging"] = divergences() > before
        return stats["lp"]

    run = driver.climb(step, lambda _: len(found) >= length, length)
    return found[min(warm_up, len(found) // 2) if run.interrupted else warm_up :], run


def summary(
    density: Density, kept: Collection[str], params: Mapping[str, Tensor], draws: Sequence[Draw], run: Run
) -> tuple[Posterior, Run]:
    """A chain's draws of the ``kept`` sites, and its run with their stats."""
    values = [density.values(draw.points) for draw in draws]
    factors: dict[str, Factor] = {name: DrawsFactor.of(torch.stack([each[name] for each in values])) for name in kept}
    stats = {name: np.array([draw.stats[name] for draw in draws]) for name in draws[0].stats}
    return Posterior(factors, dict(params)).to("cpu"), replace(run, stats=stats)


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
