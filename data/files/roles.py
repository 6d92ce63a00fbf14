"""The one matcher of columns to roles: where a table's header is, whether it has one, and which column is which."""

import difflib
import math
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import pandas as pd

from cobayes.data.core import parsing
from cobayes.data.core.errors import InputError, listing
from cobayes.data.core.frames import are_row_numbers, is_count, is_index, is_key, is_person, is_share
from cobayes.data.core.labels import fold, locate
from cobayes.data.files.tables import Table

_FIELD = re.compile(
    r"(user|item|movie|film|product|customer|node|row|col|column|rating|score|star|value|count|weight|source|target|"
    r"src|dst|from|to|time|timestamp|date)s? ?(node)? ?(id)?|.* id"
)
_PRESENCE = re.compile(r"(is |has )?(present|bought|purchased|has|owns?|seen|liked?|tie|link(ed)?|edge|value|selected)")


class Role(NamedTuple):
    """A column of labels, or else of figures up to ``most``. ``known`` gives the share of some cells that are its."""

    name: str
    is_figure: bool = False
    known: Callable[[Any], float] | None = None
    most: float = math.inf


def among(labels: pd.Index) -> Callable[[Any], float]:
    """For a `Role` whose labels are known."""
    return lambda cells: float((locate(labels, list(cells)) >= 0).mean())


def names_fields(header: Sequence[str], names: Sequence[str] = ()) -> bool:
    """Whether a row has what reads as the name of a long table's column, and not as a label."""
    texts = [fold(text) for text in header[:12] if not re.search(r"\d", text)]
    near = [fold(name) for name in names if len(name) > 3]
    return any(_FIELD.fullmatch(text) or difflib.get_close_matches(text, near, 1, 0.8) for text in texts)


def _first_row(table: Table) -> int:
    """A row of columns' names goes before what stands above it, such as "Population,100"."""
    top, first = table.top, table.top.first()
    for at in range(first, min(6, len(top.rows) - 2)) if table.form.header is not False else ():
        row = top.rows[at]
        is_words = sum(map(bool, row)) > 1 and not any(map(parsing.is_number, row))
        if is_words and all(is_key(text) or is_count(text) or names_fields([text]) for text in row[:1]):
            return at if at == first or top.lines[at] > top.lines[at - 1] + 1 or any(map(is_count, row)) else first
    return first


def _may_head_numbers(rows: list[list[str]]) -> bool:
    """Whether a first row is a name, and then pandas' 0, years, or rising ids that are unlike all under them."""
    (corner, *labels), *below = rows
    if not labels or not below or not all(map(str.isdecimal, labels)) or parsing.is_number(corner):
        return False
    numbers, firsts = list(map(int, labels)), [row[0] for row in rows]
    if len(set(firsts)) < len(rows):
        return False
    if len(labels) == 1:
        return numbers == [0] or 2000 < numbers[0] < 2040 or (1900 < numbers[0] < 2100 and is_key(corner))
    under = [parsing.to_number(text) or 0 for row in below for text in row[1:]]
    is_apart = all(map(parsing.is_number, firsts[1:])) or not any(each >= numbers[0] for each in under)
    return all(1900 < each < 2100 for each in numbers) or (is_apart and numbers == sorted(set(numbers)))


