"""What `fit` hands to each fitting routine, and how a routine reports back."""

import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np


class ConvergenceWarning(UserWarning):
    """A fit stopped before it had converged."""


class DivergenceError(RuntimeError):
    """A fit's objective stopped being a number."""

    def __init__(self) -> None:
        super().__init__(
            "The fit diverged: its objective is no longer finite. Check that the priors and the likelihood allow the "
            "observed values, or pass an optimiser with a smaller learning rate."
        )


class Progress:
    """One bar on standard error for a whole fit, in a terminal or a notebook."""

    def __init__(self, shown: bool) -> None:
        self._bar: Any = None
        if shown:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # without ipywidgets tqdm falls back to text, and says so
                from tqdm.auto import tqdm
            self._bar = tqdm(desc="fitting", unit=" steps", leave=False, mininterval=0.25)

    def stage(self, text: str) -> None:
        """Name what is running."""
        if self._bar is not None:
            self._bar.set_description_str(text, refresh=False)

    def advance(self, objective: float, steps: int = 1) -> None:
        """Count finished steps."""
        if self._bar is not None:
            self._bar.set_postfix_str(f"objective {objective:,.1f}", refresh=False)
            self._bar.update(steps)

    def close(self) -> None:
        """Take the bar away."""
        if self._bar is not None:
            self._bar.close()


@dataclass
class Options:
    """The arguments of `fit`; None leaves the choice to the routine."""

    method: str | None = None
    seed: int = 0
    restarts: int | None = None
    max_steps: int | None = None
    tolerance: float | None = None
    batch_size: int | None = None
    guide: Any = None
    optim: Any = None
    init: Any = None
    device: str = "cpu"
    progress: Progress = field(default_factory=lambda: Progress(False))

    def seed_of(self, restart: int) -> int:
        """A restart's own seed, so that it does not depend on how many others run."""
        return int(np.random.SeedSequence([self.seed, restart]).generate_state(1)[0])


@dataclass
class Run:
    """How one start went: its objective after each step or round, and why it stopped."""

    history: list[float] = field(default_factory=list)
    converged: bool = False
    interrupted: bool = False
