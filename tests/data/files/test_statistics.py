"""Official statistics, election archives and tables of features, as they are published."""

import io

import numpy as np
import openpyxl
import pandas as pd
import pytest

from cobayes.data import (
    Aggregates,
    FileFormat,
    InputError,
    InputWarning,
    Margins,
    Relation,
    read_aggregates,
    read_margins,
    read_relation,
)

pytestmark = pytest.mark.filterwarnings("ignore::cobayes.data.InputWarning")
VARIABLES = {"age": ["old", "young"], "vote": ["a", "b"]}
PRECINCTS = [("Ashby 1", 6, 4, 7, 3), ("Ashby 2", 2, 9, 5, 6), ("Bolton 1", 8, 1, 4, 5), ("Bolton Hill", 3, 3, 1, 5)]
CELLS = pd.DataFrame({"user": "al", "film": [1, 2, 3, 4, 5]})


def areas(rows, **options):
    return Margins.from_wide(
        pd.DataFrame(rows, columns=["area", "old", "young", "a", "b"]), "area", VARIABLES, **options
    )


@pytest.mark.parametrize("seed", range(4))
def test_towns_among_their_precincts_are_not_counted_twice(seed):
    rows = [*PRECINCTS, ("Crewe 1", 5, 5, 2, 8), ("Ashby", 8, 13, 12, 9), ("Crewe", 5, 5, 2, 8), ("Dent", 1, 2, 2, 1)]
    data = areas([rows[at] for at in np.random.default_rng(seed).permutation(len(rows))])
    assert data.areas.tolist() == [*(row[0] for row in PRECINCTS), "Crewe 1", "Dent"]


def test_a_town_that_is_nearly_its_precincts_sum_is_refused_and_a_namesake_is_kept():
    with pytest.raises(InputError, match="'Ashby' could be a total"):
        areas([*PRECINCTS, ("Ashby", 9, 14, 13, 10)])
    assert len(areas([*PRECINCTS, ("Bolton", 40, 10, 20, 30)]).areas) == 5


@pytest.mark.parametrize(
    "totals", ["sex,T,1037\n", "sex,T,1037\nage,TOTAL,1037\n", "sex,T,1037\nage,T,1037\n", "age,Y_GE15,1037\n"]
)
def test_a_total_under_any_name(file, totals):
    text = "variable,level,count\nsex,F,530\nsex,M,507\nage,old,400\nage,young,637\n"
    assert read_margins(file(text + totals)).counts.tolist() == [400, 637, 530, 507]
    with pytest.raises(InputError, match="could be a total"):
        read_margins(file(text + "sex,X,1037\nage,Y,1037\n"))


LEVELS = pd.MultiIndex.from_tuples([("cars", "none"), ("cars", "one"), ("kids", "no"), ("kids", "yes")])
ZONES = pd.DataFrame(
    [[7, 3, 4, 6], [1, 4, 5, 0]], pd.MultiIndex.from_tuples([(1, 1), (1, 2)], names=["tract", "zone"]), LEVELS
)


@pytest.mark.parametrize(
    "content",
    [
        "tract,zone,cars,cars,kids,kids\n,,none,one,no,yes\n1,1,7,3,4,6\n1,2,1,4,5,0\n",
        "Households\n\n,,cars,,kids,\ntract,zone,none,one,no,yes\n1,1,7,3,4,6\n1,2,1,4,5,0\n",
        ZONES.to_csv(),
        ZONES,
    ],
    ids=range(4),
)
def test_a_row_of_variables_over_one_of_levels(file, content):
    data = read_margins(file(content) if isinstance(content, str) else content, by=["tract", "zone"])
    assert (data.area_counts.tolist(), data.counts.index.tolist()) == (ZONES.to_numpy().tolist(), LEVELS.tolist())


@pytest.mark.parametrize("options", [{}, {"by": "precinct"}, {"by": "precinct", "rescale": True, "rest": "none"}])
def test_counts_never_become_levels(file, options):
    with pytest.raises(InputError, match="row"):
        read_margins(file("precinct,variable,yes,no\n1,old,6,4\n1,voted,7,4\n2,old,2,8\n2,voted,5,8\n"), **options)


@pytest.mark.parametrize(("shares", "unit"), [([0.3333333] * 3, "share"), ([33.4, 33.4, 33.3], "percent")])
def test_shares_are_accepted_to_their_own_precision(shares, unit):
    half = 0.5 if unit == "share" else 50
    counts = pd.DataFrame({"variable": list("xxxyy"), "level": list("abcab"), "count": [*shares, half, half]})
    assert Margins(counts, population=30_000_000, unit=unit).counts["x"].tolist() == pytest.approx([1e7] * 3, rel=0.003)
    data = Margins(counts.assign(area=1), by="area", population={1: 30_000_000}, unit=unit)
    assert data.area_counts[0, :3].sum() == 30_000_000
    with pytest.raises(InputError, match="disagree"):
        Margins(counts.assign(count=counts["count"] * [1.03, 1, 1, 1, 1]), population=1000, unit=unit)


