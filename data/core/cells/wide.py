"""A table with a row and a column for each label, restated as the arguments of `Relation.from_frame`."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from cobayes.data.core import parsing
from cobayes.data.core.cells.arrays import from_array, is_network
from cobayes.data.core.errors import InputError, listing, warn
from cobayes.data.core.frames import are_row_numbers, as_frame, is_index, row_name
from cobayes.data.core.labels import as_index, as_text, fold, locate
from cobayes.data.core.totals import matrix_totals, may_be_totals

_ABOUT_A_ROW = re.compile(r"(.* )?(age|year|born|zip|code|income|weight|height|duration|no|number)( .*)?")
Numbers = Callable[[np.ndarray, parsing.Place], np.ndarray]


def labels_column(frame: pd.DataFrame, names: Sequence[str]) -> int | None:
    """Where the rows' labels are, if they are not the index."""
    folded = [fold(name) for name in frame.columns]
    is_from_file = frame.index.name == "line"
    if not len(folded) or not (is_from_file or (frame.index.name is None and frame.index.dtype.kind in "iu")):
        return None
    if fold(names[0]) in folded and (not is_from_file or frame.iloc[:, 0].tolist() != frame.columns[1:].tolist()):
        return folded.index(fold(names[0]))
    if is_index(folded[0]) and len(folded) > 2 and are_row_numbers(frame.iloc[:, 0]) and frame.iloc[:, 1].is_unique:
        return int(is_corner(folded[1], names) or _is_text(frame.iloc[:, 1]))
    return 0 if is_from_file or is_corner(folded[0], names) or _is_text(frame.iloc[:, 0]) else None


def is_corner(name: Any, axes: Sequence[str]) -> bool:
    """Whether a matrix's first column, so named, surely holds its rows' labels."""
    named = "|".join(re.escape(fold(axis)) for axis in axes)
    return is_index(name) or bool(re.fullmatch(rf"id|name|row labels|({named})s? ?(id|name|[/\\].*)?", fold(name)))


def is_lead(name: Any) -> bool:
    """Whether a column of this name is no part of a matrix."""
    return is_index(name) or bool(re.fullmatch(r"(\w+ |user|resp\w*)?id|timestamp|date|time", fold(name)))


def _is_text(cells: Any) -> bool:
    """Whether a column has words, and no number or answer."""
    found = (parsing.to_answer(cell) for cell in cells if not parsing.is_blank(cell))
    return next(found, 0) is None and all(each is None for each in found)


def _text_columns(cells: np.ndarray) -> np.ndarray:
    """Which columns hold notes. Among numbers, a word such as "checked" is a note and not a tick."""
    codes, uniques = parsing.distinct_cells(cells.ravel())
    is_number = np.array([parsing.is_number(each) for each in uniques])
    is_answer = np.array([parsing.is_answer(each) and not parsing.is_blank(each) for each in uniques])
    if is_number.any():
        is_answer &= [str(each).casefold() not in parsing.TICKS for each in uniques]
    is_filled = np.array([not parsing.is_blank(each) for each in uniques])
    # A column whose one entry is mistyped is no column of notes.
    is_mistyped = np.array([bool(re.fullmatch(r"[\W\d]*\d\S{0,2}|#.*", str(each))) for each in uniques])
    codes = codes.reshape(cells.shape)
    return is_filled[codes].any(axis=0) & ~(is_number | is_answer | is_mistyped)[codes].any(axis=0)


def _other_columns(cells: np.ndarray, columns: pd.Index) -> np.ndarray:
    """Ids, and what is known of the rows, such as an age among ratings. One of another name is only pointed out."""
    found = np.array([is_lead(name) for name in columns], dtype=bool)
    found &= 2 * found.sum() < len(columns)
    figures = cells if cells.dtype.kind == "f" else np.frompyfunc(parsing.to_answer, 1, 1)(cells[:200]).astype(float)
    table = pd.DataFrame(figures[:200]).loc[:, ~found]
    on_scale = table.max() <= 2 * table.max().median()
    scale = np.unique(table.loc[:, on_scale].stack().dropna())
    if on_scale.sum() >= max(2, 0.6 * len(on_scale)) and len(scale) <= 11:
        for at in table.columns[~on_scale & (table.median() > scale.max())]:
            found[at] = bool(_ABOUT_A_ROW.fullmatch(fold(columns[at])))
            if not found[at]:
                warn(f"Column {str(columns[at])!r} is off the others' scale. If it is no part of the matrix, drop it.")
    return found


def _as_in_r(label: Any) -> str:
    """What R makes of a column's name."""
    return re.sub(r"[^\w.]", ".", re.sub(r"^(?![^\W\d_]|\.)", "X", as_text(label)))


