"""A fitted `Crosstab` with areas, or with outcomes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

from cobayes.data import InputError, Margins
from cobayes.data.core.areas import zones
from cobayes.data.core.areas.area_names import area_names
from cobayes.data.core.counts.records import FEWEST
from cobayes.data.core.errors import listing, require_memory
from cobayes.inference.aggregates.counts import Tally
from cobayes.inference.aggregates.draws import Draws
from cobayes.inference.aggregates.population.concentration import Concentration
from cobayes.inference.aggregates.population.localities import Localities
from cobayes.inference.aggregates.population.misfit import Misfit, area_concentration
from cobayes.inference.aggregates.population.synthesis import synthetic_people
from cobayes.inference.aggregates.results.population import ConcentratedFit
from cobayes.inference.aggregates.results.surveys import SurveyFit
from cobayes.inference.core.diagnosis import Finding
from cobayes.inference.result import question
from cobayes.models.core.isolation import isolated
from cobayes.models.core.tracing import find_coordinates
from cobayes.models.core.view import view
from cobayes.models.distributions.places import TINY, places_of
from cobayes.models.distributions.residents import Residents, raked_areas
from cobayes.models.families.record_model import globals_at

_DRAWS, _FEWER_DRAWS, _MANY_AREAS = 64, 32, 300
_SHOWN = 3 * FEWEST
"""The rounded rates of fewer respondents would say nothing."""


@dataclass(eq=False, repr=False)
class SmallAreaFit(SurveyFit, ConcentratedFit):
    """Every area's people, over any number of variables, some of which only the survey has."""

    _misfit: Misfit = field(default_factory=lambda: Misfit(0.0, 1.0, *np.ones((2, 0, 0))))
    _surveyed: np.ndarray = field(default_factory=lambda: np.zeros((2, 0, 0)))
    """The records' weighted counts, and then their numbers, by area and level: shape (2, areas, levels)."""

    kind = "small areas"
    _data_fields = (
        *("population", "levels", "known", "impossible", "features", "_record_segments", "outcomes", "zoned"),
        *("by", "areas", "area_counts", "area_features", "area_keys", "area_ranges"),
    )

    @classmethod
    def _usual_draws(cls, model: Any, data: Margins) -> int:
        return _DRAWS if len(data.areas) <= _MANY_AREAS else _FEWER_DRAWS

    @classmethod
    def _require_room(cls, model: Any, data: Margins, draws: int) -> None:
        with isolated(0):
            places = places_of(data)
        cells = sum(each.allowed.size for each in places.groups)
        numbers = len(places) * (draws * (model.classes + 2 * cells) + 6 * model.classes * cells)
        numbers += draws * len(data.records) * (1 + len(data.shape))
        require_memory(8.0 * numbers, f"{draws:,} draws of {len(places):,} areas", "Lower draws or classes")

    def _learn_from_records(self) -> None:
        prior, odds = self._concentrations_prior(), self.model.outlier_prior
        self._misfit = Misfit.of(self.data, self._records, prior, odds)
        self._concentration = area_concentration(self.data, self._mended, prior, odds)
        _, records, weights, areas = view(self.data)
        has = self._records[0].region.indicators(records[areas >= 0]).nan_to_num()
        counts = torch.zeros(2, len(self._records[0].places), has.shape[1])
        self._surveyed = counts.index_add(
            1, areas[areas >= 0], torch.stack([has * weights[areas >= 0, None], has])
        ).numpy()

    @cached_property
    def _mended(self) -> list[Residents]:
        with isolated(self.seed), torch.no_grad():
            return self._misfit.mended(self._records)

    @cached_property
    def _localities(self) -> Localities:
        with isolated(self.seed), torch.no_grad():
            return Localities.of(self.data, self._mended, self._concentration, self._misfit.doubt)

    def _tallies(self, axes: Sequence[int], groups: np.ndarray | None = None) -> Iterator[Tally]:
        return self._localities.tallies(axes, groups)

    def _has_margins(self, axes: Sequence[int]) -> bool:
        return set(axes) <= {axis for each in zones.published(self.data) if each.is_by_area for axis in each.axes}

    @property
    def _estimated(self) -> list[Any]:
        """The variables that have no margin by area."""
        return [name for axis, name in enumerate(self.data.variables) if not self._has_margins([axis])]

    @property
    def _first_outcome(self) -> Any:
        return [*self._estimated, *self.data.variables][0]

    @property
    def _respondents(self) -> np.ndarray:
        """For each area and level, how many answered its variable."""
        parts = zones.by_variable(self.data, self._surveyed[1])
        return np.hstack([each.sum(axis=1, keepdims=True) + 0 * each for each in parts])

    @question
    def baselines(self, variable: Any = None, *, level: float = 0.9) -> pd.DataFrame:
        """Each area's `rates` of one variable, by default the first outcome, beside the survey's own.

        Returns
        -------
        pandas.DataFrame
            The columns of `rates`; ``survey``, the weighted share of the area's ``respondents``. A fit that was saved
            without its records has those two only where there were fifteen or more, in steps of five people.
        """
        variable = self._first_outcome if variable is None else variable
        found, (axis,) = self.rates(variable, level=level, by=area_names(self.data)), self.data.axes_of([variable])
        counts, heads = (zones.by_variable(self.data, each)[axis] for each in (self._surveyed[0], self._respondents))
        if taken := [name for name in ("survey", "respondents") if name in found]:
            raise InputError(f"The answer would have two columns {listing(taken)}. Rename one.")
        shares = counts / np.where(heads > 0, counts.sum(axis=1, keepdims=True), np.nan)
        heads = np.where((heads == 0) & self.records_left_out, np.nan, heads)
        return found.assign(survey=shares.ravel(), respondents=heads.ravel())

    @cached_property
    def _shareable(self) -> Self:
        """An area with few respondents gets its departures from their prior, since its own would show their answers."""
        if self._refusal or not len(self.data.records):
            return self
        is_few, parameters = self._respondents < FEWEST, dict(self._draws.parameters)
        with isolated(self.seed), torch.no_grad():
            sites = find_coordinates(lambda: self.model.sample_globals(self.data))
            own, hidden = parameters["departures"], torch.as_tensor(is_few)[:, places_of(self.data).free]
            fresh = torch.stack([globals_at(self.model, self.data, {})["departures"].to(own) for _ in own[::2]])
        fresh = torch.stack([fresh, -fresh], 1).flatten(0, 1)[: len(own)] * (self.method != "map")
        parameters["departures"] = fresh.where(hidden, own)
        kept = [name for name, site in sites.items() if not site.is_in("areas")]
        return replace(
            self._without_records(),
            posteriors=[each.only(name for name in each if name in kept) for each in self.posteriors],
            _draws=Draws(parameters, self._draws.sites),
            _misfit=self._misfit._replace(ratios=self._misfit.rounded),
            _surveyed=self._rounded_survey(),
        )

    def _rounded_survey(self) -> np.ndarray:
        """Exact weighted shares would show which levels are one person's."""
        parts = zones.by_variable(self.data, self._surveyed[0])
        counts = self._respondents * np.hstack([each / (each.sum(axis=1, keepdims=True) + TINY) for each in parts])
        return np.stack([FEWEST * np.round(counts / FEWEST) * (self._respondents >= _SHOWN)] * 2)

    def _trace_all(self) -> None:
        parameters = self._draws.parameters | {"departures": 0 * self._draws.parameters["departures"]}
        Draws(parameters, self._draws.sites).program(self.model, self._made_up, 0)()

    def _own_state(self) -> dict[str, Any]:
        parts = {"concentration": self._concentration._asdict(), "misfit": self._misfit._asdict()}
        return parts | {"surveyed": self._surveyed}

    @classmethod
    def _own_parts(cls, state: dict[str, Any]) -> dict[str, Any]:
        return super()._own_parts(state) | {
            "_concentration": Concentration(**state["concentration"]),
            "_misfit": Misfit(**state["misfit"]),
            "_surveyed": state["surveyed"],
        }

    def _everyone(self) -> pd.DataFrame:
        draws = self._shareable._mended
        people = draws[int(torch.randint(len(draws), ()))]
        return synthetic_people(self.data, people.places, raked_areas(self.data, people))

    def _main_counts(self) -> np.ndarray:
        last = len(self.data.shape) - 1
        return np.hstack([self._localities.expected([axis, last]).sum(axis=1) for axis in range(last)])

    def _observed(self, at: int) -> dict[str, Any]:
        return {"records": self._records[at].of(view(self.data).strata)}

    def _survey_shares(self, axes: Sequence[int], rows: np.ndarray) -> np.ndarray:
        """A survey that names its areas need not be spread over them as the people are."""
        sizes, areas = zones.area_sizes(self.data), self.data.record_segments[rows]
        counts = np.bincount(areas % (len(sizes) + 1), self.data.record_weights[rows], len(sizes) + 1)
        weights = (counts[:-1] / sizes.clip(min=1) + counts[-1] / sizes.sum()) / max(counts.sum(), 1e-300)
        return self._localities.weighted(axes, weights)

    def _own_findings(self) -> list[Finding]:
        if not (self._has_records and (names := self._estimated)):
            return []
        text = (
            f"{listing(names)} rest(s) on the survey: those who answered are taken to be like others of the same "
            "levels and area. No margin can check that."
        )
        if self.data.by is not None and not self._respondents.any() and not self.records_left_out:
            text += " No record names its area, so how far the areas differ beyond their people rests on the priors."
        return [Finding("outcomes", None, text)]
