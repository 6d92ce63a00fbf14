"""What the fits of tables answer."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cobayes.data import InputError, Margins
from cobayes.data.core.areas.area_names import area_columns, grouping, is_districts
from cobayes.data.core.errors import listing, require_count, require_memory
from cobayes.data.core.labels import as_list, require_known
from cobayes.inference.aggregates import contradictions
from cobayes.inference.aggregates.counts import Tally
from cobayes.inference.aggregates.rates import Rates
from cobayes.inference.aggregates.results.drawn import DrawnFit
from cobayes.inference.aggregates.weighting import calibrated_weights
from cobayes.inference.core.diagnosis import Finding
from cobayes.inference.core.export import Variables
from cobayes.inference.result import question
from cobayes.models.core.isolation import isolated


@dataclass(eq=False, repr=False)
class TableFit(DrawnFit):
    """One joint distribution over all the variables, which meets every known margin."""

    data: Margins

    _data_type = Margins

    @abstractmethod
    def _tallies(self, axes: Sequence[int], groups: np.ndarray | None = None) -> Iterator[Tally]:
        """The cells of a table in row-major order or, with each area's group, those of some groups at a time."""

    @abstractmethod
    def _everyone(self) -> pd.DataFrame:
        """A row for each person of one population that the posterior allows."""

    def _has_margins(self, axes: Sequence[int]) -> bool:
        """Whether these variables' counts are known wherever a question may ask for them."""
        return True

    @property
    def _level_counts(self) -> pd.Series:
        """The data's, with an estimate for each outcome."""
        found = self.data.counts
        for name in self.data.outcomes:
            found.loc[name] = next(self._tallies(self.data.axes_of([name]))).mean
        return found

    def _axes(self, variables: Sequence[Any]) -> list[int]:
        listed = list(variables[0]) if len(variables) == 1 and isinstance(variables[0], list) else variables
        if not listed:
            raise InputError(f"Name the table's variables, from {list(self.data.variables)}.")
        axes = self.data.axes_of(listed)
        cells = math.prod(self.data.shape[axis] for axis in axes)
        require_memory(2500.0 * cells, f"A table of {cells:,} cells", "Ask for fewer variables")
        return axes

    def _answer(self, by: Any, variables: list[Any]) -> tuple[pd.DataFrame, list[int], Iterator[Tally]]:
        """The labels of any areas or districts, the variables' positions, and their table's cells."""
        is_mapping = is_districts(by)
        names = variables if is_mapping else [*as_list(by), *variables]
        of_areas = [name for name in names if name in area_columns(self.data)]
        axes = self._axes([[name for name in names if is_mapping or name not in of_areas]])
        if not is_mapping and not of_areas:
            return pd.DataFrame(index=[0]), axes, self._tallies(axes)
        labels, groups = grouping(self.data, by if is_mapping else of_areas)
        return labels, axes, self._tallies(axes, groups)

    def _among(self, variable: Any, among: Any) -> np.ndarray | None:
        if pd.api.types.is_list_like(variable) or variable in area_columns(self.data):
            raise InputError(f"A rate is of one variable, from {listing(self.data.variables, 10)}.")
        if among is None:
            return None
        levels = self.data.levels[self.data.variables[self.data.axes_of([variable])[0]]]
        chosen = np.unique(require_known(levels, as_list(among), f"level of {variable!r} in among"))
        if len(chosen) < 2:
            raise InputError(f"among names the levels of {variable!r} that a rate is a share of, so at least two.")
        return chosen

    def _two_variables(self, variable: Any, given: Any) -> list[Any]:
        """By default the model's own rows are given, and the first other variable follows from them."""
        names = self.data.variables
        if given is None:
            given = next(name for name in (getattr(self, "given", names[0]), *names) if name != variable)
        if variable is None:
            variable = next(name for name in names if name != given)
        return names[self.data.axes_of([variable, given])].tolist()

    def _rates(
        self, variable: Any, given: Any, among: Any, by: Any
    ) -> tuple[pd.DataFrame, pd.DataFrame, Iterator[Rates]]:
        """The labels of any areas and of the cells, and the cells' rates."""
        chosen = self._among(variable, among)
        labels, axes, tallies = self._answer(by, [*as_list(given), variable])
        cells, size = self.data.cell_frame(axes), self.data.shape[axes[-1]]
        cells = cells if chosen is None else cells[np.isin(np.arange(len(cells)) % size, chosen)]
        are_known = len(axes) <= 2 and self._has_margins(axes[:-1])
        return labels, cells, (Rates.of(tally, size, chosen, are_known) for tally in tallies)

    @question
    def table(self, *variables: Any, level: float = 0.9, by: Any = None) -> pd.DataFrame:
        """The estimated table of one or more variables.

        ``by`` names the areas' column, for each area's table; or is a Series, dict or table of their districts.

        Returns
        -------
        pandas.DataFrame
            A column for each variable, and ``count``, ``count_low`` and ``count_high``.
        """
        listed = variables[0] if len(variables) == 1 and isinstance(variables[0], list) else list(variables)
        labels, axes, tallies = self._answer(by, listed)
        found = [self._estimates(tally, level) for tally in tallies]
        return _framed(labels, self.data.cell_frame(axes), ["count", "count_low", "count_high"], found)

    @question
    def rates(
        self, variable: Any, given: Any = None, *, among: Any = None, level: float = 0.9, by: Any = None
    ) -> pd.DataFrame:
        """Of the people at each level of any ``given`` variables, the share at each level of another.

        With ``among``, it is a share of those at these levels of ``variable``, as of voters. ``by`` is as in `table`.

        Returns
        -------
        pandas.DataFrame
            A column for each variable, and ``rate``, ``rate_low`` and ``rate_high``, which are empty where there is
            nobody. A rate is the ratio of two counts of `table`.
        """
        labels, cells, parts = self._rates(variable, given, among, by)
        found = [rates.of_people(self._estimates(rates.flat, level)).clip(0, 1) for rates in parts]
        return _framed(labels, cells, ["rate", "rate_low", "rate_high"], found)

    @question
    def gaps(self, variable: Any, given: Any, *, among: Any = None, level: float = 0.9, by: Any = None) -> pd.DataFrame:
        """How far the `rates` differ between each two levels of one ``given`` variable.

        Returns
        -------
        pandas.DataFrame
            A column for ``variable``, and the two levels as ``<given>_a`` and ``<given>_b``; ``gap``, the first one's
            rate less the second's, with ``gap_low`` and ``gap_high``; and ``p_above_0``.
        """
        if len(as_list(given)) != 1 or as_list(given)[0] in area_columns(self.data):
            raise InputError(f"gaps() compares the levels of one given variable, from {listing(self.data.variables)}.")
        labels, cells, parts = self._rates(variable, given, among, by)
        *others, given, variable = cells
        groups, found = self.data.levels[given], []
        first, second = np.triu_indices(len(groups), 1)
        pairs = pd.DataFrame({f"{given}_a": groups[first], f"{given}_b": groups[second]})
        blocks = cells[others].drop_duplicates() if others else pd.DataFrame(index=[0])
        cells = blocks.merge(pairs, how="cross").merge(cells[[variable]].drop_duplicates(), how="cross")
        for gaps in (rates.gaps(len(groups)) for rates in parts):
            chance = gaps.chance_above_0() * (np.nan if self.method == "map" else 1)
            found.append(np.vstack([gaps.of_people(self._estimates(gaps.flat, level)).clip(-1, 1), chance]))
        return _framed(labels, cells[[*others, variable, *pairs]], ["gap", "gap_low", "gap_high", "p_above_0"], found)

    @question
    def tables(self, level: float = 0.9, *, by: Any = None) -> pd.DataFrame:
        """All two-way tables: ``variable_a``, ``level_a``, ``variable_b``, ``level_b``, and the counts."""
        parts, named = [], [] if is_districts(by) else as_list(by)
        for first, second in itertools.combinations(self.data.variables.difference(named, sort=False), 2):
            table = self.table(first, second, level=level, by=by)
            labels = {name: table.pop(name) for name in table.columns[:-5]}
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
            found = everyone.iloc[torch.randperm(len(everyone))[:n].numpy()].reset_index(drop=True)
        if (keys := self.data.area_keys) is None:
            return found
        return keys.iloc[self.data.areas.get_indexer(found.pop(self.data.by))].reset_index(drop=True).join(found)

    @question
    def weights(self, by: Any = None) -> Any:
        """How many people each record stands for, once all are raked to the known margins and joint tables.

        With ``by`` as in `table`, every record has a weight in each area or district, at which the outcomes also have
        their estimates there. Blanks count for nothing: the shares are met among those who answered.

        Returns
        -------
        pandas.Series, or a DataFrame with a column for each area
            By the records' labels. ``attrs["effective_size"]`` has Kish's, or a dict of each area's.
        """
        self._require_records("weights()")
        data, codes, labels, groups = self.data, self.data.records.to_numpy(), None, None
        if by is not None:
            if not is_districts(by) and not set(as_list(by)) <= set(area_columns(data)):
                raise InputError(
                    f"by={by!r} is no column of areas. This fit has {listing(area_columns(data)) or 'none'}."
                )
            keys, groups = grouping(data, by if is_districts(by) else as_list(by))
            labels = pd.MultiIndex.from_frame(keys) if keys.shape[1] > 1 else pd.Index(keys.iloc[:, 0])
        has, names, counts = [], [], []
        for axes, known in (data.given if by is None else data.known).items():
            cells, own = np.indices(known.shape).reshape(len(axes), -1).T, codes[:, axes]
            has.append(np.where(np.isnan(own).any(axis=1, keepdims=True), np.nan, (own[:, None] == cells).all(axis=2)))
            names += [data.describe(axes, cell) for cell in cells]
            found = known if by is None else np.hstack([each.mean for each in self._tallies(axes, groups)])
            counts.append(found.reshape(-1, known.size))
        return calibrated_weights(data, np.hstack(has), names, np.hstack(counts), counts[0].sum(axis=1), labels)

    @property
    def _has_evidence(self) -> bool:
        return super()._has_evidence or self.data.by is not None or len(self.data.known) > len(self.data.levels)

    def _cell_labels(self, axes: Sequence[int]) -> list[str]:
        return [" | ".join(map(str, cell)) for cell in self.data.cell_frame(axes).itertuples(index=False)]

    def _exported_counts(self, chosen: list[int], places: np.ndarray) -> Variables:
        return {"count": (["cell"], self._realised(next(self._tallies(chosen)), places))}

    def _statistics(self, chosen: list[int], records: Tensor) -> Variables:
        return {"records_count": (["cell"], self.data.tally(chosen, records.numpy()).ravel().astype(int))}

    def _survey_shares(self, axes: Sequence[int], rows: np.ndarray) -> np.ndarray:
        """Draws of each cell's share among people such as these records."""
        return next(self._tallies(axes)).sample() / self.data.population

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


def _framed(areas: pd.DataFrame, cells: pd.DataFrame, columns: list[str], parts: list[np.ndarray]) -> pd.DataFrame:
    """Each area's cells, with these columns of figures."""
    names = pd.Index([*areas, *cells, *columns])
    if names.has_duplicates:
        raise InputError(f"The answer would have two columns {listing(names[names.duplicated()])}. Rename one.")
    return areas.merge(cells, how="cross").assign(**dict(zip(columns, np.hstack(parts), strict=True)))
