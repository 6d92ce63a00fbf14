"""The output folder: nothing in it changes until every new result has been written whole."""

import shutil
import tempfile
from pathlib import Path
from typing import Self

import typer

from cobayes.data import InputError
from cobayes.data.core.atomic import flush

_RESULTS = [
    "fit.nc",
    "pairs.csv",
    "lift.png",
    "pairs.png",
    "clusters.csv",
    "blocks.csv",
    "matrix.png",
    "blocks.png",
    "values.png",
    "tables.csv",
    "tables.png",
    "report.md",
    "cooccurrence/fit.nc",
    "coclustering/fit.nc",
]


class ResultFolder:
    """Results are written into ``staging``, and are renamed into the folder when the block ends without an error."""

    def __init__(self, path: str | Path, force: bool) -> None:
        self.path, self.force = Path(path), force

    def _held(self) -> list[Path]:
        held = [self.path / name for name in _RESULTS if (self.path / name).exists()]
        if held and not self.force:
            raise InputError(
                f"{self.path} already holds results ({held[0].name}). Choose another --out, or pass --force."
            )
        return held

    def __enter__(self) -> Self:
        self._held()
        self._is_new = not self.path.exists()
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self.staging = Path(tempfile.mkdtemp(prefix=".unfinished-", dir=self.path))
        except OSError as error:
            raise InputError(f"--out {self.path} is not a folder that can be written to: {error.strerror}.") from None
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            if kind is None:
                self._publish()
        finally:
            shutil.rmtree(self.staging, ignore_errors=True)
            if self._is_new and not any(self.path.iterdir()):
                self.path.rmdir()

    def _publish(self) -> None:
        names = sorted(path.relative_to(self.staging) for path in self.staging.rglob("*") if path.is_file())
        stale = [path for path in self._held() if path.parent == self.path and path.relative_to(self.path) not in names]
        for name in names:
            flush(self.staging / name)
            (self.path / name).parent.mkdir(exist_ok=True)
        for name in names:
            (self.staging / name).replace(self.path / name)
        for path in stale:  # another command's results would not belong to the new fit.nc
            path.unlink()
        typer.echo(f"Wrote to {self.path}: {', '.join(map(str, names))}")
