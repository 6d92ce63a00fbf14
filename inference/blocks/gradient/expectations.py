"""The expected log likelihood under any program, at a cost that grows with the present entries.

Each piece sums one output of the program over the assignments. Those here go through block counts, which serve where
the cells of a block are alike; `minibatches` has the others.
"""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cobayes.inference.blocks.program.program import Program
from cobayes.inference.blocks.sparse import paths
from cobayes.inference.blocks.sparse.cells import Cells, Features
from cobayes.inference.blocks.sparse.observations import Memberships, Observations, PresenceCounts
from cobayes.inference.blocks.sparse.tall import column_sums
from cobayes.models.core.distributions import LOWEST, PartlyObserved, tensor
from cobayes.models.families.blocks import Globals

DRAWS = 8
"""Draws of the global sites behind a local step."""
_NODES = 64


class Piece(ABC):
    """One output of the program, in expectation over the assignments."""

    candidates: int | None = None
    """A local step need only score so many clusters for each label, and may rule out the rest."""
    turn = (0, 1)
    """A local step need only score the labels whose position leaves this remainder, for this divisor."""

    @property
    def work(self) -> int:
        """How many log probabilities a local step for all labels takes, if it has to score the cells one by one."""
        return 0

    @abstractmethod
    def prepare(self, memberships: Memberships) -> None:
        """Take new responsibilities, before gradient steps."""

    @abstractmethod
    def log_likelihood(self, drawn: Globals) -> Tensor:
        """Differentiable in one draw of the globals."""

    @abstractmethod
    def take(self, stacked: Globals) -> None:
        """Take new draws of the globals, before a local step."""

    def add_scores(self, scores: Tensor, axis: int, memberships: Memberships) -> None:  # noqa: B027
        """As `Term.add_scores`, averaged over those draws."""

    def add_prior(self, scores: Tensor, axis: int) -> None:  # noqa: B027
        """As `Term.add_prior`, likewise."""


class Weights(Piece):
    """The prior probability of one clustering's assignments."""

    def __init__(self, clustering: str, axis: int) -> None:
        self.clustering, self.axis = clustering, axis

    def _logs(self, drawn: Globals) -> Tensor:
        return drawn.weights[self.clustering].clamp(min=1e-300).log()

    def prepare(self, memberships: Memberships) -> None:
        self._sizes = column_sums(memberships[self.axis])

    def log_likelihood(self, drawn: Globals) -> Tensor:
        return self._sizes @ self._logs(drawn)

    def take(self, stacked: Globals) -> None:
        self._table = self._logs(stacked).mean(0)

    def add_prior(self, scores: Tensor, axis: int) -> None:
        if axis == self.axis:
            scores += self._table


class Transitions(Weights):
    """The prior probability of one clustering's paths, under any chances of each cluster after each."""

    def __init__(self, program: Program, clustering: str, axis: int) -> None:
        super().__init__(clustering, axis)
        self._size, self._typical = program.relation.shape[axis], program.typical.transitions[clustering]

    def prepare(self, memberships: Memberships) -> None:
        by_step = memberships[self.axis].double().view(-1, self._size, len(self._typical))
        left, right = (each.flatten(0, 1) for each in paths.matched(by_step, self._typical))
        self._sizes, self._pairs = by_step[0].sum(0), self._typical.clamp(min=paths.TINY) * (left.T @ right)
        logs = [each.clamp(min=paths.TINY).log() for each in (left, right, self._typical)]
        before, after = by_step[:-1].flatten(0, 1), by_step[1:].flatten(0, 1)
        pairs = -sum((each * own).sum() for each, own in zip((before, after, self._pairs), logs, strict=True))
        self._shared = paths.entropy(before) + paths.entropy(after) - pairs  # the mutual information

    def _log_transitions(self, drawn: Globals) -> Tensor:
        return drawn.transitions[self.clustering].clamp(min=paths.TINY).log()

    def log_likelihood(self, drawn: Globals) -> Tensor:
        return super().log_likelihood(drawn) + (self._pairs * self._log_transitions(drawn)).sum() - self._shared

    def take(self, stacked: Globals) -> None:
        super().take(stacked)
        self._typical = self._log_transitions(stacked).mean(0).exp()

    def add_prior(self, scores: Tensor, axis: int) -> None:
        if axis == self.axis:
            by_step = scores.view(-1, self._size, len(self._typical))
            by_step += paths.messages(by_step, self._table.exp(), self._typical)


class _Pooled(Piece):
    """An output that is the same for all cells of a block: its outcomes, counted by block, say everything."""

    program: Program
    outcomes: Tensor
    _counts: Tensor

    @abstractmethod
    def distribution(self, drawn: Globals) -> Any:
        """Of a cell of each block."""

    def _logs(self, drawn: Globals) -> Tensor:
        shaped = self.outcomes.reshape(len(self.outcomes), *[1] * len(self.program.clusters), *self.outcomes.shape[1:])
        return self.distribution(drawn).log_prob(shaped).clamp(min=LOWEST).movedim(0, -1)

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

    def prepare(self, memberships: Memberships) -> None:
        self._counts = self._cells.pool(memberships)

    def add_scores(self, scores: Tensor, axis: int, memberships: Memberships) -> None:
        self._cells.add_scores(scores, axis, memberships, self._table)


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
            cells = Cells(relation, relation.codes[:, members])
            beyond = values[members] - nodes[node]
            if beyond.any():
                upper = tensor(beyond / (nodes[node + 1] - nodes[node]))
                self._groups.append((slice(node, node + 2), Features(cells, [1 - upper, upper], keep=False)))
            else:
                self._groups.append((slice(node, node + 1), Features(cells, keep=False)))

    def distribution(self, drawn: Globals) -> Any:
        return PartlyObserved(self.program.every_block(drawn).value)

    def prepare(self, memberships: Memberships) -> None:
        self._counts = torch.zeros(*self.program.clusters, len(self.outcomes))
        for nodes, features in self._groups:
            self._counts[..., nodes] += features.pool(memberships)

    def add_scores(self, scores: Tensor, axis: int, memberships: Memberships) -> None:
        for nodes, features in self._groups:
            features.add_scores(scores, axis, memberships, self._table[..., nodes])
