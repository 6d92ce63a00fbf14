"""Covariates, the posterior of a shared site, and likelihoods of the user's own."""

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from bounds import on_average
from planted import fit
from planted_effects import AXES, SLOPES, WithSlope, ZeroInflated, inflated_counts, regression_error, trips

from cobayes import analysis
from cobayes.data import InputError, Relation, Relations, read_relation
from cobayes.inference import load
from cobayes.inference.blocks.stages import order
from cobayes.inference.blocks.stages.reduction import merge_before_map, merge_by_gradient
from cobayes.models import ContinuousIRM, CorrectedIRM, DynamicIRM, FactorIRM, Poisson
from cobayes.models.core.isolation import isolated
from cobayes.models.parts import Likelihood, sample_per_label, with_offset

FRAME = trips(1)


def with_covariates(frame=FRAME, names=tuple(SLOPES), **options):
    return Relation.from_frame(frame, AXES, ["value"], covariates=names, **options)


@pytest.fixture(scope="module")
def result():
    return fit(CorrectedIRM(), with_covariates(), restarts=1)


def test_effects_are_those_of_the_mixed_model_that_knows_the_blocks(result):
    rows, columns = (np.eye(size)[FRAME[axis]] for axis, size in zip(AXES, (60, 40), strict=True))
    precision = np.linalg.inv(np.eye(len(FRAME)) + 0.8**2 * rows @ rows.T + 0.5**2 * columns @ columns.T)
    design = np.column_stack([FRAME[list(SLOPES)], np.eye(4)[FRAME["row"] % 2 * 2 + FRAME["column"] % 2]])
    covariance = np.linalg.inv(design.T @ precision @ design)
    means, errors = (covariance @ design.T @ precision @ FRAME["value"])[:2], covariance.diagonal()[:2] ** 0.5
    table = result.effects()
    assert (result.method, list(table)) == ("vb", ["covariate", "effect", "effect_low", "effect_high"])
    assert (abs(table["effect"] - means) < 0.5 * errors).all()
    assert ((table["effect_high"] - table["effect_low"]) / 3.29 / errors).between(0.85, 1.45).all()
    exported = result.to_arviz().posterior["effects"].sel(covariate="age")
    assert float(exported.std()) == pytest.approx((table["effect_high"] - table["effect_low"])[0] / 3.29, rel=0.15)


def test_the_bound_with_effects_is_pyros_on_average():
    found = fit(CorrectedIRM(max_clusters=2), with_covariates(trips(0, (7, 6), 0.7), absences=False), restarts=1)
    posterior = found.restarts[0].posterior
    assert (found.method, posterior["effects"].mean.shape) == ("vb", (1, 2))
    mean, error = on_average(found, 100)
    assert mean == pytest.approx(found.history[-1], abs=4 * error)


def test_predictions_follow_the_covariates_and_survive_a_save(result, tmp_path):
    cells = pd.DataFrame({"row": 0, "column": 0, "age": 0.0, "distance": [0, 10, FRAME["distance"].mean(), np.nan]})
    means = result.predict(cells)["value_mean"]
    assert (means[1] - means[0]) / 10 == pytest.approx(result.effects()["effect"][1], abs=0.02)
    assert means[2] == pytest.approx(means[3])
    assert analysis.rmse(FRAME["mean"], result.predict(FRAME)["value_mean"]) < 0.4
    assert result.log_score(FRAME).mean() > result.log_score(FRAME.assign(distance=np.nan)).mean() + 0.02
    assert len(result.recommend(0, k=2, by="value")) == 2
    with pytest.raises(InputError, match="covariates of this fit are needed"):
        result.predict(cells[AXES])
    result.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(load(tmp_path / "fit.nc").effects(), result.effects())
    assert len(result.extend(FRAME[:5].assign(row=99, column=range(5))).data.covariates) == len(FRAME) + 5


def test_the_effect_prior_and_the_covariates_units_matter(result):
    sure = fit(CorrectedIRM(effect_prior=dist.Normal(2.0, 1e-4), max_clusters=2), with_covariates(), restarts=1)
    assert sure.effects()["effect"].tolist() == pytest.approx([2, 2], abs=0.01)
    metres = with_covariates(FRAME.assign(distance=1e9 + 1000 * FRAME["distance"]))
    found = fit(CorrectedIRM(), metres, restarts=1).effects()["effect"] * [1, 1000]
    assert found.tolist() == pytest.approx(result.effects()["effect"].tolist(), abs=0.01)


