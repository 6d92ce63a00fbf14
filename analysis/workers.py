"""Running many independent trials on all cores."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import as_completed
from typing import Any

from cobayes.inference.core.processes import workers


def as_finished(
    function: Callable[..., Any], trials: Sequence[Sequence[Any]], jobs: int | None = None
) -> Iterator[tuple[int, Any]]:
    """Call a module-level function with each trial's arguments, and yield (position, result) as each ends."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if trials:
        with workers(min(jobs or cores, len(trials)), "spawn") as pool:
            numbers = {pool.submit(function, *trial): number for number, trial in enumerate(trials)}
            yield from ((numbers[each], each.result()) for each in as_completed(numbers))


def run_all(function: Callable[..., Any], trials: Sequence[Sequence[Any]]) -> list[Any]:
    """The results of `as_finished`, in the trials' order."""
    results = dict(as_finished(function, trials))
    return [results[number] for number in range(len(trials))]
