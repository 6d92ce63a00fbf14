"""What a report says and shows of the areas. It leads with rates."""

from typing import Any

import pandas as pd

from cobayes.data.core.pages import Part, table
from cobayes.inference.report import table_pages
from cobayes.inference.report.area_plots import plot_bands, plot_every_group, plot_rates
from cobayes.inference.report.drawing import Figure

SUBJECT = table_pages.SUBJECT
_MOST_RATES, _MOST_GAPS = 64, 10


def percent(shares: pd.Series) -> pd.Series:
    """To one decimal."""
    return (100 * shares).map("{:.1f}".format).where(shares.notna(), "")


def span(low: pd.Series, high: pd.Series) -> pd.Series:
    """From one percentage to another."""
    return (percent(low) + " to " + percent(high)).where(low.notna(), "")


def rates_to_read(result: Any, variable: Any, level: float) -> pd.DataFrame:
    """In percent, beside the classical ones."""
    found = result.baselines(variable, level=level)
    figures = {
        "rate (%)": percent(found["rate"]),
        f"{level:.0%} interval": span(found["rate_low"], found["rate_high"]),
        "Goodman's": percent(found["goodman"]),
        "neighbourhood's": percent(found["neighbourhood"]),
        "bounds": span(found["bound_low"], found["bound_high"]),
    }
    return pd.concat([found.iloc[:, :2].map(str), pd.DataFrame(figures)], axis=1)


def _gaps(result: Any, variable: Any, level: float) -> list[Part]:
    found = result.gaps(variable, result.given, level=level)
    if found["gap_low"].isna().all():
        return []
    sure = found[(found["gap_low"] > 0) | (found["gap_high"] < 0)].sort_values("gap", key=abs, ascending=False)
    text = f"Of the {len(found):,} gaps between two groups, {len(sure):,} have a {level:.0%} interval without 0."
    figures = {"gap (points)": percent(sure["gap"]), f"{level:.0%} interval": span(sure["gap_low"], sure["gap_high"])}
    shown = pd.concat([sure.iloc[:, :3].map(str), pd.DataFrame(figures)], axis=1)
    return [text, table(shown, most=_MOST_GAPS)] if len(sure) else [text]


def findings(result: Any, level: float) -> list[Part]:
    """Each outcome's rates, and its surest gaps."""
    parts: list[Part] = []
    for variable in result._outcomes:
        parts.append(
            f"How the people at each level of {result.given} divide by {variable}. Goodman's regression takes people "
            "to follow their own group, and the neighbourhood model to follow their area. The margins prove the bounds."
        )
        parts += [table(rates_to_read(result, variable, level), most=_MOST_RATES), *_gaps(result, variable, level)]
    return parts


def figures(result: Any, level: float) -> dict[str, Figure]:
    """By the names of their files."""
    return {
        "rates": Figure("How each group's people divide.", lambda ax: plot_rates(result, level=level, ax=ax)),
        "flow": Figure("The same as bands of people.", lambda ax: plot_bands(result, None, None, ax)),
        "areas": Figure(
            "Each group's largest rates, area by area. An area's margins alone allow the grey range.",
            lambda ax: plot_every_group(result, level, ax.figure),
        ),
    } | table_pages.figures(result, level)


def calls(result: Any) -> list[str]:
    """Some to try next."""
    rates = f"{result._outcomes[0]!r}, given={result.given!r}"
    by_area = f"result.rates({rates}, by={result.data.by!r})"
    return ["result.baselines()", f"result.gaps({rates})", by_area, "analysis.plot_rates(result)"]
