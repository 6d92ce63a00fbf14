"""The manual's examples run, its links lead somewhere, and its figures are the benchmarks'."""

import importlib.util
import re
import shlex
from pathlib import Path

import matplotlib.pyplot as plt
import pandas as pd
import pytest
import typer
from typer.testing import CliRunner

from cobayes.cli.app import app

ROOT = Path(__file__).parent.parent
PAGES = {
    path.stem: path for path in [*sorted((ROOT / "docs").rglob("*.md")), ROOT / "README.md", ROOT / "CHANGELOG.md"]
}
TEXTS = {name: path.read_text(encoding="utf-8") for name, path in PAGES.items()}

spec = importlib.util.spec_from_file_location("figures", ROOT / "benchmarks" / "figures.py")
spec.loader.exec_module(figures := importlib.util.module_from_spec(spec))


def blocks(name, language):
    return re.findall(rf"```{language}\n(.*?)```", TEXTS[name], re.DOTALL)


def commands(name):
    lines = "".join(blocks(name, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line.partition(">")[0], comments=True)[1:] for line in lines if line.startswith("cobayes ")]


@pytest.mark.long
@pytest.mark.usefixtures("hasty", "own_store")
@pytest.mark.parametrize("name", [name for name in PAGES if blocks(name, "python") and name != "index"])
def test_a_pages_examples_run(name, tmp_path, monkeypatch):
    """A tutorial's commands run too, on the files that it has written."""
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks("index", "python") * (name != "README") + blocks(name, "python")), {"__name__": "page"})
    plt.close("all")
    for words in commands(name) if PAGES[name].parent.name == "tutorials" else []:
        done = CliRunner().invoke(app, words)
        assert done.exit_code == 0, done.output


@pytest.mark.parametrize("name", [name for name in PAGES if commands(name)])
def test_a_pages_commands_have_those_flags(name):
    for words in commands(name):
        command = typer.main.get_command(app).commands[words[0]]
        command = command.commands[words[2]] if words[0] == "ask" else command
        flags = {flag for each in command.params for flag in [*each.opts, *each.secondary_opts]}
        assert {word for word in words if word.startswith("--")} <= flags, words


@pytest.mark.parametrize("name", ["README", "CHANGELOG"])
def test_links_from_outside_the_site_lead_somewhere(name):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]+)#?([^)]*)\)", TEXTS[name]):
        assert (ROOT / path).exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", (ROOT / path).read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings], anchor


def test_the_readmes_figures_stand_in_the_tables():
    tables = "".join(found[0] for text in TEXTS.values() for found in figures.TABLE.finditer(text))
    headline = re.search(r"## How well it does(.*?)\n## ", TEXTS["README"], re.DOTALL)[1]
    numbers = re.findall(r"\d+\.\d+", headline)
    assert numbers
    assert [each for each in numbers if f"| {each} |" not in tables] == []


def test_every_table_of_figures_names_a_part_of_a_benchmark():
    for name in ("results", "speed", "reproduction"):
        marked = list(figures.TABLE.finditer(TEXTS[name]))
        assert len(marked) == TEXTS[name].count("\n|---")
        for module, part in (each.split(".") for found in marked for each in found["parts"].split()):
            assert f"\ndef {part}()" in (ROOT / "benchmarks" / f"{module}.py").read_text(encoding="utf-8")


def test_a_table_keeps_its_heading_and_gets_a_parts_rows():
    head = (
        "<!-- a.b (mean, worst): error .2f; held, saved .0% -->\n| Records | Set | Error | Held |\n|---|---|---|---|\n"
    )
    index = pd.MultiIndex.from_product([[1000], ["sushi", "mean", "worst"]])
    table = pd.DataFrame({"error": [9, 0.256, None], "held, saved": 0.9, "seconds": 3}, index)
    found = figures.TABLE.search(f"Before.\n\n{head}| 5 | old | 1 | 2 |\n\nAfter.\n")
    assert figures.rewritten(found, table) == f"{head}| 1,000 | mean | 0.26 | 90% |\n| | worst | | 90% |\n"
