"""The one sweep: a local step for the responsibilities, then a global step for every term of every relation."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from cobayes.data import Relations
from cobayes.inference.blocks.sparse.observations import Observations
from cobayes.inference.blocks.sparse.tall import CACHED_ROWS, column_sums
from cobayes.inference.blocks.terms.base import Term
from cobayes.inference.core.driver import DivergenceError
from cobayes.inference.core.posterior import Factor

_NEGLIGIBLE = 1e-12
"""Smaller responsibilities become 0: in float32 their products would be denormal, which is slow."""

Effort = Literal["brief", "full", "expanded"]
"""Of a global step. A brief one holds the labels' own sites, which change slowly and cost many passes over the cells.
An expanded one lets each term `Term.expand` first. Neither can be a term's first step.
"""

Responsibilities = Mapping[str, Tensor]
"""By clustering, shape (labels, clusters)."""
Choice = Callable[[str, Tensor], Tensor]
"""Turns a clustering's scores into its new responsibilities."""


def entropy_terms(chances: Tensor) -> Tensor:
    """-p log p."""
    return chances.clamp(min=_NEGLIGIBLE).log_().mul_(chances).neg_()


def normalise(scores: Tensor) -> Tensor:
    """Responsibilities from log scores."""
    return torch.nn.functional.threshold(scores.softmax(1), _NEGLIGIBLE, 0.0, inplace=True)


class Part(NamedTuple):
    """One relation's terms, and its posterior under its own names. ``block_sites`` have a value for each block."""

    seen: Observations
    terms: Sequence[Term]
    posterior: dict[str, Factor]
    block_sites: Sequence[str] = ()

    def memberships(self, responsibilities: Responsibilities) -> list[Tensor]:
        """Those of each of its axes, in its own precision."""
        return [responsibilities[owner].to(self.seen.present.dtype) for owner in self.seen.owners]

    def still_propagated(self, terms: Sequence[Term]) -> list[Term]:
        """Other terms, but for any whose sites one of these already fits by belief propagation."""
        own = {tuple(term.sites): term for term in self.terms if not term.is_bound}
        return [own.get(tuple(term.sites), term) for term in terms]

    def axes_of(self, clustering: str) -> list[int]:
        """Its axes that use a clustering."""
        return [axis for axis, owner in enumerate(self.seen.owners) if owner == clustering]


