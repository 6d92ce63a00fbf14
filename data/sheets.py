"""Any supported file as a grid of text: compression, encodings, line ends, separators, Excel and Parquet."""

import codecs
import csv
import gzip
import io
import itertools
import re
import zlib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from cobayes.data.errors import InputError, listing, require_choice

_SEPARATORS = {"::": "'::'", "\t": "tab", ";": "semicolon", "|": "'|'", ",": "comma", " ": "space"}
_SAMPLE_LINES = 200
_CHUNK_ROWS = 200_000
_UNIT = "\x1f"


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


@dataclass
class Sheet:
    """``cells`` is indexed by line number, and is NaN beyond the end of a short line."""

    cells: pd.DataFrame
    description: str
    separator: str | None = None
    decimal: str | None = None


def read_sheet(path: Path, form: FileFormat, *, spaces: bool = True) -> Sheet:
    """Read a file, going by its content and not by its name. With ``spaces``, white space may separate."""
    try:
        content = path.read_bytes()
        if content[:2] == b"\x1f\x8b":
            content = gzip.decompress(content)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from error
    if content[:4] == b"\xd0\xcf\x11\xe0":
        raise InputError(f"{path} is an old or a protected Excel file. Save it as .xlsx or CSV.")
    if content[:4] in (b"PAR1", b"PK\x03\x04"):
        try:
            return _parquet(content) if content[:4] == b"PAR1" else _workbook(path, content, form.sheet)
        except ImportError as error:
            raise InputError(
                f"{path} needs the Excel and Parquet engines: install cobayes with its [files] extra."
            ) from error
        except InputError:
            raise
        except Exception as error:  # each engine has errors of its own
            raise InputError(
                f"{path} is not a whole .xlsx or Parquet file ({error}). Unpack it if it is a zip."
            ) from error
    text, encoding = _decode(path, content, form.encoding)
    del content
    return _delimited(path, text, encoding, form.separator, spaces)


def _decode(path: Path, content: bytes, encoding: str | None) -> tuple[str, str]:
    start = content[:2000]
    if encoding:
        tried = [encoding]
    elif start[:4] in (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE):
        tried = ["UTF-32"]
    elif start[:2] in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE):
        tried = ["UTF-16"]
    elif start.count(0) > len(start) / 4:
        tried = ["UTF-16-LE" if start[1::2].count(0) > start[::2].count(0) else "UTF-16-BE"]
    else:
        tried = ["UTF-8"] if start.startswith(codecs.BOM_UTF8) else ["UTF-8", "Windows-1252"]
    for name in tried:
        try:
            text = content.decode(name).rstrip("\x00\x1a").replace("\ufeff", "")
        except LookupError:
            raise InputError(f"{name!r} is not a known encoding.") from None
        except UnicodeError:
            continue
        if "\x00" not in text:
            return text, name
    raise InputError(f"{path} is not text in {' or '.join(tried)}. Save it as UTF-8, or name its --encoding.")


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


def _delimited(path: Path, text: str, encoding: str, separator: str | None, spaces: bool) -> Sheet:
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    if hint := re.match(r'"?sep=(.)"?\n', text):  # Excel's own way to name it
        separator, text = separator or hint[1], text[hint.end() - 1 :]
    separator = {"tab": "\t", "\\t": "\t", "space": " "}.get(separator or "", separator) or _sniff(text, spaces)
    # Strict parsing catches a quote that is never closed; padding after a closing one is harmless, so it goes first.
    if '" ' in text and separator != " ":
        text = re.sub(rf'(?m)((?:^|{re.escape(separator)}) *"(?:[^"]|"")*") +(?={re.escape(separator)}|$)', r"\1", text)
    reader, chunks = _reader(text, separator, True), []
    numbered = ((reader.line_num, row) for row in reader)
    try:
        while chunk := list(itertools.islice(numbered, _CHUNK_ROWS)):
            lines, rows = zip(*chunk, strict=True)
            chunks.append(
                pd.DataFrame(dict(enumerate(itertools.zip_longest(*rows))), index=list(lines), dtype="string")
            )
    except csv.Error as error:
        raise InputError(
            f"{path}, line {reader.line_num}: a quotation mark is misplaced or never closed ({error})."
        ) from error
    cells = pd.concat(chunks) if chunks else pd.DataFrame()
    if len(separator) > 1:
        cells = cells.apply(lambda column: column.str.replace(_UNIT, separator))
    return Sheet(cells, f"{encoding}, {_SEPARATORS.get(separator, repr(separator))}-separated", separator)


def _as_cells(frame: pd.DataFrame) -> pd.DataFrame:
    def text(value: Any) -> str:
        if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
            return str(int(value))
        return str(value).removesuffix(" 00:00:00") if hasattr(value, "hour") else str(value)

    columns = {}
    for at in range(frame.shape[1]):
        codes, uniques = pd.factorize(frame.iloc[:, at])
        columns[at] = pd.array([*map(text, uniques), ""], dtype="string").take(codes)
    return pd.DataFrame(columns, index=range(1, len(frame) + 1))


def _parquet(content: bytes) -> Sheet:
    frame = pd.read_parquet(io.BytesIO(content))
    if any(frame.index.names) or frame.index.dtype.kind not in "iu":
        frame = frame.reset_index(names=[name or "" for name in frame.index.names])
    header = pd.DataFrame([[str(name) for name in frame.columns]], index=[0], dtype="string")
    return Sheet(pd.concat([header, _as_cells(frame)]), "Parquet", decimal=".")


def _workbook(path: Path, content: bytes, sheet: str | None) -> Sheet:
    sheets = pd.read_excel(io.BytesIO(content), None, header=None, dtype=object, na_filter=False, engine="openpyxl")
    filled = [name for name, frame in sheets.items() if not frame.empty] or list(sheets)[:1]
    if len(filled) > 1 and sheet not in filled:
        raise InputError(f"{path} has the sheets {listing(filled)}. Choose one with --sheet.")
    name = sheet if sheet in filled else filled[0]
    return Sheet(_as_cells(sheets[name]), f"Excel sheet {name!r}")
