"""Six kinds of edit to a copy of every model's file. The fit, answers, simulation, export and saving must follow.

Each edit pins one figure far from where the data puts it: presence at 0.9 in place of 0.3, or dependence at 0.
"""

import sys
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
from editing import edited
from planted import census, fit, one_block, shoppers, voters

from cobayes import models
from cobayes.data import Aggregates, InputError, Margins, Relation
from cobayes.inference import load
from cobayes.models.families.blocks import sample_per_label, stick_breaking
from cobayes.models.families.record_model import RecordModel

KINDS = ["prior family", "hyperprior", "link", "new site", "parameter", "observation"]
HIGH = 'pyro.sample("high", dist.Beta(9e4, 1e4))'
LEARNED = 'pyro.param("learned", dist.Beta(91.5, 8.5).mean, constraints.interval(0.9, 0.92))'
TINY = 'pyro.sample("tiny", dist.LogNormal(-12.0, 0.1))'
TINY_LEARNED = 'pyro.param("learned", torch.tensor(1e-5), constraints.interval(0.0, 1e-4))'
PLATES = "        with block_plates"


def presence_edits(prior, cell):
    return [
        [(prior, '"presence", dist.Uniform(0.89, 0.91)')],
        [(PLATES, f"        high = {HIGH}\n{PLATES}"), (prior, '"presence", dist.Beta(1e5 * high, 1e5 * (1 - high))')],
        [(cell, 'dist.Bernoulli(logits=2.2 + at["presence"] / 100)')],
        [
            (PLATES, f"        high = {HIGH}\n{PLATES}"),
            (f"pyro.sample({prior})", f"high + pyro.sample({prior}) / 1000"),
        ],
        [(cell, f'dist.Bernoulli({LEARNED} + at["presence"] / 1000)')],
        [(cell, 'dist.Binomial(1, 0.9 + at["presence"] / 1000)')],
    ]


INTENSITY, RATE = '"intensity", self.intensity_prior', "dist.Bernoulli(-torch.expm1(-rate))"
ALPHA = 'pyro.param("log_alpha", lambda: (10 / pairs.rarest_cell).log()).exp()'
STRENGTH = 'number_or_site("strength", self.strength_prior)'
SIZES = "        strength = "


def taste_edits(link, observation):
    return [
        [(STRENGTH, 'pyro.sample("strength", dist.Gamma(100.0, 1e8))')],
        [
            (SIZES, f"        tiny = {TINY}\n{SIZES}"),
            (STRENGTH, 'pyro.sample("strength", dist.LogNormal(tiny.log(), 0.1))'),
        ],
        [link],
        [(STRENGTH, f"{TINY} * {STRENGTH}")],
        [(STRENGTH, f"{TINY_LEARNED} * {STRENGTH}")],
        [observation],
    ]


EDITS = {
    "IRM": presence_edits('"presence", self.presence_prior', 'dist.Bernoulli(at["presence"])'),
    "ContinuousIRM": presence_edits('"presence", self.presence_prior', 'dist.Bernoulli(at["presence"])'),
    "CorrectedIRM": [
        [(INTENSITY, '"intensity", dist.LogNormal(0.834, 0.002)')],
        [
            (PLATES, f"        high = {HIGH}\n{PLATES}"),
            (INTENSITY, '"intensity", dist.Gamma(2.56e5 * high, 1e5)'),
        ],
        [(RATE, "dist.Bernoulli(logits=2.2 + rate.tanh() / 100)")],
        [
            ("Globals(weights, {})", f'Globals(weights, {{"high": {HIGH}}})'),
            (RATE, 'dist.Bernoulli(at["high"] + rate.tanh() / 1000)'),
        ],
        [(RATE, f"dist.Bernoulli({LEARNED} + rate.tanh() / 1000)")],
        [(RATE, "dist.Binomial(1, 0.9 + rate.tanh() / 1000)")],
    ],
    "DirichletCooccurrence": [
        [(ALPHA, 'pyro.sample("alpha", dist.Gamma(1e4, 1e-3))')],
        [(ALPHA, f'pyro.sample("alpha", dist.LogNormal(4 - {TINY}.log(), 0.1))')],
        [("* position,", "* position**2,"), ("(alpha * pairs", "((1e7 + alpha) * pairs")],
        [("(data, alpha, first", '(data, pyro.sample("own", dist.LogNormal(16.0, 0.1))[..., None], first')],
        [(ALPHA, f"100 / {TINY_LEARNED}")],
        [("DirichletMultinomial(beta, total)", "DirichletMultinomial(1e7 * pairs.independence(first, second), total)")],
    ],
    "CopulaCooccurrence": taste_edits(
        ("torch.sigmoid(score) if", "torch.sigmoid(score / 1e4) if"),
        (
            "Records(population, panel,",
            "Records(*[ItemClasses.meeting(prevalence, weights, 0 * scores, self.chance)] * 2,",
        ),
    ),
    "Crosstab": taste_edits(
        (".tanh()).exp()", ".tanh()) / 1e4 + 1"),
        (
            "Records(population, population.shifted(population.on_cells(shifts)),",
            'Records(*[population.meeting(margins_of(data), drawn["weights"], '
            "torch.ones(self.classes, sum(data.shape)).double())] * 2,",
        ),
    ),
    "AreaCrosstab": [
        [("self.association_prior, *", "dist.Laplace(0.0, 1e-6), *")],
        [("self.association_prior, *", f"dist.Normal(0.0, {TINY}), *")],
        [('by_area(drawn["peoples_logits"])', 'by_area(drawn["peoples_logits"]).tanh() / 1e4')],
        [("association @ areas.terms", f"{TINY} * association @ areas.terms")],
        [("association @ areas.terms", f"{TINY_LEARNED} * association @ areas.terms")],
        [("Surveyed(logits,", "Surveyed(0 * logits,")],
    ],
}
EDITS["FactorIRM"] = EDITS["CorrectedIRM"]
EDITS["DynamicIRM"] = [
    [
        (old.replace("Globals(weights,", "Globals({},"), new.replace("Globals(weights,", "Globals({},"))
        for old, new in each
    ]
    for each in EDITS["CorrectedIRM"]
]


