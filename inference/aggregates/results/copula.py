"""A fitted `CopulaCooccurrence`, and the questions about more than two items that it answers."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from cobayes.data import InputError
from cobayes.data.core import parsing
from cobayes.data.core.errors import listing, require_choice, require_count, require_memory
from cobayes.data.core.labels import distinct, locate
from cobayes.inference.aggregates.population.events import Event, Events, Frequency, Share
from cobayes.inference.aggregates.population.measuring import most_telling
from cobayes.inference.aggregates.population.reach import best_items
from cobayes.inference.aggregates.results.items import ItemsFit
from cobayes.inference.aggregates.weighting import calibrated_weights
from cobayes.inference.result import question
from cobayes.models.core.isolation import isolated

Items = Iterable[Any] | None
_MOST_CHOSEN, _MEASURED_ITEMS = 500, 200


@dataclass(eq=False, repr=False)
class CopulaFit(ItemsFit):
    """A joint distribution over all items, which meets the totals and the known overlaps.

    Each question takes ``level``, for its intervals, and ``segment``, to ask of one segment and not of everyone.
    """

    kind = "copula"

    def _event(
        self, what: str, all_of: Items = None, any_of: Items = None, none_of: Items = None, at_least: int = 1
    ) -> Event:
        needed, wanted, barred = (frozenset(self._positions(items).tolist()) for items in (all_of, any_of, none_of))
        require_count("at_least", at_least, 0)
        if not (needed or wanted or barred) or (any_of is not None and not wanted):
            raise InputError(
                f"{what} needs at least one item in all_of, any_of or none_of, and any_of cannot be empty."
            )
        if at_least != 1 and not wanted:
            raise InputError(f"at_least={at_least} counts among the items of any_of (--any-of), so name those.")
        return Event(needed, barred, ((wanted, int(at_least)),) if wanted else ())

    @question
    def count(
        self,
        all_of: Items = None,
        any_of: Items = None,
        none_of: Items = None,
        *,
        at_least: int = 1,
        level: float = 0.9,
        segment: Any = None,
    ) -> pd.Series:
        """How many people have all of some items, ``at_least`` so many of others, and none of a third set.

        Returns
        -------
        pandas.Series
            ``estimate``, ``low`` and ``high``.
        """
        events = Events([self._event("count()", all_of, any_of, none_of, at_least)])
        found = self._estimates(self._within(segment)._people.tally(events), level)
        return pd.Series(found[:, 0], ["estimate", "low", "high"], name="count")

    @question
    def share(
        self,
        all_of: Items = None,
        any_of: Items = None,
        none_of: Items = None,
        *,
        at_least: int = 1,
        given: Mapping[str, Any] | None = None,
        level: float = 0.9,
        segment: Any = None,
    ) -> pd.Series:
        """What `count` counts, as a share of everyone, or of the people whom ``given`` describes.

        Parameters
        ----------
        given : dict, optional
            With any of the keys ``all_of``, ``any_of``, ``none_of`` and ``at_least``.

        Returns
        -------
        pandas.Series
            ``estimate``, ``low`` and ``high``, which are empty if ``given`` describes nobody. The estimate is the
            ratio of the two counts' estimates.
        """
        people, event = self._within(segment)._people, self._event("share()", all_of, any_of, none_of, at_least)
        if given is None:
            found = self._estimates(people.tally(Events([event])), level)[:, 0] / people.size
            return pd.Series(found, ["estimate", "low", "high"], name="share")
        if not isinstance(given, Mapping):
            raise InputError(f"given must be a dict such as {{'all_of': ['tea', 'jam']}}, not {given!r}.")
        for key in given:
            require_choice("A key of given", key, ["all_of", "any_of", "none_of", "at_least"])
        tally, found = people.tally(Share(event, self._event("given", **given))), np.full(3, np.nan)
        if (size := tally.mean[1]) > 1e-9:
            found = (self._estimates(tally.as_share(), level)[:, 0] / size).clip(0, 1)
        return pd.Series(found, ["estimate", "low", "high"], name="share")

    @question
    def weights(self) -> pd.Series:
        """How many people each record stands for, once all are raked to the items' totals.

        Blanks count for nothing: the shares are met among those who answered. ``attrs["effective_size"]`` has Kish's.
        """
        self._require_records("weights()")
        data, sizes = self.data, np.array([self.data.population])
        has, totals = data.records.to_numpy(dtype=float), sizes * data.shares[None]
        return calibrated_weights(data, has, list(map(str, data.items)), totals, sizes, None)

    @question
    def frequency(self, items: Items = None, *, level: float = 0.9, segment: Any = None) -> pd.DataFrame:
        """How many people have exactly 0, 1, 2, ... of some items, by default of all.

        Returns
        -------
        pandas.DataFrame
            ``items``, ``count``, ``count_low`` and ``count_high``.
        """
        chosen = np.arange(len(self.data.items)) if items is None else self._positions(items)
        if not len(chosen):
            raise InputError("frequency() needs at least one item.")
        count, low, high = self._estimates(self._within(segment)._people.tally(Frequency(chosen)), level)
        return pd.DataFrame({"items": np.arange(len(count)), "count": count, "count_low": low, "count_high": high})

    @question
    def best_reach(
        self,
        k: int | None = None,
        among: Items = None,
        keep: Items = None,
        costs: Mapping[Any, float] | pd.Series | None = None,
        budget: float | None = None,
        *,
        level: float = 0.9,
        segment: Any = None,
    ) -> pd.DataFrame:
        """The items that together reach the most people.

        Parameters
        ----------
        k : int
            How many, with those that are kept. Under a budget it is the most, and may be left out.
        among, keep : list, optional
            The items to choose from, and those that must be chosen.
        costs : Series or dict, optional
            Of each item to choose from or keep.
        budget : float, optional
            The most that the chosen items may cost together.

        Returns
        -------
        pandas.DataFrame
            The kept items first, and then in order of what each adds: ``item``; the ``reach`` of the items so far,
            with ``reach_low`` and ``reach_high``; and the item's ``gain``.
        """
        people, kept = self._within(segment)._people, self._positions(keep)
        free = np.setdiff1d(np.arange(len(self.data.items)) if among is None else self._positions(among), kept)
        prices, money = self._prices(costs, budget, np.r_[kept, free]), math.inf if budget is None else float(budget)
        require_count(
            "k", k := min(_MOST_CHOSEN, len(kept) + len(free)) if k is None and budget is not None else k or 0
        )
        if not len(kept) <= k <= _MOST_CHOSEN:
            raise InputError(f"k must be between the {len(kept)} item(s) to keep and {_MOST_CHOSEN}, not {k}.")
        if prices[kept].sum() > money + 1e-9:
            raise InputError(f"The items to keep cost {prices[kept].sum():,.10g}, over the budget of {money:,.10g}.")
        if not len(kept) and not (prices[free] <= money).any():
            raise InputError(
                "There is no item to choose" + f" within the budget of {money:,.10g}" * bool(len(free)) + "."
            )
        chosen = best_items(people, free, kept, k - len(kept), prices, money)
        tallies = [
            people.tally(Events([self._event("", any_of=self.data.items[chosen[: at + 1]])]))
            for at in range(len(chosen))
        ]
        reach, low, high = np.hstack([self._estimates(each, level) for each in tallies])
        reach = np.maximum.accumulate(reach)
        table = {
            "reach": reach,
            "reach_low": low,
            "reach_high": np.maximum(high, reach),
            "gain": np.diff(reach, prepend=0),
        }
        return pd.DataFrame({"item": self.data.items[chosen]} | table)

    def _prices(self, costs: Any, budget: float | None, needed: np.ndarray) -> np.ndarray:
        prices = np.zeros(len(self.data.items))
        if (costs is None) != (budget is None):
            raise InputError("costs and budget go together. Give both, or neither.")
        if budget is None:
            return prices
        if not isinstance(budget, int | float | np.number) or not 0 <= budget < math.inf:
            raise InputError(f"budget must be a number of at least 0, not {budget!r}.")
        if isinstance(costs, pd.DataFrame) and costs.shape[1] in (1, 2):
            costs = (costs.set_index(costs.columns[0]) if costs.shape[1] == 2 else costs).iloc[:, 0]
        if not isinstance(costs, Mapping | pd.Series):
            raise InputError(f"costs must be a Series or a dict, by item, not a {type(costs).__name__}.")
        given = distinct((costs := pd.Series(costs)).index, "costs")
        values = np.r_[parsing.numbers(costs, lambda at: f"The cost of {str(given[at])!r}"), np.nan]
        prices[needed] = values[locate(given, self.data.items[needed])]
        if not (prices >= 0).all():
            raise InputError(
                f"costs has no cost, or a negative one, for {listing(self.data.items[~(prices >= 0)])}. Give one, or "
                "name the items to choose from with among= (--among)."
            )
        return prices

    @question
    def next_overlaps(
        self, n: int = 10, among: Items = None, *, level: float = 0.9, segment: Any = None
    ) -> pd.DataFrame:
        """The overlaps that are most worth measuring, each supposing that those above it will be.

        It looks among the 200 items nearest to half the population, of all items or of those in ``among``.

        Returns
        -------
        pandas.DataFrame
            ``item_a`` and ``item_b``; the ``gain``, in people, by which the summed absolute error of all their pairs
            is expected to fall; and today's ``both``, ``both_low`` and ``both_high``.
        """
        require_count("n", n)
        if self.method == "map":
            raise InputError(
                "next_overlaps() needs the posterior's spread, which a MAP fit lacks. Use the default method."
            )
        own, items = self._within(segment), np.arange(len(self.data.items)) if among is None else self._positions(among)
        totals, population = own._totals
        items = np.sort(items[np.argsort(-(totals * (population - totals))[items], kind="stable")[:_MEASURED_ITEMS]])
        if len(items) < 2:
            raise InputError("next_overlaps() needs at least two items.")
        a, b = items[np.array(np.triu_indices(len(items), 1))]
        tally = own._people.pairs(a, b)
        chosen, gains = most_telling(tally.draws, tally.noise, n)
        table = own._table(a[chosen], b[chosen], self._ends(level)).assign(gain=np.array(gains))
        return table[["item_a", "item_b", "gain", "both", "both_low", "both_high"]]

    @question
    def sample_records(self, n: int, *, seed: int = 0, segment: Any = None) -> pd.DataFrame:
        """A synthetic sample of ``n`` people as 0/1 rows. All come from the model; none is a copied record.

        Where the data has segments, the first column names each person's.
        """
        require_count("n", n)
        require_memory(
            18.0 * n + 2.0 * n * len(self.data.items),
            f"A population of {n:,}",
            "Draw it in parts, with different seeds",
        )
        sizes, people = self.data.published.sizes, self._shareable._people
        sizes = sizes if segment is None else np.arange(len(sizes)) == self._segment_at(segment)
        codes = np.arange(len(sizes)).repeat(parsing.whole_people(n * sizes / sizes.sum()).astype(int))
        has = torch.empty(n, len(self.data.items), dtype=torch.int8)
        with isolated(seed), torch.no_grad():
            codes = codes[torch.randperm(n).numpy()]
            for at in np.unique(codes):
                for rows in torch.as_tensor(np.flatnonzero(codes == at)).split(8192):
                    has[rows] = people.segments[at].stratum.mean.sample(len(rows)).to(torch.int8)
        found = pd.DataFrame(has.numpy(), columns=self.data.items)
        if self.data.segments is not None:
            found.insert(0, self.data.segments.name, self.data.segments.index[codes])
        return found
