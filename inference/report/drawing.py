"""What all plots share."""

import io
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

INK, MUTED, ACCENT = "#1f4e79", "#c9ced6", "#c8553d"
MOST_TICKS = 60
_NO_FONT = "Some labels are boxes in the figures. Name a font that has them as font.family in your matplotlibrc."
_OURS = "cobayes"
"""The id of a figure that was made for one plot, and so may grow to fit its labels."""


def axes_for(ax: Any, size: tuple[float, float] = (6.4, 4.4)) -> Any:
    """The given axes, or those of a new figure."""
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.subplots(figsize=size, layout="constrained", gid=_OURS)[1]


def plain(label: Any, width: int = 200) -> str:
    """A label on one line that is never parsed as maths, shortened if it is longer than this."""
    text = " ".join(str(label).split())
    return (text if len(text) <= width else text[: width - 1] + "…").replace("$", r"\$")


def make_room(figure: Any, width: float = 0.0, height: float = 0.0) -> None:
    """Add so many inches to a figure of ours."""
    if figure.get_gid() == _OURS:
        figure.set_size_inches(figure.get_size_inches() + np.array([width, height]).clip(min=0))


def label_ticks(axis: Any, labels: Any) -> None:
    """Name the positions 0, 1, ... along an axis: up to 60 of them in full, and of more, evenly spaced ones."""
    shown, is_across = range(0, len(labels), max(1, -(-len(labels) // MOST_TICKS))), axis.axis_name == "x"
    texts, size = [plain(labels[at]) for at in shown], 9 if len(shown) <= 20 else 7.5
    upright = is_across and (max(map(len, texts), default=0) + 1) * len(texts) > 72
    axis.set_ticks(shown, texts, fontsize=size, rotation=90 if upright else 0)
    along = len(shown) * size / 56 + 2.6 - axis.figure.get_size_inches()[1 - is_across]
    out = (max(map(len, texts), default=0) * size / 115 - 0.9) * (upright or not is_across)
    make_room(axis.figure, *((along, out) if is_across else (out, along)))


def note(ax: Any, *lines: str) -> None:
    """Say under a plot how to read it."""
    place = {"xy": (0.5, 0), "xycoords": ("axes fraction", ax.xaxis.label), "textcoords": "offset points"}
    ax.annotate("\n".join(filter(None, lines)), xytext=(0, -3), ha="center", va="top", fontsize=8, **place)


def heat_map(ax: Any, values: np.ndarray, label: str, colours: str, unsure: Any = None, **options: Any) -> Any:
    """An image with its colour bar, which says if it is clipped.

    Cells without a value are grey, and the ``unsure`` ones are pale and hatched.
    """
    import matplotlib

    if unsure is not None and (unsure := unsure & ~np.isnan(values)).any():
        ax.patch.set(hatch="/////", edgecolor="#b8b8b8", linewidth=0)
        options["alpha"] = np.where(unsure, 0.2, 1.0)
    image = ax.imshow(
        values,
        cmap=matplotlib.colormaps[colours].with_extremes(bad="#eeeeee"),
        aspect="auto",
        interpolation="nearest" if max(values.shape) < 500 or min(values.shape) < 100 else "antialiased",
        **options,
    )
    is_under, is_over = bool((values < image.norm.vmin).any()), bool((values > image.norm.vmax).any())
    return ax.figure.colorbar(
        matplotlib.cm.ScalarMappable(image.norm, image.cmap),
        ax=ax,
        label=label + "; clipped at the arrow" * (is_under or is_over) + "s" * (is_under and is_over),
        extend=["neither", "min", "max", "both"][is_under + 2 * is_over],
        shrink=0.85,
    )


def like_with_like(rows: np.ndarray) -> np.ndarray:
    """An order in which similar rows are adjacent."""
    from scipy.cluster import hierarchy
    from scipy.spatial import distance

    if len(rows) < 3:
        return np.arange(len(rows))
    gaps = distance.pdist(np.nan_to_num(rows))
    return hierarchy.leaves_list(hierarchy.linkage(gaps, "average", optimal_ordering=len(rows) <= 500))


def save_plot(
    path: Path | IO[bytes], draw: Callable[[Any], Any], size: tuple[float, float] = (8.0, 6.6), panels: int = 1
) -> None:
    """Draw on the axes of a figure of its own, which needs no screen, and write it as PNG."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=size, layout="constrained", gid=_OURS)
    draw(figure.subplots(1, panels))
    with warnings.catch_warnings(record=True, action="always") as caught:
        figure.savefig(path, dpi=130, format="png")
    for text in dict.fromkeys(_NO_FONT if "Glyph" in str(each.message) else str(each.message) for each in caught):
        warnings.warn(text, stacklevel=2)  # matplotlib gives one for each character


class Figure(NamedTuple):
    """A plot of a fit. One that ``shows_entries`` stays out of a report."""

    caption: str
    draw: Callable[[Any], Any]
    size: tuple[float, float] = (8.0, 6.6)
    shows_entries: bool = False

    def png(self) -> bytes:
        """Drawn."""
        save_plot(image := io.BytesIO(), self.draw, self.size)
        return image.getvalue()
