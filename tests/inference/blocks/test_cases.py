"""Ordinary tables: their clusters, their holes and their odd cells."""

import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
from bounds import on_average
from planted import fit
from planted_tables import mixed_table
from sklearn.base import clone
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from cobayes import analysis
from cobayes.data import InputError, InputWarning, Relation
from cobayes.inference import load
from cobayes.models import CorrectedIRM, FactorIRM, Measured, StudentT

EVERYONE, GROUPS = mixed_table(460)
EVERYONE = EVERYONE.astype({"weight": "Int64", "visits": "Int64", "smokes": "boolean"}).set_axis(range(460, 0, -1))
HIDDEN = pd.DataFrame(np.random.default_rng(0).random(EVERYONE.shape) < 0.15, EVERYONE.index, EVERYONE.columns)
FRAME, NEW = EVERYONE.mask(HIDDEN)[:400], EVERYONE.mask(HIDDEN)[400:]
CONTINUOUS = ["balance", "drift", "height", "weight", "income"]
SMALL = {"max_clusters": 8}


@pytest.fixture(scope="module")
def result():
    return fit(CorrectedIRM(**SMALL), Relation.from_table(FRAME), restarts=2)


def error_of(filled):
    """As a ratio to that of the true groups' own means."""
    truth = EVERYONE[CONTINUOUS].astype(float)
    gaps = (each.loc[filled.index] - truth for each in (filled[CONTINUOUS], truth.groupby(GROUPS).transform("mean")))
    ours, least = ((each / truth.std()).where(HIDDEN).astype(float).pow(2).mean().mean() for each in gaps)
    return (ours / least) ** 0.5


def test_the_groups_are_found_in_closed_form(result):
    found = result.clusters("row", k=3)
    assert (result.method, list(found["label"])) == ("vb", list(FRAME.index))
    assert analysis.adjusted_rand_index(found["cluster"].to_numpy(), GROUPS[:400]) > 0.85
    assert list(result.clusters("column")["label"]) == list(FRAME)
    assert len(result.hierarchy("column")) == result.clusters("column")["cluster"].max()
    assert result.blocks()["entries"].sum() == FRAME.count().sum()
    assert set(CONTINUOUS) < set(result.profiles("row")["feature"])


def test_holes_are_filled_in_the_frames_own_terms(result):
    filled = result.impute()
    assert filled.dtypes.equals(FRAME.dtypes)
    assert filled.notna().all().all()
    pd.testing.assert_frame_equal(filled.mask(HIDDEN[:400]), FRAME)
    assert error_of(filled) < 1.1
    truth = EVERYONE[["smokes", "job", "health"]][:400]
    usual = truth.groupby(GROUPS[:400]).transform(lambda own: own.mode()[0])
    ours, best = ((each[list(truth)] == truth).where(HIDDEN).astype(float).mean().mean() for each in (filled, usual))
    assert ours > best - 0.07  # which knows the groups, and has seen these cells


def test_intervals_hold_the_truth_and_stay_in_range(result):
    found, truth = result.impute(level=0.9), EVERYONE[:400]
    holds = [
        truth[name].between(found[f"{name}_low"], found[f"{name}_high"])[FRAME[name].isna()] for name in CONTINUOUS
    ]
    assert pd.concat(holds).mean() == pytest.approx(0.9, abs=0.04)
    assert (found["stars_low"].min(), found["stars_high"].max(), found["visits_low"].min()) == (1, 5, 1)
    assert found["income_low"].min() > 0
    is_hole = FRAME["job"].isna()
    assert found["job_probability"][is_hole].mean() == pytest.approx(
        (found["job"] == truth["job"])[is_hole].mean(), abs=0.12
    )


@pytest.mark.long
def test_draws_keep_the_spread_and_a_rows_holes_go_together():
    frame = (
        EVERYONE[CONTINUOUS]
        .astype(float)
        .assign(twin=EVERYONE["height"] + 20 * GROUPS, other=30.5 * GROUPS + EVERYONE["drift"])
    )
    frame["job"] = np.array(list("abc"))[GROUPS]
    frame.iloc[:100] = np.nan
    drawn = fit(CorrectedIRM(**SMALL), Relation.from_table(frame), restarts=1).impute(draws=3)
    assert not drawn[0].equals(drawn[1])
    holes = pd.concat([each[:100] for each in drawn])
    assert (holes[CONTINUOUS].std() / frame[CONTINUOUS].std())[:4].tolist() == pytest.approx([1] * 4, abs=0.15)
    assert (holes["job"] == np.array(list("abc"))[(holes["other"] / 30.5).round().clip(0, 2).astype(int)]).mean() > 0.95


def test_new_rows_are_filled_and_placed(result):
    assert error_of(result.impute(NEW)) < 1.2
    assert analysis.adjusted_rand_index(result.assign(NEW)["cluster"].to_numpy(), GROUPS[400:]) > 0.75
    with pytest.warns(InputWarning, match="has not seen 'monk'"):
        assert result.impute(NEW[:1].assign(job="monk"))["job"].tolist() == ["monk"]


