"""Each area's own mixture of the shared classes, and raking it to the area's margins."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from cobayes.models.distributions.levels import LevelClasses, fitting_cells
from cobayes.models.distributions.places import TINY, Margin, Places

_LONGEST_LEAP = 2.0
"""In the log of a factor."""


class Named(NamedTuple):
    """People whose answers are known: their ``areas``, their ``cells`` (groups, people), and their shares there."""

    areas: Tensor
    cells: Tensor
    weights: Tensor


@dataclass(frozen=True, eq=False)
class Mixtures:
    """In an area, a person's chance is that in the classes, times a factor for their cell in each group of variables.

    Attributes
    ----------
    chances : for each group, (classes, cells), before the factors.
    factors : for each group, (areas, cells).
    weights : (areas, classes) each class's share, after them.
    named : any people who are in no class.
    """

    chances: Sequence[Tensor]
    factors: Sequence[Tensor]
    weights: Tensor
    named: Named | None = None

    @classmethod
    def of(cls, classes: LevelClasses, factors: Sequence[Tensor]) -> Self:
        """From the classes of one stratum."""
        chances = [each[0].flatten(1) for each in classes.tables()]
        return cls(chances, [torch.ones_like(each) for each in factors], classes.weights).scaled(factors)

    def _gains(self, group: int) -> Tensor:
        return self.factors[group] @ self.chances[group].T + TINY

    def shares(self, group: int, others: Tensor | None = None) -> Tensor:
        """Of a group's cells, shape (areas, cells). ``others`` are the weights without that group's factors."""
        others = self.weights / self._gains(group) if others is None else others
        found = self.factors[group] * (others @ self.chances[group])
        if self.named is None:
            return found
        return found.index_put((self.named.areas, self.named.cells[group]), self.named.weights, accumulate=True)

    def _times(self, group: int, ratios: Tensor, others: Tensor) -> Self:
        factors, named = list(self.factors), self.named
        factors[group] = factors[group] * ratios
        if named is not None:
            named = named._replace(weights=named.weights * ratios[named.areas, named.cells[group]])
        return type(self)(self.chances, factors, others * (factors[group] @ self.chances[group].T), named)

    def tilted(self, ratios: Sequence[Tensor]) -> Self:
        """With each group's factors multiplied by these. An area's weights then add up to what it has gained."""
        found = self
        for group, own in enumerate(ratios):
            found = found._times(group, own, found.weights / found._gains(group))
        return found

    def scaled(self, ratios: Sequence[Tensor] = ()) -> Self:
        """The same, with weights that add up to 1."""
        found = self.tilted(ratios)
        totals, named = found.weights.sum(1) + TINY, found.named
        if named is not None:
            totals = totals.index_add(0, named.areas, named.weights)
            named = named._replace(weights=named.weights / totals[named.areas])
        return replace(found, weights=found.weights / totals.unsqueeze(1), named=named)

    def swept(self, margins: Sequence[Margin]) -> Self:
        """One sweep of iterative proportional fitting."""
        found = self
        for margin in margins:
            others = found.weights / found._gains(margin.group)
            found = found._times(margin.group, margin.ratios(found.shares(margin.group, others)), others)
        return found

    def _logs_to(self, other: "Mixtures") -> Tensor:
        before, after = (torch.cat(list(each.factors), 1) for each in (self, other))
        return (after / before).log().nan_to_num(0.0, 0.0, 0.0)

    def raked(self, margins: Sequence[Margin], tolerance: float, rounds: int) -> Self:
        """As near the margins as it gets. After two sweeps it leaps along their path (Varadhan and Roland 2008)."""
        found = self.swept(margins)
        sizes = [each.shape[1] for each in self.factors]
        shares = torch.cat([found.shares(group) for group in range(len(sizes))], 1)
        for at in range(rounds):
            first = found.swept(margins)
            step = found._logs_to(first)
            if at == rounds - 1 or not (shares * step).abs().max() > tolerance:
                break
            second = first.swept(margins)
            bend = first._logs_to(second) - step
            length = ((shares * step**2).sum(1) / ((shares * bend**2).sum(1) + TINY)).sqrt().clamp(1, 1e3).unsqueeze(1)
            leap = (2 * length - 2) * step + (length**2 - 1) * bend
            leap = leap * _LONGEST_LEAP / leap.abs().amax(1, keepdim=True).clamp(min=_LONGEST_LEAP)
            found = second.scaled(leap.exp().split(sizes, 1)).swept(margins)
        return first

    def by_class(self, places: Places, areas: Tensor, records: Tensor) -> Tensor:
        """The log of the share of each record's area that has its answers and is in each class."""
        found, part = (self.weights + TINY).log()[areas], torch.ones(())
        for at, group in enumerate(places.groups):
            own = fitting_cells(group, records[:, list(group.axes)].nan_to_num(-1.0)) * self.factors[at][areas]
            part = part * ((own @ self.chances[at].T + 1e-30) / self._gains(at)[areas])
            if at % 6 == 5 or at == len(places.groups) - 1:  # logs are dear, and longer products could vanish
                found, part = found + part.log(), torch.ones(())
        return found

    def completed(self, places: Places, areas: Tensor, records: Tensor) -> Tensor:
        """Each record's cell in each group, shape (groups, records), with its blanks drawn."""
        classes, cells = torch.multinomial(self.by_class(places, areas, records).softmax(1), 1)[:, 0], []
        for at, group in enumerate(places.groups):
            own = fitting_cells(group, records[:, list(group.axes)].nan_to_num(-1.0))
            cells.append(torch.multinomial(own * (self.factors[at][areas] * self.chances[at][classes] + TINY), 1)[:, 0])
        return torch.stack(cells)

    def in_classes(self, like: LevelClasses, areas: Tensor) -> LevelClasses:
        """Some areas as strata, without the named people."""
        chances = torch.zeros(len(areas), *like.chances.shape[1:])
        for at, (own, factors) in enumerate(zip(self.chances, self.factors, strict=True)):
            own = own * factors[areas].unsqueeze(1)
            chances[..., like.constraints.cells[at]] = own / (own.sum(-1, keepdim=True) + TINY)
        return replace(like, weights=self.weights[areas], chances=chances)

    def table(self, places: Places, axes: Sequence[int], areas: slice) -> Tensor:
        """Some areas' shares of the cells over these variables: shape (areas, cells)."""
        weights, order, shape = self.weights[areas], list[int](), list[int]()
        chances, factors, cells = torch.ones(weights.shape[1], 1), torch.ones(len(weights), 1), torch.zeros(1).long()
        for at, group in enumerate(places.groups):
            if set(axes) & set(group.axes):
                own = self.factors[at][areas]
                weights = weights / (own @ self.chances[at].T + TINY)
                chances = (chances.unsqueeze(2) * self.chances[at].unsqueeze(1)).flatten(1)
                factors = (factors.unsqueeze(2) * own.unsqueeze(1)).flatten(1)
                cells = cells if self.named is None else cells * own.shape[1] + self.named.cells[at]
                order, shape = [*order, *group.axes], [*shape, *group.allowed.shape]
        found = factors * (weights @ chances)
        if self.named is not None:
            rows = self.named.areas - (areas.start or 0)
            is_here = (rows >= 0) & (rows < len(found))
            found.index_put_((rows[is_here], cells[is_here]), self.named.weights[is_here], accumulate=True)
        kept = [0, *(1 + order.index(axis) for axis in axes)]
        return torch.einsum(found.view(-1, *shape), list(range(1 + len(order))), kept).flatten(1)
