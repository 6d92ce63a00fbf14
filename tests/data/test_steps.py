"""Steps are put in their order in time, or refused. Timestamps are binned."""

import logging

import numpy as np
import pandas as pd
import pytest

from cobayes.data import InputError, Relation, Relations, read_relation
from cobayes.data.core.cells.steps import steps_ahead

IN_ORDER = """
Nov 23, Dec 23, Jan 24
Jan-23, Feb-23, Mar-23, Apr-23, May-23, Jun-23, Jul-23, Aug-23, Sep-23, Oct-23, Nov-23, Dec-23, Jan-24
Nov '23, Dec '23, Jan '24
Nov23, Dec23, Jan24
23-Nov, 23-Dec, 24-Jan
November 2023, December 2023, January 2024
Sept 2023, Oct 2023, Jan 2024
2023 Nov, 2023 Dec, 2024 Jan
11/23, 12/23, 01/24
11/2023, 12/2023, 1/2024
11.2023, 12.2023, 1.2024
23-11, 23-12, 24-01
2023M11, 2023M12, 2024M1
M11 2023, M12 2023, M1 2024
W51 2023, W52 2023, W1 2024
Week 51 2023, Week 52 2023, Week 1 2024
2023-W51, 2023-W52, 2024-W01
W51/23, W52/23, W1/24
KW 51 2023, KW 52 2023, KW 1 2024
H1 2023, H2 2023, H1 2024
2023S1, 2023S2, 2024S1
Q3 23, Q4 23, Q1 24
Q3 99, Q4 99, Q1 00
3Q23, 4Q23, 1Q24
Q32023, Q42023, Q12024
2023Q3, 2023Q4, 2024Q1
Q3 FY23, Q4 FY23, Q1 FY24
FY23 Q3, FY23 Q4, FY24 Q1
2023.8, 2023.9, 2023.10
2023.9, 2023.10, 2023.11, 2023.12, 2024.1
2023.25, 2023.5, 2023.75
2023.09, 2023.1, 2023.11
1998/99, 1999/00, 2000/01
2011-12, 2012-13, 2013-14
Dec 18, Dec 25, Jan 1, Jan 8
18 Dec, 25 Dec, 1 Jan, 8 Jan
30-Dec-23, 31-Dec-23, 01-Jan-24
30Dec2023, 31Dec2023, 01Jan2024
Sat 30th Dec 2023, Sun 31st Dec 2023, Mon 1st Jan 2024
12/30/23, 12/31/23, 1/1/24
30.12.2023, 31.12.2023, 01.01.2024
20231230, 20231231, 20240101
2024-01-31T22:00Z, 2024-01-31T23:00Z, 2024-02-01T00:00Z
9:00, 9:30, 10:00
11am, 12pm, 1pm
wave 9, Wave 10, wave 11
1st, 2nd, 3rd
1_before, 2_during, 3_after
-1, 0, 1
day -7, day -1, day 0, day 1
Sat, Sun, Mon
S1E9, S1E10, S2E1
30112023, 01122023, 15012024
112023, 122023, 012024
"""
IN_DOUBT = """
before, during, after
Fall 2023, Spring 2024, Summer 2024
W51, W52, W1
Q4, Q1
Q3, Q4, Q1, Q2
Jul, Aug, Sep, Oct, Nov, Dec, Jan, Feb, Mar, Apr, May, Jun
FY98, FY99, FY00
Jan 15, Feb 12, Mar 12
01/02/2024, 02/01/2024
23-11-05, 23-12-28, 24-01-03
2023.8, 2023.9, 2023.11
3 days ago, 2 days ago, 1 days ago
t-3, t-2, t-1
2 weeks, 6 months, 1 year
wave 2 year 1, wave 1 year 2
15 janvier, 3 fevrier, 20 mars
"""


def relation(steps, **options):
    return Relation.from_frame(pd.DataFrame({"a": 0, "b": 1, "t": steps}), ["a", "b", "t"], time="t", **options)


@pytest.mark.parametrize("line", IN_ORDER.strip().splitlines())
def test_steps_are_put_in_their_order_in_time(line):
    steps = line.split(", ")
    assert relation(steps[::-1]).labels["t"].tolist() == steps


