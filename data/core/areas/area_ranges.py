"""What areas' margins leave open: suppressed counts, and the people whom a variable does not count.

``ranges`` has the least and the most that each count can be, shape (2, areas, levels).
"""

from typing import Any

import numpy as np
import pandas as pd

from cobayes.data.core import parsing
from cobayes.data.core.errors import InputError, listing, warn
from cobayes.data.core.labels import locate


def ends_of(counts: pd.Series, place: parsing.Place, whole: float, unit: str | None) -> tuple[np.ndarray, bool]:
    """The least and the most that each count can be, and whether they are shares, which are of ``whole``."""
    codes, cells = parsing.distinct_cells(counts)
    spans = [parsing.span_ends(cell) for cell in cells]
    if not any(spans):
        found, are_shares = parsing.people(counts, place, whole, unit)
        return np.stack([found, found]), are_shares
    for at, span in enumerate(spans):
        if span and (not span[1] or "%" in span[1] or unit not in (None, "count")):
            raise InputError(
                f"{place(int(np.argmax(codes == at)))}: {cells[at]!r} is no range of people with an upper end, such "
                "as <5 or 1-4. Give a number or such a range."
            )
    ends = [(span[0] or "0", span[1]) if span else (cell, cell) for cell, span in zip(cells, spans, strict=True)]
    low, high = (
        parsing.people(pd.Series(np.array(side, dtype=object)[codes]), place, None, unit)[0]
        for side in zip(*ends, strict=True)
    )
    is_strict = np.array([bool(span and span[2]) for span in spans])[codes]
    high = np.where(is_strict, np.ceil(high) - 1, high)
    if (high < low).any():
        raise InputError(f"{place(int(np.argmax(high < low)))}: no count is in its range.")
    return np.stack([low, high]), False


def with_rest(
    ranges: np.ndarray, keys: pd.DataFrame, areas: pd.Index, sizes: Any, rest: Any, unit: str | None
) -> tuple[np.ndarray, pd.DataFrame]:
    """With a level for whoever a variable leaves out of an area's size, which by default is its largest total."""
    if pd.api.types.is_list_like(rest) or (locate(pd.Index([rest]), keys["level"]) >= 0).any():
        raise InputError(f"rest={rest!r} must be one name that no level has yet.")
    variables, names = pd.factorize(keys["variable"], use_na_sentinel=False)
    least, most = ranges @ (variables[:, None] == np.arange(len(names)))
    whole = (least.max(axis=1), most.max(axis=1)) if sizes is None else (sizes, sizes)
    left = np.stack([whole[0][:, None] - most, whole[1][:, None] - least]).clip(min=0).round(6)
    is_short = left[0].any(axis=0)
    for at in np.flatnonzero(is_short).tolist() if unit is None and len(areas) > 1 else ():
        if np.allclose(most[most[:, at] > 0, at], 100, atol=1.5):
            raise InputError(
                f"{names[at]!r} adds up to 100 in every area, as percentages do. Say what the numbers are with unit= "
                "(--unit), count or percent. If only some are percentages, write those with a % sign."
            )
    if sizes is None and is_short.sum() > 1:
        at = int(np.where(is_short, (left[0] > 0).sum(axis=0), np.inf).argmin())
        warn(
            f"{names[at]!r} also counts fewer people than another variable, in {(left[0, :, at] > 0).sum():,} area(s) "
            f"such as {listing(areas[left[0, :, at] > 0][:1])}, so it too has the level {rest!r}."
        )
    added = pd.DataFrame({"variable": names[is_short], "level": rest})
    return np.concatenate([ranges, left[:, :, is_short]], axis=2), pd.concat([keys, added], ignore_index=True)


def filled_in(ranges: np.ndarray, variables: np.ndarray, sizes: Any) -> tuple[np.ndarray, np.ndarray]:
    """Whole counts near the middle of their ranges, at which an area's totals agree if they can; and what is open."""
    design = 1.0 * (variables[:, None] == np.arange(variables.max() + 1))
    (low, high), (least, most) = ranges, ranges @ design
    fewest, largest = (least.max(axis=1), most.min(axis=1)) if sizes is None else (sizes, sizes)
    size = np.round((fewest + largest) / 2).clip(fewest, np.maximum(fewest, largest))[:, None]
    table = low + (high - low) * ((size - least) / (most - least).clip(min=1e-9)).clip(0, 1)[:, variables]
    for area, variable in zip(*np.nonzero(least < most), strict=True):
        own = (variables == variable) & (low[area] < high[area])
        table[area, own] = parsing.whole_people(table[area, own])
    at_least = np.maximum(low, high - (most - fewest[:, None])[:, variables])
    at_most = np.minimum(high, low + (largest[:, None] - least)[:, variables])
    return table, np.stack([at_least, at_most])
