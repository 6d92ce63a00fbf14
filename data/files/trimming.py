"""The one trimming step: what stands above, among or below a table's rows and is none of them."""

import re
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from cobayes.data.core import parsing
from cobayes.data.core.errors import InputError, require_memory
from cobayes.data.core.frames import are_row_numbers
from cobayes.data.files.grid import Grid
from cobayes.data.files.text import COMMENT, split
from cobayes.data.files.writing import as_label

TITLE_ROWS, _TOP_ROWS, _TOP_CELLS = 40, 200, 400_000
_SOURCE = re.compile(r"(?i)(sources?|notes?|n\.?b\.?|base|quelle)\s*:")
FOOTNOTE = re.compile(_SOURCE.pattern + r"|[*\u00a9\u2020]|\(\d+ rows?\b|[#%].* |\d\. ")


def _filled(row: list[Any]) -> list[Any]:
    return [cell for cell in row if cell != ""]


def without_comments(grid: Grid, is_first: bool) -> Grid:
    """Below the top, "# 1 fan" begins a row if that has the usual width, and is no other row commented out."""
    odd, comments, width = {}, {}, grid.cells.shape[1]
    start = min(grid.cells.index[grid.filled > 0][:1], default=np.inf) if is_first else 0
    for line, row in sorted(grid.odd.items()):
        text = grid.separator.join(row)
        is_comment = bool(COMMENT.match(text))
        is_prose = grid.separator == "," and bool(re.match(r" *[#%] ?[^\W\d].*, ", text)) and row[1:] != []
        is_prose &= any(cell[:1] == " " for cell in row[1:])
        if is_comment and line > start and len(row) == width and text[1:2] == " " and grid.separator != " ":
            label = row[0][2:].strip()
            is_comment = not label or not any(row[1:]) or parsing.is_number(label) or (grid.cells[0] == label).any()
        if is_comment or is_prose:
            comments[line] = text
        else:
            odd[line] = [cell.strip() for cell in row]
            start = min(start, line) if any(row) else start
    return replace(grid, odd=odd, comments=comments)


