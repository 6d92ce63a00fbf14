"""Per-item totals of a population, with a few of its records and features of the items."""

import numbers as number_types
import warnings
from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from cobayes.data.core.errors import InputError, InputWarning, listing, with_near_matches
from cobayes.data.core.features import align_features, encode_features
from cobayes.data.core.labels import canonical, distinct, locate
from cobayes.data.core.parsing import answers, people
from cobayes.data.core.records import WithRecords, in_canonical_order


class Aggregates(WithRecords):
    """What is known about who has which items.

    Items are kept in natural order of their labels, so the order of the input changes nothing.

    Parameters
    ----------
    totals : pandas.Series
        How many people have each item, indexed by item. ``"30%"`` is a share of the population.
    population : int
        How many people there are.
    records : pandas.DataFrame, optional
        A row a person and a column an item: 0/1, yes/no or true/false, blank where not known.
    features : pandas.DataFrame, optional
        Numeric or categorical columns, indexed by item. Blanks are allowed.
    validation : pandas.DataFrame, optional
        Further records, for early stopping.
    weights : pandas.Series or array, optional
        A survey weight for each record. Unweighted records count as members of the population.
    unit : {"count", "share", "percent"}, optional
        What bare numbers in ``totals`` are.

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
    ) -> None:
        self.population = check_population(population)
        self.totals = _check_totals(totals, self.population, unit)
        self.features = None if features is None else align_features(features, self.items)
        self.records, self.weights = in_canonical_order(self._check_records(records, "records"), weights)
        self.validation, _ = in_canonical_order(self._check_records(validation, "validation"), None)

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
        if records + validation > len(everyone):
            raise InputError(f"Cannot draw {records + validation} records from {len(everyone)} people.")
        if everyone.isna().any(axis=None):
            raise InputError("Complete data cannot have blanks. Drop the rows that have one.")
        chosen = np.random.default_rng(seed).choice(len(everyone), records + validation, replace=False)
        sample, held_out = everyone.iloc[chosen[:records]], everyone.iloc[chosen[records:]]
        return cls(everyone.sum(), len(everyone), sample, features, validation=held_out)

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

    def _check_records(self, records: pd.DataFrame | None, what: str) -> pd.DataFrame:
        if records is None:
            return pd.DataFrame(np.zeros((0, len(self.items))), columns=self.items)
        if not isinstance(records, pd.DataFrame):
            raise InputError(f"{what} must be a DataFrame with a column an item, not {type(records).__name__}.")
        columns = distinct(records.columns, f"The columns of {what}")
        found = locate(self.items, columns)
        unasked = self.items[np.setdiff1d(np.arange(len(self.items)), found)]
        if (found < 0).any():
            raise InputError(
                f"{what} has items with no total: {with_near_matches(columns[found < 0], self.items)}. "
                "Correct their labels, give them totals, or drop them."
            )
        if len(unasked):
            warnings.warn(f"{what} has no column for {listing(unasked)}: taken as blank.", InputWarning, stacklevel=3)
        values = np.full((len(records), len(self.items)), np.nan)
        values[:, found] = _answer_matrix(records, what)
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
        return pd.DataFrame(values, index=records.index, columns=self.items)


def _answer_matrix(records: pd.DataFrame, what: str) -> np.ndarray:
    width = records.shape[1]
    numeric = all(pd.api.types.is_numeric_dtype(dtype) for dtype in records.dtypes)
    flat = records.to_numpy(dtype=float if numeric else object, na_value=np.nan).ravel()

    def place(at: int) -> str:
        return f"{what}, row {str(records.index[at // width])!r}, item {str(records.columns[at % width])!r}"

    return answers(pd.Series(flat), place).reshape(records.shape)


def check_population(population: Any) -> float:
    """The size of a population as a float."""
    valid = isinstance(population, number_types.Real) and not isinstance(population, bool)
    if not valid or not 1 <= population <= 1e12 or population != int(population):
        raise InputError(f"population must be a whole number of people, from 1 to 1e12, not {population!r}.")
    return float(population)


def _check_totals(totals: Any, population: float, unit: str | None) -> pd.Series:
    if isinstance(totals, Mapping):
        totals = pd.Series(totals)
    if not isinstance(totals, pd.Series):
        raise InputError(f"totals must be a Series of counts indexed by item, not {type(totals).__name__}.")
    given = distinct(totals.index, "totals")
    if len(given) < 2:
        raise InputError(f"totals has {len(given)} item(s); co-occurrence needs at least two.")
    counts = people(totals, lambda at: f"Total of item {str(given[at])!r}", population, unit)
    if (counts > population).any():
        at = int(np.argmax(counts > population))
        raise InputError(
            f"Total of item {str(given[at])!r}: {counts[at]:,.10g} is above the population of {population:,.0f}. "
            "A total counts people, not purchases."
        )
    items = canonical(given, "totals")
    return pd.Series(counts[given.get_indexer(items)], index=items, name="count")
