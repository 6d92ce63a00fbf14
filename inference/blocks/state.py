"""The one sweep: a local step for the responsibilities, then a global step for every term."""

import copy
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

import torch
from torch import Tensor

from cobayes.inference.blocks.conjugate.terms import Term
from cobayes.inference.blocks.sparse.tall import CACHED_ROWS
from cobayes.inference.blocks.sparse.whole import whole_of
from cobayes.inference.core.driver import DivergenceError
from cobayes.inference.core.posterior import Factor
from cobayes.models.families.linking import Data

_NEGLIGIBLE = 1e-12
"""Smaller responsibilities become 0: in float32 their products would be denormal, which is slow."""

Effort = Literal["brief", "full", "bold"]
"""Of a global step. A brief one holds the labels' own sites, which change slowly and cost many passes over the cells.
A bold one lets each term `Term.leap` first. Neither can be a term's first step.
"""

Choice = Callable[[str, Tensor], Tensor]
"""Turns a clustering's scores into its new responsibilities."""


def entropy_terms(chances: Tensor) -> Tensor:
    """-p log p."""
    return chances.clamp(min=_NEGLIGIBLE).log_().mul_(chances).neg_()


def _entropy(responsibilities: Tensor) -> Tensor:
    return torch.stack([entropy_terms(rows).sum() for rows in responsibilities.split(CACHED_ROWS)]).double().sum()


def normalise(scores: Tensor) -> Tensor:
    """Responsibilities from log scores."""
    return torch.nn.functional.threshold(scores.softmax(1), _NEGLIGIBLE, 0.0, inplace=True)


@dataclass(frozen=True, eq=False)
class State:
    """A point of the optimisation. It never changes, so a rejected move or an interrupt just keeps the older one.

    Responsibilities belong to clusterings. An axis is a position among ``relation.owners``, which has the clustering
    of each axis of each relation.
    """

    relation: Data
    responsibilities: Mapping[str, Tensor]
    posterior: dict[str, Factor]
    terms: Sequence[Term]
    bound: float = -math.inf
    entropies: Mapping[str, tuple[Tensor, float]] = field(default_factory=dict)

    def shares(self, responsibilities: Mapping[str, Tensor] | None = None) -> list[Tensor]:
        """The responsibilities of each axis."""
        return [(responsibilities or self.responsibilities)[owner] for owner in self.relation.owners]

    def axes_of(self, clustering: str) -> list[int]:
        """The axes that use a clustering."""
        return [axis for axis, owner in enumerate(self.relation.owners) if owner == clustering]

    @property
    def blocks_used(self) -> int:
        """How many blocks are some cell's likeliest."""
        sizes = (each.argmax(1).bincount(minlength=each.shape[1]) for each in self.shares())
        return math.prod(int(whole_of(self.relation).over_labels(*each).count_nonzero()) for each in enumerate(sizes))

    def scores(self, clustering: str, responsibilities: Mapping[str, Tensor] | None = None) -> Tensor:
        """Each label's expected log probability in each cluster: Suzuki et al. (2012), Eq. 21-22."""
        scores, shares = torch.zeros_like(self.responsibilities[clustering]), self.shares(responsibilities)
        if scores.shape[1] == 1:
            return scores
        for axis, term in itertools.product(self.axes_of(clustering), self.terms):
            term.add_scores(scores, axis, shares, self.posterior)
        scores = whole_of(self.relation).over_cells(self.relation.owners.index(clustering), scores)
        for axis, term in itertools.product(self.axes_of(clustering), self.terms):
            term.add_prior(scores, axis, self.posterior)
        return scores

    def local_step(self, choose: Choice = lambda _, scores: normalise(scores)) -> dict[str, Tensor]:
        """New responsibilities, one clustering after another."""
        responsibilities = dict(self.responsibilities)
        for clustering in responsibilities:
            responsibilities[clustering] = choose(clustering, self.scores(clustering, responsibilities))
        return responsibilities

    def global_step(
        self,
        responsibilities: Mapping[str, Tensor],
        posterior: dict[str, Factor] | None = None,
        effort: Effort = "full",
    ) -> "State":
        """The state with these responsibilities and every term updated to them."""
        terms, shares = [copy.copy(term) for term in self.terms], self.shares(responsibilities)
        posterior = copy.copy(self.posterior if posterior is None else posterior)
        whole, bound = whole_of(self.relation), 0.0
        for term in terms:
            if term.can_hold and effort == "bold":
                term.leap(shares, posterior)
            bound += (term.update_blocks if term.can_hold and effort == "brief" else term.update)(shares, posterior)
        entropies = {
            name: self.entropies[name][1]
            if name in self.entropies and self.entropies[name][0] is each
            else float(whole.over_labels(self.relation.owners.index(name), _entropy(each)))
            for name, each in responsibilities.items()
        }
        bound = float(whole.agreed(torch.tensor(bound + sum(entropies.values()))))
        if not math.isfinite(bound):
            raise DivergenceError
        known = {name: (responsibilities[name], entropy) for name, entropy in entropies.items()}
        return State(self.relation, responsibilities, posterior, terms, bound, known)

    def sweep(self, effort: Effort = "full") -> "State":
        """One closed-form sweep, which never lowers the bound.

        The labels of a clustering that two axes share move at once and can overshoot, so their step is halved until
        the bound holds. Elsewhere only rounding can lower it, and then the state stays.
        """
        if effort == "bold":
            new = self.global_step(self.local_step(), effort=effort)
            if new.bound > self.bound:
                return new
        for step in (1.0, 0.5, 0.25, 0.1) if self.relation.shared else (1.0,):
            new = self.global_step(self.local_step(self.damped(step)), effort="full" if effort == "bold" else effort)
            if new.bound >= self.bound:
                return new
        return self

    def damped(self, step: float) -> Choice:
        """Takes only this part of the step for a shared clustering."""

        def choose(clustering: str, scores: Tensor) -> Tensor:
            new, whole = normalise(scores), step == 1 or clustering not in self.relation.shared
            return new if whole else self.responsibilities[clustering].lerp(new, step)

        return choose
