import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
from planted import blocks, fit, network, recovery

from cobayes import analysis
from cobayes.data import InputError, Relation
from cobayes.models import IRM, Categorical, ContinuousIRM, CorrectedIRM, NormalWishart, Poisson, StudentT
from cobayes.models.parts import AtFirst

RNG = np.random.default_rng(0)
TRUTH = {"a": np.arange(120) % 2, "b": np.arange(90) % 3}
ACTIVITY, OFFSET = (
    [draw(size=len(each)) for each in TRUTH.values()] for draw in (lambda size: RNG.lognormal(0, 0.6, size), RNG.normal)
)
BLOCK = np.ix_(*TRUTH.values())
CHANCE = -np.expm1(-np.array([[1.0, 0.1, 0.4], [0.1, 0.9, 0.4]])[BLOCK] * np.outer(*ACTIVITY))
MEAN = np.array([[1.0, -1.0, 0.0], [-1.0, 0.0, 1.5]])[BLOCK] + np.add.outer(*OFFSET)
VALUES = np.where(RNG.random(MEAN.shape) < CHANCE, MEAN + 0.5 * RNG.normal(size=MEAN.shape), np.nan)
DATA = Relation.from_array(VALUES, ["a", "b"], "y")
GRID = DATA.cell_frame(np.indices(DATA.shape).reshape(2, -1))
SMALL = {"max_clusters": 6, "max_raises": 0}


@pytest.fixture(scope="module")
def result():
    return fit(CorrectedIRM(), DATA, restarts=2)


def test_clusters_mean_taste_and_not_popularity(result):
    predicted = result.predict(GRID)
    assert (result.method, result.converged) == ("vb", True)
    assert recovery(result, TRUTH) > 0.9 > recovery(fit(ContinuousIRM(), DATA, restarts=1), TRUTH)
    assert np.abs(predicted["presence"] - CHANCE.ravel()).mean() < 0.06
    assert analysis.rmse(MEAN.ravel(), predicted["y_mean"]) < 0.25
    fresh = MEAN.ravel() + 0.5 * np.random.default_rng(1).normal(size=MEAN.size)
    assert 0.87 < analysis.interval_coverage(fresh, predicted["y_low"], predicted["y_high"]) < 0.95
    assert result.stability("a")["stability"].min() > 0.8


@pytest.mark.parametrize(
    "settings",
    [
        {"likelihood": StudentT()},
        {"activity_prior": dist.LogNormal(0.0, 1.0)},
        {"offset_prior": dist.Laplace(0.0, 1.0)},
    ],
)
@pytest.mark.long_after(1)
def test_swapped_parts_fall_to_gradient_steps_and_still_fit(settings):
    result = fit(CorrectedIRM(**settings, **SMALL), DATA, restarts=1, batch_size=2000)
    predicted = result.predict(GRID, level=None)
    assert result.method == "svi"
    assert recovery(result, TRUTH) > 0.9
    assert np.abs(predicted["presence"] - CHANCE.ravel()).mean() < 0.07
    assert analysis.rmse(MEAN.ravel(), predicted["y_mean"]) < 0.3


def test_tight_priors_hold_activities_and_offsets_in_closed_form():
    model = CorrectedIRM(
        activity_prior=dist.Gamma(1e6, 1e6), offset_prior=dist.Normal(0.0, 1e-4), max_clusters=1, max_raises=0
    )
    result = fit(model, DATA, restarts=1)
    predicted = result.predict(GRID, level=None)
    assert result.method == "vb"
    assert predicted["presence"].to_numpy() == pytest.approx(DATA.entries / VALUES.size, abs=0.005)
    assert predicted["y_mean"].std() < 0.01


@pytest.mark.parametrize(
    ("likelihood", "values"), [(Poisson(), np.exp(VALUES / 2).round()), (Categorical(), VALUES.round().clip(-2, 2))]
)
@pytest.mark.long_after(1)
def test_counts_and_levels_get_offsets_too(likelihood, values):
    relation = Relation.from_array(values[:50], ["a", "b"], "y")
    predicted = fit(CorrectedIRM(likelihood=likelihood, **SMALL), relation, restarts=1).predict(relation.to_frame())
    assert analysis.rmse(relation.values[:, 0], predicted["y_mean"]) < 0.62 * relation.spread[0]


def test_a_reached_truncation_is_raised_at_most_twice():
    relation, truth = blocks((120, 80), (6, 4))
    assert recovery(fit(CorrectedIRM(max_clusters=AtFirst(4)), relation, restarts=2), truth) == 1
    assert fit(CorrectedIRM(max_clusters=AtFirst(1)), relation, restarts=1).model.max_clusters["a"] == 3


@pytest.mark.parametrize("model", [IRM(), CorrectedIRM()])
def test_unknown_cells_are_not_absent(model):
    present = np.random.default_rng(0).random((60, 50)) < 0.6
    relation = Relation.from_array(
        np.where(np.random.default_rng(1).random((60, 50)) < 0.5, np.nan, present), ["a", "b"], None
    )
    assert fit(model, relation, restarts=1).predict(relation.cell_frame(relation.unknown))[
        "presence"
    ].mean() == pytest.approx(0.6, abs=0.03)


