"""The terms of the bound, and the simplest closed forms: stick-breaking weights and Beta-Bernoulli presence.

A closed-form term is built by ``recognise``, which takes its prior from a probe of the program and returns None
unless the program says exactly what the term assumes.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, Self, TypeVar

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.nn.functional import pad

from cobayes.data import Relation
from cobayes.inference.blocks.program.probe import Probe, Statement
from cobayes.inference.blocks.sparse.cells import Cells, Features
from cobayes.inference.blocks.sparse.known import KnownCells
from cobayes.inference.blocks.sparse.tall import column_sums, cross
from cobayes.inference.blocks.sparse.whole import Whole, whole_of
from cobayes.inference.core.posterior import BetaFactor, Factor
from cobayes.models.families.blocks import mirrored, open_grid, weights_of_sticks

Shares = Sequence[Tensor]
AnyFactor = TypeVar("AnyFactor", bound=Factor)
STEADYING = 3.0
"""How many typical labels a cluster is taken to have besides its own, when it leaps."""


class Observations:
    """A relation's cells in the forms that terms sum over, built once and shared by all terms and restarts.

    Attributes
    ----------
    roles : list of list of int
        The axes that have the same label parameters: each alone, but for the two ends of an undirected tie.
    patterns : dict
        The standardised values, which the first normal term leaves here for the others.
    """

    def __init__(self, relation: Relation) -> None:
        self.relation, self.whole = relation, whole_of(relation)
        self.present = Cells(relation, relation.codes)
        self.patterns: dict[bool, Any] = {}
        self.roles = [
            [at for at, axis in enumerate(relation.axes) if relation.role_of(axis) == role] for role in relation.roles
        ]

    def folded(self, sums: Tensor) -> Tensor:
        """Sums by block, with all that undirected ties give on and above the diagonal."""
        if self.relation.directed:
            return sums
        first, second = (open_grid(sums.shape)[at] for at in self.relation.pair)
        return (sums + sums.transpose(*self.relation.pair)) * ((second - first).sign() + 1) / 2

    def total(self, sums: Tensor) -> Tensor:
        """Sums by block, folded and over all the data."""
        return self.whole.total(self.folded(sums))

    def mirrored(self, factor: AnyFactor) -> AnyFactor:
        """The blocks' posterior. The unused ones below the diagonal repeat those above, so that tables are whole."""
        return factor if self.relation.directed else factor.map(partial(mirrored, self.relation))

    @cached_property
    def known(self) -> KnownCells:
        """The present and the absent cells."""
        return KnownCells(self.relation)

    def subset(self, chosen: np.ndarray) -> Cells:
        """The present cells where ``chosen`` is true."""
        return self.present if chosen.all() else Cells(self.relation, self.relation.codes[:, chosen])


class Term(ABC):
    """A part of the bound. Methods replace attributes and never change them in place, so a copy is a snapshot."""

    sites: Sequence[str] = ()
    can_hold = False
    statement: Statement
    """For a closed form that was recognised: the output that it assumes."""

    def stating(self, statement: Statement) -> Self:
        """With that statement."""
        self.statement = statement
        return self

    def plain(self) -> "Term":
        """The term without its latent factors, with which clusters are searched for."""
        return self

    def add_prior(self, scores: Tensor, axis: int, posterior: Any) -> None:  # noqa: B027
        """The part of the local step that is no sum over cells."""

    def add_scores(self, scores: Tensor, axis: int, shares: Shares, posterior: Any) -> None:  # noqa: B027
        """The local step: add this term's expected log probability for each label and cluster of an axis."""

    @abstractmethod
    def update(self, shares: Shares, posterior: Any) -> float:
        """The global step: write this term's sites into the posterior, and return its part of the bound."""

    def update_blocks(self, shares: Shares, posterior: Any) -> float:
        """A brief global step, if the term ``can_hold`` its labels' and its cells' factors as `update` left them."""
        raise NotImplementedError

    def leap(self, shares: Shares, posterior: Any) -> None:  # noqa: B027
        """Before an `update`, if the term ``can_hold``: guess where updates would creep to. The bound may fall."""

    def merge_gains(self, axis: int, kept: Tensor, merged: Tensor) -> Tensor:
        """How this term would change if each cluster in ``merged`` joined the one in ``kept``, roughly."""
        return torch.zeros(len(kept))

    def order_gain(self, axis: int) -> float:
        """How this term would change if an axis's clusters were put in order of size."""
        return 0.0

    def entropy_share(self, axis: int) -> float:
        """How much of the entropy of an axis's responsibilities is left once this term has tied them together."""
        return 1.0


