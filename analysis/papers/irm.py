"""Section 4 of Suzuki et al. (2012): Table 1 and Figures 2 to 4."""

import functools
from typing import Any

import numpy as np
import pandas as pd

from cobayes.analysis import baselines, metrics
from cobayes.analysis.papers.running import Report, Trials
from cobayes.data import Relation, load_movielens
from cobayes.inference import fit
from cobayes.models import IRM, ContinuousIRM, CorrectedIRM

AXES = ["user", "movie"]
THRESHOLDS = [0.001, 0.01, *(tenth / 10 for tenth in range(1, 10))]
MODELS = ["Continuous IRM", "Original IRM", "count x count", "CorrectedIRM"]
_RATES = np.linspace(0, 1, 101)
_PUBLISHED = {
    "Prediction accuracy": ("0.560 ± 0.009", "0.523 ± 0.007"),
    "AUC": ("0.845 ± 0.044", "0.807 ± 0.015"),
    "Coverage": ("4.600 ± 1.000", "3.240 ± 0.523"),
    "Purity": ("0.437 ± 0.004", "0.434 ± 0.003"),
    "Recommendation accuracy": ("0.613 ± 0.010", "0.600 ± 0.022"),
}


@functools.cache
def movielens_fold(number: int, centred: bool = False) -> tuple[Relation, pd.DataFrame]:
    """A fold's training relation, and its test ratings with as many cells that are in neither part.

    The test cells have ``is_present`` and the user's ``user_mean``, which ``centred`` takes off all ratings.
    """
    movielens = load_movielens()
    everything, (train, test) = Relation.from_frame(movielens.ratings, AXES), movielens.fold(number)
    means = train.groupby("user")["rating"].mean()
    train, test = (
        part.assign(user_mean=part["user"].map(means).fillna(train["rating"].mean())) for part in (train, test)
    )
    if centred:
        train, test = (part.assign(rating=part["rating"] - part["user_mean"], user_mean=0.0) for part in (train, test))
    relation = Relation.from_frame(train, AXES, ["rating"], labels=everything.labels)
    return relation, baselines.with_absent(test, baselines.absent_cells(everything, len(test)))


def trial(name: str, fold: int, seed: int) -> dict[str, Any]:
    """One start of one model on one fold."""
    train, test = movielens_fold(fold, centred=name != "CorrectedIRM")
    rated, scores = test["is_present"].to_numpy(), dict[str, Any]()
    liked = (test["rating"] >= test["user_mean"])[rated]
    if name == "count x count":
        chance = baselines.count_product(train, test) / train.entries
    else:
        if name == "Original IRM":  # a rating below the user's mean counts as no rating
            train = Relation.from_frame(train.to_frame()[train.values[:, 0] >= 0], AXES, labels=train.labels)
        model = {"Continuous IRM": ContinuousIRM, "Original IRM": IRM, "CorrectedIRM": CorrectedIRM}[name]()
        result = fit(model, train, seed=seed, restarts=1, progress=False)
        predicted, clusters, genres = (
            result.predict(test[AXES], level=None),
            result.clusters("movie"),
            load_movielens().genres,
        )
        chance = predicted["presence"].to_numpy()
        scores = {"Coverage": metrics.class_coverage(clusters, genres), "Purity": metrics.purity(clusters, genres)}
        scores["sizes"] = np.bincount(clusters["cluster"]).tolist()
        if name == "Original IRM":
            scores["thresholds"] = [float(np.mean((chance[rated] >= threshold) == liked)) for threshold in THRESHOLDS]
        else:
            scores["Recommendation accuracy"] = float(
                np.mean((predicted["rating_mean"] > test["user_mean"])[rated] == liked)
            )
    curve = np.interp(_RATES, *metrics.roc_curve(rated, chance).to_numpy().T).tolist()
    return scores | {
        "Prediction accuracy": float(np.mean((chance >= 0.5) == rated)),
        "AUC": metrics.auc(rated, chance),
        "roc": curve,
    }


