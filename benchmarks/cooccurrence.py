"""Co-occurrence and crosstabs on real data: python benchmarks/cooccurrence.py [pairs] [crosstab]."""

import functools
import itertools
from typing import Any

import numpy as np
import pandas as pd
from shared import main, read

from cobayes import analysis
from cobayes.analysis.tables import independent_table, raked_table
from cobayes.analysis.workers import run_all
from cobayes.data import Aggregates, Margins, load_flights, load_movielens, load_sushi
from cobayes.inference import fit
from cobayes.models import CopulaCooccurrence, Crosstab

SETS = ["sushi", "movielens", "flights", "thanksgiving", "groceries", "mi_comorbidity"]
SEEDS = {20: 30, 100: 10, 500: 4}


@functools.cache
def population(name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Complete records and item features."""
    if name == "flights":
        return load_flights().records, load_flights().airports
    if name in ("sushi", "movielens"):
        source = load_sushi() if name == "sushi" else load_movielens()
        return source.records, source.features
    return read(f"{name}/records.csv").dropna(), read(f"{name}/items.csv").set_index("item")


def pair_trial(name: str, records: int, seed: int) -> dict[str, Any]:
    everyone, features = population(name)
    if name == "movielens":
        everyone = everyone.sample(200, axis=1, random_state=seed)
    data = Aggregates.from_population(everyone, records, features, seed=seed)
    table = fit(CopulaCooccurrence(), data, seed=seed, progress=False).pairs()
    truth = analysis.true_tables(table, everyone)["both"]
    frequencies = table[["item_a", "item_b"]].join(analysis.true_tables(table, data.records) * len(everyone) / records)
    estimates = {"error": table, "independence": analysis.independence(data), "frequencies": frequencies}
    return {label: analysis.cooccurrence_error(estimate, everyone) for label, estimate in estimates.items()} | {
        "coverage": analysis.interval_coverage(truth, table["both_low"], table["both_high"]),
        "width": (table["both_high"] - table["both_low"]).mean(),
        "absolute": (table["both"] - truth).abs().mean(),
    }


def pairs() -> pd.DataFrame:
    """CopulaCooccurrence: errors as ratios to independence, and 90% intervals (30, 10 and 4 seeds)."""
    trials = [(name, records, seed) for records, seeds in SEEDS.items() for name in SETS for seed in range(seeds)]
    index = pd.MultiIndex.from_tuples(trials, names=["data", "records", "seed"])
    means = pd.DataFrame(run_all(pair_trial, trials), index=index).groupby(["records", "data"], sort=False).mean()
    ratios = means[["error", "frequencies"]].div(means["independence"], axis=0)
    return ratios.assign(coverage=means["coverage"], width_over_error=means["width"] / means["absolute"])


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
    main(pairs, crosstab)
