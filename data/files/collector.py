"""Collecting a file's cells part by part as numbers, and keeping only one shard of its rows if asked to."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from cobayes.data.core.labels import as_text, locate, order_of


class _Book:
    """Numbers an axis's labels in the order in which they are met. The first spelling of each stands for it."""

    def __init__(self) -> None:
        self.labels: list[str] = []
        self.order: pd.Index | None = None
        self._numbers: dict[str, int] = {}

    def _add(self, spelling: str) -> int:
        number = self._numbers[spelling] = self._numbers.setdefault(as_text(spelling), len(self.labels))
        if number == len(self.labels):
            self.labels.append(spelling)
        return number

    def numbers(self, labels: Any, is_other_file: bool = False) -> np.ndarray:
        codes, uniques = pd.factorize(labels)
        self.order = order_of(labels) if self.order is None else self.order
        known, spellings = self._numbers, np.asarray(uniques, dtype=object)
        if is_other_file:  # it may spell 1 as 1.0
            found = locate(pd.Index(self.labels, dtype=object), spellings)
            known |= {each: int(at) for each, at in zip(spellings, found, strict=True) if at >= 0}
        return np.array([known[each] if each in known else self._add(each) for each in spellings], np.int32)[codes]


class Collector:
    """Of ``shards`` shards, number ``shard`` gets every so many labels of the first axis, as they are met."""

    def __init__(self, axes: Sequence[str], values: Sequence[str], shard: int = 0, shards: int = 1) -> None:
        self.axes, self.values, self._shard, self._shards = axes, values, shard, shards
        self._books = {axis: _Book() for axis in axes}
        self._present: dict[str, list[np.ndarray]] = {name: [] for name in [*axes, *values]}
        self._unknown: dict[str, list[np.ndarray]] = {axis: [] for axis in axes}

    def declare(self, axis: str, labels: Any) -> None:
        """Take labels that may have no cell."""
        self._books[axis].numbers(pd.Series(labels))

    def add(self, cells: pd.DataFrame, flags: Any = 1.0, *, is_other_file: bool = False) -> None:
        """Take cells, which ``flags`` say are present (1), absent (0) or unknown (NaN)."""
        coded = {axis: book.numbers(cells[axis], is_other_file) for axis, book in self._books.items()}
        own = coded[self.axes[0]] % self._shards == self._shard
        for columns, kept in ((self._present, own & (flags == 1)), (self._unknown, own & np.isnan(flags))):
            for name in columns if kept.any() else ():
                columns[name].append((coded[name] if name in coded else cells[name].to_numpy())[kept])

    def labels(self, axis: str) -> pd.Index:
        """An axis's labels in all shards."""
        return pd.Index(self._books[axis].labels, dtype=str)

    def _frame(self, columns: dict[str, list[np.ndarray]]) -> pd.DataFrame:
        frame = {}
        for name, parts in columns.items():
            joined = np.concatenate(parts or [np.zeros(0, np.int32)])
            parts.clear()
            frame[name] = pd.Categorical.from_codes(joined, self.labels(name)) if name in self._books else joined
        return pd.DataFrame(frame, copy=False)

    def hand_over(self) -> dict[str, Any]:
        """The shard, as the arguments of `Relation.from_frame`. The collector keeps only the labels."""
        labels = {axis: self.labels(axis) for axis in self.axes}
        labels[self.axes[0]] = labels[self.axes[0]][self._shard :: self._shards]
        for axis, book in self._books.items():
            if book.order is not None:
                labels[axis] = pd.CategoricalIndex(labels[axis], book.order, ordered=True)
        frames = {"frame": self._frame(self._present), "unknown": self._frame(self._unknown)}
        return frames | {"axes": self.axes, "values": self.values, "labels": labels}
