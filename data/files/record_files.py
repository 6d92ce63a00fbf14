"""Files of individual records: wide, long, or one basket a line."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cobayes.data.core import parsing
from cobayes.data.core.errors import InputError, listing, require_choice, with_near_matches
from cobayes.data.core.labels import locate
from cobayes.data.files.sheets import FileFormat
from cobayes.data.files.tables import Table, fold

EMPTY_BASKET = "-"
_ID_NAMES = ("", "id", "index", "person", "user", "record", "respondent", "customer", "unnamed: 0")


def _is_item(items: pd.Index, cells: Any) -> np.ndarray:
    return locate(items, np.asarray(cells, dtype=object).ravel()).reshape(np.shape(cells)) >= 0


def _wide_header(table: Table, items: pd.Index) -> int | None:
    """The first row of item names that has answers under it."""
    folded, top = set(map(fold, items)), table.top()
    for at, row in enumerate(top[:-1]):
        named = [column for column, text in enumerate(row) if text and fold(text) in folded]
        below = [other[column].casefold() for other in top[at + 1 :] for column in named if other[column]]
        answered = [text in parsing.ANSWERS or (parsing.is_number(text) and fold(text) not in folded) for text in below]
        if (
            len(named) >= min(2, sum(map(bool, row)))
            and below
            and np.mean(answered) > 0.9
            and len({row[c] for c in named}) > 1
        ):
            return at
    return None


def _guess_layout(table: Table, items: pd.Index, weights: str | None) -> str:
    if _wide_header(table, items) is not None:
        return "wide"
    body = table.cells.iloc[table.first_full_row() :].fillna("")
    body = body.loc[:, (body != "").any()]
    known, filled = _is_item(items, body), (body != "").to_numpy()
    shares = known[1:].sum(axis=0) / filled[1:].sum(axis=0).clip(min=1) if len(body) > 1 else known[0]
    if not known.any():
        raise InputError(
            f"{table.path} names none of the items of the totals ({listing(items, 3)}); it begins with "
            f"{with_near_matches(filter(None, body.iloc[0]), items, 3)}. Records need the totals' labels."
        )
    if len(body) == 1 and known.sum() == len(items):
        raise InputError(f"{table.path} has a header but no rows. If it is one basket, pass --records-layout baskets.")
    even = table.cells.iloc[table.first_full_row() :, : body.shape[1]].notna().all(axis=None)
    if body.shape[1] == 2 + bool(weights) and even and filled[:, 0].all():
        if (shares > 0.5).sum() == 1 or not known[0].any():
            return "long"
        if filled.all() and (body.iloc[:, 0].map(parsing.is_number).all() or not known.all()):
            raise InputError(
                f"{table.path} could be (person, item) rows or baskets of two. Say which with --records-layout."
            )
    elif table.find_header(["item"]) is not None and "item" not in map(fold, items):
        return "long"
    return "baskets"


def _wide(table: Table, items: pd.Index, weights: str | None) -> tuple[pd.DataFrame, np.ndarray | None]:
    found = _wide_header(table, items)
    table.take_header(table.first_full_row() if found is None else found)
    table.drop_total_row()
    by_fold = pd.Series(items, index=map(fold, items))
    by_fold = by_fold[~by_fold.index.duplicated(keep=False)]
    names, columns, index = [], [], table.cells.index
    for at, name in enumerate(table.cells.columns):
        column = table.cells.iloc[:, at]
        name = name if _is_item(items, [name])[0] else by_fold.get(fold(name), name)
        if weights and fold(name) == fold(weights):
            continue
        is_id = fold(name) in _ID_NAMES or (at == 0 and not column.str.casefold().isin(parsing.ANSWERS).all())
        if is_id and not _is_item(items, [name])[0]:
            table.notes.append(f"column {name!r} names the people")
            index = pd.Index(column)
        elif not _is_item(items, [name])[0]:
            if not any(
                parsing.is_number(text) or text.casefold() in parsing.ANSWERS - parsing.BLANKS for text in column
            ):
                table.notes.append(f"ignored column {name!r}, which holds text")
                continue
            raise InputError(
                f"{table.path} has a column with no total: {with_near_matches([name], items)}. Correct or drop it, or "
                "name it with --weights if it holds survey weights."
            )
        else:
            names.append(name)
            columns.append(parsing.answers(column, table.place(column)))
    records = pd.DataFrame(np.array(columns).reshape(len(names), len(index)).T, index=index, columns=names)
    return records, table.numbers(table.column(weights)) if weights else None


def _long(table: Table, items: pd.Index, weights: str | None) -> tuple[pd.DataFrame, np.ndarray | None]:
    start = table.find_header(["item"]) or table.first_full_row()
    named = (
        table.form.header
        if table.form.header is not None
        else not _is_item(items, table.top()[start]).any() and all(table.top()[start][:2])
    )
    table.take_header(start, named=named)
    columns = [
        table.cells.iloc[:, at]
        for at, name in enumerate(table.cells.columns)
        if not weights or fold(name) != fold(weights)
    ]
    if len(columns) != 2:
        raise InputError(
            f"{table.path}: long records have two columns, person and item, not {listing(table.cells.columns)}."
        )
    hits = [
        _is_item(items, column).sum() / max(1, (column != "").sum()) + (fold(column.name) == "item")
        for column in columns
    ]
    person, item = columns[::-1] if hits[0] > hits[1] else columns
    who, people = pd.factorize(table.labels(person))
    records = _indicators(table, items, who, item, len(people)).set_axis(people)
    if not weights:
        return records, None
    by_person = pd.Series(table.numbers(table.column(weights))).groupby(who)
    if (by_person.nunique(dropna=False) > 1).any():
        raise InputError(
            f"{table.path}: person {listing(people[by_person.nunique(dropna=False) > 1])} has more than one weight."
        )
    return records, by_person.first().to_numpy()


def _baskets(table: Table, items: pd.Index, weights: str | None) -> tuple[pd.DataFrame, None]:
    if weights:
        raise InputError(f"{table.path}: baskets have no column for weights. Use wide or long records.")
    cells = table.cells.iloc[1 if table.form.header else 0 :].fillna("")
    listed = cells.stack().droplevel(1)
    return _indicators(table, items, cells.index.get_indexer(listed.index), listed, len(cells)).set_axis(
        cells.index
    ), None


def _indicators(table: Table, items: pd.Index, who: np.ndarray, item: pd.Series, people: int) -> pd.DataFrame:
    found = locate(items, item)
    unknown = (found < 0) & ~item.isin(["", EMPTY_BASKET]).to_numpy()
    if unknown.any():
        raise InputError(
            f"{table.path}, line {item.index[unknown][0]}: items with no total: "
            f"{with_near_matches(item[unknown].unique(), items)}. Correct them or give them totals; if the file's "
            "layout was misjudged, name it with --records-layout."
        )
    matrix = np.zeros((people, len(items)))
    matrix[who[found >= 0], found[found >= 0]] = 1
    table.skip(int((found >= 0).sum() - matrix.sum()), "repeat(s) of a person's item")
    return pd.DataFrame(matrix, columns=items)


def read_records(
    path: str | Path, items: pd.Index, layout: str | None, weights: str | None, form: FileFormat | None
) -> tuple[pd.DataFrame, np.ndarray | None]:
    """A 0/1 DataFrame with a column an item, and the survey weights if a column of them is named."""
    readers = {"wide": _wide, "long": _long, "baskets": _baskets}
    require_choice("The records' layout", layout, [None, *readers])
    table = Table(path, form, spaces=False)
    layout = layout or _guess_layout(table, items, weights)
    records, weighted = readers[layout](table, items, weights)
    answered = records.notna().any(axis=1).to_numpy()
    table.skip(int((~answered).sum()), "record(s) without any answer")
    records, weighted = records[answered], None if weighted is None else weighted[answered]
    blanks = int(records.isna().sum().sum())
    density = f"density {records.sum().sum() / max(1, records.size - blanks):.1%}" + (
        f", {blanks:,} blank(s)" if blanks else ""
    )
    table.report(f"{layout} records of {len(records):,} people x {records.shape[1]:,} items, {density}")
    return records, weighted
