"""What all plots share."""

import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

INK, MUTED, ACCENT = "#1f4e79", "#c9ced6", "#c8553d"
_MOST_TICKS = 45


def axes_for(ax: Any, size: tuple[float, float] = (6.4, 4.4)) -> Any:
    """The given axes, or those of a new figure."""
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.subplots(figsize=size, layout="constrained")[1]


def plain(label: Any, width: int = 32) -> str:
    """A label that is never parsed as maths, shortened if it is long."""
    text = " ".join(str(label).split())
    return (text if len(text) <= width else text[: width - 1] + "…").replace("$", r"\$")


def label_ticks(axis: Any, labels: Sequence[Any], width: int = 24) -> None:
    """Name the positions 0, 1, ... along an axis: all of them if they fit, else evenly spaced ones."""
    shown = range(0, len(labels), -(-len(labels) // _MOST_TICKS))
    texts = [plain(labels[at], width) for at in shown]
    upright = axis.axis_name == "x" and sum(map(len, texts)) > 45
    axis.set_ticks(shown, texts, fontsize=9 if len(shown) <= 20 else 6.5, rotation=90 if upright else 0)


def heat_map(ax: Any, values: np.ndarray, label: str, colours: str, **options: Any) -> Any:
    """An image with its colour bar. Cells without a value are grey."""
    import matplotlib

    palette = matplotlib.colormaps[colours].with_extremes(bad="#eeeeee")
    image = ax.imshow(
        values,
        cmap=palette,
        aspect="auto",
        interpolation="nearest" if max(values.shape) < 500 else "antialiased",
        **options,
    )
    return ax.figure.colorbar(image, ax=ax, label=label, shrink=0.85)


def save_plot(path: Path, draw: Callable[[Any], Any], size: tuple[float, float] = (8.0, 6.6), panels: int = 1) -> None:
    """Draw on the axes of a figure of its own, which needs no screen, and write it as PNG."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=size, layout="constrained")
    draw(figure.subplots(1, panels))
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # one for each character that the font lacks
        figure.savefig(path, dpi=130)
