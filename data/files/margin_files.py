"""Files of margins, with their records, joint tables, impossible cells and features."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from cobayes.data.core import parsing
from cobayes.data.core.areas import zone_tables
from cobayes.data.core.areas.area_names import area_names, without_subtotals
from cobayes.data.core.areas.wide_areas import as_long, levels_by_column
from cobayes.data.core.errors import InputError, InputWarning, listing, with_near_matches
from cobayes.data.core.frames import is_count, is_index, is_key
from cobayes.data.core.labels import as_list, fold
from cobayes.data.core.totals import summary_rows
from cobayes.data.files import roles
from cobayes.data.files.count_files import read_counts
from cobayes.data.files.feature_files import labelled_features, typed_features
from cobayes.data.files.grid import FileFormat
from cobayes.data.files.sources import Source, blaming
from cobayes.data.files.tables import Table
from cobayes.data.margins import Margins

_CELL = ["variable_a", "level_a", "variable_b", "level_b"]


def _by_variable(table: Table, data: Margins, others: Sequence[Any] = ()) -> pd.DataFrame:
    """The columns that a file has for some of the variables."""
    names = set(map(fold, [*data.variables, *others]))
    table.take_header(next((at for at, row in enumerate(table.top.rows) if len(names & set(map(fold, row))) > 1), None))
    found = [name for name in data.variables if table.has(name)]
    if not found:
        raise InputError(
            f"{table.name} has no column {with_near_matches(data.variables, table.cells.columns)}. Its columns are "
            f"{listing(table.cells.columns, 10)}."
        )
    table.report(f"{len(table.cells):,} rows of {len(found)} variables")
    return pd.DataFrame({name: table.labels(name, blanks=True, alike=name in data.outcomes) for name in found})


def _records(table: Table, data: Margins, weights: str | None) -> dict[str, Any]:
    frame = _by_variable(table, data)
    for name in filter(table.has, area_names(data)):
        frame[name] = table.labels(name, blanks=True, alike=False)
    others = table.cells.iloc[:, table.others([*frame, *as_list(weights)])]
    return {
        "records": pd.concat([frame, others], axis=1),
        "weights": table.numbers(table.column(weights)) if weights else None,
    }


def _joint(table: Table, data: Margins, unit: str | None) -> pd.DataFrame:
    zones = [] if data.by is None else zone_tables.zone_columns(data)
    frame = _by_variable(table, data, [*zones, "count"] * bool(zones))
    frame = frame.assign(**{name: table.labels(name, alike=False) for name in filter(table.has, zones)})
    roles.match(table, [roles.Role("count", is_figure=True)], list(frame))
    table.ignore_others()
    counts = table.counts(table.column("count"), unit, ranges=bool(zones))
    return frame.assign(count=counts)[~summary_rows(frame, None)]


def _impossible(table: Table, data: Margins) -> pd.DataFrame:
    start = table.find_header(_CELL)
    if start is None:
        return _records(table, data, None)["records"]
    table.take_header(start)
    table.ignore_others(_CELL)
    table.report(f"{len(table.cells):,} impossible cells")
    return pd.DataFrame({name: table.labels(name) for name in _CELL})


def _features(table: Table, data: Margins) -> pd.DataFrame:
    """Of the areas, or else of the levels."""
    names = area_names(data) or ["variable", "level"]
    if len(names) == 1:
        return labelled_features(table, data.areas, data.by)
    keys = _take_columns(table, names).apply(table.without_blanks)
    return pd.concat([keys, typed_features(table, names)], axis=1).reset_index(drop=True)


def _take_columns(table: Table, labels: Sequence[Any], others: Sequence[Any] = ()) -> pd.DataFrame:
    """Start the table at the header that has all these names, and read the columns of labels, which may be blank."""
    start = table.find_header([*labels, *others])
    start = table.find_header(labels[:1]) if start is None else start
    table.take_header(start)
    return pd.DataFrame({name: table.labels(str(name), blanks=True) for name in labels})


def _variables_above(table: Table, by: list[Any]) -> dict[str, dict[str, str]] | None:
    """Each variable's columns, if a row of variables stands over one of levels. The two become one header."""
    top = table.top
    start = next((at for at, row in enumerate(top.rows) if len(row) >= top.width and any(row[1:])), 0)
    rows = [row + [""] * (top.width - len(row)) for row in top.rows[start : start + 3]]
    if not by or len(rows) < 3 or {"variable", "level"} & set(map(fold, rows[0][len(by) :])):
        return None
    rows = rows if not any(rows[2][len(by) + 1 :]) else rows[:2]  # pandas gives the index's names a third row
    keys = {at: name for name in by for row in rows for at, text in enumerate(row) if fold(text) == fold(name)}
    if len(keys) < len(by) or any(
        rows[1][at] and fold(rows[1][at]) != fold(name) for at, name in keys.items() if at and len(rows) < 3
    ):
        return None
    variables, names = dict[str, dict[str, str]](), []
    above = pd.Series(rows[0]).mask(lambda texts: texts == "").ffill()  # a merged cell names the first of its columns
    for at, (variable, level) in enumerate(zip(above, rows[1], strict=True)):
        names.append(keys.get(at, f"{variable}: {level}" if level and at else rows[0][at]))
        if level and at and at not in keys:
            variables.setdefault(variable, {})[names[-1]] = level
    if len(variables) < 2 or min(map(len, variables.values())) < 2:
        return None
    top.rows[start : start + len(rows)], top.lines[start : start + len(rows) - 1] = [names], []
    return variables


