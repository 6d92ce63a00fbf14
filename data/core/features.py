"""Features of items or levels: aligning them by label and encoding them as numbers."""

import warnings

import numpy as np
import pandas as pd

from cobayes.data.core.errors import InputError, InputWarning, listing, with_near_matches
from cobayes.data.core.labels import as_text, canonical, distinct, locate
from cobayes.data.core.parsing import numbers


def align_features(features: pd.DataFrame, labels: pd.Index) -> pd.DataFrame:
    """A row for each label, blank where the features have none. Rows for other labels are dropped."""
    if not isinstance(features, pd.DataFrame):
        raise InputError(f"features must be a DataFrame indexed by label, not {type(features).__name__}.")
    given = distinct(features.index, "features")
    found = locate(given, labels)
    missing, spare = labels[found < 0], given[locate(labels, given) < 0]
    if len(missing) and len(spare):
        raise InputError(
            f"features has no row for {with_near_matches(missing, spare)}, and has rows for {listing(spare)}, which "
            "have no total. Index it by the totals' labels; a row may be blank."
        )
    if len(missing):
        warnings.warn(f"features has no row for {listing(missing)}: taken as blank.", InputWarning, stacklevel=3)
    columns = canonical(distinct(features.columns, "The columns of features"), "features")
    aligned = features.reset_index(drop=True).reindex(found)[columns].set_axis(labels)
    for name in aligned.select_dtypes("number"):
        numbers(aligned[name], lambda at: f"Feature {name!r} of {labels[at]!r}")
    return aligned


def encode_features(features: pd.DataFrame | None, size: int) -> np.ndarray:
    """Numbers scaled to [0, 1] and one-hot categories, shape (size, D). A blank takes its column's mean."""
    columns = []
    for _, given in () if features is None else features.items():
        column = given.infer_objects()
        known = column.notna().to_numpy()
        if column.dtype.kind == "M":
            column = (column - column.min()).dt.total_seconds()
        if pd.api.types.is_numeric_dtype(column.dtype):
            parts = [column.to_numpy(dtype=float, na_value=np.nan)]
        else:
            texts = np.array([as_text(value) for value in column])
            parts = [np.where(known, texts == level, np.nan) for level in sorted(set(texts[known]))]
        for part in parts if known.any() else []:
            low, high = np.nanmin(part), np.nanmax(part)
            if high > low:
                columns.append((np.where(known, part, np.nanmean(part)) - low) / (high - low))
    return np.column_stack(columns) if columns else np.zeros((size, 0))
