"""Running a fit's starts side by side, in copies of this process.

A start on small data is thousands of small operations, which threads cannot share. A copy has the model, the data and
the user's own classes as they are, so nothing is sent to it. It only ever saves time: whatever it does not deliver,
for any reason, is left for this process to run, where any error then shows.
"""

import multiprocessing
import os
import pickle
import signal
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import IO, Any, Generic, TypeVar

import torch

T = TypeVar("T")
_PATIENCE = 10
"""A copy is taken to hang once it is this many times as late as the work so far took, in seconds, plus one."""


def usable_cores() -> int:
    """As many as torch may use. Only on Linux is a copy of a process safe to compute in."""
    if sys.platform != "linux" or multiprocessing.current_process().daemon:
        return 1
    return min(torch.get_num_threads(), len(os.sched_getaffinity(0)))


@contextmanager
def one_thread() -> Iterator[None]:
    """So that a start rounds alike wherever it runs."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(before)


class Forks(Generic[T]):
    """Copies that work through the tasks from 1 to ``count`` - 1, from now until they are closed."""

    def __init__(self, task: Callable[[int], T], count: int, copies: int) -> None:
        self._task, self._count, self._began = task, count, time.monotonic()
        self._stack, self._taken = ExitStack(), None
        self._copies: list[tuple[Any, IO[bytes]]] = []
        context = multiprocessing.get_context("fork")
        with suppress(OSError), warnings.catch_warnings():  # the system may allow no more processes
            warnings.simplefilter("ignore")  # copies say nothing; nor does Python, of copying a process with threads
            self._taken = context.Value("q", 0)
            for _ in range(copies):
                results = self._stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
                process = context.Process(target=self._work, args=(results,), daemon=True)
                process.start()
                self._copies.append((process, results))

    def untaken(self) -> Iterator[int]:
        """Takes tasks, one at a time, that no other process has."""
        while self._taken is not None:
            with self._taken.get_lock():
                number = self._taken.value = self._taken.value + 1
            if number >= self._count:
                return
            yield number

    def _work(self, results: IO[bytes]) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        with suppress(BaseException):
            for number in self.untaken():
                pickle.dump((number, self._task(number)), results)
                results.flush()

    def wait(self) -> None:
        """Until the copies have ended."""
        patience = _PATIENCE * (time.monotonic() - self._began + 1)
        for process, _ in self._copies:
            process.join(patience)

    def close(self) -> dict[int, T]:
        """Stop the copies, and return what they finished."""
        found, copies, self._copies = {}, self._copies, []
        with self._stack:
            for process, _ in copies:
                process.kill()
            for process, results in copies:
                process.join()
                results.seek(0)
                with suppress(EOFError, pickle.UnpicklingError):  # the last may be cut short
                    while True:
                        number, found[number] = pickle.load(results)
        return found
