"""Opening a file or a table, whatever its kind, within the limits on its size."""

import gzip
import re
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from os import PathLike
from pathlib import Path
from typing import IO, Any

import pandas as pd
from bs4 import UnicodeDammit
from pyarrow import ArrowInvalid

from cobayes.data.core.errors import InputError, warn
from cobayes.data.core.frames import as_frame
from cobayes.data.files import typed
from cobayes.data.files.grid import FileFormat, Grid
from cobayes.data.files.text import Text

Source = Any
"""A path, or a pandas, polars or Arrow table."""

_BLOCK, _LINE_BYTES = 2**20, 2**24
_UNPACKED_BYTES, _UNPACKED_TIMES = 256e6, 200


def name_of(source: Source) -> str:
    """What messages call it."""
    return str(source) if isinstance(source, str | PathLike) else "The table"


@contextmanager
def blaming(source: Source) -> Iterator[None]:
    """Put a file's name in front of any error that does not have it."""
    try:
        yield
    except InputError as error:
        if name_of(source) in str(error):
            raise
        raise InputError(f"{name_of(source)}{',' if str(error).startswith('line ') else ':'} {error}") from None


@contextmanager
def opened(path: str | PathLike[str]) -> Iterator[tuple[IO[bytes], bytes, Callable[[float], None]]]:
    """A file's unpacked bytes, the first of them, and a check of an unpacked size against the limit."""
    try:
        with blaming(path), ExitStack() as stack:
            file: Any = stack.enter_context(Path(path).open("rb"))
            if not file.seekable():  # a pipe
                shutil.copyfileobj(file, file := stack.enter_context(tempfile.TemporaryFile()))
            limit = max(_UNPACKED_BYTES, _UNPACKED_TIMES * file.seek(0, 2))
            file.seek(0)
            file = gzip.GzipFile(fileobj=file, mode="rb") if file.peek(2)[:2] == b"\x1f\x8b" else file
            start = file.read(4096)
            file.seek(0)

            def require_size(size: float) -> None:
                if size > limit:
                    raise InputError(
                        f"It unpacks to more than the limit of {_UNPACKED_BYTES / 1e6:.0f} MB or {_UNPACKED_TIMES} "
                        "times its own size. If it really is that large, save it as plain CSV."
                    )

            yield file, start, require_size
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from error


def _survey(file: IO[bytes], require_size: Callable[[float], None]) -> tuple[bytes, int]:
    """Check a text against the limits before it is parsed. Gives its first lines beyond ASCII, and the longest line."""
    sample, size, line, longest = b"", 0, 0, 0
    while block := file.read(_BLOCK):
        first = re.search(rb"[\r\n]|$", block).start()  # type: ignore[union-attr]
        end = max(block.rfind(b"\n"), block.rfind(b"\r")) + 1
        size, longest = size + len(block), max(longest, line + first)
        line = len(block) - end if end else line + len(block)
        require_size(size)
        if longest > _LINE_BYTES:
            raise InputError(f"A line is longer than the limit of {_LINE_BYTES >> 20} MB. Save the table in long form.")
        if not sample and not block.isascii():
            sample = block + file.readline(_BLOCK)
    file.seek(0)
    return sample.ljust(-(-len(sample) // 4) * 4, b"\0"), longest


@contextmanager
def _decoding(path: Any, sample: bytes, form: FileFormat) -> Iterator[str]:
    """Give the encoding: that of a byte order mark, or else UTF-8, or else Windows-1252."""
    encoding = (
        form.encoding or UnicodeDammit(sample or b" ", user_encodings=["utf-8", "windows-1252"]).original_encoding
    )
    encoding = str(encoding)
    if not form.encoding and not encoding.startswith("utf"):
        word = re.findall(r"\w*[^\0-\x7f]+\w*", sample.decode(encoding, "replace"))[0]
        warn(
            f"{path} is not Unicode, and was read as {encoding.upper()}. If {word!r} is misspelt, name its --encoding."
        )
    try:
        yield encoding
    except LookupError:
        raise InputError(f"{encoding!r} is not a known encoding.") from None
    except (UnicodeError, ArrowInvalid) as error:
        if "straddl" in str(error):
            raise InputError("A quotation mark is misplaced or never closed.") from None
        if "Empty CSV" not in str(error):
            raise InputError(
                f"It is not text in {encoding.upper()}. Save it as UTF-8, or name its --encoding."
            ) from None


def decoded(path: Any, file: IO[bytes], require_size: Callable[[float], None], form: FileFormat) -> str:
    """A whole text."""
    with _decoding(path, _survey(file, require_size)[0], form) as encoding:
        return re.sub(r"\r\n?", "\n", file.read().decode(encoding).lstrip("\ufeff"))


def grids(source: Source, form: FileFormat, spaces: bool) -> Iterator[Grid]:
    """The parts of a table, or of a file, going by its content and not by its name. ``spaces`` may separate."""
    if not isinstance(source, str | PathLike):
        if not isinstance(frame := as_frame(source), pd.DataFrame | pd.Series):
            raise InputError(f"A path, or a pandas, polars or Arrow table, is needed, not {type(source).__name__}.")
        yield typed.frame_grid(frame, "in memory")
        return
    with opened(source) as (file, start, require_size):
        if start[:4] == b"\xd0\xcf\x11\xe0":
            raise InputError("It is an old or a protected Excel file. Save it as .xlsx or CSV.")
        if start[:4] not in (b"PAR1", b"PK\x03\x04"):
            sample, longest = _survey(file, require_size)
            with _decoding(source, sample, form) as encoding:
                yield from Text(file, encoding, 4 * (_BLOCK + longest), form.separator, spaces).grids()
            return
        if isinstance(file, gzip.GzipFile):
            while file.read(_BLOCK):
                require_size(file.tell())
        try:
            if start[:4] == b"PAR1":
                yield from typed.parquet_grids(file, require_size)
            else:
                yield typed.workbook_grid(file, form.sheet, require_size)
        except ImportError as error:
            raise InputError("Excel files need openpyxl: install cobayes with its [files] extra.") from error
        except (InputError, Warning):
            raise
        except Exception as error:  # each engine has errors of its own
            raise InputError(f"It is not a whole .xlsx or Parquet file ({error}). Unpack it if it is a zip.") from error
