"""Recognising the results in a folder from version 0.1, which kept no list of what it wrote."""

import re
from contextlib import suppress
from pathlib import Path

_TABLES = {
    "pairs.csv": (b"item_a,item_b,both,both_low,", ["lift.png", "pairs.png"]),
    "tables.csv": (b"variable_a,level_a,variable_b,level_b,count,count_low,", ["tables.png"]),
    "clusters.csv": (b"axis,label,cluster,probability,", ["blocks.csv", "matrix.png", "blocks.png", "values.png"]),
}
_REPORT = re.compile(rb"# (Iwata and Marumo \(2020\)|Suzuki et al\. \(2012\)), rerun\s")
_TOGETHER_SECONDS = 3600


def _start(path: Path) -> bytes:
    with suppress(OSError), path.open("rb") as file:
        return file.read(400)
    return b""


def _is_fit(path: Path) -> bool:
    if _start(path).startswith(b"\x89HDF"):
        import h5netcdf

        with suppress(OSError), h5netcdf.File(path, "r") as file:
            return file.attrs.get("library") == "cobayes"
    return False


def _beside_fit(folder: Path) -> list[Path]:
    found = []
    for table, (header, others) in _TABLES.items():
        if _start(folder / table).startswith(header) and _is_fit(folder / "fit.nc"):
            marks = {name: b"Matplotlib" if name.endswith(".png") else b"_cluster," for name in others}
            marks["report.html"] = b'content="cobayes"'
            found += [
                folder / name
                for name in ["fit.nc", table, *(name for name in marks if marks[name] in _start(folder / name))]
            ]
    return found


def unlisted_results(folder: Path) -> list[str]:
    """The files that have both a result's name and its content, beside a saved fit or a paper's report."""
    found = [path for each in (".", "cooccurrence", "coclustering") for path in _beside_fit(folder / each)]
    if _REPORT.match(_start(report := folder / "report.md")):
        parts = [
            path
            for path in folder.iterdir()
            if re.fullmatch(r"(runs|(table|figure)\d([a-z]|_summary)?)\.(csv|png)", path.name)
        ]
        found += [
            report,
            *(path for path in parts if abs(path.stat().st_mtime - report.stat().st_mtime) < _TOGETHER_SECONDS),
        ]
    return list(dict.fromkeys(path.relative_to(folder).as_posix() for path in found if not path.is_symlink()))
