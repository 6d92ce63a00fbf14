"""Reading the joint tables and the coarser margins that go with margins by area."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import optimize, sparse

from cobayes.data.core.areas import area_ranges
from cobayes.data.core.areas.area_names import area_columns, grouping
from cobayes.data.core.areas.zones import Zoned, area_sizes, by_variable, summed
from cobayes.data.core.counts import constraints
from cobayes.data.core.counts.levels import without_totals
from cobayes.data.core.errors import InputError, listing, warn
from cobayes.data.core.frames import is_index
from cobayes.data.core.labels import as_index, as_list, locate, require_columns, require_known
from cobayes.data.core.totals import are_totals

_CELLS = 4000
"""Of one integer program."""


def is_coarse(counts: pd.DataFrame, by: Any) -> pd.Series:
    """Which rows are of a variable that never names a smallest area."""
    is_blank = counts[as_list(by)[-1]].isna()
    return is_blank.groupby(pd.factorize(counts["variable"])[0]).transform("all") & ~is_blank.all()


def as_joint_tables(coarse: pd.DataFrame, by: Any, total_rows: bool | None) -> list[pd.DataFrame]:
    """A table for each variable of such rows, with the parts of the areas' names that it gives."""
    found = []
    for variable, rows in coarse.groupby("variable", observed=True):
        zones = [name for name in as_list(by) if rows[name].notna().any()]
        rows = rows if zones else without_totals(rows, None, None, total_rows)
        found.append(rows[[*zones, "level", "count"]].rename(columns={"level": variable}))
    return found


def zone_columns(data: Any) -> list[Any]:
    """Those that a joint table may name its zones by."""
    return [*area_columns(data), *([] if data.area_features is None else data.area_features)]


def _zones_of(data: Any, table: pd.DataFrame, names: list[Any]) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """The zones' labels, each area's zone, and each row's."""
    if not names:
        return pd.DataFrame(index=[0]), np.zeros(len(data.areas), dtype=int), np.zeros(len(table), dtype=int)
    is_feature = names[0] not in area_columns(data)
    labels, zones = grouping(data, data.area_features[names[0]] if is_feature else names)
    if len(labels) == len(zones):
        labels, zones = labels.iloc[zones], np.arange(len(zones))
    known = {name: as_index(labels[name].unique()) for name in labels}
    codes = [
        pd.MultiIndex.from_arrays([require_known(own, each[name], str(name)) for name, own in known.items()])
        for each in (labels, table)
    ]
    rows = codes[0].get_indexer(codes[1])
    if (rows < 0).any():
        raise InputError(f"A joint table has {listing(table[names].iloc[int(rows.argmin())])}, which is no area.")
    return labels, zones, rows


def _read(data: Any, table: pd.DataFrame) -> tuple[Zoned, pd.DataFrame]:
    """With suppressed counts at the middle of their ranges; and the zones' labels."""
    require_columns(table, ["count"], "A joint table")
    places = [name for name in table if name in zone_columns(data) and name not in data.levels]
    axes = tuple(
        sorted(data.axes_of([name for name in table if name not in ("count", *places) and not is_index(name)]))
    )
    names = data.variables[list(axes)]
    is_total = np.any([are_totals(table[name]) & (locate(data.levels[name], table[name]) < 0) for name in names], 0)
    if np.any(is_total):
        warn(f"The joint table of {listing(names)} has {is_total.sum()} row(s) of totals, which were set aside.")
        table = table[~is_total]
    if not axes or table.duplicated([*places, *names]).any():
        raise InputError(
            f"The joint table of {listing([*places, *names])} must have a variable, and list each cell once."
        )
    labels, zones, rows = _zones_of(data, table, places)
    cells = [require_known(data.levels[name], table[name], f"level of {name!r}") for name in names]
    ranges = np.zeros((2, len(labels), *(data.shape[axis] for axis in axes)))
    where: Any = (slice(None), rows, *cells)
    ranges[where], are_shares = area_ranges.ends_of(
        table["count"], lambda row: data.describe(axes, [at[row] for at in cells]), 1.0, None
    )
    if are_shares:
        raise InputError(f"With by=, the joint table of {listing(names)} must count people, and not give shares.")
    return Zoned(axes, zones, ranges.mean(axis=0), *ranges), labels


