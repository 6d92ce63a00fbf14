"""What is done only for speed, against the plain way of doing it."""

import numpy as np
import pytest
import torch
from planted import blocks, fit, recovery

from cobayes.inference.blocks.sparse.cells import Cells, Features
from cobayes.inference.blocks.sparse.tall import column_sums, cross
from cobayes.inference.blocks.stages import order
from cobayes.models import ContinuousIRM, CorrectedIRM, StudentT
from cobayes.models.core.isolation import isolated


@pytest.mark.parametrize("rows", [10, 5000])
def test_sums_over_slabs(rows):
    left, right = np.random.default_rng(0).random((2, rows, 3), np.float32)
    exact = left.astype(float).T @ right
    np.testing.assert_allclose(cross(torch.tensor(left), torch.tensor(right)), exact, rtol=1e-6)
    np.testing.assert_allclose(column_sums(torch.tensor(left)), left.sum(axis=0, dtype=float), rtol=1e-6)


@pytest.mark.parametrize("shape", [(90, 5), (60, 4, 3)])
def test_tiled_products_against_dense_ones(shape, monkeypatch):
    monkeypatch.setattr("cobayes.inference.blocks.sparse.cells._TILE_LABELS", 16)
    monkeypatch.setattr("cobayes.inference.blocks.sparse.cells._LEAST_BAG", 2)
    relation = blocks(shape, [2] * len(shape))[0]
    dense, letters = np.zeros(shape), "abc"[: len(shape)]
    dense[tuple(relation.codes)] = relation.values[:, 0]
    with isolated(0):
        shares, table = [torch.rand(size, 2) for size in shape], torch.rand(*[2] * len(shape), 1)
        cells, scores = Cells(relation, relation.codes), torch.zeros(shape[1], 2)
        Features(cells, [torch.tensor(relation.values[:, 0])]).add_scores(scores, 1, shares, table)
    assert len(cells.pieces[0][0].grouping(1).tiles) > 2
    others = [axis for axis in range(len(shape)) if axis != 1]
    formula = ",".join([letters, letters.upper(), *(letters[at] + letters[at].upper() for at in others)]) + "->bB"
    np.testing.assert_allclose(scores, np.einsum(formula, dense, table[..., 0], *(shares[at] for at in others)))


@pytest.mark.parametrize("model", [ContinuousIRM(max_clusters=6), CorrectedIRM(max_clusters=6)])
def test_single_precision_ends_where_double_does(model, monkeypatch):
    relation = blocks(components=2)[0]
    double = fit(model, relation, restarts=2)
    monkeypatch.setattr("cobayes.inference.blocks.sparse.cells._SINGLE_PRECISION_FROM", 1)
    single = fit(model, relation, restarts=2)
    assert single.history[-1] != double.history[-1] == pytest.approx(single.history[-1], rel=1e-4)
    assert single.clusters("a")["cluster"].equals(double.clusters("a")["cluster"])
    frame = relation.to_frame()
    assert single.assign(frame[frame["a"] == 0].assign(a=99))["cluster"][0] == single.clusters("a")["cluster"][0]


def test_labels_that_take_turns_all_move(monkeypatch):
    """The start has a fifth of the rows wrong, and no closed-form search is there to mend them."""
    monkeypatch.setattr("cobayes.inference.blocks.stages.gradient._WORK_A_SWEEP", 10_000)
    relation, truth = blocks(components=2)
    start = fit(ContinuousIRM(max_clusters=3), relation, restarts=1)
    right = {axis: torch.eye(3, dtype=torch.float64)[truth[axis]] for axis in "ab"}
    right["a"][:12] = right["a"][:12].roll(1, 1)
    start.restarts[0].responsibilities.update(right)
    monkeypatch.setattr(order, "STAGES", [order.take_gradient_steps])
    result = fit(ContinuousIRM(likelihood=StudentT(), max_clusters=3), relation, init=start, batch_size=300)
    assert result.converged
    assert recovery(result, truth) == 1


@pytest.mark.long
def test_a_few_candidates_give_the_clusters_that_all_do(monkeypatch):
    (relation, truth), model = blocks(), CorrectedIRM(likelihood=StudentT(), max_clusters=8)
    monkeypatch.setattr("cobayes.inference.blocks.stages.gradient._LITTLE_WORK", 0)
    monkeypatch.setattr("cobayes.inference.blocks.stages.gradient._CANDIDATES", 2)
    result = fit(model, relation, restarts=1)
    assert recovery(result, truth) == 1
    assert ((result.restarts[0].responsibilities["a"] > 0).sum(1) <= 2).all()


def test_starts_that_agree_end_a_default_fit_early():
    relation, model = blocks((40, 30), (2, 2))[0], CorrectedIRM(max_clusters=4)
    assert len(fit(model, relation).runs) == 4
    assert len(fit(model, relation, restarts=5).runs) == 5
