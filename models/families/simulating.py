"""Running a block model's program forward, and reading its draw as data."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pyro import poutine

from cobayes.data import InputError, Relation, Relations
from cobayes.data.case_table import Columns
from cobayes.data.core.cells.keys import cell_keys
from cobayes.data.core.errors import require_count
from cobayes.models.components.covariates import lend_covariates
from cobayes.models.components.history import remember
from cobayes.models.core.isolation import isolated
from cobayes.models.core.priors import ShapeCheck, hold, require_sites
from cobayes.models.core.simulation import Simulation
from cobayes.models.core.tracing import latent_sites
from cobayes.models.families.blocks import open_grid


def template(sizes: Mapping[str, int], values: Sequence[str], has_time: bool) -> Relation:
    """Empty data of this shape, on which priors that scale to the data take unit scale. Time is the last axis."""
    for axis, size in sizes.items():
        require_count(f"The size of {axis!r}", size)
    corner, labels = pd.DataFrame({name: [0] for name in [*sizes, *values]}), {a: range(n) for a, n in sizes.items()}
    found = Relation.from_frame(corner, list(sizes), values, labels=labels, time=[*sizes][-1] if has_time else None)
    vars(found)["levels"] = np.arange(1.0, 6.0)
    return found


def simulate(
    model: Callable[[Any], None], like: Relations, given: Mapping[str, Any] | None, seed: int
) -> Simulation[Any]:
    """New cells for the labels of some data. A label's clusters in time have the shape (labels, steps)."""
    places = {f"{clustering}_cluster": (like[name], axis) for clustering, (name, axis) in like.leaders.items()}
    with isolated(seed):
        held, like = hold(given, places), copy.copy(like)
        like._parts = {name: copy.copy(part) for name, part in like.items()}
        lent = {name: lend_covariates(part) for name, part in like.items() if not part.covariates.empty}
    for site in held.keys() & places.keys():
        part, axis = places[site]
        shape = open_grid(part.shape)[part.axes.index(axis)].shape
        if held[site].numel() != (count := part.members[part.axes.index(axis)]):
            raise InputError(f"given= has {held[site].numel()} numbers for {site!r}, which has {count}.")
        held[site] = held[site].reshape(*shape, *[-1] * (axis in part.moving))
    trace = _run_forward(ShapeCheck(held)(poutine.condition(poutine.uncondition(model), held)), like, seed)
    require_sites(held, trace)
    drawn: dict[str, Any] = {name: site["value"].numpy() for name, site in latent_sites(trace)}
    drawn |= {name: value.numpy() for name, value in held.items()}
    for site, (part, axis) in places.items():
        index = part.labels[axis]
        if axis in part.moving:
            index = pd.MultiIndex.from_product([index, part.labels[str(part.time)]], names=["label", part.time])
        drawn[site] = pd.Series(drawn[site].ravel(), index=index)
    found = {name: _with_cells(part, drawn, name and f"{name}/", lent.get(name)) for name, part in like.items()}
    return Simulation(like.joined(found) if isinstance(like, Columns) else Relations._of_parts(found).given, drawn)


def _run_forward(model: Callable[[Any], None], data: Relations, seed: int) -> Any:
    """A cell may depend on its own past. Under the same random numbers, each run gets one more step right."""
    present = {name: part.codes[:, :0] for name, part in data.items() if part.moving and part.absences}
    while True:
        with isolated(seed):
            for name, codes in present.items():
                remember(data[name], codes)
            trace = poutine.trace(model).get_trace(data.given)
        drawn = {name: trace.nodes[f"{name}/present" if name else "present"]["value"] for name in present}
        before, present = present, {name: np.array(np.nonzero(each.numpy())) for name, each in drawn.items()}
        present = {name: codes[:, data[name].is_known(codes)] for name, codes in present.items()}
        if all(np.array_equal(codes, before[name]) for name, codes in present.items()):
            return trace


def _with_cells(like: Relation, drawn: dict[str, Any], prefix: str, lent: np.ndarray | None) -> Relation:
    codes = np.array(np.nonzero(drawn.pop(f"{prefix}present")), dtype=np.int32) if like.absences else like.codes
    codes, values = codes[:, like.is_known(codes)], drawn.pop(f"{prefix}value", None)
    found = np.zeros((codes.shape[1], 0)) if values is None else values[tuple(codes)].astype(float)
    names, beside = like.value_names if found.shape[1] else (), pd.DataFrame()
    if lent is not None:
        beside = like.covariates.iloc[lent[cell_keys(codes, like.shape)]]
    return replace(
        like,
        codes=codes,
        values=found,
        value_names=names,
        notes=(),
        covariates=beside.reset_index(drop=True),
        _centred_on=None,
    )


def corner_of(relation: Relation) -> Relation:
    """A few of its entries, if the dense program would otherwise have many cells to score."""
    if math.prod(relation.shape) <= 10_000:
        return relation
    rows, known = np.arange(12) * relation.entries // 12, {axis: relation.labels[axis][:0] for axis in relation.axes}
    rows = np.unique(np.r_[rows, np.isnan(relation.values).argmin(axis=0)])
    for _, column in relation.covariates.items():  # each must vary, and keep its levels
        rows = np.union1d(rows, column.drop_duplicates().index[: 2 if column.dtype.kind == "f" else None])
    frame = relation.to_frame().iloc[rows]
    return replace(relation, labels=known, listed={}).with_cells(frame, frame[:0])
