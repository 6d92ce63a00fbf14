"""Files that list labels, each with a count: finding their header and their columns."""

import math
import re
from collections.abc import Sequence
from typing import Any

import pandas as pd

from cobayes.data.core import parsing
from cobayes.data.core.errors import InputError, listing
from cobayes.data.core.frames import are_row_numbers, is_count, is_index, is_key, is_share
from cobayes.data.files.tables import Table


def _is_figure(cell: Any) -> bool:
    is_withheld = parsing.is_blank(cell) or cell == "*" or parsing.span_ends(cell) is not None
    return is_withheld or bool(re.fullmatch(r"\W*\d[\W\d]*(e[+-]?\d+)?", str(cell), re.IGNORECASE))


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


def _by_kind(table: Table, names: Sequence[str], hint: str) -> list[int]:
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
        raise InputError(
            f"{table.name} needs the columns {', '.join(names)}, but has {listing(cells.columns, 10)}{hint}."
        )
    return [(found | dict(zip(missing, free, strict=False)))[name] for name in names]


def read_counts(
    table: Table,
    names: Sequence[str],
    unit: str | None,
    population: float = math.inf,
    others: Sequence[Table] = (),
    *,
    labels: Sequence[str] = (),
    figures: Sequence[str] = (),
    ranges: bool = False,
) -> pd.DataFrame:
    """These columns, the last of which is a count. Labels may be blank. ``others`` may hold the same labels.

    Further ``labels`` and ``figures`` are read where the file has a column of that name. With figures or ``ranges``,
    a count may be a range. It may be left out beside ``low`` and ``high``.
    """
    start, named = table.find_header(names), True
    if start is None:
        start = _header_or_first_row(table)
        named = _has_header(table, start, others, population) if table.form.header is None else table.form.header
        if not named and (title := table.padded_title(start)) and not is_key(title):
            raise InputError(f"{table.name}: {title!r} has no count. Give it one or, if it is a title, delete it.")
    table.take_header(start, named=named)
    further, ranges = [name for name in (*labels, *figures) if named and table.has(name)], ranges or bool(figures)
    if (
        not further
        and len(names) == 2
        and len(table.cells) == 1
        and named
        and all(map(_is_figure, table.cells.iloc[0, 1:]))
    ):
        table.require_sound(with_header=True)
        table.notes.append("a column an item")
        row = table.cells.iloc[0, int(is_index(table.cells.columns[0]) or not _is_figure(table.cells.iloc[0, 0])) :]
        if len(row) > 1:
            column = pd.Series(row.to_numpy(), table.cells.index.repeat(len(row)))
            return pd.DataFrame({names[0]: row.index.astype(str), names[1]: table.counts(column, unit, ranges)})
    is_bare = {"low", "high"} <= set(further) and sum(not is_index(name) for name in table.cells) < len(names) + len(
        further
    )
    names = [*names[:-1], *further, *([] if is_bare else names[-1:])]
    hint = f"; it may also have {', '.join(figures)}" if figures else ". Give each count a row of its own"
    positions = _by_kind(table, names, hint)
    table.ignore_others([*positions, *[0] * (not named and are_row_numbers(table.cells.iloc[:, 0]))])
    taken = table.cells.columns[positions]
    if named and not all(map(table.has, names)):
        message = f"columns {listing(taken)} taken as {', '.join(names)}"
        (table.notes.append if any(map(is_key, taken)) or not all(taken) else table.warn)(message)
    if unit is None and not any("%" in str(cell) for cell in table.column(positions[-1])):
        parsing.require_people(taken[-1])

    def read(name: str, column: pd.Series) -> Any:
        if name == "se":  # no count of people, so it need not be whole
            return table.counts(column, "share")
        is_figure = name in (names[-1], *figures)
        return (
            table.counts(column, unit, ranges and name == names[-1]) if is_figure else table.labels(column, blanks=True)
        )

    return pd.DataFrame({name: read(name, table.column(at)) for name, at in zip(names, positions, strict=True)})
