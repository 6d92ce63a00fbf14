"""The one driver of every fit: its options, restarts, stopping, Ctrl-C, progress and warnings."""

import math
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import torch

from cobayes.data import InputError
from cobayes.inference.core import processes
from cobayes.inference.core.processes import Helpers, one_thread, usable_cores
from cobayes.inference.core.progress import Progress
from cobayes.models.core.isolation import isolated

T = TypeVar("T")
_FEW_STARTS = 4
_PATIENCE = 10
"""A worker is taken to hang once it is this many times as late as the work so far took, in seconds, plus one."""
_WORTH_NEW_PROCESSES = 20
"""The seconds that the starts after the first must be expected to take."""


class ConvergenceWarning(UserWarning):
    """A fit stopped before it had converged."""


class DivergenceError(RuntimeError):
    """A fit's objective stopped being a number."""

    def __init__(self) -> None:
        super().__init__(
            "The fit diverged: its objective is no longer finite. Check that the priors and the likelihood allow the "
            "observed values, or pass an optimiser with a smaller learning rate."
        )


@dataclass(frozen=True)
class Options:
    """The arguments of `fit`; None leaves the choice to the model's family."""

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
    draws: int | None = None

    def refuse(self, name: str, reason: str) -> None:
        """Raise if an option was given that cannot be honoured."""
        if getattr(self, name) is not None:
            raise InputError(f"{reason}. Leave out {name}=.")


@dataclass
class Run:
    """How one start went: its objective after each round, and why it stopped. An ``external`` one is the user's.

    A sampler's chain has ``stats`` for each draw that it keeps.
    """

    history: list[float] = field(default_factory=list)
    converged: bool = False
    interrupted: bool = False
    external: bool = False
    stats: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def objective(self) -> float:
        """Its last value."""
        return self.history[-1] if self.history else -math.inf


class Driver:
    """Runs the starts and the steps that a family of models defines.

    Attributes
    ----------
    interrupted : bool
        Whether Ctrl-C was pressed. No step is taken after that, and what is whole is returned.
    returns_partial : bool
        False lets Ctrl-C through.
    """

    def __init__(self, options: Options, progress: bool = False) -> None:
        self.options, self.interrupted, self.returns_partial = options, False, True
        self._shows_progress, self.progress = progress, Progress()
        self._warnings: list[Warning] = []

    def run(self, routine: Callable[["Driver"], T]) -> T:
        """A whole fit, with one progress bar on standard error. Its warnings point at the caller's caller."""
        with isolated(self.options.seed), ExitStack() as stack:
            if self._shows_progress:
                stack.enter_context(self.progress.show())
            try:
                result: Any = routine(self)
            except torch.linalg.LinAlgError as error:
                raise DivergenceError from error
        result.runs[0].interrupted |= self.interrupted
        if not result.converged:
            self.warn(ConvergenceWarning(result._convergence().message))
        for warning in self._warnings:
            warnings.warn(warning, stacklevel=3)
        return result

    def warn(self, warning: Warning) -> None:
        """Give a warning once the fit has ended."""
        self._warnings.append(warning)

    def isolated(self, start: int = 0) -> AbstractContextManager[None]:
        """On the device, with a start's own seed, which does not depend on how many others run."""
        return isolated(
            int(np.random.SeedSequence([self.options.seed, start]).generate_state(1)[0]), self.options.device
        )

    @contextmanager
    def interruptible(self, has_result: Callable[[], Any] = lambda: True) -> Iterator[None]:
        """Ctrl-C leaves this block, if there is something to return by then."""
        try:
            yield
        except KeyboardInterrupt:
            if not (self.returns_partial and has_result()):
                raise
            self.interrupted = True

    def restarts(
        self,
        start: Callable[[int], T],
        default: int,
        score: Callable[[T], float],
        abreast: int = 1,
        settled: Callable[[], Any] = lambda: None,
        agree: Callable[[list[T]], bool] | None = None,
    ) -> list[T]:
        """What each start returns, with the highest score first.

        Up to ``abreast`` run at once. Only the first may change what the others rest on, and so what ``settled`` gives.
        Unless a number was asked for, there are no more starts if the first few ``agree``.
        """
        count, began = self.options.restarts or default, time.monotonic()
        few = min(count, _FEW_STARTS) if agree and not self.options.restarts else count
        spare, found = min(count, abreast, usable_cores()) - 1, dict[int, T]()

        def run(number: int) -> T:
            self.progress.begin(number, few if number < few else count)
            with self.isolated(number):
                return start(number)

        def run_apart(number: int) -> T:
            self.progress, self.returns_partial = Progress(), False
            return run(number)

        def run_here(numbers: Iterable[int]) -> None:
            for number in numbers:
                if number not in found and not self.interrupted:
                    found[number] = run(number)

        def hire(count: int) -> Helpers[T]:
            hired = Helpers(run_apart, count)
            hired.offer(range(1, few))
            return stack.enter_context(closing(hired))

        def finish(numbers: range) -> None:
            found.update(helpers.delivered(0 if self.interrupted else _PATIENCE * (time.monotonic() - began + 1)))
            run_here(numbers)

        def may_stop() -> bool:
            return few == count or (agree is not None and agree(list(found.values())))

        with self.interruptible(lambda: found), ExitStack() as stack:
            stack.enter_context(one_thread() if spare else nullcontext())
            helpers, before = hire(spare if processes.CAN_FORK else 0), settled()
            run_here([0])
            is_slow = (time.monotonic() - began) * (count - 1) > _WORTH_NEW_PROCESSES
            if (settled() is not before) if processes.CAN_FORK else is_slow:
                helpers.close()
                helpers = hire(spare)
            stack.push(lambda *_: found.update(helpers.delivered()))  # after Ctrl-C too
            run_here(helpers.untaken())
            found |= helpers.delivered()
            if may_stop():
                finish(range(few))
            if not may_stop():
                helpers.offer(range(few, count))
                run_here(helpers.untaken())
                finish(range(count))
        return sorted((found[number] for number in sorted(found)), key=score, reverse=True)

    def ascend(
        self, step: Callable[[], float], has_converged: Callable[[Run], bool], max_steps: int, round_size: int = 1
    ) -> Run:
        """Take rounds of steps, each of which returns its objective, until they converge or run out."""
        run, left = Run(), self.options.max_steps or max_steps
        with self.interruptible():
            while left > 0 and not run.converged and not self.interrupted:
                count = min(round_size, left)
                run.history.append(sum(step() for _ in range(count)) / count)
                if not math.isfinite(run.objective):
                    raise DivergenceError
                self.progress.step(count, run.objective)
                run.converged, left = has_converged(run), left - count
        run.interrupted = self.interrupted
        return run