def _roc(table: pd.DataFrame, ax: Any) -> None:
    table.plot(ax=ax, ylabel="true positive rate", title="Presence, first fold")


def _sizes(table: pd.DataFrame, ax: Any) -> None:
    table.plot.bar(ax=ax, ylabel="movies", title="Clusters of movies, first fold", width=0.8, rot=0, fontsize=7)


def _recommendation(table: pd.DataFrame, others: pd.DataFrame, ax: Any) -> None:
    ax.bar(table.index.astype(str), table["mean"], yerr=table["std"], color="C1", label="Original IRM")
    for name, colour in zip(others.columns, ("C0", "C3"), strict=True):
        ax.axhline(others[name]["mean"], color=colour, label=name)
    ax.set(xlabel="the original IRM's threshold", ylabel="recommendation accuracy", ylim=(0.4, 0.76))
    ax.tick_params(labelsize=8)
    ax.legend(frameon=False, fontsize=8, ncols=3, loc="upper center")


def reproduce(trials: Trials, quick: bool = False, repetitions: int | None = None, seed: int = 0) -> Report:
    """Five folds of five runs, or of two if ``quick``. Each run is one start."""
    runs = repetitions or (2 if quick else 5)
    movielens_fold(1)  # any download happens once, here, and not in each worker
    wanted = [(trial, name, fold, seed + run) for run in range(runs) for fold in range(1, 6) for name in MODELS]
    found = pd.DataFrame(trials.run(wanted), index=[each[1] for each in wanted])
    by_threshold = pd.DataFrame(found["thresholds"].dropna().tolist(), columns=THRESHOLDS)
    best = by_threshold.mean().idxmax()
    found.loc["Original IRM", "Recommendation accuracy"] = by_threshold[best].to_numpy()
    moments = {name: found.loc[name, list(_PUBLISHED)].agg(["mean", "std"]) for name in MODELS}
    shown = {
        name: [f"{mean:.3f} ± {std:.3f}" if mean == mean else "" for mean, std in each.T.to_numpy()]
        for name, each in moments.items()
    }
    published = pd.DataFrame(_PUBLISHED, index=["published continuous", "published original"]).T
    report = Report(
        ["# Suzuki et al. (2012), rerun", f"MovieLens-100K, five folds x {runs} run(s); mean ± standard deviation."]
    )
    report.add(
        "table1",
        "Table 1, and recommendation accuracy",
        pd.DataFrame(shown, index=list(_PUBLISHED)).join(published).rename_axis("measure"),
    )
    ahead = moments[MODELS[0]].loc["mean"] > moments[MODELS[1]].loc["mean"]
    report.text.append(
        f"The original IRM's best threshold for recommending is {best}. The continuous model is ahead of it on "
        + ("every row." if ahead.all() else f"all rows but: {', '.join(ahead.index[~ahead])}.")
    )
    first = found[~found.index.duplicated()]
    report.tables |= {
        "runs": found[list(_PUBLISHED)].assign(fold=[each[2] for each in wanted]).rename_axis("model"),
        "figure2": pd.DataFrame(first["roc"].to_dict(), index=pd.Index(_RATES, name="false positive rate")),
        "figure3": pd.DataFrame({name: pd.Series(first["sizes"][name]) for name in MODELS[:2]}).rename_axis("cluster"),
        "figure4": by_threshold.agg(["mean", "std"]).T.rename_axis("threshold"),
    }
    others = pd.DataFrame({name: moments[name]["Recommendation accuracy"] for name in (MODELS[0], MODELS[3])})
    report.figures = {
        "figure2": (functools.partial(_roc, report.tables["figure2"]), 1),
        "figure3": (functools.partial(_sizes, report.tables["figure3"]), 1),
        "figure4": (functools.partial(_recommendation, report.tables["figure4"], others), 1),
    }
    return report
