"""Recorded values against their own draws, and against SciPy."""

import numpy as np
import pytest
import torch
from scipy import stats

from cobayes.inference.blocks.terms.readings import truncated
from cobayes.models.core.isolation import isolated
from cobayes.models.parts import Readings, Units, tensor

UNITS = {
    "stars": (1, 5, 1, 0, 0, 3, 1.2),
    "halves": (0.5, 5, 0.5, 0, 0, 4, 0.2),
    "counts": (1, 1e6, 1, 1, 0, 1, 0.7),
    "counts from 0": (0, 1e6, 1, 1, 1, 0, 0.5),
    "amounts with zeros": (0, 1e6, 0, 1, 2, 1, 0.5),
    "shares": (0.05, 1, 0, 0, 0, 0.6, 0.3),
    "real": (-1e6, 1e6, 0, 0, 0, 40, 3),
}


def readings(name):
    return Readings(tensor(0.3), tensor(0.8), tensor(1.25), Units(*map(tensor, UNITS[name])))


@pytest.mark.parametrize("name", UNITS)
def test_the_mean_and_the_probabilities_are_those_of_the_draws(name):
    own = readings(name)
    with isolated(0):
        drawn = own.icdf((torch.arange(200_000) + 0.5) / 200_000)
    assert float(own.mean) == pytest.approx(float(drawn.mean()), rel=2e-3)
    assert own.units.low <= drawn.min() <= drawn.max() <= own.units.high
    values, counts = drawn.unique(return_counts=True)
    assert own.log_prob(values[counts > 1]).exp().numpy() == pytest.approx(counts[counts > 1].numpy() / 2e5, abs=2e-5)


def test_densities_are_scipys():
    values = np.array([0.1, 3.0, 41.0, 900.0])
    assert readings("real").log_prob(tensor(values)).numpy() == pytest.approx(stats.norm(41.125, 3).logpdf(values))
    expected = stats.lognorm(0.5, -2, np.exp(1.1875)).logpdf(values)
    assert readings("amounts with zeros").log_prob(tensor(values)).numpy() == pytest.approx(expected)


@pytest.mark.parametrize(("low", "high"), [(-0.3, 0.9), (-1e6, -2.0), (1.5, 1e6), (-9.5, -9.0), (5.0, 5.1)])
def test_a_truncated_normals_moments_and_entropy_are_scipys(low, high):
    own = stats.truncnorm(max(low, -30), min(high, 30))
    found = [float(each) for each in truncated(tensor([low]), tensor([high]))]
    assert found == pytest.approx([own.mean(), own.var(), own.entropy()], rel=1e-5)
