"""Section 4 of Iwata and Marumo (2020): Tables 4 to 6 and Figure 2."""

import functools
import warnings
from collections.abc import Sequence
from importlib import resources
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from cobayes.analysis.estimators import PAIR_METHODS, as_table, estimate_pairs, program_estimate
from cobayes.analysis.metrics import cooccurrence_error, pair_errors
from cobayes.analysis.papers.running import Report, Trials
from cobayes.data import Aggregates, InputError, load_movielens, load_sushi

EIGHT = list(PAIR_METHODS[:8])
_TABLE_5 = [0.121, 0.031, 0.014, 0.170, 0.142, 0.068, 0.211, 0.242]
_TABLE_6 = [0.0169, 0.4219, 0.0167, 0.3952, 0.0164, 0.0154, 0.3597, 0.0147]
_SAME_AS = {0.0: "EB+A", 0.5: "Proposed", 1.0: "CGM+A"}


class Grid(NamedTuple):
    """A data set's settings. Figure 2 varies one at a time, from 20 records and the last number of items."""

    records: Sequence[int]
    items: Sequence[int]
    weights: Sequence[float]


_TENTHS = [tenth / 10 for tenth in range(11)]
FULL = {
    "sushi": Grid(range(10, 51, 10), range(2, 11), _TENTHS),
    "movielens": Grid(range(10, 51, 10), [50, 100, 200], _TENTHS),
}
QUICK = {
    "sushi": Grid([10, 20, 50], [5, 10], [0, 0.2, 0.5, 0.8, 1]),
    "movielens": Grid([20, 50], [20, 50], [0, 0.5, 1]),
}


