"""Clusters that move: when a label counts as being there, and who moved when."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cobayes.data import Relations
from cobayes.inference.blocks.program.program import Program
from cobayes.inference.blocks.restart import Restart
from cobayes.inference.blocks.sparse import paths

_QUIET = 0.1
"""A cluster in which a smaller share of the members has any entry only holds labels that are away."""


def with_attendance(data: Relations, restart: Restart) -> Restart:
    """A label is there from its first entry to its last, but for silent steps in a quiet cluster."""
    attending = {}
    for clustering in data.moving:
        clusters = restart.responsibilities[clustering].argmax(1).numpy()
        is_seen = np.zeros(len(clusters), dtype=bool)
        for relation in data.values():
            for axis, members in zip(relation.axes, relation.members_at(relation.codes), strict=True):
                if data.clustering_of[axis] == clustering:
                    is_seen[members] = True
        by_step = is_seen.reshape(-1, len(data.labels[clustering]))
        in_span = np.logical_or.accumulate(by_step) & np.logical_or.accumulate(by_step[::-1])[::-1]
        is_lively = np.bincount(clusters, is_seen) >= _QUIET * np.bincount(clusters)
        attending[clustering] = torch.from_numpy(is_seen | (in_span.ravel() & is_lively[clusters]))
    return replace(restart, attending=attending)


def transitions_of(program: Program, restart: Restart, axis: str) -> Tensor:
    """The chance of each cluster after each, at the posterior's means."""
    return program.globals(restart.posterior.means()).transitions_of(axis)


def move_table(clusters: pd.DataFrame, memberships: Tensor, transitions: Tensor) -> pd.DataFrame:
    """From the table of clusters, indexed by member, and the responsibilities, shape (steps, labels, K)."""
    members, size, flat = clusters.index.to_numpy(), memberships.shape[1], memberships.flatten(0, 1)
    at = np.flatnonzero((np.diff(members % size) == 0) & (np.diff(clusters["cluster"]) != 0))
    pairs = flat[np.stack([members[at], members[at + 1]])]
    (before, after), (old, new) = pairs.max(-1)
    left, right = (
        each[0].gather(1, own[:, None])[:, 0]
        for each, own in zip(paths.matched(pairs, transitions), (old, new), strict=True)
    )
    is_next = torch.as_tensor(members[at + 1] - members[at] == size)
    chances = torch.where(is_next, left * transitions[old, new].clamp(min=paths.TINY) * right, before * after)
    table = clusters.iloc[at + 1, :2].assign(
        from_cluster=clusters["cluster"].to_numpy()[at],
        to_cluster=clusters["cluster"].to_numpy()[at + 1],
        probability=chances.clamp(max=1).numpy(),
    )
    return table.sort_index().reset_index(drop=True)