class Conjugate(Term):
    """A term whose block posterior has the natural parameters ``prior + statistics``, in the last dimension."""

    prior: Tensor
    statistics: Tensor
    seen: Observations

    @abstractmethod
    def log_normaliser(self, natural: Tensor) -> Tensor:
        """Of the conjugate family."""

    @cached_property
    def _prior_normaliser(self) -> Tensor:
        return self.log_normaliser(self.prior)

    def evidence(self) -> float:
        """The log marginal likelihood of the statistics: the term's bound once its posterior is optimal."""
        return float((self.log_normaliser(self.prior + self.statistics) - self._prior_normaliser).sum())

    def merge_gains(self, axis: int, kept: Tensor, merged: Tensor) -> Tensor:
        # An estimate: it takes one block's prior for all. The bound itself decides.
        prior, relation = self.prior.reshape(-1, self.prior.shape[-1])[0], self.seen.relation
        if relation.axes[axis] not in relation.roles:
            return torch.zeros(len(kept))
        rows = mirrored(relation, self.statistics).movedim(axis, 0).flatten(1, -2)
        rows = rows[:, rows.abs().amax((0, 2)) > 1e-6 * rows.abs().amax().clamp(max=1)] if rows.any() else rows
        apart = self.log_normaliser(prior + rows).sum(1)
        chunk = max(1, 2**22 // rows[0].numel())
        pairs = zip(kept.split(chunk), merged.split(chunk), strict=True)
        together = torch.cat([self.log_normaliser(prior + rows[a] + rows[b]).sum(1) for a, b in pairs])
        return together + rows.shape[1] * self.log_normaliser(prior) - apart[kept] - apart[merged]


def leap_of(sums: Tensor, shares: Tensor, axis: int, whole: Whole) -> tuple[Tensor, Tensor]:
    """Each cluster's sums of some columns over its labels, and the part of the way that it may leap.

    What all of a cluster's labels have in common could as well be its blocks'. Only their priors tell the two apart,
    so updates hand it over very slowly. The surer the labels are of their cluster, the less the likelihood minds.
    """
    parts = torch.cat([cross(sums, shares), column_sums(shares.square())[None], column_sums(shares)[None]])
    parts = whole.over_labels(axis, parts)
    return parts[:-2], (parts[-2] / (parts[-1] + 1e-9)) ** 4


def log_beta(weights: Tensor) -> Tensor:
    """The log normaliser of a Beta or Dirichlet distribution."""
    return weights.lgamma().sum(-1) - weights.sum(-1).lgamma()


def mean_log(weights: Tensor) -> Tensor:
    """E[log p] under a Beta or Dirichlet distribution."""
    return weights.digamma() - weights.sum(-1, keepdim=True).digamma()


def beta_weights(prior: Any, shape: Sequence[int]) -> Tensor:
    """Of (yes, no), in a last dimension."""
    return torch.stack([prior.concentration1.expand(shape), prior.concentration0.expand(shape)], -1)


class Sticks(Term):
    """Stick-breaking weights with Beta fractions: Suzuki et al. (2012), Eq. 23-28."""

    def __init__(self, site: str, axis: int, prior: Tensor, whole: Whole) -> None:
        self.sites, self.axis, self.prior, self.whole = [site], axis, prior, whole
        self._prior_normaliser = log_beta(prior).sum()

    @classmethod
    def recognise(cls, probe: Probe, axis: str) -> Self | None:
        """The term for one clustering."""
        output, relation = ("weights", axis), probe.program.relation
        names = list(probe.uses(output))
        prior = (
            probe.prior(names[0], torch.distributions.Beta)
            if len(names) == 1 and probe.serve_only(output, names)
            else None
        )

        def statement(at: Any) -> Tensor:
            return weights_of_sticks(at(names[0], whole=True))

        if prior is None or "sticks_of" not in probe.program.sites[names[0]].role or not probe.says(output, statement):
            return None
        weights = beta_weights(prior, probe.values[names[0]].shape)
        return cls(names[0], relation.axes.index(axis), weights, whole_of(relation)).stating(statement)

    def _posterior(self, sizes: Tensor) -> tuple[Tensor, Tensor]:
        later = sizes[..., 1:].flip(-1).cumsum(-1).flip(-1)
        return self.prior[:, 0] + sizes[..., :-1], self.prior[:, 1] + later

    def evidence(self, sizes: Tensor) -> Tensor:
        """The log marginal probability of assignments with these cluster sizes."""
        taken, left = self._posterior(sizes)
        return (taken.lgamma() + left.lgamma() - (taken + left).lgamma()).sum(-1) - self._prior_normaliser

    def add_prior(self, scores: Tensor, axis: int, posterior: Any) -> None:
        if axis == self.axis:
            scores += self._logs(posterior).to(scores.dtype)

    def _logs(self, posterior: Any) -> Tensor:
        """The expected log of each cluster's share."""
        taken, left = mean_log(posterior[self.sites[0]].weights).unbind(-1)
        return pad(taken, (0, 1)) + pad(left.cumsum(0), (1, 0))

    def update(self, shares: Shares, posterior: Any) -> float:
        return self._count(self.whole.over_labels(self.axis, column_sums(shares[self.axis])), posterior)

    def _count(self, sizes: Tensor, posterior: Any) -> float:
        self.sizes = sizes
        posterior[self.sites[0]] = BetaFactor(torch.stack(self._posterior(self.sizes), -1))
        return float(self.evidence(self.sizes))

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

    def order_gain(self, axis: int) -> float:
        if axis != self.axis:
            return 0.0
        return float(self.evidence(self.sizes.sort(descending=True).values) - self.evidence(self.sizes))


class Leanings(Term):
    """What features add to each label's log prior for each cluster. The clusters' shares are held in its normaliser."""

    def __init__(self, axis: int, logs: Tensor) -> None:
        self.axis, self._logs = axis, logs

    def add_prior(self, scores: Tensor, axis: int, posterior: Any) -> None:
        if axis == self.axis:
            scores += self._logs.to(scores.dtype)

    def update(self, shares: Shares, posterior: Any) -> float:
        return float((shares[self.axis] * self._logs).sum())


class PresenceCounts:
    """Each block's expected number of present and of absent cells, without visiting an absent one."""

    def __init__(self, seen: Observations) -> None:
        self._present, self._known, self._seen = Features(seen.present), seen.known, seen

    def pool(self, shares: Shares) -> Tensor:
        """A table with (present, absent) in its last dimension."""
        present = self._present.pool(shares)[..., 0]
        return self._seen.folded(torch.stack([present, self._known.pool(shares) - present], -1)).clamp(min=0)

    def add_scores(self, scores: Tensor, axis: int, shares: Shares, table: Tensor) -> None:
        """Score each label by a table of the log probabilities of (present, absent)."""
        self._known.add_scores(scores, axis, shares, table[..., 1])
        self._present.add_scores(scores, axis, shares, table[..., :1] - table[..., 1:])


class BetaPresence(Conjugate):
    """Bernoulli presence with a Beta prior for each block: Suzuki et al. (2012), Eq. 25, 29 and 30."""

    def log_normaliser(self, natural: Tensor) -> Tensor:
        return log_beta(natural)

    def __init__(self, site: str, prior: Tensor, seen: Observations) -> None:
        self.sites, self.prior, self.seen, self._counts = [site], prior, seen, PresenceCounts(seen)

    @classmethod
    def recognise(cls, probe: Probe, seen: Observations) -> Self | None:
        """The term for which cells are present."""
        name = probe.sole_block_site("present")
        prior = name and probe.prior(name, torch.distributions.Beta)

        def statement(at: Any) -> Any:
            return dist.Bernoulli(at(name))

        if not name or prior is None or not probe.says("present", statement):
            return None
        return cls(name, beta_weights(prior, probe.program.clusters), seen).stating(statement)

    def add_scores(self, scores: Tensor, axis: int, shares: Shares, posterior: Any) -> None:
        self._counts.add_scores(scores, axis, shares, mean_log(posterior[self.sites[0]].weights))

    def update(self, shares: Shares, posterior: Any) -> float:
        self.statistics = self.seen.whole.total(self._counts.pool(shares))
        posterior[self.sites[0]] = self.seen.mirrored(BetaFactor(self.prior + self.statistics))
        return self.evidence()
