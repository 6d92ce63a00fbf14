"""Reading the margins of many areas."""

from typing import Any

import numpy as np
import pandas as pd

from cobayes.data.core import parsing
from cobayes.data.core.areas import area_ranges
from cobayes.data.core.areas.area_totals import total_areas, total_levels
from cobayes.data.core.counts.levels import without_totals
from cobayes.data.core.errors import InputError, listing, require_memory, warn
from cobayes.data.core.labels import canonical, distinct, locate, order_of, require_columns
from cobayes.data.core.totals import are_totals, summary_rows

_WHOLE = 1e6


def area_table(
    counts: pd.DataFrame, by: Any, sizes: Any, unit: str | None, rescale: bool, total_rows: bool | None, rest: Any
) -> tuple[pd.DataFrame, pd.DataFrame, np.ndarray | None]:
    """People by area and level, where an unlisted level has none; and each column's ``variable``, ``level`` and sum.

    If some counts are suppressed, the third result has the least and the most that each can be.
    """
    require_columns(counts, [by], "counts")
    if by in ("variable", "level", "count") or (counts["variable"] == by).any():
        raise InputError(f"by={by!r} names the column of areas, so no variable, level or count can have that name.")
    counts = counts[~summary_rows(counts[["variable", "level"]], total_rows)]
    areas = canonical(counts[by], f"The column {by!r}", order_of(counts[by]))
    rows, columns = (
        areas.get_indexer(counts[by]),
        counts.groupby(["variable", "level"], sort=False, dropna=False, observed=True).ngroup().to_numpy(),
    )
    keys = counts.iloc[np.unique(columns, return_index=True)[1]][["variable", "level"]].reset_index(drop=True)

    def place(at: Any) -> str:
        variable, level = counts[["variable", "level"]].iloc[at]
        return f"Level {str(level)!r} of {variable!r} in {by} {str(areas[rows[at]])!r}"

    for at in np.flatnonzero(pd.Index(rows * len(keys) + columns).duplicated()):
        raise InputError(f"{place(at)} is listed twice. Keep one, or give each area a name of its own.")
    require_memory(40.0 * len(areas) * len(keys), f"{len(areas):,} areas of {len(keys):,} levels", "Merge levels")
    ranges = np.zeros((2, len(areas), len(keys)))
    ranges[:, rows, columns], are_shares = area_ranges.ends_of(counts["count"], place, _WHOLE, unit)

    middle = ranges.mean(axis=0)
    is_area = ~total_areas(
        middle[:, ~are_totals(keys["level"])], areas.rename(by), pd.unique(rows), are_shares, total_rows
    )
    kept = without_totals(keys.assign(count=middle[is_area].sum(axis=0)), None, "count", total_rows).index
    ranges, areas, keys = ranges[:, is_area][:, :, kept], areas[is_area].rename(by), keys.loc[kept]
    is_level = ~total_levels(ranges, keys, total_rows)
    ranges, keys = ranges[:, :, is_level], keys[is_level]

    stated, sizes = sizes if np.isscalar(sizes) else None, _sizes(sizes, areas)
    if are_shares and sizes is None:
        raise InputError(f"Shares need the number of people in each {by}: pass population= as a Series by {by}.")
    if are_shares:
        for own in keys.reset_index().groupby("variable", observed=True).indices.values():
            ranges[:, :, own] = parsing.whole_shares(ranges[0][:, own] / _WHOLE) * sizes[:, None]
    if rest is not None:
        ranges, keys = area_ranges.with_rest(ranges, keys, areas, sizes, rest, unit)
    variables, names = pd.factorize(keys["variable"], use_na_sentinel=False)
    table, is_suppressed = ranges[0], (ranges[0] < ranges[1]).any()
    if is_suppressed:
        table, ranges = area_ranges.filled_in(ranges, variables, sizes)
    table = _reconciled(table, variables, names, areas, sizes, rescale)
    if stated is not None and not np.isclose(stated, total := table.sum() / len(names)):
        raise InputError(
            f"The areas hold {total:,.10g} people, not {stated!r}. Leave population= out, or give it by {by}."
        )
    for own in (np.flatnonzero(variables == at) for at in range(len(names) * are_shares)):
        table[:, own] = [parsing.whole_people(row) for row in table[:, own]]
    ranges = np.stack([np.minimum(ranges[0], table), np.maximum(ranges[1], table)])
    return pd.DataFrame(table, areas), keys.assign(count=table.sum(axis=0)), ranges if is_suppressed else None


def _sizes(population: Any, areas: pd.Index) -> Any:
    if not isinstance(population, pd.Series | dict):
        return None
    found = locate(given := distinct(pd.Series(population).index, "population"), areas)
    sizes = np.r_[parsing.numbers(pd.Series(population), lambda at: f"The population of {str(given[at])!r}"), np.nan]
    if not (sizes[found] >= 0).all():
        raise InputError(f"population has no size for {listing(areas[~(sizes[found] >= 0)])}.")
    return sizes[found]


def _reconciled(
    table: np.ndarray, variables: np.ndarray, names: Any, areas: pd.Index, sizes: Any, rescale: bool
) -> np.ndarray:
    totals = table @ (variables[:, None] == np.arange(len(names)))
    common = totals.mean(axis=1) if sizes is None else sizes
    is_off = ~np.isclose(totals, common[:, None], rtol=1e-9, atol=0).all(axis=1)
    is_hopeless = is_off & (totals == 0).any(axis=1) & (common > 0)
    if not is_off.any():
        return table
    at = int(np.argmax(is_hopeless if rescale and is_hopeless.any() else is_off))
    found = ", ".join(f"{name!r} sums to {total:,.10g}" for name, total in zip(names, totals[at], strict=True))
    found = f"{areas.name} {str(areas[at])!r}: {found}" + (
        "" if sizes is None else f", against {sizes[at]:,.10g} people"
    )
    if not rescale or is_hopeless.any():
        advice = (
            "Correct or drop it"
            if is_hopeless[at]
            else "Correct them, name a level for those left out with rest= (--rest), or pass rescale=True (--rescale)"
        )
        more = f" So do those of {is_off.sum() - 1:,} more." * int(is_off.sum() > 1 and not rescale)
        raise InputError(f"The margins disagree in {found}.{more} {advice}.")
    warn(f"The margins of {is_off.sum():,} area(s) were rescaled to one total each, as in {found}.")
    wanted = np.where(is_off, common.round().clip(min=common > 0), common)
    return table * (wanted[:, None] / np.where(totals > 0, totals, 1))[:, variables]
