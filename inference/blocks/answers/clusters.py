"""What a fit answers about one clustering."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cobayes.data import Relation, Relations
from cobayes.inference.blocks.answers.doubt import pooled_memberships
from cobayes.inference.blocks.answers.profiles import profile_table
from cobayes.inference.blocks.restart import Restart


@dataclass(frozen=True)
class Clustering:
    """That of an ``axis``. Clusters come from the first of the ``restarts``, which has the best bound.

    ``groups`` has the coarser cluster of each, if they are to be given in their place.
    """

    data: Relations
    restarts: Sequence[Restart]
    axis: str
    groups: np.ndarray | None = None

    @property
    def name(self) -> str:
        """In the restarts."""
        return self.data.clustering_of[self.axis]

    @property
    def leader(self) -> tuple[Relation, str]:
        """The relation that speaks for it, and the axis there."""
        name, axis = self.data.leaders[self.name]
        return self.data[name], self.axis if self.axis in self.data[name].axes else axis

    def members(self) -> pd.DataFrame:
        """Each ``label``, and each step at which it is there if it moves. The index is their responsibilities' row."""
        labels, attending = self.data.labels[self.axis], self.restarts[0].attending.get(self.name)
        if attending is None:
            return pd.DataFrame({"label": labels})
        places, steps = np.nonzero(attending.view(-1, len(labels)).T.numpy())
        time = str(self.leader[0].time)
        columns = {"label": labels[places], time: self.data.labels[time][steps]}
        return pd.DataFrame(columns, steps * len(labels) + places)

    def likeliest(self) -> pd.DataFrame:
        """The `members`, with their ``cluster`` and its ``probability``."""
        table = self.members()
        clusters = self.restarts[0].assignments(self.name).numpy()[table.index]
        clusters = clusters if self.groups is None else self.groups[clusters]
        return table.assign(cluster=clusters, probability=self._chances()[table.index, clusters].clip(max=1))

    def _chances(self) -> np.ndarray:
        """Of each occupied cluster, for every row of the responsibilities."""
        chances = pooled_memberships(self.restarts, self.name)[:, self.restarts[0].occupied[self.name]].numpy()
        return chances if self.groups is None else chances @ np.eye(self.groups.max() + 1)[self.groups]

    def with_stability(self) -> pd.DataFrame:
        """The same, with the mean Jaccard overlap of a member's cluster and its cluster in another restart."""
        table, overlaps = self.likeliest(), []
        best = self.restarts[0].assignments(self.name).numpy()[table.index]
        for restart in self.restarts[1:]:
            other = restart.assignments(self.name).numpy()[table.index]
            pair = best * (other.max() + 1) + other
            shared = np.bincount(pair)[pair]
            overlaps.append(shared / (np.bincount(best)[best] + np.bincount(other)[other] - shared))
        return table.assign(stability=np.mean(overlaps, axis=0) if overlaps else np.nan)

    def memberships(self) -> pd.DataFrame:
        """Each member's probability of being in each occupied cluster."""
        members = self.members()
        chances = self._chances()[members.index]
        return pd.DataFrame(chances, members.set_index(list(members)).index).rename_axis(columns="cluster")

    def profiles(self) -> pd.DataFrame:
        """A label that moves counts in each cluster that it was in."""
        table, size = self.with_stability(), len(self.data.labels[self.axis])
        if self.name in self.restarts[0].attending:
            stays = table.groupby([table.index % size, table["cluster"].to_numpy()])
            steps = 1 + table.index.max() // size
            table = stays.agg({"label": "first", "cluster": "first", "probability": "sum", "stability": "mean"})
            table = table.droplevel(1).assign(probability=lambda own: own["probability"] / steps)
        return profile_table(*self.leader, table)

    def together(self, rows: Any, columns: Any) -> Tensor:
        """The chance that labels share a cluster: over the restarts, and over any steps at which both are there."""
        size = len(self.data.labels[self.axis])
        there = self.restarts[0].attending.get(self.name, torch.ones(size)).view(-1, size, 1).double()

        def products(each: Tensor) -> Tensor:
            by_label = (each.view(len(there), size, -1) * there).transpose(0, 1).flatten(1)
            return by_label[rows] @ by_label[columns].T

        total = products(self.restarts[0].responsibilities[self.name])
        for restart in self.restarts[1:]:
            total += products(restart.responsibilities[self.name])
        return total.div_(products(there).clamp_(min=1).mul_(len(self.restarts))).clamp_(max=1)
