"""What a report says and shows of a hierarchy of clusters."""

from typing import Any

import numpy as np

from cobayes.data import Relations
from cobayes.data.outline import Outline
from cobayes.inference.core.diagnosis import one_cluster
from cobayes.inference.report.drawing import ACCENT, INK, axes_for, label_ticks, note, plain, say_instead

_LEAST_JUMP = 3.0
_MANY_ENTRIES = 1_000_000


def is_quick(result: Any) -> bool:
    """Whether a report can work out a fit's hierarchies."""
    parts = Relations.of(result.data).values()
    return not any(isinstance(each, Outline) for each in parts) and sum(each.entries for each in parts) <= _MANY_ENTRIES


def suggested_level(linkage: np.ndarray) -> int | None:
    """The number of groups whose next merge costs most, for what the one before did, if that is several times as much.

    It is sought among the coarser half of the levels, since the first merges may cost nothing.
    """
    costs = np.diff(linkage[:, 2], prepend=0)[::-1].clip(min=1)
    jumps = (costs[:-1] / costs[1:])[: (len(linkage) - 1) // 2]
    return int(jumps.argmax()) + 2 if len(jumps) and jumps.max() >= _LEAST_JUMP else None


def level_in_words(result: Any, axis: str) -> str:
    """Empty unless a level stands out."""
    linkage = result.hierarchy(axis)
    if not (count := suggested_level(linkage)):
        return ""
    before, at, after = np.r_[0, linkage[:, 2]][-count - 1 :][:3]
    return (
        f" For a coarser view, try {count} groups (k={count}, or --clusters {axis}={count}): the last merge down to "
        f"them lowers the bound by {at - before:,.0f}, and one more by {after - at:,.0f}."
    )


def plot_hierarchy(result: Any, axis: str | None = None, *, k: int | None = None, ax: Any = None) -> Any:
    """How an axis's clusters merge into fewer, by how far the bound falls. A line marks ``k``, or a suggested level."""
    from scipy.cluster.hierarchy import dendrogram

    axis = axis or (Relations.of(result.data).moving or result.data.axes)[0]
    linkage, sizes = result.hierarchy(axis), result.clusters(axis).groupby("cluster")["label"].nunique()
    ax, count = axes_for(ax, (6.8, 4.4)), k or suggested_level(linkage)
    if not len(linkage):
        return say_instead(ax, one_cluster(axis))
    ax.set(xlabel=f"{plain(axis)} cluster, and its size", ylabel="fall of the bound")
    tree = dendrogram(linkage, no_plot=True)
    ax.plot((np.array(tree["icoord"]).T - 5) / 10, np.array(tree["dcoord"]).T, color=INK, linewidth=1.2)
    label_ticks(ax.xaxis, [f"{leaf} ({sizes[leaf]:,})" for leaf in tree["leaves"]])
    if (first := max(1.0, linkage[0, 2])) < linkage[-1, 2] / 30:
        ax.set_yscale("symlog", linthresh=10 ** np.ceil(np.log10(first)), linscale=0.5)
    ax.set_ylim(-0.2, 1.15 * max(1.0, linkage[-1, 2]))
    if count and 1 < count <= len(sizes):
        ax.axhline(np.r_[0, linkage[:, 2]][-count:][:2].mean(), color=ACCENT, linestyle="--", linewidth=1)
        note(ax, f"Dashed: {count} groups" + ("." if k else ". The next merge costs far more than the one before."))
    return ax
