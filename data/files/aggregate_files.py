"""Files of totals and of item features."""

import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from cobayes.data.aggregates import Aggregates, check_population
from cobayes.data.core import parsing
from cobayes.data.core.errors import InputError, listing
from cobayes.data.core.features import align_features, labels_column
from cobayes.data.core.frames import are_row_numbers, is_count, is_index, is_key, is_share
from cobayes.data.core.labels import as_index, locate
from cobayes.data.files.grid import FileFormat
from cobayes.data.files.record_files import read_records
from cobayes.data.files.sources import Source, blaming
from cobayes.data.files.tables import Table, as_label


def _is_figure(cell: Any) -> bool:
    return parsing.is_blank(cell) or bool(re.fullmatch(r"\W*\d[\W\d]*(e[+-]?\d+)?", str(cell), re.IGNORECASE))


def _is_label_in(table: Table, text: str, labels: set[str]) -> bool:
    """Whether another file has a text as a label, and not merely as the name of its column of labels."""
    first = table.top[table.first_row()]
    return bool(labels & set(first)) if text in first else text in table.grid.cells


def _header_or_first_row(table: Table) -> int:
    """A row of columns' names goes before what stands above it, such as "Population,100"."""

    def is_header(row: list[str]) -> bool:
        has_words = sum(map(bool, row)) > 1 and not any(map(parsing.is_number, row))
        return has_words and any(is_key(text) or is_count(text) for text in row)

    found = table.find_row(is_header) if table.form.header is not False else None
    return found if found is not None and table.first_row() < found < min(6, len(table.top) - 2) else table.first_row()


def _has_header(table: Table, start: int, others: Sequence[Table], population: float) -> bool:
    """A count's column can be named 0, as pandas leaves it, or by a year."""
    first, *below = table.rows_from(start)
    counted = [at for at in range(len(first)) if below and all(_is_figure(row[at]) for row in below)]
    label, count = first[0 if counted != [0] else -1], first[counted[-1] if counted else -1]
    if not _is_figure(count) or not first[0]:
        return True
    year = int(count) if re.fullmatch(r"(19|20)\d\d", count) else None
    labels = {row[0] for row in below}
    if (count not in ("0", "") and year is None) or label in labels:
        return False
    if any(_is_label_in(other, label, labels) for other in others):
        return False
    if is_key(label) or (year or 0) > population:
        return True
    if count == "0" or 2000 < (year or 0) < 2040:
        raise InputError(
            f"{table.name}: its first row, {listing(first)}, could be a header or a count. Say which with --header "
            "or --no-header, or give the file a header of words."
        )
    return False


def _counts_among(cells: pd.DataFrame, numeric: list[int]) -> list[int]:
    """The columns of numbers that are no ids and no shares, or those of them that are named as counts."""
    plain = [at for at in numeric if not is_key(cells.columns[at]) and not is_share(cells.columns[at])]
    plain = [at for at in plain if not any("%" in str(cell) for cell in cells.iloc[:, at])]
    return [at for at in plain if is_count(cells.columns[at])] or plain


def count_column(table: Table, free: list[int]) -> int:
    """The position of the counts, among these."""
    counted = free if len(free) == 1 else _counts_among(table.cells, free)
    return counted[0] if len(counted) == 1 else table.position("count")


def _by_kind(table: Table, names: Sequence[str]) -> list[int]:
    """The columns' positions: by name, or else the one column of numbers for the count, and the rest in order."""
    cells, found = table.cells, {name: table.position(name) for name in names if table.has(name)}
    free = [at for at in range(cells.shape[1]) if at not in found.values()]
    spare = len(free) - (len(names) - len(found))
    if spare > 0 and free[0] == 0 and (is_index(cells.columns[0]) or are_row_numbers(cells.iloc[:, 0])):
        free, spare = free[1:], spare - 1
    numeric = [at for at in free if all(map(_is_figure, cells.iloc[:, at])) and (cells.iloc[:, at] != "").any()]
    if names[-1] not in found and len(numeric) > 1 and len(counted := _counts_among(cells, numeric)) == 1:
        free.remove(found.setdefault(names[-1], counted[0]))
    elif names[-1] not in found and (len(numeric) == 1 or not spare):
        is_plain = len(numeric) == 1 and (spare > 0 or not any(map(_is_figure, cells.iloc[:, free[-1]])))
        free.remove(found.setdefault(names[-1], numeric[0] if is_plain else free[-1]))
    missing = [name for name in names if name not in found]
    free = [at for at in free if at not in numeric] if len(free) > len(missing) else free
    if len(free) != len(missing):
        free = [at for at in range(cells.shape[1]) if is_key(cells.columns[at]) and at not in found.values()]
    if names[-1] in missing or (missing and len(free) != len(missing)):
        raise InputError(f"{table.name} needs the columns {', '.join(names)}, but has {listing(cells.columns, 10)}.")
    return [(found | dict(zip(missing, free, strict=False)))[name] for name in names]


