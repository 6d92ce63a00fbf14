"""Networks, linked relations and clusters in time: python benchmarks/networks.py [part ...]."""

import itertools
import time
from typing import Any

import numpy as np
import pandas as pd
from shared import main, means_of, read

from cobayes import analysis, models
from cobayes.analysis.workers import run_all
from cobayes.data import Relation, Relations
from cobayes.inference import fit

ENDS = ["source", "target"]


def log_score(test: pd.DataFrame, chances: Any) -> float:
    """The mean log probability of what the hidden cells turned out to be."""
    return float(np.log(np.where(test["is_present"], chances, 1 - chances).clip(min=1e-12)).mean())


def school_trial(model: str, directed: bool, seed: int) -> dict[str, float]:
    ends = np.sort(read("school/contacts.csv.gz")[ENDS], axis=1)
    ties = np.log(pd.DataFrame(ends, columns=ENDS).value_counts()).reset_index(name="contacts")
    if directed:
        ties = pd.concat([ties, ties.set_axis([*ENDS[::-1], "contacts"], axis=1)])
    data = Relation.from_frame(ties, ENDS, ["contacts"], shared=ENDS, directed=directed)
    found = (
        fit(getattr(models, model)(), data, seed=seed, progress=False).clusters("source").set_index("label")["cluster"]
    )
    classes = read("school/people.csv").set_index("node")["class"]
    return {
        "pupils": analysis.adjusted_rand_index(found, classes[classes != "T0"]),
        "with the teachers": analysis.adjusted_rand_index(found, classes),
        "clusters": found.nunique(),
    }


def school() -> pd.DataFrame:
    """The adjusted Rand index with the classes, from log contact counts, undirected or both ways. Three seeds."""
    return means_of(school_trial, ["CorrectedIRM", "ContinuousIRM"], [False, True], range(3)).rename(
        {False: "undirected", True: "listed both ways"}, level=1
    )


def _listed(cells: pd.DataFrame, axes: list[str], **options: Any) -> Relation:
    """From a table of every cell, whose value is 1, 0 or blank."""
    labels = {axis: cells[axis].unique() for axis in axes}
    return Relation.from_frame(
        cells[cells["value"] == 1], axes, None, cells[cells["value"].isna()], labels=labels, **options
    )


def linked_data(name: str) -> dict[str, Relation]:
    options = {"shared": ENDS, "directed": True}
    if name == "lazega":
        return {kind: _listed(own, ENDS, **options) for kind, own in read("lazega/ties.csv").groupby("relation")}
    attributes = read("nations/attributes.csv").rename(columns={"country": "source"})
    return {
        "relations": _listed(read("nations/relations.csv"), [*ENDS, "relation"], **options),
        "attributes": _listed(attributes, ["source", "attribute"]),
    }


def linked_trial(hidden: str, share: float, seed: int) -> dict[str, float]:
    name, kind = hidden.split(": ")
    data = linked_data(name)
    train, test = analysis.hide_cells(data[kind], share, seed)
    alone = fit(models.CorrectedIRM(), train, seed=seed, progress=False)
    joint = fit(models.CorrectedIRM(), Relations(data | {kind: train}), seed=seed, progress=False)[kind]
    chances = {"alone": alone.predict(test)["presence"], "joint": joint.predict(test)["presence"]}
    scores = {f"log score, {how}": log_score(test, each) for how, each in chances.items()}
    scores["joint wins"] = scores["log score, joint"] > scores["log score, alone"]
    return scores | {f"AUC, {how}": analysis.auc(test["is_present"], each) for how, each in chances.items()}


def linked() -> pd.DataFrame:
    """CorrectedIRM with a share of one relation's cells hidden, alone and with the others. Ten seeds."""
    hidden = [f"{name}: {kind}" for name in ("nations", "lazega") for kind in linked_data(name)]
    return pd.concat(
        [means_of(linked_trial, hidden, [0.2], range(10)), means_of(linked_trial, hidden[2:], [0.8], range(10))]
    )


