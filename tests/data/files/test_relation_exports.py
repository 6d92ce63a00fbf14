"""Ratings, matrices and edge lists as pandas, R, Excel and other tools write them."""

import io

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import io as scipy_io
from scipy import sparse

from cobayes.data import FileFormat, InputError, InputWarning, Relation, read_aggregates, read_relation

AXES = ["user", "film"]
ROWS = [["al", "Up", 4], ["al", "It", 2], ["bo", "Up", 3], ["cy", "It", 5]]
LONG = pd.DataFrame(ROWS, columns=[*AXES, "stars"])
WIDE = LONG.pivot(index="user", columns="film", values="stars")
CELLS = {(user, film): stars for user, film, stars in ROWS}
TEXT = LONG.to_csv(index=False)
strictly = pytest.mark.filterwarnings("error::cobayes.data.InputWarning")


def cells(relation):
    return relation.to_frame().set_index(list(relation.axes)).iloc[:, 0].to_dict()


def ratings(path, **options):
    return cells(read_relation(path, AXES, ["stars"], **options))


def workbook(rows, edit=lambda sheet: None, down=0, right=0):
    book = openpyxl.Workbook()
    for line, row in enumerate(rows, 1 + down):
        for column, value in enumerate(row, 1 + right):
            book.active.cell(line, column, value)
    edit(book.active)
    book.save(saved := io.BytesIO())
    return saved.getvalue()


@strictly
@pytest.mark.parametrize(
    "content",
    [
        LONG.to_csv(),
        LONG.set_axis([*AXES, "stars"], axis=1).to_csv(sep=" ", index_label=False),
        LONG.set_axis([0, 1, 2], axis=1).to_csv(index=False),
        LONG.set_index(AXES)["stars"].to_csv(),
        WIDE.to_csv(),
        WIDE.reset_index().to_csv(),
        WIDE.to_csv(sep=" ", index_label=False, na_rep="NA"),
        "#" + TEXT,
        pytest.param(workbook([list(LONG), *ROWS], down=45, right=3), id="far down and right"),
        pytest.param(
            workbook([["", "It", "Up"], ["al", 2, 4], ["bo", None, 3], ["cy", 5]], down=2, right=2), id="wide, moved"
        ),
        pytest.param(WIDE.to_parquet(), id="wide parquet"),
    ],
)
def test_an_index_changes_nothing(file, content):
    assert ratings(file(content)) == CELLS


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        (WIDE.assign(Total=WIDE.sum(axis=1)).to_csv(), "Column 'Total' is a total"),
        (LONG.pivot_table("stars", *AXES, margins=True).round(2).to_csv(), "Row 'All' is a total"),
        (
            LONG.pivot_table("stars", *AXES, margins=True, aggfunc="sum").stack().rename("stars").dropna().to_csv(),
            "'All'",
        ),
        (WIDE.assign(remark=["new", "", "moved away"]).to_csv(), "'remark'"),
        (WIDE.T.to_csv(), "rows are named 'film'"),
        (TEXT + "Total,,14\n", "set aside"),
        (TEXT + "Total,Total,14\n", "set aside"),
        (TEXT.replace("bo,", "al Total,,6\nbo,"), "set aside"),
        ("# user,film,stars\n" + TEXT.split("\n", 1)[1], "comment"),
        ("% one, two, three\n" + TEXT.replace("bo,", "#dy, It, checked twice\nbo,"), "2 comment"),
        (LONG.to_csv(header=False), "row numbers"),
        (LONG.assign(seen=1).to_csv(), "'seen'"),
        pytest.param(LONG.assign(tags=[["a"], [], None, ["b", "c"]]).to_parquet(), "'tags'", id="lists"),
        pytest.param(
            workbook(
                [["Ratings"], [*LONG, "x"], *ROWS],
                lambda sheet: [sheet.merge_cells("A1:C1"), sheet.cell(3, 4, "#REF!")],
            ),
            "above the table",
            id="merged title, unused error",
        ),
        (
            "Sum of stars,Column Labels,,\nRow Labels,It,Up,Grand Total\n"
            "al,2,4,6\nbo,,3,3\ncy,5,,5\nGrand Total,7,7,14\n",
            "Grand",
        ),
    ],
)
def test_what_is_dropped_is_a_warning(file, content, warning):
    with pytest.warns(InputWarning) as caught:
        assert ratings(file(content)) == CELLS
    assert any(warning in str(each.message) for each in caught)


def test_totals_in_memory_are_set_aside_too():
    table = LONG.pivot_table("stars", *AXES, margins=True)
    with pytest.warns(InputWarning, match="'All'"):
        assert cells(Relation.from_wide(table)) == CELLS
        assert cells(Relation.from_frame(table.stack().dropna().reset_index(name="stars"), AXES, "stars")) == CELLS
    assert Relation.from_wide(table, total_rows=False).shape == (4, 3)
    with pytest.warns(InputWarning, match="kept as a label"):
        assert Relation.from_wide(WIDE.assign(All=[1, 5, None])).shape == (3, 3)


