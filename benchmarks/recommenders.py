"""Each recommender's whole fit on MovieLens-100K's fold u1, from a DataFrame. Users and movies are numbered from 0."""

import contextlib
import io
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from measuring import timed
from peers import rank_sum_auc, relation_of
from scipy import sparse

Predictor = Callable[[pd.DataFrame], dict[str, Any]]
"""Gives some cells their ``presence`` scores, their ``rating_mean``, or both."""


def _rated(train: pd.DataFrame, shape: tuple[int, int]) -> sparse.csr_matrix:
    return sparse.csr_matrix((np.ones(len(train)), (train["user"], train["movie"])), shape)


def ours(model: str, train: pd.DataFrame, shape: tuple[int, int], seed: int) -> Predictor:
    from cobayes import models
    from cobayes.inference import fit

    result = fit(getattr(models, model)(), relation_of(train, shape), seed=seed, progress=False)
    return lambda cells: dict(result.predict(cells, level=None))


def least_squares(setting: tuple[float, float], train: pd.DataFrame, shape: tuple[int, int], seed: int) -> Predictor:
    """64 factors. ``setting`` is the weight of a present cell against an absent one, and the penalty."""
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"):  # as its manual asks
        model = AlternatingLeastSquares(64, setting[1], alpha=setting[0], random_state=seed)
        model.fit(_rated(train, shape), show_progress=False)
    return lambda cells: {"presence": (model.user_factors[cells["user"]] * model.item_factors[cells["movie"]]).sum(1)}


def machine(with_presence: bool, train: pd.DataFrame, shape: tuple[int, int], seed: int) -> Predictor:
    """A Bayesian factorisation machine of rank 10, by 200 Gibbs steps. ``with_presence`` adds who rated what."""
    from myfm import MyFMRegressor, RelationBlock

    rated, tables, groups = _rated(train, shape), {}, []
    for axis, own in (("user", rated), ("movie", rated.T.tocsr())):
        scaled = sparse.diags(np.asarray(own.sum(1)).ravel().clip(min=1) ** -0.5) @ own
        parts = [sparse.identity(own.shape[0]), scaled][: 1 + with_presence]
        tables[axis] = sparse.hstack(parts, "csr")
        groups += [part.shape[1] for part in parts]

    def blocks(cells: pd.DataFrame) -> list[Any]:
        return [RelationBlock(cells[axis].tolist(), table) for axis, table in tables.items()]

    model = MyFMRegressor(rank=10, random_seed=seed)
    with contextlib.redirect_stderr(io.StringIO()):  # its progress bar cannot be turned off
        model.fit(None, train["rating"].to_numpy(float), blocks(train), n_iter=200, group_shapes=groups)
    return lambda cells: {"rating_mean": model.predict(None, blocks(cells))}


TOOLS: dict[str, tuple[str, Callable[..., Predictor], Any]] = {
    "FactorIRM": ("cobayes.inference", ours, "FactorIRM"),
    "myfm": ("myfm", machine, False),
    "myfm, with who rated what": ("myfm", machine, True),
} | {
    f"ALS, weight {each[0]}, penalty {each[1]}": ("implicit", least_squares, each)
    for each in ((5, 30), (10, 60), (20, 120))
}


def fits(tool: str, train: pd.DataFrame, test: pd.DataFrame, shape: tuple[int, int]) -> list[dict[str, float]]:
    """Seconds and scores for three seeds. Imports are not timed, and nothing else is warmed up."""
    (module, function, variant), runs = TOOLS[tool], []
    __import__(module)
    for seed in range(3):
        predict, seconds = timed(function, variant, train, shape, seed)
        found, run = predict(test[["user", "movie"]]), {"seconds": seconds}
        if "presence" in found:
            run["AUC"] = rank_sum_auc(test["is_present"], found["presence"])
        if "rating_mean" in found:
            run["RMSE"] = ((test["rating"] - np.asarray(found["rating_mean"])) ** 2).mean() ** 0.5
        runs.append(run)
    return runs
