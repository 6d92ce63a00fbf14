"""A fitted `Crosstab`."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cobayes.data import Margins
from cobayes.data.core import constraints
from cobayes.data.core.errors import require_count, require_memory
from cobayes.data.core.parsing import whole_people
from cobayes.data.core.rounding import whole_tables
from cobayes.inference.aggregates import cross_validation
from cobayes.inference.aggregates.counts import Counts, Tally, unexplained
from cobayes.inference.aggregates.results.tables import TableFit
from cobayes.inference.core.diagnosis import Diagnosis, Finding
from cobayes.inference.core.export import Groups
from cobayes.inference.core.posterior import Posterior
from cobayes.inference.core.result import question
from cobayes.models.core.distributions import tensor
from cobayes.models.core.isolation import isolated
from cobayes.models.families.areas import generator
from cobayes.models.families.raking import Constraints
from cobayes.models.families.tables import ClassTables, population_at
from cobayes.models.families.taste_model import with_blank_records

_DRAWS = 64


@dataclass(eq=False, repr=False)
class CrosstabFit(TableFit):
    """One table, of any number of variables."""

    kind = "crosstab"
    _data_fields = ("population", "levels", "known", "impossible", "features")

    def _member_rows(self) -> list[np.ndarray]:
        members = self.data.members
        return [1.0 * np.hstack([members[:, [axis]] == np.arange(size) for axis, size in enumerate(self.data.shape)])]

    @property
    def _others(self) -> float:
        """How many people are not members."""
        return self.data.population - self._members[0].size

    def _member_table(self, axes: Sequence[int]) -> np.ndarray:
        """Without the records, a table of three variables or more is the model's, raked to their two-way tables."""
        members = self._members[0]
        if not self.records_left_out or not members.size:
            return self.data.tally(axes, self.data.members)
        columns = np.split(np.arange(sum(self.data.shape)), np.cumsum(self.data.shape)[:-1])
        if len(axes) < 3:
            return (
                members.pairs(*(columns[axis] for axis in axes)) if len(axes) == 2 else members.counts[columns[axes[0]]]
            )
        table = self.data.known.get(tuple(axes))
        table = self._classes.shares(axes).mean(0).numpy() if table is None else table
        pairs = itertools.combinations(range(len(axes)), 2)
        return constraints.rake(table + 1e-9, {pair: self._member_table([axes[at] for at in pair]) for pair in pairs})

    @cached_property
    def _margins(self) -> dict[tuple[int, ...], np.ndarray]:
        """The known margins among the people who are not members."""
        return {axes: (table - self._member_table(axes)).clip(min=0) for axes, table in self.data.known.items()}

    @cached_property
    def _groups(self) -> list[constraints.Group]:
        return constraints.open_groups(self.data, self._margins, self._members[0].size)

    @property
    def _draws(self) -> int:
        """How many draws the answers average; fewer where the tables are large."""
        cells = sum(group.allowed.size for group in self._groups)
        return self._draw_count(int(np.clip(4e5 / cells, 16, 256)))

    @cached_property
    def _classes(self) -> ClassTables:
        with isolated(self.seed), torch.no_grad():
            return self._raked(self._groups, [each for _, each in self._each(self._population, self._draws)])

    def _population(self, sites: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        """The classes' weights and appeal."""
        population = population_at(self.model, self._blank, sites)
        return population.weights, population.appeal

    def _raked(self, groups: Sequence[constraints.Group], populations: Sequence[tuple[Tensor, Tensor]]) -> ClassTables:
        weights, appeal = (torch.stack(each) for each in zip(*populations, strict=True))
        margins = Constraints(self.data.shape, groups)
        return ClassTables(groups, weights, margins.tables(margins.log_chances(weights, appeal, checked=True)))

    def _outsiders(self, draws: Sequence[Mapping[str, Tensor]]) -> ClassTables:
        blank = with_blank_records(self.data, 1)
        with self._learned(self.posteriors[0]).active():
            found = [population_at(self.model, blank, sites).tables() for sites in draws]
        tables = zip(*(each.tables for each in found), strict=True)
        return ClassTables(found[0].groups, torch.cat([each.weights for each in found]), list(map(torch.cat, tables)))

    @cached_property
    def _blank(self) -> Margins:
        return with_blank_records(self.data.replace(outside=False), 1)

    @cached_property
    def _inflation(self) -> float:
        """The variance of a count, as a multiple of one person's: from the finite population, and from misfit."""
        if not self.model.misfit_variance(1.0, self.evidence):
            return self._others
        squared = scale = 0.0
        for axes in itertools.islice(itertools.combinations(range(len(self.data.shape)), 2), 200):
            shares = self._classes.shares(axes).numpy()
            rows, columns = shares[0].sum(axis=1), shares[0].sum(axis=0)
            squared += ((shares - np.outer(rows, columns)) ** 2).mean(axis=0).sum()
            scale += (rows * (1 - rows)).sum() * (columns * (1 - columns)).sum()
        return self._others + self._others**2 * self.model.misfit_variance(squared / max(scale, 1e-300), self.evidence)

    def _rest(self, axes: Sequence[int], shares: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of the cells' counts among the others, at these shares (draws, cells): their chance variance and bounds."""
        shape = [self.data.shape[axis] for axis in axes]
        table, grid = shares.reshape(-1, *shape).mean(axis=0), np.indices(shape).reshape(len(axes), -1)

        def margin(*places: int) -> np.ndarray:
            return np.einsum(table, range(len(axes)), sorted(set(places)))[tuple(grid[sorted(set(places))])]

        own, chance = np.stack([margin(at) for at in range(len(axes))], -1), table.ravel()
        among = np.stack([margin(*pair) for pair in itertools.product(range(len(axes)), repeat=2)], -1).reshape(
            *own.shape, -1
        )
        noise = unexplained(chance, chance[:, None] * (1 - own), among - own[:, :, None] * own[:, None])
        known = {
            key: counts[tuple(grid[[axes.index(axis) for axis in key]])]
            for key, counts in self._margins.items()
            if set(key) <= set(axes)
        }
        high = np.min(list(known.values()), axis=0) * (chance > 0)
        low = (np.sum([known[(axis,)] for axis in axes], axis=0) - (len(axes) - 1) * self._others).clip(0, high)
        if any(set(axes) <= set(key) for key in self._margins):
            low = high = (self._others * chance).round(6)
        return self._inflation * noise, low, high

    def _tallies(self, axes: Sequence[int], by_area: bool) -> Iterator[Tally]:
        members, shares = self._member_table(axes).ravel(), self._classes.shares(axes).flatten(1).numpy()
        own = Tally.sure(members)
        if self.records_left_out and len(axes) > 2 and self._members[0].size:  # their own cells are not known
            pairs = itertools.combinations(range(len(axes)), 2)
            grid = np.indices([self.data.shape[axis] for axis in axes]).reshape(len(axes), -1)
            most = np.min([self._member_table([axes[i], axes[j]])[grid[i], grid[j]] for i, j in pairs], axis=0)
            own = own._replace(noise=members * (1 - members / most.clip(min=1)).clip(min=0), low=0 * most, high=most)
        yield Tally.total(
            [own, Tally(self._others * shares.mean(axis=0), self._others * shares, *self._rest(axes, shares))]
        )

    def _everyone(self) -> pd.DataFrame:
        """Each class gets whole people. Within it, each group of variables is rounded and shuffled on its own."""
        data, random = self.data, generator()
        require_memory(
            8.0 * data.population * (3 + len(data.shape)),
            f"A population of {data.population:,.0f}",
            "Scale the margins down",
        )
        (weights, appeal), groups = self._any_draw(self._population), constraints.groups(data, data.members[:0])
        sizes = random.multinomial(round(data.population), (weights / weights.sum()).numpy())
        classes, margins = tensor(sizes / sizes.sum()), Constraints(data.shape, groups)
        codes: dict[int, np.ndarray] = {}
        for group, table in zip(groups, margins.tables(margins.log_chances(classes, appeal)), strict=True):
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

    @question
    def check(self, folds: int = 4) -> Diagnosis:
        """Should this be trusted? Cross-validates on the records, and compares them with the margins.

        It reports whether the model beats independence, whether the sample disagrees with the margins, and whether a
        cell in it contradicts the fit. The model is refitted for each fold.
        """
        self._require_records("check()")
        require_count("folds", folds, 2)

        def estimate(data: Margins, pairs: Sequence[tuple[int, int]]) -> list[np.ndarray]:
            refit = CrosstabFit.fit(self.model.fresh(), data, self._refitter())
            return [next(refit._tallies(axes, False)).mean for axes in pairs]

        found = cross_validation.check_table(self.data, estimate, folds, self.seed)
        return Diagnosis([*found, *(each for each in self._doubts() if each not in found)])

    def _record_checks(self) -> list[Finding]:
        is_enough = len(self.data.records) >= cross_validation.FEWEST
        return ([cross_validation.against_margins(self.data)] if is_enough else []) + super()._record_checks()

    def _main_counts(self) -> np.ndarray:
        pairs = itertools.islice(itertools.combinations(range(len(self.data.shape)), 2), 50)
        return self._others * np.hstack([self._classes.shares(axes).flatten(1).numpy() for axes in pairs])

    @question
    def to_arviz(self, variables: Sequence[Any] | None = None, *, draws: int = 500) -> Any:
        """Export the table of some variables, by default the first two, with the likelihood of each whole record."""
        axes = self._axes([list(self.data.variables[:2] if variables is None else variables)])
        labels = [" | ".join(map(str, cell)) for cell in self.data.cell_frame(axes).itertuples(index=False)]
        measure = "joint over all variables, with the record's tastes integrated out by Monte Carlo"
        size = 4 * len(labels) + len(self.data.records)
        return self._export_records(draws, size, partial(self._exported, axes), {"cell": labels}, measure)

    def _exported(self, axes: list[int], chain: list[Posterior], count: int) -> Groups:
        records, groups = self.data.records.to_numpy(), {}
        members, complete = self._member_table(axes).ravel(), ~np.isnan(records[:, axes]).any(axis=1)
        everyone, logs, predicted = constraints.groups(self.data, records[:0]), [], []
        for group, size in (("prior", min(count, _DRAWS)), ("posterior", count)):
            sites, populations = zip(*self._each(self._population, size, chain, prior=group == "prior"), strict=True)
            parts = []
            for start in range(0, size, _DRAWS):
                some = populations[start : start + _DRAWS]
                parts.append(self._raked(self._groups, some).shares(axes).flatten(1).numpy())
                if group == "posterior" and len(records):
                    classes = (
                        self._outsiders(sites[start : start + _DRAWS])
                        if self.data.outside
                        else self._raked(everyone, some)
                    )
                    logs.append(torch.cat([classes.log_prob(part) for part in tensor(records).split(256)], 1))
                    replicas = classes.sample(len(records)).numpy()
                    predicted += [self.data.tally(axes, each[complete]).ravel() for each in replicas]
            rest = self._others * (shares := np.concatenate(parts))
            if self.method != "map":
                rest = Counts(rest, *self._rest(axes, shares)).sample()
            groups[group] = {"count": (["cell"], members + rest)} | self._scalars(list(sites))
        if len(records):
            groups["observed_data"] = {"records_count": (["cell"], self.data.tally(axes, records).ravel().astype(int))}
            groups["posterior_predictive"] = {"records_count": (["cell"], np.array(predicted, dtype=int))}
            groups["log_likelihood"] = {"records": (["record"], torch.cat(logs))}
        return groups
