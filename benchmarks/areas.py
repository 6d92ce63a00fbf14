"""Tables for many areas: python benchmarks/areas.py [elections] [swing] [context] [precincts] [survey] [speed] ..."""

import functools
import itertools
import time
import warnings
from typing import Any

import numpy as np
import pandas as pd
from measuring import medians
from scipy import special
from shared import main, read

from cobayes import analysis
from cobayes.analysis.workers import run_all
from cobayes.data import Margins, load_flights
from cobayes.inference import ConvergenceWarning, fit
from cobayes.models import AreaCrosstab

VOTES, CELL = ["party", "candidate"], ["unit", "row", "column"]
PUBLISHED = {
    "lphom": (13.28, 12.92),
    "nslphom, dual": (8.64, 7.10),
    "eiPack": (9.87, 19.68),
    "fastei": (7.09, 8.11),
}
"""Mean errors on all districts and on Scotland, from the supplement of Ubilla, Hermosilla and Thraves."""


@functools.cache
def districts() -> dict[Any, tuple[pd.DataFrame, pd.Series]]:
    truths = read("elections/truth.csv.gz").set_index(VOTES).groupby(["election", "district"])["count"]
    margins = read("elections/margins.csv.gz").groupby(["election", "district"])
    return {key: (own[["unit", "variable", "level", "count"]], truths.get_group(key)) for key, own in margins}


def fitted(data: Margins, given: Any = None) -> Any:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return fit(AreaCrosstab(given=given), data, progress=False)


def scores(table: pd.DataFrame, truth: pd.Series) -> dict[str, float]:
    """The error is the percentage of people in the wrong cell; the width and the score are in the same unit."""
    table = table.set_index(truth.index.names)
    truth, unit = truth.reindex(table.index, fill_value=0), 50 / truth.sum()
    found = {"error": unit * (table["count"] - truth).abs().sum()}
    if "count_low" in table:
        low, high = table["count_low"], table["count_high"]
        found["coverage"] = analysis.interval_coverage(truth, low, high)
        found["width"] = unit * (high - low).sum()
        found["interval score"] = found["width"] + 20 * unit * (truth - truth.clip(low, high)).abs().sum()
    return found


def district_trial(key: Any) -> dict[str, float]:
    counts, truth = districts()[key]
    result = fitted(data := Margins(counts, by="unit"))
    found = {"Goodman": scores(analysis.goodman_table(data, *VOTES), truth)["error"]}
    return scores(result.table(*VOTES), truth) | found | {"converged": result.converged}


def elections() -> pd.DataFrame:
    """All 565 districts, each fitted alone, beside Goodman's regression and the published errors."""
    keys = list(districts())
    table = pd.DataFrame(run_all(district_trial, [[key] for key in keys]), [election for election, _ in keys])
    table = pd.concat([table.groupby(level=0).mean(), table.mean().to_frame("all").T])
    return table.assign(**{name: pd.Series(errors, ["all", "SCO_2007"]) for name, errors in PUBLISHED.items()})


def simulated(
    count: int, seed: int, sizes: Any, evenness: float, loyalty: float, swing: float, own: float
) -> pd.Series:
    """Each area's 5 x 5 table. Its logits have a ``swing`` for each column, and an effect of each cell's ``own``."""
    generator = np.random.default_rng(seed)
    rows = generator.multinomial(generator.integers(*sizes, count), generator.dirichlet(np.full(5, evenness), count))
    logits = loyalty * np.eye(5) + 0.3 * generator.standard_normal((5, 5))
    logits = logits + swing * generator.standard_normal((count, 1, 5)) + own * generator.standard_normal((count, 5, 5))
    tables = generator.multinomial(rows, special.softmax(logits, axis=2))
    return pd.Series(tables.ravel(), pd.MultiIndex.from_product(map(range, tables.shape), names=CELL))


