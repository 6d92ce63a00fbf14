"""Plots of how one variable of a table follows from another. Each takes ``ax=`` and returns the axes."""

from typing import Any

import numpy as np
import pandas as pd

from cobayes.data import InputError
from cobayes.data.core.labels import require_known
from cobayes.inference.report.drawing import ACCENT, INK, MUTED, axes_for, label_ticks, make_room, plain, size_of

_MOST_AREAS, _MOST_GROUPS = 300, 30


def _colours(count: int) -> Any:
    import matplotlib

    return matplotlib.colormaps["tab10" if count <= 10 else "tab20"](np.arange(count) % 20)


def plot_rates(result: Any, variable: Any = None, given: Any = None, *, level: float = 0.9, ax: Any = None) -> Any:
    """Each row's rates with their intervals, beside the rates of everyone."""
    (variable, given), data = result._two_variables(variable, given), result.data
    table, rows, columns = result.rates(variable, given, level=level), data.levels[given], data.levels[variable]
    ax, gap = axes_for(ax, (7.6, min(11.0, 1.8 + 0.17 * len(table)))), 0.8 / len(columns)
    overall = result._level_counts[variable].to_numpy() / data.population
    for at, colour in enumerate(_colours(len(columns))):
        own, places = table.iloc[at :: len(columns)], np.arange(len(rows)) + gap * (at + 0.5) - 0.4
        ax.hlines(places, own["rate_low"], own["rate_high"], color=colour, linewidth=2)
        ax.plot(own["rate"], places, "o", color=colour, markersize=5, label=f" {plain(columns[at])}")
        ax.plot(np.full(len(rows), overall[at]), places, "|", color="#555555", markersize=6)
    ax.plot([], [], "|", color="#555555", label=" among everyone")
    ax.hlines(np.arange(1, len(rows)) - 0.5, 0, 1, color=MUTED, linewidth=0.8)
    label_ticks(ax.yaxis, rows)
    make_room(ax.figure, size_of(map(plain, columns))[0] / 14 - 1.5)
    bars = f", with {level:.0%} intervals" if table["rate_low"].notna().any() else ""
    ax.set(xlim=(-0.01, 1.01), ylim=(len(rows) - 0.5, -0.5), xlabel=f"share of the row{bars}", ylabel=plain(given))
    ax.legend(title=plain(variable), loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=8)
    return ax


def plot_bands(result: Any, variable: Any, given: Any, ax: Any) -> Any:
    """From each row to each column."""
    (variable, given), data = result._two_variables(variable, given), result.data
    table, sides = result.table(given, variable), (data.levels[given], data.levels[variable])
    counts = table["count"].to_numpy().reshape(len(sides[0]), -1) / data.population
    is_unsure = (table["count_high"] - table["count_low"] > table["count"]).to_numpy().reshape(counts.shape)
    ax, steps, starts = axes_for(ax, (7.6, 6.0)), np.linspace(0, 1, 50), []
    for side, (own, labels) in enumerate(zip((counts, counts.T), sides, strict=True)):
        tops = (own.ravel().cumsum() - own.ravel()).reshape(own.shape) + np.linspace(0, 0.2, len(own))[:, None]
        starts.append(tops.T if side else tops)
        ax.bar(1.04 * side - 0.02, own.sum(axis=1), 0.04, tops[:, 0], color=INK if side else _colours(len(own)))
        for top, size, label in zip(tops[:, 0], own.sum(axis=1), labels, strict=True):
            text = f"{plain(label)} ({size:.0%})"
            ax.text(1.12 * side - 0.06, top + size / 2, text, ha=["right", "left"][side], va="center", fontsize=8)
    for (row, column), size in np.ndenumerate(counts):
        top = starts[0][row, column] + (starts[1] - starts[0])[row, column] * steps**2 * (3 - 2 * steps)
        ax.fill_between(
            steps,
            top,
            top + size,
            color=_colours(len(counts))[row],
            alpha=0.22 if is_unsure[row, column] else 0.7,
            linewidth=0,
        )
    note = "\npale: the interval is wider than the count" * bool(is_unsure.any())
    ax.set(xlim=(-0.55, 1.55), ylim=(1.22, -0.02), title=f"From {plain(given)} to {plain(variable)}{note}")
    ax.set_axis_off()
    make_room(ax.figure, sum(max(0, size_of(map(plain, labels))[0] - 18) for labels in sides) / 14)
    return ax


