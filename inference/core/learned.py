"""What a program learns besides its sites: its ``pyro.param``s and the modules that it registers."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import pyro
import torch
from torch import Tensor, nn

from cobayes.models.core.settings import Configurable
from cobayes.models.core.tracing import find_coordinates


def _modules(value: Any, path: str = "") -> Iterator[tuple[str, nn.Module]]:
    """The modules among a model's attributes, each with a prefix of the names that lead to it."""
    if isinstance(value, nn.Module):
        yield path, value
    elif isinstance(value, Configurable | dict):
        for name, part in (value if isinstance(value, dict) else vars(value)).items():
            yield from _modules(part, f"{path}{name}." if isinstance(name, str) else path)


def _copy(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: value.detach().cpu().clone() for name, value in tensors.items()}


class Learned:
    """A private param store for a program, which starts from the unconstrained ``values`` that are given.

    A module trains in place, and may be the user's own or serve several restarts. So it only borrows these values,
    inside `active`.
    """

    def __init__(self, model: Configurable, program: Callable[[], Any], values: Mapping[str, Tensor]) -> None:
        with pyro.get_param_store().scope() as self._store:
            find_coordinates(program)
        self.modules = dict(_modules(model))
        buffers = {f"buffer.{path}{name}": b for path, m in self.modules.items() for name, b in m.named_buffers()}
        self.tensors: dict[str, Tensor] = self._store["params"] | buffers
        self._values = {
            name: (values[name] if name in values and values[name].shape == own.shape else own).detach().to(own).clone()
            for name, own in self.tensors.items()
        }

    @contextmanager
    def active(self) -> Iterator[None]:
        """Inside it the program has these values, and training changes them."""
        with torch._C.DisableTorchFunction():  # what records a program's operations must not take these for some
            lent = [(each, each.data) for each in self.tensors.values()]
        try:
            with torch._C.DisableTorchFunction():
                for name, each in self.tensors.items():
                    each.data = self._values[name]
            with pyro.get_param_store().scope(self._store):
                yield
        finally:
            with torch._C.DisableTorchFunction():
                for each, own in lent:
                    each.data, each.grad = own, None

    def settle(self) -> None:
        """For a model that nothing else uses: keep these values outside `active` too, where results still hold them."""
        own = {id(each) for module in self.modules.values() for each in (*module.parameters(), *module.buffers())}
        for name, each in self.tensors.items():
            if id(each) in own:
                each.data = self._values[name]
            elif not isinstance(each, nn.Parameter):
                self.tensors[name] = self._store["params"][name] = self._values[name].clone()

    @contextmanager
    def training(self) -> Iterator[None]:
        """Dropout and batch norms are on only inside it."""
        try:
            for module in self.modules.values():
                module.train()
            yield
        finally:
            for module in self.modules.values():
                module.eval()

    def values(self) -> dict[str, Tensor]:
        """A copy of the values as they stand."""
        return _copy(self._values)

    def checkpoint(self) -> Callable[[], None]:
        """Inside `active`: a function that takes the program, and any guide, back to where they are now."""
        live = self.tensors | dict(pyro.get_param_store().named_parameters())
        saved = _copy(live)

        def restore() -> None:
            for name, each in live.items():
                each.data.copy_(saved[name])

        return restore
