import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
from planted import blocks, fit, one_block, recovery
from scipy import stats

from cobayes import analysis, models
from cobayes.data import InputError, InputWarning, Relation, load_movielens
from cobayes.inference import ConvergenceWarning
from cobayes.models import IRM, ContinuousIRM, NormalWishart


@pytest.fixture(scope="module")
def fitted():
    relation, truth = blocks(components=2)
    return fit(ContinuousIRM(), relation, restarts=2), truth


@pytest.mark.parametrize("method", [None, "svi", "map"])
@pytest.mark.long_after(1)
def test_planted_clusters_and_two_dimensional_means_are_recovered(method):
    relation, truth = blocks(components=2)
    result = fit(ContinuousIRM(max_clusters=6), relation, method=method, restarts=1)
    assert result.method == (method or "vb")
    assert result.converged
    assert recovery(result, truth) == 1
    cells = relation.to_frame()[["a", "b"]]
    predicted, block = result.predict(cells), (truth["a"][cells["a"]], truth["b"][cells["b"]])
    assert predicted[["y0_mean", "y1_mean"]].to_numpy() == pytest.approx(truth["mean"][block], abs=0.2)
    assert predicted["presence"].to_numpy() == pytest.approx(truth["presence"][block], abs=0.08)
    assert predicted["y0_low"].isna().all() == (method == "map")


def test_binary_model_recovers_clusters_from_presence_alone():
    relation, truth = blocks((150, 300), (3, 2))
    result = fit(IRM(), relation)
    assert recovery(result, truth) > 0.95
    assert list(result.predict(relation.to_frame()[:2])) == ["a", "b", "presence", "new_label"]


def test_one_block_matches_the_textbook_posterior():
    values = np.random.default_rng(0).normal(3, 2, 40)
    likelihood = NormalWishart(mean_prior=1.0, mean_weight=2.0, precision_prior=dist.Gamma(3.0, 4.0))
    model = ContinuousIRM(likelihood=likelihood, presence_prior=dist.Beta(2.0, 5.0), max_clusters=1)
    row = fit(model, one_block(values, absent=2)).predict(pd.DataFrame({"a": [0], "b": [0]})).iloc[0]
    mean, shape = (2 + values.sum()) / 42, 3 + 20
    rate = 4 + values.var() * 20 + 40 / 42 * (values.mean() - 1) ** 2
    interval = stats.t(2 * shape, mean, np.sqrt(rate / shape * 43 / 42)).interval(0.9)
    assert row["presence"] == pytest.approx(42 / 67)
    assert row["y0_mean"] == pytest.approx(mean)
    assert (row["y0_low"], row["y0_high"]) == pytest.approx(interval, abs=0.15)


def test_map_is_the_mode_in_unconstrained_coordinates():
    # With the logit's Jacobian, the mode of Beta(a, b) is a / (a + b).
    result = fit(
        IRM(presence_prior=dist.Beta(0.1, 0.1), max_clusters=1),
        one_block(np.zeros(10), absent=2),
        method="map",
        restarts=1,
    )
    assert result.blocks()["presence"].item() == pytest.approx(10.1 / 30.2, abs=0.003)


def test_tables_agree_on_the_numbering_largest_first(fitted):
    result, _ = fitted
    sizes, table = result.clusters("a")["cluster"].value_counts().sort_index(), result.blocks()
    assert list(sizes.index) == list(result.memberships("a")) == sorted(set(table["a_cluster"])) == [0, 1, 2]
    assert sizes.is_monotonic_decreasing
    assert (table["entries"] / table["cells"]).to_numpy() == pytest.approx(table["presence"], abs=0.01)
    assert (table["presence_low"] < table["presence"]).all()


def test_predictions_keep_the_order_given_and_go_by_name(fitted):
    result, _ = fitted
    cells = pd.DataFrame({"a": [5, 0, 5, 9], "b": [1, 3, 1, 0]}, index=list("wxyz"))
    expected = result.predict(cells)
    pd.testing.assert_frame_equal(result.predict(cells[["b", "a"]][::-1]), expected[::-1])
    assert result.predict(cells.astype(str))["presence"].tolist() == expected["presence"].tolist()
    assert result.predict(cells[:0]).empty


