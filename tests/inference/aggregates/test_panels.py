"""The fit yields to the records: it tends to raking, follows single pairs, and undoes selection."""

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from planted import census, fit, shoppers
from pyro.infer.autoguide import AutoNormal
from scipy import stats

from cobayes import analysis
from cobayes.data import Aggregates, Margins
from cobayes.inference import from_guide
from cobayes.inference.aggregates.population.concentration import Concentration, Seen, on_grid
from cobayes.models import CopulaCooccurrence, Crosstab
from cobayes.models.core.isolation import isolated
from cobayes.models.distributions.items import ItemClasses

INDEPENDENT = {"strength_prior": 0.0, "general_prior": 0.0, "dispersion_prior": 2.0, "factors": 1, "classes": 2}


def extremes(items, records):
    """Items 0 and 1 never go together, and all who have item 2 have item 3."""
    rng = np.random.default_rng(0)
    has, (first, second) = rng.random((100_000, items)) < 0.3, rng.random((2, 100_000))
    has[:, :4] = np.column_stack([first < 0.3, first > 0.7, second < 0.1, second < 0.3])
    return Aggregates.from_population(pd.DataFrame(has.astype(int)), records)


def raked(data):
    """Each pair's count, by iterative proportional fitting of the records' weights."""
    has, weights = data.records.to_numpy() == 1, np.ones(len(data.records))
    for _ in range(100):
        for column, share in zip(has.T, data.shares, strict=True):
            weights *= np.where(column, share / weights[column].sum(), (1 - share) / weights[~column].sum())
    return (data.population * (has.T * weights) @ has)[np.triu_indices(has.shape[1], 1)]


def scored(table, everyone):
    truth = analysis.true_tables(table, everyone)["both"]
    return (table["both"] - truth).abs().mean(), truth.between(table["both_low"], table["both_high"]).mean()


def test_two_items_have_the_dirichlet_posterior():
    records = pd.DataFrame([[1, 1], [0, 0]] * 40 + [[1, 0], [0, 1]] * 10, columns=["a", "b"])
    model = CopulaCooccurrence(**INDEPENDENT, concentration_prior=60.0, distance_prior=0.0, outlier_prior=0)
    row = fit(model, Aggregates({"a": 5e7, "b": 5e7}, 1e8, records), max_steps=400).pairs().iloc[0]
    exact = stats.beta(80 + 30, 20 + 30, scale=5e7)  # the share on the diagonal, of which half has both
    assert row[["both", "both_low", "both_high"]].tolist() == pytest.approx(
        [exact.mean(), *exact.interval(0.9)], rel=0.01
    )


@pytest.mark.parametrize("concentration", [30, 1000])
def test_the_concentration_is_recovered(concentration):
    rng = np.random.default_rng(0)
    atoms = 1.0 * (rng.random((50_000, 40)) < 0.4)
    records = atoms[rng.choice(len(atoms), 3000, p=rng.dirichlet(np.full(len(atoms), concentration / len(atoms))))]
    with isolated(0):
        # The classes have the records' own shares, as they have the population's in a fit.
        seen = Seen(
            torch.tensor(records), torch.ones(3000), [ItemClasses(torch.ones(1), torch.tensor(records.mean(0)[None]))]
        )
        found = Concentration(*on_grid(dist.LogNormal(5.0, 1.5))).given([seen], 0.001)
    assert found.beside(3000) == pytest.approx(concentration, rel=0.35)


@pytest.mark.parametrize(
    ("settings", "most"), [({}, 1.1), (INDEPENDENT, 1.3)], ids=["the default", "classes that miss everything"]
)
@pytest.mark.long_after(1)
def test_many_records_give_the_raked_panel(settings, most):
    everyone = shoppers(100_000, 10)[0]
    everyone["never with 0"] = (1 - everyone["item0"]) * (np.arange(100_000) % 2)
    data = Aggregates.from_population(everyone, 5000)
    table = fit(CopulaCooccurrence(**settings), data).pairs()
    error, coverage = scored(table, everyone)
    assert error < most * scored(table.assign(both=raked(data)), everyone)[0]
    assert coverage >= 0.8
    never = table.set_index(["item_a", "item_b"]).loc["item0", "never with 0"]
    assert never["both"] < 0.02 * never["bound_high"]
    assert settings or never["both_low"] < 20  # classes that miss everything keep their weight in an empty cell


