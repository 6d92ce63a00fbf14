"""Turning a column as people type it into numbers, yes/no answers or counts of people."""

import itertools
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from cobayes.data.core.errors import InputError, require_choice

Place = Callable[[int], str]
"""Describes a position of a column for an error message."""

BLANKS = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "-", ".", "?"})
_YES = frozenset({"1", "1.0", "1,0", "1.00", "1,00", "yes", "y", "true", "t"})
_NO = frozenset({"0", "0.0", "0,0", "0.00", "0,00", "no", "n", "false", "f"})
ANSWERS = _YES | _NO | BLANKS
_GROUP_SPACES = " '\u00a0\u2009\u202f\u2019"


class AmbiguousMarkError(InputError):
    """A column reads differently with a decimal point and with a decimal comma."""


def _pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    group = f"[{thousands}{_GROUP_SPACES}]"
    grouped = rf"[1-9]\d{{0,2}}(?:{group}\d{{2,3}})*{group}\d{{3}}(?:[{decimal}]\d*)?"
    plain = rf"(?:\d+(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:[eE][+-]?\d+)?"
    return re.compile(rf"[+\u2212-]?(?:{plain}|{grouped})", re.ASCII)


_PATTERNS = {".": _pattern(".", ","), ",": _pattern(",", ".")}
_CLEAN = {
    ".": str.maketrans("", "", "," + _GROUP_SPACES),
    ",": str.maketrans(",", ".", "." + _GROUP_SPACES),
}


def to_number(text: str, decimal: str) -> float | None:
    """The number that a text spells with this decimal mark; NaN for a blank, None for anything else."""
    text = text.strip().replace("\u2212", "-")
    if text.casefold() in BLANKS:
        return np.nan
    return float(text.translate(_CLEAN[decimal])) if _PATTERNS[decimal].fullmatch(text) else None


def is_number(text: str) -> bool:
    """Whether a text is a number, not a blank, with either decimal mark."""
    return any(pattern.fullmatch(text.strip()) for pattern in _PATTERNS.values())


def _spellings(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    codes, uniques = pd.factorize(column, use_na_sentinel=False)
    if isinstance(column.dtype, pd.StringDtype):
        return codes, uniques.fillna("").to_numpy(dtype=object).tolist()
    return codes, ["" if pd.isna(value) is True else str(value) for value in uniques]


def _reading(texts: list[str], decimal: str) -> np.ndarray | None:
    """The numbers that texts spell with this decimal mark, unless one of them spells none."""
    if not re.search(rf"[^0-9eE+{decimal}-]", joined := "".join(texts)):  # plain numbers need no pattern
        with suppress(ValueError):
            plain = [text.replace(",", ".") for text in texts] if "," in joined else texts
            return np.array([float(text or "nan") for text in plain])
    found = list(itertools.takewhile(lambda number: number is not None, (to_number(text, decimal) for text in texts)))
    return np.array(found, dtype=float) if len(found) == len(texts) else None


def _first(codes: np.ndarray, spelling: int) -> int:
    return int(np.argmax(codes == spelling))


def numbers(column: pd.Series, place: Place, decimal: str | None = ".") -> np.ndarray:
    """A column as floats, NaN where blank. With ``decimal=None`` the mark must be evident from the column."""
    if pd.api.types.is_numeric_dtype(column.dtype) and column.dtype.kind != "c":
        values = column.to_numpy(dtype=float, na_value=np.nan)
    else:
        codes, texts = _spellings(column)
        marks = decimal or ".,"
        whole = [reading for mark in marks if (reading := _reading(texts, mark)) is not None]
        if not whole:
            readings = [[to_number(text, mark) for text in texts] for mark in marks]
            bad = min(readings, key=lambda reading: reading.count(None)).index(None)
            raise InputError(f"{place(_first(codes, bad))}: {_not_a_number(texts[bad])}")
        differ = np.flatnonzero((whole[0] != whole[-1]) & ~np.isnan(whole[0]))
        if differ.size:
            at = differ[0]
            raise AmbiguousMarkError(
                f"{place(_first(codes, at))}: {texts[at]!r} could mean {whole[0][at]:g} or {whole[-1][at]:g}. "
                "Say which mark is the decimal one with --decimal (decimal= in Python)."
            )
        values = whole[0][codes]
    if np.isinf(values).any():
        raise InputError(f"{place(int(np.argmax(np.isinf(values))))}: the value is infinite. Correct it or blank it.")
    return values


def _not_a_number(text: str) -> str:
    if text.strip().casefold().lstrip("+-") in ("inf", "infinity"):
        return "the value is infinite. Correct it or blank it."
    if text.strip()[:1] in "<>\u2264\u2265*":
        return f"{text!r} is a suppressed or censored figure. Put a number in its place, or drop its row."
    if is_number(text):
        return f"{text!r} does not use the expected decimal mark. Use one mark throughout (--decimal names it)."
    return f"{text!r} is not a number. Correct it, without units or notes."


def answers(column: pd.Series, place: Place) -> np.ndarray:
    """A column of 0/1, yes/no or true/false as floats, NaN where blank."""
    if pd.api.types.is_numeric_dtype(column.dtype):
        values = column.to_numpy(dtype=float, na_value=np.nan)
        if (np.isnan(values) | (values == 0) | (values == 1)).all():
            return values
    codes, texts = _spellings(column)
    numeric = {1.0: "1", 0.0: "0", None: ""}
    folded = [numeric.get(to_number(text, ".")) or text.strip().casefold() for text in texts]
    for spelling, text in enumerate(folded):
        if text not in ANSWERS:
            raise InputError(
                f"{place(_first(codes, spelling))}: {texts[spelling]!r} is not 0/1, yes/no, true/false or blank. "
                "A record says whether a person has the item, not how many."
            )
    return np.array([1.0 if text in _YES else 0.0 if text in _NO else np.nan for text in folded])[codes]


def without_percent(column: pd.Series) -> tuple[pd.Series, np.ndarray]:
    """A column with its percent signs taken off, and where they were."""
    percent = np.array([isinstance(value, str) and value.strip().endswith("%") for value in column], dtype=bool)
    if not percent.any():
        return column, percent
    bare = [value.strip()[:-1] if marked else value for value, marked in zip(column, percent, strict=True)]
    return pd.Series(bare, dtype=object), percent


def people(column: pd.Series, place: Place, population: float | None, unit: str | None) -> np.ndarray:
    """Counts, shares or percentages as numbers of people. Shares are rounded to whole people."""
    require_choice("unit", unit, [None, "count", "share", "percent"])
    bare, percent = without_percent(column)
    values = numbers(bare, place)

    def refuse(bad: Any, why: str) -> None:
        if np.any(bad):
            at = int(np.argmax(bad))
            raise InputError(f"{place(at)}: " + why.format(column.iloc[at]))

    refuse(np.isnan(values), "the count is blank or suppressed. Give a number, or drop its row.")
    refuse(values < 0, "the count {} is negative.")
    if unit is None:
        declare = "Declare what bare numbers are with unit= (--unit): count, share or percent."
        refuse(~percent & percent.any() & (values != 0), "{} stands among percentages. " + declare)
        refuse(~percent & (values > 0) & (values < 1), "{} looks like a share, not a number of people. " + declare)
    relative = percent | (unit in ("share", "percent"))
    if not relative.any():
        return values
    if population is None:
        raise InputError(f"{place(int(np.argmax(relative)))}: shares need population= (--population).")
    return np.where(relative, np.round(values * population / np.where(percent | (unit == "percent"), 100, 1)), values)
