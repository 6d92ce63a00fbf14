"""Files that look like another layout, and totals under other names."""

import pandas as pd
import pytest

from cobayes.data import (
    Aggregates,
    FileFormat,
    InputError,
    InputWarning,
    Relation,
    read_aggregates,
    read_margins,
    read_relation,
)

pytestmark = pytest.mark.filterwarnings("ignore::cobayes.data.InputWarning")
COUNTS = {"jam": 30, "rye": 20, "tea": 40}
ROWS = "tea,40\nrye,20\njam,30\n"
STARS = {("1", "10"): 5, ("1", "20"): 2, ("2", "10"): 4, ("3", "10"): 3, ("3", "20"): 1}
LONG = pd.DataFrame([(int(user), int(film), stars) for (user, film), stars in STARS.items()])
MARGINS = "heat,gas,60\nheat,oil,40\nsex,f,55\nsex,m,45\n"


def stars(source, **options):
    frame = read_relation(source, ["user", "film"], ["stars"], **options).to_frame()
    return frame.set_index(["user", "film"])["stars"].to_dict()


@pytest.mark.parametrize(
    "content",
    [
        "item,count\n" + ROWS + "All items,90\n",
        "item,count\nBase,100\n" + ROWS + "NULL,90\n",
        "item,count\ntea,40\nrye,20\nDry Total,60\njam,30\nWet Total,30\nGrand Total,90\n",
        "Row Labels,Count of id\n" + ROWS + "(blank),\n,90\n",
        "item,count\n" + ROWS + "\nSource: ONS, 21\n",
        "Population,100\n\nproduct,buyers\n" + ROWS,
        "item,n,percent\ntea,40,44.4\nrye,20,22.2\njam,30,33.3\n",
        " item | count\n------+------\n tea | 40\n rye | 20\n jam | 30\n(3 rows)\n",
        "| item | count |\n|---|---|\n| tea | 40 |\n| rye | 20 |\n| jam | 30 |\n",
    ],
)
def test_totals(file, content):
    with pytest.warns(InputWarning):
        assert read_aggregates(file(content), 100).totals.to_dict() == COUNTS


@pytest.mark.filterwarnings("error")
def test_a_label_that_only_sounds_like_a_total_passes_without_a_word(file):
    assert len(read_aggregates(file("item,count\n" + ROWS + "All Bran,7\nTotal Recall,9\n"), 100).items) == 5
    everyone = pd.DataFrame({"all": [1, 1], "a": [1, 0], "b": [0, 1]})
    assert Aggregates({"all": 100, "a": 60, "b": 40}, 100, everyone).records.shape == (2, 3)
    assert len(stars(file("user,It,Up,Mean Girls\nal,1,2,5\nbo,4,4,1\n"))) == 6


def test_counts_are_told_from_ids_and_percentages(file):
    assert read_aggregates(file("n,product_id\n40,7\n30,8\n"), 100).totals.to_dict() == {"7": 40, "8": 30}
    path = file("item,%\n" + ROWS)
    for read in (lambda: read_aggregates(path, 200), lambda: Aggregates(pd.Series(COUNTS, name="percent"), 200)):
        with pytest.raises(InputError, match="--unit"):
            read()
    assert read_aggregates(path, 200, unit="percent").totals["tea"] == 80


@pytest.mark.parametrize(
    "content",
    [
        "heat,All persons,100\nsex,All persons,100\n" + MARGINS,
        MARGINS + "sex,Both sexes,100\n",
        MARGINS + "heat,NULL,100\nsex,NULL,100\nNULL,NULL,200\n",
        "heat,gas,60\n,oil,40\nsex,f,55\n,m,45\n",
    ],
)
def test_margins(file, content):
    with pytest.warns(InputWarning):
        assert read_margins(file("variable,level,count\n" + content)).counts.tolist() == [60, 40, 55, 45]


def test_one_joint_table_and_true_in_any_case(file):
    margins = file("variable,level,count\nheat,gas,60\nheat,oil,40\nowns,TRUE,55\nowns,FALSE,45\n")
    joint = pd.DataFrame({"heat": ["gas", "gas", "oil"], "owns": [True, False, False], "n": [55, 5, 40], "prop": 0.5})
    assert read_margins(margins, joint=joint).known[0, 1].tolist() == [[5, 55], [40, 0]]


