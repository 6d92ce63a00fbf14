"""Finding the factors at which classes of people meet known margins."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from cobayes.data import Margins
from cobayes.data.core.counts.constraints import Group, groups
from cobayes.models.core.distributions import tensor
from cobayes.models.core.view import built_once

NEVER = -1e4
"""The log of the chance of a cell that cannot be filled."""
_STEPS = 200
_TOLERANCE = 1e-6
"""Of each margin, relative to itself. One more step follows, which squares it."""


class _Batch(NamedTuple):
    """Groups of variables that are solved together, with their cells padded to one number.

    Attributes
    ----------
    groups : their positions.
    levels : (variables of a group, groups, cells) each cell's levels.
    barred : (groups, cells) 0 for a cell that can be filled.
    design : (cells, margins) which cells each margin sums.
    target : (groups, margins) its share.
    """

    groups: list[int]
    levels: Tensor
    barred: Tensor
    design: Tensor
    target: Tensor


class Constraints:
    """What a table must meet. Variables that no joint table or impossible cell ties together are solved apart."""

    def __init__(self, shape: Sequence[int], groups: Sequence[Group]) -> None:
        self.shape, self.groups = shape, groups
        kinds: dict[Any, list[int]] = {}
        for at, group in enumerate(groups):  # single variables of about one size go together
            width = max(8, 2 ** (group.allowed.size - 1).bit_length())
            kinds.setdefault(width if len(group.axes) == 1 else group.axes, []).append(at)
        self.batches = [self._batch(chosen) for chosen in kinds.values()]
        self.cells, start = {}, 0
        for batch in self.batches:
            for at in batch.groups:
                self.cells[at], start = slice(start, start + groups[at].allowed.size), start + len(batch.design)

    def _batch(self, chosen: list[int]) -> _Batch:
        width, first = max(self.groups[at].allowed.size for at in chosen), np.cumsum([0, *self.shape])
        levels, barred, targets = [], [], []
        for group in (self.groups[at] for at in chosen):
            grid, spare = np.indices(group.allowed.shape).reshape(len(group.axes), -1), width - group.allowed.size
            levels.append(np.pad(grid + first[list(group.axes), None], [(0, 0), (0, spare)]))
            is_open = group.allowed.ravel() | (not group.allowed.any())
            barred.append(NEVER * ~np.pad(is_open, (0, spare)))
            keys = [key for key in group.margins if not any(set(key) < set(other) for other in group.margins)]
            places: list[Any] = [
                np.ravel_multi_index(grid[[group.axes.index(axis) for axis in key]], group.margins[key].shape)
                for key in keys
            ]
            design = np.hstack([at[:, None] == np.arange(at.max() + 1) for at in places])
            shares = [group.margins[key].ravel() / max(group.margins[key].sum(), 1e-300) for key in keys]
            targets.append(np.pad(np.concatenate(shares) * (is_open @ design), (0, spare)))
        design = design if len(group.axes) > 1 else np.eye(width)
        return _Batch(
            chosen, torch.tensor(np.stack(levels, 1)), *(tensor(np.array(each)) for each in (barred, design, targets))
        )

    def parts(self, by_cell: Tensor) -> Iterator[tuple["_Batch", Tensor]]:
        """Each batch, with its part of the last dimension as (groups, cells)."""
        split = by_cell.split([batch.barred.numel() for batch in self.batches], -1)
        for batch, part in zip(self.batches, split, strict=True):
            yield batch, part.unflatten(-1, batch.barred.shape)

    @property
    def target(self) -> Tensor:
        """The share of every known margin."""
        return torch.cat([batch.target.flatten() for batch in self.batches])

    def met(self, weights: Tensor, logs: Tensor) -> Tensor:
        """Chances (..., classes, cells) in proportion to exp(logs), with the factors at which they meet the margins."""
        found = []
        for batch, part in self.parts(logs):
            by_group = (part + batch.barred).transpose(-2, -3)
            own = meeting(by_group, weights.unsqueeze(-2), batch.design, batch.target)
            found.append(own.transpose(-2, -3).flatten(-2))
        return torch.cat(found, -1).exp()


@built_once
def margins_of(data: Margins) -> Constraints:
    """The margins, joint tables and impossible cells of the whole population."""
    return Constraints(data.shape, groups(data, data.members[:0]))


def meeting(logs: Tensor, weights: Tensor, design: Tensor, target: Tensor) -> Tensor:
    """Log chances (..., classes, cells), with the factor for each margin at which the classes meet the target."""
    with torch.no_grad():
        factors, inverse = _newton(logs, weights, design, target)
    # At the root, the gradient of one more step is that of the root itself.
    logs = logs + (factors @ design.T).unsqueeze(-2)
    step = inverse @ (_margins(logs.softmax(-1), weights, design) - target).unsqueeze(-1)
    return (logs - (design @ step).mT).log_softmax(-1)


def _margins(chances: Tensor, weights: Tensor, design: Tensor) -> Tensor:
    return (weights.unsqueeze(-2) @ chances).squeeze(-2) @ design


def _newton(logs: Tensor, weights: Tensor, design: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """The log factors that meet the margins, by damped Newton steps, and the inverse of the margins' Jacobian."""
    is_used, column = target > 0, weights.unsqueeze(-1)
    target, overlaps = target.where(is_used, 1.0), int(design.sum(1).max())
    factors = torch.zeros_like(target).expand(*logs.shape[:-2], -1)
    for step in range(_STEPS):
        chances = (logs + (factors @ design.T).unsqueeze(-2)).softmax(-1)
        by_class = chances if overlaps == 1 else chances @ design
        reached = (weights.unsqueeze(-2) @ by_class).squeeze(-2).clamp(min=1e-300).where(is_used, 1.0)
        missed = (reached / target).log()
        if step < 3:  # plain raking is cheaper while it gains as much
            factors = factors - missed / overlaps
            continue
        worst = missed.abs().amax(-1, keepdim=True)
        jacobian = -by_class.mT @ (column * by_class)
        if overlaps > 1:
            jacobian += design.T @ ((column * chances).sum(-2).unsqueeze(-1) * design)
        damping = (0.1 * worst).clamp(1e-9, 0.1) + ~is_used
        jacobian.diagonal(0, -2, -1).add_(reached * (damping + (overlaps == 1)))
        if not bool((worst > _TOLERANCE).any()):
            break
        change = torch.linalg.solve_ex(jacobian, reached * missed).result
        factors = factors - change * (2 + worst) / change.abs().amax(-1, keepdim=True).clamp(min=2 + worst)
    return factors, torch.linalg.inv_ex(jacobian).inverse * is_used.unsqueeze(-2)
