"""Starts that run side by side give what they give one after another, whatever happens to the copies."""

import multiprocessing
import os
import subprocess
import sys
import time

import pandas as pd
import pytest
import torch
from planted import blocks, fit
from saved_fits import answer

from cobayes import models
from cobayes.inference.core import processes
from cobayes.inference.core.driver import Driver, Options

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="these copy the process, as only Linux does")


@pytest.fixture
def three_cores(monkeypatch):
    monkeypatch.setattr("cobayes.inference.core.driver.usable_cores", lambda: 3)


def restarts(start, count=5, **options):
    driver = Driver(Options(restarts=count))
    return driver.restarts(start, count, lambda _: 0, abreast=count, **options), driver


def unhurried(number):
    time.sleep(0.3 * (number == 0))
    return number, os.getpid(), float(torch.rand(())), torch.get_num_threads()


def test_copies_take_a_share_with_each_starts_own_seed(three_cores):
    found, alone = restarts(unhurried)[0], Driver(Options()).restarts(unhurried, 5, lambda _: 0)
    assert [each[::2] for each in found] == [each[::2] for each in alone]
    assert found[0][1] == os.getpid() and len({each[1] for each in found}) > 1
    assert {each[3] for each in found} == {1}


@pytest.mark.parametrize("mishap", [lambda: 1 / 0, lambda: os._exit(1), lambda: time.sleep(600), lambda: lambda: 0])
def test_what_a_copy_fails_to_deliver_is_run_here(three_cores, monkeypatch, mishap):
    monkeypatch.setattr("cobayes.inference.core.driver._PATIENCE", 0.2)
    here = os.getpid()
    assert restarts(lambda number: unhurried(number)[0] if os.getpid() == here else mishap())[0] == [0, 1, 2, 3, 4]


def test_an_error_in_a_later_start_reaches_the_user(three_cores):
    with pytest.raises(ZeroDivisionError):
        restarts(lambda number: 1 / (unhurried(number)[0] - 3))


def test_ctrl_c_keeps_the_starts_that_are_whole_and_leaves_no_process(three_cores):
    here = os.getpid()

    def start(number):
        if os.getpid() == here and number:
            raise KeyboardInterrupt
        time.sleep(1 if number == 0 else 0 if number == 1 else 600)
        return number

    found, driver = restarts(start, 6)
    assert found == [0, 1] and driver.interrupted
    assert not multiprocessing.active_children()


def test_starts_begin_again_if_the_first_changes_what_they_rest_on(three_cores):
    settled = [["old"]]

    def start(number):
        if unhurried(number)[0] == 0:
            settled[0] = ["new"]
        return settled[0][0]

    assert restarts(start, settled=lambda: settled[0])[0] == ["new"] * 5


@pytest.mark.parametrize(
    "model",
    [
        models.CorrectedIRM(max_clusters=2),
        models.FactorIRM(max_clusters=3, max_raises=0, affinities=2, tastes=2),
        models.ContinuousIRM(likelihood=models.StudentT(), max_clusters=3),
    ],
    ids=["raised", "factors", "by gradient"],
)
@pytest.mark.usefixtures("hasty")
@pytest.mark.long_after(1)
def test_a_fit_is_the_same_on_any_number_of_cores(model, monkeypatch):
    monkeypatch.setattr("cobayes.inference.core.driver.usable_cores", lambda: 1)
    relation, delivered, take = blocks((30, 20))[0], {}, processes.Helpers.delivered
    alone = fit(model, relation, restarts=3, tolerance=0.01)
    monkeypatch.setattr("cobayes.inference.core.driver.usable_cores", lambda: 3)
    monkeypatch.setattr(processes.Helpers, "delivered", lambda *given: delivered.update(found := take(*given)) or found)
    together = fit(model, relation, restarts=3, tolerance=0.01)
    assert delivered and together.method == alone.method
    assert [run.history for run in together.runs] == [run.history for run in alone.runs]
    pd.testing.assert_frame_equal(answer(together), answer(alone))


@pytest.mark.long
def test_new_processes_get_a_class_of_the_users_own(three_cores, monkeypatch):
    class Sparse(models.IRM):
        max_clusters = 3

    relation, helpers = blocks((30, 20))[0], []
    alone = fit(Sparse(), relation, restarts=2)
    monkeypatch.setattr(processes, "CAN_FORK", False)
    monkeypatch.setattr("cobayes.inference.core.driver._WORTH_NEW_PROCESSES", 0)
    monkeypatch.setattr("cobayes.inference.core.driver._PATIENCE", 600)
    monkeypatch.setattr(processes.Helpers, "untaken", lambda self: helpers.append(self) or [])
    together = fit(Sparse(), relation, restarts=2)
    assert list(helpers[0].delivered()) == [1]
    assert [run.history for run in together.runs] == [run.history for run in alone.runs]


KILLED = """
import os, time
from cobayes.inference.core.processes import workers
with workers(1, "fork") as pool:
    pool.submit(os.getpid).result()
    pool.submit(time.sleep, 600)
    time.sleep(0.2)
    os.kill(os.getpid(), 9)
"""


@pytest.mark.long
def test_no_worker_outlives_a_killed_process():
    # The output ends only once the worker, which shares it, has ended too.
    assert subprocess.run([sys.executable, "-c", KILLED], capture_output=True, timeout=120).returncode == -9
