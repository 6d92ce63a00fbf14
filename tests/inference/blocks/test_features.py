"""Features of rows and columns: they predict new labels, describe clusters, and do no harm when they are noise."""

import numpy as np
import pandas as pd
import pyro
import pytest
import torch
from planted import blocks, fit

from cobayes import analysis
from cobayes.data import InputError, InputWarning, Relation, read_relation
from cobayes.inference import from_guide, load
from cobayes.models import IRM, ContinuousIRM, CorrectedIRM, FactorIRM

WHOLE, TRUTH = blocks((150, 30))
RNG = np.random.default_rng(0)
ROWS = pd.DataFrame({"kind": np.array(["ant", "bee", "cat"])[TRUTH["a"]], "noise": RNG.normal(size=150)}).rename_axis(
    "a"
)
ROWS.loc[:100:9, "kind"] = ROWS.loc[::7, "noise"] = np.nan
FRAME = WHOLE.to_frame()
KNOWN = Relation.from_frame(FRAME[FRAME["a"] < 120], ["a", "b"], ["y0"])
NEW = WHOLE.cell_frame(np.indices((30, 30)).reshape(2, -1) + np.array([[120], [0]]))
SMALL = {"max_clusters": 5}


def errors(predicted):
    at = TRUTH["a"][predicted["a"]], TRUTH["b"][predicted["b"]]
    columns = {"presence": TRUTH["presence"][at], "y0_mean": TRUTH["mean"][at][:, 0]}
    return [analysis.rmse(true, predicted[name]) / true.std() for name, true in columns.items() if name in predicted]


@pytest.mark.parametrize("model", [IRM, ContinuousIRM, CorrectedIRM, FactorIRM])
@pytest.mark.long_after(1)
def test_a_new_label_is_predicted_from_its_features(model, tmp_path):
    result = fit(model(**SMALL), KNOWN.with_features({"a": ROWS[:120]}), restarts=1)
    predicted = result.predict(NEW, level=None, features={"a": ROWS[120:]})
    assert predicted["new_label"].all()
    assert max(errors(predicted)) < 0.35
    with pytest.warns(InputWarning, match="typical member"):
        assert min(errors(result.predict(NEW, level=None))) > 0.5
    result.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(load(tmp_path / "fit.nc").predict(NEW, level=None, features={"a": ROWS}), predicted)


@pytest.fixture(scope="module")
def result():
    return fit(ContinuousIRM(**SMALL), KNOWN.with_features({"a": ROWS}), restarts=1)


def test_entries_outweigh_features_once_there_are_enough(result):
    label = 120 + int(np.argmax(TRUTH["a"][120:] == 0))
    numbers = result.clusters("a").groupby(TRUTH["a"][:120])["cluster"].first()
    entries, wrong = FRAME[FRAME["a"] == label], {"a": ROWS.loc[[label]].assign(kind="cat")}
    assert result.assign(entries, features=wrong)["cluster"].item() == numbers[0]
    unseen = pd.DataFrame({"a": label, "b": np.setdiff1d(range(30), entries["b"][:1])})
    little = result.assign(entries[:1].assign(y0=np.nan), unknown=unseen, features=wrong)
    assert little["cluster"].item() == numbers[2]


@pytest.mark.parametrize("model", [CorrectedIRM, FactorIRM])
@pytest.mark.long_after(1)
def test_a_new_label_with_sites_of_its_own_is_predicted_from_features_and_entries(model):
    result = fit(model(**SMALL), KNOWN.with_features({"a": ROWS}), restarts=1)
    assert max(errors(result.extend(FRAME[FRAME["a"] >= 120]).predict(NEW))) < 0.5


def test_profiles_are_the_means_inside_and_outside(result):
    profiles, clusters = result.profiles("a"), result.clusters("a")["cluster"]
    for cluster, rows in profiles.groupby("cluster"):
        first, inside = rows.iloc[0], clusters == cluster
        assert (first["feature"], first["inside"], first["outside"]) == (
            f"kind: {ROWS[:120][inside]['kind'].mode()[0]}",
            1,
            0,
        )
        noise = rows.set_index("feature").loc["noise"]
        assert noise[["size", "inside"]].tolist() == pytest.approx([inside.sum(), ROWS[:120][inside]["noise"].mean()])
        assert abs(noise["z"]) < 3 < first["z"]
        assert inside[list(map(int, first["typical"].split("; ")))].all()
    assert result.profiles("b")["feature"].isna().tolist() == [True, True]


