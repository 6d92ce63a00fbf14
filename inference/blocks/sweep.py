"""The one sweep: a local step for the responsibilities, then a global step for every term."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from cobayes.data import Relation
from cobayes.inference.blocks.terms import Term
from cobayes.inference.factors import Posterior
from cobayes.inference.options import DivergenceError

_NEGLIGIBLE = 1e-12
"""Smaller responsibilities become 0: in float32 their products would be denormal, which is slow."""


def entropy(responsibilities: Tensor) -> float:
    """Of independent categorical distributions."""
    return -float(torch.dot(responsibilities.flatten(), responsibilities.clamp(min=_NEGLIGIBLE).log_().flatten()))


def normalise(scores: Tensor) -> Tensor:
    """Responsibilities from log scores."""
    return torch.nn.functional.threshold(scores.softmax(1), _NEGLIGIBLE, 0.0, inplace=True)


@dataclass(frozen=True, eq=False)
class State:
    """A point of the optimisation. It never changes, so a rejected move or an interrupt just keeps the older one."""

    relation: Relation
    responsibilities: Mapping[str, Tensor]
    posterior: Posterior
    terms: Sequence[Term]
    bound: float = -math.inf

    def shares(self, responsibilities: Mapping[str, Tensor] | None = None) -> list[Tensor]:
        """The responsibilities of each axis."""
        return [(responsibilities or self.responsibilities)[owner] for owner in self.relation.owners]

    def scores(self, clustering: str, responsibilities: Mapping[str, Tensor] | None = None) -> Tensor:
        """Each label's expected log probability in each cluster: Suzuki et al. (2012), Eq. 21-22."""
        scores, shares = torch.zeros_like(self.responsibilities[clustering]), self.shares(responsibilities)
        for axis, owner in enumerate(self.relation.owners):
            if owner == clustering:
                for term in self.terms:
                    term.add_scores(scores, axis, shares, self.posterior)
        return scores

    def local_step(self, adjust: Callable[[str, Tensor], Tensor] | None = None) -> dict[str, Tensor]:
        """New responsibilities, one clustering after another, each passed through ``adjust``."""
        responsibilities = dict(self.responsibilities)
        for clustering in responsibilities:
            new = normalise(self.scores(clustering, responsibilities))
            responsibilities[clustering] = new if adjust is None else adjust(clustering, new)
        return responsibilities

    def global_step(self, responsibilities: Mapping[str, Tensor], posterior: Posterior | None = None) -> "State":
        """The state with these responsibilities and every term updated to them."""
        terms, shares = [copy.copy(term) for term in self.terms], self.shares(responsibilities)
        posterior = copy.copy(self.posterior if posterior is None else posterior)
        try:
            bound = sum(term.update(shares, posterior) for term in terms) + sum(map(entropy, responsibilities.values()))
        except torch.linalg.LinAlgError as error:
            raise DivergenceError from error
        if not math.isfinite(bound):
            raise DivergenceError
        return State(self.relation, responsibilities, posterior, terms, bound)

    def sweep(self) -> "State":
        """One closed-form sweep, which never lowers the bound.

        The labels of a clustering that two axes share move at once and can overshoot, so their step is halved until
        the bound holds. Elsewhere only rounding can lower it, and then the state stays.
        """
        for step in (1.0, 0.5, 0.25, 0.1) if self.relation.shared else (1.0,):
            new = self.global_step(self.local_step(self.damped(step)))
            if new.bound >= self.bound:
                return new
        return self

    def damped(self, step: float) -> Callable[[str, Tensor], Tensor]:
        """An ``adjust`` that takes only this part of the step for a shared clustering."""

        def adjust(clustering: str, new: Tensor) -> Tensor:
            whole = step == 1 or clustering not in self.relation.shared
            return new if whole else self.responsibilities[clustering].lerp(new, step)

        return adjust
