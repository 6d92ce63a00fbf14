"""The margins of a table of categorical variables, with a few of its records."""

import warnings
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from cobayes.data.aggregates import check_population
from cobayes.data.core import constraints
from cobayes.data.core.errors import InputError, InputWarning, listing, with_near_matches
from cobayes.data.core.features import align_features, encode_features
from cobayes.data.core.labels import as_index, as_text, canonical, distinct, locate, require_columns, require_known
from cobayes.data.core.parsing import people
from cobayes.data.core.records import WithRecords, in_canonical_order

_RESERVED = ("count", "count_low", "count_high")


class Margins(WithRecords):
    """What is known about a population's table. Variables and levels are kept in natural order of their labels.

    Parameters
    ----------
    counts : pandas.DataFrame
        Columns ``variable``, ``level`` and ``count``.
    records : pandas.DataFrame, optional
        A row a person and a column a variable, blank where not known.
    joint : DataFrame or list of them, optional
        Known two-way tables: a column for each of the two variables, and ``count``. An unlisted cell is 0.
    impossible : DataFrame or list of dicts, optional
        Combinations that cannot occur: a row each and a column a variable, blank for any level.
    features : pandas.DataFrame, optional
        Columns ``variable`` and ``level``, then features of that level.
    weights : pandas.Series or array, optional
        A survey weight for each record.
    population : int, optional
        Needed if the counts are shares.
    unit : {"count", "share", "percent"}, optional
    rescale : bool
        Scale margins whose totals disagree to ``population``, or else to their mean total.

    Examples
    --------
    >>> counts = pd.DataFrame({"variable": list("xxyy"), "level": list("abab"), "count": [40, 60, 50, 50]})
    >>> Margins(counts, impossible=[{"x": "a", "y": "b"}])
    Margins(2 x x 2 y, population 100, 0 records)
    """

    def __init__(
        self,
        counts: pd.DataFrame,
        records: pd.DataFrame | None = None,
        *,
        joint: pd.DataFrame | Sequence[pd.DataFrame] | None = None,
        impossible: pd.DataFrame | Sequence[Mapping[Any, Any]] | None = None,
        features: pd.DataFrame | None = None,
        weights: Any = None,
        population: float | None = None,
        unit: str | None = None,
        rescale: bool = False,
    ) -> None:
        require_columns(counts, ["variable", "level", "count"], "counts")
        population = None if population is None else check_population(population)
        self.levels: dict[Any, pd.Index] = {}
        self.known: dict[tuple[int, ...], np.ndarray] = {}
        for at, variable in enumerate(canonical(counts["variable"], "The variables")):
            rows = counts[counts["variable"] == variable]
            given = distinct(rows["level"], f"Variable {variable!r}")
            self.levels[variable] = canonical(given, f"Variable {variable!r}")
            found = people(rows["count"], lambda row: f"Level {str(given[row])!r} of {variable!r}", population, unit)
            self.known[(at,)] = found[given.get_indexer(self.levels[variable])]
        if len(self.levels) < 2 or set(self.levels) & set(_RESERVED):
            raise InputError(
                f"counts needs at least two variables, none called {listing(_RESERVED)}; it has {listing(self.levels)}."
            )
        self.population = self._common_total(population, rescale)
        for table in [joint] if isinstance(joint, pd.DataFrame) else joint or []:
            self._add_joint(table, population, unit, rescale)
        self.impossible = self._patterns(impossible)
        self.features = None if features is None else self._align(features)
        self.records, self.weights = in_canonical_order(self._code(records), weights)
        self._check_records()

    @classmethod
    def from_population(cls, everyone: pd.DataFrame, records: int, *, seed: int = 0, **options: Any) -> Self:
        """Reduce complete data to its margins and a random sample, to try a method where the truth is known."""
        counts = everyone.astype(object).melt(var_name="variable", value_name="level").value_counts().reset_index()
        return cls(
            counts, everyone.iloc[np.random.default_rng(seed).choice(len(everyone), records, replace=False)], **options
        )

    @property
    def variables(self) -> pd.Index:
        """The variables' names."""
        return as_index(self.levels)

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of levels of each variable."""
        return tuple(map(len, self.levels.values()))

    @property
    def counts(self) -> pd.Series:
        """The one-way margins, indexed by (variable, level)."""
        index = pd.MultiIndex.from_tuples(
            [(name, level) for name, levels in self.levels.items() for level in levels], names=["variable", "level"]
        )
        return pd.Series(self._one_way(), index=index, name="count")

    @property
    def shares(self) -> np.ndarray:
        """Each level's share of the population, one variable after another."""
        return self._one_way() / self.population

    def _one_way(self) -> np.ndarray:
        return np.concatenate([self.known[(at,)] for at in range(len(self.levels))])

    @cached_property
    def feature_matrix(self) -> np.ndarray:
        """The levels' features as numbers in [0, 1]."""
        return encode_features(self.features, sum(self.shape))

    def tally(self, axes: Sequence[int], records: np.ndarray) -> np.ndarray:
        """The table of coded records over some variables, without those that are blank in one."""
        codes, table = records[:, list(axes)], np.zeros([self.shape[axis] for axis in axes])
        np.add.at(table, tuple(codes[~np.isnan(codes).any(axis=1)].astype(int).T), 1)
        return table

    def cell_frame(self, axes: Sequence[int]) -> pd.DataFrame:
        """Every combination of the levels of some variables, in row-major order."""
        grid = np.indices([self.shape[axis] for axis in axes]).reshape(len(axes), -1)
        return pd.DataFrame(
            {self.variables[axis]: self.levels[self.variables[axis]][at] for axis, at in zip(axes, grid, strict=True)}
        )

    def axes_of(self, variables: Sequence[Any]) -> list[int]:
        """The positions of some distinct variables."""
        return require_known(self.variables, distinct(variables, "The variables"), "variable").tolist()

    def describe(self, axes: Sequence[int], cell: Any) -> str:
        """A cell in words."""
        names = self.variables[list(axes)]
        return " and ".join(
            f"{name} = {str(self.levels[name][int(at)])!r}" for name, at in zip(names, cell, strict=True)
        )

    def __repr__(self) -> str:
        shape = " x ".join(f"{len(levels)} {name}" for name, levels in self.levels.items())
        return f"Margins({shape}, population {self.population:,.10g}, {len(self.records):,} records)"

    def _common_total(self, population: float | None, rescale: bool) -> float:
        totals = {f"{name!r}": float(self.known[(at,)].sum()) for at, name in enumerate(self.levels)}
        common = population or float(np.mean(list(totals.values())))
        if min(totals.values()) <= 0:
            raise InputError(f"The counts of {min(totals, key=totals.__getitem__)} are all 0.")
        if not np.allclose(list(totals.values()), common, rtol=1e-9, atol=0):
            found = ", ".join(f"{name} sums to {total:,.10g}" for name, total in totals.items())
            if not rescale:
                wanted = f", against a population of {population:,.0f}" if population else ""
                raise InputError(
                    f"The margins disagree: {found}{wanted}. Correct them, or pass rescale=True (--rescale)."
                )
            common = max(1.0, float(round(common)))
            warnings.warn(f"The margins were rescaled to {common:,.0f} people: {found}.", InputWarning, stacklevel=3)
        self.known = {
            axes: table if table.sum() == common else table * common / table.sum() for axes, table in self.known.items()
        }
        return common

    def _add_joint(self, table: pd.DataFrame, population: float | None, unit: str | None, rescale: bool) -> None:
        require_columns(table, ["count"], "A joint table")
        axes = tuple(sorted(self.axes_of([name for name in table if name != "count"])))
        names = self.variables[list(axes)]
        if len(axes) < 2 or axes in self.known or table.duplicated(list(names)).any():
            raise InputError(
                f"The joint table of {listing(names)} must be over two variables, and list each cell once."
            )
        cells = tuple(require_known(self.levels[name], table[name], f"level of {name!r}") for name in names)
        counts = np.zeros([self.shape[axis] for axis in axes])
        counts[cells] = people(
            table["count"], lambda row: self.describe(axes, [at[row] for at in cells]), population, unit
        )
        if rescale and abs(counts.sum() - self.population) > 1e-9 * self.population and counts.any():
            warnings.warn(f"The joint table of {listing(names)} was raked to the margins.", InputWarning, stacklevel=3)
            counts = constraints.rake(counts, [self.known[(axis,)] for axis in axes])
        for at, axis in enumerate(axes):
            implied = counts.sum(axis=tuple(other for other in range(len(axes)) if other != at))
            wrong = np.flatnonzero(~np.isclose(implied, self.known[(axis,)], rtol=1e-8, atol=1e-8))
            if wrong.size:
                raise InputError(
                    f"The joint table of {listing(names)} has {implied[wrong[0]]:,.10g} people with "
                    f"{self.describe([axis], wrong[:1])}, but its margin is {self.known[(axis,)][wrong[0]]:,.10g}."
                )
        self.known[axes] = counts

    def _patterns(self, impossible: Any) -> np.ndarray:
        """Each impossible combination as a row of level positions, NaN for any."""
        if impossible is None or not len(impossible):
            return np.zeros((0, len(self.levels)))
        frame = pd.DataFrame(impossible, dtype=object)
        if {"variable_a", "level_a", "variable_b", "level_b"} <= set(frame):
            rows = frame[["variable_a", "level_a", "variable_b", "level_b"]].to_numpy()
            frame = pd.DataFrame([{first: a, second: b} for first, a, second, b in rows], dtype=object)
        patterns = self._code(frame, "impossible").to_numpy()
        return patterns[~np.isnan(patterns).all(axis=1)]

    def _code(self, records: pd.DataFrame | None, what: str = "records") -> pd.DataFrame:
        records = pd.DataFrame(columns=self.variables) if records is None else records
        require_columns(records, [], what)
        found = locate(self.variables, distinct(records.columns, f"The columns of {what}"))
        if (found < 0).any():
            raise InputError(
                f"{what} has columns with no margin: {with_near_matches(records.columns[found < 0], self.variables)}. "
                "Correct their names or drop them."
            )
        if what == "records" and len(found) < len(self.levels):
            message = f"records has no column for {listing(self.variables.delete(found))}: taken as blank."
            warnings.warn(message, InputWarning, stacklevel=3)
        codes = np.full((len(records), len(self.levels)), np.nan)
        for at, axis in enumerate(found):
            name, column = self.variables[axis], records.iloc[:, at]
            filled = column.notna().to_numpy() & ((column.astype(object) != "").to_numpy() | ("" in self.levels[name]))
            codes[filled, axis] = require_known(self.levels[name], column[filled], f"level of {name!r} in {what}")
        return pd.DataFrame(codes, index=records.index, columns=self.variables)

    def _align(self, features: pd.DataFrame) -> pd.DataFrame:
        if isinstance(features, pd.DataFrame) and features.index.nlevels == 2:
            features = features.rename_axis(["variable", "level"]).reset_index()
        require_columns(features, ["variable", "level"], "features")
        keys = [
            f"{name}: {as_text(level)}" for name, level in zip(features["variable"], features["level"], strict=True)
        ]
        labels = as_index(f"{name}: {as_text(level)}" for name, level in self.counts.index)
        require_known(labels, keys, "level in features")
        return align_features(
            features.drop(columns=["variable", "level"]).set_axis(distinct(keys, "features")).reindex(labels), labels
        )

    def _check_records(self) -> None:
        records = self.records.to_numpy()
        for pattern in self.impossible:
            axes = np.flatnonzero(~np.isnan(pattern))
            if (found := (records[:, axes] == pattern[axes]).all(axis=1)).any():
                raise InputError(
                    f"Record {listing(self.records.index[found])} has {self.describe(axes.tolist(), pattern[axes])}, "
                    "which is declared impossible."
                )
        for key, table in self.known.items():
            seen = self.tally(key, records)
            if (seen > table + 1e-9).any():
                cell = np.unravel_index(np.argmax(seen - table), table.shape)
                raise InputError(
                    f"{seen[cell]:.0f} records have {self.describe(key, cell)}, but only {table[cell]:,.10g} people do."
                )
        constraints.groups(self, self.members)
