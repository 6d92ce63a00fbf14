"""The levels of a variable's margin: which are its totals, and in what order they stand."""

from typing import Any

import numpy as np
import pandas as pd

from cobayes.data.core.labels import as_index, canonical, fold, order_of
from cobayes.data.core.parsing import to_number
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
    named = may_be_totals(counts["level"], total_rows)
    if not named.any():
        return counts
    figures = pd.Series([to_number(cell) for cell in counts["count"]], dtype=float)
    variables = pd.factorize(counts["variable"], use_na_sentinel=False)[0]
    is_sure = are_totals(counts["level"])
    named &= is_sure | np.isclose(2 * figures, figures.groupby(variables).transform("sum"), rtol=1e-3)
    named &= is_sure | (np.bincount(variables)[variables] > 2)
    sums, rest = figures.groupby(variables).sum(), figures.mask(named, 0).groupby(variables).sum()
    # "All" can be an answer that half the people gave. It is one where the margins agree only with it.
    references = [*sums[np.setdiff1d(variables, variables[named])], *([population] if population and not unit else [])]
    for at in np.flatnonzero(named):
        own = variables[at]
        is_sum = bool(np.isclose(figures[at], rest[own], rtol=0.02) or (variables == own).sum() == 1)
        is_level = np.isclose(sums[own], references, rtol=0.02).any() and (variables == own).sum() > 1
        verdict = False if is_level else is_sum or (None if figures[at] > rest[own] / 2 else False)
        what = f"The level {counts['level'].iloc[at]!r} of {str(counts['variable'].iloc[at])!r}"
        named[at] = (is_sure[at] or verdict is True) and set_aside(what, verdict, total_rows)
    return counts[~named]
