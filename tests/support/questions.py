"""Asks a fit every question that applies to it. Random draws, diagnoses, reports and exports are left out.

Run as a script, it records the answers of the saved fits, one file for each. Run it with the code of a release, and
never to make a test pass. The arguments are the folder of saved fits and the folder to write to.
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from cobayes.data import Aggregates, InputWarning, Margins, Relations
from cobayes.inference import load


def answers(result, version=2):
    """Each answer as a table, under a name that begins with the question's. ``" in "`` comes before a segment.

    The questions are those of the release that had this format ``version``.
    """
    if result.kind == "cases":
        found = _of_clusters(result, ["row"]) | _of_a_table(result)
    elif isinstance(result.data, Aggregates):
        found = _of_cooccurrence(result)
    elif isinstance(result.data, Margins):
        found = _of_crosstab(result)
    elif isinstance(result.data, Relations):
        found = _of_relations(result)
    else:
        found = _of_relation(result)
    found |= _since_version_3(result) if version >= 3 else {}
    return {name: _as_table(answer) for name, answer in found.items()}


def _of_a_table(result):
    rows = result.impute()[:4].astype(object).mask(np.eye(4, result.data.shape[1], dtype=bool))
    return {"blocks": result.blocks(), "impute": result.impute(rows, level=0.9), "assign": result.assign(rows)}


def _since_version_3(result):
    data = result.data
    if isinstance(data, Margins):
        first, *_, last = data.levels
        return {"gaps": result.gaps(last, first)} | ({"baselines": result.baselines()} if data.by else {})
    if isinstance(data, Aggregates) or "entries left out" in repr(data):
        return {}
    axis = data.axes[0]
    found = {"hierarchy": pd.DataFrame(result.hierarchy(axis)), "clusters of one group": result.clusters(axis, k=1)}
    return found | ({"effects": result.effects()} if len(getattr(data, "covariates", ())) else {})


def _as_table(answer):
    """A table with text for its columns' names, in which any labels of the rows are a column too."""
    table = answer.to_frame().T.reset_index(drop=True) if isinstance(answer, pd.Series) else answer
    has_labels = any(table.index.names)
    return table.reset_index(drop=not has_labels).rename(columns=str)


def _of_cooccurrence(result):
    found = _of_pairs(result)
    if hasattr(result, "concentrations"):
        return found | {"concentrations": result.concentrations()}
    found |= _of_reach(result)
    if result.data.segments is not None:
        for segment in result.data.segments.index:
            within = _of_pairs(result, segment=segment) | _of_reach(result, segment=segment)
            found |= {f"{name} in {segment}": answer for name, answer in within.items()}
    return found


def _of_pairs(result, **where):
    return {
        "pairs": result.pairs(**where),
        "pairs of two items, level 0.5": result.pairs(items=list(result.data.items[1:3]), level=0.5, **where),
        "pairs top": result.pairs(top=2, by="both", **where),
    }


def _of_reach(result, **where):
    a, b, c, d = result.data.items
    costs = {a: 4, b: 3, c: 2, d: 1}
    return {
        "count of one item": result.count(all_of=[d], **where),
        "count all_of": result.count(all_of=[a, b, c], **where),
        "count any_of": result.count(any_of=[b, c, d], **where),
        "count none_of": result.count(none_of=[a, d], **where),
        "count at_least": result.count(any_of=[a, b, c, d], at_least=2, **where),
        "count mixed": result.count(all_of=[a], any_of=[b, c], none_of=[d], **where),
        "count of those given": result.count(any_of=[a, b], **where),
        "share": result.share(any_of=[c, d], **where),
        "share given": result.share(all_of=[c], given={"any_of": [a, b]}, **where),
        "frequency": result.frequency(**where),
        "frequency of three items": result.frequency([a, b, d], **where),
        "best_reach": result.best_reach(2, **where),
        "best_reach keep": result.best_reach(2, among=[b, c], keep=[d], **where),
        "best_reach budget": result.best_reach(costs=costs, budget=5, **where),
        "next_overlaps": result.next_overlaps(3, **where),
    }


def _of_crosstab(result):
    first, second, *others = result.data.levels
    found = {
        "table of one": result.table(first),
        "table of two": result.table(first, second),
        "table of two, level 0.5": result.table(second, first, level=0.5),
        "tables": result.tables(),
        "rates": result.rates(second, given=first),
        "rates reversed": result.rates(first, given=second),
    }
    if others:
        found["table of three"] = result.table(first, second, others[0])
        found["rates given two"] = result.rates(others[0], given=[first, second])
    if by := result.data.by:
        found["table by area"] = result.table(first, second, by=by)
        found["tables by area"] = result.tables(by=by)
        found["rates by area"] = result.rates(second, given=first, by=by)
    return found