class Top:
    """A file's first rows that are not blank, as text, and their lines. A comment just above may be their heading."""

    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        rows = grid.rows(
            np.flatnonzero(grid.filled)[: max(TITLE_ROWS + 10, _TOP_CELLS // grid.cells.shape[1])][:_TOP_ROWS]
        )
        self.lines = [line for line, row in rows.items() if _filled(row)][:_TOP_ROWS]
        self.rows = [list(map(as_label, rows[line])) for line in self.lines]
        self.width = int(pd.Series(map(len, self.rows)).mode().max())
        comment = grid.comments.get(self.lines[0] - 1, "").lstrip("#% ")
        readings = split(comment, grid.separator or ","), comment.split()
        names = next((each for each in readings if len(each) == self.width and "sep=" not in comment), [])
        self.has_heading = bool(names)
        if names:
            self.rows, self.lines = [[name.strip() for name in names], *self.rows], [self.lines[0] - 1, *self.lines]

    def lacks_corner(self, at: int) -> bool:
        """Whether a header is one field short because the rows have names. Decimal commas could look the same."""
        header, body = self.rows[at], [row for row in self.rows[at + 1 :] if len(row) > 1]
        if not body or {len(row) for row in body} != {len(header) + 1}:
            return False
        names = [row[0] for row in body]
        is_sure = self.grid.separator != "," or (len(body) > 2 and are_row_numbers(names))
        return (self.grid.is_quoted or (is_sure and any(row[-1] for row in body))) and len(set(names)) == len(names)

    def _is_title(self, at: int) -> bool:
        row, below = self.rows[at], self.rows[at + 1 :]
        filled, following = len(_filled(row)), len(_filled(below[0]))
        if self.grid.is_quoted and self.grid.separator == " " and self.lacks_corner(at):
            return len(row) == 1 and (" " in row[0] or self.lines[at + 1] > self.lines[at] + 1)
        if re.match(r"[#%](?! of ).", row[0]) and not any(other[0][:1] == row[0][0] for other in below[3:] or below):
            return len(row) != self.width or not any(map(parsing.is_number, row))
        if filled == 1:  # as in ",count", which heads an unnamed index
            last = max(column for other in below for column, text in enumerate(other) if text)
            return last > 0 and not (last < len(row) and row[last] and following > 1)
        gaps = np.diff(self.lines[at : at + 3]) > 1
        if len(row) < self.width - 1 or (len(row) < self.width and not any(map(parsing.is_number, below[0]))):
            return True
        is_sparse = filled < following - (not row[0] or len(row) < self.width)
        return bool(gaps[0] and not gaps[1:].any()) and (is_sparse or (filled == 2 and row[0].endswith(":")))

    def first(self) -> int:
        """The position of the first row that is no title and no comment."""
        rows = range(self.has_heading, min(TITLE_ROWS, len(self.rows) - 1))
        last = len(self.rows) - 1 if len(self.rows) <= TITLE_ROWS else 0
        return next((at for at in rows if not self._is_title(at)), last)

    def starting(self, start: int) -> list[list[str]]:
        """The rows from one on, evened out, without empty columns, and with a blank over R's row names."""
        first, *rest = self.rows[start:]
        rows = [[""] * self.lacks_corner(start) + first, *(row for row in rest if len(row) <= 2 * self.width + 100)]
        cells = np.array([row + [""] * (max(map(len, rows)) - len(row)) for row in rows], dtype=object)
        return cells[:, (cells != "").any(axis=0)].tolist()


class Body:
    """Takes the rows under a header out of each part of a file, and counts what it skips."""

    def __init__(
        self, header: list[str], fields: int, after: int, keeps_blank_rows: bool, skipped: Counter[str]
    ) -> None:
        self.header, self.fields, self.after = header, fields, after
        self.keeps_blank_rows, self.skipped = keeps_blank_rows, skipped
        self.kept: Any = None
        """The positions of the columns that have a name or a cell."""

    def _aside(self, grid: Grid, rows: dict[int, list[Any]]) -> dict[int, str]:
        """Which of these rows are blank lines, notes or further headers."""
        odd = {line: len(_filled(row)) for line, row in grid.odd.items()}
        lines = np.union1d(grid.cells.index[grid.filled > 0], [line for line in odd if odd[line]]) if odd else None
        lines = grid.cells.index[grid.filled > 0].to_numpy() if lines is None else lines
        full = np.r_[grid.cells.index[grid.filled > 1][-1:], [line for line in odd if odd[line] > 1], 0].max()
        found: dict[int, str] = {}
        for line, row in rows.items():
            filled, is_odd = _filled(row), len(row) != self.fields
            text = str(filled[0]) if filled else ""
            before = lines[at - 1] if (at := lines.searchsorted(line)) else self.after
            is_apart = line > full and (line > before + 1 or before in found)
            is_note = (
                FOOTNOTE.match(text) or (is_odd and text[:1] in "#%") or (is_apart and text.count(" ") > 1 - is_odd)
            )
            if not filled:
                found |= {} if self.keeps_blank_rows and len(row) >= self.fields else {line: "blank line(s)"}
            elif (is_note and (is_odd or len(filled) == 1 < self.fields)) or (
                at >= len(lines) - 5 and _SOURCE.match(text)
            ):
                found[line] = "note(s)"
            elif list(map(as_label, row)) == self.header and not all(map(parsing.is_number, row)):
                found[line] = "repeated header(s)"
        # Qualtrics and the Census Bureau put the questions' texts under the header.
        for at, line in enumerate(list(rows)[:2] if self.kept is None else []):
            if re.search(r'\{"ImportId"|\w!!\w', str(rows[line])):
                found |= dict.fromkeys(list(rows)[: at + 1], "row(s) that describe the columns")
        return found

    def _refuse(self, widths: pd.Series, width: int) -> None:
        for line, count in widths.iloc[:1].items():
            raise InputError(
                f"line {line}: {count:,} field(s) where the table has {width}. Remove the line if it is a note, give "
                "every column a header, and put quotes around any value that holds the separator."
            )

    def rows_of(self, grid: Grid, names: list[str]) -> pd.DataFrame:
        """The table's rows in one part, by line. ``names`` are the header's, if it has any."""
        odd = {line: row for line, row in grid.odd.items() if line > self.after}
        grid = replace(grid, cells=grid.cells.iloc[grid.cells.index.searchsorted(self.after + 1) :], odd=odd)
        cells, is_suspect = grid.cells, grid.filled <= 1
        is_suspect[:2] = is_suspect[-5:] = True
        if len(self.header) == cells.shape[1]:
            at = max(at for at, name in enumerate(self.header) if name)
            is_suspect |= (cells.iloc[:, at] == self.header[at]).to_numpy(dtype=bool)
        widths = pd.Series({line: len(row) for line, row in odd.items()}, dtype=int)
        self._refuse(widths[widths > 2 * self.fields + 100], self.fields)
        aside = self._aside(grid, grid.rows(is_suspect))
        self.skipped.update(aside.values())
        cells = cells[~cells.index.isin(list(aside))] if aside else cells
        widths = pd.concat([pd.Series(cells.shape[1], cells.index[:1]), widths.drop(list(aside), errors="ignore")])
        usual, width = cells.shape[1], max(self.fields, cells.shape[1], *widths)
        if others := [line for line in odd if line not in aside]:
            require_memory(9.0 * (len(cells) + len(others)) * width, "The table", "Drop its unused columns")
            added = pd.DataFrame([odd[line] + [""] * (width - len(odd[line])) for line in others], others, dtype=object)
            cells = pd.concat([cells.astype(object).reindex(columns=range(width), fill_value=""), added]).sort_index()
        elif width > usual:
            cells = cells.astype(object).reindex(columns=range(width), fill_value="")
        if self.kept is None:
            named = np.array([*names, *[""] * (self.fields - len(names))], dtype=bool)
            is_used = named if named.all() else named | (cells.iloc[:, : self.fields] != "").any().to_numpy(dtype=bool)
            self.kept = np.flatnonzero(is_used)
        needed = int(self.kept.max(initial=0)) + 1
        self._refuse(widths[widths < needed].sort_index(), needed)
        if len(self.kept) < width:
            beyond = cells.index[(cells.drop(columns=self.kept) != "").any(axis=1).to_numpy(dtype=bool)]
            self._refuse(widths.reindex(beyond, fill_value=usual), needed)
            cells = cells.iloc[:, self.kept]
        self.after = int(np.max(cells.index[-1:].to_numpy(), initial=self.after))
        return cells.rename_axis("line")
