"""Inputs that users really bring, given in Python."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import sparse

from cobayes.data import Aggregates, InputError, InputWarning, Relation

TOTALS = pd.Series({"tea": 60, "jam": 30, "rye": 5})
RECORDS = pd.DataFrame({"tea": [1, 0, 1], "jam": [1, 0, None], "rye": [0, 0, 1]})
FRAME = pd.DataFrame({"u": ["a", "a", "b"], "m": ["x", "y", "x"], "r": [1.0, 0.0, 5.0]})


def test_shares_need_a_unit_and_percentages_do_not():
    assert Aggregates({"a": "30%", "b": "5 %"}, 100).totals.tolist() == [30, 5]
    assert Aggregates({"a": 0.3, "b": 0.07}, 100, unit="share").totals.tolist() == [30, 7]
    assert Aggregates({"a": "30%", "b": 7}, 200, unit="count").totals.tolist() == [60, 7]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"totals": {"a": 0.3, "b": 40}}, "'a'.*unit="),
        ({"totals": {"a": "30%", "b": 40}}, "'b'.*unit="),
        ({"totals": {"a": 101, "b": 4}}, "'a'.*above the population"),
        ({"totals": {"a": 1, "b": -4}}, "'b'.*negative"),
        ({"totals": {"a": "*", "b": 40}}, "'a'.*suppressed"),
        ({"totals": {"a": np.nan, "b": 40}}, "'a'.*blank"),
        ({"totals": {"a": np.inf, "b": 40}}, "'a'.*infinite"),
        ({"totals": pd.Series([1, 2], ["a", "a"])}, "'a'.*twice"),
        ({"totals": {"a": 1}}, "at least two"),
        ({"population": 99.5}, "population"),
        ({"records": pd.DataFrame({"tea": 1, "jam": 0, "rye": [1] * 6})}, "6 people in records have item 'rye'"),
        ({"records": RECORDS.rename(columns={"tea": "Tea"})}, "did you mean 'tea'"),
        ({"records": RECORDS.assign(tea=[1, 2, 0])}, "row '1', item 'tea'"),
        ({"records": RECORDS, "weights": [1, 2]}, "3 records"),
        ({"records": RECORDS, "weights": [1, -2, 1]}, "negative"),
        ({"features": pd.DataFrame({"f": 1}, ["tea", "jam", "ryes"])}, "did you mean 'ryes'"),
        ({"features": pd.DataFrame({"f": [1, np.inf, 2]}, ["tea", "jam", "rye"])}, "'jam'.*infinite"),
    ],
)
def test_bad_aggregates_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        Aggregates(**{"totals": TOTALS, "population": 100} | arguments)


def test_records_align_by_label_keep_blanks_and_are_not_modified():
    given = RECORDS.copy()
    words = pd.DataFrame({"rye": ["no", "No", "YES"], "jam": [True, False, None], "tea": ["1", "0", "1"]})
    pd.testing.assert_frame_equal(Aggregates(TOTALS, 100, given).records, Aggregates(TOTALS[::-1], 100, words).records)
    assert np.isnan(Aggregates(TOTALS, 100, given).records.loc[2, "jam"])
    pd.testing.assert_frame_equal(given, RECORDS)
    with pytest.warns(InputWarning, match="no column for 'rye'"):
        assert Aggregates(TOTALS, 100, RECORDS[["tea", "jam"]]).records["rye"].isna().all()


def test_weights_count_at_the_effective_sample_size():
    data = Aggregates(TOTALS, 100, RECORDS[:2], weights=pd.Series({1: 9, 0: 1}))
    assert dict(zip(data.records.index, data.record_weights, strict=True)) == pytest.approx({0: 10 / 82, 1: 90 / 82})
    assert not len(data.members)


def test_features_may_be_categorical_blank_or_constant():
    features = pd.DataFrame(
        {"price": [1.0, 3.0, None], "kind": ["drink", None, "bread"], "same": 7}, ["tea", "jam", "rye"]
    )
    assert Aggregates(TOTALS, 100, features=features).feature_matrix.tolist() == [[0.5, 0.5, 1], [1, 0, 0.5], [0, 1, 0]]


def test_every_source_gives_the_same_relation():
    wide, labels = FRAME.pivot(index="u", columns="m", values="r"), {"u": ["a", "b"], "m": ["x", "y"]}
    stored = sparse.csr_array(([1.0, 0.0, 5.0], ([0, 0, 1], [0, 1, 0])))
    for relation in (
        Relation.from_frame(FRAME[::-1], ["u", "m"], "r"),
        Relation.from_wide(wide, value="r"),
        Relation.from_array(wide.to_numpy(), ["u", "m"], "r", labels=labels),
        Relation.from_array(stored, ["u", "m"], "r", labels=labels),
        Relation.from_array(xr.DataArray(wide, name="r")),
        Relation.from_array(xr.DataArray(wide, name="r").T, ["u", "m"]),
    ):
        pd.testing.assert_frame_equal(relation.to_frame(), FRAME)


def test_a_binary_table_has_three_states():
    relation = Relation.from_wide(pd.DataFrame([[1, 0], [None, 1]]), value=None)
    assert (relation.codes.T.tolist(), relation.unknown.T.tolist(), relation.known_cells) == (
        [[0, 0], [1, 1]],
        [[1, 0]],
        3,
    )


@pytest.mark.parametrize(("rule", "expected"), [("mean", 3), ("last", 5), ("sum", 6)])
def test_a_repeated_cell_needs_a_rule(rule, expected):
    frame = pd.DataFrame({"u": "a", "m": "x", "r": [1, 5]})
    with pytest.raises(InputError, match=r"\(a, x\).*mean, last or sum"):
        Relation.from_frame(frame, ["u", "m"], ["r"])
    assert Relation.from_frame(frame, ["u", "m"], ["r"], duplicates=rule).values.item() == expected


def test_a_blank_value_is_present_and_noted():
    relation = Relation.from_frame(FRAME.assign(r=[1, None, 2]), ["u", "m"], ["r"])
    assert relation.entries == 3
    assert "1 cell(s) with a blank value" in repr(relation)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"frame": FRAME.assign(r=[1, np.inf, 2])}, "Row 1.*infinite"),
        ({"frame": FRAME.assign(r=[1, "good", 2])}, "'good' is not a number"),
        ({"frame": FRAME.assign(u=["a", None, "b"])}, "Row 1 has no 'u'"),
        ({"frame": FRAME.assign(u=[1, "1", 2])}, "two ways"),
        ({"frame": FRAME[:0]}, "no rows"),
        ({"axes": ["u", "M"]}, "did you mean 'm'"),
        ({"axes": ["u"]}, "at least two"),
        ({"unknown": FRAME[:1]}, r"\(a, x\) is both present and unknown"),
        ({"shared": ["u", "z"]}, "shared"),
    ],
)
def test_bad_relations_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        Relation.from_frame(**{"frame": FRAME, "axes": ["u", "m"], "values": ["r"]} | arguments)
