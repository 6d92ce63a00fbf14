"""The package's own rules: imports point one way, and documented examples run."""

import doctest
import importlib
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
LAYERS = ["cli", "analysis", "inference", "models", "data"]
FILES = [path.relative_to(ROOT) for layer in LAYERS for path in sorted((ROOT / layer).rglob("*.py"))]


def test_imports_point_down():
    for path in FILES:
        text = (ROOT / path).read_text(encoding="utf-8")
        used = set(re.findall(r"^\s*from cobayes(?:\.| import )(\w+)", text, re.MULTILINE))
        assert used <= set(LAYERS[LAYERS.index(path.parts[0]) :]), path
        assert path.parts[0] != "data" or not re.search(r"import (pyro|torch)|from (pyro|torch)", text), path


@pytest.mark.parametrize(
    "path", [path for path in FILES if ">>>" in (ROOT / path).read_text(encoding="utf-8")], ids=str
)
def test_docstring_examples_run(path):
    outcome = doctest.testmod(importlib.import_module(".".join(["cobayes", *path.with_suffix("").parts])))
    assert outcome.attempted
    assert not outcome.failed