def true_tables(name: Any) -> pd.Series:
    """People by `CELL`: of a set of precincts, of two variables of the stops, or of the flights."""
    if name == "flights":
        return load_flights().days.value_counts(["day", "departure", "arrival"]).rename_axis(CELL)
    if name.startswith("stops"):
        return read("stops/records.csv.gz").value_counts(["area", *name.split()[1:]]).rename_axis(CELL)
    return read(f"precincts/{name}.csv").set_index(CELL)["count"]


def margins_of(truth: pd.Series, records: pd.DataFrame | None = None) -> Margins:
    sides = {side: truth.groupby(["unit", side]).sum().rename_axis(["unit", "level"]) for side in CELL[1:]}
    return Margins(pd.concat(sides, names=["variable"]).reset_index(name="count"), records, by="unit")


def known_areas_trial(truth: pd.Series) -> dict[str, float]:
    result, region = fitted(data := margins_of(truth), "row"), truth.groupby(CELL[1:]).sum()
    each = scores(result.table(*CELL[1:], by="unit"), truth)
    plain = {"Goodman": scores(analysis.goodman_table(data, *CELL[1:]), region)["error"]}
    return scores(result.table(*CELL[1:]), region) | plain | {f"areas' {name}": each[name] for name in list(each)[:2]}


def with_mean(names: list[str]) -> pd.DataFrame:
    table = pd.DataFrame(run_all(known_areas_trial, [[true_tables(name)] for name in names]), names)
    return pd.concat([table, table.mean().to_frame(f"the mean of these {len(names)}").T])


def precincts() -> pd.DataFrame:
    """The region's table, and each area's."""
    return with_mean(["senc", "census1910", "registration"])


def context() -> pd.DataFrame:
    """The same where people also follow their neighbours."""
    return with_mean(["stops race problem", "stops race person_search", "star", "hsb82", "flights"])


def other_stops() -> pd.DataFrame:
    """The same on pairs of variables that played no part in choosing the priors."""
    pairs = ["race vehicle_search", "race hours", "gender person_search", "problem vehicle_search", "hours weekend"]
    return with_mean([f"stops {pair}" for pair in pairs])


def swing() -> pd.DataFrame:
    """500 simulated areas of 800 people, with loyalties near 0.8, over four seeds. Rows are Dirichlet(evenness)."""
    trials = list(itertools.product([0.0, 0.3], [2.0, 4.0, 8.0], range(4)))
    truths = [[simulated(500, seed, (800, 801), evenness, 2.8, size, 0.0)] for size, evenness, seed in trials]
    table = pd.DataFrame(run_all(known_areas_trial, truths), pd.MultiIndex.from_tuples(trials))
    return table.groupby(level=[0, 1]).mean().rename_axis(["swing", "evenness"])


def with_neighbours(share: float, swing: float, seed: int) -> pd.Series:
    """200 areas of 800 people, 2 x 2. A person's logit is this ``share`` their area's mean, and else their row's."""
    generator = np.random.default_rng(seed)
    rows = generator.multinomial(800, generator.dirichlet([2.0, 2.0], 200))
    own = np.array([1.2, -1.2])
    logits = (1 - share) * own + share * (rows @ own / 800)[:, None] + swing * generator.standard_normal((200, 1))
    first = generator.binomial(rows, special.expit(logits))
    tables = np.stack([first, rows - first], -1)
    return pd.Series(tables.ravel(), pd.MultiIndex.from_product(map(range, tables.shape), names=CELL))


def neighbours() -> pd.DataFrame:
    """Two seeds, by an area's swing and by how far people follow their neighbours, which no margin shows."""
    trials = list(itertools.product([0.0, 0.3, 1.0], [0.1, 0.3, 1.0], range(2)))
    truths = [[with_neighbours(share, size, seed)] for size, share, seed in trials]
    table = pd.DataFrame(run_all(known_areas_trial, truths), pd.MultiIndex.from_tuples(trials))
    return table.groupby(level=[0, 1]).mean().rename_axis(["swing", "neighbours"])


def simulation_trial(seed: int) -> dict[str, float]:
    like = margins_of(simulated(60, seed, (100, 600), 2.0, 0.0, 0.0, 0.0).loc[:, :2, :2])
    everyone = AreaCrosstab(given="row").simulate(like, seed=seed).truth["everyone"]
    return known_areas_trial(everyone.value_counts(CELL))


