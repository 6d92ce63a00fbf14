"""The package's own rules: imports point one way, and documented examples run."""

import doctest
import graphlib
import importlib
import re
from pathlib import Path

import pytest

from cobayes import models
from cobayes.models import parts

ROOT = Path(__file__).parent.parent
LAYERS = ["cli", "analysis", "inference", "models", "data"]
FILES = [path.relative_to(ROOT) for layer in LAYERS for path in sorted((ROOT / layer).rglob("*.py"))]


def test_imports_point_down():
    for path in FILES:
        text = (ROOT / path).read_text(encoding="utf-8")
        used = set(re.findall(r"^\s*from cobayes(?:\.| import )(\w+)", text, re.MULTILINE))
        assert used <= set(LAYERS[LAYERS.index(path.parts[0]) :]), path
        assert path.parts[0] != "data" or not re.search(r"import (pyro|torch)|from (pyro|torch)", text), path


def imports_within(layer):
    """For each subfolder of a layer, the other parts of that layer that it imports."""
    found = {}
    for path in FILES:
        if path.parts[: len(layer)] == layer and len(path.parts) > len(layer) + 1:
            pattern = rf"^\s*from cobayes\.{'.'.join(layer)}(?:\.| import )(\w+)"
            used = re.findall(pattern, (ROOT / path).read_text(encoding="utf-8"), re.MULTILINE)
            found.setdefault(path.parts[len(layer)], set()).update(set(used) - {path.parts[len(layer)]})
    return found


@pytest.mark.parametrize("layer", [("data",), ("models",), ("inference",), ("inference", "blocks")], ids="/".join)
def test_core_imports_no_sibling_and_no_two_subfolders_import_each_other(layer):
    used = imports_within(layer)
    assert len(used) > 1
    assert not used.get("core")
    graphlib.TopologicalSorter(used).prepare()


def test_the_top_of_models_holds_one_program_a_file():
    for path in set((ROOT / "models").glob("*.py")) - {ROOT / "models" / "__init__.py"}:
        (name,) = re.findall(r"^(?:class|def) (\w+)", path.read_text(encoding="utf-8"), re.MULTILINE)
        assert callable(getattr(models, name).model)


def test_one_folder_knows_of_sharding():
    words = re.compile(r"torch\.distributed|\bShard\b|\.leads\b")
    texts = {path: (ROOT / path).read_text(encoding="utf-8") for path in FILES if path.parts[0] != "cli"}
    knowing = {path.parent.as_posix() for path, text in texts.items() if words.search(text) and path.name != "api.py"}
    assert knowing == {"inference/blocks/distributed"}


def test_the_driver_alone_handles_ctrl_c():
    handling = [path.name for path in FILES if "except KeyboardInterrupt" in (ROOT / path).read_text(encoding="utf-8")]
    assert set(handling) - {"app.py", "launch.py"} == {"driver.py"}


@pytest.mark.parametrize(
    "path", [path for path in FILES if ">>>" in (ROOT / path).read_text(encoding="utf-8")], ids=str
)
@pytest.mark.usefixtures("hasty")
def test_docstring_examples_run(path):
    outcome = doctest.testmod(importlib.import_module(".".join(["cobayes", *path.with_suffix("").parts])))
    assert outcome.attempted
    assert not outcome.failed


def test_shipped_models_and_likelihoods_import_only_what_the_docs_list():
    page = (ROOT / "docs" / "reference" / "extending.md").read_text(encoding="utf-8")
    assert all(f"`{name}`" in page for name in parts.__all__)
    public = {"cobayes.data", "cobayes.models.parts", "cobayes.models.likelihoods"}
    for path in (*(ROOT / "models").glob("[a-z]*.py"), *(ROOT / "models" / "likelihoods").glob("[a-z]*.py")):
        used = set(re.findall(r"^from (cobayes\S*)", path.read_text(encoding="utf-8"), re.MULTILINE))
        assert used - {"cobayes.models.likelihoods.normal_wishart"} <= public, path