@pytest.mark.parametrize(
    "content",
    [
        "ResponseId,Q1_1,Q1_2,Q1_3\nR1,tea,jam,\nR2,tea,,\nR3,,,rye\n",
        "tea,jam,\ntea,,\n,,rye\n",
        'Timestamp,Foods\n10:00,"tea, jam"\n10:00,tea\n10:01,rye\n',
        'ID,Email,Foods\n1,none,"tea;jam"\n2,none,tea\n3,none,rye\n',
        'ResponseId,Q1\nResponse ID,Which?\n"{""ImportId"":""_id""}",x\nR1,"tea,jam"\nR2,tea\nR3,rye\n',
        "name,tea,jam,rye\nal,1,1,\nbo,1,,\ncy,,,1\n,,,\n,,,\n",
        "tea;jam;rye\nJa;Ja;Nein\nWAHR;FALSCH;FALSCH\nnein;nein;ja\n",
        "tea,jam\ntea\nrye\nSource: the till\n",
        pd.DataFrame({"id": [1, 2, 3], "foods": [["tea", "jam"], ["tea"], ["rye"]]}).to_parquet(),
    ],
    ids=range(9),
)
def test_records(file, content):
    records = read_aggregates(pd.Series(COUNTS), 100, file(content)).records
    assert sorted(records.to_numpy().tolist()) == [[0, 0, 1], [0, 1, 0], [1, 0, 1]]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("id,client,product\n1,al,tea\n2,al,jam\n3,bo,tea\n", "'id', 'client'.*--person"),
        ("id,item,value\n1,tea,1\n1,jam,2\n2,tea,2\n2,jam,1\n", "'value'.*--presence"),
        ("id,item,qty\n1,tea,3\n1,jam,0\n2,tea,2\n", "'qty'.*--presence"),
        ("item,p1,p2,p3\ntea,1,1,0\njam,1,0,0\nrye,0,0,1\n", "Transpose"),
    ],
)
def test_records_that_could_be_misread(file, content, cause):
    with pytest.raises(InputError, match=cause):
        read_aggregates(pd.Series(COUNTS), 100, file(content))


def test_features_go_by_their_ids_and_not_by_row_numbers(file):
    features = file('"","ref","price"\n"1",3,1\n"2",1,3\n"3",2,2.5\n')
    data = read_aggregates(pd.Series([40, 30, 20], ["1", "2", "3"]), 100, features=features)
    assert data.features.to_dict("list") == {"price": [3, 2.5, 1]}


@pytest.mark.parametrize(
    "content",
    [
        "userId,10,20\n1,5,2\n2,4,\n3,3,1\n",
        "Timestamp,user,10,20\n1/5/24 10:00,1,5,2\n1/5/24 10:01,2,4,..\n1/5/24 10:01,3,3,1\n",
        "film \\ user,1,2,3\n10,5,4,3\n20,2,,1\n",
        "user,10,20,Avg\n1,5,2,3.5\n2,4,,4\n3,3,1,2\nMean,4,1.5,\nSD,1,0.71,\n",
        "Sum of stars,film,\nuser,10,20\n1,5,2\n2,4,\n3,3,1\n",
        LONG.set_axis(["user", "film", "stars"], axis=1).pivot_table(["stars"], "user", "film").to_csv(),
        "user,film,stars\n" + LONG.to_csv(index=False, header=False) + "1,NULL,7\nNULL,NULL,15\n",
    ],
)
def test_ratings(file, content):
    assert stars(file(content)) == STARS


def test_frames_as_pandas_leaves_them():
    long = LONG.set_axis(["user", "film", "stars"], axis=1)
    clean, indexed = Relation.from_frame(long, ["user", "film"], "stars"), long.set_index(["user", "film"])
    assert stars(LONG) == STARS
    for found in (
        Relation.from_frame(indexed, clean.axes, "stars"),
        Relation.from_wide(indexed.unstack(), clean.axes, "stars"),
        Relation.from_wide(indexed["stars"].unstack().rename_axis("userId").reset_index(), clean.axes, "stars"),
    ):
        assert found.to_frame().to_numpy().tolist() == clean.to_frame().to_numpy().tolist()


def test_a_first_row_of_numbers_that_could_be_a_header(file):
    with pytest.raises(InputError, match="--header"):
        stars(path := file(LONG.to_csv(index=False)))
    assert stars(path, form=FileFormat(header=True)) == STARS
    assert stars(path, form=FileFormat(header=False)) == STARS | {("0", "1"): 2}
    with pytest.raises(InputError, match="--layout wide"):
        stars(path := file("Country,2020,2021\nFR,5,2\nDE,4,1\n"))
    assert stars(path, layout="wide")["DE", "2021"] == 1


@pytest.mark.parametrize(
    "content",
    [
        '"user" "film" "stars"\n"1" "al" "\\"Up\\" again" 4\n',
        'user\tfilm\tstars\nal\t"Up" again\t4\n',
        '"user"\t"film"\t"stars"\n"al"\t"\\"Up\\" again"\t4\n',
    ],
)
def test_quotes_inside_a_label(file, content):
    assert stars(file(content)) == {("al", '"Up" again'): 4}


def test_an_id_that_r_wrote_with_an_exponent(file):
    data = read_aggregates(file("item,count\n100000,40\n7,30\n"), 100, file("person,item\nal,1e+05\n", "records"))
    assert data.records.to_numpy().tolist() == [[0, 1]]


def test_impossible_cells_with_their_reasons(file):
    margins = file("variable,level,count\n" + MARGINS + "age,old,50\nage,young,50\n")
    with pytest.warns(InputWarning, match="'reason'"):
        assert len(read_margins(margins, impossible=file("heat,sex,reason\noil,f,law\n", "cells")).impossible) == 1
    with pytest.raises(InputError, match="'years'"):
        read_margins(margins, impossible=file("heat,sex,years\noil,f,old\n", "cells"))
