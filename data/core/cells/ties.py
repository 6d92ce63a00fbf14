"""Networks: keeping each undirected tie once, and reading a networkx graph."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from cobayes.data.core.cells import entries
from cobayes.data.core.cells.keys import cell_codes, cell_keys, contains
from cobayes.data.core.errors import InputError, listing
from cobayes.data.core.labels import as_index, as_list

Pair = Sequence[int]
"""The positions of the two axes over the same entities."""


def turned(codes: Any, pair: Pair) -> np.ndarray:
    """The same cells in the other direction."""
    order = np.arange(len(codes))
    order[list(pair)] = pair[::-1]
    return np.asarray(codes)[order]


def ordered(codes: Any, pair: Pair) -> np.ndarray:
    """Each cell in the direction in which an undirected tie is kept: from the earlier label to the later."""
    return np.where(codes[pair[0]] > codes[pair[1]], turned(codes, pair), codes)


def returned_share(codes: np.ndarray, shape: Sequence[int], pair: Pair) -> float:
    """Of sorted cells between two labels, the share that is also there in the other direction; NaN without any."""
    between = codes[:, codes[pair[0]] != codes[pair[1]]]
    found = contains(cell_keys(between, shape), np.sort(cell_keys(turned(between, pair), shape)))
    return float(found.mean()) if found.size else math.nan


def _sorted_rows(keys: np.ndarray, values: np.ndarray) -> np.ndarray:
    return np.lexsort([*values.T, keys])


def once(
    codes: Any, values: np.ndarray, shape: Sequence[int], pair: Pair, rule: str, describe: Callable[[Any], str]
) -> tuple[np.ndarray, np.ndarray, list[str]]:
    """As `entries.combine`, for undirected ties. A list whose one direction mirrors the other is never added up."""
    keys, (first, second) = cell_keys(ordered(codes, pair), shape), (codes[at] for at in pair)
    one, other = (np.flatnonzero(side) for side in (first < second, first > second))
    if len(one) == len(other):
        one, other = (rows[_sorted_rows(keys[rows], values[rows])] for rows in (one, other))
        if np.array_equal(keys[one], keys[other]) and np.array_equal(values[one], values[other], equal_nan=True):
            return entries.combine(keys[first <= second], values[first <= second], rule, describe)
    if rule != "error":
        return entries.combine(keys, values, rule, describe)
    entries.combine(cell_keys(np.asarray(codes), shape), values[:, :0], rule, describe)  # twice in one direction
    keys, starts = np.unique(keys[order := keys.argsort()], return_index=True)
    low, high = (each.reduceat(values[order], starts) for each in (np.fmin, np.fmax))
    if (differ := (low < high).any(axis=1)).any():
        raise InputError(
            f"The tie {describe(keys[differ][0])} has a different value in each direction ({differ.sum():,} "
            "tie(s) in all). Choose how to combine them with duplicates= (--duplicates): mean, last or sum."
        )
    return keys, low, []


def unknown_once(keys: np.ndarray, shape: Sequence[int], pair: Pair) -> np.ndarray:
    """Sorted unknown cells as undirected ones. A triangle that is wholly blank only spares a table its mirror image."""
    codes = cell_codes(keys, shape)
    triangle = math.prod(shape) // shape[pair[0]] * (shape[pair[0]] - 1) // 2
    for side in (codes[pair[0]] < codes[pair[1]], codes[pair[0]] > codes[pair[1]]):
        if side.sum() == triangle:
            return np.unique(cell_keys(ordered(codes[:, ~side], pair), shape))
    return np.unique(cell_keys(ordered(codes, pair), shape))


def from_networkx(graph: Any, axes: Sequence[str], values: Any) -> dict[str, Any]:
    """The arguments of `Relation.from_frame`. ``values=True`` takes the weights, if any edge has one."""
    if not all(hasattr(graph, name) for name in ("nodes", "edges", "is_directed")):
        raise InputError(f"graph must be a networkx graph, not a {type(graph).__name__}.")
    edges, axes = list(graph.edges(data=True)), as_list(axes)
    if len(axes) < 2:
        raise InputError(f"axes must name the two ends of a tie, such as ['source', 'target'], not {axes}.")
    if isinstance(values, bool):
        values = ["weight"] * (values and any("weight" in edge[2] for edge in edges))
    frame = pd.DataFrame({axis: as_index(edge[at] for edge in edges) for at, axis in enumerate(axes[:2])})
    for name in [*axes[2:], *as_list(values)]:
        if not any(name in edge[2] for edge in edges):
            others = listing(sorted({key for edge in edges for key in edge[2]}, key=str)) or "none"
            raise InputError(f"No edge of the graph has the attribute {name!r}. They have {others}.")
        frame[name] = [edge[2].get(name, 1 if name == "weight" else None) for edge in edges]
    return {"frame": frame, "axes": axes, "values": values, "shared": axes[:2], "directed": graph.is_directed()} | {
        "labels": dict.fromkeys(axes[:2], as_index(list(graph.nodes))),
        "total_rows": False,
    }
