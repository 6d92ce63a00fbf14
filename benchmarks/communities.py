"""Groups in networks: python benchmarks/communities.py [part ...].

graph-tool takes part if this interpreter has it, or the one that GRAPH_TOOL_PYTHON names.
"""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from measuring import timed
from shared import main, means_of, read

from cobayes import models
from cobayes.analysis import adjusted_rand_index
from cobayes.data import Relation
from cobayes.inference import fit

SPARSE: dict[str, tuple[int, float, dict[str, Any]]] = {
    "10,000 nodes, 3": (10_000, 3, {}),
    "10,000 nodes, 2": (10_000, 2, {}),
    "10,000 nodes, 1.5": (10_000, 1.5, {}),
    "1,200 nodes, 1.5": (1200, 1.5, {}),
    "600 nodes, 2": (600, 2, {}),
    "600 nodes, 1.5": (600, 1.5, {}),
    "3,000 uneven nodes, 2": (3000, 2, {"tail": 2.5}),
    "3,000 x 1,000, 2": (3000, 2, {"columns": 1000, "degree": 5}),
    "600 nodes, noise": (600, 0, {}),
    "10,000 nodes, noise": (10_000, 0, {}),
}
LABELLED = ["karate", "dolphins", "polbooks", "football", "polblogs", "email_eu_core", "cora"]


def can_run(tool: str) -> bool:
    """Whether it is installed."""
    return tool != "graph-tool" or "GRAPH_TOOL_PYTHON" in os.environ or bool(importlib.util.find_spec("graph_tool"))


def by_graph_tool(data: Relation, kind: str, seed: int) -> tuple[float, np.ndarray]:
    """Its seconds, and each node's cluster."""
    python, script = os.environ.get("GRAPH_TOOL_PYTHON", sys.executable), Path(__file__).with_name("graph_tool_fit.py")
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder) / "ties.npz", nodes=data.shape[0], ties=data.codes.T)
        printed = subprocess.run([python, "-I", script, path, kind, str(seed)], capture_output=True, check=True).stdout
    seconds, clusters = json.loads(printed)
    return seconds, np.array(clusters)


def timings(tool: str, nodes: int) -> list[dict[str, float]]:
    """At three times the threshold. A million nodes have ten ties each, and fewer have seven."""
    from planted_ties import sparse_groups

    def by_us(data: Relation, seed: int) -> tuple[float, np.ndarray]:
        restarts = 1 if tool == "one start" else None
        result, seconds = timed(fit, models.CorrectedIRM(), data, seed=seed, restarts=restarts, progress=False)
        return seconds, result.clusters("source")["cluster"].to_numpy()

    runs = []
    for seed in range(1 if nodes > 100_000 else 3):
        data, (truth, _) = sparse_groups(nodes, 3, seed, degree=10 if nodes > 100_000 else 7)
        seconds, found = by_graph_tool(data, "flat", seed) if tool == "graph-tool" else by_us(data, seed)
        runs.append({"ties": data.entries, "seconds": seconds, "index": adjusted_rand_index(found, truth)})
    return runs


def sparse_trial(case: str, seed: int) -> dict[str, float]:
    from planted_ties import bethe_hessian, share_right, sparse_groups

    nodes, signal, options = SPARSE[case]
    data, (truth, _) = sparse_groups(nodes, signal, 100 + seed, **options)
    found = fit(models.CorrectedIRM(), data, seed=seed, progress=False).clusters("source")
    return {
        "index": adjusted_rand_index(found["cluster"].to_numpy(), truth),
        "clusters": found["cluster"].nunique(),
        "claimed": found["probability"].mean(),
        "right": share_right(found["cluster"], truth),
        "Bethe Hessian": adjusted_rand_index(bethe_hessian(data), truth),
        "told four": adjusted_rand_index(bethe_hessian(data, 4), truth),
    }


def sparse() -> pd.DataFrame:
    """Four groups at a mean degree of 7, by size and by the multiple of the Kesten-Stigum threshold. Five seeds."""
    return means_of(sparse_trial, SPARSE, range(5))


def labelled_trial(name: str, seed: int) -> dict[str, float]:
    groups = read(f"networks/{name}/groups.csv").set_index("node")["group"]
    data = Relation.from_frame(read(f"networks/{name}/edges.csv"), ["source", "target"], directed=False)
    result, truth = fit(models.CorrectedIRM(), data, seed=seed, progress=False), groups[data.labels["source"]]
    with warnings.catch_warnings(action="ignore"):  # that there are fewer clusters than groups
        found = {how: result.clusters("source", k)["cluster"] for how, k in (("flat", None), ("cut", groups.nunique()))}
    scores = {"groups": groups.nunique(), "clusters": found["flat"].nunique()}
    for kind in ("flat", "nested") if can_run("graph-tool") else ():
        found[f"graph-tool, {kind}"] = by_graph_tool(data, kind, seed)[1]
    return scores | {how: adjusted_rand_index(np.asarray(each), truth.to_numpy()) for how, each in found.items()}


def labelled() -> pd.DataFrame:
    """The adjusted Rand index with the known groups: of the clusters, and of the hierarchy cut at their number."""
    table = means_of(labelled_trial, LABELLED, range(3))
    return pd.concat([table, table.mean().to_frame("mean").T])


if __name__ == "__main__":
    main(sparse, labelled)
