"""How the labels of a dynamic block model flow between its clusters."""

import itertools
from typing import Any

import numpy as np
import pandas as pd

from cobayes.inference.core.diagnosis import one_cluster
from cobayes.inference.report.drawing import MUTED, axes_for, label_ticks, plain, say_instead

_COLOURED = 18
_HALF_BAR = 0.12


def plot_moves(result: Any, axis: str | None, ax: Any) -> Any:
    """A bar for each cluster at each step, in lanes, with a band for those who stay and a darker one for each move."""
    from matplotlib import colormaps

    found = result.moves(axis)
    moves, time = len(found), found.columns[1]
    axis = axis or next(each for each in result.data.axes if each != time)
    table, steps = result.clusters(axis), result.data.labels[time]
    if not table["cluster"].any():
        return say_instead(axes_for(ax), one_cluster(axis))
    is_pooled = table["cluster"].max() > _COLOURED
    paths = np.full((len(steps), len(result.data.labels[axis])), -1)
    paths[steps.get_indexer(table[time]), result.data.labels[axis].get_indexer(table["label"])] = table["cluster"].clip(
        upper=_COLOURED
    )
    count = paths.max() + 1
    sizes = np.stack([np.bincount(each[each >= 0], minlength=count) for each in paths])
    room = sizes.max(axis=0) + 0.25 * sizes.max(axis=0).mean()
    middles = room.cumsum() - room / 2
    tops, ax, along = middles - sizes / 2, axes_for(ax, (10.0, 6.0)), np.linspace(0, 1, 20)
    palette = [colormaps["tab20"](at) for at in [*range(0, 20, 2), *range(1, 20, 2)] if at not in (14, 15)]
    colours = [*palette, MUTED][:count]
    for step, own in enumerate(sizes):
        ax.bar(step, own, 2 * _HALF_BAR, tops[step], color=colours, zorder=3)
    for step, (before, after) in enumerate(itertools.pairwise(paths)):
        both = (before >= 0) & (after >= 0)
        flows = np.bincount(before[both] * count + after[both], minlength=count**2).reshape(count, count)
        starts, ends = tops[step][:, None] + flows.cumsum(1) - flows, tops[step + 1] + flows.cumsum(0) - flows
        for old, new in zip(*np.nonzero(flows), strict=True):
            top = starts[old, new] + (ends - starts)[old, new] * along**2 * (3 - 2 * along)
            style = {"alpha": 0.25, "zorder": 1} if old == new else {"alpha": 0.7, "zorder": 2}
            across = step + _HALF_BAR + (1 - 2 * _HALF_BAR) * along
            ax.fill_between(across, top, top + flows[old, new], color=colours[old], linewidth=0, **style)
    is_daily = isinstance(steps, pd.DatetimeIndex) and (steps == steps.normalize()).all()
    label_ticks(ax.xaxis, list(steps.date if is_daily else steps))
    ax.set_yticks(
        middles, [f"{at} and up" if is_pooled and at == _COLOURED else str(at) for at in range(count)], fontsize=8
    )
    title = f"{moves:,} move(s) between clusters. The tallest bar is {sizes.max():,} labels"
    ax.set(xlabel=plain(time), ylabel=f"{plain(axis)} cluster", ylim=(room.sum(), 0), title=title)
    ax.spines[["top", "right"]].set_visible(False)
    return ax
