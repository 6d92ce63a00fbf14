"""Wide tables and arrays, restated as the arguments of `Relation.from_frame`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from cobayes.data.core.errors import InputError
from cobayes.data.core.labels import as_list, distinct
from cobayes.data.core.parsing import answers, numbers


def from_wide(frame: pd.DataFrame, axes: Sequence[str] | None, value: str | None) -> dict[str, Any]:
    """A DataFrame with a row and a column for each label."""
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"Wide data must be a DataFrame, not {type(frame).__name__}.")
    names = list(axes or [frame.index.name or "row", frame.columns.name or "column"])
    if len(frame.columns) and all(pd.api.types.is_bool_dtype(dtype) for dtype in frame.dtypes):
        value = None
    parse = answers if value is None else numbers
    matrix = np.empty(frame.shape)
    for at, label in enumerate(frame.columns):
        matrix[:, at] = parse(frame.iloc[:, at], lambda row: f"Row {frame.index[row]}, column {label!r}")
    return from_array(matrix, names, value, dict(zip(names, [frame.index, frame.columns], strict=False)))


def from_array(
    array: Any, axes: Sequence[str] | None, value: str | Sequence[str] | None, labels: Mapping[str, Iterable[Any]]
) -> dict[str, Any]:
    """A NumPy array, a SciPy sparse matrix or an xarray DataArray."""
    vector = value is not None and not isinstance(value, str)
    if hasattr(array, "dims"):
        dims = list(array.dims)[:-1] if vector else list(array.dims)
        if axes is not None and set(axes) <= set(array.dims):
            array, dims = array.transpose(*axes, ...), list(axes)
        axes = axes or [str(dim) for dim in dims]
        labels = {axis: array[dim].to_numpy() for axis, dim in zip(axes, dims, strict=False)} | dict(labels)
        value = str(array.name) if value == "value" and array.name is not None else value
    if not sparse.issparse(array):
        array = np.ma.filled(array.astype(float), np.nan) if np.ma.isMaskedArray(array) else np.asarray(array)
    if array.dtype.kind not in "biuf":
        raise InputError(f"The array must hold numbers, not {array.dtype}.")
    names = [] if array.dtype.kind == "b" else as_list(value)
    shape = array.shape[:-1] if vector else array.shape
    axes = list(axes or (["row", "column"] if len(shape) == 2 else [f"axis{at}" for at in range(len(shape))]))
    if len(axes) != len(shape) or (vector and array.shape[-1] != len(names)):
        raise InputError(f"An array of shape {array.shape} does not match axes {axes} and values {names}.")
    known = {}
    for axis, size in zip(axes, shape, strict=True):
        known[axis] = distinct(labels.get(axis, range(size)), f"The labels of {axis!r}")
        if len(known[axis]) != size:
            raise InputError(f"Axis {axis!r} has {size} positions but {len(known[axis])} labels.")

    def cells(positions: Sequence[np.ndarray]) -> pd.DataFrame:
        return pd.DataFrame({axis: known[axis][at] for axis, at in zip(axes, positions, strict=True)})

    if sparse.issparse(array):
        stored = sparse.coo_array(array)
        positions, found = stored.coords, stored.data.astype(float)[:, None]
    else:
        dense = array.astype(float).reshape(*shape, -1)
        positions = np.nonzero(~np.isnan(dense).all(axis=-1) if names else dense[..., 0] != 0)
        found = dense[positions]
    frame = cells(positions)
    if names:
        return {
            "frame": frame.assign(**dict(zip(names, found.T, strict=True))),
            "axes": axes,
            "values": names,
            "labels": known,
        }
    flags = answers(pd.Series(found[:, 0]), lambda at: f"Cell {tuple(map(str, frame.iloc[at]))}")
    return {"frame": frame[flags == 1], "axes": axes, "unknown": frame[np.isnan(flags)], "labels": known}
