"""Whole numbers of people in tables that must meet their margins."""

import numpy as np
from scipy import optimize, sparse, special

from cobayes.data.core.errors import InputError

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
    one = sparse.vstack([sparse.kron(sparse.eye(rows), np.ones((1, cells))), sparse.kron(np.ones((1, rows)), design.T)])
    found, size = np.floor(expected + 1e-6), max(1, _CELLS // (rows * cells))
    for part in (slice(start, start + size) for start in range(0, len(expected), size)):
        floors, sums = found[part].ravel(), sparse.kron(sparse.eye(len(found[part])), one, "csc")
        is_open, wanted = expected[part].ravel() > 0, margins[part].ravel() - sums @ floors
        fractions = (expected[part].ravel() - floors)[is_open].clip(1e-9, 1 - 1e-9)
        found[part].flat[is_open] += _changes(
            sums[:, is_open], wanted, generator.logistic(-special.logit(fractions)), floors[is_open]
        )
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
    raise InputError("No table of whole numbers meets all these margins. Round them so that they agree.")
