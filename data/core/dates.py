"""Dates that come as text, and the bins that timestamps fall into."""

import re
from typing import Any

import numpy as np
import pandas as pd

from cobayes.data.core.errors import InputError, listing, require_memory
from cobayes.data.core.parsing import to_number

MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_CLOCK = r"(?:,?[ T]\d\d?:.*)?"
_TIME = r"\d\d?(?::\d\d)+ ?(?:[ap]m)?|\d\d? ?[ap]m"
_EITHER_WAY = rf"\d\d?[-/.]\d\d?[-/.]\d\d(?:\d\d)?{_CLOCK}"
_ONE_WAY = (
    rf"\d{{4}}[-/.]\d\d?(?:[-/.]\d\d?{_CLOCK})?|\d\d?[-/.]\d{{4}}|{_TIME}|"
    rf"(?=.*\d{{4}})(?:[a-z]+,? )?(?:\w*\d\w*[- /.]*)?{MONTH}.*|\d\d?[- /]?{MONTH}[- /]?\d\d{_CLOCK}"
)


def spelt_out(texts: pd.Series) -> pd.Series:
    """With separators, if all are dates without any, such as 202412, 20241231, 202412311400 or 31122024."""
    year, month, day = r"((?:19|20)\d\d)", r"(0[1-9]|1[0-2])", r"([0-3]\d)"
    forms = {
        year + month: r"\1-\2",
        year + month + day: r"\1-\2-\3",
        year + month + day + r"([0-2]\d)": r"\1-\2-\3 \4:00",
        year + month + day + r"([0-2]\d)([0-5]\d)(\d\d)?": r"\1-\2-\3 \4:\5:0\6",
        month + year: r"\1/\2",
        day + day + year: r"\1/\2/\3",
    }
    for form, spelling in forms.items():
        if texts.str.fullmatch(form).all():
            return texts.map(lambda text: re.sub(r":0(\d\d)$", r":\1", re.sub(form, spelling, text)))
    return texts


def readings(texts: pd.Series) -> list[pd.Series]:
    """The ways in which all these texts are dates with a year, or times of day. The month goes first in the first."""
    texts = texts.astype(str).str.strip()
    ways: list[dict[str, bool]] = [{}] * bool(texts.str.fullmatch(_ONE_WAY, case=False).all())
    if texts.str.fullmatch(_EITHER_WAY).all():
        first, second, third = texts.str.extract(r"(\d+)\D(\d+)\D(\d+)").to_numpy(dtype=int).T
        may_lead = third.max() <= 31 and np.ptp(third) > max(10, np.ptp(first))  # years vary less than days
        fitting = {"": first.max() <= 12, "dayfirst": second.max() <= 12, "yearfirst": may_lead and second.max() <= 12}
        ways = [{name: True} if name else {} for name, fits in fitting.items() if fits]
    texts = texts.str.replace(rf"(?i)^(?=(?:{_TIME})$)", "2000-01-01 ", regex=True)
    found = [pd.to_datetime(texts, format="mixed", utc=True, errors="coerce", **way) for way in ways]
    return [each.dt.tz_localize(None) for each in found if each.notna().all()]


def _as_times(labels: pd.Index, numbers: np.ndarray, axis: str) -> pd.DatetimeIndex:
    if isinstance(labels, pd.DatetimeIndex | pd.PeriodIndex):
        return labels.tz_localize(None) if isinstance(labels, pd.DatetimeIndex) else labels.start_time
    texts = spelt_out(labels.astype(str).to_series())
    for unit, least in (("s", 1e8), ("ms", 1e11)):  # Unix time
        if ((least < numbers) & (numbers < 100 * least)).all() and "-" not in texts.iloc[0]:
            return pd.to_datetime(numbers, unit=unit)
    ways = readings(texts.str.replace(r"(?<=:\d\d)(\.\d+)? ?(Z|[-+]\d\d:?\d\d)$", "", regex=True))
    if not ways or not all(ways[0].equals(way) for way in ways):
        raise InputError(
            f"every= (--every) needs {axis!r} to hold dates that read in one way only, such as 2024-01-31 14:00, and "
            f"not {listing(labels[-2:])}. For plain numbers, give it a number."
        )
    return pd.DatetimeIndex(ways[0])


def binned(column: pd.Series, every: Any, axis: str) -> tuple[pd.Series, pd.Index]:
    """Where each time's bin begins, and every bin from the first to the last."""
    codes, labels = pd.factorize(column.astype(column.cat.categories.dtype) if hasattr(column, "cat") else column)
    numbers = np.array([to_number(label) for label in labels.astype(str)], dtype=float)
    if (length := to_number(every)) is not None:
        if not (length > 0 and np.isfinite(numbers).all()):
            raise InputError(f"every={every!r} must be above 0, and {axis!r} hold numbers. For dates, give 'D' or 'W'.")
        bins, multiple = np.floor(numbers / length + 1e-9).astype(np.int64), 1
    else:
        times = _as_times(labels, numbers, axis)
        try:
            periods = times.to_period(re.sub(r"(?<![A-Z])([MQY])[ES]$", r"\1", str(every)))
        except (TypeError, ValueError):
            raise InputError(
                f"every={every!r} is no number, and no frequency such as '6h', 'D', '2W' or 'M'."
            ) from None
        bins, multiple = periods.asi8, periods.freq.n
        origin = 0 if periods.freq.rule_code in ("h", "min", "s") else bins.min()
        bins = bins - (bins - origin) % multiple
    require_memory(
        4e4 * np.ptp(bins) / multiple, f"The steps from {labels.min()} to {labels.max()}", "Make every= longer"
    )
    starts = np.arange(bins.min(), bins.max() + 1, multiple)
    if length is None:
        steps = pd.PeriodIndex.from_ordinals(starts, freq=periods.freq.base).start_time
    else:
        steps = pd.Index(starts * int(length) if length % 1 == 0 else (starts * length).round(9))
    places = np.where(codes < 0, -1, starts.searchsorted(bins)[codes])
    return pd.Series(pd.Categorical.from_codes(places, steps), column.index), steps
