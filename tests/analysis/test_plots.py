import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from planted import blocks, drifting, fit

from cobayes import analysis
from cobayes.data import Aggregates, Relation
from cobayes.models import ContinuousIRM, DirichletCooccurrence, DynamicIRM


@pytest.fixture
def ax():
    figure, axes = plt.subplots()
    yield axes
    figure.canvas.draw()
    plt.close(figure)


@pytest.fixture(scope="module", params=[10, 1000])
def result(request):
    return fit(ContinuousIRM(max_clusters=5), blocks((request.param, 30))[0], restarts=2)


@pytest.fixture(scope="module")
def pairs():
    return fit(DirichletCooccurrence(), Aggregates(pd.Series({r"$\bad{$": 30, "$5 & $6": 50, "x": 70}), 100))


@pytest.mark.parametrize("plot", [analysis.plot_matrix, analysis.plot_blocks])
@pytest.mark.parametrize("value", [None, "y0"])
def test_matrix_plots_stay_readable(result, ax, plot, value):
    assert plot(result, value, ax=ax) is ax
    assert 0 < len(ax.get_yticks()) <= 45


def test_plots_show_the_tables_numbers(result, ax):
    analysis.plot_blocks(result, ax=ax)
    assert np.ravel(ax.images[0].get_array()).tolist() == pytest.approx(result.blocks()["presence"].tolist())
    sizes = analysis.plot_cluster_sizes(result, "a", ax=ax).patches
    assert [bar.get_height() for bar in sizes] == result.clusters("a")["cluster"].value_counts().sort_index().tolist()
    assert analysis.plot_elbo(result, ax=ax).lines[-1].get_ydata()[-1] == result.history[-1]
    assert np.diag(analysis.plot_coassignment(result, "a", ax=ax).images[-1].get_array()).min() == 1


def test_the_flow_plot_has_each_steps_sizes_and_the_other_plots_take_a_dynamic_fit(ax):
    frame, truth = drifting(steps=3)
    data = Relation.from_frame(frame.assign(t="$" + frame["t"].astype(str)), ["t", "a", "b"], directed=False, time="t")
    result = fit(DynamicIRM(max_clusters=4), data, restarts=1)
    heights = np.reshape([bar.get_height() for bar in analysis.plot_flow(result, ax=ax).patches], (3, 3))
    assert np.sort(heights).round(6).tolist() == [sorted(np.bincount(each)) for each in truth]
    assert ax.get_xticklabels()[0].get_text() == r"\$0"
    image = analysis.plot_matrix(result, ax=ax).images[-1].get_array()
    assert (image.sum() * 3, abs(image - image.T).max()) == (pytest.approx(2 * len(frame)), 0)
    assert analysis.plot_blocks(result, ax=ax).images[-1].get_array().shape == (3, 3)


@pytest.mark.parametrize("plot", [analysis.plot_lift, analysis.plot_pairs])
def test_labels_are_never_maths(pairs, ax, plot):
    assert any(r"\$5" in label.get_text() for label in plot(pairs, ax=ax).get_yticklabels())


def test_roc_and_calibration(ax):
    chances = np.random.default_rng(0).random(20_000)
    truth = np.random.default_rng(1).random(20_000) < chances
    assert "AUC 0.83" in analysis.plot_roc(truth, chances, ax=ax).get_legend().get_texts()[0].get_text()
    curve = analysis.plot_calibration(truth, chances, ax=ax).containers[0].lines[0]
    assert np.asarray(curve.get_ydata(), float) == pytest.approx(np.asarray(curve.get_xdata(), float), abs=0.03)
