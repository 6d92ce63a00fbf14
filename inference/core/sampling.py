"""Sampling a density: Hamiltonian Monte Carlo for all chains in step."""

import math

import torch
from torch import Tensor

from cobayes.inference.core.density import Gradient
from cobayes.inference.core.driver import DivergenceError
from cobayes.inference.core.nuts import Draw

_HELD = 0.25
"""Scales are held for this part of the warm-up. They would shrink to fit a random start, and be slow to recover."""
_LENIENT = 0.9
"""For this part of the warm-up a chain only has to travel, and is let off some of its error."""
_WINDOWS = (0.5, _LENIENT)
"""When the steps are renewed. Steps that followed a chain all the time would draw it to where gradients are large."""
_SCALES_STEP = 0.6
"""Scales multiply one another, so together they are stiffer than each one's gradient shows."""
_PERSISTENCE = 0.9
"""The part of its momentum that a chain carries into the next trajectory (Horowitz, 1991)."""
_DIVERGENT = 1000.0


class Chains:
    """Hamiltonian Monte Carlo with trajectories of one length, so that the chains share each run of the program.

    While they warm up, each coordinate's step follows its mean squared gradient. That is its precision given all
    the others, which is what limits a step, and it shows after far fewer draws than a variance does.
    """

    def __init__(
        self,
        gradient: Gradient,
        points: Tensor,
        warm_up: int,
        is_scale: Tensor,
        leaps: int = 32,
        step_size: float = 0.1,
    ) -> None:
        self._is_scale, self._momenta, self._count = is_scale, torch.zeros_like(points), leaps
        self._gradient, self.points, self._warm_up, self._turn = gradient, points, warm_up, 0
        self._logs, self._slopes = gradient(points)
        if not self._logs.isfinite().all():
            raise DivergenceError
        self._squares, self.step_size = self._slopes.square(), torch.full((len(points), 1), step_size)
        self._latest = self._squares
        self.draws: list[Draw] = []

    @property
    def scales(self) -> Tensor:
        """Of each chain's coordinates."""
        return self._squares.clamp(min=1).rsqrt() * torch.where(self._is_scale, _SCALES_STEP, 1.0)

    def _leaps(self, momenta: Tensor, steps: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        points, slopes = self.points, self._slopes
        for leap in range(count):
            momenta = momenta.addcmul(steps, slopes, value=1 if leap else 0.5)
            points = points.addcmul(steps, momenta)
            logs, slopes = self._gradient(points)
        return points, logs, slopes, momenta.addcmul(steps, slopes, value=0.5)

    def step(self) -> float:
        """One trajectory of each chain. Returns their mean log density."""
        progress, count = self._turn / self._warm_up, len(self.points)
        is_held, is_lenient = progress < _HELD, progress < _LENIENT
        steps = self.step_size * (0.7 + 0.6 * torch.rand(count, 1)) * self.scales * ~(self._is_scale & is_held)
        kept = 0.0 if is_held else _PERSISTENCE
        first = kept * self._momenta + (1 - kept**2) ** 0.5 * torch.randn_like(self.points)
        # Short trajectories lose a bad start's energy fastest.
        points, logs, slopes, last = self._leaps(first, steps, min(self._count, 4 + int(4 * self._count * progress)))

        error = ((last.square() - first.square()).sum(1) / 2 - logs + self._logs).nan_to_num(
            math.inf, math.inf, math.inf
        )
        chance = (-error / (1 + is_lenient * points.shape[1] ** 0.5 / 4)).clamp(max=0).exp()
        moves = (torch.rand(count) < chance).unsqueeze(1)
        self.points, self._momenta = points.where(moves, self.points), last.where(moves, -first)
        self._logs, self._slopes = logs.where(moves[:, 0], self._logs), slopes.where(moves, self._slopes)
        stats = {"lp": self._logs, "acceptance_rate": chance, "step_size": self.step_size[:, 0]}
        self.draws.append(Draw(self.points, stats | {"diverging": error > _DIVERGENT}))

        if is_lenient:
            self._latest = self._latest.lerp(self._slopes.square(), 0.4 if is_held else 0.15)
            is_due = is_held or any(progress < end <= progress + 1 / self._warm_up for end in _WINDOWS)
            self._squares = self._latest.where(self._is_scale | is_due, self._squares)
        # The step size goes on adapting, ever more gently, or a chain that enters a narrow part would stay stuck.
        change = 1.5 / (1 + self._turn / 8) * (chance - (0.85 if is_lenient else 0.75))
        self._turn += 1
        is_last = is_lenient and self._turn / self._warm_up >= _LENIENT
        self.step_size = self.step_size * change.exp().unsqueeze(1) * (0.7 if is_last else 1)
        return float(self._logs.mean())
