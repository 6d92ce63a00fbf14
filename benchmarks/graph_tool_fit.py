"""One start of graph-tool: python graph_tool_fit.py FILE.npz flat|nested SEED. It prints its seconds and clusters.

This runs by itself, since graph-tool is no Python package and often has an interpreter of its own.
"""

import json
import sys
import time

import graph_tool.all as gt
import numpy as np

if __name__ == "__main__":
    path, kind, seed = sys.argv[1:]
    given, graph = np.load(path), gt.Graph(directed=False)
    graph.add_vertex(int(given["nodes"]))
    graph.add_edge_list(given["ties"])
    gt.seed_rng(int(seed) + 1)
    np.random.seed(int(seed))
    began = time.perf_counter()
    state = gt.minimize_blockmodel_dl(graph) if kind == "flat" else gt.minimize_nested_blockmodel_dl(graph).levels[0]
    print(json.dumps([time.perf_counter() - began, state.get_blocks().a.tolist()]))
