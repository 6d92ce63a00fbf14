"""This process's place in a job that torchrun started."""

import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from cobayes.data import InputError


def place() -> tuple[int, int]:
    """This rank's number, and how many ranks there are: (0, 1) outside a job."""
    if "RANK" not in os.environ or "WORLD_SIZE" not in os.environ:
        return 0, 1
    rank, count = os.environ["RANK"], os.environ["WORLD_SIZE"]
    if not (rank.isdecimal() and count.isdecimal() and int(rank) < int(count)):
        raise InputError(f"RANK={rank} and WORLD_SIZE={count} name no rank of a job. Unset them, or use torchrun.")
    return int(rank), int(count)


def own_device(device: str) -> str:
    """The ranks on one machine each take a GPU of their own."""
    return f"cuda:{os.environ.get('LOCAL_RANK', 0)}" if device == "cuda" else device


@contextmanager
def ending_cleanly() -> Iterator[None]:
    """When one rank fails, torchrun terminates the others. They then still clear away their unfinished results."""
    earlier = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, earlier)
