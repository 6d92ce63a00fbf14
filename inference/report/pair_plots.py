"""Plots of a co-occurrence or crosstab fit. Each takes ``ax=`` and returns the axes."""

from typing import Any

import numpy as np
import pandas as pd

from cobayes.inference.report.departures import commonest, leading, level_names, of_pairs, of_tables, screened
from cobayes.inference.report.drawing import (
    ACCENT,
    INK,
    MOST_TICKS,
    MUTED,
    axes_for,
    heat_map,
    label_ticks,
    like_with_like,
    note,
)


def _lift_map(ax: Any, result: Any, found: pd.DataFrame, labels: pd.Index, level: float, is_sorted: bool) -> Any:
    """Sorted, it is the whole symmetric matrix. Otherwise each pair is shown once, in the row of its first name."""
    a, b = (labels.get_indexer(found[side]) for side in ("first", "second"))
    logs, unsure = np.full((len(labels), len(labels)), np.nan), np.zeros((len(labels), len(labels)), bool)
    logs[a, b] = logs[b, a] = np.log2((found["count"] / found["independent"]).clip(lower=2.0**-30))
    unsure[a, b] = unsure[b, a] = found["low"].notna() & ~found["is_sure"]
    reach = int(np.clip(np.quantile(np.abs(np.nan_to_num(logs)), 0.97).round(), 1, 4))
    rows, columns = np.unique(a), np.unique(b)
    if is_sorted:
        rows = columns = like_with_like(logs.clip(-reach, reach))
    else:
        logs[b, a] = np.nan
    ax, at, ticks = axes_for(ax, (7.6, 6.6)), np.ix_(rows, columns), np.arange(-reach, reach + 1)
    bar = heat_map(ax, logs[at], "lift (1 = independent)", "RdBu_r", unsure[at], vmin=-reach, vmax=reach)
    bar.set_ticks(ticks, labels=[f"{'1/' * int(tick < 0)}{2 ** abs(tick)}" for tick in ticks])
    label_ticks(ax.xaxis, labels[columns])
    label_ticks(ax.yaxis, labels[rows])
    hatched = f"Hatched: the {level:.0%} interval reaches independence ({unsure.sum() // 2:,} of {len(found):,})."
    note(
        ax,
        hatched * bool(unsure.any())
        if found["low"].notna().any()
        else "A point estimate, which cannot say what is sure.",
        "There are no records, so any dependence comes from the priors." * (not result._has_evidence),
    )
    return ax


def plot_crosstab(result: Any, *, level: float = 0.9, ax: Any = None) -> Any:
    """Every two-way table at once, as a heat map of the lift between levels."""
    ax = _lift_map(ax, result, of_tables(result, level), level_names(result), level, is_sorted=False)
    ax.set_title("Which levels go together")
    return ax


def plot_lift(result: Any, items: Any = None, *, level: float = 0.9, ax: Any = None) -> Any:
    """A heat map of lift, with similar items side by side. By default it shows the 60 commonest items."""
    found = of_pairs(result, result.pairs(commonest(result, MOST_TICKS) if items is None else items, level=level))
    labels = pd.Index(pd.concat([found["first"], found["second"]]).unique())
    ax = _lift_map(ax, result, found, labels, level, is_sorted=True)
    shown = "" if len(labels) == len(result.data.items) else f" ({len(labels):,} of {len(result.data.items):,} items)"
    ax.set_title(f"Which items go together{shown}")
    return ax


def plot_pairs(
    result: Any, pairs: pd.DataFrame | None = None, *, top: int = 20, level: float = 0.9, ax: Any = None
) -> Any:
    """Estimates and intervals within their Frechet bounds.

    They are rows of ``result.pairs()``, or the ``top`` that are most surely away from independence.
    """
    table = screened(result, level) if pairs is None else pairs.reset_index(drop=True)
    found = of_pairs(result, table)
    found = leading(found, top) if pairs is None else found
    ax, rows = axes_for(ax, (7.6, min(9.0, 1.8 + 0.24 * len(found)))), np.arange(len(found))
    table, thickness = table.loc[found.index], min(1.0, 30 / max(1, len(found)))
    ax.hlines(
        rows, table["bound_low"], table["bound_high"], color=MUTED, linewidth=7 * thickness, label="Frechet bounds"
    )
    if found["low"].notna().any():
        ax.hlines(rows, found["low"], found["high"], color=INK, linewidth=2.5 * thickness, label="interval")
    ax.plot(found["count"], rows, "o", color=INK, markersize=max(1, 6 * thickness), label="estimate")
    style = {"color": ACCENT, "markersize": max(2, 10 * thickness), "markeredgewidth": 2}
    ax.plot(found["independent"], rows, "|", label="if independent", **style)
    label_ticks(ax.yaxis, [f"{a} & {b}" for a, b in zip(found["first"], found["second"], strict=True)])
    ax.set(xlabel="people with both", ylim=(len(found) - 0.4, -0.6))
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, frameon=False, fontsize=8)
    return ax
