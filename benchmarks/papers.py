"""The two papers' models on their own data: python benchmarks/papers.py [part ...]."""

import functools
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd
from shared import main

from cobayes.analysis import compare_methods
from cobayes.analysis.papers import Trials, cooccurrence, irm
from cobayes.data import load_movielens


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
    main(table_1, table_4, table_5, table_6, thresholds)
