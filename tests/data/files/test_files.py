"""Each form of a file gives the clean file's result, or an error that names the cause."""

import csv
import gzip
import io
import logging

import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from cobayes.data import FileFormat, InputError, InputWarning, read_aggregates, read_margins, read_relation
from cobayes.data.files.writing import write_csv

RATINGS = 'user,film,stars\n007,Am\xe9lie,4.5\nNA,"Up, up",3\n7,Am\xe9lie,1234.5\n'
EXPECTED = {("007", "Am\xe9lie"): 4.5, ("NA", "Up, up"): 3, ("7", "Am\xe9lie"): 1234.5}
TOTALS = "item,count\ntea,60\njam,30\nrye bread,20\n"


def ratings(path, **options):
    return (
        read_relation(path, ["user", "film"], ["stars"], **options)
        .to_frame()
        .set_index(["user", "film"])["stars"]
        .to_dict()
    )


def converted(method, **options):
    buffer = io.BytesIO()
    getattr(
        pd.DataFrame([(*cell, value) for cell, value in EXPECTED.items()], columns=["user", "film", "stars"]), method
    )(buffer, index=False, **options)
    return buffer.getvalue()


FORMS = {
    "clean": RATINGS,
    "semicolons": "user;film;stars\n007;Am\xe9lie;4,5\nNA;Up, up;3\n7;Am\xe9lie;1.234,5\n",
    "tabs": "user\tfilm\tstars\n007\tAm\xe9lie\t4.5\nNA\tUp, up\t3\n7\tAm\xe9lie\t1,234.5\n",
    "colons, no header": "007::Am\xe9lie::4.5::99\nNA::Up, up::3::99\n7::Am\xe9lie::1234.5::99\n",
    "mark": RATINGS.encode("utf-8-sig"),
    "utf-16": RATINGS.encode("utf-16"),
    "windows": RATINGS.replace("\n", "\r\n").encode("cp1252"),
    "old mac": RATINGS.replace("\n", "\r"),
    "title and blank rows": "Ratings, 2024\n\n" + RATINGS.replace("\nNA", "\n,,\nNA") + "\n\n",
    "header case": RATINGS.replace("user,film,stars", " User , FILM,Stars "),
    "gzip": gzip.compress(RATINGS.encode(), mtime=0),
    "excel": converted("to_excel", startrow=2),
    "parquet": converted("to_parquet"),
    "wide": ',Am\xe9lie,"Up, up"\n007,4.5,\nNA,,3\n7,1234.5,\n',
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_ratings(file, form):
    assert ratings(file(FORMS[form])) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("user,film,stars\n", "no rows"),
        ("user,film,stars\na,x,4,5\nb,x,3\n", "line 2: 4 field"),
        ("user,film,stars\na,x,4\nb,x\n", "line 3: 2 field"),
        ('user,film,stars\na,"x,4\nb,x,3\n', "quotation mark"),
        ("user,film,stars\na,x,four\n", "line 2.*'four' is not a number"),
        ("user,film,stars\na,x,inf\n", "infinite"),
        ("user,film,stars\n,x,1\n", "line 2.*blank"),
        ("user,movie,stars\na,x,1\n", "no column 'film'"),
        ("user;film;stars\na;x;1.234\n", "--decimal"),
        ("user,film,stars\na,x,1\na,x,5\n", r"input.csv: Cell \(a, x\)"),
        ("1,2,3,4,5\n5,4,3,2,1\n", "--layout wide"),
        pytest.param(FORMS["gzip"][:-9], "cannot be read", id="cut gzip"),
        pytest.param(FORMS["parquet"][:-9], "not a whole", id="cut parquet"),
    ],
)
def test_files_that_cannot_be_read_say_why(file, content, message):
    with pytest.raises(InputError, match=message):
        ratings(file(content))


def test_labels_that_look_alike(file):
    with pytest.warns(InputWarning, match="'Up', 'up'"):
        assert ratings(file("user,film,stars\n\xe9,Up,1\ne\u0301,up,2\n")) == {("\xe9", "Up"): 1, ("\xe9", "up"): 2}


def test_a_flag_settles_what_the_file_cannot(file):
    path = file("user;film;stars\na;x;1.234\n")
    assert [ratings(path, form=FileFormat(decimal=mark))["a", "x"] for mark in ".,"] == [1.234, 1234]
    relation = read_relation(file("a,b,on\np,x,1\np,y,0\nq,y,\n"), ["a", "b"], presence="on")
    assert (relation.entries, relation.known_cells) == (1, 3)


@pytest.mark.parametrize(
    "content",
    [
        "tea,jam,rye bread\n1,1,0\n0,0,0\n1,0,1\n",
        "id;Rye Bread;tea;jam\nal;no;yes;yes\nbo;no;no;no\ncy;yes;yes;no\n",
        "Panel\n,tea,jam,rye bread\n0,TRUE,TRUE,FALSE\n1,FALSE,FALSE,FALSE\n2,TRUE,FALSE,TRUE\n",
        "tea,jam,rye bread,note\n-,-,-,\n1.0E+00,1,0,late\n0,0,0,\n1,0,1,ok\n",
        "person,item\nal,tea\nal,jam\nbo,\ncy,tea\ncy,rye bread\n",
        "1,tea\n1,jam\n2,\n3,tea\n3,rye bread\n",
        "tea,jam\n-\nrye bread,tea\n",
    ],
)
def test_layouts_of_records(file, content, caplog):
    with caplog.at_level(logging.INFO, "cobayes"):
        data = read_aggregates(file(TOTALS, "totals.csv"), 100, file(content))
    assert data.records[["tea", "jam", "rye bread"]].to_numpy().tolist() == [[0, 0, 0], [1, 0, 1], [1, 1, 0]]
    assert "3 people x 3 items, density 44.4%" in caplog.text


