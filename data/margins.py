"""The margins of a table of categorical variables, with a few of its records."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from cobayes.data.core import overviews
from cobayes.data.core.areas import area_names, areas, wide_areas, zone_tables
from cobayes.data.core.counts import coding, constraints
from cobayes.data.core.counts.levels import in_order, without_totals
from cobayes.data.core.counts.outcomes import add_rough_margins, further_levels
from cobayes.data.core.counts.published import check_population
from cobayes.data.core.counts.records import (
    WithRecords,
    aligned_weights,
    in_canonical_order,
    require_flag,
    segments_named,
    split_weights,
)
from cobayes.data.core.errors import InputError, listing, warn
from cobayes.data.core.features import align_features, encode_features
from cobayes.data.core.frames import as_frame, is_index
from cobayes.data.core.labels import (
    as_index,
    as_list,
    as_text,
    canonical,
    distinct,
    locate,
    order_of,
    require_columns,
    require_known,
)
from cobayes.data.core.pages import Part
from cobayes.data.core.parsing import last_digit, people, whole_people, whole_shares
from cobayes.data.core.totals import are_totals

_RESERVED = ("count", "count_low", "count_high")


class Margins(WithRecords):
    """What is known about a population's table. Any table may be from pandas, polars or Arrow.

    Variables and levels are kept in natural order of their labels, but ordered categories, and usual scales such as
    low, medium and high, keep their own. Variables that ``counts`` lacks come last.

    Parameters
    ----------
    counts : pandas.DataFrame
        Columns ``variable``, ``level`` and ``count``.
    records : pandas.DataFrame, optional
        A row a person and a column a variable, blank where not known.
    joint : DataFrame or list of them, optional
        Known two-way tables: a column for each of the two variables, and ``count``. An unlisted cell is 0.
        With ``by``, one may have any number of variables, and a column for the areas or for coarser zones.
    impossible : DataFrame or list of dicts, optional
        Combinations that cannot occur: a row each and a column a variable, blank for any level.
    features : pandas.DataFrame, optional
        Columns ``variable`` and ``level``, then features of that level.
    weights : pandas.Series or array or str, optional
        A survey weight for each record, or the records' column of them.
    population : int, optional
        Needed if the counts are shares.
    unit : {"count", "share", "percent"}, optional
    rescale : bool
        Scale margins whose totals disagree to ``population``, or else to their mean total.
    total_rows : bool, optional
        Whether a level such as "Total" or "All" is its variable's total. By default the numbers decide.
    outside : bool
        The records are of other people. They teach how the variables go together, and need not agree with the margins.
    by : str or list, optional
        The column of ``counts`` that names each one's area, or several that do so together.
        ``records`` may have them too. ``features`` are then of the areas, ``population`` may be a Series by area, and
        a suppressed count may be a range such as ``"<5"``.
    rest : str, optional
        With ``by``: a level for the people of an area whom a variable leaves uncounted, as votes do among adults.
    outcomes : list, optional
        Columns of the records that have no margin.

    Examples
    --------
    >>> counts = pd.DataFrame({"variable": list("xxyy"), "level": list("abab"), "count": [40, 60, 50, 50]})
    >>> Margins(counts, impossible=[{"x": "a", "y": "b"}])
    Margins(2 x x 2 y, population 100, 0 records)
    """

    by: Any = None
    areas: pd.Index = pd.Index([])
    area_counts: np.ndarray = np.zeros((0, 0))
    """People by area and level, one variable after another; NaN for a variable that has no margin by area."""
    area_features: pd.DataFrame | None = None
    area_keys: pd.DataFrame | None = None
    """The parts of each area's name, where several columns name it."""
    area_ranges: np.ndarray | None = None
    """The least and the most that each of `area_counts` can be, where some were suppressed."""
    zoned: tuple[Any, ...] = ()
    """With areas, the fields of a `Zoned` for each further table."""
    partly_named: int = 0
    """How many records give only a part of their area's name, and so are of no known area."""
    outcomes: tuple[Any, ...] = ()
    """The variables that no table has."""

    def __init__(
        self,
        counts: pd.DataFrame,
        records: pd.DataFrame | None = None,
        *,
        joint: pd.DataFrame | Sequence[pd.DataFrame] | None = None,
        impossible: pd.DataFrame | Sequence[Mapping[Any, Any]] | None = None,
        features: pd.DataFrame | None = None,
        weights: Any = None,
        population: Any = None,
        unit: str | None = None,
        rescale: bool = False,
        total_rows: bool | None = None,
        outside: bool = False,
        by: Any = None,
        rest: Any = None,
        outcomes: Any = None,
    ) -> None:
        self.outside = require_flag("outside", outside)
        counts, (records, weights) = as_frame(counts), split_weights(as_frame(records), weights)
        require_columns(counts, ["variable", "level", "count"], "counts")
        tables = [] if joint is None else list(map(as_frame, joint if isinstance(joint, Sequence) else [joint]))
        for each in tables:
            require_columns(each, ["count"], "A joint table")
        coarse = counts[:0]
        if by is not None:
            require_columns(counts, as_list(by), "counts")
            coarse, counts = counts[(is_coarse := zone_tables.is_coarse(counts, by))], counts[~is_coarse]
            tables += zone_tables.as_joint_tables(coarse, by, total_rows)
            named, names, by = area_names.without_subtotals(counts, by, total_rows), by, area_names.name_of(by)
            counts = area_names.in_one_column(named, names, "counts")
            self.partly_named = area_names.partly_named(records, names)
            records = area_names.in_one_column(records, names, "records")
            features = area_names.in_one_column(as_frame(features), names, "features")
            population = area_names.in_one_column(population, names, "population")
            table, counts, ranges = areas.area_table(counts, by, population, unit, rescale, total_rows, rest)
            self.area_keys = area_names.keys_of(named, names, table.index)
            population, unit, total_rows = None, "count", False
        elif rest is not None:
            raise InputError("rest= is for margins by area. For one table, give that level a row of its own.")
        population = None if population is None else check_population(population)
        counts = without_totals(counts, population, unit, total_rows)
        if counts.duplicated(["variable", "level"], keep=False).sum() > max(2, len(counts) / 2):
            raise InputError("Most levels are listed twice or more. If they are of several areas, pass by= (--by).")
        self.levels: dict[Any, pd.Index] = {}
        self.known: dict[tuple[int, ...], np.ndarray] = {}
        for at, variable in enumerate(canonical(counts["variable"], "The variables")):
            rows = counts[counts["variable"] == variable]
            given = distinct(rows["level"], f"Variable {variable!r}")
            order = order_of(records.get(variable)) if isinstance(records, pd.DataFrame) else None
            self.levels[variable] = in_order(rows["level"], f"Variable {variable!r}", order)
            found, are_shares = people(
                rows["count"], lambda row: f"Level {str(given[row])!r} of {variable!r}", population, unit
            )
            found = found[given.get_indexer(self.levels[variable])]
            if population and are_shares:
                found = whole_people(whole_shares(found / population) * population)
            self.known[(at,)] = found
        self.population = self._common_total(population, rescale)
        if by is not None:
            self._take_areas(by, table, ranges, counts, as_frame(features))
        self._take_further(outcomes, tables, records, coarse["variable"].unique().tolist())
        if by is None:
            for each in tables:
                self._add_joint(each, population, unit, rescale)
        elif tables:
            zone_tables.add_tables(self, tables, rescale)
        self.outcomes = tuple(name for at, name in enumerate(self.levels) if (at,) not in self.known)
        if by is not None and impossible is not None and by in pd.DataFrame(as_frame(impossible)):
            raise InputError(f"An impossible cell is so in every area, so impossible cannot have a column {by!r}.")
        self.impossible = coding.impossible_patterns(self, as_frame(impossible))
        places = np.full(0 if records is None else len(records), -1)
        if by is not None and isinstance(records, pd.DataFrame) and by in records:
            places, records = segments_named(self.areas, records[by], f"{by} in records"), records.drop(columns=by)
        coded = coding.coded(self, records)
        self.given_labels = coded.index
        self.records, self.weights, places = in_canonical_order(coded, aligned_weights(coded, weights), places)
        self._record_segments = None if by is None else places
        add_rough_margins(self)
        self.features = None if features is None or by is not None else self._align(as_frame(features))
        self.records = coding.checked_records(self)

    @classmethod
    def from_wide(
        cls, frame: pd.DataFrame, by: Any, variables: Mapping[Any, Any], *, rest: Any = None, **options: Any
    ) -> Self:
        """From a table with a row an area and a column a level. Further options are those of `Margins`.

        Parameters
        ----------
        by : str or list
            The column that names the areas, or several that do so together.
        variables : dict
            Each variable's columns, or a dict from each of its columns to the name of that level.
        rest : str, optional
            A level for the people of an area whom a variable leaves uncounted.
        population, features
            These may also name a column, and a list of columns.

        Examples
        --------
        >>> frame = pd.DataFrame({"ward": [1, 2], "old": [60, 20], "young": [40, 80], "a": [50, 10], "b": [20, 30]})
        >>> Margins.from_wide(frame, "ward", {"age": ["old", "young"], "vote": ["a", "b"]}, rest="none")
        Margins(2 age x 3 vote in 2 areas, population 200, 0 records)
        """
        frame = as_frame(frame)
        if isinstance(frame, pd.DataFrame) and set(as_list(by)) <= set(frame.index.names) - set(frame):
            frame = frame.reset_index()
        require_columns(frame, as_list(by), "The table")
        frame = area_names.without_subtotals(frame, by, options.get("total_rows"))
        counts = wide_areas.as_long(frame, by, variables)
        for name, kind in (("population", str), ("features", list)):
            if isinstance(options.get(name), kind):
                require_columns(frame, as_list(options[name]), "The table")
                options[name] = frame.set_index(by)[options[name]]
        return cls(counts, by=by, rest=rest, **options)

    @classmethod
    def from_population(
        cls, everyone: pd.DataFrame, records: int | pd.DataFrame, *, seed: int = 0, **options: Any
    ) -> Self:
        """Reduce complete data to its margins and a random sample, to try a method where the truth is known.

        ``records`` is the sample's size, or outside records.
        """
        everyone, others, options = as_frame(everyone), as_frame(records), {"total_rows": False} | options
        keys = as_list(options.get("by"))
        require_columns(everyone, keys, "everyone")
        names = [name for name in everyone if name not in (*keys, *as_list(options.get("outcomes")))]
        if keys:
            tallies = {name: everyone.value_counts([*keys, name]).rename_axis([*keys, "level"]) for name in names}
            sample = everyone.iloc[np.random.default_rng(seed).choice(len(everyone), records, replace=False)]
            return cls(pd.concat(tallies, names=["variable"]).reset_index(), sample, **options)
        tallies = {name: everyone[name].astype(object).value_counts() for name in names}
        if isinstance(others, pd.DataFrame):
            tallies = {
                name: tally.add(0 * others.get(name, tally[:0]).astype(object).value_counts(), fill_value=0)
                for name, tally in tallies.items()
            }
            options |= {"outside": True}
        else:
            others = everyone.iloc[np.random.default_rng(seed).choice(len(everyone), records, replace=False)]
        return cls(pd.concat(tallies, names=["variable", "level"]).reset_index(), others, **options)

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
        """The one-way margins, indexed by (variable, level). An outcome's are blank."""
        index = pd.MultiIndex.from_tuples(
            [(name, level) for name, levels in self.levels.items() for level in levels], names=["variable", "level"]
        )
        return pd.Series(self._one_way(), index=index, name="count").mask(index.isin(self.outcomes, "variable"))

    @property
    def given(self) -> dict[tuple[int, ...], np.ndarray]:
        """The region's tables by their axes. ``known`` also has a rough margin for each outcome."""
        return {axes: each for axes, each in self.known.items() if self.variables[axes[0]] not in self.outcomes}

    @property
    def has_places(self) -> bool:
        """Whether it has areas, or outcomes, for which the whole region is taken as one area."""
        return self.by is not None or bool(self.outcomes)

    @property
    def has_plain_areas(self) -> bool:
        """Whether it has areas with a margin of every variable, and no other table, as `AreaCrosstab` needs."""
        return self.by is not None and not (self.outcomes or self.zoned)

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

    def people_frame(self, codes: Sequence[np.ndarray], areas: np.ndarray | None = None) -> pd.DataFrame:
        """A row a person, from the positions of their levels and of any areas."""
        labels = {} if areas is None else {self.by: self.areas[areas]}
        return pd.DataFrame(
            labels | {name: levels[own] for (name, levels), own in zip(self.levels.items(), codes, strict=True)}
        )

    @property
    def _is_member(self) -> np.ndarray:
        return super()._is_member & (not self.has_places)

    def with_records(self, values: np.ndarray) -> Self:
        """They are of no known area."""
        return (
            super().with_records(values).replace(_record_segments=None if self.by is None else np.full(len(values), -1))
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

    def _overview(self, records: str = "") -> list[Part]:
        return overviews.of_margins(self, records)

    def _repr_html_(self) -> str:
        return overviews.in_notebook(self, "AreaCrosstab" if self.has_plain_areas else "Crosstab")

    def __repr__(self) -> str:
        shape = " x ".join(f"{len(levels)} {name}" for name, levels in self.levels.items())
        records = f"{len(self.records):,} {'outside ' * self.outside}records"
        shape += "" if self.by is None else f" in {len(self.areas):,} areas"
        return f"Margins({shape}, population {self.population:,.10g}, {records})"

    def _take_areas(self, by: Any, table: pd.DataFrame, ranges: Any, columns: pd.DataFrame, features: Any) -> None:
        order = [
            own[locate(as_index(columns["level"].iloc[own]), levels)]
            for name, levels in self.levels.items()
            for own in [np.flatnonzero(columns["variable"] == name)]
        ]
        self.by, self.areas, self.area_counts = by, table.index, table.to_numpy()[:, np.concatenate(order)]
        self.area_ranges = None if ranges is None else ranges[:, :, np.concatenate(order)]
        if isinstance(features, pd.DataFrame) and by in features:
            features = features.set_index(by)
        self.area_features = None if features is None else align_features(features, self.areas)

    def _take_further(self, outcomes: Any, tables: list[pd.DataFrame], records: Any, coarse: list[Any]) -> None:
        taken = [*self.levels, *(zone_tables.zone_columns(self) if self.by is not None else ())]
        found = further_levels(taken, outcomes, tables if self.by is not None else [], records, coarse)
        self.levels |= found
        if len(self.levels) < 2 or set(self.levels) & set(_RESERVED):
            raise InputError(
                f"counts needs at least two variables, none called {listing(_RESERVED)}; it has {listing(self.levels)}."
            )
        if self.by is not None and (more := sum(map(len, found.values()))):
            self.area_counts = np.pad(self.area_counts.astype(float), [(0, 0), (0, more)], constant_values=np.nan)
            if self.area_ranges is not None:
                self.area_ranges = np.pad(self.area_ranges, [(0, 0), (0, 0), (0, more)], constant_values=np.nan)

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
            warn(f"The margins were rescaled to {common:,.0f} people: {found}.")
        self.known = {
            axes: table if table.sum() == common else table * common / table.sum() for axes, table in self.known.items()
        }
        return common

    def _add_joint(self, table: pd.DataFrame, population: float | None, unit: str | None, rescale: bool) -> None:
        axes = tuple(sorted(self.axes_of([name for name in table if name != "count" and not is_index(name)])))
        names = self.variables[list(axes)]
        if lacking := [self.variables[axis] for axis in axes if (axis,) not in self.known]:
            raise InputError(f"A joint table has {listing(lacking)}, so it is no outcome. Give its margin in counts.")
        is_total = np.any([are_totals(table[name]) & (locate(self.levels[name], table[name]) < 0) for name in names], 0)
        if is_total.any():
            warn(f"The joint table of {listing(names)} has {is_total.sum()} row(s) of totals, which were set aside.")
            table = table[~is_total]
        if len(axes) < 2 or axes in self.known or table.duplicated(list(names)).any():
            raise InputError(
                f"The joint table of {listing(names)} must be over two variables, and list each cell once."
            )
        cells = tuple(require_known(self.levels[name], table[name], f"level of {name!r}") for name in names)
        counts = np.zeros([self.shape[axis] for axis in axes])
        counts[cells], are_shares = people(
            table["count"], lambda row: self.describe(axes, [at[row] for at in cells]), population, unit
        )
        margins = [self.known[(axis,)] for axis in axes]
        rounding = 1 + self.population * max(counts.shape) * last_digit(counts / self.population)
        if are_shares and _gap(np.round(counts), margins) > 0 and _gap(counts, margins) < rounding:
            counts = constraints.rake(counts, margins)  # only rounding is in the way
        elif are_shares:
            counts = np.round(counts)
        if rescale and abs(counts.sum() - self.population) > 1e-9 * self.population and counts.any():
            warn(f"The joint table of {listing(names)} was raked to the margins.")
            counts = constraints.rake(counts, margins)
        for at, axis in enumerate(axes):
            implied = counts.sum(axis=tuple(other for other in range(len(axes)) if other != at))
            wrong = np.flatnonzero(~np.isclose(implied, self.known[(axis,)], rtol=1e-8, atol=1e-8))
            if wrong.size:
                raise InputError(
                    f"The joint table of {listing(names)} has {implied[wrong[0]]:,.10g} people with "
                    f"{self.describe([axis], wrong[:1])}, but its margin is {self.known[(axis,)][wrong[0]]:,.10g}."
                )
        self.known[axes] = counts

    def _align(self, features: pd.DataFrame) -> pd.DataFrame:
        if isinstance(features, pd.DataFrame) and features.index.nlevels == 2:
            features = features.rename_axis(["variable", "level"]).reset_index()
        require_columns(features, ["variable", "level"], "features")
        keys = [f"{name}: {as_text(level)}" for name, level in features[["variable", "level"]].to_numpy()]
        labels = as_index(f"{name}: {as_text(level)}" for name, level in self.counts.index)
        require_known(labels, keys, "level in features")
        return align_features(
            features.drop(columns=["variable", "level"]).set_axis(distinct(keys, "features")).reindex(labels), labels
        )


def _gap(table: np.ndarray, margins: Sequence[np.ndarray]) -> float:
    """By how many people, at most, a table misses its margins."""
    sums = (np.moveaxis(table, at, 0).reshape(len(margin), -1).sum(axis=1) for at, margin in enumerate(margins))
    return max(abs(found - margin).max() for found, margin in zip(sums, margins, strict=True))
