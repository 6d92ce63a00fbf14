import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from planted import blocks, drifting, fit

from cobayes import analysis
from cobayes.data import Aggregates, Margins, Relation
from cobayes.inference.report import block_pages
from cobayes.inference.report.departures import departures, leading
from cobayes.inference.report.drawing import heat_map
from cobayes.models import IRM, ContinuousIRM, Crosstab, DirichletCooccurrence, DynamicIRM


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
@pytest.mark.long_after(4)
def test_matrix_plots_stay_readable(result, ax, plot, value):
    assert plot(result, value, ax=ax) is ax
    assert 0 < len(ax.get_yticks()) <= 60


def test_plots_show_the_tables_numbers(result, ax):
    analysis.plot_blocks(result, ax=ax)
    shown = [[int(label.get_text()) for label in labels] for labels in (ax.get_yticklabels(), ax.get_xticklabels())]
    table = result.blocks().pivot(index="a_cluster", columns="b_cluster", values="presence").loc[tuple(shown)]
    assert ax.images[0].get_array().data == pytest.approx(table.to_numpy())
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


def test_sixty_rows_are_all_labelled_in_full_and_apart():
    levels = {"a long name for a variable": 30, "sex": 30}
    rows = [(name, f"a level with a fairly long name, number {at}", 10) for name in levels for at in range(30)]
    counts = pd.DataFrame([*rows, ("z", "last", 100), ("z", "other", 200)], columns=["variable", "level", "count"])
    ax = analysis.plot_crosstab(fit(Crosstab(), Margins(counts)))  # the last variable has only columns
    ax.figure.canvas.draw()
    lines = [label.get_text().split("\n") for label in ax.get_yticklabels()]
    assert set(map(" ".join, lines)) == {f"{name}: {level}" for name, level, _ in rows}
    assert max(len(line) for own in lines for line in own) <= 40
    boxes = [label.get_window_extent() for label in ax.get_yticklabels()]
    assert min(box.x0 for box in boxes) >= 0 and not any(map(type(boxes[0]).overlaps, boxes, boxes[1:]))


@pytest.mark.parametrize(("limits", "extend"), [((0, 9), "neither"), ((0, 5), "max"), ((2, 5), "both")])
def test_a_colour_bar_says_when_it_is_clipped(ax, limits, extend):
    bar = heat_map(ax, np.array([[1.0, 9.0]]), "size", "Blues", vmin=limits[0], vmax=limits[1])
    assert (bar.extend, "clipped" in bar.ax.get_ylabel()) == (extend, extend != "neither")


def test_like_clusters_are_adjacent(ax):
    rows, columns = np.repeat(range(4), [60, 50, 40, 30]), np.arange(120) % 2
    chances = np.array([[0.95, 0.05], [0.05, 0.95], [0.7, 0.05], [0.05, 0.7]])[rows][:, columns]
    data = Relation.from_array(np.random.default_rng(0).random(chances.shape) < chances, ["a", "b"])
    order = [int(label.get_text()) for label in analysis.plot_blocks(fit(IRM(), data), ax=ax).get_yticklabels()]
    assert sorted(order[:2]) in ([0, 2], [1, 3]) and len(order) == 4


def test_no_item_takes_over_the_leading_pairs():
    names = [["milk"] * 5 + ["tea", "rye"], [*"abcde", "jam", "oat"]]
    counts = pd.DataFrame({"count": [900, 800, 700, 600, 500, 150, 1e4]}).assign(low=lambda own: own["count"] - 20)
    counts = counts.assign(low=[*counts["low"][:6], 0], high=counts["count"] + 20)
    assert leading(departures(names, counts, np.full(7, 100.0)), 3)["second"].tolist() == ["a", "b", "jam"]


def test_a_predictive_check_leads_with_the_cell_that_is_off(ax):
    frame = blocks()[0].to_frame()
    frame.loc[7, "y0"] += 6
    model = ContinuousIRM(max_clusters={"a": 3, "b": 2})  # a spare cluster would explain the cell away
    exported = fit(model, Relation.from_frame(frame, ["a", "b"], ["y0"])).to_arviz(frame[:99])
    labels = analysis.plot_predictive(exported, top=5, ax=ax).get_yticklabels()
    assert [labels[0].get_text(), len(labels)] == [f"{frame['a'][7]} | {frame['b'][7]}", 5]


def test_one_cluster_is_said_and_not_drawn():
    result = fit(IRM(), Relation.from_array(np.random.default_rng(0).random((20, 15)) < 0.3, ["a", "b"]), restarts=1)
    plots = [analysis.plot_coassignment, analysis.plot_cluster_sizes, analysis.plot_hierarchy]
    for ax in (analysis.plot_blocks(result), *(plot(result, "a") for plot in plots)):
        assert "one cluster" in ax.texts[0].get_text() and not (ax.images or ax.patches)
    assert list(block_pages.figures(result, 0.9)) == ["matrix"]
    assert "one cluster" in str(result.diagnose())
    plt.close("all")


def test_what_is_said_of_one_block_keeps_long_names_and_dollars(ax):
    names, value = ["the households that were asked " * 4 + end for end in "ab"], "price, $ to $"
    cells = pd.MultiIndex.from_product([range(12), range(10)], names=names).to_frame(index=False)
    data = Relation.from_frame(cells.assign(**{value: np.random.default_rng(0).normal(size=120)}), names, [value])
    result = fit(ContinuousIRM(max_clusters=1), data, restarts=1)
    said = analysis.plot_blocks(result, value, ax=ax).texts[0].get_text().replace("\n", " ")
    assert "one cluster" in said and r"mean price, \$ to \$ is" in said
