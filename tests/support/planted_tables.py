"""Ordinary tables with planted groups of rows."""

import numpy as np
import pandas as pd


def mixed_table(rows, copies=1, groups=3, seed=0):
    """Ten columns for each copy, of all types and in unlike units; and each row's group."""
    generator = np.random.default_rng(seed)
    truth, columns = generator.integers(groups, size=rows), {}

    def normal():
        return 1.5 * generator.permutation(np.linspace(-1, 1, groups))[truth] + generator.normal(size=rows)

    def level(names):
        chances = generator.dirichlet(np.full(len(names), 0.5), groups)[truth]
        return np.array(names, dtype=object)[(chances.cumsum(1) < generator.random((rows, 1))).sum(1)]

    grades = ["low", "fair", "good", "high"]
    for copy in range(copies):
        own = {
            "balance": 900 * normal(),
            "drift": 0.002 * normal(),
            "height": 170 + 5 * normal(),
            "weight": (7000 + 300 * normal()).round().astype(int),
            "income": np.exp(8 + 0.5 * normal()),
            "visits": 1 + generator.poisson(np.exp(0.5 + 0.4 * normal())),
            "stars": (3.5 + 0.7 * normal()).round().clip(1, 5),
            "health": pd.Categorical.from_codes(np.digitize(normal(), [-1, 0, 1]), grades, ordered=True),
            "smokes": normal() > 0,
            "job": level(["clerk", "cook", "nurse", "pilot"]),
        }
        columns |= {f"{name}{copy or ''}": each for name, each in own.items()}
    return pd.DataFrame(columns), truth
