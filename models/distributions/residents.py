"""A survey's records, each of one of many small areas."""

from collections.abc import Sequence
from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor

from cobayes.data import InputError, Margins
from cobayes.data.core.errors import listing
from cobayes.models.distributions.levels import LevelClasses, factors_of
from cobayes.models.distributions.mixtures import Mixtures
from cobayes.models.distributions.places import Margin, Places, places_of
from cobayes.models.distributions.raking import margins_of

_TOLERANCE, _NEAR, _ROUNDS = 1e-7, 1e-4, 150
"""An answer meets a margin to within the first share of the people or, after so many rounds, the second."""
_SWEEPS = 5
"""A record's likelihood needs the margins only roughly. The gradient follows the last sweep, which gives most of it."""


class Residents(dist.TorchDistribution):
    """A person's record given their area, with their class summed out.

    An area's people are the region's classes, moved by its effects and raked to its margins.

    Parameters
    ----------
    places : Places
    region : LevelClasses
    effects : (areas, free levels)
        What having a level adds to the log of a person's chance to be in an area.
    shifts : (levels,)
        And to be in the records. That of a free level would look like its effects, and is left out.
    concentration : Tensor
        As for `Records`, in each area.
    areas : (records,)
        Each one's, or -1 where it is not known.
    """

    arg_constraints: dict[str, Any] = {}
    support = dist.constraints.dependent

    def __init__(
        self,
        places: Places,
        region: LevelClasses,
        effects: Tensor,
        shifts: Tensor,
        concentration: Tensor,
        areas: Tensor,
    ) -> None:
        self.places, self.region, self.effects = places, region, effects
        self.shifts, self.concentration, self.areas = shifts.index_fill(0, places.free, 0.0), concentration, areas
        super().__init__(areas.shape, torch.Size([region.record_length]), False)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "Residents":
        return self.of(self.areas.expand(batch_shape))

    def of(self, areas: Tensor) -> "Residents":
        """For other records."""
        return Residents(self.places, self.region, self.effects, self.shifts, self.concentration, areas)

    def around(self, region: LevelClasses) -> "Residents":
        """With other classes."""
        return Residents(self.places, region, self.effects, self.shifts, self.concentration, self.areas)

    def unraked(self, rows: Tensor) -> tuple[Mixtures, list[Margin]]:
        """Some areas or kinds of area with their effects, and the margins of their own that they are to meet."""
        places, effects = self.places, self.places.with_kinds(self.effects)[rows]
        factors = [
            is_open[rows] * factors_of(effects @ levels[:, places.free].T)
            for is_open, levels in zip(places.is_open, places.levels, strict=True)
        ]
        return Mixtures.of(self.region, factors), [each._replace(target=each.target[rows]) for each in places.by_area]

    def selection(self) -> Sequence[Tensor]:
        """For each group of variables, by what each cell multiplies the chance to be in the records."""
        return [factors_of(levels @ self.shifts) for levels in self.places.levels]

    def _selected(self, rows: Tensor) -> Mixtures:
        start, margins = self.unraked(rows)
        with torch.no_grad():
            found = start
            for _ in range(_SWEEPS - 1):
                found = found.swept(margins)
            ratios = [(a / b).nan_to_num(0.0) for a, b in zip(found.factors, start.factors, strict=True)]
        return start.scaled(ratios).swept(margins).tilted([each.expand(len(rows), -1) for each in self.selection()])

    def panel(self, rows: Tensor) -> Mixtures:
        """Those who get into the records, in some areas or kinds of area."""
        return self._selected(rows).scaled()

    def kind_chances(self) -> Tensor:
        """That a record of no known area is of each kind. Selection favours some."""
        found = self.places.kind_shares * self._selected(self.places.kind_rows).weights.sum(1)
        return found / found.sum()

    def log_prob(self, value: Tensor) -> Tensor:
        shape = torch.broadcast_shapes(value.shape[:-1], self.batch_shape)
        records, areas = value.expand(*shape, -1).reshape(-1, value.shape[-1]), self.areas.expand(shape).flatten()
        named, unnamed = (areas >= 0).nonzero()[:, 0], (areas < 0).nonzero()[:, 0]
        kinds = self.places.kind_rows
        rows, places = torch.cat([areas[named], kinds.repeat(len(unnamed))]).unique(return_inverse=True)
        records, selected = records[torch.cat([named, unnamed.repeat_interleave(len(kinds))])], self._selected(rows)
        logs = selected.scaled().by_class(self.places, places, records).logsumexp(1)
        if not len(unnamed):
            return logs.reshape(shape)
        chances = (self.places.kind_shares * selected.weights[-len(kinds) :].sum(1)).log().log_softmax(0)
        of_any = (logs[len(named) :].view(-1, len(kinds)) + chances).logsumexp(1)
        return torch.cat([logs[: len(named)], of_any])[torch.cat([named, unnamed]).argsort()].reshape(shape)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        shape = self.shape(sample_shape)
        areas = self.areas.expand(shape[:-1]).flatten()
        anywhere = self.places.kind_rows[torch.multinomial(self.kind_chances(), len(areas), replacement=True)]
        rows, places = areas.where(areas >= 0, anywhere).unique(return_inverse=True)
        records = torch.full((len(areas), shape[-1]), torch.nan, dtype=torch.float64)
        with torch.no_grad():
            cells = self.panel(rows).completed(self.places, places, records)
        for group, own in zip(self.places.groups, cells, strict=True):
            records[:, list(group.axes)] = torch.stack(torch.unravel_index(own, group.allowed.shape), 1).double()
        return records.reshape(shape)


def met(data: Margins, start: Mixtures, margins: Sequence[Margin], tolerance: float = _TOLERANCE) -> Mixtures:
    """Raked to these margins, or an error."""
    found = start.raked(margins, tolerance, _ROUNDS)
    missed = torch.stack([each.missed(found.shares(each.group)) for each in margins]).amax(0)
    if missed.max() > _NEAR + 10 * tolerance:
        where = "" if data.by is None else f" in {data.by} {listing(data.areas[[int(missed.argmax())]])}"
        raise InputError(f"The tables and impossible cells cannot all be met{where}. Check each against its source.")
    return found


def raked_areas(data: Margins, people: Residents, tolerance: float = _TOLERANCE) -> Mixtures:
    """All the areas, meeting every table."""
    start, margins = people.unraked(torch.arange(len(people.places)))
    return met(data, start, [*people.places.by_zone, *margins], tolerance)


def require_meetable(data: Margins) -> None:
    """Check that the tables of coarser zones agree with those of the areas."""
    if (places := places_of(data)).by_zone:
        ones = torch.ones(1, sum(data.shape), dtype=torch.float64)
        region = LevelClasses.meeting(margins_of(data), ones[0, :1], ones)
        effects = torch.zeros(len(places), len(places.free), dtype=torch.float64)
        raked_areas(data, Residents(places, region, effects, 0 * ones[0], ones[0, 0], torch.zeros(0).long()))
