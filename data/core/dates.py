"""Dates that come as text."""

import pandas as pd

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_CLOCK = r"(?:[ T]\d\d?:.*)?"
_EITHER_WAY = rf"\d\d?[-/.]\d\d?[-/.]\d\d(?:\d\d)?{_CLOCK}"
_ONE_WAY = (
    rf"\d{{4}}[-/.]\d\d?(?:[-/.]\d\d?{_CLOCK})?|\d\d?[-/.]\d{{4}}|\d{{4}}q[1-4]|"
    rf"(?:\d{{1,4}}[- /.]+)?{_MONTH}(?:[- /.,]+\d{{1,4}}){{0,2}}{_CLOCK}"
)


def readings(texts: pd.Series) -> list[pd.Series]:
    """The ways in which all these texts are dates: none, one, or with the month first and with the day first."""
    texts = texts.astype(str).str.strip().str.replace(r"(?i)^(q[1-4])[- /]?(\d{4})$", r"\2\1", regex=True)
    texts = texts.str.replace(rf"(?i)^({_MONTH})[-'](\d\d)$", r"\1 20\2", regex=True)  # Excel's Jan-24
    texts = texts.str.replace(r"(?i)^(\d{4})[- ](q[1-4])$", r"\1\2", regex=True)
    texts = texts.str.replace(rf"(?i)^({_MONTH})$", r"\1 2000", regex=True)  # pandas 2 cannot hold the year 1

    def parsed(day_first: bool) -> pd.Series:
        return pd.to_datetime(texts, format="mixed", dayfirst=day_first, utc=True, errors="coerce").dt.tz_localize(None)

    if texts.str.fullmatch(_ONE_WAY, case=False).all():
        return [found] if (found := parsed(False)).notna().all() else []
    if not texts.str.fullmatch(_EITHER_WAY).all():
        return []
    numbers = texts.str.extract(r"(\d+)\D(\d+)").astype(int)
    ways = [parsed(bool(month)) for month in (0, 1) if (numbers[month] <= 12).all()]
    return [each for each in ways if each.notna().all()]
