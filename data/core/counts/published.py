"""Items' totals as they are published: exact, suppressed, as a range or with a standard error, and by segment."""

import itertools
import numbers as number_types
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cobayes.data.core import parsing
from cobayes.data.core.errors import InputError, listing, warn
from cobayes.data.core.frames import as_frame, is_index
from cobayes.data.core.labels import as_index, canonical, distinct, fold, locate, order_of, require_known
from cobayes.data.core.totals import are_totals, is_plainly_named, may_be_totals, set_aside

DOUBTS = ("low", "high", "se")
_MOST_ERRORS = 6
"""A total that is further than this many standard errors from all that else is known contradicts it."""


class Published(NamedTuple):
    """The segments' ``sizes``, and arrays of shape (segments, items). Without segments there is one.

    Attributes
    ----------
    total : the total, or the middle of its range.
    low, high : the least and the most that it can be. They are equal where it is exact.
    se : its standard error, or 0.
    """

    sizes: np.ndarray
    total: np.ndarray
    low: np.ndarray
    high: np.ndarray
    se: np.ndarray

    @property
    def is_uncertain(self) -> np.ndarray:
        """Of each total."""
        return self.low < self.high

    @property
    def plausible(self) -> tuple[np.ndarray, np.ndarray]:
        """``low`` and ``high``, less what a standard error rules out."""
        reach = np.where(self.se > 0, _MOST_ERRORS * self.se, np.inf)
        return np.maximum(self.low, self.total - reach), np.minimum(self.high, self.total + reach)

    def within(self, low: np.ndarray, high: np.ndarray) -> "Published":
        """With each uncertain total narrowed to these limits."""
        low = low.clip(self.low, self.high)
        high = high.clip(low, self.high)
        return self._replace(low=low, high=high, total=np.where(self.se > 0, self.total, self.total.clip(low, high)))


def check_population(population: Any, what: str = "population") -> float:
    """The size of a population as a float."""
    valid = isinstance(population, number_types.Real) and not isinstance(population, bool)
    if not valid or not 1 <= population <= 1e12 or population != int(population):
        raise InputError(f"{what} must be a whole number of people, from 1 to 1e12, not {population!r}.")
    return float(population)


def segment_sizes(population: Any, segment: Any, total_rows: bool | None) -> pd.Series | None:
    """Each segment's size, in a Series that is named after the column of segments. None for a single number."""
    sizes = pd.Series(population) if isinstance(population, Mapping) else as_frame(population)
    if isinstance(sizes, pd.DataFrame) and sizes.shape[1] in (1, 2):
        sizes = sizes.set_index(sizes.columns[0]).iloc[:, 0] if sizes.shape[1] == 2 else sizes.iloc[:, 0]
    if not isinstance(sizes, pd.Series):
        if segment is not None:
            raise InputError(
                f"With segment={segment!r}, population must give each segment's size: a Series by segment or, on the "
                "command line, a file of segments and sizes."
            )
        return None
    name = next(each for each in (segment, sizes.index.name, "segment") if each is not None)
    sizes = sizes[~_are_own_totals(sizes, 0.0, "count", total_rows, "segment")]
    given, labels = distinct(sizes.index, "population"), canonical(sizes.index, "population")
    found: Any = parsing.numbers(sizes, lambda at: f"The size of segment {str(given[at])!r}")
    found = [
        check_population(size, f"The size of segment {str(label)!r}")
        for label, size in zip(given, found.tolist(), strict=True)
    ]
    check_population(sum(found))
    return pd.Series(np.array(found)[given.get_indexer(labels)], index=labels.rename(name), name=name)


def _long(totals: pd.Series | pd.DataFrame, segments: pd.Series) -> pd.DataFrame:
    """With columns for the item and the segment, which may have been an index, or the two sides of a matrix."""
    frame = pd.DataFrame(totals)
    labelled = [frame, *([frame.set_index(frame.columns[0])] if frame.shape[1] > 1 else [])]
    for wide in (each for matrix in labelled for each in (matrix, matrix.T) if each.columns.nlevels == 1):
        is_segment = locate(segments.index, wide.columns) >= 0
        if (
            wide.index.nlevels == 1
            and is_segment.sum() == len(segments)
            and (is_segment | are_totals(wide.columns)).all()
        ):
            return (
                wide.rename_axis(index="item", columns="segment")
                .melt(ignore_index=False, value_name="count")
                .reset_index()
            )
    return frame.reset_index(drop=isinstance(frame.index, pd.RangeIndex) or "item" in map(fold, frame))