def from_wide(
    frame: Any,
    axes: Sequence[str] | None,
    value: str | bool | None,
    options: Mapping[str, Any],
    numbers: Numbers = parsing.numbers,
) -> dict[str, Any]:
    """A table with a row and a column for each label."""
    if not isinstance(frame := as_frame(frame), pd.DataFrame):
        raise InputError(f"Wide data must be a DataFrame, not {type(frame).__name__}.")
    if frame.columns.nlevels == 2 and len(frame.columns.unique(0)) == 1:  # as unstack() leaves it
        frame = frame.droplevel(0, axis=1)
    names, index = list(axes or [frame.index.name or "row", frame.columns.name or "column"]), frame.index
    if len(names) != 2:
        raise InputError(f"A wide table has two axes, not {listing(names)}.")
    rows, order, total_rows = frame.index, names, options.get("total_rows")
    if (at := labels_column(frame, names)) is not None:
        rows, corner = pd.Index(frame.iloc[:, at]), frame.columns[at]
        leads = [each for each in range(at) if is_lead(frame.columns[each])]
        if lost := [name for name in frame.columns[leads] if not is_index(name)]:
            warn(f"Column {listing(lost)} stands before the rows' labels, and was left out.")
        if not is_corner(corner, names) and not _is_text(rows):
            warn(f"Column {corner!r} is taken as the rows' labels. If the table has no labels, pass --no-header.")
        frame = frame.iloc[:, np.delete(np.arange(frame.shape[1]), [*leads, at])]
        if re.split(r" ?[/\\]", fold(corner))[0] == fold(names[1]) and axes:
            order = names[::-1]
    elif axes and [frame.index.name, frame.columns.name] == names[::-1]:
        order = names[::-1]
    if order != names:
        warn(f"The table's rows are named {names[1]!r}, so its columns are taken as {names[0]!r}.")
    is_plain = all(isinstance(dtype, np.dtype) and dtype.kind in "biuf" for dtype in frame.dtypes)
    if len(frame.columns) and all(pd.api.types.is_bool_dtype(dtype) for dtype in frame.dtypes):
        value = None
    if len(frame.columns) and all(getattr(dtype, "fill_value", None) == 0 for dtype in frame.dtypes):
        options = {"zeros": "absent", **options}
    cells, columns = frame.to_numpy(dtype=float if is_plain else object), frame.columns
    if not is_plain and len(cells) and (is_text := _text_columns(cells)).any() and not is_text.all():
        warn(f"Column {listing(columns[is_text])} holds text, not values, and was left out.")
        cells, columns = cells[:, ~is_text], columns[~is_text]

    def read(cells: np.ndarray, parse: Numbers) -> np.ndarray:
        def place(at: int) -> str:
            return f"{row_name(index, at // cells.shape[1])}, column {str(columns[at % cells.shape[1]])!r}"

        return parse(cells.ravel(), place).reshape(cells.shape)

    cells = cells if value is None else read(cells, numbers)
    if may_be_totals([*rows, *columns], total_rows).any():
        figures = cells if value is not None else np.frompyfunc(parsing.to_answer, 1, 1)(cells).astype(float)
        down, across = (~each for each in matrix_totals(figures, [rows, columns], total_rows))
        cells, rows, index, columns = cells[down][:, across], rows[down], index[down], columns[across]
    if (is_other := _other_columns(cells, columns)).any():
        warn(f"Column {listing(columns[is_other])} is not like the matrix's others, and was left out.")
        cells, columns = cells[:, ~is_other], columns[~is_other]
    if len(rows) == len(columns) and set(map(_as_in_r, rows)) == set(columns):
        columns = rows[locate(pd.Index(map(_as_in_r, rows)), columns)]
    elif len(rows) == len(columns) and is_network(options) and (locate(as_index(rows).unique(), columns) < 0).all():
        if not are_row_numbers(re.sub("^[XV]", "", str(name)) for name in columns):
            raise InputError("The matrix's rows and columns have no label in common, so they are not one set of nodes.")
        columns = rows
    try:
        is_weighted = value is None and is_network(options) and all(map(parsing.is_number, pd.unique(cells.ravel())))
        matrix = read(cells, numbers if is_weighted else parsing.answers) if value is None else cells
    except InputError as error:
        raise InputError(f"{error} If the cells hold values, name them with value= (--values).") from None
    labels = dict(zip(order, [rows, columns], strict=True))
    return from_array(matrix if order == names else matrix.T, names, value, labels, options) | {"total_rows": False}
