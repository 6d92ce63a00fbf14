"""A crosstab's population as classes of people, in which every known margin holds."""

import math
import weakref
from collections.abc import Mapping, Sequence
from functools import cached_property, reduce
from typing import Any

import pandas as pd
import pyro.distributions as dist
import torch
from torch import Tensor

from cobayes.data import InputError, Margins
from cobayes.data.core.constraints import Group, groups
from cobayes.data.core.errors import require_memory
from cobayes.models.core.isolation import isolated
from cobayes.models.core.simulation import Simulation
from cobayes.models.families.raking import Constraints
from cobayes.models.families.taste_model import TasteModel, people_at, with_blank_records

_margins: "weakref.WeakKeyDictionary[Margins, Constraints]" = weakref.WeakKeyDictionary()


def variable_of_level(data: Margins) -> Tensor:
    """The variable that each level belongs to."""
    return torch.repeat_interleave(torch.tensor(data.shape))


def margins_of(data: Margins) -> Constraints:
    """The margins, joint tables and impossible cells of the whole population, built once."""
    if data.by is not None:
        raise InputError(
            "Crosstab is for one table, and would learn nothing from the areas' margins. Use AreaCrosstab."
        )
    if data not in _margins or _margins[data].device != torch.empty(()).device:
        _margins[data] = Constraints(data.shape, groups(data, data.members[:0]))
    return _margins[data]


class TableModel(TasteModel):
    """A joint distribution of a person's levels, which is `Raked`."""

    observed = "levels"

    def _require_uses(self, data: Margins) -> None:
        margins_of(data)
        super()._require_uses(data)

    def simulate(
        self, like: Margins, *, records: int | None = None, given: Mapping[str, Any] | None = None, seed: int = 0
    ) -> Simulation[Margins]:
        """Draw a population around the margins of ``like``; ``truth["everyone"]`` holds all of it."""
        people = round(like.population)
        require_memory(16.0 * people * max(like.shape), f"A population of {people:,}", "Simulate a smaller one")
        with isolated(seed), torch.no_grad():
            model = self.fresh()
            sites, truth = model._prior_draw(like, given)

            def drawn(data: Margins, count: int) -> pd.DataFrame:
                codes = population_at(model, with_blank_records(data, 1), sites).sample((count,)).long().numpy()
                return like.people_frame(list(codes.T))

            everyone, size = (
                drawn(like.replace(outside=False), people),
                len(like.records) if records is None else records,
            )
            sample = Margins.from_population(everyone, drawn(like, size) if like.outside and size else size, seed=seed)
        return Simulation(sample, truth | {"everyone": everyone})


def population_at(model: TasteModel, blank: Margins, sites: Mapping[str, Tensor]) -> "Raked":
    """The program's own distribution of a person's levels."""
    levels = people_at(model, blank, sites)
    if not isinstance(levels, Raked):
        raise InputError(f"Tables are read from the site {model.observed!r}, whose distribution must be a Raked.")
    return levels.expand(())


class Raked(dist.TorchDistribution):
    """A person's levels, NaN where blank, from classes with ``weights`` and an ``appeal`` (classes, levels).

    In a class, a cell's chance is in proportion to its levels' appeal, times a factor for each margin that it is in.
    The factors are the same in all classes, and are those at which the population meets the ``margins``. Each
    person's chance is then multiplied by the exponentials of their levels' ``shifts``, if there are any.
    """

    arg_constraints: dict[str, Any] = {}
    support = dist.constraints.dependent

    def __init__(
        self, weights: Tensor, appeal: Tensor, margins: Constraints, batch_shape: Any = (), shifts: Tensor | None = None
    ) -> None:
        self.weights, self.appeal, self.margins, self.shifts = weights, appeal, margins, shifts
        super().__init__(torch.Size(batch_shape), torch.Size([len(margins.shape)]), False)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "Raked":
        return Raked(self.weights, self.appeal, self.margins, batch_shape, self.shifts)

    @cached_property
    def _classes(self) -> tuple[Tensor, Tensor]:
        logs = self.margins.log_chances(self.weights, self.appeal)
        return (self.weights, logs) if self.shifts is None else self.margins.shifted(self.weights, logs, self.shifts)

    def tables(self) -> "ClassTables":
        """As a single draw."""
        weights, logs = self._classes
        return ClassTables(self.margins.groups, weights[None], self.margins.tables(logs[None]))

    def sample(self, sample_shape: Any = ()) -> Tensor:
        shape = self.shape(sample_shape)
        return self.tables().sample(math.prod(shape[:-1])).reshape(shape).double()

    def log_prob(self, value: Tensor) -> Tensor:
        weights, logs = self._classes
        by_class = self.margins.log_likelihood(logs, value.reshape(-1, value.shape[-1]))
        return (by_class + weights.log()).logsumexp(-1).reshape(value.shape[:-1])


class ClassTables:
    """For each draw, classes with ``weights`` (draws, classes) and a table (draws, classes, ...) for each group.

    Within a class the groups are independent, so the table over all variables is never built.
    """

    def __init__(self, groups: Sequence[Group], weights: Tensor, tables: Sequence[Tensor]) -> None:
        self.groups, self.weights, self.tables = groups, weights, tables

    def shares(self, axes: Sequence[int]) -> Tensor:
        """The table over these variables, shape (draws, ...)."""
        parts, order = [], []
        for group, table in zip(self.groups, self.tables, strict=True):
            own = [axis for axis in group.axes if axis in axes]
            if own:
                others = [2 + at for at, axis in enumerate(group.axes) if axis not in own]
                parts.append(table.sum(others) if others else table)
                order += own
        shape, tables = [size for part in parts for size in part.shape[2:]], []
        for draw, weights in enumerate(self.weights):
            rows = reduce(
                lambda left, part: (left.unsqueeze(2) * part[draw].flatten(1).unsqueeze(1)).flatten(1),
                parts[:-1],
                weights.unsqueeze(1),
            )
            tables.append((rows.T @ parts[-1][draw].flatten(1)).reshape(shape))
        return torch.stack(tables).permute(0, *(1 + order.index(axis) for axis in axes))

    def log_prob(self, records: Tensor) -> Tensor:
        """Of coded records with NaN for blanks, shape (draws, records)."""
        logs = self.weights.log().unsqueeze(-1)
        for group, table in zip(self.groups, self.tables, strict=True):
            grid = torch.cartesian_prod(*(torch.arange(size) for size in group.allowed.shape)).reshape(
                -1, 1, len(group.axes)
            )
            own = records[:, list(group.axes)]
            logs = logs + (table.flatten(2) @ ((grid == own) | own.isnan()).all(-1).double()).clamp(min=1e-300).log()
        return logs.logsumexp(1)

    def sample(self, people: int) -> Tensor:
        """Coded records, shape (draws, people, variables)."""
        classes = torch.multinomial(self.weights, people, replacement=True)
        columns: dict[int, Tensor] = {}
        for group, table in zip(self.groups, self.tables, strict=True):
            chances = table.flatten(2)[torch.arange(len(classes)).unsqueeze(1), classes]
            cells = torch.multinomial(chances.flatten(0, 1), 1).reshape(classes.shape)
            columns |= dict(zip(group.axes, torch.unravel_index(cells, group.allowed.shape), strict=True))
        return torch.stack([columns[axis] for axis in sorted(columns)], -1)
