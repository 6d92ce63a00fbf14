"""A closed form is taken only where the program says what it assumes, and any other program is still followed."""

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import pytest
import torch
from editing import edited
from planted import blocks, fit, one_block, recovery

from cobayes.data import InputError, Relation
from cobayes.inference import load
from cobayes.inference.blocks.plan import Plan
from cobayes.inference.blocks.program.composition import has_own_program
from cobayes.models import IRM, BlockModel, Cell, ContinuousIRM, CorrectedIRM, Likelihood, NormalWishart, Poisson
from cobayes.models.families import block_model
from cobayes.models.families.blocks import outside_block_plates

CELL = pd.DataFrame({"a": [0], "b": [0]})
NOISE = np.random.default_rng(0).standard_normal(200)


def likelihood(distribution, **priors):
    class Own(Likelihood):
        def sample_blocks(self, relation):
            return {name: pyro.sample(name, prior) for name, prior in priors.items()}

        def distribution(self, block):
            return distribution(block)

    return Own()


def one_cell(own, data, kind=ContinuousIRM):
    result = fit(kind(likelihood=own, max_clusters=1), data, restarts=1)
    return result, result.predict(CELL).iloc[0]


def test_a_clamp_far_out_in_the_prior_is_obeyed():
    class Capped(Poisson):
        def distribution(self, block):
            return dist.Poisson(block["rate"].clamp(max=30.0)).to_event(1)

    result, row = one_cell(Capped(rate_prior=dist.Gamma(2.0, 1.0)), one_block(np.full(200, 50.0)))
    assert result.method == "svi"
    assert row["y0_mean"] <= 30


def test_a_branch_on_a_sites_value_is_never_conjugate():
    class Branching(IRM):
        def cell(self, at):
            return Cell(dist.Bernoulli(at["presence"] if at["presence"].min() > 1e-30 else 0.5 + 0 * at["presence"]))

    assert fit(Branching(max_clusters=1), one_block(NOISE, absent=5), restarts=1).method == "svi"


def test_a_shortcut_that_fails_at_the_fitted_values_is_given_up(monkeypatch):
    relation, truth = blocks((30, 20))
    monkeypatch.setattr(Plan, "holds_at", lambda *_: False)
    result = fit(ContinuousIRM(max_clusters=4), relation, restarts=1)
    assert (result.method, recovery(result, truth)) == ("svi", 1)


@pytest.mark.parametrize(
    ("edits", "is_own"),
    [
        ([("(present, known, values), cells", "(present, seen, values), cells"), ("mask(known)", "mask(seen)")], False),
        ([("cell.present.mask", "dist.Bernoulli(cell.present.probs.clamp(max=1 - 1e-9)).mask")], True),
        ([("obs=values", "obs=values.clamp(max=1e6)")], True),
        ([("dist.Categorical(chances)", "dist.Categorical(chances**2)")], True),
    ],
    ids=["a new name", "a far clamp", "clamped values", "another prior"],
)
def test_what_an_edit_does_decides_whether_the_sweep_can_follow_it(edits, is_own, tmp_path, monkeypatch):
    monkeypatch.setattr(BlockModel, "model", edited(block_model, tmp_path, *edits).BlockModel.model)
    assert has_own_program(IRM(), one_block(NOISE)) == is_own


def test_a_product_in_another_order_keeps_its_closed_form():
    class Reordered(CorrectedIRM):
        def cell(self, at):
            row, column = at.each("activity")
            return Cell(dist.Bernoulli(-torch.expm1(-(column * at["intensity"] * row))), super().cell(at).value)

    assert fit(Reordered(max_clusters=2, max_raises=0), blocks((12, 9))[0], restarts=1).method == "vb"


@pytest.mark.parametrize(
    ("edit", "expected"),
    [
        ("cell.present.mask(known)", 30 / 50),
        ("cell.present", 30 / 100),
        ("cell.present.mask(known & (cells[0] != 4))", 30 / 40),
    ],
)
@pytest.mark.long_after(1)
def test_an_edit_to_the_whole_program_changes_the_fit(edit, expected, tmp_path, monkeypatch):
    frame = one_block(NOISE[:100]).to_frame()
    data = Relation.from_frame(frame[:30], ["a", "b"], unknown=frame[50:], labels={"a": range(10)})
    copy = edited(block_model, tmp_path, ("cell.present.mask(known)", edit))
    monkeypatch.setattr(BlockModel, "model", copy.BlockModel.model)
    result = fit(IRM(max_clusters=1), data, restarts=1)
    assert result.method == ("vb" if expected == 30 / 50 else "svi")
    assert result.predict(CELL)["presence"].item() == pytest.approx(expected, abs=0.025)


