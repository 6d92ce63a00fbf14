"""What the containers that hold individual records share: their order, their weights, and copies with fewer."""

import copy
import re
from typing import Any, Self

import numpy as np
import pandas as pd

from cobayes.data.core.errors import InputError, listing
from cobayes.data.core.labels import distinct, locate, require_columns, require_known
from cobayes.data.core.parsing import is_blank, numbers

FEWEST = 5
"""A saved fit keeps nothing that fewer records support, and keeps the rest in steps of so many."""
_WEIGHT = re.compile(r"(?i)w|(.*[\W_])?(wt|wgt)([\W_].*)?|.*(weight|wgt).*")


class WithRecords:
    """``records`` is numeric and NaN where blank; ``weights`` is None for unweighted records."""

    population: float
    records: pd.DataFrame
    weights: pd.Series | None
    outside: bool = False
    given_labels: pd.Index | None = None
    """The records' labels in the order in which they came. A file does not keep it."""
    _record_segments: np.ndarray | None = None

    @property
    def record_segments(self) -> np.ndarray:
        """The position of each record's segment or area, or -1 where it is not known."""
        return np.zeros(len(self.records), dtype=int) if self._record_segments is None else self._record_segments

    @property
    def record_weights(self) -> np.ndarray:
        """How much each record counts. Survey weights are scaled to sum to Kish's effective sample size."""
        if self.weights is None or not len(self.weights):
            return np.ones(len(self.records))
        values = self.weights.to_numpy() / self.weights.max()
        return values * values.sum() / (values**2).sum()

    @property
    def _is_member(self) -> np.ndarray:
        return ~np.isnan(self.records.to_numpy(dtype=float)).any(axis=1) & (self.weights is None and not self.outside)

    @property
    def members(self) -> np.ndarray:
        """The records that are known members of the population: the complete ones, unless weighted or outside."""
        return self.records.to_numpy(dtype=float)[self._is_member]

    @property
    def extras(self) -> list[str]:
        """What it holds besides exact counts, features and records of the population, in words."""
        return ["outside records"] * bool(self.outside and len(self.records))

    def replace(self, **fields: Any) -> Self:
        """A copy with some attributes replaced by values that are already aligned and checked."""
        other = copy.copy(self)
        vars(other).pop("feature_matrix", None)
        vars(other).update(fields)
        return other

    def with_records(self, values: np.ndarray) -> Self:
        """A copy with these unweighted, coded records."""
        return self.replace(records=pd.DataFrame(values, columns=self.records.columns, dtype=float), weights=None)

    def keep_records(self, rows: np.ndarray) -> Self:
        """A copy with only the records at these positions."""
        weights = None if self.weights is None else self.weights.iloc[rows]
        segments = None if self._record_segments is None else self._record_segments[rows]
        return self.replace(records=self.records.iloc[rows], weights=weights, _record_segments=segments)


def require_flag(name: str, value: Any) -> bool:
    """Check that an argument is true or false."""
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be True or False, not a {type(value).__name__}.")
    return bool(value)


def segments_named(labels: pd.Index, column: pd.Series, what: str) -> np.ndarray:
    """The position of each record's segment or area, or -1 where it is blank."""
    column, found = column.astype(object), np.full(len(column), -1)
    is_named = (locate(labels, column) >= 0) | ~column.map(is_blank).to_numpy(dtype=bool)
    found[is_named] = require_known(labels, column[is_named], what)
    return found


def is_weight(name: Any) -> bool:
    """Whether a column of this name may hold survey weights, so that leaving it out could bias everything."""
    return bool(_WEIGHT.fullmatch(str(name)))


def split_weights(records: Any, weights: Any) -> tuple[Any, Any]:
    """The records and their weights, which may be named as one of their columns."""
    if not isinstance(weights, str):
        return records, weights
    require_columns(records, [weights], "records")
    return records.drop(columns=weights), records[weights]


def aligned_weights(records: pd.DataFrame, weights: Any) -> np.ndarray | None:
    """A weight for each record."""
    if weights is None:
        return None
    if isinstance(weights, pd.Series) and not weights.index.equals(records.index):
        found = locate(distinct(weights.index, "weights"), records.index)
        if (found < 0).any():
            raise InputError(f"weights has no entry for record {listing(records.index[found < 0])}.")
        weights = weights.iloc[found]
    if np.ndim(weights) != 1 or len(weights) != len(records):
        raise InputError(f"weights must hold one number for each of the {len(records)} records.")
    given = weights if isinstance(weights, pd.Series) else pd.Series(np.asarray(weights))
    return numbers(given, lambda at: f"Weight of record {str(records.index[at])!r}")


def in_canonical_order(
    records: pd.DataFrame, values: np.ndarray | None, segments: np.ndarray
) -> tuple[pd.DataFrame, pd.Series | None, np.ndarray]:
    """Numeric records with their weights and segments, sorted by content so that their order changes no fit."""
    keys = [segments, *np.nan_to_num(records.to_numpy(dtype=float), nan=-1).T[::-1]]
    if values is None:
        return records.iloc[order := np.lexsort(keys)], None, segments[order]
    if not (values >= 0).all():
        raise InputError(f"The weight of record {listing(records.index[~(values >= 0)])} is blank or negative.")
    if not values.any():
        raise InputError("weights has no positive entry.")
    order = np.lexsort([values, *keys])
    order = order[values[order] > 0]
    return records.iloc[order], pd.Series(values[order], index=records.index[order], name="weight"), segments[order]
