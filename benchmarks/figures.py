"""Runs the benchmarks and writes the manual's tables: python benchmarks/figures.py [module or module.part ...].

A table that follows a comment such as

    <!-- cooccurrence.panels (mean, worst): error .2f; coverage .0% -->

gets its rows from those parts: the index, and then these columns in these formats. The brackets choose rows by their
last label. A part's output is kept under build/figures until the code changes, so a run that was stopped resumes.
"""

import hashlib
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

import pandas as pd

ROOT = Path(__file__).resolve().parents[1]
TABLE = re.compile(
    r"^<!-- (?P<parts>[\w. ]+?)(?: \((?P<rows>.*?)\))?: (?P<columns>.*) -->\n(?P<head>\|.*\n\|.*\n)(?:\|.*\n)*", re.M
)
_CODE = ["analysis", "benchmarks", "cli", "data", "inference", "models", "tests/support"]


def outputs() -> Path:
    """The folder of the present code's."""
    files = sorted(path for name in _CODE for path in (ROOT / name).rglob("*.py"))
    return ROOT / "build" / "figures" / hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()[:12]


def output_of(part: str, folder: Path) -> pd.DataFrame:
    """Run in a process of its own, unless that has been done."""
    if not (path := folder / f"{part}.pickle").exists():
        module, name = part.split(".")
        command = [sys.executable, ROOT / "benchmarks" / f"{module}.py", name]
        subprocess.run(command, check=True, env=os.environ | {"COBAYES_FIGURES": str(folder)})
    return pd.read_pickle(path)


def _label(value: Any) -> str:
    return f"{value:,.10g}" if pd.api.types.is_number(value) else str(value)


def rewritten(found: re.Match[str], table: pd.DataFrame) -> str:
    """A marked table, with these rows under its own heading."""
    if found["rows"]:
        table = table[table.index.get_level_values(-1).isin(found["rows"].split(", "))]
    table = table.set_axis([", ".join(map(str, name)) if isinstance(name, tuple) else name for name in table], axis=1)
    formats = dict(each.rsplit(" ", 1) for each in found["columns"].split("; "))
    if found["head"].partition("\n")[0].count("|") != table.index.nlevels + len(formats) + 1:
        raise ValueError(f"The table of {found['parts']} needs a heading for each level of its index, and each column.")
    lines, before = [], ()
    for labels, row in table.iterrows():
        labels = labels if isinstance(labels, tuple) else (labels,)
        cells = ["" if labels[:at] == before[:at] else _label(each) for at, each in enumerate(labels, 1)]
        cells += ["" if pd.isna(row[name]) else format(row[name], spec) for name, spec in formats.items()]
        lines.append(f"| {' | '.join(cells)} |\n".replace("|  |", "| |"))
        before = labels
    return found.string[found.start() : found.end("head")] + "".join(lines)


def main(wanted: list[str]) -> None:
    pages = sorted((ROOT / "docs").rglob("*.md"))
    marked = [(page, found["parts"]) for page in pages for found in TABLE.finditer(page.read_text(encoding="utf-8"))]
    names = [{*parts.split(), *re.findall(r"(\w+)\.", parts)} for _, parts in marked]
    if unknown := set(wanted).difference(*names):
        raise SystemExit(f"No table is of {', '.join(unknown)}. There are: {', '.join(sorted(set().union(*names)))}")
    (folder := outputs()).mkdir(parents=True, exist_ok=True)
    for (page, parts), own in zip(marked, names, strict=True):
        if own & set(wanted or own):
            table = pd.concat([output_of(part, folder) for part in parts.split()])
            text = page.read_text(encoding="utf-8")
            text = TABLE.sub(lambda found: rewritten(found, table) if found["parts"] == parts else found[0], text)
            page.write_text(text, encoding="utf-8", newline="\n")


if __name__ == "__main__":
    main(sys.argv[1:])
