import io
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from planted import blocks, census, drifting, knowledge, shoppers, voters
from planted_areas import residents
from planted_effects import trips
from planted_tables import mixed_table
from typer.testing import CliRunner

from cobayes.cli.app import app
from cobayes.cli.folder import LIST
from cobayes.data import Margins
from cobayes.inference import load

pytestmark = pytest.mark.usefixtures("hasty")
COCLUSTER = "cocluster ratings.csv --axes a,b --values y0 --restarts 2 --max-clusters 5 --out out"


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    everyone, features = shoppers()
    everyone.sum().rename_axis("item").rename("count").to_csv("totals.csv")
    everyone[:12].to_csv("records.csv", index=False)
    features.to_csv("features.csv")
    blocks((20, 12))[0].to_frame().astype({"a": str}).replace({"a": {"0": "=SUM(1)"}}).to_csv(
        "ratings.csv", index=False
    )
    Margins.from_population(census(), 0).counts.to_csv("margins.csv")
    census()[:30].to_csv("people.csv", index=False)
    return lambda line: CliRunner().invoke(app, line.split())


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.name != LIST}


def test_small_areas_from_files(run, tmp_path):
    people = residents(8, 100, known=2, outcomes=2)
    people["county"] = people["area"].cat.codes % 2
    joint = people.value_counts(["area", "x0", "x1"]).reset_index()
    joint.assign(count=joint["count"].astype(str).mask(joint["count"].between(1, 4), "<5")).to_csv(
        "joint.csv", index=False
    )
    people.value_counts(["county", "y1"]).reset_index().to_csv("counties.csv", index=False)
    people[["area", "county"]].drop_duplicates().to_csv("features.csv", index=False)
    counts = people.value_counts(["area", "x0"]).reset_index().rename(columns={"x0": "level"})
    counts.assign(variable="x0").to_csv("areas.csv", index=False)
    people.drop(columns="county").sample(150, random_state=0).to_csv("survey.csv", index=False)
    done = run(
        "crosstab areas.csv --by area --records survey.csv --outcomes x1,y0,y1 --joint joint.csv --joint counties.csv "
        "--features features.csv --method map --include-data --out out"
    )
    assert done.exit_code == 0, done.output
    assert {"outcomes.csv", "areas.csv", "tables.csv", "outcome-1.png", "outcome-2.png"} < set(
        contents(tmp_path / "out")
    )

    def asked(question):
        return pd.read_csv(io.StringIO(run(f"ask out {question}").stdout))

    written = pd.read_csv("out/outcomes.csv").query("variable == 'y0'")
    np.testing.assert_allclose(asked("rates y0 --by area")["rate"], written["rate"], rtol=1e-4)
    np.testing.assert_allclose(asked("baselines y0")["survey"], written["survey"], rtol=1e-4)
    assert "whole areas" in run("ask out baselines y0 --among p,q").stderr
    assert asked("weights")["weight"].sum() == pytest.approx(len(people), rel=1e-4)
    synthetic = asked("population")
    assert synthetic["y1"].value_counts().to_dict() == people["y1"].value_counts().to_dict()


@pytest.mark.parametrize("options", ["--no-check", "--model dirichlet --method map"])
@pytest.mark.long_after(1)
def test_cooccur(run, tmp_path, options):
    done = run(
        f"cooccur totals.csv --population 2000 --records records.csv --features features.csv --out out {options}"
    )
    assert done.exit_code == 0, done.output
    assert set(contents(tmp_path / "out")) == {"pairs.csv", "fit.nc", "lift.png", "pairs.png", "report.html"}
    report = Path("out/report.html").read_text(encoding="utf-8")
    assert "wide records of 12 people x 6 items" in report and "--records records.csv" in report
    assert all(word in report.partition("<pre>cobayes cooccur totals.csv ")[2] for word in options.split())
    pd.testing.assert_frame_equal(pd.read_csv("out/pairs.csv"), load("out/fit.nc").pairs())
    assert "wide records of 12 people x 6 items" in done.stdout
    assert ("Should you trust this?" in done.stdout) == ("no-check" not in options)


