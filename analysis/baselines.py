"""Simple predictions that a model should beat, and the splits on which to compare them."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import lsqr

from cobayes.data import Aggregates, InputError, Relation
from cobayes.data.core.cells.keys import cell_codes, contains
from cobayes.data.core.labels import locate


def independence(data: Aggregates) -> pd.DataFrame:
    """``item_a``, ``item_b`` and the count of ``both`` if the items were independent."""
    a, b = np.triu_indices(len(data.items), 1)
    totals = data.totals.to_numpy()
    return pd.DataFrame(
        {"item_a": data.items[a], "item_b": data.items[b], "both": totals[a] * totals[b] / data.population}
    )


def count_product(relation: Relation, cells: pd.DataFrame) -> np.ndarray:
    """Row count x column count: a score for presence that knows only popularity."""
    counts = [
        np.r_[np.bincount(at, minlength=size), 0.0]
        for at, size in zip(relation.both_ways()[0], relation.shape, strict=True)
    ]
    return np.prod(
        [count[locate(relation.labels[axis], cells[axis])] for axis, count in zip(relation.axes, counts, strict=True)],
        axis=0,
    )


def ridge_offsets(
    relation: Relation, cells: pd.DataFrame, value: str | None = None, penalty: float = 5.0
) -> np.ndarray:
    """A value predicted as the overall mean plus a ridge-fitted offset for each of the cell's labels."""
    values = relation.values[:, 0 if value is None else relation.value_names.index(value)]
    seen = ~np.isnan(values)
    design = sparse.hstack(
        [
            sparse.eye_array(size, format="csr")[at[seen]]
            for at, size in zip(relation.codes, relation.shape, strict=True)
        ]
    )
    solution = lsqr(design, values[seen] - values[seen].mean(), damp=math.sqrt(penalty), atol=1e-10, btol=1e-10)[0]
    offsets = np.split(solution, np.cumsum(relation.shape)[:-1])
    return values[seen].mean() + sum(
        np.r_[own, 0][locate(relation.labels[axis], cells[axis])]
        for axis, own in zip(relation.axes, offsets, strict=True)
    )


def absent_cells(relation: Relation, count: int, seed: int = 0) -> pd.DataFrame:
    """A uniform sample of absent cells, without repeats."""
    generator, cells = np.random.default_rng(seed), math.prod(relation.shape)
    available = relation.known_cells - relation.entries
    if count > available:
        raise InputError(f"{count:,} absent cells were asked for, but the data has {available:,}.")
    if cells <= 2e7 or 2 * count > available:
        keys = np.arange(cells)
    else:
        keys = generator.choice(cells, min(cells, int(2 * count * cells / available) + 100), replace=False)
    keys = keys[relation.is_known(cell_codes(keys, relation.shape)) & ~contains(relation.keys, keys)]
    return relation.cell_frame(cell_codes(generator.choice(keys, count, replace=False), relation.shape))


def with_absent(present: pd.DataFrame, absent: pd.DataFrame) -> pd.DataFrame:
    """Test cells of both kinds in one table, with a column ``is_present``."""
    return pd.concat([present.assign(is_present=True), absent.assign(is_present=False)], ignore_index=True)


def rebuild(relation: Relation, frame: pd.DataFrame, unknown: Sequence[pd.DataFrame] = ()) -> Relation:
    """A relation like this one, with all its labels, but with other entries and further unknown cells."""
    return relation.with_cells(frame, pd.concat([relation.cell_frame(relation.unknown), *unknown]))


def hide_entries(relation: Relation, share: float = 0.2, seed: int = 0) -> tuple[Relation, pd.DataFrame]:
    """Take out a share of the present cells, which then look absent.

    Returns
    -------
    tuple
        The rest as a relation; and the hidden cells, with as many truly absent ones, told apart by ``is_present``.
    """
    frame = relation.to_frame()
    hidden = np.random.default_rng(seed).permutation(len(frame)) < round(share * len(frame))
    absent = (
        absent_cells(relation, min(int(hidden.sum()), relation.known_cells - relation.entries), seed)
        if relation.absences
        else frame[:0]
    )
    return rebuild(relation, frame[~hidden]), with_absent(frame[hidden], absent)


def hide_cells(relation: Relation, share: float = 0.1, seed: int = 0) -> tuple[Relation, pd.DataFrame]:
    """Make a uniform share of all cells unknown. Returns the rest, and the hidden cells with ``is_present``."""
    cells = math.prod(relation.shape)
    keys = np.sort(np.random.default_rng(seed).choice(cells, round(share * cells), replace=False))
    keys = keys[relation.is_known(cell_codes(keys, relation.shape))]
    frame, hidden = relation.to_frame(), contains(keys, relation.keys)
    absent = relation.cell_frame(cell_codes(keys[~contains(relation.keys, keys)], relation.shape))
    test = with_absent(frame[hidden], absent)
    return rebuild(relation, frame[~hidden], [test[list(relation.axes)]]), test