def plot_areas(
    result: Any,
    row: Any = None,
    column: Any = None,
    *,
    variable: Any = None,
    given: Any = None,
    level: float = 0.9,
    ax: Any = None,
) -> Any:
    """One rate in each area, within the bounds that its margins set, against the row's share of the area.

    By default it is the largest cell's rate. Of more than 300 areas, it shows some at even ranks of that share.
    """
    (variable, given), data = result._two_variables(variable, given), result.data
    if data.by is None or not result._has_margins(data.axes_of([given, variable])):
        raise InputError("plot_areas needs two variables with margins by area. For an outcome, use plot_outcome.")
    counts = result.table(given, variable)["count"].to_numpy().reshape(len(data.levels[given]), -1)
    row = counts.max(axis=1).argmax() if row is None else require_known(data.levels[given], [row], "row")[0]
    column = counts[row].argmax() if column is None else require_known(data.levels[variable], [column], "column")[0]
    rates = result.rates(variable, given, level=level, by=data.by)
    ax = _draw_areas(axes_for(ax, (7.6, 5.0)), result, rates, row, column, level)
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, frameon=False, fontsize=8)
    return ax


def plot_every_group(result: Any, level: float, figure: Any) -> None:
    """`plot_areas` for each row's three largest rates. Of very many rows, it shows the largest."""
    (variable, given), data = result._two_variables(None, None), result.data
    counts = result.table(given, variable)["count"].to_numpy().reshape(len(data.levels[given]), -1)
    rows = np.sort(np.argsort(-counts.sum(axis=1))[: min(_MOST_GROUPS, counts.any(axis=1).sum())])
    rates, width = result.rates(variable, given, level=level, by=data.by), min(3, counts.shape[1])
    figure.clear()
    figure.set_size_inches(3.8 * width + 0.6, 0.5 + 2.9 * len(rows))
    for row, panels in zip(rows, figure.subplots(len(rows), width, squeeze=False), strict=True):
        for column, ax in zip(np.sort(np.argsort(-counts[row])[:width]), panels, strict=True):
            _draw_areas(ax, result, rates, row, column, level)
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)


def _draw_areas(ax: Any, result: Any, rates: pd.DataFrame, row: int, column: int, level: float) -> Any:
    data, (given, variable) = result.data, rates.columns[1:3]
    margins = pd.DataFrame(data.area_counts, columns=data.counts.index)
    own, other, sizes = margins[given].iloc[:, row], margins[variable].iloc[:, column], margins[given].sum(axis=1)
    at = row * len(data.levels[variable]) + column
    table = rates.iloc[at :: len(rates) // len(data.areas)].reset_index(drop=True)
    least, most = (own + other - sizes).clip(lower=0) / own, np.minimum(own, other) / own
    table = table.assign(share=own / sizes, least=least, most=most)[own > 0].sort_values("share")
    shown = table.iloc[np.unique(np.linspace(0, len(table) - 1, min(len(table), _MOST_AREAS)).astype(int))]

    thickness = min(1.0, (60 / max(1, len(shown))) ** 0.5)
    ax.vlines(shown["share"], shown["least"], shown["most"], color=MUTED, linewidth=4 * thickness, label="bounds")
    if shown["rate_low"].notna().any():
        style = {"color": INK, "linewidth": 1.2 * thickness, "label": f"{level:.0%} interval"}
        ax.vlines(shown["share"], shown["rate_low"], shown["rate_high"], **style)
    ax.plot(shown["share"], shown["rate"], "o", color=INK, markersize=4 * thickness, label="estimate")
    ax.axhline(
        np.average(table["rate"], weights=own[table.index]) if len(table) else np.nan,
        color=ACCENT,
        linewidth=1,
        label="all areas",
    )
    who = plain(f"{given}: {data.levels[given][row]}", 30)
    what = plain(f"{variable}: {data.levels[variable][column]}", 30)
    some = f"\n({len(shown):,} of {len(table):,} areas)" * (len(shown) < len(table))
    ax.set(
        xlabel=f"share of the area with\n{who}{some}", ylabel=f"of those, the share with\n{what}", ylim=(-0.02, 1.02)
    )
    return ax
