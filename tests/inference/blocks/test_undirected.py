"""Undirected networks: each tie counts once, and everything is symmetric."""

import networkx as nx
import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
from bounds import on_average, over_all_assignments
from planted import fit, network

from cobayes import analysis
from cobayes.data import InputError, InputWarning, Relation
from cobayes.inference import load
from cobayes.models import IRM, ContinuousIRM, CorrectedIRM, FactorIRM, Poisson

TIES, GROUPS = network()
SOFT = {"max_clusters": 3, "concentration": 1.5, "presence_prior": dist.Beta(2.0, 3.0)}
SMALL = {"max_clusters": 5, "max_raises": 0}


def turned(frame):
    return frame.rename(columns={"a": "b", "b": "a"})


def undirected(frame, *unknown, **options):
    return Relation.from_frame(
        frame, ["a", "b"], [each for each in frame if each == "y"], *unknown, directed=False, **options
    )


def test_a_tie_counts_once_however_it_is_listed():
    once = undirected(TIES)
    assert (once.entries, once.known_cells) == (len(TIES), 60 * 59 / 2)
    mixed, both = pd.concat([TIES[::2], turned(TIES[1::2]), turned(TIES[:20:2])]), pd.concat([TIES, turned(TIES)])
    matrix = both.pivot(index="a", columns="b", values="y")
    for other in (
        undirected(mixed),
        undirected(both),
        undirected(both, duplicates="sum"),
        Relation.from_wide(matrix, ["a", "b"], "y", directed=False),
    ):
        pd.testing.assert_frame_equal(other.to_frame(), once.to_frame())
    triangle = np.where(np.triu(np.ones((60, 60))), matrix.notna(), np.nan)
    assert Relation.from_array(triangle, ["a", "b"], None, directed=False).known_cells == once.known_cells


def test_values_that_differ_by_direction_are_refused_or_combined():
    frame = pd.DataFrame({"a": ["x", "y", "x"], "b": ["y", "x", "z"], "y": [1.0, 4.0, 2.0]})
    with pytest.raises(InputError, match=r"\(x, y\) has a different value in each direction"):
        undirected(frame)
    assert undirected(frame, duplicates="sum").values.ravel().tolist() == [5, 2]


def test_a_network_without_any_returned_tie_draws_a_warning(recwarn):
    Relation.from_frame(TIES, ["a", "b"], shared=["a", "b"], directed=True)
    both = Relation.from_frame(pd.concat([TIES, turned(TIES)]), ["a", "b"], shared=["a", "b"])
    assert not recwarn
    with pytest.warns(InputWarning, match="directed=False"):
        Relation.from_frame(TIES, ["a", "b"], shared=["a", "b"])
    assert "directed=False" in str(fit(IRM(max_clusters=3), both, restarts=1).diagnose())


def test_a_graph_comes_with_its_weights_its_direction_and_its_lone_nodes():
    graph = nx.karate_club_graph()
    graph.add_node(99)
    found = Relation.from_networkx(graph)
    assert (found.shape, found.entries, found.directed) == ((35, 35), 78, False)
    assert found.to_frame()["weight"].sum() == graph.size("weight")
    arrows = Relation.from_networkx(nx.DiGraph([((0, 1), "b"), ("b", (0, 1)), ("b", "c")]), ["from", "to"])
    assert (arrows.entries, arrows.directed, arrows.value_names) == (3, True, ())


@pytest.mark.parametrize("self_links", [False, True])
def test_the_bound_equals_the_sum_over_all_assignments(self_links):
    frame = pd.DataFrame([(0, 1), (2, 1), (2, 3), (0, 3), *[(1, 1)] * self_links], columns=["a", "b"])
    data = undirected(frame.assign(y=np.linspace(-1, 2, len(frame))), pd.DataFrame({"a": [2], "b": [0]}))
    result = fit(ContinuousIRM(**SOFT), data, restarts=1)
    assert over_all_assignments(result) == pytest.approx(result.history[-1], abs=1e-6)