def test_crosstab_by_area(run, tmp_path):
    data = Margins.from_population(voters(8), 0, by="area")
    counts = pd.DataFrame(data.area_counts, data.areas, data.counts.index).T.stack()
    counts.rename("count").to_csv("areas.csv")
    done = run("crosstab areas.csv --by area --given vote --method map --out out")
    assert done.exit_code == 0, done.output
    assert {"tables.csv", "areas.csv", "rates.png", "flow.png", "areas.png"} < set(contents(tmp_path / "out"))
    assert "rows are the levels of 'vote'" in done.stdout
    each, whole = pd.read_csv("out/areas.csv"), pd.read_csv("out/tables.csv")
    assert each.groupby(["level_a", "level_b"])["count"].sum().tolist() == pytest.approx(whole["count"].tolist())
    rates = pd.read_csv(io.StringIO(run("ask out table vote --given group --by area").stdout))
    assert rates["rate"].tolist() == pytest.approx((each["count"] / data.area_counts[:, :2].repeat(2)).tolist())
    assert "no column 'place'" in run("crosstab areas.csv --by place --out other").stderr


def test_a_wide_file_of_precincts_and_the_analysts_questions(run):
    everyone = voters(12).assign(vote=lambda frame: frame["vote"].where(frame.index % 4 > 0, "home"))
    wide = pd.concat([pd.crosstab(everyone["area"], everyone[name]) for name in ("group", "vote")], axis=1)
    wide = wide.drop(columns="home").assign(county=wide.index // 6, ward=wide.index % 6)
    wide.to_csv("wide.csv", index=False)
    wide[["ward", "county"]].assign(seat=list("NS" * 6)).to_csv("seats.csv", index=False)
    done = run("crosstab wide.csv --by county,ward --variable group=a,b --variable vote=no,yes --rest home --out out")
    assert done.exit_code == 0, done.output
    assert "Goodman's" in done.stdout
    result = load("out/fit.nc")
    seats = pd.read_csv("seats.csv").set_index(["county", "ward"])["seat"]

    def asked(line):
        return pd.read_csv(io.StringIO(run(f"ask out {line}").stdout))

    for found, expected in [
        (pd.read_csv("out/rates.csv"), result.baselines()),
        (asked("baselines --among no,yes"), result.baselines(among=["no", "yes"])),
        (pd.read_csv("out/gaps.csv"), result.gaps("vote", "group")),
        (asked("gaps vote --given group --by seats.csv"), result.gaps("vote", "group", by=seats)),
        (asked("rates --among no,yes"), result.rates("vote", "group", among=["no", "yes"])),
    ]:
        pd.testing.assert_frame_equal(found, expected, rtol=1e-4)
    assert list(pd.read_csv("out/area_rates.csv"))[:4] == ["county", "ward", "group", "vote"]
    report = Path("out/report.html").read_text(encoding="utf-8")
    assert "neighbourhood" in report and "&#39;group&#39;" in report.partition("The model")[2]


@pytest.mark.long
def test_knowledge_and_questions(run, tmp_path):
    data = knowledge()
    totals = pd.DataFrame(data.published.total, data.segments.index, ["a, b", *data.items[1:]]).astype(object)
    totals.iloc[0, 3] = "<400"
    totals.rename_axis(index="age", columns="item").stack().rename("count").to_csv("totals.csv")
    data.segments.rename_axis("age").rename("size").to_csv("sizes.csv")
    (tmp_path / "known.csv").write_text("item_a,item_b,both\nitem1,item2,0\n")
    (tmp_path / "costs.csv").write_text("item,cost\nitem1,2.5\nitem2,1\nitem3,1\n")
    shoppers(items=4)[0][:9].assign(age="old").rename(columns={"item0": "a, b"}).to_csv("records.csv", index=False)
    given = "totals.csv --population sizes.csv --segment age --known known.csv --records records.csv --outside"
    done = run(f"cooccur {given} --method map --no-check --out out")
    assert done.exit_code == 0, done.output
    result = load("out/fit.nc")
    assert result.data.extras == ["known overlaps", "uncertain totals", "segments"]
    assert result.data.outside
    assert len(pd.read_csv("out/segments.csv").query("segment == 'old'")) == 6
    for question, expected in {
        "count --any-of item1,item2 --any-of item3 --at-least 2": result.count(any_of=data.items[1:], at_least=2),
        "share --all-of item1 --given item3 --segment old": result.share(
            "item1", given={"all_of": "item3"}, segment="old"
        ),
        'frequency "a,\tb",item1': result.frequency(["a, b", "item1"]),
        "reach 2 --keep item3": result.best_reach(2, keep="item3"),
        "reach --among item1,item2,item3 --costs costs.csv --budget 2": result.best_reach(2, ["item2", "item3"]),
    }.items():
        done = CliRunner().invoke(app, ["ask", "out", *(word.replace("\t", " ") for word in question.split(" "))])
        expected = expected.to_frame().T if isinstance(expected, pd.Series) else expected
        pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(done.stdout)), expected.reset_index(drop=True))
    for line, message in {
        "ask out table a": "needs one from crosstab",
        "ask out next": "MAP fit lacks",
        f"cooccur {given} --model dirichlet --out other": "--model copula",
    }.items():
        assert message in run(line).stderr