@functools.cache
def _population(name: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    if name == "movielens-1m":
        million = load_movielens("1m", download=False)
        records = million.records
        return records.loc[:, records.sum() > 300], million.genres
    source = load_sushi() if name == "sushi" else load_movielens()
    return source.records, source.features


def _sample(name: str, records: int, items: int, seed: int) -> tuple[Aggregates, pd.DataFrame]:
    everyone, features = _population(name)
    everyone = everyone.sample(min(items, everyone.shape[1]), axis=1, random_state=seed)
    return Aggregates.from_population(everyone, records, features, validation=10, seed=seed), everyone


def method_trial(name: str, records: int, items: int, seed: int) -> dict[str, Any]:
    """Every method on one sample: its error, its share of the pairs won among the eight, and few pairs' errors."""
    data, everyone = _sample(name, records, items, seed)
    errors = pd.DataFrame(
        {method: pair_errors(estimate_pairs(method, data, seed), everyone) for method in PAIR_METHODS}
    )
    best = errors[EIGHT].le(errors[EIGHT].min(axis=1) + 1e-12, axis=0)
    wins = best.div(best.sum(axis=1), axis=0).mean()
    return {
        "error": errors.mean().to_dict(),
        "wins": wins.to_dict(),
        "pairs": errors.to_numpy().tolist() if items <= 10 else None,
    }


def weight_trial(name: str, items: int, weight: float, seed: int) -> float:
    """The proposed method's error at one lambda."""
    data, everyone = _sample(name, 20, items, seed)
    return cooccurrence_error(as_table(data, program_estimate(data, seed, latent_weight=weight)), everyone)


def _p_values(errors: np.ndarray, against: np.ndarray) -> np.ndarray:
    """Paired t-tests over the first dimension, which is of repetitions."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # for a single repetition, or a method against itself
        return stats.ttest_rel(errors, np.broadcast_to(against, errors.shape)).pvalue


def _summary(trials: Sequence[dict[str, Any]]) -> pd.DataFrame:
    errors = pd.DataFrame([trial["error"] for trial in trials])
    p_values = _p_values(errors.to_numpy(), errors[["Proposed"]].to_numpy())
    summary = {
        "error": errors.mean(),
        "standard_error": errors.sem(),
        "p_against_proposed": p_values,
        "repetitions": len(errors),
    }
    return pd.DataFrame(summary).rename_axis("method")


def _table_4(report: Report, trials: Sequence[dict[str, Any]]) -> None:
    with resources.files(__package__).joinpath("published_table4.csv").open() as file:
        published = pd.read_csv(file, index_col=[0, 1])
    ours = estimate_pairs("IND", _sample("sushi", 20, 10, 0)[0])
    position = {frozenset(pair): at for at, pair in enumerate(zip(ours["item_a"], ours["item_b"], strict=True))}
    errors = np.array([trial["pairs"] for trial in trials])[:, [position[frozenset(pair)] for pair in published.index]]
    means, eight = errors.mean(axis=0), errors[..., :8]
    # As in the paper, a method is among the best for a pair unless a t-test at 5% tells it from the best one.
    tied = ~(_p_values(eight, np.take_along_axis(eight, means[:, :8].argmin(axis=1)[None, :, None], 2)) < 0.05)
    table = pd.DataFrame(means, index=published.index, columns=list(PAIR_METHODS))
    table["best"] = [" ".join(np.array(EIGHT)[row]) for row in tied]
    report.tables["table4"] = table.join(published.add_prefix("published "))
    summary = _summary(trials).assign(published=published.mean(), pairs_best=pd.Series(tied.sum(axis=0), EIGHT))
    summary["published_pairs_best"] = pd.Series([15, 0, 0, 4, 4, 0, 4, 30], EIGHT)
    report.add(
        "table4_summary", "Table 4: sushi, 20 records, mean over the 45 pairs (each pair is in table4.csv)", summary
    )
    matches = int((np.abs(table["IND"] - published["IND"]) <= 0.0005 + 1e-9).sum())
    report.text.append(f"IND matches the published column to three decimals for {matches} of 45 pairs.")


def _draw(table: pd.DataFrame, label: str, axes: Any) -> None:
    for ax, (name, part) in zip(axes, table.groupby("data", sort=False), strict=True):
        for method, line in part.groupby("method", sort=False):
            style = {"marker": "o", "markersize": 3, "linewidth": 2.2 if method in ("Proposed", "Copula") else 1}
            ax.errorbar(line[label], line["error"], line["standard_error"].fillna(0), label=method, **style)
        ax.set(
            title=name,
            xlabel=label,
            ylabel="absolute error (Eq. 11)",
            yscale="log" if part["method"].nunique() > 1 else "linear",
        )
    axes[-1].legend(fontsize=7, frameon=False, loc="center left", bbox_to_anchor=(1, 0.5))


def reproduce(trials: Trials, quick: bool = False, repetitions: int | None = None, seed: int = 0) -> Report:
    """Run everything. The tables have the paper's 30 repetitions even if Figure 2 has fewer, unless ``quick``."""
    grids, count = QUICK if quick else FULL, repetitions or (2 if quick else 30)
    settings = {(name, records, grid.items[-1]): count for name, grid in grids.items() for records in grid.records}
    settings |= {(name, 20, items): count for name, grid in grids.items() for items in grid.items}
    in_tables = count if quick else max(count, 30)
    settings["sushi", 20, 10] = max(in_tables, 3)
    settings["movielens", 20, grids["movielens"].items[-1]] = in_tables
    for name in grids:
        _population(name)  # any download happens once, here, and not in each worker
    try:
        _population("movielens-1m")
        settings["movielens-1m", 10, 100] = in_tables
    except InputError:
        pass
    weights = [(name, grid.items[-1], float(w)) for name, grid in grids.items() for w in grid.weights]
    wanted: list[tuple[Any, ...]] = [
        (method_trial, *key, seed + at) for key, times in settings.items() for at in range(times)
    ]
    wanted += [(weight_trial, *key, seed + at) for key in weights if key[2] not in _SAME_AS for at in range(count)]
    wanted.sort(key=lambda trial: (trial[1:4] != ("sushi", 20, 10), trial[-1]))
    found: dict[tuple[Any, ...], list[Any]] = {}
    for trial, result in zip(wanted, trials.run(wanted), strict=True):
        found.setdefault(trial[:-1], []).append(result)

    report = Report(["# Iwata and Marumo (2020), rerun"])
    _table_4(report, found[method_trial, "sushi", 20, 10])
    films = found[method_trial, "movielens", 20, grids["movielens"].items[-1]]
    wins = {
        "share_of_pairs_won": pd.DataFrame([trial["wins"] for trial in films]).mean(),
        "published_share": pd.Series(_TABLE_5, EIGHT),
    }
    report.add(
        "table5",
        f"Table 5: MovieLens, 20 records, {grids['movielens'].items[-1]} items",
        _summary(films).assign(**wins),
    )
    if million := found.get((method_trial, "movielens-1m", 10, 100)):
        report.add("table6", "Table 6: MovieLens-1M", _summary(million).assign(published=pd.Series(_TABLE_6, EIGHT)))
    else:
        report.text += [
            "## Table 6",
            "Not run: MovieLens-1M is not at hand. Fetch it with `load_movielens('1m')`, and run this again.",
        ]

    by_records = {
        (name, n): _summary(found[method_trial, name, n, grid.items[-1]])
        for name, grid in grids.items()
        for n in grid.records
    }
    by_items = {
        (name, n): _summary(found[method_trial, name, 20, n]) for name, grid in grids.items() for n in grid.items
    }
    by_weight = {}
    for name, items, weight in weights:
        shared = [trial["error"][_SAME_AS.get(weight, "IND")] for trial in found[method_trial, name, 20, items][:count]]
        errors = found.get((weight_trial, name, items, weight), shared)
        by_weight[name, weight] = _summary([{"error": {"Proposed": error}} for error in errors])
    for letter, label, parts in (("a", "records", by_records), ("b", "items", by_items), ("c", "lambda", by_weight)):
        table = pd.concat(parts, names=["data", label])
        report.tables[f"figure2{letter}"] = table
        report.figures[f"figure2{letter}"] = (functools.partial(_draw, table.reset_index(), label), 2)
    report.text.append(
        f"Figure 2 has {count} repetition(s) a point; its numbers and t-tests are in figure2a.csv to figure2c.csv."
    )
    return report
