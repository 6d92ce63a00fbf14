"""Opening a file or a table, whatever its kind, within the limits on its size."""

import gzip
import shutil
import tempfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from os import PathLike
from pathlib import Path
from typing import IO, Any

import pandas as pd

from cobayes.data.core.errors import InputError
from cobayes.data.core.frames import as_frame
from cobayes.data.files import typed
from cobayes.data.files.grid import FileFormat, Grid
from cobayes.data.files.text import LINE_BYTES, text_grids

Source = Any
"""A path, or a pandas, polars or Arrow table."""

_BLOCK = 2**20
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
            start = file.read(64)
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


def survey(file: IO[bytes], require_size: Callable[[float], None]) -> bytes:
    """Check a text against the limits before any of it is parsed. Returns its first lines that go beyond ASCII."""
    sample, size, line = b"", 0, 0
    while block := file.read(_BLOCK):
        end = max(block.rfind(b"\n"), block.rfind(b"\r")) + 1
        size, line = size + len(block), len(block) - end if end else line + len(block)
        require_size(size)
        if line > LINE_BYTES:
            raise InputError(f"A line is longer than the limit of {LINE_BYTES >> 20} MB. Save the table in long form.")
        if b"\0" not in sample and sample.isascii() and not (sample and block.isascii()):
            sample = block if b"\0" in block else block + file.readline(_BLOCK)
    file.seek(0)
    return sample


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
            yield from text_grids(file, survey(file, require_size), form, spaces)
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
            raise InputError("Excel and Parquet need their engines: install cobayes with its [files] extra.") from error
        except (InputError, Warning):
            raise
        except Exception as error:  # each engine has errors of its own
            raise InputError(f"It is not a whole .xlsx or Parquet file ({error}). Unpack it if it is a zip.") from error
