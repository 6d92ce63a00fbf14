"""The labels of a time axis: their order, and how far a later one lies beyond them.

A *reading* gives each label its place along a line. Labels are put in order only if all their readings agree on one.
"""

import re
from typing import Any

import numpy as np
import pandas as pd

from cobayes.data.core import dates
from cobayes.data.core.errors import InputError, listing
from cobayes.data.core.labels import as_index, joined, locate
from cobayes.data.core.parsing import to_number

MOST_STEPS = 1000
_IN_A_YEAR = {"q": 4, "quarter": 4, "qtr": 4, "h": 2, "s": 2, "m": 12, "month": 12, "w": 52, "wk": 52, "week": 52}
_UNITS = r"(?<![a-z])(?:[hdwmy]|(?:sec|min|h(?:ou)?r|day|w(?:ee)?k|mo|y(?:ea)?r)[a-z]*)\b"
_DAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]
_WEEKDAY = rf"(?:{'|'.join(_DAYS)})(?:[a-z]*day|r?s)?\.?"
_YEARLESS = rf"{_WEEKDAY}|(?:\d\d?\W*)?{dates.MONTH}(?:\W*\d\d?)?|(?:{'|'.join(_IN_A_YEAR)})\W?\d\d?"


def _around(places: np.ndarray, length: float) -> np.ndarray:
    """Places on a circle, from the end of the longest gap among them. One that is not plainly so does not count."""
    ends = np.unique(places)
    gaps = np.diff(ends, prepend=ends[-1] - length)
    return (places - ends[gaps.argmax() if gaps.max() > 1.5 * gaps[0] else 0]) % length


def _as_numbers(texts: pd.Series, numbers: np.ndarray) -> list[np.ndarray]:
    """2023.10 may be a tenth, or October."""
    parts = texts.str.extract(r"^(\d+)\.([1-9]\d?)$").to_numpy(dtype=float)
    if not (parts[:, 1] <= 53).all() or texts.str.contains(r"\.2?5$").all():
        return [numbers]
    counted = parts[:, 0] * (12 if parts[:, 1].max() <= 12 else 53) + parts[:, 1]
    is_counted = texts.str.endswith("0").any() and (parts[:, 1] < 10).any()
    return [counted] if is_counted else [numbers, counted] if (parts[:, 0] > 1900).all() else [numbers]


def _as_short_dates(texts: pd.Series) -> list[np.ndarray]:
    """Nov 23 is a month of 2023 if the steps then follow closely. Otherwise it may as well be a day of some year."""
    texts = texts.str.replace(rf"(?={dates.MONTH})(...)[a-z]*", r" \1 ", regex=True).str.findall(r"\w+").str.join(" ")

    def parsed(texts: pd.Series, forms: list[str]) -> list[np.ndarray]:
        found = (pd.to_datetime(texts, format=form, errors="coerce") for form in forms)
        return [(each - pd.Timestamp(2000, 1, 1)).dt.days.to_numpy() for each in found if each.notna().all()]

    months = parsed(texts, ["%b %y", "%y %b", "%m %y", "%y %m"])
    days = parsed(texts + " 2000", ["%b %Y", "%b %d %Y", "%d %b %Y", "%m %d %Y", "%d %m %Y"])
    close = [way for way in months if np.diff(np.sort(way)).max() <= 92]
    return close or [*(_around(way, 366) for way in days), *months]


def _as_numbered(texts: pd.Series) -> list[np.ndarray]:
    """Texts that differ only in their numbers, as "wave 2" and "Q4 23" do, or that each begin with one."""
    texts = texts.str.replace(r"^(\d)([qh])(?=\d)", r"\2\1 ", regex=True)
    texts = texts.str.replace(r"^([qh]\d)(\d\d|\d{4})$", r"\1 \2", regex=True)
    if texts.str.contains(r"\b(?:ago|bce?|lag)\b|\d\W*[a-z]+ (?:before|prior)|^t ?-").any():  # these count backwards
        return []
    if texts.str.replace(r"\d+|[\W_]", lambda found: "#" * found[0].isdigit(), regex=True).nunique() > 1:
        is_listed = texts.str.fullmatch(r"\d+\D+").all() and not texts.str.contains(_UNITS).any()
        numbers = texts.str.extract(r"(\d+)")[0].to_numpy(dtype=float)
        return [numbers] if is_listed and (np.diff(np.sort(numbers)) == 1).all() else []
    found = np.array(texts.str.findall(r"(?:(?<=\s)-)?\d+").tolist())
    numbers, words = found.astype(float), re.findall(r"([a-z]*)[\W_]*\d+", texts.iloc[0])
    varying = [at for at in range(len(words)) if np.ptp(numbers[:, at])]
    if len(varying) == 1:  # W52 may be followed by W1, and 99 by 00
        own, length = numbers[:, varying[0]], _IN_A_YEAR.get(words[varying[0]], 0) * (len(words) == 1)
        length = 100 if "00" in found[:, varying[0]] else length * (own.min() > 0 and own.max() <= length + 1)
        return [own, _around(own, max(length, own.max()))] if length else [own]
    years = [at for at in varying if ((numbers[:, at] > 1900) & (numbers[:, at] < 2100)).all()][:1]
    parts = [at for at in varying if words[at] in _IN_A_YEAR and at not in years]
    if not years and len(parts) == 1:
        years = [at for at in varying if at not in parts and all(len(text) == 2 for text in found[:, at])][:1]
        numbers[:, years] = (numbers[:, years] + 31) % 100  # 69 to 68, as in strptime
    rest, ways = [at for at in varying if at not in years], []
    is_nested = words[:1] in (["y"], ["year"], ["s"], ["season"], ["d"], ["day"]) and words[-1] not in ("y", "year")
    for order in (rest, rest if is_nested else rest[::-1]) if varying else ():
        ways.append(np.zeros(len(texts)))
        for at in [*years, *order]:
            ways[-1] = ways[-1] * max(_IN_A_YEAR.get(words[at], 0), np.ptp(numbers[:, at]) + 1) + numbers[:, at]
    return ways


