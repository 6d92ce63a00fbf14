"""Planted networks, and the plain methods to set beside a fit."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.cluster.vq import kmeans2
from scipy.sparse.linalg import eigsh

from cobayes.data import Relation

ENDS = ["source", "target"]


def sparse_groups(nodes, signal, seed=0, *, groups=4, degree=7.0, tail=None, columns=None):
    """Ties at ``signal`` times the Kesten-Stigum threshold, and each axis's groups.

    With a ``tail`` the activities are Pareto's. With ``columns`` it is bipartite, and ``degree`` is the rows'.
    """
    generator, sizes = np.random.default_rng(seed), (nodes, columns or nodes)
    count, sides = round(nodes * degree / (1 if columns else 2)), 1 if columns else 2
    # Label n is in group n % groups, and has the activity of its row n // groups.
    activity = [np.ones(size // groups) for size in sizes]
    if tail:
        activity = [1 + generator.pareto(tail, len(each)).clip(max=30) for each in activity]
    activity = [each / each.sum() for each in (activity if columns else activity[:1] * 2)]
    branching = np.prod([sides * count / groups * (each**2).sum() for each in activity]) ** 0.5
    own = generator.integers(groups, size=count)
    other = np.where(generator.random(count) < (signal / branching) ** 0.5, own, generator.integers(groups, size=count))
    first, second = (
        groups * generator.choice(len(each), count, p=each) + at
        for each, at in zip(activity, (own, other), strict=True)
    )
    is_kept, names = bool(columns) | (first != second), [generator.permutation(size) for size in sizes]
    names = names if columns else names[:1] * 2
    frame = pd.DataFrame({"source": names[0][first[is_kept]], "target": names[1][second[is_kept]]})
    labels = dict(zip(ENDS, map(range, sizes), strict=True))
    data = Relation.from_frame(frame, ENDS, labels=labels, duplicates="last", directed=None if columns else False)
    return data, [each.argsort() % groups for each in names]


def bethe_hessian(data, groups=None):
    """The rows' clusters by k-means on its lowest eigenvectors, by default those whose eigenvalues are negative."""
    ties = sparse.csr_array((np.ones(data.entries), tuple(data.codes)), data.shape)
    ties = ties + ties.T if data.shared else sparse.block_array([[None, ties], [ties.T, None]])
    degrees = ties.sum(axis=1)
    root = np.sqrt((degrees**2).sum() / degrees.sum() - 1)
    hessian = sparse.diags_array(root**2 - 1 + degrees) - root * ties
    values, vectors = eigsh(hessian, groups or 8, which="SA", v0=np.ones(len(degrees)), tol=1e-4)
    groups = groups or max(1, (values < 0).sum())
    vectors = vectors[: data.shape[0], :groups]
    if groups == 1:
        return np.zeros(len(vectors), dtype=int)
    points = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)
    tries = [kmeans2(points, groups, 30, minit="++", seed=seed) for seed in range(5)]
    return min(tries, key=lambda each: ((points - each[0][each[1]]) ** 2).sum())[1]


def share_right(clusters, truth):
    """With each cluster taken for the group that it has most of."""
    return pd.crosstab(np.asarray(clusters), truth).max(axis=1).sum() / len(truth)


def lasting_ties(nodes, steps, kept, seed=0):
    """Four groups, with chances 0.12 and 0.04 at 300 nodes. A tie is ``kept`` with this chance, and as many form."""
    generator, (a, b) = np.random.default_rng(seed), np.triu_indices(nodes, 1)
    truth = generator.integers(4, size=nodes)
    chances = np.where(truth[a] == truth[b], 0.12, 0.04) * 300 / nodes
    is_tied, frames = generator.random(len(a)) < chances, []
    for step in range(steps):
        frames.append(pd.DataFrame({"source": a[is_tied], "target": b[is_tied], "step": step}))
        is_tied = generator.random(len(a)) < np.where(is_tied, kept, chances * (1 - kept) / (1 - chances))
    return Relation.from_frame(pd.concat(frames), [*ENDS, "step"], directed=False, time="step"), truth
