"""Per-item totals of a population, with a few of its records and features of the items."""

import itertools
import numbers as number_types
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from cobayes.data.core.answers import answer_table
from cobayes.data.core.errors import InputError
from cobayes.data.core.features import align_features, encode_features
from cobayes.data.core.frames import as_frame, is_index
from cobayes.data.core.labels import canonical, distinct, fold, order_of
from cobayes.data.core.parsing import people, to_number
from cobayes.data.core.records import WithRecords, aligned_weights, in_canonical_order, split_weights
from cobayes.data.core.totals import are_totals, is_plainly_named, may_be_totals, set_aside


class Aggregates(WithRecords):
    """What is known about who has which items.

    Items are kept in natural order of their labels, so the order of the input changes nothing. Any table may be
    from pandas, polars or Arrow.

    Parameters
    ----------
    totals : pandas.Series
        How many people have each item, indexed by item; or a table with the columns ``item`` and ``count``. ``"30%"``
        is a share of the population.
    population : int
        How many people there are.
    records : pandas.DataFrame, optional
        A row a person and a column an item: 0/1, yes/no or true/false, blank where not known.
    features : pandas.DataFrame, optional
        Numeric or categorical columns, indexed by item. Blanks are allowed.
    validation : pandas.DataFrame, optional
        Further records, for early stopping.
    weights : pandas.Series or array or str, optional
        A survey weight for each record, or the records' column of them. Unweighted records count as members of the
        population.
    unit : {"count", "share", "percent"}, optional
        What bare numbers in ``totals`` are.
    blanks : {"unknown", "no"}, optional
        What a blank in the records says. By default it is unknown, except in tick boxes, where no cell is a no.
    total_rows : bool, optional
        Whether a label such as "Total" or "All" is the table's own total. By default the numbers decide.

    Examples
    --------
    >>> Aggregates(pd.Series({"tea": 60, "jam": "30%"}), population=100, unit="count").totals.to_dict()
    {'jam': 30.0, 'tea': 60.0}
    """

    def __init__(
        self,
        totals: pd.Series | Mapping[Any, Any],
        population: float,
        records: pd.DataFrame | None = None,
        features: pd.DataFrame | None = None,
        *,
        validation: pd.DataFrame | None = None,
        weights: Any = None,
        unit: str | None = None,
        blanks: str | None = None,
        total_rows: bool | None = None,
    ) -> None:
        self.population = check_population(population)
        self.totals = _check_totals(totals, self.population, unit, total_rows)
        self.features = None if features is None else align_features(features, self.items)
        records, weights = split_weights(as_frame(records), weights)
        self.records, self.weights = self._check_records(records, weights, "records", blanks, total_rows)
        self.validation, _ = self._check_records(as_frame(validation), None, "validation", blanks, total_rows)

    @classmethod
    def from_population(
        cls,
        everyone: pd.DataFrame,
        records: int,
        features: pd.DataFrame | None = None,
        *,
        validation: int = 0,
        seed: int = 0,
    ) -> Self:
        """Reduce complete 0/1 data to its totals and a random sample, to try a method where the truth is known."""
        everyone = as_frame(everyone)
        if records + validation > len(everyone):
            raise InputError(f"Cannot draw {records + validation} records from {len(everyone)} people.")
        if everyone.isna().any(axis=None):
            raise InputError("Complete data cannot have blanks. Drop the rows that have one.")
        chosen = np.random.default_rng(seed).choice(len(everyone), records + validation, replace=False)
        sample, held_out = everyone.iloc[chosen[:records]], everyone.iloc[chosen[records:]]
        return cls(everyone.sum(), len(everyone), sample, features, validation=held_out, total_rows=False)

    @property
    def items(self) -> pd.Index:
        """The item labels, in the order of every array here."""
        return self.totals.index

    @property
    def shares(self) -> np.ndarray:
        """The share of the population that has each item."""
        return self.totals.to_numpy() / self.population

    @cached_property
    def feature_matrix(self) -> np.ndarray:
        """The features as numbers in [0, 1], shape (items, D); D is 0 without features."""
        return encode_features(self.features, len(self.items))

    def __repr__(self) -> str:
        features = 0 if self.features is None else self.features.shape[1]
        return (
            f"Aggregates({len(self.items):,} items, population {self.population:,.0f}, "
            f"{len(self.records):,} records, {features} features)"
        )

    def _check_records(
        self, records: Any, weights: Any, what: str, blanks: str | None, total_rows: bool | None
    ) -> tuple[pd.DataFrame, pd.Series | None]:
        records = pd.DataFrame(np.zeros((0, len(self.items))), columns=self.items) if records is None else records
        if not isinstance(records, pd.DataFrame):
            raise InputError(f"{what} must be a DataFrame with a column an item, not {type(records).__name__}.")
        weights = aligned_weights(records, weights)
        records, kept = answer_table(records, self.items, what, blanks, total_rows)
        values = records.to_numpy()
        if len(records) > self.population:
            raise InputError(f"{what} has {len(records):,} people, more than the population of {self.population:,.0f}.")
        totals = self.totals.to_numpy()
        for answer, room, verb in ((1, totals, "have"), (0, self.population - totals, "lack")):
            seen = (values == answer).sum(axis=0)
            if (seen > room).any():
                at = int(np.argmax(seen > room))
                raise InputError(
                    f"{seen[at]} people in {what} {verb} item {str(self.items[at])!r}, but by its total only "
                    f"{room[at]:,.10g} in the whole population do. Check that both describe the same people."
                )
        return in_canonical_order(records, None if weights is None else weights[kept])


