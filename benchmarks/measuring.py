"""Time and peak memory. Each measurement gets a process of its own, and every process the same threads."""

import multiprocessing
import os
import re
import resource
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import pandas as pd

THREADS = 2
_THREAD_SETTINGS = ["OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS"]


def timed(function: Callable[..., Any], *args: Any, **kwargs: Any) -> tuple[Any, float]:
    """What a call returns, and its seconds."""
    began = time.perf_counter()
    return function(*args, **kwargs), time.perf_counter() - began


def peak_gigabytes() -> float:
    """The most resident memory that this process has had, the interpreter and the data included."""
    if sys.platform == "linux":  # where ru_maxrss starts at the parent's
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e9
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


def _with_peak(trials: Callable[..., list[dict[str, float]]], *args: Any) -> pd.Series:
    runs = pd.DataFrame(trials(*args))
    return pd.concat([runs.median(), pd.Series({"runs": len(runs), "peak GB": peak_gigabytes()})])


def medians(trials: Callable[..., list[dict[str, float]]], *args: Any) -> pd.Series:
    """Run ``trials`` in a new process: the median of each figure over its runs, and the process's peak memory."""
    os.environ.update(dict.fromkeys(_THREAD_SETTINGS, str(THREADS)))
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(_with_peak, trials, *args).result()
