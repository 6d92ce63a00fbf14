"""Sparse networks: the spectrum's start, belief propagation, and the doubt that a fit shows."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
import torch
from planted import blocks, fit
from planted_ties import ENDS, bethe_hessian, share_right, sparse_groups

from cobayes.analysis import adjusted_rand_index
from cobayes.data import Relation
from cobayes.inference import load
from cobayes.inference.blocks.answers.doubt import with_rivals
from cobayes.inference.blocks.sparse.observations import Observations
from cobayes.inference.blocks.terms.counts import BetaPresence
from cobayes.inference.blocks.terms.propagation import Propagated
from cobayes.models import IRM, CorrectedIRM, DynamicIRM, FactorIRM, Ordinal
from cobayes.models.core.isolation import isolated
from cobayes.models.parts import AtFirst


def require_found(result, data, truth):
    found = result.clusters("source")
    assert found["cluster"].nunique() == 4
    plain = adjusted_rand_index(bethe_hessian(data, 4), truth)
    assert adjusted_rand_index(found["cluster"].to_numpy(), truth) > plain > 0.15
    assert found["probability"].mean() == pytest.approx(share_right(found["cluster"], truth), abs=0.04)


@pytest.mark.parametrize(
    ("model", "nodes", "options"),
    [
        (CorrectedIRM(), 2000, {}),
        (IRM(), 2000, {}),
        (FactorIRM(), 2000, {}),
        (CorrectedIRM(), 6000, {}),
        (CorrectedIRM(), 3000, {"tail": 2.5}),
        (CorrectedIRM(), 2000, {"columns": 800, "degree": 5}),
    ],
)
@pytest.mark.long_after(2)
def test_groups_at_twice_the_threshold_are_found_and_calibrated(model, nodes, options):
    data, (truth, _) = sparse_groups(nodes, 2, **options)
    require_found(fit(model, data, restarts=1), data, truth)


@pytest.mark.long
def test_directed_ties_and_values_without_a_closed_form_keep_the_groups():
    data, (truth, _) = sparse_groups(1200, 3)
    generator, frame = np.random.default_rng(0), data.to_frame()
    frame[ENDS] = generator.permuted(frame.to_numpy(), axis=1)
    frame["grade"] = generator.integers(3, size=len(frame))
    directed = Relation.from_frame(frame, ENDS, ["grade"], shared=ENDS, directed=True, labels=data.labels)
    require_found(fit(CorrectedIRM(likelihood=Ordinal(), max_clusters=8), directed, restarts=1), data, truth)


@pytest.mark.parametrize(("model", "time"), [(DynamicIRM(max_clusters=12), "step"), (IRM(max_clusters=12), None)])
def test_groups_are_found_where_the_ties_are_spread_over_steps_or_layers(model, time):
    data, (truth, _) = sparse_groups(1200, 3)
    frame = data.to_frame().assign(step=np.arange(data.entries) % 3)
    spread = Relation.from_frame(frame, [*ENDS, "step"], directed=False, time=time, labels=data.labels)
    found = fit(model, spread, restarts=1).clusters("source")
    assert found["cluster"].nunique() == 4
    right = share_right(found["cluster"], truth[found["label"]])
    assert right > share_right(bethe_hessian(data, 4), truth)
    assert found["probability"].mean() == pytest.approx(right, abs=0.04)


@pytest.mark.parametrize("model", [CorrectedIRM(), FactorIRM()])
def test_few_nodes_get_the_three_groups_that_the_spectrum_shows(model):
    data, (truth, _) = sparse_groups(600, 1.5, seed=3)
    found, plain = fit(model, data, restarts=1).clusters("source")["cluster"].to_numpy(), bethe_hessian(data)
    assert len(set(found)) == len(set(plain)) == 3
    assert adjusted_rand_index(found, truth) > adjusted_rand_index(plain, truth) - 0.02


def test_two_sides_that_shun_their_own_are_found():
    generator = np.random.default_rng(0)
    first, second = generator.integers(1500, size=(2, 9000))
    is_kept = (generator.random(9000) < np.where((first + second) % 2, 0.8, 0.2)) & (first != second)
    frame = pd.DataFrame({"source": first[is_kept], "target": second[is_kept]})
    found = fit(CorrectedIRM(), Relation.from_frame(frame, ENDS, directed=False, duplicates="last"), restarts=1)
    table = found.clusters("source")
    assert adjusted_rand_index(table["cluster"].to_numpy(), table["label"].to_numpy() % 2) > 0.6


@pytest.mark.parametrize("options", [{}, {"tail": 2.5}, {"columns": 400}])
@pytest.mark.long_after(1)
def test_noise_is_one_cluster(options):
    found = [fit(CorrectedIRM(), sparse_groups(600, 0, seed, **options)[0], restarts=1) for seed in range(4)]
    assert [each.clusters("source")["cluster"].nunique() for each in found] == [1] * 4


def test_on_a_tree_beliefs_are_the_exact_marginals():
    ties = pd.DataFrame({"source": [0, 1, 1, 3], "target": [1, 2, 3, 4]})
    with isolated(0):
        # Chances so small that absent cells say nothing, under a prior so sure that the data does not move them.
        odds, fields = torch.tensor([[4.0, 1.0], [1.0, 2.0]]), torch.randn(5, 2)
        prior = torch.stack([1e9 * odds, torch.full((2, 2), 1e18)], -1)
        inner = BetaPresence("presence", prior, Observations(Relation.from_frame(ties, ENDS, directed=False)))
        term, beliefs, posterior = Propagated(inner, [torch.arange(2)] * 2), fields.softmax(1), {}
        for _ in range(8):
            term.update([beliefs, beliefs], posterior)
            scores = fields.clone()
            for axis in (0, 1):
                term.add_scores(scores, axis, [beliefs, beliefs], posterior)
            beliefs = scores.softmax(1)
        every = torch.tensor(list(itertools.product((0, 1), repeat=5)))
        logs = fields[torch.arange(5), every].sum(1) + odds[every[:, [0, 1, 1, 3]], every[:, 1:]].log().sum(1)
        assert beliefs[:, 1].numpy() == pytest.approx((logs.softmax(0) @ every.double()).numpy(), abs=1e-5)


def test_a_sure_prior_that_blocks_are_alike_is_heeded():
    model = CorrectedIRM(intensity_prior=dist.Gamma(1e6, 1e6 / (7 / 2000)))
    assert fit(model, sparse_groups(2000, 3)[0], restarts=1).clusters("source")["cluster"].nunique() == 1


def test_blocks_intervals_take_in_the_doubt_about_assignments():
    data = sparse_groups(2000, 2)[0]
    table = fit(IRM(), data, restarts=1).blocks()
    known_clusters = 3.29 * (table["presence"] / table["cells"]) ** 0.5
    assert ((table["presence_high"] - table["presence_low"]) / known_clusters).between(1.2, 2).all()


def test_rival_restarts_that_disagree_show_in_memberships_and_in_the_export(tmp_path):
    result = fit(IRM(max_clusters=4), Relation.from_array(np.kron(np.eye(3), np.ones((8, 8))), ["a", "b"]), restarts=1)
    best = result.restarts[0]
    joined = best.responsibilities["a"].clone()
    first, second, _ = best.occupied["a"].tolist()
    joined[:, first], joined[:, second] = joined[:, first] + joined[:, second], 0

    def beside(loss):
        run = replace(best.run, history=[best.run.objective - loss])
        other = replace(best, responsibilities=best.responsibilities | {"a": joined}, run=run)
        return replace(result, restarts=with_rivals([best, other]))

    beside(1).save(tmp_path / "fit.nc")
    for doubtful in (beside(1), load(tmp_path / "fit.nc")):
        assert doubtful.clusters("a")["probability"].tolist() == pytest.approx([0.75] * 16 + [1] * 8, abs=1e-3)
        assert (doubtful.memberships("a").idxmax(axis=1) == result.clusters("a")["cluster"].to_numpy()).all()
        assert float(doubtful.to_arviz(draws=20).posterior["a_cluster_count"].mean()) == 2.5
    assert beside(100).clusters("a")["probability"].min() > 0.999


def test_a_max_clusters_that_is_given_is_a_ceiling():
    relation, _ = blocks((60, 40), (3, 3))
    counts = [
        fit(model, relation, restarts=1).clusters("a")["cluster"].nunique()
        for model in (CorrectedIRM(max_clusters=2), FactorIRM(max_clusters=2), CorrectedIRM(max_clusters=AtFirst(2)))
    ]
    assert (max(counts[:2]), counts[2]) == (2, 3)
    assert all(isinstance(model().max_clusters, AtFirst) for model in (CorrectedIRM, FactorIRM, DynamicIRM))


@pytest.mark.parametrize("seed", range(3))
def test_a_low_ceiling_still_gives_groups(seed):
    chances = np.where(np.arange(60)[:, None] % 4 == np.arange(40) % 4, 0.7, 0.1)
    data = Relation.from_array(np.random.default_rng(seed).random((60, 40)) < chances, ["a", "b"])
    found = fit(CorrectedIRM(max_clusters=2), data, restarts=2).clusters("a")
    assert share_right(found["label"] % 4, found["cluster"].to_numpy()) > 0.95
    assert found["cluster"].nunique() == 2


@pytest.mark.parametrize("nodes", [16, 20, 24])
def test_a_small_network_of_noise_is_not_a_cluster_for_each_node(nodes):
    ties = np.argwhere((np.random.default_rng(1).random((nodes, nodes)) < 0.5) & ~np.eye(nodes, dtype=bool))
    found = fit(IRM(), Relation.from_frame(pd.DataFrame(ties, columns=ENDS), ENDS, shared=ENDS), restarts=2)
    assert found.blocks()[["cells", "entries"]].to_numpy().tolist() == [[nodes * (nodes - 1), len(ties)]]
