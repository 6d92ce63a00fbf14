"""A table with a row a person as 0s and 1s: which columns are items, which rows are people, and what a blank says."""

import numpy as np
import pandas as pd

from cobayes.data.core import parsing
from cobayes.data.core.counts.records import is_weight
from cobayes.data.core.errors import InputError, listing, require_choice, warn, with_near_matches
from cobayes.data.core.frames import is_index, is_person, row_name
from cobayes.data.core.labels import as_index, distinct, locate
from cobayes.data.core.totals import are_totals, set_aside, sums_up


def _people(others: pd.DataFrame, is_first: bool, unasked: pd.Index, items: pd.Index, what: str) -> pd.Index:
    """The people's names, from the columns that are no items. Any other of those is left out, or is an error."""
    names, spare = others.index, []
    for at, (name, column) in enumerate(others.items()):
        cells = [cell for cell in parsing.distinct_cells(column)[1] if not parsing.is_blank(cell)]
        are_answers = all(map(parsing.is_answer, cells))
        # "checked" could be a tick or a remark. It is a remark if no item lacks its column.
        is_remark = not len(unasked) and all(str(each).casefold() in parsing.TICKS for each in cells)
        is_text = is_remark or all(parsing.to_answer(each) is None for each in cells)
        if is_index(name) or is_person(name) or (not at and is_first and not are_answers and not is_weight(name)):
            names = as_index(column)
        elif are_totals([name])[0] or is_text or not (are_answers or len(unasked) or is_weight(name)):
            spare.append(name)
        else:
            raise InputError(
                f"{what} has items with no total: {with_near_matches([name], items)}. Correct their labels, give them "
                "totals, or drop them; survey weights are named with weights= (--weights)."
            )
    if spare:
        warn(f"{what} has columns that are no items, which were left out: {listing(spare)}.")
    return names


def answer_table(
    records: pd.DataFrame, items: pd.Index, what: str, blanks: str | None, total_rows: bool | None
) -> tuple[pd.DataFrame, np.ndarray]:
    """The answers, with a column for each item and NaN where not known, and which of the given rows they are."""
    require_choice("blanks", blanks, [None, "unknown", "no"])
    found = locate(items, records.columns)
    columns = distinct(records.columns[found >= 0], f"The columns of {what}")
    distinct(items[found[found >= 0]], f"The columns of {what}")
    unasked = items.delete(found[found >= 0])
    names = _people(records.loc[:, found < 0], bool(len(found)) and found[0] < 0, unasked, items, what)
    if len(unasked):
        warn(f"{what} has no column for {listing(unasked)}: taken as blank.")
    given = records.loc[:, found >= 0]
    is_plain = all(dtype.kind in "biuf" for dtype in given.dtypes)
    cells = given.to_numpy(dtype=float if is_plain else object, na_value=np.nan)
    if not is_plain:  # survey tools put the option's own name in a ticked box
        own = np.array([None if parsing.to_answer(name) is not None else name for name in columns], dtype=object)
        cells = np.where(cells == own, 1, cells)

    kept = ~are_totals(names, total_rows)
    if not kept.all():
        figures = np.frompyfunc(parsing.to_answer, 1, 1)(cells).astype(float)
        others = pd.DataFrame(figures[kept])
        for at in np.flatnonzero(~kept):
            is_total = sums_up(figures[at], others) or not all(map(parsing.is_answer, cells[at]))
            kept[at] = not set_aside(f"The record {names[at]!r}", is_total, total_rows)
    lines, width = records.index[kept], max(1, len(columns))

    def place(at: int) -> str:
        return f"{what}, {row_name(lines, at // width)}, item {str(columns[at % width])!r}"

    answered = parsing.answers(cells[kept].ravel(), place).reshape(len(lines), len(columns))
    if blanks is None and parsing.are_ticks(answered):
        warn(
            f"Every answer in {what} is a yes or blank, as in tick boxes, so a blank is a no. If it means not known, "
            "pass blanks='unknown' (--blanks unknown)."
        )
        blanks = "no"
    values = np.full((len(lines), len(items)), np.nan)
    values[:, found[found >= 0]] = np.nan_to_num(answered) if blanks == "no" else answered
    is_nameless = np.array([pd.isna(name) is True or name == "" for name in names[kept]], dtype=bool)
    is_empty = np.isnan(values).all(axis=1) | (is_nameless & np.isnan(answered).all(axis=1) & ~is_nameless.all())
    if is_empty.any():
        warn(f"{is_empty.sum():,} row(s) of {what} have no answer at all, and were left out.")
        kept[kept] = ~is_empty
    index = names[kept].rename(None if names.name == "line" else names.name)
    return pd.DataFrame(values[~is_empty], index=index, columns=items), kept
