"""Whether the aggregate models yield to their data: python benchmarks/calibration.py [simulations] [extremes] ..."""

import itertools
import time
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from shared import main, read

from cobayes import analysis
from cobayes.analysis.workers import run_all
from cobayes.data import Aggregates, Margins
from cobayes.inference import ConvergenceWarning, fit
from cobayes.inference.report.drawing import INK, MUTED, save_plot
from cobayes.models import CopulaCooccurrence, Crosstab

SIMULATIONS = {10: 60, 30: 12, 100: 8}


def quietly(model: Any, data: Any, **options: Any) -> Any:
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        return fit(model, data, progress=False, **options)


def simulation_trial(items: int, seed: int) -> tuple[float, np.ndarray]:
    generator = np.random.default_rng(seed)
    like = Aggregates(pd.Series(generator.integers(1000, 10_000, items)).rename("item{}".format), 20_000)
    simulated = CopulaCooccurrence().simulate(like, records=40, seed=seed)
    result, everyone = quietly(CopulaCooccurrence(), simulated.data, seed=seed + 1), simulated.truth["everyone"]
    table = result.pairs()
    truth = analysis.true_tables(table, everyone)["both"]
    some = table.sample(45, random_state=seed)
    drawn = result.to_arviz(some, draws=128).posterior["both"].stack(sample=["chain", "draw"]).to_numpy()
    ranks = (drawn + generator.random(drawn.shape) < truth[some.index].to_numpy()[:, None] + 0.5).mean(axis=1)
    return analysis.interval_coverage(truth, table["both_low"], table["both_high"]), ranks


def simulations() -> pd.DataFrame:
    """The copula on its own simulations, with 40 records. Also draws docs/figures/ranks.png."""
    trials = [(items, seed) for items, count in SIMULATIONS.items() for seed in range(count)]
    coverage, ranks = zip(*run_all(simulation_trial, trials), strict=True)

    def draw(ax: Any) -> None:
        ax.hist(np.concatenate(ranks), np.linspace(0, 1, 11), density=True, color=MUTED, rwidth=0.92)
        ax.axhline(1, color=INK, linewidth=1)
        ax.set(xlabel="share of posterior draws below the true count", ylabel="density", xlim=(0, 1))

    save_plot(Path(__file__).parents[1] / "docs" / "figures" / "ranks.png", draw)
    return pd.Series(coverage, [items for items, _ in trials]).groupby(level=0).agg(["mean", "sem", "size"])


def extreme_trial(items: int, seed: int, method: str | None = None) -> dict[str, float]:
    generator = np.random.default_rng(seed)
    has, (first, second) = (
        generator.random((100_000, items)) < generator.uniform(0.1, 0.5, items),
        generator.random((2, 100_000)),
    )
    has[:, :4] = np.column_stack([first < 0.3, first > 0.7, second < 0.1, second < 0.3])
    data = Aggregates.from_population(pd.DataFrame(has.astype(int)), 200, seed=seed)
    both = quietly(CopulaCooccurrence(), data, seed=seed, method=method).pairs().set_index(["item_a", "item_b"])["both"]
    return {"exclusive": both[0, 1], "nested": both[2, 3]}


def extremes() -> pd.DataFrame:
    """Of 100,000 people, none has one pair and 10,000 have another (independence: 9,000 and 3,000). 200 records."""
    trials = list(itertools.product([10, 21, 60], range(3)))
    found = pd.DataFrame(run_all(extreme_trial, trials), index=[items for items, _ in trials])
    return found.groupby(level=0).agg(["min", "mean", "max"])


def husbands() -> pd.DataFrame:
    """Crosstab on adult with 10,000 records: the husbands who are female, of whom there is 1."""
    everyone = read("adult/records.csv").drop(columns="fnlwgt").dropna()
    data, start = Margins.from_population(everyone, 10_000), time.perf_counter()
    result = quietly(Crosstab(), data)
    table = result.table("relationship", "sex").assign(seconds=time.perf_counter() - start, converged=result.converged)
    return table[(table["relationship"] == "Husband") & (table["sex"] == "Female")]


def samplers() -> pd.DataFrame:
    """SVI against NUTS, on 32 dishes with 50 records: distances of means, and ratios of widths."""
    everyone, features = read("thanksgiving/records.csv").dropna(), read("thanksgiving/items.csv").set_index("item")
    data, rows = Aggregates.from_population(everyone, 50, features), {}
    lengths = {"nuts": {"chains": 2, "draws": 200}}
    for method in ("nuts", "svi"):
        start = time.perf_counter()
        table = quietly(CopulaCooccurrence(), data, method=method, **lengths.get(method, {})).pairs()
        width = table["both_high"] - table["both_low"]
        if method == "nuts":
            exact, exact_width = table["both"], width
        rows[method] = {
            "distance, in standard deviations": (
                (table["both"] - exact).abs() / exact_width.clip(lower=1) * 3.29
            ).mean(),
            "width": width.mean() / exact_width.mean(),
            "seconds": time.perf_counter() - start,
        }
    return pd.DataFrame(rows).T


if __name__ == "__main__":
    main(simulations, extremes, husbands, samplers)