@dataclass(frozen=True, eq=False)
class State:
    """A point of the optimisation. It never changes, so a rejected move or an interrupt just keeps the older one."""

    data: Relations
    responsibilities: Responsibilities
    parts: Mapping[str, Part]
    bound: float = -math.inf
    entropies: Mapping[str, tuple[Tensor, float]] = field(default_factory=dict)

    @property
    def can_hold(self) -> bool:
        """Whether the efforts differ."""
        return any(term.can_hold for part in self.parts.values() for term in part.terms)

    @property
    def is_bound(self) -> bool:
        """False once beliefs are propagated. ``bound`` is then an estimate, which a sweep may lower."""
        return all(term.is_bound for part in self.parts.values() for term in part.terms)

    def terms_of(self, clustering: str) -> list[tuple[Term, int]]:
        """Each term that bears on a clustering, with each axis through which it does."""
        return [
            (term, axis) for part in self.parts.values() for axis in part.axes_of(clustering) for term in part.terms
        ]

    def with_terms(self, terms: Mapping[str, Sequence[Term]]) -> "State":
        """The same point, for other terms, which have yet to take a global step."""
        parts = {
            name: part._replace(terms=part.still_propagated(terms.get(name, ()))) for name, part in self.parts.items()
        }
        return replace(self, parts=parts, bound=-math.inf)

    def completed(self, clustering: str, sums: Tensor) -> Tensor:
        """Sums over a clustering's labels, with any that other processes hold."""
        return next(iter(self.parts.values())).seen.whole.over_labels(self.data.clusterings.index(clustering), sums)

    def agreed(self, value: Tensor) -> Tensor:
        """See `Whole.agreed`."""
        return next(iter(self.parts.values())).seen.whole.agreed(value)

    def sizes(self, clustering: str) -> Tensor:
        """The expected number of labels in each cluster."""
        return self.completed(clustering, column_sums(self.responsibilities[clustering]))

    def used(self, clustering: str) -> Tensor:
        """The clusters that are some label's likeliest."""
        own = self.responsibilities[clustering]
        return self.completed(clustering, own.argmax(1).bincount(minlength=own.shape[1])).nonzero()[:, 0]

    def clusters_used(self, clustering: str) -> int:
        """How many those are."""
        return len(self.used(clustering))

    @property
    def blocks_used(self) -> int:
        """The product of those, over every axis of every relation."""
        return math.prod(self.clusters_used(owner) for part in self.parts.values() for owner in part.seen.owners)

    def scores(self, clustering: str, responsibilities: Responsibilities | None = None) -> Tensor:
        """Each label's expected log probability in each cluster: Suzuki et al. (2012), Eq. 21-22."""
        scores = torch.zeros_like(self.responsibilities[clustering])
        if scores.shape[1] == 1:
            return scores
        parts = [(part, axes) for part in self.parts.values() if (axes := part.axes_of(clustering))]
        for part, axes in parts:
            memberships = part.memberships(responsibilities or self.responsibilities)
            own = scores.to(part.seen.present.dtype)
            for axis in axes:
                for term in part.terms:
                    term.add_scores(own, axis, memberships, part.posterior)
            scores = part.seen.whole.over_cells(axes[0], own).to(scores.dtype)
        for part, axes in parts:
            for term in part.terms:
                term.add_prior(scores, axes[0], part.posterior)
        return scores

    def local_step(self, choose: Choice = lambda _, scores: normalise(scores)) -> dict[str, Tensor]:
        """New responsibilities, one clustering after another."""
        responsibilities = dict(self.responsibilities)
        for clustering in responsibilities:
            responsibilities[clustering] = choose(clustering, self.scores(clustering, responsibilities))
        return responsibilities

    def _entropy(self, clustering: str, responsibilities: Tensor) -> tuple[Tensor, float]:
        if clustering in self.entropies and self.entropies[clustering][0] is responsibilities:
            return self.entropies[clustering]
        sums = [entropy_terms(rows).sum() for rows in responsibilities.split(CACHED_ROWS)]
        return responsibilities, float(self.completed(clustering, torch.stack(sums).double().sum()))

    def global_step(self, responsibilities: Responsibilities | None = None, effort: Effort = "full") -> "State":
        """The state with every term updated to these responsibilities, by default its own."""
        responsibilities, parts = responsibilities or self.responsibilities, {}
        entropies = {name: self._entropy(name, each) for name, each in responsibilities.items()}
        bound = sum(entropy for _, entropy in entropies.values())
        for name, part in self.parts.items():
            terms, posterior = [copy.copy(term) for term in part.terms], copy.copy(part.posterior)
            memberships = part.memberships(responsibilities)
            for term in terms:
                if term.can_hold and effort == "expanded":
                    term.expand(memberships, posterior)
                update = term.update_blocks if term.can_hold and effort == "brief" else term.update
                bound += update(memberships, posterior)
            parts[name] = Part(part.seen, terms, posterior, part.block_sites)
        bound = float(self.agreed(torch.tensor(bound)))
        if not math.isfinite(bound):
            raise DivergenceError
        return State(self.data, responsibilities, parts, bound, entropies)

    def sweep(self, effort: Effort = "full") -> "State":
        """One closed-form sweep, which never lowers the bound.

        The labels of a clustering that two axes share move at once and can overshoot, so their step is halved until
        the bound holds. Elsewhere only rounding can lower it, and then the state stays.
        """
        if not self.is_bound:
            return self.global_step(self.local_step())
        if effort == "expanded":
            new = self.global_step(self.local_step(), effort)
            return new if new.bound > self.bound else self.sweep()
        for step in (1.0, 0.5, 0.25, 0.1) if self.data.shared else (1.0,):
            new = self.global_step(self.local_step(self.damped(step)), effort)
            if new.bound >= self.bound:
                return new
        return self

    def damped(self, step: float) -> Choice:
        """Takes only this part of the step for a shared clustering."""

        def choose(clustering: str, scores: Tensor) -> Tensor:
            new, is_whole = normalise(scores), step == 1 or clustering not in self.data.shared
            return new if is_whole else self.responsibilities[clustering].lerp(new, step)

        return choose

    def regrouped(self, clustering: str, proposed: Tensor) -> tuple["State", Tensor]:
        """With these responsibilities, largest cluster first as stick-breaking favours; and that order.

        The blocks' posterior follows its clusters. The terms have yet to take a global step.
        """
        order, parts = self.completed(clustering, column_sums(proposed)).argsort(descending=True, stable=True), {}
        for name, part in self.parts.items():
            posterior = dict(part.posterior)
            for axis in part.axes_of(clustering):
                for site in posterior.keys() & part.block_sites:
                    posterior[site] = posterior[site].map(lambda value: value.index_select(axis, order))
            parts[name] = part._replace(posterior=posterior)
        responsibilities = {**self.responsibilities, clustering: proposed.gather(1, order.expand_as(proposed))}
        return replace(self, responsibilities=responsibilities, parts=parts), order