def _columns(totals: Any, segments: pd.Series | None) -> pd.DataFrame:
    """Indexed by item: ``count``, and whichever of ``low``, ``high``, ``se`` and ``segment`` are given."""
    totals = pd.Series(totals) if isinstance(totals, Mapping) else as_frame(totals)
    if isinstance(totals, pd.Series | pd.DataFrame) and segments is not None:
        totals = _long(totals, segments)
    if isinstance(totals, pd.Series):
        return pd.DataFrame({"count": totals}).rename_axis(columns=totals.name)
    if isinstance(totals, pd.DataFrame):
        names = {fold(name): name for name in totals.columns if not is_index(name) or totals.shape[1] < 3}
        extras = {name: names.pop(name) for name in DOUBTS if name in names}
        if segments is not None:
            own = [key for key in (fold(segments.name), "segment") if key in names]
            own = own or [key for key, name in names.items() if (locate(segments.index, totals[name]) >= 0).all()]
            if len(own) != 1 and not {fold(segments.name), "segment"} & set(own):
                raise InputError(f"totals has no column {segments.name!r}, to say which segment each total is of.")
            extras["segment"] = names.pop(own[0])
        is_bare = all(key == "item" or totals[name].dtype.kind not in "iuf" for key, name in names.items())
        if {"low", "high"} <= set(extras) and "count" not in names and is_bare:
            totals, names = totals.assign(count=np.nan), names | {"count": "count"}
        used = [names["item"], names["count"]] if {"item", "count"} <= set(names) else list(names.values())
        if len(used) in (1, 2):
            totals = totals.set_index(used[0]) if len(used) == 2 else totals
            found = {key: totals[name].to_numpy() for key, name in (extras | {"count": used[-1]}).items()}
            return pd.DataFrame(found, totals.index).rename_axis(columns=used[-1])
    raise InputError(
        "totals must be a Series of counts indexed by item, or have the columns item and count; this is a "
        f"{type(totals).__name__}."
    )


def _are_own_totals(cells: pd.Series, population: float, unit: str | None, total_rows: bool | None, what: str) -> Any:
    """A total is the population, has no count, or is the sum of all the items or of those since the last total."""
    named = may_be_totals(cells.index, total_rows)
    if not named.any():
        return named
    counts, is_sure = np.array([parsing.rough_number(cell) for cell in cells], dtype=float), are_totals(cells.index)
    whole: Any = {None: [population, 1], "share": [1], "percent": [100, 1]}.get(unit, [population])
    named &= ~((cells.index == "all") & np.isin(counts, whole))  # an item that everyone has; tools write "All"
    others, marks = counts[~named], np.flatnonzero(named)
    for before, at in itertools.pairwise([-1, *marks]):
        label, is_largest = cells.index[at], counts[at] >= others.max(initial=0)
        is_subtotal = is_plainly_named(label) and at > before + 1 and counts[at] == counts[before + 1 : at].sum()
        is_sum = np.isclose(counts[at], others.sum(), rtol=0.02 if is_sure[at] else 1e-9)
        is_total = len(others) > 1 and (is_sum or is_subtotal or (is_largest and counts[at] in whole))
        is_open = len(others) > 1 and is_largest and is_plainly_named(label)
        verdict = is_total or np.isnan(counts[at]) or (None if is_open else False)
        named[at] = (is_sure[at] or is_total) and set_aside(f"The {what} {label!r}", verdict, total_rows)
    return named


