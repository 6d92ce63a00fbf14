"""Sources whose cells have types: Excel workbooks, Parquet files and tables in memory."""

import datetime
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from typing import IO, Any

import numpy as np
import pandas as pd
from pyarrow import Table

from cobayes.data.core.errors import InputError, listing, require_memory, warn
from cobayes.data.core.frames import as_frame
from cobayes.data.core.labels import order_of
from cobayes.data.core.parsing import Percent
from cobayes.data.files import grid
from cobayes.data.files.grid import Grid


def _as_cell(value: Any) -> Any:
    """A typed value as a cell: a number stays one."""
    if isinstance(value, float | int) and not isinstance(value, bool):
        return value
    text = "" if value is None else str(value).strip()
    return text.removesuffix(" 00:00:00") if isinstance(value, datetime.datetime) else text


def _cells(column: pd.Series) -> np.ndarray:
    if column.dtype.kind in "iuf" and not column.hasnans:
        return column.to_numpy(dtype=object)
    try:
        codes, uniques = pd.factorize(column)
    except TypeError:  # lists and the like
        codes, uniques = pd.factorize(column.map(lambda cell: str(np.asarray(cell).tolist()), na_action="ignore"))
    return np.array([*map(_as_cell, uniques.tolist()), ""], dtype=object)[codes]


def frame_grid(frame: pd.DataFrame | pd.Series, description: str, before: int = 0) -> Grid:
    """A table as pandas would write it, with its index only if that is more than row numbers."""
    frame = frame.to_frame("count" if frame.name is None else frame.name) if isinstance(frame, pd.Series) else frame
    is_square = len(frame) == frame.shape[1] > 2 and list(map(str, frame.index)) == list(map(str, frame.columns))
    if is_square or any(frame.index.names) or frame.index.dtype.kind not in "iu":
        frame = frame.reset_index(names=[name or "" for name in frame.index.names], allow_duplicates=True)
    headers = 0 if before else frame.columns.nlevels
    cells = np.empty((len(frame) + headers, frame.shape[1]), dtype=object)
    for at, (name, column) in enumerate(frame.items()):
        cells[headers:, at] = _cells(column)
        cells[:headers, at] = [str(_as_cell(each)) for each in (name if headers > 1 else [name])][:headers]
    orders = {str(name): list(order) for name, column in frame.items() if (order := order_of(column)) is not None}
    lines = before + np.arange(1 - headers, len(frame) + 1)
    return Grid(pd.DataFrame(cells, lines, dtype=object), description, orders=orders, is_named=True)


def parquet_grids(source: IO[bytes], require_size: Callable[[float], None]) -> Iterator[Grid]:
    """The parts of a Parquet file."""
    from pyarrow.parquet import ParquetFile

    file, before = ParquetFile(source), 0
    rows, columns = file.metadata.num_rows, max(1, file.metadata.num_columns)
    require_size(
        max(rows * columns, sum(file.metadata.row_group(at).total_byte_size for at in range(file.num_row_groups)))
    )
    indexes = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
    # A named range of row labels is stored as its two ends, from which only the whole table can be labelled.
    is_whole = not rows or any(isinstance(each, dict) and each["name"] for each in indexes)
    batches = file.iter_batches(max(1, grid.PART_CELLS // 2 // columns))
    for part in [file.read()] if is_whole else (Table.from_batches([batch]) for batch in batches):
        yield frame_grid(as_frame(part), "Parquet", before)
        before += len(part)


def _has_table(sheet: Any) -> bool:
    """Whether a sheet is more than a column of notes."""
    return any(sum(value is not None for value in row) > 1 for row in sheet.values)


def _chosen(book: Any, sheet: str | None) -> Any:
    for each in book.worksheets:
        each.reset_dimensions()  # what a file says of its size is often wrong
    filled = [each for each in book.worksheets if any(value is not None for row in each.values for value in row)]
    shown = [each for each in filled if each.sheet_state == "visible"] or filled or book.worksheets[:1]
    if sheet in [each.title for each in filled]:
        return book[sheet]
    tables = [each for each in shown if _has_table(each)] if len(shown) > 1 and sheet is None else []
    if len(tables) == 1:
        warn(f"Of a workbook's sheets, only {tables[0].title!r} holds a table, so it was read. --sheet names another.")
        return tables[0]
    if len(shown) > 1 or sheet is not None:
        problem = "" if sheet is None else f"no table {sheet!r}, but "
        raise InputError(
            f"It has {problem}the sheets {listing(each.title for each in shown)}. Choose one with --sheet."
        )
    return shown[0]


def workbook_grid(source: IO[bytes], sheet: str | None, require_size: Callable[[float], None]) -> Grid:
    """One sheet of an Excel workbook."""
    from openpyxl import load_workbook
    from openpyxl.utils.cell import get_column_letter, range_boundaries

    require_size(sum(member.file_size for member in zipfile.ZipFile(source).infolist()))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="openpyxl")
        chosen = _chosen(load_workbook(source, read_only=True, data_only=True), sheet)
        rows, faults, unset = {}, {}, set()
        for line, row in enumerate(chosen.rows, 1):
            cells = [_as_cell(cell.value) for cell in row]
            for at, cell in enumerate(row):
                if cell.data_type == "e":
                    faults[line, at] = f"holds the error {cell.value}. Correct its formula, or clear it"
                elif cell.data_type == "n" and cell.value is None:
                    unset.add((line, at))
                elif cell.data_type == "n" and "%" in re.sub(r'"[^"]*"|[\\_*].', "", cell.number_format):
                    cells[at] = Percent(cell.value)
                elif cell.data_type == "n" and abs(cell.value) >= 1e15 and not cell.value % 10:
                    cells[at] = float(cell.value)  # Excel keeps 15 digits, and zeros for the rest
            while cells and cells[-1] == "":
                cells.pop()
            rows[line] = cells
        with chosen._get_source() as stream:  # a streamed sheet does not list its merged cells
            markup = stream.read()
        if unset and re.search(rb"<(\w+:)?f[ >/]", markup):
            formulas = load_workbook(source, read_only=True)[chosen.title]
            formulas.reset_dimensions()
            for line, row in enumerate(formulas.rows, 1):
                for at in [at for at, cell in enumerate(row) if cell.data_type == "f" and (line, at) in unset]:
                    faults[line, at] = "holds a formula with no stored value. Open the workbook and save it again"
                    rows[line] += [""] * (at + 1 - len(rows[line]))
                    rows[line][at] = "#VALUE!"
    filled = [line for line, cells in rows.items() if cells]
    rows = {line: cells for line, cells in rows.items() if filled and line <= filled[-1]}
    width = max(map(len, rows.values()), default=0)
    require_memory(9.0 * width * len(rows), f"Sheet {chosen.title!r}", "Delete its stray cells")
    for span in re.findall(rb'mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"', markup):
        left, first, right, last = range_boundaries(span.decode())
        merged = [
            (line, at) for line in range(first, last + 1) if line in rows for at in range(left - 1, min(right, width))
        ]
        why = f"is merged into {span.decode()}. Unmerge the cells, and fill in each"
        faults |= dict.fromkeys(set(merged) - {(first, left - 1)}, why)
    padded = [cells + [""] * (width - len(cells)) for cells in rows.values()]
    named = {(line, at): f"cell {get_column_letter(at + 1)}{line} {why}." for (line, at), why in faults.items()}
    return Grid(pd.DataFrame(padded, list(rows), dtype=object), f"Excel sheet {chosen.title!r}", faults=named)
