"""Files of ratings and other relations: long, wide or Matrix Market, and files that list cells."""

import difflib
import io
import re
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cobayes.data.core import arrays, entries, parsing
from cobayes.data.core.errors import InputError, listing, require_choice, require_memory
from cobayes.data.core.frames import are_row_numbers, is_index
from cobayes.data.core.labels import as_list, as_text, distinct, fold, locate
from cobayes.data.core.totals import are_totals, set_aside, summary_rows
from cobayes.data.files.collector import Collector
from cobayes.data.files.feature_files import read_features
from cobayes.data.files.grid import FileFormat
from cobayes.data.files.sources import Source, blaming, name_of, opened, survey
from cobayes.data.files.tables import Table, log
from cobayes.data.relation import Relation

_FIELD = re.compile(
    r"(user|item|movie|film|product|customer|node|row|col|column|rating|score|star|value|count|weight|source|target|"
    r"src|dst|from|to|time|timestamp|date)s? ?(node)? ?(id)?|.* id"
)


def _names_fields(header: Sequence[str], names: Sequence[str]) -> bool:
    """Whether a row has what reads as the name of a long table's column, and not as a label."""
    texts = [fold(text) for text in header[:12] if not re.search(r"\d", text)]
    near = [fold(name) for name in names if len(name) > 3]
    return any(_FIELD.fullmatch(text) or difflib.get_close_matches(text, near, 1, 0.8) for text in texts)


def _looks_wide(table: Table, axes: Sequence[str], values: Sequence[str]) -> bool:
    header, *body = table.rows_from(_wide_start(table, axes))
    if len(axes) != 2 or len(values) > 1 or not body or table.form.header is False:
        return False
    folded = list(map(fold, header))
    at = folded.index(fold(axes[0])) if fold(axes[0]) in folded else 0
    others = [*(name for name in header[:at] if not arrays.is_lead(name)), *header[at + 1 :]]
    is_named = is_index(header[at]) or set(re.split(r" ?[/\\] ?", folded[at])) <= {*map(fold, axes), "row labels"}
    if not (is_named or (arrays.is_corner(header[at], axes) and len(others) > 1 and all(map(str.isdecimal, others)))):
        return False
    names = [*axes, *values]
    if set(map(fold, others)) & set(map(fold, names)) or (len(others) < 12 and _names_fields(others, names)):
        return False
    columns = [set(column) for column in list(zip(*body, strict=True))[at + 1 : at + 200]]
    numeric = [2 * sum(parsing.to_answer(text) is not None for text in column) > len(column) for column in columns]
    if is_index(header[at]) and are_row_numbers(row[at] for row in body) and len(others) < 8:
        # A long table under pandas' index has labels that repeat, or ids, where a matrix has values.
        has_ids = any(len(column) > 11 and all(map(str.isdecimal, column)) for column in columns[:2])
        if (has_ids and not are_row_numbers(others)) or (not numeric[0] and len(columns[0]) < len(body)):
            return False
    return (all(numeric) or sum(numeric) >= max(2, len(numeric) / 2)) and len({row[at] for row in body}) == len(body)


def _wide_start(table: Table, axes: Sequence[str]) -> int:
    start = table.first_row()
    if start == 1 and table.has_heading and fold(table.top[0][0]) in map(fold, axes):
        return 0
    # A pivot table from Excel or pandas has a row over its header, which names the value.
    corner, *rest = map(fold, table.top[start])
    is_over = "column labels" in rest or bool(re.match("(sum|average|count|min|max) of ", corner) and not rest[-1])
    is_over |= not corner and len(rest) > 1 and len(set(rest)) == 1
    return start + (is_over and start + 1 < len(table.top))


def _may_head_matrix(rows: list[list[str]]) -> bool:
    """Whether a first row is a name and rising whole numbers, such as years or ids, unlike all that is under it."""
    (corner, *labels), *below = rows
    if len(labels) < 2 or len(below) < 2 or not all(map(str.isdecimal, labels)) or parsing.is_number(corner):
        return False
    numbers, firsts = list(map(int, labels)), [row[0] for row in rows]
    under = [parsing.to_number(text) or 0 for row in below for text in row[1:]]
    is_apart = all(map(parsing.is_number, firsts[1:])) or not any(each >= numbers[0] for each in under)
    is_years = all(1900 < each < 2100 for each in numbers)
    return len(set(firsts)) == len(rows) and (is_years or (is_apart and numbers == sorted(set(numbers))))


