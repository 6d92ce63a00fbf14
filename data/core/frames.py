"""Tables from any library, and the columns that writing and reading them leaves behind."""

import re
from typing import Any

import pandas as pd
import pyarrow

from cobayes.data.core.errors import InputError
from cobayes.data.core.labels import fold

_INDEX = re.compile(r"|#|unnamed: \d+|\.\.\.1| ?index level \d+ ?")
_KEY = re.compile(
    r"(.* )?(id|key|ref|code|sku|name|label|index|item|product|brand|category|variable|level|option|answer)s?|"
    r"[a-z]+id|level \d"
)
_COUNT = re.compile(r"n|(.* )?(count|freq|frequency|number|buyers|people|responses)(\W.*)?|[#n] of .*")
_SHARE = re.compile(r".*(%|\b(percent|percentage|pct|share|prop|proportion)\b).*")
_PERSON = re.compile(
    r"(.* )?(id|index|person|user|record|respondent|response|customer|household|patient|participant|member|receipt|"
    r"order|invoice|transaction|basket|visit|session) ?(id|no|number)?"
)


def as_frame(table: Any) -> Any:
    """A polars or Arrow table as a DataFrame, with its integers exact. Anything else is returned as it is."""
    if isinstance(table, pd.DataFrame | pd.Series) or not (
        hasattr(table, "__arrow_c_stream__") and hasattr(table, "schema")
    ):
        return table
    try:
        # Asked for it itself, polars gives types that pandas can take.
        return pyarrow.table(table.to_arrow() if hasattr(table, "to_arrow") else table).to_pandas(
            integer_object_nulls=True
        )
    except (TypeError, ValueError, NotImplementedError) as error:
        raise InputError(f"This {type(table).__name__} is not a table of named columns ({error}).") from error


def is_index(name: Any) -> bool:
    """Whether this is what pandas or R calls a column of row names."""
    return bool(_INDEX.fullmatch(fold(name)))


def is_key(name: Any) -> bool:
    """Whether a column of this name would hold labels."""
    return bool(_KEY.fullmatch(fold(name)))


def is_count(name: Any) -> bool:
    """Whether a column of this name would hold numbers of people."""
    return bool(_COUNT.fullmatch(fold(name))) and not is_share(name) and not is_key(name)


def is_share(name: Any) -> bool:
    """Whether a column of this name would hold shares or percentages."""
    return bool(_SHARE.fullmatch(fold(name)))


def is_person(name: Any) -> bool:
    """Whether a column of this name would say whose record a row is."""
    return bool(_PERSON.fullmatch(fold(name)))


def are_row_numbers(column: Any) -> bool:
    """Whether a column counts the rows, from 0 or from 1."""
    first = str(next(texts := iter(column), None))
    return first in ("0", "1") and all(str(text) == str(at) for at, text in enumerate(texts, int(first) + 1))


def row_name(index: pd.Index, at: int) -> str:
    """A row, for a message. The tables of files are indexed by ``line``."""
    return f"line {index[at]}" if index.name == "line" else f"row {str(index[at])!r}"
