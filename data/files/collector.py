"""Collecting a file's cells part by part as numbers, and keeping only one shard of its rows if asked to."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from cobayes.data.core.cells.sorting import for_each
from cobayes.data.core.labels import as_text, locate, require_exact
from cobayes.data.core.parsing import distinct_cells
from cobayes.data.files.writing import as_label


class Book:
    """Numbers labels as they are met, with -1 for a blank. Of an accent's two spellings, the first stands for both."""

    def __init__(self) -> None:
        self.labels: list[str] = []
        self._of_cells: dict[Any, int] = {}
        self._of_labels: dict[str, int] = {"": -1}

    def add(self, cell: Any, label: str) -> None:
        """Take a cell as this label."""
        number = self._of_cells[cell] = self._of_labels.setdefault(as_text(label), len(self.labels))
        if number == len(self.labels):
            self.labels.append(label)

    def numbers(self, cells: Any, is_other_file: bool = False) -> np.ndarray:
        """Of each cell. Another file may spell 1 as 1.0."""
        codes, distinct = distinct_cells(cells)
        found = list(map(self._of_cells.get, distinct))
        if None in found:
            new = [cell for cell, number in zip(distinct, found, strict=True) if number is None]
            require_exact(pd.Index(new, dtype=object))
            labels = list(map(as_label, new))
            if is_other_file:
                places = locate(pd.Index(self.labels, dtype=object), labels)
                labels = [label if at < 0 else self.labels[at] for label, at in zip(labels, places, strict=True)]
            for cell, label in zip(new, labels, strict=True):
                self.add(cell, label)
            found = list(map(self._of_cells.get, distinct))
        return np.array(found, np.int32)[codes]


class Collector:
    """Of ``shards`` shards, number ``shard`` gets every so many labels of the first axis, as they are met."""

    def __init__(self, axes: Sequence[str], values: Sequence[str], shard: int = 0, shards: int = 1) -> None:
        self.axes, self.values, self._shard, self._shards = axes, values, shard, shards
        self.books = {axis: Book() for axis in axes}
        self.orders: dict[str, Any] = {}
        self._present: dict[str, list[np.ndarray]] = {name: [] for name in [*axes, *values]}
        self._unknown: dict[str, list[np.ndarray]] = {axis: [] for axis in axes}

    def add(self, cells: Mapping[str, Any], flags: Any = 1.0, *, is_other_file: bool = False) -> None:
        """Take cells, which ``flags`` say are present (1), absent (0) or unknown (NaN)."""
        coded: dict[str, np.ndarray] = {}
        for_each(lambda axis: coded.update({axis: self.books[axis].numbers(cells[axis], is_other_file)}), self.axes)
        own = coded[self.axes[0]] % self._shards == self._shard
        for columns, kept in ((self._present, own & (flags == 1)), (self._unknown, own & np.isnan(flags))):
            for name in columns if kept.any() else ():
                columns[name].append(np.asarray(coded.get(name, cells[name]))[slice(None) if kept.all() else kept])

    def labels(self, axis: str) -> pd.Index:
        """An axis's labels in all shards."""
        return pd.Index(self.books[axis].labels, dtype=str)

    def _frame(self, columns: dict[str, list[np.ndarray]]) -> pd.DataFrame:
        frame = {}
        for name, parts in columns.items():
            joined = np.concatenate(parts or [np.zeros(0, np.int32)])
            parts.clear()
            frame[name] = pd.Categorical.from_codes(joined, self.labels(name)) if name in self.books else joined
        return pd.DataFrame(frame, copy=False)

    def hand_over(self) -> dict[str, Any]:
        """The shard, as the arguments of `Relation.from_frame`. The collector keeps only the labels."""
        labels = {axis: self.labels(axis) for axis in self.axes}
        labels[self.axes[0]] = labels[self.axes[0]][self._shard :: self._shards]
        for axis, order in self.orders.items():
            labels[axis] = pd.CategoricalIndex(labels[axis], order or labels[axis], ordered=bool(order))
        frames = {"frame": self._frame(self._present), "unknown": self._frame(self._unknown)}
        return frames | {"axes": self.axes, "values": self.values, "labels": labels}
