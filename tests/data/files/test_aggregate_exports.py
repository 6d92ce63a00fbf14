"""Totals, records and margins as pandas, R, Excel and survey tools write them."""

import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from cobayes.data import Aggregates, FileFormat, InputError, InputWarning, Margins, read_aggregates, read_margins

TOTALS = "item,count\ntea,60\njam,40\nrye,20\n"
COUNTS = {"jam": 40, "rye": 20, "tea": 60}
HAS = [[0, 0, 0], [0, 1, 1], [1, 0, 1]]
MARGINS = "variable,level,count\nheat,gas,60\nheat,oil,40\nhome,flat,30\nhome,house,70\n"
strictly = pytest.mark.filterwarnings("error::cobayes.data.InputWarning")


def records(file, content, **options):
    return read_aggregates(file(TOTALS, "totals.csv"), 100, file(content), **options).records.to_numpy().tolist()


@strictly
@pytest.mark.parametrize(
    "content",
    [
        ",0\ntea,60\njam,40\nrye,20\n",
        "item,0\ntea,60\njam,40\nrye,20\n",
        "product,2023\ntea,60\njam,40\nrye,20\n",
        "dish,2023\ntea,60\njam,40\nrye,20\n".replace("dish", "Product name"),
        ",index,0\n0,tea,60\n1,jam,40\n2,rye,20\n",
        ",item,count\n7,tea,60\n3,jam,40\n5,rye,20\n",
        '"","product","n"\n"1","tea",60\n"2","jam",40\n"3","rye",20\n',
        '"item" "count"\n"1" "tea" 60\n"2" "jam" 40\n"3" "rye" 20\n',
        '"x"\n"tea" 60\n"jam" 40\n"rye" 20\n',
        "n,product\n60,tea\n40,jam\n20,rye\n",
        "0,tea,60\n1,jam,40\n2,rye,20\n",
        "tea,jam,rye\n60,40,20\n",
        ",,,\n,,item,count\n,,tea,60\n,,jam,40\n,,rye,20\n",
    ],
)
def test_totals_with_an_index_or_an_odd_header(file, content):
    assert read_aggregates(file(content), 100).totals.to_dict() == COUNTS


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        (TOTALS + "Total,120\n", "'Total' is a total"),
        (TOTALS + "All,100\n", "'All' is a total"),
        (TOTALS.replace("count\n", "count\nGrand Total,120\n"), "is a total"),
        ("# updated March 3, 2024\n" + TOTALS[11:], "1 comment"),
        (TOTALS.replace("jam", "# checked on March 3, 2024\njam"), "1 comment"),
        (TOTALS + "\nSource: the panel,\n", "1 note"),
        ("Buyers in 2024,\n,\n" + TOTALS, "above the table, from 'Buyers in 2024'"),
        ("product,buyers,remark\ntea,60,\njam,40,new\nrye,20,\n", "'remark'"),
    ],
)
def test_what_is_dropped_from_totals_is_a_warning(file, content, warning):
    with pytest.warns(InputWarning, match=warning):
        assert read_aggregates(file(content), 100).totals.to_dict() == COUNTS


@pytest.mark.parametrize("first", ["tea,", "tea,NA", "tea,-", "tea,*"])
def test_a_first_item_without_a_count_is_never_dropped(file, first):
    with pytest.raises(InputError, match="tea"):
        read_aggregates(file(f"{first}\njam,4\nrye,3\n"), 100)


def test_a_first_row_that_reads_both_ways(file):
    path = file("dish,0\njam,4\nrye,3\n")
    with pytest.raises(InputError, match="--header or --no-header"):
        read_aggregates(path, 100)
    baskets = file("jam,rye\nrye\n", "baskets.csv")
    found = [read_aggregates(path, 100, baskets, form=FileFormat(header=each)) for each in (False, True)]
    assert [each.records.shape for each in found] == [(2, 3), (2, 2)]


def test_an_item_may_be_named_like_a_total_or_a_comment(file):
    with pytest.warns(InputWarning, match="kept as a label"):
        assert len(read_aggregates(file(TOTALS + "All,7\n# of kids,3\n% fat,2\n#1,5\n"), 100).items) == 7
    with pytest.raises(InputError, match=r"--total-rows.*--no-total-rows"):
        read_aggregates(file(TOTALS + "Total,90\n"), 100)
    assert [
        len(read_aggregates(file(TOTALS + "Total,90\n"), 100, total_rows=each).items) for each in (True, False)
    ] == [3, 4]


