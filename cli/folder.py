"""The output folder. Only files that cobayes wrote are replaced, and all of them together or none."""

import hashlib
import json
import shutil
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Self

import typer
from filelock import FileLock, Timeout

from cobayes.data import InputError
from cobayes.data.core.atomic import flush, keep_permissions

LIST = ".cobayes-files.json"
"""The name and the SHA-256 of each file that was written."""


def _digest(path: Path) -> str | None:
    if path.is_symlink() or not path.is_file():
        return None
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _listed(folder: Path) -> dict[str, str]:
    with suppress(OSError, ValueError, AttributeError):
        found = json.loads((folder / LIST).read_bytes()).items()
        return {name: digest for name, digest in found if not Path(name).anchor and ".." not in Path(name).parts}
    return {}


def _files(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def _move(name: str, source: Path, target: Path) -> None:
    (target / name).parent.mkdir(parents=True, exist_ok=True)
    (source / name).replace(target / name)


def _clear(work: Path) -> None:
    """Remove a run's working folder. If it stopped while swapping results, the earlier ones go back first."""
    folder, new, old = work.parent, work / "new", work / "old"
    if old.exists() and (new / LIST).exists():
        for name, digest in _listed(new).items():
            if not (new / name).exists() and _digest(folder / name) == digest:
                _move(name, folder, new)
        for name in _files(old):
            if not (folder / name).exists():
                _move(name, old, folder)
    shutil.rmtree(work, ignore_errors=True)


class ResultFolder:
    """Results are written into ``staging``, and are renamed into the folder when the block ends without an error.

    ``names`` are the files that are sure to be written, so that a clash shows before the work and not after it.
    """

    def __init__(self, path: str | Path, force: bool, names: Iterable[str], inputs: Iterable[str | Path] = ()) -> None:
        self.path, self.force, self._names = Path(path), force, list(names)
        self._inputs = [Path(each) for each in inputs if Path(each).is_file()]

    def _replaceable(self, names: Iterable[str]) -> list[str]:
        """The earlier results, once it is sure that nothing else stands where these are to be written."""
        own = [name for name, digest in _listed(self.path).items() if _digest(self.path / name) == digest]
        there = [name for name in {*own, *names} if (self.path / name).exists()]
        read = [name for name in there if any(map((self.path / name).samefile, self._inputs))]
        for name in names:
            if name in read or (name not in own and (name in there or (self.path / name).is_symlink())):
                why = "is an input of this command" if name in read else "was not written by cobayes, or was changed"
                raise InputError(f"{self.path / name} {why}, so it is not replaced. Move it, or choose another --out.")
        own = [name for name in own if name not in read]
        if own and not self.force:
            raise InputError(f"{self.path} already holds results ({own[0]}). Choose another --out, or pass --force.")
        return own

    def __enter__(self) -> Self:
        self._is_new = not self.path.exists()
        for work in self.path.glob(".unfinished-????????"):
            with suppress(Timeout):  # a run that is alive holds its lock
                FileLock(work / "lock", timeout=0).acquire().lock.release()
                _clear(work)
        self._replaceable(self._names)
        try:
            # Unlike a temporary folder, this passes the usual permissions on to its files.
            self._work = self.path / f".unfinished-{uuid.uuid4().hex[:8]}"
            self._work.mkdir(parents=True)
        except OSError as error:
            raise InputError(f"--out {self.path} is not a folder that can be written to: {error.strerror}.") from None
        self._lock, self.staging = FileLock(self._work / "lock"), self._work / "new"
        self._lock.acquire()
        self.staging.mkdir()
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None:
                self._publish()
        finally:
            self._lock.release()
            _clear(self._work)
            if self._is_new and not any(self.path.iterdir()):
                self.path.rmdir()

    def _publish(self) -> None:
        names, old = _files(self.staging), self._work / "old"
        earlier = self._replaceable(names)
        (self.staging / LIST).write_text(json.dumps({name: _digest(self.staging / name) for name in names}, indent=0))
        for name in [*names, LIST]:
            flush(self.staging / name)
            keep_permissions(self.path / name, self.staging / name)
        old.mkdir()
        # Until the new list is in place, `_clear` undoes these moves.
        moves = [(name, self.path, old) for name in earlier]
        moves += [(name, self.staging, self.path) for name in [*names, LIST]]
        for name, source, target in moves:
            try:
                _move(name, source, target)
            except OSError as error:
                raise OSError(
                    f"{self.path / name} could not be replaced ({error.strerror}), so all earlier results are kept. "
                    "Close any program that has it open, and run the command again."
                ) from error
        for folder in {(self.path / name).parent for name in earlier} - {self.path}:
            with suppress(OSError):
                folder.rmdir()
        typer.echo(f"Wrote to {self.path}: {', '.join(names)}")
