"""Latent classes of people who are at one level of each variable."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from cobayes.data.core.counts.constraints import Group
from cobayes.data.core.errors import require_memory
from cobayes.models.distributions.classes import Classes
from cobayes.models.distributions.raking import Constraints

_LEAST = 1e-300
_LARGEST_SHIFT = 30.0
_AT_ONCE = 2**22


def factors_of(shifts: Tensor) -> Tensor:
    """Their exponentials, so far as raking then stays within double precision."""
    return shifts.clamp(-_LARGEST_SHIFT, _LARGEST_SHIFT).exp()


@dataclass(frozen=True, eq=False)
class LevelClasses(Classes):
    """Within a class, the groups of variables in ``constraints`` are independent, and each has a table of its own.

    So the table over all the variables is never built.
    """

    constraints: Constraints

    @classmethod
    def meeting(cls, constraints: Constraints, weights: Tensor, potentials: Tensor) -> Self:
        """In which a cell's chance is in proportion to the product of its levels' ``potentials`` (classes, levels).

        Each known margin adds a factor, the same in all classes, at which the population meets it. There is one
        stratum.
        """
        logs = potentials.clamp(min=_LEAST).log()
        by_cell = torch.cat([logs[..., batch.levels].sum(-3).flatten(-2) for batch in constraints.batches], -1)
        return cls(weights[None], constraints.met(weights, by_cell)[None], constraints)

    def under(self, constraints: Constraints) -> Self:
        """The same classes with the factors that meet other margins of the same variables."""
        chances = constraints.met(self.weights, self.chances.clamp(min=_LEAST).log())
        return replace(self, chances=chances, constraints=constraints)

    def calibrated_to(self, constraints: Constraints) -> Self:
        """The nearest classes that meet other margins of the same variables, exactly."""
        barred = torch.cat([batch.barred.flatten() for batch in constraints.batches])
        return self.shifted(barred).calibrated(constraints.target).under(constraints)

    @property
    def record_length(self) -> int:
        return len(self.constraints.shape)

    def tables(self) -> list[Tensor]:
        """Each group's chances, shape ``(..., classes, *its variables)``."""
        cells = self.constraints.cells
        groups = enumerate(self.constraints.groups)
        return [self.chances[..., cells[at]].unflatten(-1, group.allowed.shape) for at, group in groups]

    def log_likelihood(self, records: Tensor) -> Tensor:
        # Variables that stand alone take one product for all of them.
        alone = torch.zeros(len(records), self.chances.shape[-1], dtype=self.chances.dtype)
        tied = torch.zeros(())
        for at, group in enumerate(self.constraints.groups):
            own, cells = records[:, list(group.axes)], self.constraints.cells[at]
            if len(group.axes) == 1:
                alone[:, cells] = (own == torch.arange(group.allowed.size)).to(alone)
            else:
                seen, which = own.nan_to_num(-1.0).unique(dim=0, return_inverse=True)
                sums = fitting_cells(group, seen).to(alone) @ self.chances[..., cells].mT
                tied = tied + sums.clamp(min=_LEAST).log()[..., which, :]
        return tied + alone @ self.chances.clamp(min=_LEAST).log().mT

    def answers(self, classes: Tensor, known: Tensor | None = None) -> Tensor:
        records = torch.zeros(len(classes), self.record_length, dtype=torch.float64)
        for group, table in zip(self.constraints.groups, self.tables(), strict=True):
            chances, axes = table.flatten(1)[classes], list(group.axes)
            if known is not None:
                chances = (chances + _LEAST) * fitting_cells(group, known[:, axes].nan_to_num(-1.0))
            cells = torch.multinomial(chances, 1)[:, 0]
            records[:, axes] = torch.stack(torch.unravel_index(cells, group.allowed.shape), 1).double()
        return records

    def tilt(self, shifts: Tensor) -> tuple[Tensor, Tensor]:
        gains, chances = torch.zeros(()), []
        for _, part in self.constraints.parts(self.chances * factors_of(shifts)):
            sums = part.sum(-1, keepdim=True)
            gains = gains + sums.log().sum((-1, -2))
            chances.append((part / sums).flatten(-2))
        return gains, torch.cat(chances, -1)

    def on_cells(self, shifts: Tensor) -> Tensor:
        return torch.cat([shifts[batch.levels].sum(0).flatten() for batch in self.constraints.batches])

    def over_margins(self, shifts: Tensor) -> Tensor:
        batches = self.constraints.batches
        parts = zip(batches, shifts.split([batch.target.numel() for batch in batches]), strict=True)
        return torch.cat([(part.view(batch.target.shape) @ batch.design.T).flatten() for batch, part in parts])

    def margins(self) -> Tensor:
        parts = self.constraints.parts(self.cell_shares())
        return torch.cat([(part @ batch.design).flatten(-2) for batch, part in parts], -1)

    def both(self, columns: Tensor) -> Tensor:
        shape = self.constraints.shape
        first, variables = np.cumsum([0, *shape]), self._variables(columns)
        in_columns, is_tied = [], torch.zeros(len(columns), len(columns), dtype=torch.bool)
        for group in self.constraints.groups:
            levels = _grid(group) + torch.tensor(first[list(group.axes)])
            in_columns.append((levels.unsqueeze(-1) == columns).any(1).to(self.chances))
            is_own = torch.isin(variables, torch.tensor(group.axes))
            is_tied |= is_own.unsqueeze(1) & is_own
        by_class, within = torch.zeros(()), torch.zeros(())
        for table, design in zip(self.tables(), in_columns, strict=True):
            chances = table.flatten(self.weights.dim())
            by_class = by_class + chances @ design
            within = within + (design.T * (self.weights.unsqueeze(-2) @ chances)) @ design
        return torch.where(is_tied, within, by_class.mT @ (self.weights.unsqueeze(-1) * by_class))

    def is_unknown(self, columns: Tensor) -> Tensor:
        is_known = torch.eye(self.record_length, dtype=torch.bool)
        for axes in (axes for group in self.constraints.groups for axes in group.margins):
            is_known[np.ix_(axes, axes)] = True
        variables = self._variables(columns)
        return ~is_known[variables][:, variables]

    def _variables(self, columns: Tensor) -> Tensor:
        return torch.repeat_interleave(torch.tensor(self.constraints.shape))[columns]

    def of_people(self, weights: Tensor, records: Tensor) -> Self:
        what = f"{len(records):,} records in tables of {self.chances.shape[-1]:,} cells"
        require_memory(32.0 * len(records) * self.chances.shape[-1], what, "Merge levels, or declare fewer constraints")
        chances = torch.zeros(len(records), self.chances.shape[-1], dtype=self.chances.dtype)
        for at, group in enumerate(self.constraints.groups):
            chances[:, self.constraints.cells[at]] = fitting_cells(group, records[:, list(group.axes)]).to(chances)
        return replace(self, weights=weights, chances=chances)

    def indicators(self, records: Tensor) -> Tensor:
        shape = self.constraints.shape
        codes = records.repeat_interleave(torch.tensor(shape), -1)
        levels = torch.cat([torch.arange(size) for size in shape])
        return torch.where(codes.isnan(), codes, codes == levels)

    def table(self, axes: Sequence[int]) -> Tensor:
        """The shares of the cells over these variables: shape ``(..., *their levels)``."""
        parts, order, first = [], [], self.weights.dim()
        for group, table in zip(self.constraints.groups, self.tables(), strict=True):
            if own := [axis for axis in group.axes if axis in axes]:
                others = [first + at for at, axis in enumerate(group.axes) if axis not in own]
                parts.append((table.sum(others) if others else table).flatten(first))
                order += own
        *leading, last = parts
        a_class = self.weights[..., 0].numel() * math.prod(part.shape[-1] for part in leading)
        shares, size = torch.zeros(()), max(1, _AT_ONCE // a_class)
        for some in (slice(start, start + size) for start in range(0, self.weights.shape[-1], size)):
            rows = self.weights[..., some, None]
            for part in leading:
                rows = (rows.unsqueeze(-1) * part[..., some, None, :]).flatten(-2)
            shares = shares + rows.mT @ last[..., some, :]
        shares = shares.reshape(*self.weights.shape[:-1], *(self.constraints.shape[axis] for axis in order))
        return shares.permute(*range(first - 1), *(first - 1 + order.index(axis) for axis in axes))


def _grid(group: Group) -> Tensor:
    """The levels of each cell, shape (cells, variables)."""
    return torch.tensor(np.indices(group.allowed.shape).reshape(len(group.axes), -1).T)


def fitting_cells(group: Group, records: Tensor) -> Tensor:
    """The cells that each record may be in, where a blank is negative: shape (records, cells)."""
    records = records.unsqueeze(1)
    return ((_grid(group) == records) | (records < 0)).all(-1)
