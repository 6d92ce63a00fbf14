"""Checking a long table of cells, and coding it as sorted positions."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from cobayes.data.core.cells.sorting import factorised, renumbered, sort_cells
from cobayes.data.core.errors import InputError
from cobayes.data.core.labels import as_index, as_list, canonical, distinct, joined, locate, order_of, require_columns

_RESERVED = ("presence", "new_label", "score", "entries", "chain", "draw")


def check_names(axes: tuple[Any, ...], values: tuple[Any, ...], covariates: tuple[Any, ...] = ()) -> None:
    """Check the names of the axes, the values and the covariates."""
    if len(axes) < 2:
        raise InputError(f"axes must name at least two columns, such as ['user', 'movie'], not {list(axes)}.")
    if covariates and not values:
        raise InputError(
            "Covariates bear on the values, so values= (--values) must name a column: an absent cell has no row to "
            "give its own. What is known of each label goes in features= (--features)."
        )
    derived = [f"{value}_{suffix}" for value in values for suffix in ("mean", "low", "high")]
    for name in distinct(
        axes + values + covariates, "axes, values and covariates" if covariates else "axes and values"
    ):
        if not isinstance(name, str):
            raise InputError(f"Axes and values need names that are text, not {name!r}. Rename the column.")
        if name in ([*_RESERVED, *derived] if name in axes else ["present", "presence"]):
            raise InputError(f"A column cannot be called {name!r}: results use that name. Rename the column.")


def shared_pair(shared: Any, axes: tuple[str, ...]) -> tuple[str, ...]:
    """The two axes that share a clustering, given as a pair, a list of one pair, or a dict."""
    if not shared:
        return ()
    groups = as_list(shared)
    if isinstance(shared, Mapping):
        groups = [[key, value] if isinstance(value, str) else value for key, value in shared.items()]
    elif shared is True:
        groups = list(axes[:2])
    names = groups if all(isinstance(name, str) for name in groups) else [n for g in groups for n in as_list(g)]
    pair = tuple(axis for axis in axes if axis in names)
    if len(pair) != 2 or len(names) != 2:
        raise InputError(f"shared must name exactly two of the axes {list(axes)}, not {shared!r}.")
    return pair


def encode(
    frames: list[pd.DataFrame], axes: tuple[str, ...], pair: tuple[str, ...], declared: Mapping[str, Iterable[Any]]
) -> tuple[dict[str, pd.Index], list[list[np.ndarray]]]:
    """Each axis's labels, and each frame's cells as positions among them."""
    require_columns(pd.DataFrame(columns=axes), declared, "labels= names an axis that the data lacks: it")
    factored: dict[str, list[tuple[np.ndarray, pd.Index]]] = {axis: [] for axis in axes}
    for axis in axes:
        for frame in frames:
            try:
                codes, uniques = factorised(frame[axis])
            except TypeError:
                raise InputError(f"Column {axis!r} holds lists. Give each label a row of its own.") from None
            if codes.min() < 0:
                raise InputError(f"Row {frame.index[np.argmax(codes < 0)]} has no {axis!r}. Fill it in or drop it.")
            factored[axis].append((codes, as_index(uniques)))
    known = {}
    for axis in axes:
        group = pair if axis in pair else (axis,)
        sources = [uniques for name in group for _, uniques in factored[name]]
        sources += [as_index(declared[name]) for name in group if name in declared]
        orders = [order_of(each) for name in group for each in (frames[0][name], declared.get(name))]
        order = next((each for each in orders if each is not None), None)
        union = canonical(sources[0], f"Axis {axis!r}", order)
        for source in sources[1:]:
            new = source[locate(union, source) < 0]
            union = canonical(joined(union, new), f"Axis {axis!r}", order) if len(new) else union
        known[axis] = union
    coded = [[_among(known[axis], *factored[axis].pop(0)) for axis in axes] for _ in frames]
    return known, coded


def _among(known: pd.Index, codes: np.ndarray, labels: pd.Index) -> np.ndarray:
    places = locate(known, labels)
    return codes if (places == np.arange(len(places))).all() else renumbered(codes, places)


def combine(keys: np.ndarray, values: np.ndarray, rule: str, describe: Any) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """Sort the cells and reduce each repeated one to a single entry. The arguments may be left shuffled."""
    if (keys[1:] > keys[:-1]).all():
        return keys, values, []
    keys, values = sort_cells(keys, values)
    repeated = keys[1:] == keys[:-1]
    if not repeated.any():
        return keys, values, []
    if rule == "error":
        raise InputError(
            f"Cell {describe(keys[np.argmax(repeated)])} is listed more than once ({repeated.sum():,} repeat(s) in "
            "all). Choose how to combine them with duplicates= (--duplicates): mean, last or sum."
        )
    groups = pd.DataFrame(values).groupby(keys)
    combined = groups.mean() if rule == "mean" else groups.sum(min_count=1) if rule == "sum" else groups.tail(1)
    return (
        np.unique(keys),
        combined.to_numpy(dtype=float, copy=True),
        [f"{repeated.sum():,} repeat(s) combined by {rule}"],
    )
