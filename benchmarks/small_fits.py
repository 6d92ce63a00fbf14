"""Default fits whose time is mostly overhead, or gradient steps."""

from collections.abc import Callable
from typing import Any

import numpy as np
from measuring import timed
from shared import read

from cobayes import models
from cobayes.analysis.papers.irm import movielens_fold
from cobayes.data import Relation
from cobayes.inference import fit


def karate(with_counts: bool) -> Relation:
    """The counts are made up: one more than the friends that a tie's ends have in common."""
    ties, known = read("networks/karate/edges.csv")[["source", "target"]], np.eye(34)
    known[ties["source"], ties["target"]] = known[ties["target"], ties["source"]] = 1
    ties["count"] = (known @ known)[ties["source"], ties["target"]] - 1
    return Relation.from_frame(ties, ["source", "target"], ["count"] if with_counts else None, directed=False)


def grades() -> Relation:
    """18 x 10, with two groups on each axis."""
    means = np.where(np.arange(18)[:, None] % 2 == np.arange(10) % 2, 4, 2)
    return Relation.from_array(np.random.default_rng(0).normal(means, 0.7).round().clip(1, 5), ["a", "b"])


CASES: dict[str, tuple[Callable[[], Relation], dict[str, Any], int]] = {
    "karate": (lambda: karate(False), {}, 5),
    "karate with Poisson": (lambda: karate(True), {"likelihood": models.Poisson()}, 3),
    "180 cells with Ordinal": (grades, {"likelihood": models.Ordinal()}, 3),
    "MovieLens u1 with Ordinal": (lambda: movielens_fold(1)[0], {"likelihood": models.Ordinal()}, 1),
}
"""The data, the settings of CorrectedIRM, and how many seeds are run."""


def fits(case: str) -> list[dict[str, float]]:
    build, settings, seeds = CASES[case]
    data = build()
    runs = [timed(fit, models.CorrectedIRM(**settings), data, seed=seed, progress=False) for seed in range(seeds)]
    return [{"seconds": seconds, "starts": len(result.runs)} for result, seconds in runs]