@pytest.mark.parametrize(
    ("name", "question", "call"),
    [
        ("crosstab", "table x,y z", lambda result: result.table("x", "y", "z")),
        ("corrected", "recommend 3 -k 2 --axis a", lambda result: result.recommend(3, 2, axis="a")),
        ("copula", "next 2", lambda result: result.next_overlaps(2)),
        (
            "copula",
            "count --all-of item0,item1,item2",
            lambda result: result.count(["item0", "item1", "item2"]).to_frame().T,
        ),
    ],
)
@pytest.mark.long_after(1)
def test_ask_answers_from_the_first_saved_fits(run, name, question, call):
    path = Path(__file__).parent.parent / "inference" / "saved" / "1" / f"{name}.nc"
    done = CliRunner().invoke(app, ["ask", str(path), *question.split()])
    expected = call(load(path)).reset_index(drop=True)
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(done.stdout)), expected, check_dtype=False)


def test_cooccur_warns_of_records_that_disagree_with_the_totals(run):
    pd.DataFrame({"item": ["a", "b"], "count": [100, 100]}).to_csv("totals.csv", index=False)
    pd.DataFrame({"a": [1] * 40, "b": [1] * 40}).to_csv("records.csv", index=False)
    done = run("cooccur totals.csv --population 2000 --records records.csv --method map --no-check --out out")
    assert "Warning: The records hold 2 items each, where the totals imply 0.1." in done.output


def test_crosstab(run):
    assert run("crosstab margins.csv --records people.csv --out out").exit_code == 0
    tables = pd.read_csv("out/tables.csv")
    assert list(tables) == ["variable_a", "level_a", "variable_b", "level_b", "count", "count_low", "count_high"]
    assert tables.groupby(["variable_a", "variable_b"])["count"].sum().tolist() == pytest.approx([3000] * 3)


@pytest.mark.parametrize("model", ["corrected", "continuous", "binary", "factor"])
@pytest.mark.long_after(1)
def test_cocluster_and_predict(run, tmp_path, model):
    assert run(f"{COCLUSTER} --model {model}").exit_code == 0
    clusters = pd.read_csv("out/clusters.csv")
    assert list(clusters)[:4] == ["axis", "label", "cluster", "probability"]
    assert "'=SUM(1)" in clusters["label"].tolist()
    (tmp_path / "cells.csv").write_text("b;a\n3;'=SUM(1)\n3;nobody\n")
    done = run("predict out cells.csv")
    predicted = pd.read_csv(io.StringIO(done.stdout))
    assert predicted["new_label"].tolist() == [False, True]
    assert predicted["presence"][0] == pytest.approx(
        load("out/fit.nc").predict(pd.DataFrame({"a": ["=SUM(1)"], "b": [3]}))["presence"].item()
    )
    assert done.stderr.count("Warning") == 1


