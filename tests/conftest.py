import os
from pathlib import Path

import matplotlib
import pyro
import pytest
import torch
from hypothesis import HealthCheck, settings

matplotlib.use("Agg")
settings.register_profile(
    "quick", max_examples=12, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


def pytest_collection_modifyitems(items):
    """The longest tests go first, so that no worker is left alone with one at the end."""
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
