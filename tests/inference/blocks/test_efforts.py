"""Brief and expanded steps are shortcuts to the same bound."""

import numpy as np
import pytest
import torch
from bounds import on_average
from planted import blocks, fit

from cobayes.data import Relations
from cobayes.inference import BlockFit
from cobayes.inference.blocks.plan import Plan
from cobayes.inference.blocks.program.program import Program
from cobayes.inference.blocks.restart import Restart
from cobayes.inference.blocks.sparse.observations import Observations
from cobayes.inference.blocks.state import State
from cobayes.inference.core.driver import Options, Run
from cobayes.models import CorrectedIRM, NormalWishart
from cobayes.models.core.isolation import isolated

MODEL = CorrectedIRM(max_clusters=3, likelihood=NormalWishart(mean_weight=0.01, shared_precision=True))


def random_shares(relation):
    return {axis: torch.randn(len(relation.labels[axis]), 3).mul(2).softmax(1) for axis in relation.clusterings}


def first_state(relation, shares):
    plan = Plan(Program(MODEL.fresh(), relation), Observations(relation), Options())
    return State(Relations.of(relation), shares, {"": plan.part(plan.search.values(), {})}).global_step()


def test_a_brief_step_gives_the_programs_own_bound():
    relation = blocks((8, 6), components=2, absences=False)[0]
    with isolated(0):
        before = first_state(relation, random_shares(relation))
        state = before.global_step(random_shares(relation), effort="brief")
    assert state.parts[""].posterior["a_offset"] is before.parts[""].posterior["a_offset"]
    mean, error = on_average(BlockFit(MODEL, relation, "vb", 0, [Restart.of(state, Run(), {"": {}})]), 300)
    assert state.bound == pytest.approx(mean, abs=4 * error)


@pytest.mark.parametrize("options", [{}, {"shared": ["a", "b"]}, {"directed": False, "duplicates": "mean"}])
def test_brief_steps_stay_below_full_ones_and_meet_them_at_the_optimum(options):
    relation = blocks((14, 14), **options)[0]
    with isolated(0):
        state = first_state(relation, random_shares(relation))
        moved = state.global_step(random_shares(relation), effort="brief")
        assert moved.bound < moved.global_step(moved.responsibilities).bound
        for _ in range(300):
            state = state.global_step(state.responsibilities)
        assert state.global_step(state.responsibilities, effort="brief").bound == pytest.approx(state.bound, abs=1e-3)


def test_expanded_steps_reach_in_a_few_what_takes_full_ones_hundreds():
    relation, truth = blocks((120, 80))
    with isolated(0):
        slow = quick = first_state(relation, shares := {axis: torch.eye(3)[truth[axis]] for axis in "ab"})
        bounds = [(slow := slow.global_step(shares)).bound for _ in range(600)]
        for _ in range(10):
            quick = quick.global_step(shares, effort="expanded")
    assert bounds[30] + 2 < bounds[-1] < quick.bound


def test_a_copy_of_a_row_joins_its_cluster_though_an_offset_could_explain_its_level():
    relation = blocks(components=2)[0]
    result, frame = fit(CorrectedIRM(max_clusters=6), relation, restarts=1), relation.to_frame()
    copies = result.assign(frame.assign(a=frame["a"] + 1000))
    assert np.array_equal(copies["cluster"], result.clusters("a")["cluster"])
