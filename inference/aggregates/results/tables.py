"""What the fits of tables answer."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from cobayes.data import InputError, Margins
from cobayes.data.core.errors import listing, require_count, require_memory
from cobayes.data.core.labels import as_list
from cobayes.data.core.pages import Part
from cobayes.inference.aggregates import contradictions
from cobayes.inference.aggregates.counts import Tally
from cobayes.inference.aggregates.results.area_plots import plot_areas, plot_bands, plot_rates
from cobayes.inference.aggregates.results.departures import departures, story
from cobayes.inference.aggregates.results.pair_plots import plot_crosstab
from cobayes.inference.aggregates.results.records import RecordsFit
from cobayes.inference.core.diagnosis import Finding
from cobayes.inference.core.report import Figure
from cobayes.inference.core.result import kept, question
from cobayes.models.core.isolation import isolated

_RATES = ["rate", "rate_low", "rate_high"]


@dataclass(eq=False, repr=False)
class TableFit(RecordsFit):
    """One joint distribution over all the variables, which meets every known margin."""

    data: Margins

    _data_type, _subject = Margins, "Tables from margins"

    @abstractmethod
    def _tallies(self, axes: Sequence[int], by_area: bool) -> Iterator[Tally]:
        """The cells of a table in row-major order or, by area, those of some areas at a time."""

    @abstractmethod
    def _everyone(self) -> pd.DataFrame:
        """A row for each person of one population that the posterior allows."""

    def _axes(self, variables: Sequence[Any]) -> list[int]:
        listed = list(variables[0]) if len(variables) == 1 and isinstance(variables[0], list) else variables
        if not listed:
            raise InputError(f"Name the table's variables, from {list(self.data.variables)}.")
        axes = self.data.axes_of(listed)
        cells = math.prod(self.data.shape[axis] for axis in axes)
        require_memory(2500.0 * cells, f"A table of {cells:,} cells", "Ask for fewer variables")
        return axes

    def _answer(
        self, names: list[Any], columns: list[str], read: Callable[[Tally, list[int]], np.ndarray]
    ) -> pd.DataFrame:
        by_area = self.data.by is not None and self.data.by in names
        axes = self._axes([[name for name in names if not by_area or name != self.data.by]])
        if clash := set(columns) & set(names):
            raise InputError(f"The answer has a column {listing(clash)} of its own. Rename that variable.")
        cells = self.data.cell_frame(axes)
        if by_area:
            cells = pd.DataFrame({self.data.by: self.data.areas}).merge(cells, how="cross")
        found = np.hstack([read(each, axes) for each in self._tallies(axes, by_area)])
        return cells.assign(**dict(zip(columns, found, strict=True)))

    @question
    def table(self, *variables: Any, level: float = 0.9, by: Any = None) -> pd.DataFrame:
        """The estimated table of one or more variables. ``by`` names the areas, for each one's table.

        Returns
        -------
        pandas.DataFrame
            A column for each variable, and ``count``, ``count_low`` and ``count_high``.
        """
        listed = variables[0] if len(variables) == 1 and isinstance(variables[0], list) else variables
        names, columns = [*as_list(by), *listed], ["count", "count_low", "count_high"]
        return self._answer(names, columns, lambda tally, _: self._estimates(tally, level))

    @question
    def rates(self, variable: Any, given: Any, *, level: float = 0.9, by: Any = None) -> pd.DataFrame:
        """Of the people at each level of the ``given`` variables, the share at each level of another.

        Returns
        -------
        pandas.DataFrame
            A column for each variable, and ``rate``, ``rate_low`` and ``rate_high``, which are empty where there is
            nobody. A rate is the ratio of two counts of `table`.
        """

        def read(tally: Tally, axes: list[int]) -> np.ndarray:
            def totals(counts: np.ndarray) -> np.ndarray:
                size = self.data.shape[axes[-1]]
                return counts.reshape(*counts.shape[:-1], -1, size).sum(axis=-1).repeat(size, axis=-1)

            sizes = totals(tally.mean)
            if len(axes) > 2:  # the given people's number is not known either
                draws = np.divide(
                    tally.draws * sizes,
                    totals(tally.draws),
                    out=tally.mean + 0 * tally.draws,
                    where=totals(tally.draws) > 1e-9,
                )
                tally = Tally(
                    tally.mean,
                    draws,
                    tally.mean * (1 - tally.mean / sizes.clip(min=1e-9)).clip(min=0),
                    0 * sizes,
                    sizes * (tally.high > 0),
                )
            return (self._estimates(tally, level) / np.where(sizes > 1e-6, sizes, np.nan)).clip(0, 1)

        if pd.api.types.is_list_like(variable) or variable == self.data.by:
            raise InputError(f"rates() is of one variable, from {listing(self.data.variables, 10)}.")
        return self._answer([*as_list(by), *as_list(given), variable], _RATES, read)

    @question
    def tables(self, level: float = 0.9, *, by: Any = None) -> pd.DataFrame:
        """All two-way tables: ``variable_a``, ``level_a``, ``variable_b``, ``level_b``, and the counts."""
        parts = []
        for first, second in itertools.combinations(self.data.variables.difference(as_list(by), sort=False), 2):
            table = self.table(first, second, level=level, by=by)
            labels = {name: table.pop(name) for name in as_list(by)}
            labels |= {
                "variable_a": first,
                "level_a": table.pop(first),
                "variable_b": second,
                "level_b": table.pop(second),
            }
            parts.append(pd.DataFrame(labels).join(table))
        return pd.concat(parts, ignore_index=True)

    @question
    def sample_records(self, n: int | None = None, *, seed: int = 0) -> pd.DataFrame:
        """A synthetic population that meets every margin, a row a person; or a random ``n`` of its people.

        Each seed takes another draw of the posterior. All come from the model; none is a copied record.
        """
        require_count("n", 1 if n is None else n)
        if n is not None and n > round(self.data.population):
            raise InputError(f"n={n:,} is more than the population of {self.data.population:,.0f}.")
        with isolated(seed), torch.no_grad():
            everyone = self._everyone()
            return everyone.iloc[torch.randperm(len(everyone))[:n].numpy()].reset_index(drop=True)

    @property
    def _has_evidence(self) -> bool:
        return super()._has_evidence or self.data.by is not None or len(self.data.known) > len(self.data.levels)

    @property
    def _level_names(self) -> pd.Index:
        return pd.Index([f"{variable}: {level}" for variable, level in self.data.counts.index])

    @kept
    def _departures(self, level: float) -> pd.DataFrame:
        """Of all the two-way tables' cells."""
        table, counts = self.tables(level), self.data.counts
        a, b = (
            counts.index.get_indexer(pd.MultiIndex.from_frame(table[[f"variable_{side}", f"level_{side}"]]))
            for side in "ab"
        )
        independent = counts.to_numpy()[a] * counts.to_numpy()[b] / self.data.population
        names = self._level_names[a], self._level_names[b]
        return departures(names, table[["count", "count_low", "count_high"]], independent)

    def _story(self, level: float) -> list[Part]:
        return story(self._departures(level), "combinations of two levels", level, self._has_evidence)

    def _figures(self, level: float) -> dict[str, Figure]:
        caption = "Lift is the number of people with both levels, as a ratio to what independence would give."
        found = {"tables": Figure(caption, lambda ax: plot_crosstab(self, level=level, ax=ax))}
        if self.data.by is None:
            return found
        return found | {
            "rates": Figure("How each row's people divide.", lambda ax: plot_rates(self, level=level, ax=ax)),
            "flow": Figure("The same as bands of people.", lambda ax: plot_bands(self, None, None, ax)),
            "areas": Figure(
                "The largest cell's rate in each area. The area's margins alone allow the grey range.",
                lambda ax: plot_areas(self, level=level, ax=ax),
            ),
        }

    def _calls(self) -> list[str]:
        first, second = self.data.variables[:2].tolist()
        calls = [f"result.table({first!r}, {second!r})", f"result.rates({second!r}, given={first!r})"]
        by_area = [f"result.table({first!r}, {second!r}, by={self.data.by!r})"] * (self.data.by is not None)
        return [*calls, *by_area, "analysis.plot_crosstab(result)"]

    def _survey_shares(self, axes: Sequence[int], rows: np.ndarray) -> np.ndarray:
        """Draws of each cell's share among people such as these records."""
        return next(self._tallies(axes, False)).sample() / self.data.population

    def _contradictions(self) -> Finding:
        data, parts, names = self.data, [], []
        for axes in itertools.islice(itertools.combinations(range(len(data.shape)), 2), 300):
            codes = data.records.to_numpy()[:, axes]
            known, shape = ~np.isnan(codes).any(axis=1), [data.shape[axis] for axis in axes]
            cells = np.ravel_multi_index(tuple(codes[known].astype(int).T), shape)
            seen = np.bincount(cells, data.record_weights[known], math.prod(shape))
            shares = np.quantile(self._survey_shares(axes, known), [0.05, 0.5, 0.95], axis=0)
            parts.append([seen, np.full(len(seen), seen.sum()), *shares])
            names += [(axes, cell) for cell in np.ndindex(*shape)]
        seen, asked, low, middle, high = np.hstack(parts)

        def describe(at: int) -> str:
            return (
                f"{seen[at]:,.0f} of {asked[at]:,.0f} have {data.describe(*names[at])}, "
                f"where it expects {asked[at] * middle[at]:,.1f}"
            )

        return contradictions.finding(contradictions.surprises(seen, asked, low, high), len(seen), describe)
