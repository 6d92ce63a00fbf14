"""Numbering and sorting up to billions of cells, a part at a time, so that what is looked up stays in the cache."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd

_PART = 2**18


def parts_of(size: int, least: int = 0) -> Iterator[slice]:
    """Runs of positions that fit in the cache, unless they must be longer."""
    length = max(_PART, least)
    return (slice(start, start + length) for start in range(0, size, length))


def for_each(work: Callable[[Any], Any], parts: Iterable[Any]) -> None:
    """On a few threads, which NumPy lets run at once. Each must write only to its own part."""
    with ThreadPoolExecutor(min(4, os.cpu_count() or 1)) as pool:
        list((pool.map if len(parts := list(parts)) > 1 else map)(work, parts))


def _above(numbers: np.ndarray, low: Any) -> np.ndarray:
    return np.subtract(numbers, low, dtype=np.int64)  # NumPy 1 would keep a narrow type, and wrap around


def renumbered(numbers: np.ndarray, table: np.ndarray, low: Any = 0) -> np.ndarray:
    """``table[numbers - low]``, as int32."""
    found, table = np.empty(len(numbers), np.int32), table.astype(np.int32)
    for_each(lambda part: table.take(_above(numbers[part], low), out=found[part], mode="clip"), parts_of(len(numbers)))
    return found


def factorised(column: pd.Series) -> tuple[np.ndarray, Any]:
    """As ``pd.factorize``, with int32 codes and in any order. Whole numbers that lie close need no hashing."""
    is_coded = isinstance(column.dtype, pd.CategoricalDtype)
    if is_coded or (isinstance(column.dtype, np.dtype) and column.dtype.kind == "i"):
        numbers = column.array.codes if is_coded else column.to_numpy()
        low, high = np.int64(numbers.min()), np.int64(numbers.max())
        if int(high) - int(low) < len(numbers) and not (is_coded and low < 0):
            seen = np.zeros(high - low + 1, bool)
            for part in parts_of(len(numbers)):
                seen[_above(numbers[part], low)] = True
            used = (np.flatnonzero(seen) + low).astype(numbers.dtype)
            return renumbered(numbers, seen.cumsum() - 1, low), column.array.categories[used] if is_coded else used
    codes, uniques = pd.factorize(column)
    return codes.astype(np.int32), uniques


def _sorted_part(keys: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    low, bits = keys.min(), len(keys).bit_length()
    if int(keys.max() - low).bit_length() + bits > 63:
        order = keys.argsort(kind="stable")
        return keys[order], values[order]
    # Sorting numbers is many times faster than finding their order, so each carries its place in its last bits.
    packed = (keys - low) << bits | np.arange(len(keys))
    packed.sort()
    return (packed >> bits) + low, values.take(packed & (1 << bits) - 1, axis=0)


def sort_cells(keys: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The keys in stable order, each with its row of values. Both arguments are left shuffled.

    Each part is sorted, and then each range of keys is collected from all the parts and sorted.
    """
    if len(keys) <= _PART:
        return _sorted_part(keys, values)
    parts, all_keys, all_values = list(parts_of(len(keys))), np.empty_like(keys), np.empty_like(values)

    def sort(part: slice) -> None:
        keys[part], values[part] = _sorted_part(keys[part], values[part])

    for_each(sort, parts)
    sample = np.sort(keys[np.random.default_rng(0).integers(len(keys), size=64 * len(parts))])
    limits = np.r_[0, np.unique(sample[64::64]), keys.max() + 1]
    edges = np.array([part.start + keys[part].searchsorted(limits) for part in parts]).T
    ends = (edges - edges[0]).sum(axis=1)

    def collect(at: int) -> None:
        pieces, place = list(map(slice, edges[at].tolist(), edges[at + 1].tolist())), slice(ends[at], ends[at + 1])
        own = (np.concatenate([each[piece] for piece in pieces]) for each in (keys, values))
        all_keys[place], all_values[place] = _sorted_part(*own)

    for_each(collect, np.flatnonzero(np.diff(ends)))
    return all_keys, all_values
