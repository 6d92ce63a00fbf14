"""Pyro's ``Predictive`` for programs that are written for one draw, so that no edit has to broadcast."""

import functools
from collections.abc import Callable, Container
from typing import Any

import pyro
import torch
from pyro import poutine
from pyro.poutine.block_messenger import BlockMessenger
from pyro.poutine.condition_messenger import ConditionMessenger
from pyro.poutine.messenger import Messenger
from pyro.poutine.runtime import _PYRO_STACK, get_plates

_PLATE = "_num_predictive_samples"


class _Unpadded(Messenger):
    """Hands the program these sites without the dimensions of 1 that ``Predictive`` puts in front."""

    def __init__(self, names: Container[str]) -> None:
        self.names = names

    def _pyro_post_sample(self, site: Any) -> None:
        if site["name"] in self.names and torch.is_tensor(value := site["value"]) and hasattr(site["fn"], "shape"):
            extra = value.dim() - len(site["fn"].shape())
            if extra > 0 and set(value.shape[:extra]) == {1}:
                site["value"] = value.reshape(value.shape[extra:])


def _stack_draws(draw: Callable[[], Any], plate: Any) -> None:
    """Run the program once for each place in the plate, and show its sites, stacked, to the handlers outside it."""
    stack, place, traces = _PYRO_STACK[:], _PYRO_STACK.index(plate), []
    held: Any = stack[place - 1]
    try:
        for at in range(plate.size):
            _PYRO_STACK.clear()
            given = {name: draws[at] for name, draws in held.data.items()}
            with poutine.trace() as tracer, poutine.condition(data=given):
                _PYRO_STACK.extend(stack[place + 1 :])  # such as the user's uncondition
                draw()
                del _PYRO_STACK[2:]
            traces.append(poutine.util.prune_subsample_sites(tracer.trace))
        _PYRO_STACK[:], front = [*stack[: place - 1], plate], (plate.size, *[1] * (-1 - plate.dim))
        for name in traces[0].stochastic_nodes + traces[0].observation_nodes:
            values = torch.stack([trace.nodes[name]["value"] for trace in traces])
            pyro.deterministic(name, values.reshape(front + values.shape[1:]), event_dim=values.dim() - 1)
        densities = torch.tensor([float(trace.log_prob_sum()) for trace in traces], dtype=torch.float64)
        pyro.factor("_density", densities.reshape(front), has_rsample=True)  # WeighedPredictive reads it
    finally:
        _PYRO_STACK[:] = stack


def draw_by_draw(program: Callable[..., Any]) -> Callable[..., Any]:
    """A program that always sees one draw, in its sites' own shapes."""

    @functools.wraps(program)
    def run(*arguments: Any, **options: Any) -> Any:
        outermost = next((each for each in _PYRO_STACK if isinstance(each, BlockMessenger | ConditionMessenger)), None)
        if not isinstance(outermost, ConditionMessenger):
            return program(*arguments, **options)
        if any(frame.name == _PLATE for frame in get_plates()):
            plate = next(each for each in _PYRO_STACK if getattr(each, "name", None) == _PLATE)
            return _stack_draws(lambda: run(*arguments, **options), plate)
        with _Unpadded(getattr(outermost.data, "nodes", outermost.data)):
            return program(*arguments, **options)

    return run


def as_written(method: Any) -> Any:
    """The function that `draw_by_draw` was given, if it made this one."""
    return method.__wrapped__ if getattr(method, "__code__", None) is draw_by_draw(print).__code__ else method