@pytest.mark.parametrize(
    "text", ["item,count\na,510 p\nb,1.200E+03\n", "a\t510 ep\nb\t1.200e3\n", "item;n\na;510 (p);\nb;1,200E+03\n"]
)
def test_a_count_with_a_flag_or_an_exponent(file, text):
    assert read_aggregates(file(text), 5000).totals.tolist() == [510, 1200]
    assert Aggregates({"a": "510 p", "b": "1.200E+03"}, 5000).totals.tolist() == [510, 1200]


def features(table):
    return read_relation(CELLS, ["user", "film"], features={"film": table}).features["film"]


CENSUS = 'film,B19013\nGeography,Median income\n1,-666666666\n2,**\n3,"250,000+"\n4,51000\n5,48000\n'


def test_the_codes_of_the_census(file):
    for table in (file(CENSUS), pd.read_csv(io.StringIO(CENSUS))):
        assert features(table)["B19013"].fillna(-1).tolist() == [-1, -1, 250_000, 51_000, 48_000]
    assert features(pd.DataFrame({"film": CELLS["film"], "x": [-666666666, 1, 2, 3, 4]}))["x"].isna().sum() == 1


TAGS = [["war", "comedy"], ["war"], ["comedy", "drama"], ["drama"], []]


@pytest.mark.parametrize("spell", [list, set, ",".join, ", ".join, "|".join, str])
def test_each_tag_gets_a_column(file, spell):
    table = pd.DataFrame({"id": CELLS["film"], "genre": [spell(tags) for tags in TAGS]})
    for source in [table, *([] if spell is set else [file(table.to_csv(index=False))])]:
        relation = read_relation(CELLS, ["user", "film"], features={"film": source})
        assert (relation.encoded_features["film"]["genre: war"] > 0).tolist() == [True, True, False, False, False]
        items = read_aggregates(pd.Series(10, CELLS["film"]), 100, features=source)
        assert items.features["genre: drama"].tolist()[:4] == [0, 0, 1, 1]


@pytest.mark.parametrize(
    "cells",
    [["Infinity", "Heat", "Heat", "Up", "Up"], ["85711", "94043", "94043", "T8H1N", "32067"]],
    ids=["title", "zip"],
)
def test_text_stays_text(file, cells):
    table = pd.DataFrame({"film": CELLS["film"], "x": cells})
    assert features(file(table.to_csv(index=False)))["x"].tolist() == features(table)["x"].tolist() == cells


def test_a_typing_error_among_numbers_is_named(file):
    with pytest.raises(InputError, match=r"line 4.*'3o' is not a number"):
        features(file("film,price\n1,10\n2,25\n3,3o\n4,7\n5,9\n"))


def test_ranks_are_no_labels(file):
    table = pd.DataFrame({"rank": [5, 4, 3, 2, 1], "price": [10, 20, 30, 40, 90]}, [1, 2, 3, 4, 9])
    for source in (table, file(table.to_csv())):
        assert features(source)["price"].tolist() == [10, 20, 30, 40, 90]
    assert Aggregates(pd.Series(10, table.index), 100, features=table).features["price"].tolist() == [
        10,
        20,
        30,
        40,
        90,
    ]
    with pytest.raises(InputError, match="rows' numbers, or their column 'rank'"):
        features(table.reset_index(drop=True))


@pytest.mark.parametrize(("name", "cells"), [("id", [101, 102, 103]), ("age", [31, 45, 27]), ("id", [1, 2, 3])])
def test_an_id_or_an_age_is_no_film(file, name, cells):
    table = pd.DataFrame({"Up": [5, 4, 1], name: cells, "It": [2, None, 3], "Ran": [1, 1, 5]}, ["al", "bo", "cy"])
    for read in (lambda: Relation.from_wide(table), lambda: read_relation(file(table.to_csv()), ["a", "b"], ["v"])):
        with pytest.warns(InputWarning, match=f"'{name}'.*left out"):
            assert read().shape == (3, 3)


def test_the_missing_ids_of_r_are_not_one_person(file):
    totals = pd.Series({"tea": 50, "jam": 50, "NA": 9})
    with pytest.raises(InputError, match=r"line 3.*blank"):
        read_aggregates(totals, 100, file('"id","item"\n"al","tea"\nNA,"tea"\nNA,"jam"\n'))
    assert len(read_aggregates(totals, 100, file('"id","item"\n"al","NA"\n"NA","tea"\n')).records) == 2


