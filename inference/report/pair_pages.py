"""What a report says and shows of pairs of items."""

from typing import Any

from cobayes.data.core.pages import Part
from cobayes.inference.report import departures
from cobayes.inference.report.drawing import Figure
from cobayes.inference.report.pair_plots import plot_lift, plot_pairs

SUBJECT = "Which items go together"


def findings(result: Any, level: float) -> list[Part]:
    """The pairs that are surest to be away from independence."""
    most = departures.SUMMARISED_ITEMS
    unit = f"pairs of the {most} commonest items" if len(result.data.items) > most else "pairs"
    return departures.as_parts(
        departures.of_pairs(result, departures.screened(result, level)), unit, level, result._has_evidence
    )


def figures(result: Any, level: float) -> dict[str, Figure]:
    """By the names of their files."""
    caption = "The pairs that are estimated furthest from independence. Grey is what the totals allow."
    if result.method != "map":
        caption += f" A pair is sure only if its {level:.0%} interval leaves out the red mark."
    lift = "Lift is the number of people with both items, as a ratio to what independence would give."
    return {
        "pairs": Figure(caption, lambda ax: plot_pairs(result, level=level, ax=ax)),
        "lift": Figure(lift, lambda ax: plot_lift(result, level=level, ax=ax)),
    }


def calls(result: Any) -> list[str]:
    """Some to try next."""
    found, items = ["result.pairs(top=20)"], departures.commonest(result, 3).tolist()
    if hasattr(result, "count"):
        found += [f"result.count(any_of={items!r})", f"result.best_reach({len(items)})"]
    if len(result.data.records):
        found.append("result.check()")
    return [*found, "analysis.plot_lift(result)"]
