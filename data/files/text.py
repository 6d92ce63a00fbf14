"""Delimited text as cells, by Arrow's parser. The top of a file shows its separator."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import compute
from pyarrow import csv as arrow

from cobayes.data.core.errors import InputError
from cobayes.data.core.parsing import is_number
from cobayes.data.files import grid
from cobayes.data.files.grid import Grid

COMMENT = re.compile(r" *(?:[#%]{2}|[#%](?: (?!of )|\W*$)|```|[-+|:,; \t]*---[-+|:,;\s]*$|\"?sep=.\"?$)")
_SEPARATORS = {"::": "'::'", "\t": "tab", ";": "semicolon", "|": "'|'", ",": "comma", " ": "space"}
_FIELD = r'(?:"(?:\\"|""|[^"])*+"|[-+]?[\d.]+(?:[eE][-+]?\d+)?|NA|TRUE|FALSE)'
_SPACED = re.compile(rf" *{_FIELD}(?: +{_FIELD})+\s*")
_BARE_QUOTES = re.compile(r'(?:^|\t)"[^"\t\\]+" *[^\s"]')
_FEW_COLUMNS = 50
"""pandas is slow to hold more than this as Arrow's, one by one."""
_STRAY = "line {}: a quotation mark is misplaced or never closed."


def split(line: str, separator: str) -> list[str]:
    """The cells of a line that Arrow hands back, such as a title or a basket."""
    line = line.strip(" \r\n\ufeff\x1a\0")
    if separator == " " and '"' not in line:
        return re.sub(r"(?<=\w)\s+#\s.*", "", line).split()  # an edge may have a comment
    if '"' not in line or len(separator) > 1 or (separator == "\t" and _BARE_QUOTES.search(line)):
        return line.split(separator) if line else []
    escape = "\\" if separator in " \t" and '\\"' in line else None  # as R's write.table has it
    return next(csv.reader([line], delimiter=separator, skipinitialspace=True, escapechar=escape))


def _separator(lines: list[str], spaces: bool) -> str:
    """The one under which most lines have one width. Commas and spaces are common in cells too, so they yield."""
    if sum(map(bool, map(_SPACED.fullmatch, lines))) >= max(2, len(lines) / 2):
        return " "
    pairs = [cell for line in lines for cell in line.split("\t") if "\t" in line and re.fullmatch(r"\d+ \d+", cell)]
    if len(pairs) > len(lines) / 2 and not all(map(is_number, pairs)):  # tabs and spaces, mixed
        return " "
    scores = {}
    for separator in _SEPARATORS:
        widths = Counter(width for line in lines if (width := len(split(line, separator))) > 1)
        most = max(widths.values(), default=0)
        scores[separator] = most if separator != " " else spaces * (most > 1) * most / 2
    return max(scores, key=scores.__getitem__) if any(scores.values()) else ","


