"""The labels of a time axis: their order, and how far a later one lies beyond them."""

from typing import Any

import numpy as np
import pandas as pd

from cobayes.data.core.dates import readings
from cobayes.data.core.errors import InputError, listing, warn
from cobayes.data.core.labels import as_index, joined
from cobayes.data.core.parsing import to_number


def _places(labels: pd.Index, axis: str) -> np.ndarray | None:
    """Where the labels lie along a line, if they are numbers or dates in any form."""
    if isinstance(labels, pd.PeriodIndex | pd.TimedeltaIndex | pd.DatetimeIndex):
        return labels.asi8.astype(float)
    texts = labels.astype(str).to_series()
    if texts.str.fullmatch(r"(19|20)\d\d(0[1-9]|1[0-2])(\d\d)?").all():  # 202412 is followed by 202501
        texts = texts.str.replace(r"(\d{4})(\d\d)(\d*)", r"\1-\2-\3", regex=True).str.rstrip("-")
    elif np.isfinite(numbers := np.array([to_number(label) for label in labels], dtype=float)).all():
        return numbers
    if not (dates := readings(texts)):
        return None if labels.dtype.kind not in "iuf" else labels.to_numpy(dtype=float)
    if not texts.str.contains(r"\d").any():  # months alone begin after the longest gap among them
        months = np.unique(dates[0].dt.month)
        return ((dates[0].dt.month - months[np.diff(months, prepend=months[-1] - 12).argmax()]) % 12).to_numpy(float)
    ways = [(way - way.min()).dt.total_seconds().to_numpy() for way in dates]
    if len(ways) > 1 and not np.array_equal(*(way.argsort(kind="stable") for way in ways)):
        raise InputError(
            f"The dates of {axis!r}, such as {listing(labels[-2:])}, have one order with the day first and another "
            "with the month first. Write them as 2024-01-31, or pass real dates."
        )
    return ways[0]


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
    if len(labels) == 12 and labels.dtype.kind not in "iufmM" and not labels.astype(str).str.contains(r"\d").any():
        warn(f"The months of {axis!r} have no year, and are taken from January. For another order, add the years.")
    if (twice := pd.Index(places).duplicated(keep=False)).any():
        raise InputError(f"The steps {listing(labels[twice], 2)} of {axis!r} are one and the same. Spell them alike.")
    return labels[places.argsort()]


def steps_ahead(known: pd.Index, later: Any, axis: str) -> np.ndarray:
    """How many steps of the usual length each new label lies after the last."""
    codes, new = pd.factorize(as_index(later))
    if isinstance(known, pd.DatetimeIndex | pd.PeriodIndex):
        try:
            new = new.astype(known.dtype)
        except (TypeError, ValueError):
            raise InputError(f"The steps of {axis!r} are dates, and {listing(new, 2)} is not like them.") from None
    places = _places(both := joined(known, new), axis)
    if places is None:  # w3 is followed by w4
        parts = both.astype(str).str.extract(r"^(\D*)(\d+)(\D*)$")
        if parts[1].isna().any() or len(parts[[0, 2]].drop_duplicates()) > 1:
            raise InputError(
                f"The {axis} {listing(new, 2)} is not like the fit's, such as {str(known[-1])!r}, so it cannot be "
                "placed after them. Correct it, or use forecast() for the next step."
            )
        places = parts[1].to_numpy(dtype=float)
    own, places = places[: len(known)], places[len(known) :]
    if (same := np.flatnonzero(np.isin(own, places))).size:
        raise InputError(f"The fit spells that {axis} as {listing(known[same], 2)}. Spell it alike.")
    gaps = (places - own[-1]) / np.median(np.diff(own))
    ahead = np.where(gaps > 0, gaps.round().clip(1, 1e9), 0)
    if not ahead.all():
        raise InputError(
            f"The {axis} {listing(new[ahead == 0], 2)} is no step of the fit, and does not come after its last, "
            f"{str(known[-1])!r}. To predict for a step in between, list its cells as unknown and refit."
        )
    return ahead.astype(np.int64)[codes]
