"""Each stage of a block model's start, and each move, left out in turn: python benchmarks/stages.py [ablation]."""

import functools
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
from networks import ENDS, drifting
from shared import main, read

from cobayes import models
from cobayes.analysis.papers.irm import movielens_fold
from cobayes.analysis.workers import run_all
from cobayes.data import Relation
from cobayes.inference import fit
from cobayes.inference.blocks.stages import moves, order

NEEDED = ("search", "add_factors", "merge_before_map", "take_gradient_steps", "fit_densely")
"""Without these, a part of the model would not be fitted, or the default fit would be the same."""


def network(name: str) -> Relation:
    return Relation.from_frame(read(f"networks/{name}/edges.csv"), ENDS, directed=False)


def planted(rows: int, columns: int, groups: int, within: float, between: float) -> Relation:
    chances = np.where(np.arange(rows)[:, None] % groups == np.arange(columns) % groups, within, between)
    return Relation.from_array(np.random.default_rng(0).random(chances.shape) < chances, ["a", "b"])


def low_rank_blocks() -> Relation:
    """Presence has three groups an axis, and the values have only latent factors."""
    generator, is_within = np.random.default_rng(1), np.arange(200)[:, None] % 3 == np.arange(120) % 3
    values = generator.normal(size=(200, 2)) @ generator.normal(size=(2, 120)) + 0.3 * generator.normal(size=(200, 120))
    is_present = generator.random((200, 120)) < np.where(is_within, 0.35, 0.15)
    return Relation.from_array(np.where(is_present, values, np.nan), ["a", "b"])


def sparse(nodes: int) -> Relation:
    from planted_ties import sparse_groups

    return sparse_groups(nodes, 2)[0]


def surplus_zeros() -> Relation:
    from planted_effects import AXES, inflated_counts

    return Relation.from_frame(inflated_counts(shape=(200, 100), zeros=0.4), AXES, ["value"])


def with_surplus_zeros() -> models.CorrectedIRM:
    from planted_effects import ZeroInflated

    return models.CorrectedIRM(likelihood=ZeroInflated())


def tensor(name: str) -> Relation:
    frame = read(f"{name}/{name}.csv")
    return Relation.from_frame(frame, list(frame.columns[:3]))


CASES: dict[str, tuple[Any, Callable[[], Relation], int]] = {
    "40 x 30": (models.IRM, lambda: planted(40, 30, 2, 0.75, 0.3), 3),
    "24 x 80": (models.CorrectedIRM, lambda: planted(24, 80, 3, 0.8, 0.3), 3),
    "dolphins": (models.CorrectedIRM, lambda: network("dolphins"), 3),
    "football": (models.CorrectedIRM, lambda: network("football"), 3),
    "polblogs": (models.CorrectedIRM, lambda: network("polblogs"), 2),
    "umls": (models.IRM, lambda: tensor("umls"), 2),
    "MovieLens": (models.CorrectedIRM, lambda: movielens_fold(1)[0], 3),
    "the same, ContinuousIRM": (models.ContinuousIRM, lambda: movielens_fold(1, centred=True)[0], 3),
    "in time": (functools.partial(models.DynamicIRM, max_raises=0), lambda: drifting(60, 100, 0.1, 2)[0], 1),
    "a low ceiling": (functools.partial(models.CorrectedIRM, max_clusters=2), lambda: planted(60, 40, 4, 0.7, 0.1), 3),
    "sparse": (models.CorrectedIRM, lambda: sparse(10_000), 2),
    "surplus zeros": (with_surplus_zeros, surplus_zeros, 3),
    "factors": (models.FactorIRM, low_rank_blocks, 1),
}
"""A model, its data, and how many single starts are averaged."""
ONLY_FOR = {
    "search_by_presence": "factors",
    "refresh_feedback": "factors",
    "realign": "in time",
    "begin_at_spectrum": "sparse",
    "propagate_beliefs": "sparse",
    "search_from_extremes": "a low ceiling",
    "merge_by_gradient": "surplus zeros",
}


@functools.cache
def data_of(case: str) -> Relation:
    return CASES[case][1]()


def trial(case: str, left_out: str) -> dict[str, float]:
    (model, _, seeds), data = CASES[case], data_of(case)
    stages = [each for each in order.STAGES if each.__name__ != left_out]
    kept = [each for each in moves.MOVES if each != left_out]
    with mock.patch.object(order, "STAGES", stages), mock.patch.object(moves, "MOVES", kept):
        began = time.process_time()
        bounds = [fit(model(), data, restarts=1, seed=seed, progress=False).history[-1] for seed in range(seeds)]
    return {"bound": np.mean(bounds), "seconds": (time.process_time() - began) / seeds}


def ablation() -> pd.DataFrame:
    """What the bound loses without each, in nats, and the seconds that a start then takes."""
    names = ["nothing", *(each.__name__ for each in order.STAGES if each.__name__ not in NEEDED), *moves.MOVES]
    trials = [(case, name) for case in CASES for name in names if ONLY_FOR.get(name, case) == case]
    trials = [(case, name) for case, name in trials if case not in ONLY_FOR.values() or name in ("nothing", *ONLY_FOR)]
    table = pd.DataFrame(run_all(trial, trials), pd.MultiIndex.from_tuples(trials))
    bounds, seconds = (table[name].unstack(0).loc[names, list(CASES)] for name in table)
    return pd.concat({"loss": (bounds.loc["nothing"] - bounds).round(1), "seconds": seconds.round(2)})


if __name__ == "__main__":
    main(ablation)