class Blocks:
    data = one_block(np.random.default_rng(0).normal(0, 1, 30), absent=7)
    sizes = {"a": 60, "b": 60}

    def answers(self, result):
        return result.predict(pd.DataFrame({"a": range(10), "b": 0}))

    def figures(self, model, result):
        yield self.answers(result)["presence"].mean()
        yield result.blocks()["presence"].item()
        yield model.simulate(self.sizes).data.entries / 3600
        yield float(result.to_arviz(draws=40).posterior_predictive["present"].mean())

    def is_pinned(self, figure):
        return abs(figure - 0.9) < 0.03


class Unvalued(Blocks):
    data = Relation.from_frame(Blocks.data.to_frame(), ["a", "b"], labels=Blocks.data.labels)


class Steps(Blocks):
    data = Relation.from_frame(
        pd.concat([Blocks.data.to_frame().assign(t=t) for t in range(2)]),
        ["a", "b", "t"],
        time="t",
        labels={"a": range(10)},
    )
    sizes = {"a": 60, "b": 30, "t": 2}

    def answers(self, result):
        return result.predict(pd.DataFrame({"a": range(10), "b": 0, "t": [1, 2] * 5}))


class Pairs:
    data = Aggregates.from_population(shoppers(40_000, 4)[0], 150)

    def answers(self, result):
        return result.pairs()

    def figures(self, model, result):
        table = self.answers(result)
        yield (table["lift"] - 1).abs().max()
        drawn = model.simulate(self.data, seed=3)
        has = None if isinstance(drawn, pd.DataFrame) else drawn.truth["everyone"].to_numpy(dtype=float)
        simulated = drawn["both"] if has is None else (has.T @ has)[np.triu_indices(4, 1)]
        for both in (simulated, result.to_arviz(draws=40).posterior["both"].mean(["chain", "draw"]).to_numpy()):
            yield (both / table["both"] * table["lift"] - 1).abs().max()

    def is_pinned(self, figure):
        return figure < 0.06


class Tables(Pairs):
    data = Margins.from_population(census(20_000), 100)

    def answers(self, result):
        return result.table("x", "y")

    def figures(self, model, result):
        independent = np.outer(self.data.counts["x"], self.data.counts["y"]).ravel() / 20_000
        simulated = model.simulate(self.data, seed=3).truth["everyone"].value_counts(["x", "y"]).sort_index()
        exported = result.to_arviz(draws=40).posterior["count"].mean(["chain", "draw"])
        for counts in (self.answers(result)["count"], simulated, exported):
            yield np.abs(counts.to_numpy() / independent - 1).mean()


class ByArea(Pairs):
    data = Margins.from_population(voters(30), 0, by="area")

    def answers(self, result):
        return result.table("group", "vote")

    def figures(self, model, result):
        simulated = model.simulate(self.data, seed=1)
        exported = result.to_arviz(["group", "vote"], draws=8).posterior["count"].mean(["chain", "draw"])
        for data, counts in [
            (self.data, self.answers(result)["count"]),
            (simulated.data, simulated.truth["everyone"].value_counts(["group", "vote"]).sort_index()),
            (self.data, exported),
        ]:
            independent = (data.area_counts[:, :2].T / 300 @ data.area_counts[:, 2:]).ravel()
            yield np.abs(counts.to_numpy() / independent - 1).mean()


class Case(NamedTuple):
    family: object
    settings: dict
    options: dict = {}