@pytest.mark.long
def test_cocluster_with_features_and_a_likelihood(run, tmp_path):
    relation, truth = blocks((90, 20), draw=lambda rng, mean: rng.lognormal(mean, 0.3))
    relation.to_frame().to_csv("ratings.csv", index=False)
    pd.DataFrame({"a": range(90), "kind": np.array(["x", "y", "z"])[truth["a"]]}).to_csv("kinds.csv", index=False)
    done = run(f"{COCLUSTER} --model continuous --features a=kinds.csv --likelihood lognormal")
    assert "kind: x 1 against 0" in done.stdout
    assert type(load("out/fit.nc").model.likelihood).__name__ == "LogNormal"
    assert pd.read_csv("out/profiles.csv").query("axis == 'a' and inside == 1")["size"].tolist() == [30] * 3
    (tmp_path / "new.csv").write_text("a,kind\nfirst,x\nsecond,y\nthird,z\n")
    (tmp_path / "cells.csv").write_text("a,b\nfirst,0\nsecond,0\nthird,0\n")
    predicted = pd.read_csv(io.StringIO(run("predict out cells.csv --features a=new.csv").stdout))
    assert predicted["presence"].tolist() == pytest.approx(truth["presence"][:, truth["b"][0]].tolist(), abs=0.12)


@pytest.mark.long
def test_cocluster_with_covariates_and_coarser_groups(run):
    trips(1).to_csv("trips.csv", index=False)
    line = "cocluster trips.csv --axes row,column --values value --covariates age,distance --restarts 1 --out out"
    assert "must name an axis" in run(f"{line} --clusters 2").output
    done = run(f"{line} --clusters row=1")
    assert done.exit_code == 0, done.output
    result = load("out/fit.nc")
    assert pd.read_csv("out/clusters.csv").groupby("axis")["cluster"].nunique().to_dict() == {"row": 1, "column": 2}
    assert len(pd.read_csv("out/blocks.csv")) == 2
    assert "distance" in Path("out/report.html").read_text(encoding="utf-8")

    def asked(question):
        return pd.read_csv(io.StringIO(run(question).stdout))

    pd.testing.assert_frame_equal(pd.read_csv("out/effects.csv"), result.effects())
    pd.testing.assert_frame_equal(asked("ask out effects"), result.effects())
    assert asked("ask out hierarchy row")["fall"].tolist() == pytest.approx(result.hierarchy("row")[:, 2])
    assert (asked("ask out clusters column 1")["cluster"].max(), len(asked("ask out blocks --clusters row=1"))) == (
        0,
        2,
    )
    expected = result.recommend(["3", "4"], 2, among=list("012345"), exclude=["0"])
    assert asked("ask out recommend 3,4 2 --among 0,1,2,3,4,5 --exclude 0")["score"].tolist() == pytest.approx(
        expected["score"]
    )
    expected = result.predict(trips(1).drop(columns="value"))["value_mean"]
    assert asked("predict out trips.csv")["value_mean"].tolist() == pytest.approx(expected)


