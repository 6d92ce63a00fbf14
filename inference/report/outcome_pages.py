"""What a report says and shows of small areas, and the plot of an outcome. It leads with the outcomes' rates."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from cobayes.data import InputError
from cobayes.data.core.labels import require_known
from cobayes.data.core.pages import Part, table
from cobayes.inference.report import table_pages
from cobayes.inference.report.area_pages import percent, span
from cobayes.inference.report.drawing import ACCENT, INK, MOST_TICKS, Figure, axes_for, label_ticks, plain

SUBJECT = "Small areas from a survey"
_MOST_AREAS, _MOST_OUTCOMES, _ENDS = 300, 6, 5


def _of_one_level(result: Any, variable: Any, value: Any, level: float) -> pd.DataFrame:
    """The `baselines` of the areas that have people, by rate. By default of the level that differs most."""
    found = result.baselines(variable, level=level)
    levels = result.data.levels[found.columns[-6]]
    found = found.iloc[:, -6:]
    found.insert(0, result.data.by, result.data.areas.repeat(len(levels)))
    spreads = np.nanvar(found["rate"].to_numpy().reshape(-1, len(levels)), axis=0).round(9)
    at = spreads.argsort(kind="stable")[-1] if value is None else require_known(levels, [value], "value")[0]
    return found.iloc[at :: len(levels)].dropna(subset="rate").sort_values("rate", kind="stable")


def plot_outcome(result: Any, variable: Any = None, value: Any = None, *, level: float = 0.9, ax: Any = None) -> Any:
    """Each area's rate of one ``value`` of an outcome with its interval, beside the rate among its respondents.

    By default it is the first outcome's level that differs most between areas. Of more than 300 areas, it shows some at
    even ranks.
    """
    if result.kind != "small areas" or result.data.by is None:
        raise InputError("plot_outcome needs a fit of Crosstab with areas.")
    found = _of_one_level(result, variable, value, level)
    shown = found.iloc[np.unique(np.linspace(0, len(found) - 1, min(len(found), _MOST_AREAS)).astype(int))]
    ax, places = axes_for(ax, (7.6, min(7.0, 2.2 + 0.18 * len(shown)))), np.arange(len(shown))
    thickness, (by, variable) = min(1.0, (60 / len(shown)) ** 0.5), found.columns[:2]
    if shown["rate_low"].notna().any():
        style = {"color": INK, "alpha": 0.45, "linewidth": 2 * thickness, "label": f"{level:.0%} interval"}
        ax.hlines(places, shown["rate_low"], shown["rate_high"], **style)
    ax.plot(shown["rate"], places, "o", color=INK, markersize=4.5 * thickness, label="estimate")
    if shown["survey"].notna().any():
        sizes = 6 + 50 * thickness * shown["respondents"].fillna(0) / shown["respondents"].max()
        least = ", in fives, if fifteen or more" * result.records_left_out
        ax.scatter(shown["survey"], places, sizes, "none", edgecolors=ACCENT, label=f"its respondents{least}")
    if len(shown) <= MOST_TICKS:
        label_ticks(ax.yaxis, shown[by].tolist())
    else:
        ax.set_yticks([])
    some = f"{len(shown):,} of " * (len(shown) < len(found)) + f"{len(found):,}"
    what = plain(f"{variable}: {shown[variable].iloc[0]}", 60)
    ax.set(xlabel=f"share with {what}", ylabel=f"{plain(by)} ({some}), by rate", ylim=(-1, len(shown)))
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False, fontsize=8)
    return ax


def _to_read(rates: pd.DataFrame, labels: int, level: float) -> pd.DataFrame:
    figures = {"rate (%)": percent(rates["rate"]), f"{level:.0%} interval": span(rates["rate_low"], rates["rate_high"])}
    return pd.concat([rates.iloc[:, :labels].map(str), pd.DataFrame(figures)], axis=1)


def overall(result: Any, variable: Any, level: float) -> pd.DataFrame:
    """The region's rates, in percent."""
    return _to_read(result.rates(variable, level=level), 1, level)


def findings(result: Any, level: float) -> list[Part]:
    """Each outcome's rates in the region, and in the areas at both ends; then the tables' surest departures."""
    parts: list[Part] = []
    for variable in result._estimated[:_MOST_OUTCOMES]:
        parts += [f"How all the people divide by {variable}.", table(overall(result, variable, level), most=20)]
        if result.data.by is not None:
            found = _of_one_level(result, variable, None, level)
            ends = found if len(found) <= 2 * _ENDS else pd.concat([found[:_ENDS], found[-_ENDS:]])
            text = "The areas with the lowest and the highest estimates. Where intervals overlap, the order is unsure."
            parts += [text, table(_to_read(ends, 2, level))]
    return parts + table_pages.findings(result, level)


def figures(result: Any, level: float) -> dict[str, Figure]:
    """By the names of their files. Like a saved fit, they show no area's respondents if those are few."""
    shown, found = result._shareable, {}
    for at, name in enumerate(result._estimated[:_MOST_OUTCOMES] if result.data.by is not None else []):
        caption = f"Each area's estimate of {name}. A circle's size is that of the area's sample."
        found[f"outcome-{at + 1}"] = Figure(caption, partial(_draw, shown, name, level))
    return found | table_pages.figures(result, level)


def _draw(result: Any, variable: Any, level: float, ax: Any) -> Any:
    return plot_outcome(result, variable, level=level, ax=ax)


def calls(result: Any) -> list[str]:
    """Some to try next."""
    first, last = result.data.variables[[0, -1]].tolist()
    found = [f"result.rates({last!r}, given={first!r})", "result.weights()", "result.sample_records()"]
    by_area = [f"result.rates({last!r}, by={result.data.by!r})", "analysis.plot_outcome(result)"]
    return by_area * (result.data.by is not None) + found
