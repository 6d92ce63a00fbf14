"""Several relations that share the clusterings of their axes."""

import arviz as az
import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
from bounds import over_all_assignments
from planted import fit, halves

from cobayes import analysis
from cobayes.data import InputError, InputWarning, Relation, Relations
from cobayes.inference import from_guide, load
from cobayes.models import IRM, Cell, ContinuousIRM, CorrectedIRM, FactorIRM, NormalWishart, Poisson, StudentT

PARTS, GROUPS = halves()
DATA, SMALL = Relations(PARTS), {"max_clusters": 6}


def recovery(result, axis="a"):
    found = result.clusters(axis)
    return analysis.adjusted_rand_index(found["cluster"].to_numpy(), GROUPS[found["label"]])


@pytest.mark.parametrize("model", [IRM, ContinuousIRM, CorrectedIRM, FactorIRM])
@pytest.mark.long_after(1)
def test_two_halves_of_the_groups_give_all_four(model):
    result = fit(model(**SMALL), DATA, restarts=1)
    assert result.method == "vb"
    assert recovery(result) == recovery(result, "b") == recovery(result["traits"]) > (0.9 if model is IRM else 0.95)
    assert recovery(fit(model(**SMALL), PARTS["traits"], restarts=1)) < 0.55


def test_the_bound_equals_the_sum_over_all_assignments():
    ties = pd.DataFrame({"a": [0, 1, 0], "b": [1, 2, 3]})
    traits = pd.DataFrame({"c": ["x", "y", "x"], "b": [1, 1, 4], "n": [0, 3, 5]})
    data = Relations(
        {
            "ties": Relation.from_frame(ties, ["a", "b"], directed=False),
            "traits": Relation.from_frame(traits, ["c", "b"], ["n"], labels={"b": [2]}),
        }
    )
    assert [each.known_cells for each in data.values()] == [6, 6]
    model = ContinuousIRM(likelihood={"traits": Poisson()}, max_clusters=2, presence_prior=dist.Beta(2.0, 3.0))
    result = fit(model, data, restarts=1)
    assert over_all_assignments(result) == pytest.approx(result.history[-1], abs=1e-6)


@pytest.mark.parametrize("model", [ContinuousIRM, CorrectedIRM])
def test_a_label_that_a_relation_lacks_is_unknown_there_and_is_predicted_from_the_other(model):
    frame = PARTS["traits"].to_frame()
    some = Relation.from_frame(frame[frame["a"] >= 20].astype({"a": str}), ["a", "c"], ["y"])
    result = fit(
        model(**SMALL), Relations({"traits": some, "again": PARTS["traits"].with_cells(frame, frame[:0])}), restarts=1
    )
    lacking, own = (result.predict(frame[frame["a"] < 20], relation=name) for name in ("traits", "again"))
    assert not lacking["new_label"].any()
    assert lacking["presence"].mean() == pytest.approx(own["presence"].mean(), abs=0.05)
    assert analysis.rmse(own["y_mean"], lacking["y_mean"]) < 0.2
    assert result.blocks(relation="traits")["cells"].sum() == 60 * 20


