"""Areas that several columns name, and the districts that areas are summed into."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from cobayes.data.core.errors import InputError, listing, warn
from cobayes.data.core.labels import as_list, as_text, canonical, distinct, locate, order_of, require_columns
from cobayes.data.core.totals import set_aside, summary_rows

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


def partly_named(records: Any, by: Any) -> int:
    """How many records have some of the columns that name an area, and not all. They draw a warning."""
    if not isinstance(records, pd.DataFrame) or not set(as_list(by)) <= set(records):
        return 0
    is_given = records[as_list(by)].notna()
    if count := int((is_given.any(axis=1) & ~is_given.all(axis=1)).sum()):
        warn(f"{count:,} record(s) have only some of {listing(as_list(by))}, and are taken as of no known area.")
    return count


def without_subtotals(counts: pd.DataFrame, by: Any, total_rows: bool | None) -> pd.DataFrame:
    """Without the rows that leave one of several columns blank, and name a total in another or are declared totals."""
    names = as_list(by)
    if len(names) < 2:
        return counts
    counts = counts[~summary_rows(counts[names], total_rows)]
    is_partial = counts[names[0]].notna() & counts[names[-1]].isna()
    if is_partial.any() and total_rows is not False:
        what = f"The row of {names[0]} {str(counts.loc[is_partial, names[0]].iloc[0])!r} without a {names[-1]}"
        return counts[~(is_partial & set_aside(what, None, total_rows))]
    return counts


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


def is_districts(by: Any) -> bool:
    """Whether it gives each area's district, and is no name of a column."""
    return isinstance(by, pd.Series | pd.DataFrame | Mapping)


def grouping(data: Any, by: Any) -> tuple[pd.DataFrame, np.ndarray]:
    """The groups' labels and each area's group, from some `area_columns` or from each area's district."""
    if data.by is None:
        raise InputError("Districts for by= are sums of areas, and this fit has no areas.")
    keys = pd.DataFrame({data.by: data.areas}).join(data.area_keys if data.area_keys is not None else [])
    if not is_districts(by):
        return keys[by].drop_duplicates(ignore_index=True), keys.groupby(
            by, sort=False, observed=True
        ).ngroup().to_numpy()
    districts = in_one_column(_one_column(by, area_names(data)), area_names(data), "by")
    listed = distinct(districts.index, "The areas of by=")
    # It may be indexed by a part of the areas' names, such as their county.
    columns = [districts.index.name] if districts.index.name in keys else list(keys)
    places = max((locate(listed, keys[name]) for name in columns), key=lambda found: (found >= 0).sum())
    if (is_lost := (places < 0) | districts.isna().to_numpy()[places]).any():
        raise InputError(f"by= has no district for the {data.by} {listing(data.areas[is_lost])}. Give each area one.")
    labels = canonical(districts.iloc[places], "by=", order_of(districts))
    name = "district" if districts.name is None else districts.name
    return pd.DataFrame({name: labels}), labels.get_indexer(districts.iloc[places])


def _one_column(districts: Any, names: list[Any]) -> Any:
    if not isinstance(districts, pd.DataFrame):
        return districts
    keys = [name for name in names if name in districts]
    others = districts.columns.drop(keys).tolist()
    others = ["district"] if "district" in others else others
    if len(others) != 1:
        raise InputError(
            f"The districts have {len(others)} columns beside {listing(names)}. Keep one, or call one 'district'."
        )
    return (districts.set_index(keys) if keys else districts)[others[0]]
