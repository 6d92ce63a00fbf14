import os
from pathlib import Path

import matplotlib
import pyro
import pytest
import torch
from hypothesis import HealthCheck, settings

from cobayes.inference.aggregates.results import crowds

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


@pytest.fixture(autouse=True, scope="module")
def small_crowds(request):
    """Crowds take most of a tiny copula fit's time. The modules that check fine figures keep the real ones."""
    with pytest.MonkeyPatch.context() as patch:
        if request.path.stem not in ("test_saving", "test_release", "test_sampling", "test_generative"):
            patch.setitem(crowds._CROWDS, 8, (128, 768))
        yield


@pytest.fixture
def own_store():
    with pyro.get_param_store().scope(), torch.random.fork_rng():
        torch.manual_seed(0)
        yield
