"""Ranking the cells of one label that are not present, a chunk at a time."""

import math
from collections.abc import Mapping

import numpy as np

from cobayes.data.core.cells.keys import cell_codes, cell_keys, contains
from cobayes.inference.blocks.answers.predictive import Predictor

_CHUNK = 2**17


def best_cells(
    predictor: Predictor, held: Mapping[int, int], count: int, by: str, component: int
) -> tuple[np.ndarray, np.ndarray]:
    """The positions, shape (axes, count), and the scores of the best cells, best first. Some axes are ``held``."""
    relation = predictor.relation
    shape = [1 if at in held else size for at, size in enumerate(relation.shape)]
    best, scores = np.zeros((len(shape), 0), dtype=np.int32), np.zeros(0)
    for start in range(0, math.prod(shape), _CHUNK):
        codes = cell_codes(np.arange(start, min(start + _CHUNK, math.prod(shape))), shape)
        codes[list(held)] = np.array(list(held.values()))[:, None]
        is_present = contains(relation.keys, cell_keys(relation.as_kept(codes), relation.shape))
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