@pytest.mark.long
def test_cocluster_in_time(run, tmp_path):
    frame, truth = drifting()
    months = np.array(["Nov 2019", "Dec 2019", "Jan 2020", "Feb 2020", "Mar 2020", "Apr 2020"])
    frame.assign(t=months[frame["t"]]).sample(frac=1, random_state=0).to_csv("ties.csv", index=False)
    done = run("cocluster ties.csv --axes a,b --time t --undirected --restarts 1 --max-clusters 6 --out out")
    assert "<DynamicIRM" in done.stdout
    assert "flow.png" in contents(tmp_path / "out")
    assert list(pd.read_csv("out/clusters.csv"))[:5] == ["axis", "label", "t", "cluster", "probability"]
    moved = pd.read_csv("out/moves.csv").groupby("t").size()
    assert moved[months[1:]].tolist() == pytest.approx(np.count_nonzero(np.diff(truth, axis=0), axis=1), abs=1)
    likeliest = pd.read_csv(io.StringIO(run("ask out forecast 3").stdout))
    likeliest[["a", "b"]].assign(t="May 2020").to_csv("cells.csv", index=False)
    assert pd.read_csv(io.StringIO(run("predict out cells.csv").stdout))["presence"].equals(likeliest["presence"])


@pytest.mark.parametrize(
    ("steps", "option", "order"),
    [
        (["during", "before"], "--steps before,during", "before < during"),
        (["2024-01-09 10:00", "2024-01-02 11:00"], "--every W", "2024-01-01 < 2024-01-08"),
    ],
)
def test_steps_are_listed_or_binned(run, steps, option, order):
    pd.DataFrame({"a": list("xxyz"), "b": list("yzzw"), "t": steps * 2}).to_csv("ties.csv", index=False)
    done = run(f"cocluster ties.csv --axes a,b --time t {option} --undirected --restarts 1 --max-clusters 2 --out out")
    assert done.exit_code == 0, done.output
    assert order in done.stdout and order in repr(load("out/fit.nc").data)


def test_a_warning_that_names_a_person_stays_out_of_the_report(run, tmp_path):
    (tmp_path / "totals.csv").write_text("item,count\ntea,60\njam,30\n")
    (tmp_path / "records.csv").write_text("person,item,remark\nO'Hara,tea,\no'hara,jam,\nKim,tea,late\nKIM,jam,\n")
    done = run("cooccur totals.csv --population 100 --records records.csv --method map --no-check --out out")
    report = Path("out/report.html").read_text(encoding="utf-8").casefold()
    assert "O'Hara" in done.stderr and "KIM" in done.stderr
    assert "differ only in case" in report and "remark" in report
    assert "hara" not in re.findall(r"\w+", report) and "kim" not in re.findall(r"[\w/+]+", report)


@pytest.mark.parametrize("option", ["--undirected", "--time c"])
def test_what_cannot_be_sharded_is_refused_with_the_reason(run, monkeypatch, option):
    monkeypatch.setattr("cobayes.cli.launch.place", lambda: (0, 2))
    done = run(f"{COCLUSTER} {option}")
    assert (done.exit_code, "without torchrun" in done.stderr) == (2, True)


def test_earlier_results_are_replaced_only_whole_and_with_force(run, tmp_path, monkeypatch):
    def full_disk(*_, **__):
        raise OSError(28, "No space left on device")

    run(COCLUSTER)
    (tmp_path / "out" / "notes.txt").write_text("mine")
    before, refused = contents(tmp_path / "out"), run(COCLUSTER)
    assert (refused.exit_code, "--force" in refused.stderr) == (2, True)
    with monkeypatch.context() as patch:
        patch.setattr("cobayes.inference.report.drawing.save_plot", full_disk)
        failed = run(f"{COCLUSTER} --force --seed 1")
    assert (failed.exit_code, "No space" in failed.stderr) == (1, True)
    assert contents(tmp_path / "out") == before
    assert run("crosstab margins.csv --out out --force").exit_code == 0
    assert set(contents(tmp_path / "out")) == {"tables.csv", "tables.png", "fit.nc", "report.html", "notes.txt"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("cooccur totals.csv --population 10 --out out", "above the population"),
        ("cooccur nothing.csv --population 10 --out out", "nothing.csv"),
        ("cooccur totals.csv --population 2000 --out totals.csv", "not a folder"),
        ("cooccur totals.csv --population 2000 --level 90 --out out", "level"),
        ("cocluster ratings.csv --axes a,z --out out", "no column 'z'"),
        ("cocluster ratings.csv --axes a,b --likelihood ordinal --out out", "needs --values"),
        ("cocluster ratings.csv --axes a,b --features features.csv --out out", "movie=films.csv"),
        ("cocluster ratings.csv --axes a,b --model dynamic --out out", "--time"),
        ("crosstab totals.csv --out out", "variable, level, count"),
        ("predict totals.csv ratings.csv", "not a saved fit"),
    ],
)
def test_bad_input_exits_2_with_one_message(run, tmp_path, line, message):
    done = run(line)
    assert (done.exit_code, len(done.stderr.splitlines())) == (2, 1)
    assert message in done.stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.long
