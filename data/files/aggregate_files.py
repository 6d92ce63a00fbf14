"""The files of an `Aggregates`: totals, segments' sizes, item features and known overlaps."""

import numbers
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from cobayes.data.aggregates import Aggregates
from cobayes.data.core import parsing
from cobayes.data.core.counts import overlaps
from cobayes.data.core.counts.published import DOUBTS, check_population, segment_sizes
from cobayes.data.core.errors import InputError
from cobayes.data.core.features import align_features
from cobayes.data.core.frames import is_index, is_key
from cobayes.data.core.labels import as_index, as_text, fold
from cobayes.data.core.totals import summary_rows
from cobayes.data.files import roles
from cobayes.data.files.count_files import read_counts
from cobayes.data.files.feature_files import labelled_features
from cobayes.data.files.grid import FileFormat
from cobayes.data.files.record_files import read_records
from cobayes.data.files.sources import Source, blaming
from cobayes.data.files.tables import Table

_COUNT_OF_BOTH = re.compile(r"(both|overlap|duplication|count|n|people|number)(\W.*)?")


def _without_leftovers(table: Table, listed: pd.DataFrame) -> pd.DataFrame:
    """A pivot table's empty "(blank)" row, and a last row that is the sum and has no label."""
    counts = np.array([parsing.rough_number(cell) for cell in listed.get("count", listed.get("low"))], dtype=float)
    is_left = (listed["item"] == "(blank)").to_numpy() & np.isnan(counts)
    is_left[-1] |= pd.isna(listed["item"].iloc[-1]) and np.isclose(counts[-1], np.nansum(counts[:-1]))
    table.skip(int(is_left.sum()), "row(s) that name no item")
    return listed[~is_left]


def _sizes(source: Source, form: FileFormat | None, segment: str | None, total_rows: bool | None) -> Any:
    with blaming(source):
        table = Table(source, form)
        key = segment if segment and table.find_header([segment]) is not None else "segment"
        listed = read_counts(table, [key, "count"], "count").rename(columns={key: "segment"})
        name = table.cells.columns[table.position(key)]
        name = name if table.is_named and not is_index(name) else None
        sizes = segment_sizes(
            listed["count"].set_axis(as_index(table.without_blanks(listed["segment"])).rename(name)),
            segment,
            total_rows,
        )
    table.report(f"the sizes of {len(listed):,} segments")
    return sizes


def _matrix(table: Table, population: Any, name: Any, unit: str | None) -> pd.DataFrame | None:
    """Totals with a column or a row for each segment, as a row for each. None if they are laid out otherwise."""
    start = table.find_header(list(map(as_text, population.index))) if isinstance(population, pd.Series) else None
    if start is not None:
        table.take_header(start)
        columns = [table.position(as_text(label)) for label in population.index]
        key = next((at for at, name in enumerate(table.cells) if at not in columns and is_key(name)), 0)
        table.ignore_others([key, *columns])
        counts = np.stack([table.counts(table.column(at), unit, True) for at in columns])
        return pd.DataFrame(counts, population.index, as_index(table.labels(key)))
    if name is None or (start := table.find_header([name])) is None:
        return None
    header, *rows = table.top.starting(start)
    if pd.Index([row[list(map(fold, header)).index(fold(name))] for row in rows]).has_duplicates:
        return None
    table.take_header(start)
    columns = [at for at, each in enumerate(table.cells) if at != table.position(name) and not is_index(each)]
    counts = np.stack([table.counts(table.column(at), unit, True) for at in columns], 1)
    return pd.DataFrame(counts, as_index(table.labels(name)), table.cells.columns[columns])


def _totals(table: Table, population: Any, segment: str | None, unit: str | None) -> tuple[pd.DataFrame, Any]:
    """The totals by item, and the population, which a column of them may give."""
    name = population.name if isinstance(population, pd.Series) else segment
    if (matrix := _matrix(table, population, name, unit)) is not None:
        sizes = [each for each in matrix if fold(each) == "population"]
        is_given = isinstance(population, pd.Series) or not sizes
        return matrix.drop(columns=sizes), population if is_given else matrix[sizes[0]]
    labels = list({fold(each): each for each in ("segment", name)}.values()) if name else []
    has_sizes = population is None or (segment and not isinstance(population, pd.Series))
    most = np.inf if population is None else np.sum(population)
    figures = [*DOUBTS, *["population"] * bool(has_sizes)]
    listed = _without_leftovers(
        table, read_counts(table, ["item", "count"], unit, most, labels=labels, figures=figures)
    )
    if keys := [each for each in labels if each in listed]:
        listed = listed[~summary_rows(listed[[*keys, "item"]], None)].copy()
    listed["item"] = table.without_blanks(listed["item"])
    if "population" in listed:
        segments = listed[keys[-1]].astype(object) if keys else pd.Series("", listed.index)
        sizes = listed.pop("population").astype(float).groupby(segments).agg(["min", "max"])
        if (sizes["min"] != sizes["max"]).any() or population not in (None, sizes["min"].sum()):
            raise InputError(
                f"{table.name}: its column 'population' must give one size for each segment, and these must add up "
                "to any --population."
            )
        population = sizes["min"] if segment else sizes["min"].iloc[0]
    if population is None:
        raise InputError("Say how many people there are, with --population or in a column 'population' of the totals.")
    return listed, population


