"""A program written against a release keeps working. Each folder here holds one release, and is never rewritten."""

import importlib
import json
import runpy
from pathlib import Path

import pyro
import pyro.distributions as dist
import pytest
import surface
import torch
from planted import aggregates, blocks, census, fit, recovery

from cobayes import models
from cobayes.data import Margins
from cobayes.inference import load

RELEASES = [Path(__file__).parent / name for name in ["c81a741", "0.2.0"]]
each_release = pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
each_with_copies = pytest.mark.parametrize("release", RELEASES[:1], ids=lambda path: path.name)


def pinned(release, part):
    return json.loads((release / "surface.json").read_text(encoding="utf-8"))[part]


@each_release
def test_names_and_arguments(release):
    today = surface.names()
    for name, old in pinned(release, "names").items():
        owner, _, member = name.partition(".")[2].partition(".")
        assert name in today or hasattr(surface.fits().get(owner), member), name
        if old is None:
            continue
        new = today[name]
        by_position = [each for each in old if each[1] != "KEYWORD_ONLY" and each[1] != "VAR_KEYWORD"]
        assert [each[:2] for each in new[: len(by_position)]] == [each[:2] for each in by_position], name
        defaults = {argument: default for argument, _, default in new}
        for argument, _, default in old:
            assert argument in defaults, (name, argument)
            assert default in ("required", defaults[argument]), (name, argument)
        added = [each for each in new if each[0] not in {argument for argument, *_ in old}]
        assert all(default != "required" or kind.startswith("VAR") for _, kind, default in added), name


@each_release
def test_flags(release):
    today = surface.flags()
    for command, old in pinned(release, "flags").items():
        new = today[command]
        assert [name for name in new if new[name]["kind"] == "argument"] == [
            name for name in old if old[name]["kind"] == "argument"
        ]
        for name, flag in old.items():
            assert flag["default"] in ("required", new[name]["default"]), (command, name)
            assert set(flag["choices"]) <= set(new[name]["choices"]), (command, name)
        assert all(new[name]["default"] != "required" for name in set(new) - set(old)), command


@each_release
@pytest.mark.filterwarnings("ignore::cobayes.inference.ConvergenceWarning")
def test_columns_keep_their_names_and_order(release):
    today = surface.columns()
    for table, old in pinned(release, "columns").items():
        if table == "DirichletFit log_likelihood":  # withdrawn as wrong: az.loo on it left nothing out
            assert not today[table]
            continue
        is_ordered = " " not in table or table.endswith("pairs")
        assert today[table][: len(old)] == old if is_ordered and table != "check" else set(old) <= set(today[table])


@each_release
def test_what_the_released_model_files_import_still_resolves(release):
    for module, names in pinned(release, "imports").items():
        assert [name for name in names if not hasattr(importlib.import_module(module), name)] == [], module


@each_with_copies
@pytest.mark.parametrize(
    ("file", "name"), [("irm", "IRM"), ("continuous_irm", "ContinuousIRM"), ("corrected_irm", "CorrectedIRM")]
)
def test_copies_of_the_block_models_fit_in_closed_form(release, file, name, tmp_path):
    model, (relation, truth) = runpy.run_path(str(release / f"{file}.py"))[name](), blocks((150, 300))
    result = fit(model, relation, restarts=2)
    assert result.method == "vb"
    assert recovery(result, truth) > 0.95
    result.save(tmp_path / "fit.nc")
    assert load(tmp_path / "fit.nc", model=model).blocks().equals(result.blocks())


@each_with_copies
def test_a_copy_of_the_dirichlet_model_fits(release, tmp_path):
    model = runpy.run_path(str(release / "dirichlet_cooccurrence.py"))["DirichletCooccurrence"]()
    result = fit(model, aggregates(100, 50))
    lifts = result.pairs().set_index(["item_a", "item_b"])["lift"]
    assert lifts["item0", "item2"] > max(1.05, lifts["item0", "item1"])
    assert len(model.simulate(result.data)) == 15
    result.save(tmp_path / "fit.nc")
    assert load(tmp_path / "fit.nc", model=model).concentrations().equals(result.concentrations())


class Laplace(models.Likelihood):
    def sample_blocks(self, relation):
        return {
            "location": pyro.sample("location", dist.Normal(0.0, 10.0)),
            "scale": pyro.sample("scale", dist.LogNormal(0.0, 1.0)),
        }

    def distribution(self, block):
        return dist.Laplace(block["location"], block["scale"])


class OwnStory(models.ContinuousIRM):
    def sample_globals(self, relation):
        drawn = super().sample_globals(relation)
        return models.Globals(drawn.weights, drawn.blocks, drawn.labels)

    def cell(self, at):
        return models.Cell(dist.Bernoulli(0.01 + 0.98 * at["presence"]), super().cell(at).value)


class OwnModel(models.ContinuousIRM):
    def model(self, relation):
        super().model(relation)


@pytest.mark.parametrize("kind", [OwnStory, OwnModel, lambda **kw: models.ContinuousIRM(likelihood=Laplace(), **kw)])
def test_the_block_models_hooks(kind):
    relation, truth = blocks((24, 20))
    assert recovery(fit(kind(max_clusters=4), relation, restarts=1), truth) == 1


class NoLoadings:
    def sample_globals(self, data):
        drawn = super().sample_globals(data)
        return drawn | {"loadings": 0 * drawn["loadings"]}


class NoTastes:
    def sample_taste(self, size):
        return 0 * super().sample_taste(size)


class Logit:
    def chance(self, score):
        return torch.sigmoid(1.7 * score)


class Indifferent:
    def appeal(self, taste, loadings):
        return super().appeal(taste, 0 * loadings)


@pytest.mark.parametrize("hook", [NoLoadings, NoTastes, Logit])
def test_the_copulas_hooks(hook):
    model = type("Mine", (hook, models.CopulaCooccurrence), {})(factors=2, misfit=0.5, dispersion_prior=1.5)
    lift = fit(model, aggregates(60, items=4), restarts=2).pairs(["item0", "item2"])["lift"].item()
    assert lift > 1.2 if hook is Logit else lift == pytest.approx(1, abs=0.05)


@pytest.mark.parametrize("hook", [NoLoadings, NoTastes, Indifferent])
def test_the_crosstabs_hooks(hook):
    data = Margins.from_population(census(), 40)
    table = fit(type("Mine", (hook, models.Crosstab), {})(factors=2), data, restarts=1).table("x", "y")
    independent = data.counts["x"].to_numpy()[:, None] * data.counts["y"].to_numpy() / 3000
    assert table["count"].to_numpy() == pytest.approx(independent.ravel(), abs=20)
