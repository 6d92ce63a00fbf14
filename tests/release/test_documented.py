"""What the released README and user pages show keeps working. Whatever they do not name is free to change."""

import functools
import importlib
import inspect
import typing
from pathlib import Path

import pytest
import typer
from planted import aggregates, fit
from questions import answers

from cobayes import models
from cobayes.cli.app import app
from cobayes.data import load_flights
from cobayes.inference import load

SAVED = Path(__file__).parents[1] / "inference" / "saved" / "2"

# In every table, a string lists names with spaces between them.

NAMES = {
    "cobayes.data": """
        Aggregates Margins Relation Relations FileFormat InputError InputWarning
        load_flights load_movielens load_sushi read_aggregates read_margins read_relation read_cells
    """,
    "cobayes.models": """
        CopulaCooccurrence DirichletCooccurrence Crosstab AreaCrosstab
        BlockModel IRM ContinuousIRM CorrectedIRM FactorIRM DynamicIRM
        Likelihood NormalWishart StudentT LogNormal Poisson NegativeBinomial Ordinal Categorical Multinomial Wishart
    """,
    "cobayes.models.families.blocks": "outside_block_plates",
    "cobayes.inference": "fit load from_guide from_samples DivergenceError",
    "cobayes.analysis": "compare compare_methods estimate_pairs goodman_table",
}

PLOTS = """
    plot_elbo plot_pairs plot_lift plot_crosstab plot_rates plot_flow plot_areas plot_matrix plot_blocks
    plot_cluster_sizes plot_coassignment plot_predictive plot_roc plot_calibration
"""

SETTINGS = {
    "CopulaCooccurrence": """
        factors general_prior strength_prior similarity_prior taste_prior tolerance_prior distance_prior contrast_prior
        dispersion_prior
    """,
    "Crosstab": "classes factors strength_prior variable_prior taste_prior distance_prior",
    "AreaCrosstab": "association_prior feature_prior context_prior variation_prior given",
    "DirichletCooccurrence": """
        latent_weight alpha neither_network one_network both_network hidden dropout weight_decay free_concentrations
    """,
    "IRM": "concentration presence_prior max_clusters network",
    "ContinuousIRM": "concentration presence_prior max_clusters network likelihood",
    "CorrectedIRM": """
        concentration intensity_prior activity_prior offset_prior likelihood max_clusters max_raises network
    """,
    "FactorIRM": """
        concentration intensity_prior activity_prior offset_prior likelihood max_clusters network
        affinities tastes evenness taste_precision link_prior
    """,
    "DynamicIRM": """
        concentration intensity_prior activity_prior offset_prior likelihood max_clusters max_raises
        stickiness steadiness
    """,
    "NormalWishart": "mean_prior mean_weight precision_prior precision_weight shared_precision",
    "LogNormal": "mean_prior mean_weight precision_prior precision_weight shared_precision",
    "StudentT": "df mean_prior scale_prior",
    "Poisson": "rate_prior",
    "NegativeBinomial": "mean_prior shape_prior",
    "Ordinal": "levels place_prior shares_prior",
    "Categorical": "levels probs_prior",
    "Multinomial": "probs_prior total",
}

MODEL_METHODS = {
    "CopulaCooccurrence": "model guide simulate render priors chance",
    "Crosstab": "model guide simulate render priors appeal",
    "AreaCrosstab": "model guide simulate render",
    "DirichletCooccurrence": "model guide simulate render",
    "BlockModel": "model guide simulate render priors sample_globals sample_labels cell",
    "Likelihood": "sample_blocks distribution",
}

# Arguments before a * are also shown by position, and so keep their order.
ARGUMENTS = {
    "data.Aggregates": "totals population records * features validation known outside segment total_rows",
    "data.Margins": "counts * records joint impossible features population rescale outside by total_rows",
    "data.Margins.from_population": "everyone records",
    "data.Relation.from_frame": """
        frame axes values * unknown absences shared directed time self_links labels features duplicates total_rows
    """,
    "data.Relation.from_wide": "* value",
    "data.Relation.from_array": "* value",
    "data.Relation.from_networkx": "graph",
    "data.Relation.with_features": "features",
    "data.FileFormat": "* sheet encoding separator decimal header",
    "data.read_aggregates": "* form",
    "data.read_margins": "* form",
    "data.read_relation": "* form",
    "data.read_cells": "* form",
    "data.load_movielens": "size * folder",
    "data.load_sushi": "* folder",
    "inference.fit": """
        model data * method seed restarts init guide optim batch_size tolerance chains draws device
    """,
    "inference.load": "path * model",
    "inference.from_guide": "model data guide",
    "inference.from_samples": "model data samples",
}

