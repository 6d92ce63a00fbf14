"""Running Pyro code without touching the user's param store, random streams or defaults."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import pyro
import torch
from torch.distributions import Distribution

_LOCK = threading.RLock()
"""Pyro's handlers and param store, and torch's default dtype and random stream, belong to the whole process."""


def current_device() -> torch.device:
    """Where new tensors are made. Before torch 2.8, ``get_default_device`` does not see ``with torch.device(...)``."""
    return torch.empty(()).device


@contextmanager
def isolated(seed: int, device: str | torch.device = "cpu") -> Iterator[None]:
    """One thread at a time, with a private param store and random stream, float64 as the default and no checks.

    Arguments are checked once, on the data and the priors; at every step that would cost more than the step.
    """
    target = torch.device(device)
    with _LOCK, ExitStack() as stack:
        stack.callback(Distribution.set_default_validate_args, Distribution._validate_args)
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        stack.enter_context(torch.random.fork_rng(devices=[target] if target.type == "cuda" else []))
        stack.enter_context(pyro.get_param_store().scope())
        stack.enter_context(pyro.validation_enabled(False))
        stack.enter_context(pyro.poutine.block())
        stack.enter_context(torch.enable_grad())
        if target != current_device():
            stack.enter_context(target)
        torch.set_default_dtype(torch.float64)
        torch.default_generator.manual_seed(seed)
        if target.type == "cuda":
            with torch.cuda.device(target):
                torch.cuda.manual_seed(seed)
        yield


def generator() -> np.random.Generator:
    """NumPy's, seeded from torch's random stream."""
    return np.random.default_rng(int(torch.randint(2**62, ())))


def users_params() -> dict[str, Any]:
    """The param store as the user has left it, never that of another thread's fit."""
    with _LOCK:
        return pyro.get_param_store().get_state()
