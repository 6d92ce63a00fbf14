"""The two papers' models on their own data: python benchmarks/papers.py [sushi] [movielens] [table_6]."""

import numpy as np
import pandas as pd
from shared import main, score_fold

from cobayes.analysis import compare_methods, cooccurrence_error, independence
from cobayes.analysis.papers.irm import movielens_fold
from cobayes.data import Aggregates, load_movielens, load_sushi
from cobayes.inference import fit
from cobayes.models import ContinuousIRM, DirichletCooccurrence


def sushi() -> pd.DataFrame:
    """Eq. 11 with 20 records and 10 for validation, over 30 seeds."""
    source, errors = load_sushi(), []
    for seed in range(30):
        data = Aggregates.from_population(source.records, 20, source.features, validation=10, seed=seed)
        estimates = (
            fit(DirichletCooccurrence(), data, method="map", seed=seed, progress=False).pairs(),
            independence(data),
        )
        errors.append([cooccurrence_error(table, source.records) for table in estimates])
    return pd.DataFrame(errors, columns=["MAP", "independence"]).agg(["mean", "sem"])


def movielens() -> pd.DataFrame:
    """One start on each fold, with the paper's settings and ratings less the user's mean."""
    rows = {}
    for number in range(1, 6):
        train, test = movielens_fold(number, centred=True)
        result = fit(ContinuousIRM(), train, restarts=1, progress=False)
        rated = test[test["is_present"]]
        liked = np.mean((result.predict(rated, level=None)["rating_mean"] > 0) == (rated["rating"] >= 0))
        rows[f"u{number}"] = score_fold(result, test) | {"recommendation accuracy": liked}
    table = pd.DataFrame(rows).T
    return pd.concat([table, table.agg(["mean"])])


def table_6() -> pd.DataFrame:
    """The two methods that fit nothing, by which films of MovieLens-1M are drawn: 100 films, 10 records, 30 seeds."""
    everyone, rows = load_movielens("1m").records, {}
    for least in (0, 30, 100, 300, 1000):
        films = everyone.loc[:, everyone.sum() > least]
        samples = [films.sample(100, axis=1, random_state=seed) for seed in range(30)]
        errors = [compare_methods(each, records=10, repetitions=5, methods=["IND", "ML"]).mean() for each in samples]
        rows[f"more than {least} raters"] = pd.DataFrame(errors).agg(["mean", "sem"]).unstack()
    return pd.DataFrame(rows).T


if __name__ == "__main__":
    main(sushi, movielens, table_6)
