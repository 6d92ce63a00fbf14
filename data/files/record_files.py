"""Files of individual records: wide, long, or one basket a line."""

import difflib
import re
from typing import Any

import numpy as np
import pandas as pd

from cobayes.data.core import parsing
from cobayes.data.core.counts.records import is_weight
from cobayes.data.core.errors import InputError, listing, require_choice, require_memory, with_near_matches
from cobayes.data.core.frames import are_row_numbers, is_index, is_person
from cobayes.data.core.labels import as_text, as_whole, fold, locate
from cobayes.data.core.totals import are_totals, summary_rows
from cobayes.data.files import roles
from cobayes.data.files.tables import Table
from cobayes.data.files.trimming import FOOTNOTE
from cobayes.data.files.writing import as_label

EMPTY_BASKET = "-"
Records = tuple[pd.DataFrame, np.ndarray | None]


class _Items:
    """Finds the items that a cell names: one, or several with a comma, a semicolon or a bar between them."""

    def __init__(self, labels: pd.Index) -> None:
        self.labels, texts = labels, list(enumerate(map(as_text, labels)))
        self._places = {as_whole(text): at for at, text in texts} | {text: at for at, text in texts}

    def find(self, text: str) -> int | None:
        return self._places.get(text := as_text(text.strip()), self._places.get(as_whole(text)))

    def named_in(self, text: str) -> list[int] | None:
        if (at := self.find(text)) is not None:
            return [at]
        if text == EMPTY_BASKET or parsing.is_blank(text) or text in ("[]", "{}"):
            return []
        found, part = [], ""
        for piece in re.split(r"(?<=[,;|])", re.sub(r"^[\[{](.*)[\]}]$", r"\1", text) + ","):
            part += piece  # an item's own name may hold a comma
            names = (self.find(each) for each in (part[:-1], part[:-1].strip().strip("'\"")))
            if (at := next((each for each in names if each is not None), None)) is not None:
                found.append(at)
            part = part if at is None and part[:-1].strip() else ""
        return None if part or not found else found

    def share(self, cells: Any) -> float:
        """Of the cells that are filled, those that name items."""
        named = [self.named_in(as_label(cell)) for cell in cells]
        return sum(map(bool, named)) / max(1, sum(each != [] for each in named))


def _wide_header(table: Table, items: _Items) -> int | None:
    """The first row of item names that has answers under it."""
    folded = set(map(fold, items.labels))
    for at, row in enumerate(table.top.rows[:-1][:40]):
        if len(set(map(fold, row)) & folded) < 2 and sum(items.find(text) is not None for text in set(row)) < 2:
            continue
        header, *below = table.top.starting(at)
        named = [column for column, text in enumerate(header) if fold(text) in folded or items.find(text) is not None]
        cells = [(other[column], header[column]) for other in below for column in named if other[column]]
        answered = [
            parsing.is_answer(text) or (parsing.is_number(text) and items.find(text) is None) for text, _ in cells
        ]
        has_gaps = any(not other[named[0]] and any(other[column] for column in named) for other in below)
        # Where cells name their own item, the header names every such column, and has no id under another header.
        is_whole = not any(
            items.share([other[column] for other in below]) for column in {*range(len(header))} - {*named}
        )
        has_gaps &= is_whole and (at <= table.top.first() or not header[0])
        if cells and (np.mean(answered) > 0.9 or (has_gaps and all(text == name for text, name in cells))):
            return at
    return None


def _is_numbered(names: list[str]) -> bool:
    """Whether a header is like item1, item2 or 0, 1."""
    return len({re.sub(r"\d+$", "", name) for name in names if name}) == 1 and all(
        name[-1:].isdigit() for name in names if name
    )


def _layout(table: Table, items: _Items, has_columns: bool) -> str:
    if _wide_header(table, items) is not None:
        return "wide"
    start = table.top.first()
    rows = table.top.starting(start)
    first = rows[0]
    if not any(items.share(row) for row in table.top.rows):
        raise InputError(
            f"{table.name} names none of the items of the totals ({listing(items.labels, 3)}); it begins with "
            f"{with_near_matches(filter(None, first), items.labels, 3)}. Records need the totals' labels."
        )
    if len(table.top.rows) == 1 and sum(items.find(text) is not None for text in first) == len(items.labels):
        raise InputError(f"{table.name} has a header but no rows. If it is one basket, pass --records-layout baskets.")
    cells = [text for row in rows[1:] for text in row[1:]]
    if (
        len(first) > 3
        and all(items.share(row[:1]) for row in rows[1:])
        and all(map(parsing.is_answer, cells or ["?!"]))
    ):
        raise InputError(f"{table.name} has a row an item. Transpose it: wide records have a row a person.")
    has_header = not items.share(first) or (_is_numbered(first) and first[:2] == ["0", "1"])
    columns = [column[has_header:] for column in zip(*rows, strict=True) if not (has_header and is_index(column[0]))]
    shares = np.array([items.share(column) for column in columns])
    widths = [len(row) for row in table.top.rows[start + 1 :] if len(row) > 1 or items.share(row)]
    if len(set(widths)) > 1 or len(columns) < 2 or (has_header and _is_numbered(first)):
        return "baskets"
    if has_columns or (shares > 0.5).sum() == 1 or (has_header and "item" in map(fold, first)):
        return "long"
    are_numbers = all(parsing.is_number(text) for column in columns[:2] for text in column if text)
    if has_header and are_numbers:
        return "long"
    if len(columns) == 2 and all(map(all, columns)) and (are_numbers or shares.min() < 1):
        raise InputError(
            f"{table.name} could be (person, item) rows or baskets of two. Say which with --records-layout."
        )
    return "baskets"