def test_numbered_people_and_items_need_a_layout(file):
    totals, records = file("item,count\n1,50\n2,40\n3,30\n", "totals.csv"), file("1,2\n1,3\n2,3\n")
    with pytest.raises(InputError, match="--records-layout"):
        read_aggregates(totals, 100, records)
    assert [len(read_aggregates(totals, 100, records, layout=layout).records) for layout in ("long", "baskets")] == [
        2,
        3,
    ]


@pytest.mark.parametrize(
    "content",
    [
        'item,count\na,"1,200"\nb,300\n',
        "Item;Count\na;1.200\nb;300\nTotal;1.500\n",
        "a\t1200\nb\t300\n",
        "count,item\n24%,a\n6%,b\n",
    ],
)
def test_forms_of_totals(file, content):
    assert read_aggregates(file(content), 5000).totals.to_dict() == {"a": 1200, "b": 300}


def test_errors_name_the_file_at_fault(file):
    with pytest.raises(InputError, match=r"input.csv, line 3 \('jam'\).*suppressed"):
        read_aggregates(file(TOTALS.replace("30", "*")), 100)
    with pytest.raises(InputError, match=r"records.csv.*did you mean 'jam'"):
        read_aggregates(file(TOTALS), 100, file("tea,jams,rye bread\n1,0,1\n", "records.csv"))


def test_features_weights_and_margins(file):
    features, records = (
        file("item;price;kind\njam;1,5;sweet\ntea;2;\nrye bread;NA;bread\n", "f.csv"),
        file("tea,jam,rye bread,w\n1,,0,2\n", "r.csv"),
    )
    data = read_aggregates(file(TOTALS), 100, records, features, weights="w")
    assert data.features["price"].dropna().to_dict() == {"jam": 1.5, "tea": 2}
    assert (data.weights.tolist(), data.records["jam"].isna().all()) == ([2], True)
    margins = read_margins(
        file("variable,level,count\nsex,f,5\nsex,m,5\nland,NA,4\nland,EU,6\n"),
        file("Land,Sex,id\nNA,f,1\nEU,NA,2\n", "r.csv"),
        impossible=file("sex,land\nm,NA\n", "i.csv"),
    )
    assert margins.records.fillna(-1).to_numpy().tolist() == [[0, -1], [1, 0]]
    assert margins.impossible.tolist() == [[1, 1]]


LABELS = st.one_of(
    st.sampled_from(
        [
            "=1+1",
            "'=x",
            "-x",
            "-5",
            "+49",
            "@a",
            "NA",
            "001",
            "1e5",
            "a,b",
            "a;b",
            'say "x"',
            "#1",
            "user",
            "a::b",
            "Total",
            "a;=1+1",
            "\uff1d1",
            "\n=1",
            "\rx",
            "# x",
        ]
    ),
    st.text("ab1 ,;'\"=-\xe9\n", min_size=1, max_size=5).filter(lambda text: text == text.strip()),
)
CELLS = st.dictionaries(
    st.tuples(LABELS, LABELS), st.integers(-4000, 4000).map(lambda value: value / 4), min_size=1, max_size=6
)


@settings(max_examples=60)
@given(CELLS)
def test_written_labels_are_no_formulas_and_come_back_unchanged(tmp_path, cells):
    write_csv(
        pd.DataFrame([(*cell, value) for cell, value in cells.items()], columns=["user", "film", "stars"]),
        tmp_path / "out.csv",
    )
    with (tmp_path / "out.csv").open(encoding="utf-8", newline="") as written:
        lines = list(written)
    for separator in ",;\t":  # a spreadsheet cuts the lines by its own
        texts = [text.strip() for row in csv.reader(lines, delimiter=separator) for text in row]
        assert not any(text.startswith(("=", "@", "\uff1d", "-x", "-a")) for text in texts)
    assert ratings(tmp_path / "out.csv") == cells


@settings(max_examples=120)
@given(
    CELLS,
    st.sampled_from(",;\t|"),
    st.sampled_from(".,"),
    st.sampled_from(["utf-8", "utf-16", "cp1252"]),
    st.sampled_from(["\n", "\r\n"]),
    st.booleans(),
)
def test_a_file_is_read_rightly_or_refused(tmp_path, cells, separator, decimal, encoding, end, titled):
    # Written by hand, the first is a comment, and the others have no such spelling.
    assume(not {"# x", "\uff1d1", "\rx"} & {label for cell in cells for label in cell})
    text = io.StringIO()
    rows = (
        [["Export"]] * titled
        + [["user", "film", "stars"]]
        + [[*cell, str(value).replace(".", decimal)] for cell, value in cells.items()]
    )
    csv.writer(text, delimiter=separator, lineterminator=end).writerows(rows)
    (tmp_path / "in.csv").write_bytes(text.getvalue().encode(encoding))
    try:
        found = ratings(tmp_path / "in.csv", total_rows=False)
    except InputError:
        return
    # A ' in front of a formula is the spreadsheet's way to mark text, and is not part of the label.
    assert {tuple(label.replace("'", "").strip() for label in cell) for cell in found} == {
        tuple(label.replace("'", "").strip() for label in cell) for cell in cells
    }
    assert sorted(found.values()) == sorted(cells.values())
