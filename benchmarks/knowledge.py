"""What an analyst knows and asks.

python benchmarks/knowledge.py [known] [totals] [outside] [segments] [reach] [measuring] [activity]
"""

import itertools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from cooccurrence import population
from shared import main

from cobayes import analysis
from cobayes.analysis.workers import run_all
from cobayes.data import Aggregates, InputWarning, load_flights
from cobayes.inference import ConvergenceWarning, fit
from cobayes.models import CopulaCooccurrence

SETS, SEEDS, PAIR = ["movielens", "flights", "groceries"], range(4), ["item_a", "item_b"]


def commonest(name: str, count: int = 30) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    everyone, features = population(name)
    items = everyone.sum().nlargest(count).index
    return everyone[items].astype(int), None if features is None else features.loc[items]


def fitted(data: Aggregates, seed: int) -> Any:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return fit(CopulaCooccurrence(), data, seed=seed, progress=False)


def scored(result: Any, everyone: pd.DataFrame, **options: Any) -> pd.DataFrame:
    """Each pair's ``error``, and whether it is ``covered``."""
    table = result.pairs(**options)
    truth = analysis.true_tables(table, everyone)["both"]
    return table.assign(
        error=(table["both"] - truth).abs(), covered=truth.between(table["both_low"], table["both_high"])
    )


def independence_error(everyone: pd.DataFrame) -> float:
    table = analysis.independence(Aggregates.from_population(everyone, 0))
    return float((table["both"] - analysis.true_tables(table, everyone)["both"]).abs().mean())


def questions(result: Any, everyone: pd.DataFrame, seed: int) -> dict[str, float]:
    """The coverage of each kind of interval, over 20 random sets of five items."""
    generator, found = np.random.default_rng(seed), []
    for _ in range(20):
        items = list(generator.choice(everyone.columns, 5, replace=False))
        size, given = everyone[items].sum(axis=1), everyone[items[1:3]].all(axis=1)
        count, share = result.count(any_of=items, at_least=2), result.share(items[0], given={"all_of": items[1:3]})
        reach, table = result.count(any_of=items), result.frequency(items)
        rate = everyone.loc[given, items[0]].mean()
        found.append(
            {
                "any_of": reach["low"] <= (size > 0).sum() <= reach["high"],
                "at_least": count["low"] <= (size > 1).sum() <= count["high"],
                "frequency": analysis.interval_coverage(
                    np.bincount(size, minlength=6), table["count_low"], table["count_high"]
                ),
                "share": share["low"] - 1e-9 <= rate <= share["high"] + 1e-9 if given.any() else np.nan,
            }
        )
    return pd.DataFrame(found, dtype=float).mean().to_dict()


def means(trial: Callable[..., dict[str, float]], *settings: Any) -> pd.DataFrame:
    """Over the seeds, for each combination of the settings. A column ``x / y`` is the ratio of two means."""
    trials = list(itertools.product(*settings, SEEDS))
    table = pd.DataFrame(run_all(trial, trials), pd.MultiIndex.from_tuples(trials))
    table = table.groupby(level=list(range(len(settings))), sort=False).mean()
    if "against" in table:
        errors = [name for name in table if name.startswith("error")]
        table[errors] = table[errors].div(table.pop("against"), axis=0)
    return table


def known_trial(name: str, seed: int) -> dict[str, float]:
    everyone, features = commonest(name)
    before = scored(fitted(Aggregates.from_population(everyone, 20, features, seed=seed), seed), everyone)
    chosen = before.sample(frac=0.1, random_state=seed)
    result = fitted(Aggregates.from_population(everyone, 20, features, seed=seed, known=chosen[PAIR]), seed)
    after = scored(result, everyone).drop(chosen.index)
    found = {"error": after["error"].mean(), "against": before.drop(chosen.index)["error"].mean()}
    return found | {"pairs": after["covered"].mean()} | questions(result, everyone, seed)


def known() -> pd.DataFrame:
    """30 items, 20 records and a random tenth of the overlaps: the other pairs' error against none known; coverage."""
    return means(known_trial, SETS)


def totals_trial(name: str, seed: int) -> dict[str, float]:
    everyone, features = commonest(name)
    exact, generator = Aggregates.from_population(everyone, 100, seed=seed), np.random.default_rng(seed)
    se, width = 0.15 * exact.totals, round(exact.totals.mean() / 2)
    low = exact.totals // width * width
    rows = pd.DataFrame({"count": generator.normal(exact.totals, se).clip(0, len(everyone)), "se": se}).astype(object)
    rows.iloc[::2] = pd.DataFrame({"count": [f"{each:.0f}-{each + width - 1:.0f}" for each in low], "se": None}).iloc[
        ::2
    ]
    result = fitted(Aggregates(rows, len(everyone), exact.records, features), seed)
    table = scored(result, everyone)
    lift = (
        analysis.true_tables(table, everyone)["both"]
        * len(everyone)
        / (exact.totals[table["item_a"]].to_numpy() * exact.totals[table["item_b"]].to_numpy())
    )
    found = {"pairs": table["covered"].mean(), "lift": lift.between(table["lift_low"], table["lift_high"]).mean()}
    return found | questions(result, everyone, seed)


