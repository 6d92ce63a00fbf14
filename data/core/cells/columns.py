"""The type of a table's column, and its cells as numbers and back."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cobayes.data.core import parsing
from cobayes.data.core.cells.units import NUMBERS, kind_of, step_of
from cobayes.data.core.errors import InputError, listing
from cobayes.data.core.frames import is_index, is_person, row_name
from cobayes.data.core.labels import as_index, canonical, locate, order_of

TYPES = (*NUMBERS, "binary", "categorical", "ignored")
MOST_LEVELS = 100
MOSTLY_NUMBERS = 0.8


class Column(NamedTuple):
    """A column with ``levels`` has the position of each cell's among them as its number."""

    kind: str
    levels: pd.Index | None = None
    why: str = ""


def holes_of(cells: pd.Series) -> np.ndarray:
    """Where a column is blank, or has a word for that. Among words, "none" is an answer."""
    if cells.dtype.kind not in "OU":
        return cells.isna().to_numpy()
    codes, uniques = parsing.distinct_cells(cells)
    has_words = any(parsing.to_number(cell) is None for cell in uniques)
    is_blank = [
        parsing.is_blank(cell) and not (has_words and str(cell).strip().casefold() == "none") for cell in uniques
    ]
    return np.array(is_blank, dtype=bool)[codes]


def _numbers(cells: pd.Series) -> np.ndarray:
    return parsing.numbers(cells, lambda at: f"Column {cells.name!r}, {row_name(cells.index, at)}")


def _levels(known: pd.Series) -> pd.Index:
    if (order := order_of(known)) is not None:
        return as_index(order[order.isin(known.unique())])
    levels = canonical(known.astype(object).infer_objects(), f"Column {known.name!r}")
    if len(levels) > MOST_LEVELS:
        raise InputError(
            f"Column {known.name!r} has {len(levels):,} levels, over the limit of {MOST_LEVELS}. Pool the rare ones."
        )
    return levels


def _guessed(known: pd.Series, has_holes: bool) -> Column:
    """From the cells that are not blank."""
    uniques = parsing.distinct_cells(known)[1]
    if len(uniques) < 2:
        return Column("ignored", why="constant" if uniques else "empty")
    if known.dtype.kind in "Mmc" or isinstance(known.dtype, pd.PeriodDtype):
        return Column("ignored", why="of dates")
    if len(uniques) == 2:
        return Column("binary")
    if order_of(known) is not None:
        return Column("ordinal")
    is_text = known.dtype.kind in "OU"
    is_coded = isinstance(known.dtype, pd.CategoricalDtype)
    if is_coded or (is_text and np.mean([parsing.is_number(cell) for cell in uniques]) < MOSTLY_NUMBERS):
        is_free = len(uniques) > MOST_LEVELS or len(uniques) > max(5, len(known) / 2)
        return Column("ignored", why="text that seldom repeats") if is_free else Column("categorical")
    values = _numbers(known)
    is_distinct = len(uniques) == len(known) and not (values % 1).any()
    is_named = is_index(known.name) or is_person(known.name)
    if is_distinct and (is_named or (not has_holes and len(values) > 5 and (np.diff(values) == 1).all())):
        return Column("ignored", why="an id")
    return Column(kind_of(values))


def column_of(cells: pd.Series, kind: str | None) -> Column:
    """Of the type that is given, or else of the one that its cells show."""
    holes = holes_of(cells)
    known = cells[~holes]
    guessed = (
        _guessed(known, bool(holes.any())) if kind is None or known.nunique() < 2 else Column(kind, why="as asked")
    )
    kind = guessed.kind
    if kind == "ordinal" and order_of(known) is None:
        if not all(map(parsing.is_number, parsing.distinct_cells(known)[1])):
            raise InputError(f"Column {cells.name!r} is text, which has no order. Make it an ordered Categorical.")
        if step_of(levels := np.unique(_numbers(known))):
            return guessed
        return Column(kind, pd.Index(levels))
    if kind in ("ordinal", "binary", "categorical"):
        levels = _levels(known)
        if kind == "binary" and len(levels) > 2:
            raise InputError(f"Column {cells.name!r} is not binary: it has {listing(levels)}.")
        return Column(kind, levels)
    return guessed


def encoded(cells: pd.Series, kind: str, levels: pd.Index | None) -> np.ndarray:
    """As numbers, with NaN for the holes. A level that is not known is a hole too."""
    found, is_known = np.full(len(cells), np.nan), ~holes_of(cells)
    if levels is not None:
        places = locate(levels, cells[is_known].astype(object).infer_objects())
        found[is_known] = np.where(places < 0, np.nan, places)
        return found
    found[is_known] = values = _numbers(cells[is_known])
    is_wrong = (values < 0) & (kind in ("positive", "count")) | (values % 1 != 0) & (kind == "count")
    if is_wrong.any():
        raise InputError(
            f"Column {cells.name!r} is of the type {kind!r}, and cannot have the value {values[is_wrong][0]:g}. "
            "Correct it, or give another type with types=."
        )
    return found


def filled(cells: pd.Series, rows: np.ndarray, values: Any) -> pd.Series:
    """A copy with values in some rows. It keeps its dtype, but numbers that were text become numbers."""
    values = pd.Series(values)
    if cells.dtype.kind in "OU" and values.dtype.kind == "f" and not isinstance(cells.dtype, pd.CategoricalDtype):
        cells = cells if cells.dtype == object and not cells.map(type).eq(str).any() else _as_numbers(cells)
    found = cells.copy()
    if len(rows):
        found.iloc[rows] = values.astype(cells.dtype).array
    return found


def _as_numbers(cells: pd.Series) -> pd.Series:
    return pd.Series(_numbers(cells), cells.index, name=cells.name)
