"""A survey's outcomes and tables for small areas: python benchmarks/small_areas.py [part ...]."""

import functools
import itertools
import warnings
from typing import Any

import numpy as np
import pandas as pd
from measuring import medians, timed
from scipy import optimize, sparse, special
from shared import main, means_of, read

from cobayes.data import Margins, load_flights
from cobayes.inference import fit
from cobayes.models import Crosstab

OUTCOMES = {"stops": ["person_search", "problem"], "flights": ["arrival"], "adult": ["relationship", "workclass"]}
SEEDS = range(3)


@functools.cache
def everyone(name: str) -> pd.DataFrame:
    if name == "flights":
        found = load_flights().days.rename(columns={"day": "area"})
    elif name == "adult":
        found = read("adult/records.csv").drop(columns="fnlwgt").rename(columns={"occupation": "area"})
    else:
        found = read("stops/records.csv.gz").drop(columns="vehicle_search")
    return found.dropna().astype(str).astype("category").reset_index(drop=True)


def survey_of(people: pd.DataFrame, outcomes: list[str], size: int, is_fair: bool, seed: int) -> pd.DataFrame:
    """Unless it is fair, each level with a margin multiplies the chance of a response by a log-normal factor."""
    generator, logs = np.random.default_rng(seed), np.zeros(len(people))
    for name in people.columns.drop(["area", *outcomes]) if not is_fair else ():
        logs += generator.normal(0, 0.5, len(people[name].cat.categories))[people[name].cat.codes]
    return people.iloc[generator.choice(len(people), size, replace=False, p=special.softmax(logs))]


def margins_of(people: pd.DataFrame, survey: pd.DataFrame, outcomes: list[str]) -> Margins:
    tallies = {
        name: people.value_counts(["area", name]).rename_axis(["area", "level"])
        for name in people.columns.drop(["area", *outcomes])
    }
    counts = pd.concat(tallies, names=["variable"]).reset_index().astype({"level": str})
    return Margins(counts, survey, by="area", outcomes=outcomes, total_rows=False)


def indicators(frame: pd.DataFrame, *names: str) -> np.ndarray:
    """For each row, its cell of these variables' table."""
    shape = [len(frame[name].cat.categories) for name in names]
    return np.eye(np.prod(shape))[np.ravel_multi_index([frame[name].cat.codes for name in names], shape)]


def by_area(people: pd.DataFrame, *names: str) -> np.ndarray:
    return (
        people.groupby(["area", *names], observed=False)
        .size()
        .to_numpy()
        .reshape(len(people["area"].cat.categories), -1)
    )


def raked(people: pd.DataFrame, survey: pd.DataFrame, known: list[str]) -> np.ndarray:
    """The survey's weights in each area. A level that it lacks is left out, and the others are scaled up."""
    weights = np.ones((len(people["area"].cat.categories), len(survey)))
    designs = [(indicators(survey, name), by_area(people, name)) for name in known]
    for design, counts in designs * 30:
        weights *= ((counts + 1e-3) / (weights @ design + 1e-12)) @ design.T
    return weights * counts.sum(axis=1, keepdims=True) / weights.sum(axis=1, keepdims=True)


def multilevel(design: Any, batches: np.ndarray, has: np.ndarray) -> np.ndarray:
    """A logistic regression's effects, with a normal prior for each batch, whose scale is fitted by Laplace's method.

    The scales have log-normal priors about 0.5, and the intercept is batch 0.
    """
    scales, effects = np.r_[10.0, np.full(batches.max(), 0.5)], np.zeros(len(batches))
    for _ in range(25):
        chance = special.expit(design @ effects)
        precision = (design.T * (chance * (1 - chance)) @ design).toarray() + np.diag(scales[batches] ** -2)
        covariance = np.linalg.inv(precision)
        effects = effects + covariance @ (design.T @ (has - chance) - effects / scales[batches] ** 2)
        for at in range(1, len(scales)):
            own = batches == at
            told, squares = (1 - covariance.diagonal()[own] / scales[at] ** 2).sum(), effects[own] @ effects[own]
            root = optimize.brentq(lambda x, a=told, b=squares: b * np.exp(-2 * x) - a - (x - np.log(0.5)), -12, 6)
            scales[at] = np.exp(root)
    return effects


