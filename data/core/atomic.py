"""Writing a file so that a kill or a full disk leaves the earlier one whole."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


def flush(path: Path) -> None:
    """Make sure that a file is on disk."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def keep_permissions(old: Path, new: Path) -> None:
    """Give a file the permissions of any that it is to replace."""
    with suppress(FileNotFoundError):
        shutil.copymode(old, new)


@contextmanager
def replacing(path: str | Path) -> Iterator[Path]:
    """Give a temporary path, which takes the place of ``path`` once the block has ended without an error."""
    target = Path(path).resolve()
    temporary = target.with_name(f".{target.name}.{uuid.uuid4().hex[:8]}.part")
    try:
        yield temporary
        flush(temporary)
        keep_permissions(target, temporary)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
