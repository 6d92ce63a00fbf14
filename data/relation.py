"""A sparse matrix or tensor whose cells are present (with values), absent or unknown."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from cobayes.data.core import arrays, entries, label_features
from cobayes.data.core.errors import InputError, listing, require_choice, warn
from cobayes.data.core.frames import as_frame
from cobayes.data.core.keys import cell_codes, cell_keys, contains
from cobayes.data.core.labels import as_list, locate, require_columns
from cobayes.data.core.parsing import numbers
from cobayes.data.core.totals import are_totals, summary_rows, total_cells


@dataclass(frozen=True, eq=False, repr=False)
class Relation:
    """Labelled, incomplete relational data. Build one with `from_frame` or another ``from_`` method.

    Attributes
    ----------
    axes, value_names : tuple of str
    labels : dict of pandas.Index
        Each axis's labels, in natural order, or in that of ordered categories.
    codes : numpy.ndarray
        Positions of the present cells, shape (axes, entries), sorted.
    values : numpy.ndarray
        Their values, shape (entries, components), NaN where blank.
    unknown : numpy.ndarray
        Positions of the cells that were not looked at, shape (axes, cells).
    features : dict of pandas.DataFrame
        By axis, and indexed by label. Rows for other labels are kept, to predict for those.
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
        entries.check_names(axes, names)
        require_choice("duplicates", duplicates, ["error", "mean", "last", "sum"])
        require_columns(frame, axes + names, "The data")
        if unknown is not None:
            require_columns(unknown, axes, "unknown")
        if any(frame[axis].hasnans for axis in axes):
            frame = frame[~summary_rows(frame[list(axes)], total_rows)]
        if frame.empty:
            raise InputError("The data has no rows: at least one cell must be present.")
        if not absences and not names:
            raise InputError("With absences=False only values are modelled, so values= must name a column.")
        pair = entries.shared_pair(shared, axes)
        frames = [frame] if unknown is None or unknown.empty else [frame, unknown]
        known, coded = entries.encode(frames, axes, pair, labels or {})
        named = {
            axis: list(each[are_totals(each, total_rows)]) if each.dtype.kind == "O" else []
            for axis, each in known.items()
        }
        if any(named.values()) and (is_total := total_cells(frame, named, names, total_rows)).any():
            frame = frames[0] = frame[~is_total]
            declared = {axis: pd.Index(each)[~are_totals(each)] for axis, each in (labels or {}).items()}
            known, coded = entries.encode(frames, axes, pair, declared)
        shape = [len(known[axis]) for axis in axes]
        if math.prod(shape) >= 2**63:
            raise InputError(f"A tensor of shape {shape} has more than 9e18 cells. Drop an axis or pool its labels.")
        matrix = np.empty((len(frame), len(names)))
        for column, name in enumerate(names):
            matrix[:, column] = numbers(frame[name], lambda at: f"Row {frame.index[at]}, column {name!r}")

        def describe(key: Any) -> str:
            places = np.unravel_index(key, shape)
            return "(" + ", ".join(str(known[axis][at]) for axis, at in zip(axes, places, strict=True)) + ")"

        keys, matrix, notes = entries.combine(cell_keys(coded.pop(0), shape), matrix, duplicates, describe)
        hidden = np.unique(cell_keys(coded[0], shape)) if coded else keys[:0]
        clash = hidden[contains(keys, hidden)]
        if clash.size:
            raise InputError(f"Cell {describe(clash[0])} is both present and unknown. List it in only one of the two.")
        codes, hidden_codes = cell_codes(keys, shape), cell_codes(hidden if absences else hidden[:0], shape)
        if pair:
            first, second = (axes.index(axis) for axis in pair)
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

    @classmethod
    def from_wide(
        cls, frame: pd.DataFrame, axes: Sequence[str] | None = None, value: str | None = "value", **options: Any
    ) -> Self:
        """Read a DataFrame with a row and a column for each label; a blank is an absent cell.

        The rows' labels are its index or, where that only numbers them, a first column of text or the column that is
        named as the first axis. With ``value=None`` the table is binary: 1 is present, 0 absent and a blank unknown,
        unless no cell is 0. Further options are those of `from_frame`.
        """
        listed = arrays.from_wide(frame, axes, value, options.pop("total_rows", None))
        return cls.from_frame(**(listed | options))

    @classmethod
    def from_array(
        cls,
        array: Any,
        axes: Sequence[str] | None = None,
        value: str | Sequence[str] | None = "value",
        *,
        labels: Mapping[str, Iterable[Any]] | None = None,
        **options: Any,
    ) -> Self:
        """Read a NumPy array, a SciPy sparse matrix or an xarray DataArray.

        NaN, or a cell that a sparse matrix does not store, is absent. With ``value=None``, or for a boolean array,
        1 is present, 0 absent and NaN unknown. A list of names takes the last dimension as a vector's components.
        Labels default to a DataArray's coordinates, or to positions.
        """
        return cls.from_frame(**(arrays.from_array(array, axes, value, labels or {}) | options))

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of labels on each axis."""
        return tuple(len(self.labels[axis]) for axis in self.axes)

    @property
    def entries(self) -> int:
        """The number of present cells."""
        return self.codes.shape[1]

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
    def known_cells(self) -> int:
        """The number of cells that are present or absent."""
        if not self.absences:
            return self.entries
        cells = math.prod(self.shape)
        return cells - self._unknown_cells - (0 if self.self_links else cells // len(self.labels[self.shared[0]]))

    def _by_part(self, part: Any) -> np.ndarray:
        """A summary of these entries, stacked with those of any other parts of the same data."""
        return np.asarray(part)[None]

    def _mean(self, values: np.ndarray) -> np.ndarray:
        sums, counts = self._by_part([np.nansum(values, axis=0), (~np.isnan(values)).sum(axis=0)]).sum(axis=0)
        return sums / counts

    @cached_property
    def centre(self) -> np.ndarray:
        """The mean of each value component."""
        return self._mean(self.values)

    @cached_property
    def spread(self) -> np.ndarray:
        """The standard deviation of each value component; where all are equal, their size or 1."""
        varies = np.ptp(self._by_part([np.nanmin(self.values, axis=0), np.nanmax(self.values, axis=0)]), (0, 1)) > 0
        deviation = np.sqrt(self._mean((self.values - self.centre) ** 2))
        return np.where(varies, deviation, np.where(self.centre == 0, 1.0, abs(self.centre)))

    @cached_property
    def robust_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The median of each component, and a standard deviation from its 10% and 90% quantiles."""
        low, median, high = self._by_part(np.nanquantile(self.values, [0.1, 0.5, 0.9], axis=0)).mean(axis=0)
        return median, np.where(high > low, (high - low) / 2.563, self.spread)

    @cached_property
    def label_covariance(self) -> dict[str, np.ndarray]:
        """For each axis, roughly how the labels' mean values vary beyond what chance gives."""
        standard = np.nan_to_num((self.values - self.centre) / self.spread, copy=False)
        entries = self._by_part(self.entries).sum()
        # Not a matrix product: NumPy's BLAS threads would go on spinning beside torch's.
        correlation = 0.9 * self._by_part(np.einsum("na,nb->ab", standard, standard)).sum(axis=0) / entries
        np.fill_diagonal(correlation, 1)
        found = {}
        for axis, at, size in zip(self.axes, self.codes, self.shape, strict=True):
            by_label = np.stack([np.bincount(at, column, size) for column in [None, *standard.T]])
            # A row lies in one part; any other label has cells in all of them.
            counts, *sums = by_label if axis == self.axes[0] else self._by_part(by_label).sum(axis=0)
            totals = np.array([np.count_nonzero(counts), *((each**2 / counts.clip(min=1)).sum() for each in sums)])
            used, *between = self._by_part(totals).sum(axis=0) if axis == self.axes[0] else totals
            spread = self.spread * np.sqrt(((np.array(between) - used) / max(1, entries - used)).clip(0.01, 1))
            found[axis] = correlation * np.outer(spread, spread)
        return found

    @cached_property
    def levels(self) -> np.ndarray:
        """The distinct values, sorted."""
        return np.unique(self.values[~np.isnan(self.values)])

    @cached_property
    def log_moments(self) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation of the logs of each component's positive values, or 0 and 1."""
        logs = np.log(np.where(self.values > 0, self.values, np.nan))
        with np.errstate(invalid="ignore"):
            mean = self._mean(logs)
            deviation = np.sqrt(self._mean((logs - mean) ** 2))
        return np.nan_to_num(mean), np.where(deviation > 1e-9, deviation, 1.0)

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
    def keys(self) -> np.ndarray:
        """The present cells' flat positions, sorted."""
        return cell_keys(self.codes, self.shape)

    def some_values(self, count: int) -> np.ndarray:
        """The values of this many entries, taken evenly, shape (count, components)."""
        return self.values[np.arange(count) * self.entries // count]

    def is_known(self, codes: np.ndarray) -> np.ndarray:
        """Which of these cells, shape (axes, cells), are present or absent."""
        keys = cell_keys(codes, self.shape)
        if not self.absences:
            return contains(self.keys, keys)
        return ~contains(cell_keys(self.unknown, self.shape), keys) & self.is_possible(codes)

    def is_possible(self, codes: np.ndarray) -> np.ndarray:
        """Which of these cells are not self-links of a relation that has none."""
        if self.self_links:
            return np.ones(codes.shape[1], dtype=bool)
        first, second = (codes[self.axes.index(axis)] for axis in self.shared)
        return (first != second) | (first < 0)

    def cell_frame(self, codes: np.ndarray) -> pd.DataFrame:
        """The labels of these cells, a column an axis."""
        return pd.DataFrame({axis: self.labels[axis][at] for axis, at in zip(self.axes, codes, strict=True)})

    def to_frame(self) -> pd.DataFrame:
        """The present cells as a long DataFrame."""
        return self.cell_frame(self.codes).assign(**dict(zip(self.value_names, self.values.T, strict=True)))

    def __repr__(self) -> str:
        parts = [" x ".join(f"{size:,} {axis}" for size, axis in zip(self.shape, self.axes, strict=True))]
        parts.append(f"{self.entries:,} present ({100 * self.entries / math.prod(self.shape):.3g}%)")
        if self._unknown_cells:
            parts.append(f"{self._unknown_cells:,} unknown")
        if self.value_names:
            parts.append("values: " + ", ".join(self.value_names))
        parts += [
            f"{self.features[axis].shape[1]} {axis} feature(s)" for axis in self.clusterings if axis in self.features
        ]
        return f"Relation({', '.join([*parts, *self.notes])})"