SHORT = {"max_steps": 50, "draws": 16}
# Without these the records would overrule any edit of the classes, as they are meant to.
CLASSES_ALONE = {"factors": 2, "classes": 12, "concentration_prior": 1e9, "outlier_prior": 0}
EVEN = {"max_clusters": 1, "max_raises": 0, "activity_prior": dist.Gamma(1e5, 1e5)}
pytestmark = pytest.mark.filterwarnings("ignore:The fit ran out of steps")
CASES = {
    "IRM": Case(Blocks(), {"max_clusters": 1}),
    "ContinuousIRM": Case(Blocks(), {"max_clusters": 1}),
    "CorrectedIRM": Case(Blocks(), EVEN),
    "FactorIRM": Case(Unvalued(), EVEN | {"affinities": 2, "evenness": 1e5}),
    "DynamicIRM": Case(Steps(), EVEN | {"steadiness": 1e5}, {"tolerance": 0.05}),
    "DirichletCooccurrence": Case(Pairs(), {"hidden": 4}, {"max_steps": 100}),
    "CopulaCooccurrence": Case(
        Pairs(), CLASSES_ALONE | {"general_prior": 0, "dispersion_prior": 1.5, "hidden_prior": 0}, SHORT
    ),
    "Crosstab": Case(Tables(), CLASSES_ALONE, SHORT),
    "AreaCrosstab": Case(
        ByArea(), dict.fromkeys(["context_prior", "neighbourhood_prior", "swing_prior"], 0.0), {"draws": 8}
    ),
}


def test_every_model_is_in_the_table():
    shipped = [name for name in models.__all__ if getattr(models, name).__module__.count(".") == 2]
    assert sorted(shipped) == sorted(EDITS) == sorted(CASES)


@pytest.mark.parametrize("name", CASES)
@pytest.mark.usefixtures("few_draws")
def test_without_an_edit_no_figure_is_pinned(name):
    family, settings, options = CASES[name]
    model = getattr(models, name)(**settings)
    figures = list(family.figures(model, fit(model, family.data, restarts=1, **options)))
    assert not any(map(family.is_pinned, figures)), figures


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", CASES)
@pytest.mark.usefixtures("few_draws")
def test_everything_follows_an_edit(name, kind, tmp_path):
    (family, settings, options), shipped = CASES[name], getattr(models, name)
    copy = edited(sys.modules[shipped.__module__], tmp_path, *EDITS[name][KINDS.index(kind)])
    model = getattr(copy, name)(**settings)
    result = fit(model, family.data, restarts=1, **options)
    figures = list(family.figures(model, result))
    assert all(map(family.is_pinned, figures)), figures

    result.save(path := tmp_path / "fit.nc", include_data=True)
    pd.testing.assert_frame_equal(family.answers(load(path, model=model)), family.answers(result))
    if isinstance(model, RecordModel) and kind not in ("link", "observation"):  # their files need no prior
        pd.testing.assert_frame_equal(family.answers(load(path)), family.answers(result))
        return
    with pytest.raises(InputError, match=r"not the program that was fitted|has the sites"):
        load(path, model=shipped(**settings))


class ByRow(models.BlockModel):
    """A new model, in one file: each row has a chance of presence."""

    def sample_globals(self, relation):
        weights = {axis: stick_breaking(axis, dist.Beta(1.0, 1.0), 1) for axis in relation.clusterings}
        return models.Globals(
            weights, {}, {"odds": {"a": sample_per_label("odds", relation, "a", dist.Normal(0.0, 3.0))}}
        )

    def cell(self, at):
        return models.Cell(dist.Bernoulli(logits=at.each("odds")[0]))


def test_a_new_model_needs_nothing_in_inference():
    result = fit(ByRow(max_clusters=1), Blocks.data, restarts=1)
    assert Blocks().answers(result)["presence"].round().tolist() == [1] * 3 + [0] * 7
    assert result.to_arviz(draws=5).posterior["a_odds"].shape == (1, 5, 10)


@pytest.mark.parametrize(("method", "weight"), [("svi", 0.5), ("map", 0.5), ("map", 0.0)])
@pytest.mark.long_after(1)
def test_a_prior_on_the_dirichlet_models_counts_outlasts_early_stopping(method, weight, tmp_path):
    edit = ("dist.Uniform(tensor(0.0), tensor(1.0))", "dist.Beta(tensor(9e3), tensor(1e3))")
    model = edited(models.dirichlet_cooccurrence, tmp_path, edit).DirichletCooccurrence(latent_weight=weight)
    table = fit(model, Pairs.data, method=method).pairs()
    places = (table["both"] - table["bound_low"]) / (table["bound_high"] - table["bound_low"])
    assert places.to_numpy() == pytest.approx(0.9, abs=0.01)
