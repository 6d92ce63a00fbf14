"""Files of totals and of item features."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from cobayes.data.aggregates import Aggregates, check_population
from cobayes.data.core import parsing
from cobayes.data.core.errors import InputError, InputWarning, listing
from cobayes.data.core.labels import locate
from cobayes.data.files.record_files import read_records
from cobayes.data.files.sheets import FileFormat
from cobayes.data.files.tables import Table, blaming


def count_table(path: str | Path, names: Sequence[str], form: FileFormat | None) -> Table:
    """A table with these columns, the last of which is a count: by name or, with no others present, by position."""
    table = Table(path, form)
    start = table.find_header(names)
    if start is not None:
        table.take_header(start)
        table.ignore_others(names)
        return table
    start = table.first_full_row()
    first = [text for text in table.top()[start] if text]
    is_count = parsing.is_number(first[-1].strip("<>%* "))
    table.take_header(start, named=not is_count if table.form.header is None else table.form.header)
    if table.cells.shape[1] != len(names):
        raise InputError(
            f"{table.path} needs the columns {', '.join(names)}, but has {listing(table.cells.columns, 10)}."
        )
    table.notes.append(f"columns {listing(table.cells.columns)} taken as {', '.join(names)}")
    if any(table.has(name) and table.column(name).name != table.cells.columns[at] for at, name in enumerate(names)):
        raise InputError(f"{table.path} needs the columns {', '.join(names)}, but has {listing(table.cells.columns)}.")
    table.cells.columns = pd.Index(names)
    return table


def read_features(table: Table, keys: int) -> pd.DataFrame:
    """The columns after the first ``keys``: numeric where every cell is a number or blank, else categorical."""
    features = {}
    for at in range(keys, table.cells.shape[1]):
        column = table.cells.iloc[:, at]
        blank = column.str.casefold().isin(parsing.BLANKS)
        numeric = column[~blank].map(parsing.is_number).astype(bool)
        # A column that is nearly all numbers has a typing error in it, which `numbers` names.
        if numeric.all() or numeric.mean() >= 0.75 or column.str.fullmatch(r"(?i)[+-]?inf(inity)?").any():
            features[at] = pd.Series(table.numbers(column))
        elif column.str.casefold().isin(parsing.ANSWERS).all():
            features[at] = pd.Series(parsing.answers(column, table.place(column)))
        else:
            if column[~blank].str.fullmatch(r"[^\w\s]?\s?-?[\d.,]*\d\s?\D{0,6}").all():
                message = (
                    f"{table.path}: column {column.name!r} is taken as categories. If it holds numbers, drop their "
                    "units."
                )
                warnings.warn(message, InputWarning, stacklevel=2)
            features[at] = table.categories(column).astype(object).mask(column == "").reset_index(drop=True)
    if not features:
        raise InputError(f"{table.path} has no feature columns after its labels.")
    frame = pd.DataFrame(features).set_axis(table.cells.columns[keys:], axis=1)
    kinds = frame.select_dtypes("number").shape[1]
    table.report(f"{kinds} numeric and {frame.shape[1] - kinds} categorical feature(s) for {len(frame):,} rows")
    return frame


def _item_features(path: str | Path, items: pd.Index, form: FileFormat | None) -> pd.DataFrame:
    table = Table(path, form)
    start = table.first_full_row()
    named = locate(items, table.top()[start][:1])[0] < 0 if table.form.header is None else table.form.header
    table.take_header(start, named=bool(named))
    hits = [(locate(items, table.cells.iloc[:, at]) >= 0).sum() for at in range(table.cells.shape[1])]
    if table.has("item") or not hits[0]:
        key = list(table.cells.columns).index(table.column("item").name) if table.has("item") else hits.index(max(hits))
        others = [at for at, name in enumerate(table.cells.columns) if at != key and (name or at)]
        table.cells = table.cells.iloc[:, [key, *others]]
    return read_features(table, 1).set_axis(table.labels(table.cells.iloc[:, 0]))


def read_aggregates(
    totals: str | Path,
    population: float,
    records: str | Path | None = None,
    features: str | Path | None = None,
    *,
    validation: str | Path | None = None,
    layout: str | None = None,
    weights: str | None = None,
    unit: str | None = None,
    form: FileFormat | None = None,
) -> Aggregates:
    """Read an `Aggregates` from files. How each was read is logged at level INFO, under ``"cobayes"``.

    Parameters
    ----------
    totals : path
        Columns ``item`` and ``count``.
    population : int
    records, validation : path, optional
        Wide, long (person, item), or one basket a line.
    features : path, optional
        The first column is the item.
    layout : {"wide", "long", "baskets"}, optional
        Of the records, where it cannot be told.
    weights : str, optional
        The records' column of survey weights.
    unit : {"count", "share", "percent"}, optional
    form : FileFormat, optional
    """
    check_population(population)
    table = count_table(totals, ["item", "count"], form)
    table.cells = pd.concat([table.column("item"), table.column("count")], axis=1)
    table.drop_total_row()
    counts = table.counts(table.column("count"), unit).set_axis(table.labels(table.column("item")))
    with blaming(totals):
        data = Aggregates(counts, population, unit=unit)
    table.report(f"totals of {len(data.items):,} items, density {data.totals.mean() / population:.1%}")
    given: dict[str, Any] = {}
    for name, path in (("records", records), ("validation", validation), ("features", features)):
        if path is None:
            continue
        part: dict[str, Any]
        with blaming(path):
            if name == "features":
                part = {name: _item_features(path, data.items, form)}
            else:
                frame, weighted = read_records(path, data.items, layout, weights if name == "records" else None, form)
                part = {name: frame} | ({} if weighted is None else {"weights": weighted})
            checked = Aggregates(data.totals, population, unit="count", **part)
        given |= {field: getattr(checked, field) for field in part}
    if weights and records is None:
        raise InputError("--weights names a column of the records, but no records were given.")
    return data.replace(**given)
