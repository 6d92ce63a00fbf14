"""A fitted `CopulaCooccurrence`. Every answer is an average over the same crowds, so all answers agree."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cobayes.data import Aggregates, InputError
from cobayes.data.core.errors import require_count, require_memory
from cobayes.inference.aggregates.counts import Counts, pair_noise, unexplained
from cobayes.inference.aggregates.event import Event
from cobayes.inference.aggregates.results.pairs import PairFit
from cobayes.inference.aggregates.results.tastes import TasteFit
from cobayes.inference.core.export import Groups
from cobayes.inference.core.posterior import Posterior
from cobayes.inference.core.result import question
from cobayes.models.core.distributions import tensor
from cobayes.models.core.isolation import isolated
from cobayes.models.families.crowd import replayed_crowd
from cobayes.models.families.taste_model import with_blank_records

_ROWS = 256
_CROWDS = {8: (256, 4096), 60: (256, 1024), 500: (128, 768), 4000: (48, 512), math.inf: (24, 256)}


@dataclass(eq=False, repr=False)
class CopulaFit(PairFit, TasteFit):
    """A joint distribution over all items, which meets the totals."""

    kind = "copula"
    _measure = "joint over all items, with the record's tastes integrated out by Monte Carlo"

    def _member_columns(self) -> np.ndarray:
        return self.data.members

    @cached_property
    def _shares(self) -> np.ndarray:
        """Each item's share among the people who are not members."""
        return ((self.data.totals.to_numpy() - self._members["counts"]) / max(1, self._others)).clip(0, 1)

    @property
    def _crowd_size(self) -> tuple[int, int]:
        """Posterior draws and people in each draw's crowd; fewer for many items, to bound time and memory."""
        items = len(self.data.items)
        draws, people = next(size for limit, size in _CROWDS.items() if items <= limit)
        return self._draw_count(draws), people

    @cached_property
    def _crowds(self) -> Tensor:
        """Chances, shape (draws, people, items)."""
        count, people = self._crowd_size
        require_memory(
            4.0 * count * people * len(self._shares), f"A fit of {len(self._shares):,} items", "Keep the commoner items"
        )
        crowds = torch.empty(count, people, len(self._shares), dtype=torch.float32)
        with isolated(self.seed), torch.no_grad():
            for at, (_, chances) in enumerate(self._each(partial(self._crowd, self._shares), count)):
                crowds[at] = chances
        return crowds

    @cached_property
    def _blank(self) -> Aggregates:
        return with_blank_records(self.data, self._crowd_size[1])

    def _crowd(self, shares: np.ndarray, sites: Mapping[str, Tensor]) -> Tensor:
        return replayed_crowd(self.model, self._blank, sites, tensor(shares))

    def _columns(self, items: np.ndarray) -> Tensor:
        run = len(items) and items[-1] - items[0] == len(items) - 1 and (np.diff(items) == 1).all()
        return self._crowds[..., items[0] : items[-1] + 1] if run else self._crowds[..., items]

    def _joint(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Each draw's share with both, shape (draws, rows, columns)."""
        return (self._columns(rows).mT @ self._columns(columns)).numpy().astype(float) / self._crowds.shape[1]

    @cached_property
    def _inflation(self) -> float:
        """The variance of a count, as a multiple of one person's: from the finite population, and from misfit."""
        if not self.model.misfit_variance(1.0, self.evidence):
            return self._others
        items = np.sort(
            np.argsort(self._shares, kind="stable")[np.unique(np.linspace(0, len(self._shares) - 1, 100).astype(int))]
        )
        shares, (a, b) = self._shares[items], np.triu_indices(len(items), 1)
        squared = ((self._joint(items, items)[:, a, b] - shares[a] * shares[b]) ** 2).mean(axis=0).sum()
        dependence = squared / max(1e-300, ((shares * (1 - shares))[a] * (shares * (1 - shares))[b]).sum())
        return self._others + self._others**2 * self.model.misfit_variance(min(1.0, dependence), self.evidence)

    def _means(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        left, right = self._columns(rows).flatten(0, 1), self._columns(columns).flatten(0, 1)
        return (left.T @ right).numpy() * np.float64(self._others / len(left)) + self._member_pairs(rows, columns)

    def _rest(self, share: np.ndarray, a: np.ndarray, b: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of the count with both among the others, at this expected share: its variance by chance, and its bounds."""
        first, second, others = self._shares[a], self._shares[b], self._others
        low, high = (first + second - 1).clip(min=0), np.minimum(first, second)
        return self._inflation * pair_noise(share, first, second), (others * low).round(5), (others * high).round(5)

    def _summaries(self, a: np.ndarray, b: np.ndarray, ends: tuple[float, float] | None) -> np.ndarray:
        found, totals = np.full((4, len(a)), np.nan), self.data.totals.to_numpy()
        rows, row_of = np.unique(a, return_inverse=True)
        size = max(1, min(_ROWS, 2**22 // len(self._crowds) // len(np.unique(b))))
        order = np.argsort(row_of, kind="stable")
        for part in np.split(order, np.searchsorted(row_of[order], np.arange(size, len(rows), size))):
            (left, at), (right, other) = (np.unique(side[part], return_inverse=True) for side in (a, b))
            joint = self._joint(left, right)
            share, members = joint.mean(axis=0)[at, other], self._member_pairs(left, right)[at, other]
            found[0, part] = members + self._others * share
            if ends:
                independent = totals[a[part]] * totals[b[part]] / self.data.population
                counts = self._realised(self._others * joint[:, at, other], *self._rest(share, a[part], b[part]))
                found[1:, part] = counts.summary(ends, independent - members)
                found[1:3, part] += members
        return found

    @question
    def count(
        self,
        all_of: Iterable[Any] | None = None,
        any_of: Iterable[Any] | None = None,
        none_of: Iterable[Any] | None = None,
        *,
        level: float = 0.9,
    ) -> pd.Series:
        """How many people have all of some items, at least one of others, and none of a third set.

        Returns
        -------
        pandas.Series
            ``estimate``, ``low`` and ``high``.
        """
        ends, groups = self._ends(level), [self._positions(items) for items in (all_of, any_of, none_of)]
        items = np.unique(np.concatenate(groups))
        if not len(items) or (any_of is not None and not len(groups[1])):
            raise InputError(
                "count() needs at least one item in all_of, any_of or none_of, and any_of cannot be empty."
            )
        event, shares = Event(*(np.isin(items, group) for group in groups)), self._shares[items]
        require_memory(48.0 * len(items) ** 2, f"A count over {len(items):,} items", "Name fewer items")
        members, by_draw, moments = self._members_in(event, items), [], np.zeros((len(items) + 1, len(items)))
        for everyone in self._crowds:
            chances = everyone[:, items].double().numpy()
            by_draw.append(event.chance(chances).mean())
            moments += np.vstack([chances.T @ chances, event.with_each_item(chances).sum(axis=0)])
        moments /= self._crowds.shape[0] * self._crowds.shape[1]
        chance = np.mean(by_draw)
        np.fill_diagonal(moments, shares)
        noise = unexplained(chance, moments[-1] - chance * shares, moments[:-1] - np.outer(shares, shares))
        low, high = (np.array([self._others * bound]).round(5) for bound in event.bounds(shares))
        estimate = float(np.clip(self._others * chance, low[0], high[0]))
        found = None
        if ends:
            draws, variance = self._others * np.array(by_draw)[:, None], np.array([self._inflation * noise])
            found = self._realised(draws, variance, low, high).summary(ends)[:2, 0].clip(low, high)
        return members + pd.Series(
            [estimate, *map(float, self._interval(estimate, found))], index=["estimate", "low", "high"], name="count"
        )

    def _members_in(self, event: Event, items: np.ndarray) -> float:
        if "rows" in self._members or not self._members["size"]:
            rows = self._members.get("rows", np.zeros((0, len(self._shares))))
            return float(event.chance(rows[:, items]).sum())
        if len(items) > 2:
            self._require_records("count() over more than two items")
        # Without the records, their pair counts still give the four cells of one or two items.
        (a, both), (_, b) = self._member_pairs(items[[0, -1]], items[[0, -1]])
        corners = np.array([[0.0, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]])[:, : len(items)]
        return float(event.chance(corners) @ [self._members["size"] - a - b + both, b - both, a - both, both])

    @question
    def sample_records(self, n: int, *, seed: int = 0) -> pd.DataFrame:
        """A synthetic population of ``n`` people as 0/1 rows. All come from the model; none is a copied record."""
        require_count("n", n)
        require_memory(2.0 * n * len(self._shares), f"A population of {n:,}", "Draw it in parts, with different seeds")
        count, people = self._crowd_size
        has = torch.empty(n, len(self._shares), dtype=torch.int8)
        with isolated(seed), torch.no_grad():
            turns = torch.randperm(n).tensor_split(min(count, n))
            crowds = self._each(partial(self._crowd, self.data.shares), len(turns))
            for rows, (_, chances) in zip(turns, crowds, strict=True):
                for part in rows.split(people):
                    has[part] = torch.bernoulli(chances[torch.randperm(people)[: len(part)]]).to(torch.int8)
        return pd.DataFrame(has.numpy(), columns=self.data.items)

    def _main_counts(self) -> np.ndarray:
        items, places = np.unique(self._exported_pairs(None), return_inverse=True)
        a, b = places.reshape(2, -1)
        return self._others * self._joint(items, items)[:, a, b]

    def _groups(self, a: np.ndarray, b: np.ndarray, chain: list[Posterior], count: int) -> Groups:
        records, people = tensor(self.data.records.to_numpy(dtype=float)), self._crowd_size[1]
        has, lacks, members = (records == 1).float(), (records == 0).float(), self._member_pairs(a, b).diagonal()
        groups: Groups = {}
        logs, predicted = [], []

        def crowds(sites: Mapping[str, Tensor]) -> list[Tensor]:
            """Of the people who are not members and, if records are to be scored, of everyone."""
            return [self._crowd(each, sites) for each in [self._shares, self.data.shares][: 1 + bool(len(records))]]

        for group, size in (("prior", min(count, 100)), ("posterior", count)):
            sites, shares = [], []
            for values, (chances, *everyone) in self._each(crowds, size, chain, prior=group == "prior"):
                sites.append(values)
                shares.append((chances[:, a] * chances[:, b]).mean(0).double().numpy())
                if group == "posterior" and len(records):
                    chances = everyone[0].clamp(1e-7, 1 - 1e-7)
                    logs.append(
                        (has @ chances.log().T + lacks @ (-chances).log1p().T).logsumexp(1).double() - np.log(people)
                    )
                    replicas = torch.bernoulli(chances[torch.randint(people, (len(records),))]) * (has + lacks)
                    predicted.append(_record_statistics(replicas, a, b))
            rest = self._others * np.array(shares)
            if self.method != "map":
                rest = Counts(rest, *self._rest(np.array(shares), a, b)).sample()
            groups[group] = {"both": (["pair"], members + rest)} | self._scalars(sites)
        if len(records):
            dims = {"records_both": ["pair"], "basket_size": ["record"]}
            groups["observed_data"] = {
                name: (dims[name], value) for name, value in _record_statistics(has, a, b).items()
            }
            groups["posterior_predictive"] = {
                name: (dims[name], torch.stack([each[name] for each in predicted])) for name in dims
            }
            groups["log_likelihood"] = {"records": (["record"], torch.stack(logs))}
        return groups


def _record_statistics(has: Tensor, a: np.ndarray, b: np.ndarray) -> Any:
    return {"records_both": (has[:, a] * has[:, b]).sum(0).long(), "basket_size": has.sum(1).long()}
