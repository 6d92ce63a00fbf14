"""Ordering and matching labels, so that no result depends on the order or the type in which they arrive."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from cobayes.data.core.errors import InputError, listing, with_near_matches

_DIGITS = re.compile(r"([0-9]+)")
_WHOLE = re.compile(r"-?\d{1,15}\.0+|\d(\.\d+)?e\+0\d")
_ROUNDED = re.compile(r"\d[.,]\d+[eE]\+(1[1-9]|2\d)|\d{16,}\.0")


def as_text(label: Any) -> str:
    """The form in which ``1``, ``1.0`` and ``"1"`` are one label."""
    if type(label) is str and label.isascii():
        return label
    if isinstance(label, float | np.floating) and float(label).is_integer():
        label = int(label)
    return unicodedata.normalize("NFC", str(label))


def as_whole(text: str) -> str:
    """The form in which ``100000``, ``100000.0`` and R's ``1e+05`` match, and so do ``TRUE`` and ``True``."""
    if _WHOLE.fullmatch(text) and float(text).is_integer():
        return str(int(float(text)))
    return text.title() if text.casefold() in ("true", "false") else text


def fold(name: Any) -> str:
    """The form in which the names of columns are compared."""
    return re.sub(r"[\s_-]+", " ", as_text(name).strip().casefold())


def order_of(labels: Any) -> pd.Index | None:
    """The categories of ordered labels."""
    dtype = getattr(labels, "dtype", None)
    return dtype.categories if isinstance(dtype, pd.CategoricalDtype) and dtype.ordered else None


def require_exact(labels: pd.Index) -> None:
    """Refuse long ids that have been through floating point, which may have made several of them one."""
    if labels.dtype.kind == "f":
        values = labels.to_numpy()
        limit = min(1e15, 2.0 ** (np.finfo(values.dtype).nmant + 1))
        rounded = list(values[np.isfinite(values) & (abs(values) >= limit)])
    else:
        others = labels.tolist() if labels.dtype.kind == "O" else []
        rounded = [each for each in others if isinstance(each, str) and len(each) > 6 and _ROUNDED.fullmatch(each)]
        rounded += [each for each in others if isinstance(each, float) and abs(each) >= 1e15]
    if rounded:
        raise InputError(
            f"The label {listing(rounded, 2)} is a long id that has been rounded to a float. Export or read the ids "
            "as text or as integers."
        )


def as_index(labels: Iterable[Any]) -> pd.Index:
    """A flat, nameless, non-categorical index."""
    if isinstance(labels, pd.Index | pd.Series | np.ndarray) and not isinstance(labels, pd.MultiIndex):
        index = pd.Index(labels)
        return (index.astype(index.categories.dtype) if isinstance(index, pd.CategoricalIndex) else index).rename(None)
    return pd.Index(list(labels), tupleize_cols=False)


def _natural_order(texts: list[str]) -> Any:
    start = len(texts[0].rstrip("0123456789")) if texts else 0
    column = pd.Series(texts, dtype="string[pyarrow]")
    ends = column.str.slice(start)
    if (
        column.str.slice(0, start).nunique() == 1 and ends.str.fullmatch("0|[1-9][0-9]{0,17}").all()
    ):  # as most ids are, of which there may be millions
        return ends.astype("int64[pyarrow]").to_numpy().argsort()
    keys = [([int(part) if at % 2 else part for at, part in enumerate(_DIGITS.split(text))], text) for text in texts]
    return sorted(range(len(keys)), key=keys.__getitem__)


def canonical(labels: Iterable[Any], what: str, order: pd.Index | None = None) -> pd.Index:
    """Distinct labels in natural order, ``item2`` before ``item10``, unless they are ordered categories."""
    index, order = as_index(labels).unique(), order_of(labels) if order is None else order
    if index.hasnans:
        raise InputError(f"{what} has a blank label. Fill it in or drop its row.")
    require_exact(index)
    if index.dtype.kind in "iufM":
        index = index.sort_values()
    else:
        texts = pd.Index(list(map(as_text, index.tolist())), dtype=object)
        if texts.has_duplicates:
            raise InputError(
                f"{what} spells {listing(texts[texts.duplicated()])} in two ways, such as a number and as text. "
                "Give each label in one form, for instance with .astype(str)."
            )
        index = index[_natural_order(texts.tolist())]
    return index if order is None else index[np.argsort(locate(order, index) % (len(order) + 1), kind="stable")]


def joined(first: pd.Index, second: pd.Index) -> pd.Index:
    """Both lists of labels. Numbers of two types are not made floats, which would round long ids."""
    if first.dtype == second.dtype or not {first.dtype.kind, second.dtype.kind} <= set("iuf"):
        return first.append(second)
    return as_index(int(each) if float(each).is_integer() else each for each in [*first.tolist(), *second.tolist()])


def distinct(labels: Iterable[Any], what: str) -> pd.Index:
    """The labels as given, none of which may repeat."""
    index = as_index(labels)
    if index.has_duplicates:
        raise InputError(f"{what}: {listing(index[index.duplicated()].unique())} is listed twice. Keep one of each.")
    return index


def locate(known: pd.Index, labels: Iterable[Any]) -> np.ndarray:
    """The position of each label among the known ones, or -1."""
    wanted = as_index(labels)
    if wanted.dtype.kind == "f":
        require_exact(wanted)
    is_mixed = {known.dtype.kind, wanted.dtype.kind} == {"i", "u"}  # pandas would compare them as floats
    found = known.astype(object).get_indexer(wanted.astype(object)) if is_mixed else known.get_indexer(wanted)
    missed = np.flatnonzero(found < 0)
    if missed.size:
        codes, uniques = pd.factorize(wanted[missed], use_na_sentinel=False)
        by_text = {as_text(label): place for place, label in enumerate(known)}
        by_text = {as_whole(text): place for text, place in by_text.items()} | by_text
        texts = [as_text(label) for label in uniques]
        found[missed] = np.array([by_text.get(text, by_text.get(as_whole(text), -1)) for text in texts])[codes]
    return found


def require_known(known: pd.Index, labels: Iterable[Any], what: str) -> np.ndarray:
    """The position of each label, all of which must be known."""
    wanted = as_index(labels)
    found = locate(known, wanted)
    if (found < 0).any():
        raise InputError(f"Unknown {what}: {with_near_matches(wanted[found < 0].unique(), known)}.")
    return found


def require_columns(frame: Any, names: Iterable[Any], what: str) -> None:
    """Check that a DataFrame has each named column, once."""
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"{what} must be a pandas, polars or Arrow table, not {type(frame).__name__}.")
    wanted = list(names)
    missing = [name for name in wanted if name not in frame.columns]
    if missing:
        raise InputError(
            f"{what} has no column {with_near_matches(missing, frame.columns)}. "
            f"Its columns are {listing(frame.columns, 10)}."
        )
    distinct([name for name in frame.columns if name in wanted], f"The columns of {what}")


def as_list(labels: Any) -> list[Any]:
    """One label, several or none, as a list."""
    if labels is None:
        return []
    return list(labels) if pd.api.types.is_list_like(labels) else [labels]
