"""What the fits of the copula and the crosstab share: their draws, their strata, and saving them."""

import math
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from cobayes.data import InputError
from cobayes.data.core.errors import listing, require_memory
from cobayes.inference.aggregates.counts import Tally
from cobayes.inference.aggregates.draws import Draws
from cobayes.inference.aggregates.fitting import fit_population
from cobayes.inference.aggregates.population.concentration import Concentration, on_grid
from cobayes.inference.aggregates.population.sample import Sample, samples_of
from cobayes.inference.aggregates.population.stratum import Evidence, Stratum
from cobayes.inference.aggregates.results.records import RecordsFit
from cobayes.inference.core import nuts
from cobayes.inference.core.diagnosis import Finding
from cobayes.inference.core.driver import Driver, Run
from cobayes.inference.core.export import Variables
from cobayes.inference.core.fingerprint import changed_sites
from cobayes.inference.core.learned import Learned
from cobayes.inference.core.posterior import Posterior
from cobayes.inference.core.result import SAMPLERS
from cobayes.models.core.distributions import tensor
from cobayes.models.core.isolation import isolated
from cobayes.models.core.tracing import Coordinates, find_coordinates, trace_of
from cobayes.models.distributions.classes import Classes, Records
from cobayes.models.families.population_model import PopulationModel

_DRAWS = ((2e6, 128), (6e7, 48), (math.inf, 16))
"""A fit keeps the first of these numbers of draws at which their classes have at most so many chances in all."""
_MOST_SAMPLED = 1000
_WEIGHING_DRAWS = 4
_OBSERVING_SETTINGS = ("link",)
"""Those that the answers need, and that a stand-in for the user's model is therefore given."""


