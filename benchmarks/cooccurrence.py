"""Co-occurrence and crosstabs on real data: python benchmarks/cooccurrence.py [pairs] [svi] [crosstab]."""

import functools
import itertools
import warnings
from typing import Any

import numpy as np
import pandas as pd
from shared import main, read

from cobayes import analysis
from cobayes.analysis.tables import independent_table, raked_table
from cobayes.analysis.workers import run_all
from cobayes.data import Aggregates, Margins, load_flights, load_movielens, load_sushi
from cobayes.inference import ConvergenceWarning, fit
from cobayes.models import CopulaCooccurrence, Crosstab

SETS = ["sushi", "movielens", "flights", "thanksgiving", "groceries", "mi_comorbidity", "msweb"]
SEEDS = 12


@functools.cache
def population(name: str) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """Complete records and item features."""
    if name == "flights":
        return load_flights().records, load_flights().airports
    if name in ("sushi", "movielens"):
        source = load_sushi() if name == "sushi" else load_movielens()
        return source.records, source.features
    if name == "msweb":
        visits = read("msweb/visits.csv.gz")
        everyone = pd.crosstab(visits["record"], visits["item"])
        return everyone.loc[:, everyone.sum() >= 200], None
    return read(f"{name}/records.csv").dropna(), read(f"{name}/items.csv").set_index("item")


def pair_trial(name: str, records: int, seed: int, method: str | None = None) -> dict[str, Any]:
    everyone, features = population(name)
    if name == "movielens":
        everyone = everyone.sample(200, axis=1, random_state=seed)
    data = Aggregates.from_population(everyone, records, features, seed=seed)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        result = fit(CopulaCooccurrence(), data, method=method, seed=seed, progress=False)
    table = result.pairs()
    truth, low, high = analysis.true_tables(table, everyone)["both"], table["both_low"], table["both_high"]
    return {
        "error": (table["both"] - truth).abs().mean(),
        "coverage": analysis.interval_coverage(truth, low, high),
        "interval score": (high - low + 20 * (truth - truth.clip(low, high)).abs()).mean(),
        "converged": result.converged,
        "independence": (analysis.independence(data)["both"] - truth).abs().mean(),
    }


def pair_table(method: str | None, seeds: int) -> pd.DataFrame:
    trials = [(name, records, seed, method) for records in (20, 100) for name in SETS for seed in range(seeds)]
    index = pd.MultiIndex.from_tuples([trial[:2] for trial in trials], names=["data", "records"])
    means = pd.DataFrame(run_all(pair_trial, trials), index=index).groupby(["records", "data"], sort=False).mean()
    scale = means.pop("independence")
    means[["error", "interval score"]] = means[["error", "interval score"]].div(scale, axis=0)
    return pd.concat([means, means.groupby("records").mean().assign(data="mean").set_index("data", append=True)])


def pairs() -> pd.DataFrame:
    """CopulaCooccurrence: errors and scores of 90% intervals, as ratios to independence's error (12 seeds)."""
    return pair_table(None, SEEDS)


def svi() -> pd.DataFrame:
    """The same by SVI (3 seeds)."""
    return pair_table("svi", 3)


def table_trial(records: int, seed: int) -> dict[Any, float]:
    everyone = read("adult/records.csv").drop(columns="fnlwgt").dropna()
    data = Margins.from_population(everyone, records, seed=seed)
    result, scores = fit(Crosstab(), data, seed=seed, progress=False), []
    for variables in [*itertools.combinations(everyone, 2), *itertools.combinations(everyone, 3)]:
        table = result.table(*variables).set_index(list(variables))
        truth = everyone.value_counts(list(variables)).reindex(table.index, fill_value=0).to_numpy()
        estimates = {
            "Crosstab": table,
            "raking": raked_table(data, *variables),
            "independence": independent_table(data, *variables),
        }
        errors = {
            name: np.abs(each["count"].to_numpy() - truth).sum() / len(everyone) for name, each in estimates.items()
        }
        scores.append(
            errors
            | {
                "ways": len(variables),
                "coverage": analysis.interval_coverage(truth, table["count_low"], table["count_high"]),
            }
        )
    return pd.DataFrame(scores).groupby("ways").mean().stack().to_dict()


def crosstab() -> pd.DataFrame:
    """Crosstab on adult: summed absolute error of the cell shares, over all two- and three-way tables (8 seeds)."""
    trials = list(itertools.product([50, 200], range(8)))
    scores = (
        pd.DataFrame(run_all(table_trial, trials), index=[records for records, _ in trials]).groupby(level=0).mean()
    )
    return scores.set_axis(pd.MultiIndex.from_tuples(scores.columns), axis=1).stack(0).rename_axis(["records", "ways"])


if __name__ == "__main__":
    main(pairs, svi, crosstab)