def read_counts(
    table: Table, names: Sequence[str], unit: str | None, population: float = math.inf, others: Sequence[Table] = ()
) -> pd.DataFrame:
    """These columns, the last of which is a count. Labels may be blank. ``others`` may hold the same labels."""
    start, named = table.find_header(names), True
    if start is None:
        start = _header_or_first_row(table)
        named = _has_header(table, start, others, population) if table.form.header is None else table.form.header
        if not named and (title := table.padded_title(start)) and not is_key(title):
            raise InputError(f"{table.name}: {title!r} has no count. Give it one or, if it is a title, delete it.")
    table.take_header(start, named=named)
    if len(names) == 2 and len(table.cells) == 1 and named and all(map(_is_figure, table.cells.iloc[0, 1:])):
        table.require_sound(with_header=True)
        table.notes.append("a column an item")
        row = table.cells.iloc[0, int(is_index(table.cells.columns[0]) or not _is_figure(table.cells.iloc[0, 0])) :]
        if len(row) > 1:
            column = pd.Series(row.to_numpy(), table.cells.index.repeat(len(row)))
            return pd.DataFrame({names[0]: row.index.astype(str), names[1]: table.counts(column, unit)})
    *keys, count = positions = _by_kind(table, names)
    table.ignore_others([*positions, *[0] * (not named and are_row_numbers(table.cells.iloc[:, 0]))])
    taken = table.cells.columns[positions]
    if named and not all(map(table.has, names)):
        message = f"columns {listing(taken)} taken as {', '.join(names)}"
        (table.notes.append if any(map(is_key, taken)) or not all(taken) else table.warn)(message)
    if unit is None and not any("%" in str(cell) for cell in table.column(count)):
        parsing.require_people(taken[-1])
    labels = {name: table.labels(table.column(at), blanks=True) for name, at in zip(names, keys, strict=False)}
    return pd.DataFrame(labels | {names[-1]: table.counts(table.column(count), unit)})


def _without_leftovers(table: Table, listed: pd.DataFrame) -> pd.DataFrame:
    """A pivot table's empty "(blank)" row, and a last row that is the sum and has no label."""
    counts = listed["count"].to_numpy(dtype=float)
    is_left = (listed["item"] == "(blank)").to_numpy() & np.isnan(counts)
    is_left[-1] |= pd.isna(listed["item"].iloc[-1]) and np.isclose(counts[-1], np.nansum(counts[:-1]))
    table.skip(int(is_left.sum()), "row(s) that name no item")
    return listed[~is_left]


def typed_features(table: Table, cells: pd.DataFrame) -> pd.DataFrame:
    """Columns of a table, numeric where every cell is a number or blank, and else categorical."""
    features = {}
    for at, (name, column) in enumerate(cells.items()):
        given = [str(cell) for cell in column if not parsing.is_blank(cell)]
        is_faulty = any(re.fullmatch(r"(?i)[+-]?inf(inity)?|#[A-Z/0]+[!?]", text) for text in given)
        # A column that is nearly all numbers has a typing error in it, which `numbers` names.
        if is_faulty or sum(map(parsing.is_number, given)) >= 0.75 * len(given):
            features[at] = table.numbers(column)
        elif all(text.casefold() in parsing.WORDS or parsing.to_number(text) in (0, 1) for text in given):
            features[at] = parsing.answers(column, table.place(column))
        else:
            if all(re.fullmatch(r"[^\w\s]?\s?-?[\d.,]*\d\s?\D{0,6}", text) for text in given):
                table.warn(f"column {name!r} is taken as categories. If it holds numbers, drop their units.")
            filled = column.mask(column.isin(["NA", "NaN", "nan"]), "")
            features[at] = table.labels(filled, blanks=True).to_numpy(dtype=object)
    if not features:
        raise InputError(f"{table.name} has no feature columns after its labels.")
    frame = pd.DataFrame(features).set_axis(cells.columns, axis=1)
    kinds = frame.select_dtypes("number").shape[1]
    table.report(f"{kinds} numeric and {frame.shape[1] - kinds} categorical feature(s) for {len(frame):,} rows")
    return frame