def _has_header(table: Table, rows: list[list[str]], roles: Sequence[Role]) -> bool:
    """A first row is a header where it does not fit the roles as the rows under it do."""
    first, *below = rows
    columns, declared = list(zip(*below or [first], strict=True)), table.form.header
    is_numbering = first[0] == "0" and are_row_numbers(first) and bool(below)  # as pandas heads nameless columns
    if table.grid.is_named or (is_numbering and declared):
        return declared is not False
    if known := [role.known for role in roles if role.known]:
        places = [max(range(len(first)), key=lambda at: share(columns[at])) for share in known]
        if any(share([first[at]]) for share, at in zip(known, places, strict=True)):
            return False  # whatever --header says of the other files
    if declared is not None:
        return declared
    if not first[0] or len(first) < len(roles) or {fold(role.name) for role in roles} & set(map(fold, first)):
        return True
    if is_numbering and not any(parsing.is_number(row[0]) for row in below):
        return True
    if _may_head_numbers(rows) and (len(first) > 2 or is_key(first[0]) or int(first[1]) > roles[-1].most):
        return True
    if (is_numbering and len(first) > 2) or (roles[-1].is_figure and _may_head_numbers(rows)):
        raise InputError(
            f"{table.name}: its first row, {listing(first)}, could be a header or data. Say which with --header or "
            "--no-header, or give the file a header of words."
        )
    figures = [text for text, cells in zip(first, columns, strict=True) if all(map(parsing.is_figure, cells))]
    if known:
        return all(first[1:]) and not any(map(parsing.is_number, figures[:1] if len(roles) > 1 else []))
    if roles[-1].is_figure:
        own = figures[-1:] if len(first) <= len(roles) else first[len(roles) - 1 :][:2]
        if any(map(parsing.is_figure, own or first[-1:])):
            return not any(map(parsing.is_number, first)) and names_fields(first, [role.name for role in roles])
        if own and below:
            return not any(map(parsing.is_number, first))
    labels = sum(not role.is_figure for role in roles)
    return not any(parsing.is_number(text) or any(text in row[:labels] for row in below) for text in first[:labels])


def find_header(table: Table, roles: Sequence[Role], keys: Sequence[str] = ()) -> None:
    """Start the table at the row that has the roles' names, or these ``keys``; or else at its first row."""
    start = table.find_header([role.name for role in roles])
    start = table.find_header(keys) if start is None and keys else start
    if start is not None:
        table.take_header(start)
        return
    top, start = table.top, _first_row(table)
    named = _has_header(table, top.starting(start), roles)
    above, left = top.rows[start - 1], next(at for at, text in enumerate(top.rows[start]) if text)
    is_next = start > top.has_heading and top.lines[start - 1] + 1 == top.lines[start]
    is_padded = is_next and len(above) >= len(top.rows[start]) and above[left] and not is_key(above[left])
    if is_padded and not named and roles[-1].is_figure:
        raise InputError(
            f"{table.name}: {above[left]!r} has no {roles[-1].name}. Give it one or, if it is a title, delete it."
        )
    table.take_header(start, named=named)


def _fitness(role: Role, name: str, cells: pd.Series) -> tuple[float, ...]:
    """How well a column suits a role. The first sign is the most telling."""
    distinct = parsing.distinct_cells(cells)[1][:5000]
    are_figures = all(map(parsing.is_figure, distinct)) and distinct != [""]
    if role.known:
        by_name = 2 * bool(re.search("item|product", fold(name))) - is_person(name) - is_index(name)
        share = role.known(distinct)
        return (share + (share > 0) * (by_name - all(map(parsing.is_answer, distinct))) / 4,)
    if role.is_figure:
        is_relative = is_share(name) or any("%" in str(cell) for cell in distinct)
        return are_figures, not is_key(name) and not is_relative, is_count(name)
    return not are_figures, is_key(name)


def match(table: Table, roles: Sequence[Role], taken: Sequence[str] = (), advice: str = "") -> None:
    """Find each role's column: by its name, or else by what it holds, or else by its place. ``taken`` are not free."""
    cells = table.cells
    found = {name: table.position(name) for name in (*taken, *(role.name for role in roles)) if table.has(name)}
    missing = [role for role in roles if role.name not in found]
    free = [at for at in range(cells.shape[1]) if at not in found.values()]
    is_counted = not table.is_named and len(free) > 2 and len(cells) > 1 and are_row_numbers(cells.iloc[:, 0])
    if len(free) > len(missing) and free[0] == 0 and (is_index(cells.columns[0]) or is_counted):
        found[""] = free.pop(0)
    for role in sorted(missing, key=lambda role: (not role.known, not role.is_figure)):
        fitness = {at: _fitness(role, cells.columns[at], cells.iloc[:, at]) for at in free}
        alike = sum(each.is_figure == role.is_figure for each in missing)
        ranked = sorted(free, key=fitness.__getitem__, reverse=True)
        if len(free) == len(missing) or role.known:
            best = [at for at in free if fitness[at] == fitness[ranked[0]]] if role.known or role.is_figure else free
        else:  # there are columns to spare, so the choice must be plain
            is_plain = len(free) > alike and fitness[ranked[alike - 1]] > fitness[ranked[alike]]
            best = sorted(ranked[:alike]) if is_plain and len(free) > len(missing) else []
        if not best or len(free) < len(missing):
            names = ", ".join(role.name for role in roles)
            raise InputError(f"{table.name} needs the columns {names}, but has {listing(cells.columns, 10)}{advice}.")
        place = len(best) - 1 if role.is_figure else min(missing.index(role), len(best) - 1) if role.known else 0
        free.remove(found.setdefault(role.name, best[place]))
        missing.remove(role)
    table.roles |= found


