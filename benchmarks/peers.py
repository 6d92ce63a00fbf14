"""Each block model's default fit on MovieLens-100K's fold u1, from a DataFrame of ratings."""

import contextlib
import io
import itertools
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from measuring import timed
from scipy import sparse

_SEEDS = 5
_LEAST_SECONDS = 15
"""A quick tool goes through its seeds again until it has run this long, so that a slow moment does not decide."""

Scorer = Callable[[pd.DataFrame], Any]
"""Gives each of some cells its chance of being present. Users and movies are numbered from 0."""


def rank_sum_auc(present: pd.Series, scores: Any) -> float:
    """Worked out here, so that a peer's process need not hold cobayes."""
    ranks = pd.Series(np.asarray(scores)).rank()[present.to_numpy()]
    return (ranks.mean() - (len(ranks) + 1) / 2) / (~present).sum()


def relation_of(train: pd.DataFrame, shape: tuple[int, int]) -> Any:
    from cobayes.data import Relation

    labels = {"user": range(shape[0]), "movie": range(shape[1])}
    return Relation.from_frame(train, list(labels), ["rating"], labels=labels)


def ours(model: str, train: pd.DataFrame, shape: tuple[int, int], seed: int) -> Scorer:
    from cobayes import models
    from cobayes.inference import fit

    if model.startswith("ContinuousIRM"):  # as in its paper
        train = train.assign(rating=train["rating"] - train.groupby("user")["rating"].transform("mean"))
    model, _, starts = model.partition(", ")
    result = fit(
        getattr(models, model)(), relation_of(train, shape), restarts=1 if starts else None, seed=seed, progress=False
    )
    return lambda cells: result.predict(cells, level=None)["presence"]


def latent_blocks(_: str, train: pd.DataFrame, shape: tuple[int, int], seed: int) -> Scorer:
    from sparsebm import LBM

    np.random.seed(seed)
    matrix = sparse.csr_matrix((np.ones(len(train)), (train["user"], train["movie"])), shape)
    model = LBM(20, 20, n_init=1, n_init_total_run=1, verbosity=0, use_gpu=False).fit(matrix)
    by_row = model.row_predict_proba @ model.group_connection_probabilities
    return lambda cells: (by_row[cells["user"]] * model.column_predict_proba[cells["movie"]]).sum(axis=1)


def mixed_membership(backend: str, train: pd.DataFrame, _: tuple[int, int], seed: int) -> Scorer:
    from mmsbm import MMSBM

    columns = {"user_col": "user", "item_col": "movie", "rating_col": "rating"}
    model = MMSBM(10, 10, iterations=200, seed=seed, degree_corrected=True, backend=backend, **columns)
    with contextlib.redirect_stderr(io.StringIO()):  # its progress bar cannot be turned off
        model.fit(train, silent=True)

    def score(cells: pd.DataFrame) -> np.ndarray:
        # It drops a movie that it has not seen, to which its model gives the rate 0.
        chances, seen = np.zeros(len(cells)), cells["movie"].isin(train["movie"]).to_numpy()
        chances[seen] = model.predict_links(cells[seen])
        return chances

    return score


TOOLS = {
    "mmsbm with numba": ("mmsbm", mixed_membership, "numba"),
    **{name: ("cobayes.inference", ours, name) for name in ("CorrectedIRM", "CorrectedIRM, one start")},
    "mmsbm": ("mmsbm", mixed_membership, "numpy"),
    "sparsebm": ("sparsebm", latent_blocks, ""),
    **{name: ("cobayes.inference", ours, name) for name in ("ContinuousIRM", "ContinuousIRM, one start")},
}


def starts(tool: str, train: pd.DataFrame, test: pd.DataFrame, shape: tuple[int, int]) -> list[dict[str, float]]:
    """Seconds and AUC for each seed. Imports are not timed, and nothing else is warmed up."""
    module, function, variant = TOOLS[tool]
    runs, present = [], test["is_present"]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):  # sparsebm leaves a log where it runs
        __import__(module)
        for seed in itertools.cycle(range(_SEEDS)):
            if seed == 0 and sum(run["seconds"] for run in runs) > _LEAST_SECONDS:
                break
            score, seconds = timed(function, variant, train, shape, seed)
            runs.append({"seconds": seconds, "AUC": rank_sum_auc(present, score(test[["user", "movie"]]))})
    return [run | {"first run's seconds": runs[0]["seconds"]} for run in runs]
