"""What a cell says: a number, a yes or a no, a count of people, or nothing."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from cobayes.data.core.errors import InputError, require_choice
from cobayes.data.core.frames import is_share

Place = Callable[[int], str]
"""Describes a position of a column for an error message."""

BLANKS = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "-", "\u2013", ".", "..", ":", "?", "\\n"})
_YES, _NO = "yes y true t ja wahr oui vrai verdadero", "no n false f nein falsch non faux falso"
WORDS = dict.fromkeys(_YES.split(), 1.0) | dict.fromkeys(_NO.split(), 0.0)
TICKS = dict.fromkeys(["x", "\u2713", "\u2714", "checked", "selected"], 1.0) | {"unchecked": 0.0, "not selected": 0.0}
_SPACES = " '\u00a0\u2009\u202f\u2019"
_NUMBER = {
    mark: re.compile(
        rf"[+-]?([1-9]\d?\d?([{other}{_SPACES}]\d\d\d?)*[{other}{_SPACES}]\d\d\d([{mark}]\d*)?"
        rf"|\d*([{mark}]\d*)?([eE][+-]?\d+)?)"
    )
    for mark, other in (".,", ",.")
}
_SPAN = re.compile(r"([<>]=?|[\u2264\u2265])\s*(.+)|(.*\d%?)\s*\+|(.*?\d\s?%?)\s*(?:-|\u2013|to)\s*(\d.*)")
_FLAG = re.compile(r"(?<=[\d%:])\s*(?:\s(?!bn)[bcdenprsuz]{1,3}|[(\[][bcdenprsuz]{1,3}[)\]])$")
_PLAIN = {mark: str.maketrans(mark, ".", other + _SPACES) for mark, other in (".,", ",.")}


class Percent(float):
    """A share that was given as a percentage."""

    def __str__(self) -> str:
        return f"{100 * self:.12g}%"


def to_number(cell: Any, decimal: str = ".") -> float | None:
    """The number that a cell holds or spells; NaN for a blank, None for anything else."""
    with suppress(TypeError, ValueError):
        if not isinstance(cell, str):
            return cell if isinstance(cell, float) else np.nan if pd.isna(cell) is True else float(cell)
        text = cell.strip().replace("\u2212", "-")
        if text.casefold() in BLANKS:
            return np.nan
        if _NUMBER[decimal].fullmatch(bare := text.removesuffix("%").rstrip()):
            value = float(bare.translate(_PLAIN[decimal]))
            return value if bare == text else Percent(value / 100)
    return None


def span_ends(cell: Any) -> tuple[str, str, bool] | None:
    """Of a text such as "<5", "100+" or "10-20%": its two ends, blank where open, and whether the one is left out."""
    found = _SPAN.fullmatch(cell.strip()) if isinstance(cell, str) and not is_number(cell) else None
    if found is None:
        return None
    sign, end, least, low, high = found.groups("")
    low, high = (end, "") if sign[:1] in (">", "\u2265") else (least or low, end or high)
    low += "%" * (high.endswith("%") and low[-1:].isdigit())
    return (low, high, sign in ("<", ">")) if all(map(is_number, filter(None, (low, high)))) else None


def plain(text: str, decimal: str) -> str:
    """The numbers in a text with decimal points, and their digits ungrouped."""
    return re.sub(rf"\d[\d.,{_SPACES}]*\d", lambda found: found[0].translate(_PLAIN[decimal]), text)


def without_flags(counts: pd.Series) -> pd.Series:
    """Official statistics mark a count with letters, as in "510 p" for provisional."""
    return pd.Series(list(map(_unflagged, counts)), counts.index, object, counts.name)


def _unflagged(cell: Any) -> Any:
    return _FLAG.sub("", cell) if isinstance(cell, str) else cell


def is_figure(cell: Any) -> bool:
    """Whether a cell is a number, or what stands for one that is withheld."""
    cell = _unflagged(cell)
    is_withheld = is_blank(cell) or cell == "*" or span_ends(cell) is not None
    return is_withheld or bool(re.fullmatch(r"\W*\d[\W\d]*(e[+-]?\d+)?", str(cell), re.IGNORECASE))


def rough_number(cell: Any) -> float | None:
    """As `to_number`, but a range is its lower end."""
    return to_number((ends[0] or "0") if (ends := span_ends(cell)) else _unflagged(cell))


def are_percent(cells: Any) -> np.ndarray:
    """Which cells are percentages."""
    return np.array([isinstance(to_number(cell), Percent) for cell in cells], dtype=bool)


def is_number(cell: Any) -> bool:
    """Whether a cell is a number, not a blank, with either decimal mark."""
    return any(value is not None and value == value for value in (to_number(cell, mark) for mark in ".,"))


def is_blank(cell: Any) -> bool:
    """Whether a cell is empty, or one of the usual words for that."""
    return cell.strip().casefold() in BLANKS if isinstance(cell, str) else pd.isna(cell) is True


def to_answer(cell: Any) -> float | None:
    """A number as it is, and a yes or a no as 1 or 0."""
    word = cell.strip().casefold() if isinstance(cell, str) else ""
    found = WORDS.get(word, TICKS.get(word, to_number(cell)))
    return to_number(cell, ",") if found is None else found


def is_answer(cell: Any) -> bool:
    """Whether a cell is a yes, a no or a blank."""
    return to_answer(cell) in (0, 1) or is_blank(cell)


def distinct_cells(cells: Any) -> tuple[np.ndarray, list[Any]]:
    """Each cell's position among the distinct ones, and those."""
    try:
        codes, uniques = pd.factorize(cells, use_na_sentinel=False)
    except TypeError:  # lists and the like
        return np.arange(len(cells)), list(map(repr, cells))
    return codes, np.asarray(uniques, dtype=object).tolist() if hasattr(
        uniques.dtype, "pyarrow_dtype"
    ) else uniques.tolist()


