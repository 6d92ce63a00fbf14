"""A block model fitted to an ordinary table."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from scipy.cluster import hierarchy as trees
from scipy.spatial.distance import squareform

from cobayes.data import InputError, Relations
from cobayes.data.case_table import AXES, COLUMN, ROW, CaseTable, Columns
from cobayes.data.core.cells import columns
from cobayes.data.core.errors import require_choice, require_count
from cobayes.data.core.labels import require_columns, require_known
from cobayes.inference.blocks.answers import checks, fold_in, hierarchy
from cobayes.inference.blocks.answers.clusters import Clustering
from cobayes.inference.blocks.answers.filling import Filling
from cobayes.inference.blocks.answers.fit import BlockFit
from cobayes.inference.blocks.restart import Restart
from cobayes.inference.core.diagnosis import Finding
from cobayes.inference.core.driver import Driver, Options
from cobayes.inference.core.keeping import kept
from cobayes.inference.result import question
from cobayes.models.families.relating import truncations
from cobayes.models.families.tabulating import columns_of

_FOLDS, _REFITTED_STARTS = 5, 2


@dataclass(eq=False, repr=False)
class CaseFit(BlockFit):
    """A `BlockFit` of `Relation.from_table`'s data, which also fills its holes and finds its odd cells."""

    data: CaseTable
    kind = "cases"

    def _parts(self) -> Columns:
        return self._columns

    @cached_property
    def _columns(self) -> Columns:
        return columns_of(self.model, self.data)

    @property
    def _filling(self) -> Filling:
        return Filling(self._columns, self._cells)

    @cached_property
    def _whole(self) -> tuple[Relations, list[Restart]]:
        """As one relation, with the clusters of all kinds of column, and with the cells as the rows' features."""
        members, table = self._columns.members, self.data
        order = np.argsort(np.concatenate(list(members.values())))

        def joined(restart: Restart) -> Restart:
            own = torch.block_diag(*(restart.responsibilities[f"{name}_{COLUMN}"] for name in members))
            return replace(restart, responsibilities={ROW: restart.responsibilities[ROW], COLUMN: own[order]})

        cells = {}
        for name, own in zip(table.labels[COLUMN], table.matrix.T, strict=True):
            levels = table.column_levels.get(name)
            cells[name] = (
                own if levels is None else pd.Categorical.from_codes(np.nan_to_num(own, nan=-1).astype(int), levels)
            )
        described = replace(table, features={ROW: pd.DataFrame(cells, table.labels[ROW])})
        return Relations._of_parts({"": described}), list(map(joined, self.restarts))

    def _clustering(self, axis: str, k: int | None = None) -> Clustering:
        if axis not in self._relations.axes:
            require_choice("axis", axis, AXES)
        if axis not in AXES:
            return super()._clustering(axis, k)
        return Clustering(*self._whole, axis, None if k is None else self._groups(axis, k))

    def hierarchy(self, axis: str) -> np.ndarray:
        """A SciPy linkage of an axis's clusters. Columns of different likelihoods are joined last."""
        if axis != COLUMN:
            return super().hierarchy(axis)
        numbers = self._column_numbers()
        distances = np.full([sum(map(len, numbers.values()))] * 2, np.nan)
        for name, own in numbers.items():
            linkage = super().hierarchy(f"{name}_{COLUMN}")
            distances[np.ix_(own, own)] = squareform(trees.cophenet(linkage)) if len(own) > 1 else 0
        distances = np.nan_to_num(distances, nan=1 + np.nanmax(distances))
        return trees.linkage(squareform(distances), "single") if len(distances) > 1 else np.zeros((0, 4))

    def _column_numbers(self) -> dict[str, np.ndarray]:
        """For each relation, the table's number of each of its clusters of columns."""
        whole, found = self._whole[1][0].assignments(COLUMN).numpy(), {}
        for name, members in self._columns.members.items():
            own = self.restarts[0].assignments(f"{name}_{COLUMN}").numpy()
            found[name] = whole[members][np.unique(own, return_index=True)[1]]
        return found

    def blocks(
        self, level: float = 0.9, *, k: int | Mapping[str, int] | None = None, relation: str | None = None
    ) -> pd.DataFrame:
        """A row for each block, with its mean in standard units, or the share of the second of two levels.

        Other categories have no mean. ``k`` is a number of groups of rows.
        """
        if relation is not None:
            return super().blocks(level, k=k, relation=relation)
        if isinstance(k, Mapping) and COLUMN in k:
            raise InputError("A table's blocks can be coarser only by row, since its columns differ in kind.")
        count, tables = hierarchy.counts_by_axis(k, (ROW,)), []
        for name, numbers in self._column_numbers().items():
            own = super().blocks(level, k=count, relation=name)
            own.insert(1, "column_cluster", numbers[own.pop(f"{name}_{COLUMN}_cluster")])
            has_mean = self.data.types[self.data.labels[COLUMN][self._columns.members[name][0]]] != "categorical"
            tables.append(own.drop(columns=own.filter(regex="^presence" if has_mean else "^presence|^value").columns))
        found = pd.concat(tables).sort_values(["row_cluster", "column_cluster"], ignore_index=True)
        return found.reindex(columns=[*found.columns[:4], "value_mean", "value_low", "value_high"])

    def _in_own_terms(self, cells: np.ndarray, numbers: Any, rounded: bool = True) -> pd.Series:
        """Some cells' numbers as their columns' levels or values."""
        found, numbers = np.full(cells.shape[1], np.nan, dtype=object), np.asarray(numbers)
        for at in np.unique(cells[1]):
            name, own = self.data.labels[COLUMN][at], (cells[1] == at) & ~np.isnan(numbers)
            is_decoded = rounded or name in self.data.column_levels
            found[own] = list(self.data.decoded(name, numbers[own]) if is_decoded else numbers[own])
        return pd.Series(found).infer_objects()

    def _positions(self, cells: pd.DataFrame) -> np.ndarray:
        require_columns(cells, AXES, "cells")
        return np.stack([require_known(self.data.labels[axis], cells[axis], axis) for axis in AXES])

    @question
    def predict(  # type: ignore[override]
        self, cells: pd.DataFrame, level: float | None = 0.9
    ) -> pd.DataFrame:
        """For cells by ``row`` and ``column``: ``value_mean``, ``value_low`` and ``value_high`` of numbers.

        A column of levels has its likeliest as ``value``, with its ``probability``.
        """
        positions = self._positions(cells)
        found = self._filling.expected(positions, None if level is None else self._ends(level))
        numbers = found[["value", "low", "high"]].where(found["probability"].isna())
        answer = numbers.set_axis(["value_mean", "value_low", "value_high"], axis=1)
        answer = answer.assign(value=self._in_own_terms(positions, found["value"]), probability=found["probability"])
        return cells[list(AXES)].assign(**{name: each.array for name, each in answer.items()})

    def _not_for_tables(self, *arguments: Any, **options: Any) -> Any:
        raise InputError("That is not asked of a table. Use impute(), impute(new_rows), outliers() or predict().")

    recommend = log_score = extend = _not_for_tables

    def _with_rows(self, frame: pd.DataFrame) -> Self:
        """With further rows, from which the blocks learn nothing."""
        if self.is_dense:
            raise InputError("A model with its own `model` method cannot take new rows. Refit it.")
        table = self.data.with_rows(frame)
        old = replace(self.data, labels=self.data.labels | {ROW: pd.RangeIndex(self.data.shape[0])})
        wider, known = columns_of(self.model, table), columns_of(self.model, old)
        with torch.enable_grad():
            restarts = fold_in.fold_in(self.model, wider, known, self.restarts, self.method)
        return type(self)(self.model, table, self.method, self.seed, restarts)

    @question
    def assign(self, rows: pd.DataFrame) -> pd.DataFrame:  # type: ignore[override]
        """The ``cluster`` of each new row, by ``label``, and its ``probability``. Nothing is refitted."""
        chances = self._with_rows(rows).restarts[0].responsibilities[ROW][self.data.shape[0] :]
        chance, cluster = chances[:, self.restarts[0].occupied[ROW]].max(1)
        return pd.DataFrame({"label": rows.index, "cluster": cluster.numpy(), "probability": chance.numpy()})

    @question
    def impute(self, rows: pd.DataFrame | None = None, *, level: float | None = None, draws: int | None = None) -> Any:
        """The table with its holes filled, in its own dtypes: by the mean of a number, and by the likeliest level.

        Parameters
        ----------
        rows : pandas.DataFrame, optional
            New rows to fill, in place of the table's own.
        level : float, optional
            Adds ``_low`` and ``_high`` for each column that has an order, and ``_probability`` for each other.
        draws : int, optional
            Gives a list of so many tables, each filled with one posterior draw, for multiple imputation.
        """
        if draws is not None:
            require_count("draws", draws)
            if level is not None:
                raise InputError("Give level= for intervals, or draws= for multiple imputation, and not both.")
        own, frame = (self, self.data.frame) if rows is None else (self._with_rows(rows), rows)
        first, names = own.data.shape[0] - len(frame), self.data.labels[COLUMN]
        holes = np.array(np.nonzero(np.column_stack([columns.holes_of(frame[name]) for name in names])))
        cells = holes + np.array([[first], [0]])
        if draws is not None:
            members = [each for restart in own.restarts for each in restart.members]
            chosen = torch.randperm(len(members)).repeat(draws)[:draws].tolist()
            return [self._filled(frame, holes, own._filling.drawn(cells, members[at])) for at in chosen]
        found = own._filling.expected(cells, None if level is None else self._ends(level))
        table = self._filled(frame, holes, found["value"].to_numpy())
        return table if level is None else self._with_doubt(table, holes, found)

    def _filled(self, frame: pd.DataFrame, holes: np.ndarray, numbers: np.ndarray) -> pd.DataFrame:
        found = frame.copy()
        for at, name in enumerate(self.data.labels[COLUMN]):
            own = holes[1] == at
            found[name] = columns.filled(frame[name], holes[0, own], self.data.decoded(name, numbers[own])).array
        for name, constant in self.data.constants.items():
            if name in frame:
                rows = np.flatnonzero(columns.holes_of(frame[name]))
                found[name] = columns.filled(frame[name], rows, [constant] * len(rows)).array
        return found

    def _with_doubt(self, table: pd.DataFrame, holes: np.ndarray, found: pd.DataFrame) -> pd.DataFrame:
        """A cell that was no hole is its own interval, and has the probability 1."""
        added = {}
        for at, name in enumerate(self.data.labels[COLUMN]):
            rows, own = holes[0, holes[1] == at], found[holes[1] == at]
            if self.data.types[name] in ("binary", "categorical"):
                sure = pd.Series(1.0, table.index)
                added[f"{name}_probability"] = columns.filled(sure, rows, own["probability"].to_numpy()).array
                continue
            for end in ("low", "high"):
                if self.method == "map":
                    added[f"{name}_{end}"] = np.full(len(table), np.nan)
                else:
                    added[f"{name}_{end}"] = columns.filled(
                        table[name], rows, self.data.decoded(name, own[end].to_numpy())
                    ).array
        if taken := [name for name in added if name in table]:
            raise InputError(f"The table has a column {taken[0]!r}, which level= would add. Rename it.")
        return pd.concat([table, pd.DataFrame(added, table.index)], axis=1)

    def outliers(self, top: int | None = 20) -> pd.DataFrame:
        """The ``top`` cells that the rest of the table explains least, each judged by a fit that lacks it.

        Returns
        -------
        pandas.DataFrame
            ``row``, ``column``, ``value``, the ``expected`` one, and the ``surprise``: by how many nats the value is
            less likely than that. A normal value three standard deviations out has 4.5.
        """
        require_count("top", 1 if top is None else top)
        found = self._held_out().sort_values("surprise", ascending=False, kind="stable")[:top]
        cells = self.data.codes[:, found.index]
        return self.data.cell_frame(cells).assign(
            value=self._in_own_terms(cells, self.data.values[found.index, 0]),
            expected=self._in_own_terms(cells, found["value"], rounded=False),
            surprise=found["surprise"].to_numpy(),
        )

    @kept
    @question
    def _held_out(self) -> pd.DataFrame:
        """For each entry. The fit goes on without a fifth of them at a time, taken evenly from each row."""
        table, found = replace(self.data, informative=[]), []
        turns = torch.rand(table.shape).argsort(1) + torch.randint(_FOLDS, (table.shape[0], 1))
        folds = turns.numpy()[tuple(table.codes)] % _FOLDS
        earlier = type(self)(self.model, self.data, self.method, self.seed, self.restarts[:_REFITTED_STARTS])
        options = Options("map" if self.method == "map" else None, self.seed, init=earlier)
        for fold in range(_FOLDS):
            entries, matrix = np.flatnonzero(folds == fold), table.matrix.copy()
            matrix[tuple(table.codes[:, entries])] = np.nan
            rest = table.with_matrix(matrix)
            with torch.enable_grad():
                other = Driver(options, False).run(lambda driver: self.fit(self.model.fresh(), rest, driver))
            answers = other._filling.expected(table.codes[:, entries], observed=table.values[entries, 0])
            found.append(answers.set_axis(entries))
        return pd.concat(found).sort_index()

    def _findings(self) -> list[Finding]:
        return checks.findings(*self._whole, self.method, {})

    def _pack(self, include_data: bool) -> dict[str, Any]:
        """The columns that were not modelled, such as names, are left out unless ``include_data`` is true."""
        table = {own.name: getattr(self.data, own.name) for own in fields(self.data)}
        if not include_data:
            is_kept = self.data.frame.columns.isin([*self.data.labels[COLUMN], *self.data.constants])
            table["frame"] = self.data.frame.loc[:, is_kept]
        return {"table": table, "restarts": [each.pack() for each in self.restarts]}

    @classmethod
    def _unpack(cls, model: Any, state: dict[str, Any]) -> Self:
        table, restarts = CaseTable(**state["table"]), [Restart.unpack(each) for each in state["restarts"]]
        clusters = {axis: each.shape[1] for axis, each in restarts[0].responsibilities.items()}
        if truncations(model, columns_of(model, table)) != clusters:
            model.max_clusters = clusters
        return cls(model, table, state["method"], state["seed"], restarts)
