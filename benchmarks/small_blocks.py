"""Where block models stop finding plain groups: python benchmarks/small_blocks.py [cases] [sweep]."""

import itertools

import numpy as np
import pandas as pd
from shared import main
from sklearn.cluster import KMeans

from cobayes import models
from cobayes.analysis import adjusted_rand_index
from cobayes.analysis.workers import run_all
from cobayes.data import Relation
from cobayes.inference import fit


def trial(rows: int, columns: int, groups: int, within: float, between: float, seed: int) -> dict[str, float]:
    """Each method's lower adjusted Rand index over the two axes."""
    generator = np.random.default_rng(seed)
    truth = [generator.permutation(np.arange(size) % groups) for size in (rows, columns)]
    matrix = 1.0 * (generator.random((rows, columns)) < np.where(truth[0][:, None] == truth[1], within, between))
    left, strength, right = np.linalg.svd(matrix, full_matrices=False)
    kmeans = KMeans(groups, n_init=10, random_state=seed)
    found = {"spectral k-means": [kmeans.fit_predict((side * strength)[:, :groups]) for side in (left, right.T)]}
    for name in ("IRM", "CorrectedIRM"):
        result = fit(
            getattr(models, name)(), Relation.from_array(matrix, ["a", "b"], value=None), seed=seed, progress=False
        )
        found[name] = [result.clusters(axis)["cluster"].to_numpy() for axis in "ab"]
    return {name: min(map(adjusted_rand_index, each, truth)) for name, each in found.items()}


def table(cases: list[tuple[int, int, int, float, float]], seeds: int) -> pd.DataFrame:
    trials = [(*case, seed) for case in cases for seed in range(seeds)]
    index = pd.MultiIndex.from_tuples(
        [each[:-1] for each in trials], names=["rows", "columns", "groups", "within", "between"]
    )
    return pd.DataFrame(run_all(trial, trials), index=index)


def cases() -> pd.DataFrame:
    """Of ten seeds, those with an adjusted Rand index over 0.8 on both axes."""
    found = table([(60, 60, 3, 0.7, 0.2), (40, 30, 2, 0.75, 0.3), (24, 80, 3, 0.8, 0.3)], 10)
    return (found > 0.8).groupby(found.index.names, sort=False).sum()


def sweep() -> pd.DataFrame:
    """The mean index over three seeds, for square matrices with three groups, by size and by contrast."""
    contrasts = [(0.8, 0.2), (0.65, 0.25), (0.55, 0.3), (0.5, 0.35)]
    found = table([(size, size, 3, *pair) for size, pair in itertools.product([15, 30, 60, 120], contrasts)], 3)
    return found.groupby(["rows", "within", "between"], sort=False).mean()


if __name__ == "__main__":
    main(cases, sweep)
