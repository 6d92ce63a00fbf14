"""What the fits of the copula and the crosstabs share: each draw's parameters, from which all answers follow."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from cobayes.data import InputError
from cobayes.data.core.errors import listing
from cobayes.inference.aggregates.counts import Tally
from cobayes.inference.aggregates.draws import Draws
from cobayes.inference.aggregates.fitting import by_mean_field, fit_population
from cobayes.inference.aggregates.results.records import RecordsFit
from cobayes.inference.core import nuts
from cobayes.inference.core.diagnosis import Finding
from cobayes.inference.core.driver import Driver, Run
from cobayes.inference.core.export import Variables
from cobayes.inference.core.fingerprint import changed_sites
from cobayes.inference.core.learned import Learned
from cobayes.inference.core.posterior import Posterior
from cobayes.inference.result import SAMPLERS
from cobayes.models.core.isolation import isolated
from cobayes.models.core.tracing import Coordinates, find_coordinates
from cobayes.models.core.view import view
from cobayes.models.families.record_model import RecordModel

_MOST_SAMPLED = 1000
_OBSERVING_SETTINGS = ("link", "given")
"""Those that the answers need, and that a stand-in for the user's model is therefore given."""


@dataclass(eq=False, repr=False)
class DrawnFit(RecordsFit):
    """It answers through the observing half of its program alone, so a saved one needs no prior."""

    _draws: Draws
    _own_code: dict[str, Any] | None = field(default=None, kw_only=True)
    """A file's description of a model of the user's, if the shipped one stands in for it."""
    _refusal: str = field(default="", kw_only=True)
    """Why no question can be answered, if none can."""

    _own_fields = ()
    _allows_selection = True
    _by_svi = staticmethod(by_mean_field)
    methods = ("nuts",)

    @classmethod
    def fit(cls, model: RecordModel, data: Any, driver: Driver) -> Self:
        options = driver.options
        if options.init is not None and not isinstance(options.init, cls):
            raise InputError(f"init must be an earlier fit of {type(model).__name__}.")
        count = options.draws or (nuts.DRAWS if options.method == "nuts" else cls._usual_draws(model, data))
        chains = (options.restarts or nuts.CHAINS) if options.method == "nuts" else 1
        cls._require_room(model, data, min(count * chains, _MOST_SAMPLED))
        model._require_uses(data)
        found = fit_population(model, data, driver, getattr(options.init, "posteriors", []), count, cls._by_svi)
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
            result = cls(model, data, method, seed, runs, posteriors, Draws.of(model, data, posteriors, count))
            result._learn_from_records()
        return result

    @classmethod
    @abstractmethod
    def _require_room(cls, model: Any, data: Any, draws: int) -> None:
        """Refuse so many draws if they would not fit in memory."""

    @classmethod
    @abstractmethod
    def _usual_draws(cls, model: Any, data: Any) -> int:
        """How many a fit keeps by default."""

    @abstractmethod
    def _learn_from_records(self) -> None:
        """Whatever the records tell once the program's sites are fitted."""

    @abstractmethod
    def _main_counts(self) -> np.ndarray:
        """Some expected counts, shape (draws, counts)."""

    @abstractmethod
    def _own_findings(self) -> list[Finding]:
        """The family's own part of `diagnose`."""

    @abstractmethod
    def _own_state(self) -> dict[str, Any]:
        """What a file holds besides the draws."""

    @abstractmethod
    def _observed(self, at: int) -> dict[str, Any]:
        """In one draw, the distribution of the ``records``, and of any ``margins``."""

    def _observations(self) -> dict[str, Tensor]:
        """What those are the distributions of."""
        return {"records": view(self.data).records} if len(self.data.records) else {}

    def _shown(self, site: str, chosen: Any, value: Tensor) -> Variables:
        """An observation or its replica, as the export has it."""
        return self._statistics(chosen, value)

    @abstractmethod
    def _statistics(self, chosen: Any, records: Tensor) -> Variables:
        """What the export compares the records and their replicas by."""

    @abstractmethod
    def _exported_counts(self, chosen: Any, places: np.ndarray) -> Variables:
        """The ``chosen`` counts in these draws."""

    @cached_property
    def _blank(self) -> Any:
        return self.model._blank(self.data)

    def _learned(self, posterior: Posterior) -> Learned:
        with isolated(0):
            return Learned(self.model, lambda: self.model.model(self._blank), posterior.params)

    def _each_record(self, draws: Draws) -> Iterator[Any]:
        if self._refusal:
            raise InputError(self._refusal)
        return draws.records(self.model, self._blank, self._each_learned)

    @cached_property
    def _each_learned(self) -> list[Learned]:
        return [self._learned(each) for each in self.posteriors]

    @cached_property
    def _records(self) -> list[Any]:
        """Each draw's distribution of a record."""
        with isolated(self.seed), torch.no_grad():
            return list(self._each_record(self._draws))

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
        restarts = [] if self.method in SAMPLERS else [self._restarts()]
        return [*restarts, *self._own_findings(), *self._doubts()]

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

    def _scalars(self, places: np.ndarray) -> Variables:
        """The single numbers in these draws. Loadings can rotate, and are left out."""
        return {name: ([], stack[places].double()) for name, stack in self._draws.sites.items() if stack.dim() == 1}

    def _trace_all(self) -> None:
        self._draws.program(self.model, self._made_up, 0)()

    def _kept_sites(self) -> Mapping[str, Coordinates]:
        return find_coordinates(self._trace_all)

    def _fitted_values(self) -> dict[str, Tensor]:
        return {}

    def _header(self) -> dict[str, Any]:
        if self._refusal:
            raise InputError(self._refusal)
        return super()._header() | ({"model": self._own_code} if self._own_code else {})

    def _pack(self, include_data: bool) -> dict[str, Any]:
        kept = self if include_data else self._shareable
        settings = {name: value for name, value in self.model.settings().items() if name in _OBSERVING_SETTINGS}
        own = {"settings": settings, "draws": vars(kept._draws)} | kept._own_state()
        return RecordsFit._pack(kept, include_data) | own

    @classmethod
    def _own_parts(cls, state: dict[str, Any]) -> dict[str, Any]:
        return {"_draws": Draws(**state["draws"])}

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
