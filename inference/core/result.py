"""What every fit has."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from cobayes.inference.core import storage
from cobayes.inference.core.diagnosis import Diagnosis, Finding
from cobayes.inference.core.options import Run
from cobayes.inference.core.specs import describe_model


@dataclass(eq=False, repr=False)
class Fit:
    """A fitted model. It owns its parameters and a private copy of the model.

    Attributes
    ----------
    model, data
        What was fitted, and to what.
    method : {"vb", "svi", "map"}
        What ran: closed-form variational Bayes, gradient SVI (for at least one site), or MAP.
    seed : int
    """

    model: Any
    data: Any
    method: str
    seed: int

    kind: ClassVar[str]

    @property
    def runs(self) -> list[Run]:
        """How each restart went, best first."""
        raise NotImplementedError

    @property
    def history(self) -> np.ndarray:
        """The best restart's objective after each sweep, epoch or round of steps: the ELBO, unless the fit is MAP."""
        return np.array(self.runs[0].history)

    @property
    def converged(self) -> bool:
        """Whether the best restart stopped by its own rule, and nothing was interrupted."""
        return self.runs[0].converged and not any(run.interrupted for run in self.runs)

    def diagnose(self) -> Diagnosis:
        """Whether this fit can be trusted, in plain words, and what to do if not."""
        return Diagnosis([self._convergence(), *self._findings()])

    def _convergence(self) -> Finding:
        done, total = sum(run.converged for run in self.runs), len(self.runs)
        if self.converged:
            starts = f" ({done} of {total} restarts did)" if total > 1 else ""
            return Finding("convergence", True, f"The fit converged{starts}.", {"converged": True})
        why = "was interrupted" if any(run.interrupted for run in self.runs) else "ran out of steps before it converged"
        advice = "Continue it with fit(model, data, init=result), or raise max_steps."
        return Finding("convergence", False, f"The fit {why}. {advice}", {"converged": False})

    def _findings(self) -> list[Finding]:
        raise NotImplementedError

    def save(self, path: str | Path, *, include_data: bool = False) -> None:
        """Write one netCDF file, which `load` opens. An earlier file is replaced only once the new one is whole.

        Individual records are left out unless ``include_data`` is true. A block model keeps the entries that it has.
        """
        header = {"kind": self.kind, "model": describe_model(self.model), "method": self.method, "seed": self.seed}
        storage.write(path, header | self._pack(include_data))

    def _pack(self, include_data: bool) -> dict[str, Any]:
        raise NotImplementedError

    @classmethod
    def _unpack(cls, model: Any, state: dict[str, Any]) -> Self:
        raise NotImplementedError

    def __repr__(self) -> str:
        state = "converged" if self.converged else "not converged"
        return f"<{type(self.model).__name__} fitted by {self.method}, {state}, to {self.data!r}>"
