"""Per-item totals of a population, with a few of its records, features of the items, and known overlaps."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from cobayes.data.core import overviews
from cobayes.data.core.counts.answers import answer_table
from cobayes.data.core.counts.overlaps import Overlaps, check_known, overlaps_of, require_possible
from cobayes.data.core.counts.published import Published, check_population, check_totals, segment_sizes
from cobayes.data.core.counts.records import (
    WithRecords,
    aligned_weights,
    in_canonical_order,
    require_flag,
    segments_named,
    split_weights,
)
from cobayes.data.core.errors import InputError, warn
from cobayes.data.core.features import align_features, encode_features
from cobayes.data.core.frames import as_frame
from cobayes.data.core.labels import fold, locate, require_columns, require_known
from cobayes.data.core.pages import Part


class Aggregates(WithRecords):
    """What is known about who has which items.

    Items are kept in natural order of their labels, so the order of the input changes nothing. Any table may be
    from pandas, polars or Arrow.

    Parameters
    ----------
    totals : pandas.Series
        How many people have each item, indexed by item; or a table with the columns ``item`` and ``count``. ``"30%"``
        is a share of the population. An uncertain total is a text such as ``"<5"`` or ``"10-20"``, or has a ``low``
        and a ``high``, or an ``se``, in further columns. With segments, one more column names the segment.
    population : int or pandas.Series
        How many people there are, or how many in each segment.
    records : pandas.DataFrame, optional
        A row a person and a column an item: 0/1, yes/no or true/false, blank where not known.
    features : pandas.DataFrame, optional
        Numeric or categorical columns, indexed by item. Blanks are allowed.
    validation : pandas.DataFrame, optional
        Further records, for early stopping.
    weights : pandas.Series or array or str, optional
        A survey weight for each record, or the records' column of them. Unweighted records count as members of the
        population.
    unit : {"count", "share", "percent"}, optional
        What bare numbers in ``totals`` are.
    blanks : {"unknown", "no"}, optional
        What a blank in the records says. By default it is unknown, except in tick boxes, where no cell is a no.
    total_rows : bool, optional
        Whether a label such as "Total" or "All" is the table's own total. By default the numbers decide.
    known : pandas.DataFrame, optional
        Overlaps that are known exactly: ``item_a``, ``item_b`` and ``both``. A further column may name a segment.
    outside : bool
        The records are not members of the population. They teach what goes together, and are not counted.
    segment : str, optional
        The column, in the totals and the records, that names the segment.

    Attributes
    ----------
    totals : pandas.Series
        Over all segments. A range stands as its middle.
    segments : pandas.Series or None
        Their sizes.

    Examples
    --------
    >>> Aggregates(pd.Series({"tea": 60, "jam": "30%"}), population=100, unit="count").totals.to_dict()
    {'jam': 30.0, 'tea': 60.0}
    """

    known: pd.DataFrame | None = None
    segments: pd.Series | None = None
    has_outsiders: bool = False
    _published: tuple[np.ndarray, ...] | None = None

    def __init__(
        self,
        totals: pd.Series | Mapping[Any, Any],
        population: float | pd.Series,
        records: pd.DataFrame | None = None,
        features: pd.DataFrame | None = None,
        *,
        validation: pd.DataFrame | None = None,
        weights: Any = None,
        unit: str | None = None,
        blanks: str | None = None,
        total_rows: bool | None = None,
        known: pd.DataFrame | None = None,
        outside: bool = False,
        segment: Any = None,
    ) -> None:
        self.outside, self.segments = require_flag("outside", outside), segment_sizes(population, segment, total_rows)
        self.population = check_population(population if self.segments is None else self.segments.sum())
        items, published, self._is_percent = check_totals(totals, self.population, self.segments, unit, total_rows)
        if self.segments is not None and locate(items, [self.segments.name])[0] >= 0:
            raise InputError(f"{self.segments.name!r} is both an item and the column of segments. Rename one.")
        self._publish(items, published)
        self.features = None if features is None else align_features(features, self.items)
        self._take_records(*split_weights(as_frame(records), weights), blanks, total_rows)
        self.validation, _, _ = self._check_records(as_frame(validation), None, "validation", blanks, total_rows)
        self._take_known(known, unit)

    @classmethod
    def from_population(
        cls,
        everyone: pd.DataFrame,
        records: int | pd.DataFrame,
        features: pd.DataFrame | None = None,
        *,
        validation: int = 0,
        seed: int = 0,
        known: pd.DataFrame | None = None,
        segment: Any = None,
    ) -> Self:
        """Reduce complete 0/1 data to its totals and a random sample, to try a method where the truth is known.

        ``records`` is the sample's size, or outside records. ``known`` lists the ``item_a`` and ``item_b`` whose
        overlaps are to be counted. ``segment`` names a column of ``everyone``.
        """
        everyone, others = as_frame(everyone), as_frame(records)
        size = 0 if (outside := isinstance(others, pd.DataFrame)) else others
        if size + validation > len(everyone):
            raise InputError(f"Cannot draw {size + validation} records from {len(everyone)} people.")
        if everyone.isna().any(axis=None):
            raise InputError("Complete data cannot have blanks. Drop the rows that have one.")
        chosen = np.random.default_rng(seed).choice(len(everyone), size + validation, replace=False)
        sample, held_out = others if outside else everyone.iloc[chosen[:size]], everyone.iloc[chosen[size:]]
        if known is not None:
            require_columns(known := as_frame(known), ["item_a", "item_b"], "known")
            a, b = (
                everyone.iloc[:, require_known(everyone.columns, known[name], "item in known")].to_numpy()
                for name in ("item_a", "item_b")
            )
            within = known["segment"].to_numpy() if segment is not None and "segment" in known else None
            known = known.assign(
                both=(a * b * (within is None or pd.isna(within) | (everyone[[segment]].to_numpy() == within))).sum(
                    axis=0
                )
            )
        totals, sizes = (
            (everyone.sum(), len(everyone))
            if segment is None
            else ((parts := everyone.groupby(segment, observed=True)).sum(), parts.size())
        )
        return cls(totals, sizes, sample, features, validation=held_out, total_rows=False, known=known, outside=outside)

    @property
    def items(self) -> pd.Index:
        """The item labels, in the order of every array here."""
        return self.totals.index

    @property
    def shares(self) -> np.ndarray:
        """The share of the population that has each item."""
        return self.totals.to_numpy() / self.population

    @property
    def published(self) -> Published:
        """The totals of each segment, with their doubts."""
        counts = self.totals.to_numpy()[None]
        return Published(*self._published or (np.array([self.population]), counts, counts, counts, 0 * counts))

    @property
    def overlaps(self) -> Overlaps:
        """``known`` as positions."""
        return overlaps_of(self.known, self.items, self.segments)

    @property
    def _is_member(self) -> np.ndarray:
        return super()._is_member & (self.record_segments >= 0)

    @property
    def member_segments(self) -> np.ndarray:
        """The position of each member's segment."""
        return self.record_segments[self._is_member]

    @property
    def extras(self) -> list[str]:
        found = {
            "known overlaps": self.known is not None,
            "uncertain totals": self.published.is_uncertain.any(),
            "segments": len(self.published.sizes) > 1,
        }
        return [*(name for name, is_there in found.items() if is_there), *super().extras]

    def with_records(self, values: np.ndarray) -> Self:
        """They take turns among the segments."""
        turns = None if self.segments is None else np.arange(len(values)) % len(self.segments)
        return super().with_records(values).replace(_record_segments=turns)

    def keep_items(self, kept: np.ndarray) -> Self:
        """A copy with only the items at these positions, which are in order."""
        known, overlaps, (sizes, *figures) = self.known, self.overlaps, self.published
        among = np.isin(overlaps.a, kept) & np.isin(overlaps.b, kept)
        return self.replace(
            totals=self.totals.iloc[kept],
            features=None if self.features is None else self.features.iloc[kept],
            known=known[among] if known is not None and among.any() else None,
            _published=self._published and (sizes, *(each[:, kept] for each in figures)),
            **{name: getattr(self, name).iloc[:, kept] for name in ("records", "validation")},
        )

    @cached_property
    def feature_matrix(self) -> np.ndarray:
        """The features as numbers in [0, 1], shape (items, D); D is 0 without features."""
        return encode_features(self.features, len(self.items))

    def _overview(self, records: str = "") -> list[Part]:
        return overviews.of_aggregates(self, records)

    def _repr_html_(self) -> str:
        return overviews.in_notebook(self, "CopulaCooccurrence")

    def __repr__(self) -> str:
        features = 0 if self.features is None else self.features.shape[1]
        counts = {
            "segments": 0 if self.segments is None else len(self.segments),
            "known overlaps": len(self.overlaps.both),
            "uncertain totals": self.published.is_uncertain.sum(),
        }
        return (
            f"Aggregates({len(self.items):,} items, population {self.population:,.0f}, "
            f"{len(self.records):,} {'outside ' * self.outside}records, {features} features"
            f"{''.join(f', {count:,} {name}' for name, count in counts.items() if count)})"
        )

    def _publish(self, items: pd.Index, published: Published) -> None:
        self.totals = pd.Series(
            published.total.clip(published.low, published.high).sum(axis=0), index=items, name="count"
        )
        is_plain = self.segments is None and not published.is_uncertain.any()
        self._published = None if is_plain else tuple(published)

    def _take_known(self, known: Any, unit: str | None) -> None:
        self.known = check_known(known, self, unit, self._is_percent)
        if self.known is not None:
            self._publish(self.items, require_possible(self))

    def _take_records(self, records: Any, weights: Any, blanks: str | None, total_rows: bool | None) -> None:
        self.records, self.weights, codes = self._check_records(records, weights, "records", blanks, total_rows)
        self._record_segments = None if self.segments is None else codes
        self.has_outsiders = self.outside and len(codes) > 0
        if not self.outside:
            having, lacking = (self._seen(self.records.to_numpy() == answer, codes)[:-1] for answer in (1, 0))
            self._publish(self.items, self.published.within(having, self.published.sizes[:, None] - lacking))

    def _seen(self, answers: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """How many give each answer, in each segment and last in all."""
        return np.stack(
            [*(answers[codes == at].sum(axis=0) for at in range(len(self.published.sizes))), answers.sum(0)]
        )

    def _split_segments(self, records: pd.DataFrame, what: str) -> tuple[pd.DataFrame, np.ndarray]:
        if self.segments is None:
            return records, np.zeros(len(records), dtype=int)
        codes, name = np.full(len(records), -1), self.segments.name
        found = [each for key in (name, "segment") for each in records.columns if fold(each) == fold(key)]
        others = records.loc[:, locate(self.items, records.columns) < 0]
        found += [
            each
            for each, column in others.items()
            if column.notna().any() and (locate(self.segments.index, column.dropna()) >= 0).all()
        ]
        if not (found := [each for each in found if each in others]):
            if len(records):
                warn(
                    f"{what} has no column {name!r}, so each person may be of any segment, and is not counted exactly."
                )
            return records, codes
        return records.drop(columns=found[0]), segments_named(
            self.segments.index, records[found[0]], f"segment in {what}"
        )

    def _check_records(
        self, records: Any, weights: Any, what: str, blanks: str | None, total_rows: bool | None
    ) -> tuple[pd.DataFrame, pd.Series | None, np.ndarray]:
        """The answers, the weights and the segments' positions, in an order that their own does not change."""
        records = pd.DataFrame(np.zeros((0, len(self.items))), columns=self.items) if records is None else records
        if not isinstance(records, pd.DataFrame):
            raise InputError(f"{what} must be a DataFrame with a column an item, not {type(records).__name__}.")
        weights, (records, codes) = aligned_weights(records, weights), self._split_segments(records, what)
        records, kept = answer_table(records, self.items, what, blanks, total_rows)
        if not self.outside:
            self._require_room(records.to_numpy(), codes[kept], what)
        if what == "records":
            self.given_labels = records.index
        return in_canonical_order(records, None if weights is None else weights[kept], codes[kept])

    def _require_room(self, values: np.ndarray, codes: np.ndarray, what: str) -> None:
        advice = "If they are other people, pass outside=True (--outside)."
        labels = [] if self.segments is None else self.segments.index
        places = [f"segment {str(label)!r}" for label in labels] or ["the whole population"]
        sizes, low, high = (
            np.r_[each, each.sum(0, keepdims=True)] for each in (self.published.sizes, *self.published.plausible)
        )
        places, people = [*places, "the whole population"], self._seen(np.ones(len(values)), codes)
        for at in np.flatnonzero(people > sizes):
            where = "the population" if places[at] == places[-1] else places[at]
            raise InputError(f"{what} has {people[at]:,.0f} people, more than {where} of {sizes[at]:,.0f}. {advice}")
        for answer, room, verb in ((1, high, "have"), (0, sizes[:, None] - low, "lack")):
            for at, item in np.argwhere((seen := self._seen(values == answer, codes)) > room):
                raise InputError(
                    f"{seen[at, item]} people in {what} {verb} item {str(self.items[item])!r}, but by its total only "
                    f"{room[at, item]:,.10g} in {places[at]} do. Check that both describe the same people. {advice}"
                )
