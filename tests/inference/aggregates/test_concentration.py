"""The concentration's likelihood, against brute force and on the smallest samples."""

import numpy as np
import pandas as pd
import pytest
import torch
from planted import fit
from scipy import stats

from cobayes.data import Aggregates, Margins
from cobayes.inference.aggregates.population.concentration import _log_likelihood
from cobayes.models import CopulaCooccurrence, Crosstab
from cobayes.models.core.isolation import isolated


@pytest.mark.parametrize("table", [(1, 0, 0, 1), (18, 1, 1, 0), (9, 4, 2, 5), (48, 30, 24, 18)])
def test_a_table_is_scored_given_its_margins(table):
    shares, levels = np.array([0.45, 0.2, 0.15, 0.2]), [3.0, 30.0, 300.0]
    steps = np.arange(-min(table[0], table[3]), min(table[1], table[2]) + 1)
    every = np.array(table) + np.outer(steps, [1, -1, -1, 1])
    chances = np.array([stats.dirichlet_multinomial.pmf(every, level * shares, sum(table)) for level in levels])
    exact = np.log(chances[:, steps == 0][:, 0] / chances.sum(axis=1))
    with isolated(0):
        found = _log_likelihood(torch.tensor([table]).double(), torch.tensor(shares[None]), torch.tensor(levels))[:, 0]
    assert np.diff(found.numpy()) == pytest.approx(np.diff(exact), abs=1e-6 if len(steps) < 14 else 0.35)


@pytest.mark.long
def test_two_records_that_share_nothing_settle_nothing():
    records = pd.DataFrame([[1] * 4, [0] * 4], columns=list("abcd"))
    pairs = fit(CopulaCooccurrence(), Aggregates(pd.Series([10_000, 9000, 8000, 7000], list("abcd")), 20_000, records))
    assert pairs.pairs(["a", "d"])["both_low"].item() < 3600

    levels = {
        "x": {"a": 24_150, "b": 23_850},
        "y": {"p": 16_674, "q": 16_988, "r": 14_338},
        "z": {"m": 24_202, "f": 23_798},
    }
    counts = pd.concat({name: pd.Series(own) for name, own in levels.items()}, names=["variable", "level"])
    data = Margins(counts.reset_index(name="count"), pd.DataFrame([list("aqm"), list("brf")], columns=list(levels)))
    rates = fit(Crosstab(), data).rates("y", "z").set_index(["z", "y"])
    assert rates.loc[("f", "r"), "rate_low"] < 0.3 < 0.35 < rates.loc[("f", "q"), "rate_high"]
