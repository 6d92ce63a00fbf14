"""Running Pyro code without touching the user's param store, random streams or defaults."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import pyro
import torch
from torch.distributions import Distribution


@contextmanager
def isolated(seed: int, device: str | torch.device = "cpu") -> Iterator[None]:
    """A private param store and random stream, with float64 as the default and argument checks off.

    The checks are made once, on the data and the priors; repeated at every step they would cost more than the step.
    """
    target = torch.device(device)
    dtype, checks = torch.get_default_dtype(), Distribution._validate_args
    with ExitStack() as stack:
        stack.callback(Distribution.set_default_validate_args, checks)
        stack.callback(torch.set_default_dtype, dtype)
        stack.enter_context(torch.random.fork_rng(devices=[target] if target.type == "cuda" else []))
        stack.enter_context(pyro.get_param_store().scope())
        stack.enter_context(pyro.validation_enabled(False))
        stack.enter_context(pyro.poutine.block())
        stack.enter_context(torch.enable_grad())
        if target != torch.get_default_device():
            stack.enter_context(target)
        torch.set_default_dtype(torch.float64)
        torch.default_generator.manual_seed(seed)
        if target.type == "cuda":
            with torch.cuda.device(target):
                torch.cuda.manual_seed(seed)
        yield