def match_in_order(table: Table, roles: Sequence[Role], are_nodes: bool) -> None:
    """Give the roles to the first columns of a table without names, after any that numbers the rows."""
    cells, names = table.cells, [role.name for role in roles]
    extra, labels = cells.shape[1] - len(roles), sum(not role.is_figure for role in roles)
    is_counted = extra > 0 and len(cells) > 1 and are_row_numbers(cells.iloc[:, 0])
    is_index = is_counted and not any(map(parsing.is_number, cells.iloc[:20, labels]))
    if extra < 0 or (extra - is_index > 1 and table.form.header is None):
        raise InputError(
            f"{table.name} has no header and {cells.shape[1]} columns, where {listing(names)} are expected. Pass "
            "--no-header to take its first columns as those, or --layout wide if it is a matrix."
        )
    if is_counted and not is_index and not are_nodes and len(cells) > 9 and table.form.header is None:
        raise InputError(
            f"{table.name}: its first column could number the rows (delete it, or add a header), or be {names[0]!r} "
            "(pass --no-header)."
        )
    if is_index:
        table.warn("its first column counts the rows, and is taken as row numbers. If it holds labels, add a header.")
    table.is_named = True
    cells.columns = pd.Index([*[""] * is_index, *names, *cells.columns[len(names) + is_index :]], dtype=object)
    table.notes.append(f"columns taken as {', '.join(names)}")


def presence_column(table: Table, others: Sequence[int], cells: pd.DataFrame, layout: str | None) -> int | None:
    """A further column of yes and no says which cells are there, if it is named so or if every cell is listed.

    Any other that could is an error, which names the option for the ``layout``. None says that the user has used it.
    """
    others = [at for at in others if fold(table.cells.columns[at]) != "id"]
    seen = {at: parsing.distinct_cells(table.cells.iloc[:, at])[1] for at in others}
    flags = [at for at, found in seen.items() if len(found) > 1 and all(map(parsing.is_answer, found))]
    numbers = {at: set(map(parsing.to_number, found[:999])) for at, found in seen.items() if "records" in str(layout)}
    if not flags and not numbers:
        return None
    is_full = not cells.duplicated().any() and len(cells) == cells.nunique().prod()
    if len(flags) == 1 and (is_full or (layout and _PRESENCE.fullmatch(fold(table.cells.columns[flags[0]])))):
        table.warn(f"column {table.cells.columns[flags[0]]!r} says who has it, so a 0 there is absent.")
        return flags[0]
    # Records' answers may also be coded 1 and 2, or be quantities with a 0 among them.
    flags += [
        at for at, found in numbers.items() if None not in found and (0 in found or (is_full and len(found) == 2))
    ]
    for at in flags if layout else ():
        column = table.cells.iloc[:, at]
        is_varied = not numbers or column.groupby(cells.iloc[:, 0], observed=True).nunique().max() > 1
        if is_varied and not is_index(column.name):
            raise InputError(
                f"{table.name}: column {column.name!r} could say which rows count (code it 0/1, and name it with "
                f"--presence), or every row could (pass {layout} long)."
            )
    return None
