"""How a program meets Pyro's own tools: ``Predictive``, and guides that leave some sites out."""

import functools
from collections.abc import Callable, Collection, Container
from typing import Any

import torch
from pyro.infer.autoguide.guides import prototype_hide_fn
from pyro.infer.autoguide.initialization import InitMessenger
from pyro.poutine.block_messenger import BlockMessenger
from pyro.poutine.condition_messenger import ConditionMessenger
from pyro.poutine.messenger import Messenger
from pyro.poutine.replay_messenger import ReplayMessenger
from pyro.poutine.runtime import _PYRO_STACK, get_plates

from cobayes.data import InputError


class _Unpadded(Messenger):
    """Hands the program these sites without the dimensions of 1 that ``Predictive`` puts in front."""

    def __init__(self, names: Container[str]) -> None:
        self.names = names

    def _pyro_post_sample(self, site: Any) -> None:
        if site["name"] in self.names and torch.is_tensor(value := site["value"]) and hasattr(site["fn"], "shape"):
            extra = value.dim() - len(site["fn"].shape())
            if extra > 0 and set(value.shape[:extra]) == {1}:
                site["value"] = value.reshape(value.shape[extra:])


def _handlers(kind: Any) -> list[Any]:
    """Outermost first."""
    return [each for each in _PYRO_STACK if isinstance(each, kind)]


def _held(handler: ConditionMessenger) -> Container[str]:
    return getattr(handler.data, "nodes", handler.data)


def draw_by_draw(program: Callable[..., Any]) -> Callable[..., Any]:
    """A program that always sees one draw, in its sites' own shapes, so that no edit has to broadcast."""

    @functools.wraps(program)
    def run(*arguments: Any, **options: Any) -> Any:
        outermost = next(iter(_handlers(BlockMessenger | ConditionMessenger)), None)
        if not isinstance(outermost, ConditionMessenger):
            return program(*arguments, **options)
        if any(frame.name == "_num_predictive_samples" for frame in get_plates()):
            raise InputError("A cobayes program takes one draw at a time. Leave out Predictive's parallel=True.")
        with _Unpadded(_held(outermost)):
            return program(*arguments, **options)

    return run


def guide_leaves_out(sites: Collection[str]) -> bool:
    """Whether the program runs for a guide that has none of these discrete sites, and nothing else gives one."""
    if any(name in _held(each) for each in _handlers(ConditionMessenger) for name in sites):
        return False
    if replays := [each.trace for each in _handlers(ReplayMessenger) if each.trace is not None]:
        return not any(name in trace.nodes for trace in replays for name in sites)
    is_prototype = any(each.hide_fn is prototype_hide_fn for each in _handlers(BlockMessenger))
    return is_prototype and bool(_handlers(InitMessenger))  # a continuous autoguide is reading the program
