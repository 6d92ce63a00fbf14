"""Large data with a known truth, made in little more memory than it takes."""

import itertools

import numpy as np
import pandas as pd

CLUSTERS = 20


def planted_blocks(rows: int, columns: int, entries: float, seed: int = 0) -> tuple[pd.DataFrame, list[np.ndarray]]:
    """About this many cells in random order, and each axis's true clusters.

    A block's presence is 0.2 to 1.8 times the average. Its values are normal, with a standard deviation of 1 around
    a standard normal mean.
    """
    generator = np.random.default_rng(seed)
    truth = [generator.permutation(size) % CLUSTERS for size in (rows, columns)]
    members = [[np.flatnonzero(clusters == at) for at in range(CLUSTERS)] for clusters in truth]
    rates = generator.uniform(0.2, 1.8, CLUSTERS**2)
    blocks = list(itertools.product(*members))
    counts = generator.binomial([len(a) * len(b) for a, b in blocks], rates / rates.mean() * entries / rows / columns)
    order = generator.permutation(np.arange(counts.sum(), dtype=np.int32))
    frame = {name: np.empty(len(order), kind) for name, kind in (("row", int), ("column", int), ("value", float))}
    for (a, b), places in zip(blocks, np.split(order, counts.cumsum()[:-1]), strict=True):
        cells = generator.choice(len(a) * len(b), len(places), replace=False)
        frame["row"][places], frame["column"][places] = a[cells // len(b)], b[cells % len(b)]
        frame["value"][places] = generator.normal(generator.normal(), 1, len(places))
    return pd.DataFrame(frame, copy=False), truth


def shoppers(items: int, people: int, seed: int = 0) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Complete records from four hidden tastes, and features that tell part of each item's loadings."""
    generator = np.random.default_rng(seed)
    features = generator.standard_normal((items, 4), np.float32)
    loadings = 0.4 * features + 0.2 * generator.standard_normal((items, 4), np.float32)
    thresholds = generator.uniform(0.5, 3.0, items)
    records = np.empty((people, items), np.int8)
    for part in np.array_split(records, 1 + people // 100):
        scores = generator.standard_normal((len(part), 4), np.float32) @ loadings.T
        part[:] = scores + generator.standard_normal(part.shape, np.float32) > thresholds
    return pd.DataFrame(records, copy=False), pd.DataFrame(features, columns=list("abcd"))