def _begins_with_data(
    rows: list[list[str]], axes: Sequence[str], values: Sequence[str], known: Relation | None
) -> bool:
    """Whether the first row is plainly a cell and not a header."""
    first, *below = rows
    if len(first) < len(axes) + len(values) or set(map(fold, first)) & set(map(fold, [*axes, *values])) or not first[0]:
        return False
    if known is not None:
        return any(locate(known.labels[axis], [text])[0] >= 0 for axis, text in zip(axes, first, strict=False))
    if _may_head_matrix(rows):
        return False
    figures = first[len(axes) : len(axes) + len(values) + 1] if values else []
    if any(parsing.is_number(text) or parsing.is_blank(text) for text in figures):
        return any(map(parsing.is_number, first)) or not _names_fields(first, axes)
    return any(parsing.is_number(text) or any(text in row[: len(axes)] for row in below) for text in first[: len(axes)])


def _require_columns(table: Table, names: Sequence[str], first: list[str], may_be_wide: bool) -> None:
    """With advice only where the first row could be something other than the columns' names."""
    advice = ""
    if first[0] and not _names_fields(first, names):
        advice += " Call the axes and the values by those names." * may_be_wide
        advice += " If its first row is no header, pass --no-header."
    if may_be_wide and len(first) > 2 and not _names_fields(first[1:], names):
        advice += " If its header holds labels, as a matrix's does, pass --layout wide."
    try:
        for name in names:
            table.position(name)
    except InputError as error:
        raise InputError(f"{error}{advice}") from None


def _name_by_position(table: Table, axes: Sequence[str], values: Sequence[str], rows: list[list[str]]) -> None:
    names, cells = [*axes, *values], table.cells
    extra = cells.shape[1] - len(names)
    is_counted = extra > 0 and len(rows) > 1 and are_row_numbers(cells.iloc[:, 0])
    first_values = cells.iloc[:20, min(len(axes), cells.shape[1] - 1)]
    is_text = bool(values) and not any(map(parsing.is_number, first_values))
    skipped = int(is_counted and (is_text or len(rows) >= (3 if rows[0][0] == "0" else 10)))
    if extra < 0 or (extra - skipped > 1 and table.form.header is None):
        raise InputError(
            f"{table.name} has no header and {cells.shape[1]} columns, where {listing(names)} are expected. Pass "
            "--no-header to take its first columns as those, or --layout wide if it is a matrix."
        )
    if skipped:
        table.warn("its first column counts the rows, and is taken as row numbers. If it holds labels, add a header.")
    cells.columns = pd.Index([*[""] * skipped, *names, *cells.columns[len(names) + skipped :]], dtype=object)
    table.notes.append(f"columns taken as {', '.join(names)}")


def _take_columns(table: Table, axes: Sequence[str], values: Sequence[str], known: Relation | None = None) -> None:
    """Find the header or, if there plainly is none, name the columns by position."""
    if (start := table.find_header(axes)) is not None:
        table.take_header(start)
        return
    first, *below = rows = table.rows_from(start := table.first_row())
    is_open = table.form.header is None
    is_numbered = first[0] == "0" and are_row_numbers(first) and bool(below) and table.form.header is not False
    # pandas heads columns that have no names with 0, 1, 2. Over numbers, that could also be a cell.
    if is_numbered and is_open and not table.grid.is_named and any(parsing.is_number(row[0]) for row in below):
        if len(first) > 2:
            raise InputError(
                f"{table.name}: its first row, {listing(first)}, could be a --header or a cell (--no-header)."
            )
        is_numbered = False
    if not is_numbered and (table.form.header or (is_open and not _begins_with_data(rows, axes, values, known))):
        table.take_header(start)
        _require_columns(table, [*axes, *values], first, may_be_wide=known is None)
    else:
        table.take_header(start, named=is_numbered)
        _name_by_position(table, axes, values, rows)


