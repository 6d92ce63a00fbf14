"""Cells of a grid as single integers, which sort and search quickly."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from cobayes.data.core.cells.sorting import for_each, parts_of


def cell_keys(codes: Any, shape: Sequence[int]) -> np.ndarray:
    """One integer a cell, in row-major order."""
    keys = np.empty(len(codes[0]), np.int64)

    def fill(part: slice) -> None:
        keys[part] = codes[0][part]
        for places, size in zip(codes[1:], shape[1:], strict=True):
            keys[part] *= size
            keys[part] += places[part]

    for_each(fill, parts_of(len(keys)))
    return keys


def cell_codes(keys: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """The inverse of `cell_keys`, shape (axes, cells)."""
    codes = np.empty((len(shape), len(keys)), dtype=np.int32)
    for part in parts_of(len(keys)):
        rest = keys[part]
        for axis in range(len(shape) - 1, 0, -1):
            before, rest = rest, rest // shape[axis]
            codes[axis, part] = before - rest * shape[axis]
        codes[0, part] = rest
    return codes


def contains(sorted_keys: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Which keys are among the sorted ones."""
    if not sorted_keys.size:
        return np.zeros(len(keys), dtype=bool)
    return sorted_keys[np.searchsorted(sorted_keys, keys).clip(max=len(sorted_keys) - 1)] == keys
