"""A grid as a table: finding its header, setting aside what is not data, and reading its columns."""

import logging
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from cobayes.data.core import parsing
from cobayes.data.core.errors import InputError, listing, warn, with_near_matches
from cobayes.data.core.frames import are_row_numbers, is_index
from cobayes.data.core.labels import as_text, as_whole, fold, require_exact
from cobayes.data.files.grid import FileFormat, Grid
from cobayes.data.files.sources import Source, grids, name_of
from cobayes.data.files.text import split
from cobayes.data.files.writing import unguarded

log = logging.getLogger("cobayes")
_TITLE_ROWS, _TOP_ROWS, _TOP_CELLS = 40, 200, 400_000
_SOURCE = re.compile(r"(?i)(sources?|notes?|n\.?b\.?|base|quelle)\s*:")
FOOTNOTE = re.compile(_SOURCE.pattern + r"|[*\u00a9\u2020]|\(\d+ rows?\b|[#%].* |\d\. ")


def as_label(cell: Any) -> str:
    """The text that a cell stands for."""
    return unguarded(cell) if isinstance(cell, str) else as_text(cell)


class Table:
    """One file. ``top`` holds its first rows as text; `take_header` makes ``cells``, which is indexed by line.

    With ``in_parts``, only the beginning of a large file is held at first. `read_rest` or `parts` goes on.
    """

    cells: pd.DataFrame

    def __init__(self, source: Source, form: FileFormat | None, *, spaces: bool = True, in_parts: bool = False) -> None:
        self.name, self.form = name_of(source), form or FileFormat()
        self.notes: list[str] = []
        self._skipped: Counter[str] = Counter()
        self._marks: dict[Any, str | None] = {}
        self._rest = self._grids(source, spaces)
        first = next((grid for grid in self._rest if grid.filled.any()), None)
        if first is None:
            raise InputError(f"{self.name} is empty.")
        self.grid = first if in_parts else first.joined(*self._rest)
        self._take_top()

    def _grids(self, source: Source, spaces: bool) -> Iterator[Grid]:
        for grid in grids(source, self.form, spaces):
            self.skip(len(grid.comments), "comment line(s)")
            if len(grid.lines) > 2 and str(grid.row(2)[0]).startswith('{"ImportId"'):
                self.skip(2, "row(s) of Qualtrics' question texts and ids")
                grid = grid.keep(~np.isin(np.arange(len(grid.lines)), (1, 2)))
            yield grid

    def _take_top(self) -> None:
        grid = self.grid
        rows = np.flatnonzero(grid.filled)[:_TOP_ROWS]
        self.width = int(pd.Series(grid.widths[rows]).mode().max())
        rows = rows[: max(_TITLE_ROWS + 10, _TOP_CELLS // self.width)]
        self.top, self._lines = [list(map(as_label, grid.row(at))) for at in rows], grid.lines[rows].tolist()
        # A comment just above the table may name its columns, as NumPy's files and edge lists do.
        comment = grid.comments.get(self._lines[0] - 1, "").lstrip("#% ")
        readings = split(comment, grid.separator or ","), comment.split()
        names = next((each for each in readings if len(each) == self.width), [])
        self.has_heading = bool(names)
        if names:
            self.top, self._lines = [[name.strip() for name in names], *self.top], [self._lines[0] - 1, *self._lines]

    def read_rest(self) -> None:
        """Hold the whole file. Call it before `take_header`."""
        self.grid = self.grid.joined(*self._rest)

    def parts(self) -> Iterator[None]:
        """Make ``cells`` each part of the file in turn, under the header that has been taken."""
        yield
        for grid in self._rest:
            self.cells = self._as_frame(self._body(grid), self.cells.columns)
            yield

    def skip(self, count: int, what: str) -> None:
        """Note what was set aside."""
        self._skipped[what] += count

    def warn(self, message: str) -> None:
        """Say what was dropped or reinterpreted."""
        warn(f"{self.name}: {message}")

    def report(self, summary: str) -> None:
        """Say how the file was read, with a warning if anything with content was skipped."""
        skipped = {what: f"skipped {count:,} {what}" for what, count in self._skipped.items() if count}
        log.info("%s: %s (%s)", self.name, summary, "; ".join([self.grid.description, *skipped.values(), *self.notes]))
        if lost := [text for what, text in skipped.items() if what != "blank line(s)"]:
            self.warn("; ".join(lost) + ".")

    def find_row(self, test: Callable[[list[str]], bool]) -> int | None:
        """The position of the first of the top rows that passes."""
        return next((at for at, row in enumerate(self.top[:_TITLE_ROWS]) if test(row)), None)

    def find_header(self, names: Sequence[str]) -> int | None:
        """The position of the row that has all these names. A row as wide as the table goes before a title."""
        wanted = set(map(fold, names))
        found = [at for at, row in enumerate(self.top[:_TITLE_ROWS]) if wanted <= set(map(fold, self._names(row)))]
        wide = [at for at in found if len(self.top[at]) >= self.width - 1 and (at or not self.has_heading)]
        return None if self.form.header is False else next(iter(wide + found), None)

    def _names(self, row: list[str]) -> list[str]:
        return [re.sub(r"^#(?=[^\W\d])", "", row[0]), *row[1:]]

    def _is_title(self, at: int) -> bool:
        row, below = self.top[at], self.top[at + 1 :]
        filled, following = sum(map(bool, row)), sum(map(bool, below[0]))
        if self.grid.is_quoted and self.grid.separator == " " and self._lacks_corner(at):
            return len(row) == 1 and (" " in row[0] or self._lines[at + 1] > self._lines[at] + 1)
        if re.match(r"[#%](?! of ).", row[0]) and not any(other[0][:1] == row[0][0] for other in below[3:] or below):
            return len(row) != self.width or not any(map(parsing.is_number, row))
        if filled == 1:  # as in ",count", which heads an unnamed index
            last = max(column for other in below for column, text in enumerate(other) if text)
            return last > 0 and not (last < len(row) and row[last] and following > 1)
        gaps = np.diff(self._lines[at : at + 3]) > 1
        if len(row) < self.width - 1 or (len(row) < self.width and not any(map(parsing.is_number, below[0]))):
            return True
        is_sparse = filled < following - (not row[0] or len(row) < self.width)
        return bool(gaps[0] and not gaps[1:].any()) and (is_sparse or (filled == 2 and row[0].endswith(":")))

    def first_row(self) -> int:
        """The position of the first row that is no title and no comment."""
        rows = range(self.has_heading, min(_TITLE_ROWS, len(self.top) - 1))
        last = len(self.top) - 1 if len(self.top) <= _TITLE_ROWS else 0
        return next((at for at in rows if not self._is_title(at)), last)

    def rows_from(self, start: int) -> list[list[str]]:
        """The top rows from one on, evened out, without empty columns, and with a blank over R's row names."""
        first, *rest = self.top[start:]
        rows = [[""] * self._lacks_corner(start) + first, *(row for row in rest if len(row) <= 2 * self.width + 100)]
        cells = np.array([row + [""] * (max(map(len, rows)) - len(row)) for row in rows], dtype=object)
        return cells[:, (cells != "").any(axis=0)].tolist()

    def padded_title(self, start: int) -> str | None:
        """What stands just above a row, if it could be one of the table's rows with the rest left blank."""
        above = self.top[start - 1]
        is_next = start > self.has_heading and self._lines[start - 1] + 1 == self._lines[start]
        left = next(at for at, text in enumerate(self.top[start]) if text)
        return above[left] or None if is_next and len(above) >= len(self.top[start]) else None

    def _lacks_corner(self, at: int) -> bool:
        """Whether a header is one field short because the rows have names. Decimal commas could look the same."""
        header, body = self.top[at], [row for row in self.top[at + 1 :] if len(row) > 1]
        if not body or {len(row) for row in body} != {len(header) + 1} or not any(row[-1] for row in body):
            return False
        names = [row[0] for row in body]
        is_sure = self.grid.separator != "," or self.grid.is_quoted or (len(body) > 2 and are_row_numbers(names))
        return is_sure and len(set(names)) == len(names)

    def take_header(self, at: int, *, named: bool = True, keep_blank_rows: bool = False) -> None:
        """Start the table at this row, which holds the columns' names unless ``named`` is false."""
        title = next(filter(None, self.top[self.has_heading]))
        self.skip(at - (at > 0 and self.has_heading), f"line(s) above the table, from {title!r}")
        header = self._header = self.top[at]
        self._header_may_repeat = named and not all(map(parsing.is_number, header))
        self._keeps_blank_rows = keep_blank_rows
        self._header_line, self._last_line = self._lines[at], self._lines[at] - (not named)
        header = [""] * (named and self._lacks_corner(at)) + header
        self._fields = len(header)
        body = self._body(self.grid.keep(self.grid.lines > self._last_line))
        if not body.filled.any():
            raise InputError(f"{self.name} has a header but no rows.")
        used = (body.matrix(len(header)) != "").any(axis=0) | np.array(header, dtype=bool)
        self._kept = np.flatnonzero(used)
        names = [header[at] if named else str(number) for number, at in enumerate(self._kept, 1)]
        self.cells = self._as_frame(body, pd.Index(names, dtype=object))
        self.notes += [] if named else ["no header"]

    def _body(self, grid: Grid) -> Grid:
        """The rows that are no blank lines, notes or repeats of the header."""
        self._refuse(grid, grid.widths > 2 * self._fields + 100, self._fields)
        first = grid.cells[grid.starts]
        is_blank = (grid.filled == 0) & ~(self._keeps_blank_rows & (grid.widths >= self._fields))
        lines = grid.lines[grid.filled > 0]
        is_apart = np.isin(grid.lines, lines[np.diff(lines, prepend=self._last_line) > 1])
        is_note, is_repeat = np.zeros((2, len(first)), dtype=bool)
        for at in np.flatnonzero(((grid.filled == 1) & (self._fields > 1)) | (grid.widths != self._fields)):
            text = next((cell for cell in grid.row(at) if cell != ""), "")
            is_odd = grid.widths[at] != self._fields
            is_last = grid.filled[at] == 1 and (grid.filled[at:][:50] <= 1).all() and (is_apart[at] or is_note[at - 1])
            is_note[at] = isinstance(text, str) and bool(
                FOOTNOTE.match(text)
                or (is_odd and text[:1] in ("#", "%"))
                or (is_last and text.count(" ") >= 2 - is_odd)
            )
        is_note[-5:] |= np.array([bool(_SOURCE.match(str(cell))) for cell in first[-5:]], dtype=bool)
        for at in np.flatnonzero(first == self._header[0]) if self._header_may_repeat else ():
            is_repeat[at] = grid.filled[at] and list(map(as_label, grid.row(at))) == self._header
        for what, rows in (("blank line(s)", is_blank), ("note(s)", is_note), ("repeated header(s)", is_repeat)):
            self.skip(int(rows.sum()), what)
        self._last_line = int(lines[-1]) if len(lines) else self._last_line
        return grid.keep(~(is_blank | is_note | is_repeat))

    def _refuse(self, grid: Grid, ragged: np.ndarray, width: int) -> None:
        if ragged.any():
            raise InputError(
                f"{self.name}, line {grid.lines[ragged][0]}: {grid.widths[ragged][0]:,} field(s) where the table has "
                f"{width}. Remove the line if it is a note, give every column a header, and put quotes around any "
                "value that holds the separator."
            )

    def _as_frame(self, body: Grid, names: pd.Index) -> pd.DataFrame:
        width = int(self._kept[-1]) + 1
        matrix = body.matrix(width)[:, self._kept]
        self._refuse(body, (body.widths < width) | ((matrix != "").sum(axis=1) < body.filled), width)
        lines = {self._header_line, *body.lines.tolist()} if body.faults else set()
        self._faults = {key: why for key, why in body.faults.items() if key[0] in lines}
        return pd.DataFrame(matrix, pd.Index(body.lines, name="line"), names, dtype=object)

    def require_sound(self, columns: Any = None, *, with_header: bool = False) -> None:
        """Refuse a spreadsheet's errors and merged cells, in the columns at these positions or in all."""
        used = set(self._kept if columns is None else self._kept[columns])
        for (line, column), why in sorted(self._faults.items()):
            if column in used and (with_header or line != self._header_line or "no header" in self.notes):
                raise InputError(f"{self.name}: {why}")

    def position(self, name: str) -> int:
        """Of the one column of this name, whatever its case."""
        names = self._names(list(self.cells.columns))
        found = [at for at, have in enumerate(self.cells.columns) if have == name]
        found = found or [at for at, have in enumerate(names) if fold(have) == fold(name)]
        if len(found) != 1:
            problem = f"two columns {name!r}" if found else f"no column {with_near_matches([name], self.cells.columns)}"
            raise InputError(f"{self.name} has {problem}. Its columns are {listing(self.cells.columns, 10)}.")
        return found[0]

    def column(self, name: str | int) -> pd.Series:
        """By name or by position."""
        at = self.position(name) if isinstance(name, str) else name
        self.require_sound([at])
        return self.cells.iloc[:, at]

    def has(self, name: str) -> bool:
        """Whether there is a column of this name."""
        return fold(name) in map(fold, [*self.cells.columns[:1], *self._names(list(self.cells.columns))])

    def ignore_others(self, used: Sequence[str | int]) -> list[int]:
        """Warn of the columns that are not used, and return their positions. Row names are no loss."""
        kept = {self.position(name) if isinstance(name, str) else name for name in used}
        others = [at for at, name in enumerate(self.cells.columns) if at not in kept and (at > 1 or not is_index(name))]
        if others:
            self.warn(f"ignored column(s) {listing(self.cells.columns[others])}.")
        return others

    def place(self, column: pd.Series) -> parsing.Place:
        """Describes a position in a column by its line, and by what that line begins with."""
        return lambda at: (
            f"{self.name}, line {column.index[at]} ({as_label(self.cells.iloc[:, 0][column.index[at]])!r}), column "
            f"{column.name!r}"
        )

    def labels(self, column: pd.Series, *, blanks: bool = False, alike: bool = True) -> pd.Series:
        """A column as categories of text, NaN where blank if ``blanks`` are allowed."""
        codes, cells = parsing.distinct_cells(column.to_numpy())
        require_exact(pd.Index(cells, dtype=object))
        texts = pd.Series([as_label(cell) for cell in cells], dtype=object)
        # Accents can be encoded in two ways that look the same; the first spelling met stands for both.
        merged, _ = pd.factorize(texts.map(as_text).mask(texts == ""))
        spellings = texts[(merged >= 0) & ~pd.Series(merged).duplicated()]
        found = pd.Categorical.from_codes(merged[codes], pd.Index(spellings, dtype=str))
        if order := self.grid.orders.get(column.name):
            found = found.set_categories([as_label(each) for each in order], ordered=True)
        labels = pd.Series(found, column.index, name=column.name)
        if alike:
            self.warn_of_look_alikes(spellings)
        return labels if blanks else self.without_blanks(labels)

    def without_blanks(self, labels: pd.Series) -> pd.Series:
        """A column of labels, once it is known to have no blank."""
        if labels.hasnans:
            place = self.place(labels)(int(np.argmax(labels.isna())))
            raise InputError(f"{place}: the label is blank. Fill it in or drop the line.")
        return labels

    def warn_of_look_alikes(self, spellings: pd.Series) -> None:
        """Given distinct labels."""
        keys = spellings.astype(object).map(as_whole).astype(str).str.normalize("NFKC").str.casefold().str.rstrip(".")
        if len(alike := spellings[keys.duplicated(keep=False)]):
            self.warn(
                f"{listing(sorted(alike, key=fold))} differ only in case, width or their ending, and are kept apart."
            )

    def _mark(self, cells: Any, place: parsing.Place, *, counts: bool = False) -> str:
        """The mark that one part of a column shows holds for its later parts."""
        name = getattr(cells, "name", None)
        known = self.form.decimal or self._marks.get(name)
        mark = known or parsing.decimal_mark(cells, place, self.grid.separator, counts)
        self._marks[name] = mark
        return mark or "."

    def numbers(self, cells: Any, place: parsing.Place | None = None) -> np.ndarray:
        """A column of numbers, or all the cells of a matrix."""
        place = place or self.place(cells)
        return parsing.numbers(cells, place, self._mark(cells, place))

    def counts(self, column: pd.Series, unit: str | None, ranges: bool = False) -> np.ndarray:
        """Counts or shares as numbers, of which percentages stay marked. A range stays text, with decimal points."""
        ends = column.map(lambda cell: list(found[:2]) if ranges and (found := parsing.span_ends(cell)) else cell)
        cells = ends.explode().astype(object)
        mark = self._mark(cells, self.place(cells), counts=unit in (None, "count"))
        parsing.numbers(cells, self.place(cells), mark)
        plain = [
            parsing.plain(cell, mark) if isinstance(own, list) else parsing.to_number(cell, mark)
            for cell, own in zip(column, ends, strict=True)
        ]
        return np.array(plain, dtype=object)
