"""People in latent classes, and the distribution of their records."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyro.distributions as dist
import torch
from scipy import optimize
from torch import Tensor

from cobayes.models.core.distributions import tensor

_CALIBRATION_STEPS = 200
_RIDGE = 1e-4
"""In units of a margin's variance. It keeps the tilt finite where the classes cannot meet a margin."""


@dataclass(frozen=True, eq=False)
class Classes(ABC):
    """Latent classes, within each of which a person's answers are independent.

    A *cell* is an item, or a combination of the levels of variables that constraints tie together. A *column* is an
    item or a level. A leading dimension, where there is one, is of strata or of draws.

    Attributes
    ----------
    weights : (..., classes) each class's share of the people.
    chances : (..., classes, cells)
    """

    weights: Tensor
    chances: Tensor

    @property
    @abstractmethod
    def record_length(self) -> int:
        """How many answers a record has."""

    @abstractmethod
    def log_likelihood(self, records: Tensor) -> Tensor:
        """Of records, NaN where blank, in each class: shape (..., records, classes)."""

    @abstractmethod
    def answers(self, classes: Tensor, known: Tensor | None = None) -> Tensor:
        """A random record from each of these classes. It keeps the answers of ``known`` that are not blank."""

    @abstractmethod
    def tilt(self, shifts: Tensor) -> tuple[Tensor, Tensor]:
        """Multiply each cell's chance by exp(shift). Gives the log of each class's gain, and its new chances."""

    @abstractmethod
    def both(self, columns: Tensor) -> Tensor:
        """The share of people in each two of these columns, with each column's own share on the diagonal."""

    @abstractmethod
    def of_people(self, weights: Tensor, records: Tensor) -> Self:
        """Complete records as classes of their own."""

    @abstractmethod
    def indicators(self, records: Tensor) -> Tensor:
        """Records as 0 or 1 for each column, and NaN where blank."""

    def on_cells(self, shifts: Tensor) -> Tensor:
        """Each cell's sum of its columns' shifts."""
        return shifts

    def over_margins(self, shifts: Tensor) -> Tensor:
        """Each cell's sum of the shifts of the known margins that it is in."""
        return shifts

    def margins(self) -> Tensor:
        """The share of people in each known margin."""
        return self.cell_shares()

    def is_unknown(self, columns: Tensor) -> Tensor:
        """For each two of these columns, whether the margins leave it open how many people are in both."""
        return columns.unsqueeze(1) != columns

    def independent(self) -> Self:
        """The same people, in classes whose answers are exactly independent."""
        return self

    def cell_shares(self) -> Tensor:
        """In double precision, a part at a time, whatever the precision of the chances."""
        parts = zip(self.weights.split(2048, -1), self.chances.split(2048, -2), strict=True)
        return torch.stack([(own.unsqueeze(-2) @ part.double()).squeeze(-2) for own, part in parts]).sum(0)

    def __getitem__(self, at: Any) -> Self:
        return replace(self, weights=self.weights[at], chances=self.chances[at])

    def shifted(self, shifts: Tensor) -> Self:
        """With each person's weight multiplied by the exponential of their cells' ``shifts``."""
        gains, chances = self.tilt(shifts)
        return replace(self, weights=(self.weights.log() + gains).softmax(-1), chances=chances)

    def calibrated(self, margins: Tensor) -> Self:
        """The nearest classes, in relative entropy, that have these margins (Deville and Sarndal 1992).

        For classes that are records, this is raking.
        """
        return self.shifted(self.shifts_to(margins))

    def shifts_to(self, margins: Tensor) -> Tensor:
        """Those that calibrate. It solves the convex dual, to within a thousandth of a margin's standard deviation."""
        unit = (margins * (1 - margins)).clamp(min=1e-9).sqrt()
        log_weights = self.weights.log()

        def dual(point: np.ndarray) -> tuple[float, np.ndarray]:
            shifts = tensor(point) / unit
            gains, chances = self.tilt(self.over_margins(shifts))
            logs = log_weights + gains
            missed = replace(self, weights=logs.softmax(0), chances=chances).margins() - margins
            value = float(logs.logsumexp(0) - shifts @ margins) + _RIDGE * point @ point / 2
            return value, (missed / unit).numpy() + _RIDGE * point

        settings = {"maxiter": _CALIBRATION_STEPS, "maxcor": 30, "gtol": 3e-4, "ftol": 1e-10}
        found = optimize.minimize(dual, np.zeros(len(margins)), jac=True, method="L-BFGS-B", options=settings)
        return self.over_margins(tensor(found.x) / unit)

    def sample(self, people: int) -> Tensor:
        """The records of so many random people."""
        return self.answers(torch.multinomial(self.weights, people, replacement=True))


