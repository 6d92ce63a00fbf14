"""The copula and the crosstab on real data, beside raking: python benchmarks/cooccurrence.py [pairs] [crosstab] ..."""

import functools
import itertools
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyro.distributions as dist
from scipy import optimize, special
from shared import main, read

from cobayes import analysis
from cobayes.analysis.workers import run_all
from cobayes.data import Aggregates, Margins, load_flights, load_movielens, load_sushi
from cobayes.inference import ConvergenceWarning, fit, load
from cobayes.models import CopulaCooccurrence, Crosstab

SETS = ["sushi", "movielens", "flights", "thanksgiving", "groceries", "mi_comorbidity", "msweb"]
BINARY = """
    anxiety aviation_problems bibtex_tags disability drug_use english_exam insurance lastfm news_sections nz_forest
    plant_ranges recipes side_effects un_votes
""".split()  # noqa: SIM905
SEEDS = range(4)
ABLATIONS = {
    "nothing": {},
    "general": {"general_prior": 0.0},
    "strength": {"strength_prior": 0.9},
    "factor_sizes": {"factor_size_prior": dist.LogNormal(0.0, 1e-3)},
    "coefficients": {"coefficient_prior": dist.Normal(0.0, 1e-3)},
    "similarity": {"similarity_prior": 0.0},
    "dispersion": {"dispersion_prior": 2.0},
    "class_sizes": {"class_size_prior": dist.LogNormal(0.0, 1e-3)},
    "concentration": {"concentration_prior": 1e9},
}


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
    if name in BINARY:
        everyone = read(f"binary/{name}.csv.gz").dropna()
        return everyone.loc[:, everyone.std() > 0], None
    return read(f"{name}/records.csv").dropna(), read(f"{name}/items.csv").set_index("item")


def quietly(model: Any, data: Any, seed: int, **options: Any) -> Any:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return fit(model, data, seed=seed, progress=False, **options)


def saved(result: Any) -> Any:
    """The fit as a default save gives it back."""
    with tempfile.TemporaryDirectory() as folder:
        result.save(Path(folder) / "fit.nc")
        return load(Path(folder) / "fit.nc")


