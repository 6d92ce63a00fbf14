"""What every fitted co-occurrence model answers."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from cobayes.data import Aggregates, InputError
from cobayes.data.core.errors import require_choice, require_count, require_memory
from cobayes.data.core.labels import as_list, require_known
from cobayes.inference.aggregates import contradictions, cross_validation
from cobayes.inference.aggregates.measures import MEASURES, measure
from cobayes.inference.aggregates.results.records import RecordsFit
from cobayes.inference.core.diagnosis import Diagnosis, Finding
from cobayes.inference.core.export import Groups
from cobayes.inference.core.posterior import Posterior
from cobayes.inference.result import question

_BLOCK = 2**21
_EXPORTED_ITEMS = 20
_BYTES_A_PAIR = 400
_SCREENED_ITEMS = 1000


@dataclass(eq=False, repr=False)
class PairFit(RecordsFit):
    """A fitted co-occurrence model."""

    data: Aggregates

    _data_type = Aggregates
    _data_fields = (
        "population",
        "totals",
        "features",
        "known",
        "segments",
        "has_outsiders",
        "_published",
        "_record_segments",
    )

    _measure: ClassVar[str] = ""
    """What a record's likelihood is in the export."""

    @abstractmethod
    def _means(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """The estimated counts for these items by those."""

    @abstractmethod
    def _summaries(self, a: np.ndarray, b: np.ndarray, ends: tuple[float, float] | None) -> np.ndarray:
        """For each pair: the mean, the two ends of the interval, and P(lift > 1), shape (4, pairs)."""

    @abstractmethod
    def _groups(self, a: np.ndarray, b: np.ndarray, chain: list[Posterior], count: int) -> Groups:
        """One chain of the export, for these pairs."""

    def _within(self, segment: Any) -> Self:
        """The fit as it answers for one segment, or for everyone."""
        if segment is not None:
            raise InputError(f"segment={segment!r} was asked for, but the data has no segments.")
        return self

    @property
    def _totals(self) -> tuple[np.ndarray, float]:
        """The items' totals, and the number of people."""
        return self.data.totals.to_numpy(), self.data.population

    def _bounds(self, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        totals, population = self._totals
        return (totals[a] + totals[b] - population).clip(min=0), np.minimum(totals[a], totals[b])

    def _positions(self, items: Any) -> np.ndarray:
        return np.unique(require_known(self.data.items, as_list(items), "item"))

    @question
    def pairs(
        self,
        items: Iterable[Any] | None = None,
        *,
        top: int | None = None,
        by: str = "lift",
        level: float = 0.9,
        segment: Any = None,
    ) -> pd.DataFrame:
        """How many people have both items, for each pair.

        Parameters
        ----------
        items : list, optional
            Only the pairs among these items or, for a single item, its pairs with all the others.
        top : int, optional
            Only this many pairs, with the highest ``by``, highest first. All pairs are never held at once.
        by : {"lift", "both", "a_given_b", "b_given_a", "jaccard", "odds_ratio"}
        level : float
            Of the intervals, which a MAP fit leaves empty.
        segment : optional
            Count in one segment, and not among everyone.

        Returns
        -------
        pandas.DataFrame
            ``item_a``, ``item_b``; ``both`` with ``both_low`` and ``both_high``; the Frechet bounds ``bound_low``
            and ``bound_high``; ``lift``, ``a_given_b``, ``b_given_a``, ``jaccard`` and ``odds_ratio``, each with its
            ``_low`` and ``_high``; and ``p_lift_above_1``.
        """
        own, ends, everything = self._within(segment), self._ends(level), np.arange(len(self.data.items))
        require_choice("by", by, ["both", *MEASURES])
        rows = everything if items is None else self._positions(items)
        columns = everything if len(rows) == 1 else rows
        if top is None:
            require_room_for_pairs(len(rows))
            found = [
                (rows[block][at], columns[other])
                for block, wanted in _blocks(rows, columns)
                for at, other in [np.nonzero(wanted)]
            ]
            a, b = (np.concatenate([part[side] for part in found] or [everything[:0]]) for side in (0, 1))
        else:
            require_count("top", top)
            a, b = own._top(rows, columns, top, by)
        return own._table(np.minimum(a, b), np.maximum(a, b), ends)

    def _top(self, rows: np.ndarray, columns: np.ndarray, top: int, by: str) -> tuple[np.ndarray, np.ndarray]:
        (totals, population), best = self._totals, np.zeros((3, 0))
        for block, wanted in _blocks(rows, columns):
            start = int(wanted.any(axis=0).argmax())
            a, b, wanted = rows[block, None], columns[None, start:], wanted[:, start:]
            first, second = (
                (totals[np.minimum(a, b)], totals[np.maximum(a, b)]) if len(rows) == 1 else (totals[a], totals[b])
            )
            scores = measure(by, self._means(a[:, 0], b[0]), first, second, population)
            floor = best[0, -1] if best.shape[1] == top else -np.inf
            at, other = np.nonzero(wanted & (scores > floor))
            best = np.concatenate([best, np.stack([scores[at, other], a[at, 0], b[0, other]])], axis=1)
            best = best[:, np.argsort(-best[0], kind="stable")[:top]]
        return best[1].astype(int), best[2].astype(int)

    def _table(self, a: np.ndarray, b: np.ndarray, ends: tuple[float, float] | None) -> pd.DataFrame:
        (totals, population), bounds = self._totals, self._bounds(a, b)
        mean, low, high, above = self._summaries(a, b, ends) if len(a) else np.zeros((4, 0))
        mean = mean.clip(*bounds)
        low, high = self._interval(mean, [low.clip(*bounds), high.clip(*bounds)])
        table = {
            "item_a": self.data.items[a],
            "item_b": self.data.items[b],
            "both": mean,
            "both_low": low,
            "both_high": high,
        }
        table |= {"bound_low": bounds[0], "bound_high": bounds[1]}
        for name in MEASURES:
            centre, *own = (measure(name, count, totals[a], totals[b], population) for count in (mean, low, high))
            table |= dict(
                zip([name, f"{name}_low", f"{name}_high"], [centre, *self._interval(centre, own)], strict=True)
            )
        return pd.DataFrame(table | {"p_lift_above_1": np.where(np.isnan(table["lift"]), np.nan, above)}, copy=False)

    @property
    def _has_evidence(self) -> bool:
        return super()._has_evidence or self.data.known is not None

    def _exported_pairs(self, pairs: Any) -> tuple[np.ndarray, np.ndarray]:
        if pairs is None:
            totals = self.data.totals.to_numpy()
            varied = np.argsort(-totals * (self.data.population - totals), kind="stable")
            chosen = np.sort(varied[:_EXPORTED_ITEMS])
            a, b = chosen[np.array(np.triu_indices(len(chosen), 1))]
            return a, b
        listed = (
            pairs[["item_a", "item_b"]].to_numpy(dtype=object).tolist()
            if isinstance(pairs, pd.DataFrame)
            else list(pairs)
        )
        if not listed or any(len(as_list(pair)) != 2 or pair[0] == pair[1] for pair in listed):
            raise InputError("pairs must list pairs of two different items, or be rows of pairs().")
        a, b = (require_known(self.data.items, [pair[side] for pair in listed], "item") for side in (0, 1))
        return a, b

    @question
    def to_arviz(self, pairs: Any = None, *, draws: int = 500) -> Any:
        """Export to ArviZ: posterior, prior, posterior_predictive, log_likelihood and observed_data.

        Parameters
        ----------
        pairs : list of pairs, or rows of `pairs`, optional
            The default depends on the totals alone: all pairs among the 20 items nearest to half the population.
        draws : int
        """
        a, b = self._exported_pairs(pairs)
        labels = [f"{self.data.items[i]} & {self.data.items[j]}" for i, j in zip(a, b, strict=True)]
        size = 4 * len(a) + len(self.data.records)
        coords = {"pair": labels, "item": self.data.items[self.data.published.is_uncertain.any(axis=0)]}
        return self._export_records(draws, size, partial(self._groups, a, b), coords, self._measure)

    @question
    def check(self, folds: int = 4) -> Diagnosis:
        """Should this be trusted? Cross-validates on the records, and compares them with the totals.

        It reports whether the model beats independence and raking, whether the features helped, whether the sample
        disagrees with the totals, and whether a pair in it contradicts the fit. The model is refitted up to twice
        for each fold, on the 100 most varied items.
        """
        self._require_records("check()")
        require_count("folds", folds, 2)
        return Diagnosis([*cross_validation.check(self.data, self._estimate_all, folds, self.seed), *self._doubts()])

    def _against_totals(self) -> Finding | None:
        return cross_validation.against_totals(self.data)

    def _contradictions(self) -> Finding:
        data, tails, texts = self.data, [], []
        items = np.sort(np.argsort(-data.shares * (1 - data.shares), kind="stable")[:_SCREENED_ITEMS])
        for at, label in [(0, None)] if data.segments is None else enumerate([None, *data.segments.index], -1):
            if (rows := data.record_segments == at).any():
                found = self._within(label)._surprises(
                    items, data.records.to_numpy()[rows][:, items], data.record_weights[rows]
                )
                tails += list(found[0])
                texts += [text + f" in {str(label)!r}" * (label is not None) for text in found[1]]
        tests = 2 * len(items) * (len(items) - 1) * len(data.published.sizes)
        return contradictions.finding(np.array(tails), tests, texts.__getitem__)

    def _surprises(self, items: np.ndarray, records: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, list[str]]:
        """The pairs in which the records are furthest from the fit: their tail probabilities, and words."""
        (totals, population), (a, b) = self._totals, np.triu_indices(len(items), 1)
        answers = [1.0 * (records == answer) for answer in (0, 1)]
        seen = np.stack([((left.T * weights) @ right)[a, b] for left in answers for right in answers])
        both, asked, a, b = self._means(items, items)[a, b], seen.sum(axis=0), items[a], items[b]

        def cells(both: np.ndarray, pairs: Any) -> np.ndarray:
            first, second = totals[a[pairs]] / population, totals[b[pairs]] / population
            share = both / population
            return np.stack([1 - first - second + share, second - share, first - share, share]).clip(0, 1)

        expected = asked * cells(both, slice(None))
        pairs = np.argsort(-np.abs(np.sqrt(seen) - np.sqrt(expected)).max(axis=0))[:50]
        table = self._table(a[pairs], b[pairs], self._ends(0.9))
        ends = [cells(table[end].fillna(table["both"]).to_numpy(), pairs) for end in ("both_low", "both_high")]
        tails = contradictions.surprises(seen[:, pairs], asked[pairs], np.minimum(*ends), np.maximum(*ends))

        def describe(at: int) -> str:
            cell, pair, first, second = tails[:, at].argmin(), pairs[at], table["item_a"][at], table["item_b"][at]
            what = [f"neither {first} nor {second}", f"{second} without {first}", f"{first} without {second}"]
            return (
                f"{seen[cell, pair]:,.0f} of {asked[pair]:,.0f} have {[*what, f'both {first} and {second}'][cell]}, "
                f"where it expects {expected[cell, pair]:,.1f}"
            )

        return tails.min(axis=0), list(map(describe, range(len(pairs))))

    def _estimate_all(self, data: Aggregates) -> np.ndarray:
        """After a refit: each segment's counts with both, with its totals on the diagonal."""
        everything = np.arange(len(data.items))
        result = self.fit(self.model.fresh(), data, self._refitter())
        parts = [result._within(label) for label in ([None] if data.segments is None else data.segments.index)]
        is_total = np.eye(len(everything), dtype=bool)
        return np.array([np.where(is_total, each._totals[0], each._means(everything, everything)) for each in parts])


def require_room_for_pairs(items: int, tables: int = 1) -> None:
    """Check that a table of all pairs of this many items fits in memory."""
    count = tables * items * (items - 1) // 2
    require_memory(count * _BYTES_A_PAIR, f"A table of {count:,} pairs", "Ask for top= (--top) or items=")


def _blocks(rows: np.ndarray, columns: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """Blocks of rows, each with which of its cells are distinct pairs."""
    size = max(1, _BLOCK // max(1, len(columns)))
    for start in range(0, len(rows), size):
        block = rows[start : start + size, None]
        yield slice(start, start + size), block != columns if len(rows) == 1 else block < columns