def simulations() -> pd.DataFrame:
    """Sixty draws of the model itself, each of 60 areas and 3 x 3 cells."""
    return pd.DataFrame(run_all(simulation_trial, [[seed] for seed in range(60)])).agg(["mean", "sem"])


def survey_trial(key: Any, how: str) -> dict[str, float]:
    (counts, truth), generator = districts()[key], np.random.default_rng(0)
    people = truth.index.repeat(truth).to_frame(index=False)
    codes = [pd.factorize(people[name])[0] for name in VOTES]
    response = np.exp(sum(0.7 * generator.standard_normal(own.max() + 1)[own] for own in codes) * (how == "selected"))
    data = Margins(
        counts, people.sample(500 * (how != "none"), weights=response, replace=True, random_state=0), by="unit"
    )
    raking = scores(analysis.raked_table(data, *VOTES), truth)["error"] if len(data.records) else np.nan
    return scores(fitted(data).table(*VOTES), truth) | {"raking": raking}


def survey() -> pd.DataFrame:
    """Every 28th district, with 500 people: a fair sample, or one whose response depends on both variables."""
    trials = [(key, how) for how in ("none", "fair", "selected") for key in list(districts())[::28]]
    return pd.DataFrame(run_all(survey_trial, trials), [how for _, how in trials]).groupby(level=0, sort=False).mean()


def timed(areas: int = 0, records: int = 0) -> list[dict[str, float]]:
    """Of Aoraki three times, or once of so many simulated areas."""
    counts, truth = districts()["NZ_2002", "Aoraki"]
    names, runs = CELL[1:] if areas else VOTES, []
    if areas:
        each = simulated(areas, 0, (200, 1500), 2.0, 2.0, 0.0, 0.3)
        survey = each.sample(records, weights=each, replace=True, random_state=0).index.to_frame(index=False)
        truth = each.groupby(names).sum()
    for _ in range(1 if areas else 3):
        start = time.perf_counter()
        result = fitted(margins_of(each, survey) if areas else Margins(counts, by="unit"))
        table, _ = result.table(*names), result.table(*names, by="unit")
        runs.append({"seconds": time.perf_counter() - start} | scores(table, truth))
    return runs


def speed() -> pd.DataFrame:
    """From the margins to every area's table, in a process of its own."""
    cases = {"Aoraki": (), "20,000 areas": (20_000,), "5,000 areas and 2,000 records": (5000, 2000)}
    return pd.DataFrame({name: medians(timed, *case) for name, case in cases.items()}).T


def by_pyei() -> list[dict[str, float]]:
    from pyei.r_by_c import RowByColumnEI

    counts, truth = districts()["NZ_2002", "Aoraki"]
    rows, columns = (
        counts[counts["variable"] == name].pivot(index="level", columns="unit", values="count") for name in VOTES
    )
    start, model, sizes = time.perf_counter(), RowByColumnEI(model_name="multinomial-dirichlet"), rows.sum()
    model.fit(
        (rows / sizes).to_numpy(), (columns / sizes).to_numpy(), sizes.to_numpy(), list(rows.index), list(columns.index)
    )
    draws = (model.sampled_voting_prefs * rows.sum(axis=1).to_numpy()[:, None]).reshape(-1, len(rows) * len(columns))
    table = pd.MultiIndex.from_product([rows.index, columns.index], names=VOTES).to_frame(index=False)
    low, high = np.quantile(draws, [0.05, 0.95], axis=0)
    table = table.assign(count=draws.mean(axis=0), count_low=low, count_high=high)
    return [{"seconds": time.perf_counter() - start} | scores(table, truth)]


def peer() -> pd.DataFrame:
    """Aoraki 2002, side by side with pyei at its defaults, which must be installed."""
    return pd.DataFrame({"AreaCrosstab": medians(timed), "pyei": medians(by_pyei)}).T


if __name__ == "__main__":
    main(elections, swing, neighbours, context, other_stops, precincts, simulations, survey, speed, peer)
