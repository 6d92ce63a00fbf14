"""What every kind of file is read into, and what the user says about a file."""

import datetime
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from cobayes.data.core.errors import require_choice, require_memory

PART_CELLS = 2**21
"""A large file is read about this many cells at a time."""


@dataclass(frozen=True)
class FileFormat:
    """What to assume about a file. Whatever is left as None is told from the file, or else is an error.

    Attributes
    ----------
    separator : str
    decimal : {".", ","}
    encoding : str
    header : bool
        Whether a row names the columns.
    sheet : str
        Of an Excel workbook that has several.
    """

    separator: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header: bool | None = None
    sheet: str | None = None

    def __post_init__(self) -> None:
        require_choice("decimal", self.decimal, [None, ".", ","])


@dataclass(frozen=True)
class Grid:
    """Rows of any lengths, end to end. A cell is text, which is empty for a blank, or a number that came typed.

    Attributes
    ----------
    comments : dict
        The text of the comment lines, which have no row, by line.
    faults : dict
        What is wrong with a spreadsheet's cell, by line and column.
    orders : dict
        The categories of an ordered column, by its name.
    is_quoted : bool
        Whether the lines begin with quotes, as R writes them.
    is_named : bool
        Whether the first row is sure to hold the columns' names.
    """

    cells: np.ndarray
    widths: np.ndarray
    lines: np.ndarray
    description: str
    separator: str = ""
    comments: dict[int, str] = field(default_factory=dict)
    faults: dict[tuple[int, int], str] = field(default_factory=dict)
    orders: dict[str, list[Any]] = field(default_factory=dict)
    is_quoted: bool = False
    is_named: bool = False

    @cached_property
    def starts(self) -> np.ndarray:
        """Where each row begins among the cells."""
        return self.widths.cumsum() - self.widths

    @cached_property
    def filled(self) -> np.ndarray:
        """How many of each row's cells are not blank."""
        counts = np.r_[0, (self.cells != "").cumsum()]
        return counts[self.starts + self.widths] - counts[self.starts]

    def row(self, at: int | np.integer) -> list[Any]:
        """The cells of one row."""
        return self.cells[self.starts[at] : self.starts[at] + self.widths[at]].tolist()

    def keep(self, rows: np.ndarray) -> Self:
        """The rows that a mask picks."""
        if rows.all():
            return self
        return replace(
            self, cells=self.cells[rows.repeat(self.widths)], widths=self.widths[rows], lines=self.lines[rows]
        )

    def joined(self, *others: Self) -> Self:
        """With further rows at the end."""
        if not others:
            return self
        parts = ((each.cells, each.widths, each.lines) for each in (self, *others))
        cells, widths, lines = map(np.concatenate, zip(*parts, strict=True))
        return replace(self, cells=cells, widths=widths, lines=lines)

    def matrix(self, width: int) -> np.ndarray:
        """Every row, cut or padded with blanks to one width."""
        if (self.widths == width).all():
            return self.cells.reshape(len(self.widths), width)
        require_memory(9.0 * len(self.widths) * width, "A table as wide as its header", "Drop its unused columns")
        matrix = np.full((len(self.widths), width), "", dtype=object)
        columns = np.arange(len(self.cells)) - self.starts.repeat(self.widths)
        matrix[np.arange(width) < self.widths[:, None]] = self.cells[columns < width]
        return matrix


def as_cell(value: Any) -> Any:
    """A typed value as a cell: a number stays one."""
    if isinstance(value, float | int) and not isinstance(value, bool):
        return value
    text = "" if value is None else str(value).strip()
    return text.removesuffix(" 00:00:00") if isinstance(value, datetime.datetime) else text