def _not_a_number(cell: Any) -> str:
    text = str(cell)
    if text.strip().casefold().lstrip("+-") in ("inf", "infinity"):
        return "the value is infinite. Correct it or blank it."
    if text.strip()[:1] in "<>\u2264\u2265*":
        return f"{text!r} is a suppressed or censored figure. Give a number or, if allowed, a range such as <5."
    if is_number(text):
        return f"{text!r} does not use the expected decimal mark. Use one mark throughout (--decimal names it)."
    return f"{text!r} is not a number. Correct it, without units or notes."


def _plain_numbers(cells: Any, decimal: str) -> np.ndarray | None:
    """A column that is numeric, or a large file's text that Arrow can make so at once."""
    if cells.dtype.kind in "biuf":
        return pd.Series(cells, copy=False).to_numpy(dtype=float, na_value=np.nan)
    if isinstance(cells.dtype, pd.ArrowDtype) and cells.dtype.kind == "U":
        with suppress(ValueError):
            texts = cells.str.replace(".", "?").str.replace(",", ".") if decimal == "," else cells
            is_blank = (texts == "") | (texts == "NA")
            return pa.array(texts.mask(is_blank) if is_blank.any() else texts).cast("double").to_numpy(False)
    return None


def numbers(cells: Any, place: Place, decimal: str = ".") -> np.ndarray:
    """A column as floats, NaN where blank."""
    if (values := _plain_numbers(cells, decimal)) is None:
        codes, uniques = distinct_cells(cells)
        found = [to_number(cell, decimal) for cell in uniques]
        if None in found:
            raise InputError(
                f"{place(int(np.argmax(codes == found.index(None))))}: {_not_a_number(uniques[found.index(None)])}"
            )
        values = np.array(found, dtype=float)[codes]
    if np.isinf(values).any():
        raise InputError(f"{place(int(np.argmax(np.isinf(values))))}: {_not_a_number('inf')}")
    return values


def decimal_mark(cells: Any, place: Place, separator: str | None, are_counts: bool) -> str | None:
    """The mark that some cell shows. If all read both ways, as 1,234 does, any ``separator`` must favour one."""
    codes, uniques = distinct_cells(cells)
    marked = (at for at, text in enumerate(uniques) if isinstance(text, str) and re.search(r"\d[.,]|[.,]\d", text))
    first = None
    for at in marked:
        fitting = [mark for mark in ".," if to_number(uniques[at], mark) is not None]
        if len(fitting) == 1:
            return fitting[0]
        first = at if fitting and first is None else first
    if first is None or separator is None:
        return None
    text, is_european = uniques[first], separator == ";"
    if are_counts and "%" not in text:  # they are whole, unless all were padded to three decimals
        is_padded = separator != "," and all(str(each).endswith("000") for each in uniques)
        if ("," in text or is_european) and not is_padded:
            return "." if "," in text else ","
    elif ("," in text) == is_european:
        return "," if is_european else "."
    raise InputError(
        f"{place(int(np.argmax(codes == first)))}: {text!r} could mean {to_number(text, '.'):g} or "
        f"{to_number(text, ','):g}. Say which mark is the decimal one with --decimal (decimal= in Python)."
    )