def test_covariates_that_explain_nearly_everything_do_not_hide_the_blocks(result):
    strong = with_covariates(FRAME.assign(value=FRAME["value"] + 30 * FRAME["age"] + 20 * FRAME["distance"]))
    found = fit(CorrectedIRM(), strong, restarts=1).effects()["effect"] - [30, 20]
    assert found.tolist() == pytest.approx(result.effects()["effect"].tolist(), abs=0.03)


@pytest.mark.parametrize("kind", ["factors", "time", "counts", "linked"])
@pytest.mark.long_after(1)
def test_other_models_have_effects_too(kind):
    model, data = FactorIRM(tastes=2, affinities=2), with_covariates()
    if kind == "time":
        frame = pd.concat([FRAME.assign(step=0), FRAME.assign(step=1, value=2 * FRAME["mean"] - FRAME["value"])])
        data = Relation.from_frame(frame, [*AXES, "step"], ["value"], time="step", covariates=list(SLOPES))
        model = DynamicIRM(max_clusters=10)
    elif kind == "counts":
        counts = np.random.default_rng(0).poisson(np.exp(FRAME["mean"]))
        model, data = CorrectedIRM(likelihood=Poisson(), max_clusters=10), with_covariates(FRAME.assign(value=counts))
    elif kind == "linked":
        other = Relation.from_frame(pd.DataFrame({"row": [-1, 0, 1], "tag": ["x", "y", "x"]}), ["row", "tag"])
        model, data = CorrectedIRM(), Relations({"tags": other, "trips": data})
    table = fit(model, data, restarts=1).effects(0.999)
    assert ((table["effect_low"] < list(SLOPES.values())) & (table["effect_high"] > list(SLOPES.values()))).all()
    assert (table["effect_high"] - table["effect_low"]).lt([1.5, 0.35]).all()


def test_covariates_stay_with_their_cells(tmp_path):
    frame = pd.DataFrame({"a": [2, 0, 1, 1], "b": [1, 2, 0, 0], "y": 1.0, "x": [5, 6, 7, 9], "by": list("uvww")})
    options = {"covariates": ["x", "by"], "directed": False, "duplicates": "sum"}
    data = Relation.from_frame(frame, ["a", "b"], ["y"], **options)
    assert data.to_frame().to_numpy().tolist() == [[0, 1, 2, 8, "w"], [0, 2, 1, 6, "v"], [1, 2, 1, 5, "u"]]
    assert list(data.encoded_covariates) == ["x", "by: v against u", "by: w against u"]
    frame.assign(x=frame["x"] + 0.5).to_csv(path := tmp_path / "trips.csv", sep=";", decimal=",", index=False)
    read = read_relation(path, ["a", "b"], ["y"], **options)
    assert read.covariates.to_numpy().tolist() == [[8.5, "w"], [6.5, "v"], [5.5, "u"]]


def test_nearly_collinear_covariates_have_a_regressions_effects():
    small = np.random.default_rng(0).normal(0, 0.05, len(FRAME))
    frame = FRAME.assign(age=FRAME["distance"] + small, value=20 * small + FRAME["value"] - FRAME["mean"])
    table = fit(CorrectedIRM(max_clusters=1), with_covariates(frame), restarts=1).effects(0.99)
    assert ((table["effect_low"] < [20, -20]) & (table["effect_high"] > [20, -20])).all()
    assert (table["effect_high"] - table["effect_low"]).lt(4).all()