@pytest.mark.parametrize("header", [",userId,movieId,stars", ",userId,movieId,rating", "user,movie,score"])
def test_named_columns_that_are_missing_never_give_another_layout(file, header):
    rows = "0,1,10,4\n1,2,10,3\n" if header[0] == "," else "1,10,4\n2,10,3\n"
    with pytest.raises(InputError, match=r"no column '(user' \(did you mean 'userId|film)") as caught:
        ratings(file(f"{header}\n{rows}"))
    assert "--" not in str(caught.value)


@pytest.mark.parametrize(
    "content",
    [
        "# Directed graph, with a comma\n# Nodes: 3 Edges: 3\n# FromNodeId\tToNodeId\n0\t1\n0\t2\n2\t1\n",
        "# FromNodeId ToNodeId\n0 1\n0 2\n2 1\n",
        "#FromNodeId,ToNodeId\n0,1\n# one more, added later\n0,2\n2,1\n",
        "% asym unweighted\n% 3 3\n0 1\n0 2\n2 1\n",
        "# b a\n1 0\n2 0\n1 2\n",
    ],
)
def test_comments_are_never_cells(file, content):
    with pytest.warns(InputWarning, match="skipped"):
        assert read_relation(file(content), ["a", "b"]).to_frame().to_numpy().tolist() == [
            ["0", "1"],
            ["0", "2"],
            ["2", "1"],
        ]


@strictly
def test_matrix_market(file):
    scipy_io.mmwrite(
        saved := io.BytesIO(), sparse.coo_array([[0, 2.5, 0], [2.5, 1, 0], [0, 0, 0]]), symmetry="symmetric"
    )
    relation = read_relation(file(saved.getvalue()), AXES, ["stars"])
    assert (relation.shape, cells(relation)) == ((3, 3), {("1", "2"): 2.5, ("2", "2"): 1})
    assert not relation.directed
    assert read_relation(file(saved.getvalue()), AXES).entries == 2
    with pytest.raises(InputError, match="memory"):
        read_relation(file("%%MatrixMarket matrix coordinate pattern general\n999999999 9 1\n1 1\n"), AXES)


def test_ids_match_across_files(file):
    relation = read_relation(file("a,b\n1,x\n2,y\n"), ["a", "b"], unknown=file("a,b\n1.0,y\n", "unknown.csv"))
    assert (relation.shape, relation.unknown.T.tolist()) == ((2, 2), [[0, 1]])
    assert read_relation(file("a,b\n1,2.0\n2,1.0\n"), ["a", "b"], shared=["a", "b"]).shape == (2, 2)


@pytest.mark.parametrize("kind", ["int64", "uint64", "Int64", "UInt64", "object"])
def test_long_ids_stay_exact(file, kind):
    ids = [1234567890123456789, 1234567890123456790]
    frame = pd.DataFrame({"a": pd.Series(ids, dtype=kind), "b": pd.Series([ids[1], ids[1] + 1], dtype="uint64")})
    expected = [*ids, ids[1] + 1]
    assert Relation.from_frame(frame, ["a", "b"], shared=True).labels["a"].tolist() == expected
    for content in (frame.to_csv(), frame.to_parquet()):
        assert read_relation(file(content), ["a", "b"], shared=True).labels["a"].tolist() == list(map(str, expected))


def test_long_ids_that_were_rounded_are_refused(file):
    frame = pd.DataFrame({"a": [1234567890123456789.0, 7.0], "b": ["x", "y"]})
    rounded = [
        frame.to_csv(),
        frame.to_parquet(),
        "a,b\n1.23457E+18,x\n",
        workbook([["a", "b"], [1234567890123450000, "x"]]),
    ]
    for source in (frame, *(file(content, f"{at}.in") for at, content in enumerate(rounded))):
        with pytest.raises(InputError, match="rounded"):
            read_relation(source, ["a", "b"])
    with pytest.raises(InputError, match="rounded"):
        Relation.from_frame(frame, ["a", "b"])


def test_a_dense_table_of_0_and_1_is_binary_unless_its_value_is_named(file):
    table = pd.DataFrame([[1, 0], [0, 1]], ["al", "bo"], ["Up", "It"])
    path = file(table.to_csv())
    for relation in (Relation.from_wide(table), Relation.from_array(table.to_numpy()), read_relation(path, AXES)):
        assert (relation.entries, relation.known_cells, relation.value_names) == (2, 4, ())
    for read in (lambda: Relation.from_wide(table, value="v"), lambda: read_relation(path, AXES, ["v"])):
        with pytest.warns(InputWarning, match="value=None"):
            assert read().entries == 4