def _readings(labels: pd.Index) -> list[np.ndarray]:
    if isinstance(labels, pd.PeriodIndex | pd.TimedeltaIndex | pd.DatetimeIndex):
        return [labels.asi8.astype(float)]
    texts = labels.astype(str).to_series().str.casefold().str.replace(r"(?<=\d)(st|nd|rd|th)\b", "", regex=True)
    texts, mark = dates.spelt_out(texts), "," if texts.str.contains(r",\d\d?$").any() else "."
    numbers = np.array([to_number(text, mark) for text in texts], dtype=float)
    if np.isfinite(numbers).all() and not texts.str.fullmatch(r"\d\d?\.(19|20)\d\d").all():
        return _as_numbers(texts, numbers)
    if ways := dates.readings(texts.str.upper()):
        return [(way - way.min()).dt.total_seconds().to_numpy() for way in ways]
    if texts.str.fullmatch(_WEEKDAY).all():
        return [_around(texts.str[:3].map(_DAYS.index).to_numpy(), 7)]
    return _as_short_dates(texts) or _as_numbered(texts)


def in_time_order(labels: pd.Index, column: pd.Series, listed: Any) -> pd.Index:
    """The labels of a column of steps, in the order that they show, or else as they are all ``listed``."""
    ways = _readings(labels) if len(labels) > 1 else [np.zeros(1)]
    orders = {tuple(way.argsort(kind="stable")) for way in ways}
    if len(orders) == 1 and labels.astype(str).str.fullmatch(_YEARLESS, case=False).all():
        # Without a year, steps may begin anywhere in it, which rows that are in order show.
        runs = ways[0].argsort().argsort()[locate(labels, column[column.ne(column.shift())])]
        if len(runs) == len(labels) > 3 and runs[0] and (np.diff(runs) % len(runs) == 1).all():
            orders.add(tuple(runs))
    if len(orders) != 1:
        if listed is not None and ((places := locate(as_index(listed), labels)) >= 0).all():
            return labels[places.argsort()]
        problem = "have more than one order in time, as with the month or the day first" if orders else "show no order"
        raise InputError(
            f"The steps of {column.name!r}, such as {listing(labels, 3)}, {problem}. Write them as dates, such as "
            f"2024-01-31, or list them in order with labels={{{column.name!r}: [...]}} (--steps)."
        )
    if (twice := pd.Index(ways[0]).duplicated(keep=False)).any():
        raise InputError(f"The steps {listing(labels[twice], 2)} of {column.name!r} are the same. Spell them alike.")
    return labels[ways[0].argsort()]


def steps_ahead(known: pd.Index, later: Any, axis: str) -> np.ndarray:
    """How many steps of the usual length each new label lies after the last."""
    codes, new = pd.factorize(as_index(later))
    if isinstance(known, pd.DatetimeIndex | pd.PeriodIndex):
        try:
            new = new.astype(known.dtype)
        except (TypeError, ValueError):
            raise InputError(f"The steps of {axis!r} are dates, and {listing(new, 2)} is not like them.") from None
    ways = [way for way in _readings(joined(known, new)) if (np.diff(way[: len(known)]) > 0).all()]
    if not ways:
        raise InputError(
            f"The {axis} {listing(new, 2)} is not like the fit's, such as {str(known[-1])!r}, so it cannot be "
            "placed after them. Correct it, or use forecast() for the next step."
        )
    own, places = np.split(max(ways, key=lambda way: way[len(known) :].min() > way[len(known) - 1]), [len(known)])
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
