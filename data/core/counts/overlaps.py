"""Known overlaps of pairs of items: reading them, and whether each can hold beside the totals and the records."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from cobayes.data.core import parsing
from cobayes.data.core.counts.published import Published
from cobayes.data.core.counts.together import conflict
from cobayes.data.core.errors import InputError, listing
from cobayes.data.core.frames import as_frame, is_index
from cobayes.data.core.labels import fold, locate, require_columns, require_known

COLUMNS = ["item_a", "item_b", "both"]
MOST = 2500


class Overlaps(NamedTuple):
    """Each pair's items at ``a`` < ``b``, its count, and the segments that it ``covers`` (segments, pairs)."""

    a: np.ndarray
    b: np.ndarray
    both: np.ndarray
    covers: np.ndarray

    def where(self, chosen: np.ndarray) -> "Overlaps":
        """Some of them."""
        return Overlaps(*(each[..., chosen] for each in self))

    def tables(self, records: np.ndarray, segments: np.ndarray) -> np.ndarray:
        """Among the records of the covered segments, shape (2, 2, pairs): by lacking or having a, and then b."""
        covered = np.vstack([self.covers, self.covers.all(axis=0)])[segments]
        first, second = (np.stack([records[:, side] == answer for answer in (0, 1)]) for side in (self.a, self.b))
        return (first[:, None] & second & covered).sum(axis=2)


def check_known(known: Any, data: Any, unit: str | None, is_percent: bool) -> Any:
    """As a table of labels in the items' order, with a ``segment`` that is blank for everyone. None if it is empty.

    ``is_percent`` says that the totals were given as percentages.
    """
    items, segments, sizes = data.items, data.segments, data.published.sizes
    known = as_frame(known)
    if isinstance(known, list | tuple) and all(isinstance(row, list | tuple) and len(row) == 3 for row in known):
        known = pd.DataFrame(known, columns=COLUMNS)
    if isinstance(known, pd.DataFrame):
        own = {fold(name): name for name in COLUMNS} | dict.fromkeys(
            ["segment", fold(getattr(segments, "name", "segment"))], "segment"
        )
        known = known.rename(columns=lambda name: own.get(fold(name), name)).loc[
            :, [not is_index(name) for name in known]
        ]
    if known is None or (isinstance(known, pd.DataFrame) and not len(known)):
        return None
    require_columns(known, COLUMNS, "known")
    for name, column in known.drop(columns=[*COLUMNS, "segment"], errors="ignore").items():
        cells = column[~column.map(parsing.is_blank).astype(bool)]
        if len(cells) and any((locate(each, cells) >= 0).all() for each in (items, getattr(segments, "index", items))):
            raise InputError(
                f"known has a column {name!r} of items or segments. An overlap is of two items, and its segment stands "
                "in a column 'segment'."
            )
    if (
        is_percent
        and unit is None
        and not (parsing.are_percent(known["both"]) | (known["both"].map(parsing.to_number) == 0)).all()
    ):
        raise InputError(
            "The totals are percentages, and known has bare numbers. Say what those are with unit= (--unit): count, "
            "share or percent."
        )
    a, b = np.sort([require_known(items, known[name], "item in known") for name in COLUMNS[:2]], axis=0)
    codes, both = np.full(len(known), -1), np.zeros(len(known))
    if "segment" in known and (named := (known["segment"].notna() & (known["segment"] != "")).to_numpy()).any():
        if segments is None:
            raise InputError("known has a column of segments, but the totals have none.")
        codes[named] = require_known(segments.index, known["segment"][named], "segment in known")
    for code in np.unique(codes):
        rows = np.flatnonzero(codes == code)
        names = [f"Known overlap of {listing(items[[a[at], b[at]]])}" for at in rows]
        found, are_shares = parsing.people(
            known["both"].iloc[rows], names.__getitem__, sizes[code] if code >= 0 else sizes.sum(), unit
        )
        both[rows] = np.round(found) if are_shares else found
    rows = (
        pd.DataFrame({"a": a, "b": b, "segment": codes, "both": both})
        .drop_duplicates()
        .sort_values(["a", "b", "segment"])
    )
    for bad, why in (
        (rows["a"] == rows["b"], "is of one item"),
        (rows.duplicated(["a", "b", "segment"]), "is listed with two counts"),
    ):
        if bad.any():
            raise InputError(f"The known overlap of {listing(items[rows[bad].iloc[0][['a', 'b']].astype(int)])} {why}.")
    if len(rows) > MOST:
        raise InputError(
            f"known has {len(rows):,} overlaps, over the limit of {MOST:,}. Keep those of the commoner items."
        )
    table = pd.DataFrame({"item_a": items[rows["a"]], "item_b": items[rows["b"]], "both": rows["both"].to_numpy()})
    if segments is None:
        return table
    return table.assign(
        segment=pd.Series([segments.index[at] if at >= 0 else None for at in rows["segment"]], dtype=object)
    )


