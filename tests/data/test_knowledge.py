"""Uncertain totals, segments, known overlaps and outside records, in containers and in files."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

from cobayes.data import Aggregates, InputError, InputWarning, Margins, read_aggregates
from cobayes.data.core.counts.together import conflict

SIZES = pd.Series({"young": 60, "old": 40})
BY_AGE = pd.DataFrame({"age": ["young", "young", "old", "old"], "item": list("abab"), "count": [30, 6, 4, 20]})


def known(*rows):
    return pd.DataFrame(rows, columns=["item_a", "item_b", "both"])


def limits(data):
    return np.array(data.published[1:])[:, 0, 0].tolist()


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"count": "<5"}, [2, 0, 4, 0]),
        ({"count": "\u2264 5"}, [2.5, 0, 5, 0]),
        ({"count": ">900"}, [950.5, 901, 1000, 0]),
        ({"count": "900+"}, [950, 900, 1000, 0]),
        ({"count": "10 to 20"}, [15, 10, 20, 0]),
        ({"count": None, "low": 10, "high": 30}, [20, 10, 30, 0]),
        ({"count": 12, "low": 10, "high": 30}, [12, 10, 30, 0]),
        ({"count": 100, "se": 0.5}, [100, 0, 1000, 0.5]),
        ({"count": 100, "se": 0}, [100, 100, 100, 0]),
    ],
)
def test_forms_of_doubt(columns, expected):
    totals = pd.DataFrame([{"item": "a"} | columns, {"item": "b", "count": 50}])
    assert limits(Aggregates(totals, 1000)) == expected


def test_doubts_in_shares():
    assert limits(Aggregates({"a": "<1%", "b": "5%"}, 1000)) == [4.5, 0, 9, 0]
    assert limits(Aggregates({"a": "1-2%", "b": "5%"}, 1000)) == [15, 10, 20, 0]
    totals = pd.DataFrame({"count": [30, 5], "se": [1.5, 0]}, list("ab"))
    assert limits(Aggregates(totals, 1000, unit="percent")) == [300, 0, 1000, 15]


def test_records_and_overlaps_narrow_a_total():
    records = pd.DataFrame({"a": [1, 1, 0], "b": [0, 1, 0]})
    assert limits(Aggregates({"a": "<5", "b": 50}, 100, records))[1:3] == [2, 4]
    assert limits(Aggregates({"a": "<5", "b": 50}, 100, records, outside=True))[1:3] == [0, 4]
    assert limits(Aggregates({"a": "<60", "b": 50}, 100, known=known(("a", "b", 3))))[1:3] == [3, 53]


@pytest.mark.parametrize(
    "totals",
    [
        BY_AGE[::-1],
        BY_AGE.rename(columns={"age": "segment"}),
        BY_AGE.set_index(["age", "item"])["count"],
        BY_AGE.pivot(index="age", columns="item", values="count"),
        BY_AGE.pivot(index="item", columns="age", values="count").reset_index(),
    ],
)
def test_forms_of_segments(totals):
    data = Aggregates(totals, SIZES, segment="age")
    assert data.segments.to_dict() == {"old": 40, "young": 60}
    assert data.published.total.tolist() == [[4, 20], [30, 6]]
    assert (data.population, data.totals.to_dict()) == (100, {"a": 34, "b": 26})


def test_a_segment_for_everyone_is_set_aside():
    totals = pd.concat([BY_AGE, BY_AGE.groupby("item", as_index=False)["count"].sum().assign(age="Total")])
    with pytest.warns(InputWarning, match="Total"):
        assert Aggregates(totals, pd.concat([SIZES, pd.Series({"Total": 100})]), segment="age").population == 100


def test_records_keep_their_segments_and_only_those_with_one_are_members():
    records = pd.DataFrame({"a": [1] * 6 + [0, 0, 1], "b": 0, "age": ["young"] * 6 + ["old", None, None]})
    data = Aggregates(BY_AGE, SIZES, records[::-1], segment="age")
    assert pd.Series(data.record_segments, data.records.index).sort_index().tolist() == [1] * 6 + [0, -1, -1]
    assert data.member_segments.tolist() == [0] + [1] * 6


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"totals": {"a": "9-3", "b": 4}}, "'a'.*at least 9 and at most 3"),
        ({"totals": pd.DataFrame({"count": [9, 5], "low": [1, 6], "high": 9}, list("ab"))}, "'b'.*not between"),
        ({"totals": pd.DataFrame({"count": [9, 5], "se": [1, -1]}, list("ab"))}, "'b'.*negative"),
        ({"totals": pd.DataFrame({"count": ["9%", "5%"], "se": 1}, list("ab"))}, "one unit"),
        ({"totals": {"a": "<2", "b": 4}, "records": pd.DataFrame({"a": [1, 1], "b": 0})}, "'a'.*outside=True"),
        ({"known": known(("a", "b", 31))}, r"'a' and 'b' \(31\).*between 0 and 30"),
        ({"known": known(("a", "b", 3), ("b", "a", 4))}, "two counts"),
        ({"known": known(("a", "a", 3))}, "one item"),
        ({"known": known(("a", "e", 3))}, "Unknown item in known: 'e'"),
        ({"known": known(("a", "b", 3)).assign(segment="old")}, "totals have none"),
        ({"known": known(("a", "b", 0)), "records": pd.DataFrame([[1] * 4], columns=list("abcd"))}, "1 of them have"),
        ({"known": known(("a", "b", 30), ("b", "c", 30), ("a", "c", 0), ("c", "d", 1))}, r"'b' and 'c' \(30\)\. Check"),
        ({"known": known(*((a, b, 0) for a, b in itertools.combinations("abcd", 2)))}, "cannot all hold"),
        ({"totals": BY_AGE, "segment": "age"}, "each segment's size"),
        ({"totals": BY_AGE[:3], "population": SIZES}, "no row for 'b' in segment 'old'"),
        ({"totals": BY_AGE, "population": SIZES[:1], "segment": "age"}, "'old'"),
        ({"totals": BY_AGE, "population": SIZES // 4}, "'b' in segment 'old'.*above"),
        ({"totals": BY_AGE, "population": SIZES, "known": known(("a", "b", 11))}, "between 0 and 10"),
        ({"totals": {"a": "1.2-1.4", "b": 4}}, "no whole number"),
        ({"totals": {"a": "50%", "b": "30%"}, "known": known(("a", "b", 10))}, "bare numbers"),
        ({"known": known(("a", "b", 3)).assign(item_c="c")}, "'item_c' of items"),
        (
            {"totals": pd.DataFrame({"x": [1, 2], "y": [3, 4], "z": [4, 6]}), "population": {"x": 9, "y": 9, "z": 18}},
            "'z' is the sum",
        ),
        ({"outside": "yes"}, "True or False"),
    ],
)
def test_bad_knowledge_is_named(changes, message):
    with pytest.raises(InputError, match=message):
        Aggregates(**({"totals": dict.fromkeys("abcd", 30), "population": 100} | changes))


@given(st.integers(0, 10**6))
def test_conflicts_agree_with_a_program_over_all_patterns(seed):
    rng, (a, b) = np.random.default_rng(seed), np.triu_indices(6, 1)
    kept = rng.random(len(a)) < 0.6
    a, b, totals = a[kept], b[kept], rng.integers(35, 50, 6).astype(float)
    both = rng.integers(2, 30, len(a)).astype(float)
    patterns = np.array(list(itertools.product([0, 1], repeat=6)))

    def is_possible(rows):
        sums = np.c_[np.ones(64), patterns, patterns[:, a[rows]] * patterns[:, b[rows]]].T
        return optimize.linprog(np.zeros(64), A_eq=sums, b_eq=np.r_[100, totals, both[rows]]).success

    named = conflict(a, b, both, totals, totals, 100)
    assert (not len(named)) == is_possible(slice(None))
    assert not len(named) or not is_possible(named)


def test_outside_records_need_not_agree():
    assert not len(Aggregates({"a": 0, "b": 1}, 2, pd.DataFrame({"a": [1] * 5, "b": 1}), outside=True).members)
    counts = pd.DataFrame({"variable": list("xxyy"), "level": list("abab"), "count": [3, 0, 2, 1]})
    with pytest.warns(InputWarning, match="2 record"):
        data = Margins(counts, pd.DataFrame({"x": list("aaaabb"), "y": "b"}), outside=True)
    assert data.records.count().tolist() == [4, 6]


@pytest.fixture
def write(tmp_path):
    def write(**files):
        for name, text in files.items():
            (tmp_path / name).write_text(text)
        return {name: tmp_path / name for name in files}

    return write


@pytest.mark.parametrize(
    ("totals", "expected"),
    [
        ("a,<5\nb,50\n", [2, 0, 4, 0]),
        ("item;count\na;1.000-1.200\nb;50\n", [1100, 1000, 1200, 0]),
        ("product;buyers;SE\na;1.000;2,5\nb;50;\n", [1000, 0, 5000, 2.5]),
        ("item,low,high\na,10,30\nb,50,50\n", [20, 10, 30, 0]),
        ("item,count,low,high\na,,10,30\nb,50,,\n", [20, 10, 30, 0]),
    ],
)
def test_files_of_uncertain_totals(write, totals, expected):
    assert limits(read_aggregates(**write(totals=totals), population=5000)) == expected


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"totals": "item,old,young\na,4,30\nb,20,6\n"},
        {"records": "id,item,Age\n1,a,young\n1,b,young\n2,b,old\n"},
        {"totals": "age,a,b\nyoung,30,6\nold,4,20\n"},
        {"totals": "age,a,b,population\nyoung,30,6,60\nold,4,20,40\n", "population": None},
        {"population": "age,size,remarks\nyoung,60,census\nold,40,\n"},
        {"totals": BY_AGE.to_csv(index=False) + "Total,,60\n"},
        {"known": "b,a,5\n"},
        {"known": ",Item A,Item B,count,age\n0,a,b,5,\n"},
        {"totals": BY_AGE.assign(population=[60, 60, 40, 40]).to_csv(index=False), "population": None},
    ],
)
def test_files_of_segments_and_overlaps(write, changes):
    files = {
        "totals": BY_AGE.to_csv(index=False),
        "population": "age,size\nyoung,60\nold,40\n",
        "records": "age,a,b\nyoung,1,1\nold,0,1\n",
        "known": "item_a,item_b,both\na,b,5\n",
    } | changes
    data = read_aggregates(**({"population": None} | write(**{k: v for k, v in files.items() if v})), segment="age")
    assert data.published.total.tolist() == [[4, 20], [30, 6]]
    assert np.c_[data.records, data.record_segments].tolist() == [[0, 1, 0], [1, 1, 1]]
    assert data.known.to_numpy().tolist() == [["a", "b", 5, None]]


@pytest.mark.parametrize("text", ["item_a,item_b,lift\na,b,2\n", ",a,b\na,50,10\nb,10,30\n"])
def test_only_a_count_of_both_is_an_overlap(write, text):
    with pytest.raises(InputError, match="a row for each pair"):
        read_aggregates(population=100, **write(totals="a,50\nb,30\n", known=text))
