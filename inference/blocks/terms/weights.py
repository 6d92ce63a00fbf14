"""The prior of a clustering's assignments: stick-breaking weights, and logits that are given."""

from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from cobayes.inference.blocks.program.probe import Probe
from cobayes.inference.blocks.sparse.observations import Memberships, Observations
from cobayes.inference.blocks.sparse.tall import column_sums
from cobayes.inference.blocks.terms.base import Match, Term, beta_weights, log_beta, mean_log
from cobayes.inference.core.posterior import BetaFactor
from cobayes.models.families.blocks import weights_of_sticks


class Sticks(Term):
    """Stick-breaking weights with Beta fractions: Suzuki et al. (2012), Eq. 23-28."""

    def __init__(self, site: str, axis: int, prior: Tensor, seen: Observations) -> None:
        self.sites, self.axis, self.prior, self.seen = [site], axis, prior, seen
        self._prior_normaliser = log_beta(prior).sum()

    def _logs(self, posterior: Any) -> Tensor:
        """The expected log of each cluster's weight."""
        taken, left = mean_log(posterior[self.sites[0]].weights).unbind(-1)
        return pad(taken, (0, 1)) + pad(left.cumsum(0), (1, 0))

    def add_prior(self, scores: Tensor, axis: int, posterior: Any) -> None:
        if axis == self.axis:
            scores += self._logs(posterior).to(scores.dtype)

    def update(self, memberships: Memberships, posterior: Any) -> float:
        return self._count(self.seen.whole.over_labels(self.axis, column_sums(memberships[self.axis])), posterior)

    def _count(self, sizes: Tensor, posterior: Any) -> float:
        """Returns the log marginal probability of assignments with these cluster sizes."""
        later = sizes[1:].flip(0).cumsum(0).flip(0)
        self.sizes, weights = sizes, self.prior + torch.stack([sizes[:-1], later], -1)
        posterior[self.sites[0]] = BetaFactor(weights)
        return float(log_beta(weights).sum() - self._prior_normaliser)

    def merge_gains(self, axis: int, kept: Tensor, merged: Tensor) -> Tensor:
        if axis != self.axis:
            return torch.zeros(len(kept))
        # The evidence of a Dirichlet process with the first stick's odds, whose gamma functions nearly all cancel.
        joined, rows = self.sizes[kept] + self.sizes[merged], torch.arange(len(kept))
        sizes, own = self.sizes.repeat(len(kept) + 1, 1), (self.sizes + 1).lgamma()
        sizes[rows, kept], sizes[rows, merged] = joined, 0
        odds = self.prior[0, 1] / self.prior[0, 0]
        tails = sizes.sort().values.cumsum(1)[:, 1:].add_(odds).log_().sum(1)
        return (joined + 1).lgamma() - own[kept] - own[merged] + tails[-1] - tails[:-1]


class PriorLogits(Term):
    """Constants in the log prior of each cluster, for all labels or for each: fixed weights, or what features add."""

    def __init__(self, axis: int, logs: Tensor, seen: Observations) -> None:
        self.axis, self._logs, self.seen = axis, logs, seen

    def add_prior(self, scores: Tensor, axis: int, posterior: Any) -> None:
        if axis == self.axis:
            scores += self._logs.to(scores.dtype)

    def update(self, memberships: Memberships, posterior: Any) -> float:
        return float(self.seen.whole.over_labels(self.axis, (memberships[self.axis] * self._logs).sum()))


def match_fixed(probe: Probe, seen: Observations, axis: str) -> Match | None:
    """Weights that depend on no site."""
    if probe.uses(("weights", axis)) or axis in probe.drawn.transitions:
        return None
    weights, at = probe.drawn.weights[axis], seen.relation.axes.index(axis)
    return Match([], lambda _: weights, lambda: PriorLogits(at, (weights / weights.sum()).clamp(min=1e-30).log(), seen))


def sticks_of(probe: Probe, axis: str) -> tuple[str, Tensor] | None:
    """The site of a clustering's sticks and its prior's weights, if that is a Beta."""
    for name, site in probe.program.sites.items():
        if site.role.get("sticks_of") == axis and (prior := probe.prior(name, torch.distributions.Beta)):
            return name, beta_weights(prior, probe.values[name].shape)
    return None


def match_sticks(probe: Probe, seen: Observations, axis: str) -> Match | None:
    """Truncated stick-breaking."""
    if axis in probe.drawn.transitions or not (found := sticks_of(probe, axis)):
        return None
    name, prior = found
    return Match(
        [name],
        lambda at: weights_of_sticks(at(name, whole=True)),
        lambda: Sticks(name, seen.relation.axes.index(axis), prior, seen),
    )