def totals() -> pd.DataFrame:
    """30 items and 100 records; half the totals in bands, half with a standard error of 15%: coverage."""
    return means(totals_trial, SETS)


def outside_trial(panel: str, name: str, seed: int) -> dict[str, float]:
    everyone, features = commonest(name)
    size = everyone.sum(axis=1)
    chance = {"heaviest quarter": size >= size.quantile(0.75), "by basket size": size, "fair": size >= 0}[panel]
    rows = np.random.default_rng(seed).choice(len(everyone), 200, p=chance / chance.sum())
    result = fitted(Aggregates.from_population(everyone, everyone.iloc[rows], features), seed)
    table = scored(result, everyone)
    found = {"error": table["error"].mean(), "against": independence_error(everyone), "pairs": table["covered"].mean()}
    return found | questions(result, everyone, seed)


def outside() -> pd.DataFrame:
    """30 items and 200 outside records: error against independence; coverage."""
    return means(outside_trial, ["heaviest quarter", "by basket size", "fair"], SETS)


def segments_trial(records: int, seed: int) -> dict[str, float]:
    (everyone, features), carriers = commonest("flights"), load_flights().carriers
    data = Aggregates.from_population(
        everyone.assign(carrier=carriers), records, features, seed=seed, segment="carrier"
    )
    result, pooled = (
        fitted(data, seed),
        fitted(Aggregates.from_population(everyone, records, features, seed=seed), seed),
    )
    table = scored(result, everyone)
    each = pd.concat(scored(result, own, segment=carrier) for carrier, own in everyone.groupby(carriers))
    return {
        "error": table["error"].mean(),
        "error without segments": scored(pooled, everyone)["error"].mean(),
        "against": independence_error(everyone),
        "pairs": table["covered"].mean(),
        "in a segment": each.loc[each["bound_low"] < each["bound_high"], "covered"].mean(),
    } | questions(result, everyone, seed)


def segments() -> pd.DataFrame:
    """Flights' 30 commonest airports by carrier, with 0, 20 and 100 records: error against independence; coverage."""
    return means(segments_trial, [0, 20, 100])


def greedy(records: pd.DataFrame, count: int) -> list[Any]:
    chosen: list[Any] = []
    for _ in range(count):
        chosen.append(records[~records[chosen].any(axis=1)].sum().drop(chosen).idxmax())
    return chosen


def reach_trial(name: str, seed: int) -> dict[str, float]:
    everyone, features = population(name)
    data = Aggregates.from_population(everyone, 100, features, seed=seed)
    table = fitted(data, seed).best_reach(5)
    truth = np.array([everyone[table["item"][: at + 1]].any(axis=1).sum() for at in range(5)])
    best, naive = (everyone[greedy(each, 5)].any(axis=1).sum() for each in (everyone, data.records))
    covered = analysis.interval_coverage(truth[1:], table["reach_low"][1:], table["reach_high"][1:])
    return {"best_reach": truth[-1] / best, "greedy on the records": naive / best, "coverage": covered}


def reach() -> pd.DataFrame:
    """All items and 100 records: the true reach of five, against that of greedy choice on the full data."""
    return means(reach_trial, ["msweb", "groceries"])


def measuring_trial(name: str, seed: int) -> dict[str, float]:
    everyone, features = commonest(name)
    result = fitted(Aggregates.from_population(everyone, 20, features, seed=seed), seed)
    before = scored(result, everyone)
    found = {"against": before["error"].sum()}
    for how, pairs in (("advised", result.next_overlaps(10)), ("random", before.sample(10, random_state=seed))):
        data = Aggregates.from_population(everyone, 20, features, seed=seed, known=pairs[PAIR])
        found[f"error, ten {how}"] = scored(fitted(data, seed), everyone)["error"].sum()
    return found


def measuring() -> pd.DataFrame:
    """30 items and 20 records: the error that is left after measuring ten overlaps, against measuring none."""
    return means(measuring_trial, SETS)


def activity_trial(records: int, seed: int) -> dict[str, float]:
    generator = np.random.default_rng(seed)
    rates = generator.lognormal(0, 1.2, (20_000, 1)) * generator.uniform(0.02, 0.3, 30)
    everyone = pd.DataFrame(1 * (generator.poisson(rates) > 0))
    result, held = fitted(Aggregates.from_population(everyone, records, seed=seed), seed), []
    for items in (list(generator.choice(30, 4, replace=False)) for _ in range(20)):
        reach = result.count(any_of=items)
        held.append(reach["low"] <= everyone[items].any(axis=1).sum() <= reach["high"])
    return {"pairs": scored(result, everyone)["covered"].mean(), "reach of four": float(np.mean(held))}


def activity() -> pd.DataFrame:
    """30 simulated items, of which some people have far more than others, with 20 and 100 records: coverage."""
    return means(activity_trial, [20, 100])


PARTS = known, totals, outside, segments, reach, measuring, activity

if __name__ == "__main__":
    warnings.simplefilter("ignore", InputWarning)
    main(*PARTS)
