"""What the benchmarks share: the evaluation data, MovieLens's protocol, and the command line."""

import itertools
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from cobayes import analysis
from cobayes.analysis.papers.irm import AXES
from cobayes.analysis.workers import run_all

sys.path.append(str(Path(__file__).parents[1] / "tests" / "support"))  # for the planted data that the tests have too


def means_of(trial: Any, *levels: Any) -> pd.DataFrame:
    """Over the last of the trials' arguments, which is the seed."""
    trials = list(itertools.product(*levels))
    table = pd.DataFrame(run_all(trial, trials), index=pd.MultiIndex.from_tuples(trials))
    return table.groupby(level=list(range(len(levels) - 1)), sort=False).mean()


def read(name: str) -> pd.DataFrame:
    """A CSV file of the evaluation data."""
    if "COBAYES_DATA" not in os.environ:
        raise SystemExit("Set COBAYES_DATA to the folder of evaluation data; docs/reference/data.md lists it.")
    return pd.read_csv(Path(os.environ["COBAYES_DATA"]) / name)


def score_fold(result: Any, test: pd.DataFrame) -> dict[str, float]:
    """AUC and RMSE on MovieLens test cells."""
    predicted = result.predict(test[AXES], level=None)
    return {
        "AUC": analysis.auc(test["is_present"], predicted["presence"]),
        "RMSE": analysis.rmse(test["rating"], predicted["rating_mean"]),
    }


def main(*parts: Callable[[], pd.DataFrame]) -> None:
    """Print the parts named on the command line, or all of them."""
    by_name = {part.__name__: part for part in parts}
    if not set(sys.argv[1:]) <= set(by_name):
        raise SystemExit(f"The parts are: {', '.join(by_name)}")
    for name in sys.argv[1:] or by_name:
        print(f"## {name}: {by_name[name].__doc__}", flush=True)
        table = by_name[name]()
        print(table.round(4).to_string(), end="\n\n", flush=True)
        if folder := os.environ.get("COBAYES_FIGURES"):  # for figures.py
            table.to_pickle(Path(folder) / f"{Path(sys.argv[0]).stem}.{name}.pickle")