def test_the_mean_of_a_distribution_that_states_none():
    def skewed(block):
        return dist.TransformedDistribution(dist.Normal(block["loc"], block["scale"]), dist.transforms.ExpTransform())

    noise = (NOISE - NOISE.mean()) / NOISE.std()
    own = likelihood(skewed, loc=dist.Normal(0.0, 3.0), scale=dist.LogNormal(0.0, 1.0))
    assert one_cell(own, one_block(np.exp(1 + 1.2 * noise)))[1]["y0_mean"] == pytest.approx(np.exp(1.72), rel=0.12)


def test_an_offset_multiplies_a_negative_binomials_mean():
    rng, rows = np.random.default_rng(0), np.repeat([3.0, 12.0] * 5, 30)
    data = one_block(rng.negative_binomial(5, 5 / (5 + rows)), columns=30)
    own = likelihood(lambda block: dist.NegativeBinomial(5.0, logits=block["odds"]), odds=dist.Normal(0.0, 2.0))
    model = CorrectedIRM(likelihood=own, offset_prior=dist.Normal(0.0, 0.5), max_clusters=1, max_raises=0)
    result, frame = fit(model, data, restarts=1), data.to_frame()
    assert (result.log_score(frame) < 0).all()
    predicted = result.predict(frame[["a", "b"]])
    assert predicted["y0_mean"].groupby(rows).mean().tolist() == pytest.approx([3, 12], rel=0.15)
    assert (predicted["y0_low"] % 1 == 0).all()


def test_an_offset_that_has_no_meaning_is_refused():
    own = likelihood(lambda block: dist.Kumaraswamy(block["weight"], 2.0), weight=dist.LogNormal(0.0, 1.0))
    with pytest.raises(InputError, match="offset cannot be added to a Kumaraswamy"):
        fit(CorrectedIRM(likelihood=own, offset_prior=dist.Normal(0.0, 1.0)), one_block(np.full(20, 0.5)))


def test_ordered_logistic_predicts():
    cuts = torch.tensor([-1.0, 1.0], dtype=torch.float64)
    own = likelihood(lambda block: dist.OrderedLogistic(block["score"], cuts), score=dist.Normal(0.0, 3.0))
    _, row = one_cell(own, one_block(np.repeat([0, 1, 2], [24, 76, 100])))
    assert row["y0_mean"] == pytest.approx(1.38, abs=0.06)
    assert (row["y0_low"], row["y0_high"]) == (0, 2)


@pytest.mark.parametrize("kind", ["site", "parameter"])
def test_a_scale_that_all_blocks_share(kind, tmp_path):
    class Shared(Likelihood):
        def sample_blocks(self, relation):
            with outside_block_plates():
                scale = pyro.sample("scale", dist.LogNormal(0.0, 1.0)) if kind == "site" else torch.tensor(1.0)
            return {"mean": pyro.sample("mean", dist.Normal(0.0, 5.0)), "scale": scale}

        def distribution(self, block):
            learned = pyro.param("scale", torch.tensor(2.0), dist.constraints.positive) if kind != "site" else 1
            return dist.Normal(block["mean"], block["scale"] * learned)

    (relation, truth), model = blocks(), ContinuousIRM(likelihood=Shared(), concentration=1.0, max_clusters=4)
    result = fit(model, relation, restarts=1)
    assert recovery(result, truth) == 1
    result.save(tmp_path / "fit.nc")
    row = load(tmp_path / "fit.nc", model=model).predict(CELL).iloc[0]
    assert row["y0_high"] - row["y0_low"] == pytest.approx(2 * 1.645 * 0.5, rel=0.15)
    assert kind == "site" or float(result.param("scale")) == pytest.approx(0.5, rel=0.08)


def test_a_module_in_a_block_model_is_trained_on_a_copy(tmp_path):
    class Shifting(ContinuousIRM):
        network: torch.nn.Module = torch.nn.Linear(1, 1)

        def cell(self, at):
            network = pyro.module("network", self.network)
            return Cell(super().cell(at).present, dist.Normal(network(0 * at["mean"]), 1.0).to_event(1))

    before = Shifting.network.bias.detach().clone()
    fit(Shifting(max_clusters=1), one_block(NOISE + 2), restarts=1).save(tmp_path / "fit.nc")
    loaded = load(tmp_path / "fit.nc", model=Shifting(max_clusters=1))
    assert loaded.predict(CELL)["y0_mean"].item() == pytest.approx(2 + NOISE.mean(), abs=0.05)
    assert torch.equal(Shifting.network.bias, before)