def _wide(table: Table, items: _Items, weights: str | None, segment: str | None) -> Records:
    found = _wide_header(table, items)
    table.take_header(found, keep_blank_rows=True)
    by_fold = pd.Series(items.labels, index=map(fold, items.labels))
    by_fold = by_fold[~by_fold.index.duplicated(keep=False)]
    names = [name if items.find(name) is not None else by_fold.get(fold(name), name) for name in table.cells.columns]
    table.require_sound(locate(items.labels, names) >= 0, with_header=True)
    if segment:
        table.cells.iloc[:, table.position(segment)] = table.column(segment).map(as_label)
    kept = np.arange(len(names)) != (table.position(weights) if weights else -1)
    return table.cells.set_axis(names, axis=1).loc[:, kept], table.numbers(table.column(weights)) if weights else None


def _person_column(table: Table, free: list[int], item: int) -> int:
    names = table.cells.columns
    free = [at for at in free if not is_index(names[at])] or free
    likely = [at for at in free if is_person(names[at]) and not are_row_numbers(table.cells.iloc[:, at])] or free
    groups = {at: pd.factorize(table.cells.iloc[:, at])[0] for at in likely}
    # A column that follows from the first, as a receipt's weekday does, or that comes after the item, is no rival.
    rivals = [
        at
        for at in likely[1:]
        if (is_person(names[at]) and not np.array_equal(groups[at], groups[likely[0]]))
        or ((at < item or likely[0] > item) and pd.Series(groups[at]).groupby(groups[likely[0]]).nunique().max() > 1)
        or (at < item and groups[at].max() < groups[likely[0]].max() == len(table.cells) - 1)
    ]
    if rivals or not likely:
        found = listing(names[likely[:1] + rivals]) or "none"
        raise InputError(
            f"{table.name}: long records need one column for the person, and {found} could be it. Pass --person."
        )
    return likely[0]


def _long(
    table: Table,
    items: _Items,
    weights: str | None,
    segment: str | None,
    person: str | None,
    presence: str | None,
    is_declared: bool,
) -> Records:
    columns = [name for name in (weights, segment, person, presence) if name]
    wanted = [roles.Role("item", known=items.share)]
    roles.find_header(table, wanted, columns)
    table.roles |= (declared := {name: table.position(name) for name in columns})
    roles.match(table, wanted, columns)
    item_at = table.position("item")
    free = [at for at in range(table.cells.shape[1]) if at not in table.roles.values()]
    has_lists = any(len(items.named_in(as_label(cell)) or []) > 1 for cell in set(table.cells.iloc[:, item_at]))
    ids = [at for at in free if is_person(table.cells.columns[at])]
    if has_lists and not person and ids and table.cells.iloc[:, ids[0]].is_unique:
        person_at, names = ids[0], table.labels(ids[0], blanks=True)
    elif has_lists and not person and not ids:
        person_at, names = None, table.cells.index.to_series()  # a row is a person, whatever its timestamp or age
    else:
        person_at = declared[person] if person else _person_column(table, free, item_at)
        names = table.labels(person_at, blanks=True)
    pairs = pd.concat([names, table.labels(item_at, blanks=True, alike=False)], axis=1)
    table.cells = table.cells[kept := ~summary_rows(pairs, None, rolled_up=False)]
    pairs, others = pairs[kept], [at for at in free if at != person_at]
    option = None if is_declared else "--records-layout"
    flag_at = declared[presence] if presence else roles.presence_column(table, others, pairs, option)
    if heavy := [name for name in table.cells.columns[others] if is_weight(name) and not (weights or is_declared)]:
        raise InputError(
            f"{table.name}: column {heavy[0]!r} could hold survey weights (name it with --weights), or be of no use "
            "(pass --records-layout long)."
        )
    used = [item_at, person_at, flag_at, *declared.values(), 0 if person_at is None else None]
    table.ignore_others([at for at in used if at is not None])
    who, people = pd.factorize(table.without_blanks(pairs.iloc[:, 0]).astype(str))
    flags = 1.0 if flag_at is None else parsing.answers(table.column(flag_at), table.place(table.column(flag_at)))
    records = _indicators(table, items, who, table.column(item_at), len(people), flags).set_axis(people)

    def by_person(column: Any, what: str) -> np.ndarray:
        groups = pd.Series(np.asarray(column)).groupby(who)
        if (differs := groups.nunique(dropna=False) > 1).any():
            raise InputError(f"{table.name}: person {listing(people[differs])} has more than one {what}.")
        return groups.first().to_numpy()

    if segment:
        records[segment] = by_person(table.column(segment).map(as_label), "segment")
    return records, by_person(table.numbers(table.column(weights)), "weight") if weights else None


