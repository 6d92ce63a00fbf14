import random
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from planted import aggregates, blocks, fit

from cobayes.models import ContinuousIRM, CopulaCooccurrence, DirichletCooccurrence

pytestmark = [pytest.mark.usefixtures("hasty"), pytest.mark.filterwarnings("ignore:Over the main counts")]
CASES = {
    "vb": (ContinuousIRM(max_clusters=4), lambda seed: blocks((20, 15), seed=seed)[0], {"restarts": 1}),
    "svi": (
        ContinuousIRM(max_clusters=4),
        lambda seed: blocks((20, 15), seed=seed)[0],
        {"restarts": 1, "method": "svi"},
    ),
    "copula": (CopulaCooccurrence(), lambda seed: aggregates(seed=seed), {"max_steps": 10}),
    "dirichlet": (DirichletCooccurrence(), lambda seed: aggregates(validation=10, seed=seed), {}),
}


def answers(result):
    if hasattr(result, "predict"):
        return pd.concat([result.predict(result.data.to_frame()), result.blocks()], axis=1)
    return result.pairs()


def global_state():
    return (
        {name: value.tolist() for name, value in pyro.get_param_store().items()},
        torch.get_rng_state().tolist(),
        np.random.get_state()[1].tolist(),
        random.getstate(),
        torch.get_default_dtype(),
        torch.get_num_threads(),
        pyro.infer.util.is_validation_enabled(),
        torch.distributions.Distribution._validate_args,
    )


@pytest.mark.parametrize("case", CASES)
@pytest.mark.long_after(1)
def test_fits_disturb_neither_each_other_nor_the_user(case):
    model, make, options = CASES[case]
    with pyro.get_param_store().scope():
        pyro.param("log_alpha", torch.tensor(7.0))
        before, printed = global_state(), repr(model)
        first = fit(model, make(0), **options)
        expected = answers(first)
        other = fit(model, make(1), seed=1, **options)
        other.to_arviz(draws=10)
        assert global_state() == before
    assert repr(model) == printed
    pd.testing.assert_frame_equal(answers(first), expected, check_exact=True)
    torch.manual_seed(123)
    pd.testing.assert_frame_equal(answers(fit(model, make(0), **options)), expected, check_exact=True)


@pytest.mark.long
def test_fits_and_questions_from_several_threads():
    def work(case):
        model, make, options = CASES[case]
        return fit(model, make(0), **options)

    before = global_state()
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(work, CASES))
        tables = list(pool.map(answers, results * 4))
    assert global_state() == before
    for at, case in enumerate(CASES):
        alone = answers(work(case))
        for table in tables[at :: len(CASES)]:
            pd.testing.assert_frame_equal(table, alone, check_exact=True)


def test_progress_goes_to_a_terminal_unless_silenced(capsys, monkeypatch):
    fit(ContinuousIRM(), blocks()[0], restarts=1, progress=True)
    monkeypatch.setattr("sys.stderr.isatty", lambda: True)
    fit(ContinuousIRM(), blocks()[0], restarts=1)
    assert capsys.readouterr() == ("", "")
    fit(ContinuousIRM(), blocks()[0], restarts=2, progress=True)
    shown = capsys.readouterr()
    assert shown.out == ""
    assert re.search(r"1\.0 of 2 starts \[\d\d:\d\d<\d\d:\d\d", shown.err)