def _item_features(table: Table, items: pd.Index) -> pd.DataFrame:
    start = table.find_header(["item"])
    start = table.first_row() if start is None else start
    first, *below = table.rows_from(start)
    key = int(np.argmax([(locate(items, column) >= 0).sum() for column in zip(*below or [first], strict=True)]))
    # --header is for all the files, and an item is no header.
    table.take_header(start, named=bool(locate(items, [first[key]])[0] < 0) and table.form.header is not False)
    table.require_sound()
    key = labels_column(table.cells.map(as_label), items) or 0
    if key and not is_key(table.cells.columns[key]):
        table.warn(f"column {table.cells.columns[key]!r} is taken as the items. Call their column 'item' to be sure.")
    names = table.labels(table.column(key), blanks=True)
    is_item = locate(items, names.astype(object).fillna("")) >= 0
    others = [at != key and not is_index(name) for at, name in enumerate(table.cells.columns)]
    features = typed_features(table, table.cells.loc[is_item, others]).set_axis(as_index(names[is_item]))
    return pd.concat([features, pd.DataFrame(index=as_index(names[~is_item].dropna()))])


def read_aggregates(
    totals: Source,
    population: float,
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
) -> Aggregates:
    """Read an `Aggregates` from files or tables. How each was read is logged at level INFO, under ``"cobayes"``.

    Parameters
    ----------
    totals : path or table
        Columns ``item`` and ``count``.
    population : int
    records, validation : path or table, optional
        Wide, long (person, item), or one basket a line.
    features : path or table, optional
        A column of items, and their features.
    layout : {"wide", "long", "baskets"}, optional
        Of the records, where it cannot be told.
    weights : str, optional
        The records' column of survey weights.
    person, presence : str, optional
        In long records, the columns that name the person, and that say whether they have the item.
    unit, blanks, total_rows
        As for `Aggregates`.
    form : FileFormat, optional
    """
    check_population(population)
    if weights and records is None:
        raise InputError("--weights names a column of the records, but no records were given.")
    table, sources = Table(totals, form), {"records": records, "validation": validation, "features": features}
    others = {name: Table(each, form, spaces=name == "features") for name, each in sources.items() if each is not None}
    with blaming(totals):
        listed = read_counts(table, ["item", "count"], unit, population, list(others.values()))
        listed = _without_leftovers(table, listed)
        data = Aggregates(
            listed["count"].set_axis(table.without_blanks(listed["item"])), population, unit=unit, total_rows=total_rows
        )
    table.report(f"totals of {len(data.items):,} items, density {data.totals.mean() / population:.1%}")
    given: dict[str, Any] = {}
    for name, other in others.items():
        with blaming(sources[name]):
            if name == "features":
                given[name] = align_features(_item_features(other, data.items), data.items)
                continue
            frame, weighted, kind = read_records(
                other, data.items, layout, weights if name == "records" else None, person, presence
            )
            given[name], weighted = data._check_records(
                frame, weighted, name, blanks if kind == "wide" else "unknown", total_rows
            )
        given |= {"weights": weighted} if name == "records" else {}
        size, blank = given[name].size, int(given[name].isna().sum().sum())
        other.report(
            f"{kind} records of {len(given[name]):,} people x {len(data.items):,} items, density "
            f"{given[name].sum().sum() / max(1, size - blank):.1%}" + (f", {blank:,} blank(s)" if blank else "")
        )
    return data.replace(**given)
