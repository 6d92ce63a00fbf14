"""Features: finding their labels, telling numbers from dates, categories and tags, and encoding them as numbers."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from cobayes.data.core import parsing
from cobayes.data.core.dates import readings
from cobayes.data.core.errors import InputError, listing, warn, with_near_matches
from cobayes.data.core.frames import are_row_numbers, as_frame, is_index, is_key, row_name
from cobayes.data.core.labels import as_index, as_text, canonical, distinct, fold, locate

_WITHHELD = r"-(?:2{9}|3{9}|5{9}|6{9}|8{9}|9{9})(?:\.0+)?|\*{2,5}|\(X\)|N|None"
"""The Census Bureau's codes for a figure that it does not give."""
_LIST = re.compile(r"c?\((.*[,'\"].*)\)|[\[{](.*)[\]}]")
_MEASURE = re.compile(r"(.* )?(rank|age|year|order|position|score|rating|count|price|size)( .*)?")


def labels_column(features: pd.DataFrame, labels: pd.Index, what: Any) -> int | None:
    """The position of the column that holds the labels of ``what``, or None if the index or a file's first one does.

    Numbers name labels by accident, as ranks and other things' ids do. So they need a name that says so, or no rival.
    """

    def hits(column: Any) -> int:
        is_rounded = column.dtype.kind == "f" and bool((abs(column.to_numpy()) > 2**24).any())
        return 0 if is_rounded else int((locate(labels, as_index(parsing.distinct_cells(column)[1])) >= 0).sum())

    def sureness(at: int) -> int:
        if re.fullmatch(rf"({re.escape(fold(what))}|item)s? ?(id|key|code|no|number|name)?", names[at]):
            return 2
        return names[at] in ("id", "key", "ref", "index") or not any(map(parsing.is_number, features.iloc[:5, at]))

    names, found = list(map(fold, features.columns)), [hits(column) for _, column in features.items()]
    is_file = features.index.name == "line"
    first = features.iloc[:, 0] if is_file else features.index
    own, is_numbering = hits(first), are_row_numbers(first) and (is_index(names[0]) if is_file else first[0] == 0)
    rivals = [at for at in range(is_file, len(found)) if found[at] >= max(1, own + bool(_MEASURE.fullmatch(names[at])))]
    best = max(rivals, key=lambda at: (sureness(at), found[at]), default=None)
    if best is None or not own:
        return best
    if not is_numbering:
        return best if sureness(best) > (is_file and sureness(0) * (found[best] == own)) else None
    if sureness(best) or (is_key(names[best]) and str(next(iter(first))) == "0"):
        return best
    if features.iloc[:, best].astype(str).duplicated().any():
        return None
    raise InputError(
        f"The features' labels could be their rows' numbers, or their column {features.columns[best]!r}. Name the "
        f"labels' column, or the index, {what!r}."
    )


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


def by_label(features: Any, labels: pd.Index, what: str, name: Any = None) -> pd.DataFrame:
    """A user's table indexed by its labels, which may be in a column ``name``. Its columns are in natural order."""
    table = features.to_frame() if isinstance(features, pd.Series) else as_frame(features)
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"{what} must be a DataFrame indexed by label, not {type(table).__name__}.")
    is_numbered = table.index.name is None and table.index.dtype.kind in "iu"
    at = (
        list(table.columns).index(name)
        if name in table
        else labels_column(table, labels, name or "item")
        if is_numbered
        else None
    )
    if at is not None:
        table = table.iloc[:, np.arange(table.shape[1]) != at].set_axis(as_index(table.iloc[:, at]))
    table = table.set_axis(distinct(table.index, what)).loc[:, [not is_index(each) for each in table.columns]]
    first, second = (
        any(map(parsing.is_number, table.iloc[rows].to_numpy().ravel())) for rows in (slice(1), slice(1, 3))
    )
    if second and not first and table.iloc[0].notna().all() and locate(labels, table.index[:1])[0] < 0:
        table = table.iloc[1:]  # it describes the columns
    return table[canonical(distinct(table.columns, f"The columns of {what}"), what)]


def align_features(features: Any, labels: pd.Index) -> pd.DataFrame:
    """A row for each label, blank where the features have none. Rows for other labels are dropped."""
    features = by_label(features, labels, "features")
    given = features.index
    found = locate(given, labels)
    missing, spare = labels[found < 0], given[locate(labels, given) < 0]
    if len(missing) and len(spare):
        raise InputError(
            f"features has no row for {with_near_matches(missing, spare)}, and has rows for {listing(spare)}, which "
            "have no total. Index it by the totals' labels; a row may be blank."
        )
    if len(missing):
        warn(f"features has no row for {listing(missing)}: taken as blank.")
    if len(spare):
        warn(f"features has rows for {listing(spare)}, which have no total: left out.")
    columns = {}
    for name, column in features.reset_index(drop=True).reindex(found).set_axis(labels).items():
        columns[name] = column = typed(column)
        if column.dtype.kind == "O" and column.str.contains("|", regex=False).any():
            tags = columns.pop(name).str.get_dummies().astype(float).mask(column.isna())
            columns |= {f"{name}: {tag}": has for tag, has in tags.items()}
    return pd.DataFrame(columns, labels)


def encode_features(features: pd.DataFrame | None, size: int) -> np.ndarray:
    """Numbers scaled to [0, 1] and one-hot categories, shape (size, D). A blank takes its column's mean."""
    columns = []
    for _, given in () if features is None else features.items():
        column = given.infer_objects()
        if column.dtype.kind == "O" and all(str(each).casefold() in parsing.WORDS for each in column.dropna()):
            column = column.astype(object).map(parsing.to_answer).astype(float)
        known = column.notna().to_numpy()
        if column.dtype.kind == "M":
            column = (column - column.min()).dt.total_seconds()
        if pd.api.types.is_numeric_dtype(column.dtype):
            parts = [column.to_numpy(dtype=float, na_value=np.nan)]
        else:
            texts = np.array([as_text(value) for value in column])
            parts = [np.where(known, texts == level, np.nan) for level in sorted(set(texts[known]))]
        for part in parts if known.any() else []:
            low, high = np.nanmin(part), np.nanmax(part)
            if high > low:
                columns.append((np.where(known, part, np.nanmean(part)) - low) / (high - low))
    return np.column_stack(columns) if columns else np.zeros((size, 0))
