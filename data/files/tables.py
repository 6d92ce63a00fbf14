"""A file's grid as a table: finding its header, setting aside what is not data, and reading its columns."""

import logging
import re
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd

from cobayes.data.core import parsing
from cobayes.data.core.errors import InputError, InputWarning, listing, with_near_matches
from cobayes.data.core.labels import as_text
from cobayes.data.files.sheets import FileFormat, read_sheets

log = logging.getLogger("cobayes")
_TITLE_ROWS = 30
_FORMULA = r"'*(?:[=@\t\r]|[+-](?!\d+(?:\.\d+)?$))"


def fold(name: Any) -> str:
    """The form in which column names are compared."""
    return re.sub(r"[\s_-]+", " ", as_text(name).strip().casefold())


def write_csv(frame: pd.DataFrame, target: Path | TextIO) -> None:
    """Write a table. Text that a spreadsheet would run as a formula gets a leading ', which `Table` takes off."""

    def guarded(value: Any) -> Any:
        return "'" + value if isinstance(value, str) and re.match(_FORMULA, value) else value

    safe = frame.copy()
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        codes, uniques = pd.factorize(frame[name], use_na_sentinel=False)
        safe[name] = np.array([guarded(value) for value in uniques], dtype=object)[codes]
    safe.rename(columns=guarded).to_csv(target, index=False, encoding="utf-8", lineterminator="\n")


def _tidy(column: pd.Series) -> pd.Series:
    column = column.str.strip()
    quoted = column.str.startswith("'", na=False)
    if quoted.any():
        column[quoted] = [text[1:] if re.match(_FORMULA, text[1:]) else text for text in column[quoted]]
    return column


def _filled(cells: pd.DataFrame) -> np.ndarray:
    return (cells != "").to_numpy(dtype=bool, na_value=False)


@contextmanager
def blaming(path: Any) -> Iterator[None]:
    """Put a file's name in front of any error that does not have it."""
    try:
        yield
    except InputError as error:
        if str(path) in str(error):
            raise
        raise InputError(f"{path}: {error}") from None


