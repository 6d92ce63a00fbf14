"""A copula's posterior draws as crowds of people, from which its pairs and its export are read."""

import copy
import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cobayes.data import Aggregates, InputError
from cobayes.data.core import overlaps
from cobayes.data.core.errors import require_memory
from cobayes.data.core.labels import require_known
from cobayes.inference.aggregates.counts import Counts, Tally
from cobayes.inference.aggregates.measures import drawn_ends
from cobayes.inference.aggregates.members import Members
from cobayes.inference.aggregates.population import exact
from cobayes.inference.aggregates.population.people import People
from cobayes.inference.aggregates.population.segment import Segment
from cobayes.inference.aggregates.results.pairs import PairFit
from cobayes.inference.aggregates.results.tastes import TasteFit
from cobayes.inference.core.diagnosis import Finding
from cobayes.inference.core.driver import Driver
from cobayes.inference.core.export import Groups
from cobayes.inference.core.posterior import Posterior
from cobayes.models.core.distributions import tensor
from cobayes.models.core.isolation import isolated
from cobayes.models.core.tracing import trace_of
from cobayes.models.families.crowd import replayed_crowd
from cobayes.models.families.segments import Segments
from cobayes.models.families.taste_model import with_blank_records

Sites = Mapping[str, Tensor]
_FAR_APART = 1.2
_CROWDS = {8: (256, 4096), 60: (256, 1024), 500: (128, 768), 4000: (48, 512), math.inf: (24, 256)}


