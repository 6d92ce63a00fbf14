"""Plots of a block model's fit. Each takes ``ax=`` and returns the axes. Clusters are numbered as in the tables."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from cobayes.data import Relation, Relations
from cobayes.data.case_table import CaseTable
from cobayes.data.core.errors import InputError, require_choice
from cobayes.data.outline import Outline
from cobayes.inference.core.diagnosis import one_cluster
from cobayes.inference.report.drawing import (
    ACCENT,
    INK,
    MOST_TICKS,
    axes_for,
    heat_map,
    label_ticks,
    like_with_like,
    note,
    plain,
    say_instead,
)

_PIXELS = 500


def _two_axes(result: Any, axes: Sequence[str] | None) -> list[str]:
    if not isinstance(getattr(result, "data", None), Relation):
        raise InputError("This plot is of one relation of a block model. Of several, pass one: result[name].")
    chosen = list(axes or (result.data.moving or result.data.axes)[:2])
    require_choice("The number of axes", len(set(chosen)), [2])
    for axis in chosen:
        require_choice("axis", axis, result.data.moving or result.data.axes)
    return chosen


def _cluster_order(result: Any, axis: str) -> np.ndarray:
    """With like clusters adjacent, by their blocks' presence and means."""
    table, profiles, owners = result.blocks(), [], Relations.of(result.data).clustering_of
    columns = [
        table[f"{name}_mean"].where(table["entries"] > 0) for name in result.data.value_names if f"{name}_mean" in table
    ]
    for column in [*([np.sqrt(table["presence"])] if result.data.absences else []), *columns]:
        weighted = ((column - column.mean()) / (column.std() or 1)).fillna(0).clip(-3, 3)
        for own in (each for each in result.data.axes if owners[each] == owners[axis]):
            keys = [table[f"{each}_cluster"] for each in result.data.axes if f"{each}_cluster" in table]
            profiles.append(weighted.groupby(keys).mean().unstack(f"{own}_cluster").T.to_numpy())
    return like_with_like(np.hstack(profiles))


def _by_cluster(result: Any, axis: str) -> pd.DataFrame:
    """An axis's labels by cluster and, within one, of their number of entries. The index is their position.

    A label that moves is in the cluster that it has most often.
    """
    table, data = result.clusters(axis), result.data
    labels = data.labels[axis]
    entries: np.ndarray = np.zeros(len(labels))
    places = np.arange(table["cluster"].max() + 1)
    if isinstance(data, Relation):
        places = _cluster_order(result, axis).argsort()
        if not isinstance(data, Outline):
            entries = np.bincount(data.both_ways()[0][data.axes.index(axis)], minlength=len(labels))
    if table.shape[1] > 3:
        usual = pd.crosstab(labels.get_indexer(table["label"]), table["cluster"].to_numpy()).idxmax(axis=1)
        table = pd.DataFrame({"label": labels, "cluster": usual.reindex(range(len(labels)), fill_value=0)})
    return table.iloc[np.lexsort([-entries, places[table["cluster"]]])]


def _mark_clusters(ax: Any, side: str, table: pd.DataFrame, name: str) -> None:
    axis, counts = getattr(ax, f"{side}axis"), table.groupby("cluster", sort=False).size()
    sizes = counts.to_numpy()
    ends = sizes.cumsum()
    for end in ends[:-1]:
        (ax.axvline if side == "x" else ax.axhline)(end - 0.5, color=ACCENT, linewidth=1.5 if len(sizes) < 10 else 0.5)
    if len(table) <= MOST_TICKS:
        label_ticks(axis, table["label"].tolist())
    else:
        wide = np.flatnonzero(sizes >= len(table) / 45)
        axis.set_ticks((ends - sizes / 2 - 0.5)[wide], counts.index[wide], fontsize=7)
    axis.set_label_text(f"{plain(name)}: {len(table):,} in {len(sizes)} cluster{'s' * (len(sizes) > 1)}")


