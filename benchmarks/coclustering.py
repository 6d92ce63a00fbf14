"""Co-clustering on real and simulated data: python benchmarks/coclustering.py [part ...]."""

import itertools
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from shared import main, read, score_fold

from cobayes import analysis, models
from cobayes.analysis.papers.irm import AXES, movielens_fold
from cobayes.analysis.workers import run_all
from cobayes.data import Relation, load_flights, load_movielens
from cobayes.inference import fit
from cobayes.inference.report.drawing import save_plot

ASPECTS = ["Rating", "Food", "Service", "Ambience", "Value"]
PREDICTORS = ["FactorIRM", "CorrectedIRM"]


def fold_trial(model: str, number: int) -> dict[str, float]:
    train, test = movielens_fold(number)
    result, rated = fit(getattr(models, model)(), train, progress=False), test[test["is_present"]]
    predicted = result.predict(rated[AXES])
    coverage = analysis.interval_coverage(rated["rating"], predicted["rating_low"], predicted["rating_high"])
    return score_fold(result, test) | {"coverage": coverage}


def movielens() -> pd.DataFrame:
    """The five official folds, raw ratings."""
    trials = list(itertools.product(PREDICTORS, range(1, 6)))
    table = pd.DataFrame(run_all(fold_trial, trials), index=pd.MultiIndex.from_tuples(trials))
    return pd.concat({"u1": table.xs(1, level=1), "mean of five": table.groupby(level=0, sort=False).mean()})


def million_trial(model: str) -> dict[str, float]:
    train, test = analysis.hide_entries(Relation.from_frame(load_movielens("1m").ratings, AXES, ["rating"]), 0.1)
    began, result = time.perf_counter(), fit(getattr(models, model)(), train, progress=False)
    return {"seconds": time.perf_counter() - began} | score_fold(result, test)


def million() -> pd.DataFrame:
    """MovieLens-1M with a tenth of the ratings hidden, against as many absent cells. One core."""
    return pd.DataFrame(run_all(million_trial, [(model,) for model in PREDICTORS]), index=PREDICTORS)


def ordinal_trial(model: str) -> dict[str, float]:
    (train, test), began = movielens_fold(1), time.perf_counter()
    result, rated = (
        fit(getattr(models, model)(likelihood=models.Ordinal()), train, progress=False),
        test[test["is_present"]],
    )
    seconds, predicted = time.perf_counter() - began, result.predict(rated[AXES])
    ends = {"lowest": predicted["rating_low"].min(), "highest": predicted["rating_high"].max()}
    return {"seconds": seconds} | score_fold(result, test) | ends | {"log score": result.log_score(rated).mean()}


def ordinal() -> pd.DataFrame:
    """Fold u1 with the Ordinal likelihood, and the ends of its 90% intervals. One core."""
    return pd.DataFrame(run_all(ordinal_trial, [(model,) for model in PREDICTORS]), index=PREDICTORS)


def calibration() -> pd.DataFrame:
    """MovieLens with a uniform tenth of all cells unknown. Also draws docs/figures/calibration.png."""
    train, test = analysis.hide_cells(Relation.from_frame(load_movielens().ratings, AXES, ["rating"]))
    chance = fit(models.CorrectedIRM(), train, progress=False).predict(test[AXES], level=None)["presence"]
    path = Path(__file__).parent.parent / "docs" / "figures" / "calibration.png"
    save_plot(
        path, lambda ax: analysis.plot_calibration(test["is_present"], chance, label="CorrectedIRM", ax=ax), (4.4, 4.2)
    )
    return analysis.calibration(test["is_present"], chance)


def opentable(values: list[str]) -> Relation:
    return Relation.from_frame(read("opentable/ratings.csv"), ["uid", "ItemID"], values, duplicates="mean")


def food() -> Relation:
    ratings, axes = read("food_world_cup/ratings.csv"), ["respondent", "cuisine"]
    listed = pd.MultiIndex.from_frame(pd.concat([ratings[axes], read("food_world_cup/unfamiliar.csv")]))
    unknown = pd.MultiIndex.from_product(listed.levels).difference(listed).to_frame(index=False, name=axes)
    return Relation.from_frame(ratings, axes, ["rating"], unknown)