class Text:
    """A text file. ``block`` is a number of bytes that holds any line; with ``spaces``, spaces may separate."""

    def __init__(self, file: IO[bytes], encoding: str, block: int, separator: str | None, spaces: bool) -> None:
        self.file, self.encoding, self.block = file, encoding, block
        csv.field_size_limit(max(csv.field_size_limit(), block))
        text = io.TextIOWrapper(file, encoding, newline="")
        top = [text.readline().lstrip("\ufeff"), *text.readlines(2**19)]
        is_whole = not text.read(1)
        text.detach().seek(0)
        if hint := re.fullmatch(r'"?sep=(.)"?\s*', top[0]):  # Excel's own way to name it
            separator = separator or hint[1]
        lines = [line.strip("\r\n") for line in top if line.strip() and not COMMENT.match(line)][:200]
        named = {"tab": "\t", "\\t": "\t", "space": " "}.get(separator or "", separator)
        self.separator = mark = named or _separator(lines, spaces)
        widths = Counter(len(split(line, mark)) for line in lines)
        self.width = max(1, max(widths, key=lambda width: (widths[width], width), default=1))
        self.is_quoted = any(line.startswith('"') and f'"{mark}"' in line for line in lines[:5])
        self.is_quoted |= sum(line.startswith('"') for line in lines) > 0.6 * len(lines)
        # Arrow knows no separator of several characters, no padding before a cell, and one use of quotes.
        signs = {" ": r'  |\\"|^ | $|\t| # ', "\t": rf'\\"|{_BARE_QUOTES.pattern}'}.get(mark, "(?!)")
        self.by_line = len(mark) > 1 or any(re.search(signs, line) for line in lines)
        self.by_line |= self.width > 5000 and not any(line.count('"') % 2 for line in top)  # or it takes much memory
        if not self.by_line:
            rows = csv.reader(top[:200], delimiter=mark)
            self.by_line = any(re.match(' +"[^"]', cell) for row in rows for cell in row)
        self.empty = set() if self.by_line else self._empty_rows(top, is_whole)

    def _empty_rows(self, top: list[str], is_whole: bool) -> set[int]:
        """Arrow pads an empty line to the usual width, and lets a stray quotation mark swallow the lines after it."""
        rows, empty, ended = csv.reader(top, delimiter=self.separator, strict=True), set(), 0
        for number in range(1, len(top) + 1):
            try:
                if next(rows, None) == []:
                    empty.add(number)
            except csv.Error as error:
                if is_whole if "end of data" in str(error) else rows.line_num > ended + 1:
                    raise InputError(_STRAY.format(number)) from None
            ended = rows.line_num
        return empty

    def grids(self) -> Iterator[Grid]:
        """Its parts. Rows are numbered as a spreadsheet would number them."""
        names, odd = list(map(str, range(1 if self.by_line else self.width))), dict[int, str]()

        def hand_back(row: Any) -> str:
            odd[row.number] = row.text
            return "skip"

        quoting = {"delimiter": "\x1f", "quote_char": False} if self.by_line else {"delimiter": self.separator}
        batches = arrow.open_csv(
            self.file,
            arrow.ReadOptions(use_threads=False, block_size=self.block, column_names=names, encoding=self.encoding),
            arrow.ParseOptions(
                newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=hand_back, **quoting
            ),
            arrow.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=["NA"],  # among quoted labels, it is R's blank
                strings_can_be_null=self.is_quoted,
                quoted_strings_can_be_null=False,
            ),
        )
        last, is_done = 0, False
        while not is_done:
            part, is_done = list[pa.RecordBatch](), True
            with suppress(StopIteration):
                while sum(map(len, part)) * self.width * (1 + 7 * self.by_line) < grid.PART_CELLS:
                    part.append(batches.read_next_batch())
                is_done = False
            table = pa.Table.from_batches(part, batches.schema)
            rows = np.arange(last + 1, last + 1 + len(table) + len(odd))
            rows = rows[~np.isin(rows, list(odd))][: len(table)]
            last = rows.max(initial=last)
            yield self._grid(table, rows, {row: odd.pop(row) for row in list(odd) if row < last or is_done})

    def _grid(self, table: pa.Table, rows: np.ndarray, texts: dict[int, str]) -> Grid:
        cells = pa.chunked_array([part for column in table.columns for part in column.chunks], pa.string())
        cells = cells.fill_null("") if cells.null_count else cells  # one column after another
        if self.by_line:
            texts |= zip(rows.tolist(), cells.to_pylist(), strict=True)
        odd = {line: self._cells(line, text) for line, text in texts.items()}
        if self.by_line:
            rows = np.array([line for line in sorted(odd) if len(odd[line]) == self.width], dtype=int)
            cells = pa.chunked_array(zip(*map(odd.pop, rows.tolist()), strict=True), pa.string())
        count = len(rows)
        for at in compute.indices_nonzero(compute.less(cells[:count], "0").combine_chunks()).to_pylist():
            if rows[at] in self.empty:
                odd[int(rows[at])] = []
            elif re.match(r" *[#%]|:?---", first := cells[at].as_py()) or (not first and self.separator == "|"):
                odd[int(rows[at])] = cells[at::count].to_pylist()  # it may be a comment, which its spaces can show
        cells = self._stripped(cells, rows)
        if self.width > _FEW_COLUMNS:
            frame = pd.DataFrame(cells.to_numpy().reshape(self.width, count).T, rows, dtype=object)
        else:
            columns = (pd.arrays.ArrowExtensionArray(cells[at * count :][:count]) for at in range(self.width))
            frame = pd.DataFrame(dict(enumerate(columns)), rows, copy=False)
        frame = frame[~np.isin(rows, list(odd))] if odd else frame
        description = f"{self.encoding.upper()}, {_SEPARATORS.get(self.separator, repr(self.separator))}-separated"
        return Grid(frame, description, self.separator, odd, is_quoted=self.is_quoted)

    def _stripped(self, cells: pa.ChunkedArray, rows: np.ndarray) -> pa.ChunkedArray:
        """Most large files have no space and no line end in any cell, which their bytes show at once."""
        contents = (np.frombuffer(part.buffers()[2] or b"", np.int8) for part in cells.chunks)
        least = min((each.min(initial=127) for each in contents), default=127)
        if least <= ord("\n") and self.width > 1:
            mark = re.escape(self.separator)
            nine_rows = rf"(?:\n(?:[^\n{mark}]*{mark}){{{min(self.width - 1, 9)}}}[^\n]*){{9}}"
            if (at := compute.index(compute.match_substring_regex(cells, nine_rows), True).as_py()) >= 0:
                raise InputError(_STRAY.format(rows[at % len(rows)]))
        return compute.utf8_trim_whitespace(cells) if least <= ord(" ") else cells

    def _cells(self, line: int, text: str) -> list[str]:
        if text.count('"') % 2 and re.search(rf'(?:^|{re.escape(self.separator)})"[^"]*[\r\n][^"]*$', text):
            raise InputError(_STRAY.format(line))
        is_bare = self.is_quoted and '"' not in text and text.strip()
        if is_bare and self.separator == " " and not _SPACED.fullmatch(text):
            return [text]  # a title
        cells = split(text, self.separator)
        return ["" if cell == "NA" else cell for cell in cells] if self.is_quoted and '"NA"' not in text else cells
