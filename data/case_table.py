"""An ordinary table: a row for each case, and columns of any type."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from cobayes.data.core.cells import columns
from cobayes.data.core.cells.units import NUMBERS, in_words, standard_values, units_by_label
from cobayes.data.core.errors import InputError, listing, require_choice, warn
from cobayes.data.core.labels import as_index, distinct, require_columns, require_known
from cobayes.data.core.pages import Part, table
from cobayes.data.relation import Relation
from cobayes.data.relations import Relations

ROW, COLUMN = AXES = "row", "column"


def _cells(matrix: np.ndarray) -> dict[str, Any]:
    codes = np.array(np.nonzero(~np.isnan(matrix)), dtype=np.int32)
    return {"codes": codes, "values": matrix[tuple(codes)].reshape(-1, 1)}


def _row_labels(frame: pd.DataFrame) -> pd.Index:
    index = as_index(frame.index)
    return pd.RangeIndex(len(frame)) if index.has_duplicates or index.hasnans else index


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CaseTable(Relation):
    """What `Relation.from_table` gives. Its labels are the frame's, in the frame's order.

    Attributes
    ----------
    frame : pandas.DataFrame
    types : dict
        Of each of the frame's columns.
    column_levels : dict of pandas.Index
        Of the columns whose values are positions among their levels.
    constants : dict
        The one value of each column that has no other.
    informative : list of int
        The positions of the columns whose holes tell something.
    """

    frame: pd.DataFrame
    types: dict[Any, str]
    column_levels: dict[Any, pd.Index]
    constants: dict[Any, Any]
    informative: list[int]

    @classmethod
    def of(cls, frame: pd.DataFrame, types: Mapping[Any, str], absences: bool) -> Self:
        """See `Relation.from_table`."""
        require_columns(frame, types, "The table")
        distinct(frame.columns, "The table's columns")
        for name, kind in types.items():
            require_choice(f"The type of {name!r}", kind, columns.TYPES)
        found = {name: columns.column_of(cells, types.get(name)) for name, cells in frame.items()}
        used = {name: each for name, each in found.items() if each.kind != "ignored"}
        if not used:
            raise InputError("No column of the table has numbers or categories that vary. Name any with types=.")
        ignored = {name: each.why for name, each in found.items() if name not in used}
        if guessed := [f"{name} ({why})" for name, why in ignored.items() if name not in types]:
            warn(f"Left out of the model: {', '.join(guessed)}. To model one, name its type with types= (--types).")
        matrix = np.column_stack([columns.encoded(frame[name], *each[:2]) for name, each in used.items()])
        labels = {ROW: _row_labels(frame), COLUMN: as_index(used)}
        at = [at for at, each in enumerate(used.values()) if each.kind in NUMBERS]
        numbers, kinds = _cells(matrix[:, at]), [each.kind for each in used.values() if each.kind in NUMBERS]
        units = units_by_label(numbers["values"][:, 0], numbers["codes"][1], labels[COLUMN][at], kinds) if at else None
        return cls(
            AXES,
            labels,
            value_names=("value",),
            unknown=np.zeros((2, 0), dtype=np.int32),
            absences=False,
            _units=units,
            informative=np.flatnonzero(np.isnan(matrix).any(axis=0) & absences).tolist(),
            frame=frame.copy(),
            types={name: each.kind for name, each in found.items()},
            column_levels={name: each.levels for name, each in used.items() if each.levels is not None},
            constants={
                name: frame[name][~columns.holes_of(frame[name])].iloc[0]
                for name, why in ignored.items()
                if why == "constant"
            },
            **_cells(matrix),
        )

    @cached_property
    def matrix(self) -> np.ndarray:
        """The values by row and column, with NaN for the holes."""
        found = np.full(self.shape, np.nan)
        found[tuple(self.codes)] = self.values[:, 0]
        return found

    def standard_values(self) -> np.ndarray:
        """The values on their normal scale, or their levels' positions, standardised by column."""
        values, names = self.values[:, 0].copy(), self.labels[COLUMN]
        if self._units is not None:
            rows = self._units.index.get_indexer(names)[self.codes[1]]
            values[rows >= 0] = standard_values(values[rows >= 0], self._units, rows[rows >= 0])
        by_column = pd.Series(values).groupby(self.codes[1])
        return ((values - by_column.transform("mean")) / by_column.transform("std")).fillna(0).to_numpy()[:, None]

    def with_matrix(self, matrix: np.ndarray) -> Self:
        """With other values and holes. Its frame is still this one's."""
        return replace(self, **_cells(matrix))

    def with_rows(self, frame: pd.DataFrame) -> Self:
        """With further rows, read by this table's types and levels. All rows are then labelled by position."""
        require_columns(frame, self.labels[COLUMN], "The new rows")
        if not len(frame):
            raise InputError("There are no new rows.")
        kinds = {name: "real" if kind in NUMBERS else kind for name, kind in self.types.items()}
        new = [columns.encoded(frame[name], kinds[name], self.column_levels.get(name)) for name in self.labels[COLUMN]]
        for name, own in zip(self.labels[COLUMN], new, strict=True):
            if (unknown := frame[name][np.isnan(own) & ~columns.holes_of(frame[name])]).size:
                warn(f"The fit has not seen {listing(unknown.unique())} in {name!r}, so it learns nothing from that.")
        matrix = np.vstack([self.matrix, np.column_stack(new)])
        return replace(self.with_matrix(matrix), labels=self.labels | {ROW: pd.RangeIndex(len(matrix))})

    def decoded(self, name: Any, numbers: np.ndarray) -> Any:
        """A column's numbers as its cells would be: its levels, or whole numbers if it has no others."""
        if name in self.column_levels:
            return self.column_levels[name][numbers.round().astype(int)]
        own = self.matrix[:, self.labels[COLUMN].get_loc(name)]
        assert self._units is not None
        low, step = self._units.loc[[name], ["low", "step"]].to_numpy(float)[0]
        if step:
            return low + step * ((numbers - low) / step).round()
        return numbers if np.nansum(own % 1) else numbers.round()

    def parts(self, apart: Collection[Any] = ()) -> "Columns":
        """A relation for each column that is set ``apart``; for the other numbers; and for each set of levels."""
        require_known(self.labels[COLUMN], apart, "column")
        groups: dict[Any, list[int]] = {}
        for at, name in enumerate(self.labels[COLUMN]):
            kind = self.types[name]
            key = (
                tuple(self.column_levels[name])
                if kind == "categorical"
                else "binary"
                if kind == "binary"
                else "numbers"
            )
            groups.setdefault(f"column{at}" if name in apart else key, []).append(at)
        members = {key if isinstance(key, str) else f"levels{own[0]}": own for key, own in groups.items()}
        parts = {name: self._part(name, own, self.matrix[:, own]) for name, own in members.items()}
        if self.informative:
            part = self._part("presence", self.informative, self.matrix[:, self.informative])
            parts["presence"] = replace(part, values=part.values[:, :0], value_names=(), absences=True)
        found = Columns._of_parts(parts)
        found.table, found.members = self, members
        return found

    def _part(self, name: str, own: list[int], matrix: np.ndarray) -> Relation:
        axis, labels = f"{name}_{COLUMN}", self.labels[COLUMN][own]
        has_units = self._units is not None and labels.isin(self._units.index).all()
        return Relation(
            (ROW, axis),
            {ROW: self.labels[ROW], axis: labels},
            value_names=self.value_names,
            unknown=self.unknown,
            absences=False,
            _units=self._units.loc[labels].rename_axis(axis) if self._units is not None and has_units else None,
            **_cells(matrix),
        )

    def described(self) -> pd.DataFrame:
        """A row for each ``column`` of the frame: its ``type``, how it is ``taken``, and its ``holes``."""
        rows = []
        for name, kind in self.types.items():
            taken = ""
            if name in self.column_levels:
                taken = (" < " if kind == "ordinal" else ", ").join(map(str, self.column_levels[name][:8]))
                taken += ", ..." * (len(self.column_levels[name]) > 8)
            elif kind != "ignored":
                assert self._units is not None
                taken = in_words(self._units.loc[[name]].iloc[0])
            rows.append((name, kind, taken, int(columns.holes_of(self.frame[name]).sum()) if name in self.frame else 0))
        return pd.DataFrame(rows, columns=[COLUMN, "type", "taken", "holes"])

    def _overview(self) -> list[Part]:
        holes = "say something of their rows" if self.informative else "tell nothing"
        text = f"{self.shape[0]:,} rows, with {self.matrix.size - self.entries:,} holes, which {holes}."
        return [text, table(self.described(), most=200)]

    def __repr__(self) -> str:
        counts = pd.Series(list(self.types.values())).value_counts(sort=False)
        kinds = ", ".join(f"{count} {kind}" for kind, count in counts.items())
        return f"Relation({self.shape[0]:,} rows, columns: {kinds}; {self.matrix.size - self.entries:,} holes)"


class Columns(Relations):
    """A table as relations that share its rows. ``members`` has the positions of each one's columns."""

    table: CaseTable
    members: dict[str, list[int]]

    @property
    def given(self) -> CaseTable:
        return self.table

    @property
    def unlike(self) -> list[str]:
        return [axis for axis in self.clusterings if axis != ROW]

    def joined(self, parts: Mapping[str, Relation]) -> CaseTable:
        """The table with the values that these relations have in the same cells, and no column that is not modelled."""
        table, matrix, cells = self.table, self.table.matrix.copy(), {}
        for name, members in self.members.items():
            matrix[parts[name].codes[0], np.array(members)[parts[name].codes[1]]] = parts[name].values[:, 0]
        for name, own in zip(table.labels[COLUMN], matrix.T, strict=True):
            rows = np.flatnonzero(~np.isnan(own))
            cells[name] = columns.filled(table.frame[name], rows, table.decoded(name, own[rows])).array
        return replace(table.with_matrix(matrix), frame=pd.DataFrame(cells, table.frame.index))