def drifting(nodes: int, steps: int, drift: float, seed: int) -> tuple[Relation, np.ndarray]:
    """Four groups. With 300 nodes a tie has the chance 0.12 within one and 0.04 between; more keep that degree."""
    generator, (a, b) = np.random.default_rng(seed), np.triu_indices(nodes, 1)
    truth, frames = [generator.integers(4, size=nodes)], []
    for step in range(steps):
        is_tied = generator.random(len(a)) < np.where(truth[-1][a] == truth[-1][b], 0.12, 0.04) * 300 / nodes
        frames.append(pd.DataFrame({"source": a[is_tied], "target": b[is_tied], "step": step}))
        truth.append(np.where(generator.random(nodes) < drift, generator.integers(4, size=nodes), truth[-1]))
    return Relation.from_frame(pd.concat(frames), [*ENDS, "step"], directed=False, time="step"), np.stack(truth[:-1])


def _recovery(result: Any, truth: np.ndarray) -> float:
    by_step = result.clusters("source").groupby("step")
    return np.mean(
        [analysis.adjusted_rand_index(own["cluster"].to_numpy(), truth[at, own["label"]]) for at, own in by_step]
    )


def planted_trial(drift: float, seed: int) -> dict[str, float]:
    data, truth = drifting(300, 12, drift, seed)
    result = fit(models.DynamicIRM(), data, seed=seed, progress=False)
    return {
        "adjusted Rand index": _recovery(result, truth),
        "clusters": result.clusters("source")["cluster"].nunique(),
        "true moves": np.count_nonzero(np.diff(truth, axis=0)),
        "moves found": len(result.moves()),
        "stickiness": float(result.restarts[0].posterior["source_stickiness"].mean),
    }


def planted() -> pd.DataFrame:
    """DynamicIRM on 300 nodes over 12 steps, by the share that is redrawn at each. Five seeds."""
    return means_of(planted_trial, [0.08, 0.0], range(5))


def lasting_trial(persistence: bool, seed: int) -> dict[str, float]:
    from planted_ties import lasting_ties

    data, truth = lasting_ties(300, 12, 0.85, seed)
    model = models.DynamicIRM() if persistence else models.DynamicIRM(persistence_prior=None)
    result = fit(model, data, seed=seed, restarts=None if persistence else 1, progress=False)
    clusters = result.clusters("source")["cluster"].nunique()
    return {"adjusted Rand index": _recovery(result, np.tile(truth, (12, 1))), "clusters": clusters}


def lasting() -> pd.DataFrame:
    """The same four groups, whose ties are kept with chance 0.85: with persistence, and one start without."""
    return means_of(lasting_trial, [True, False], range(3)).rename({True: "with", False: "without"})


def _decayed(past: pd.DataFrame, cells: pd.DataFrame, step: int, fading: float) -> np.ndarray:
    """A pair's decayed count of ties; and among pairs without any, the product of their decayed degrees."""
    weights = fading ** (step - past["step"])
    counts = (
        weights.groupby([past[end] for end in ENDS]).sum().reindex(pd.MultiIndex.from_frame(cells[ENDS]), fill_value=0)
    )
    degrees = pd.concat([weights.groupby(past[end]).sum() for end in ENDS]).groupby(level=0).sum()
    product = np.prod([degrees.reindex(cells[end], fill_value=0).to_numpy() for end in ENDS], axis=0)
    return counts.to_numpy() + 0.1 * product / product.max()


