"""Tables that a fit keeps, since its summary and its figures share them."""

import functools
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

Answer = TypeVar("Answer")


def kept(function: Callable[..., Answer]) -> Callable[..., Answer]:
    """For a function of a fit and of some plain values. What it gives lives as long as the fit does."""

    @functools.wraps(function)
    def recall(fit: Any, *arguments: Hashable) -> Answer:
        known, key = vars(fit).setdefault("_kept_tables", {}), (function.__name__, *arguments)
        if key not in known:
            known[key] = function(fit, *arguments)
        return known[key]

    return recall
