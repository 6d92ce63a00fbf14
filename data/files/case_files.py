"""A file with a row for each case."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd

from cobayes.data.core import parsing
from cobayes.data.core.cells.columns import MOSTLY_NUMBERS, holes_of
from cobayes.data.core.errors import InputError
from cobayes.data.core.frames import as_frame, is_index
from cobayes.data.core.labels import distinct
from cobayes.data.core.totals import are_totals
from cobayes.data.files.grid import FileFormat
from cobayes.data.files.tables import Table


def _column(table: Table, at: int, kind: str | None) -> pd.Series:
    """As numbers if it mostly is; and else as text. Codes such as 007 stay text."""
    cells = table.column(at)
    holes = holes_of(cells)
    uniques = parsing.distinct_cells(cells[~holes])[1]
    is_padded = any(isinstance(cell, str) and cell.isdigit() and cell[0] == "0" != cell for cell in uniques)
    are_numbers = [parsing.is_number(cell) for cell in uniques]
    is_numeric = all(are_numbers) or (kind is None and np.mean(are_numbers) >= MOSTLY_NUMBERS)
    is_long = any(isinstance(cell, str) and cell.isdigit() and len(cell) > 15 for cell in uniques)
    if is_numeric and not is_padded and not is_long:
        numbers = pd.Series(table.numbers(cells), cells.index)
        return numbers if (numbers % 1).any() or numbers.abs().max() > 2**53 else numbers.astype("Int64")
    labels = table.labels(at, blanks=True).mask(holes)
    return labels if labels.cat.ordered else labels.astype(object)


def _ends_in_total(frame: pd.DataFrame) -> bool:
    """Whether the last row is named as a total, and is one in some column."""
    if len(frame) < 3:
        return False
    names, numbers = [frame.index[-1], *frame.iloc[-1]], frame.select_dtypes("number").astype(float)
    is_named = are_totals(pd.Index([each for each in names if isinstance(each, str)], dtype=object)).any()
    return bool(is_named and np.isclose(numbers[:-1].sum(), numbers.iloc[-1], rtol=0.01).any())


def frame_of(source: Any, form: FileFormat | None, types: Mapping[Any, str]) -> pd.DataFrame:
    """A table, an array or a file as a DataFrame. A file's unnamed first column is the index."""
    if not isinstance(source, str | PathLike):
        frame = pd.DataFrame(source) if isinstance(source, np.ndarray) and source.ndim == 2 else as_frame(source)
        if not isinstance(frame, pd.DataFrame):
            raise InputError(f"The table must be a DataFrame, a matrix or a file's path, not {type(source).__name__}.")
        if _ends_in_total(frame):
            raise InputError("The table's last row is the total of the others. Drop it.")
        return frame
    table = Table(source, form)
    top = table.top.rows[table.top.first()]
    is_named = table.form.header
    if is_named is None and all(parsing.is_number(cell) or parsing.is_blank(cell) for cell in top):
        raise InputError(
            f"{table.name} begins with numbers. Say whether they name the columns: --header or --no-header."
        )
    table.take_header(None, named=is_named is not False, keep_blank_rows=table.top.width == 1)
    names = distinct(table.cells.columns, f"The columns of {table.name}")
    frame = pd.DataFrame({name: _column(table, at, types.get(name)) for at, name in enumerate(names)})
    frame = frame.reset_index(drop=True)
    if is_index(names[0]) and len(names) > 1:
        frame = frame.set_index(pd.Index(table.labels(0, blanks=True, alike=False).astype(object).array))[names[1:]]
    if _ends_in_total(frame):
        frame = frame[:-1]
        table.skip(1, "row of totals")
    table.report(f"{len(frame):,} rows and {frame.shape[1]} columns")
    return frame


def with_row_names(frame: pd.DataFrame) -> pd.DataFrame:
    """To be written: with its index as an unnamed first column, unless that only counts the rows."""
    return frame if frame.index.equals(pd.RangeIndex(len(frame))) else frame.rename_axis("").reset_index()
