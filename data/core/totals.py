"""Telling a table's own totals from its labels. A label is a total when it is named as one and the numbers agree."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from cobayes.data.core.errors import InputError, listing, require_choice, warn
from cobayes.data.core.parsing import numbers

_TOTAL = re.compile(
    r"\W*((grand|sub|row|column)[ _-]?)?(totals?|totale|totaal|sum|summe|gesamt|insgesamt|all|overall|average|mean)"
    r"( \(.*\))?\W*",
    re.IGNORECASE,
)
_PERHAPS = re.compile(
    r".*(\b(total|all|both|sum|mean|avg|average)\b|gesamt|sums\b|means\b|\u5408\u8a08).*|base\b.*|"
    r"n|count|median|sd|std|sample size|persons|null|_?t|tot",
    re.IGNORECASE,
)
_GROUP_TOTAL = re.compile(r".*\btotals?\b.*", re.IGNORECASE)
_FLAGS = "total_rows=True (--total-rows) sets it aside, and total_rows=False (--no-total-rows) keeps it"


def are_totals(labels: Iterable[Any], total_rows: bool | None = None) -> np.ndarray:
    """Which labels are named as totals; none, if the user has said that there are none."""
    require_choice("total_rows", total_rows, [None, True, False])
    texts = labels.tolist() if isinstance(labels, pd.Index | pd.Series) else labels
    found = [isinstance(each, str) and not each[-1:].isdigit() and bool(_TOTAL.fullmatch(each)) for each in texts]
    return np.array(found, dtype=bool) & (total_rows is not False)


def may_be_totals(labels: Iterable[Any], total_rows: bool | None) -> np.ndarray:
    """With those such as "All persons" and "Total Recall", which pass without a word unless the numbers agree."""
    texts = [each if isinstance(each, str) and total_rows is not False else "" for each in labels]
    return are_totals(texts) | np.array([bool(_PERHAPS.fullmatch(text)) for text in texts], dtype=bool)


def sums_up(given: Any, parts: pd.DataFrame | Any) -> bool:
    """Whether figures are the sums, means or the like of a table's columns, or of its groups, as rounded."""
    known = ~np.isnan(given := np.asarray(given, dtype=float))
    if not known.any() or not np.nanmax(np.asarray(parts.count()), initial=0) > 1:
        return False
    for kind, rtol, atol in (
        ("sum", 0.02, 0),
        ("mean", 0, 0.0501),
        ("median", 0, 0),
        ("count", 0, 0),
        ("std", 0, 0.01),
    ):
        expected = np.nan_to_num(np.asarray(parts.agg(kind), dtype=float))
        atol = min(atol, 0.02 * abs(expected).max())
        if expected.any() and np.allclose(np.where(known, given, 0), expected, rtol=rtol, atol=atol + 1e-9):
            return True
    return False


def set_aside(what: str, is_total: bool | None, total_rows: bool | None) -> bool:
    """Whether to drop what is named as a total, with a warning either way. None says that the numbers leave it open."""
    if total_rows or is_total:
        warn(f"{what} is a total, not a label, and was set aside. To keep it, pass total_rows=False (--no-total-rows).")
    elif is_total is None:
        raise InputError(f"{what} could be a total or a label: {_FLAGS}.")
    else:
        warn(f"{what} is not the total of the others, so it is kept as a label: {_FLAGS} quietly.")
    return bool(total_rows or is_total)


def is_plainly_named(label: Any) -> bool:
    """Whether a name says total in so many words; "All" is also a brand, a film and an answer."""
    return bool(_GROUP_TOTAL.fullmatch(label))


def _at_the_ends(marks: np.ndarray) -> np.ndarray:
    return np.logical_and.accumulate(marks) | np.logical_and.accumulate(marks[::-1])[::-1]


def matrix_totals(matrix: np.ndarray, labels: Sequence[Any], total_rows: bool | None) -> list[np.ndarray]:
    """Which rows, and which columns, of a matrix are its margins."""
    named = [are_totals(each, total_rows) | _at_the_ends(may_be_totals(each, total_rows)) for each in labels]
    found = [each.copy() for each in named]
    for axis, (word, table) in enumerate([("Row", matrix), ("Column", matrix.T)]):
        for at in np.flatnonzero(named[axis]):
            label, given = labels[axis][at], table[at, ~named[1 - axis]]
            parts = pd.DataFrame(table[~named[axis]][:, ~named[1 - axis]])
            if not are_totals([label])[0]:
                found[axis][at] = sums_up(given, parts) and set_aside(f"{word} {label!r}", True, total_rows)
                continue
            is_outer = at in (0, len(table) - 1) and len(table) > 2
            # The margins of a pivot table come in pairs, and may be means of rows that it does not show.
            is_paired = at == len(table) - 1 and label == labels[1 - axis][-1] and set(labels[0]) != set(labels[1])
            is_larger = is_outer and is_plainly_named(label) and bool((given >= parts.sum()).all())
            is_total = is_paired or sums_up(given, parts) or (None if is_larger else False)
            found[axis][at] = set_aside(f"{word} {label!r}", is_total, total_rows)
    return found


def summary_rows(cells: pd.DataFrame, total_rows: bool | None, *, rolled_up: bool = True) -> np.ndarray:
    """Among rows of labels, those that name a total in one column and leave another blank.

    A table that is ``rolled_up``, as by SQL, ends its totals with a row that has no label at all.
    """
    blanks = (cells.isna() | cells.isin(["", "NA", "NULL"])).to_numpy()
    blank, found = blanks.any(axis=1), np.zeros(len(cells), dtype=bool)
    if total_rows is not False:
        names = cells[blank].astype(str).fillna("").to_numpy()
        # NA is R's blank, and also a label.
        found[blank] = [are_totals(row).any() or ("NA" not in row and any(map(is_plainly_named, row))) for row in names]
        found |= blank & (rolled_up and len(cells) > 2 and blanks[[0, -1]].all(axis=1).any() and "NA" not in names)
    if found.any():
        example = listing(cells[found].iloc[0].astype(object).fillna(""))
        warn(f"{found.sum():,} row(s) of totals, such as {example}, were set aside.")
    return found


def total_cells(
    frame: pd.DataFrame, named: dict[str, list[Any]], values: Sequence[str], total_rows: bool | None
) -> Any:
    """Which rows of a long table are totals over some axes, given each axis's labels that are named as totals."""
    axes = list(named)
    marks = pd.DataFrame({axis: frame[axis].isin(named[axis]).to_numpy() for axis in axes})
    table = frame[axes].astype(object).reset_index(drop=True)
    figures = pd.Series(
        numbers(frame[values[0]], lambda at: f"Row {frame.index[at]}") if values else np.nan, table.index
    )
    is_marked, found = marks.any(axis=1).to_numpy(), np.zeros(len(frame), dtype=bool)
    names = table[is_marked].where(marks[is_marked], "")
    for pattern, rows in names.groupby(axes).groups.items():
        free = [axis for axis, label in zip(axes, pattern, strict=True) if label == ""]
        keys = pd.Series(table.groupby(free).ngroup() if free else 0, table.index)
        parts = figures[~is_marked].groupby(keys[~is_marked])
        given = figures[rows].groupby(keys[rows]).last().reindex(parts.count().index)
        is_total = keys[rows].isin(given.index[given.notna()]).any() and sums_up(given, parts)
        what = " with ".join(f"{axis} {label!r}" for axis, label in zip(axes, pattern, strict=True) if label != "")
        found[rows] = set_aside(f"The {what}", is_total, total_rows)
    return found