def test_features_tell_of_activity_and_offset():
    size, rng = np.linspace(0, 1, 300), np.random.default_rng(0)
    values = np.where(
        rng.random((300, 30)) < 0.05 + 0.4 * size[:, None], rng.normal(2 * size[:, None], 1, (300, 30)), np.nan
    )
    relation = Relation.from_array(values, ["a", "b"], features={"a": pd.DataFrame({"size": size}).rename_axis("a")})
    new = pd.DataFrame({"size": [0.15, 0.85]}, ["small", "large"])
    result = fit(CorrectedIRM(max_clusters=1, max_raises=0), relation, restarts=1)
    cells = pd.MultiIndex.from_product([new.index, range(30)], names=["a", "b"]).to_frame(index=False)
    means = result.predict(cells, features={"a": new}).groupby("a", sort=False).mean()
    assert means["presence"].tolist() == pytest.approx([0.11, 0.39], abs=0.04)
    assert means["value_mean"].tolist() == pytest.approx([0.3, 1.7], abs=0.25)


def test_noise_gives_new_labels_nothing_to_differ_by():
    noise = pd.DataFrame(RNG.normal(size=(150, 8))).rename_axis("a")
    predicted = fit(ContinuousIRM(**SMALL), KNOWN.with_features({"a": noise}), restarts=1).predict(NEW)
    assert predicted.groupby("b")["presence"].std().max() < 0.02


class Blind(torch.nn.Module):
    def forward(self, features):
        return features[:, -2:]  # the noise, and whether it is blank


def test_a_network_of_your_own_replaces_the_default(tmp_path):
    relation, nn = KNOWN.with_features({"a": ROWS}), torch.nn
    assert min(errors(fit(ContinuousIRM(network=Blind(), **SMALL), relation, restarts=1).predict(NEW))) > 0.5
    model = ContinuousIRM(
        network=nn.Sequential(nn.LazyLinear(8), nn.BatchNorm1d(8), nn.Tanh(), nn.Dropout(0.1)), **SMALL
    )
    (result := fit(model, relation, restarts=1)).save(tmp_path / "fit.nc")
    predicted = result.predict(NEW)
    assert max(errors(predicted)) < 0.35
    pd.testing.assert_frame_equal(load(tmp_path / "fit.nc", model=model).predict(NEW), predicted)
    with pytest.raises(InputError, match="LazyLinear"):
        fit(IRM(network=nn.Linear(99, 2)), relation)


@pytest.mark.usefixtures("hasty")
def test_your_own_loop_trains_the_network(own_store):
    model, relation = IRM(max_clusters=3), KNOWN.with_features({"a": ROWS})
    svi = pyro.infer.SVI(
        model.model, model.guide, pyro.optim.Adam({"lr": 0.1}), pyro.infer.TraceEnum_ELBO(max_plate_nesting=2)
    )
    for _ in range(80):
        svi.step(relation)
    assert from_guide(model, relation, model.guide).predict(NEW).groupby("b")["presence"].std().min() > 0.08


@pytest.mark.parametrize("dates", [None, "%d %b %Y", "%d/%m/%Y", "%B %d, %Y"])
def test_a_file_of_features_reads_as_the_table_does(tmp_path, dates):
    rows = ROWS.assign(born=pd.date_range("1990-01-01", periods=150, freq="40D"), tags=["x|y", "y", "z"] * 50)
    rows.sample(frac=1, random_state=0).to_csv(tmp_path / "rows.csv", sep=";", decimal=",", date_format=dates)
    found = read_relation(KNOWN.to_frame(), ["a", "b"], ["y0"], features={"a": tmp_path / "rows.csv"})
    encoded, expected = (each.encoded_features["a"] for each in (found, KNOWN.with_features({"a": rows})))
    assert {"born", "tags: x", "kind: blank"} < set(encoded)
    pd.testing.assert_frame_equal(encoded.set_axis(expected.index), expected)


@pytest.mark.parametrize(
    ("features", "message"),
    [
        (ROWS, "whose they are"),
        ({"c": ROWS}, "axis of features"),
        ({"a": ROWS.set_axis(range(500, 650)).rename_axis("a")}, "none of its labels"),
        ({"a": pd.concat([ROWS, ROWS[:1]])}, "twice|more than once|repeat"),
        ({"a": ROWS.assign(noise=np.inf)}, "noise"),
        ({"a": ROWS.assign(kind=1, noise=2)}, "cannot tell its labels apart"),
    ],
)
def test_bad_features_are_named(features, message):
    with pytest.raises(InputError, match=message):
        KNOWN.with_features(features)
