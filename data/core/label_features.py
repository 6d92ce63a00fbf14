"""Features of a relation's rows and columns: tables by label, and the numbers that a network reads from them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from cobayes.data.core import parsing
from cobayes.data.core.dates import readings
from cobayes.data.core.errors import InputError, listing, require_choice, warn
from cobayes.data.core.features import labels_column
from cobayes.data.core.frames import as_frame, is_index
from cobayes.data.core.labels import as_index, as_text, canonical, distinct, locate, require_columns

_MOST_LEVELS = 200
_KNOTS = 256


def _typed(column: pd.Series, like: pd.Series | None = None) -> pd.Series:
    """As numbers, dates or text: whichever the cells are, or the column ``like`` is."""
    column = column.astype(object).mask(column.astype(object).map(parsing.is_blank)).infer_objects()
    cells, kind = column.dropna(), column.dtype.kind if like is None else like.dtype.kind
    if kind == "O" and like is None and len(cells):
        if cells.map(lambda cell: parsing.is_number(cell) or str(cell).casefold() in parsing.WORDS).all():
            kind = "f"
        elif cells.astype(str).str.contains(r"\d").all() and readings(cells):
            kind = "M"
    if kind in "biuf":
        if column.dtype.kind in "bO":
            column = column.astype(object).map(lambda cell: parsing.WORDS.get(str(cell).casefold(), cell))
        return pd.Series(
            parsing.numbers(column, lambda at: f"Feature {column.name!r} of {column.index[at]!r}"), column.index
        )
    if kind != "M":
        return column.astype(object).map(as_text, na_action="ignore").astype(object)
    if column.dtype.kind == "M" or cells.empty:
        return pd.to_datetime(column, utc=True).dt.tz_localize(None).astype("datetime64[s]")
    if not (ways := readings(cells)):
        raise InputError(f"Feature {column.name!r} must hold dates, all in one format, not {listing(cells, 3)}.")
    if not ways[0].equals(ways[-1]):
        warn(
            f"The dates of feature {column.name!r} are read with the month first. Write them as 2024-01-31 to be sure."
        )
    return ways[0].reindex(column.index).astype("datetime64[s]")


def feature_table(given: Any, labels: pd.Index, axis: str, like: pd.DataFrame | None = None) -> pd.DataFrame:
    """A user's table, indexed by label, with the columns of ``like`` if that is given. It may have further labels."""
    table = given.to_frame() if isinstance(given, pd.Series) else as_frame(given)
    require_columns(table, [], f"features[{axis!r}]")
    is_numbered = table.index.name is None and table.index.dtype.kind in "iu"
    at = list(table.columns).index(axis) if axis in table else None
    if at is None and is_numbered:
        # Row numbers name labels by accident, and so may a column of numbers, such as ages.
        found = labels_column(table, labels)
        at = found if found is not None and table.iloc[:, found].is_unique else None
    if at is not None:
        table = table.iloc[:, np.arange(table.shape[1]) != at].set_axis(as_index(table.iloc[:, at]))
    rows = canonical(distinct(table.index, f"The features of {axis!r}"), f"The features of {axis!r}")
    table = table.set_axis(as_index(table.index)).loc[rows, [not is_index(name) for name in table.columns]]
    table = table.set_axis(distinct(map(as_text, table.columns), f"The features of {axis!r}"), axis=1)
    if like is not None:
        require_columns(table, like.columns, f"features[{axis!r}]")
    elif (locate(rows, labels) < 0).all():
        raise InputError(
            f"The features of {axis!r} have rows for {listing(rows, 3)}, and for none of its labels, such as "
            f"{listing(labels, 3)}. Index them by label, or name the labels' column {axis!r}."
        )
    names = canonical(table.columns, "features") if like is None else like.columns
    return pd.DataFrame({name: _typed(table[name], None if like is None else like[name]) for name in names}, rows)


def require_axes(features: Any, axes: tuple[str, ...]) -> dict[str, Any]:
    """What is given for each axis."""
    if features is not None and not isinstance(features, Mapping):
        raise InputError(f"features must say whose they are, as in features={{{axes[-1]!r}: table}}.")
    for axis in features or {}:
        require_choice("The axis of features", axis, axes)
    return dict(features or {})


def by_axis(features: Any, axes: tuple[str, ...], pair: tuple[str, ...]) -> dict[str, Any]:
    """The table of each axis that has one. Two axes over the same entities have the same."""
    found = require_axes(features, axes)
    if named := [found[axis] for axis in pair if axis in found]:
        if named[0] is not named[-1]:
            raise InputError(f"{listing(pair)} are the same entities. Give their features once, for either.")
        found |= dict.fromkeys(pair, named[0])
    return {axis: found[axis] for axis in axes if axis in found}


def rows_of(table: pd.DataFrame, labels: pd.Index) -> pd.DataFrame:
    """A row for each label, blank where the table has none."""
    return table.reset_index(drop=True).reindex(locate(table.index, labels)).set_axis(labels)


def as_numbers(rows: pd.DataFrame, basis: pd.DataFrame) -> pd.DataFrame:
    """Numbers and dates as they are, and 0 or 1 for each category that at least two rows of ``basis`` have.

    Text such as ``Action|Comedy`` lists several categories. Blanks stay blank.
    """
    columns = {}
    for name, column in rows.items():
        if basis[name].dtype.kind == "M":
            columns[name] = 1970 + (column - pd.Timestamp(0)).dt.total_seconds() / 31_556_952
        elif basis[name].dtype.kind == "f":
            columns[name] = column.astype(float)
        else:
            own, known = (
                each.reset_index(drop=True).dropna().astype(str).str.split("|").explode().str.strip()
                for each in (column, basis[name])
            )
            counts = known.value_counts().sort_index().nlargest(_MOST_LEVELS)
            for level in sorted(counts.index[counts > 1]):
                has = np.bincount(own.index[own == level], minlength=len(column)) > 0
                columns[f"{name}: {level}"] = pd.Series(has, column.index, float).mask(column.isna())
    return pd.DataFrame(columns, rows.index)


def encode(rows: pd.DataFrame, basis: pd.DataFrame) -> pd.DataFrame:
    """What a network reads. Each column has mean 0 over ``basis``, and is left out if it does not vary there.

    A number goes by its rank in ``basis``, so that no unit, skew or outlier matters. A blank is 0, and is marked.
    """
    own, known, columns = as_numbers(rows, basis), as_numbers(basis, basis), {}
    for name, column in known.items():
        levels, counts = np.unique(column.dropna(), return_counts=True)
        if len(levels) > 1:
            ranks = (2 * counts.cumsum() - counts) / counts.sum() - 1
            knots = np.unique(np.linspace(0, len(levels) - 1, _KNOTS).round().astype(int))
            columns[name] = np.nan_to_num(np.interp(own[name], levels[knots], ranks[knots]))
    if not columns:
        return pd.DataFrame(index=rows.index)
    blanks = basis.isna().T.drop_duplicates().T
    for name in blanks.columns[(blanks.sum() > 1) & ~blanks.all()]:
        columns[f"{name}: blank"] = rows[name].isna().to_numpy() - blanks[name].mean()
    return pd.DataFrame(columns, rows.index)
