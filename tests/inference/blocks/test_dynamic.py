"""Clusters that change over time."""

import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from bounds import on_average
from editing import edited
from planted import drifting, fit
from torch.distributions import kl_divergence

from cobayes import analysis, models
from cobayes.data import InputError, Relation, Relations
from cobayes.inference import from_guide, load
from cobayes.inference.blocks.fitting import Fitter
from cobayes.inference.blocks.sparse import paths
from cobayes.inference.blocks.stages.order import begin
from cobayes.inference.blocks.stages.search import search
from cobayes.inference.core.driver import Driver, Options
from cobayes.models import CorrectedIRM, DynamicIRM
from cobayes.models.core.isolation import isolated

TIES, TRUTH = drifting()
SMALL = {"max_clusters": 6, "max_raises": 0}


def in_time(frame, *others, **options):
    return Relation.from_frame(frame, ["a", "b", "t"], *others, time="t", **{"directed": False} | options)


def recovery(result, truth=TRUTH):
    """Over all steps at once, so that a cluster must keep its number."""
    found = result.clusters("a")
    steps = result.data.labels["t"].get_indexer(found["t"])
    return analysis.adjusted_rand_index(found["cluster"].to_numpy(), truth[steps, found["label"]])


@pytest.fixture(scope="module")
def result():
    return fit(DynamicIRM(**SMALL), in_time(TIES), restarts=2)


def test_paths_moves_and_stickiness_are_recovered(result):
    assert (result.method, list(result.clusters("b"))) == ("vb", ["label", "t", "cluster", "probability"])
    assert recovery(result) > 0.97
    moves, (steps, labels) = result.moves(), np.nonzero(np.diff(TRUTH, axis=0))
    assert len(set(zip(moves["t"], moves["label"], strict=True)) ^ set(zip(steps + 1, labels, strict=True))) <= 2
    assert moves["probability"].median() > 0.95
    assert float(result.restarts[0].posterior["a_stickiness"].mean) == pytest.approx(
        1 - 1.5 * len(steps) / 300, abs=0.03
    )
    together = (TRUTH[:, :, None] == TRUTH[:, None]).mean(axis=0)
    assert np.abs(result.coassignment("a").to_numpy() - together).mean() < 0.01
    assert result.blocks().query("a_cluster <= b_cluster")[["cells", "entries"]].sum().tolist() == [6 * 1770, len(TIES)]


@pytest.mark.parametrize("chances", [(0.5, 0.05), (0.2, 0.2)])
def test_without_drift_nobody_moves(chances):
    found = fit(DynamicIRM(), in_time(drifting(60, 3, 6, *chances, drift=0.0)[0]), restarts=1)
    assert found.moves().empty
    assert found.clusters("a")["cluster"].nunique() == (3 if chances[0] > chances[1] else 1)


def test_a_step_at_which_two_groups_mingle_is_a_surge_and_no_move():
    frame, truth = drifting(drift=0.0)
    a, b = np.nonzero(np.triu(truth[0][:, None] + truth[0] == 1))
    party = pd.DataFrame({"a": a, "b": b, "t": 3}).sample(frac=0.6, random_state=0)
    found = fit(DynamicIRM(**SMALL), in_time(pd.concat([frame, party]), duplicates="last"), restarts=1)
    assert found.moves().empty
    assert [found.predict(party.assign(t=t))["presence"].mean() for t in (2, 3)] == pytest.approx(
        [0.05, 0.62], abs=0.05
    )


def test_a_group_that_has_changed_its_number_gets_it_back(result):
    with isolated(0):
        data, driver = Relations.of(result.data), Driver(Options())
        start = begin(data, Fitter(result.model, data, driver).plans, driver, result.restarts[0])
        right = start.state.responsibilities
        swapped = torch.cat([right["a"][:180], right["a"][180:, [1, 2, 0, 3, 4, 5]]])
        found = search(replace(start, state=start.state.global_step(right | {"a": swapped}))).state.responsibilities
    assert torch.equal(*(each["a"].argmax(1).view(6, -1).diff(dim=0) == 0 for each in (right, found)))


