"""A result folder holds all the old results or all the new ones, and every file that is the user's."""

import subprocess
import sys
from pathlib import Path

import pytest

from cobayes.cli.folder import LIST, ResultFolder
from cobayes.data import InputError
from cobayes.data.core.atomic import replacing

OLD, NEW = {"a.csv": "old", "b.csv": "old", "gone.png": "old"}, {"a.csv": "new", "b.csv": "new"}
KILLED = """
import os, sys
from cobayes.cli import folder
moves, move = iter(range(int(sys.argv[2]))), folder._move
folder._move = lambda *given: os._exit(9) if next(moves, None) is None else move(*given)
with folder.ResultFolder(sys.argv[1], True, []) as out:
    for name in ("a.csv", "b.csv"):
        (out.staging / name).write_text("new")
"""


def write(path, files, **options):
    with ResultFolder(path, True, files, **options) as folder:
        for name, text in files.items():
            (folder.staging / name).write_text(text)


def contents(path):
    return {each.name: each.is_file() and each.read_text() for each in path.iterdir() if each.name != LIST}


@pytest.mark.skipif(sys.platform == "win32", reason="the permissions are those of POSIX")
def test_a_file_keeps_its_permissions_and_a_new_one_gets_the_usual(tmp_path):
    write(tmp_path, {"a.csv": "old"})
    for name in ("usual", "fit.nc"):
        (tmp_path / name).touch()
    for name in ("a.csv", "fit.nc"):
        (tmp_path / name).chmod(0o600)
    write(tmp_path, NEW)
    with replacing(tmp_path / "fit.nc") as temporary:
        temporary.write_text("new")
    modes = {path.name: path.stat().st_mode & 0o777 for path in tmp_path.iterdir()}
    assert (modes["a.csv"], modes["fit.nc"], modes["b.csv"]) == (0o600, 0o600, modes["usual"])


def test_only_listed_and_unchanged_files_are_replaced(tmp_path):
    (tmp_path / "report.md").write_text("mine")
    write(tmp_path, OLD)
    with pytest.raises(InputError, match=r"report.md was not written by cobayes"):
        write(tmp_path, {"report.md": "new"})
    (tmp_path / "gone.png").write_text("edited")
    write(tmp_path, NEW)
    assert contents(tmp_path) == NEW | {"report.md": "mine", "gone.png": "edited"}
    (tmp_path / "a.csv").write_text("edited")
    with pytest.raises(InputError, match=r"a.csv .* was changed"):
        write(tmp_path, NEW)


def test_a_result_that_is_now_an_input_stays(tmp_path):
    write(tmp_path, OLD)
    write(tmp_path, NEW, inputs=[tmp_path / "gone.png"])
    assert contents(tmp_path) == NEW | {"gone.png": "old"}


def test_a_list_cannot_reach_outside_its_folder(tmp_path):
    write(tmp_path / "out", OLD)
    (tmp_path / "gone.png").write_text("old")
    listed = tmp_path / "out" / LIST
    listed.write_text(listed.read_text().replace("gone.png", "../gone.png"))
    write(tmp_path / "out", NEW)
    assert (tmp_path / "gone.png").exists()


@pytest.mark.parametrize("locked", [*OLD, LIST])
def test_a_locked_file_leaves_all_the_old_results(tmp_path, monkeypatch, locked):
    def replace(source, target):
        if tmp_path / locked in (source, target):
            raise PermissionError(13, "It is being used by another process")
        return unlocked(source, target)

    write(tmp_path, OLD)
    unlocked = Path.replace
    monkeypatch.setattr(Path, "replace", replace)
    with pytest.raises(OSError, match=f"{locked} could not be replaced"):
        write(tmp_path, NEW)
    assert contents(tmp_path) == OLD


@pytest.mark.parametrize("moves", [0, 4])
def test_the_next_run_clears_up_after_a_killed_one(tmp_path, moves):
    write(tmp_path, OLD)
    assert subprocess.run([sys.executable, "-c", KILLED, tmp_path, str(moves)]).returncode == 9
    assert len(list(tmp_path.glob(".unfinished-*"))) == 1
    with pytest.raises(InputError, match="--force"), ResultFolder(tmp_path, False, []):
        pass
    assert contents(tmp_path) == OLD


def test_a_run_that_is_alive_keeps_its_unfinished_folder(tmp_path):
    with ResultFolder(tmp_path, True, []) as first:
        (first.staging / "c.csv").write_text("first")
        write(tmp_path, NEW)
    assert contents(tmp_path) == {"c.csv": "first"}
