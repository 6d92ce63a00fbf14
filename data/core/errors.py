"""What cobayes raises and warns about its input, and the size limits."""

import difflib
import os
import sys
import warnings
from collections.abc import Iterable
from typing import Any


class InputError(ValueError):
    """Input that cannot be used as it is. The message names the cause and the way out."""


class InputWarning(UserWarning):
    """Input that was used, though perhaps not as its owner expects."""


def warn(message: str) -> None:
    """Give an `InputWarning`, at the line that called into cobayes."""
    frame: Any = sys._getframe()
    level = 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("cobayes."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, InputWarning, stacklevel=level)


def listing(labels: Iterable[Any], most: int = 5) -> str:
    """Quote the first few labels and count the rest."""
    quoted = [repr(str(label)) for label in labels]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most:,} more" if len(quoted) > most else "")


def with_near_matches(labels: Iterable[Any], known: Iterable[Any], most: int = 5) -> str:
    """List labels, each with the known label that it most resembles."""
    names = [str(label) for label in labels]
    folded = {str(label).casefold(): str(label) for label in known}
    parts = []
    for name in names[:most]:
        near = difflib.get_close_matches(name.casefold(), folded, n=1)
        parts.append(repr(name) + (f" (did you mean {folded[near[0]]!r}?)" if near else ""))
    return ", ".join(parts) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def memory_limit() -> float:
    """Bytes that one table may take: ``COBAYES_MEMORY_GB``, or 4 GB."""
    setting = os.environ.get("COBAYES_MEMORY_GB", "4")
    try:
        return float(setting) * 1e9
    except ValueError:
        raise InputError(f"COBAYES_MEMORY_GB must be a number of gigabytes, not {setting!r}.") from None


def require_memory(size: float, what: str, way_out: str) -> None:
    """Refuse work of ``size`` bytes that is past the limit, before any of it is allocated."""
    if size > memory_limit():
        raise InputError(
            f"{what} would need about {size / 1e9:,.1f} GB of memory, over the limit of {memory_limit() / 1e9:g} GB. "
            f"{way_out}, or raise the limit with the environment variable COBAYES_MEMORY_GB."
        )


def require_choice(name: str, value: Any, choices: Iterable[Any]) -> None:
    """Check that an argument is one of its allowed values."""
    allowed = list(choices)
    if value not in allowed:
        raise InputError(f"{name} must be one of {listing(allowed, 12)}, not {value!r}.")


def require_count(name: str, value: Any, least: int = 1) -> None:
    """Check that an argument is a whole number of at least ``least``."""
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise InputError(f"{name} must be a whole number of at least {least}, not {value!r}.")


def tails(level: float) -> tuple[float, float]:
    """The probabilities at the two ends of a central interval."""
    if not 0 < level < 1:
        raise InputError(f"level must lie between 0 and 1, as in level=0.9, not {level!r}.")
    return (1 - level) / 2, (1 + level) / 2
