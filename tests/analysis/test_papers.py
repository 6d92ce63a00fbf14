import numpy as np
import pandas as pd
import pytest
from planted import aggregates, shoppers

from cobayes import analysis
from cobayes.analysis.metrics import CELLS
from cobayes.analysis.papers import Trials, cooccurrence, irm
from cobayes.data.core.counts.constraints import rake

DATA = aggregates(records=20, validation=10, items=4)


class InProcess:
    def run(self, trials):
        return [function(*arguments) for function, *arguments in trials]


@pytest.mark.parametrize("method", analysis.PAIR_METHODS)
@pytest.mark.long
@pytest.mark.usefixtures("hasty")
def test_each_method_gives_tables_that_meet_the_totals_if_it_uses_them(method):
    table = analysis.estimate_pairs(method, DATA)
    assert table[CELLS].sum(axis=1).to_numpy() == pytest.approx(2000)
    assert (table[CELLS] >= 0).all(axis=None)
    assert np.allclose(table["only_a"] + table["both"], DATA.totals[table["item_a"]]) == (
        method not in ("ML", "EB", "EB+A")
    )


def test_ml_counts_the_records_and_raking_matches_iteration():
    counted, raked = analysis.estimate_pairs("ML", DATA), analysis.estimate_pairs("Raking", DATA)
    tables = analysis.true_tables(counted, DATA.records)
    assert counted[CELLS].to_numpy() == pytest.approx(100 * tables.to_numpy())
    margins = [np.array([2000 - total, total]) for total in DATA.totals[:2]]
    assert raked.loc[0, CELLS].tolist() == pytest.approx(
        rake(tables.loc[0].to_numpy().reshape(2, 2) + 0.5, margins).ravel()
    )


def test_users_can_compare_methods_on_their_own_data():
    errors = analysis.compare_methods(shoppers()[0], records=1900, repetitions=2, methods=["IND", "ML"])
    assert (errors["ML"] < errors["IND"] / 5).all()


@pytest.mark.long
def test_trials_resume_where_they_stopped(tmp_path):
    assert Trials(tmp_path / "done").run([(pow, 2, 3), (pow, 3, 2)]) == [8, 9]
    (tmp_path / "done").write_text((tmp_path / "done").read_text().replace("8]", "-1]") + '\n["cut sh')
    assert Trials(tmp_path / "done", jobs=1).run([(pow, 2, 3), (pow, 2, 2)]) == [-1, 4]


@pytest.mark.usefixtures("hasty")
@pytest.mark.long
def test_the_cooccurrence_report_with_a_made_up_movielens_1m(shared_data, tmp_path, monkeypatch):
    for name in ("sushi3-2016", "ml-100k"):
        (tmp_path / name).symlink_to(shared_data / name)
    (tmp_path / "ml-1m").mkdir()
    users, movies = np.nonzero(np.random.default_rng(0).random((600, 4)) < [0.9, 0.8, 0.7, 0.1])
    (tmp_path / "ml-1m" / "ratings.dat").write_text(
        "".join(f"{user}::{movie}::4::0\n" for user, movie in zip(users, movies, strict=True))
    )
    (tmp_path / "ml-1m" / "movies.dat").write_text(
        "".join(f"{movie}::Film::{'Drama|War' if movie else 'Drama'}\n" for movie in range(4))
    )
    monkeypatch.setenv("COBAYES_DATA", str(tmp_path))
    monkeypatch.setattr(
        cooccurrence,
        "QUICK",
        {"sushi": cooccurrence.Grid([20], [10], [0, 0.3]), "movielens": cooccurrence.Grid([20], [5], [0.5])},
    )
    # The trained methods have their own test; here the closed-form ones stand in for them.
    monkeypatch.setattr(
        cooccurrence,
        "estimate_pairs",
        lambda method, *rest: analysis.estimate_pairs("IND" if method == "IND" else "ML", *rest),
    )
    text = cooccurrence.reproduce(InProcess(), quick=True).write(tmp_path)
    assert "for 45 of 45 pairs" in text
    assert pd.read_csv(tmp_path / "table6.csv")["published"][7] == 0.0147
    assert cooccurrence._population("movielens-1m")[0].shape[1] == 3
    assert (tmp_path / "figure2c.png").exists()
    cooccurrence._population.cache_clear()


def test_on_a_fold_the_continuous_irm_is_ahead_of_the_binary_one(shared_data):
    continuous, binary, counts = (irm.trial(name, 1, 0) for name in irm.MODELS[:3])
    assert counts["AUC"] == pytest.approx(0.864, abs=0.001)
    assert continuous["Prediction accuracy"] > binary["Prediction accuracy"]
    assert continuous["Recommendation accuracy"] > max(binary["thresholds"])
