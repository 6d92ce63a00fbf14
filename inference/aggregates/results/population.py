"""What the fits of the copula and the crosstab share: their strata, and the concentration."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import torch
from torch.nn.functional import pad

from cobayes.data.core.errors import require_memory
from cobayes.inference.aggregates.population.concentration import Concentration, on_grid
from cobayes.inference.aggregates.population.sample import Sample, samples_of
from cobayes.inference.aggregates.population.stratum import Evidence, Stratum
from cobayes.inference.aggregates.results.drawn import DrawnFit
from cobayes.inference.core.diagnosis import Finding
from cobayes.inference.core.export import Variables
from cobayes.inference.result import SAMPLERS
from cobayes.models.core.distributions import tensor
from cobayes.models.core.isolation import isolated
from cobayes.models.core.tracing import trace_of
from cobayes.models.core.view import view
from cobayes.models.distributions.classes import Classes, Records

_DRAWS = ((2e6, 128), (6e7, 48), (math.inf, 16))
"""A fit keeps the first of these numbers of draws at which their classes have at most so many chances in all."""
_WEIGHING_DRAWS = 4


@dataclass(eq=False, repr=False)
class ConcentratedFit(DrawnFit):
    """One whose people are a Dirichlet process around the classes, with a concentration that is learned last."""

    _concentration: Concentration = field(default_factory=lambda: Concentration(*torch.ones(2, 1)))

    def _concentrations_prior(self) -> Concentration:
        """The site's own prior, if the program passes on a multiple of the site. Otherwise its draws are the grid."""
        values = torch.stack([tensor(each.concentration).reshape(()) for each in self._records])
        multiples = values / self._draws.sites.get("concentration", torch.nan)
        if not torch.allclose(multiples, multiples[0], rtol=1e-5):
            values = values.unique()
            return Concentration(values, torch.ones_like(values) / len(values))
        with self._learned(self.posteriors[0]).active():
            sites = {name: stack[0].double() for name, stack in self._draws.sites.items()}
            trace = trace_of(lambda: self.model.model(self._blank), sites)
        values, chances = on_grid(trace.nodes["concentration"]["fn"])
        return Concentration(values * multiples[0], chances)

    def _scalars(self, places: np.ndarray) -> Variables:
        found = super()._scalars(places)
        if "concentration" in found and len(self._concentration.values) > 1:
            found["concentration"] = [], self._concentration.sample(len(places))
        return found


@dataclass(eq=False, repr=False)
class PopulationFit(ConcentratedFit):
    """Every answer is read from the same strata, so all answers agree."""

    _evidence: list[Evidence] | None = None
    """In place of the records, where a file left them out."""

    def _learn_from_records(self) -> None:
        seen = [each.seen for each in self._samples if each]
        self._concentration = self._concentrations_prior().given(seen, self.model.outlier_prior)

    @classmethod
    def _require_room(cls, model: Any, data: Any, draws: int) -> None:
        what = f"{draws:,} draws of {model.classes:,} classes"
        require_memory(24.0 * draws * model.classes * cls._cells(data), what, "Lower classes or draws")

    @classmethod
    def _usual_draws(cls, model: Any, data: Any) -> int:
        return next(draws for most, draws in _DRAWS if draws * model.classes * cls._cells(data) <= most)

    @classmethod
    @abstractmethod
    def _cells(cls, data: Any) -> int:
        """How many chances a class has, in all strata."""

    @property
    @abstractmethod
    def _sizes(self) -> np.ndarray:
        """Of the strata."""

    @abstractmethod
    def _compact(self, classes: Any) -> Classes:
        """One draw's classes of one stratum, as they are kept."""

    @abstractmethod
    def _calibrated(self, at: int, draws: Any, classes: Any, members: np.ndarray) -> Classes:
        """These classes, meeting a stratum's totals less those of the members."""

    @cached_property
    def _samples(self) -> Sequence[Sample | None]:
        if not len(self.data.records):
            return [None] * len(self._sizes)
        chains, count = len(self.posteriors), len(self._draws)
        # The first of a guide's draws are opposite pairs, and a chain's are better taken far apart.
        step = max(1, count // _WEIGHING_DRAWS) + 1 if self.method in SAMPLERS else chains
        with isolated(self.seed), torch.no_grad():
            return samples_of(self.data, self._sizes, self._records[::step][:_WEIGHING_DRAWS])

    def _stacked(self, records: Sequence[Records], at: int) -> Classes:
        """A stratum's classes in each of these draws. Classes of no weight make their numbers equal."""
        each = [self._compact(own.population[at].independent()) for own in records]
        most = max(len(own.weights) for own in each)
        weights = torch.stack([pad(own.weights, (0, most - len(own.weights))) for own in each])
        chances = torch.stack([own.chances[torch.arange(most) % len(own.weights)] for own in each])
        return replace(each[0], weights=weights / weights.sum(1, keepdim=True), chances=chances)

    @cached_property
    def _strata(self) -> list[Stratum]:
        found = []
        for at, (size, sample) in enumerate(zip(self._sizes, self._samples, strict=True)):
            with isolated(self.seed + at), torch.no_grad():
                draws = self._stacked(self._records, at)
                calibrate = partial(self._calibrated, at, draws)
                if sample is None or self._evidence:
                    evidence = self._evidence[at] if self._evidence else Evidence.none()
                    found.append(Stratum.of_evidence(size, draws, evidence, self._concentration, calibrate))
                else:
                    found.append(Stratum.of_sample(size, draws, sample, self._concentration, calibrate))
        return found

    @cached_property
    def _shareable(self) -> Self:
        """The fit as a file without the records has it."""
        if self._refusal or not (len(self.data.records) or self._evidence):
            return self
        evidence = [each.shareable() for each in self._strata]
        other = replace(self._without_records(), _evidence=evidence)
        vars(other)["_records"] = self._records
        return other

    def _own_findings(self) -> list[Finding]:
        found = []
        if self._has_evidence and (records := sum(each.evidence.records for each in self._strata)):
            concentration = self._concentration.beside(records / len(self._sizes))
            text = (
                f"The classes count for {concentration:,.0f} records{' in each segment' * (len(self._sizes) > 1)}, "
                f"beside the real ones' effective number of {records:,.0f}."
            )
            found.append(Finding("concentration", None, text, {"concentration": concentration}))
        return found

    def _observed(self, at: int) -> dict[str, Any]:
        strata, everyone = view(self.data).strata.unsqueeze(1), tensor(self._sizes / self._sizes.sum())
        shares = torch.where(strata < 0, everyone, strata == torch.arange(len(everyone)))
        drawn = self._records[at]
        return {"records": Records(drawn.population, drawn.panel, drawn.concentration, shares)}

    def _own_state(self) -> dict[str, Any]:
        evidence = [each._asdict() for each in self._evidence or []]
        return {"concentration": self._concentration._asdict(), "evidence": evidence}

    @classmethod
    def _own_parts(cls, state: dict[str, Any]) -> dict[str, Any]:
        return super()._own_parts(state) | {
            "_concentration": Concentration(**state["concentration"]),
            "_evidence": [Evidence(**each) for each in state["evidence"] or []],
        }
