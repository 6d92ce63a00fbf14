"""One table of likelihoods through the same tests."""

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from planted import blocks, fit, one_block, recovery
from scipy import special, stats

from cobayes.data import InputError, Relation
from cobayes.models import (
    Categorical,
    ContinuousIRM,
    CorrectedIRM,
    Likelihood,
    LogNormal,
    Multinomial,
    NegativeBinomial,
    NormalWishart,
    Ordinal,
    Poisson,
    StudentT,
    Wishart,
)
from cobayes.models.parts import Graded


class Laplace(Likelihood):
    def sample_blocks(self, relation):
        return {
            "location": pyro.sample("location", dist.Normal(0.0, 1e4)),
            "scale": pyro.sample("scale", dist.LogNormal(0.0, 1.0)),
        }

    def distribution(self, block):
        return dist.Laplace(block["location"], block["scale"])


def counts(rng, mean):
    return rng.poisson(np.exp(mean / 2 + 1))


def spread_counts(rng, mean):
    return rng.negative_binomial(4, 4 / (4 + np.exp(mean / 2 + 2)))


def stars(rng, mean):
    return 1 + rng.binomial(4, special.expit(mean))


def bags(rng, mean):
    return rng.multinomial(8, special.softmax(mean, axis=1))


CASES = {
    "normal": (NormalWishart(), {"components": 3}, "vb"),
    "student": (StudentT(), {}, "svi"),
    "student vectors": (StudentT(df=dist.Gamma(2.0, 0.1)), {"components": 2}, "svi"),
    "poisson": (Poisson(), {"draw": counts}, "vb"),
    "poisson, log-normal": (Poisson(rate_prior=dist.LogNormal(1.0, 2.0)), {"draw": counts}, "svi"),
    "log-normal": (LogNormal(), {"draw": lambda rng, mean: rng.lognormal(mean / 2, 0.3)}, "vb"),
    "negative binomial": (NegativeBinomial(), {"draw": spread_counts}, "svi"),
    "ordinal": (Ordinal(), {"draw": stars}, "svi"),
    "categorical": (Categorical(), {"draw": stars}, "vb"),
    "multinomial": (Multinomial(), {"components": 6, "draw": bags}, "vb"),
    "own, far from its prior": (Laplace(), {"draw": lambda rng, mean: 1000 + rng.laplace(mean, 0.4)}, "svi"),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.long_after(3)
def test_a_likelihood_fits_predicts_simulates_and_exports(case):
    likelihood, data, method = CASES[case]
    relation, truth = blocks(**data)
    model = ContinuousIRM(likelihood=likelihood, concentration=1.0, max_clusters=6)
    result, frame = fit(model, relation, restarts=1), relation.to_frame()
    assert (result.method, result.converged) == (method, True)
    assert recovery(result, truth) > 0.94
    predicted = result.predict(frame[["a", "b"]])
    by_block = frame["y0"].groupby([truth["a"][frame["a"]], truth["b"][frame["b"]]]).transform("mean")
    assert (predicted["y0_mean"] - by_block).abs().mean() < 0.06 * frame["y0"].std()
    assert frame["y0"].between(predicted["y0_low"], predicted["y0_high"]).mean() > 0.85
    assert np.isfinite(result.log_score(frame)).all()
    assert model.simulate(relation, seed=1).data.value_names == relation.value_names
    assert np.isfinite(result.to_arviz(draws=20).log_likelihood["observation"]).all()


@pytest.mark.parametrize(
    ("likelihood", "draw", "link"),
    [
        (LogNormal(), lambda rng, place: rng.lognormal(place, 0.3), np.log),
        (NegativeBinomial(), lambda rng, place: spread_counts(rng, 2 * place), np.log),
        (
            Ordinal(),
            lambda rng, place: 1 + np.digitize(rng.logistic(2 * place), [0]),
            lambda mean: special.logit(mean - 1) / 2,
        ),
    ],
)
def test_offsets_add_on_each_likelihoods_own_scale(likelihood, draw, link):
    rng = np.random.default_rng(0)
    place = np.add.outer(np.linspace(-0.7, 0.7, 60), np.linspace(-0.7, 0.7, 50))
    relation = Relation.from_array(draw(rng, place) * 1.0, ["a", "b"], absences=False)
    result = fit(CorrectedIRM(likelihood=likelihood, max_clusters=1, max_raises=0), relation, restarts=1)
    found = link(result.predict(relation.to_frame()[["a", "b"]], level=None)["value_mean"])
    assert np.polyfit(place.ravel(), found, 1)[0] == pytest.approx(1, abs=0.15)
    assert np.corrcoef(place.ravel(), found)[0, 1] > 0.9


@pytest.mark.long
def test_ordinal_stays_on_the_scale_and_a_normal_that_leaves_it_is_noted():
    relation = blocks((30, 20), draw=stars)[0]
    normal, graded = (
        fit(CorrectedIRM(likelihood=each, max_clusters=4, max_raises=0), relation, restarts=1)
        for each in (NormalWishart(), Ordinal())
    )
    cells = relation.to_frame()[["a", "b"]]
    assert normal.predict(cells)["y0_high"].max() > 5
    assert graded.predict(cells).filter(like="y0").stack().between(1, 5).all()
    assert ["Measured()" in str(each.diagnose()) for each in (normal, graded)] == [True, False]
    assert "likelihood" not in str(fit(CorrectedIRM(), blocks((12, 9))[0], restarts=1).diagnose())


def test_ordinal_is_the_cumulative_logit():
    cuts, levels = torch.tensor([-1.0, 0.5, 2.0]).double(), torch.tensor([1.0, 2.0, 4.0, 5.0]).double()
    own, pyros = (
        Graded(levels, torch.tensor(0.7).double(), cuts),
        dist.OrderedLogistic(torch.tensor(0.7).double(), cuts),
    )
    torch.testing.assert_close(own.log_prob(levels), pyros.logits)
    torch.testing.assert_close(own.probs, pyros.probs)


def test_student_t_recovers_clusters_better_under_gross_outliers():
    def draw(rng, mean):
        return np.where(
            rng.random(mean.shape) < 0.05, rng.normal(0, 50, mean.shape), mean / 2 + rng.normal(size=mean.shape)
        )

    relation, truth = blocks((100, 40), (4, 3), draw=draw)
    normal, robust = (
        recovery(fit(ContinuousIRM(likelihood=each), relation, restarts=1), truth)
        for each in (NormalWishart(), StudentT())
    )
    assert robust > max(0.9, normal + 0.05)


def test_conjugate_means_match_the_closed_forms():
    def mean(likelihood, values):
        result = fit(ContinuousIRM(likelihood=likelihood, max_clusters=1), one_block(values))
        return result.predict(pd.DataFrame({"a": [0], "b": [0]}))["y0_mean"].item()

    assert mean(Poisson(rate_prior=dist.Gamma(20.0, 2.0)), [0, 3, 4]) == pytest.approx(27 / 5)
    assert mean(Categorical(levels=[1, 2, 5], probs_prior=10.0), [1] * 12 + [5]) == pytest.approx(
        (22 + 20 + 55) / 43,
        abs=0.04,  # three standard errors of the draws; the prior alone gives 2.67
    )
    assert mean(Multinomial(probs_prior=10.0, total=10), [[3, 1], [4, 0]]) == pytest.approx(170 / 28, abs=0.1)


@pytest.mark.parametrize(
    ("likelihood", "values", "message"),
    [
        (Poisson(), [1, 2.5], "2.5"),
        (Poisson(), [1, -2], "-2"),
        (NegativeBinomial(), [1, 2.5], "2.5"),
        (LogNormal(), [1, 0], "value 0 is impossible"),
        (Ordinal(levels=[1, 2]), [1, 3], "3"),
        (Categorical(levels=[1, 2]), [1, 3], "3"),
        (Multinomial(), [1, 2], "two words"),
        (Multinomial(), [[1, 2], [1, np.nan]], "part of their components"),
        (Laplace(), [[1, 2]], "2 value column"),
    ],
)
def test_values_that_a_likelihood_cannot_take_are_named(likelihood, values, message):
    with pytest.raises(InputError, match=message):
        fit(ContinuousIRM(likelihood=likelihood), one_block(values))


def test_wishart_matches_scipy_and_its_transform_has_the_right_jacobian():
    scale = torch.tensor([[2.0, 0.3, 0.0], [0.3, 1.0, -0.2], [0.0, -0.2, 0.5]]).double()
    wishart, point = Wishart(5.0, scale), torch.linspace(-0.5, 0.7, 6).double()
    transform = torch.distributions.biject_to(wishart.support)
    value, lower = transform(point), tuple(torch.tril_indices(3, 3))
    jacobian = torch.autograd.functional.jacobian(lambda x: transform(x)[lower], point)
    assert float(wishart.log_prob(value)) == pytest.approx(stats.wishart(5, scale.numpy()).logpdf(value.numpy()))
    assert float(transform.log_abs_det_jacobian(point, value)) == pytest.approx(float(jacobian.slogdet()[1]))
    with torch.random.fork_rng():
        torch.manual_seed(0)
        torch.testing.assert_close(wishart.sample((20_000,)).mean(0), 5 * scale, atol=0.15, rtol=0)
