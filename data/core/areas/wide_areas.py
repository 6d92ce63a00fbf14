"""Margins with a row an area and a column a level, as election results are published."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from cobayes.data.core.errors import InputError, listing
from cobayes.data.core.labels import as_list, distinct, require_columns
from cobayes.data.core.parsing import numbers


def levels_by_column(variables: Any) -> dict[Any, tuple[Any, Any]]:
    """Each column's variable and level, from each variable's columns or its dict from column to level."""
    if not isinstance(variables, Mapping) or len(variables) < 2:
        raise InputError(
            "variables must give the columns of at least two, as in {'race': ['white', 'black'], 'vote': ['a', 'b']}."
        )
    found = [
        (column, (name, columns[column] if isinstance(columns, Mapping) else column))
        for name, columns in variables.items()
        for column in as_list(columns)
    ]
    distinct([column for column, _ in found], "The columns in variables")
    if empty := [name for name, columns in variables.items() if not as_list(columns)]:
        raise InputError(f"The variable {listing(empty)} has no columns.")
    return dict(found)


def as_long(frame: pd.DataFrame, by: Any, variables: Any) -> pd.DataFrame:
    """The areas' columns, ``variable``, ``level`` and ``count``."""
    levels, names = levels_by_column(variables), as_list(by)
    require_columns(frame, [*names, *levels], "The table")
    if clash := {"variable", "level", "count", *levels} & set(names):
        raise InputError(f"{listing(clash)} cannot name the areas. Rename that column.")
    if (is_twice := frame.duplicated(names) & frame[names].notna().all(axis=1)).any():
        raise InputError(
            f"{listing(frame.loc[is_twice, names].iloc[0])} names more than one row. If that name recurs in other "
            "counties, give by= (--by) both columns. If the rows are parts of one area, add them up."
        )
    columns: dict[tuple[Any, Any], list[Any]] = {}
    for column, key in levels.items():
        columns.setdefault(key, []).append(column)
    parts = [
        frame[names].assign(variable=variable, level=level, count=_pooled(frame, own))
        for (variable, level), own in columns.items()
    ]
    return pd.concat(parts, ignore_index=True)


def _pooled(frame: pd.DataFrame, columns: list[Any]) -> Any:
    if len(columns) == 1:
        return frame[columns[0]].astype(object)
    return sum(
        numbers(frame[name], lambda at: f"Row {frame.index[at]} of {listing(columns)}, which are added up")
        for name in columns
    )