def raking_weights(indicators: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Of the records, at which they have all these shares. A slight ridge keeps them finite where they cannot."""

    def dual(shifts: np.ndarray) -> tuple[float, np.ndarray]:
        logs = indicators @ shifts
        value = special.logsumexp(logs) - shifts @ shares + 5e-5 * shifts @ shifts
        return value, special.softmax(logs) @ indicators - shares + 1e-4 * shifts

    return special.softmax(indicators @ optimize.minimize(dual, 0 * shares, jac=True, method="L-BFGS-B").x)


def scores(truth: Any, mean: Any, low: Any, high: Any) -> dict[str, float]:
    return {
        "error": float(np.abs(mean - truth).mean()),
        "coverage": analysis.interval_coverage(truth, low, high),
        "interval score": float((high - low + 20 * np.abs(truth - np.clip(truth, low, high))).mean()),
    }


def pair_scores(result: Any, everyone: pd.DataFrame, data: Aggregates) -> dict[str, float]:
    table, records = result.pairs(), data.records.to_numpy()
    truth = analysis.true_tables(table, everyone)["both"]
    raked = data.population * (records.T * raking_weights(records, data.shares)) @ records
    return scores(truth, table["both"], table["both_low"], table["both_high"]) | {
        "raking": np.abs(raked[np.triu_indices(len(raked), 1)] - truth).mean(),
        "independence": (analysis.independence(data)["both"] - truth).abs().mean(),
    }


def pair_trial(records: int, name: str, seed: int, settings: Any = None, is_saved: bool = False) -> dict[str, float]:
    everyone, features = population(name)
    if name == "movielens":
        everyone = everyone.sample(200, axis=1, random_state=seed)
    data, start = Aggregates.from_population(everyone, records, features, seed=seed), time.process_time()
    result = quietly(CopulaCooccurrence(**settings or {}), data, seed)
    found = pair_scores(result, everyone, data) | {"seconds": time.process_time() - start}
    if is_saved:
        after = pair_scores(saved(result), everyone, data)
        found |= {"error, saved": after["error"], "coverage, saved": after["coverage"]}
    return found


def summary(trial: Callable[..., dict[str, float]], trials: list[tuple[Any, ...]]) -> pd.DataFrame:
    """Means over the seeds, for trials that begin with a group and a data set, and each group's mean and worst."""
    index = pd.MultiIndex.from_tuples([each[:2] for each in trials])
    means = pd.DataFrame(run_all(trial, trials), index).groupby(level=[0, 1], sort=False).mean()
    errors = [name for name in means if name.startswith(("error", "interval score", "raking"))]
    means[errors] = means[errors].div(means.pop("independence"), axis=0)
    means["error / raking"] = means["error"] / means["raking"]
    groups = means.groupby(level=0, sort=False)
    worst = groups.max().assign(**groups.min().filter(like="coverage"))
    overall = pd.concat({"mean": groups.mean(), "worst": worst}).swaplevel()
    return pd.concat([means, overall.loc[list(worst.index)]])


def beside_last_release(table: pd.DataFrame) -> pd.DataFrame:
    """With the figures that version 0.2.0 had on the same samples, and their means."""
    then = pd.read_csv(Path(__file__).with_name("version_0.2.0.csv"), index_col=["records", "data"])
    then = then.reindex(table.index)
    then = then.fillna(then.groupby(level=0, sort=False).transform("mean")).drop("worst", level=1)
    return table.join(then.add_suffix(", 0.2.0"))


def sets_for(records: int) -> list[str]:
    """Those of which so many records are at most two thirds."""
    return [name for name in SETS + BINARY if 3 * records <= 2 * len(population(name)[0])]


def pairs() -> pd.DataFrame:
    """The copula with few records: errors and scores of 90% intervals, as ratios to independence's error."""
    trials = [(size, name, seed) for size in (20, 100) for name in sets_for(size) for seed in SEEDS]
    table = beside_last_release(summary(pair_trial, trials))
    return table.unstack(0).reindex(table.index.unique(1))


def panels() -> pd.DataFrame:
    """The same with many records."""
    trials = [(size, name, seed) for size in (1000, 5000) for name in sets_for(size) for seed in SEEDS]
    return summary(pair_trial, trials)


def saving() -> pd.DataFrame:
    """The same in memory and after a default save, on one seed."""
    return summary(pair_trial, [(size, name, 0, None, True) for size in (100, 1000) for name in sets_for(size)[::2]])


def ablation_trial(without: str, name: str, seed: int) -> dict[str, float]:
    return pair_trial(50, name, seed, ABLATIONS[without])


def ablation() -> pd.DataFrame:
    """The copula with 50 records and one seed, with each site in turn taken out or fixed: the means over all sets."""
    table = summary(ablation_trial, [(without, name, 0) for without in ABLATIONS for name in sets_for(50)])
    worst = table.xs("worst", level=1)["coverage"].rename("least coverage")
    return table.xs("mean", level=1)[["error", "interval score", "coverage"]].join(worst)


def panel_of(indicators: np.ndarray, how: str, size: int, seed: int) -> np.ndarray:
    """The rows of a selected sample."""
    generator, counts = np.random.default_rng(seed), indicators.sum(axis=1)
    favoured = generator.choice(np.argsort(-indicators.std(axis=0))[:10], 3, replace=False)
    chance = {
        "three items tripled": 3.0 ** indicators[:, favoured].sum(axis=1),
        "log-linear in size": np.exp(0.5 * (counts / counts.std().clip(1e-9)).clip(max=8)),
        "in proportion to size": counts + 1e-9,
    }[how]
    return generator.choice(len(indicators), size, replace=False, p=chance / chance.sum())


def selection_trial(how: str, name: str, seed: int) -> dict[str, float]:
    everyone, features = population(name)
    everyone = everyone[everyone.sum().nlargest(30).index]
    panel = everyone.iloc[panel_of(everyone.to_numpy(), how, 1000, seed)]
    data = Aggregates(
        everyone.sum(), len(everyone), panel, features if features is None else features.loc[panel.columns]
    )
    return pair_scores(quietly(CopulaCooccurrence(), data, seed), everyone, data)


def selection() -> pd.DataFrame:
    """Panels of 1,000 members that over-represent some of the 30 commonest items, and are not declared to."""
    hows = ["three items tripled", "log-linear in size", "in proportion to size"]
    names = ["groceries", "msweb", "disability", "nz_forest"]
    return summary(selection_trial, list(itertools.product(hows, names, SEEDS)))


@functools.cache
def people(name: str) -> pd.DataFrame:
    """Complete records of categorical variables."""
    if name == "adult":
        return read("adult/records.csv").drop(columns="fnlwgt").dropna()
    return read("stops/records.csv.gz").drop(columns="area").dropna()


def table_trial(records: Any, name: str, seed: int, settings: Any = None) -> dict[str, float]:
    everyone = people(name)
    if isinstance(records, int):
        data = Margins.from_population(everyone, records, seed=seed)
    else:
        rows = panel_of(pd.get_dummies(everyone.astype(str)).to_numpy(float), "three items tripled", 1000, seed)
        data = Margins(Margins.from_population(everyone, 0).counts.reset_index(), everyone.iloc[rows])
    start, codes = time.process_time(), data.records.to_numpy().astype(int)
    result, found = quietly(Crosstab(**settings or {}), data, seed), []
    weights = raking_weights(
        np.hstack([np.eye(size)[own] for size, own in zip(data.shape, codes.T, strict=True)]), data.shares
    )
    for variables in [*itertools.combinations(everyone, 2), *itertools.combinations(everyone, 3)]:
        table, axes = result.table(*variables).set_index(list(variables)), data.axes_of(variables)
        raked = np.zeros([data.shape[axis] for axis in axes])
        np.add.at(raked, tuple(codes[:, axes].T), data.population * weights)
        table["truth"] = everyone.value_counts(list(variables)).reindex(table.index, fill_value=0)
        independent = analysis.independent_table(data, *variables)["count"].to_numpy()
        found.append(table.assign(raking=raked.ravel(), independence=independent).reset_index(drop=True))
    cells = pd.concat(found)
    plain = {name: (cells[name] - cells["truth"]).abs().mean() for name in ("raking", "independence")}
    own = scores(cells["truth"], cells["count"], cells["count_low"], cells["count_high"])
    return own | plain | {"seconds": time.process_time() - start}


def crosstab() -> pd.DataFrame:
    """The crosstab, over the cells of all two- and three-way tables. The last panel has three levels tripled."""
    sizes = [50, 200, 1000, 10_000, "1000, selected"]
    return beside_last_release(summary(table_trial, list(itertools.product(sizes, ["adult", "stops"], SEEDS))))


PARTS = pairs, panels, saving, selection, crosstab, ablation

if __name__ == "__main__":
    main(*PARTS)