def overlaps_of(known: pd.DataFrame | None, items: pd.Index, segments: pd.Series | None) -> Overlaps:
    """A checked table as positions."""
    known = pd.DataFrame(columns=[*COLUMNS, "segment"]) if known is None else known
    covers = np.ones((1, len(known)), dtype=bool)
    if segments is not None:
        codes = segments.index.astype(object).get_indexer(pd.Index(known["segment"], dtype=object))
        covers = (codes == np.arange(len(segments))[:, None]) | (codes < 0)
    a, b = (items.get_indexer(known[name]) for name in COLUMNS[:2])
    return Overlaps(a, b, known["both"].to_numpy(dtype=float), covers)


def _describe(data: Any, at: Any) -> str:
    row = data.known.iloc[at]
    where = f" in {str(row['segment'])!r}" if "segment" in row and pd.notna(row["segment"]) else ""
    return f"{str(row['item_a'])!r} and {str(row['item_b'])!r}{where} ({row['both']:,.10g})"


def describe(data: Any, rows: Any) -> str:
    """Some of the known overlaps in words."""
    return "; ".join(_describe(data, at) for at in rows[:10]) + f"; and {len(rows) - 10:,} more" * (len(rows) > 10)


def require_possible(data: Any) -> Published:
    """Check an `Aggregates`' overlaps, each alone and all together. Returns its totals as they narrow them."""
    known, published, (low, high) = data.overlaps, data.published, data.published.plausible
    sizes, covers = published.sizes[:, None], known.covers
    least = ((low[:, known.a] + low[:, known.b] - sizes).clip(min=0) * covers).sum(axis=0)
    most = (np.minimum(high[:, known.a], high[:, known.b]) * covers).sum(axis=0)
    for at in np.flatnonzero((known.both < least - 1e-6) | (known.both > most + 1e-6)):
        raise InputError(
            f"The known overlap of {_describe(data, at)} cannot be: by their totals it is between "
            f"{least[at]:,.10g} and {most[at]:,.10g}."
        )
    if not data.outside:
        seen = known.tables(data.records.to_numpy(), data.record_segments)
        first, second, first_low, second_low = (
            (each[:, side] * covers).sum(axis=0) for each in (high, low) for side in (known.a, known.b)
        )
        room = [
            [published.sizes @ covers - first_low - second_low + known.both, second - known.both],
            [first - known.both, known.both],
        ]
        for has_a, has_b, at in np.argwhere(seen > np.array(room) + 1e-6):
            what = [["neither", "only the second"], ["only the first", "both"]][has_a][has_b]
            raise InputError(
                f"The records contradict the known overlap of {_describe(data, at)}: {seen[has_a, has_b, at]} of them "
                f"have {what}. If they are of other people, pass outside=True (--outside)."
            )
    _require_together(data, low, high)

    lows, highs = published.low.copy(), published.high.copy()
    for own, other in ((known.a, known.b), (known.b, known.a)):
        elsewhere = [(each[:, own] * covers).sum(axis=0) - each[:, own] for each in (published.high, published.low)]
        most = published.sizes @ covers + known.both - (published.low[:, other] * covers).sum(axis=0) - elsewhere[1]
        np.maximum.at(lows.T, own, np.where(covers, known.both - elsewhere[0], 0).T)
        np.minimum.at(highs.T, own, np.where(covers, most, np.inf).T)
    return published.within(lows, highs)


def _require_together(data: Any, low: np.ndarray, high: np.ndarray) -> None:
    """Among everyone and within each segment; and again once the members, who are counted as they are, are left out."""
    known, sizes, members, segments = data.overlaps, data.published.sizes, data.members, data.member_segments
    for scope in np.unique(known.covers, axis=1).T:
        rows = np.flatnonzero((known.covers == scope[:, None]).all(axis=0))
        own, inside = known.where(rows), members[scope[segments]]
        for taken in [inside[:0], inside][: 1 + bool(len(inside))]:
            counts, both = taken.sum(axis=0), own.both - (taken[:, own.a] * taken[:, own.b]).sum(axis=0)
            found = conflict(
                own.a,
                own.b,
                both,
                (scope @ low - counts).clip(min=0),
                scope @ high - counts,
                scope @ sizes - len(taken),
            )
            if len(found):
                given = "the totals and the records" if len(taken) else "the totals"
                raise InputError(
                    f"These known overlaps cannot all hold, given {given}: {describe(data, rows[found])}. Check each "
                    "against its source, and leave out any that is only an estimate."
                )
