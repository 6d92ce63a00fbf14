"""Ranking the cells that are not present, a chunk at a time."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from cobayes.data import InputError, Relation
from cobayes.data.core.cells.keys import cell_codes, cell_keys, contains
from cobayes.data.core.errors import require_choice
from cobayes.data.core.labels import as_list, locate, require_columns, require_known
from cobayes.inference.blocks.answers.predictive import Predictor

_CHUNK = 2**17


Choices = dict[int, Any]
"""By axis, the one position at which it is held, or an array of those that it may have."""


def allowed_cells(relation: Relation, axis: str, among: Any, exclude: Any) -> tuple[Choices, np.ndarray | None]:
    """What the other axes may be, and the sorted keys of any single cells that are barred."""
    others = [each for each in relation.moving or relation.axes if each != axis]
    choices: Choices = {relation.axes.index(str(relation.time)): relation.steps - 1} if relation.moving else {}
    barred = None
    if isinstance(exclude, pd.DataFrame):
        require_columns(exclude, relation.moving or relation.axes, "exclude")
        codes = np.stack([
            np.full(len(exclude), choices[at]) if at in choices else locate(relation.labels[name], exclude[name])
            for at, name in enumerate(relation.axes)
        ])  # fmt: skip
        barred, exclude = np.unique(cell_keys(relation.as_kept(codes[:, (codes >= 0).all(0)]), relation.shape)), None
    for option, given, keep in (("among", among, np.intersect1d), ("exclude", exclude, np.setdiff1d)):
        if given is not None and not isinstance(given, Mapping) and len(others) > 1:
            raise InputError(f"Say which axis {option}= lists, with a dict such as {{{others[0]!r}: [...]}}.")
        for name, labels in (
            given if isinstance(given, Mapping) else {} if given is None else {others[0]: given}
        ).items():
            require_choice(f"The axis of {option}", name, others)
            at, listed = relation.axes.index(name), require_known(relation.labels[name], as_list(labels), name)
            choices[at] = keep(choices.get(at, np.arange(relation.shape[at])), listed)
    return choices, barred


def best_cells(
    predictor: Predictor, choices: Choices, barred: np.ndarray | None, count: int, by: str, component: int
) -> tuple[np.ndarray, np.ndarray]:
    """The positions, shape (axes, count), and the scores of the best cells, best first."""
    relation, held = predictor.relation, {axis: at for axis, at in choices.items() if isinstance(at, int)}
    places = [np.atleast_1d(choices.get(axis, np.arange(size))) for axis, size in enumerate(relation.shape)]
    shape = [len(each) for each in places]
    best, scores = np.zeros((len(shape), 0), dtype=np.int32), np.zeros(0)
    for start in range(0, math.prod(shape), _CHUNK):
        codes = cell_codes(np.arange(start, min(start + _CHUNK, math.prod(shape))), shape)
        codes = np.stack([each[at] for each, at in zip(places, codes, strict=True)]).astype(np.int32)
        keys = cell_keys(relation.as_kept(codes), relation.shape)
        is_present = contains(relation.keys, keys) | (barred is not None and contains(barred, keys))
        is_present &= all(at < relation.shape[axis] for axis, at in held.items())
        if not relation.directed and not held.keys() & relation.pair:
            is_present |= np.greater(*codes[relation.pair])  # each tie once
        codes = codes[:, relation.is_possible(codes) & ~is_present]
        chance, mean = predictor.means(codes, values=by != "presence")
        found = chance if by == "presence" else mean[:, component] * (chance if by == "both" else 1)
        best, scores = np.concatenate([best, codes], axis=1), np.concatenate([scores, found.numpy()])
        kept = np.argsort(-scores, kind="stable")[:count]
        best, scores = best[:, kept], scores[kept]
    return best, scores
