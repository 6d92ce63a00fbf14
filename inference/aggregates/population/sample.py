"""The records of each stratum, completed and weighted by the fitted classes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from cobayes.inference.aggregates.population.concentration import Seen
from cobayes.models.core.view import view
from cobayes.models.distributions.classes import Classes, Records, log_chance, mixture

_PART = 4096


class Sample(NamedTuple):
    """A stratum's records: as they were ``seen``, ``completed`` where blank, and ``weights`` that undo selection."""

    seen: Seen
    completed: Tensor
    weights: Tensor
    members: np.ndarray

    @property
    def reach(self) -> float:
        """How evenly the records cover the population: the share of their size that undoing selection leaves."""
        return self.size / float(self.seen.weights.sum())

    @property
    def size(self) -> float:
        """Kish's effective size."""
        return min(float(self.seen.weights.sum()), float(self.weights.sum() ** 2 / self.weights.square().sum()))


def samples_of(data: Any, sizes: np.ndarray, draws: Sequence[Records]) -> list[Sample | None]:
    """From a few posterior draws. A record that names no stratum gets one at random, given its answers."""
    _, records, weights, strata = view(data)
    if (is_unnamed := strata < 0).any():
        logs = _log_chances(draws[0].panel, records[is_unnamed]).T + torch.as_tensor(sizes).log()
        strata = strata.masked_scatter(is_unnamed, torch.multinomial(logs.softmax(1), 1)[:, 0])
    members, found = data.members, list[Sample | None]()
    for at in range(len(sizes)):
        rows = strata == at
        if not rows.any():
            found.append(None)
            continue
        own, panels = records if rows.all() else records[rows], [each.panel[at] for each in draws]
        panel = mixture([each.independent() for each in panels])
        completed, population = _completed(own, panel), mixture([each.population[at] for each in draws])
        # The tilt that takes the panel back to the population's margins: with many records, raking's own.
        unselected = panel.of_people(weights[rows], completed).shifted(panel.shifts_to(population.margins())).weights
        seen = Seen(panels[0].indicators(own), weights[rows], panels)
        own_members = members if len(sizes) == 1 else members[data.member_segments == at]
        found.append(Sample(seen, completed, unselected, own_members))
    return found


def _log_chances(classes: Classes, records: Tensor) -> Tensor:
    return torch.cat([log_chance(classes, part) for part in records.split(_PART)], -1)


def _completed(records: Tensor, classes: Classes) -> Tensor:
    """With each blank drawn given the record's other answers."""
    rows = records.isnan().any(1).nonzero()[:, 0]
    if not len(rows):
        return records
    records = records.clone()
    for part in rows.split(_PART):
        chosen = torch.multinomial((classes.log_likelihood(records[part]) + classes.weights.log()).softmax(1), 1)
        records[part] = classes.answers(chosen[:, 0], records[part])
    return records
