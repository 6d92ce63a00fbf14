"""What each kind of data holds, for a notebook or a report. No record and no entry is shown."""

from typing import Any

import numpy as np
import pandas as pd

from cobayes.data.core.pages import Part, code, page, some, table


def _records(data: Any) -> str:
    if not len(data.records):
        return "No records."
    whose = "of other people" if data.outside else "weighted" if data.weights is not None else "of its members"
    blanks = int(data.records.isna().to_numpy().sum())
    return f"{len(data.records):,} records, {whose}{f', with {blanks:,} blank answers' * bool(blanks)}."


def of_aggregates(data: Any, records: str = "") -> list[Part]:
    """The commonest items, and what else is known."""
    totals = data.totals.sort_values(ascending=False, kind="stable")
    parts = [
        f"The totals of {len(totals):,} items, in a population of {data.population:,.0f}.",
        records or _records(data),
    ]
    if data.features is not None:
        parts.append(f"Features of the items: {some(data.features.columns, 10)}.")
    if data.segments is not None:
        parts.append(f"{len(data.segments):,} segments: {some(data.segments.index, 10)}.")
    counts = {"known overlap(s)": len(data.overlaps.both), "uncertain total(s)": data.published.is_uncertain.sum()}
    parts += [f"{count:,} {name}." for name, count in counts.items() if count]
    items = pd.DataFrame({"item": totals.index, "people": totals.to_numpy()})
    return [" ".join(parts), table(items.assign(**{"%": 100 * items["people"] / data.population}), ["item"], 6)]


def of_margins(data: Any, records: str = "") -> list[Part]:
    """The variables and their levels."""
    where = "" if data.by is None else f", in {len(data.areas):,} areas ({data.by})"
    parts = [
        f"The margins of {len(data.levels) - len(data.outcomes)} variables, for {data.population:,.0f} people{where}.",
        records or _records(data),
    ]
    parts += [f"Only the records have {some(data.outcomes, 8)}."] * bool(data.outcomes)
    tables = len(data.zoned) or len(data.known) - len(data.levels)
    counts = {"known table(s)": tables, "impossible combination(s)": len(data.impossible)}
    if data.area_ranges is not None:
        counts["count(s) known only as a range"] = int((data.area_ranges[0] < data.area_ranges[1]).sum())
    parts += [f"{count:,} {name}." for name, count in counts.items() if count]
    rows = [(name, len(levels), some(levels, 8)) for name, levels in data.levels.items()]
    return [" ".join(parts), table(pd.DataFrame(rows, columns=["variable", "levels", "which are"]), ["variable"], 30)]


def of_relation(data: Any, has_values: bool = True) -> list[Part]:
    """The axes, and the values' means and spreads."""
    others = "The other cells are absent." if data.absences else "The other cells tell nothing."
    parts = [
        f"{data.entries:,} present cells" + f" and {data._unknown_cells:,} unknown ones" * bool(data._unknown_cells)
    ]
    parts[0] += f". {others}"
    if data.shared:
        parts.append(
            f"{' and '.join(data.shared)} are the same entities; ties are {'un' * (not data.directed)}directed."
        )
    parts += [f"{data.time} is time."] * bool(data.time) + [f"{note[0].upper()}{note[1:]}." for note in data.notes]
    axes = pd.DataFrame({"axis": data.axes, "labels": data.shape})
    if data.features:
        axes["features"] = [some(getattr(data.features.get(axis), "columns", []), 10) for axis in data.axes]
    found = [" ".join(parts), table(axes)]
    if data.value_names and has_values:
        values = {"value": data.value_names, "mean": data.centre, "standard deviation": np.nanstd(data.values, axis=0)}
        found.append(table(pd.DataFrame(values)))
    return found


def in_notebook(data: Any, *models: str) -> str:
    """With the models to try."""
    calls = code(*(f"result = fit({name}(), data)" for name in models))
    return page(type(data).__name__, {"": data._overview(), "Try next": [calls]})