@dataclass(eq=False, repr=False)
class PopulationFit(RecordsFit):
    """Every answer is read from the same strata, so all answers agree."""

    _draws: Draws
    _concentration: Concentration
    _evidence: list[Evidence] | None = None
    """In place of the records, where a file left them out."""
    _own_code: dict[str, Any] | None = field(default=None, kw_only=True)
    """A file's description of a model of the user's, if the shipped one stands in for it."""
    _refusal: str = field(default="", kw_only=True)
    """Why no question can be answered, if none can."""

    _own_fields = ()
    _allows_selection = True
    methods = ("nuts",)

    @classmethod
    def fit(cls, model: PopulationModel, data: Any, driver: Driver) -> Self:
        options = driver.options
        if options.init is not None and not isinstance(options.init, cls):
            raise InputError(f"init must be an earlier fit of {type(model).__name__}.")
        count = options.draws or (nuts.DRAWS if options.method == "nuts" else cls._usual_draws(model, data))
        chains = (options.restarts or nuts.CHAINS) if options.method == "nuts" else 1
        cls._require_room(model, data, min(count * chains, _MOST_SAMPLED))
        model._require_uses(data)
        found = fit_population(model, data, driver, getattr(options.init, "posteriors", []), count)
        posteriors, runs = map(list, zip(*found, strict=True))
        method = options.method if options.method in ("map", "nuts") else posteriors[0].method("svi")
        return cls._of_posteriors(model, data, str(method), options.seed, runs, posteriors, count)

    @classmethod
    def _of_draws(
        cls, model: Any, data: Any, chains: list[Posterior], others: list[Any], method: str, seed: int
    ) -> Self:
        model._require_uses(data)
        runs = [Run(converged=True, external=True) for _ in chains]
        return cls._of_posteriors(model, data, method, seed, runs, chains, cls._usual_draws(model, data))

    @classmethod
    def _of_posteriors(
        cls, model: Any, data: Any, method: str, seed: int, runs: list[Run], posteriors: list[Posterior], count: int
    ) -> Self:
        stored = posteriors[0].stored_draws
        if method in SAMPLERS:
            count = max(1, min(stored, _MOST_SAMPLED // len(posteriors)))
        else:
            count = min(stored or count, 2 * -(-count // (2 * len(posteriors))))
        cls._require_room(model, data, count * len(posteriors))
        with isolated(seed), torch.no_grad():
            model = model.fresh()
            draws = Draws.of(model, data, posteriors, count)
            result = cls(model, data, method, seed, runs, posteriors, draws, Concentration(*torch.ones(2, 1)))
            seen = [each.seen for each in result._samples if each]
            result._concentration = result._concentrations_prior().given(seen, model.outlier_prior)
        return result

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

    @abstractmethod
    def _main_counts(self) -> np.ndarray:
        """Some expected counts, shape (draws, counts)."""

    @cached_property
    def _blank(self) -> Any:
        return self.model._blank(self.data)

    def _learned(self, posterior: Posterior) -> Learned:
        with isolated(0):
            return Learned(self.model, lambda: self.model.model(self._blank), posterior.params)

    def _each_record(self, draws: Draws) -> Iterator[Records]:
        if self._refusal:
            raise InputError(self._refusal)
        return draws.records(self.model, self._blank, [self._learned(each) for each in self.posteriors])

    @cached_property
    def _records(self) -> list[Records]:
        """Each draw's distribution of a record."""
        with isolated(self.seed), torch.no_grad():
            return list(self._each_record(self._draws))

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

    def _all_chains(self) -> Any:
        return self.to_arviz(draws=max(2, self._stored_draws))

    def _refitter(self) -> Driver:
        if self._own_code:
            raise InputError(f"check() refits the model. {_pass_it(self._own_code)}")
        return super()._refitter()

    def _answers_by_chain(self) -> np.ndarray:
        counts = self._main_counts()
        return counts.reshape(-1, len(self.posteriors), counts.shape[1]).swapaxes(0, 1)

    def _expected_answers(self) -> list[np.ndarray]:
        return [self._answers_by_chain()]

    def _findings(self) -> list[Finding]:
        if self._refusal:
            return [Finding("model", False, self._refusal)]
        found = [] if self.method in SAMPLERS else [self._restarts()]
        if self._has_evidence and (records := sum(each.evidence.records for each in self._strata)):
            concentration = self._concentration.beside(records / len(self._sizes))
            text = (
                f"The classes count for {concentration:,.0f} records{' in each segment' * (len(self._sizes) > 1)}, "
                f"beside the real ones' effective number of {records:,.0f}."
            )
            found.append(Finding("concentration", None, text, {"concentration": concentration}))
        return [*found, *self._doubts()]

    def _restarts(self) -> Finding:
        if len(self.posteriors) == 1:
            text = "There was one start, so agreement is unknown. Fit with restarts=4 to see it."
            return Finding("restarts", None, text)
        each = self._answers_by_chain().mean(axis=1)
        spread = float(each.std(axis=0, ddof=1).mean())
        text = (
            f"Their estimates have a standard deviation of {spread:.3g} people, on counts of {each.mean():.3g}. "
            "The fit averages them."
        )
        return Finding("restarts", None, text, {"prediction_spread": spread})

    @property
    def _stored_draws(self) -> int:
        return len(self._draws) // (len(self.posteriors) if self.method in SAMPLERS else 1)

    def _realised(self, tally: Tally, places: np.ndarray) -> np.ndarray:
        """Its counts in these draws. A point estimate has the same in all."""
        if self.method == "map":
            return np.tile(tally.mean, (len(places), 1))
        return tally._replace(draws=tally.draws[places % len(tally.draws)]).sample()

    @abstractmethod
    def _statistics(self, chosen: Any, records: Tensor) -> Variables:
        """What the export compares the records and their replicas by."""

    @abstractmethod
    def _exported_counts(self, chosen: Any, places: np.ndarray) -> Variables:
        """The ``chosen`` counts in these draws."""

    def _witness(self) -> None:
        self._draws.program(self.model, self._made_up, 0)()

    def _kept_sites(self) -> Mapping[str, Coordinates]:
        return find_coordinates(self._witness)

    def _fitted_values(self) -> dict[str, Tensor]:
        return {}

    def _header(self) -> dict[str, Any]:
        if self._refusal:
            raise InputError(self._refusal)
        return super()._header() | ({"model": self._own_code} if self._own_code else {})

    def _pack(self, include_data: bool) -> dict[str, Any]:
        kept = self if include_data else self._shareable
        return RecordsFit._pack(kept, include_data) | {
            "settings": {name: value for name, value in self.model.settings().items() if name in _OBSERVING_SETTINGS},
            "draws": vars(kept._draws),
            "concentration": kept._concentration._asdict(),
            "evidence": [each._asdict() for each in kept._evidence or []],
        }

    @classmethod
    def _own_parts(cls, state: dict[str, Any]) -> dict[str, Any]:
        return {
            "_draws": Draws(**state["draws"]),
            "_concentration": Concentration(**state["concentration"]),
            "_evidence": [Evidence(**each) for each in state["evidence"] or []],
        }

    @classmethod
    def _open(cls, model: Any, state: dict[str, Any]) -> Self:
        """The priors play no part. If the shipped model cannot stand in for the user's, only questions are refused."""
        result, saved = cls._unpack(model, state), state["model"]
        result._own_code = saved if state.get("is_stand_in") else None
        if "fingerprint" in state and (changed := result._differences(state["fingerprint"])):
            if not result._own_code:
                raise InputError(
                    f"This {type(model).__name__} is not the program that was fitted: it differs at "
                    f"{listing(changed)}. Undo the edit, or fit again. The fitted one was:\n{saved['printed']}"
                )
            result._refusal = f"The answers need your own code. {_pass_it(saved)}"
        return result

    def _differences(self, saved: Any) -> list[str]:
        try:
            return changed_sites(saved, self._fingerprint)
        except (KeyError, RuntimeError):  # it reads parameters that the file lacks, or has in other shapes
            return [self.model.observed]


def _pass_it(saved: Mapping[str, Any]) -> str:
    return (
        f"It was fitted with your own {saved['needs']}, which a file does not hold. Build the model again and pass it: "
        f"load(path, model=...). It was:\n{saved['printed']}"
    )
