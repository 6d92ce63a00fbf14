"""A fitted `Crosstab`."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch

from cobayes.data import Margins
from cobayes.data.core.counts import constraints
from cobayes.data.core.counts.rounding import whole_tables
from cobayes.data.core.errors import require_memory
from cobayes.data.core.parsing import whole_people
from cobayes.inference.aggregates.counts import Tally, unexplained
from cobayes.inference.aggregates.results.population import PopulationFit
from cobayes.inference.aggregates.results.surveys import SurveyFit
from cobayes.models.core.distributions import tensor
from cobayes.models.core.isolation import generator, isolated
from cobayes.models.distributions.levels import LevelClasses
from cobayes.models.distributions.raking import Constraints, margins_of


@dataclass(eq=False, repr=False)
class CrosstabFit(SurveyFit, PopulationFit):
    """One table, of any number of variables."""

    kind = "crosstab"
    _data_fields = ("population", "levels", "known", "impossible", "features")

    @classmethod
    def _cells(cls, data: Margins) -> int:
        with isolated(0):
            return sum(batch.barred.numel() for batch in margins_of(data).batches)

    @property
    def _sizes(self) -> np.ndarray:
        return np.array([self.data.population])

    def _compact(self, classes: LevelClasses) -> LevelClasses:
        return classes

    def _calibrated(self, at: int, draws: Any, classes: LevelClasses, members: np.ndarray) -> LevelClasses:
        return classes.calibrated_to(Constraints(self.data.shape, constraints.groups(self.data, members)))

    @cached_property
    def _margins(self) -> dict[tuple[int, ...], np.ndarray]:
        """The known margins among the people who are not members."""
        return constraints.remaining(self.data, self._strata[0].members)

    def _tallies(self, axes: Sequence[int], groups: np.ndarray | None = None) -> Iterator[Tally]:
        stratum: Any = self._strata[0]
        shares, members = stratum.mean.table(axes).numpy(), self.data.tally(axes, stratum.members).ravel()
        shares = shares * (shares > 1e-200)
        draws = stratum.draws.table(axes).flatten(1).numpy()
        grid = np.indices(shares.shape).reshape(len(axes), -1)
        variance, low, high = self._among_others(axes, shares, grid)
        columns = (grid + np.cumsum([0, *self.data.shape])[list(axes), None]).T
        noise = stratum.inflation * variance + stratum.added(columns, variance)
        mean = members + (stratum.others * shares.ravel()).clip(low, high)
        yield Tally(mean, stratum.around(mean, draws), noise, members + low, members + high)

    def _main_counts(self) -> np.ndarray:
        pairs = itertools.islice(itertools.combinations(range(len(self.data.shape)), 2), 50)
        return np.hstack([next(self._tallies(axes)).draws for axes in pairs])

    def _among_others(self, axes: Sequence[int], table: np.ndarray, grid: np.ndarray) -> list[np.ndarray]:
        """For each cell: one person's variance that the margins leave, and the bounds of its count."""
        others = self._strata[0].others

        def margin(*places: int) -> np.ndarray:
            return np.einsum(table, range(len(axes)), sorted(set(places)))[tuple(grid[sorted(set(places))])]

        own, chance = np.stack([margin(at) for at in range(len(axes))], -1), table.ravel()
        among = np.stack([margin(*pair) for pair in itertools.product(range(len(axes)), repeat=2)], -1).reshape(
            *own.shape, -1
        )
        variance = unexplained(chance, chance[:, None] * (1 - own), among - own[:, :, None] * own[:, None])
        known = {
            key: counts[tuple(grid[[axes.index(axis) for axis in key]])]
            for key, counts in self._margins.items()
            if set(key) <= set(axes)
        }
        high = np.min(list(known.values()), axis=0) * (chance > 0)
        low = (np.sum([known[(axis,)] for axis in axes], axis=0) - (len(axes) - 1) * others).clip(0, high)
        if any(set(axes) <= set(key) for key in self._margins):
            low = high = (others * chance).round(6)
        return [variance * (low < high), low, high]

    def _everyone(self) -> pd.DataFrame:
        """Each class gets whole people. Within it, each group of variables is rounded and shuffled on its own."""
        data, random = self.data, generator()
        require_memory(
            8.0 * data.population * (3 + len(data.shape)),
            f"A population of {data.population:,.0f}",
            "Scale the margins down",
        )
        # The mean holds the draws' classes in their order, as the records have moved them.
        stratum: Any = self._shareable._strata[0]
        size = stratum.draws.weights.shape[1]
        first = size * int(torch.randint(max(1, len(stratum.mean.weights) // size), ()))
        drawn, margins = stratum.mean[first : first + size], margins_of(data)
        sizes = random.multinomial(round(data.population), (drawn.weights / drawn.weights.sum()).numpy())
        classes = LevelClasses(tensor(sizes / sizes.sum()), drawn.chances, margins).under(margins)
        codes: dict[int, np.ndarray] = {}
        for group, table in zip(margins.groups, classes.tables(), strict=True):
            grid = np.indices(group.allowed.shape).reshape(len(group.axes), -1)
            places = (
                np.ravel_multi_index(tuple(grid[np.isin(group.axes, key)]), each.shape)
                for key, each in group.margins.items()
            )
            design = np.hstack([at[:, None] == np.arange(at.max() + 1) for at in places])
            wanted = [whole_people(each.ravel() * sizes.sum() / data.population) for each in group.margins.values()]
            expected = sizes[:, None] * table.flatten(1).numpy()
            found = whole_tables(expected[None], design, np.concatenate([sizes, *wanted])[None], random)[0]
            cells = np.concatenate([random.permutation(np.arange(len(row)).repeat(row)) for row in found])
            codes |= dict(zip(group.axes, grid[:, cells], strict=True))
        return data.people_frame([codes[axis] for axis in sorted(codes)])