def test_a_row_may_begin_with_a_hash(file):
    path = file("# by hand\nuser,film,stars\nal,Up,4\n# 1 fan,Up,5\n# al,It,1\n# seen, or not, twice\n")
    assert read_relation(path, ["user", "film"], ["stars"]).labels["user"].tolist() == ["# 1 fan", "al"]


def test_an_encoding_that_is_not_unicode_is_named(file):
    path = file("item,count\n\u0141\xf3d\u017a,60\njam,30\n".encode("cp1250"))
    with pytest.warns(InputWarning, match=r"WINDOWS-1252.*--encoding"):
        read_aggregates(path, 100)
    assert "\u0141\xf3d\u017a" in read_aggregates(path, 100, form=FileFormat(encoding="cp1250")).items
    with pytest.raises(InputError, match="--encoding"):
        read_aggregates(file("item,count\ntea,60\njam,30\n".encode("utf-16-le")), 100)


def test_a_sheet_that_is_not_there_and_a_format_that_only_leaves_room_for_a_sign(file):
    book = openpyxl.Workbook()
    for row in (["item", "count"], ["tea", 60], ["jam", 30]):
        book.active.append(row)
    book.active["B2"].number_format = book.active["B3"].number_format = "0_%"
    book.save(saved := io.BytesIO())
    assert read_aggregates(file(saved.getvalue()), 100).totals.tolist() == [30, 60]
    with pytest.raises(InputError, match="no table 'May'"):
        read_aggregates(file(saved.getvalue()), 100, form=FileFormat(sheet="May"))


@pytest.mark.parametrize("size", [2**24 + 5, 18_000_000])
def test_a_line_past_the_limit(file, size):
    with pytest.raises(InputError, match="limit of 16 MB"):
        read_relation(file("a,b\nx," + "y" * size + "\nx,z\n"), ["a", "b"])


@pytest.mark.parametrize("form", ["${}", "{} kg"])
def test_numbers_in_one_unit_are_numbers(file, form):
    table = pd.DataFrame({"film": CELLS["film"], "x": map(form.format, [1.5, 20, 3, 3, 7])})
    assert (
        features(file(table.to_csv(index=False)))["x"].tolist() == features(table)["x"].tolist() == [1.5, 20, 3, 3, 7]
    )


def test_other_ids_are_no_labels(file):
    table = pd.DataFrame({"director_id": [3, 1, 4, 2, 5], "price": [10, 20, 30, 40, 50]}, [1, 2, 3, 4, 5])
    own = table.rename_axis("film_id").reset_index().set_axis([2, 1, 3, 5, 4]).rename_axis("id")
    for source in (table, file(table.to_csv(index_label="movie"), "a.csv"), file(own.to_csv(), "b.csv")):
        assert features(source)["price"].tolist() == [10, 20, 30, 40, 50]
    with pytest.raises(InputError, match="rows' numbers"):
        features(file(table.to_csv()))


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("tag", ["('a', 'b')", "('a',)", "{a,b}", 'c("a", "b")', "a"], ["a|b", "a", "a|b", "a|b", "a"]),
        ("genre_ids", ["18,35", "18", "35,80", "18,80", "80"], ["18|35", "18", "35|80", "18|80", "80"]),
        ("zip", ["10001", "94110"] * 2 + ["10001"], ["10001", "94110"] * 2 + ["10001"]),
        ("day", ["01-Jan-68"] * 4 + ["01-Jan-05"], ["1968-01-01"] * 4 + ["2005-01-01"]),
    ],
)
def test_other_spellings_of_features(file, name, cells, expected):
    table = pd.DataFrame({"film": CELLS["film"], name: cells})
    assert features(file(table.to_csv(index=False)))[name].astype(str).tolist() == expected


def test_totals_that_no_name_shows(file):
    text = "variable,level,count\nsex,Razem,100\nsex,F,45\nsex,M,55\nage,Razem,100\nage,old,30\nage,young,70\n"
    assert read_margins(file(text)).population == 100
    falls = [("Ashby Falls", 11, 4, 5, 10), ("Ashby Falls 1", 8, 1, 4, 5), ("Ashby Falls 2", 3, 3, 1, 5)]
    rows = [*PRECINCTS[:2], *falls, ("Zoar", 1, 2, 2, 1), ("Town of Ashby", 8, 13, 12, 9)]
    assert areas(rows).population == 39
    regions = [("All states", 19, 17, 17, 19), ("North", 8, 13, 12, 9), ("South", 11, 4, 5, 10)]
    with pytest.raises(InputError, match="add up to twice"):
        areas([*regions, *(PRECINCTS[at] for at in (2, 0, 3, 1))])


def test_the_id_of_a_wide_table_under_the_index_of_pandas(file):
    relation = read_relation(file(",userId,Up,It\n0,101,5,\n1,102,,3\n2,103,4,4\n"), ["user", "film"], ["stars"])
    assert relation.labels["user"].tolist() == ["101", "102", "103"]
