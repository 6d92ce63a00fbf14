"""Users' names, labels and orders reach the results whole, whatever they look like."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from cobayes import analysis
from cobayes.data import InputError, InputWarning, Margins, Relation
from cobayes.inference import fit, load
from cobayes.models import IRM, CorrectedIRM, Crosstab

pytestmark = pytest.mark.usefixtures("hasty")
GROUPS = ["posterior", "posterior_predictive", "log_likelihood"]
generator = np.random.default_rng(0)
CELLS = pd.DataFrame(
    [(f"a{i}", f"b{j}", *generator.normal(3 * ((i < 4) == (j < 3)), size=2)) for i in range(8) for j in range(6)]
).sample(38, random_state=0)


def block_answers(names, folder):
    cells = CELLS.set_axis(names, axis=1)
    data = Relation.from_frame(cells, names[:2], names[2:])
    fit(CorrectedIRM(max_clusters=3), data, restarts=1, progress=False).save(folder / "fit.nc")
    result = load(folder / "fit.nc")
    exported = result.to_arviz(draws=5)
    tables = [result.predict(cells[names[:2]]).iloc[:, 2:], result.blocks()]
    centres = [table.loc[:, ~table.columns.str.endswith(("_low", "_high"))].to_numpy(float).ravel() for table in tables]
    numbers = np.concatenate([*centres, *(table.shape for table in tables)])
    shapes = [sorted(each.shape for each in exported[group].data_vars.values()) for group in GROUPS]
    return numbers, shapes, [each.to_numpy() for each in exported.observed_data.data_vars.values()]


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return block_answers(["z", "m", "v", "w"], tmp_path_factory.mktemp("plain"))


@pytest.mark.parametrize(
    "names", ["m_cluster m draw chain", "w_cell m cell w", "m_weights m level m_cluster", "mean m w_cell w"]
)
def test_axes_and_values(names, plain, tmp_path):
    numbers, *exported = block_answers(names.split(), tmp_path)
    np.testing.assert_allclose(numbers, plain[0], atol=0.1)  # sites are drawn in the order of their names
    np.testing.assert_equal(exported, list(plain[1:]))


@pytest.mark.parametrize("names", ["presence m v w", "draw m v w", "u m presence w", "v_mean m v w", "u w_low v w"])
def test_names_of_result_columns_are_refused(names):
    names = names.split()
    with pytest.raises(InputError, match="results use that name"):
        Relation.from_frame(CELLS.set_axis(names, axis=1), names[:2], names[2:])


@pytest.mark.filterwarnings("ignore::cobayes.inference.ConvergenceWarning")
def test_variables_of_a_crosstab(tmp_path):
    everyone = pd.DataFrame(np.random.default_rng(0).choice(list("xy"), (60, 4)))

    def answers(names):
        data = Margins.from_population(everyone.set_axis(names, axis=1), 10)
        fit(Crosstab(), data, method="map", max_steps=20, progress=False).save(tmp_path / "fit.nc", include_data=True)
        result = load(tmp_path / "fit.nc")
        analysis.plot_crosstab(result)
        tables = [result.table(*names), result.tables().drop(columns=["variable_a", "variable_b"])]
        return [table.to_numpy().tolist() for table in tables], result.to_arviz(draws=4).posterior["count"].to_numpy()

    np.testing.assert_equal(answers(["draw", "level", "level_a", "variable"]), answers(list("abcd")))


def test_an_id_that_only_the_second_axis_has():
    cells = pd.DataFrame({"user": [1, 1, 2, 3, 3], "film": [1, 25, 2, 25, 3]})
    result = fit(IRM(), Relation.from_frame(cells, ["user", "film"]), restarts=1, progress=False)
    with pytest.warns(InputWarning, match="no user 25.*axis="):
        assert result.recommend(25).equals(result.recommend(25, axis="film"))
    assert result.predict(pl.from_pandas(cells)).equals(result.predict(cells))


@pytest.mark.filterwarnings("ignore::cobayes.inference.ConvergenceWarning")
def test_ordered_levels_in_tables_and_plots():
    order = ["pony", "cob", "shire"]
    everyone = pd.DataFrame({"breed": pd.Categorical(order * 10, order, ordered=True), "work": list("ab") * 15})
    result = fit(Crosstab(), Margins.from_population(everyone, 6), method="map", max_steps=5, progress=False)
    assert result.table("breed")["breed"].tolist() == result.tables()["level_a"].unique().tolist() == order
    ax = analysis.plot_crosstab(result)
    assert [text.get_text().split()[-1] for text in ax.get_yticklabels() if "breed" in text.get_text()] == order
