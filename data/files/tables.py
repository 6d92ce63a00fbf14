"""A file as a table: its header, its columns, and their labels and numbers."""

import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from cobayes.data.core import parsing
from cobayes.data.core.errors import InputError, listing, warn, with_near_matches
from cobayes.data.core.frames import is_index
from cobayes.data.core.labels import as_whole, fold
from cobayes.data.files.collector import Book
from cobayes.data.files.grid import FileFormat, Grid
from cobayes.data.files.sources import Source, grids, name_of
from cobayes.data.files.trimming import TITLE_ROWS, Body, Top, without_comments
from cobayes.data.files.writing import as_label

log = logging.getLogger("cobayes")


def _bare(row: Sequence[str]) -> list[str]:
    """A header's names for comparing, without a # before the first."""
    return list(map(fold, [re.sub(r"^#(?=[^\W\d])", "", row[0]), *row[1:]]))


class Table:
    """One file. `take_header` makes ``cells``, which is indexed by line.

    With ``in_parts``, only the beginning of a large file is held at first. `read_rest` or `parts` goes on.
    """

    cells: pd.DataFrame

    def __init__(self, source: Source, form: FileFormat | None, *, spaces: bool = True, in_parts: bool = False) -> None:
        self.name, self.form = name_of(source), form or FileFormat()
        self.notes: list[str] = []
        self.roles: dict[str, int] = {}
        """The positions of columns that stand for a name that they do not have."""
        self._skipped: Counter[str] = Counter()
        self._marks: dict[Any, str | None] = {}
        self._rest = self._grids(source, spaces)
        first = next((grid for grid in self._rest if grid.filled.any() or any(map(any, grid.odd.values()))), None)
        if first is None:
            raise InputError(f"{self.name} is empty.")
        self.grid = first if in_parts else first.joined(*self._rest)
        self.top = Top(self.grid)
        if self.grid.separator and re.search(r"[\0-\x08]\w?[\0-\x08]", "".join(self.top.rows[0])):
            raise InputError(f"{self.name} is not text in {self.grid.description.split(',')[0]}. Name its --encoding.")

    def _grids(self, source: Source, spaces: bool) -> Iterator[Grid]:
        for at, grid in enumerate(grids(source, self.form, spaces)):
            grid = without_comments(grid, at == 0)
            self.skip(sum("sep=" not in text for text in grid.comments.values()), "comment line(s)")
            yield grid

    def read_rest(self) -> None:
        """Hold the whole file. Call it before `take_header`."""
        self.grid = self.grid.joined(*self._rest)

    def parts(self) -> Iterator[None]:
        """Make ``cells`` each part of the file in turn, under the header that has been taken."""
        yield
        for grid in self._rest:
            self.cells = self._body.rows_of(grid, []).set_axis(self.cells.columns, axis=1)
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

    def find_header(self, names: Sequence[Any]) -> int | None:
        """The position of the top row that has all these names. A row as wide as the table goes before a title."""
        wanted, top = set(map(fold, names)), self.top
        found = [at for at, row in enumerate(top.rows[:TITLE_ROWS]) if wanted <= set(_bare([row[0], *set(row[1:])]))]
        wide = [at for at in found if len(top.rows[at]) >= top.width - 1 and (at or not top.has_heading)]
        return None if self.form.header is False else next(iter(wide + found), None)

    def take_header(self, at: int | None, *, named: bool = True, keep_blank_rows: bool = False) -> None:
        """Start the table at this top row, or else at the first. It holds the columns' names if it is ``named``."""
        top, self.is_named = self.top, named
        at = top.first() if at is None else at
        title = next(filter(None, top.rows[top.has_heading]))
        self.skip(at - (at > 0 and top.has_heading), f"line(s) above the table, from {title!r}")
        header, self._header_line = [""] * (named and top.lacks_corner(at)) + top.rows[at], top.lines[at]
        after = top.lines[at] - (not named)
        self._body = Body(top.rows[at] if named else [], len(header), after, keep_blank_rows, self._skipped)
        cells = self._body.rows_of(self.grid, header if named else [])
        if cells.empty:
            raise InputError(f"{self.name} has a header but no rows.")
        names = [header[at] if named else str(number) for number, at in enumerate(self._body.kept, 1)]
        self.cells = cells.set_axis(pd.Index(names, dtype=object), axis=1)
        self.notes += [] if named else ["no header"]

    def require_sound(self, columns: Any = slice(None), *, with_header: bool = False) -> None:
        """Refuse a spreadsheet's errors and merged cells, in the columns at these positions or in all."""
        for (line, column), why in sorted(self.grid.faults.items()):
            is_read = line in self.cells.index or (with_header and line == self._header_line)
            if is_read and column in self._body.kept[columns]:
                raise InputError(f"{self.name}: {why}")

    def position(self, name: Any) -> int:
        """Of the one column of this name, whatever its case."""
        found = [self.roles[name]] if name in self.roles else []
        found = found or [at for at, have in enumerate(self.cells.columns) if have == name]
        found = found or [
            at
            for at, have in enumerate(_bare(self.cells.columns))
            if have == fold(name).lstrip("#% " * self.top.has_heading)
        ]
        if len(found) != 1:
            problem = f"two columns {name!r}" if found else f"no column {with_near_matches([name], self.cells.columns)}"
            raise InputError(f"{self.name} has {problem}. Its columns are {listing(self.cells.columns, 10)}.")
        return found[0]

    def column(self, name: str | int) -> pd.Series:
        """By name or by position."""
        at = self.position(name) if isinstance(name, str) else name
        self.require_sound([at])
        return self.cells.iloc[:, at]

    def has(self, name: Any) -> bool:
        """Whether there is a column of this name."""
        return self.is_named and fold(name) in [fold(self.cells.columns[0]), *_bare(self.cells.columns)]

    def others(self, used: Sequence[str | int]) -> list[int]:
        """The positions of the columns besides these and the row names."""
        kept = {self.position(name) if isinstance(name, str) else name for name in used} | {*self.roles.values()}
        return [at for at, name in enumerate(self.cells.columns) if at not in kept and (at > 1 or not is_index(name))]

    def ignore_others(self, used: Sequence[str | int] = ()) -> None:
        """Warn of the columns that are not used."""
        if others := self.others(used):
            self.warn(f"ignored column(s) {listing(self.cells.columns[others])}.")

    def place(self, column: pd.Series) -> parsing.Place:
        """Describes a position in a column by its line, and by what that line begins with."""
        return lambda at: (
            f"{self.name}, line {column.index[at]} ({as_label(self.cells.iloc[:, 0][column.index[at]])!r}), column "
            f"{column.name!r}"
        )

    def order_of(self, column: pd.Series) -> list[str] | None:
        """The categories of an ordered column."""
        return list(map(as_label, self.grid.orders[column.name])) if column.name in self.grid.orders else None

    def labels(self, name: str | int, *, blanks: bool = False, alike: bool = True) -> pd.Series:
        """A column as categories of text, NaN where blank if ``blanks`` are allowed."""
        column, book = self.column(name), Book()
        found = pd.Categorical.from_codes(book.numbers(column), pd.Index(book.labels, dtype=str))
        if order := self.order_of(column):
            found = found.set_categories(order, ordered=True)
        if alike:
            self.warn_of_look_alikes(book.labels)
        labels = pd.Series(found, column.index, name=column.name)
        return labels if blanks else self.without_blanks(labels)

    def without_blanks(self, labels: pd.Series) -> pd.Series:
        """A column of labels, once it is known to have no blank."""
        if labels.hasnans:
            place = self.place(labels)(int(np.argmax(labels.isna())))
            raise InputError(f"{place}: the label is blank. Fill it in or drop the line.")
        return labels

    def warn_of_look_alikes(self, labels: Sequence[str]) -> None:
        """Given distinct labels."""
        keys = pd.Index(
            [text if text.isdigit() and text.isascii() else as_whole(text) for text in labels], dtype=object
        )
        is_alike = keys.str.normalize("NFKC").str.casefold().str.rstrip(".").duplicated(keep=False)
        if alike := sorted((labels[at] for at in np.flatnonzero(is_alike).tolist()), key=fold):
            self.warn(f"{listing(alike)} differ only in case, width or their ending, and are kept apart.")

    def _mark(self, cells: Any, place: parsing.Place, *, counts: bool = False) -> str:
        """The mark that one part of a column shows holds for its later parts."""
        name = getattr(cells, "name", None)
        known = self.form.decimal or self._marks.get(name)
        known = known or parsing.decimal_mark(pd.Series(cells, copy=False).iloc[:1000], place, None, counts)
        self._marks[name] = known or parsing.decimal_mark(cells, place, self.grid.separator, counts)
        return self._marks[name] or "."

    def numbers(self, cells: Any, place: parsing.Place | None = None) -> np.ndarray:
        """A column of numbers, or all the cells of a matrix."""
        place = place or self.place(cells)
        return parsing.numbers(cells, place, self._mark(cells, place))

    def counts(self, column: pd.Series, unit: str | None, ranges: bool = False) -> np.ndarray:
        """Counts or shares as numbers, of which percentages stay marked. A range stays text, with decimal points."""
        column = parsing.without_flags(column)
        ends = column.map(lambda cell: list(found[:2]) if ranges and (found := parsing.span_ends(cell)) else cell)
        cells = ends.explode().astype(object)
        mark = self._mark(cells, self.place(cells), counts=unit in (None, "count"))
        parsing.numbers(cells, self.place(cells), mark)
        plain = [
            parsing.plain(cell, mark) if isinstance(own, list) else parsing.to_number(cell, mark)
            for cell, own in zip(column, ends, strict=True)
        ]
        return np.array(plain, dtype=object)
