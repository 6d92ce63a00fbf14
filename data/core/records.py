"""What the containers that hold individual records share: their order, their weights, and copies with fewer."""

import copy
from typing import Any, Self

import numpy as np
import pandas as pd

from cobayes.data.core.errors import InputError, listing
from cobayes.data.core.labels import distinct, locate
from cobayes.data.core.parsing import numbers


class WithRecords:
    """``records`` is numeric and NaN where blank; ``weights`` is None for unweighted records."""

    population: float
    records: pd.DataFrame
    weights: pd.Series | None

    @property
    def record_weights(self) -> np.ndarray:
        """How much each record counts. Survey weights are scaled to sum to Kish's effective sample size."""
        if self.weights is None or not len(self.weights):
            return np.ones(len(self.records))
        values = self.weights.to_numpy() / self.weights.max()
        return values * values.sum() / (values**2).sum()

    @property
    def members(self) -> np.ndarray:
        """The records that are known members of the population: the complete ones, unless they are weighted."""
        values = self.records.to_numpy(dtype=float)
        return values[~np.isnan(values).any(axis=1) & (self.weights is None)]

    def replace(self, **fields: Any) -> Self:
        """A copy with some attributes replaced by values that are already aligned and checked."""
        other = copy.copy(self)
        vars(other).pop("feature_matrix", None)
        vars(other).update(fields)
        return other

    def keep_records(self, rows: np.ndarray) -> Self:
        """A copy with only the records at these positions."""
        weights = None if self.weights is None else self.weights.iloc[rows]
        return self.replace(records=self.records.iloc[rows], weights=weights)


def in_canonical_order(records: pd.DataFrame, weights: Any) -> tuple[pd.DataFrame, pd.Series | None]:
    """Numeric records and their checked weights, sorted by content so that their order changes no fit."""
    keys = np.nan_to_num(records.to_numpy(dtype=float), nan=-1).T[::-1]
    if weights is None:
        return records.iloc[np.lexsort(keys)], None
    if isinstance(weights, pd.Series) and not weights.index.equals(records.index):
        found = locate(distinct(weights.index, "weights"), records.index)
        if (found < 0).any():
            raise InputError(f"weights has no entry for record {listing(records.index[found < 0])}.")
        weights = weights.iloc[found]
    if np.ndim(weights) != 1 or len(weights) != len(records):
        raise InputError(f"weights must hold one number for each of the {len(records)} records.")
    values = numbers(pd.Series(weights), lambda at: f"Weight of record {str(records.index[at])!r}")
    if not (values >= 0).all():
        raise InputError(f"The weight of record {listing(records.index[~(values >= 0)])} is blank or negative.")
    if not values.any():
        raise InputError("weights has no positive entry.")
    order = np.lexsort([values, *keys])
    order = order[values[order] > 0]
    return records.iloc[order], pd.Series(values[order], index=records.index[order], name="weight")
