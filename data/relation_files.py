"""Files of ratings and other relations, long or wide, and files that list cells."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cobayes.data import arrays, parsing
from cobayes.data.errors import InputError, InputWarning, listing, require_choice
from cobayes.data.labels import as_list, locate
from cobayes.data.relation import Relation
from cobayes.data.sheets import FileFormat
from cobayes.data.tables import Table, blaming, fold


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
    frame = pd.DataFrame({axis: table.labels(table.column(axis)) for axis in axes})
    return frame.assign(**{name: table.numbers(table.column(name)) for name in values})


def _long(table: Table, axes: list[str], values: list[str], presence: str | None) -> dict[str, Any]:
    _take_columns(table, axes, [*values, *as_list(presence)])
    frame = _cells(table, axes, values)
    for name in table.ignore_others([*axes, *values, *as_list(presence)]):
        column = table.cells.loc[:, table.cells.columns == name].iloc[:, 0]
        if not values and not presence and column.str.casefold().isin(parsing.ANSWERS).all() and column.nunique() > 1:
            message = (
                f"{table.path}: every listed cell is taken as present. If column {name!r} says which are, pass "
                "--presence."
            )
            warnings.warn(message, InputWarning, stacklevel=3)
    if presence is None:
        return {"frame": frame, "axes": axes, "values": values}
    flags = parsing.answers(table.column(presence), table.place(table.column(presence)))
    labels = {axis: frame[axis].unique() for axis in axes}
    return {
        "frame": frame[flags == 1],
        "axes": axes,
        "values": values,
        "unknown": frame[np.isnan(flags)],
        "labels": labels,
    }


def _wide(table: Table, axes: list[str], values: list[str]) -> dict[str, Any]:
    if len(axes) != 2 or len(values) > 1:
        raise InputError(f"{table.path}: a wide file has two axes and at most one value.")
    named = table.form.header is not False
    table.take_header(table.first_full_row(), named=named)
    table.drop_total_row()
    rows = table.labels(table.cells.iloc[:, 0]) if named else pd.RangeIndex(1, len(table.cells) + 1).astype(str)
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
    labels = {axes[0]: rows, axes[1]: body.columns}
    return arrays.from_array(matrix.reshape(body.shape), axes, values[0] if values else None, labels)


def read_cells(path: str | Path, like: Relation, form: FileFormat | None = None) -> pd.DataFrame:
    """Read a list of cells to predict, with any of the values of ``like`` that it has."""
    table = Table(path, form)
    _take_columns(table, like.axes, [], like)
    values = [name for name in like.value_names if table.has(name)]
    table.ignore_others([*like.axes, *values])
    frame = _cells(table, like.axes, values)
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
    require_choice("The layout", layout, [None, "long", "wide"])
    table, axes, values = Table(path, form), as_list(axes), as_list(values)
    layout = layout or ("wide" if table.find_header(axes) is None and _looks_wide(table, axes, values) else "long")
    with blaming(path):
        arguments = _wide(table, axes, values) if layout == "wide" else _long(table, axes, values, presence)
        del table.cells
    if unknown is not None:
        hidden = Table(unknown, form)
        _take_columns(hidden, axes, [])
        hidden.ignore_others(axes)
        arguments["unknown"] = pd.concat([arguments.get("unknown"), _cells(hidden, axes, [])])
        hidden.report(f"{len(hidden.cells):,} unknown cells")
    with blaming(path):
        relation = Relation.from_frame(**(arguments | options))
    table.report(f"{layout}, {repr(relation).removeprefix('Relation(').removesuffix(')')}")
    return relation
