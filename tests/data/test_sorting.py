"""Numbering and sorting in parts, against pandas and NumPy on the whole."""

from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cobayes.data import Relation
from cobayes.data.core.cells import sorting


@given(st.integers(1, 400), st.sampled_from([1, 5, 10**6, 2**63 - 2]), st.integers(0, 2), st.integers(0, 99))
def test_cells_are_sorted_stably(size, span, components, seed):
    rng = np.random.default_rng(seed)
    keys, values = rng.integers(span, size=size), rng.random((size, components))
    order = keys.argsort(kind="stable")
    with mock.patch.object(sorting, "_PART", 16):
        found = sorting.sort_cells(keys.copy(), values.copy())
    assert np.array_equal(found[0], keys[order]) and np.array_equal(found[1], values[order])


@pytest.mark.parametrize(
    "column",
    [
        pd.Series(np.tile(np.array([127, -128, 5], np.int8), 100)),
        pd.Series([2**63 - 1, -(2**63), 0]),
        pd.Series([2**63 - 1, 2**63 - 2, 2**63 - 1]),
        pd.Series(pd.Categorical(list("cacc"), list("cba"))),
        pd.Series(pd.Categorical(["a", None, "a", "b"])),
        pd.Series([3, 1, None, 1], dtype="Int64"),
    ],
)
def test_codes_lead_back_to_the_labels(column):
    codes, labels = sorting.factorised(column)
    assert list(codes < 0) == list(column.isna()) and len(labels) == column.nunique()
    assert [labels[at] for at in codes if at >= 0] == column.dropna().tolist()


@pytest.mark.parametrize("duplicates", ["last", "mean"])
def test_a_relation_and_its_scales_do_not_depend_on_the_parts(duplicates, monkeypatch):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(10, 40, (900, 2)), columns=["a", "b"]).assign(y=rng.lognormal(size=900))
    frame["z"] = np.where(rng.random(900) < 0.02, np.nan, frame["a"] + rng.normal(size=900))
    whole = Relation.from_frame(frame, ["a", "b"], ["y", "z"], duplicates=duplicates)
    covariance, moments = whole.label_covariance["a"], whole.log_moments
    monkeypatch.setattr(sorting, "_PART", 32)
    parts, cells = Relation.from_frame(frame, ["a", "b"], ["y", "z"], duplicates=duplicates), frame.groupby(["a", "b"])
    expected = cells.mean().reset_index() if duplicates == "mean" else cells.tail(1).sort_values(["a", "b"])
    assert parts.to_frame().to_numpy() == pytest.approx(expected.to_numpy(), nan_ok=True)
    assert parts.spread == pytest.approx(expected[["y", "z"]].std(ddof=0).to_numpy())
    assert parts.label_covariance["a"] == pytest.approx(covariance)
    assert np.array(parts.log_moments) == pytest.approx(np.array(moments))
