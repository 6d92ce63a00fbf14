"""The groups that a sparse matrix's spectrum shows: the Bethe Hessian of Saade et al. (2014).

H(r) = (r^2 - 1) I - r A + D has a negative eigenvalue for each group that can be told from noise, where r^2 is the
graph's branching ratio. Those are the eigenvalues beyond 1 / r of A, once it is divided on both sides by the root of
D + r^2 - 1. Lanczos' method finds them much sooner in that form.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import eigsh

from cobayes.data import Relation

_FIRST_COUNT, _TOLERANCE = 8, 3e-3


class Spectrum(NamedTuple):
    """How many ``groups`` it shows, and the labels' places along their directions and the next few.

    ``directions`` has, for each of the two axes, shape (labels, directions, 1 or 2), with the plainest first.
    """

    groups: int
    directions: list[np.ndarray]


def spectrum_of(relation: Relation, ends: np.ndarray, shape: Sequence[int], most: int) -> Spectrum:
    """Of some distinct ties of a relation, whose ``ends`` have the shape (2, ties).

    A directed network is read with its directions and without, and the reading that shows more groups is taken.
    """
    ties = sparse.csr_array((np.ones(ends.shape[1], np.float32), tuple(ends)), tuple(shape))
    readings = []
    if relation.shared:
        either = ties.maximum(ties.T)
        groups, vectors = _beyond_noise(either, _branching(either), most, "LM")
        readings.append(Spectrum(groups, [vectors, vectors]))
    if relation.directed:
        both = sparse.block_array([[None, ties], [ties.T, None]], format="csr")
        branching = np.sqrt(_branching(ties) * _branching(ties.T))  # a path branches by each side in turn
        groups, vectors = _beyond_noise(both, branching, most, "LA")
        sides = np.split(vectors, [shape[0]])
        readings.append(Spectrum(groups, [np.concatenate(sides, -1)] * 2 if relation.shared else sides))
    return max(readings, key=lambda each: each.groups)


def _branching(ties: Any) -> float:
    """How many further ties the row at the end of a tie has, on average."""
    degrees = ties.sum(axis=1).astype(float)
    return max(0, (degrees**2).sum() / max(1, degrees.sum()) - 1)


def _beyond_noise(adjacency: Any, branching: float, most: int, which: str) -> tuple[int, np.ndarray]:
    """Their number, and eigenvectors of shape (nodes, vectors, 1). ``which`` is "LM" if groups may shun their own."""
    degrees = np.diff(adjacency.indptr).astype(float)
    if branching <= 1:
        return 0, np.zeros((len(degrees), 0, 1))
    scale = sparse.diags_array(((degrees + branching - 1) ** -0.5).astype(np.float32))
    scaled, first = scale @ adjacency @ scale, np.random.default_rng(0).standard_normal(len(degrees), np.float32)
    most, count = min(most, len(degrees) - 2), _FIRST_COUNT
    while True:
        values, vectors = eigsh(scaled, min(count, most), which=which, v0=first, tol=_TOLERANCE)
        is_beyond = abs(values) > branching**-0.5
        if is_beyond.sum() < count:
            # A group that noise has just swallowed most likely lies on the side of the others.
            is_wanted = is_beyond | (values * (values[is_beyond].sum() - values.max() or 1) > 0)
            order = np.argsort(-abs(values) * is_wanted)[: is_wanted.sum()]
            return int(is_beyond.sum()), vectors[:, order, None]
        count *= 3
