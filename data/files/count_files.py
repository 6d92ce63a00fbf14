"""Files that list labels, each with a count."""

import math
from collections.abc import Sequence
from typing import Any

import pandas as pd

from cobayes.data.core import parsing
from cobayes.data.core.errors import listing
from cobayes.data.core.frames import is_index, is_key
from cobayes.data.files import roles
from cobayes.data.files.roles import Role
from cobayes.data.files.tables import Table


def read_counts(
    table: Table,
    names: Sequence[str],
    unit: str | None,
    population: float = math.inf,
    *,
    labels: Sequence[str] = (),
    figures: Sequence[str] = (),
    ranges: bool = False,
) -> pd.DataFrame:
    """These columns, the last of which is a count. Labels may be blank.

    Further ``labels`` and ``figures`` are read where the file has a column of that name. With figures or ``ranges``,
    a count may be a range. It may be left out beside ``low`` and ``high``.
    """
    wanted = [*map(Role, names[:-1]), Role(names[-1], is_figure=True, most=population)]
    roles.find_header(table, wanted)
    further, ranges = [name for name in (*labels, *figures) if table.has(name)], ranges or bool(figures)
    row = table.cells.iloc[0, int(is_index(table.cells.columns[0]) or not parsing.is_figure(table.cells.iloc[0, 0])) :]
    is_one_row = table.is_named and len(table.cells) == 1 and len(names) == 2 and not further
    if is_one_row and len(row) > 1 and all(map(parsing.is_figure, row)):
        table.require_sound(with_header=True)
        table.notes.append("a column an item")
        column = pd.Series(row.to_numpy(), table.cells.index.repeat(len(row)))
        return pd.DataFrame({names[0]: row.index.astype(str), names[1]: table.counts(column, unit, ranges)})
    if {"low", "high"} <= set(further) and len(table.others(further)) < len(names):
        wanted = wanted[:-1]
    advice = f"; it may also have {', '.join(figures)}" if figures else ". Give each count a row of its own"
    roles.match(table, wanted, further, advice)
    table.ignore_others()
    names = [*names[:-1], *further, *(role.name for role in wanted if role.is_figure)]
    taken = table.cells.columns[list(map(table.position, names))]
    if table.is_named and not all(map(table.has, names)):
        message = f"columns {listing(taken)} taken as {', '.join(names)}"
        (table.notes.append if any(map(is_key, taken)) or not all(taken) else table.warn)(message)
    if unit is None and not any("%" in str(cell) for cell in table.column(names[-1])):
        parsing.require_people(taken[-1])

    def read(name: str) -> Any:
        if name not in (names[-1], *figures):
            return table.labels(name, blanks=True)
        # A standard error is no count of people, so it need not be whole.
        return table.counts(table.column(name), "share" if name == "se" else unit, ranges and name == names[-1])

    return pd.DataFrame({name: read(name) for name in names}, table.cells.index)