@pytest.mark.long
def test_the_forecast_follows_the_last_step_and_fades(result):
    cells = pd.DataFrame(np.transpose(np.triu_indices(60, 1))[::5], columns=["a", "b"])
    is_within, forecast = TRUTH[-1, cells["a"]] == TRUTH[-1, cells["b"]], result.forecast(cells)
    gaps = [
        result.predict(cells.assign(t=t))["presence"].groupby(is_within).mean().diff().iloc[1] for t in (5, 6, 9, 200)
    ]
    kept = float(result.restarts[0].posterior["a_stickiness"].mean) ** 2
    assert gaps == pytest.approx([0.45, 0.45 * kept, 0.45 * kept**4, 0], abs=0.05)
    pd.testing.assert_frame_equal(forecast, result.predict(cells.assign(t=6)).drop(columns="t").assign(new_label=False))
    likeliest = result.forecast(k=20)
    assert (likeliest["a"] < likeliest["b"]).all()
    assert (TRUTH[-1, likeliest["a"]] == TRUTH[-1, likeliest["b"]]).all()
    for step, message in ((2.5, "no step of the fit"), ("x", "is not like the fit's")):
        with pytest.raises(InputError, match=message):
            result.predict(cells.assign(t=step))


def test_lasting_ties_draw_a_warning_without_persistence(result):
    ties = drifting(40, 1, 1, 0.1)[0]
    model = DynamicIRM(max_raises=0, persistence_prior=None)
    found = fit(model, in_time(pd.concat([ties.assign(t=t) for t in range(5)])), restarts=1)
    assert ["lasting ties" in str(each.diagnose()) for each in (found, result)] == [True, False]


@pytest.mark.long
def test_labels_that_come_and_go_are_listed_while_they_are_there_and_do_not_move():
    frame, truth = drifting(steps=9, drift=0.0)
    is_there = np.ones((9, 60), dtype=bool)
    is_there[:4, :10] = is_there[6:, 10:20] = is_there[3:6, 20:30] = False
    found = fit(
        DynamicIRM(), in_time(frame[is_there[frame["t"], frame["a"]] & is_there[frame["t"], frame["b"]]]), restarts=2
    )
    listed = found.clusters("a")
    assert is_there[listed["t"], listed["label"]].all()
    assert len(listed) == is_there.sum()
    assert (recovery(found, truth), len(found.moves()), listed["cluster"].max()) == (1, 0, 2)
    assert found.forecast(pd.DataFrame({"a": range(10, 20), "b": 40}))["presence"].mean() < 0.08


def test_both_sides_of_a_matrix_move_with_values_and_time_anywhere():
    given = {
        "a_stickiness": 0.8,
        "b_stickiness": 0.9,
        "a_sticks": [0.5],
        "b_sticks": [0.5],
        "intensity": [[[0.5]] * 2] * 2,
    }
    given |= {"mean": [[[[2.0]], [[-1.0]]], [[[0.0]], [[1.0]]]], "precision": [[4.0]]}
    even = dist.Gamma(20.0, 20.0)
    drawn = DynamicIRM(max_clusters=2, steadiness=20.0, activity_prior=even).simulate(
        {"a": 40, "b": 30, "t": 5}, given=given
    )
    found = fit(
        DynamicIRM(**SMALL),
        Relation.from_frame(drawn.data.to_frame(), ["t", "a", "b"], ["value"], time="t"),
        restarts=1,
    )
    for axis in "ab":
        own = found.clusters(axis).set_index(["label", "t"])["cluster"]
        assert analysis.adjusted_rand_index(own, drawn.truth[f"{axis}_cluster"]) > 0.95