EVERY_FIT = {
    "diagnose": "",
    "param": "name",
    "report": "path",
    "save": "path * include_data",
}

# By saved fit: its methods, with their arguments as above.
FIT_METHODS = {
    "copula": {
        "pairs": "* items top by level segment",
        "count": "all_of * any_of none_of at_least level segment",
        "share": "* all_of any_of none_of at_least given level segment",
        "frequency": "items * level segment",
        "best_reach": "k * among keep costs budget level segment",
        "next_overlaps": "n * among level segment",
        "sample_records": "n * segment",
        "check": "",
        "to_arviz": "* pairs draws",
    },
    "dirichlet": {
        "pairs": "* items top by",
        "concentrations": "",
        "check": "",
        "to_arviz": "* pairs draws",
    },
    "crosstab": {
        "table": "",
        "tables": "",
        "rates": "variable * given",
        "sample_records": "n",
        "check": "",
        "to_arviz": "* variables draws",
    },
    "areas": {
        "table": "* by",
        "tables": "* by",
        "rates": "variable * given by",
        "sample_records": "n",
        "to_arviz": "* variables draws",
    },
    "factor": {
        "clusters": "axis",
        "memberships": "axis",
        "stability": "axis",
        "profiles": "axis",
        "factors": "axis",
        "coassignment": "axis",
        "similar": "label",
        "blocks": "",
        "predict": "cells * features",
        "log_score": "cells",
        "recommend": "label k * by",
        "assign": "entries",
        "extend": "entries * features",
        "to_arviz": "* cells draws restarts",
    },
    "dynamic": {
        "moves": "axis",
        "forecast": "cells * k",
    },
    "relations": {
        "clusters": "axis",
        "memberships": "axis",
        "stability": "axis",
        "profiles": "axis",
        "coassignment": "axis",
        "similar": "label",
        "moves": "axis",
        "predict": "cells * relation",
        "log_score": "cells * relation",
        "blocks": "* relation",
        "recommend": "label * relation",
        "factors": "axis * relation",
        "forecast": "* relation",
        "to_arviz": "* relation",
    },
}

# By saved fit.
ATTRIBUTES = {
    "copula": "model method data.totals",
    "dirichlet": "data.feature_matrix",
    "areas": "given",
    "features": "method model.max_clusters model.likelihood data.encoded_features data.roles data.centre data.spread",
}

PAIRS = """
    item_a item_b both both_low both_high bound_low bound_high lift lift_low lift_high p_lift_above_1
    a_given_b a_given_b_low a_given_b_high b_given_a b_given_a_low b_given_a_high
    jaccard jaccard_low jaccard_high odds_ratio odds_ratio_low odds_ratio_high
"""

# By saved fit, and by the name that `questions.answers` gives the table.
COLUMNS = {
    "copula": {
        "pairs": PAIRS,
        "count any_of": "estimate low high",
        "share given": "estimate low high",
        "frequency": "items count count_low count_high",
        "best_reach": "item reach reach_low reach_high gain",
        "next_overlaps": "item_a item_b gain both both_low both_high",
    },
    "dirichlet": {"pairs": PAIRS},
    "crosstab": {
        "table of two": "x y count count_low count_high",
        "rates": "x y rate rate_low rate_high",
    },
    "areas": {
        "table by area": "area group vote count count_low count_high",
        "rates by area": "area group vote rate rate_low rate_high",
    },
    "factor": {
        "predict": "presence y0_mean y0_low y0_high new_label",
        "recommend by both": "presence score",
        "blocks": "entries presence y0_mean",
        "factors a": "activity affinity_0 offset taste_0",
    },
    "features": {"profiles a": "cluster feature inside outside difference z typical"},
    "dynamic": {
        "clusters a": "label t cluster probability",
        "moves": "label t from_cluster to_cluster probability",
    },
}

FORMAT_FLAGS = "--sheet --encoding --separator --decimal --header --no-header"
FITTING_FLAGS = f"--out --force --include-data --device --features --total-rows --no-total-rows {FORMAT_FLAGS}"
EVENT_FLAGS = "--all-of --any-of --at-least --segment"

