"""What a program computes, recorded operation by operation.

No run at some values can show that a program is conjugate: a clamp may lie beyond them all. Its operations do.
"""

from collections.abc import Iterable
from typing import Any

from torch import Size, Tensor
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

_RESHAPING = {
    *("broadcast_tensors", "broadcast_to", "clone", "contiguous", "double", "expand", "expand_as", "flatten"),
    *("getitem", "reshape", "squeeze", "sum", "to", "unsqueeze", "view"),
}
"""These change no number, as long as they lose none and take no tensor as an index."""
_ABOUT_SHAPE = {"dim", "get", "hash", "is_floating_point", "len", "ndimension", "numel", "size"}
_IN_PLACE = {"__iadd__", "__imul__", "__isub__", "__itruediv__", "__ipow__"}
_NEUTRAL = {"add": 0, "mul": 1}
LEARNED = "~learned"
"""The source of any tensor that is being trained."""


def _leaves(parts: Iterable[Any]) -> list[Any]:
    found = []
    for each in parts:
        if isinstance(each, list | tuple | dict) and not isinstance(each, Size):
            found += _leaves(each.values() if isinstance(each, dict) else each)
        else:
            found.append(each)
    return found


class Formulas(TorchFunctionMode):
    """Inside it, each tensor that derives from a named one gets a formula. All constants count as the same.

    Attributes
    ----------
    escaped : set of str
        The names whose values reached Python, as in an ``if``, or were changed in place. They may affect anything.
    touched : set of str
        The names that any operation used.
    """

    def __init__(self) -> None:
        super().__init__()
        self.escaped: set[str] = set()
        self.touched: set[str] = set()
        self._known = WeakIdKeyDictionary()  # a large program's intermediate results would take gigabytes
        self._numbers: dict[Any, int] = {None: 0}
        self._formulas: list[Any] = [None]
        self._sources: list[frozenset[str]] = [frozenset()]

    def _number(self, formula: Any, sources: Iterable[str]) -> int:
        if formula not in self._numbers:
            self._numbers[formula] = len(self._sources)
            self._formulas.append(formula)
            self._sources.append(frozenset(sources))
        return self._numbers[formula]

    def _operands(self, name: str, parts: Iterable[int]) -> list[int]:
        """Of a sum or a product, whose order and brackets make no difference."""
        found: list[int] = []
        for part in parts:
            inner = self._formulas[part]
            found += inner[2:] if isinstance(inner, tuple) and inner[0] == name else [part]
        return sorted(found)

    def named(self, name: str, value: Tensor) -> Tensor:
        """A copy of a tensor, as a source."""
        own = value.detach().clone()
        self._known[own] = self._number(name, [name])
        return own

    def of(self, value: Any) -> int:
        """A value's formula as a number: the same for the same operations on the same sources; 0 if constant."""
        if not isinstance(value, Tensor):
            return 0
        return self._known.get(value) or (self._number(LEARNED, [LEARNED]) if value.requires_grad else 0)

    def sources(self, value: Any) -> frozenset[str]:
        """The names that a value derives from."""
        return self._sources[self.of(value)]

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        inputs = _leaves([args, kwargs or {}])
        parts = [self.of(each) for each in inputs]
        result = func(*args, **(kwargs or {}))
        if not any(parts):
            return result
        whole = getattr(func, "__name__", "")
        name = {"radd": "add", "rmul": "mul"}.get(whole.strip("_"), whole.strip("_"))
        sources = frozenset().union(*(self._sources[part] for part in parts))
        self.touched |= sources
        outputs = [each for each in _leaves([result]) if isinstance(each, Tensor)]
        is_in_place = (
            (whole.endswith("_") and not whole.endswith("__")) or whole in _IN_PLACE or "out" in (kwargs or {})
        )
        if is_in_place or not (outputs or name in _ABOUT_SHAPE):
            self.escaped |= sources
        tensors = [each for each in inputs if isinstance(each, Tensor)]
        for at, output in enumerate(outputs):
            own = tensors[at if name == "broadcast_tensors" else 0]
            keeps_all = output.numel() >= own.numel() and output.dtype == own.dtype
            if output is own or (keeps_all and name in _RESHAPING and (name != "getitem" or len(tensors) == 1)):
                number = self.of(own)
            elif (
                name in _NEUTRAL
                and len(inputs) == 2
                and any(type(each) is int and each == _NEUTRAL[name] for each in inputs)
            ):
                number = max(parts)
            else:
                used = [
                    part for part, each in zip(parts, inputs, strict=True) if isinstance(each, Tensor | int | float)
                ]
                number = self._number((name, at, *(self._operands(name, used) if name in _NEUTRAL else used)), sources)
            if number:
                self._known[output] = number
        return result
