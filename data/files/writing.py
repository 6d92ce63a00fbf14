"""CSV in which a label is text to every spreadsheet, and comes back unchanged."""

import csv
import re
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd

from cobayes.data.core.labels import as_text

# A spreadsheet that is set to another separator begins a cell after any of these.
_START = r"(?:^|(?<=[;\t\n\r]))"
_FORMULA = r"""(?='*[" ]*(?:[=@\uff1d\uff20\uff0b\uff0d]|[+-](?!\d+(?:\.\d+)?$)))"""
_LOST = r"(?='*(?:[\t\r\n]|[#%](?:[#% ]|$)))"


def _guarded(value: Any) -> Any:
    return re.sub(f"{_START}{_FORMULA}|^{_LOST}", "'", value) if isinstance(value, str) else value


def as_label(cell: Any) -> str:
    """The text that a cell stands for: a label as it was before `write_csv`, with line feeds for any line ends."""
    if not isinstance(cell, str):
        return as_text(cell)
    text = cell.strip("\ufeff\0")  # as files that were joined, or padded to a width, leave them
    text = re.sub(f"{_START}'{_FORMULA}|^'{_LOST}", "", text) if "'" in text else text
    return text[:1] + re.sub(r"\r+\n?", "\n", text[1:]) if "\r" in text else text


def write_csv(frame: pd.DataFrame, target: Path | TextIO) -> None:
    """Write a table, with a ' wherever a spreadsheet could begin a formula, or a reader a comment."""
    safe, quoting = frame.copy(), csv.QUOTE_MINIMAL
    for name in frame.select_dtypes(exclude=["number", "bool"]):
        codes, uniques = pd.factorize(frame[name], use_na_sentinel=False)
        safe[name] = np.array([_guarded(value) for value in uniques], dtype=object)[codes]
        if any("\r" in str(value) for value in uniques):  # before Python 3.13, it would not be quoted
            quoting = csv.QUOTE_NONNUMERIC
    safe.rename(columns=_guarded).to_csv(target, index=False, encoding="utf-8", lineterminator="\n", quoting=quoting)
