"""A fitted `AreaCrosstab`."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cobayes.data import Margins
from cobayes.data.core.errors import require_memory
from cobayes.inference.aggregates import ecological
from cobayes.inference.aggregates.area_fitting import by_full_rank, usual_draws
from cobayes.inference.aggregates.counts import Tally
from cobayes.inference.aggregates.population.areas import AreaEvidence, Region
from cobayes.inference.aggregates.rates import Rates
from cobayes.inference.aggregates.results.export import groups_of
from cobayes.inference.aggregates.results.tables import TableFit
from cobayes.inference.core.diagnosis import Finding
from cobayes.inference.core.export import Variables
from cobayes.inference.result import question
from cobayes.models.core.distributions import tensor, unmasked
from cobayes.models.core.isolation import isolated
from cobayes.models.core.tracing import trace_of
from cobayes.models.distributions.areas import Areas
from cobayes.models.families.area_model import whole_population

_LITTLE = 0.1
"""An R squared below which the rates rest mostly on the priors."""


@dataclass(eq=False, repr=False)
class AreaFit(TableFit):
    """Every area's table, each of which meets its margins, and their sum."""

    _evidence: AreaEvidence | None = None

    kind = "areas"
    _by_svi = staticmethod(by_full_rank)
    _data_fields = (
        *("population", "levels", "known", "impossible", "features", "_record_segments"),
        *("by", "areas", "area_counts", "area_features", "area_keys", "area_ranges"),
    )

    @classmethod
    def _usual_draws(cls, model: Any, data: Margins) -> int:
        Areas.of(data, model.given)
        return usual_draws(data)

    @classmethod
    def _require_room(cls, model: Any, data: Margins, draws: int) -> None:
        cells = len(Areas.of(data, model.given)) * math.prod(data.shape)
        require_memory(12.0 * draws * cells, f"{draws:,} draws of {cells:,} cells", "Lower draws")

    def _learn_from_records(self) -> None:
        self.model.given = self.given  # so that a report and a file say which it was
        self._evidence = AreaEvidence.of(self.data, self._areas, self._records, is_shared=False)

    @property
    def _areas(self) -> Areas:
        return Areas.of(self.data, self.model.given)

    @property
    def given(self) -> Any:
        """The variable whose levels are the rows of the model."""
        return self.data.variables[self._areas.axes[:1]].tolist()[0]

    @property
    def _outcomes(self) -> list[Any]:
        return self.data.variables[self._areas.axes[1:]].tolist()

    @cached_property
    def _region(self) -> Region:
        with isolated(self.seed), torch.no_grad():
            return Region.of(self.data, self._areas, self._records, self._evidence)

    @cached_property
    def _shareable(self) -> Self:
        if self._refusal or not len(self.data.records):
            return self
        with isolated(self.seed), torch.no_grad():
            evidence = AreaEvidence.of(self.data, self._areas, self._records, is_shared=True)
        return replace(self._without_records(), _evidence=evidence)

    def _own_state(self) -> dict[str, Any]:
        return {"evidence": self._evidence and self._evidence._asdict()}

    @classmethod
    def _own_parts(cls, state: dict[str, Any]) -> dict[str, Any]:
        return super()._own_parts(state) | {"_evidence": state["evidence"] and AreaEvidence(**state["evidence"])}

    def _tallies(self, axes: Sequence[int], groups: np.ndarray | None = None) -> Iterator[Tally]:
        return self._region.tallies(axes, groups)

    @question
    def baselines(
        self, variable: Any = None, given: Any = None, *, among: Any = None, level: float = 0.9
    ) -> pd.DataFrame:
        """The region's `rates` beside the classical ones. By default they are given the model's own rows.

        Returns
        -------
        pandas.DataFrame
            The columns of `rates`; ``goodman``, by regression, cut off at 0 and rescaled; ``neighbourhood``, if the
            variables were independent within each area; and ``bound_low`` and ``bound_high``, which the margins prove.
        """
        variable, given = self._two_variables(variable, given)
        found, axes = self.rates(variable, given, among=among, level=level), self.data.axes_of([given, variable])
        chosen, margins = self._among(variable, among), ecological.margins_by_area(self.data, axes)

        def rates_of(tally: Tally) -> Rates:
            return Rates.of(tally, self.data.shape[axes[1]], chosen, are_known=True)

        for method in (ecological.goodman, ecological.neighbourhood):
            rates = rates_of(Tally.sure(method(*margins).ravel()))
            found[method.__name__] = rates.of_people(rates.flat.mean)
        rates = rates_of(next(self._tallies(axes)))
        return found.assign(bound_low=rates.of_people(rates.flat.low), bound_high=rates.of_people(rates.flat.high))

    def _everyone(self) -> pd.DataFrame:
        people, evidence = self._records[int(torch.randint(len(self._records), ()))], self._shareable._evidence
        logits = people.logits + tensor(evidence.tilts if evidence else 0.0)
        return whole_population(self.data, self._areas, logits, float(people.correlation))

    def _main_counts(self) -> np.ndarray:
        return self._region.draws.sum(axis=1, dtype=float).reshape(len(self._draws), -1)

    def _own_findings(self) -> list[Finding]:
        text = (
            "Margins cannot show whether people follow their own row or their neighbours. The less the rows "
            "explain, the further the intervals reach towards the neighbours. Only a survey can tell."
        )
        return [] if self._has_records else [Finding("context", None, text)]

    def _information(self) -> Finding:
        areas = self._areas
        explained = ecological.explained(areas.rows.numpy(), areas.columns.numpy(), areas.features.numpy())
        text = (
            f"The rows are the levels of {self.given!r}, which explain {explained:.0%} of how the {len(areas):,} "
            f"area(s) differ in the rest{', beyond their features' * bool(areas.features.shape[1])}."
        )
        if is_vague := explained < _LITTLE:
            rest = "the survey" if self._has_records else "the priors and the bounds. Get smaller areas, or a survey"
            text += f" The areas are too few or too alike, or the variables unrelated, so the rates rest on {rest}."
        ok = not is_vague or (None if self._has_records else False)
        return Finding("areas", ok, text, {"given": self.given, "explained": explained})

    def _survey_shares(self, axes: Sequence[int], rows: np.ndarray) -> np.ndarray:
        """A survey that names its areas need not be spread over them as the people are, nor be fair."""
        areas, weights = self._areas, self.data.record_weights[rows]
        places = areas.of_records.numpy()[rows] % (len(areas) + 1)
        mix = np.bincount(places, weights, len(areas) + 1) / max(weights.sum(), 1e-300)
        shares = np.stack([mix @ each for each in self._survey_chances]).reshape(-1, *areas.barred.shape)
        shares = areas.in_data_order(shares)
        return np.einsum(shares, range(shares.ndim), [0, *(1 + axis for axis in axes)]).reshape(len(shares), -1)

    @cached_property
    def _survey_chances(self) -> list[np.ndarray]:
        return [each.chances.numpy() for each in self._records[:: -(-len(self._records) // 40)]]

    def _doubts(self) -> list[Finding]:
        return [self._information(), *super()._doubts()]

    def _caveat(self) -> str:
        text = (
            "Without a survey, nothing checks how far people follow their own row and how far their neighbours. Read "
            "the intervals, and the neighbourhood model beside them, before the estimates."
        )
        return super()._caveat() or text * (not self._has_records)

    @question
    def to_arviz(self, variables: Sequence[Any] | None = None, *, draws: int = 500) -> Any:
        """Export the region's table of some variables, by default two, with the likelihood of each area and record."""
        axes = self._axes([[self.given, self._outcomes[0]] if variables is None else list(variables)])
        coords = {
            "cell": self._cell_labels(axes),
            "area": self.data.areas[self._areas.kept],
            "column": [f"{name}: {level}" for name in self._outcomes for level in self.data.levels[name]],
        }
        size = self._areas.columns.numel() + len(self.data.records) + len(coords["cell"])
        measure = "a survey record given its area's table"
        return self._export_records(draws, size, partial(groups_of, self, axes), coords, measure)

    def _observations(self) -> dict[str, Tensor]:
        return {"margins": self._areas.columns} | super()._observations()

    def _shown(self, site: str, chosen: Any, value: Tensor) -> Variables:
        return {site: (["area", "column"], value)} if site == "margins" else super()._shown(site, chosen, value)

    def _observed(self, at: int) -> dict[str, Any]:
        with self._each_learned[at % len(self.posteriors)].active():
            nodes = trace_of(self._draws.program(self.model, self.data, at)).nodes
        sites = {"margins": "margins", "records": self.model.observed}
        return {name: unmasked(nodes[site]["fn"]) for name, site in sites.items() if site in nodes}