def test_a_site_inside_a_cell_is_refused():
    own = likelihood(lambda block: dist.Normal(pyro.sample("mean", dist.Normal(0.0, 1.0)), 1.0))
    with pytest.raises(InputError, match="'mean' cannot be sampled there"):
        fit(ContinuousIRM(likelihood=own), one_block(NOISE))


@pytest.mark.parametrize("axes", [("store_visitor", "store"), ("store", "store_visitor")])
@pytest.mark.long
def test_an_axis_whose_name_starts_with_anothers(axes):
    frame, model = blocks((30, 20))[0].to_frame(), CorrectedIRM(likelihood=NormalWishart(), max_clusters=4)
    tables = []
    for names in (["a", "b"], list(axes)):
        renamed = frame.set_axis([*names, "y0"], axis=1)
        result = fit(model, Relation.from_frame(renamed, names, ["y0"]), restarts=1)
        extended = result.extend(renamed[:8].assign(**{names[0]: 99}))
        tables.append([result.predict(renamed[names]), extended.predict(renamed[names][:1].assign(**{names[0]: 99}))])
        assert result.to_arviz(draws=5).posterior[f"{names[0]}_offset"].dims[2] == names[0]
    for plain, prefixed in zip(*tables, strict=True):
        np.testing.assert_allclose(plain["y0_mean"], prefixed["y0_mean"], atol=0.05)


def test_a_parameter_that_is_passed_on_unchanged_keeps_its_trained_value():
    own = likelihood(lambda block: dist.Normal(pyro.param("mean", torch.tensor(7.0)), torch.tensor(1.0)))
    assert one_cell(own, one_block(NOISE + 3))[1]["y0_mean"] == pytest.approx(3 + NOISE.mean(), abs=0.05)


def test_a_site_that_goes_round_the_cells_argument_is_refused():
    class Stashing(Likelihood):
        def sample_blocks(self, relation):
            self.mean = pyro.sample("mean", dist.Normal(0.0, 5.0))[0, 0]
            return {}

        def distribution(self, block):
            return dist.Normal(self.mean, 1.0)

    with pytest.raises(InputError, match="reads 'mean' from somewhere other"):
        one_cell(Stashing(), one_block(NOISE))


def test_a_likelihood_whose_range_moves_is_refused():
    with pytest.raises(InputError, match="Uniform depends on 'top'"):
        one_cell(likelihood(lambda at: dist.Uniform(0.0, at["top"]), top=dist.LogNormal(0.0, 2.0)), one_block([1, 3]))


@pytest.mark.long
def test_a_site_that_the_whole_program_holds_at_a_value():
    class Held(ContinuousIRM):
        def model(self, relation):
            pyro.condition(super().model, {"mean": torch.full((1, 1, 1), 5.0)})(relation)

    result = fit(Held(max_clusters=1), one_block(NOISE[:30]), restarts=1)
    assert result.predict(CELL)["y0_mean"].item() == pytest.approx(5)
    assert result.to_arviz(draws=5).posterior["presence"].shape[1] == 5


def test_a_mixture_as_a_prior():
    parts = dist.Beta(torch.tensor([600.0, 1.0]), torch.tensor([400.0, 1000.0]))
    model = IRM(presence_prior=dist.MixtureSameFamily(dist.Categorical(torch.ones(2)), parts), max_clusters=1)
    result = fit(model, one_block(NOISE[:50], absent=5), restarts=1)
    assert result.predict(CELL)["presence"].item() == pytest.approx(650 / 1100, abs=0.01)


@pytest.mark.parametrize("by_label", [False, True])
@pytest.mark.long_after(1)
def test_new_labels_under_a_learned_parameter(by_label):
    class Learning(CorrectedIRM):
        def sample_globals(self, relation):
            drawn = super().sample_globals(relation)
            shift = pyro.param("shift", torch.zeros(relation.shape[0] if by_label else 1, 1))
            drawn.labels["offset"]["a"] = drawn.labels["offset"]["a"] + shift
            return drawn

    result = fit(Learning(max_clusters=1, max_raises=0), one_block(NOISE[:40]), restarts=1)
    new = pd.DataFrame({"a": [9], "b": [0], "y0": [1.0]})
    if by_label:
        with pytest.raises(InputError, match="no value for a new label"):
            result.extend(new)
    else:
        assert not result.extend(new).predict(new[["a", "b"]])["new_label"].item()
