"""Features of a relation's rows and columns: tables by label, and the numbers that a network reads from them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from cobayes.data.core.errors import InputError, listing, require_choice
from cobayes.data.core.features import by_label
from cobayes.data.core.kinds import typed
from cobayes.data.core.labels import as_text, canonical, distinct, locate, require_columns

_MOST_LEVELS = 200
_KNOTS = 256


def feature_table(given: Any, labels: pd.Index, axis: str, like: pd.DataFrame | None = None) -> pd.DataFrame:
    """A user's table, indexed by label, with the columns of ``like`` if that is given. It may have further labels."""
    table = by_label(given, labels, what := f"The features of {axis!r}", axis)
    rows = canonical(table.index, what)
    table = table.loc[rows].set_axis(distinct(map(as_text, table.columns), what), axis=1)
    if like is not None:
        require_columns(table, like.columns, f"features[{axis!r}]")
    elif (locate(rows, labels) < 0).all():
        raise InputError(
            f"The features of {axis!r} have rows for {listing(rows, 3)}, and for none of its labels, such as "
            f"{listing(labels, 3)}. Index them by label, or name the labels' column {axis!r}."
        )
    names = canonical(table.columns, "features") if like is None else like.columns
    return pd.DataFrame({name: typed(table[name], None if like is None else like[name]) for name in names}, rows)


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