def test_a_new_label_gets_the_prior_prediction_and_one_warning(fitted):
    result, _ = fitted
    with pytest.warns(InputWarning, match="New labels") as caught:
        predicted = result.predict(pd.DataFrame({"a": [999, 998, 0], "b": [0, 0, 0]}))
    everyone = result.predict(pd.DataFrame({"a": range(60), "b": 0}))
    assert len(caught) == 1
    assert predicted["new_label"].tolist() == [True, True, False]
    assert predicted["presence"][0] == pytest.approx(everyone["presence"].mean())


def test_a_fit_that_runs_out_of_sweeps_warns():
    with pytest.warns(ConvergenceWarning, match="max_steps"):
        assert not fit(ContinuousIRM(), blocks()[0], max_steps=1, restarts=1).converged


def test_simulation_follows_held_sites_and_is_recovered():
    given = {"presence": [[0.9, 0.1], [0.1, 0.6]], "a_cluster": np.arange(80) % 2, "b_cluster": np.arange(60) % 2}
    simulated = ContinuousIRM(max_clusters=2).simulate({"a": 80, "b": 60}, given=given, seed=3)
    assert simulated.data.entries / 4800 == pytest.approx(0.425, abs=0.02)
    assert (
        recovery(
            fit(ContinuousIRM(), simulated.data), {axis: simulated.truth[f"{axis}_cluster"].to_numpy() for axis in "ab"}
        )
        == 1
    )


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda data: fit(ContinuousIRM, data), "instance"),
        (lambda data: fit(IRM(), data.to_frame()), "Relation"),
        (lambda data: fit(IRM(), data, method="mcmc"), "method"),
        (lambda data: fit(IRM(), data, restarts=0), "restarts"),
        (lambda data: fit(IRM(), data, device="tpu"), "device"),
        (lambda data: fit(IRM(max_clusters={"a": 2, "z": 2}), data), "max_clusters"),
        (lambda data: fit(ContinuousIRM(), Relation.from_frame(data.to_frame(), ["a", "b"])), "needs values"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(InputError, match=message):
        call(blocks((6, 5))[0])


def test_movielens_beats_the_paper(shared_data):
    movielens = load_movielens(folder=shared_data)
    train, test = movielens.fold(2)
    means = train.groupby("user")["rating"].mean()
    everything = Relation.from_frame(movielens.ratings, ["user", "movie"])
    centred = train.assign(rating=train["rating"] - train["user"].map(means))
    result = fit(
        ContinuousIRM(),
        Relation.from_frame(centred, ["user", "movie"], ["rating"], labels=everything.labels),
        restarts=2,
    )
    cells = pd.concat([test, analysis.absent_cells(everything, 20_000)])
    predicted = result.predict(cells, level=None)
    assert analysis.auc(cells["rating"].notna(), predicted["presence"]) > 0.90
    assert np.mean((predicted["rating_mean"][:20_000] > 0) == (test["rating"] >= test["user"].map(means))) > 0.62


@pytest.mark.parametrize("name", ["IRM", "CorrectedIRM"])
@pytest.mark.parametrize(
    ("shape", "groups", "within", "between"),
    [((60, 60), 3, 0.7, 0.2), ((40, 30), 2, 0.75, 0.3), ((24, 80), 3, 0.8, 0.3), ((40, 40), 1, 0.4, 0.4)],
)
@pytest.mark.long_after(3)
def test_plain_groups_in_a_small_matrix_and_none_in_noise(name, shape, groups, within, between):
    rng = np.random.default_rng(1)
    truth = {axis: rng.permutation(np.arange(size) % groups) for axis, size in zip("ab", shape, strict=True)}
    matrix = rng.random(shape) < np.where(truth["a"][:, None] == truth["b"], within, between)
    result = fit(getattr(models, name)(), Relation.from_array(1.0 * matrix, ["a", "b"], value=None), restarts=2)
    assert recovery(result, truth) > 0.8


@pytest.mark.parametrize(
    ("given", "message"), [({"presence": [0.1, 0.2, 0.3]}, r"shape \(3,\)"), ({"a_cluster": [0, 1]}, "2 numbers")]
)
def test_a_given_value_of_the_wrong_shape_is_named(given, message):
    with pytest.raises(InputError, match=message):
        IRM(max_clusters=2).simulate({"a": 5, "b": 4}, given=given)


def test_clusters_and_memberships_merge(corrected, dynamic):
    for result, keys in ((corrected, "label"), (dynamic, ["label", "t"])):
        joined = result.clusters("a").merge(result.memberships("a"), on=keys, validate="1:1")
        assert joined[result.memberships("a").columns].max(axis=1).tolist() == pytest.approx(
            result.clusters("a")["probability"].tolist()
        )
