"""The covariates of a relation's entries: checking them, keeping a row for each cell, and encoding them as numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from cobayes.data.core.errors import InputError, listing
from cobayes.data.core.kinds import typed
from cobayes.data.core.labels import canonical, locate, require_columns
from cobayes.data.core.parsing import numbers

_MOST_LEVELS = 50
_TAKEN = 0.999
"""So that values which the covariates explain wholly keep a spread."""


def by_cell(frame: pd.DataFrame, names: Sequence[str], keys: np.ndarray, rule: str) -> pd.DataFrame:
    """Numbers and categories, in the order of the rows' cells' ``keys``. A repeated cell has its mean, or its last."""
    groups = pd.DataFrame({name: _column(frame[name], name) for name in names}).groupby(keys)
    how = {name: "mean" if rule != "last" and own.kind == "f" else "last" for name, own in groups.obj.dtypes.items()}
    for name in (name for name in names if rule != "last" and (rule == "error" or how[name] == "last")):
        if (differs := groups[name].transform("nunique").to_numpy() > 1).any():
            raise InputError(
                f"Row {frame.index[differs.argmax()]} has a cell that another row lists with another {name!r}. Make "
                "them agree, or choose one with duplicates= (--duplicates): last or, for numbers, mean."
            )
    table = groups.agg(how).reset_index(drop=True)
    for name, column in table.items():
        if (count := column.nunique()) == 1:
            raise InputError(f"The covariate {name!r} is the same in every row, so it has no effect. Leave it out.")
        if column.dtype.kind != "f" and count > _MOST_LEVELS:
            raise InputError(
                f"The covariate {name!r} is text with {count:,} levels, over the limit of {_MOST_LEVELS}. Pool them, "
                "or make it an axis."
            )
    return table


def _column(given: pd.Series, name: str) -> Any:
    is_plain = given.dtype.kind in "biufm" or isinstance(given.dtype, pd.CategoricalDtype)
    column = given if is_plain else typed(given)
    if column.hasnans:
        raise InputError(f"Row {given.index[column.isna().argmax()]} has no {name!r}. Fill it in or drop the row.")
    if column.dtype.kind in "mM":
        raise InputError(f"The covariate {name!r} holds times. Give it as a number, such as of days.")
    if column.dtype.kind in "biuf":
        return numbers(column, lambda row: f"Row {given.index[row]}, column {name!r}")
    levels = (
        column.cat.remove_unused_categories().cat.categories if is_plain else canonical(pd.Index(column.unique()), name)
    )
    return pd.Categorical(column.astype(str), levels.astype(str))


def encoded(table: pd.DataFrame, like: pd.DataFrame) -> pd.DataFrame:
    """Numbers as they are, and 0 or 1 for each level of a text after its first in ``like``. Blanks stay."""
    require_columns(table, like.columns, "The covariates of this fit are needed, and a blank is their average. cells")
    columns: dict[str, Any] = {}
    for name, known in like.items():
        given = table[name]
        if known.dtype.kind == "f":
            columns[name] = numbers(given, lambda row: f"Row {table.index[row]}, column {name!r}")
            continue
        levels, is_blank = known.cat.categories, (given.isna() | given.astype(object).eq("")).to_numpy(bool)
        places = locate(levels, given.astype(str))
        if (is_new := (places < 0) & ~is_blank).any():
            raise InputError(f"The covariate {name!r} has no level {listing(given[is_new].unique())} in the fit.")
        for at, level in enumerate(levels[1:], 1):
            columns[f"{name}: {level} against {levels[0]}"] = np.where(is_blank, np.nan, places == at)
    return pd.DataFrame(columns)


def adjusted(values: np.ndarray, covariates: pd.DataFrame) -> np.ndarray:
    """Each column of values at the average covariates, by least squares. A little of what they explain is left."""
    found = values.copy()
    for column in found.T:
        if (is_filled := ~np.isnan(column)).sum() > 2 * (1 + covariates.shape[1]):
            design = covariates.to_numpy(float)[is_filled]
            design = (design - design.mean(axis=0)) / covariates.std().to_numpy()
            column[is_filled] -= _TAKEN * design @ np.linalg.lstsq(design, column[is_filled], rcond=None)[0]
    return found