def plot_matrix(result: Any, value: str | None = None, *, axes: Sequence[str] | None = None, ax: Any = None) -> Any:
    """The data sorted into its blocks: where cells are present or, with ``value``, their values.

    A large matrix is averaged into pixels, and a tensor over its other axes.
    """
    data, names = result.data, _two_axes(result, axes)
    value = value or (None if data.absences else data.value_names[0])
    tables = [_by_cluster(result, axis) for axis in names]
    shape = [min(len(table), _PIXELS) for table in tables]
    pixels = [np.argsort(table.index) * size // len(table) for table, size in zip(tables, shape, strict=True)]
    codes, values = data.both_ways()
    if isinstance(data, CaseTable):
        values = data.standard_values()
    place = pixels[0][codes[data.axes.index(names[0])]] * shape[1] + pixels[1][codes[data.axes.index(names[1])]]

    def pooled(weights: Any) -> np.ndarray:
        return np.bincount(place, weights, shape[0] * shape[1]).reshape(shape)

    ax, extent = axes_for(ax, (7.6, 6.0)), (-0.5, len(tables[1]) - 0.5, len(tables[0]) - 0.5, -0.5)
    if value is None:
        depth = np.prod(data.shape) / len(tables[0]) / len(tables[1])
        image = pooled(None) / np.outer(*map(np.bincount, pixels)) / depth
        heat_map(
            ax,
            image,
            "share of cells present",
            "Blues",
            vmin=0,
            vmax=np.quantile(image[image > 0], 0.95),
            extent=extent,
        )
    else:
        require_choice("value", value, data.value_names)
        values = values[:, data.value_names.index(value)]
        counts = pooled(~np.isnan(values))
        image = pooled(np.nan_to_num(values)) / np.where(counts > 0, counts, np.nan)
        low, high = np.nanquantile(image, [0.02, 0.98])
        title = "standard deviations from the column's mean" if isinstance(data, CaseTable) else plain(value)
        heat_map(ax, image, title, "viridis", vmin=low, vmax=high, extent=extent)
    _mark_clusters(ax, "y", tables[0], names[0])
    _mark_clusters(ax, "x", tables[1], names[1])
    is_grouped = any(table["cluster"].any() for table in tables)
    title = "The data, sorted into its blocks" if is_grouped else "The data, in which no groups could be shown"
    ax.set_title(title + ": all steps, by usual cluster" * bool(data.moving))
    return ax


def plot_blocks(
    result: Any, value: str | None = None, *, axes: Sequence[str] | None = None, level: float = 0.9, ax: Any = None
) -> Any:
    """Each block's presence or, with ``value``, its mean, with like clusters adjacent. A tensor is averaged."""
    names, table = _two_axes(result, axes), result.blocks(level)
    value = value or (None if "presence" in table else result.data.value_names[0])
    require_choice("value", value, [None, *(name for name in result.data.value_names if f"{name}_mean" in table)])
    columns = ["presence", "presence_low", "presence_high"]
    columns = columns if value is None else [f"{value}_{part}" for part in ("mean", "low", "high")]
    weights, keys = table["cells" if value is None else "entries"], [table[f"{axis}_cluster"] for axis in names]
    pooled = table[columns].mul(weights, axis=0).groupby(keys).sum(min_count=1).div(weights.groupby(keys).sum(), axis=0)
    rows, across = (_cluster_order(result, axis) for axis in names)
    image, low, high = (pooled[name].unstack().to_numpy(float)[np.ix_(rows, across)] for name in columns)
    overall, ax = (
        (table[columns[0]] * weights).sum() / weights[table[columns[0]].notna()].sum(),
        axes_for(ax, (6.4, 5.2)),
    )
    if image.size == 1:
        what = "chance that a cell is present" if value is None else f"mean {value}"
        return say_instead(ax, one_cluster(*names), f"The {what} is {overall:.3g}.")
    unsure = (low <= overall) & (overall <= high)
    if value is None:
        heat_map(ax, image, "chance that a cell is present", "Blues", unsure, vmin=0)
    else:
        least, most = np.nanquantile(image, [0.03, 0.97] if image.size > 30 else [0, 1])  # beyond a few wild ones
        heat_map(ax, image, f"mean {plain(value)}", "viridis", unsure, vmin=least, vmax=most)
    label_ticks(ax.yaxis, rows)
    label_ticks(ax.xaxis, across)
    ax.set(ylabel=f"{plain(names[0])} cluster", xlabel=f"{plain(names[1])} cluster")
    hatched = f"Hatched: the {level:.0%} interval holds the average, {overall:.3g}." * bool(unsure.any())
    note(ax, f"{hatched}{' Grey: no entry.' * bool(np.isnan(image).any())}".strip())
    return ax


def plot_cluster_sizes(result: Any, axis: str, *, ax: Any = None) -> Any:
    """How many labels each cluster of an axis has."""
    from matplotlib.ticker import MaxNLocator

    table, ax = result.clusters(axis), axes_for(ax, (6.4, 3.4))
    steps = table.iloc[:, 1].nunique() if table.shape[1] > 3 else 1
    sizes = table["cluster"].value_counts().sort_index() / steps
    if len(sizes) == 1:
        return say_instead(ax, one_cluster(axis))
    ax.bar(sizes.index, sizes, color=INK)
    label_ticks(ax.xaxis, sizes.index)
    ax.yaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel=f"{plain(axis)} cluster", ylabel="labels" + ", in an average step" * (steps > 1))
    return ax


def plot_coassignment(result: Any, axis: str, *, ax: Any = None) -> Any:
    """The chance that two labels share a cluster, over all restarts. At most 500 evenly spaced labels are shown."""
    table = _by_cluster(result, axis)
    if not table["cluster"].any():
        return say_instead(axes_for(ax), one_cluster(axis))
    shown = table.iloc[np.linspace(0, len(table) - 1, min(len(table), _PIXELS)).round().astype(int)]
    ax, extent = axes_for(ax, (6.8, 5.8)), (-0.5, len(table) - 0.5, len(table) - 0.5, -0.5)
    heat_map(
        ax,
        result.coassignment(axis, shown["label"]).to_numpy(),
        "chance of sharing a cluster",
        "Blues",
        vmin=0,
        vmax=1,
        extent=extent,
    )
    for side in "xy":
        _mark_clusters(ax, side, table, axis)
    return ax