FLAGS = {
    "demo": "--out",
    "cooccur": f"""
        {FITTING_FLAGS} --population --records --validation --known --outside --segment
        --unit --person --presence --records-layout --weights --blanks
    """,
    "crosstab": f"""
        {FITTING_FLAGS} --records --joint --impossible --by --given --outside --rescale --unit --weights
    """,
    "cocluster": f"""
        {FITTING_FLAGS} --axes --values --unknown --model --likelihood --restarts
        --shared --directed --undirected --time --layout --presence
    """,
    "predict": f"--features {FORMAT_FLAGS}",
    "reproduce": "--out --quick --repetitions",
    "ask count": EVENT_FLAGS,
    "ask share": f"{EVENT_FLAGS} --given --given-any-of --given-none-of --given-at-least",
    "ask frequency": "--segment",
    "ask reach": "--keep --costs --budget --segment",
    "ask next": "--segment",
    "ask table": "--given --by",
    "ask recommend": "",
    "ask forecast": "",
}

CHOICES = {
    ("cocluster", "model"): "continuous factor",
    ("cocluster", "likelihood"): "normal student lognormal negative-binomial",
    ("reproduce", "paper"): "cooccurrence irm",
}


@functools.cache
def saved(name):
    return load(SAVED / f"{name}.nc")


def follow(start, path):
    return functools.reduce(getattr, path.split("."), start)


def command_named(words):
    command = typer.main.get_command(app)
    for word in words.split():
        command = command.commands[word]
    return command


def missing(listed, present):
    return [name for name in listed.split() if name not in present]


def assert_takes(function, listed):
    by_position, _, by_keyword = listed.partition("*")
    parameters = inspect.signature(function).parameters
    positional = [name for name, each in parameters.items() if each.kind is each.POSITIONAL_OR_KEYWORD]
    positional = [name for name in positional if name != "self"]
    assert positional[: len(by_position.split())] == by_position.split(), function
    assert missing(by_keyword, parameters) == [], function


@pytest.mark.parametrize("module", NAMES)
def test_names(module):
    assert missing(NAMES[module], dir(importlib.import_module(module))) == []


def test_plots_take_axes():
    analysis = importlib.import_module("cobayes.analysis")
    for name in PLOTS.split():
        assert_takes(getattr(analysis, name), "* ax")


@pytest.mark.parametrize("name", SETTINGS)
def test_settings(name):
    default = getattr(models, name)()
    type(default)(**{setting: getattr(default, setting) for setting in SETTINGS[name].split()})


@pytest.mark.parametrize("name", MODEL_METHODS)
def test_methods_of_models(name):
    assert missing(MODEL_METHODS[name], dir(getattr(models, name))) == []


@pytest.mark.parametrize("name", ARGUMENTS)
def test_arguments(name):
    package, _, path = name.partition(".")
    assert_takes(follow(importlib.import_module(f"cobayes.{package}"), path), ARGUMENTS[name])


@pytest.mark.parametrize("name", FIT_METHODS)
def test_methods_of_fits(name):
    for method, listed in (EVERY_FIT | FIT_METHODS[name]).items():
        assert_takes(getattr(saved(name), method), listed)


@pytest.mark.parametrize("name", ATTRIBUTES)
def test_attributes(name):
    for path in ATTRIBUTES[name].split():
        follow(saved(name), path)


@pytest.mark.parametrize("name", COLUMNS)
@pytest.mark.usefixtures("hasty")
def test_columns(name):
    tables = answers(saved(name))
    for question, listed in COLUMNS[name].items():
        assert missing(listed, tables[question].columns) == [], question


def test_parts_of_the_bundled_data():
    assert missing("records airports routes carriers days", dir(load_flights())) == []


def test_parts_of_a_diagnosis():
    assert missing("ok figures", dir(saved("corrected").diagnose())) == []


def test_groups_of_an_export():
    groups = "posterior prior posterior_predictive log_likelihood observed_data"
    exported = saved("corrected").to_arviz(draws=4)
    assert [group for group in groups.split() if not hasattr(exported, group)] == []
    assert "measure" in exported.log_likelihood.attrs


@pytest.mark.filterwarnings("ignore::cobayes.inference.ConvergenceWarning")
@pytest.mark.parametrize("method", ["svi", "map"])
@pytest.mark.usefixtures("hasty")
def test_quick_methods_of_fitting(method):
    result = fit(models.CopulaCooccurrence(factors=2), aggregates(8, items=4), method=method, max_steps=8)
    assert result.method == method


@pytest.mark.parametrize("words", FLAGS)
def test_flags(words):
    flags = [flag for each in command_named(words).params for flag in [*each.opts, *each.secondary_opts]]
    assert missing(FLAGS[words], flags) == []


@pytest.mark.parametrize(("words", "name"), CHOICES)
def test_choices(words, name):
    choices = typing.get_type_hints(command_named(words).callback)[name]
    choices = (typing.get_args(choices) or [choices])[0]
    assert missing(CHOICES[words, name], [each.value for each in choices]) == []