def test_a_category_keeps_its_first_level_when_saved_extended_and_simulated(tmp_path):
    modes = pd.Categorical.from_codes(np.arange(len(FRAME)) % 3, ["car", "bus", "air"])
    frame = FRAME.assign(mode=modes, value=FRAME["value"] + 2 * modes.codes)
    fit(CorrectedIRM(max_clusters=2), with_covariates(frame, ["mode"]), restarts=1).save(tmp_path / "fit.nc")
    found = load(tmp_path / "fit.nc")
    assert found.effects()["covariate"].tolist() == ["mode: bus against car", "mode: air against car"]
    wider = found.extend(frame.assign(row=frame["row"] + 100, mode="air"))
    assert wider.predict(frame[:9])["value_mean"].tolist() == pytest.approx(
        found.predict(frame[:9])["value_mean"], abs=0.1
    )
    drawn = found.model.simulate(found.data, given={"effects": [[50.0, 100.0]], "intensity": 1.0}).data.to_frame()
    assert drawn.groupby("mode", observed=True)["value"].mean().diff()[1:].tolist() == pytest.approx([50, 50], abs=3)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Relation.from_frame(FRAME, AXES, covariates=["age"]), "must name a column"),
        (lambda: with_covariates(FRAME.assign(age=1)), "same in every row"),
        (lambda: with_covariates(FRAME.assign(age=FRAME["age"].mask(FRAME.index == 3))), "Row 3 has no 'age'"),
        (lambda: with_covariates(FRAME.assign(age=pd.to_timedelta(FRAME["row"]))), "holds times"),
        (lambda: with_covariates(pd.concat([FRAME, FRAME.assign(age=0)])), "with another 'age'"),
        (lambda: with_covariates(names=["value"]), "value"),
        (lambda: fit(ContinuousIRM(), with_covariates()), "no effects of covariates"),
    ],
)
def test_covariates_that_cannot_be_used_are_refused(build, message):
    with pytest.raises(InputError, match=message):
        build()


@pytest.mark.long
def test_a_slope_that_the_user_adds_is_as_unsure_as_a_regressions():
    frame = FRAME.assign(value=FRAME["value"] - SLOPES["distance"] * FRAME["distance"])
    model = WithSlope(ages=tuple(frame.groupby("row")["age"].first()), max_clusters=4)
    slope = fit(model, Relation.from_frame(frame, AXES, ["value"]), restarts=1).to_arviz(draws=200).posterior["slope"]
    assert float(slope.std()) == pytest.approx(regression_error(frame), rel=0.25)
    assert float(slope.mean()) == pytest.approx(SLOPES["age"], abs=2 * float(slope.std()))


def test_a_scale_that_the_user_adds_takes_in_the_doubt_about_the_offsets():
    class WithScale(CorrectedIRM):
        def sample_labels(self, name, relation, axis, prior, unit=1.0):
            if (name, axis) == ("offset", "row"):
                prior = dist.Normal(0.0, pyro.sample("scale", dist.LogNormal(0.0, 2.0))).expand([1]).to_event(1)
            return sample_per_label(name, relation, axis, prior)

    generator, (rows, columns) = np.random.default_rng(0), np.indices((300, 3)).reshape(2, -1)
    values = generator.normal(0, 0.6, 300)[rows] + generator.normal(size=900)
    data = Relation.from_frame(
        pd.DataFrame({"row": rows, "column": columns, "value": values}), AXES, "value", absences=False
    )
    scale = fit(WithScale(max_clusters=1), data, restarts=1).to_arviz(draws=400).posterior["scale"]
    # The variance of the rows' means is the scale's square plus a third, and mean field would give 0.6 / 600 ** 0.5.
    assert float(scale.std()) == pytest.approx((0.36 + 1 / 3) * (2 / 300) ** 0.5 / 1.2, rel=0.3)


def clusters_of(result):
    found = [result.clusters(axis) for axis in AXES]
    indices = [analysis.adjusted_rand_index(each["cluster"].to_numpy(), each["label"].to_numpy() % 3) for each in found]
    return [each["cluster"].nunique() for each in found], min(indices)


def test_surplus_zeros_do_not_hide_the_blocks():
    data = Relation.from_frame(inflated_counts(1, spread=0.8, zeros=0.5), AXES, ["value"])
    found = fit(CorrectedIRM(likelihood=ZeroInflated(), max_clusters=8), data, restarts=1)
    assert clusters_of(found) == ([3, 3], pytest.approx(1, abs=0.1))
    assert found.factors("row")["offset"].std() == pytest.approx(0.8, abs=0.2)


def halved(start):
    rows, columns = torch.arange(90), torch.arange(60)
    clusters = {"row": rows % 3 + 3 * (rows % 6 == 0), "column": columns % 3}
    return start.begun_at({axis: torch.eye(5)[each] for axis, each in clusters.items()}, order.searching)


