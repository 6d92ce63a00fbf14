"""Which cells of a table its margins and impossible cells leave open, and whether they can be met at all."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import optimize, sparse

from cobayes.data.core.errors import InputError, listing, require_memory


class Group(NamedTuple):
    """Variables that are tied by joint margins or impossible cells, the cells that can be filled, and their margins."""

    axes: tuple[int, ...]
    allowed: np.ndarray
    margins: dict[tuple[int, ...], np.ndarray]


def rake(table: np.ndarray, margins: Sequence[np.ndarray] | Mapping[Any, np.ndarray], sweeps: int = 2000) -> np.ndarray:
    """Scale a table to its one-way margins, or to margins by their axes, by iterative proportional fitting."""
    by_axes = margins if isinstance(margins, Mapping) else {(axis,): margin for axis, margin in enumerate(margins)}
    for _ in range(sweeps):
        before = table
        for axes, margin in by_axes.items():
            sums = table.sum(tuple(axis for axis in range(table.ndim) if axis not in axes), keepdims=True)
            table = table / sums.clip(min=1e-300) * margin.reshape(sums.shape)
        if np.abs(table - before).max() <= 1e-13 * table.sum():
            break
    return table


def allowed_cells(data: Any, axes: tuple[int, ...]) -> np.ndarray:
    """Which cells are not impossible, for variables that no impossible cell ties to any other."""
    allowed = np.ones([data.shape[axis] for axis in axes], dtype=bool)
    for pattern in data.impossible[:, axes]:
        if not np.isnan(pattern).all():
            allowed[tuple(slice(None) if np.isnan(at) else int(at) for at in pattern)] = False
    return allowed


def remaining(data: Any, members: np.ndarray) -> dict[tuple[int, ...], np.ndarray]:
    """The known margins less these coded records."""
    return {axes: (table - data.tally(axes, members)).clip(min=0) for axes, table in data.known.items()}


def tied(data: Any, margins: Iterable[tuple[int, ...]]) -> list[tuple[int, ...]]:
    """The sets of variables that margins over these axes, or impossible cells, tie together."""
    ties = [*margins, *(tuple(np.flatnonzero(~np.isnan(pattern)).tolist()) for pattern in data.impossible)]
    joined: list[set[int]] = []
    for tie in ties:
        joined = [group for group in joined if group.isdisjoint(tie)] + [
            set(tie).union(*(g for g in joined if not g.isdisjoint(tie)))
        ]
    found = sorted(tuple(sorted(group)) for group in joined)
    for axes in found:
        cells = math.prod(data.shape[axis] for axis in axes)
        what = f"The {cells:,} cells of {listing(data.variables[list(axes)], 9)}, which constraints tie together,"
        require_memory(40_000.0 * cells, what, "Merge levels, or declare fewer joint tables and impossible cells")
    return found


def groups(data: Any, members: np.ndarray) -> list[Group]:
    """The groups of a `Margins` once its ``members`` are taken out. Raises `InputError` if they cannot be met."""
    margins, found = remaining(data, members), []
    for axes in tied(data, margins):
        allowed = allowed_cells(data, axes)
        own = {key: table for key, table in margins.items() if key[0] in axes}
        shaped = [
            table.reshape([data.shape[axis] if axis in key else 1 for axis in axes]) for key, table in own.items()
        ]
        fillable = allowed & np.all(np.broadcast_arrays(*(table > 1e-9 for table in shaped)), axis=0)
        if own[axes[:1]].sum() > 1e-9 and (len(axes) > 1 or not allowed.all()):
            fillable = support(fillable, shaped)
            if not fillable.any():
                raise InputError(conflict(data, axes, allowed, own, len(members)))
        found.append(Group(axes, fillable, own))
    return found


def support(allowed: np.ndarray, margins: Sequence[np.ndarray]) -> np.ndarray:
    """The cells that are positive in some table that meets the margins; none if no table does.

    Scaled up freely, such a table has at least 1 in each of them, so one linear program finds them all.
    """
    cells = np.flatnonzero(allowed)
    if not cells.size:
        return allowed
    rows = []
    for margin in margins:
        place = np.broadcast_to(np.arange(margin.size).reshape(margin.shape), allowed.shape).ravel()[cells]
        sums = sparse.csr_array((np.ones(len(cells)), (place, np.arange(len(cells)))), shape=(margin.size, len(cells)))
        rows.append(sparse.hstack([sums, sums, -margin.reshape(-1, 1) / np.sqrt(margin.sum())]))
    matrix = sparse.vstack(rows)
    gain, bounds = (
        np.r_[-np.ones(len(cells)), np.zeros(len(cells) + 1)],
        [(0, 1)] * len(cells) + [(0, None)] * (len(cells) + 1),
    )
    solved = optimize.linprog(gain, A_eq=matrix, b_eq=np.zeros(matrix.shape[0]), bounds=bounds)
    support = np.zeros(allowed.size, dtype=bool)
    support[cells] = solved.x[: len(cells)] > 0.5 if solved.success else True
    return support.reshape(allowed.shape)


def conflict(
    data: Any, axes: tuple[int, ...], allowed: np.ndarray, margins: dict[tuple[int, ...], np.ndarray], members: int
) -> str:
    """In words, why no table of the ``allowed`` cells has these margins."""
    text = (
        f"The margins of {listing(data.variables[list(axes)], 9)} cannot all be met with these joint tables and "
        "impossible cells"
    )
    text += f", once the {members} records are counted" if members else ""
    for (at, axis), (other_at, other) in itertools.permutations(enumerate(axes), 2):
        if not {(axis,), (other,)} <= margins.keys():
            continue
        compatible = (
            np.moveaxis(allowed, (at, other_at), (0, 1)).reshape(data.shape[axis], data.shape[other], -1).any(axis=2)
        )
        room, need = compatible @ margins[(other,)], margins[(axis,)]
        if (need > room + 1e-9).any():
            level = int(np.argmax(need - room))
            return (
                f"{text}: {need[level]:,.10g} people have {data.describe([axis], [level])}, but the levels of "
                f"{data.variables[other]!r} that they may have hold only {room[level]:,.10g}."
            )
    return text + ". Check each against its source."