def _of_relations(result):
    found = _of_clusters(result, result.data.axes)
    for name, relation in result.data.items():
        within = _of_cells(result, relation, relation=name)
        within["recommend"] = result.recommend(_first_label(relation), 3, relation=name)
        found |= {f"{question} of {name}": answer for question, answer in within.items()}
    return found


def _of_relation(result):
    data = result.data
    found = _of_clusters(result, [axis for axis in data.axes if axis != data.time])
    found |= _of_cells(result, data)
    if data.time:
        found["moves"] = result.moves()
        found["forecast"] = result.forecast(_some_cells(data).drop(columns=data.time))
        found["forecast top"] = result.forecast(k=5)
    if "entries left out" in repr(data):
        return found
    label, axis = _first_label(data), data.axes[0]
    for by in ["presence", "value", "both"] if "y0_mean" in found["predict"] else ["presence"]:
        found[f"recommend by {by}"] = result.recommend(label, 3, by=by, axis=axis)
    if not data.time:
        found |= _of_new_labels(result)
    return found


def _of_clusters(result, axes):
    found = {}
    for axis in axes:
        labels = list(result.data.labels[axis][:4])
        found[f"clusters {axis}"] = result.clusters(axis)
        found[f"memberships {axis}"] = result.memberships(axis)
        found[f"stability {axis}"] = result.stability(axis)
        found[f"profiles {axis}"] = result.profiles(axis)
        found[f"similar {axis}"] = result.similar(labels[0], 3, axis=axis)
        found[f"coassignment {axis}"] = result.coassignment(axis, labels)
    return found


def _of_cells(result, data, **which):
    cells = _some_cells(data)
    found = {"blocks": result.blocks(**which), "predict": result.predict(cells, **which)}
    if any(f"{name}_mean" in found["predict"] for name in data.value_names):
        values = {name: np.linspace(-2, 2, len(cells)) for name in data.value_names}
        found["log_score"] = result.log_score(cells.assign(**values), **which).to_frame()
    if hasattr(result.model, "activity_prior"):
        for axis in data.axes:
            found[f"factors {axis}"] = result.factors(axis, **which)
    return found


def _of_new_labels(result):
    """A new label, which has the first label's entries and any features of it."""
    data, new = result.data, 999
    axis, entries = data.axes[0], data.to_frame()
    entries = entries[entries[axis] == _first_label(data)].assign(**{axis: new})
    cells = _some_cells(data)[:4].assign(**{axis: new})
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "New labels", InputWarning)
        found = {"predict a new label": result.predict(cells)}
    found["assign"] = result.assign(entries)
    found["extend"] = result.extend(entries).predict(cells)
    if axis in data.features:
        features = {axis: data.features[axis][:1].set_axis([new]).rename_axis(axis)}
        found["predict from features"] = result.predict(cells, features=features)
        found["extend with features"] = result.extend(entries, features=features).predict(cells)
    return found


def _first_label(data):
    return data.labels[data.axes[0]][0]


def _some_cells(data):
    """Eight cells, none of which ties a label to itself."""
    at = np.arange(8)
    cells = {axis: data.labels[axis][(at + shift) % len(data.labels[axis])] for shift, axis in enumerate(data.axes)}
    return pd.DataFrame(cells | dict.fromkeys(getattr(data, "covariates", ()), at))


def _plain(value):
    if pd.isna(value):
        return None
    return float(f"{value:.7g}") if isinstance(value, float) else value


def _as_json(tables):
    """A line for each question, which holds its table by column."""
    lines = []
    for name, table in tables.items():
        columns = {column: [_plain(value) for value in table[column].tolist()] for column in table}
        lines.append(f"{json.dumps(name)}: {json.dumps(columns, separators=(',', ':'))}")
    return "{\n" + ",\n".join(lines) + "\n}\n"


if __name__ == "__main__":
    saved, written = map(Path, sys.argv[1:])
    written.mkdir(parents=True, exist_ok=True)
    for path in sorted(saved.glob("*.nc")):
        (written / f"{path.stem}.json").write_text(_as_json(answers(load(path), int(saved.name))), encoding="utf-8")
