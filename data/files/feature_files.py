"""Files of features: a row for each label, and a column for each number, date or category."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

import pandas as pd

from cobayes.data.core import features, parsing
from cobayes.data.core.cells.label_features import require_axes
from cobayes.data.core.errors import InputError
from cobayes.data.core.frames import is_key
from cobayes.data.core.kinds import typed
from cobayes.data.core.labels import as_index, locate
from cobayes.data.files import roles
from cobayes.data.files.grid import FileFormat
from cobayes.data.files.sources import blaming
from cobayes.data.files.tables import Table
from cobayes.data.files.writing import as_label


def typed_features(table: Table, keys: Sequence[str | int], rows: Any = slice(None)) -> pd.DataFrame:
    """Some rows of the columns besides these, as numbers, dates or text."""
    table.require_sound()
    cells = table.cells.iloc[:, table.others(keys)].loc[rows]
    cells = cells.map(lambda cell: as_label(cell) if isinstance(cell, str) else cell).astype(object)
    if not cells.shape[1]:
        raise InputError(f"{table.name} has no feature columns after its labels.")
    frame = pd.concat([typed(column, numbers=table.numbers) for _, column in cells.items()], axis=1)
    for _, column in frame.select_dtypes(object).items():
        table.warn_of_look_alikes(column.dropna().unique().tolist())
    kinds = frame.select_dtypes("number").shape[1]
    table.report(f"{kinds} numeric and {frame.shape[1] - kinds} categorical feature(s) for {len(frame):,} rows")
    return frame


def labelled_features(table: Table, items: pd.Index, what: str, keep_others: bool = False) -> pd.DataFrame:
    """The features of some labels, whose column is best called ``what``. Other labels' rows are blank unless kept."""
    roles.find_header(table, [roles.Role(what, known=roles.among(items))])
    key = (
        table.position(what) if table.has(what) else features.labels_column(table.cells.map(as_label), items, what) or 0
    )
    if key and not table.has(what) and not is_key(name := table.cells.columns[key]):
        table.warn(f"column {name!r} is taken as the {what}s. Call their column {what!r} to be sure.")
    names = table.labels(key, blanks=True)
    if names.isna().all():
        table.without_blanks(names)
    is_item = locate(items, names.astype(object).fillna("")) >= 0
    is_kept = names.notna().to_numpy(copy=True) if keep_others else is_item
    if not is_item[0] and not any(map(parsing.is_number, table.cells.iloc[0])):  # it may describe the columns
        is_kept[0] &= not any(map(parsing.is_number, table.cells.iloc[1:3].to_numpy().ravel()))
    found = typed_features(table, [key], is_kept).set_axis(as_index(names[is_kept]))
    return found if keep_others else pd.concat([found, pd.DataFrame(index=as_index(names[~is_kept].dropna()))])


def read_features(sources: Any, labels: Mapping[str, pd.Index], form: FileFormat | None) -> dict[str, Any]:
    """The table of each axis, where a path is given for it. ``labels`` has some that each table should have."""
    tables = require_axes(sources, tuple(labels))
    for axis, source in tables.items():
        if isinstance(source, str | PathLike):
            with blaming(source):
                tables[axis] = labelled_features(Table(source, form), labels[axis], axis, keep_others=True)
    return tables
