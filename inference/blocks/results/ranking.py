"""Ranking the cells of one label that are not present, a chunk at a time."""

import math

import numpy as np

from cobayes.data.core.keys import cell_codes, cell_keys, contains
from cobayes.inference.blocks.results.predictive import Predictor

_CHUNK = 2**17


def best_cells(
    predictor: Predictor, axis: int, position: int, count: int, by: str, component: int
) -> tuple[np.ndarray, np.ndarray]:
    """The positions, shape (axes, count), and the scores of the best cells, best first."""
    relation = predictor.relation
    shape = [1 if at == axis else size for at, size in enumerate(relation.shape)]
    best, scores = np.zeros((len(shape), 0), dtype=np.int32), np.zeros(0)
    for start in range(0, math.prod(shape), _CHUNK):
        codes = cell_codes(np.arange(start, min(start + _CHUNK, math.prod(shape))), shape)
        codes[axis] = position
        codes = codes[:, relation.is_possible(codes) & ~contains(relation.keys, cell_keys(codes, relation.shape))]
        chance, mean = predictor.means(codes, values=by != "presence")
        found = chance if by == "presence" else mean[:, component] * (chance if by == "both" else 1)
        best, scores = np.concatenate([best, codes], axis=1), np.concatenate([scores, found.numpy()])
        kept = np.argsort(-scores, kind="stable")[:count]
        best, scores = best[:, kept], scores[kept]
    return best, scores