@pytest.mark.parametrize("model", [ContinuousIRM(), CorrectedIRM()])
@pytest.mark.long
def test_values_alone_and_tensors(model):
    for relation, truth in (blocks((80, 60), (3, 4), absences=False), blocks((20, 16, 12), (2, 2, 3))):
        assert recovery(fit(model, relation, restarts=2), truth) == 1


@pytest.mark.parametrize("model", [IRM(), CorrectedIRM()])
@pytest.mark.parametrize("self_links", [True, False])
def test_a_network_has_one_clustering(model, self_links):
    group = np.arange(60) % 3
    links = np.random.default_rng(0).random((60, 60)) < np.where(group[:, None] == group, 0.7, 0.05)
    relation = Relation.from_array(
        links if self_links else links & ~np.eye(60, dtype=bool), ["a", "b"], shared=["a", "b"]
    )
    result = fit(model, relation, restarts=2)
    pd.testing.assert_frame_equal(result.clusters("a"), result.clusters("b"))
    assert recovery(result, {"a": group, "b": group}) == 1
    assert (result.predict(pd.DataFrame({"a": [4], "b": [4]}))["presence"].item() > 0.4) == self_links


@pytest.mark.parametrize("model", [ContinuousIRM(), CorrectedIRM()])
def test_given_components_are_conditioned_on(model):
    def draw(rng, mean):
        values = mean + rng.multivariate_normal([0, 0], [[1, 0.9], [0.9, 1]], len(mean))
        return np.where(rng.random(mean.shape) < 0.15, np.nan, values)

    relation, truth = blocks((80, 60), components=2, draw=draw)
    result, cell = fit(model, relation, restarts=1), pd.DataFrame({"a": [0], "b": [0]})
    mean = truth["mean"][truth["a"][0], truth["b"][0]]
    told = result.predict(cell.assign(y0=mean[0] + 2)).iloc[0]
    assert told["y1_mean"] == pytest.approx(mean[1] + 1.8, abs=0.3)
    # The true sd is 0.44 given y0, and 1 without it. The prior, which is as wide as all the data, adds to a block's.
    assert 0.42 < (told["y1_high"] - told["y1_low"]) / (2 * 1.645) < 0.7
    assert result.predict(cell)["y1_mean"].item() == pytest.approx(mean[1], abs=0.4)


@pytest.mark.parametrize("model", [CorrectedIRM(**SMALL), ContinuousIRM(likelihood=StudentT(), max_clusters=6)])
def test_new_labels_are_assigned_without_refitting(model):
    relation, truth = blocks((66, 40))
    frame = relation.to_frame()
    result = fit(model, Relation.from_frame(frame[frame["a"] < 60], ["a", "b"], ["y0"]), restarts=1)
    number = dict(zip(truth["a"][:60], result.clusters("a")["cluster"], strict=True))
    assigned = result.assign(frame[frame["a"] >= 60])
    assert assigned[["axis", "label", "cluster"]].to_numpy().tolist() == [
        ["a", at, number[truth["a"][at]]] for at in range(60, 66)
    ]
    wider, new = result.extend(frame[frame["a"] >= 60]), frame[frame["a"] >= 60]
    pd.testing.assert_frame_equal(wider.memberships("b"), result.memberships("b"))
    assert analysis.rmse(new["y0"], wider.predict(new)["y0_mean"]) < 0.6
    with pytest.raises(InputError, match="no new label"):
        result.assign(frame[:1])


@pytest.mark.parametrize("by", ["presence", "value", "both"])
def test_recommendations_are_the_best_absent_cells(result, by):
    row = result.predict(GRID[(GRID["a"] == 7) & np.isnan(VALUES).ravel()], level=None)
    score = {"presence": row["presence"], "value": row["y_mean"], "both": row["presence"] * row["y_mean"]}[by]
    assert result.recommend(7, 5, by=by)["b"].tolist() == row["b"][score.nlargest(5).index].tolist()


def test_similar_labels_share_the_cluster(result):
    table = result.similar(4, 20, axis="b")
    assert set(TRUTH["b"][table["label"]]) == {TRUTH["b"][4]}
    assert 4 not in table["label"].tolist()
    assert table["probability"].tolist() == pytest.approx(result.coassignment("b").loc[4, table["label"]].tolist())


def test_a_small_block_far_from_the_rest_keeps_its_mean():
    frame, groups = network(40, 2, 0.5, 0.05)
    is_between = groups[frame["a"]] != groups[frame["b"]]
    frame["y"] = np.where(is_between, 1, 5) + np.random.default_rng(0).normal(0, 0.3, len(frame))
    data = Relation.from_frame(frame, ["a", "b"], ["y"], directed=False)
    result = fit(CorrectedIRM(max_clusters=4), data, restarts=1)
    block = result.blocks().iloc[1]
    assert block["y_low"] < frame["y"][is_between].mean() < block["y_high"] < 1.35
    assert repr(result.model.likelihood) == repr(CorrectedIRM().likelihood)
    assert result.to_arviz(draws=2).posterior["mean_weight"].max() < 0.1
    given = NormalWishart(mean_weight=3.0, shared_precision=True)
    assert (
        fit(CorrectedIRM(likelihood=given, max_clusters=4), data, restarts=1).blocks()["y_mean"][1]
        > block["y_mean"] + 0.15
    )
