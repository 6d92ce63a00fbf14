"""Every question, asked of a population whose classes are written down, against a listing of all its people."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch
from planted import fit
from scipy import optimize, special

from cobayes.data import Aggregates, Margins
from cobayes.models import CopulaCooccurrence, Crosstab

WEIGHTS, FACTORS = np.array([0.5, 0.3, 0.2]), np.array([[1.0, 0.0], [-1.0, 0.5], [0.0, -2.0]])
CLASSES = {"weights": WEIGHTS, "factors": FACTORS, "concentration": 1e12}


def built(base, data, **parameters):
    class Built(base):
        def sample_globals(self, data):
            return {name: torch.tensor(value) for name, value in (CLASSES | parameters).items()}

    return fit(Built(outlier_prior=0), data, draws=8)


TOTALS, PEOPLE = pd.Series({"a": 36, "b": 27, "c": 18, "d": 12}), 60
LOADINGS = np.array([[1.5, 0.0], [1.0, 1.0], [-1.0, 0.5], [0.0, -1.0]])
PATTERNS = pd.DataFrame(itertools.product([False, True], repeat=4), columns=TOTALS.index)


@pytest.fixture(scope="module")
def items():
    own = {"loadings": LOADINGS[None], "shifts": np.zeros(4), "crowding": 0.0, "hidden": 0.0}
    return built(CopulaCooccurrence, Aggregates(TOTALS, PEOPLE), prevalence=TOTALS.to_numpy()[None] / PEOPLE, **own)


@pytest.fixture(scope="module")
def expected():
    """How many people have each of the patterns."""
    chances = []
    for scores, share in zip(LOADINGS @ FACTORS.T, TOTALS / PEOPLE, strict=True):
        intercept = optimize.brentq(lambda t: WEIGHTS @ special.expit(t + scores) - share, -9, 9)
        chances.append(special.expit(intercept + scores))
    return PEOPLE * np.where(PATTERNS.to_numpy()[..., None], chances, 1 - np.array(chances)).prod(axis=1) @ WEIGHTS


@pytest.fixture(scope="module")
def realised(expected):
    """The same in those of many random populations that have the very totals."""
    drawn = np.random.default_rng(0).multinomial(PEOPLE, expected / PEOPLE, 2_000_000).astype(np.int8)
    return drawn[(drawn @ PATTERNS.to_numpy(np.int8) == TOTALS.to_numpy()).all(axis=1)]


def assert_counts(found, holds, expected, realised):
    """An estimate and an interval, of the people whose pattern ``holds``."""
    assert found[0] == pytest.approx(expected @ holds, rel=1e-5)
    assert list(found[1:]) == pytest.approx(np.quantile(realised @ (1 * holds), [0.05, 0.95]), abs=1)


def test_pairs(items, expected, realised):
    assert len(realised) > 300
    for row in items.pairs().itertuples():
        holds = PATTERNS[row.item_a] & PATTERNS[row.item_b]
        assert_counts([row.both, row.both_low, row.both_high], holds, expected, realised)


@pytest.mark.parametrize(
    ("event", "holds"),
    [
        ({"all_of": list("abd")}, "a & b & d"),
        ({"any_of": list("bcd")}, "b | c | d"),
        ({"none_of": list("ad")}, "~a & ~d"),
        ({"any_of": list("abc"), "at_least": 2}, "(a & b) | (a & c) | (b & c)"),
        ({"all_of": "a", "any_of": list("bc"), "none_of": "d"}, "a & (b | c) & ~d"),
    ],
)
def test_counts_and_shares(items, expected, realised, event, holds):
    holds, given = PATTERNS.eval(holds), PATTERNS.eval("a | c")
    assert_counts(items.count(**event).tolist(), holds, expected, realised)
    share = items.share(**event, given={"any_of": list("ac")})
    assert share["estimate"] == pytest.approx(expected @ (holds & given) / (expected @ given), rel=1e-5)
    shares = realised @ (1 * (holds & given)) / (realised @ (1 * given))
    assert share[["low", "high"]].tolist() == pytest.approx(np.quantile(shares, [0.05, 0.95]), abs=0.04)


def test_frequency_and_the_best_reach(items, expected, realised):
    for size, *found in items.frequency().itertuples(index=False):
        assert_counts(found, PATTERNS.sum(axis=1) == size, expected, realised)
    reach = {own: expected @ PATTERNS[list(own)].any(axis=1) for own in itertools.combinations(PATTERNS, 2)}
    best = items.best_reach(2)
    assert set(best["item"]) == set(max(reach, key=reach.get))
    assert_counts(best.iloc[-1, 1:4].tolist(), PATTERNS[best["item"]].any(axis=1), expected, realised)


def test_tables_rates_and_gaps():
    margins = {"x": [24, 18, 18], "y": [36, 24], "z": [15, 45]}
    rows = [(name, at, count) for name, own in margins.items() for at, count in enumerate(own)]
    loadings = np.random.default_rng(0).normal(0, 0.7, (7, 2))
    data = Margins(pd.DataFrame(rows, columns=["variable", "level", "count"]))
    result = built(Crosstab, data, loadings=loadings, shifts=np.zeros(7))

    appeals = np.split(np.exp(20 * np.tanh(FACTORS @ loadings.T / 20)), [3, 5], axis=1)
    for own, counts in list(zip(appeals, margins.values(), strict=True)) * 200:
        own /= own.sum(axis=1, keepdims=True)
        own *= np.array(counts) / 60 / (WEIGHTS @ own)
    table = 60 * np.einsum("k,kx,ky,kz->xyz", WEIGHTS, *appeals)
    drawn = np.random.default_rng(0).multinomial(60, table.ravel() / table.sum(), 2_000_000).reshape(-1, 3, 2, 2)
    for at, counts in enumerate(margins.values()):
        drawn = drawn[(np.einsum(drawn, [3, 0, 1, 2], [3, at]) == counts).all(axis=1)]

    for names in ("xy", "zx", "xyz"):
        found, own = result.table(*names), np.einsum(f"nxyz->n{names}", drawn).reshape(len(drawn), -1)
        np.testing.assert_allclose(found["count"], np.einsum(f"xyz->{names}", table).ravel(), rtol=1e-5)
        np.testing.assert_allclose(found[["count_low", "count_high"]].T, np.quantile(own, [0.05, 0.95], 0), atol=1)
    np.testing.assert_allclose(result.rates("z", ["x", "y"])["rate"], (table / table.sum(2)[..., None]).ravel(), 1e-5)
    rates = drawn.sum(axis=1) / np.array(margins["y"])[:, None]
    gaps, mean = result.gaps("z", "y"), table.sum(axis=0) / np.array(margins["y"])[:, None]
    np.testing.assert_allclose(gaps["gap"], mean[0] - mean[1], rtol=1e-4)
    ends = np.quantile(rates[:, 0] - rates[:, 1], [0.05, 0.95], 0)
    np.testing.assert_allclose(gaps[["gap_low", "gap_high"]].T, ends, atol=0.07)
