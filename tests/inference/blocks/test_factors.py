"""FactorIRM on data whose factors, clusters and noise are known."""

import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
from planted import blocks, fit, recovery

from cobayes import analysis
from cobayes.data import InputError, Relation
from cobayes.models import IRM, CorrectedIRM, FactorIRM, Poisson

SMALL = {"max_clusters": 5, "max_raises": 0, "affinities": 4, "tastes": 3}
NOISE = 0.3


def low_rank(shape, seed=0):
    """Values that are a product of two factors, and noise."""
    rng = np.random.default_rng(seed)
    factors = [rng.standard_normal((size, 2)) for size in shape]
    means = np.einsum(*(each for at, own in enumerate(factors) for each in (own, [at, 9])), range(len(shape)))
    return means + NOISE * rng.standard_normal(shape), factors, rng


def held_out(model, values, rng, share=0.4, **options):
    is_seen = rng.random(values.shape) < share
    result = fit(
        model, Relation.from_array(np.where(is_seen, values, np.nan), list("abc"[: values.ndim]), **options), restarts=1
    )
    cells = np.stack(np.nonzero(~is_seen))[:, ::5]
    return result, result.predict(result.data.cell_frame(cells)), values[tuple(cells)]


@pytest.mark.parametrize("shape", [(100, 60), (30, 20, 12)])
@pytest.mark.long_after(1)
def test_tastes_predict_down_to_the_noise_with_honest_intervals(shape):
    values, factors, rng = low_rank(shape)
    result, predicted, truth = held_out(FactorIRM(**SMALL), values, rng)
    assert result.method == "vb"
    assert analysis.rmse(truth, predicted["value_mean"]) < 1.25 * NOISE
    assert analysis.interval_coverage(truth, predicted["value_low"], predicted["value_high"]) == pytest.approx(
        0.9, abs=0.04
    )
    tastes = result.factors("a").filter(like="taste").assign(one=1.0)
    assert np.linalg.lstsq(tastes, factors[0])[1].sum() < 0.05 * factors[0].size


@pytest.mark.long
def test_a_swapped_likelihood_keeps_its_tastes():
    values, _, rng = low_rank((60, 40))
    rates = np.exp(2 + 0.4 * values.clip(-4, 4))
    _, predicted, _ = held_out(FactorIRM(likelihood=Poisson(), **SMALL), rng.poisson(rates), rng, 0.6, absences=False)
    assert np.corrcoef(np.log(predicted["value_mean"]), np.log(rates[predicted["a"], predicted["b"]]))[0, 1] > 0.8


@pytest.fixture(scope="module")
def mixed():
    """Each row mixes four genres in its own way. Its mean value follows its share of the first; 30 rows give none."""
    rng = np.random.default_rng(0)
    rows, columns = rng.dirichlet([0.5] * 4, 240), rng.dirichlet([0.2] * 4, 160)
    chances = 1 - np.exp(-1.2 * rows @ columns.T)
    a, b = np.nonzero(rng.random(chances.shape) < chances)
    frame = pd.DataFrame({"a": a, "b": b, "y": np.where(a < 30, np.nan, 3 * rows[a, 0] + rng.normal(0, 0.5, len(a)))})
    return Relation.from_frame(frame, ["a", "b"], ["y"]), chances, 3 * rows[:, 0]


@pytest.mark.long
def test_affinities_find_mixtures_and_tell_of_values_that_were_never_given(mixed):
    relation, chances, means = mixed
    cells, errors = relation.cell_frame(np.indices(relation.shape).reshape(2, -1)[:, ::7]), []
    for model in (FactorIRM(**SMALL), FactorIRM(**SMALL | {"affinities": 0, "max_clusters": 1})):
        predicted = fit(model, relation, restarts=1).predict(cells, level=None)
        silent = predicted[predicted["a"] < 30]
        errors.append(
            [
                analysis.rmse(chances[cells["a"], cells["b"]], predicted["presence"]),
                analysis.rmse(means[silent["a"]], silent["y_mean"]),
            ]
        )
    assert (np.divide(*errors) < 0.65).all(), errors


def test_a_new_row_is_folded_in_with_its_implicit_feedback(mixed):
    relation, _, means = mixed
    frame = relation.to_frame()
    result = fit(FactorIRM(**SMALL), Relation.from_frame(frame[frame["a"] >= 30], ["a", "b"], ["y"]), restarts=1)
    wider = result.extend(frame[frame["a"] < 30])
    assert np.corrcoef(wider.predict(pd.DataFrame({"a": range(30), "b": 0}))["y_mean"], means[:30])[0, 1] > 0.8
    pd.testing.assert_frame_equal(wider.factors("b"), result.factors("b"))


def test_noise_gives_no_clusters_and_no_factors():
    rng = np.random.default_rng(0)
    values = np.where(rng.random((120, 80)) < 0.3, rng.standard_normal((120, 80)), np.nan)
    result = fit(FactorIRM(), Relation.from_array(values, ["a", "b"]), restarts=1)
    predicted = result.predict(result.data.cell_frame(rng.integers((120, 80), size=(500, 2)).T), level=None)
    assert len(result.blocks()) == 1
    assert predicted["presence"].std() < 0.07  # the activities' own noise is 0.055
    assert predicted["value_mean"].std() < 0.1


@pytest.mark.parametrize(
    "case", [{"shape": (120, 80), "clusters": (4, 3), "components": 2}, {"shape": (24, 20, 16), "clusters": (2, 2, 2)}]
)
@pytest.mark.long_after(1)
def test_the_factors_leave_planted_clusters_to_the_clusters(case):
    relation, truth = blocks(**case)
    assert recovery(fit(FactorIRM(max_clusters=8), relation, restarts=1), truth) == 1


def test_priors_on_the_factors_are_read_from_the_program():
    values, _, rng = low_rank((60, 40))
    result, predicted, _ = held_out(
        FactorIRM(taste_precision=dist.Gamma(1e4, 1.0), **SMALL | {"max_clusters": 1}), values, rng, absences=False
    )
    assert result.method == "vb"
    assert predicted["value_mean"].std() < 0.3 * values.std()


def test_factors_of_the_other_models():
    relation = blocks()[0]
    assert list(fit(CorrectedIRM(), relation, restarts=1).factors("a")) == ["activity", "offset"]
    with pytest.raises(InputError, match="Fit FactorIRM"):
        fit(IRM(), relation, restarts=1).factors("a")


def test_the_evenness_follows_both_the_data_and_its_prior(mixed):
    def evenness(relation, prior):
        result = fit(FactorIRM(evenness=prior, **SMALL | {"tastes": 0}), relation, restarts=1)
        return float(result.restarts[0].posterior["evenness"].mean)

    mixtures = Relation.from_frame(mixed[0].to_frame(), ["a", "b"])
    noise = Relation.from_array(np.random.default_rng(0).random((240, 160)) < 0.25, ["a", "b"])
    assert evenness(mixtures, FactorIRM.evenness) < 1 < 100 < evenness(noise, FactorIRM.evenness)
    assert evenness(noise, dist.LogNormal(1.0, 0.01)) == pytest.approx(np.e, rel=0.03)
