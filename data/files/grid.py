"""What every kind of file is read into, and what the user says about a file."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from cobayes.data.core.errors import require_choice

PART_CELLS = 2**22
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
    """A file's rows, by line. A cell is text, which is empty for a blank, or a number that came typed.

    Attributes
    ----------
    cells : pandas.DataFrame
        The rows of the usual width.
    odd : dict
        The other rows.
    comments : dict
        The text of the comment lines, which have no row.
    faults : dict
        What is wrong with a spreadsheet's cell, by line and column.
    orders : dict
        The categories of an ordered column, by its name.
    is_quoted : bool
        Whether text stands in quotes, as R writes it.
    is_named : bool
        Whether the first row is sure to hold the columns' names.
    """

    cells: pd.DataFrame
    description: str
    separator: str = ""
    odd: dict[int, list[str]] = field(default_factory=dict)
    comments: dict[int, str] = field(default_factory=dict)
    faults: dict[tuple[int, int], str] = field(default_factory=dict)
    orders: dict[str, list[Any]] = field(default_factory=dict)
    is_quoted: bool = False
    is_named: bool = False

    @cached_property
    def filled(self) -> np.ndarray:
        """How many of each usual row's cells are not blank."""
        return (self.cells != "").to_numpy(dtype=bool).sum(axis=1)

    def rows(self, chosen: Any = slice(None)) -> dict[int, list[Any]]:
        """The usual rows at these positions and all the odd ones, in order."""
        cells = self.cells.iloc[chosen]
        found = dict(zip(cells.index.tolist(), cells.to_numpy(dtype=object).tolist(), strict=True))
        return dict(sorted((found | self.odd).items()))

    def joined(self, *others: Self) -> Self:
        """With further rows at the end, and with all cells as Python objects."""
        parts = [self, *others]
        odd = {line: row for part in parts for line, row in part.odd.items()}
        cells = np.vstack([part.cells.to_numpy(dtype=object) for part in parts])
        lines = np.concatenate([part.cells.index for part in parts])
        return replace(self, cells=pd.DataFrame(cells, lines, dtype=object), odd=odd)
