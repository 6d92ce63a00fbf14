"""Delimited text as grids of cells, a part at a time: encodings, line ends, separators and quotes."""

import codecs
import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cobayes.data.core.errors import InputError

_SEPARATORS = {"::": "'::'", "\t": "tab", ";": "semicolon", "|": "'|'", ",": "comma", " ": "space"}
_SAMPLE_LINES = 200
_UNIT = "\x1f"


def _likely_encodings(start: bytes) -> list[str]:
    if start[:4] in (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE):
        return ["UTF-32"]
    if start[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        return ["UTF-16"]
    if start.count(0) > len(start) / 4:
        return ["UTF-16-LE" if start[1::2].count(0) > start[::2].count(0) else "UTF-16-BE"]
    return ["UTF-8"] if start.startswith(codecs.BOM_UTF8) else ["UTF-8", "Windows-1252"]


class DelimitedText:
    """A file's bytes, given in blocks. ``encoding`` and ``separator`` are known once its first part has been read."""

    def __init__(self, path: Path, blocks: Iterator[bytes], encoding: str | None, separator: str | None) -> None:
        self.path, first = path, next(blocks, b"")
        self._blocks = itertools.chain([first], blocks)
        self._encodings = [encoding] if encoding else _likely_encodings(first[:2000])
        self.encoding, self.separator = self._encodings[0], separator or ""

    @property
    def description(self) -> str:
        """How the file is being read."""
        return f"{self.encoding}, {_SEPARATORS.get(self.separator, repr(self.separator))}-separated"

    def _not_text(self) -> InputError:
        tried = " or ".join(self._encodings)
        return InputError(f"{self.path} is not text in {tried}. Save it as UTF-8, or name its --encoding.")

    def _decoded(self) -> Iterator[tuple[str, bool]]:
        """Each block's text, and whether it is the last."""
        try:
            "".encode(self.encoding)  # fails for a codec that is not for text
            decoder = codecs.getincrementaldecoder(self.encoding)()
        except LookupError:
            raise InputError(f"{self.encoding!r} is not a known encoding.") from None
        # Up to the first character beyond ASCII, the next likeliest encoding would have read the same.
        spare = self._encodings[1:]
        for block, following in itertools.pairwise(itertools.chain(self._blocks, [None])):
            data = block or b""
            while True:
                pending = decoder.getstate()[0]
                try:
                    text = decoder.decode(data, following is None)
                    break
                except UnicodeError:
                    if not spare:
                        raise self._not_text() from None
                    self.encoding, data = spare.pop(0), pending + data
                    decoder = codecs.getincrementaldecoder(self.encoding)()
            spare = spare if text.isascii() else []
            yield text.replace("\ufeff", ""), following is None

    def _whole_lines(self) -> Iterator[tuple[str, bool]]:
        left = ""
        for more, is_last in self._decoded():
            text = (left + more).rstrip("\x00\x1a") if is_last else left + more
            end = len(text) if is_last else text.rfind("\n") + 1 or text.rstrip("\r").rfind("\r") + 1
            text, left = text[:end], text[end:]
            if "\x00" in text:
                raise self._not_text()
            if text or is_last:
                yield text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n"), is_last

    def parts(self, spaces: bool) -> Iterator[pd.DataFrame]:
        """Grids indexed by line number, NaN beyond the end of a short line. With ``spaces``, spaces may separate."""
        lines, unclosed = 0, ""
        for more, is_last in self._whole_lines():
            text = unclosed + more
            if not lines and not unclosed:
                if hint := re.match(r'"?sep=(.)"?\n', text):  # Excel's own way to name it
                    self.separator, text = self.separator or hint[1], text[hint.end() - 1 :]
                named = {"tab": "\t", "\\t": "\t", "space": " "}.get(self.separator, self.separator)
                self.separator = named or _sniff(text, spaces)
            cells = _regular_grid(text, self.separator)
            cells = self._any_grid(text, lines, is_last) if cells is None else cells
            unclosed = text if cells is None else ""
            if cells is not None:
                yield cells.set_axis(cells.index + lines)
                lines += text.count("\n")

    def _any_grid(self, text: str, lines_before: int, is_last: bool) -> pd.DataFrame | None:
        """None if the text ends inside quotes that the next part may close."""
        separator = self.separator
        # Strict parsing catches a quote that is never closed; padding after a closing one is harmless, so it goes.
        if '" ' in text and separator != " ":
            mark = re.escape(separator)
            text = re.sub(rf'(?m)((?:^|{mark}) *"(?:[^"]|"")*") +(?={mark}|$)', r"\1", text)
        reader = _reader(text, separator, True)
        try:
            rows = [(reader.line_num, *row) for row in reader]
        except csv.Error as error:
            if not is_last and "end of data" in str(error):
                return None
            raise InputError(
                f"{self.path}, line {lines_before + reader.line_num}: a quotation mark is misplaced or never closed "
                f"({error})."
            ) from error
        lines, *columns = itertools.zip_longest(*rows) if rows else [()]
        cells = pd.DataFrame(dict(enumerate(columns)), index=pd.Index(lines, dtype=int), dtype="string")
        return cells.apply(lambda column: column.str.replace(_UNIT, separator)) if len(separator) > 1 else cells


def _regular_grid(text: str, separator: str) -> pd.DataFrame | None:
    """The quick way, for lines without quotes that all have the same number of fields."""
    if '"' in text or separator == " " or not text.endswith("\n") or _UNIT in text:
        return None
    text = text.replace(separator, _UNIT)
    data, width = np.frombuffer(text.encode(errors="replace"), np.uint8), text.count(_UNIT, 0, text.index("\n")) + 1
    ends = np.flatnonzero(data[(data == ord(_UNIT)) | (data == ord("\n"))] == ord("\n"))
    if width < 2 or (np.diff(ends) != width).any():
        return None
    fields = text[:-1].replace("\n", _UNIT).split(_UNIT)
    columns = {at: pd.array(fields[at::width], dtype="string") for at in range(width)}
    return pd.DataFrame(columns, index=pd.RangeIndex(1, len(ends) + 1))


def _reader(text: str, separator: str, strict: bool) -> Any:
    if separator == " ":
        text = re.sub(r"(?m)^ +| +$", "", text)
    if len(separator) > 1:
        text, separator = text.replace(separator, _UNIT), _UNIT
    return csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=strict)


def _sniff(text: str, spaces: bool) -> str:
    """The separator that cuts most lines into one number of fields. A comma loses ties: it may be a decimal mark."""
    lines = [line for line in text[:500_000].split("\n")[:_SAMPLE_LINES] if line.strip() and not line.startswith("#")]
    scores = {}
    for separator in _SEPARATORS:
        try:
            widths = Counter(len(row) for row in _reader("\n".join(lines), separator, False) if len(row) > 1)
        except csv.Error:
            continue
        scores[separator] = max(widths.values(), default=0)
    by_space = scores.pop(" ", 0)
    best = max(scores, key=scores.__getitem__, default=",")
    if spaces and by_space > max(2 * scores.get(best, 0), 1):
        return " "
    return best if scores.get(best) else ","
