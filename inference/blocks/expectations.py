"""The expected log likelihood under any program, at a cost that grows with the present entries.

Each piece sums one output of the program over the assignments: through block counts where the cells of a block are
alike, and else over a sample of cells and assignments.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cobayes.data.keys import cell_codes, cell_keys, contains
from cobayes.inference.blocks.cells import Cells, Features
from cobayes.inference.blocks.program import Program
from cobayes.inference.blocks.terms import Observations, PresenceCounts, Shares
from cobayes.models.blocks import Globals
from cobayes.models.distributions import PartlyObserved, tensor

DRAWS = 16
"""Draws of the global sites behind a local step."""
_NODES = 64
_LOWEST = -1e12
"""The floor of a log probability, so that an impossible value in a block that does not hold it adds 0, not NaN."""


class Piece:
    """One output of the program, in expectation over the assignments."""

    def prepare(self, shares: Shares) -> None:
        """Take new responsibilities, before gradient steps."""
        raise NotImplementedError

    def log_likelihood(self, drawn: Globals) -> Tensor:
        """Differentiable in one draw of the globals."""
        raise NotImplementedError

    def take(self, stacked: Globals) -> None:
        """Take new draws of the globals, before a local step."""
        raise NotImplementedError

    def add_scores(self, scores: Tensor, axis: int, shares: Shares) -> None:
        """As `Term.add_scores`, averaged over those draws."""
        raise NotImplementedError


class Weights(Piece):
    """The prior probability of one clustering's assignments."""

    def __init__(self, clustering: str, axis: int) -> None:
        self.clustering, self.axis = clustering, axis

    def _logs(self, drawn: Globals) -> Tensor:
        return drawn.weights[self.clustering].clamp(min=1e-300).log()

    def prepare(self, shares: Shares) -> None:
        self._sizes = shares[self.axis].sum(0)

    def log_likelihood(self, drawn: Globals) -> Tensor:
        return self._sizes @ self._logs(drawn)

    def take(self, stacked: Globals) -> None:
        self._table = self._logs(stacked).mean(0)

    def add_scores(self, scores: Tensor, axis: int, shares: Shares) -> None:
        if axis == self.axis:
            scores += self._table


class _Pooled(Piece):
    """An output that is the same for all cells of a block: its outcomes, counted by block, say everything."""

    program: Program
    outcomes: Tensor
    _counts: Tensor

    def distribution(self, drawn: Globals) -> Any:
        raise NotImplementedError

    def _logs(self, drawn: Globals) -> Tensor:
        shaped = self.outcomes.reshape(len(self.outcomes), *[1] * len(self.program.clusters), *self.outcomes.shape[1:])
        return self.distribution(drawn).log_prob(shaped).clamp(min=_LOWEST).movedim(0, -1)

    def log_likelihood(self, drawn: Globals) -> Tensor:
        return (self._counts * self._logs(drawn)).sum()

    def take(self, stacked: Globals) -> None:
        total = sum(self._logs(stacked.map(lambda value: value[at])) for at in range(DRAWS))
        self._table = (tensor(total) / DRAWS).expand(*self.program.clusters, -1)


class PooledPresence(_Pooled):
    """Presence that depends on the block alone."""

    def __init__(self, program: Program, seen: Observations) -> None:
        self.program, self.outcomes, self._cells = program, tensor([1.0, 0.0]), PresenceCounts(seen)

    def distribution(self, drawn: Globals) -> Any:
        return self.program.every_block(drawn).present

    def prepare(self, shares: Shares) -> None:
        self._counts = self._cells.pool(shares)

    def add_scores(self, scores: Tensor, axis: int, shares: Shares) -> None:
        self._cells.add_scores(scores, axis, shares, self._table)


