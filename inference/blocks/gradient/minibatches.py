"""Outputs of a program that have to be scored cell by cell, and so are scored on minibatches.

A gradient step takes a random batch of cells. A local step takes all the cells of the labels whose turn it is. Either
way the other assignments are drawn from the responsibilities.
"""

import math
from abc import abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cobayes.data.core.cells.keys import cell_codes, contains
from cobayes.inference.blocks.gradient.expectations import DRAWS, Piece
from cobayes.inference.blocks.program.program import Program
from cobayes.inference.blocks.sparse.observations import Memberships
from cobayes.models.core.distributions import LOWEST, PartlyObserved
from cobayes.models.families.blocks import Globals

_REPEATED_WORK = 2**18
"""On small data, a local step repeats its draws until it has worked out this many log probabilities."""
_CHUNK = 2**18
_UNLIKELY = 1e-6
_ABSENT_AN_ENTRY = 4
_ABSENT_RANGE = (100_000, 10_000_000)


def _draw_clusters(cumulative: Tensor, labels: Tensor) -> Tensor:
    """A cluster for each listed label, from cumulative responsibilities less the last."""
    chances = torch.rand(len(labels), 1, dtype=cumulative.dtype)
    return torch.searchsorted(cumulative.index_select(0, labels), chances, right=True)[:, 0]


def _cumulative(memberships: Memberships) -> list[Tensor]:
    return [each[:, :-1].cumsum(1) for each in memberships]