@pytest.mark.parametrize(
    "steps",
    [
        ["Nov 2019", "Dec 2019", "Jan 2020", "Feb 2020", "Mar 2020", "Apr 2020", "May 2020"],
        ["30/11/2019", "31/12/2019", "31/1/2020", "29/2/2020", "31/3/2020", "30/4/2020", "31/5/2020"],
        ["Nov", "Dec", "Jan", "Feb", "Mar", "Apr", "May"],
        [202407, 202408, 202409, 202410, 202411, 202412, 202501],
        ["-1", "-0.5", "0", "0.5", "1", "1.5", "2"],
        ["w7", "w8", "w9", "w10", "w11", "w12", "w13"],
        pd.period_range("2019-11", periods=7, freq="M"),
        pd.date_range("2019-11-01", periods=7, freq="MS"),
    ],
)
@pytest.mark.usefixtures("hasty")
@pytest.mark.long_after(2)
def test_steps_sort_as_dates_or_numbers_and_the_next_is_forecast(steps, result, tmp_path):
    data = in_time(TIES.assign(t=pd.Index(steps)[TIES["t"]]).sample(frac=1, random_state=0))
    assert list(data.labels["t"]) == list(steps[:6])
    np.testing.assert_array_equal(data.codes, result.data.codes)
    fit(DynamicIRM(**SMALL), data, restarts=1).save(tmp_path / "fit.nc")
    found, cells = load(tmp_path / "fit.nc"), TIES[["a", "b"]][:9]
    assert found.predict(cells.assign(t=steps[6]))["presence"].equals(found.forecast(cells)["presence"])


def test_steps_in_doubt_are_named():
    def steps(*labels):
        return in_time(pd.DataFrame({"a": 0, "b": 1, "t": labels}))

    with pytest.raises(InputError, match="day first"):
        steps("1/2/2020", "2/1/2020")
    with pytest.raises(InputError, match="show no order"):
        steps("before", "after")
    for data, message in ((steps(1), "only one step"), (Relation.from_frame(TIES, ["a", "b", "t"]), "time=")):
        with pytest.raises(InputError, match=message):
            fit(DynamicIRM(), data)
    with pytest.raises(InputError, match="nothing moves"):
        fit(CorrectedIRM(max_clusters=2, max_raises=0), steps(1, 2), restarts=1).moves()


def every_path(shares, first, transitions):
    """By scaling the table of all one label's paths: the posterior with these chances at each step, and the prior."""
    every = np.array(list(itertools.product(range(shares.shape[1]), repeat=len(shares))))
    prior = first[every[:, 0]] * transitions[every[:, :-1], every[:, 1:]].prod(axis=1)
    chances = prior.copy()
    for _, step in itertools.product(range(1500), range(len(shares))):
        chances *= (shares[step] / np.bincount(every[:, step], chances).clip(min=1e-300))[every[:, step]]
    return every, chances, prior


def test_forward_backward_and_the_matching_of_steps_equal_the_table_of_all_paths():
    rng = np.random.default_rng(0)
    scores, first = rng.normal(size=(4, 3)), rng.dirichlet([1] * 3)
    transitions = 0.8 * np.eye(3) + 0.2 * first
    every, _, prior = every_path(np.ones((4, 3)), first, transitions)
    exact = prior * np.exp(scores[range(4), every].sum(axis=1))
    pairs = np.stack([np.bincount(3 * every[:, t] + every[:, t + 1], exact / exact.sum()) for t in range(3)]).reshape(
        3, 3, 3
    )
    scores, first, transitions = map(torch.tensor, (scores[:, None], first, transitions))
    shares = (scores + paths.messages(scores, first, transitions)).softmax(-1)
    np.testing.assert_allclose(shares[:-1, 0], pairs.sum(axis=2))
    left, right = paths.matched(shares, transitions)
    np.testing.assert_allclose(left.mT * transitions * right, pairs, atol=2e-3)
    kept = paths.kept(shares[:-1], shares[1:], 0.8 / (0.2 * first))[:, 0]
    np.testing.assert_allclose(kept, pairs.diagonal(axis1=1, axis2=2) * (0.8 / transitions.diag()).numpy())