def _filled_in(table: Zoned, margins: dict[int, np.ndarray], sizes: np.ndarray) -> Zoned:
    """Whole counts near the middle of their ranges, within the ``margins``' (2, zones, levels), where there are any."""
    grid = np.indices(table.counts.shape[1:]).reshape(len(table.axes), -1)
    design = np.vstack(
        [np.ones(grid.shape[1]), *(grid[at] == np.arange(grid[at].max() + 1)[:, None] for at in margins)]
    )
    ends = np.concatenate([np.stack([sizes, sizes])[..., None], *margins.values()], axis=2)
    counts, least, most = (each.reshape(len(sizes), -1).copy() for each in table[2:])
    suppressed = np.flatnonzero((least < most).any(axis=1))
    for part in np.array_split(suppressed, math.ceil(len(suppressed) * grid.shape[1] / _CELLS)):
        middle, sums = np.floor(counts[part]).ravel(), sparse.kron(sparse.eye_array(len(part)), design)
        room = np.r_[most[part].ravel() - middle, middle - least[part].ravel()]
        solved = optimize.milp(
            1 / (1 + room),
            constraints=optimize.LinearConstraint(
                sparse.hstack([sums, -sums]), *(ends[:, part].reshape(2, -1) - sums @ middle)
            ),
            integrality=1,
            bounds=optimize.Bounds(0, room),
        )
        if solved.success:
            counts[part] = (middle + np.subtract(*solved.x.round().reshape(2, -1))).reshape(len(part), -1)
    return table._replace(counts=counts.reshape(table.counts.shape))


def _meeting_margins(data: Any, table: Zoned, labels: pd.DataFrame, rescale: bool) -> Zoned:
    """Checked against the areas' margins, and with any suppressed counts filled in."""
    counts, ranges = by_variable(data, data.area_counts), by_variable(data, data.area_ranges)
    sizes, names = summed(area_sizes(data), table.zones), listing(data.variables[list(table.axes)])
    settled = {axis for each in data.zoned for axis in each[0]}
    ends = {
        at: ranges[axis]
        if table.is_by_area and axis not in settled
        else np.stack([summed(counts[axis], table.zones)] * 2)
        for at, axis in enumerate(table.axes)
        if not np.isnan(counts[axis]).any()
    }
    table = _filled_in(table, ends, sizes) if (table.least < table.most).any() else table
    for axes, (low, high) in ({(): [sizes, sizes]} | {(table.axes[at],): each for at, each in ends.items()}).items():
        found = table.over(axes).counts
        if not (is_off := ~np.isclose(found, found.clip(low, high), rtol=1e-8, atol=1e-8)).any():
            continue
        if rescale and table.counts.any():
            warn(f"The joint table of {names} was raked to the margins.")
            margins = {(0, 1 + at): summed(counts[table.axes[at]], table.zones) for at in ends}
            raked = constraints.rake(table.counts, {(0,): sizes} | margins)
            return _meeting_margins(data, Zoned(table.axes, table.zones, raked, raked, raked), labels, False)
        cell = np.unravel_index(is_off.argmax(), is_off.shape)
        who = f" with {data.describe(axes, cell[1:])}" if axes else ""
        where = f" in {listing(labels.iloc[cell[0]])}" if labels.shape[1] else ""
        raise InputError(
            f"The joint table of {names} has {found[cell]:,.10g} people{who}{where}, but the margins have "
            f"{found.clip(low, high)[cell]:,.10g}. Correct it, or pass rescale=True (--rescale)."
        )
    return table


def add_tables(data: Any, tables: Sequence[pd.DataFrame], rescale: bool) -> None:
    """To a `Margins` that has its areas. A table by area also settles its variables' margins there."""
    if data.area_ranges is None:
        data.area_ranges = np.stack([data.area_counts, data.area_counts])
    counts, ranges = by_variable(data, data.area_counts), by_variable(data, data.area_ranges)
    for table, labels in sorted((_read(data, each) for each in tables), key=lambda each: -len(each[1])):
        table = _meeting_margins(data, table, labels, rescale)
        for axis in table.axes if table.is_by_area else ():
            _, _, counts[axis][:], least, most = table.over([axis])
            ranges[axis][:] = np.fmax(ranges[axis][0], least), np.fmin(ranges[axis][1], most)
            data.known.pop((axis,), None)
        for axes in {table.axes, *((axis,) for axis in table.axes)}:
            own = table.over(axes).counts.sum(axis=0)
            if not np.allclose(data.known.setdefault(axes, own), own, rtol=1e-8, atol=1e-8):
                raise InputError(f"Two joint tables disagree on the totals of {listing(data.variables[list(axes)])}.")
        data.zoned = (*data.zoned, tuple(table))
    if not (data.area_ranges[0] < data.area_ranges[1]).any():
        data.area_ranges = None