class Table:
    """The text of one file. ``cells`` is indexed by line number; `take_header` names its columns.

    With ``in_parts``, ``cells`` is at first only the beginning of a large file. `read_rest` or `parts` goes on.
    """

    def __init__(
        self, path: str | Path, form: FileFormat | None, *, spaces: bool = True, in_parts: bool = False
    ) -> None:
        self.path, self.form = Path(path), form or FileFormat()
        self.notes: list[str] = []
        self._skipped: Counter[str] = Counter()
        self._marks: dict[Any, str] = {}
        self._rest = self._grids(spaces)
        self.cells = next(self._rest, pd.DataFrame())
        if self.cells.empty:
            raise InputError(f"{self.path} is empty.")
        if not in_parts:
            self.read_rest()

    def _grids(self, spaces: bool) -> Iterator[pd.DataFrame]:
        for sheet in read_sheets(self.path, self.form, spaces=spaces):
            self._separator, self._decimal = sheet.separator, self.form.decimal or sheet.decimal
            self._description, cells = sheet.description, sheet.cells.apply(_tidy)
            filled = _filled(cells).any(axis=1)
            self.skip(int((~filled).sum()), "blank line(s)")
            if filled.any():
                yield cells[filled]

    def read_rest(self) -> None:
        """Hold the whole file. Call it before `take_header`."""
        self.cells = pd.concat([self.cells, *self._rest]).astype("string")

    def parts(self) -> Iterator[None]:
        """Make ``cells`` each part of the file in turn, under the header that has been taken."""
        yield
        for grid in self._rest:
            body = self._without_notes(grid.reindex(columns=grid.columns.union(self._header.index)).astype("string"))
            self.cells = self._columns_of(body).set_axis(self.cells.columns, axis=1)
            yield

    def skip(self, count: int, what: str) -> None:
        """Note what was set aside."""
        self._skipped[what] += count

    def report(self, summary: str) -> None:
        """Say how the file was read."""
        skipped = [f"skipped {count:,} {what}" for what, count in self._skipped.items() if count]
        log.info("%s: %s (%s)", self.path, summary, "; ".join([self._description, *skipped, *self.notes]))

    def top(self) -> list[list[str]]:
        """The first rows, where a header may be."""
        return self.cells.head(_TITLE_ROWS).fillna("").to_numpy().tolist()

    def find_row(self, test: Callable[[list[str]], bool]) -> int | None:
        """The position of the first of the top rows that passes."""
        return next((at for at, row in enumerate(self.top()) if test(row)), None)

    def find_header(self, names: Sequence[str]) -> int | None:
        """The position of the row that has all these names."""
        wanted = set(map(fold, names))
        return None if self.form.header is False else self.find_row(lambda row: wanted <= set(map(fold, row)))

    def first_full_row(self) -> int:
        """The position of the first row that is not a title or a comment, which fill fewer cells than the rest."""
        lengths = self.cells.head(200).notna().sum(axis=1)
        usual = int(lengths.mode().max())
        for at, row in enumerate(self.top()):
            alone = not any(row[1:]) and usual > 1 and (usual > 2 or not parsing.is_number(row[0]))
            if not alone and (lengths.iloc[at] >= usual or not row[0].startswith("#")):
                return at
        return 0

    def take_header(self, at: int, *, named: bool = True) -> None:
        """Start the table at this row, which holds the columns' names unless ``named`` is false."""
        self.skip(at, "line(s) above the table")
        header = self._header = self.cells.iloc[at]
        self._header_may_repeat = named and not all(map(parsing.is_number, header.dropna()))
        body = self._without_notes(self.cells.iloc[at + named :])
        if body.empty:
            raise InputError(f"{self.path} has a header but no rows.")
        titled = (header.fillna("") != "").to_numpy(dtype=bool)
        used = _filled(body).any(axis=0) | titled
        width = int(np.flatnonzero(titled)[-1]) + 1 if named else int(header.notna().sum())
        if named and body.notna().sum(axis=1).eq(header.notna().sum() + 1).all() and used[width:].any():
            self._refuse_shifted(body, width)
        self._kept = np.flatnonzero(used[:width])
        names = [header.iloc[column] if named else str(column + 1) for column in self._kept]
        self._width = min(width, int(np.flatnonzero(used)[-1]) + 1)
        self.cells = self._columns_of(body).set_axis(names, axis=1)
        if not named:
            self.notes.append("no header")

    def _without_notes(self, body: pd.DataFrame) -> pd.DataFrame:
        first, header = body.iloc[:, 0], self._header.reindex(body.columns).fillna("")
        comment = first.str.startswith("#", na=False) & body.iloc[:, 1:].isna().all(axis=1) & (body.shape[1] > 1)
        repeated = (first.fillna("") == header.iloc[0]) & self._header_may_repeat
        if repeated.any():
            repeated &= (body.fillna("") == header).all(axis=1)
        self.skip(int(comment.sum()), "comment line(s)")
        self.skip(int(repeated.sum()), "repeated header(s)")
        return body[~comment & ~repeated]

    def _columns_of(self, body: pd.DataFrame) -> pd.DataFrame:
        width = self._width
        ragged = body.iloc[:, :width].isna().to_numpy().any(axis=1) | _filled(body.iloc[:, width:]).any(axis=1)
        if ragged.any():
            line = body.index[ragged][0]
            raise InputError(
                f"{self.path}, line {line}: {body.loc[line].notna().sum()} field(s) where the table has {width}. "
                "Remove the line if it is a note, and put quotes around any value that holds the separator."
            )
        return body.iloc[:, self._kept]

    def _refuse_shifted(self, body: pd.DataFrame, width: int) -> None:
        raise InputError(
            f"{self.path}, line {body.index[0]}: every row has one field more than the header's {width}. If the rows "
            "begin with a name or number of their own, give that column a header too."
        )

    def column(self, name: str) -> pd.Series:
        """The one column of this name, whatever its case."""
        found = [at for at, have in enumerate(self.cells.columns) if have == name]
        found = found or [at for at, have in enumerate(self.cells.columns) if fold(have) == fold(name)]
        if len(found) != 1:
            problem = (
                f"has no column {with_near_matches([name], self.cells.columns)}"
                if not found
                else f"has two columns {name!r}"
            )
            raise InputError(f"{self.path} {problem}. Its columns are {listing(self.cells.columns, 10)}.")
        return self.cells.iloc[:, found[0]]

    def has(self, name: str) -> bool:
        """Whether there is a column of this name."""
        return fold(name) in map(fold, self.cells.columns)

    def ignore_others(self, used: Sequence[str]) -> list[str]:
        """Note, and return, the columns that are not used."""
        others = [name for name in self.cells.columns if fold(name) not in map(fold, used)]
        if others:
            self.notes.append(f"ignored column(s) {listing(others)}")
        return others

    def place(self, column: pd.Series) -> parsing.Place:
        """Describes a position in a column by its line, and by what that line begins with."""
        return lambda at: (
            f"{self.path}, line {column.index[at]} ({self.cells.iloc[:, 0][column.index[at]]!r}), column "
            f"{column.name!r}"
        )

    def labels(self, column: pd.Series) -> pd.Series:
        """A column of labels, as `categories`, none of which may be blank."""
        return self.categories(self.without_blanks(column))

    def without_blanks(self, column: pd.Series) -> pd.Series:
        """A column of labels, once it is known to have no blank."""
        if (column == "").any():
            raise InputError(
                f"{self.place(column)(int(np.argmax(column == '')))}: the label is blank. Fill it in or drop the line."
            )
        return column

    def categories(self, column: pd.Series) -> pd.Series:
        """A column of text, with a warning about spellings that may be meant as one."""
        spellings = pd.Series(column.unique(), dtype=object)
        # Accents can be encoded in two ways that look the same; the first spelling met stands for both.
        first = spellings.groupby(spellings.map(as_text).to_numpy()).transform("first")
        if not first.equals(spellings):
            column, spellings = column.map(dict(zip(spellings, first, strict=True))), first.drop_duplicates()
        self.warn_of_look_alikes(spellings)
        return column.astype(str)

    def warn_of_look_alikes(self, spellings: pd.Series) -> None:
        """Given distinct labels."""
        alike = spellings[spellings.str.normalize("NFKC").str.casefold().str.rstrip(".").duplicated(keep=False)]
        if len(alike):
            message = (
                f"{self.path}: {listing(sorted(alike, key=fold))} differ only in case, width or a full stop, and are "
                "kept apart."
            )
            warnings.warn(message, InputWarning, stacklevel=3)

    def numbers(self, column: pd.Series, *, counts: bool = False, place: parsing.Place | None = None) -> np.ndarray:
        """A column of numbers. ``counts`` are expected to be whole, which tells what 1,234 means."""
        place, mark = place or self.place(column), self._decimal or self._marks.get(column.name)
        try:
            values = parsing.numbers(column, place, mark)
        except parsing.AmbiguousMarkError as error:
            values = self._ambiguous(column, counts, place, error)
        if mark is None and column.name is not None:
            # The mark that one part of a column shows holds for its later parts.
            marked = np.flatnonzero(column.str.contains("[.,]", na=False).to_numpy(dtype=bool) & ~np.isnan(values))
            if len(marked):
                self._marks[column.name] = (
                    "." if parsing.to_number(column.iloc[marked[0]], ".") == values[marked[0]] else ","
                )
        return values

    def _ambiguous(self, column: pd.Series, counts: bool, place: parsing.Place, error: InputError) -> np.ndarray:
        comma, european = column.str.contains(",").any(), self._separator == ";"
        if counts and (comma or european):
            padded = column.str.endswith("000").all()
            if not padded or self._separator == ",":
                return parsing.numbers(column, place, "." if comma else ",")
        elif not counts and comma == european:
            return parsing.numbers(column, place, "," if comma else ".")
        raise error

    def counts(self, column: pd.Series, unit: str | None) -> pd.Series:
        """Counts or shares as numbers, with percentages kept as text such as ``"30.0%"``."""
        bare, percent = parsing.without_percent(column)
        values = self.numbers(
            bare.set_axis(column.index).rename(column.name), counts=not percent.any() and unit in (None, "count")
        )
        return pd.Series(
            [f"{value}%" if marked else value for value, marked in zip(values, percent, strict=True)], dtype=object
        )

    def drop_total_row(self) -> None:
        """Set aside a last row that is named as a total and is the sum of the others."""
        last = self.cells.iloc[-1]
        if len(self.cells) > 2 and fold(last.iloc[0]).rstrip(":") in ("total", "totals", "grand total", "sum", "all"):
            for mark in ".,":
                values = (
                    self.cells.iloc[:, 1:].map(lambda text: parsing.to_number(text.rstrip("% "), mark)).astype(float)
                )
                given = values.iloc[-1].notna()
                if given.any() and np.allclose(values.iloc[:-1].sum()[given], values.iloc[-1][given], rtol=1e-6):
                    self.cells = self.cells.iloc[:-1]
                    self.skip(1, "row of totals")
                    return
