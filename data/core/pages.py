"""HTML for notebooks and reports. Everything passes through one template, which escapes it."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from importlib import resources
from typing import Any

import pandas as pd

Part = str | dict[str, Any]
"""A paragraph, or what `table` or `code` makes."""
Sections = dict[str, list[Part]]
"""By heading."""


def number(value: float) -> str:
    """To three digits, but whole from 100 up."""
    return "" if pd.isna(value) else f"{value:,.0f}" if 100 <= abs(value) < 1e15 else f"{value:.3g}"


def table(frame: pd.DataFrame, labels: Iterable[str] = (), most: int = 12) -> Part:
    """The first rows. The columns of ``labels`` are text, even if they are numbers."""
    are_numbers = [kind.kind in "iuf" and name not in labels for name, kind in frame.dtypes.items()]
    columns = [
        list(map(number if is_number else str, frame.iloc[:most, at])) for at, is_number in enumerate(are_numbers)
    ]
    left_out = f"{len(frame) - most:,}" * (len(frame) > most)
    rows = list(zip(*columns, strict=True))
    return {"kind": "table", "columns": list(frame), "are_numbers": are_numbers, "rows": rows, "left_out": left_out}


def code(*lines: str) -> Part:
    """Text that keeps its lines."""
    return {"kind": "code", "text": "\n".join(lines)}


def some(labels: Sequence[Any], count: int = 5) -> str:
    """The first few."""
    return "; ".join(map(str, labels[:count])) + "; …" * (len(labels) > count)


@functools.cache
def _template() -> Any:
    import jinja2

    source = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    return jinja2.Environment(autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined).from_string(source)


def page(title: str, sections: Mapping[str, Sequence[Part]], whole: bool = False) -> str:
    """A fragment for a notebook, or a ``whole`` file that loads nothing else."""
    return _template().render(title=title, sections=sections, whole=whole)
