"""What a report says and shows of a crosstab."""

from typing import Any

from cobayes.data.core.pages import Part
from cobayes.inference.report import departures
from cobayes.inference.report.drawing import Figure
from cobayes.inference.report.pair_plots import plot_crosstab

SUBJECT = "Tables from margins"


def findings(result: Any, level: float) -> list[Part]:
    """The cells that are surest to be away from independence."""
    found = departures.of_tables(result, level)
    return departures.as_parts(found, "combinations of two levels", level, result._has_evidence)


def figures(result: Any, level: float) -> dict[str, Figure]:
    """By the names of their files."""
    caption = "Lift is the number of people with both levels, as a ratio to what independence would give."
    return {"tables": Figure(caption, lambda ax: plot_crosstab(result, level=level, ax=ax))}


def calls(result: Any) -> list[str]:
    """Some to try next."""
    first, second = result.data.variables[:2].tolist()
    found = [f"result.table({first!r}, {second!r})", f"result.rates({second!r}, given={first!r})"]
    return [*found, "analysis.plot_crosstab(result)"]