def mixture(parts: Sequence[Classes], shares: Sequence[float] | None = None) -> Any:
    """All the classes of several sets, each set with its share of the people. By default those are equal."""
    shares = shares or [1.0] * len(parts)
    weights = torch.cat([share * part.weights.flatten() for part, share in zip(parts, shares, strict=True)])
    chances = torch.cat([part.chances.flatten(0, -2).to(parts[0].chances.dtype) for part in parts])
    if not (is_used := weights > 0).all():
        weights, chances = weights[is_used], chances[is_used]
    return replace(parts[0], weights=weights / weights.sum(), chances=chances)


class Records(dist.TorchDistribution):
    """A person's record, with their class summed out.

    Parameters
    ----------
    population : Classes, or a function that gives them
        Of each stratum. The questions are about these people. A fit's steps do not need them.
    panel : Classes
        The people who get into the records.
    concentration : Tensor
        Real people are a Dirichlet process around the classes (Ferguson 1973), in which the classes count for this
        many records. One record alone has the classes' own distribution, so `log_prob` does not depend on it: it is
        learned afterwards, from how far the records' pairs are from the fitted classes.
    strata : (records, strata), optional
        The chance that each record is of each stratum, if there are several.
    """

    arg_constraints: dict[str, Any] = {}
    support = dist.constraints.dependent

    def __init__(
        self,
        population: Classes | Callable[[], Classes],
        panel: Classes,
        concentration: Tensor,
        strata: Tensor | None = None,
    ) -> None:
        self._population, self.panel, self.concentration = population, panel, concentration
        self.strata = tensor([1.0]) if strata is None else strata
        super().__init__(self.strata.shape[:-1], torch.Size([panel.record_length]), False)

    @property
    def population(self) -> Classes:
        """Built on first use."""
        if not isinstance(self._population, Classes):
            self._population = self._population()
        return self._population

    def expand(self, batch_shape: Any, _instance: Any = None) -> "Records":
        strata = self.strata.expand(*batch_shape, -1)
        return Records(self._population, self.panel, self.concentration, strata)

    def sample(self, sample_shape: Any = ()) -> Tensor:
        shape = self.shape(sample_shape)
        strata = dist.Categorical(self.strata).sample(sample_shape).flatten()
        records = torch.zeros(len(strata), shape[-1], dtype=torch.float64)
        with torch.no_grad():
            for at in strata.unique().tolist():
                records[strata == at] = self.panel[at].sample(int((strata == at).sum())).double()
        return records.reshape(shape)

    def log_prob(self, value: Tensor) -> Tensor:
        by_stratum = log_chance(self.panel, value.reshape(-1, value.shape[-1]))
        return (by_stratum.T.reshape(*value.shape[:-1], -1) + self.strata.log()).logsumexp(-1)


def log_chance(classes: Classes, records: Tensor) -> Tensor:
    """Of each record, with its class summed out: shape (..., records)."""
    return (classes.log_likelihood(records) + classes.weights.log().unsqueeze(-2)).logsumexp(-1)
