"""Telling the totals among areas, and among their levels, from the table of people by area and level."""

import re
from typing import Any

import numpy as np
import pandas as pd

from cobayes.data.core.errors import InputError
from cobayes.data.core.labels import fold
from cobayes.data.core.totals import are_totals, is_plainly_named, set_aside

_NO_COINCIDENCE = 1000
"""A sum of counts from which a lone row that equals its neighbours' sum does not do so by chance."""


def _sums_of_runs(rows: np.ndarray) -> np.ndarray:
    """Which rows are the sum of a run of those just above, leaving out other such sums."""
    found, lengths = np.zeros(len(rows), dtype=bool), np.zeros(len(rows), dtype=int)
    running, count = np.zeros(rows.shape[1]), 0
    starts = {running.tobytes(): 0}
    for at in np.flatnonzero(rows.any(axis=1)):
        start = starts.get((running - rows[at] + 0.0).tobytes())
        if start is None or (count - start == 1 and found[at - 1]):
            running, count = running + rows[at], count + 1
            starts[running.tobytes()] = count
        else:
            found[at], lengths[at] = True, count - start
    # Subtotals cover most of a table. Small areas can add up by chance, and two areas can be equal.
    is_system = 2 * rows[lengths > 1].sum() >= rows[~found].sum()
    return found if is_system else (lengths > 1) & (rows.sum(axis=1) >= _NO_COINCIDENCE)


def _sums_of_namesakes(table: np.ndarray, areas: pd.Index, total_rows: bool | None) -> np.ndarray:
    """Which areas are towns that stand among their precincts, as Ashby does with Ashby 1 and Ashby 2."""
    names = [re.sub(r"\b(town|city|village|borough) of | (town|city|county)$", "", fold(area)) for area in areas]
    places, parts = {name: at for at, name in enumerate(names)}, dict[int, list[int]]()
    for at, name in enumerate(names):
        heads = [name[: end.start()] for end in re.finditer(r"\b", name) if 0 < end.start() < len(name)]
        for head in [head for head in heads if head in places][-1:]:
            parts.setdefault(places[head], []).append(at)
    sums = {}
    for at, own in parts.items():  # Ashby Falls may be another town
        numbered = [each for each in own if each not in parts and re.search(r"\d", names[each][len(names[at]) :])]
        if table[at].any():
            sums[at] = min(
                table[own].sum(axis=0), table[numbered].sum(axis=0), key=lambda whole: abs(whole - table[at]).sum()
            )
    exact = [at for at, whole in sums.items() if np.allclose(table[at], whole, rtol=0.02)]
    near = [at for at, whole in sums.items() if at not in exact and 0.8 < table[at].sum() / max(whole.sum(), 1) < 1.25]
    near = [at for at in near if len(parts[at]) > 1]
    found = np.zeros(len(areas), dtype=bool)
    for towns, verdict in ((exact, True), (near, None)):
        if towns and (verdict or exact or len(towns) > len(sums) / 2):
            others = f", like {len(towns) - 1:,} more," * (len(towns) > 1)
            found[towns] = set_aside(f"The {areas.name} {str(areas[towns[0]])!r}{others}", verdict, total_rows)
    return found


def total_areas(
    table: np.ndarray, areas: pd.Index, order: np.ndarray, are_shares: bool, total_rows: bool | None
) -> Any:
    """The areas that are totals, by their numbers or their names. ``order`` is that in which they were listed."""
    found = np.zeros(len(areas), dtype=bool)
    if total_rows is False:
        return found
    towns = found.copy() if are_shares else _sums_of_namesakes(table, areas, total_rows)
    order = order[~towns[order]]
    for listed in (order, order[::-1]) if not are_shares and table.any(axis=1).sum() > 3 else ():
        listed = listed[~found[listed]]
        found[listed] = _sums_of_runs(table[listed].round())
    if found.any():
        others = f", like {found.sum() - 1:,} more," * int(found.sum() > 1)
        set_aside(f"The {areas.name} {str(areas[found][0])!r}{others}", True, total_rows)

    found |= towns
    kept = table[~found].sum(axis=0)
    for at in np.flatnonzero(found):
        if table[at].sum() > table[~found].sum(axis=1).max() and (kept == 2 * table[at]).all() and found.sum() == 1:
            raise InputError(
                f"The others add up to twice the {areas.name} {str(areas[at])!r}, so some of them are sums of others. "
                "Keep only the smallest areas, or pass total_rows=False (--no-total-rows)."
            )
    is_named = np.array([isinstance(each, str) and is_plainly_named(each) for each in areas]) | are_totals(areas)
    whole, marks = (
        table[~found & ~is_named].sum(axis=0),
        np.r_[-1, np.flatnonzero((found | is_named)[order]), len(order)],
    )
    for before, at, after in zip(marks, marks[1:], marks[2:], strict=False):
        if not found[order[at]]:
            sums = whole, table[order[before + 1 : at]].sum(axis=0), table[order[at + 1 : after]].sum(axis=0)
            is_sum = are_shares or any(np.allclose(table[order[at]], each, rtol=0.02) for each in sums)
            verdict = is_sum or (None if is_plainly_named(areas[order[at]]) else False)
            found[order[at]] = set_aside(f"The {areas.name} {areas[order[at]]!r}", verdict, total_rows)

    rest = table[~found].sum(axis=0) - table
    is_half = np.isclose(table, rest, rtol=0.02, atol=0.001 * table.sum(axis=1, keepdims=True)).all(axis=1) & ~found
    if is_half.sum() == 1 and table[~found].any(axis=1).sum() > 2 and not are_shares:
        verdict = bool((table == rest)[is_half].all()) or None
        found |= is_half & set_aside(f"The {areas.name} {str(areas[is_half][0])!r}", verdict, total_rows)
    return found


def total_levels(ranges: np.ndarray, keys: pd.DataFrame, total_rows: bool | None) -> np.ndarray:
    """The levels that are the sum of their variable's others in every area; or are more than that, and named totals."""
    (low, high), found = ranges, np.zeros(len(keys), dtype=bool)
    variables = pd.factorize(keys["variable"], use_na_sentinel=False)[0]
    if total_rows is False or high.any(axis=1).sum() < 3:
        return found
    for at, (variable, level) in enumerate(keys[["variable", "level"]].to_numpy()):
        others = (variables == variables[at]) & (np.arange(len(keys)) != at)
        if high[:, others].any(axis=0).sum() > 1 and (high[:, at] >= low[:, others].sum(axis=1)).all():
            is_sum = bool(
                (low[:, at] <= high[:, others].sum(axis=1)).all() and (low[:, at] == high[:, at]).mean() > 0.5
            )
            if is_sum or is_plainly_named(fold(level)):
                found[at] = set_aside(f"The level {str(level)!r} of {str(variable)!r}", is_sum or None, total_rows)
    return found
