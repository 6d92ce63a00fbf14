"""Margins of many areas, long and wide, as frames and as files."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cobayes.data import InputError, InputWarning, Margins, read_margins

ROWS = [(0, "x", "a", 6), (0, "x", "b", 4), (0, "y", "p", 7), (0, "y", "q", 3), (1, "x", "a", 5), (1, "y", "q", 5)]
COUNTS = pd.DataFrame(ROWS, columns=["area", "variable", "level", "count"])
WIDE = pd.DataFrame(
    [("Ash", 1, 60, 40, 50, 20), ("Ash", 2, 20, 80, 10, 30), ("Elm", 1, 5, 5, 7, 3)],
    columns=["county", "ward", "old", "young", "a", "b"],
)
BY, VARIABLES = ["county", "ward"], {"age": ["old", "young"], "vote": ["a", "b"]}
EXPECTED = [[60, 40, 50, 20, 30], [20, 80, 10, 30, 60], [5, 5, 7, 3, 0]]


def wide(frame=WIDE, **options):
    return Margins.from_wide(frame, **({"by": BY, "variables": VARIABLES, "rest": "none"} | options))


def test_totals_shares_and_files_give_the_same_areas(tmp_path):
    plain = Margins(COUNTS, by="area").area_counts
    assert plain.tolist() == [[6, 4, 7, 3], [5, 0, 0, 5]]
    total = COUNTS.groupby(["variable", "level"], as_index=False)["count"].sum().assign(area="Total")
    with pytest.warns(InputWarning, match="'Total' is a total"):
        np.testing.assert_array_equal(Margins(pd.concat([total, COUNTS]), by="area").area_counts, plain)
    with pytest.warns(InputWarning, match="'Statewide' is a total"):
        assert Margins(pd.concat([COUNTS, total.assign(area="Statewide")]), by="area").population == 15
    with pytest.warns(InputWarning, match="'North Total' is a total"):
        assert (
            Margins(pd.concat([COUNTS[:4], COUNTS[:4].assign(area="North Total"), COUNTS[4:]]), by="area").population
            == 15
        )
    shares = COUNTS.assign(count=["60%", "40%", "70%", "30%", "100%", "100%"])
    np.testing.assert_array_equal(Margins(shares, by="area", population={0: 10, 1: 5}).area_counts, plain)
    with pytest.warns(InputWarning, match="1 area"):
        assert (
            Margins(COUNTS.assign(count=[6, 4, 7, 3, 4, 6]), by="area", rescale=True).area_counts.tolist()
            == plain.tolist()
        )
    COUNTS[::-1].to_csv(tmp_path / "margins.csv", sep=";")
    (tmp_path / "survey.csv").write_text("Area,x,y\n1,a,q\n,b,p\n")
    (tmp_path / "features.csv").write_text("size,area\n3,1\n0,0\n")
    data = read_margins(
        tmp_path / "margins.csv", tmp_path / "survey.csv", features=tmp_path / "features.csv", by="area"
    )
    assert (data.area_counts.tolist(), data.record_segments.tolist()) == (plain.tolist(), [1, -1])
    assert data.area_features["size"].tolist() == [0, 3]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"counts": COUNTS.assign(count=[6, 4, 7, 3, 4, 6])}, "area '1': 'x' sums to 4, 'y' sums to 6"),
        ({"counts": COUNTS[:5], "rescale": True}, "area '1'.*drop it"),
        ({"counts": pd.concat([COUNTS, COUNTS[:1]])}, "'a' of 'x' in area '0' is listed twice"),
        ({"counts": COUNTS.assign(count="50%")}, "Series by area"),
        ({"impossible": [{"x": "a", "y": "q"}]}, "impossible"),
        (
            {"counts": COUNTS.assign(level=list("abpqbp")), "impossible": [{"x": "a", "y": "q"}, {"x": "b", "y": "p"}]},
            "In area '1'",
        ),
        ({"records": pd.DataFrame({"area": [7], "x": "a", "y": "p"})}, "Unknown area in records: '7'"),
        ({"by": None}, "several areas"),
        ({"by": ["county", "area"]}, "no column 'county'"),
        ({"counts": COUNTS[:4], "by": None, "rest": "none"}, "by area"),
        ({"population": 99}, "hold 15 people"),
        ({"impossible": [{"area": 0, "x": "b", "y": "q"}]}, "every area"),
        ({"counts": pd.concat([COUNTS, COUNTS[:4].assign(area="North Total")])}, "'North Total' could be a total"),
        ({"by": "aera"}, "did you mean 'area'"),
    ],
)
def test_bad_areas_are_named(changes, message):
    with pytest.raises(InputError, match=message):
        Margins(**({"counts": COUNTS, "by": "area"} | changes))


def test_a_wide_table_gets_a_level_for_those_who_did_not_vote():
    data = wide(WIDE[::-1])
    assert data.area_counts.tolist() == EXPECTED
    assert (data.levels["age"].tolist(), data.levels["vote"].tolist()) == (["old", "young"], ["a", "b", "none"])
    assert data.areas.tolist() == ["Ash / 1", "Ash / 2", "Elm / 1"]
    pd.testing.assert_frame_equal(data.area_keys, WIDE[BY])
    assert wide(WIDE.set_index(BY)).area_counts.tolist() == EXPECTED
    assert wide(variables=VARIABLES | {"vote": {"a": "Adams", "b": "Bell"}}).levels["vote"][0] == "Adams"


def test_sizes_features_and_records_follow_both_columns():
    records = pd.DataFrame({"ward": [1, 2, None], "county": ["Elm", "Ash", "Ash"], "age": "old", "vote": "a"})
    data = wide(
        WIDE.assign(adults=[100, 110, 10], rent=[3, 1, 2])[::-1],
        population="adults",
        features=["rent"],
        records=records,
    )
    assert data.area_counts[1].tolist() == [10, 20, 80, 10, 30, 70]
    assert data.area_features["rent"].tolist() == [3, 1, 2]
    assert sorted(data.record_segments) == [-1, 1, 2]


def test_more_votes_than_adults_is_named():
    with pytest.warns(InputWarning, match="'age' also counts fewer.*'Elm / 1'"):
        assert wide(WIDE.assign(b=[20, 30, 5])).area_counts[2].tolist() == [2, 5, 5, 7, 5, 0]


@pytest.mark.parametrize("labels", [("Total", None), ("Ash", "Total")])
def test_totals_among_wide_rows_are_set_aside(labels):
    total = WIDE[: 2 if labels[0] == "Ash" else 3].sum(numeric_only=True).to_dict() | dict(zip(BY, labels, strict=True))
    with pytest.warns(InputWarning, match="total"):
        data = wide(pd.concat([WIDE[:2].astype({"ward": object}), pd.DataFrame([total]), WIDE[2:]], ignore_index=True))
    assert data.area_counts.tolist() == EXPECTED


def with_rows(*rows):
    return pd.DataFrame(rows, columns=WIDE.columns)


@pytest.mark.parametrize("name", ["Subtotal", "Countywide", 9999])
@pytest.mark.parametrize("step", [1, -1], ids=["below", "above"])
def test_subtotals_under_any_name_and_their_total_are_set_aside(name, step):
    ash, one, elm = ("Ash", name, 80, 120, 60, 50), ("Elm", name, 5, 5, 7, 3), tuple(WIDE.iloc[2])
    frame = with_rows(*WIDE[:2].to_numpy(), ash, elm, one, ("All", name, 85, 125, 67, 53))
    with pytest.warns(InputWarning, match="like 2 more"):
        assert wide(frame[::step]).area_counts.tolist() == EXPECTED


def test_small_areas_that_add_up_by_chance_are_kept():
    counts = np.random.default_rng(0).poisson(1.0, (3000, 2))
    frame = pd.DataFrame(np.c_[counts, counts[:, ::-1]], columns=WIDE.columns[2:]).assign(
        county="Ash", ward=range(3000)
    )
    assert len(wide(frame).areas) == 3000


@pytest.mark.parametrize("row", [("State", "wide", 85, 125, 68, 53), ("Ash", None, 80, 120, 60, 50)])
def test_a_row_that_may_be_a_total_is_refused_until_declared(row):
    frame = with_rows(*WIDE.to_numpy(), row)
    with pytest.raises(InputError, match="could be a total"):
        wide(frame)
    with pytest.warns(InputWarning, match="set aside"):
        assert wide(frame, total_rows=True).area_counts.tolist() == EXPECTED


def test_a_column_of_totals_is_no_level_and_columns_can_be_pooled():
    frame = WIDE.assign(vap=[100, 100, 10], total_votes=[72, 41, 10], c=[5, 0, 1], d=[15, 30, 2])
    with pytest.warns(InputWarning, match="'vap' of 'age' is a total"):
        assert wide(frame, variables=VARIABLES | {"age": ["old", "young", "vap"]}).area_counts.tolist() == EXPECTED
    with pytest.raises(InputError, match="'total_votes' of 'vote' could be a total"):
        wide(frame, variables=VARIABLES | {"vote": ["a", "b", "total_votes"]})
    pooled = wide(frame, variables=VARIABLES | {"vote": {"a": "a", "c": "b", "d": "b"}})
    assert pooled.area_counts.tolist() == EXPECTED


def test_percentages_are_no_counts_and_may_be_rounded():
    frame = with_rows(("Ash", 1, 66.6, 33.3, 50, 20), ("Ash", 2, 66.7, 33.4, 10, 30)).assign(adults=[3000, 600])
    with pytest.raises(InputError, match="adds up to 100"):
        wide(frame, population="adults")
    found = wide(frame, population="adults", unit="percent").area_counts
    assert found.tolist() == [[2000, 1000, 1500, 600, 900], [400, 200, 60, 180, 360]]


@given(st.integers(0, 10**6), st.booleans())
def test_suppressed_counts_have_ranges_that_hold_the_truth(seed, has_rest):
    rng = np.random.default_rng(seed)
    tables = rng.poisson(rng.exponential(3, (6, 3, 3))) + 9 * (np.arange(9).reshape(3, 3) == 8) * has_rest + np.eye(3)
    truth = np.c_[tables.sum(axis=2), tables.sum(axis=1)].astype(int)
    frame = pd.DataFrame(truth, columns=list("abcpqr")).astype(object)
    frame = frame.mask(truth < 7, "<7").assign(area=range(6))
    variables = {"x": list("abc"), "y": list("pq" if has_rest else "pqr")}
    data = Margins.from_wide(frame, "area", variables, rest="r" if has_rest else None, total_rows=False)
    if data.shape == (3, 3):
        low, high = (data.area_counts, data.area_counts) if data.area_ranges is None else data.area_ranges
        assert ((low <= truth) & (truth <= high)).all()
        assert ((low <= data.area_counts) & (data.area_counts <= high) & (data.area_counts % 1 == 0)).all()
    assert (data.area_counts[:, :3].sum(axis=1) == data.area_counts[:, 3:].sum(axis=1)).all()


def test_the_other_variable_gives_a_lone_suppressed_count_away():
    data = Margins(COUNTS.assign(count=[6, "<5", 7, 3, 5, 5]), by="area")
    assert data.area_counts[0].tolist() == data.area_ranges[0, 0].tolist() == data.area_ranges[1, 0].tolist()
    assert data.area_counts[0].tolist() == [6, 4, 7, 3]


def test_wide_files_give_the_same(tmp_path):
    lines = ["Results by ward", "", "County;Ward;Old;Young;A;B;Notes", "Ash;1;60;40;50;20;", "Ash;2;20;80;10;30;late"]
    (tmp_path / "wide.csv").write_text("\n".join([*lines, "Elm;1;5;5;7;<4;", "Total;;85;125;67;53;"]))
    (tmp_path / "features.csv").write_text("ward,county,rent\n1,Elm,2\n2,Ash,1\n1,Ash,3\n")
    (tmp_path / "survey.csv").write_text("county,ward,age,vote\nAsh,2,old,none\n")
    options = {"by": BY, "variables": VARIABLES, "rest": "none", "features": tmp_path / "features.csv"}
    with pytest.warns(InputWarning):
        data = read_margins(tmp_path / "wide.csv", tmp_path / "survey.csv", **options)
    assert data.area_counts[:2].tolist() == EXPECTED[:2]
    assert data.area_ranges[:, 2].tolist() == [[5, 5, 7, 0, 0], [5, 5, 7, 3, 3]]
    assert (data.area_features["rent"].tolist(), data.record_segments.tolist()) == ([3, 1, 2], [1])
    with pytest.raises(InputError, match="--variable"):
        read_margins(tmp_path / "wide.csv", by=BY)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"by": "ward"}, "'1' names more than one row"),
        ({"rest": None}, "'Ash / 1'.*rest="),
        ({"rest": "b"}, "no level has yet"),
        ({"variables": {"age": ["old", "yuong"], "vote": ["a", "b"]}}, "did you mean 'young'"),
        ({"variables": {"age": ["old", "a"], "vote": ["a", "b"]}}, "listed twice"),
        ({"variables": ["old", "young"]}, "at least two"),
        ({"frame": WIDE.assign(a=[50, None, 7])}, "'a' of 'vote' in county / ward 'Ash / 2'.*blank"),
        ({"frame": WIDE.assign(a=[50, "10+", 7])}, "upper end"),
        ({"frame": WIDE.assign(county=["Ash", None, "Elm"])}, "blank label"),
    ],
)
def test_bad_wide_tables_are_named(changes, message):
    with pytest.raises(InputError, match=message):
        wide(**changes)