class Sampled(Piece):
    """An output that is scored cell by cell. ``held`` is a minibatch to use for every gradient step, if any."""

    held: tuple[Any, ...] | None = None

    def __init__(self, program: Program, batch_size: int, cells: int, components: int = 1) -> None:
        self.program, self.batch_size, self._numbers = program, batch_size, components**2
        self._count = cells

    @property
    def work(self) -> int:
        return self._count * sum(min(each, self.candidates or each) for each in self.program.clusters) * self._numbers

    @abstractmethod
    def refresh(self) -> tuple[Tensor, Tensor, Tensor]:
        """Cells (axes, n), their outcomes and their weights, whose weighted sum estimates the sum over all cells."""

    @abstractmethod
    def score(self, cell: Any, outcomes: Tensor) -> Tensor:
        """The outcomes' log probabilities."""

    def _tie(self, clusters: list[Tensor], codes: Tensor) -> list[Tensor]:
        relation = self.program.relation
        if relation.shared:
            first, second = relation.pair
            clusters[second] = torch.where(codes[first] == codes[second], clusters[first], clusters[second])
        return clusters

    def prepare(self, memberships: Memberships) -> None:
        self._cumulative, self._cells, self.held = _cumulative(memberships), self.refresh(), None

    def minibatch(self) -> tuple[Any, ...]:
        """Cells with their clusters, outcomes and weights."""
        codes, outcomes, weights = self._cells
        if len(weights) > self.batch_size:
            # One from each stretch of the cells: every row gets its share, and memory is read in order.
            stretch = len(weights) / self.batch_size
            chosen = ((torch.arange(self.batch_size) + torch.rand(self.batch_size)) * stretch).long()
            chosen.clamp_(max=len(weights) - 1)
            codes, outcomes, weights = codes[:, chosen], outcomes[chosen], weights[chosen] * stretch
        clusters = [
            _draw_clusters(each, at)
            for each, at in zip(self._cumulative, self.program.relation.members_at(codes), strict=True)
        ]
        return self._tie(clusters, codes), codes.long(), outcomes, weights

    def log_likelihood(self, drawn: Globals) -> Tensor:
        clusters, codes, outcomes, weights = self.held or self.minibatch()
        return self.score(self.program.cell_at(drawn, clusters, codes), outcomes).clamp(min=LOWEST) @ weights

    def take(self, stacked: Globals) -> None:
        self._stacked = stacked

    def _candidates(self, current: Tensor) -> Tensor:
        """The clusters that each label is likeliest in, and then the largest. Every piece finds the same."""
        sizes = current.sum(0) / len(current)
        return (current + _UNLIKELY * sizes).topk(min(self.candidates or len(sizes), len(sizes))).indices

    def add_scores(self, scores: Tensor, axis: int, memberships: Memberships) -> None:
        (codes, outcomes, weights), (turn, turns) = self._cells, self.turn
        relation, cumulative = self.program.relation, _cumulative(memberships)
        wanted = codes[axis] % turns == turn
        if relation.shared and relation.axes[axis] == relation.shared[1]:
            # A self-link has been scored on the first of the two axes.
            wanted &= codes[axis] != codes[relation.axes.index(relation.shared[0])]
        candidates = self._candidates(memberships[axis])
        width, found = candidates.shape[1] * self._numbers, scores.new_zeros(candidates.shape)
        repeats = max(1, min(DRAWS, _REPEATED_WORK // (len(weights) * width)))
        for rows in wanted.nonzero()[:, 0].repeat(repeats).split(max(1, _CHUNK // width)):
            at = codes[:, rows].long()
            members = relation.members_at(at)
            clusters = [
                candidates[members[axis]] if other == axis else _draw_clusters(each, members[other]).unsqueeze(1)
                for other, each in enumerate(cumulative)
            ]
            draw, at = torch.randint(DRAWS, (len(rows), 1)), at.unsqueeze(-1)
            cell = self.program.cell_at(self._stacked, self._tie(clusters, at), at, draw)
            logs = self.score(cell, outcomes[rows].unsqueeze(1)).clamp(min=LOWEST) * (weights[rows, None] / repeats)
            found.index_add_(0, members[axis], logs.to(scores.dtype).expand(-1, found.shape[1]))
        scores += torch.full_like(scores, LOWEST).scatter_(1, candidates, found)


class SampledValues(Sampled):
    """Values that are vectors, or that depend on the row and the column."""

    def __init__(self, program: Program, batch_size: int) -> None:
        relation = program.relation
        filled = ~np.isnan(relation.values).all(axis=1)
        rows = slice(None) if filled.all() else filled
        codes, values = torch.as_tensor(relation.codes[:, rows]), torch.as_tensor(relation.values[rows])
        self._all = codes, values, torch.ones(()).expand(len(values))
        super().__init__(program, batch_size, *values.shape)

    def refresh(self) -> tuple[Tensor, Tensor, Tensor]:
        return self._all

    def score(self, cell: Any, outcomes: Tensor) -> Tensor:
        return PartlyObserved(cell.value).log_prob(outcomes)


class SampledPresence(Sampled):
    """Presence that depends on the row and the column in any way. Absent cells are sampled, a few for each entry."""

    def __init__(self, program: Program, batch_size: int) -> None:
        relation = program.relation
        self._grid = math.prod(relation.shape)
        self._wanted = min(self._grid, int(np.clip(_ABSENT_AN_ENTRY * relation.entries, *_ABSENT_RANGE)))
        super().__init__(program, batch_size, relation.entries + self._wanted)

    def refresh(self) -> tuple[Tensor, Tensor, Tensor]:
        relation, grid, wanted = self.program.relation, self._grid, self._wanted
        keys = np.arange(grid) if grid == wanted else np.sort(torch.randint(grid, (wanted,)).cpu().numpy())
        codes = cell_codes(keys, relation.shape)
        absent = codes[:, relation.is_known(codes) & ~contains(relation.keys, keys)]
        outcomes = torch.cat([torch.ones(relation.entries), torch.zeros(absent.shape[1])])
        weights = torch.where(outcomes == 1, 1.0, grid / wanted)
        return torch.as_tensor(np.concatenate([relation.codes, absent], axis=1)), outcomes, weights

    def score(self, cell: Any, outcomes: Tensor) -> Tensor:
        return cell.present.log_prob(outcomes)