def forecast_trial(name: str, step: int) -> dict[str, float]:
    events = read(f"networks/{name}/events.csv.gz")
    seconds, length = events.iloc[:, 2], 86_400 * (7 if name == "collegemsg" else 1)
    midnight = seconds.min() if name == "collegemsg" else -13 * 3600  # the hospital's clock starts at 1 pm
    ties = pd.DataFrame(np.sort(events[ENDS], axis=1), columns=ENDS).query("source != target")
    ties = ties.assign(step=(seconds - midnight) // length).drop_duplicates()
    past, generator = ties[ties["step"] < step], np.random.default_rng(0)
    data = Relation.from_frame(past, [*ENDS, "step"], directed=False, time="step", labels={"step": range(step)})
    nodes = data.labels["source"]
    present = ties[(ties["step"] == step) & ties[ENDS].isin(nodes.tolist()).all(axis=1)][ENDS]
    pairs = pd.DataFrame(nodes.to_numpy()[np.column_stack(np.triu_indices(len(nodes), 1))], columns=ENDS)
    absent = pairs[~pd.MultiIndex.from_frame(pairs).isin(pd.MultiIndex.from_frame(present))]
    absent = absent.iloc[generator.permutation(len(absent))[: 20 * len(present)]]
    cells = pd.concat([present, absent], ignore_index=True)
    scores = {f"counts, {fading}": _decayed(past, cells, step, fading) for fading in (0.3, 0.5, 0.8)}
    for how, settings in (("DynamicIRM", {}), ("without persistence", {"persistence_prior": None})):
        result = fit(models.DynamicIRM(**settings), data, restarts=1, progress=False)
        scores[how] = result.forecast(cells, level=None)["presence"]
    return {how: analysis.average_precision(cells.index < len(present), each) for how, each in scores.items()}


def forecasts() -> pd.DataFrame:
    """Average precision for the next step's ties, among up to twenty times as many other pairs. One start."""
    steps = {"collegemsg": (5, 8, 12, 20), "hospital": (2, 3, 4)}
    table = pd.concat([means_of(forecast_trial, [name], own) for name, own in steps.items()])
    return table.assign(counts=table.filter(like="counts").max(axis=1))


def in_time(name: str) -> Relation:
    if name == "enron":
        return Relation.from_frame(read("enron/monthly.csv"), [*ENDS, "time"], shared=ENDS, time="time")
    contacts = read("school/contacts.csv.gz").assign(time=lambda own: own["time"] // 3600)
    return Relation.from_frame(contacts, [*ENDS, "time"], directed=False, duplicates="last", time="time")


def _by_step(train: Relation, test: pd.DataFrame) -> pd.Series:
    options = {"shared": ENDS, "directed": train.directed, "labels": {"source": train.labels["source"]}}
    entries, chances = train.to_frame(), pd.Series(train.entries / train.known_cells, test.index)
    for step, own in entries.groupby("time"):
        hidden = test[test["time"] == step]
        result = fit(models.CorrectedIRM(), Relation.from_frame(own, ENDS, None, hidden, **options), progress=False)
        chances[hidden.index] = result.predict(hidden)["presence"]
    return chances


def hidden_trial(name: str, how: str) -> dict[str, float]:
    (train, test), began = analysis.hide_cells(in_time(name)), time.perf_counter()
    if how == "each step":
        chances = _by_step(train, test)
    else:
        model = models.DynamicIRM() if how == "DynamicIRM" else models.CorrectedIRM()
        chances = fit(model, train, progress=False).predict(test)["presence"]
    scores = {
        "log score": log_score(test, chances),
        "average precision": analysis.average_precision(test["is_present"], chances),
    }
    return scores | {"seconds": time.perf_counter() - began}


def hidden() -> pd.DataFrame:
    """A tenth of the cells hidden. The others are CorrectedIRM, with time as one more axis and on each step alone."""
    trials = list(itertools.product(["enron", "school"], ["DynamicIRM", "static", "each step"]))
    return pd.DataFrame(run_all(hidden_trial, trials), index=pd.MultiIndex.from_tuples(trials))


def growth_trial(model: str, nodes: int, steps: int) -> dict[str, float]:
    data, truth = drifting(nodes, steps, 0.08 * (model == "DynamicIRM"), 0)
    if model != "DynamicIRM":  # each step's ties are a relation of their own
        options = {"directed": False, "labels": {"source": range(nodes)}}
        data = Relations(
            {str(at): Relation.from_frame(own, ENDS, **options) for at, own in data.to_frame().groupby("step")}
        )
    fit(models.IRM(), drifting(40, 2, 0.0, 0)[0], restarts=1, progress=False)  # imports are not timed
    began, result = time.perf_counter(), fit(getattr(models, model)(), data, restarts=1, progress=False)
    seconds = time.perf_counter() - began
    if model == "DynamicIRM":
        return {"entries": data.entries, "seconds": seconds, "adjusted Rand index": _recovery(result, truth)}
    index = analysis.adjusted_rand_index(result.clusters("source")["cluster"].to_numpy(), truth[0])
    return {"entries": sum(each.entries for each in data.values()), "seconds": seconds, "adjusted Rand index": index}


def growth() -> pd.DataFrame:
    """One start on one core, by nodes and steps. CorrectedIRM takes each step as a linked, undirected relation."""
    trials = [("DynamicIRM", *size) for size in ((300, 12), (3000, 12), (300, 120))]
    trials += [("CorrectedIRM", nodes, 4) for nodes in (300, 3000)]
    return pd.DataFrame(run_all(growth_trial, trials), index=pd.MultiIndex.from_tuples(trials))


if __name__ == "__main__":
    main(school, linked, planted, lasting, forecasts, hidden, growth)
