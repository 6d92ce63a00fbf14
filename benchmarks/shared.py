"""What the benchmarks share: the evaluation data, MovieLens's protocol, and the command line."""

import functools
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from cobayes import analysis
from cobayes.analysis.baselines import with_absent
from cobayes.data import Relation, load_movielens

AXES = ["user", "movie"]


def read(name: str) -> pd.DataFrame:
    """A CSV file of the evaluation data."""
    if "COBAYES_DATA" not in os.environ:
        raise SystemExit("Set COBAYES_DATA to the folder of evaluation data; docs/data.md lists it.")
    return pd.read_csv(Path(os.environ["COBAYES_DATA"]) / name)


@functools.cache
def movielens_fold(number: int, centred: bool = False) -> tuple[Relation, pd.DataFrame]:
    """A fold's training relation, and its test ratings with 20,000 cells that are in neither part."""
    movielens = load_movielens()
    everything, (train, test) = Relation.from_frame(movielens.ratings, AXES), movielens.fold(number)
    if centred:
        means = train.groupby("user")["rating"].mean()
        train, test = (part.assign(rating=part["rating"] - part["user"].map(means)) for part in (train, test))
    relation = Relation.from_frame(train, AXES, ["rating"], labels=everything.labels)
    return relation, with_absent(test, analysis.absent_cells(everything, 20_000))


def score_fold(result: Any, test: pd.DataFrame) -> dict[str, float]:
    """AUC and RMSE on MovieLens test cells."""
    predicted = result.predict(test[AXES], level=None)
    return {"AUC": analysis.auc(test["is_present"], predicted["presence"]), "RMSE": analysis.rmse(test["rating"], predicted["rating_mean"])}


def main(*parts: Callable[[], pd.DataFrame]) -> None:
    """Print the parts named on the command line, or all of them."""
    by_name = {part.__name__: part for part in parts}
    if not set(sys.argv[1:]) <= set(by_name):
        raise SystemExit(f"The parts are: {', '.join(by_name)}")
    for name in sys.argv[1:] or by_name:
        print(f"## {name}: {by_name[name].__doc__}", flush=True)
        print(by_name[name]().round(4).to_string(), end="\n\n", flush=True)
