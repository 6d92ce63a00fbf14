"""A fitted population of people with items, from which its pairs and its export are read."""

import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cobayes.data import Aggregates, InputError
from cobayes.data.core.counts import overlaps
from cobayes.data.core.labels import require_known
from cobayes.inference.aggregates.counts import Counts
from cobayes.inference.aggregates.measures import drawn_ends
from cobayes.inference.aggregates.population import exact
from cobayes.inference.aggregates.population.people import People
from cobayes.inference.aggregates.population.segment import Segment
from cobayes.inference.aggregates.results.export import groups_of
from cobayes.inference.aggregates.results.pairs import PairFit
from cobayes.inference.aggregates.results.population import PopulationFit
from cobayes.inference.core.driver import Driver
from cobayes.inference.core.export import Groups, Variables
from cobayes.inference.core.posterior import Posterior
from cobayes.models.core.distributions import tensor
from cobayes.models.core.isolation import isolated
from cobayes.models.distributions.items import ItemClasses

Pairs = tuple[np.ndarray, np.ndarray]


@dataclass(eq=False, repr=False)
class ItemsFit(PairFit, PopulationFit):
    """Its strata are the segments."""

    _measure = "joint over all items, with the record's class summed out"

    @classmethod
    def fit(cls, model: Any, data: Aggregates, driver: Driver) -> Self:
        result = super().fit(model, data, driver)
        if data.known is not None:
            result._people  # noqa: B018  overlaps that cannot be met are the fit's error, and no later question's
        return result

    @classmethod
    def _cells(cls, data: Aggregates) -> int:
        return data.published.total.size

    @property
    def _sizes(self) -> np.ndarray:
        return self.data.published.sizes

    def _compact(self, classes: ItemClasses) -> ItemClasses:
        return replace(classes, chances=classes.chances.float())

    def _calibrated(self, at: int, draws: ItemClasses, classes: ItemClasses, members: np.ndarray) -> ItemClasses:
        sizes, _, low, high, _ = self.data.published
        totals = (sizes[at] * draws.cell_shares().mean(0).numpy()).clip(low[at], high[at])
        return classes.calibrated_to(tensor((totals - members.sum(axis=0)) / (sizes[at] - len(members))).clamp(0, 1))

    def _stacked(self, records: Any, at: int) -> Any:
        """Each draw meets the exact totals, which its intercepts and its full baskets do only nearly."""
        draws: Any = super()._stacked(records, at)
        sizes, _, low, high, _ = self.data.published
        return draws.with_shares(draws.cell_shares().clamp(tensor(low[at] / sizes[at]), tensor(high[at] / sizes[at])))

    @cached_property
    def _people(self) -> People:
        _, _, low, high, _ = self.data.published
        people = People([Segment(*each) for each in zip(self._strata, low, high, strict=True)], self.data.overlaps)
        if self.data.known is None:
            return people
        with isolated(self.seed), torch.no_grad():
            people, unmet = exact.meeting_overlaps(people)
        if len(unmet):
            raise InputError(
                f"No population was found in which these known overlaps hold together: "
                f"{overlaps.describe(self.data, unmet)}. Check each against its source, or leave some out."
            )
        return people

    def _segment_at(self, segment: Any) -> int:
        if self.data.segments is None:
            raise InputError(f"segment={segment!r} was asked for, but the data has no segments.")
        if pd.api.types.is_list_like(segment) and not isinstance(segment, tuple):
            raise InputError("segment names one segment. To ask of several together, merge them in the data.")
        return int(require_known(self.data.segments.index, [segment], "segment")[0])

    def _within(self, segment: Any) -> Self:
        if segment is None:
            return self
        people, other = self._people.within(self._segment_at(segment)), copy.copy(self)
        vars(other)["_people"] = people
        return other

    @property
    def _totals(self) -> tuple[np.ndarray, float]:
        return self._people.totals.mean, self._people.size

    def _bounds(self, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self._people.bounds(a, b)

    def _means(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self._people.means(rows, columns)

    def _summaries(self, a: np.ndarray, b: np.ndarray, ends: tuple[float, float] | None) -> np.ndarray:
        found, (totals, population) = np.full((4, len(a)), np.nan), self._totals
        for part in self._people.parts(a, b):
            tally = self._people.pairs(a[part], b[part])
            found[0, part] = tally.mean
            if ends:
                found[1:3, part] = tally.interval(ends)
                found[3, part] = tally.chance_above(totals[a[part]] * totals[b[part]] / population)
        return found

    def _table(self, a: np.ndarray, b: np.ndarray, ends: tuple[float, float] | None) -> pd.DataFrame:
        """Where a total is uncertain, a measure's interval does not follow from that of the count."""
        table, totals = super()._table(a, b, ends), self._people.totals
        rows = np.flatnonzero((totals.low < totals.high)[[a, b]].any(axis=0))
        if not ends or not len(rows):
            return table
        parts = []
        for part in (rows[each] for each in self._people.parts(a[rows], b[rows])):
            tally, first, second = (
                self._people.pairs(a[part], b[part]),
                totals.draws[:, a[part]],
                totals.draws[:, b[part]],
            )
            high = np.minimum(np.minimum(first, second), tally.high)
            low = np.maximum(first + second - self._people.size, tally.low).clip(max=high)
            both = Counts(tally.draws, tally.noise + 0 * tally.draws, low, high).sample()
            parts.append(pd.DataFrame(drawn_ends(both, first, second, self._people.size, ends), part))
        for name, column in pd.concat(parts).loc[rows].items():
            centre = table[str(name).rpartition("_")[0]][rows] if name != "p_lift_above_1" else column
            table.loc[rows, name] = (np.fmin if str(name).endswith("low") else np.fmax)(column, centre)
        return table

    def _main_counts(self) -> np.ndarray:
        return self._people.pairs(*self._exported_pairs(None)).draws

    def _groups(self, a: np.ndarray, b: np.ndarray, chain: list[Posterior], count: int) -> Groups:
        return groups_of(self, (a, b), chain, count)

    def _exported_counts(self, chosen: Pairs, places: np.ndarray) -> Variables:
        tally, is_uncertain = self._people.pairs(*chosen), self.data.published.is_uncertain.any(axis=0)
        found: Variables = {"both": (["pair"], self._realised(tally, places))}
        if is_uncertain.any():
            found["total"] = ["item"], self._people.totals.draws[places][:, is_uncertain].round()
        return found

    def _statistics(self, chosen: Pairs, records: Tensor) -> Variables:
        has, (a, b) = (records == 1).numpy(), chosen
        return {
            "records_both": (["pair"], (has[:, a] & has[:, b]).sum(axis=0)),
            "basket_size": (["record"], has.sum(axis=1)),
        }