def _cells(table: Table, axes: Sequence[str], values: Sequence[str], total_rows: bool | None = False) -> pd.DataFrame:
    frame = pd.DataFrame({axis: table.labels(table.column(axis), blanks=True, alike=False) for axis in axes})
    if frame.isna().any(axis=None) or any(frame[axis].cat.categories.isin(["NA", "NULL"]).any() for axis in axes):
        table.cells = table.cells[kept := ~summary_rows(frame, total_rows)]
        frame = frame[kept].apply(table.without_blanks)
    return frame.assign(**{name: table.numbers(table.column(name)) for name in values})


def _long(table: Table, found: Collector, presence: str | None, total_rows: bool | None) -> None:
    axes, values = found.axes, found.values
    _take_columns(table, axes, [*values, *as_list(presence)])
    for at in table.ignore_others([*axes, *values, *as_list(presence)]):
        cells = parsing.distinct_cells(table.cells.iloc[:, at])[1]
        if not values and not presence and len(cells) > 1 and all(map(parsing.is_answer, cells)):
            name = table.cells.columns[at]
            table.warn(f"every listed cell is taken as present. If column {name!r} says which are, pass --presence.")
    for _ in table.parts():
        cells = _cells(table, axes, values, total_rows)
        column = None if presence is None else table.column(presence)
        flags = np.ones(len(cells)) if column is None else parsing.answers(column, table.place(column))
        for axis in axes if total_rows else ():
            labels = cells[axis].cat.categories[are_totals(cells[axis].cat.categories)]
            if len(labels) and set_aside(f"The {axis} {labels[0]!r}", True, True):
                cells, flags = cells[kept := ~cells[axis].isin(labels).to_numpy()], flags[kept]
        found.add(cells, flags)


def _wide(table: Table, found: Collector, total_rows: bool | None) -> None:
    axes, values, named = found.axes, found.values, table.form.header is not False
    if len(axes) != 2 or len(values) > 1:
        raise InputError("A wide file has two axes and at most one value.")
    table.read_rest()
    table.take_header(
        _wide_start(table, axes) if named else int(table.has_heading), named=named, keep_blank_rows=not named
    )
    table.require_sound(with_header=True)
    cells = table.cells
    if not named:
        cells = cells.copy()
        cells.insert(0, "", np.arange(len(cells)).astype(object) + 1)
    elif fold(cells.iloc[0, 0]) == fold(axes[0]) and not any(cells.iloc[0, 1:]):  # pandas' row for the index's name
        cells = cells.iloc[1:].set_axis([axes[0], *cells.columns[1:]], axis=1)
    if "" in cells.columns[1:]:
        raise InputError("A column of the matrix has no label.")
    at = arrays.labels_column(cells, axes) or 0
    cells = cells.copy()
    cells.iloc[:, at] = table.labels(cells.iloc[:, at], alike=False).to_numpy(dtype=object)
    _add(found, arrays.from_wide(cells, axes, values[0] if values else None, total_rows, table.numbers))


def _add(found: Collector, listed: dict[str, Any]) -> None:
    for axis, labels in listed["labels"].items():
        distinct(map(as_text, labels), f"The labels of {axis!r}")
        found.declare(axis, labels)
    found.add(listed["frame"])
    if listed.get("unknown") is not None:
        found.add(listed["unknown"], np.nan)


def _matrix_market(path: Source, found: Collector) -> bool:
    """Read a file if it is one. Its labels are its own positions, from 1."""
    from scipy.io import mminfo, mmread

    with opened(path) as (file, start, require_size):
        if not start.lstrip(b"\xef\xbb\xbf").lower().startswith(b"%%matrixmarket"):
            return False
        survey(file, require_size)
        text = file.read().lstrip(b"\xef\xbb\xbf")
        try:
            rows, columns, cells, _, kind, _ = mminfo(io.BytesIO(text))
            require_memory(40.0 * cells + 400.0 * (rows + columns), "The matrix", "Check its line of sizes")
            if kind == "pattern" and found.values:
                raise InputError("It is a pattern, which has no values. Leave out --values.")
            matrix = mmread(io.BytesIO(text))
        except (ValueError, OverflowError) as error:
            raise InputError(f"It cannot be read as Matrix Market: {error}") from None
        if not found.values and hasattr(matrix, "nnz"):
            matrix = matrix.astype(bool)
        labels = {
            axis: np.arange(1, size + 1).astype(str) for axis, size in zip(found.axes, matrix.shape, strict=False)
        }
        _add(found, arrays.from_array(matrix, found.axes, found.values[0] if found.values else None, labels))
    return True


