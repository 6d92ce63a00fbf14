"""CSV in which a label is text to every spreadsheet, and comes back unchanged."""

import csv
import re
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd

# A spreadsheet that is set to another separator begins a cell after any of these.
_START = r"(?:^|(?<=[;\t\n\r]))"
_FORMULA = r"""(?='*[" ]*(?:[=@\uff1d\uff20\uff0b\uff0d]|[+-](?!\d+(?:\.\d+)?$)))"""
_LOST = r"(?='*(?:[\t\r\n]|[#%](?:[#% ]|$)))"


def _guarded(value: Any) -> Any:
    return re.sub(f"{_START}{_FORMULA}|^{_LOST}", "'", value) if isinstance(value, str) else value


def unguarded(text: str) -> str:
    """A label as it was before `write_csv`, with any line ends inside it as line feeds."""
    plain = re.sub(f"{_START}'{_FORMULA}|^'{_LOST}", "", text) if "'" in text else text
    return plain[:1] + re.sub(r"\r+\n?", "\n", plain[1:]) if "\r" in plain else plain


def write_csv(frame: pd.DataFrame, target: Path | TextIO) -> None:
    """Write a table, with a ' wherever a spreadsheet could begin a formula, or a reader a comment."""
    safe, quoting = frame.copy(), csv.QUOTE_MINIMAL
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        codes, uniques = pd.factorize(frame[name], use_na_sentinel=False)
        safe[name] = np.array([_guarded(value) for value in uniques], dtype=object)[codes]
        if any("\r" in str(value) for value in uniques):  # before Python 3.13, it would not be quoted
            quoting = csv.QUOTE_NONNUMERIC
    safe.rename(columns=_guarded).to_csv(target, index=False, encoding="utf-8", lineterminator="\n", quoting=quoting)
