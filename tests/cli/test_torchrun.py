"""`cobayes cocluster` as a job of two ranks."""

import re
import subprocess
import sys

import pandas as pd
import pytest
from launching import LOOPBACK, free_port, torchrun
from planted import blocks
from typer.testing import CliRunner

from cobayes.cli.app import app

COMMAND = ["cocluster", "ratings.csv", "--axes", "a,b", "--values", "y0", "--unknown", "unknown.csv"]


@pytest.fixture
def ratings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = blocks((61, 30))[0].to_frame().sample(frac=1, random_state=0)
    frame[25:].to_csv("ratings.csv", index=False)
    frame[:25].to_csv("unknown.csv", index=False)
    return frame[25:]


@pytest.mark.long
def test_two_ranks_write_what_one_process_does(ratings, tmp_path):
    command = [*COMMAND, "--restarts", "2", "--max-clusters", "6", "--out"]
    done = torchrun("-m", "cobayes.cli", *command, "two", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    shards = re.findall(r"shard \d of 2, (\d+) a x 30 b, ([\d,]+) present", done.stdout)
    assert sorted(rows for rows, _ in shards) == ["30", "31"]
    assert sum(int(entries.replace(",", "")) for _, entries in shards) == len(ratings)

    assert CliRunner().invoke(app, [*command, "one"]).exit_code == 0
    for name in ("clusters.csv", "blocks.csv"):
        pd.testing.assert_frame_equal(pd.read_csv(f"two/{name}"), pd.read_csv(f"one/{name}"), atol=0.02)
    predicted = CliRunner().invoke(app, ["predict", "two", "unknown.csv"])
    assert (predicted.exit_code, len(predicted.stdout.splitlines())) == (0, 26)


@pytest.mark.long
def test_a_rank_that_dies_ends_the_job(ratings, tmp_path):
    """No torchrun here, which would end the survivor itself."""
    job = LOOPBACK | {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port()}
    command = [sys.executable, "-m", "cobayes.cli", *COMMAND, "--restarts", "100000", "--out", "out"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    leader, other = (subprocess.Popen(command, env=job | {"RANK": rank}, **pipes) for rank in "01")
    try:
        assert any("shard 2 of 2" in line for line in other.stdout)
        other.kill()
        _, errors = leader.communicate(timeout=120)
    finally:
        for rank in (leader, other):
            rank.kill()
            rank.communicate()
    assert leader.returncode == 1
    assert "Another rank has stopped" in errors
    assert "Traceback" not in errors
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("arguments", "environment", "message"),
    [
        (["demo"], {"RANK": "0", "WORLD_SIZE": "2"}, "Only cocluster"),
        (COMMAND, {"RANK": "2", "WORLD_SIZE": "2"}, "name no rank"),
        (COMMAND, {"RANK": "0", "WORLD_SIZE": "2", "MASTER_ADDR": None}, "MASTER_ADDR"),
    ],
)
def test_a_bad_launch_is_refused(tmp_path, arguments, environment, message):
    done = CliRunner().invoke(app, [*arguments, "--out", str(tmp_path / "out")], env=environment)
    assert done.exit_code == 2
    assert message in done.stderr
