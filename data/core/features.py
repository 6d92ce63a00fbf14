"""Features of items or levels: aligning them by label and encoding them as numbers."""

from typing import Any

import numpy as np
import pandas as pd

from cobayes.data.core import parsing
from cobayes.data.core.errors import InputError, listing, warn, with_near_matches
from cobayes.data.core.frames import are_row_numbers, as_frame, is_index, is_key
from cobayes.data.core.labels import as_index, as_text, canonical, distinct, fold, locate


def labels_column(features: pd.DataFrame, labels: pd.Index) -> int | None:
    """The position of the column that names most labels, or None if the index does."""

    def hits(column: Any) -> int:
        is_rounded = column.dtype.kind == "f" and bool((abs(column.to_numpy()) > 2**24).any())
        return 0 if is_rounded else int((locate(labels, as_index(parsing.distinct_cells(column)[1])) >= 0).sum())

    ranks = [(-1 if features.index.name == "line" else hits(features.index), 0.0)]
    for name, column in features.items():
        is_numbering = is_index(name) and are_row_numbers(column)
        ranks.append((hits(column), (fold(name) == "item") + is_key(name) - is_numbering - 0.5))
    at = ranks.index(max(ranks))
    return at - 1 if at and ranks[at][0] else None


def align_features(features: Any, labels: pd.Index) -> pd.DataFrame:
    """A row for each label, blank where the features have none. Rows for other labels are dropped."""
    if not isinstance(features := as_frame(features), pd.DataFrame):
        raise InputError(f"features must be a DataFrame indexed by label, not {type(features).__name__}.")
    is_numbered = features.index.name is None and features.index.dtype.kind in "iu"
    if is_numbered and (at := labels_column(features, labels)) is not None:
        features = features.iloc[:, np.arange(features.shape[1]) != at].set_axis(as_index(features.iloc[:, at]))
    given = distinct(features.index, "features")
    found = locate(given, labels)
    missing, spare = labels[found < 0], given[locate(labels, given) < 0]
    if len(missing) and len(spare):
        raise InputError(
            f"features has no row for {with_near_matches(missing, spare)}, and has rows for {listing(spare)}, which "
            "have no total. Index it by the totals' labels; a row may be blank."
        )
    if len(missing):
        warn(f"features has no row for {listing(missing)}: taken as blank.")
    if len(spare):
        warn(f"features has rows for {listing(spare)}, which have no total: left out.")
    features = features.loc[:, [not is_index(name) for name in features.columns]]
    columns = canonical(distinct(features.columns, "The columns of features"), "features")
    aligned = features.reset_index(drop=True).reindex(found)[columns].set_axis(labels)
    for name in aligned.select_dtypes("number"):
        parsing.numbers(aligned[name], lambda at: f"Feature {name!r} of {labels[at]!r}")
    return aligned


def encode_features(features: pd.DataFrame | None, size: int) -> np.ndarray:
    """Numbers scaled to [0, 1] and one-hot categories, shape (size, D). A blank takes its column's mean."""
    columns = []
    for _, given in () if features is None else features.items():
        column = given.infer_objects()
        if column.dtype.kind == "O" and all(str(each).casefold() in parsing.WORDS for each in column.dropna()):
            column = column.astype(object).map(parsing.to_answer).astype(float)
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