def _figures(rows: pd.DataFrame, size: float, unit: str | None, total_rows: bool | None, where: str) -> pd.DataFrame:
    """One segment's totals as numbers of people."""
    rough = pd.Series(np.where(rows["count"].notna(), rows["count"], rows.get("low", np.nan)), rows.index)
    rows = rows[~_are_own_totals(rough, size, unit, total_rows, "item")]
    given = distinct(rows.index, f"totals{where}")
    cells = {
        name: rows[name].to_numpy(dtype=object, copy=True) if name in rows else np.full(len(rows), np.nan, dtype=object)
        for name in ("count", *DOUBTS)
    }
    is_strict = np.zeros(len(rows), dtype=bool)
    for at, cell in enumerate(cells["count"]):
        if span := parsing.span_ends(cell):
            cells["count"][at], (cells["low"][at], cells["high"][at], is_strict[at]) = np.nan, span

    def place(at: int) -> str:
        return f"Total of item {str(given[at % len(given)])!r}{where}"

    def refuse(bad: Any, why: str) -> None:
        if bad.any():
            at = int(np.argmax(bad))
            raise InputError(f"{place(at)}: " + why.format(*(f"{each[at]:,.10g}" for each in (count, low, high))))

    joined = pd.Series(np.concatenate([cells[name] for name in ("count", "low", "high")]), name=rows.columns.name)
    is_given = ~joined.map(parsing.is_blank).to_numpy(dtype=bool).reshape(3, -1)
    is_given[0] |= ~is_given.any(axis=0)
    places, figures = np.flatnonzero(is_given), np.full(len(joined), np.nan)
    figures[places], are_shares = parsing.people(joined[places], lambda at: place(places[at]), size, unit)
    count, low, high = figures.reshape(3, -1)
    low, high = np.where(is_strict, np.floor(low) + 1, low), np.where(is_strict, np.ceil(high) - 1, high)
    count, low, high = (np.round(each) if are_shares else each for each in (count, low, high))

    se, (se_is_percent, is_percent) = (
        parsing.numbers(cells["se"], place),
        (parsing.are_percent(cells[name]) for name in ("se", "count")),
    )
    refuse((se > 0) & (se_is_percent != is_percent) & (unit != "percent"), "give the count and its se in one unit.")
    refuse(se < 0, "a standard error cannot be negative.")
    refuse((se > 0) & np.isnan(count), "a standard error goes with a count, and not with a range alone.")
    se = np.nan_to_num(se) * np.where(se_is_percent, size, {"share": size, "percent": size / 100}.get(str(unit), 1))
    is_exact = np.isnan(low) & np.isnan(high) & (se == 0)
    refuse(count > size, f"{{0}} is above the population of {size:,.0f}. A total counts people, not purchases.")
    low, high = np.where(is_exact, count, np.nan_to_num(low)), np.where(is_exact, count, np.fmin(high, size))
    refuse((np.ceil(low) > high) & (low != high), "no whole number is at least {1} and at most {2}.")
    refuse((count < low) | (count > high), "{0} is not between its low of {1} and its high of {2}.")
    return pd.DataFrame(
        {"count": np.where(np.isnan(count), (low + high) / 2, count), "low": low, "high": high, "se": se}, given
    )


def check_totals(
    totals: Any, population: float, segments: pd.Series | None, unit: str | None, total_rows: bool | None
) -> tuple[pd.Index, Published, bool]:
    """The items, in their order, what is published of them, and whether that was in percentages."""
    rows = _columns(totals, segments)
    if segments is None:
        sizes, parts = np.array([population]), [_figures(rows, population, unit, total_rows, "")]
    else:
        is_total = may_be_totals(rows["segment"], total_rows) & (locate(segments.index, rows["segment"]) < 0)
        if is_total.any():
            warn(f"The rows of {listing(rows['segment'][is_total].unique())} are of no segment, and were set aside.")
        rows, sizes = rows[~is_total], segments.to_numpy()
        codes = require_known(segments.index, rows["segment"], "segment in totals (population has no size for it)")
        parts = [
            _figures(rows[codes == at], size, unit, total_rows, f" in segment {str(label)!r}")
            for at, (label, size) in enumerate(segments.items())
        ]
    items = canonical(
        as_index(parts[0].index.append([part.index for part in parts[1:]])), "totals", order_of(rows.index)
    )
    if len(items) < 2:
        raise InputError(f"totals has {len(items)} item(s); co-occurrence needs at least two.")
    for label, part in zip([] if segments is None else segments.index, parts, strict=False):
        if len(part) < len(items):
            raise InputError(
                f"totals has no row for {listing(items.difference(part.index, sort=False))} in segment "
                f"{str(label)!r}. List every item in every segment, with 0 where nobody has it."
            )
    published = Published(sizes, *np.stack([part.to_numpy()[part.index.get_indexer(items)].T for part in parts], 1))
    at = int(sizes.argmax())
    is_sum = 2 * sizes[at] == sizes.sum() and (2 * published.total[at] == published.total.sum(axis=0)).all()
    if segments is not None and len(sizes) > 2 and is_sum and total_rows is None:
        raise InputError(
            f"Segment {str(segments.index[at])!r} is the sum of the others. Drop it or, if they are separate people, "
            "pass total_rows=False (--no-total-rows)."
        )
    return items, published, any("%" in str(cell) for cell in rows["count"])
