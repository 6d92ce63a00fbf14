"""Which pairs or cells are surely away from independence, for summaries and plots."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from cobayes.data.core.pages import Part, number, table
from cobayes.inference.core.keeping import kept

SUMMARISED_ITEMS = 200
_REPEATS = 2


def departures(names: Iterable[Iterable[Any]], counts: pd.DataFrame, independent: np.ndarray) -> pd.DataFrame:
    """From the two ``names`` and the estimate, low and high of each count. The index is kept.

    A count ``is_sure`` if its interval ends over half a person from independence. Its ``distance`` is in widths of its
    interval or, if it has none, of a Poisson count's.
    """
    (first, second), (count, low, high) = names, counts.to_numpy(float).T
    found = {"first": np.asarray(first, object), "second": np.asarray(second, object), "count": count}
    found |= {"low": low, "high": high, "independent": independent}
    width = np.where(np.isnan(low), 3.3 * np.sqrt(independent), high - low) + 1
    is_sure = (low > independent + 0.5) | (high < independent - 0.5)
    return pd.DataFrame(found | {"is_sure": is_sure, "distance": abs(count - independent) / width}, counts.index)


def commonest(result: Any, count: int) -> pd.Index:
    """So many of a fit's items, in their own order."""
    return result.data.items[np.sort(np.argsort(-result.data.totals.to_numpy(), kind="stable")[:count])]


@kept
def screened(result: Any, level: float) -> pd.DataFrame:
    """The pairs among which a summary looks."""
    return result.pairs(commonest(result, SUMMARISED_ITEMS), level=level)


def of_pairs(result: Any, pairs: pd.DataFrame) -> pd.DataFrame:
    """The `departures` of rows of ``result.pairs()``."""
    data, names = result.data, (pairs["item_a"], pairs["item_b"])
    first, second = (data.totals.to_numpy()[data.items.get_indexer(each)] for each in names)
    independent = (pairs["both"] / pairs["lift"]).where(pairs["lift"] > 0, first * second / data.population)
    return departures(names, pairs[["both", "both_low", "both_high"]], independent.to_numpy())


def level_names(result: Any) -> pd.Index:
    """Of a crosstab, each with its variable."""
    return pd.Index([f"{variable}: {level}" for variable, level in result.data.counts.index])


@kept
def of_tables(result: Any, level: float) -> pd.DataFrame:
    """The `departures` of all the two-way tables' cells."""
    cells, counts, names = result.tables(level), result._level_counts, level_names(result)
    a, b = (
        counts.index.get_indexer(pd.MultiIndex.from_frame(cells[[f"variable_{side}", f"level_{side}"]]))
        for side in "ab"
    )
    independent = counts.to_numpy()[a] * counts.to_numpy()[b] / result.data.population
    return departures((names[a], names[b]), cells[["count", "count_low", "count_high"]], independent)


def leading(found: pd.DataFrame, count: int) -> pd.DataFrame:
    """The sure ones first, furthest first. While enough others are as sure, no name is in more than two."""
    ranked, chosen = found.sort_values(["is_sure", "distance"], ascending=False, kind="stable"), list[Any]()
    for own in (ranked[ranked["is_sure"]], ranked[~ranked["is_sure"]]):
        seen, own = Counter[Any](), own[: 500 * count]
        for at, *names in own[["first", "second"]].itertuples():
            if len(chosen) < count and max(seen[name] for name in names) < _REPEATS:
                seen.update(names)
                chosen.append(at)
        chosen += list(own.index.difference(chosen, sort=False)[: count - len(chosen)])
    return ranked[ranked.index.isin(chosen)]


def in_words(found: pd.DataFrame, unit: str, level: float, has_evidence: bool) -> tuple[str, pd.DataFrame]:
    """What can be said of some pairs or cells, and the leading ones."""
    sure, shown = found[found["is_sure"]], leading(found, 10)
    if found["low"].isna().all():
        text = f"A point estimate cannot say which {unit} are surely away from independence. These are furthest."
    elif sure.empty:
        text = (
            f"None of the {len(found):,} {unit} is surely away from independence: each {level:.0%} interval reaches it."
        )
    else:
        more = int((sure["count"] > sure["independent"]).sum())
        text = (
            f"Of {len(found):,} {unit}, the {level:.0%} intervals put {more:,} above independence and "
            f"{len(sure) - more:,} below it. The surest follow."
        )
    if not has_evidence:
        text = f"There are no records, so any dependence comes from the priors and the features. {text}"
    return text, shown if has_evidence and found["low"].isna().all() else shown[shown["is_sure"]]


def as_table(shown: pd.DataFrame, level: float) -> pd.DataFrame:
    """For people to read."""
    columns = {"with": shown["first"].map(str), "and": shown["second"].map(str), "people": shown["count"]}
    if shown["low"].notna().any():
        ends = zip(shown["low"], shown["high"], strict=True)
        columns[f"{level:.0%} interval"] = [f"{number(low)} to {number(high)}" for low, high in ends]
    lift = shown["count"] / shown["independent"].where(shown["independent"] > 0)
    return pd.DataFrame(columns | {"if independent": shown["independent"], "lift": lift})


def as_parts(found: pd.DataFrame, unit: str, level: float, has_evidence: bool) -> list[Part]:
    """For a page."""
    text, shown = in_words(found, unit, level, has_evidence)
    return [text, table(as_table(shown, level))] if len(shown) else [text]
