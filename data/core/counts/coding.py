"""The records and impossible cells of a `Margins` as positions of levels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from cobayes.data.core.areas import zones
from cobayes.data.core.counts import constraints
from cobayes.data.core.counts.records import is_weight
from cobayes.data.core.errors import InputError, listing, warn, with_near_matches
from cobayes.data.core.frames import is_index, is_person
from cobayes.data.core.labels import as_index, as_text, distinct, locate, require_columns, require_known
from cobayes.data.core.parsing import is_blank


def impossible_patterns(data: Any, impossible: Any) -> np.ndarray:
    """Each impossible combination as a row of level positions, NaN for any."""
    if impossible is None or not len(impossible):
        return np.zeros((0, len(data.levels)))
    frame = pd.DataFrame(impossible, dtype=object)
    if {"variable_a", "level_a", "variable_b", "level_b"} <= set(frame):
        rows = frame[["variable_a", "level_a", "variable_b", "level_b"]].to_numpy()
        frame = pd.DataFrame([{first: a, second: b} for first, a, second, b in rows], dtype=object)
    patterns = coded(data, frame, "impossible").to_numpy()
    return patterns[~np.isnan(patterns).all(axis=1)]


def coded(data: Any, records: pd.DataFrame | None, what: str = "records") -> pd.DataFrame:
    """With a column for each variable, NaN where blank."""
    records = pd.DataFrame(columns=data.variables) if records is None else records
    require_columns(records, [], what)
    records = records.loc[:, [name in data.levels or not is_index(name) for name in records.columns]]
    found = locate(data.variables, distinct(records.columns, f"The columns of {what}"))
    others, missing = records.columns[found < 0], data.variables.delete(found[found >= 0])
    unexplained = [name for name in others if is_weight(name) or (len(missing) and not is_person(name))]
    if what != "records" and (found >= 0).sum() > 1:  # a column of reasons holds no level
        levels = as_index(level for each in data.levels.values() for level in map(as_text, each)).unique()
        unexplained = [name for name in others if (locate(levels, records[name].dropna()) >= 0).any()]
    if unexplained:
        advice = "; survey weights are named with weights= (--weights), and outcomes with outcomes= (--outcomes)"
        advice *= what == "records"
        raise InputError(
            f"{what} has columns with no margin: {with_near_matches(unexplained, data.variables)}. "
            f"Correct their names or drop them{advice}."
        )
    if len(others):
        advice = " To estimate one, name it in outcomes= (--outcomes)." * (what == "records")
        warn(f"{what} has columns with no margin, which were left out: {listing(others)}.{advice}")
    if what == "records" and len(missing):
        warn(f"records has no column for {listing(missing)}: taken as blank.")
    records, found = records.loc[:, found >= 0], found[found >= 0]
    codes = np.full((len(records), len(data.levels)), np.nan)
    for at, axis in enumerate(found):
        name, column = data.variables[axis], records.iloc[:, at]
        blanks = [each for each in column.dropna().unique() if is_blank(each) and each not in data.levels[name]]
        filled = (column.notna() & ~column.isin(blanks)).to_numpy()
        codes[filled, axis] = require_known(data.levels[name], column[filled], f"level of {name!r} in {what}")
    return pd.DataFrame(codes, index=records.index, columns=data.variables)


def checked_records(data: Any) -> pd.DataFrame:
    """Its records, once they are known to fit in its margins."""
    records = data.records.to_numpy()
    for pattern in data.impossible:
        axes = np.flatnonzero(~np.isnan(pattern))
        if (found := (records[:, axes] == pattern[axes]).all(axis=1)).any():
            raise InputError(
                f"Record {listing(data.records.index[found])} has {data.describe(axes.tolist(), pattern[axes])}, "
                "which is declared impossible."
            )
    for key, table in {} if data.outside else data.given.items():
        seen = data.tally(key, records)
        if (seen > table + 1e-9).any():
            cell = np.unravel_index(np.argmax(seen - table), table.shape)
            raise InputError(
                f"{seen[cell]:.0f} records have {data.describe(key, cell)}, but only {table[cell]:,.10g} people "
                "do. If they are of other people, pass outside=True (--outside)."
            )
    for tied in (
        constraints.tied(data, data.known) if data.by is not None and (len(data.impossible) or data.zoned) else ()
    ):
        zones.open_cells(data, tied, constraints.allowed_cells(data, tied))
    groups = constraints.groups(data, data.members)
    return _without_the_unmatched(data, groups) if data.outside or data.by is not None else data.records


def _without_the_unmatched(data: Any, groups: Sequence[constraints.Group]) -> pd.DataFrame:
    """An answer in a cell that is empty here, or in the record's area, says nothing of the cells that are not."""
    codes, places = data.records.to_numpy(copy=True), data.record_segments
    for table in (each for each in zones.published(data) if data.by is not None):
        own = codes[:, table.axes]
        is_empty = table.counts[(table.zones[places], *np.nan_to_num(own).astype(int).T)] == 0
        codes[np.ix_(is_empty & (places >= 0) & ~np.isnan(own).any(axis=1), table.axes)] = np.nan
    for group in groups:
        patterns, which = np.unique(
            np.nan_to_num(codes[:, group.axes], nan=-1).astype(int), axis=0, return_inverse=True
        )
        is_open = np.array(
            [group.allowed[tuple(at if at >= 0 else slice(None) for at in cell)].any() for cell in patterns],
            dtype=bool,
        )
        codes[np.ix_(~is_open[which.ravel()], np.array(group.axes))] = np.nan
    if count := (np.isnan(codes) > data.records.isna().to_numpy()).any(axis=1).sum():
        warn(f"{count:,} record(s) have levels that by the margins nobody has. Their other answers are used.")
    return pd.DataFrame(codes, data.records.index, data.variables)
