"""Features: finding their labels, and aligning and encoding those of items, levels and areas."""

import re
from typing import Any

import numpy as np
import pandas as pd

from cobayes.data.core import parsing
from cobayes.data.core.errors import InputError, listing, warn, with_near_matches
from cobayes.data.core.frames import are_row_numbers, as_frame, is_index, is_key
from cobayes.data.core.kinds import typed
from cobayes.data.core.labels import as_index, as_text, canonical, distinct, fold, locate

_MEASURE = re.compile(r"(.* )?(rank|age|year|order|position|score|rating|count|price|size)( .*)?")


def labels_column(features: pd.DataFrame, labels: pd.Index, what: Any) -> int | None:
    """The position of the column that holds the labels of ``what``, or None if the index or a file's first one does.

    Numbers name labels by accident, as ranks and other things' ids do. So they need a name that says so, or no rival.
    """

    def hits(column: Any) -> int:
        is_rounded = column.dtype.kind == "f" and bool((abs(column.to_numpy()) > 2**24).any())
        return 0 if is_rounded else int((locate(labels, as_index(parsing.distinct_cells(column)[1])) >= 0).sum())

    def sureness(at: int) -> int:
        if re.fullmatch(rf"({re.escape(fold(what))}|item)s? ?(id|key|code|no|number|name)?", names[at]):
            return 2
        return names[at] in ("id", "key", "ref", "index") or not any(map(parsing.is_number, features.iloc[:5, at]))

    names, found = list(map(fold, features.columns)), [hits(column) for _, column in features.items()]
    is_file = features.index.name == "line"
    first = features.iloc[:, 0] if is_file else features.index
    own, is_numbering = hits(first), are_row_numbers(first) and (is_index(names[0]) if is_file else first[0] == 0)
    rivals = [at for at in range(is_file, len(found)) if found[at] >= max(1, own + bool(_MEASURE.fullmatch(names[at])))]
    best = max(rivals, key=lambda at: (sureness(at), found[at]), default=None)
    if best is None or not own:
        return best
    if not is_numbering:
        return best if sureness(best) > (is_file and sureness(0) * (found[best] == own)) else None
    if sureness(best) or (is_key(names[best]) and str(next(iter(first))) == "0"):
        return best
    if features.iloc[:, best].astype(str).duplicated().any():
        return None
    raise InputError(
        f"The features' labels could be their rows' numbers, or their column {features.columns[best]!r}. Name the "
        f"labels' column, or the index, {what!r}."
    )


def by_label(features: Any, labels: pd.Index, what: str, name: Any = None) -> pd.DataFrame:
    """A user's table indexed by its labels, which may be in a column ``name``. Its columns are in natural order."""
    table = features.to_frame() if isinstance(features, pd.Series) else as_frame(features)
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"{what} must be a DataFrame indexed by label, not {type(table).__name__}.")
    is_numbered = table.index.name is None and table.index.dtype.kind in "iu"
    at = (
        list(table.columns).index(name)
        if name in table
        else labels_column(table, labels, name or "item")
        if is_numbered
        else None
    )
    if at is not None:
        table = table.iloc[:, np.arange(table.shape[1]) != at].set_axis(as_index(table.iloc[:, at]))
    table = table.set_axis(distinct(table.index, what)).loc[:, [not is_index(each) for each in table.columns]]
    first, second = (
        any(map(parsing.is_number, table.iloc[rows].to_numpy().ravel())) for rows in (slice(1), slice(1, 3))
    )
    if second and not first and table.iloc[0].notna().all() and locate(labels, table.index[:1])[0] < 0:
        table = table.iloc[1:]  # it describes the columns
    return table[canonical(distinct(table.columns, f"The columns of {what}"), what)]


def align_features(features: Any, labels: pd.Index) -> pd.DataFrame:
    """A row for each label, blank where the features have none. Rows for other labels are dropped."""
    features = by_label(features, labels, "features")
    given = features.index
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
    columns = {}
    for name, column in features.reset_index(drop=True).reindex(found).set_axis(labels).items():
        columns[name] = column = typed(column)
        if column.dtype.kind == "O" and column.str.contains("|", regex=False).any():
            tags = columns.pop(name).str.get_dummies().astype(float).mask(column.isna())
            columns |= {f"{name}: {tag}": has for tag, has in tags.items()}
    return pd.DataFrame(columns, labels)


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
