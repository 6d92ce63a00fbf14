"""Areas that several columns name, and the districts that areas are summed into."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from cobayes.data.core.errors import InputError, listing
from cobayes.data.core.labels import as_list, as_text, canonical, distinct, locate, order_of, require_columns
from cobayes.data.core.totals import summary_rows

_BETWEEN = " / "


def name_of(by: Any) -> Any:
    """Of the one column that stands for these."""
    names = as_list(by)
    return names[0] if len(names) == 1 else _BETWEEN.join(map(str, names))


def _labels(keys: pd.DataFrame) -> pd.Series:
    """Blank where a part is."""
    texts = keys.astype(object).map(as_text, na_action="ignore").fillna("").to_numpy()
    return pd.Series([_BETWEEN.join(row) if all(row) else None for row in texts], keys.index, dtype=object)


def in_one_column(table: Any, by: Any, what: str) -> Any:
    """A table, Series or dict whose areas are named as `name_of` has them. One that names none stays as it is."""
    names = as_list(by)
    table = pd.Series(table) if isinstance(table, Mapping) else table
    if len(names) < 2 or not isinstance(table, pd.DataFrame | pd.Series):
        return table
    if table.index.nlevels == len(names):
        keys = table.index.to_frame(index=False)
        return table.set_axis(pd.Index(_labels(keys[names] if set(keys) == set(names) else keys)))
    if isinstance(table, pd.Series) or not set(names) & set(table):
        return table
    require_columns(table, names, what)
    return table.drop(columns=names).assign(**{name_of(by): _labels(table[names])})


def without_subtotals(counts: pd.DataFrame, by: Any, total_rows: bool | None) -> pd.DataFrame:
    """Without the rows that name a total in one of several columns, and leave another blank."""
    names = as_list(by)
    return counts[~summary_rows(counts[names], total_rows)] if len(names) > 1 else counts


def keys_of(counts: pd.DataFrame, by: Any, areas: pd.Index) -> pd.DataFrame | None:
    """The parts of each area's name, if there are several."""
    if len(as_list(by)) < 2:
        return None
    keys = counts[as_list(by)].drop_duplicates()
    labels = distinct(_labels(keys).dropna(), f"With its parts joined by {_BETWEEN!r}, the areas' names")
    return keys[_labels(keys).notna().to_numpy()].iloc[labels.get_indexer(areas)].reset_index(drop=True)


def area_columns(data: Any) -> list[Any]:
    """Those that a question can group areas by."""
    return [] if data.by is None else [data.by, *([] if data.area_keys is None else data.area_keys)]


def area_names(data: Any) -> list[Any]:
    """The columns that named the areas."""
    return area_columns(data)[1:] or area_columns(data)


def grouping(data: Any, by: Any) -> tuple[pd.DataFrame, np.ndarray]:
    """The groups' labels and each area's group, from some `area_columns` or from a Series of each area's district."""
    if not isinstance(by, pd.Series | Mapping):
        keys = pd.DataFrame({data.by: data.areas}).join(data.area_keys if data.area_keys is not None else [])[by]
        return keys.drop_duplicates(ignore_index=True), keys.groupby(by, sort=False, observed=True).ngroup().to_numpy()
    if data.by is None:
        raise InputError("A Series for by= sums areas into districts, and this fit has no areas.")
    districts = in_one_column(by, area_names(data), "by")
    places = locate(distinct(districts.index, "The areas of by="), data.areas)
    if (is_lost := (places < 0) | districts.isna().to_numpy()[places]).any():
        raise InputError(f"by= has no district for the {data.by} {listing(data.areas[is_lost])}. Give each area one.")
    labels = canonical(districts.iloc[places], "by=", order_of(districts))
    name = "district" if districts.name is None else districts.name
    return pd.DataFrame({name: labels}), labels.get_indexer(districts.iloc[places])
