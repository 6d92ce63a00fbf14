"""Files of margins, with their records, joint tables, impossible cells and features."""

import warnings
from collections.abc import Sequence
from typing import Any

import pandas as pd

from cobayes.data.core.errors import InputError, InputWarning, listing, with_near_matches
from cobayes.data.core.frames import is_index
from cobayes.data.core.labels import fold
from cobayes.data.core.totals import summary_rows
from cobayes.data.files.count_files import count_column, read_counts
from cobayes.data.files.feature_files import labelled_features, typed_features
from cobayes.data.files.grid import FileFormat
from cobayes.data.files.sources import Source, blaming
from cobayes.data.files.tables import Table
from cobayes.data.margins import Margins

_CELL = ["variable_a", "level_a", "variable_b", "level_b"]


def _by_variable(table: Table, data: Margins) -> pd.DataFrame:
    """The columns that a file has for some of the variables."""
    names = set(map(fold, data.variables))
    start = table.find_row(lambda row: len(names & set(map(fold, row))) > 1)
    table.take_header(table.first_row() if start is None else start)
    found = [name for name in data.variables if table.has(name)]
    if not found:
        raise InputError(
            f"{table.name} has no column {with_near_matches(data.variables, table.cells.columns)}. Its columns are "
            f"{listing(table.cells.columns, 10)}."
        )
    table.report(f"{len(table.cells):,} rows of {len(found)} variables")
    return pd.DataFrame({name: table.labels(table.column(name), blanks=True, alike=False) for name in found})


def _records(table: Table, data: Margins, weights: str | None) -> dict[str, Any]:
    frame = _by_variable(table, data)
    if data.by is not None and table.has(data.by):
        frame[data.by] = table.labels(table.column(data.by), blanks=True, alike=False)
    used = [table.position(name) for name in [*frame, *filter(None, [weights])]]
    others = table.cells.iloc[:, [at for at, name in enumerate(table.cells) if at not in used and not is_index(name)]]
    return {
        "records": pd.concat([frame, others], axis=1),
        "weights": table.numbers(table.column(weights)) if weights else None,
    }


def _joint(table: Table, data: Margins, unit: str | None) -> pd.DataFrame:
    frame = _by_variable(table, data)
    used = [table.position(name) for name in frame]
    others = [at for at, name in enumerate(table.cells) if at not in used and (at or not is_index(name))]
    count = count_column(table, others)
    table.ignore_others([*used, count])
    return frame.assign(count=table.counts(table.column(count), unit))[~summary_rows(frame, None)]


def _impossible(table: Table, data: Margins) -> pd.DataFrame:
    start = table.find_header(_CELL)
    if start is None:
        return _records(table, data, None)["records"]
    table.take_header(start)
    table.ignore_others(_CELL)
    table.report(f"{len(table.cells):,} impossible cells")
    return pd.DataFrame({name: table.labels(table.column(name)) for name in _CELL})


def _level_features(table: Table) -> pd.DataFrame:
    start = table.find_header(["variable", "level"])
    table.take_header(table.first_row() if start is None else start)
    table.require_sound()
    keys = {name: table.labels(table.column(name)).to_numpy() for name in ("variable", "level")}
    others = [fold(name) not in keys and not is_index(name) for name in table.cells.columns]
    return typed_features(table, table.cells.loc[:, others]).assign(**keys)


def read_margins(
    margins: Source,
    records: Source | None = None,
    *,
    joint: Source | Sequence[Source] | None = None,
    impossible: Source | None = None,
    features: Source | None = None,
    weights: str | None = None,
    form: FileFormat | None = None,
    **options: Any,
) -> Margins:
    """Read a `Margins` from files or tables with the columns that it describes.

    ``weights`` names a column of the records. Further options are those of `Margins`.
    """
    table, unit, by = Table(margins, form), options.get("unit"), options.get("by")
    if by and table.find_header([by]) is None:
        raise InputError(f"{table.name} has no column {with_near_matches([by], table.top[table.first_row()])}.")
    given: dict[str, Any] = {"joint": []}

    def check() -> Margins:
        """After each file, so that an error names the right one."""
        with warnings.catch_warnings(action="ignore", category=InputWarning):
            return Margins(counts, **given, **options)

    with blaming(margins):
        counts = read_counts(table, ["variable", "level", "count"], unit, labels=[by] if by else [])
        counts = counts[~summary_rows(counts[["variable", "level"]], options.get("total_rows"))]
        if counts["variable"].hasnans and counts["variable"].iloc[:1].notna().all():
            table.warn("a blank variable is taken as the one above it.")
            counts = counts.assign(variable=counts["variable"].ffill())
        counts = counts.assign(**{name: table.without_blanks(counts[name]) for name in counts.columns[:-1]})
        data = check()
    table.report(f"{sum(data.shape):,} levels of {len(data.variables)} variables, population {data.population:,.10g}")
    joints = joint if isinstance(joint, list | tuple) else [] if joint is None else [joint]
    readers = [
        *((each, lambda table: {"joint": [*given["joint"], _joint(table, data, unit)]}) for each in joints),
        (impossible, lambda table: {"impossible": _impossible(table, data)}),
        (
            features,
            lambda table: {"features": labelled_features(table, data.areas, by) if by else _level_features(table)},
        ),
        (records, lambda table: _records(table, data, weights)),
    ]
    for source, read in readers:
        if source is not None:
            with blaming(source):
                given |= read(Table(source, form))
                check()
    return Margins(counts, **given, **options)