@pytest.mark.parametrize("factor", [10, 0.1])
@pytest.mark.usefixtures("hasty")
@pytest.mark.long_after(1)
def test_a_slipped_decimal_point_comes_first(factor):
    frame = FRAME[:150].copy()
    row = frame["height"].first_valid_index()
    frame.loc[row, "height"] *= factor
    first, second = fit(CorrectedIRM(**SMALL), Relation.from_table(frame), restarts=1).outliers(2).itertuples()
    assert (first.row, first.column, first.value) == (row, "height", frame.loc[row, "height"])
    assert first.expected == pytest.approx(170, abs=20)
    assert first.surprise > 3 * second.surprise


def test_like_columns_cluster_together_whatever_their_units():
    generator, groups = np.random.default_rng(0), np.arange(150) % 3
    frame = pd.DataFrame([(3 * (groups == at % 2) + generator.normal(size=150) - 1) * 10.0**at for at in range(6)]).T
    found = fit(CorrectedIRM(**SMALL), Relation.from_table(frame), restarts=1).clusters("column")["cluster"]
    assert found.tolist() == [0, 1] * 3


def test_holes_make_clusters_only_if_they_are_said_to_tell_something():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 10)))
    frame.iloc[:60, :4] = frame.iloc[60:, 6:] = np.nan
    plain, told = (
        fit(CorrectedIRM(**SMALL), Relation.from_table(frame, absences=each), restarts=1) for each in (False, True)
    )
    assert plain.clusters("row")["cluster"].nunique() == 1
    assert told.clusters("row")["cluster"].tolist() == [0] * 60 + [1] * 60


def test_a_columns_likelihood_and_the_scales_prior_can_be_swapped(result):
    data = Relation.from_table(FRAME[:100])
    swapped = fit(CorrectedIRM(likelihood={"height": StudentT()}, max_clusters=4), data, restarts=1)
    assert (swapped.method, swapped.impute()["height"].mean()) == ("svi", pytest.approx(170, abs=2))
    held = fit(CorrectedIRM(likelihood=Measured(scale_prior=dist.LogNormal(0.0, 1e-3)), **SMALL), data, restarts=1)
    free, fixed = (each.factors("numbers_column")["scale"].std() for each in (result, held))
    assert fixed < 0.005 < 0.05 < free
    with pytest.raises(InputError, match="Unknown column: 'hight'"):
        fit(CorrectedIRM(likelihood={"hight": StudentT()}), data)


def test_factors_take_a_table_too():
    found = fit(FactorIRM(**SMALL), Relation.from_table(FRAME), restarts=1)
    assert (found.method, error_of(found.impute()) < 1.1) == ("vb", True)


def test_a_saved_fit_answers_alike_and_leaves_out_names(tmp_path):
    with pytest.warns(InputWarning, match="name"):
        data = Relation.from_table(FRAME[:80].assign(name=[f"person {at}" for at in range(80)]))
    found = fit(CorrectedIRM(**SMALL), data, restarts=1)
    found.save(tmp_path / "fit.nc")
    pd.testing.assert_frame_equal(load(tmp_path / "fit.nc").impute(), found.impute().drop(columns="name"))
    found.save(tmp_path / "fit.nc", include_data=True)
    pd.testing.assert_frame_equal(load(tmp_path / "fit.nc").impute(), found.impute())


def test_the_export_the_report_and_simulation_take_a_table(result, tmp_path):
    assert result.to_arviz(draws=10).posterior["row_cluster_count"].mean() >= 3
    result.report(tmp_path / "report.html")
    assert "on the log scale" in (tmp_path / "report.html").read_text()
    drawn = result.model.simulate(result.data).data
    assert drawn.frame.isna().equals(FRAME.isna())
    assert drawn.frame["stars"].dropna().between(1, 5).all()
    assert not drawn.frame["height"].equals(FRAME["height"])


def test_the_bound_with_scales_is_pyros_on_average():
    values = np.random.default_rng(0).normal(size=(14, 3)) * [1, 30, 0.01] + [0, 0, -5]
    data = Relation.from_array(values, ["a", "b"], absences=False)
    found = fit(CorrectedIRM(likelihood=Measured(), max_clusters=2), data, restarts=1)
    assert (found.method, "b_scale" in found.restarts[0].posterior) == ("vb", True)
    mean, error = on_average(found, 150)
    assert mean == pytest.approx(found.history[-1], abs=4 * error)


def test_the_bound_of_grades_lies_just_below_pyros():
    """The gap is what the hidden normals' independence costs."""
    values = np.random.default_rng(0).normal(3.6, 1.2, (10, 6)).round().clip(1, 5)
    found = fit(
        CorrectedIRM(likelihood=Measured(), max_clusters=2), Relation.from_array(values, absences=False), restarts=1
    )
    mean, error = on_average(found, 150)
    assert found.method == "vb"
    assert -3 * error < mean - found.history[-1] < 3 * error + 0.03 * values.size