def answers(cells: Any, place: Place) -> np.ndarray:
    """A column of 0/1, yes/no or true/false as floats, NaN where blank."""
    codes, uniques = distinct_cells(cells)
    for at, cell in enumerate(uniques):
        if not is_answer(cell):
            raise InputError(
                f"{place(int(np.argmax(codes == at)))}: {str(cell)!r} is not 0/1, yes/no, true/false or blank. "
                "It must say whether, not how many."
            )
    return np.array([to_answer(cell) for cell in uniques], dtype=float)[codes]


def are_ticks(answered: np.ndarray) -> bool:
    """Whether rows of answers are tick boxes: some are blank, and none is a no."""
    return len(answered) > 1 and bool(np.isnan(answered).any() and (answered == 1).any() and not (answered == 0).any())


def require_people(name: Any) -> None:
    """Refuse bare numbers under a name that says that they are no counts."""
    if is_share(name) or re.search(r"(?i)\b(thousands|millions|000s?)\b", str(name)):
        raise InputError(
            f"The column {name!r} may not hold numbers of people. Say what it holds with unit= (--unit): count, share "
            "or percent."
        )


def people(column: pd.Series, place: Place, population: float | None, unit: str | None) -> tuple[np.ndarray, bool]:
    """Counts, shares or percentages as numbers of people, and whether any was a share, and so is to be rounded."""
    require_choice("unit", unit, [None, "count", "share", "percent"])
    column = without_flags(column) if column.dtype.kind == "O" else column
    values, percent = numbers(column, place), are_percent(column)

    def refuse(bad: Any, why: str) -> None:
        if np.any(bad):
            at = int(np.argmax(bad))
            raise InputError(f"{place(at)}: " + why.format(str(column.iloc[at])))

    refuse(np.isnan(values), "the count is blank or suppressed. Give a number, or drop its row.")
    refuse(values < 0, "the count {} is negative.")
    if unit is None:
        declare = "Declare what bare numbers are with unit= (--unit): count, share or percent."
        refuse(~percent & percent.any() & (values != 0), "{} stands among percentages. " + declare)
        refuse(~percent & (values > 0) & (values < 1), "{} looks like a share, not a number of people. " + declare)
        if not percent.any():
            require_people(column.name)
    relative = percent | (unit in ("share", "percent"))
    if not relative.any():
        return values, False
    if population is None:
        raise InputError(f"{place(int(np.argmax(relative)))}: shares need population= (--population).")
    shares = values / np.where(~percent & (unit == "percent"), 100, 1)
    return np.where(relative, np.round(shares * population, 6), values), True


def last_digit(shares: np.ndarray) -> float:
    """By how much a share may have been rounded."""
    digits = next((each for each in range(2, 6) if np.allclose(shares.round(each), shares, rtol=0, atol=1e-7)), 6)
    return 10.0**-digits / 2


def whole_shares(shares: np.ndarray) -> np.ndarray:
    """Adding up to 1 along their last axis, where only their rounding keeps them from it."""
    totals = shares.sum(axis=-1, keepdims=True)
    return shares / np.where(abs(totals - 1) <= min(shares.shape[-1] * last_digit(shares), 0.03) + 1e-9, totals, 1)


def whole_people(counts: np.ndarray) -> np.ndarray:
    """Rounded, by largest remainders where the counts add up to a whole number that plain rounding would miss."""
    rounded, total = np.round(counts), round(counts.sum())
    if abs(counts.sum() - total) <= max(1e-3, 1e-6 * total) and (gap := int(total - rounded.sum())):
        rounded[np.argsort(np.sign(gap) * (rounded - counts), kind="stable")[: abs(gap)]] += np.sign(gap)
    return rounded
