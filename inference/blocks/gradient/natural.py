"""Natural-gradient steps for the default guide (Khan et al. 2018), which need a fifth as many runs of the program.

A normal's best precision is the expected curvature of the log density, and its mean takes Newton's steps under that
precision. Each two steps draw opposite noise. Their mean gradient is then exact where the density is normal, and their
difference gives its curvature.
"""

from typing import Any

import torch
from torch import Tensor

from cobayes.inference.core.svi import Stepper
from cobayes.models.core.mean_field import MeanField

_MEAN_RATE, _MOMENTUM, _PRECISION_RATE = 0.25, 0.5, 0.5
"""Small enough for the several sites that share each cell to move at once."""
_PRECISION_FACTORS = (0.4, 16.0)
_LONGEST_STEP = 0.5
"""In a prior's own unit, unless the guide is wider."""
_WIDEST_LOG = 2.0
"""The largest standard deviation of a log or a logit. An empty block under a vague prior would go far beyond it, and
its rare, huge draws would then drown the bound."""


class Antithetic(MeanField):
    """Every second draw is the opposite of the one before."""

    noise: Tensor
    is_second = True

    def _noise(self) -> Tensor:
        self.is_second = not self.is_second
        self.noise = -self.noise if self.is_second else super()._noise()
        return self.noise


class NaturalStepper(Stepper):
    """What the program itself learns still takes Adam's steps."""

    slowdowns = 2

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, family=Antithetic, **options)
        self._share, self._velocity = 1.0, torch.zeros(())
        self._first: list[Tensor] = []

    def _slow_down(self) -> None:
        super()._slow_down()
        self._share *= 0.4

    def _update(self, params: dict[str, Tensor], loss: float) -> None:
        guide, own = self.guide, [params["guide.loc"], params["guide.log_scale"]]
        super()._update({name: each for name, each in params.items() if not name.startswith("guide.")}, loss)
        gradients = [torch.zeros_like(each) if each.grad is None else each.grad for each in own]
        if not guide.is_second:
            self._first = gradients
            return
        of_loc, of_scale = (
            ((a + b) / 2).nan_to_num(0, 1e300, -1e300) for a, b in zip(self._first, gradients, strict=True)
        )
        loc, log_scale = (each.data for each in own)

        # The gradient of the log scale is curvature / precision - 1, and here loses the noise that it has at 0.
        factor = 1 + self._share * _PRECISION_RATE * (of_scale + 1 - guide.noise.square())
        factor = factor.abs().clamp(min=_PRECISION_FACTORS[0])
        variance = (guide.first_scales * log_scale.exp()).square() / factor
        longest = variance.sqrt().clamp(min=_LONGEST_STEP)
        newton = (variance * of_loc).clamp(-4 * longest, 4 * longest)
        self._velocity = _MOMENTUM * self._velocity - self._share * _MEAN_RATE * newton
        loc += self._velocity.clamp(-longest, longest)
        log_scale -= factor.clamp(max=1 + self._share * _PRECISION_FACTORS[1]).log() / 2
        log_scale.clamp_(max=(_WIDEST_LOG / guide.first_scales).log().masked_fill(guide.is_real > 0, torch.inf))