def test_an_input_in_the_folder_is_never_replaced(run, tmp_path):
    (tmp_path / "out").mkdir()
    ratings = (tmp_path / "ratings.csv").read_bytes()
    for name in ("pairs.csv", "clusters.csv"):
        (tmp_path / "out" / name).write_bytes(ratings)
    refused = run(COCLUSTER.replace("ratings.csv", "out/clusters.csv") + " --force")
    assert (refused.exit_code, "is an input" in refused.stderr) == (2, True)
    (tmp_path / "out" / "clusters.csv").unlink()
    for _ in range(2):
        assert run(COCLUSTER.replace("ratings.csv", "out/pairs.csv") + " --force").exit_code == 0
    assert (tmp_path / "out" / "pairs.csv").read_bytes() == ratings


def test_a_console_without_a_labels_letters(run, tmp_path):
    (tmp_path / "totals.csv").write_text("item,count\n\u0141\xf3d\u017a,60\njam,30\nTotal,90\n", encoding="utf-8")
    done = CliRunner(charset="cp1252").invoke(
        app, ["cooccur", "totals.csv", "--population", "100", "--no-check", "--out", "out"]
    )
    assert done.exit_code == 0, done.output
    assert "Warning: The item 'Total' is a total" in done.stderr
    assert "\u0141\xf3d\u017a" in (tmp_path / "out" / "pairs.csv").read_text(encoding="utf-8")


def test_help_imports_nothing_heavy():
    shown = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "cobayes.cli", "--help"], capture_output=True, text=True, check=True
    )
    assert "cocluster" in shown.stdout
    assert not {"torch", "pandas"} & set(shown.stderr.split())


@pytest.mark.long
def test_cocluster_without_axes_fills_a_table(run, tmp_path):
    frame = mixed_table(80)[0].round(4)
    frame = frame.assign(job=frame["job"].replace("cook", "=1+1"), code=[f"{at:03}" for at in range(80)])
    frame.astype(object).mask(np.eye(80, 11, dtype=bool)).to_csv("table.csv", index=False)
    done = run("cocluster table.csv --types code=ignored,stars=categorical --restarts 1 --max-clusters 5 --out out")
    assert done.exit_code == 0, done.output
    given, filled = (pd.read_csv(name, dtype={"code": str}) for name in ("table.csv", "out/filled.csv"))
    assert filled.drop(columns="code").notna().all().all()
    assert set(filled["job"]) == {"'=1+1", "clerk", "nurse", "pilot"}
    pd.testing.assert_frame_equal(filled.mask(given.isna()).drop(columns="job"), given.drop(columns="job"), False)
    assert pd.read_csv("out/columns.csv").set_index("column")["type"]["stars"] == "categorical"
    assert list(pd.read_csv("out/outliers.csv")) == ["row", "column", "value", "expected", "surprise"]
    drawn = pd.read_csv(io.StringIO(run("ask out impute --draws 2 --rows table.csv").stdout))
    assert (len(drawn), drawn["height"].hasnans) == (160, False)
    assert "--values needs --axes" in run("cocluster table.csv --values height --out other").output
