"""Arrays, restated as the arguments of `Relation.from_frame`, and what their zeros mean."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from cobayes.data.core import parsing
from cobayes.data.core.errors import InputError, require_choice, warn
from cobayes.data.core.frames import are_row_numbers
from cobayes.data.core.labels import as_list, as_text, distinct, order_of


def is_network(options: Mapping[str, Any]) -> bool:
    """Whether the options of `Relation.from_frame` put two axes over the same entities."""
    return bool(options.get("shared")) or options.get("directed") is not None


def _are_zeros_absent(dense: np.ndarray, labels: list[pd.Index], options: Mapping[str, Any]) -> bool:
    """They are in an adjacency matrix, unless it also has blanks to say so."""
    require_choice("zeros", options.get("zeros"), [None, "absent", "value"])
    if options.get("zeros") or not (dense == 0).any():
        return options.get("zeros") == "absent"
    is_square = dense.ndim == 2 and len(labels[0]) == len(labels[1])
    if not is_network(options):
        if not is_square or len(dense) < 3:
            return False
        is_alike = not are_row_numbers(labels[0]) and set(map(as_text, labels[0])) == set(map(as_text, labels[1]))
        is_alike |= np.array_equal(dense, dense.T, equal_nan=True) or not np.nan_to_num(dense.diagonal()).any()
        if not is_alike or not (dense == 0)[~np.eye(len(dense), dtype=bool)].any():
            return False
    sides = [dense[np.triu_indices(len(dense), 1)], dense[np.tril_indices(len(dense), -1)]] if is_square else [dense]
    if any((side == 0).any() for side in sides) and any(0 < np.isnan(side).mean() < 1 for side in sides):
        raise InputError(
            "The matrix has both zeros and blanks. A 0 could be no tie, and a blank unknown (zeros='absent', --zeros "
            "absent); or a tie's value, and a blank no tie (zeros='value')."
        )
    if not is_network(options):
        warn("It is taken as an adjacency matrix, in which 0 is no tie. If 0 is a value, pass zeros='value' (--zeros).")
    return True


def from_array(
    array: Any, axes: Sequence[str] | None, value: Any, labels: Mapping[str, Iterable[Any]], options: Mapping[str, Any]
) -> dict[str, Any]:
    """A NumPy array, a SciPy sparse matrix or an xarray DataArray. ``value=True`` leaves a value's name open."""
    vector, is_named = pd.api.types.is_list_like(value), value is not True
    value = value or None if is_named else "value"
    if hasattr(array, "dims"):
        dims = list(array.dims)[:-1] if vector else list(array.dims)
        if axes is not None and set(axes) <= set(array.dims):
            array, dims = array.transpose(*axes, ...), list(axes)
        axes = axes or [str(dim) for dim in dims]
        labels = {axis: array[dim].to_numpy() for axis, dim in zip(axes, dims, strict=False)} | dict(labels)
        value = str(array.name) if value == "value" and array.name is not None else value
    if isinstance(array, pd.DataFrame) and not labels and not isinstance(array.columns, pd.RangeIndex):
        warn("An array is labelled by position. To keep a DataFrame's own labels, use Relation.from_wide.")
    is_boolean = getattr(array, "dtype", None) == np.bool_
    if not sparse.issparse(array):
        array = np.ma.filled(array.astype(float), np.nan) if np.ma.isMaskedArray(array) else np.asarray(array)
    if array.dtype.kind not in "biuf":
        raise InputError(f"The array must hold numbers, not {array.dtype}.")
    names = [] if is_boolean or array.dtype.kind == "b" else as_list(value)
    shape = array.shape[:-1] if vector else array.shape
    axes = list(axes or (["row", "column"] if len(shape) == 2 else [f"axis{at}" for at in range(len(shape))]))
    if len(axes) != len(shape) or (vector and array.shape[-1] != len(names)):
        raise InputError(f"An array of shape {array.shape} does not match axes {axes} and values {names}.")
    known = {}
    for axis, size in zip(axes, shape, strict=True):
        known[axis] = distinct(labels.get(axis, range(size)), f"The labels of {axis!r}")
        if (order := order_of(labels.get(axis))) is not None:
            known[axis] = pd.CategoricalIndex(known[axis], order, ordered=True)
        if len(known[axis]) != size:
            raise InputError(f"Axis {axis!r} has {size} positions but {len(known[axis])} labels.")

    def cells(positions: Sequence[np.ndarray]) -> pd.DataFrame:
        return pd.DataFrame({axis: known[axis][at] for axis, at in zip(axes, positions, strict=True)})

    unknown = None
    if sparse.issparse(array):
        stored = sparse.coo_array(array)
        is_padded = array.format == "bsr" or options.get("zeros") == "absent"
        kept = ~(np.isnan(stored.data) & bool(names)) & ~((stored.data == 0) & is_padded)
        positions, found = tuple(each[kept] for each in stored.coords), stored.data[kept].astype(float)[:, None]
        names = names if is_named or not np.isin(found, (0, 1)).all() or options.get("zeros") == "value" else []
    else:
        dense = array.astype(float).reshape(*shape, len(names) if vector else 1)
        is_binary = len(names) == 1 and set(pd.unique(dense[~np.isnan(dense)])) == {0, 1}
        names = [] if is_binary and not is_named and options.get("zeros") != "value" else names
        if not names and parsing.are_ticks(dense):
            warn("Every cell is 1 or blank, as tick boxes are, so a blank is absent. List unknown cells with unknown=.")
            dense = np.nan_to_num(dense)
        is_listed = ~np.isnan(dense).all(axis=-1) if names else dense[..., 0] != 0
        if len(names) == 1 and _are_zeros_absent(dense[..., 0], list(known.values()), options):
            has_zeros = (dense == 0).sum() > (np.diagonal(dense) == 0).sum()
            unknown = cells(np.nonzero(~is_listed & has_zeros))
            is_listed &= dense[..., 0] != 0
        elif is_binary and names and not options.get("zeros"):
            warn(
                f"The cells are all 0 or 1, and as {names[0]!r} a 0 is a present value. If it means absent, pass "
                "value=None (leave out --values)."
            )
        positions = np.nonzero(is_listed)
        found = dense[positions]
    frame = cells(positions)
    if names:
        frame = frame.assign(**dict(zip(names, found.T, strict=True)))
        return {"frame": frame, "axes": axes, "values": names, "unknown": unknown, "labels": known}
    if is_network(options) and (is_weight := ~np.isin(found, (0, 1)) & ~np.isnan(found)).any():
        warn("The ties' weights are left out. To keep them, name them with value= (--values).")
        found[is_weight] = 1
    flags = parsing.answers(found[:, 0], lambda at: f"Cell {tuple(map(str, frame.iloc[at]))}")
    return {"frame": frame[flags == 1], "axes": axes, "unknown": frame[np.isnan(flags)], "labels": known}
