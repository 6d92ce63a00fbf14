"""The levels of a variable's margin: which are its totals, and in what order they stand."""

from typing import Any

import numpy as np
import pandas as pd

from cobayes.data.core.labels import as_index, canonical, fold, order_of
from cobayes.data.core.parsing import is_answer, rough_number
from cobayes.data.core.totals import are_totals, may_be_totals, set_aside, summary_rows

_SCALES = [
    "none, very low, low, medium, middle, moderate, high, very high",
    "none, mild, moderate, severe",
    "small, medium, large",
    "never, rarely, seldom, occasionally, sometimes, often, usually, always",
    "strongly disagree, disagree, neutral, neither agree nor disagree, agree, strongly agree",
    "very poor, poor, fair, good, very good, excellent",
]


def in_order(levels: pd.Series, what: str, order: pd.Index | None) -> pd.Index:
    """In the order of their categories, or in the one given, or along a usual scale, or else in natural order."""
    order = order if order_of(levels) is None else order_of(levels)
    for scale in (each.split(", ") for each in _SCALES if order is None and len(levels) > 2):
        if set(map(fold, levels)) <= set(scale):
            order = as_index(sorted(levels, key=lambda level: (scale.index(fold(level)), level)))
    return canonical(levels, what, order)


def without_totals(counts: pd.DataFrame, population: float | None, unit: str | None, total_rows: bool | None) -> Any:
    """The rows of ``variable``, ``level`` and ``count`` that are no totals."""
    counts = counts[~summary_rows(counts[["variable", "level"]], total_rows)]
    if total_rows is False:
        return counts
    figures = pd.Series([rough_number(cell) for cell in counts["count"]], dtype=float)
    variables = pd.factorize(counts["variable"], use_na_sentinel=False)[0]
    is_sure, sums = are_totals(counts["level"]), figures.groupby(variables).sum()
    is_half = np.isclose(2 * figures, sums[variables], rtol=1e-3) & (np.bincount(variables)[variables] > 2)
    # Half the people may have given one answer. The variables that have no such level, or one so named, tell.
    is_named = is_sure | (is_half & may_be_totals(counts["level"], total_rows))
    halves = counts["level"][is_half].astype(str)
    if len(halves) == len(sums) and halves.nunique() == 1 and len(halves.iloc[0]) > 1 and not is_answer(halves.iloc[0]):
        is_named |= is_half
    rest = figures.mask(is_named, 0).groupby(variables).sum()
    plain = [
        *sums[np.setdiff1d(variables, variables[is_sure | is_half])],
        *([population] if population and not unit else []),
    ]
    found = is_sure | is_half
    for at in np.flatnonzero(found):
        own, level = variables[at], counts["level"].iloc[at]
        is_level = np.isclose(sums[own], plain, rtol=0.02).any() and (variables == own).sum() > 1
        if is_named[at]:
            is_sum = bool(np.isclose(figures[at], rest[own], rtol=0.02) or (variables == own).sum() == 1)
            verdict = False if is_level else is_sum or (None if figures[at] > rest[own] / 2 else False)
        else:
            is_confirmed = np.isclose(figures[at], [*plain, *rest[variables[is_named]]], rtol=0.02).any()
            is_chance = figures[at] < 100 or not figures[at] % 50 or len(set(variables[found])) < len(sums)
            verdict = False if is_level else bool(is_confirmed) or (False if is_chance else None)
        what = f"The level {str(level)!r} of {str(counts['variable'].iloc[at])!r}"
        found[at] = (is_sure[at] or verdict is not False) and set_aside(what, verdict, total_rows)
    return counts[~found]
