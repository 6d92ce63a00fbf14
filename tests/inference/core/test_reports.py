"""Pages for notebooks and reports: what they say, and that labels stay text and records stay out."""

import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from planted import aggregates, blocks, census, drifting, fit, halves, knowledge, voters

from cobayes import analysis, models
from cobayes.data import Aggregates, Margins, Relation, Relations
from cobayes.inference import load
from cobayes.inference.report import block_pages

pytestmark = [
    pytest.mark.usefixtures("hasty"),
    pytest.mark.filterwarnings("ignore::cobayes.inference.ConvergenceWarning"),
]
NASTY = '<script>alert("{{ 7*7 }}")</script>$x$&amp;'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.sources, self.text, self.code, self._last = set(), [], "", [], ""
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self._last = tag
        self.sources += [value for name, value in attrs if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data
        self.code += data.splitlines() * (self._last == "pre")


def report_of(result, folder):
    result.report(folder / "report.html")
    return Page((folder / "report.html").read_text(encoding="utf-8"))


def baskets(records):
    rng = np.random.default_rng(0)
    everyone = pd.DataFrame(1 * (rng.random((5000, 5)) < [0.9, 0.3, 0.3, 0.4, 0.5]), columns=[*"abcd", NASTY])
    everyone[NASTY] = everyone["b"] | (rng.random(5000) < 0.1)
    return Aggregates(everyone.sum(), 5000, everyone[:records].rename(index="person-{}".format) if records else None)


def named_blocks():
    frame = blocks((30, 20))[0].to_frame()
    return Relation.from_frame(frame.assign(b=NASTY + frame["b"].astype(str)), ["a", "b"], ["y0"])


SMALL, QUICK = {"max_clusters": 4}, {"method": "svi", "max_steps": 50}
CASES = {
    "copula": lambda: (models.CopulaCooccurrence(), knowledge(outside=False), QUICK),
    "dirichlet": lambda: (models.DirichletCooccurrence(), aggregates(10, 5), {"method": "map", "max_steps": 50}),
    "crosstab": lambda: (models.Crosstab(), Margins.from_population(census(), 20), QUICK),
    "areas": lambda: (models.AreaCrosstab(), Margins.from_population(voters(6), 0, by="area"), {}),
    "blocks": lambda: (models.CorrectedIRM(**SMALL), named_blocks(), {"restarts": 2}),
    "relations": lambda: (models.IRM(**SMALL), Relations(halves(24)[0]), {"restarts": 1}),
    "dynamic": lambda: (
        models.DynamicIRM(**SMALL),
        Relation.from_frame(drifting(20, 2, 3)[0], ["a", "b", "t"], directed=False, time="t"),
        {"restarts": 1},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_every_fit_has_a_report_and_suggests_calls_that_work(name, tmp_path):
    model, data, options = CASES[name]()
    result = fit(model, data, **options)
    report, view = report_of(result, tmp_path), Page(result._repr_html_())
    assert report.sources and all(source.startswith("data:image/png;base64,") for source in report.sources)
    assert all(
        finding.message in report.text and finding.message in view.text for finding in result.diagnose().findings
    )
    assert ("No check failed" in report.text) == (result.diagnose().ok and name not in ("dirichlet", "areas"))
    assert ("In short (note). Without a survey" in report.text) == (name == "areas")
    assert f"model = {type(model).__name__}(" in report.text and not {"script", "link"} & report.tags
    for call in (each for each in view.code if each and not re.search("check|arviz|report", each)):
        assert eval(call, {"result": result, "analysis": analysis}) is not None
    assert "result = fit(" in Page(data._repr_html_()).text
    assert set(model.settings()) <= set(re.findall(r"<td>(\w+)</td>", model._repr_html_()))


@pytest.mark.parametrize("name", CASES)
def test_every_model_draws_its_graph(name):
    model, data, _ = CASES[name]()
    sites = model.priors(data).index if hasattr(model, "priors") else ["position"]
    source = model.render(data).source
    assert all(site in source for site in sites) and "->" in source


def test_a_large_relation_is_drawn_from_a_corner_of_it():
    frame = pd.DataFrame({"a": range(100_000), "b": range(100_000), "y": np.arange(100_000) % 7})
    assert "a_activity -> " in models.CorrectedIRM().render(Relation.from_frame(frame, ["a", "b"], ["y"])).source


def test_the_surest_pair_leads_and_no_record_shows(tmp_path):
    result = fit(models.CopulaCooccurrence(), baskets(80), restarts=2)
    report = report_of(result, tmp_path)
    assert re.search(rf"lift\s*{re.escape(NASTY)}b[\d,]+ ?[\d,]+ to", report.text)
    assert "person-" not in report.text + result._repr_html_() + result.data._repr_html_()
    assert "script" not in report.tags | Page(result._repr_html_()).tags | Page(result.data._repr_html_()).tags
    result.save(tmp_path / "fit.nc")
    assert "There are no records" not in report_of(load(tmp_path / "fit.nc"), tmp_path).text


def test_without_records_there_are_no_findings(tmp_path):
    result = fit(models.CopulaCooccurrence(), baskets(0))
    assert "There are no records" in (text := report_of(result, tmp_path).text) and "None of the 10 pairs" in text
    assert "In short (note)" in text
    ax = analysis.plot_lift(result)
    assert (len(ax.collections[0].get_paths()), ax.images[0].get_alpha()) == (20, None)  # hatched, in full colour


def test_a_block_report_names_members_as_text_and_leaves_the_entries_out(tmp_path):
    result = fit(models.ContinuousIRM(**SMALL), named_blocks(), restarts=1)
    report = report_of(result, tmp_path)
    assert NASTY in report.text and "script" not in report.tags
    assert len(report.sources) == 3 and "matrix" in block_pages.figures(result, 0.9)


@pytest.mark.parametrize("kind", ["pairs", "tables"])
def test_a_biased_sample_is_still_noted_once_a_file_has_left_it_out(kind, tmp_path):
    if kind == "pairs":
        data = baskets(400)
        model, data = models.CopulaCooccurrence(), Aggregates(data.totals, 5000, data.records.query("c == 1")[:60])
    else:
        counts = Margins.from_population(census(), 0).counts.reset_index()
        model, data = models.Crosstab(), Margins(counts, census().query("x == 'c'")[:60])
    result = fit(model, data, method="map", max_steps=50)
    for _ in range(2):
        assert "sample" in [each.topic for each in result.diagnose().findings if not each.ok]
        result.save(tmp_path / "fit.nc")
        result = load(tmp_path / "fit.nc")
    text = Page(result._repr_html_()).text
    assert "the fit allowed for that" in text and "60 records, which the saved file left out" in text


def test_a_cluster_of_one_is_not_named():
    frame = blocks((30, 20))[0].to_frame()
    frame = pd.concat([frame.astype({"a": str}), pd.DataFrame({"a": "Alice", "b": frame["b"].unique(), "y0": 50.0})])
    result = fit(models.ContinuousIRM(), Relation.from_frame(frame, ["a", "b"], ["y0"]), restarts=1)
    assert "Alice" in list(result.profiles("a")["typical"]) and "Alice" not in str(block_pages.findings(result, 0.9))


def test_a_feature_in_tiny_units_is_not_rounded_away():
    row = {"cluster": 0, "size": 9, "typical": "a", "feature": "drift", "inside": -3e-4, "outside": 2e-4, "z": 9.0}
    profiles = pd.DataFrame([row, row | {"cluster": 1}]).assign(axis="row")
    assert "drift -0.0003 against 0.0002" in block_pages.in_words(profiles)


def test_a_colon_in_an_axis_is_no_port_of_the_graph():
    frame = blocks((8, 6))[0].to_frame().rename(columns={"a": "Q1: a"})
    source = models.IRM().render(Relation.from_frame(frame, ["Q1: a", "b"])).source
    assert not [line for line in source.splitlines() if "->" in line and ":" in line]


def test_labels_that_the_font_lacks_are_warned_of(tmp_path):
    data = Aggregates(pd.Series({"\u8336": 50, "jam": 40}), 100)
    with pytest.warns(UserWarning, match="boxes in the figures"):
        fit(models.CopulaCooccurrence(), data).report(tmp_path / "report.html")
