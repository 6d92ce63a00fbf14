import warnings

import pytest
from planted import aggregates, blocks, fit

from cobayes import analysis, models
from cobayes.data import InputError

pytestmark = [pytest.mark.usefixtures("hasty"), pytest.mark.filterwarnings("ignore")]
COUNTS = blocks((30, 20), draw=lambda rng, mean: rng.poisson(mean + 4))[0]


def block_fit(likelihood=None, data=COUNTS, clusters=4, **options):
    model = models.ContinuousIRM(max_clusters=clusters, likelihood=likelihood or models.NormalWishart())
    return fit(model, data, restarts=1, **options)


@pytest.mark.long
def test_the_better_model_comes_first():
    table = analysis.compare({"one block": block_fit(clusters=1), "several": block_fit()}, draws=100)
    assert list(table.index) == ["several", "one block"]
    counts = [block_fit(models.Poisson()), block_fit(models.Categorical())]
    assert set(analysis.compare(counts, draws=100).index) == {"ContinuousIRM 1", "ContinuousIRM 2"}


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        (lambda: block_fit(models.Poisson()), "as a density.*as a probability"),
        (lambda: fit(models.IRM(max_clusters=3), COUNTS, restarts=1), "different things"),
        (lambda: block_fit(data=blocks((30, 20))[0]), "different observations"),
        (lambda: block_fit(method="map", max_steps=2), "point estimate"),
        (lambda: fit(models.DirichletCooccurrence(), aggregates(10, 5), max_steps=25), "trained networks"),
        (lambda: "a model", "two or more fits"),
    ],
)
@pytest.mark.long_after(3)
def test_fits_that_score_different_things_are_refused(other, reason):
    with pytest.raises(InputError, match=reason):
        analysis.compare([block_fit(), other()], draws=10)


def test_a_comparison_that_pareto_k_distrusts_says_so():
    fits = [fit(models.CopulaCooccurrence(factors=count), aggregates(20, items=12), draws=64) for count in (1, 2)]
    with pytest.warns(UserWarning, match=r"unreliable.*\d+ of 20 observations under CopulaCooccurrence 1"):
        analysis.compare(fits)
    with warnings.catch_warnings(action="error", category=UserWarning):
        analysis.compare([block_fit(clusters=1), block_fit(models.StudentT(), clusters=1)], draws=200)
