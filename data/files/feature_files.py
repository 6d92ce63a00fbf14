"""Files of features: a row for each label, and a column for each number, date or category."""

import re
from collections.abc import Mapping
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from cobayes.data.core import parsing
from cobayes.data.core.errors import InputError
from cobayes.data.core.features import labels_column
from cobayes.data.core.frames import is_index, is_key
from cobayes.data.core.label_features import require_axes
from cobayes.data.core.labels import as_index, locate
from cobayes.data.files.grid import FileFormat
from cobayes.data.files.sources import blaming
from cobayes.data.files.tables import Table, as_label


def typed_features(table: Table, cells: pd.DataFrame) -> pd.DataFrame:
    """Columns of a table, numeric where every cell is a number or blank, and else categorical."""
    features = {}
    for at, (name, column) in enumerate(cells.items()):
        given = [str(cell) for cell in column if not parsing.is_blank(cell)]
        is_faulty = any(re.fullmatch(r"(?i)[+-]?inf(inity)?|#[A-Z/0]+[!?]", text) for text in given)
        # A column that is nearly all numbers has a typing error in it, which `numbers` names.
        if is_faulty or sum(map(parsing.is_number, given)) >= 0.75 * len(given):
            features[at] = table.numbers(column)
        elif all(text.casefold() in parsing.WORDS or parsing.to_number(text) in (0, 1) for text in given):
            features[at] = parsing.answers(column, table.place(column))
        else:
            if all(re.fullmatch(r"[^\w\s]?\s?-?[\d.,]*\d\s?\D{0,6}", text) for text in given):
                table.warn(f"column {name!r} is taken as categories. If it holds numbers, drop their units.")
            filled = column.mask(column.isin(["NA", "NaN", "nan"]), "")
            features[at] = table.labels(filled, blanks=True).to_numpy(dtype=object)
    if not features:
        raise InputError(f"{table.name} has no feature columns after its labels.")
    frame = pd.DataFrame(features).set_axis(cells.columns, axis=1)
    kinds = frame.select_dtypes("number").shape[1]
    table.report(f"{kinds} numeric and {frame.shape[1] - kinds} categorical feature(s) for {len(frame):,} rows")
    return frame


def labelled_features(table: Table, items: pd.Index, what: str, keep_others: bool = False) -> pd.DataFrame:
    """The features of some labels, whose column is best called ``what``. Other labels' rows are blank unless kept."""
    start = table.find_header([what])
    start = table.first_row() if start is None else start
    first, *below = table.rows_from(start)
    key = int(np.argmax([(locate(items, column) >= 0).sum() for column in zip(*below or [first], strict=True)]))
    # --header is for all the files, and an item is no header.
    table.take_header(start, named=bool(locate(items, [first[key]])[0] < 0) and table.form.header is not False)
    table.require_sound()
    key = table.position(what) if table.has(what) else labels_column(table.cells.map(as_label), items) or 0
    if key and not table.has(what) and not is_key(table.cells.columns[key]):
        table.warn(
            f"column {table.cells.columns[key]!r} is taken as the {what}s. Call their column {what!r} to be sure."
        )
    names = table.labels(table.column(key), blanks=True)
    is_item = names.notna().to_numpy() if keep_others else locate(items, names.astype(object).fillna("")) >= 0
    others = [at != key and not is_index(name) for at, name in enumerate(table.cells.columns)]
    features = typed_features(table, table.cells.loc[is_item, others]).set_axis(as_index(names[is_item]))
    return pd.concat([features, pd.DataFrame(index=as_index(names[~is_item].dropna()))])


def read_features(sources: Any, labels: Mapping[str, pd.Index], form: FileFormat | None) -> dict[str, Any]:
    """The table of each axis, where a path is given for it. ``labels`` has some that each table should have."""
    tables = require_axes(sources, tuple(labels))
    for axis, source in tables.items():
        if isinstance(source, str | PathLike):
            with blaming(source):
                tables[axis] = labelled_features(Table(source, form), labels[axis], axis, keep_others=True)
    return tables
