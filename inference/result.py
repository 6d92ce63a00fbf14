"""What every fit has: how it went, its intervals, its export to ArviZ, and saving."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Concatenate, ParamSpec, Self, TypeVar

import numpy as np
import pyro
import torch
from torch import Tensor

from cobayes.data import InputError
from cobayes.data.core.errors import listing, require_choice, require_count, require_memory, tails
from cobayes.data.core.frames import as_frame
from cobayes.data.core.pages import Part
from cobayes.inference.core import export, nuts
from cobayes.inference.core.diagnosis import Diagnosis, Finding
from cobayes.inference.core.driver import Driver, Run
from cobayes.inference.core.export import Groups
from cobayes.inference.core.fingerprint import Fingerprint, changed_sites, fingerprint
from cobayes.inference.core.learned import Learned
from cobayes.inference.core.posterior import Posterior
from cobayes.inference.report.pages import in_notebook, write_report
from cobayes.inference.saving import storage
from cobayes.inference.saving.specs import describe_model
from cobayes.models.core.isolation import isolated
from cobayes.models.core.tracing import Coordinates

Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")
Chain = TypeVar("Chain")
SAMPLERS = ("nuts", "mcmc", "hmc")
"""The last is found only in files of format 2."""


def question(method: Callable[Concatenate[Any, Arguments], Answer]) -> Callable[Concatenate[Any, Arguments], Answer]:
    """Makes a fit's method safe from any thread, gives it the same answer each time, and any table as a DataFrame."""

    @functools.wraps(method)
    def ask(fit: Any, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Answer:
        with isolated(fit.seed), torch.no_grad():
            tables: Any = {name: as_frame(value) for name, value in kwargs.items()}
            return method(fit, *map(as_frame, args), **tables)

    return ask


@dataclass(eq=False, repr=False)
class Fit(ABC):
    """A fitted model. It owns its parameters and a private copy of the model.

    Attributes
    ----------
    model, data
        What was fitted, and to what.
    method : {"vb", "svi", "map", "nuts", "mcmc"}
        What ran: closed-form variational Bayes, gradient SVI (for at least one site), a point estimate, Pyro's
        NUTS, or a sampler of your own.
    seed : int
    """

    model: Any
    data: Any
    method: str
    seed: int

    kind: ClassVar[str]
    methods: ClassVar[tuple[str, ...]]
    """What can fit this family, besides SVI and MAP."""

    @classmethod
    @abstractmethod
    def fit(cls, model: Any, data: Any, driver: Driver) -> Self:
        """How this family is fitted. Call `cobayes.inference.fit`, which checks the arguments."""

    @classmethod
    @abstractmethod
    def _program_of(cls, model: Any, data: Any) -> Callable[[], Any]:
        """The program whose latent sites a user's own inference must cover."""

    @classmethod
    @abstractmethod
    def _of_draws(
        cls, model: Any, data: Any, chains: list[Posterior], others: list[Any], method: str, seed: int
    ) -> Self:
        """The fit with these posteriors. ``others`` has each chain's draws of any further sites."""

    @property
    @abstractmethod
    def runs(self) -> list[Run]:
        """How each restart went, best first."""

    @property
    @abstractmethod
    def _posteriors(self) -> list[Posterior]:
        """Every posterior that the fit holds, best first."""

    @abstractmethod
    def _trace_all(self) -> None:
        """A program that shows, in its sites, all that the answers rest on. It needs nothing that a file leaves out."""

    @abstractmethod
    def _kept_sites(self) -> Mapping[str, Coordinates]:
        """The sites that a posterior of this model holds."""

    @abstractmethod
    def _findings(self) -> list[Finding]:
        """The family's own part of `diagnose`."""

    @abstractmethod
    def _pack(self, include_data: bool) -> dict[str, Any]:
        """The family's own part of a file."""

    @classmethod
    @abstractmethod
    def _unpack(cls, model: Any, state: dict[str, Any]) -> Self:
        """The inverse of `_pack`."""

    @abstractmethod
    def to_arviz(self, *, draws: int = 500) -> Any:
        """Export to ArviZ."""

    @property
    def history(self) -> np.ndarray:
        """The best restart's objective after each round: the ELBO or, for MAP and a sampler, the log density."""
        return np.array(self.runs[0].history)

    @property
    def converged(self) -> bool:
        """Whether the best restart stopped by its own rule, and nothing was interrupted."""
        return self.runs[0].converged and not any(run.interrupted for run in self.runs)

    @question
    def param(self, name: str) -> Tensor:
        """The trained value of one of the program's ``pyro.param``s, or of a module's, as ``"module$$$weight"``."""
        require_choice("name", name, self._posteriors[0].params)
        with self._learned(self._posteriors[0]).active():
            return pyro.get_param_store()[name].detach().clone()

    def _learned(self, posterior: Posterior) -> Learned:
        with isolated(0):
            return Learned(self.model, self._trace_all, posterior.params)

    def _ends(self, level: float) -> tuple[float, float] | None:
        """The probabilities at the ends of an interval, or None for a fit that has no spread."""
        ends = tails(level)
        return None if self.method == "map" else ends

    @staticmethod
    def _interval(mean: Any, ends: Any = None) -> tuple[np.ndarray, np.ndarray]:
        """An interval, stretched to hold the mean, which one of whole counts can miss. Without ``ends`` it is empty."""
        low, high = (np.nan, np.nan) if ends is None else np.asarray(ends)
        return np.minimum(low, np.asarray(mean)), np.maximum(high, np.asarray(mean))

    def _to_arviz(
        self,
        draws: int,
        size: float,
        chains: Sequence[Chain],
        groups: Callable[[Chain, int], Groups],
        coords: Any,
        attrs: Any,
    ) -> Any:
        """``groups(chain, draws)`` gives a chain's variables, about ``size`` numbers a draw, and may add coords."""
        require_count("draws", draws, 2)
        draws = min(draws, self._stored_draws or draws)  # a repeated draw would spoil R-hat and Pareto k
        require_memory(
            32.0 * draws * size * len(chains), f"An export of {draws:,} draws", "Lower draws, or select less"
        )
        found = [groups(chain, draws) for chain in chains]
        for each, run in zip(found, self.runs, strict=False):
            each["sample_stats"] = {
                name: ([], value[np.arange(draws) * len(value) // draws]) for name, value in run.stats.items()
            }
        return export.to_arviz(found, coords, attrs)

    @question
    def diagnose(self) -> Diagnosis:
        """Whether this fit can be trusted, in plain words, and what to do if not."""
        return Diagnosis([self._convergence(), *self._findings()])

    def _convergence(self) -> Finding:
        done, total = sum(run.converged for run in self.runs), len(self.runs)
        if self.runs[0].external and self.method != "mcmc":
            text = "The guide was trained by your own loop, so only its losses can tell whether it converged."
            return Finding("convergence", None, text, {"converged": None})
        if self.method in SAMPLERS and not any(run.interrupted for run in self.runs):
            return self._mixing()
        if self.converged:
            starts = f" ({done} of {total} restarts did)" if total > 1 else ""
            return Finding("convergence", True, f"The fit converged{starts}.", {"converged": True})
        why = "was interrupted" if any(run.interrupted for run in self.runs) else "ran out of steps before it converged"
        advice = "Continue it with fit(model, data, init=result), or raise max_steps."
        return Finding("convergence", False, f"The fit {why}. {advice}", {"converged": False})

    def _all_chains(self) -> Any:
        """An export whose posterior means the same in every chain."""
        return self.to_arviz()

    def _mixing(self) -> Finding:
        return self._judged

    @functools.cached_property
    def _judged(self) -> Finding:
        with isolated(self.seed), torch.no_grad():
            return nuts.judged(*export.mixing(self._all_chains(), *self._expected_answers()), self.runs)

    def _expected_answers(self) -> list[np.ndarray]:
        """Some answers by chain and draw, without the chance that the export adds and that would hide slow mixing."""
        return []

    @property
    def _stored_draws(self) -> int:
        """How many different draws a chain has, or 0 if an export may have any number."""
        return self._posteriors[0].stored_draws if self.method in SAMPLERS else 0

    def _sealed(self) -> Self:
        """With its fingerprint taken now, if it runs code of the user's, which may be edited before it is saved."""
        if describe_model(self.model)["needs"]:
            self._fingerprint  # noqa: B018
        return self

    @functools.cached_property
    def _fingerprint(self) -> Fingerprint:
        with isolated(0), torch.no_grad(), self._learned(self._posteriors[0]).active():
            return fingerprint(self._trace_all, self._fitted_values())

    def _fitted_values(self) -> dict[str, Tensor]:
        return self._posteriors[0].means()

    @question
    def save(self, path: str | Path, *, include_data: bool = False) -> None:
        """Write one netCDF file, which `load` opens. An earlier file is replaced only once the new one is whole.

        Individual records are left out unless ``include_data`` is true. A block model keeps the entries that it has.
        """
        storage.write(path, self._header() | self._pack(include_data))

    def _header(self) -> dict[str, Any]:
        model, fingerprint = describe_model(self.model), self._fingerprint
        return {"kind": self.kind, "model": model, "method": self.method, "seed": self.seed, "fingerprint": fingerprint}

    @classmethod
    def _open(cls, model: Any, state: dict[str, Any]) -> Self:
        """The fit that a file holds, if this model is the one that was fitted."""
        result = cls._unpack(model, state)
        sites = result._kept_sites()
        if set(sites) != set(result._posteriors[0]):
            raise InputError(
                f"The fit has the sites {sorted(result._posteriors[0])}, but this model has {sorted(sites)}."
            )
        for posterior in result._posteriors:
            posterior.bind(sites)
        if "fingerprint" in state and (changed := changed_sites(state["fingerprint"], result._fingerprint)):
            raise InputError(
                f"This {type(model).__name__} is not the program that was fitted: it differs at {listing(changed)}. "
                f"Undo the edit, or fit again. The fitted one was:\n{state['model']['printed']}"
            )
        return result

    def _read(self) -> list[Part]:
        return self.data._overview()

    def _caveat(self) -> str:
        """Why it says little that no check failed, if it does."""
        if self.runs[0].external and self.method != "mcmc":
            return "Nothing checked that your own loop converged, or that another start would agree with it."
        return "A point estimate cannot tell findings from noise." * (self.method == "map")

    def report(self, path: str | Path, *, level: float = 0.9) -> None:
        """Write one self-contained HTML file: what was read, the findings, the figures, the diagnosis and the model.

        It holds no record and no entry. It names the items, the levels, and some typical members of each cluster.
        """
        write_report(self, path, level)

    def _repr_html_(self) -> str:
        return in_notebook(self)

    def __repr__(self) -> str:
        state = "in your own run" if self.runs[0].external else "converged" if self.converged else "not converged"
        return f"<{type(self.model).__name__} fitted by {self.method}, {state}, to {self.data!r}>"