@pytest.mark.long
def test_single_pairs_follow_the_records():
    result = fit(CopulaCooccurrence(), extremes(40, 200))
    table = result.pairs().set_index(["item_a", "item_b"])
    assert table["both"][0, 1] < 1000  # independence: 9,000
    assert table["both"][2, 3] > 8800  # 3,000
    assert (table["lift"].drop([(0, 1), (2, 3)]) - 1).abs().mean() < 0.05
    assert result.diagnose()["contradictions"] == 0


@pytest.mark.usefixtures("hasty")
def test_a_fit_that_cannot_follow_the_records_says_so():
    model = CopulaCooccurrence(**INDEPENDENT, concentration_prior=1e9, outlier_prior=0)
    result = fit(model, extremes(5, 300), method="map")
    for report in (result.diagnose(), result.check(folds=2)):
        assert not report.ok
        assert "0 of 300 have both 0 and 1, where it expects 2" in " ".join(str(report).split())
    assert report["beats_raking"] is False


@pytest.mark.long
def test_a_cell_that_the_records_never_have_comes_out_nearly_empty():
    rng = np.random.default_rng(0)
    role = rng.choice(["husband", "wife", "child"], 45_000, p=[0.4, 0.1, 0.5])
    sex = np.where(role == "child", rng.choice(["f", "m"], 45_000), np.where(role == "wife", "f", "m"))
    data = Margins.from_population(
        pd.DataFrame({"role": role, "sex": sex, "town": rng.integers(4, size=45_000)}), 10_000
    )
    assert fit(Crosstab(), data).table("role", "sex").set_index(["role", "sex"])["count"]["husband", "f"] < 30


@pytest.mark.long
def test_a_panel_that_favours_some_items_is_corrected_unasked():
    everyone = shoppers(50_000, 10)[0]
    panel = everyone.sample(1500, weights=4.0 ** everyone[["item0", "item5"]].sum(axis=1), random_state=0)
    data = Aggregates(everyone.sum(), 50_000, panel)
    result = fit(CopulaCooccurrence(), data)
    error, coverage = scored(result.pairs(), everyone)
    assert error < scored(result.pairs().assign(both=raked(data)), everyone)[0]
    assert coverage >= 0.85
    assert result.diagnose().ok
    assert result.diagnose()["sample_agrees"] is False


@pytest.mark.long
def test_a_survey_that_favours_some_levels_is_corrected_unasked():
    everyone = census(50_000)
    survey = everyone.sample(
        1500, weights=4.0 ** (1 * (everyone["x"] == "c") + (everyone["z"] == "yes")), random_state=0
    )
    table = fit(Crosstab(), Margins(Margins.from_population(everyone, 0).counts.reset_index(), survey)).table(
        "x", "y", "z"
    )
    truth = everyone.value_counts(["x", "y", "z"]).sort_index().to_numpy()
    assert np.abs(table["count"] - truth).sum() < 0.08 * 50_000
    assert analysis.interval_coverage(truth, table["count_low"], table["count_high"]) >= 0.8


@pytest.mark.long
def test_items_that_were_never_asked_together_keep_their_doubt():
    everyone = shoppers(50_000, 4)[0]
    panel = everyone[:3000].astype(float)
    panel.iloc[:1500, 0] = panel.iloc[1500:, 2] = np.nan
    table = fit(CopulaCooccurrence(), Aggregates(everyone.sum(), 50_000, panel)).pairs().set_index(["item_a", "item_b"])
    widths = table["both_high"] - table["both_low"]
    assert widths["item0", "item2"] > 2 * widths["item1", "item3"]


@pytest.mark.long
def test_a_stock_guide_in_a_loop_of_ones_own_does_as_well(own_store):
    everyone = shoppers(20_000, 10)[0]
    model, data = CopulaCooccurrence(), Aggregates.from_population(everyone, 100)
    guide = AutoNormal(model.model)
    svi = pyro.infer.SVI(model.model, guide, pyro.optim.Adam({"lr": 0.05}), pyro.infer.Trace_ELBO())
    for _ in range(400):
        svi.step(data)
    error, coverage = scored(from_guide(model, data, guide).pairs(), everyone)
    assert error < 1.15 * scored(fit(model, data).pairs(), everyone)[0]
    assert coverage >= 0.8
