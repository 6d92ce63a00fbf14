"""Files of margins, with their records, joint tables, impossible cells and features."""

import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from cobayes.data.core import parsing
from cobayes.data.core.errors import InputError, listing, with_near_matches
from cobayes.data.files.aggregate_files import count_table, read_features
from cobayes.data.files.sheets import FileFormat
from cobayes.data.files.tables import Table, blaming, fold
from cobayes.data.margins import Margins

_CELL = ["variable_a", "level_a", "variable_b", "level_b"]


def _by_variable(
    path: str | Path, data: Margins, form: FileFormat | None, extra: Sequence[str]
) -> tuple[Table, pd.DataFrame]:
    """A file with a column for each of some variables. A blank, or NA unless that is a level, is not known."""
    table, names = Table(path, form), set(map(fold, data.variables))
    start = table.find_row(
        lambda row: len(names & set(map(fold, row))) >= min(2, sum(map(bool, row))) and sum(map(bool, row)) > 1
    )
    table.take_header(table.first_full_row() if start is None else start)
    found = [name for name in data.variables if table.has(name)]
    others = table.ignore_others([*found, *extra])
    if not found or (others and len(found) < len(names) and not set(extra) & {"count"}):
        missing = [name for name in data.variables if name not in found]
        raise InputError(
            f"{path} has no column {with_near_matches(missing, others)}. Its columns are "
            f"{listing(table.cells.columns, 10)}."
        )
    columns = {name: table.column(name).astype(object) for name in found}
    blank = {
        name: column.str.casefold().isin(parsing.BLANKS) & ~column.isin(data.levels[name])
        for name, column in columns.items()
    }
    table.report(
        f"{len(table.cells):,} rows of {len(found)} variables, {sum(int(each.sum()) for each in blank.values()):,} "
        "blank(s)"
    )
    return table, pd.DataFrame({name: column.mask(blank[name]) for name, column in columns.items()})


def _impossible(path: str | Path, data: Margins, form: FileFormat | None) -> pd.DataFrame:
    table = Table(path, form)
    start = table.find_header(_CELL)
    if start is None:
        return _by_variable(path, data, form, [])[1]
    table.take_header(start)
    table.report(f"{len(table.cells):,} impossible cells")
    return pd.DataFrame({name: table.labels(table.column(name)) for name in _CELL})


def _level_features(path: str | Path, form: FileFormat | None) -> pd.DataFrame:
    table = Table(path, form)
    table.take_header(table.find_header(["variable", "level"]) or table.first_full_row())
    keys = {name: table.labels(table.column(name)) for name in ("variable", "level")}
    table.cells = table.cells.loc[:, [fold(name) not in keys for name in table.cells.columns]]
    return read_features(table, 0).assign(**{name: column.to_numpy() for name, column in keys.items()})


def read_margins(
    margins: str | Path,
    records: str | Path | None = None,
    *,
    joint: Sequence[str | Path] | None = None,
    impossible: str | Path | None = None,
    features: str | Path | None = None,
    weights: str | None = None,
    form: FileFormat | None = None,
    **options: Any,
) -> Margins:
    """Read a `Margins` from files with the columns that it describes. ``weights`` names a column of the records."""
    table = count_table(margins, ["variable", "level", "count"], form)
    counts = pd.DataFrame({name: table.labels(table.column(name)) for name in ("variable", "level")})
    counts["count"] = table.counts(table.column("count"), options.get("unit")).to_numpy()
    with blaming(margins):
        data = Margins(counts, **options)
    table.report(f"{len(counts):,} levels of {len(data.variables)} variables, population {data.population:,.10g}")
    given: dict[str, Any] = {"joint": []}

    def check(path: str | Path) -> Margins:
        with blaming(path), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The margins were rescaled")
            return Margins(counts, **given, **options)

    for path in joint or []:
        table, frame = _by_variable(path, data, form, ["count"])
        given["joint"].append(frame.assign(count=table.counts(table.column("count"), options.get("unit")).to_numpy()))
        data = check(path)
    if impossible is not None:
        given["impossible"] = _impossible(impossible, data, form)
        data = check(impossible)
    if features is not None:
        given["features"] = _level_features(features, form)
        data = check(features)
    if records is not None:
        table, given["records"] = _by_variable(records, data, form, [weights] if weights else [])
        given["weights"] = table.numbers(table.column(weights)) if weights else None
        data = check(records)
    return data