@pytest.mark.parametrize(
    "content",
    [
        "id,tea,jam,rye\na,1,1,\nb,,,\nc,1,,1\n",
        "tea,jam,rye\n1.0,1.0,\n,,\n1.0,,1.0\n",
        "tea;jam;rye\nx;x;\n;;\nX;;X\n",
        "tea,jam,rye\ntea,jam,\n,,\ntea,,rye\n".replace(
            "tea,jam,rye\ntea,jam,\n,,\ntea,,rye", "jam,tea,rye\njam,tea,\n,,\n,tea,rye"
        ),
        '"tea" "jam" "rye"\n"1" 1 1 NA\n"2" NA NA NA\n"3" 1 NA 1\n',
    ],
)
def test_tick_boxes(file, content):
    with pytest.warns(InputWarning, match="tick boxes"):
        assert records(file, content) == HAS


def test_tick_boxes_in_a_workbook_or_in_memory(file):
    ticks = pd.DataFrame({"tea": [1, None, 1], "jam": [1, None, None], "rye": [None, None, 1]})
    ticks.to_excel(workbook := io.BytesIO(), index=False)
    with pytest.warns(InputWarning, match="tick boxes"):
        assert Aggregates(COUNTS, 100, ticks).records.to_numpy().tolist() == records(file, workbook.getvalue()) == HAS
        assert Aggregates(COUNTS, 100, ticks, blanks="unknown").records.isna().sum().sum() == 2
    assert Aggregates(COUNTS, 100, ticks[:1]).records["rye"].isna().all()


@strictly
@pytest.mark.parametrize(
    "content",
    [
        'r1,"tea,jam"\nr2,\nr3,"rye, tea"\n',
        "id,answers\nr1,tea;jam\nr2,\nr3,rye;tea\n",
        ",id,bought\n0,r1,\"['tea', 'jam']\"\n1,r2,[]\n2,r3,\"['rye', 'tea']\"\n",
        '"tea,jam"\n-\n"rye,tea"\n',
        "r1,tea,jam\nr2\nr3,rye,tea\n",
        ",person,item\n0,al,tea\n1,al,jam\n2,bo,\n3,cy,tea\n4,cy,rye\n",
        '"who" "what"\n"1" "al" "tea"\n"2" "al" "jam"\n"3" "bo" NA\n"4" "cy" "tea"\n"5" "cy" "rye"\n',
        "product,receipt\ntea,1\njam,1\n,2\ntea,3\nrye,3\n",
        '"tea" "jam" "rye"\n"1" 1 1 0\n"2" 0 0 0\n"3" 1 0 1\n',
        ",id,tea,jam,rye\n0,a,1,1,0\n1,b,0,0,0\n2,c,1,0,1\n",
    ],
)
def test_forms_of_records(file, content):
    assert records(file, content) == HAS


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        ("receipt,product,weekday\n1,tea,Mon\n1,jam,Mon\n2,,Mon\n3,tea,Tue\n3,rye,Tue\n", "'weekday'"),
        ("weekday,receipt,product\nMon,1,tea\nMon,1,jam\nMon,2,\nTue,3,tea\nTue,3,rye\n", "'weekday'"),
        ("who,what,quantity\n1,tea,2\n1,jam,1\n2,,\n3,tea,1\n3,rye,3\nTotal,,7\n", "'quantity'"),
        ("id,tea,jam,rye,Total\na,1,1,0,2\nb,0,0,0,0\nc,1,0,1,2\nTotal,2,1,1,4\n", "'Total' is a total"),
        ("age,tea,jam,rye,town\n31,1,1,0,Rye\n45,0,0,0,Ely\n31,1,0,1,Ely\n", "'town'"),
        ("item1,item2\ntea,jam\n-,\nrye,tea\n", "above the baskets"),
        ('items\n"tea,jam"\n-\n"rye,tea"\n', "above the baskets"),
        (
            "id,variable,value\na,tea,1\nb,tea,0\nc,tea,1\na,jam,1\nb,jam,0\nc,jam,0\na,rye,0\nb,rye,0\nc,rye,1\n",
            "'value' says who has it",
        ),
    ],
)
def test_what_is_dropped_from_records_is_a_warning(file, content, warning):
    with pytest.warns(InputWarning) as caught:
        assert records(file, content) == HAS
    assert any(warning in str(each.message) for each in caught)


@pytest.mark.parametrize(
    ("content", "flag", "options"),
    [
        ("customer,receipt,item\nk,1,tea\nk,1,jam\nk,2,\nm,3,tea\nm,3,rye\n", "--person", {"person": "receipt"}),
        ("id,item,ok\n1,tea,1\n1,jam,1\n2,jam,0\n3,tea,1\n3,rye,1\n3,jam,0\n", "--presence", {"presence": "ok"}),
        ("id,item,weight\n1,tea,2\n1,jam,2\n2,,2\n3,tea,2\n3,rye,2\n", "--weights", {"weights": "weight"}),
        ("tea,jam,rye,weight\n1,1,0,2\n0,0,0,2\n1,0,1,2\n", "--weights", {"weights": "weight"}),
    ],
)
def test_records_that_read_two_ways_name_the_flag(file, content, flag, options):
    with pytest.raises(InputError, match=flag):
        records(file, content)
    assert records(file, content, **options) == HAS