class PooledValues(_Pooled):
    """One value a cell, whose distribution depends on the block alone.

    Up to 64 distinct values are counted exactly. With more, each is shared between the two nearest of 64 observed
    values, which interpolates the log density linearly.
    """

    def __init__(self, program: Program) -> None:
        relation = program.relation
        values, nodes = relation.values[:, 0], relation.levels
        if len(nodes) > _NODES:
            even = nodes[np.searchsorted(nodes, np.linspace(nodes[0], nodes[-1], _NODES // 4)).clip(max=len(nodes) - 1)]
            nodes = np.union1d(even, np.nanquantile(values, np.linspace(0, 1, _NODES - len(even)), method="nearest"))
        self.program, self.outcomes = program, tensor(nodes).unsqueeze(1)
        below = (np.searchsorted(nodes, values, side="right") - 1).astype(np.int16)
        below[np.isnan(values)] = len(nodes)
        order = np.argsort(below, kind="stable")
        self._groups = []
        for node, members in enumerate(
            np.split(order, np.searchsorted(below[order], np.arange(1, len(nodes) + 1)))[:-1]
        ):
            cells = Cells(relation, relation.codes[:, members], dtype=torch.float32 if len(values) > 20_000 else None)
            beyond = values[members] - nodes[node]
            if beyond.any():
                upper = tensor(beyond / (nodes[node + 1] - nodes[node]))
                self._groups.append((slice(node, node + 2), Features(cells, [1 - upper, upper], keep=False)))
            else:
                self._groups.append((slice(node, node + 1), Features(cells, keep=False)))

    def distribution(self, drawn: Globals) -> Any:
        return PartlyObserved(self.program.every_block(drawn).value)

    def prepare(self, shares: Shares) -> None:
        self._counts = torch.zeros(*self.program.clusters, len(self.outcomes))
        for nodes, features in self._groups:
            self._counts[..., nodes] += features.pool(shares)

    def add_scores(self, scores: Tensor, axis: int, shares: Shares) -> None:
        for nodes, features in self._groups:
            features.add_scores(scores, axis, shares, self._table[..., nodes])


def draw_clusters(cumulative: Tensor, labels: Tensor) -> Tensor:
    """A cluster for each listed label, from cumulative responsibilities."""
    return (cumulative[labels, :-1] < torch.rand(len(labels), 1)).sum(1)


class _Sampled(Piece):
    """An output that is scored cell by cell, on minibatches, with the assignments drawn from the responsibilities."""

    _WORK = 2**24
    _CHUNK = 2**20

    def __init__(self, program: Program, batch_size: int) -> None:
        self.program, self.batch_size = program, batch_size

    def refresh(self) -> tuple[Tensor, Tensor, Tensor]:
        """Cells (axes, n), their outcomes and their weights, whose weighted sum estimates the sum over all cells."""
        raise NotImplementedError

    def score(self, cell: Any, outcomes: Tensor) -> Tensor:
        raise NotImplementedError

    def _clusters(self, cumulative: list[Tensor], codes: Tensor) -> list[Tensor]:
        return self._tie([draw_clusters(each, at) for each, at in zip(cumulative, codes, strict=True)], codes)

    def _tie(self, clusters: list[Tensor], codes: Tensor) -> list[Tensor]:
        relation = self.program.relation
        if relation.shared:
            first, second = (relation.axes.index(axis) for axis in relation.shared)
            clusters[second] = torch.where(codes[first] == codes[second], clusters[first], clusters[second])
        return clusters

    def prepare(self, shares: Shares) -> None:
        self._cumulative = [share.cumsum(1) for share in shares]
        self._cells = self.refresh()
        self.held: tuple[Any, ...] | None = None

    def minibatch(self) -> tuple[Any, ...]:
        """Cells with their clusters, outcomes and weights."""
        codes, outcomes, weights = self._cells
        if len(weights) > self.batch_size:
            chosen = torch.randint(len(weights), (self.batch_size,))
            codes, outcomes, weights = codes[:, chosen], outcomes[chosen], weights[chosen] * len(weights) / len(chosen)
        return self._clusters(self._cumulative, codes), codes.long(), outcomes, weights

    def log_likelihood(self, drawn: Globals) -> Tensor:
        clusters, codes, outcomes, weights = self.held or self.minibatch()
        return self.score(self.program.cell_at(drawn, clusters, codes), outcomes).clamp(min=_LOWEST) @ weights

    def take(self, stacked: Globals) -> None:
        self._stacked = stacked

    def add_scores(self, scores: Tensor, axis: int, shares: Shares) -> None:
        codes, outcomes, weights = self._cells
        relation, size = self.program.relation, scores.shape[1]
        cumulative = [share.cumsum(1) for share in shares]
        if relation.shared and relation.axes[axis] == relation.shared[1]:
            # A self-link has been scored on the first of the two axes.
            weights = weights * (codes[axis] != codes[relation.axes.index(relation.shared[0])])
        width = size * max(1, outcomes[0].numel()) ** 2
        repeats = max(1, min(DRAWS, self._WORK // (len(weights) * width)))
        for _ in range(repeats):
            for rows in torch.arange(len(weights)).split(max(1, self._CHUNK // width)):
                at = codes[:, rows].long()
                clusters = [
                    draw_clusters(each, labels).unsqueeze(1) for each, labels in zip(cumulative, at, strict=True)
                ]
                clusters[axis] = torch.arange(size).unsqueeze(0)
                draw = torch.randint(DRAWS, (len(rows), 1))
                cell = self.program.cell_at(
                    self._stacked, self._tie(clusters, at.unsqueeze(-1)), at.unsqueeze(-1), draw
                )
                logs = self.score(cell, outcomes[rows].unsqueeze(1)).clamp(min=_LOWEST)
                scores.index_add_(0, at[axis], (logs * weights[rows, None] / repeats).expand(-1, size))


class SampledValues(_Sampled):
    """Values that are vectors, or that depend on the row and the column."""

    def __init__(self, program: Program, batch_size: int) -> None:
        super().__init__(program, batch_size)
        relation = program.relation
        filled = ~np.isnan(relation.values).all(axis=1)
        self._all = (
            torch.as_tensor(relation.codes[:, filled]),
            tensor(relation.values[filled]),
            torch.ones(int(filled.sum())),
        )

    def refresh(self) -> tuple[Tensor, Tensor, Tensor]:
        return self._all

    def score(self, cell: Any, outcomes: Tensor) -> Tensor:
        return PartlyObserved(cell.value).log_prob(outcomes)


class SampledPresence(_Sampled):
    """Presence that depends on the row and the column in any way. Absent cells are sampled, a few for each entry."""

    def refresh(self) -> tuple[Tensor, Tensor, Tensor]:
        relation = self.program.relation
        cells, wanted = math.prod(relation.shape), max(100_000, 4 * relation.entries)
        keys = np.arange(cells) if cells <= wanted else torch.randint(cells, (wanted,)).cpu().numpy()
        codes = cell_codes(keys, relation.shape)
        absent = codes[:, relation.is_known(codes) & ~contains(relation.keys, cell_keys(codes, relation.shape))]
        outcomes = torch.cat([torch.ones(relation.entries), torch.zeros(absent.shape[1])])
        weights = torch.where(outcomes == 1, 1.0, cells / len(keys))
        return torch.as_tensor(np.concatenate([relation.codes, absent], axis=1)), outcomes, weights

    def score(self, cell: Any, outcomes: Tensor) -> Tensor:
        return cell.present.log_prob(outcomes)
