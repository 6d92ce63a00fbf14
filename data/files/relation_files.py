"""Files of ratings and other relations, long or wide, and files that list cells."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cobayes.data.core import arrays, entries, parsing
from cobayes.data.core.errors import InputError, InputWarning, listing, require_choice
from cobayes.data.core.labels import as_list, as_text, distinct, locate
from cobayes.data.files.collector import Collector
from cobayes.data.files.sheets import FileFormat
from cobayes.data.files.tables import Table, blaming, fold
from cobayes.data.relation import Relation


def _looks_wide(table: Table, axes: Sequence[str], values: Sequence[str]) -> bool:
    header, *body = table.top()[table.first_full_row() :]
    if len(axes) != 2 or len(values) > 1 or not body or set(map(fold, header[1:])) & set(map(fold, [*axes, *values])):
        return False
    cells = [text for row in body for text in row[1:]]
    numeric = (
        np.mean([text.casefold() in parsing.ANSWERS or parsing.is_number(text) for text in cells] or [False]) > 0.9
    )
    return bool(numeric) and fold(header[0]) in ("", fold(axes[0])) and len({row[0] for row in body}) == len(body)


def _begins_with_data(
    table: Table, start: int, axes: Sequence[str], values: Sequence[str], known: Relation | None
) -> bool:
    """Whether the first row is plainly a cell and not a header."""
    first = table.top()[start]
    if len(first) < len(axes) + len(values) or set(map(fold, first)) & set(map(fold, [*axes, *values])):
        return False
    if known is not None:
        return any(locate(known.labels[axis], [text])[0] >= 0 for axis, text in zip(axes, first, strict=False))
    if values:
        return any(map(parsing.is_number, first[len(axes) : len(axes) + len(values)]))
    rest = table.cells.iloc[start + 1 :, : len(axes)]
    return any(parsing.is_number(text) or (rest == text).any(axis=None) for text in first[: len(axes)])


def _take_columns(table: Table, axes: Sequence[str], values: Sequence[str], known: Relation | None = None) -> None:
    """Find the header or, if there plainly is none, name the columns by position."""
    names, start = [*axes, *values], table.find_header(axes)
    if start is not None:
        return table.take_header(start)
    start = table.first_full_row()
    if table.form.header or (table.form.header is None and not _begins_with_data(table, start, axes, values, known)):
        table.take_header(start)
        try:
            for name in names:
                table.column(name)
        except InputError as error:
            raise InputError(
                f"{error} If it has no header pass --no-header; if it is a matrix, --layout wide."
            ) from None
        return None
    table.take_header(start, named=False)
    extra = table.cells.shape[1] - len(names)
    if extra < 0 or (extra > 1 and table.form.header is None):
        raise InputError(
            f"{table.path} has no header and {table.cells.shape[1]} columns, where {listing(names)} are expected. Pass "
            "--no-header to take its first columns as those, or --layout wide if it is a matrix."
        )
    table.cells.columns = pd.Index([*names, *table.cells.columns[len(names) :]])
    table.notes.append(f"columns taken as {', '.join(names)}")
    return None


def _cells(table: Table, axes: Sequence[str], values: Sequence[str]) -> pd.DataFrame:
    frame = pd.DataFrame({axis: table.without_blanks(table.column(axis)).astype(str) for axis in axes})
    return frame.assign(**{name: table.numbers(table.column(name)) for name in values})


def _long(table: Table, found: Collector, presence: str | None) -> None:
    axes, values = found.axes, found.values
    _take_columns(table, axes, [*values, *as_list(presence)])
    for name in table.ignore_others([*axes, *values, *as_list(presence)]):
        column = table.cells.loc[:, table.cells.columns == name].iloc[:, 0]
        if not values and not presence and column.str.casefold().isin(parsing.ANSWERS).all() and column.nunique() > 1:
            message = (
                f"{table.path}: every listed cell is taken as present. If column {name!r} says which are, pass "
                "--presence."
            )
            warnings.warn(message, InputWarning, stacklevel=3)
    for _ in table.parts():
        column = None if presence is None else table.column(presence)
        found.add(_cells(table, axes, values), 1.0 if column is None else parsing.answers(column, table.place(column)))


def _wide(table: Table, found: Collector) -> None:
    axes, values = found.axes, found.values
    if len(axes) != 2 or len(values) > 1:
        raise InputError(f"{table.path}: a wide file has two axes and at most one value.")
    named = table.form.header is not False
    table.read_rest()
    table.take_header(table.first_full_row(), named=named)
    table.drop_total_row()
    rows = table.without_blanks(table.cells.iloc[:, 0]) if named else pd.RangeIndex(len(table.cells)) + 1
    body = table.cells.iloc[:, int(named) :]
    if "" in body.columns:
        raise InputError(f"{table.path}: a column of the matrix has no label.")
    # One decimal mark holds for the whole matrix.
    flat = pd.Series(body.to_numpy().ravel(), index=body.index.repeat(body.shape[1]), dtype="string")

    def place(at: int) -> str:
        return f"{table.path}, line {flat.index[at]}, column {body.columns[at % body.shape[1]]!r}"

    try:
        matrix = table.numbers(flat, place=place) if values else parsing.answers(flat, place)
    except InputError as error:
        raise InputError(f"{error}{'' if values else ' If the cells hold values, name them with --values.'}") from None
    labels = {axes[0]: rows.astype(str), axes[1]: body.columns}
    listed = arrays.from_array(matrix.reshape(body.shape), axes, values[0] if values else None, labels)
    for axis in axes:
        distinct(map(as_text, labels[axis]), f"The labels of {axis!r}")
        found.declare(axis, labels[axis])
    found.add(listed["frame"])
    if listed.get("unknown") is not None:
        found.add(listed["unknown"], np.nan)


def read_cells(path: str | Path, like: Relation, form: FileFormat | None = None) -> pd.DataFrame:
    """Read a list of cells to predict, with any of the values of ``like`` that it has."""
    table = Table(path, form)
    _take_columns(table, like.axes, [], like)
    values = [name for name in like.value_names if table.has(name)]
    table.ignore_others([*like.axes, *values])
    frame = _cells(table, like.axes, values)
    frame = frame.assign(**{axis: table.categories(frame[axis]) for axis in like.axes})
    table.report(f"{len(frame):,} cells")
    return frame


def read_relation(
    path: str | Path,
    axes: Sequence[str],
    values: Sequence[str] | None = None,
    unknown: str | Path | None = None,
    *,
    layout: str | None = None,
    presence: str | None = None,
    form: FileFormat | None = None,
    **options: Any,
) -> Relation:
    """Read a `Relation` from a file. How it was read is logged at level INFO, under ``"cobayes"``.

    Parameters
    ----------
    path
        Long, with a row a cell, or wide, with a row and a column a label.
    axes, values : list of str
        The columns' names; without a header, the names to give the first columns.
    unknown : path, optional
        The cells that were not looked at.
    layout : {"long", "wide"}, optional
        Where it cannot be told.
    presence : str, optional
        A column that says whether a listed cell is present (1), absent (0) or unknown (blank).
    form : FileFormat, optional
    **options
        As for `Relation.from_frame`.
    """
    return read_shard(path, axes, values, unknown, (0, 1), layout=layout, presence=presence, form=form, **options)[0]


def read_shard(
    path: str | Path,
    axes: Sequence[str],
    values: Sequence[str] | None,
    unknown: str | Path | None,
    shard: tuple[int, int],
    *,
    layout: str | None,
    presence: str | None,
    form: FileFormat | None,
    **options: Any,
) -> tuple[Relation, pd.Index]:
    """As `read_relation`, for shard ``shard[0]`` of ``shard[1]``: its rows' relation, and the labels of all rows."""
    require_choice("The layout", layout, [None, "long", "wide"])
    table, axes, values = Table(path, form, in_parts=True), as_list(axes), as_list(values)
    layout = layout or ("wide" if table.find_header(axes) is None and _looks_wide(table, axes, values) else "long")
    with blaming(path):
        entries.check_names(tuple(axes), tuple(values))
        found = Collector(axes, values, *shard)
        if layout == "wide":
            _wide(table, found)
        else:
            _long(table, found, presence)
        del table.cells
    if unknown is not None:
        hidden, count = Table(unknown, form, in_parts=True), 0
        _take_columns(hidden, axes, [])
        hidden.ignore_others(axes)
        for _ in hidden.parts():
            found.add(_cells(hidden, axes, []), np.nan)
            count += len(hidden.cells)
        hidden.report(f"{count:,} unknown cells")
    for axis in axes:
        table.warn_of_look_alikes(found.labels(axis).to_series())
    part = f"shard {shard[0] + 1} of {shard[1]}" if shard[1] > 1 else ""
    with blaming(f"{path}, {part}" if part else path):
        relation = Relation.from_frame(**(found.hand_over() | options))
    table.report(", ".join(filter(None, [layout, part, repr(relation).removeprefix("Relation(").removesuffix(")")])))
    return relation, found.labels(axes[0])
