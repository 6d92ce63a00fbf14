import collections
import os
from pathlib import Path

import matplotlib
import pyro
import pytest
import torch
from haste import take_few_draws, take_few_steps
from hypothesis import HealthCheck, settings
from planted import aggregates, blocks, census, drifting, fit, voters

from cobayes import models
from cobayes.data import Margins, Relation

matplotlib.use("Agg")
settings.register_profile(
    "quick", max_examples=12, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Marks the further cases of a test as long. The longest go first, so that no worker is left alone at the end."""
    cases = collections.Counter()
    for item in items:
        if mark := item.get_closest_marker("long_after"):
            cases[item.function] += 1
            if cases[item.function] > mark.args[0]:
                item.add_marker("long")
    items.sort(key=lambda item: item.path.stem not in ("test_notebooks", "test_sharding", "test_torchrun"))


@pytest.fixture(scope="session")
def shared_data():
    folder = os.environ.get("COBAYES_DATA")
    if not folder:
        pytest.skip("COBAYES_DATA does not name the folder of evaluation data")
    return Path(folder)


@pytest.fixture
def own_store():
    with pyro.get_param_store().scope(), torch.random.fork_rng():
        torch.manual_seed(0)
        yield


@pytest.fixture
def few_draws(monkeypatch):
    take_few_draws(monkeypatch)


@pytest.fixture
def hasty(few_draws, monkeypatch):
    take_few_steps(monkeypatch)


# One default fit of each model, for any test that only asks questions. They keep their answers, so none may be hasty.


@pytest.fixture(scope="session")
def copula():
    return fit(models.CopulaCooccurrence(), aggregates(100))


@pytest.fixture(scope="session")
def dirichlet():
    return fit(models.DirichletCooccurrence(), aggregates(validation=10))


@pytest.fixture(scope="session")
def crosstab():
    return fit(models.Crosstab(), Margins.from_population(census(), 80))


@pytest.fixture(scope="session")
def areas():
    return fit(models.AreaCrosstab(), Margins.from_population(voters(), 0, by="area"))


@pytest.fixture(scope="session")
def continuous():
    return fit(models.ContinuousIRM(), blocks()[0])


@pytest.fixture(scope="session")
def corrected():
    return fit(models.CorrectedIRM(), blocks()[0], restarts=2)


@pytest.fixture(scope="session")
def dynamic():
    data = Relation.from_frame(drifting()[0], ["a", "b", "t"], directed=False, time="t")
    return fit(models.DynamicIRM(max_clusters=6), data, restarts=1)
