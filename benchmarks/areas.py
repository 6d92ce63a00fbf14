"""Tables for many areas: python benchmarks/areas.py [elections] [precincts] [survey] [speed] [peer]."""

import functools
import time
import warnings
from typing import Any

import numpy as np
import pandas as pd
from measuring import medians
from shared import main, read

from cobayes import analysis
from cobayes.analysis.workers import run_all
from cobayes.data import Margins
from cobayes.inference import ConvergenceWarning, fit
from cobayes.models import AreaCrosstab

VOTES = ["party", "candidate"]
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


def fitted(data: Margins) -> Any:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return fit(AreaCrosstab(), data, progress=False)


def scores(table: pd.DataFrame, truth: pd.Series) -> dict[str, float]:
    """The error is the percentage of people in the wrong cell; the width is in the same unit."""
    table = table.set_index(truth.index.names)
    truth = truth.reindex(table.index, fill_value=0)
    found = {"error": 50 * (table["count"] - truth).abs().sum() / truth.sum()}
    if "count_low" in table:
        found["coverage"] = analysis.interval_coverage(truth, table["count_low"], table["count_high"])
        found["width"] = 50 * (table["count_high"] - table["count_low"]).sum() / truth.sum()
    return found


def district_trial(key: Any, records: int = 0) -> dict[str, float]:
    counts, truth = districts()[key]
    people = truth.index.repeat(truth).to_frame(index=False).sample(records, random_state=0) if records else None
    result = fitted(data := Margins(counts, people, by="unit"))
    found = {"Goodman": scores(analysis.goodman_table(data, *VOTES), truth)["error"]}
    return scores(result.table(*VOTES), truth) | found | {"converged": result.converged}


def elections() -> pd.DataFrame:
    """All 565 districts, each fitted alone, beside Goodman's regression and the published errors."""
    keys = list(districts())
    table = pd.DataFrame(run_all(district_trial, [[key] for key in keys]), [election for election, _ in keys])
    table = pd.concat([table.groupby(level=0).mean(), table.mean().to_frame("all").T])
    return table.assign(**{name: pd.Series(errors, ["all", "SCO_2007"]) for name, errors in PUBLISHED.items()})


def precinct_trial(name: str) -> dict[str, float]:
    truth = read(f"precincts/{name}.csv").set_index(["unit", "row", "column"])["count"]
    sides = {side: truth.groupby(["unit", side]).sum().rename_axis(["unit", "level"]) for side in ("row", "column")}
    result = fitted(data := Margins(pd.concat(sides, names=["variable"]).reset_index(), by="unit"))
    region, each = truth.groupby(["row", "column"]).sum(), scores(result.table("row", "column", by="unit"), truth)
    found = {"Goodman": scores(analysis.goodman_table(data, "row", "column"), region)["error"]}
    return scores(result.table("row", "column"), region) | found | {f"areas' {name}": each[name] for name in each}


def precincts() -> pd.DataFrame:
    """The region's table, and each area's."""
    names = ["senc", "census1910", "registration"]
    return pd.DataFrame(run_all(precinct_trial, [[name] for name in names]), names)


def survey() -> pd.DataFrame:
    """Every 28th district, with and without 500 people drawn from its true table."""
    trials = [(key, records) for records in (0, 500) for key in list(districts())[::28]]
    return pd.DataFrame(run_all(district_trial, trials), [records for _, records in trials]).groupby(level=0).mean()


def many_areas(count: int = 20_000) -> tuple[pd.DataFrame, pd.Series]:
    """A 5 x 5 table, whose rates vary by area."""
    generator = np.random.default_rng(0)
    rows = generator.multinomial(generator.integers(200, 1500, count), generator.dirichlet(np.full(5, 2.0), count))
    rates = np.exp(
        2 * np.eye(5) + 0.5 * generator.standard_normal((5, 5)) + 0.3 * generator.standard_normal((count, 5, 5))
    )
    tables = generator.multinomial(rows, rates / rates.sum(axis=2, keepdims=True))
    sides = {name: pd.DataFrame(tables.sum(axis)).stack() for name, axis in zip(VOTES, (2, 1), strict=True)}
    counts = pd.concat(sides, names=["variable", "unit", "level"]).reset_index(name="count")
    return counts, pd.DataFrame(tables.sum(axis=0)).stack().rename_axis(VOTES)


def timed(name: str) -> list[dict[str, float]]:
    counts, truth = districts()["NZ_2002", name] if name == "Aoraki" else many_areas()
    start = time.perf_counter()
    result = fitted(Margins(counts, by="unit"))
    table, _ = result.table(*VOTES), result.table(*VOTES, by="unit")
    return [{"seconds": time.perf_counter() - start} | scores(table, truth)]


def speed() -> pd.DataFrame:
    """From the margins to every area's table, in a process of its own."""
    return pd.DataFrame({name: medians(timed, name) for name in ("Aoraki", "20,000 areas")}).T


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
    return pd.DataFrame({"AreaCrosstab": medians(timed, "Aoraki"), "pyei": medians(by_pyei)}).T


if __name__ == "__main__":
    main(elections, precincts, survey, speed, peer)
