"""What a term of the bound does in a sweep, and what the conjugate ones share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor

from cobayes.inference.blocks.program.probe import Statement
from cobayes.inference.blocks.sparse.observations import Memberships, Observations
from cobayes.inference.blocks.sparse.tall import column_sums, cross
from cobayes.inference.core.posterior import GammaFactor
from cobayes.models.families.blocks import mirrored

STEADYING = 3.0
"""How many typical labels a cluster is taken to have besides its own, in a parameter expansion."""


class Term(ABC):
    """A part of the bound. Methods replace attributes and never change them in place, so a copy is a snapshot."""

    sites: Sequence[str] = ()
    can_hold = False
    """Whether it has sites of the labels, which `update_blocks` can hold and `expand` can move."""
    is_bound = True
    """Whether its updates never lower what it returns."""

    def plain(self) -> "Term":
        """The term without its latent factors, with which clusters are searched for."""
        return self

    def add_prior(self, scores: Tensor, axis: int, posterior: Any) -> None:  # noqa: B027
        """The part of the local step that is no sum over cells."""

    def add_scores(self, scores: Tensor, axis: int, memberships: Memberships, posterior: Any) -> None:  # noqa: B027
        """The local step: add this term's expected log probability for each label and cluster of an axis."""

    @abstractmethod
    def update(self, memberships: Memberships, posterior: Any) -> float:
        """The global step: write this term's sites into the posterior, and return its part of the bound."""

    def update_blocks(self, memberships: Memberships, posterior: Any) -> float:
        """A brief global step, with the labels' and the cells' factors as `update` left them."""
        raise NotImplementedError

    def expand(self, memberships: Memberships, posterior: Any) -> None:  # noqa: B027
        """Parameter expansion (Liu et al. 1998), before an `update`; see `common_to_clusters`. The bound may fall."""

    def merge_gains(self, axis: int, kept: Tensor, merged: Tensor) -> Tensor:
        """How this term would change if each cluster in ``merged`` joined the one in ``kept``, roughly."""
        return torch.zeros(len(kept))

    def coarsening_gains(self, axis: int, kept: Tensor, merged: Tensor) -> Tensor:
        """As `merge_gains`, for clusters that differ, and once the labels' own sites have made up what they can."""
        return self.merge_gains(axis, kept, merged)

    def entropy_share(self, axis: int) -> float:
        """How much of the entropy of an axis's responsibilities is left once this term has tied them together."""
        return 1.0


class Match(NamedTuple):
    """What a pattern found: the ``sites`` that its term would fit, and the ``statement`` of what it assumes."""

    sites: Sequence[str]
    statement: Statement
    build: Callable[[], Term]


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

    def evidence(self, fraction: float = 1.0) -> float:
        """The log marginal likelihood of the statistics: the term's bound once its posterior is optimal."""
        return float((self.log_normaliser(self.prior + fraction * self.statistics) - self._prior_normaliser).sum())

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


class Presence(Conjugate):
    """A term of presence. A ``surplus`` is added to the blocks' counts of entries when they are fitted."""

    surplus: Tensor | None = None

    @abstractmethod
    def potentials(self, posterior: Any) -> Tensor:
        """What one more entry adds to the expected log likelihood in each block."""


def common_to_clusters(columns: Tensor, memberships: Tensor, axis: int, seen: Observations) -> tuple[Tensor, Tensor]:
    """Each cluster's sums of some columns over its labels, and the part of the way that an expansion may go.

    What all of a cluster's labels have in common could as well be its blocks'. Only their priors tell the two apart,
    so updates hand it over very slowly. The surer the labels are of their cluster, the less the likelihood minds.
    """
    sizes = [column_sums(each).unsqueeze(0) for each in (memberships.square(), memberships)]
    parts = seen.whole.over_labels(axis, torch.cat([cross(columns, memberships), *sizes]))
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


def gamma_normaliser(shape: Tensor, rate: Tensor) -> Tensor:
    """The log normaliser of a Gamma distribution."""
    return shape.lgamma() - shape * rate.log()


def gamma_divergence(q: GammaFactor, prior: GammaFactor) -> Tensor:
    """Kullback-Leibler, summed. The prior may be one for many."""
    gaps = (q.shape - prior.shape) * q.mean_log - (q.rate - prior.rate) * q.mean
    return (gaps - q.log_normaliser + prior.log_normaliser).sum()