def read_cells(path: Source, like: Relation, form: FileFormat | None = None) -> pd.DataFrame:
    """Read a list of cells to predict, with any of the values of ``like`` that it has."""
    table = Table(path, form)
    with blaming(path):
        _take_columns(table, like.axes, [], like)
        values = [name for name in like.value_names if table.has(name)]
        table.ignore_others([*like.axes, *values])
        frame = _cells(table, like.axes, values)
    for axis in like.axes:
        table.warn_of_look_alikes(frame[axis].cat.categories.to_series())
    table.report(f"{len(frame):,} cells")
    return frame.astype(dict.fromkeys(like.axes, str)).rename_axis(None)


def read_relation(
    path: Source,
    axes: Sequence[str],
    values: Sequence[str] | None = None,
    unknown: Source | None = None,
    *,
    layout: str | None = None,
    presence: str | None = None,
    form: FileFormat | None = None,
    **options: Any,
) -> Relation:
    """Read a `Relation` from a file or a table. How it was read is logged at level INFO, under ``"cobayes"``.

    Parameters
    ----------
    path : path or table
        Long, with a row a cell; wide, with a row and a column a label; or Matrix Market.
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
        As for `Relation.from_frame`. Each axis's ``features`` may be a path.
    """
    return read_shard(path, axes, values, unknown, (0, 1), layout=layout, presence=presence, form=form, **options)[0]


def read_shard(
    path: Source,
    axes: Sequence[str],
    values: Sequence[str] | None,
    unknown: Source | None,
    shard: tuple[int, int],
    *,
    layout: str | None,
    presence: str | None,
    form: FileFormat | None,
    **options: Any,
) -> tuple[Relation, pd.Index]:
    """As `read_relation`, for shard ``shard[0]`` of ``shard[1]``: its rows' relation, and the labels of all rows."""
    require_choice("The layout", layout, [None, "long", "wide"])
    axes, values, total_rows = as_list(axes), as_list(values), options.pop("total_rows", None)
    found, table, features = Collector(axes, values, *shard), None, options.pop("features", None)
    with blaming(path):
        entries.check_names(tuple(axes), tuple(values))
        if not (isinstance(path, str | PathLike) and Path(path).is_file() and _matrix_market(path, found)):
            table = Table(path, form, in_parts=True)
            is_wide = not presence and table.find_header(axes) is None and _looks_wide(table, axes, values)
            layout = layout or ("wide" if is_wide else "long")
            if layout == "wide":
                _wide(table, found, total_rows)
            else:
                _long(table, found, presence, total_rows)
            del table.cells
        total_rows = None if total_rows is None and table and layout == "long" else False
        if shard[1] > 1 and total_rows is None and any(are_totals(found.labels(axis)).any() for axis in axes):
            raise InputError(
                "A label is named as a total, which one shard cannot check. Pass --total-rows to set it aside, or "
                "--no-total-rows to keep it."
            )
    if unknown is not None:
        hidden, count = Table(unknown, form, in_parts=True), 0
        with blaming(unknown):
            _take_columns(hidden, axes, [])
            hidden.ignore_others(axes)
            for _ in hidden.parts():
                found.add(_cells(hidden, axes, []), np.nan, is_other_file=True)
                count += len(hidden.cells)
        hidden.report(f"{count:,} unknown cells")
    part = f"shard {shard[0] + 1} of {shard[1]}" if shard[1] > 1 else ""
    with blaming(f"{name_of(path)}, {part}" if part else path):
        relation = Relation.from_frame(**(found.hand_over() | options), total_rows=total_rows)
    summary = ", ".join(filter(None, [layout if table else None, part, repr(relation).removeprefix("Relation(")[:-1]]))
    if table is None:
        log.info("%s: %s (Matrix Market)", path, summary)
    else:
        for axis in axes:
            table.warn_of_look_alikes(found.labels(axis).to_series())
        table.report(summary)
    if features is not None:
        relation = relation.with_features(read_features(features, relation.labels, form))
    return relation, found.labels(axes[0])
