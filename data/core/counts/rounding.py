"""Whole numbers of people in tables that must meet their margins."""

from typing import Any

import numpy as np
from scipy import optimize, sparse, special
from scipy.sparse import csgraph

from cobayes.data.core.errors import InputError

_NO_TABLE = "No table of whole numbers meets all these margins. Round them so that they agree."
_CELLS = 4000
"""Of one integer program."""


def whole_tables(
    expected: np.ndarray, design: np.ndarray, margins: np.ndarray, generator: np.random.Generator
) -> np.ndarray:
    """Round ``expected`` (tables, rows, cells) at random, so that it meets whole ``margins`` (tables, rows + sums).

    Those are each row's total, and then the sums of all rows' cells that ``design`` (cells, sums) marks. A cell that is
    0 stays so. Each other cell asks to go up with the chance of its fraction, and as few as can be are overruled.
    """
    _, rows, cells = expected.shape
    by_row = sparse.kron(sparse.eye_array(rows), np.ones((1, cells)))
    one = sparse.vstack([by_row, sparse.kron(np.ones((1, rows)), sparse.coo_array(design.T))])
    sums = sparse.kron(sparse.eye_array(len(expected)), one)
    return whole_counts(expected.ravel(), sums, margins.ravel(), generator).reshape(expected.shape)


def whole_counts(expected: np.ndarray, sums: Any, wanted: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """The same for flat counts, of which the sparse rows of ``sums`` must add up to what is ``wanted``."""
    found, sums = np.floor(expected + 1e-6), sparse.csc_array(sums)
    wanted, sums = wanted - sums @ found, sums[:, (is_open := np.flatnonzero(expected > 0))]
    if not wanted.any():
        return found.astype(int)
    if wanted[sums.sum(axis=1) == 0].any():
        raise InputError(_NO_TABLE)
    parts = csgraph.connected_components(sparse.block_array([[None, sums], [sums.T, None]]))[1]
    parts = (np.bincount(parts).cumsum() // _CELLS)[parts]
    of_sums, of_counts = np.split(parts, [sums.shape[0]])
    for part in np.unique(of_counts):
        own, rows = is_open[of_counts == part], of_sums == part
        costs = generator.logistic(-special.logit((expected[own] - found[own]).clip(1e-9, 1 - 1e-9)))
        found[own] += _changes(sums[:, of_counts == part][rows], wanted[rows], costs, found[own])
    return found.astype(int)


def _changes(sums: sparse.csc_array, wanted: np.ndarray, costs: np.ndarray, floors: np.ndarray) -> np.ndarray:
    """Two-way tables can always be met by rounding alone (Cox and Ernst 1982). Others may need further moves."""
    for moves in (1, 3):
        solved = optimize.milp(
            np.r_[costs, np.full((moves - 1) * len(costs), 50.0)],
            constraints=optimize.LinearConstraint(sparse.hstack([sums, sums, -sums][:moves]), wanted, wanted),
            integrality=1,
            bounds=optimize.Bounds(
                0, np.concatenate([np.ones(len(costs)), np.full(len(costs), np.inf), floors][:moves])
            ),
            options={"mip_rel_gap": 0.05},
        )
        if solved.success:
            return np.array([1, 1, -1][:moves]) @ solved.x.round().reshape(moves, -1)
    raise InputError(_NO_TABLE)
