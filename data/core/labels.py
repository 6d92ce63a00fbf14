"""Ordering and matching labels, so that no result depends on the order or the type in which they arrive."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from cobayes.data.core.errors import InputError, listing, with_near_matches

_DIGITS = re.compile(r"([0-9]+)")


def as_text(label: Any) -> str:
    """The form in which ``1``, ``1.0`` and ``"1"`` are one label."""
    if isinstance(label, float | np.floating) and float(label).is_integer():
        label = int(label)
    return unicodedata.normalize("NFC", str(label))


def as_index(labels: Iterable[Any]) -> pd.Index:
    """A flat, nameless, non-categorical index."""
    if isinstance(labels, pd.Index | pd.Series | np.ndarray) and not isinstance(labels, pd.MultiIndex):
        index = pd.Index(labels)
        return (index.astype(index.categories.dtype) if isinstance(index, pd.CategoricalIndex) else index).rename(None)
    return pd.Index(list(labels), tupleize_cols=False)


def _natural(text: str) -> tuple[list[Any], str]:
    return [int(part) if place % 2 else part for place, part in enumerate(_DIGITS.split(text))], text


def canonical(labels: Iterable[Any], what: str) -> pd.Index:
    """Distinct labels in natural order: ``item2`` before ``item10``."""
    index = as_index(labels).unique()
    if index.hasnans:
        raise InputError(f"{what} has a blank label. Fill it in or drop its row.")
    if index.dtype.kind in "iufM":
        return index.sort_values()
    texts = pd.Index([as_text(label) for label in index])
    if texts.has_duplicates:
        raise InputError(
            f"{what} spells {listing(texts[texts.duplicated()])} in two ways, such as a number and as text. "
            "Give each label in one form, for instance with .astype(str)."
        )
    keys = [_natural(text) for text in texts]
    return index[sorted(range(len(keys)), key=keys.__getitem__)]


def distinct(labels: Iterable[Any], what: str) -> pd.Index:
    """The labels as given, none of which may repeat."""
    index = as_index(labels)
    if index.has_duplicates:
        raise InputError(f"{what}: {listing(index[index.duplicated()].unique())} is listed twice. Keep one of each.")
    return index


def locate(known: pd.Index, labels: Iterable[Any]) -> np.ndarray:
    """The position of each label among the known ones, or -1."""
    wanted = as_index(labels)
    found = known.get_indexer(wanted)
    missed = np.flatnonzero(found < 0)
    if missed.size:
        codes, uniques = pd.factorize(wanted[missed], use_na_sentinel=False)
        by_text = {as_text(label): place for place, label in enumerate(known)}
        found[missed] = np.array([by_text.get(as_text(label), -1) for label in uniques])[codes]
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
        raise InputError(f"{what} must be a pandas DataFrame, not {type(frame).__name__}.")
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