def other_trial(name: str, model: str) -> dict[str, float]:
    if name == "flights":
        relation = Relation.from_frame(load_flights().routes, ["aircraft", "destination"], ["arrival_delay"])
    else:
        relation = food() if name == "food_world_cup" else opentable(["Rating"])
    (train, test), value = analysis.hide_entries(relation), relation.value_names[0]
    predicted = fit(getattr(models, model)(), train, progress=False).predict(test, level=None)
    return {
        "AUC": analysis.auc(test["is_present"], predicted["presence"]),
        "count x count": analysis.auc(test["is_present"], analysis.count_product(train, test)),
        "RMSE": analysis.rmse(test[value], predicted[f"{value}_mean"]),
        "ridge offsets": analysis.rmse(test[value], analysis.ridge_offsets(train, test)),
    }


def others() -> pd.DataFrame:
    """A fifth of the present cells hidden, against as many absent ones."""
    trials = list(itertools.product(["flights", "food_world_cup", "opentable"], PREDICTORS))
    return pd.DataFrame(run_all(other_trial, trials), index=pd.MultiIndex.from_tuples(trials))


def vectors() -> pd.DataFrame:
    """The RMSE of opentable's hidden overall ratings, by which other components are given."""
    train, test = analysis.hide_entries(opentable(ASPECTS))
    result, test = fit(models.CorrectedIRM(), train, progress=False), test[test["is_present"]]
    given = {"none": [], "Food": ["Food"], "all four": ASPECTS[1:]}
    means = {
        name: result.predict(test[["uid", "ItemID", *columns]], level=None)["Rating_mean"]
        for name, columns in given.items()
    }
    return pd.DataFrame({"RMSE": {name: analysis.rmse(test["Rating"], mean) for name, mean in means.items()}})


def tensor_trial(name: str, model: str, seed: int) -> dict[str, float]:
    frame = read(f"{name}/{name}.csv")
    train, test = analysis.hide_cells(Relation.from_frame(frame, list(frame.columns[:3])), seed=seed)
    result = fit(getattr(models, model)(), train, progress=False)
    scores = {"average precision": analysis.average_precision(test["is_present"], result.predict(test)["presence"])}
    if name == "kinship":
        scores["purity by section"] = analysis.purity(
            result.clusters("ego"), read("kinship/people.csv").set_index("person")["section"]
        )
    return scores


def tensors() -> pd.DataFrame:
    """A tenth of the cells unknown, and a clustering for each axis: means of five splits."""
    trials = list(itertools.product(["umls", "kinship"], ["CorrectedIRM", "IRM"], range(5)))
    scores = pd.DataFrame(run_all(tensor_trial, trials), index=pd.MultiIndex.from_tuples(trials))
    return scores.groupby(level=[0, 1], sort=False).mean()


def planted_trial(count: int, model: str) -> dict[str, Any]:
    generator, sizes = np.random.default_rng(count), np.linspace(1, 3, count)
    truth = {
        axis: generator.permutation(np.searchsorted(sizes.cumsum() / sizes.sum(), (np.arange(1000) + 0.5) / 1000))
        for axis in "ab"
    }
    blocks = np.ix_(truth["a"], truth["b"])
    values = generator.standard_normal((count, count))[blocks] + generator.standard_normal((1000, 1000))
    values[generator.random((1000, 1000)) > generator.uniform(0.02, 0.3, (count, count))[blocks]] = np.nan
    result = fit(getattr(models, model)(), Relation.from_array(values, ["a", "b"]), progress=False)
    found = {axis: result.clusters(axis)["cluster"].to_numpy() for axis in "ab"}
    index = min(analysis.adjusted_rand_index(found[axis], truth[axis]) for axis in "ab")
    return {"rows": found["a"].max() + 1, "columns": found["b"].max() + 1, "lower adjusted Rand index": index}


def planted() -> pd.DataFrame:
    """Clusters found in 1,000 x 1,000 simulated matrices."""
    trials = list(itertools.product([3, 8, 15], ["ContinuousIRM", *PREDICTORS]))
    return pd.DataFrame(run_all(planted_trial, trials), index=pd.MultiIndex.from_tuples(trials))


def student() -> pd.DataFrame:
    """ContinuousIRM on fold u1 with each likelihood: four restarts, ratings less the user's mean."""
    (train, test), rows = movielens_fold(1, centred=True), {}
    for likelihood in (models.NormalWishart(), models.StudentT()):
        began = time.perf_counter()
        result = fit(models.ContinuousIRM(likelihood=likelihood), train, progress=False)
        rows[type(likelihood).__name__] = {"seconds": time.perf_counter() - began} | score_fold(result, test)
    return pd.DataFrame(rows).T


if __name__ == "__main__":
    main(movielens, million, ordinal, calibration, others, vectors, tensors, planted, student)
