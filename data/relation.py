"""A sparse matrix or tensor whose cells are present (with values), absent or unknown."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from cobayes.data.core import overviews
from cobayes.data.core.cells import arrays, entries, label_features, ties, units, wide
from cobayes.data.core.cells import covariates as cell_covariates
from cobayes.data.core.cells.keys import cell_codes, cell_keys, contains
from cobayes.data.core.cells.scales import Scales
from cobayes.data.core.cells.steps import MOST_STEPS, in_time_order
from cobayes.data.core.dates import binned
from cobayes.data.core.errors import InputError, listing, require_choice, warn
from cobayes.data.core.frames import as_frame
from cobayes.data.core.labels import as_list, canonical, locate, order_of, require_columns
from cobayes.data.core.pages import Part
from cobayes.data.core.parsing import numbers
from cobayes.data.core.totals import are_totals, summary_rows, total_cells


@dataclass(frozen=True, eq=False, repr=False)
class Relation(Scales):
    """Labelled, incomplete relational data. Build one with `from_frame` or another ``from_`` method.

    Attributes
    ----------
    axes, value_names : tuple of str
    labels : dict of pandas.Index
        Each axis's labels, in natural order, or in that of ordered categories.
    codes : numpy.ndarray
        Positions of the present cells, shape (axes, entries), sorted. An undirected tie is there once.
    values : numpy.ndarray
        Their values, shape (entries, components), NaN where blank.
    unknown : numpy.ndarray
        Positions of the cells that were not looked at, shape (axes, cells).
    features : dict of pandas.DataFrame
        By axis, and indexed by label. Rows for other labels are kept, to predict for those.
    covariates : pandas.DataFrame
        A row for each present cell, or no columns.
    """

    axes: tuple[str, ...]
    labels: dict[str, pd.Index]
    codes: np.ndarray
    values: np.ndarray
    value_names: tuple[str, ...]
    unknown: np.ndarray
    shared: tuple[str, ...] = ()
    self_links: bool = True
    absences: bool = True
    notes: tuple[str, ...] = field(default=())
    features: dict[str, pd.DataFrame] = field(default_factory=dict)
    _encoded_by: dict[str, pd.Index] = field(default_factory=dict)
    """The labels whose features set the encoding, where some have been added since a fit."""
    directed: bool = True
    time: str | None = None
    listed: dict[str, np.ndarray] = field(default_factory=dict)
    """Where an axis also has other relations' labels, which are its own. All cells of the others are unknown."""
    moving: tuple[str, ...] = ()
    """The axes whose labels have a cluster at each step. A model that follows time sets them."""
    covariates: pd.DataFrame = field(default_factory=pd.DataFrame)
    _centred_on: np.ndarray | None = None
    """The covariates' means in a fit, where entries have been added since."""
    _units: pd.DataFrame | None = None
    """The `units`, once a fit has settled them."""

    @classmethod
    def from_frame(
        cls,
        frame: pd.DataFrame,
        axes: Sequence[str],
        values: Sequence[str] | str | None = None,
        unknown: pd.DataFrame | None = None,
        *,
        shared: Any = None,
        self_links: bool | None = None,
        absences: bool = True,
        duplicates: str = "error",
        labels: Mapping[str, Iterable[Any]] | None = None,
        total_rows: bool | None = None,
        features: Mapping[str, Any] | None = None,
        directed: bool | None = None,
        time: str | None = None,
        every: str | float | None = None,
        covariates: Sequence[str] | str | None = None,
    ) -> Self:
        """Read a long pandas, polars or Arrow table with a row for each present cell.

        Parameters
        ----------
        frame : pandas.DataFrame
        axes : list of str
            The two or more columns that name a cell.
        values : list of str, optional
            Numeric columns. A blank leaves the cell present and its value out of the likelihood.
        unknown : pandas.DataFrame, optional
            The cells that were not looked at. All other cells are absent.
        shared : pair of str, optional
            Two axes over the same entities, which get one clustering.
        self_links : bool, optional
            Whether an entity can relate to itself. By default, whether any does.
        absences : bool
            False says that an unlisted cell tells nothing, so that only values are modelled.
        duplicates : {"error", "mean", "last", "sum"}
            What to do with a cell that is listed twice.
        labels : dict, optional
            Further labels of an axis, for rows or columns without any entry.
        total_rows : bool, optional
            Whether a label such as "Total" or "All" is the table's own total. By default the values decide.
        features : dict, optional
            For any axis, a table indexed by label: numbers, dates and categories, with any blanks.
        directed : bool, optional
            False makes a tie between the shared axes, by default the first two, count once, whichever way it is listed.
        time : str, optional
            The axis of ordered steps, for `DynamicIRM`. Its labels sort as dates or numbers, also if they are text.
            Any others need ordered categories, or to be listed in order in ``labels``.
        every : str or number, optional
            Bins the times into steps of this length: a frequency of pandas, such as ``"W"`` or ``"6h"``, or a number.
        covariates : list of str, optional
            Columns of numbers or text that bear on the values, and whose effects are fitted.

        Examples
        --------
        >>> frame = pd.DataFrame({"user": ["al", "al", "bo"], "film": ["Up", "It", "Up"], "stars": [5, 2, 4]})
        >>> Relation.from_frame(frame, axes=["user", "film"], values=["stars"])
        Relation(2 user x 2 film, 3 present (75%), values: stars)
        """
        axes, names = tuple(as_list(axes)), tuple(as_list(values))
        frame, unknown = as_frame(frame), as_frame(unknown)
        if isinstance(frame, pd.DataFrame) and (indexed := set(axes) & set(frame.index.names) - set(frame.columns)):
            frame = frame.reset_index(list(indexed))
        entries.check_names(axes, names, further := tuple(as_list(covariates)))
        require_choice("duplicates", duplicates, ["error", "mean", "last", "sum"])
        require_columns(frame, axes + names + further, "The data")
        if unknown is not None:
            require_columns(unknown, axes, "unknown")
        if any(frame[axis].hasnans for axis in axes):
            frame = frame[~summary_rows(frame[list(axes)], total_rows)]
        if frame.empty:
            raise InputError("The data has no rows: at least one cell must be present.")
        if not absences and not names:
            raise InputError("With absences=False only values are modelled, so values= must name a column.")
        require_choice("time", time, [None, *axes])
        require_choice("directed", directed, [None, True, False])
        is_directed, others = directed is None or bool(directed), [axis for axis in axes if axis != time]
        if len(others) < 2:
            raise InputError(f"Beside the time axis {time!r}, axes must name at least two columns.")
        pair = entries.shared_pair(shared or (() if is_directed else others[:2]), axes)
        if time in pair:
            raise InputError(f"The time axis {time!r} cannot be shared.")
        frames = [frame] if unknown is None or unknown.empty else [frame, unknown]
        labels = dict(labels or {})
        if every is not None:
            if time is None:
                raise InputError("every= bins the times of an axis. Name that with time= (--time).")
            bins, labels[time] = binned(pd.concat([each[time] for each in frames], ignore_index=True), every, time)
            parts = bins.array[: len(frame)], bins.array[len(frame) :]
            frames = [each.assign(**{time: part}) for each, part in zip(frames, parts, strict=False)]
            frame, duplicates = frames[0], duplicates if names else "last"
        elif time and (count := frame[time].nunique()) > MOST_STEPS:
            raise InputError(
                f"{time!r} has {count:,} different times, over the limit of {MOST_STEPS:,} steps. Bin them with "
                "every= (--every): a frequency such as 'h', 'D', 'W' or 'M', or a number."
            )
        known, coded = entries.encode(frames, axes, pair, labels)
        named = {
            axis: list(each[are_totals(each, total_rows)]) if each.dtype.kind == "O" else []
            for axis, each in known.items()
        }
        if any(named.values()) and (is_total := total_cells(frame, named, names, total_rows)).any():
            frame = frames[0] = frame[~is_total]
            declared = {axis: pd.Index(each)[~are_totals(each)] for axis, each in labels.items()}
            known, coded = entries.encode(frames, axes, pair, declared)
        if time and order_of(frame[time]) is None and order_of(labels.get(time)) is None:
            listed = None if isinstance(labels.get(time), pd.CategoricalIndex) else labels.get(time)
            natural, known[time] = known[time], in_time_order(known[time], frame[time], listed)
            for each in coded:
                each[axes.index(time)] = known[time].get_indexer(natural).astype(np.int32)[each[axes.index(time)]]
        shape, ends = [len(known[axis]) for axis in axes], [axes.index(axis) for axis in pair]
        if math.prod(shape) >= 2**63:
            raise InputError(f"A tensor of shape {shape} has more than 9e18 cells. Drop an axis or pool its labels.")
        matrix = np.empty((len(frame), len(names)))
        for column, name in enumerate(names):
            matrix[:, column] = numbers(frame[name], lambda at: f"Row {frame.index[at]}, column {name!r}")

        def describe(key: Any) -> str:
            places = np.unravel_index(key, shape)
            return "(" + ", ".join(str(known[axis][at]) for axis, at in zip(axes, places, strict=True)) + ")"

        beside = pd.DataFrame()
        if further:
            of_rows = cell_keys(coded[0] if is_directed else ties.ordered(np.stack(coded[0]), ends), shape)
            beside = cell_covariates.by_cell(frame, further, of_rows, duplicates)
        if is_directed:
            keys, matrix, notes = entries.combine(cell_keys(coded.pop(0), shape), matrix, duplicates, describe)
        else:
            keys, matrix, notes = ties.once(coded.pop(0), matrix, shape, ends, duplicates, describe)
        hidden = np.unique(cell_keys(coded[0], shape)) if coded else keys[:0]
        hidden = hidden if is_directed else ties.unknown_once(hidden, shape, ends)
        clash = hidden[contains(keys, hidden)]
        if clash.size:
            raise InputError(f"Cell {describe(clash[0])} is both present and unknown. List it in only one of the two.")
        codes, hidden_codes = cell_codes(keys, shape), cell_codes(hidden if absences else hidden[:0], shape)
        if pair:
            if directed is None and ties.returned_share(codes, shape, ends) == 0:
                warn(
                    "No tie is listed in both directions, so each is taken as absent in the other. If ties have no "
                    "direction, pass directed=False (--undirected); if they have, directed=True (--directed)."
                )
            first, second = ends
            loops = codes[first] == codes[second]
            if self_links is False and loops.any():
                raise InputError(f"Cell {describe(keys[loops][0])} is a self-link, but self_links is False.")
            self_links = bool(loops.any()) if self_links is None else self_links
            if not self_links:
                hidden_codes = hidden_codes[:, hidden_codes[first] != hidden_codes[second]]
        blank = np.isnan(matrix)
        for name, empty in zip(names, blank.T, strict=True):
            if empty.all():
                raise InputError(f"Column {name!r} is blank in every row. Leave it out of the values.")
        if blank.any():
            notes.append(f"{blank.any(axis=1).sum():,} cell(s) with a blank value: present, that value left out")
        links = bool(self_links) or not pair
        relation = cls(axes, known, codes, matrix, names, hidden_codes, pair, links, absences, tuple(notes))
        relation = replace(relation, directed=is_directed, time=time, covariates=beside)
        return relation if features is None else relation.with_features(features)

    def with_features(self, features: Mapping[str, Any]) -> Self:
        """The same cells with these features, as `from_frame` takes them, in place of any others."""
        tables = {
            axis: label_features.feature_table(table, self.labels[axis], axis)
            for axis, table in label_features.by_axis(features, self.axes, self.shared).items()
        }
        relation = replace(self, features=tables, _encoded_by={})
        for axis in relation.clusterings:
            labels = self.labels[axis]
            if axis in tables and (missing := labels[locate(tables[axis].index, labels) < 0]).size:
                warn(f"The features of {axis!r} have no row for {listing(missing)}: taken as blank.")
        if useless := [axis for axis, encoded in relation.encoded_features.items() if encoded.empty]:
            raise InputError(
                f"The features of {useless[0]!r} cannot tell its labels apart: each column is constant, or has "
                "different text for every label. Leave them out, or add others."
            )
        return relation

    def with_cells(self, frame: pd.DataFrame, unknown: pd.DataFrame) -> "Relation":
        """A relation like this one, with at least its labels, but with these present and unknown cells."""
        own = {axis: each[self.listed[axis]] if axis in self.listed else each for axis, each in self.labels.items()}
        labels = {
            axis: each
            if axis != self.time and each.equals(canonical(each, axis))
            else pd.CategoricalIndex(each, each, True)
            for axis, each in own.items()
        }
        names = ("shared", "self_links", "absences", "directed", "time")
        options: dict[str, Any] = {name: getattr(self, name) for name in names} | {
            "labels": labels,
            "total_rows": False,
            "covariates": list(self.covariates),
        }
        return replace(
            Relation.from_frame(frame, self.axes, self.value_names, unknown, **options), features=self.features
        )

    @classmethod
    def from_networkx(
        cls, graph: Any, axes: Sequence[str] = ("source", "target"), values: Any = True, **options: Any
    ) -> Self:
        """Read a networkx graph, directed or not, with all its nodes.

        The values are its edges' ``weight`` if they have one, or the attributes that ``values`` names; None leaves them
        out. Axes after the first two are attributes of the edges too. Further options are those of `from_frame`.
        """
        return cls.from_frame(**(ties.from_networkx(graph, axes, values) | options))

    @classmethod
    def from_wide(
        cls, frame: pd.DataFrame, axes: Sequence[str] | None = None, value: str | bool | None = True, **options: Any
    ) -> Self:
        """Read a DataFrame with a row and a column for each label; a blank is an absent cell.

        The rows' labels are its index or, where that only numbers them, a first column of text or the column that is
        named as the first axis. A table of only 0 and 1 is binary unless ``value`` names its value, and so is any with
        ``value=None``: 1 is present, 0 absent and a blank unknown, unless no cell is 0. In an adjacency matrix too, 0
        is no tie; ``zeros="absent"`` or ``"value"`` says what it is. Further options are those of `from_frame`.
        """
        return cls._from_listed(wide.from_wide(frame, axes, value, options), options)

    @classmethod
    def from_array(
        cls,
        array: Any,
        axes: Sequence[str] | None = None,
        value: str | Sequence[str] | bool | None = True,
        *,
        labels: Mapping[str, Iterable[Any]] | None = None,
        **options: Any,
    ) -> Self:
        """Read a NumPy array, a SciPy sparse matrix or an xarray DataArray.

        NaN, or a cell that a sparse matrix does not store, is absent. Zeros are as for `from_wide`, and a boolean
        array is binary. A list of names takes the last dimension as a vector's components.
        Labels default to a DataArray's coordinates, or to positions.
        """
        return cls._from_listed(arrays.from_array(array, axes, value, labels or {}, options), options)

    @staticmethod
    def from_table(
        table: Any, *, types: Mapping[Any, str] | None = None, absences: bool = False, form: Any = None
    ) -> "Relation":
        """Read an ordinary table, with a row for each case. The axes are ``row`` and ``column``.

        Parameters
        ----------
        table : DataFrame, array or path
        types : dict, optional
            By column: "real", "positive", "count", "ordinal", "binary", "categorical" or "ignored". The others' are
            told from their cells. Ids, dates and free text are ignored, with a warning.
        absences : bool
            True says that a hole tells something of its row. By default it tells nothing.
        form : FileFormat, optional
            Of a file.

        Examples
        --------
        >>> Relation.from_table(pd.DataFrame({"kg": [61.5, None, 80.2, 74.9], "smokes": ["no", "yes", None, "no"]}))
        Relation(4 rows, columns: 1 positive, 1 binary; 2 holes)
        """
        from cobayes.data.case_table import CaseTable  # these build on this class
        from cobayes.data.files.case_files import frame_of

        return CaseTable.of(frame_of(table, form, types or {}), types or {}, absences)

    @classmethod
    def _from_listed(cls, listed: dict[str, Any], options: dict[str, Any]) -> Self:
        used = {"zeros", "total_rows"} if "total_rows" in listed else {"zeros"}
        return cls.from_frame(**(listed | {name: each for name, each in options.items() if name not in used}))

    @property
    def _unknown_cells(self) -> int:
        return self.unknown.shape[1]

    @property
    def owners(self) -> tuple[str, ...]:
        """For each axis, the axis whose clustering it uses: itself, or the first of a shared pair."""
        return tuple(self.shared[0] if axis in self.shared else axis for axis in self.axes)

    @property
    def clusterings(self) -> tuple[str, ...]:
        """The axes that own a clustering."""
        return tuple(dict.fromkeys(self.owners))

    @property
    def pair(self) -> list[int]:
        """The positions of the shared axes, if there are any."""
        return [self.axes.index(axis) for axis in self.shared]

    @property
    def roles(self) -> tuple[str, ...]:
        """The axes whose labels have parameters of their own: all but the second end of an undirected tie."""
        return self.axes if self.directed else self.clusterings

    def role_of(self, axis: str) -> str:
        """The axis whose labels' parameters an axis uses."""
        return axis if self.directed else self.owners[self.axes.index(axis)]

    @property
    def known_cells(self) -> int:
        """The number of cells that are present or absent."""
        if not self.absences:
            return self.entries
        sizes = {axis: len(each) for axis, each in self.labels.items()}
        sizes |= {axis: int(each.sum()) for axis, each in self.listed.items()}
        cells = math.prod(sizes.values())
        loops = cells // sizes[self.shared[0]] if self.shared else 0
        return (cells - loops) // (1 if self.directed else 2) + loops * self.self_links - self._unknown_cells

    @property
    def steps(self) -> int:
        """At how many steps a label has a cluster: 1, unless it moves."""
        return len(self.labels[str(self.time)]) if self.moving else 1

    @property
    def members(self) -> tuple[int, ...]:
        """How many things each axis assigns to clusters: its labels or, if they move, each of them at each step."""
        return tuple(len(self.labels[axis]) * (self.steps if axis in self.moving else 1) for axis in self.axes)

    def members_at(self, codes: Any) -> Any:
        """For cells' positions on each axis, which of its `members` they are. Steps follow one another."""
        if not self.moving:
            return codes
        step = codes[self.axes.index(str(self.time))]
        return [
            step * len(self.labels[axis]) + at if axis in self.moving else at
            for axis, at in zip(self.axes, codes, strict=True)
        ]

    def as_kept(self, codes: np.ndarray) -> np.ndarray:
        """Cells, shape (axes, cells), in the direction in which an undirected relation keeps them."""
        return codes if self.directed else ties.ordered(codes, self.pair)

    def both_ways(self) -> tuple[np.ndarray, np.ndarray]:
        """The entries' positions and values, with an undirected tie in each direction."""
        if self.directed:
            return self.codes, self.values
        between = np.not_equal(*self.codes[self.pair])
        return np.hstack([self.codes, ties.turned(self.codes[:, between], self.pair)]), np.vstack(
            [self.values, self.values[between]]
        )

    @cached_property
    def encoded_features(self) -> dict[str, pd.DataFrame]:
        """For each axis that has features, what a network reads: a row of numbers between -2 and 2 for each label."""
        return {
            axis: label_features.encode(
                label_features.rows_of(table, self.labels[axis]),
                label_features.rows_of(table, self._encoded_by.get(axis, self.labels[axis])),
            )
            for axis, table in self.features.items()
        }

    @cached_property
    def encoded_covariates(self) -> pd.DataFrame:
        """The entries' covariates as numbers, with a column for each effect."""
        return cell_covariates.encoded(self.covariates, self.covariates)

    @cached_property
    def covariate_means(self) -> np.ndarray:
        """Of the `encoded_covariates`."""
        return self.encoded_covariates.mean().to_numpy() if self._centred_on is None else self._centred_on

    @cached_property
    def covariate_spreads(self) -> np.ndarray:
        """The standard deviation of the part of each that the others do not explain, or a hundredth of its own."""
        table = self.encoded_covariates
        precision = np.linalg.inv(table.corr().to_numpy() + 1e-4 * np.eye(table.shape[1]))
        return table.std(ddof=0).to_numpy() / np.sqrt(precision.diagonal())

    @cached_property
    def units(self) -> pd.DataFrame:
        """The values' kind, range and step: one row, or one for each label of an axis whose labels differ in scale."""
        if self._units is not None:
            return self._units
        if len(self.value_names) != 1:
            return units.common_units(np.zeros(0))
        if not self.covariates.empty:  # so that their effects are in the values' own units
            return units.common_units(self.values[:, 0], takes_logs=False)
        axes = {axis: (codes, self.labels[axis]) for axis, codes in zip(self.axes, self.codes, strict=True)}
        return units.units_of(self.values[:, 0], {a: axes[a] for a in axes if a not in (*self.shared, self.time)})

    @cached_property
    def is_plainly_real(self) -> bool:
        """Whether its `units` say nothing: the values are vectors, or any real numbers on one scale."""
        return self.units.index.name is None and self.units["kind"].item() == "real"

    def units_for(self, wider: "Relation") -> pd.DataFrame:
        """Its `units`, with those of any new labels of a relation that extends it."""
        if (axis := self.units.index.name) is None:
            return self.units
        labels, places = wider.labels[axis].rename(axis), locate(self.labels[axis], wider.labels[axis])
        own = units.units_by_label(wider.values[:, 0], wider.codes[self.axes.index(axis)], labels)
        shared = self.units[["is_log", "shift", "centre", "spread"]].drop_duplicates()
        own = own.assign(**shared.iloc[0].to_dict()) if len(shared) == 1 else own
        rows = np.where(places < 0, len(self.units) + np.arange(len(labels)), places)
        return pd.concat([self.units, own]).iloc[rows].set_axis(labels)

    @property
    def latent(self) -> "Relation":
        """The same cells, with the values on the scale on which their `units` make them normal."""
        return self if self._transformed is None else self._transformed

    @cached_property
    def _transformed(self) -> "Relation | None":
        axis = self.units.index.name
        if axis is None and not self.units["is_log"].item():
            return None
        labels = self.codes[self.axes.index(axis)] if axis else 0
        return replace(self, values=units.standard_values(self.values[:, 0], self.units, labels)[:, None])

    def _less_covariates(self, values: np.ndarray) -> np.ndarray:
        return values if self.covariates.empty else cell_covariates.adjusted(values, self.encoded_covariates)

    @cached_property
    def keys(self) -> np.ndarray:
        """The present cells' flat positions, sorted."""
        return cell_keys(self.codes, self.shape)

    def some_values(self, count: int) -> np.ndarray:
        """The values of this many entries, taken evenly, shape (count, components)."""
        return self.values[np.arange(count) * self.entries // count]

    def is_known(self, codes: np.ndarray) -> np.ndarray:
        """Which of these cells, shape (axes, cells), are present or absent. An undirected one is so `as_kept` only."""
        keys = cell_keys(codes, self.shape)
        if not self.absences:
            return contains(self.keys, keys)
        known = ~contains(cell_keys(self.unknown, self.shape), keys) & self.is_possible(codes)
        for axis, own in self.listed.items():
            known &= own[codes[self.axes.index(axis)]]
        return known if self.directed else known & np.less_equal(*codes[self.pair])

    def is_possible(self, codes: np.ndarray) -> np.ndarray:
        """Which of these cells are not self-links of a relation that has none."""
        if self.self_links:
            return np.ones(codes.shape[1], dtype=bool)
        first, second = codes[self.pair]
        return (first != second) | (first < 0)

    def cell_frame(self, codes: np.ndarray) -> pd.DataFrame:
        """The labels of these cells, a column an axis."""
        return pd.DataFrame({axis: self.labels[axis][at] for axis, at in zip(self.axes, codes, strict=True)})

    def to_frame(self) -> pd.DataFrame:
        """The present cells as a long DataFrame."""
        values = dict(zip(self.value_names, self.values.T, strict=True))
        return self.cell_frame(self.codes).assign(**values, **self.covariates)

    def _overview(self) -> list[Part]:
        return overviews.of_relation(self)

    def _repr_html_(self) -> str:
        return overviews.in_notebook(self, *["DynamicIRM"] if self.time else ["CorrectedIRM", "FactorIRM"])

    def __repr__(self) -> str:
        parts = [" x ".join(f"{size:,} {axis}" for size, axis in zip(self.shape, self.axes, strict=True))]
        cells = math.prod(self.shape) if self.directed or not self.absences else self.known_cells + self._unknown_cells
        parts += ["undirected"] * (not self.directed) + [
            f"{self.entries:,} present ({100 * self.entries / cells:.3g}%)"
        ]
        if self._unknown_cells:
            parts.append(f"{self._unknown_cells:,} unknown")
        if self.time:
            steps = self.labels[self.time].astype(str).tolist()
            parts.append("steps: " + " < ".join(steps if len(steps) <= 6 else [*steps[:3], "...", *steps[-2:]]))
        if self.value_names:
            parts.append("values: " + ", ".join(self.value_names))
        if not self.covariates.empty:
            parts.append("covariates: " + ", ".join(self.covariates))
        parts += [
            f"{self.features[axis].shape[1]} {axis} feature(s)" for axis in self.clusterings if axis in self.features
        ]
        return f"Relation({', '.join([*parts, *self.notes])})"
