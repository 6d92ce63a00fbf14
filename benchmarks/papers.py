"""The two papers' models on their own data: python benchmarks/papers.py [part ...]."""

import functools
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from shared import main, score_fold

from cobayes.analysis import compare_methods, cooccurrence_error, independence
from cobayes.analysis.papers import Trials, cooccurrence, irm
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


def thresholds() -> pd.DataFrame:
    """The two methods that fit nothing, by which films of MovieLens-1M are drawn: 100 films, 10 records, 30 seeds."""
    everyone, rows = load_movielens("1m").records, {}
    for least in (0, 30, 100, 300, 1000):
        films = everyone.loc[:, everyone.sum() > least]
        samples = [films.sample(100, axis=1, random_state=seed) for seed in range(30)]
        errors = [compare_methods(each, records=10, repetitions=5, methods=["IND", "ML"]).mean() for each in samples]
        rows[least] = pd.DataFrame(errors).agg(["mean", "sem"]).unstack()
    return pd.DataFrame(rows).T


def reproduced(paper: Any, repetitions: int | None, *figures: str) -> dict[str, pd.DataFrame]:
    """The tables of `cobayes reproduce`. Some of its figures go to docs/figures. Under figures.py, it resumes."""
    name = paper.__name__.rpartition(".")[2]
    with tempfile.TemporaryDirectory() as folder:
        trials = Trials(Path(os.environ.get("COBAYES_FIGURES", folder)) / f"{name}.jsonl")
        (report := paper.reproduce(trials, repetitions=repetitions)).write(Path(folder))
        print(*report.text, sep="\n\n")
        for each in figures:
            shutil.copy(Path(folder) / f"{each}.png", Path(__file__).parents[1] / f"docs/figures/{name}-{each}.png")
    return report.tables


@functools.cache
def _of_iwata_and_marumo() -> dict[str, pd.DataFrame]:
    return reproduced(cooccurrence, 4, "figure2a", "figure2b", "figure2c")


def table_4() -> pd.DataFrame:
    """Of Iwata and Marumo (2020): sushi."""
    return _of_iwata_and_marumo()["table4_summary"]


def table_5() -> pd.DataFrame:
    """MovieLens-100K."""
    return _of_iwata_and_marumo()["table5"]


def table_6() -> pd.DataFrame:
    """MovieLens-1M."""
    return _of_iwata_and_marumo()["table6"]


def table_1() -> pd.DataFrame:
    """Of Suzuki et al. (2012)."""
    return reproduced(irm, None, "figure2", "figure3", "figure4")["table1"]


if __name__ == "__main__":
    main(sushi, movielens, table_1, table_4, table_5, table_6, thresholds)