def _wide_counts(table: Table, variables: Any, options: dict[str, Any]) -> pd.DataFrame:
    """From a row an area. If ``population`` names a column, the ``options`` get its figures."""
    by, columns, unit = as_list(options.get("by")), list(levels_by_column(variables)), options.get("unit")
    if not by:
        raise InputError("A file with a row an area needs by= (--by), the column that names the areas.")
    sizes = [options["population"]] if isinstance(options.get("population"), str) else []
    frame = _take_columns(table, by, [*columns, *sizes])
    frame = without_subtotals(frame, by, options.get("total_rows")).apply(table.without_blanks)
    for name in columns:
        frame[name] = table.counts(table.column(str(name)).loc[frame.index], unit, ranges=True)
    for name in sizes:
        people = table.counts(table.column(name).loc[frame.index], "count")
        options["population"] = frame.assign(**{name: people}).set_index(by)[name]
    table.ignore_others([str(name) for name in (*by, *columns, *sizes)])
    return as_long(frame, by, variables)


def _long_counts(table: Table, options: dict[str, Any]) -> pd.DataFrame:
    by = as_list(options.get("by"))
    for name in (name for name in by if table.find_header([name]) is None):
        raise InputError(f"{table.name} has no column {with_near_matches([name], table.top.rows[table.top.first()])}.")
    if isinstance(options.get("population"), str):
        raise InputError(f"population={options['population']!r} is no number. It can name a column of a wide file.")
    if by and table.find_header(["variable"]) is None and table.top.width > len(by) + 3:
        raise InputError(
            f"{table.name} has no columns variable, level and count. If it has a row an area and a column a level, "
            "say which columns each variable has: --variable race=white,black --variable vote=a,b (variables=)."
        )
    counts = read_counts(table, ["variable", "level", "count"], options.get("unit"), labels=by, ranges=bool(by))
    level, count = (table.cells.columns[table.position(name)] for name in ("level", "count"))
    if table.is_named and not (is_key(level) or is_count(count)) and all(map(parsing.is_figure, table.column("level"))):
        raise InputError(
            f"{table.name} has numbers in both {level!r} and {count!r}. If both are counts, give each count a row, "
            "with the columns variable, level and count. If the first holds levels, call it level."
        )
    counts = counts[~summary_rows(counts[["variable", "level"]], options.get("total_rows"))]
    is_coarse = zone_tables.is_coarse(counts, by) if by else np.zeros(len(counts), dtype=bool)
    coarse, counts = counts[is_coarse], without_subtotals(counts[~is_coarse], by, options.get("total_rows"))
    if counts["variable"].hasnans and counts["variable"].iloc[:1].notna().all():
        table.warn("a blank variable is taken as the one above it.")
        counts = counts.assign(variable=counts["variable"].ffill())
    counts = counts.assign(**{name: table.without_blanks(counts[name]) for name in counts.columns[:-1]})
    return pd.concat([counts, coarse]) if len(coarse) else counts


def read_districts(source: Source, data: Margins) -> pd.DataFrame:
    """A table of the areas, or of a part of their names, and their districts."""
    table = Table(source, None)
    starts = [table.find_header([name]) for name in area_names(data)]
    table.take_header(next((start for start in starts if start is not None), None))
    keys = {table.position(name): name for name in (*area_names(data), "district") if table.has(name)}
    if not set(keys.values()) & set(area_names(data)):
        raise InputError(f"{table.name} has no column {with_near_matches(area_names(data), table.cells.columns)}.")
    names = {at: name for at, name in enumerate(table.cells.columns) if not is_index(name)} | keys
    return pd.DataFrame({name: table.labels(at, blanks=True) for at, name in names.items()})


def read_margins(
    margins: Source,
    records: Source | None = None,
    *,
    joint: Source | Sequence[Source] | None = None,
    impossible: Source | None = None,
    features: Source | None = None,
    weights: str | None = None,
    variables: Mapping[Any, Any] | None = None,
    form: FileFormat | None = None,
    **options: Any,
) -> Margins:
    """Read a `Margins` from files or tables with the columns that it describes.

    ``weights`` names a column of the records. With ``variables``, the margins have a row an area, as for
    `Margins.from_wide`. Further options are those of `Margins`.
    """
    table, unit = Table(margins, form), options.get("unit")
    given: dict[str, Any] = {"joint": []}
    if records is not None and (outcomes := as_list(options.get("outcomes"))):  # until the records are read
        given["records"] = pd.DataFrame(dict.fromkeys(outcomes, range(2)))

    def check() -> Margins:
        """After each file, so that an error names the right one."""
        with warnings.catch_warnings(action="ignore", category=InputWarning):
            return Margins(counts, **given, **options)

    with blaming(margins):
        variables = variables or _variables_above(table, as_list(options.get("by")))
        counts = _long_counts(table, options) if variables is None else _wide_counts(table, variables, options)
        data = check()
    table.report(f"{sum(data.shape):,} levels of {len(data.variables)} variables, population {data.population:,.10g}")
    joints = joint if isinstance(joint, list | tuple) else [] if joint is None else [joint]
    of_records = (records, lambda table: _records(table, data, weights))
    readers = [
        (features, lambda table: {"features": _features(table, data)}),
        *((each, lambda table: {"joint": [*given["joint"], _joint(table, data, unit)]}) for each in joints),
        (impossible, lambda table: {"impossible": _impossible(table, data)}),
    ]
    for source, read in [of_records, *readers] if "records" in given else [*readers, of_records]:
        if source is not None:
            with blaming(source):
                given |= read(Table(source, form))
                data = check()
    return Margins(counts, **given, **options)
