"""Running many independent trials on all cores."""

import multiprocessing
import os
import signal
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any


def _prepare() -> None:
    import torch

    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent handles Ctrl-C, and ends the workers
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")


def _call(job: tuple[Callable[..., Any], int, Sequence[Any]]) -> tuple[int, Any]:
    function, number, arguments = job
    return number, function(*arguments)


def as_finished(
    function: Callable[..., Any], trials: Sequence[Sequence[Any]], jobs: int | None = None
) -> Iterator[tuple[int, Any]]:
    """Call a module-level function with each trial's arguments, and yield (position, result) as each ends."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if trials:
        with multiprocessing.get_context("spawn").Pool(min(jobs or cores, len(trials)), _prepare) as pool:
            yield from pool.imap_unordered(_call, [(function, number, trial) for number, trial in enumerate(trials)])


def run_all(function: Callable[..., Any], trials: Sequence[Sequence[Any]]) -> list[Any]:
    """The results of `as_finished`, in the trials' order."""
    results = dict(as_finished(function, trials))
    return [results[number] for number in range(len(trials))]