def test_a_wide_matrix_in_raw_units_does_as_well_as_a_standardised_one():
    wine = load_wine(as_frame=True).data
    is_hidden = np.random.default_rng(0).random(wine.shape) < 0.15
    known = wine.mask(is_hidden)
    cells, errors = pd.DataFrame(np.argwhere(is_hidden), columns=["a", "b"]), []
    for frame in ((wine - known.mean()) / known.std(), wine):
        data = Relation.from_array(frame.mask(is_hidden).to_numpy(), ["a", "b"], absences=False)
        found = fit(CorrectedIRM(), data, restarts=2)
        means = found.predict(cells, None)["value_mean"]
        errors.append(((means - frame.to_numpy()[is_hidden]) / frame.std().to_numpy()[cells["b"]]).pow(2).mean() ** 0.5)
    assert errors[1] < 1.05 * errors[0] < 0.85
    assert "The labels of b differ in scale" in str(found.diagnose())
    hues = found.predict(cells[cells["b"] == wine.columns.get_loc("hue")])
    assert 0.24 <= hues["value_low"].min() < hues["value_high"].max() < 2

    # A block's mean is in its columns' own units: proline's is in the hundreds, and is its cells' average.
    rows, across = (found.clusters(axis).set_index("label")["cluster"].sort_index().to_numpy() for axis in "ab")
    average = wine.T.groupby(across).mean().T.groupby(rows).mean().stack()
    blocks = found.blocks().set_index(["a_cluster", "b_cluster"]).query("entries > 15")["value_mean"]
    assert blocks.max() > 200
    np.testing.assert_allclose(blocks, average[blocks.index], rtol=0.25)


@pytest.mark.parametrize(
    ("draw", "low", "high", "words"),
    [
        (lambda rng, at: rng.normal(4.2 + at, 1).round().clip(1, 5), 1, 5, "from 1 to 5, in steps of 1"),
        (lambda rng, at: rng.geometric(1 / (1 + np.exp(at))), 1, np.inf, "whole, from 1"),
        (lambda rng, at: rng.lognormal(at, 1), 0, np.inf, "above 0, on the log scale"),
    ],
    ids=["stars", "counts", "amounts"],
)
def test_by_default_intervals_stay_where_the_values_can_be(draw, low, high, words):
    rng = np.random.default_rng(0)
    at = np.where(np.arange(60)[:, None] % 2 == np.arange(40) % 2, 0.5, -0.5)
    values, is_hidden = draw(rng, at).astype(float), rng.random(at.shape) < 0.3
    data = Relation.from_array(np.where(is_hidden, np.nan, values), ["a", "b"], absences=False)
    found = fit(CorrectedIRM(**SMALL), data, restarts=1)
    answer = found.predict(pd.DataFrame(np.argwhere(is_hidden), columns=["a", "b"]))
    assert low <= answer["value_low"].min() < answer["value_high"].max() <= high
    assert 0.87 < pd.Series(values[is_hidden]).between(answer["value_low"], answer["value_high"]).mean() < 0.99
    assert answer["value_mean"].mean() == pytest.approx(values[is_hidden].mean(), rel=0.1)
    assert (found.method, words in str(found.diagnose())) == ("vb", True)


def test_a_new_column_is_in_the_units_of_those_with_its_features():
    rng, side, kind = np.random.default_rng(0), np.arange(80)[:, None] % 2 - 0.5, np.arange(24) % 2
    values = (10 + 4 * side * (2 * kind - 1) + rng.normal(size=(80, 24))) * 1000.0**kind
    features = pd.DataFrame({"kind": [*kind, 0, 1]}).rename_axis("b")
    data = Relation.from_array(values, ["a", "b"], absences=False).with_features({"b": features[:24]})
    cells = pd.DataFrame({"a": 0, "b": [24, 25]})
    found = fit(CorrectedIRM(**SMALL), data, restarts=1).predict(cells, 0.5, features={"b": features[24:]})
    assert found["value_low"].tolist() == pytest.approx([12 - 0.67, 8000 - 670], rel=0.05)


def test_the_estimator_is_cloned_and_fills_new_rows_in_a_pipeline():
    old, new = (each[CONTINUOUS].astype(float).to_numpy() for each in (FRAME, NEW))
    steps = analysis.Coclustering(CorrectedIRM(**SMALL), restarts=1), StandardScaler(), LogisticRegression()
    pipeline = clone(make_pipeline(*steps)).fit(old, GROUPS[:400])
    assert pipeline.score(new, GROUPS[400:]) > 0.8
    assert (pipeline[0].row_labels_.shape, pipeline[0].column_labels_.shape) == ((400,), (5,))
    assert analysis.adjusted_rand_index(pipeline[0].predict(new), GROUPS[400:]) > 0.5
