"""What all plots share."""

import io
import textwrap
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

INK, MUTED, ACCENT = "#1f4e79", "#c9ced6", "#c8553d"
MOST_TICKS = 60
_LINE, _ACROSS = 40, 72
"""The characters on one line of a label, and along the foot of a plot."""
_LINES_AN_INCH, _LETTERS_AN_INCH = 56, 115
"""Of a font of one point, with some space between the labels."""
_FRAME, _MARGIN = 2.6, 0.9
"""The inches that titles and colour bars take along an axis, and that a figure already has for labels beside it."""
_NO_FONT = "Some labels are boxes in the figures. Name a font that has them as font.family in your matplotlibrc."
_OURS = "cobayes"
"""The id of a figure that was made for one plot, and so may grow to fit its labels."""


def axes_for(ax: Any, size: tuple[float, float] = (6.4, 4.4)) -> Any:
    """The given axes, or those of a new figure."""
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.subplots(figsize=size, layout="constrained", gid=_OURS)[1]


def plain(label: Any, line: int = _LINE, lines: int | None = 5) -> str:
    """A label that is never parsed as maths, in up to so many ``lines`` of ``line`` characters."""
    return textwrap.fill(" ".join(str(label).split()), line, max_lines=lines, placeholder="…").replace("$", r"\$")


def size_of(texts: Iterable[str]) -> tuple[int, int]:
    """The longest line among some labels, and the most lines that one has."""
    lines = [text.split("\n") for text in texts] or [[""]]
    return max(len(line) for own in lines for line in own), max(map(len, lines))


def make_room(figure: Any, width: float = 0.0, height: float = 0.0) -> None:
    """Add so many inches to a figure of ours."""
    if figure.get_gid() == _OURS:
        figure.set_size_inches(figure.get_size_inches() + np.array([width, height]).clip(min=0))


def label_ticks(axis: Any, labels: Any) -> None:
    """Name the positions 0, 1, ... along an axis: up to 60 of them in full, and of more, evenly spaced ones."""
    shown, is_across = range(0, len(labels), max(1, -(-len(labels) // MOST_TICKS))), axis.axis_name == "x"
    texts, size = [plain(labels[at]) for at in shown], 9 if len(shown) <= 20 else 7.5
    share = _ACROSS // max(1, len(texts)) - 1
    upright = is_across and share < min(size_of(texts)[0], _LINE // 2)
    if is_across and not upright:
        texts = [plain(labels[at], min(_LINE, max(1, share))) for at in shown]
    (width, lines), is_stacked = size_of(texts), upright or not is_across
    axis.set_ticks(shown, texts, fontsize=size, rotation=90 if upright else 0, linespacing=1.0)
    along = (
        len(shown) * lines**is_stacked * size / _LINES_AN_INCH + _FRAME - axis.figure.get_size_inches()[1 - is_across]
    )
    out = width * size / _LETTERS_AN_INCH - _MARGIN if is_stacked else (lines - 1) * size / 72
    make_room(axis.figure, *((along, out) if is_across else (out, along)))


def note(ax: Any, *lines: str) -> None:
    """Say under a plot how to read it."""
    place = {"xy": (0.5, 0), "xycoords": ("axes fraction", ax.xaxis.label), "textcoords": "offset points"}
    ax.annotate("\n".join(filter(None, lines)), xytext=(0, -3), ha="center", va="top", fontsize=8, **place)


def say_instead(ax: Any, *paragraphs: str) -> Any:
    """In place of a plot that would show nothing."""
    text = "\n".join(plain(each, lines=None) for each in paragraphs)
    ax.text(0.5, 0.5, text, ha="center", va="center", transform=ax.transAxes)
    ax.set_axis_off()
    return ax


def _hatch(ax: Any, cells: np.ndarray) -> None:
    from matplotlib.collections import PolyCollection

    corners = np.argwhere(cells)[:, None, ::-1] + [(-0.5, -0.5), (-0.5, 0.5), (0.5, 0.5), (0.5, -0.5)]
    hatch = "//" if max(cells.shape) <= 15 else "////"
    ax.add_collection(PolyCollection([*corners], hatch=hatch, facecolor="none", edgecolor="#80808099", linewidth=0))


def heat_map(ax: Any, values: np.ndarray, label: str, colours: str, unsure: Any = None, **options: Any) -> Any:
    """An image with its colour bar, which says if it is clipped.

    Cells without a value are grey, and the ``unsure`` ones are hatched.
    """
    import matplotlib

    image = ax.imshow(
        values,
        cmap=matplotlib.colormaps[colours].with_extremes(bad="#eeeeee"),
        aspect="auto",
        interpolation="nearest" if max(values.shape) < 500 or min(values.shape) < 100 else "antialiased",
        **options,
    )
    if unsure is not None and (unsure := unsure & ~np.isnan(values)).any():
        _hatch(ax, unsure)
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
    others = [each for each in caught if "Glyph" not in str(each.message)]
    for each in others:
        warnings.warn_explicit(each.message, each.category, each.filename, each.lineno)
    if len(others) < len(caught):  # matplotlib gives one for each character
        warnings.warn(_NO_FONT, stacklevel=2)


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
