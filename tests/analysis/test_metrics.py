import itertools
import math

import numpy as np
import pandas as pd
import pytest
from planted import blocks

from cobayes import analysis

RNG = np.random.default_rng(0)
TRUTH, SCORES = RNG.random(60) < 0.4, RNG.integers(0, 8, 60)


def test_auc_is_the_share_of_rightly_ordered_pairs():
    expected = np.mean([(a > b) + (a == b) / 2 for a in SCORES[TRUTH] for b in SCORES[~TRUTH]])
    assert analysis.auc(TRUTH, SCORES) == pytest.approx(expected)


def test_average_precision_is_the_mean_precision_at_each_positive():
    expected = np.mean([TRUTH[score <= SCORES].mean() for score in SCORES[TRUTH]])
    assert analysis.average_precision(TRUTH, SCORES) == pytest.approx(expected)


def test_adjusted_rand_index_from_pair_counts():
    first, second = RNG.integers(0, 3, 30), RNG.integers(0, 4, 30)
    same = np.array([[first[i] == first[j], second[i] == second[j]] for i, j in itertools.combinations(range(30), 2)])
    chance = same.sum(axis=0).prod() / math.comb(30, 2)
    assert analysis.adjusted_rand_index(first, second) == pytest.approx(
        (same.all(axis=1).sum() - chance) / (same.sum() / 2 - chance)
    )


def test_purity_and_coverage_with_several_genres():
    clusters = pd.DataFrame({"label": list("pqrs"), "cluster": [0, 0, 1, 1]})
    genres = pd.DataFrame({"drama": [1, 1, 1, 0], "war": [0, 1, 0, 0]}, index=list("pqrs"))
    assert (analysis.purity(clusters, genres), analysis.class_coverage(clusters, genres)) == (0.75, 1)


def test_an_estimate_that_misses_the_margins_is_scored_on_four_cells():
    everyone = pd.DataFrame({"x": [1, 1, 0, 0], "y": [1, 0, 1, 0]})
    estimate = pd.DataFrame({"item_a": ["x"], "item_b": ["y"], "neither": 3, "only_b": 0, "only_a": 0, "both": 1})
    assert analysis.cooccurrence_error(estimate, everyone) == 1


def test_ridge_offsets_solve_the_normal_equations():
    relation, _ = blocks((8, 6))
    design, values = np.hstack([np.eye(8)[relation.codes[0]], np.eye(6)[relation.codes[1]]]), relation.values[:, 0]
    offsets = np.linalg.solve(design.T @ design + 5 * np.eye(14), design.T @ (values - values.mean()))
    assert analysis.ridge_offsets(relation, relation.to_frame()) == pytest.approx(values.mean() + design @ offsets)


def test_splits_lose_no_entry_and_test_only_true_absences():
    relation, _ = blocks()
    for train, test in (analysis.hide_entries(relation), analysis.hide_cells(relation)):
        assert train.entries + test["is_present"].sum() == relation.entries
        assert test[~test["is_present"]].merge(relation.to_frame(), on=["a", "b"]).empty
        assert test.merge(train.to_frame(), on=["a", "b"]).empty