@pytest.mark.parametrize(
    ("absences", "directed", "persistence", "cost"),
    [
        (False, False, None, 0),
        (False, True, None, 0),
        (True, False, None, 0.12),
        (True, True, None, 0.12),
        (True, True, dist.Gamma(3.0, 10.0), 0.12),
    ],
)
def test_the_bound_equals_the_sum_over_all_paths(absences, directed, persistence, cost):
    frame, truth = drifting(8, 2, 3, 0.9 - 0.5 * absences, 0.9 - 0.8 * absences, 0.3)
    frame["y"] = (truth[frame["t"], frame["a"]] == truth[frame["t"], frame["b"]]) + np.sin(frame.index) / 2
    data = in_time(
        frame[1:], [] if absences else ["y"], frame[:1], absences=absences, directed=directed, shared=["a", "b"]
    )
    found = fit(
        DynamicIRM(max_clusters=2, steadiness=3.0, persistence_prior=persistence), data, restarts=1, tolerance=1e-7
    )
    posterior, shares = found.restarts[0].posterior, found.restarts[0].responsibilities["a"].view(3, -1, 2).numpy()
    cells, error = on_average(found, 200, without=["a_cluster", "a_sticks", "a_stickiness"])
    weights = [posterior[name].weights.flatten() for name in ("a_sticks", "a_stickiness")]
    first, (keep, draw) = ((each.digamma() - each.sum().digamma()).exp().numpy() for each in weights)
    chain = -sum(float(kl_divergence(dist.Beta(*each), dist.Beta(*torch.ones_like(each)))) for each in weights)
    for label in range(shares.shape[1]):
        _, chances, prior = every_path(shares[:, label], first, keep * np.eye(2) + draw * first)
        chain += chances @ np.log(prior / chances.clip(min=1e-300))
    assert -4 * error < cells + chain - found.history[-1] < cost * len(frame) + 4 * error


def test_the_priors_on_the_chain_and_an_edit_to_its_transitions_change_the_fit(tmp_path):
    data, options = in_time(TIES), {"restarts": 1, "tolerance": 0.003}
    weak = in_time(drifting(within=0.3, between=0.08, drift=0.0)[0])
    loose, stuck = (fit(DynamicIRM(stickiness=each, **SMALL), weak, **options) for each in (0.0, dist.Beta(1e6, 1.0)))
    assert (loose.method, stuck.method, len(stuck.moves())) == ("vb", "vb", 0)
    assert len(loose.moves()) > 10 or loose.clusters("a")["cluster"].max() == 0
    old = "stickiness * torch.eye(len(weights)) + (1 - stickiness) * weights"
    new = 'pyro.sample("rows", dist.Dirichlet(1 + stickiness * torch.eye(len(weights))).to_event(1))'
    found = fit(
        edited(models.dynamic_irm, tmp_path, (old, new)).DynamicIRM(max_clusters=3, max_raises=0), data, **options
    )
    assert (found.method, recovery(found) > 0.97) == ("svi", True)
    assert float(found.restarts[0].posterior["rows"].mean.diag().mean()) == pytest.approx(
        (np.diff(TRUTH, axis=0) == 0).mean(), abs=0.04
    )


def test_the_export_has_whole_paths_and_a_fit_goes_on_to_a_new_step(result):
    drawn = result.to_arviz(draws=50).posterior
    assert drawn["a_burst"].dims == drawn["a_assignment"].dims == ("chain", "draw", "a", "t")
    listed = result.clusters("a").pivot(index="label", columns="t", values="cluster").loc[drawn["a"]]
    assert (drawn["a_assignment"] == listed.to_numpy()).mean() > 0.98
    earlier = fit(DynamicIRM(**SMALL), in_time(TIES[TIES["t"] < 5]), restarts=1)
    assert recovery(fit(DynamicIRM(**SMALL), result.data, init=earlier)) > 0.97


def test_relations_in_time_share_their_paths():
    halves = {"odd": in_time(TIES[1::4]), "even": in_time(TIES[::2].query("t > 0 and a > 3"))}
    found = fit(DynamicIRM(**SMALL), Relations(halves), restarts=1)
    assert recovery(found) > max(0.9, recovery(fit(DynamicIRM(**SMALL), halves["odd"], restarts=1)))
    assert len(found.moves()) == len(found["even"].moves())
    assert len(found.forecast(k=3, relation="even")) == 3


@pytest.mark.long
def test_your_own_loop_gives_paths(own_store):
    model, data = DynamicIRM(max_clusters=3), in_time(drifting(12, 2, 3)[0])
    svi = pyro.infer.SVI(model.model, model.guide, pyro.optim.Adam({"lr": 0.1}), pyro.infer.TraceGraph_ELBO())
    for _ in range(5):
        svi.step(data)
    found = from_guide(model, data, model.guide).restarts[0].responsibilities["a"].view(3, 12, 3)
    torch.testing.assert_close(found, pyro.param("a_logits").detach().softmax(-1).transpose(0, 1), atol=0.1, rtol=0)