@strictly
def test_blanks_mean_the_same_in_every_container(file):
    table = pd.DataFrame([[1, 0], [None, 1]], ["al", "bo"], ["It", "Up"])
    hidden = np.ma.masked_invalid(table.to_numpy())
    for relation in (
        Relation.from_wide(table, value=None),
        Relation.from_wide(table.astype("boolean")),
        Relation.from_wide(table.astype("Sparse[float]"), value=None),
        Relation.from_wide(pl.from_pandas(table.reset_index(names="who")), value=None),
        Relation.from_array(hidden, value=None),
        Relation.from_array(np.ma.masked_array(hidden.filled(0).astype(bool), hidden.mask)),
        Relation.from_array(sparse.coo_array(table.to_numpy()), value=None),
        read_relation(file(table.to_csv()), AXES),
        read_relation(file("user,film,on\nal,It,1\nal,Up,0\nbo,It,\nbo,Up,1\n"), AXES, presence="on"),
    ):
        assert (relation.codes.T.tolist(), relation.unknown.T.tolist()) == ([[0, 0], [1, 1]], [[1, 0]])


def test_a_matrix_of_ticks_has_absent_cells(file):
    with pytest.warns(InputWarning, match="tick boxes"):
        assert read_relation(file(",It,Up\nal,x,\nbo,,x\n"), AXES).known_cells == 4


def test_ordered_labels_keep_their_order(file):
    frame = LONG.astype({"film": pd.CategoricalDtype(["Up", "Unused", "It"], ordered=True)})
    for relation in (
        Relation.from_frame(frame, AXES),
        Relation.from_frame(pl.from_pandas(LONG).cast({"film": pl.Enum(["Up", "It"])}), AXES),
        Relation.from_wide(frame.pivot(index="user", columns="film", values="stars")),
        read_relation(file(frame.to_parquet()), AXES),
    ):
        assert list(relation.labels["film"]) == ["Up", "It"]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda sheet: sheet.cell(3, 3, "#DIV/0!"), "cell C3 holds the error #DIV/0!"),
        (lambda sheet: sheet.cell(3, 2, "#N/A"), "cell B3 holds the error #N/A"),
        (lambda sheet: sheet.cell(3, 3, "=1+1"), "cell C3 holds a formula"),
        (lambda sheet: sheet.merge_cells("C2:C3"), "cell C3 is merged into C2:C3"),
        (lambda sheet: sheet.merge_cells("A2:A3"), "cell A3 is merged"),
    ],
)
@pytest.mark.parametrize("rows", [[list(LONG), *ROWS], [["", "It", "Up"], ["al", 2, 4], ["bo", 1, 3], ["cy", 5, 1]]])
def test_a_broken_cell_in_a_workbook_is_named(file, rows, edit, message):
    with pytest.raises(InputError, match=message):
        ratings(file(workbook(rows, edit)))


@strictly
def test_typed_numbers_are_not_parsed_again(file):
    def as_percent(sheet):
        for (cell,) in sheet["B2:B3"]:
            cell.number_format = "0%"

    frame = LONG.assign(stars=1.125)
    for content in (frame.to_parquet(), workbook([list(frame), *frame.to_numpy().tolist()])):
        assert set(ratings(file(content), form=FileFormat(decimal=",")).values()) == {1.125}
    totals = file(workbook([["item", "count"], ["jam", 0.3], ["tea", 1]], as_percent))
    assert [read_aggregates(totals, 200, unit=unit).totals.tolist() for unit in (None, "percent")] == [[60, 200]] * 2


@strictly
@pytest.mark.parametrize("convert", [pd.DataFrame.copy, pl.from_pandas, pa.Table.from_pandas])
def test_tables_of_any_library(convert):
    assert cells(Relation.from_frame(convert(LONG), AXES, "stars")) == ratings(convert(LONG)) == CELLS
    assert cells(Relation.from_wide(convert(WIDE.reset_index()), AXES)) == ratings(convert(WIDE.reset_index())) == CELLS


def test_a_sheet_of_notes_and_a_column_of_remarks(file):
    rows = [["user", "It", "Up", "Remarks"], ["al", 2, 4, "checked"], ["bo", None, 3], ["cy", 5]]
    content = workbook(rows, lambda sheet: sheet.parent.create_sheet("Read me", 0).append(["Ratings of May"]))
    with pytest.warns(InputWarning) as caught:
        assert read_relation(file(content), AXES, ["stars"]).to_frame()["stars"].tolist() == [2, 4, 3, 5]
    assert "only 'Sheet' holds a table" in str(caught[0].message)
    assert "'Remarks' holds text" in str(caught[1].message)


def test_two_sheets_of_tables_need_a_choice(file):
    def add(sheet):
        other = sheet.parent.create_sheet("June")
        for row in ([*AXES, "stars"], ["al", "It", 1]):
            other.append(row)

    path = file(workbook([[*AXES, "stars"], ["al", "It", 2]], add))
    with pytest.raises(InputError, match=r"'Sheet', 'June'.*--sheet"):
        read_relation(path, AXES, ["stars"])
    assert read_relation(path, AXES, ["stars"], form=FileFormat(sheet="June")).values.tolist() == [[1]]