@dataclass(eq=False, repr=False)
class CrowdFit(PairFit, TasteFit):
    """Every answer is an average over the same crowds, so all answers agree."""

    _measure = "joint over all items, with the record's tastes integrated out by Monte Carlo"

    @classmethod
    def fit(cls, model: Any, data: Aggregates, driver: Driver) -> Self:
        result = super().fit(model, data, driver)
        if data.known is not None:
            result._people  # noqa: B018  overlaps that cannot be met are the fit's error, and no later question's
        return result

    def _member_rows(self) -> list[np.ndarray]:
        members, segments = self.data.members, self.data.member_segments
        return [members[segments == at] for at in range(len(self.data.published.sizes))]

    @property
    def _crowd_size(self) -> tuple[int, int]:
        """Posterior draws, and people in each segment's crowd; fewer for many items, to bound time and memory."""
        items, segments = len(self.data.items), len(self.data.published.sizes)
        draws, people = next(size for limit, size in _CROWDS.items() if items <= limit)
        return self._draw_count(draws), min(people, max(128, 2 * people // segments // 2 * 2))

    @cached_property
    def _blank(self) -> Aggregates:
        return self._blank_of(outside=False)

    def _blank_of(self, outside: bool) -> Aggregates:
        data = self.data.replace(outside=outside, known=None)
        return with_blank_records(data, self._crowd_size[1] * len(data.published.sizes))

    def _crowd(self, shares: np.ndarray, sites: Sites) -> Tensor:
        return replayed_crowd(self.model, self._blank, sites, tensor(shares))

    def _totals_at(self, sites: Sites) -> np.ndarray:
        """Of shape (segments, items)."""
        sizes, _, low, high, _ = published = self.data.published
        if not published.is_uncertain.any():
            return low
        shares = trace_of(lambda: self.model.sample_shares(Segments.of(self.data)), sites).nodes["_RETURN"]["value"]
        return (shares.numpy() * sizes[:, None]).round().clip(low, high)

    def _among_others(self, totals: np.ndarray, members: list[Members]) -> np.ndarray:
        others = self.data.published.sizes - [each.size for each in members]
        return ((totals - [each.counts for each in members]) / others.clip(min=1)[:, None]).clip(0, 1)

    def _crowded(self, members: list[Members]) -> list[Segment]:
        """Each segment, with crowds for all but these members."""
        (count, people), (sizes, _, low, high, _) = self._crowd_size, self.data.published
        what = f"A fit of {len(self.data.items):,} items" + f" in {len(sizes):,} segments" * (len(sizes) > 1)
        require_memory(4.0 * count * people * low.size, what, "Keep the commoner items")
        crowds, shares = torch.empty(len(sizes), count, people, low.shape[1], dtype=torch.float32), []

        def crowd(sites: Sites) -> Tensor:
            shares.append(self._among_others(self._totals_at(sites), members))
            return self._crowd(shares[-1], sites)

        for at, (_, chances) in enumerate(self._each(crowd, count)):
            crowds[:, at] = chances
        limits = (self._among_others(each, members) for each in (low, high))
        found = [Segment(*each) for each in zip(sizes, members, crowds, np.stack(shares, 1), *limits, strict=True)]
        for each in found:
            each.misfit = self._misfit(each)
        return found

    def _misfit(self, segment: Segment) -> float:
        if not self.model.misfit_variance(1.0, self.evidence):
            return 0.0
        shares = segment.mean_shares
        items = np.sort(np.argsort(shares, kind="stable")[np.unique(np.linspace(0, len(shares) - 1, 100).astype(int))])
        shares, (a, b) = shares[items], np.triu_indices(len(items), 1)
        squared = ((segment.joint(items, items)[:, a, b] - shares[a] * shares[b]) ** 2).mean(axis=0).sum()
        dependence = squared / max(1e-300, ((shares * (1 - shares))[a] * (shares * (1 - shares))[b]).sum())
        return self.model.misfit_variance(min(1.0, dependence), self.evidence)

    @cached_property
    def _smooth(self) -> People:
        """As the program has them, before the known overlaps are met exactly."""
        with isolated(self.seed), torch.no_grad():
            return People(self._crowded(self._members), self.data.overlaps)

    @cached_property
    def _people(self) -> People:
        with isolated(self.seed), torch.no_grad():
            return self._meeting_overlaps(self._smooth)

    def _meeting_overlaps(self, people: People) -> People:
        if not len(people.known.both):
            return people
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
            found[0, part], *spread = self._people.pairs(a[part], b[part])
            if ends:
                found[1:, part] = self._realised(*spread).summary(ends, totals[a[part]] * totals[b[part]] / population)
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
            both = Counts(tally.draws, tally.noise, low, high).sample()
            parts.append(pd.DataFrame(drawn_ends(both, first, second, self._people.size, ends), part))
        for name, column in pd.concat(parts).loc[rows].items():
            centre = table[str(name).rpartition("_")[0]][rows] if name != "p_lift_above_1" else column
            table.loc[rows, name] = (np.fmin if str(name).endswith("low") else np.fmax)(column, centre)
        return table

    def _doubts(self) -> list[Finding]:
        text = (
            "The segments differ so much that each may hold further groups, which a few records cannot show. On such "
            "data, only about two thirds of the 90% intervals have held. Known overlaps or more records help."
        )
        is_open = self.data.segments is not None and Segments.of(self.data).apart > _FAR_APART
        return [*super()._doubts(), *[Finding("segments", None, text)] * is_open]

    def _main_counts(self) -> np.ndarray:
        items, places = np.unique(self._exported_pairs(None), return_inverse=True)
        a, b = places.reshape(2, -1)
        return np.sum([each.others * each.joint(items, items)[:, a, b] for each in self._smooth.segments], axis=0)

    def _groups(self, a: np.ndarray, b: np.ndarray, chain: list[Posterior], count: int) -> Groups:
        data, known, groups = self.data, self.data.overlaps, Groups()
        records, blank = _Records(data, a, b), self._blank_of(data.outside)
        nobody = [Members.of(np.zeros((0, len(data.items))))] * len(self._members)

        def crowds(sites: Sites) -> tuple[Tally, np.ndarray, Tensor | None]:
            """The pairs, the totals and, if records are to be scored, a crowd of the people whom they are of."""
            shares = self._among_others(totals := self._totals_at(sites), self._members)
            segments = [
                Segment(each.size, each.members, crowd[None], own[None], own, own, each.misfit)
                for each, crowd, own in zip(self._smooth.segments, self._crowd(shares, sites), shares, strict=True)
            ]
            theirs = None
            if len(data.records):
                theirs = (
                    replayed_crowd(self.model, blank, sites, None)
                    if data.outside
                    else self._crowd(self._among_others(totals, nobody), sites)
                )
            return People(segments, known).pairs(a, b), totals, theirs

        for group, size in (("prior", min(count, 100)), ("posterior", count)):
            found = []
            for sites, (tally, totals, theirs) in self._each(crowds, size, chain, prior=group == "prior"):
                found.append((sites, totals.sum(axis=0), tally.mean, *tally[2:]))
                if group == "posterior" and theirs is not None:
                    records.score(theirs)
            values, *columns = zip(*found, strict=True)
            totals, both, *spread = map(np.array, columns)
            groups[group] = {"both": (["pair"], both if self.method == "map" else Counts(both, *spread).sample())}
            groups[group] |= self._scalars(list(values))
            if data.published.is_uncertain.any():
                groups[group]["total"] = (["item"], totals[:, data.published.is_uncertain.any(axis=0)])
        return groups | records.groups()


class _Records:
    """The records' part of an export, gathered a draw at a time."""

    def __init__(self, data: Aggregates, a: np.ndarray, b: np.ndarray) -> None:
        values, self._pairs = tensor(data.records.to_numpy(dtype=float)), (a, b)
        self._has, self._lacks, self._segments = (
            (values == 1).float(),
            (values == 0).float(),
            Segments.of(data).of_records,
        )
        self._logs: list[Tensor] = []
        self._replicas: list[dict[str, Tensor]] = []

    def _statistics(self, has: Tensor) -> dict[str, Tensor]:
        a, b = self._pairs
        return {"records_both": (has[:, a] * has[:, b]).sum(0).long(), "basket_size": has.sum(1).long()}

    def score(self, crowds: Tensor) -> None:
        """Under chances of shape (segments, people, items)."""
        chances, (segments, people, _) = crowds.clamp(1e-7, 1 - 1e-7), crowds.shape
        logs = [(self._has @ each.log().T + self._lacks @ (-each).log1p().T).logsumexp(1) for each in chances]
        self._logs.append((torch.stack(logs).double() + self._segments.log()).logsumexp(0) - math.log(people))
        own = torch.multinomial(self._segments.T, 1)[:, 0] if segments > 1 else 0
        replicas = torch.bernoulli(chances[own, torch.randint(people, (len(self._has),))])
        self._replicas.append(self._statistics(replicas * (self._has + self._lacks)))

    def groups(self) -> Groups:
        """None without records."""
        dims = {"records_both": ["pair"], "basket_size": ["record"]}
        return (
            {
                "observed_data": {name: (dims[name], value) for name, value in self._statistics(self._has).items()},
                "posterior_predictive": {
                    name: (dims[name], torch.stack([each[name] for each in self._replicas])) for name in dims
                },
                "log_likelihood": {"records": (["record"], torch.stack(self._logs))},
            }
            if self._logs
            else {}
        )
