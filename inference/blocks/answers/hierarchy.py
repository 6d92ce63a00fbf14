"""A hierarchy over one clustering's clusters, by merging the two that cost the bound least, again and again."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from cobayes.data import Relations
from cobayes.data.core.errors import require_count, warn
from cobayes.inference.blocks.plan import Plan
from cobayes.inference.blocks.program.program import Program
from cobayes.inference.blocks.restart import Restart
from cobayes.inference.blocks.sparse.observations import Observations
from cobayes.inference.blocks.stages import moves
from cobayes.inference.blocks.state import State
from cobayes.inference.core.driver import Options
from cobayes.models.families.block_model import BlockModel
from cobayes.models.families.linking import Names
from cobayes.models.families.relating import parts_of

_FIRST_STEPS, _STEPS = 12, 3
"""Global steps at the fit's own clusters, and after a merge."""
_CANDIDATES, _MANY_ENTRIES = 3, 200_000
"""The likeliest few merges are tried in full, unless the entries are many."""


def linkage_of(model: BlockModel, data: Relations, restart: Restart, clustering: str) -> np.ndarray:
    """In SciPy's form, over the users' numbers. A height is how far the bound has fallen, and never sinks."""
    places = restart.occupied[clustering]
    nodes, rows = [(number, 1) for number in range(len(places))], list[tuple[float, ...]]()
    if len(places) == 1:
        return np.zeros((0, 4))
    state = _refitted(model, data, restart)
    first, height = state.bound, 0.0
    tries = _CANDIDATES if sum(each.entries for each in data.values()) < _MANY_ENTRIES else 1
    while len(nodes) > 1:
        pairs = torch.triu_indices(len(nodes), len(nodes), 1)
        gains = sum(term.coarsening_gains(axis, *places[pairs]) for term, axis in state.terms_of(clustering))
        likeliest = pairs.T[torch.as_tensor(gains).argsort(descending=True, stable=True)[:tries]].tolist()
        trials = ((*_merged(state, clustering, places[a], places[b]), a, b) for a, b in likeliest)
        state, new_places, a, b = max(trials, key=lambda each: each[0].bound)

        height, size = max(height, first - state.bound), nodes[a][1] + nodes[b][1]
        rows.append((*sorted([nodes[a][0], nodes.pop(b)[0]]), height, size))
        nodes[a] = len(restart.occupied[clustering]) + len(rows) - 1, size
        places = new_places[places[torch.arange(len(places)) != b]]
    return np.array(rows, dtype=float)


def _refitted(model: BlockModel, data: Relations, restart: Restart) -> State:
    """The terms of the search, at a restart's responsibilities."""
    parts, dtypes = {}, []
    for name, (own, relation) in parts_of(model.fresh(), data).items():
        program = Program(own, relation, data.borrowed(name)).trained(Names(data, name).own(restart.posterior.params))
        plan = Plan(program, Observations(relation, data.owners(name)), Options())
        parts[name] = plan.part(plan.search.values(), {})
        dtypes.append(plan.seen.present.dtype)
    dtype = min(dtypes, key=lambda each: each.itemsize)
    state = State(data, {name: each.to(dtype) for name, each in restart.responsibilities.items()}, parts)
    for _ in range(_FIRST_STEPS):
        state = state.global_step()
    return state


def _merged(state: State, clustering: str, kept: Tensor, merged: Tensor) -> tuple[State, Tensor]:
    """With two clusters joined, and each cluster's new place."""
    joined = moves.joined(state.responsibilities[clustering], [(int(kept), int(merged))])
    state, order = state.regrouped(clustering, joined)
    for _ in range(_STEPS):
        state = state.global_step()
    return state, order.argsort()


def cut(linkage: np.ndarray, sizes: np.ndarray, k: int, axis: str) -> np.ndarray:
    """The group of each cluster, where there are ``k``. The largest, by the clusters' ``sizes``, is 0."""
    require_count("k", k)
    if k > len(sizes):
        warn(f"The fit has only {len(sizes)} cluster(s) of {axis!r}, so k={k} gives those.")
    groups = np.arange(len(sizes))
    for node, pair in enumerate(linkage[: max(0, len(sizes) - k), :2], len(sizes)):
        groups[np.isin(groups, pair)] = node
    _, first, groups = np.unique(groups, return_index=True, return_inverse=True)
    return np.lexsort([first, -np.bincount(groups, sizes)]).argsort()[groups]


def counts_by_axis(k: int | Mapping[str, int] | None, axes: tuple[str, ...]) -> Mapping[str, int]:
    """From one number for all."""
    return k if isinstance(k, Mapping) else dict.fromkeys(axes, k) if k is not None else {}