@pytest.mark.parametrize("line", IN_DOUBT.strip().splitlines())
def test_steps_in_doubt_are_refused_until_they_are_listed(line):
    steps = line.split(", ")
    with pytest.raises(InputError, match=r"labels=.*--steps"):
        relation(steps)
    assert relation(steps, labels={"t": steps}).labels["t"].tolist() == steps


@pytest.mark.parametrize("line", ["Q3 23, Q4 23, Q2 24", "W51 2023, W52 2023, W2 2024", "Nov 23, Dec 23, Feb 24"])
def test_a_later_step_lies_as_far_ahead_as_it_says(line):
    *known, later = line.split(", ")
    assert steps_ahead(pd.Index(known), [later], "t").tolist() == [2]


@pytest.mark.parametrize("steps", [["Nov 23", "Dec 23", "Jan 24"], ["before", "during", "after"]])
def test_linked_relations_share_their_steps_in_order(steps):
    short, long = (relation(each, labels={"t": each}) for each in (steps[1:], steps))
    assert Relations({"short": short, "long": long})["short"].labels["t"].tolist() == steps


def test_the_order_is_printed(tmp_path, caplog):
    (tmp_path / "ties.csv").write_text("a,b,t\nx,y,Jan 24\nx,y,Dec 23\nx,z,Nov 23\n")
    with caplog.at_level(logging.INFO, "cobayes"):
        read_relation(tmp_path / "ties.csv", ["a", "b", "t"], time="t")
    assert "Nov 23 < Dec 23 < Jan 24" in caplog.text


TIMES = pd.to_datetime(["2024-01-01 00:10", "2024-01-07 23:50", "2024-01-08 05:00", "2024-01-24 12:00"])


@pytest.mark.parametrize(
    "times",
    [
        TIMES,
        TIMES.tz_localize("America/New_York"),
        TIMES.astype(str),
        TIMES.strftime("%Y%m%d%H"),
        TIMES.strftime("%Y%m%d%H%M"),
        TIMES.strftime("%Y%m%d%H%M%S"),
        TIMES.strftime("%d/%m/%Y %H:%M"),
        TIMES.as_unit("s").asi8,
        TIMES.as_unit("ms").asi8.astype(str),
    ],
)
def test_timestamps_fall_into_weeks_with_or_without_ties(times):
    data = relation(times, every="W")
    assert data.labels["t"].tolist() == list(pd.date_range("2024-01-01", periods=4, freq="7D"))
    assert data.codes[2].tolist() == [0, 1, 3]


@pytest.mark.parametrize(("every", "steps"), [("M", 1), ("ME", 1), ("2W", 2), ("D", 24), ("12h", 48)])
def test_the_frequencies_of_pandas(every, steps):
    assert len(relation(TIMES, every=every).labels["t"]) == steps


def test_values_in_one_bin_need_a_rule_and_unknown_cells_are_binned_too():
    frame = pd.DataFrame({"a": 0, "b": 1, "t": [3, 9, 25], "n": [1, 2, 4]})
    options = {"time": "t", "every": 10, "unknown": frame[:1].assign(t=12)}
    with pytest.raises(InputError, match="duplicates="):
        Relation.from_frame(frame, ["a", "b", "t"], "n", **options)
    data = Relation.from_frame(frame, ["a", "b", "t"], "n", duplicates="sum", **options)
    assert data.to_frame()[["t", "n"]].to_numpy().tolist() == [[0, 3], [20, 4]]
    assert data.unknown[2].tolist() == [1]


@pytest.mark.parametrize(
    ("times", "every", "message"),
    [
        (pd.date_range("2024", periods=3000, freq="17s"), None, "3,000 different times.*every="),
        (np.arange(3000), None, "every="),
        (TIMES, 7, "hold numbers"),
        (TIMES, "fortnight", "no frequency"),
        (TIMES, "s", "Make every= longer"),
        ([1, 2], "W", "hold dates"),
        ([1, 2], 0, "above 0"),
    ],
)
def test_times_that_cannot_be_binned(times, every, message):
    with pytest.raises(InputError, match=message):
        relation(times, every=every)
