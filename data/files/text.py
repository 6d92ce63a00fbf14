"""Delimited text, by charset_normalizer and the csv module. All that is told here is which lines are comments."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import IO, Any

import numpy as np
from charset_normalizer import from_bytes

from cobayes.data.core.errors import InputError
from cobayes.data.files import grid
from cobayes.data.files.grid import FileFormat, Grid

LINE_BYTES = 2**24
_UNIT = "\x1f"
"""Stands for a separator of several characters, which the csv module does not take."""
_SEPARATORS = {"::": "'::'", "\t": "tab", ";": "semicolon", "|": "'|'", ",": "comma", " ": "space"}
_COMMENT = re.compile(r" *(?:[#%]{2}|[#%](?: (?!of )|\s*$)|```|[-+|:,; \t]*---[-+|:,;\s]*$)")
_FIELD = r'(?:"(?:\\"|""|[^"])*+"|[-+]?[\d.]+(?:[eE][-+]?\d+)?|NA|TRUE|FALSE)'
_SPACED = re.compile(rf" *{_FIELD}(?: +{_FIELD})+\s*")
_BARE_QUOTES = re.compile(r'(?:^|(?<=\t))"[^"\t]+" *[^\s"][^\t\r\n]*(?=\t)|(?<=\t)"[^"\t]+" *[^\s"][^\t\r\n]*')
_PROSE = re.compile(r" *[#%] ?[^\W\d].*, ")


def _encoding(sample: bytes) -> str:
    is_wide = sample[:200].rstrip(b"\0").count(0) > 3
    allowed = ["utf_16", "utf_32", *(["utf_16_le", "utf_16_be"] if is_wide else ["utf_8", "cp1252"])]
    found = from_bytes(sample, cp_isolation=allowed, threshold=np.inf, preemptive_behaviour=False)
    return min((each.encoding for each in found), key="utf_8".__ne__, default="utf_8")


def _rows(lines: Iterable[str], separator: str, strict: bool = False) -> Any:
    if len(separator) > 1:
        lines = (line.replace(separator, _UNIT) for line in lines)
    return csv.reader(lines, delimiter=_UNIT if len(separator) > 1 else separator, skipinitialspace=True, strict=strict)


def _quoted(found: re.Match[str]) -> str:
    return '"' + found[0].replace('"', '""') + '"'


def split(line: str, separator: str) -> list[str]:
    """The cells of one line."""
    return next(_rows([line.strip(" \r\n")], separator), [])


def _separator(lines: list[str], spaces: bool) -> str:
    """The one under which most lines have one width. Commas and spaces are common in cells too, so they yield."""
    if sum(map(bool, map(_SPACED.fullmatch, lines))) >= max(2, len(lines) / 2):  # as R's write.table leaves them
        return " "
    scores = {}
    for separator in _SEPARATORS:
        widths = Counter(len(row) for row in _rows((line.strip(" \r\n") for line in lines), separator) if len(row) > 1)
        most = max(widths.values(), default=0)
        scores[separator] = most if separator != " " else spaces * (most > 1) * most / 2
    return max(scores, key=scores.__getitem__) if any(scores.values()) else ","


def text_grids(file: IO[bytes], sample: bytes, form: FileFormat, spaces: bool) -> Iterator[Grid]:
    """A file's parts. ``sample`` shows its encoding; with ``spaces``, spaces may be its separator."""
    encoding = form.encoding or _encoding(sample)
    csv.field_size_limit(max(csv.field_size_limit(), LINE_BYTES))
    try:
        with io.TextIOWrapper(file, encoding, newline="") as text:
            yield from _grids(text, form.separator, spaces)
    except LookupError:
        raise InputError(f"{encoding!r} is not a known encoding.") from None
    except UnicodeError:
        name = encoding.replace("_", "-").upper()
        raise InputError(f"It is not text in {name}. Save it as UTF-8, or name its --encoding.") from None


def _grids(text: io.TextIOWrapper, named: str | None, spaces: bool) -> Iterator[Grid]:
    top = [text.readline().lstrip("\ufeff"), *text.readlines(2**19)]
    if hint := re.fullmatch(r'"?sep=(.)"?\s*', top[0]):  # Excel's own way to name it
        named, top[0] = named or hint[1], "\n"
    plain = [line for line in top if line.strip() and not _COMMENT.match(line)][:200]
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(named or "", named) or _separator(plain, spaces)
    is_spaced = separator == "," and sum(", " in line for line in plain) > len(plain) / 2
    is_quoted = sum(line.startswith('"') for line in plain) > 0.6 * len(plain)
    mark = re.escape(separator)
    padding = re.compile(rf'((?:^|{mark}) *"(?:[^"]|"")*") +(?={mark}|\s*$)')
    comments: dict[int, str] = {}
    ended = last = 0

    def prepared() -> Iterator[str]:
        for before, line in enumerate(itertools.chain(top, text)):
            if line[:1] in "#%-+|` \ufeff\x1a\0" and before == ended:
                line = line.strip("\ufeff\x1a\0")
                is_prose = not is_spaced and separator == "," and _PROSE.match(line)
                # Below the top, "% fat,3" is far more often a label.
                is_label = last and line[:2] == "% " and separator != " " and separator in line[2:]
                if is_prose or (_COMMENT.match(line) and not is_label):
                    comments[before + 1], line = line, "\n"
            if "\0" in line:
                raise UnicodeError
            if '"' in line and separator in " \t":
                # R's write.table escapes a quote with a backslash, and tab-separated text often not at all.
                line = line.replace('\\"', '""') if is_quoted else _BARE_QUOTES.sub(_quoted, line)
            if separator == " " and before == ended and line.count('"') % 2 == 0:
                is_title = is_quoted and '"' not in line and not _SPACED.fullmatch(line)
                line = f'"{line.strip()}"\n' if is_title and line.strip() else line.rstrip() + "\n"
            elif '" ' in line:
                line = padding.sub(r"\1", line)
            yield line

    rows = _rows(prepared(), separator, strict=True)
    description = f"{text.encoding.replace('_', '-').upper()}, {_SEPARATORS.get(separator, repr(separator))}-separated"
    while True:
        cells: list[str] = []
        widths, lines = [], []
        try:
            for row in rows:
                ended = rows.line_num
                if row:
                    cells += row
                    widths.append(len(row))
                    lines.append(last := ended)
                if len(cells) >= grid.PART_CELLS:
                    break
        except csv.Error as error:
            raise InputError(f"line {ended + 1}: a quotation mark is misplaced or never closed ({error}).") from error
        if not cells and not comments:
            return
        if len(separator) > 1:
            cells = [cell.replace(_UNIT, separator) for cell in cells]
        flat = np.fromiter(map(str.strip, cells), object, len(cells))
        yield Grid(
            flat, np.array(widths, int), np.array(lines, int), description, separator, comments, is_quoted=is_quoted
        )
        comments = {}