@pytest.mark.parametrize(
    ("model", "absences", "cost"),
    [
        (CorrectedIRM(**SMALL), False, 0),
        (FactorIRM(tastes=2, **SMALL), False, 0),
        (CorrectedIRM(**SMALL), True, 0.12),
        (FactorIRM(affinities=2, evenness=4.0, **SMALL), True, 0.25),
    ],
)
def test_the_bound_with_label_sites_is_pyros_but_for_the_hidden_counts(model, absences, cost):
    frame = network(14, 2, 0.3)[0]
    result = fit(model, undirected(frame[["a", "b"]] if absences else frame, absences=absences), restarts=1)
    mean, error = on_average(result, 200)
    assert result.method == "vb"
    assert -4 * error < mean - result.history[-1] < cost * len(frame) + 4 * error


def test_one_block_has_the_posterior_of_counting_each_tie_once():
    model = ContinuousIRM(likelihood=Poisson(rate_prior=dist.Gamma(1.0, 1.0)), **SOFT | {"max_clusters": 1})
    posterior = fit(model, undirected(TIES.assign(y=2)), restarts=1).restarts[0].posterior
    assert posterior["presence"].weights.ravel().tolist() == [2 + len(TIES), 3 + 1770 - len(TIES)]
    assert float(posterior["rate"].rate) == 1 + len(TIES)


@pytest.mark.parametrize(
    ("model", "options"),
    [
        (IRM(), {}),
        (ContinuousIRM(), {}),
        (CorrectedIRM(), {}),
        (FactorIRM(**SMALL), {}),
        (ContinuousIRM(max_clusters=4), {"method": "svi", "tolerance": 0.01}),
        (CorrectedIRM(**SMALL), {"method": "svi", "tolerance": 0.01}),
    ],
)
@pytest.mark.long_after(2)
def test_groups_are_found_and_every_answer_is_symmetric(model, options, tmp_path):
    result = fit(model, undirected(TIES), restarts=1, **options)
    assert analysis.adjusted_rand_index(result.clusters("b")["cluster"].to_numpy(), GROUPS) == 1
    cells = pd.DataFrame(np.transpose(np.triu_indices(60, 1))[::3], columns=["a", "b"])
    predicted, is_within = result.predict(cells), GROUPS[cells["a"]] == GROUPS[cells["b"]]
    pd.testing.assert_frame_equal(turned(result.predict(turned(cells))), predicted, check_like=True)
    assert predicted["presence"].groupby(is_within).mean().tolist() == pytest.approx([0.08, 0.5], abs=0.04)
    blocks = result.blocks().set_index(["a_cluster", "b_cluster"])
    pd.testing.assert_frame_equal(blocks.swaplevel().sort_index().set_axis(blocks.index), blocks)
    assert blocks.query("a_cluster <= b_cluster")[["cells", "entries"]].sum().tolist() == [1770, len(TIES)]
    offered = set(result.recommend(30, k=100)["b"])
    assert offered == set(range(60)) - {30, *TIES["b"][TIES["a"] == 30], *TIES["a"][TIES["b"] == 30]}
    exported = result.to_arviz(turned(TIES[:5]), draws=4)
    assert exported.observed_data["present"].all()
    assert not model.simulate(result.data).data.directed


def test_a_new_node_joins_its_group_and_a_saved_fit_stays_undirected(tmp_path):
    is_new = TIES["a"] < 3
    fit(CorrectedIRM(**SMALL), undirected(TIES[~is_new]), restarts=1).save(tmp_path / "fit.nc")
    wider = load(tmp_path / "fit.nc").extend(turned(TIES[is_new]))
    assert wider.data.entries == len(TIES)
    assert analysis.adjusted_rand_index(wider.clusters("a")["cluster"].to_numpy(), GROUPS) == 1
