"""Finding the factors at which classes of people meet known margins."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from cobayes.data import InputError
from cobayes.data.core.constraints import Group
from cobayes.models.core.distributions import tensor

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
        self.shape, self.groups, self.device = shape, groups, torch.empty(()).device
        kinds: dict[Any, list[int]] = {}
        for at, group in enumerate(groups):  # single variables of about one size go together
            width = max(16, 2 ** (group.allowed.size - 1).bit_length())
            kinds.setdefault(width if len(group.axes) == 1 else group.axes, []).append(at)
        self._batches = [self._batch(chosen) for chosen in kinds.values()]
        self._cells, start = {}, 0
        for batch in self._batches:
            for at in batch.groups:
                self._cells[at], start = slice(start, start + groups[at].allowed.size), start + len(batch.design)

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

    def log_chances(self, weights: Tensor, appeal: Tensor, checked: bool = False) -> Tensor:
        """From (..., classes) and (..., classes, levels): each group's cells in each class, side by side."""
        logs, found, weights = appeal.clamp(min=1e-300).log(), [], weights.unsqueeze(-2)
        for _, levels, barred, design, target in self._batches:
            own = (logs[..., levels].sum(-3) + barred).transpose(-2, -3)
            own = meeting(own, weights, design, target)
            missed = (_margins(own.exp(), weights, design) - target) * (target > 0) if checked else None
            if missed is not None and not (worst := float(missed.abs().max())) < 1e-7:
                raise InputError(
                    f"Raking missed a margin by {worst:.2g} of the population. Check the joint tables and impossible "
                    "cells."
                )
            found.append(own.transpose(-2, -3).flatten(-2))
        return torch.cat(found, -1)

    def shifted(self, weights: Tensor, logs: Tensor, shifts: Tensor) -> tuple[Tensor, Tensor]:
        """The classes' weights and `log_chances`, once each level's chance is multiplied by exp(shift)."""
        parts, found, gains = logs.split([batch.barred.numel() for batch in self._batches], -1), [], weights.log()
        for batch, part in zip(self._batches, parts, strict=True):
            own = part.unflatten(-1, batch.barred.shape) + shifts[batch.levels].sum(0)
            found.append(own.log_softmax(-1).flatten(-2))
            gains = gains + own.logsumexp(-1).sum(-1)
        return gains.softmax(-1), torch.cat(found, -1)

    def tables(self, logs: Tensor) -> list[Tensor]:
        """`log_chances` as a table of chances for each group."""
        return [
            logs[..., self._cells[at]].exp().unflatten(-1, group.allowed.shape) for at, group in enumerate(self.groups)
        ]

    def log_likelihood(self, logs: Tensor, records: Tensor) -> Tensor:
        """Of coded records, NaN where blank, in each class: shape (records, classes)."""
        alone, total = torch.zeros(len(records), logs.shape[-1], dtype=logs.dtype), 0.0
        for at, group in enumerate(self.groups):
            own, cells = records[:, list(group.axes)].nan_to_num(-1.0), self._cells[at]
            if len(group.axes) == 1:
                alone = alone.slice_scatter(
                    (own == torch.arange(group.allowed.size)).double(), 1, cells.start, cells.stop
                )
                continue
            seen, which = own.unique(dim=0, return_inverse=True)
            grid = torch.cartesian_prod(*map(torch.arange, group.allowed.shape))
            fits = ((grid == seen.unsqueeze(1)) | (seen.unsqueeze(1) < 0)).all(-1).double()
            total = total + (fits @ logs[:, cells].exp().T).clamp(min=1e-300).log()[which]
        used = alone.any(0).nonzero()[:, 0]
        return total + alone[:, used] @ logs[:, used].T


def meeting(logs: Tensor, weights: Tensor, design: Tensor, target: Tensor) -> Tensor:
    """Log chances (..., classes, cells), with the factor for each margin at which the classes meet the target."""
    solve = _meet if torch.is_grad_enabled() else _newton  # the operation's first use costs a second of imports
    with torch.no_grad():
        factors, inverse = solve(logs, weights, design, target)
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
    factors = (target.log() / overlaps).expand(*logs.shape[:-2], -1)
    for step in range(_STEPS):
        chances = (logs + (factors @ design.T).unsqueeze(-2)).softmax(-1)
        by_class = chances if overlaps == 1 else chances @ design
        reached = (weights.unsqueeze(-2) @ by_class).squeeze(-2).clamp(min=1e-300).where(is_used, 1.0)
        missed = (reached / target).log()
        if step < 2:  # plain raking is cheaper while it gains as much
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
    return factors.clone(), (torch.linalg.inv_ex(jacobian).inverse * is_used.unsqueeze(-2)).contiguous()


_meet = torch.library.custom_op("cobayes::meet", _newton, mutates_args=())
"""As one operation to torch, so that a program which calls it can be compiled whatever number of steps it takes."""


@_meet.register_vmap
def _meet_for_chains(info: Any, dims: Any, logs: Tensor, weights: Tensor, *others: Tensor) -> Any:
    stacked = (
        each.expand(info.batch_size, *each.shape) if dim is None else each.movedim(dim, 0)
        for each, dim in zip((logs, weights), dims, strict=False)
    )
    return _meet(*stacked, *others), (0, 0)