@pytest.mark.long
def test_clusters_that_only_the_stand_in_parts_are_merged(monkeypatch):
    monkeypatch.setattr(order, "STAGES", [halved, *order.STAGES[order.STAGES.index(merge_by_gradient) - 1 :]])
    data, steps = Relation.from_frame(inflated_counts(1), AXES, ["value"]), []
    order.STAGES.insert(2, lambda start: steps.append(start.state.clusters_used("row")) or start)
    assert clusters_of(fit(CorrectedIRM(likelihood=ZeroInflated(), max_clusters=5), data, restarts=1)) == ([3, 3], 1)
    assert steps == [4]


@pytest.mark.long
def test_a_map_fit_has_those_merges_too(monkeypatch):
    monkeypatch.setattr(order, "STAGES", [halved, *order.STAGES[order.STAGES.index(merge_before_map) :]])
    data, model = (
        Relation.from_frame(inflated_counts(1), AXES, ["value"]),
        CorrectedIRM(likelihood=ZeroInflated(), max_clusters=5),
    )
    assert clusters_of(fit(model, data, method="map", restarts=1)) == ([3, 3], 1)


@pytest.mark.long
def test_empty_blocks_do_not_drown_the_bound_of_svi():
    data = Relation.from_frame(trips(), AXES, ["value"])
    closed, stepped = (fit(CorrectedIRM(), data, method=each, restarts=1).history[-1] for each in (None, "svi"))
    assert 0 < closed - stepped < 1.5 * 40**2  # a log-normal guide costs each block about a nat


def test_a_value_at_an_end_without_density_is_named():
    class Amount(Likelihood):
        def sample_blocks(self, relation):
            return {"rate": pyro.sample("rate", dist.LogNormal(0.0, 1.0))}

        def distribution(self, block):
            return dist.Gamma(2.0, block["rate"])

    with pytest.raises(InputError, match="value 0 is impossible"):
        fit(CorrectedIRM(likelihood=Amount()), Relation.from_frame(FRAME.assign(value=FRAME["row"]), AXES, "value"))


class OwnCount(dist.Poisson):
    pass


@pytest.mark.parametrize(
    "build",
    [
        lambda x: dist.ZeroInflatedPoisson(x, gate=x / 10),
        lambda x: dist.ZeroInflatedNegativeBinomial(x, logits=x, gate=x / 10),
        lambda x: dist.ZeroInflatedDistribution(dist.Poisson(x), gate=x / 10),
        lambda x: dist.MixtureSameFamily(dist.Categorical(torch.ones(3, 2)), dist.Poisson(x[:, None].expand(3, 2))),
        lambda x: dist.Geometric(1 / x),
        lambda x: dist.Gamma(x, x),
        OwnCount,
    ],
)
def test_an_offset_multiplies_the_mean_of_a_count_or_an_amount(build):
    with isolated(0):
        value, offset = build(torch.tensor([2.0, 3.0, 4.0])), torch.tensor([[-1.0], [0.0], [0.5]])
        assert with_offset(value, offset).mean.tolist() == pytest.approx((value.mean * offset[:, 0].exp()).tolist())


def test_a_likelihood_that_cannot_be_moved_is_refused_unless_it_has_no_offsets(tmp_path):
    class Shares(Likelihood):
        def sample_blocks(self, relation):
            return {"shape": pyro.sample("shape", dist.LogNormal(0.0, 1.0))}

        def distribution(self, block):
            return dist.Kumaraswamy(block["shape"], block["shape"])

    data = Relation.from_frame(FRAME[:40].assign(value=np.linspace(0.1, 0.9, 40)), AXES, ["value"], absences=False)
    with pytest.raises(InputError, match="has_offsets = False"):
        fit(CorrectedIRM(likelihood=Shares()), data)
    Shares.has_offsets = False
    found = fit(CorrectedIRM(likelihood=Shares(), max_clusters=1), data, restarts=1)
    found.save(tmp_path / "fit.nc")
    expected = found.blocks()
    del Shares.has_offsets  # as an earlier release's fit is opened
    opened = load(tmp_path / "fit.nc", CorrectedIRM(likelihood=Shares(), max_clusters=1))
    pd.testing.assert_frame_equal(opened.blocks(), expected)
