"""An ordinary table's types, holes and files."""

import numpy as np
import pandas as pd
import pytest
from planted_tables import mixed_table

from cobayes.data import InputError, InputWarning, Relation

FRAME = mixed_table(90)[0]
TYPES = ["real", "real", "positive", "positive", "positive", "count", "ordinal", "ordinal", "binary", "categorical"]


def test_each_column_gets_its_type_and_range():
    data = Relation.from_table(FRAME)
    assert (data.axes, list(data.types.values())) == (("row", "column"), TYPES)
    assert list(data.column_levels["health"]) == ["low", "fair", "good", "high"]
    units = data.units
    assert list(units.index[units["is_log"]]) == ["income", "visits"]
    assert (units.loc["visits", "low"], *units.loc["stars", ["low", "high", "step"]]) == (1, 1, 5, 1)


def test_labels_keep_the_frames_order_and_repeated_ones_give_way_to_positions():
    assert list(Relation.from_table(FRAME[::-1]).labels["row"][:2]) == [89, 88]
    assert list(Relation.from_table(FRAME.set_axis(["x"] * 90)).labels["row"][:2]) == [0, 1]


def test_ids_dates_free_text_and_constants_are_left_out_and_named():
    more = {"n": range(90), "user_id": np.arange(90) * 7 % 97, "name": [f"p{at}" for at in range(90)], "one": 1}
    with pytest.warns(InputWarning, match=r"n \(an id\), user_id \(an id\), name \(text.*one \(constant\), day"):
        data = Relation.from_table(FRAME.assign(**more, day=pd.date_range("2020", periods=90)))
    assert list(data.labels["column"]) == list(FRAME)


def test_words_for_a_blank_are_holes_but_none_is_an_answer():
    frame = pd.DataFrame(
        {"kg": ["61.5", "?", "n/a", "70.25", "80.1", "none"], "pet": ["cat", "None", "", "dog", "NA", "cat"]}
    )
    holes = np.isnan(Relation.from_table(frame).matrix)
    assert holes.T.tolist() == [[False, True, True, False, False, True], [False, False, True, False, True, False]]


def test_types_overrule():
    data = Relation.from_table(FRAME, types={"stars": "categorical", "visits": "real", "job": "ignored"})
    assert (list(data.column_levels["stars"]), data.units.loc["visits", "step"], data.shape[1]) == (
        [1, 2, 3, 4, 5],
        0,
        9,
    )


@pytest.mark.parametrize(
    ("frame", "types", "message"),
    [
        (FRAME, {"balance": "count"}, "cannot have the value"),
        (FRAME, {"job": "ordinal"}, "no order"),
        (FRAME, {"job": "binary"}, "not binary"),
        (FRAME, {"job": "real"}, "not a number"),
        (FRAME, {"jobs": "real"}, "no column"),
        (FRAME, {"job": "text"}, "type of 'job'"),
        (FRAME.assign(height=["170 cm", *FRAME["height"][1:]]), {}, "'height', row '0'.*'170 cm'"),
        (FRAME[["job", "job"]], {}, "twice"),
        (FRAME[:1], {}, "No column"),
    ],
)
def test_what_cannot_be_read_is_named(frame, types, message):
    with pytest.raises(InputError, match=message):
        Relation.from_table(frame, types=types)


@pytest.mark.parametrize("options", [{"index": False}, {"sep": ";", "decimal": ","}, {"sep": "\t", "na_rep": "NA"}])
def test_a_file_gives_the_frames_cells(options, tmp_path):
    frame = FRAME.drop(columns="health").astype({"smokes": object}).mask(np.eye(90, 9, dtype=bool))
    frame.to_csv(tmp_path / "table.csv", **options)
    read, given = Relation.from_table(tmp_path / "table.csv"), Relation.from_table(frame)
    assert read.types == given.types
    np.testing.assert_allclose(read.matrix, given.matrix)


def test_a_files_empty_rows_and_its_total_are_no_cases(tmp_path):
    (tmp_path / "table.csv").write_text("job,kg\ncook,61.5\n,\nclerk,70\ncook,\nclerk,80\nTotal,211.5\n")
    with pytest.warns(InputWarning, match="1 row of totals"):
        data = Relation.from_table(tmp_path / "table.csv")
    assert (data.shape, data.types["job"]) == ((4, 2), "binary")
    with pytest.raises(InputError, match="total of the others"):
        Relation.from_table(pd.read_csv(tmp_path / "table.csv"))


def test_arrows_dtypes_read_as_numpys():
    frame = FRAME.drop(columns="health")
    assert Relation.from_table(frame.convert_dtypes(dtype_backend="pyarrow")).types == Relation.from_table(frame).types
