"""The labels of a time axis: their order, and how far a later one lies beyond them."""

from typing import Any

import numpy as np
import pandas as pd

from cobayes.data.core.dates import readings
from cobayes.data.core.errors import InputError, listing, warn
from cobayes.data.core.labels import as_index, canonical, joined
from cobayes.data.core.parsing import to_number


def _places(labels: pd.Index, axis: str) -> np.ndarray | None:
    """Where the labels lie along a line, if they are numbers or dates in any form."""
    if labels.dtype.kind in "iuf":
        return labels.to_numpy(dtype=float)
    if isinstance(labels, pd.PeriodIndex | pd.TimedeltaIndex | pd.DatetimeIndex):
        return labels.asi8.astype(float)
    if np.isfinite(numbers := np.array([to_number(label) for label in labels], dtype=float)).all():
        return numbers
    ways = [((way - way.min()).dt.total_seconds()).to_numpy() for way in readings(labels.to_series())]
    if len(ways) > 1 and not np.array_equal(*(way.argsort(kind="stable") for way in ways)):
        raise InputError(
            f"The dates of {axis!r}, such as {listing(labels[-2:])}, have one order with the day first and another "
            "with the month first. Write them as 2024-01-31, or pass real dates."
        )
    return ways[0] if ways else None


def in_time_order(labels: pd.Index, axis: str) -> pd.Index:
    """Labels in natural order, put in the order of their dates or numbers if they have any."""
    places = _places(labels, axis)
    if places is None:
        patterns = labels.astype(str).str.replace(r"\d+", "#", regex=True)
        if patterns.nunique() > 1:
            warn(
                f"The steps of {axis!r} are neither dates nor numbers, and are taken in the order {listing(labels)}. "
                "For another order, number them or pass ordered categories."
            )
        return labels
    if (twice := pd.Index(places).duplicated(keep=False)).any():
        raise InputError(f"The steps {listing(labels[twice], 2)} of {axis!r} are one and the same. Spell them alike.")
    return labels[places.argsort()]


def steps_ahead(known: pd.Index, later: Any, axis: str) -> np.ndarray:
    """How many steps of the usual length each new label lies after the last. One without a date or number is next."""
    codes, new = pd.factorize(as_index(later))
    if isinstance(known, pd.DatetimeIndex | pd.PeriodIndex):
        try:
            new = new.astype(known.dtype)
        except (TypeError, ValueError):
            raise InputError(f"The steps of {axis!r} are dates, and {listing(new, 2)} is not like them.") from None
    places = _places(both := joined(known, new), axis)
    if places is None or (np.diff(places[: len(known)]) <= 0).any():
        is_numbered = both.astype(str).str.replace(r"\d+", "#", regex=True).nunique() == 1
        order = canonical(both, axis).get_indexer(both)
        ahead = np.where(order[len(known) :] > order[: len(known)].max(), 1, 0) if is_numbered else np.ones(len(new))
    else:
        gaps = (places[len(known) :] - places[len(known) - 1]) / np.median(np.diff(places[: len(known)]))
        ahead = np.where(gaps > 0, gaps.round().clip(1, 1e9), 0)
    if not ahead.all():
        raise InputError(
            f"The {axis} {listing(new[ahead == 0], 2)} is no step of the fit, and does not come after its last, "
            f"{str(known[-1])!r}. To predict for a step in between, list its cells as unknown and refit."
        )
    return ahead.astype(np.int64)[codes]
