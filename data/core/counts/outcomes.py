"""The variables of a `Margins` that its one-way counts lack: a survey's outcomes, and those of further tables."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from cobayes.data.core.counts import constraints
from cobayes.data.core.counts.levels import in_order
from cobayes.data.core.counts.records import FEWEST
from cobayes.data.core.errors import InputError, listing
from cobayes.data.core.labels import as_index, as_list, distinct, order_of, require_columns
from cobayes.data.core.parsing import is_blank
from cobayes.data.core.totals import are_totals

_MOST_LEVELS, _SWEEPS = 100, 5


def _levels(column: pd.Series, name: Any, order: pd.Index | None) -> pd.Index:
    """Those that are there, or all the categories of a column that has them."""
    is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
    found = column.cat.categories if is_categorical else column.dropna().unique()
    found = as_index(each for each in found if not is_blank(each) or str(each).casefold() == "none")
    if not 1 < len(found) <= _MOST_LEVELS:
        raise InputError(
            f"{name!r} has {len(found):,} level(s), and must have from 2 to {_MOST_LEVELS}. Put numbers into bands, as "
            "with pandas.cut, and list levels that no record has as its categories."
        )
    return in_order(pd.Series(found), f"Variable {name!r}", order)


def further_levels(
    known: Any, outcomes: Any, tables: Sequence[pd.DataFrame], records: Any, coarse: Sequence[Any]
) -> dict[Any, pd.Index]:
    """Of the variables that only tables have, beside the records or among the ``coarse`` ones; then of the outcomes."""
    names = distinct(as_list(outcomes), "outcomes").tolist()
    if taken := [name for name in names if name in known]:
        raise InputError(
            f"{listing(taken)} has a margin, or names the areas, and so is no outcome. Take it out of outcomes."
        )
    asked = records if isinstance(records, pd.DataFrame) else pd.DataFrame()
    found: dict[Any, pd.Index] = {}
    for table in tables:
        for name in (each for each in table if each in (*names, *asked, *coarse) and each not in (*known, *found)):
            own = table[name][~are_totals(table[name])]
            order = order_of(own) if name not in asked else order_of(asked[name])
            found[name] = _levels(own.astype(object), name, order)
    for name in (name for name in names if name not in found):
        if asked.empty:
            raise InputError(f"The outcome {name!r} has no margin, so it needs records.")
        require_columns(asked, [name], "records")
        found[name] = _levels(asked[name], name, order_of(asked[name]))
    return found


def _raked_weights(data: Any) -> np.ndarray:
    """Roughly: each level has half a record more, so that a rare one gets no extreme weight."""
    codes, weights = data.records.to_numpy(), data.record_weights.copy()
    for (axis,), counts in [each for each in data.given.items() if len(each[0]) == 1] * _SWEEPS:
        is_known = ~np.isnan(codes[:, axis])
        own = codes[is_known, axis].astype(int)
        seen = np.bincount(own, weights[is_known], len(counts))
        weights[is_known] *= ((seen.sum() * counts / data.population + 0.5) / (seen + 0.5))[own]
    return weights


def add_rough_margins(data: Any) -> None:
    """For each outcome: the raked records' shares, moved as far as impossible cells demand. A fit starts from them."""
    if not data.outcomes:
        return
    shares, codes, weights = {}, data.records.to_numpy(), _raked_weights(data)
    for axis in data.axes_of(data.outcomes):
        is_known = ~np.isnan(codes[:, axis])
        if not is_known.any():
            raise InputError(f"No record has the outcome {data.variables[axis]!r}.")
        counts = np.bincount(codes[is_known, axis].astype(int), weights[is_known], data.shape[axis])
        counts = (FEWEST * (counts / FEWEST).round()).clip(min=1)  # since a saved fit keeps them
        shares[axis] = counts / counts.sum()
    given = data.given
    for axes in (
        each for each in constraints.tied(data, [*given, *((axis,) for axis in shares)]) if shares.keys() & set(each)
    ):
        table = constraints.allowed_cells(data, axes) * reduce(
            np.multiply.outer, [shares.get(axis, np.ones(data.shape[axis])) for axis in axes]
        )
        margins = {tuple(map(axes.index, key)): each for key, each in given.items() if key[0] in axes}
        table = constraints.rake(table, {(): np.array(data.population)} | margins)
        for axis in shares.keys() & set(axes):
            data.known[(axis,)] = np.einsum(table, range(len(axes)), [axes.index(axis)])
