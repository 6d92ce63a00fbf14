"""Plots of a co-occurrence or crosstab fit. Each takes ``ax=`` and returns the axes."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.cluster import hierarchy
from scipy.spatial import distance

from cobayes.analysis.drawing import ACCENT, INK, MUTED, axes_for, heat_map, label_ticks, plain
from cobayes.inference import AreaFit, CrosstabFit, PairFit

_MOST_ITEMS = 150


def _commonest(result: PairFit, count: int) -> pd.Index:
    totals = result.data.totals
    return totals.index[np.sort(np.argsort(-totals.to_numpy(), kind="stable")[:count])]


def _lift_map(ax: Any, logs: np.ndarray, labels: Any) -> Any:
    ax, reach = axes_for(ax, (7.6, 6.6)), max(0.1, float(np.quantile(np.abs(np.nan_to_num(logs)), 0.97)))
    bar, ticks = (
        heat_map(ax, logs, "lift (1 = independent)", "RdBu_r", vmin=-reach, vmax=reach),
        np.linspace(-reach, reach, 5),
    )
    bar.set_ticks(ticks, labels=[f"{2**tick:.3g}" for tick in ticks])
    label_ticks(ax.xaxis, labels)
    label_ticks(ax.yaxis, labels)
    return ax


def plot_crosstab(result: CrosstabFit | AreaFit, *, ax: Any = None) -> Any:
    """Every two-way table at once, as a heat map of the lift between levels."""
    counts, table = result.data.counts, result.tables()
    a, b = (
        counts.index.get_indexer(pd.MultiIndex.from_frame(table[[f"variable_{side}", f"level_{side}"]]))
        for side in "ab"
    )
    expected = counts.to_numpy()[a] * counts.to_numpy()[b] / result.data.population
    logs = np.full((len(counts), len(counts)), np.nan)
    logs[a, b] = logs[b, a] = np.log2((table["count"] / expected).clip(1 / 64, 64))
    ax = _lift_map(ax, logs, [f"{str(variable)[:8]}: {level}" for variable, level in counts.index])
    ax.set_title("Which levels go together")
    return ax


def plot_lift(result: PairFit, items: Any = None, *, ax: Any = None) -> Any:
    """A heat map of lift, with similar items side by side. By default it shows the 150 commonest items."""
    table = result.pairs(_commonest(result, _MOST_ITEMS) if items is None else items)
    labels = pd.Index(pd.concat([table["item_a"], table["item_b"]]).unique())
    a, b = labels.get_indexer(table["item_a"]), labels.get_indexer(table["item_b"])
    logs = np.full((len(labels), len(labels)), np.nan)
    logs[a, b] = logs[b, a] = np.log2(table["lift"].clip(1 / 64, 64))
    order = hierarchy.leaves_list(
        hierarchy.linkage(distance.pdist(np.nan_to_num(logs)), "average", optimal_ordering=True)
    )
    ax = _lift_map(ax, logs[np.ix_(order, order)], labels[order])
    shown = "" if len(labels) == len(result.data.items) else f" ({len(labels):,} of {len(result.data.items):,} items)"
    ax.set_title(f"Which items go together{shown}")
    return ax


def plot_pairs(result: PairFit, pairs: pd.DataFrame | None = None, *, top: int = 20, ax: Any = None) -> Any:
    """Estimates and intervals within their Frechet bounds: rows of ``result.pairs()``, or the ``top`` largest."""
    table = result.pairs(top=top, by="both") if pairs is None else pairs
    ax, rows = axes_for(ax, (7.6, min(9.0, 1.8 + 0.24 * len(table)))), np.arange(len(table))
    totals, thickness = result.data.totals, min(1.0, 30 / len(table))
    ax.hlines(
        rows, table["bound_low"], table["bound_high"], color=MUTED, linewidth=7 * thickness, label="Frechet bounds"
    )
    if table["both_low"].notna().any():
        ax.hlines(rows, table["both_low"], table["both_high"], color=INK, linewidth=2.5 * thickness, label="interval")
    ax.plot(table["both"], rows, "o", color=INK, markersize=max(1, 6 * thickness), label="estimate")
    independent = totals[table["item_a"]].to_numpy() * totals[table["item_b"]].to_numpy() / result.data.population
    ax.plot(
        independent,
        rows,
        "|",
        color=ACCENT,
        markersize=max(2, 10 * thickness),
        markeredgewidth=2,
        label="if independent",
    )
    names = [f"{a} & {b}" for a, b in zip(table["item_a"], table["item_b"], strict=True)]
    label_ticks(ax.yaxis, names, 44)
    ax.set(xlabel=plain("people with both"), ylim=(len(table) - 0.4, -0.6))
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, frameon=False, fontsize=8)
    return ax
