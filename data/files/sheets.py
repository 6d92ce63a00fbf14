"""Any supported file as grids of text, a part at a time: compressed or not, delimited, Excel or Parquet."""

import gzip
import io
import itertools
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import pandas as pd

from cobayes.data.core.errors import InputError, listing, require_choice
from cobayes.data.files.delimited import DelimitedText

_PART_BYTES = 2**23
_PART_ROWS = 2**19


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


def read_sheets(path: Path, form: FileFormat, *, spaces: bool = True) -> Iterator[Sheet]:
    """Read a file in one or more parts, going by its content and not by its name. ``spaces`` may separate."""
    try:
        with path.open("rb") as raw:
            file: Any = gzip.GzipFile(fileobj=raw) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            start = file.read(_PART_BYTES)
            if start[:4] == b"\xd0\xcf\x11\xe0":
                raise InputError(f"{path} is an old or a protected Excel file. Save it as .xlsx or CSV.")
            if start[:4] in (b"PAR1", b"PK\x03\x04"):
                source = raw if file is raw and raw.seekable() else io.BytesIO(start + file.read())
                yield from _by_engine(path, source, start[:4] == b"PAR1", form.sheet)
                return
            blocks = itertools.chain([start], iter(lambda: file.read(_PART_BYTES), b""))
            text = DelimitedText(path, blocks, form.encoding, form.separator)
            for cells in text.parts(spaces):
                yield Sheet(cells, text.description, text.separator)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from error


def _by_engine(path: Path, source: IO[bytes], is_parquet: bool, sheet: str | None) -> Iterator[Sheet]:
    source.seek(0)
    try:
        yield from _parquet(source) if is_parquet else [_workbook(path, source, sheet)]
    except ImportError as error:
        raise InputError(
            f"{path} needs the Excel and Parquet engines: install cobayes with its [files] extra."
        ) from error
    except InputError:
        raise
    except Exception as error:  # each engine has errors of its own
        raise InputError(f"{path} is not a whole .xlsx or Parquet file ({error}). Unpack it if it is a zip.") from error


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


def _parquet(source: IO[bytes]) -> Iterator[Sheet]:
    from pyarrow.parquet import ParquetFile

    file, lines = ParquetFile(source), 0
    indexes = (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
    # A named range of row labels is stored as its two ends, from which only the whole table can be labelled.
    whole = file.metadata.num_rows <= _PART_ROWS or any(isinstance(each, dict) and each["name"] for each in indexes)
    for batch in [file.read()] if whole else file.iter_batches(_PART_ROWS):
        frame = batch.to_pandas()
        if any(frame.index.names) or frame.index.dtype.kind not in "iu":
            frame = frame.reset_index(names=[name or "" for name in frame.index.names])
        cells = _as_cells(frame).set_axis(range(lines + 1, lines + len(frame) + 1))
        if not lines:
            cells = pd.concat([pd.DataFrame([[str(name) for name in frame.columns]], index=[0], dtype="string"), cells])
        lines += len(frame)
        yield Sheet(cells, "Parquet", decimal=".")


def _workbook(path: Path, source: IO[bytes], sheet: str | None) -> Sheet:
    sheets = pd.read_excel(source, None, header=None, dtype=object, na_filter=False, engine="openpyxl")
    filled = [name for name, frame in sheets.items() if not frame.empty] or list(sheets)[:1]
    if len(filled) > 1 and sheet not in filled:
        raise InputError(f"{path} has the sheets {listing(filled)}. Choose one with --sheet.")
    name = sheet if sheet in filled else filled[0]
    return Sheet(_as_cells(sheets[name]), f"Excel sheet {name!r}")
