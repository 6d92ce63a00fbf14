"""Telling what a feature holds: numbers, dates, categories or tags."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from cobayes.data.core import parsing
from cobayes.data.core.dates import readings
from cobayes.data.core.errors import InputError, listing, warn
from cobayes.data.core.frames import row_name
from cobayes.data.core.labels import as_text, fold

_WITHHELD = r"-(?:2{9}|3{9}|5{9}|6{9}|8{9}|9{9})(?:\.0+)?|\*{2,5}|\(X\)|N|None"
"""The Census Bureau's codes for a figure that it does not give."""
_LIST = re.compile(r"c?\((.*[,'\"].*)\)|[\[{](.*)[\]}]")


def _without_blanks(column: pd.Series) -> pd.Series:
    """With NaN for a blank, and a list as text with bars. Among numbers, a figure that is withheld is a blank too."""

    def plain(cell: Any) -> Any:
        if isinstance(cell, str) and (listed := _LIST.fullmatch(cell)):
            tags = re.findall(r"""'[^']*'|"[^"]*"|[^,\s][^,]*""", listed[listed.lastindex or 0])
            cell = [tag.strip("'\"") for tag in tags]
        if pd.api.types.is_list_like(cell):
            return "|".join(sorted(map(as_text, cell))) or "none of them"
        return np.nan if parsing.is_blank(cell) and str(cell).casefold() != "none" else cell

    column = pd.Series(list(map(plain, column)), column.index, object, column.name)
    units = column.dropna().astype(str).str.extract(r"^([$\u20ac\u00a3\u00a5]?) ?(-?\d[\d.,]*) ?([^\W\d]{0,6}|\u20ac)$")
    if (
        len(units) > 2
        and units.notna().all(axis=None)
        and (units[0] + units[2]).nunique() == 1
        and any(units.iloc[0, ::2])
    ):
        column.iloc[np.flatnonzero(column.notna())] = units[1].to_numpy()  # all in one unit
    texts = column.astype(str)
    if not any(map(parsing.is_number, column.dropna())):
        return column
    is_capped = texts.str.fullmatch(r"[\d,]{5,}[-+]").to_numpy(dtype=bool)
    is_withheld = texts.str.fullmatch(_WITHHELD)
    return column.mask(is_capped, texts.str[:-1].str.replace(",", "")).mask(is_withheld.to_numpy(dtype=bool))


def _kind(column: pd.Series) -> str:
    """As NumPy has it: f for numbers, M for dates and O for text."""
    texts = column.dropna().astype(str)
    share = np.mean([parsing.is_number(cell) for cell in column.dropna()] or [True])
    is_named = re.search(r"\b(zip|post(al)?(?= ?code)|postal|ids$|tags$|codes$)", fold(column.name))
    if share and (is_named or texts.str.fullmatch(r"0\d{3,}").any()):
        return "O"
    is_code = "code" in fold(column.name) or texts.str.fullmatch(r"\d{5}").mean() >= share > 0
    if share == 1 or texts.str.casefold().isin([*parsing.WORDS, "0", "1"]).all():
        return "f"
    # A column that is nearly all numbers has a typing error in it, which reading it as numbers names.
    is_faulty = texts.str.fullmatch(r"(?i)[+-]?inf(inity)?|#[A-Z/0]+[!?]").mean() + share == 1
    if (share >= 0.75 or (share and is_faulty)) and not is_code:
        return "f"
    if texts.str.fullmatch(r"[^\w\s]?\s?-?[\d.,]*\d\s?\D{0,6}").all() and not is_code:
        warn(f"Feature {column.name!r} is taken as categories. If it holds numbers, drop their units.")
    return "M" if readings(texts) else "O"


def typed(given: pd.Series, like: pd.Series | None = None, numbers: Callable[..., Any] = parsing.numbers) -> pd.Series:
    """A feature as numbers, dates or text: whichever its cells are, or the column ``like`` is. Bars part its tags."""
    column, name = _without_blanks(given), given.name
    is_text = isinstance(given.dtype, pd.CategoricalDtype) and given.cat.categories.dtype.kind == "O"
    kind = like.dtype.kind if like is not None else "O" if is_text else _kind(column)
    if kind in "biuf":
        column = column.map(lambda cell: parsing.WORDS.get(str(cell).casefold(), cell)).rename(name)
        found = numbers(column, lambda at: f"Feature {name!r} of {row_name(column.index, at)}")
        return pd.Series(found, column.index, name=name)
    if kind != "M":
        column = column.map(as_text, na_action="ignore").astype(object)
        pieces = pd.Series(column.dropna().unique(), dtype=object).str.split(r" *[,;|] *", regex=True).explode()
        are_tags = (
            pieces.duplicated(keep=False).mean() >= 0.5 if like is None else like.astype(str).str.contains(r"\|").any()
        )
        return column.replace(r" *[,;] *", "|", regex=True).astype(object) if are_tags else column
    if given.dtype.kind == "M" or column.isna().all():
        return pd.to_datetime(column, utc=True).dt.tz_localize(None).astype("datetime64[s]")
    if not (ways := readings(column.reset_index(drop=True).dropna())):
        raise InputError(f"Feature {name!r} must hold dates, all in one format, not {listing(column.dropna(), 3)}.")
    if not ways[0].equals(ways[-1]):
        raise InputError(
            f"The dates of feature {name!r} could have the day or the month first. Write them as 2024-01-31."
        )
    found = ways[0]
    if not column.astype(str).str.contains(r"\d{4}").any():  # a year of two digits is in the past
        found = found.mask(found > pd.Timestamp.now(), found - pd.DateOffset(years=100))
    return found.reindex(range(len(column))).set_axis(column.index).astype("datetime64[s]").rename(name)