def check_population(population: Any) -> float:
    """The size of a population as a float."""
    valid = isinstance(population, number_types.Real) and not isinstance(population, bool)
    if not valid or not 1 <= population <= 1e12 or population != int(population):
        raise InputError(f"population must be a whole number of people, from 1 to 1e12, not {population!r}.")
    return float(population)


def _as_series(totals: Any) -> pd.Series:
    totals = pd.Series(totals) if isinstance(totals, Mapping) else as_frame(totals)
    if isinstance(totals, pd.DataFrame):
        names = {fold(name): name for name in totals.columns if not is_index(name) or totals.shape[1] < 3}
        used = [names["item"], names["count"]] if {"item", "count"} <= set(names) else list(names.values())
        if len(used) in (1, 2):
            totals = totals.set_index(used[0])[used[1]] if len(used) == 2 else totals[used[0]]
    if not isinstance(totals, pd.Series):
        raise InputError(
            "totals must be a Series of counts indexed by item, or have the columns item and count; this is a "
            f"{type(totals).__name__}."
        )
    return totals


def _without_total(totals: pd.Series, population: float, unit: str | None, total_rows: bool | None) -> pd.Series:
    """A total is the population, has no count, or is the sum of all the items or of those since the last total."""
    named = may_be_totals(totals.index, total_rows)
    if not named.any():
        return totals
    counts, is_sure = np.array([to_number(cell) for cell in totals], dtype=float), are_totals(totals.index)
    whole: Any = {None: [population, 1], "share": [1], "percent": [100, 1]}.get(unit, [population])
    named &= ~((totals.index == "all") & np.isin(counts, whole))  # an item that everyone has; tools write "All"
    others, marks = counts[~named], np.flatnonzero(named)
    for before, at in itertools.pairwise([-1, *marks]):
        label, is_largest = totals.index[at], counts[at] >= others.max(initial=0)
        is_subtotal = is_plainly_named(label) and at > before + 1 and counts[at] == counts[before + 1 : at].sum()
        is_sum = np.isclose(counts[at], others.sum(), rtol=0.02 if is_sure[at] else 1e-9)
        is_total = len(others) > 1 and (is_sum or is_subtotal or (is_largest and counts[at] in whole))
        is_open = len(others) > 1 and is_largest and is_plainly_named(label)
        verdict = is_total or np.isnan(counts[at]) or (None if is_open else False)
        named[at] = (is_sure[at] or is_total) and set_aside(f"The item {label!r}", verdict, total_rows)
    return totals[~named]


def _check_totals(totals: Any, population: float, unit: str | None, total_rows: bool | None) -> pd.Series:
    totals = _without_total(_as_series(totals), population, unit, total_rows)
    given = distinct(totals.index, "totals")
    if len(given) < 2:
        raise InputError(f"totals has {len(given)} item(s); co-occurrence needs at least two.")
    counts, are_shares = people(totals, lambda at: f"Total of item {str(given[at])!r}", population, unit)
    counts = np.round(counts) if are_shares else counts
    if (counts > population).any():
        at = int(np.argmax(counts > population))
        raise InputError(
            f"Total of item {str(given[at])!r}: {counts[at]:,.10g} is above the population of {population:,.0f}. "
            "A total counts people, not purchases."
        )
    items = canonical(given, "totals", order_of(totals.index))
    return pd.Series(counts[given.get_indexer(items)], index=items, name="count")