def _known(table: Table, data: Aggregates, unit: str | None) -> pd.DataFrame:
    pair, count = overlaps.COLUMNS[:2], overlaps.COLUMNS[2]
    wanted = [*(roles.Role(name, known=roles.among(data.items)) for name in pair), roles.Role(count, is_figure=True)]
    roles.find_header(table, wanted, pair)
    keys = [name for name in (getattr(data.segments, "name", None), "segment") if name and table.has(name)][:1]
    roles.match(table, wanted, keys, ". Give each pair a row of its own")
    column = table.column(count)
    if table.is_named and not _COUNT_OF_BOTH.fullmatch(fold(column.name)):
        raise InputError(f"{table.name} needs a row for each pair, with the columns {', '.join(overlaps.COLUMNS)}.")
    table.ignore_others()
    if unit is None and not parsing.are_percent(column).any():
        parsing.require_people(column.name)
    found = {name: table.labels(name, alike=False) for name in pair}
    found |= {table.cells.columns[at]: table.cells.iloc[:, at] for at in table.others([])}
    if keys:
        found["segment"] = table.labels(keys[0], blanks=True)
    table.report(f"{len(table.cells):,} known overlaps")
    return pd.DataFrame(found).assign(both=table.counts(column, unit))


def read_costs(source: Source) -> pd.Series:
    """Each item's cost, from the columns ``item`` and ``cost``."""
    with blaming(source):
        listed = read_counts(table := Table(source, None), ["item", "cost"], "share")
        table.report(f"the costs of {len(listed):,} items")
        return listed["cost"].set_axis(table.without_blanks(listed["item"]))


def read_aggregates(
    totals: Source,
    population: float | pd.Series | Source | None,
    records: Source | None = None,
    features: Source | None = None,
    *,
    validation: Source | None = None,
    layout: str | None = None,
    weights: str | None = None,
    unit: str | None = None,
    form: FileFormat | None = None,
    person: str | None = None,
    presence: str | None = None,
    blanks: str | None = None,
    total_rows: bool | None = None,
    known: Source | None = None,
    outside: bool = False,
    segment: str | None = None,
) -> Aggregates:
    """Read an `Aggregates` from files or tables. How each was read is logged at level INFO, under ``"cobayes"``.

    Parameters
    ----------
    totals : path or table
        Columns ``item`` and ``count``, and those of `Aggregates` for uncertain totals and segments.
    population : int, pandas.Series, path or table
        A number, or each segment's size. None takes it from a column ``population`` of the totals.
    records, validation : path or table, optional
        Wide, long (person, item), or one basket a line.
    features : path or table, optional
        A column of items, and their features.
    known : path or table, optional
        Columns ``item_a``, ``item_b`` and ``both``.
    layout : {"wide", "long", "baskets"}, optional
        Of the records, where it cannot be told.
    weights : str, optional
        The records' column of survey weights.
    person, presence : str, optional
        In long records, the columns that name the person, and that say whether they have the item.
    unit, blanks, total_rows, outside, segment
        As for `Aggregates`.
    form : FileFormat, optional
    """
    if isinstance(population, numbers.Number):
        check_population(population)
    elif isinstance(population, pd.Series | Mapping):
        population = segment_sizes(population, segment, total_rows)
    elif population is not None:
        population = _sizes(population, form, segment, total_rows)
    if weights and records is None:
        raise InputError("--weights names a column of the records, but no records were given.")
    table, sources = Table(totals, form), {"records": records, "validation": validation, "features": features}
    others = {name: Table(each, form, spaces=name == "features") for name, each in sources.items() if each is not None}
    with blaming(totals):
        listed, population = _totals(table, population, segment, unit)
        data = Aggregates(listed, population, unit=unit, total_rows=total_rows, outside=outside, segment=segment)
    summary = f"totals of {len(data.items):,} items, density {data.totals.mean() / data.population:.1%}"
    table.report(summary + "".join(f", with {name}" for name in data.extras))
    for name, other in others.items():
        with blaming(sources[name]):
            if name == "features":
                data.features = align_features(labelled_features(other, data.items, "item"), data.items)
                continue
            columns = {
                "weights": weights if name == "records" else None,
                "segment": getattr(data.segments, "name", None),
            }
            frame, weighted, kind = read_records(other, data.items, layout, person=person, presence=presence, **columns)
            reading = blanks if kind == "wide" else "unknown", total_rows
            if name == "records":
                data._take_records(frame, weighted, *reading)
            else:
                data.validation = data._check_records(frame, None, name, *reading)[0]
        read = getattr(data, name)
        blank = int(read.isna().sum().sum())
        other.report(
            f"{kind} records of {len(read):,} people x {len(data.items):,} items, density "
            f"{read.sum().sum() / max(1, read.size - blank):.1%}" + (f", {blank:,} blank(s)" if blank else "")
        )
    if known is not None:
        with blaming(known):
            data._take_known(_known(Table(known, form), data, unit), unit)
    return data
