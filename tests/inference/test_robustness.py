"""Degenerate data, limits, interruptions, and properties that hold for any input."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from planted import aggregates, blocks, census, fit, one_block, recovery

from cobayes.data import Aggregates, InputError, Margins, Relation
from cobayes.inference import ConvergenceWarning, load
from cobayes.inference.core.progress import Progress
from cobayes.models import (
    IRM,
    ContinuousIRM,
    CopulaCooccurrence,
    CorrectedIRM,
    Crosstab,
    DirichletCooccurrence,
    StudentT,
)

pytestmark = pytest.mark.usefixtures("hasty")
NOISE = np.random.default_rng(0).normal(size=30)
RELATIONS = {
    "one cell": one_block([3.0]),
    "one row": one_block(NOISE[:8]),
    "all zero": one_block(np.zeros(30), absent=1),
    "near 1e9": one_block(1e9 + NOISE, absent=1),
    "near 1e-9": one_block(1e-9 * NOISE, absent=1),
    "equal components": one_block(np.column_stack([NOISE, NOISE])),
}
QUICK = {"max_steps": 6, "restarts": 1}
unfinished = pytest.mark.filterwarnings("ignore::cobayes.inference.ConvergenceWarning")


@pytest.mark.parametrize("name", RELATIONS)
@pytest.mark.parametrize(
    "model", [IRM(), ContinuousIRM(), CorrectedIRM(), ContinuousIRM(likelihood=StudentT(), max_clusters=2)]
)
@pytest.mark.long_after(8)
def test_degenerate_relations_give_finite_results(model, name):
    relation = RELATIONS[name]
    result = fit(model, relation, restarts=1)
    predicted = result.predict(relation.to_frame())
    for table in (predicted, result.blocks(), result.clusters("a")):
        assert np.isfinite(table.select_dtypes("number")).all(axis=None)
    if "y0_mean" in predicted:
        assert predicted["y0_mean"].mean() == pytest.approx(relation.centre[0], abs=0.5 * relation.spread[0])


@pytest.mark.parametrize("model", [CopulaCooccurrence(), DirichletCooccurrence()])
def test_two_items_one_record_and_constant_features(model):
    data = Aggregates(
        {"a": 500, "b": 92}, 10**6, pd.DataFrame({"a": [1], "b": [1]}), pd.DataFrame({"f": 1}, ["a", "b"])
    )
    table = fit(model, data).pairs()
    assert np.isfinite(table.select_dtypes("number")).all(axis=None)
    assert 0 < table["both"].item() <= 92


@unfinished
@settings(max_examples=6)
@given(st.sampled_from([1, 7, 10**9]), st.lists(st.sampled_from([0, 1e-7, 0.3, 0.5, 0.99, 1]), min_size=2, max_size=4))
def test_every_pair_meets_its_bounds(population, shares):
    totals = pd.Series(shares).mul(population).round()
    for model in (CopulaCooccurrence(), DirichletCooccurrence()):
        table = fit(model, Aggregates(totals, population), **QUICK).pairs()
        assert (
            np.diff(table[["bound_low", "both_low", "both", "both_high", "bound_high"]].to_numpy(), axis=1) >= 0
        ).all()
        assert (
            table["bound_high"] == np.minimum(totals[table["item_a"]].to_numpy(), totals[table["item_b"]].to_numpy())
        ).all()


@unfinished
@settings(max_examples=6)
@given(st.integers(0, 99), st.integers(1, 40), st.floats(0, 1))
def test_every_crosstab_meets_its_margins(seed, people, sampled):
    everyone = census(people, seed)
    table = fit(Crosstab(), Margins.from_population(everyone, int(sampled * people)), **QUICK).table("x", "y", "z")
    assert (np.diff(table[["count_low", "count", "count_high"]].to_numpy(), axis=1) >= 0).all()
    for name in everyone:
        assert table.groupby(name)["count"].sum().to_dict() == pytest.approx(everyone[name].value_counts().to_dict())


@unfinished
@settings(max_examples=2)
@given(st.integers(1, 99))
@pytest.mark.long
def test_reordering_and_saving_change_no_table(tmp_path, seed):
    def shuffled(table):
        table = table.sample(frac=1, random_state=seed)
        return table if table.ndim == 1 else table.sample(frac=1, axis=1, random_state=seed)

    frame, pairs, everyone = blocks((15, 10), seed=seed)[0].to_frame(), aggregates(12, seed=seed), census(200, seed)
    counts = Margins.from_population(everyone, 0).counts.reset_index()
    cases = [
        (
            CorrectedIRM(max_clusters=4),
            lambda order: Relation.from_frame(order(frame), ["a", "b"], ["y0"]),
            lambda result: result.predict(frame),
        ),
        (Crosstab(), lambda order: Margins(order(counts), order(everyone[:20])), lambda result: result.tables()),
    ] + [
        (
            model,
            lambda order: Aggregates(order(pairs.totals), 2000, order(pairs.records), order(pairs.features)),
            lambda result: result.pairs(),
        )
        for model in (CopulaCooccurrence(), DirichletCooccurrence())
    ]
    for model, make, answer in cases:
        first, second = (fit(model, make(order), restarts=1, max_steps=6) for order in (lambda table: table, shuffled))
        first.save(tmp_path / "fit.nc", include_data=True)
        for other in (second, load(tmp_path / "fit.nc")):
            pd.testing.assert_frame_equal(answer(other), answer(first), check_exact=True)


@pytest.mark.parametrize(
    ("model", "data", "after"),
    [
        (ContinuousIRM(), blocks()[0], 1),
        (ContinuousIRM(likelihood=StudentT(), max_clusters=5), blocks()[0], 7),
        (CopulaCooccurrence(), aggregates(), 2),
        (DirichletCooccurrence(), aggregates(validation=10), 2),
    ],
)
def test_ctrl_c_returns_the_fit_so_far_which_can_be_continued(model, data, after, monkeypatch):
    calls = itertools.count(1)

    def advance(*_):
        if next(calls) == after:
            raise KeyboardInterrupt

    monkeypatch.setattr(Progress, "step", advance)
    with pytest.warns(ConvergenceWarning, match="interrupted"):
        partial = fit(model, data)
    assert not partial.converged
    assert np.isfinite(partial.pairs()["both"] if hasattr(partial, "pairs") else partial.blocks()["y0_mean"]).all()
    continued = fit(model, data, init=partial)
    assert continued.converged
    assert continued.history[0] > partial.history[-1] - 0.02 * abs(partial.history[-1])
    assert not isinstance(data, Relation) or recovery(continued, blocks()[1]) == 1


@pytest.mark.long
def test_work_past_the_limits_is_refused_with_the_way_out(monkeypatch):
    many = Aggregates(pd.Series(np.arange(1, 30_001)), 10**6)
    tensor = Relation.from_frame(pd.DataFrame({name: [0] for name in "abcdef"}), list("abcdef"))
    small = fit(IRM(), blocks((6, 5))[0], restarts=1)
    wide = Margins(
        pd.DataFrame(
            [(name, level, 1) for name in "abcde" for level in range(30)], columns=["variable", "level", "count"]
        )
    )
    crosstab, copula = fit(Crosstab(), wide, draws=2), fit(CopulaCooccurrence(), many, draws=2)
    for call, way_out in (
        (lambda: fit(DirichletCooccurrence(), many), "CopulaCooccurrence"),
        (copula.pairs, "top="),
        (lambda: fit(CopulaCooccurrence(classes=10_000, factors=1), many, draws=2), "Lower classes"),
        (lambda: crosstab.table(*"abcde"), "fewer variables"),
        (lambda: fit(IRM(), tensor), "max_clusters"),
        (lambda: small.to_arviz(draws=10**8), "Lower draws"),
    ):
        with pytest.raises(InputError, match=f"GB of memory.*{way_out}"):
            call()
    monkeypatch.setenv("COBAYES_MEMORY_GB", "1e-6")
    with pytest.raises(InputError, match="COBAYES_MEMORY_GB"):
        small.to_arviz()
