"""What features of MovieLens-100K's films and users add: python benchmarks/features.py [part ...]."""

import itertools
import warnings

import numpy as np
import pandas as pd
from shared import main, score_fold

from cobayes import models
from cobayes.analysis import baselines
from cobayes.analysis.papers.irm import AXES, movielens_fold
from cobayes.analysis.workers import run_all
from cobayes.data import InputWarning, Relation, load_movielens
from cobayes.inference import fit

MODELS = ["FactorIRM", "CorrectedIRM"]


def new_films_trial(model: str, given: str, seed: int) -> dict[str, float]:
    warnings.simplefilter("ignore", InputWarning)  # that the films are new
    movielens, generator = load_movielens(), np.random.default_rng(seed)
    ratings, films = movielens.ratings, movielens.features
    is_new = ratings["movie"].isin(generator.choice(films.index, len(films) // 5, replace=False))
    train = Relation.from_frame(
        ratings[~is_new], AXES, ["rating"], features={"movie": films} if given == "features" else None
    )
    new = Relation.from_frame(ratings[is_new], AXES, labels={"user": train.labels["user"]})
    test = baselines.with_absent(ratings[is_new], baselines.absent_cells(new, new.entries))
    return score_fold(fit(getattr(models, model)(), train, progress=False), test)


def new_films() -> pd.DataFrame:
    """A random fifth of the films have no ratings; their features are genres and release date. Means of five splits."""
    trials = [*itertools.product(MODELS, ["features"], range(5)), *itertools.product(MODELS[1:], ["none"], range(5))]
    scores = pd.DataFrame(run_all(new_films_trial, trials), index=pd.MultiIndex.from_tuples(trials))
    return scores.groupby(level=[0, 1], sort=False).mean()


def known_trial(model: str, given: str) -> dict[str, float]:
    (train, test), movielens, generator = movielens_fold(1), load_movielens(), np.random.default_rng(0)
    users = pd.read_csv(movielens.folder / "u.user", sep="|", names=["user", "age", "sex", "job"], usecols=range(4))
    features = {
        "none": {},
        "users' age, sex and job": {"user": users},
        "noise": {
            axis: pd.DataFrame(generator.normal(size=(len(own), 10)), own.rename(axis))
            for axis, own in train.labels.items()
        },
        "films' genres and date": {"movie": movielens.features},
    }
    return score_fold(fit(getattr(models, model)(), train.with_features(features[given]), progress=False), test)


def known_labels() -> pd.DataFrame:
    """Fold u1, in which nearly every label has entries."""
    trials = list(itertools.product(MODELS, ["none", "users' age, sex and job", "noise", "films' genres and date"]))
    return pd.DataFrame(run_all(known_trial, trials), index=pd.MultiIndex.from_tuples(trials))


if __name__ == "__main__":
    main(new_films, known_labels)