def mrp(people: pd.DataFrame, survey: pd.DataFrame, known: list[str], outcome: str, weights: np.ndarray) -> np.ndarray:
    """Each level against the rest, on the known variables and the area; post-stratified to the raked survey."""
    parts = [np.ones((len(survey), 1)), *(indicators(survey, name) for name in (*known, "area"))]
    batches = np.repeat(np.arange(len(parts)), [each.shape[1] for each in parts])
    design, rates = sparse.csr_array(np.hstack(parts)), []
    for has in indicators(survey, outcome).T:
        effects = multilevel(design, batches, has)
        of_area = effects[batches == batches.max()]
        logits = np.hstack(parts[:-1]) @ effects[batches < batches.max()] + of_area[:, None]
        rates.append((weights * special.expit(logits)).sum(axis=1))
    return np.transpose(rates) / np.sum(rates, axis=0)[:, None]


def in_order(table: pd.DataFrame, people: pd.DataFrame, names: list[str]) -> np.ndarray:
    """Shape (3, areas, cells): the counts and the ends of their intervals."""
    index = pd.MultiIndex.from_product([people[name].cat.categories for name in ("area", *names)])
    found = table.astype(dict.fromkeys(["area", *names], str)).set_index(["area", *names]).reindex(index)
    return found.to_numpy().T.reshape(3, len(index.levels[0]), -1)


def trial(name: str, size: int, is_fair: bool, seed: int) -> dict[str, float]:
    people, outcomes = everyone(name), OUTCOMES[name]
    survey, known = survey_of(people, outcomes, size, is_fair, seed), people.columns.drop(["area", *outcomes]).tolist()
    with warnings.catch_warnings(action="ignore"):
        result = fit(Crosstab(), margins_of(people, survey, outcomes), seed=seed, progress=False)
    weights, sizes, rows = raked(people, survey, known), by_area(people), []
    for outcome in outcomes:
        truth, seen = by_area(people, outcome), by_area(survey, outcome)
        count, low, high = in_order(result.table(outcome, by="area"), people, [outcome])
        direct = np.where(seen.any(axis=1, keepdims=True), seen, seen.sum(axis=0))
        plain = {"MRP": mrp(people, survey, known, outcome, weights), "direct": direct}
        found = {"rate": count} | plain | {"raked": weights @ indicators(survey, outcome)}
        errors = {
            key: 50 * abs(each / each.sum(axis=1, keepdims=True) - truth / sizes).sum(axis=1).mean()
            for key, each in found.items()
        }
        rows.append(errors | {"rates held": ((low <= truth) & (truth <= high)).mean()})
    for pair in map(list, itertools.combinations([*known, *outcomes], 2)):
        truth, (count, low, high) = by_area(people, *pair), in_order(result.table(*pair, by="area"), people, pair)
        found = {"tables": count, "raking": weights @ indicators(survey, *pair)}
        errors = {key: 50 * abs(each - truth).sum() / len(people) for key, each in found.items()}
        regional = {
            f"region's {key}": 50 * abs((each - truth).sum(axis=0)).sum() / len(people) for key, each in found.items()
        }
        rows.append(errors | {"cells held": ((low <= truth) & (truth <= high))[high > low].mean()} | regional)
    return pd.DataFrame(rows).mean().to_dict()


def accuracy() -> pd.DataFrame:
    """The percentage of people at the wrong level of an outcome, in the mean area; and in the wrong cell of a table."""
    table = means_of(trial, OUTCOMES, [500, 2000], [True, False], SEEDS).rename({True: "no", False: "yes"}, level=2)
    return table.assign(**{"rate / MRP": table["rate"] / table["MRP"]})


def large_fit() -> list[dict[str, float]]:
    from planted_areas import residents

    people = residents(3000, 200, known=9, outcomes=3)
    outcomes = people.columns[-3:].tolist()
    data = margins_of(people, survey_of(people, outcomes, 20_000, False, 0), outcomes)
    result, seconds = timed(fit, Crosstab(), data, progress=False)
    table, asking = timed(result.table, outcomes[0], by="area")
    truth, (_, low, high) = by_area(people, outcomes[0]), in_order(table, people, outcomes[:1])
    return [{"fit": seconds, "first table": asking, "held": ((low <= truth) & (truth <= high)).mean()}]


def large() -> pd.DataFrame:
    """Seconds for 12 variables, 3,000 areas and 20,000 records."""
    return medians(large_fit).to_frame(3000).T


if __name__ == "__main__":
    main(accuracy, large)
