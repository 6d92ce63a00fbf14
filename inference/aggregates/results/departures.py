"""Which pairs or cells are surely away from independence, for summaries and plots."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from cobayes.data.core.pages import Part, number, table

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


def story(found: pd.DataFrame, unit: str, level: float, has_evidence: bool) -> list[Part]:
    """For a page."""
    text, shown = in_words(found, unit, level, has_evidence)
    return [text, table(as_table(shown, level))] if len(shown) else [text]