def _baskets(table: Table, items: _Items, weights: str | None) -> Records:
    if weights:
        raise InputError(f"{table.name}: baskets have no column for weights. Use wide or long records.")
    grid = table.grid
    for why in grid.faults.values():
        if "merged" not in why:
            raise InputError(f"{table.name}: {why}")
    rows = {line: row for line, row in grid.rows().items() if any(cell != "" for cell in row)}
    names = [fold(label) for label in items.labels]
    for line in list(rows):
        row = list(map(as_label, rows[line]))
        is_numbering = len(row) > 1 and are_row_numbers(row[not row[0] :]) and (table.form.header or not grid.separator)
        words = [fold(text) for text in row[:20] if not parsing.is_number(text)]
        is_mistyped = any(difflib.get_close_matches(text, names, 1, 0.8) for text in words)
        is_empty = set(row) <= {EMPTY_BASKET, ""} or (len(row) == 1 < table.top.width and is_person(row[0]))
        if not is_numbering and (items.share(row) or is_mistyped or is_empty):
            break
        table.skip(bool(rows.pop(line)), "line(s) above the baskets")
    for line in list(rows)[-5:]:
        if FOOTNOTE.match(str(rows[line][0])) and not items.share(rows[line]):
            table.skip(bool(rows.pop(line)), "note(s)")
    cells = pd.Series(rows, dtype=object).explode()
    who, ids = pd.factorize(cells.index)[0], [as_label(row[0]) for row in rows.values()]
    is_id = np.zeros(len(cells), dtype=bool)
    if len(set(ids)) == len(ids) > 1 and (
        not items.share(ids) or (len(ids) > 2 and table.top.rows[0][0] == "" and are_row_numbers(ids))
    ):
        is_id = ~cells.index.duplicated()
        table.notes.append("the first column names the people")
    records = _indicators(table, items, who[~is_id], cells[~is_id], len(rows), 1.0)
    return records.set_axis(pd.Index(list(rows), name="line")), None


def _indicators(
    table: Table, items: _Items, who: np.ndarray, cells: pd.Series, people: int, flags: Any
) -> pd.DataFrame:
    codes, uniques = parsing.distinct_cells(cells)
    named = [items.named_in(as_label(cell)) for cell in uniques]
    are_left = are_totals(uniques) & np.array([each is None for each in named], dtype=bool)
    if unknown := [at for at, each in enumerate(named) if each is None and not are_left[at]]:
        parts = (part.strip() for at in unknown[:50] for part in re.split("[,;|]", as_label(uniques[at])))
        raise InputError(
            f"{table.name}, line {cells.index[np.argmax(codes == unknown[0])]}: items with no total: "
            f"{with_near_matches(dict.fromkeys(part for part in parts if items.find(part) is None), items.labels)}. "
            "Correct them or give them totals; if the file's layout was misjudged, name it with --records-layout."
        )
    table.skip(int(are_left[codes].sum()), "total(s)")
    require_memory(24.0 * people * len(items.labels), f"{people:,} records", "Use fewer")
    listed = pd.Series([each or [] for each in named], dtype=object)[codes].reset_index(drop=True).explode().dropna()
    rows, columns, matrix = who[listed.index], listed.to_numpy(dtype=int), np.zeros((people, len(items.labels)))
    flags = np.broadcast_to(flags, len(cells))
    flags = np.nan_to_num(flags) if parsing.are_ticks(flags) else flags
    for flag, places in ((np.nan, np.isnan(flags[listed.index])), (1, flags[listed.index] == 1)):
        matrix[rows[places], columns[places]] = flag
    table.skip(int((flags[listed.index] == 1).sum() - np.nansum(matrix)), "repeat(s) of a person's item")
    has_only_totals = np.bincount(who, ~are_left[codes], people) == 0
    matrix[has_only_totals & (np.bincount(who, minlength=people) > 0)] = np.nan
    return pd.DataFrame(matrix, columns=items.labels)


def read_records(
    table: Table,
    labels: pd.Index,
    layout: str | None,
    *,
    weights: str | None,
    segment: str | None,
    person: str | None,
    presence: str | None,
) -> tuple[pd.DataFrame, np.ndarray | None, str]:
    """A table with a column an item and any of segments, the survey weights if they are named, and the layout."""
    require_choice("The records' layout", layout, [None, "wide", "long", "baskets"])
    items = _Items(labels)
    segment = segment and next((name for name in (segment, "segment") if table.find_header([name]) is not None), None)
    found = layout or ("long" if presence else _layout(table, items, bool(weights or segment)))
    if found == "long":
        return *_long(table, items, weights, segment, person, presence, layout is not None), found
    return *(_wide(table, items, weights, segment) if found == "wide" else _baskets(table, items, weights)), found
