"""A crosstab's population as weighted classes of people, raked so that every known margin holds."""

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from cobayes.data import InputError, Margins
from cobayes.data.core.constraints import Group, groups
from cobayes.data.core.errors import require_memory
from cobayes.models.core.distributions import tensor
from cobayes.models.core.isolation import isolated
from cobayes.models.core.simulation import Simulation
from cobayes.models.families.mixture import ClassMixture
from cobayes.models.families.taste_model import TasteModel, people_at, with_blank_records

_ROUNDS = 20_000
_TOLERANCE = 1e-11
_FLOOR = 1e-4
"""The share of each class that ignores its tastes, so that every open cell can be reached and raking converges."""


def variable_of_level(data: Margins) -> Tensor:
    """The variable that each level belongs to."""
    return torch.repeat_interleave(torch.tensor(data.shape))


class TableModel(TasteModel):
    """A joint distribution of a person's levels, as a `ClassMixture`."""

    observed = "levels"

    def simulate(
        self, like: Margins, *, records: int | None = None, given: Mapping[str, Any] | None = None, seed: int = 0
    ) -> Simulation[Margins]:
        """Draw a population around the margins of ``like``; ``truth["everyone"]`` holds all of it."""
        people = round(like.population)
        require_memory(16.0 * people * max(like.shape), f"A population of {people:,}", "Simulate a smaller one")
        with isolated(seed), torch.no_grad():
            model = self.fresh()
            sites, truth = model._prior_draw(like, given)
            chances = class_chances(model, with_blank_records(like, 1), sites).unsqueeze(0)
            codes = Classes(like, groups(like, like.members[:0]), chances).sample(people)[0].numpy()
        everyone = pd.DataFrame({name: levels[codes[:, at]] for at, (name, levels) in enumerate(like.levels.items())})
        sample = Margins.from_population(everyone, len(like.records) if records is None else records, seed=seed)
        return Simulation(sample, truth | {"everyone": everyone})


def class_chances(model: TasteModel, blank: Margins, sites: Mapping[str, Tensor]) -> Tensor:
    """The program's chance of each level in each class, shape (classes, levels)."""
    levels = people_at(model, blank, sites)
    if not isinstance(levels, ClassMixture):
        raise InputError(
            f"Tables are read from the site {model.observed!r}, whose distribution must be a ClassMixture."
        )
    return levels.chances


class Classes:
    """For each draw, classes with ``weights`` (draws, classes) and a table (draws, classes, ...) for each group.

    Within a class the groups are independent, so the table over all variables is never built. They start
    from ``appeal``, each draw's `class_chances`.
    """

    def __init__(self, data: Margins, groups: Sequence[Group], appeal: Tensor) -> None:
        self.groups, size = groups, appeal.shape[1]
        levels = []
        for axis, chances in enumerate(appeal.split(data.shape, -1)):
            # Classes of equal weight first meet the margin by themselves, so that raking hardly moves the weights.
            target = factor = tensor(data.known[(axis,)] / data.population).clamp(min=1e-12)
            for _ in range(12):
                factor = target / (chances / (chances * factor).sum(-1, keepdim=True)).mean(1, keepdim=True)
            levels.append(torch.lerp(torch.nn.functional.normalize(chances * factor, 1, -1, 1e-300), target, _FLOOR))
        self.weights, self.tables = torch.full(appeal.shape[:2], 1 / size), []
        for group in groups:
            table = reduce(
                lambda left, right: (left.unsqueeze(-1) * right.unsqueeze(-2)).flatten(2),
                [levels[axis] for axis in group.axes],
            )
            table = table * tensor(group.allowed.ravel() | (not group.allowed.any()))
            self.tables.append((table / table.sum(-1, keepdim=True)).unflatten(2, group.allowed.shape))
        if all(group.allowed.any() for group in groups):
            self._rake()

    def _rake(self) -> None:
        flat = [table.flatten(2) for table in self.tables]
        tilts = [torch.ones(len(self.weights), table.shape[2]) for table in flat]
        totals = [torch.ones_like(self.weights) for _ in flat]
        targets = [
            [
                (tensor(table / table.sum()), tuple(1 + at for at, axis in enumerate(group.axes) if axis not in key))
                for key, table in group.margins.items()
            ]
            for group in self.groups
        ]
        for _ in range(_ROUNDS):
            worst = 0.0
            for at, group in enumerate(self.groups):
                rest = self.weights / totals[at]
                base = (rest.unsqueeze(1) @ flat[at]).reshape(-1, *group.allowed.shape)
                tilt = tilts[at].reshape(base.shape)
                for target, others in targets[at]:
                    margin = (base * tilt).sum(others, keepdim=True) if others else base * tilt
                    target = target.reshape(margin.shape[1:])
                    worst = max(worst, float((margin - target).abs().max()))
                    tilt = tilt * target / margin.clamp(min=1e-300)
                tilts[at] = tilt.flatten(1)
                totals[at] = (flat[at] @ tilts[at].unsqueeze(-1))[..., 0].clamp(min=1e-300)
                self.weights = rest * totals[at]
            if worst < _TOLERANCE:
                break
        if not worst < 1e-7:
            raise InputError(
                f"Raking missed a margin by {worst:.2g} of the population. Check the joint tables and impossible cells."
            )
        parts = zip(flat, tilts, totals, self.tables, strict=True)
        self.tables = [
            (table * tilt.unsqueeze(1) / total.unsqueeze(-1)).reshape(old.shape) for table, tilt, total, old in parts
        ]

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
