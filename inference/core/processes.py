"""Worker processes that end with this one, and running a fit's starts in them."""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, Generic, TypeVar

import torch
from threadpoolctl import threadpool_limits

T = TypeVar("T")
CAN_FORK = sys.platform == "linux"
"""Only there is a copy of a process safe to compute in. Elsewhere a worker is new, and takes seconds to start."""
_task: list[Callable[[int], Any]] = []
"""In a worker, what it runs."""


def usable_cores() -> int:
    """As many as torch may use."""
    if multiprocessing.current_process().daemon:
        return 1
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(torch.get_num_threads(), cores)


@contextmanager
def one_thread() -> Iterator[None]:
    """So that a start rounds alike wherever it runs, and leaves the other cores to the other starts."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1, "blas"):
            yield
    finally:
        torch.set_num_threads(before)


def _prepare(lifeline: Any, other_end: Any, *task: Callable[[int], Any]) -> None:
    def end_with_parent() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv()
        os._exit(0)

    other_end.close()
    threading.Thread(target=end_with_parent, daemon=True).start()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    _task[:] = task


@contextmanager
def workers(count: int, method: str, *task: Callable[[int], Any]) -> Iterator[futures.Executor]:
    """Processes of one thread each. They end at once when this block does, or when this process is killed.

    ``method`` is multiprocessing's, or ``"loky"``, which is sent a user's own classes and does not run their script.
    """
    lifeline, own_end = multiprocessing.Pipe(duplex=False)
    options: dict[str, Any] = {"initializer": _prepare, "initargs": (lifeline, own_end, *task)}
    if method == "loky":
        import loky

        pool = loky.ProcessPoolExecutor(count, **options)
    else:
        pool = futures.ProcessPoolExecutor(count, multiprocessing.get_context(method), **options)
    with pool, lifeline, own_end:
        yield pool


def _run_task(number: int) -> bytes:
    return pickle.dumps(_task[0](number))  # as they are, tensors would go through memory that ends with the worker


class Helpers(Generic[T]):
    """Workers that take the numbers on offer, in order, from now until they are closed.

    They only ever save time: whatever they do not deliver, for any reason, is left for this process to run, where any
    error then shows.
    """

    def __init__(self, task: Callable[[int], T], count: int) -> None:
        self._stack, self._offered = ExitStack(), dict[int, futures.Future[bytes]]()
        # A thread waits on each worker, since a number that a thread has not taken can still be taken back.
        self._threads = self._stack.enter_context(futures.ThreadPoolExecutor(max(1, count)))
        self._pool: futures.Executor | None = None
        self._found: dict[int, T] = {}
        with suppress(Exception), warnings.catch_warnings(action="ignore"):  # Python warns of forking with threads
            if count:
                pool = self._stack.enter_context(workers(count, "fork" if CAN_FORK else "loky", task))
                pool.submit(int)  # which starts them from this thread
                self._pool = pool

    def offer(self, numbers: Iterable[int]) -> None:
        """Add to them."""
        if pool := self._pool:
            for number in numbers:
                self._offered[number] = self._threads.submit(lambda n: pool.submit(_run_task, n).result(), number)

    def untaken(self) -> Iterator[int]:
        """Takes back, one at a time, the numbers that no worker has."""
        return (number for number, future in self._offered.items() if not future.done() and future.cancel())

    def delivered(self, seconds: float = 0.0) -> dict[int, T]:
        """What is finished, after waiting at most so long for the rest."""
        futures.wait([each for each in self._offered.values() if not each.cancelled()], seconds)
        for number, each in self._offered.items():
            if number not in self._found and each.done() and not each.cancelled() and not each.exception():
                self._found[number] = pickle.loads(each.result())
        return self._found

    def close(self) -> None:
        """Stop the workers."""
        self._threads.shutdown(wait=False, cancel_futures=True)
        self._stack.close()