@pytest.mark.long
def test_each_relation_has_its_own_likelihood_and_way_of_fitting(tmp_path):
    counts = PARTS["ties"].to_frame().assign(n=lambda own: 1 + 5 * (GROUPS[own["a"]] // 2 + GROUPS[own["b"]] // 2))
    data = Relations(PARTS | {"ties": Relation.from_frame(counts, ["a", "b"], ["n"], directed=False)})
    model = ContinuousIRM(
        likelihood={"ties": Poisson(), "traits": StudentT()}, concentration=1.0, max_clusters={"b": 6, "c": 3}
    )
    result = fit(model, data, restarts=1, tolerance=0.01)
    assert (result.method, recovery(result)) == ("svi", 1)
    assert (result.predict(counts)["n_mean"] - counts["n"]).abs().mean() < 0.3
    assert {"ties/rate", "traits/scale", "a_sticks"} < set(model.priors(data).index)
    result.save(tmp_path / "fit.nc")
    again = load(tmp_path / "fit.nc")
    for name, relation in data.items():
        pd.testing.assert_frame_equal(
            again.predict(relation.to_frame(), relation=name), result[name].predict(relation.to_frame())
        )
    assert recovery(fit(model, data, init=again, tolerance=0.01)) == 1
    with pytest.raises(InputError, match=r"has the sites|not the program"):
        load(tmp_path / "fit.nc", model=ContinuousIRM(likelihood={"ties": Poisson(), "traits": NormalWishart()}))


def test_each_relation_learns_its_own_parameters():
    class Learning(IRM):
        def cell(self, at):
            return Cell(dist.Bernoulli(logits=pyro.param("odds", at["presence"].new_zeros(())) + 0 * at["presence"]))

    result = fit(Learning(max_clusters=1), DATA, restarts=1)
    for name, relation in DATA.items():
        assert float(result.param(f"{name}/odds").sigmoid()) == pytest.approx(
            relation.entries / relation.known_cells, abs=0.01
        )


def test_features_of_one_relation_inform_the_shared_clusters():
    kinds = pd.DataFrame({"kind": np.array([*"wxyz"])[GROUPS]}).rename_axis("a")
    new = pd.DataFrame({"kind": ["w", "x"]}, ["p", "q"])
    result = fit(
        ContinuousIRM(**SMALL), Relations(PARTS | {"traits": PARTS["traits"].with_features({"a": kinds})}), restarts=2
    )
    assert result.profiles("b").groupby("cluster")["inside"].max().tolist() == [1] * 4
    predicted = result.predict(pd.DataFrame({"a": ["p", "q"], "c": 0}), features={"a": new})
    assert predicted["presence"].tolist() == pytest.approx([0.8, 0.2], abs=0.15)


def test_the_export_and_the_diagnosis_cover_all_relations():
    result = fit(CorrectedIRM(**SMALL), DATA, restarts=2)
    exported = result.to_arviz(draws=30)
    assert {"a_weights", "a_assignment", "ties_intensity", "traits_mean"} < set(exported.posterior)
    assert exported.log_likelihood["observation"].shape == (1, 30, 2000)
    assert len(az.summary(exported, var_names=["a_weights"])) == 4
    assert result.to_arviz(draws=4, restarts=True).posterior["traits_cell_presence"].sizes["chain"] == 2
    assert set(result.diagnose()["prediction_spread"]) == {"ties presence", "traits presence", "traits y"}


@pytest.mark.long
def test_the_joint_program_simulates_and_trains_in_your_own_loop(own_store):
    model = IRM(max_clusters=4, presence_prior=dist.Beta(1.0, 1.0))
    halved = np.tile([[0.9], [0.9], [0.0], [0.0]], 4)
    drawn = model.simulate(DATA, given={"a_cluster": GROUPS, "traits/presence": halved})
    assert set(GROUPS[drawn.data["traits"].codes[0]]) == {0, 1}
    svi = pyro.infer.SVI(model.model, model.guide, pyro.optim.Adam({"lr": 0.1}), pyro.infer.TraceGraph_ELBO())
    losses = [svi.step(DATA) for _ in range(40)]
    assert np.mean(losses[-5:]) < np.mean(losses[:5])
    assert len(from_guide(model, DATA, model.guide).predict(PARTS["traits"].to_frame())) == PARTS["traits"].entries


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Relations([PARTS["ties"]]), "takes a dict"),
        (lambda: Relations({"ties": PARTS["ties"].to_frame()}), "must be a Relation"),
        (lambda: Relations(PARTS | {"x": Relation.from_frame(PARTS["ties"].to_frame(), ["a", "b"])}), "shared="),
        (lambda: fit(CorrectedIRM(likelihood={"trait": Poisson()}), DATA), "'traits'"),
        (lambda: fit(CorrectedIRM(likelihood={"traits": Poisson()}), PARTS["traits"]), "for Relations"),
        (lambda: fit(IRM(max_clusters=2), DATA, restarts=1).blocks(), "relation="),
    ],
)
def test_what_cannot_be_joined_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_relations_that_share_nothing_draw_a_warning():
    frame = PARTS["traits"].to_frame()
    for other, message in (
        (frame.rename(columns={"a": "who"}), "no axis of one name"),
        (frame.assign(a=frame["a"] + 500), "no a in common"),
    ):
        with pytest.warns(InputWarning, match=message):
            Relations({"ties": PARTS["ties"], "traits": Relation.from_frame(other, list(other)[:2])})