@strictly
def test_ids_match_across_files_as_they_do_in_memory(file):
    totals, features = file("item,count\n1,50\n2,40\n", "t.csv"), file(",item,price\n0,2.0,7\n1,1.0,3\n", "f.csv")
    data = read_aggregates(totals, 100, file("person,item\n1,1.0\n1,2.0\n2,\n"), features)
    assert (data.records.to_numpy().tolist(), data.features.to_dict()) == (
        [[0, 0], [1, 1]],
        {"price": {"1": 3, "2": 7}},
    )


@strictly
@pytest.mark.parametrize("convert", [pd.DataFrame, pl.DataFrame, pa.table])
def test_tables_of_any_library(convert):
    totals, features = (
        {"item": list(COUNTS), "count": list(COUNTS.values())},
        {"item": ["tea", "rye", "jam"], "hot": [1, 0, 0]},
    )
    wide = {"id": ["a", "b", "c"], "jam": [False, False, True], "rye": [0, 1, 0], "tea": ["no", "yes", "yes"]}
    long = {"person": ["a", "b", "b", "c", "c"], "item": [None, "rye", "tea", "jam", "tea"]}
    for build, people in ((Aggregates, wide), (read_aggregates, wide), (read_aggregates, long)):
        data = build(convert(totals), 100, convert(people), convert(features))
        assert (data.totals.to_dict(), data.records.to_numpy().tolist()) == (COUNTS, HAS)
        assert data.feature_matrix.tolist() == [[0], [0], [1]]
    counts = pd.read_csv(io.StringIO(MARGINS)).to_dict("list")
    assert Margins(convert(counts), convert({"heat": ["oil"], "home": [None]})).records.fillna(
        -1
    ).to_numpy().tolist() == [[1, -1]]


@pytest.mark.parametrize(
    "extra", ["heat,Total,100\n", "heat,Total,100\nhome,All,100\n", "Total,,200\n", "home,Total,101\n"]
)
def test_a_total_in_margins_is_no_level(file, extra):
    for read in (
        lambda: read_margins(file(MARGINS + extra), rescale=True),
        lambda: Margins(pd.read_csv(file(MARGINS + extra))),
    ):
        with pytest.warns(InputWarning, match="set aside"):
            assert (read().population, read().shape) == (100, (2, 2))


def test_all_can_be_an_answer(file):
    with pytest.warns(InputWarning, match="kept as a label"):
        data = read_margins(file(MARGINS + "rooms,All,50\nrooms,Some,30\nrooms,Few,20\n"))
    assert data.shape == (2, 2, 3)


def test_side_files_of_margins(file):
    joint = ",heat,home,0\n0,gas,flat,20\n1,gas,house,40\n2,oil,flat,10\n3,oil,house,30\n4,gas,All,60\n"
    with pytest.warns(InputWarning) as caught:
        data = read_margins(
            file(",,0\n" + MARGINS.split("\n", 1)[1]),
            file(",heat,home,remark\n0,gas,flat,late\n", "r.csv"),
            joint=[file(joint, "j.csv")],
            features=file(",variable,level,cost\n0,heat,gas,3\n1,heat,oil,5\n", "f.csv"),
        )
    assert (data.known[0, 1].tolist(), list(data.features), len(caught)) == ([[20, 40], [10, 30]], ["cost"], 2)


@strictly
def test_our_own_rounding_of_shares_is_no_disagreement():
    counts = pd.DataFrame({"variable": list("xxxyy"), "level": list("abcab"), "count": [1 / 3] * 3 + [0.5] * 2})
    joint = pd.DataFrame({"x": list("aabbcc"), "y": list("ababab"), "count": 1 / 6})
    data = Margins(counts, joint=joint, population=101, unit="share")
    assert (sorted(data.counts["x"]), sorted(data.counts["y"])) == ([33, 34, 34], [50, 51])
    np.testing.assert_allclose(data.known[0, 1].sum(axis=1), data.counts["x"])


def test_ordered_levels_keep_their_order(file):
    sizes = pd.Categorical(["pony", "cob", "shire", "cob"], ["pony", "cob", "shire"], ordered=True)
    people = pd.DataFrame({"size": sizes, "pay": ["Low", "High", "Medium", "Low"]})
    data = Margins.from_population(people, 2)
    assert (list(data.levels["size"]), list(data.levels["pay"])) == (
        ["pony", "cob", "shire"],
        ["Low", "Medium", "High"],
    )
    counts = data.counts.reset_index().astype(
        {"level": pd.CategoricalDtype([*sizes.categories, "Low", "High", "Medium"], True)}
    )
    assert list(read_margins(file(counts.to_parquet())).levels["pay"]) == ["Low", "High", "Medium"]
