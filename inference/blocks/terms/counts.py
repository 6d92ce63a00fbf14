"""Closed forms with one site for each block: Beta-Bernoulli, Gamma-Poisson, and Dirichlet for levels or words."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyro.distributions as dist
import torch
from scipy import special
from torch import Tensor

from cobayes.inference.blocks.program.probe import Probe
from cobayes.inference.blocks.sparse.cells import Features
from cobayes.inference.blocks.sparse.observations import Memberships, Observations, PresenceCounts
from cobayes.inference.blocks.terms.base import (
    Conjugate,
    Match,
    Presence,
    beta_weights,
    gamma_normaliser,
    log_beta,
    mean_log,
)
from cobayes.inference.core.posterior import BetaFactor, DirichletFactor, GammaFactor
from cobayes.models.core.distributions import tensor
from cobayes.models.distributions.values import Levels


class BetaPresence(Presence):
    """Bernoulli presence with a Beta prior for each block: Suzuki et al. (2012), Eq. 25, 29 and 30."""

    def __init__(self, site: str, prior: Tensor, seen: Observations) -> None:
        self.sites, self.prior, self.seen, self._counts = [site], prior, seen, PresenceCounts(seen)

    def log_normaliser(self, natural: Tensor) -> Tensor:
        return log_beta(natural)

    def add_scores(self, scores: Tensor, axis: int, memberships: Memberships, posterior: Any) -> None:
        self._counts.add_scores(scores, axis, memberships, mean_log(posterior[self.sites[0]].weights))

    def potentials(self, posterior: Any) -> Tensor:
        return -mean_log(posterior[self.sites[0]].weights).diff()[..., 0]

    def update(self, memberships: Memberships, posterior: Any) -> float:
        self.statistics = counts = self._counts.pool(memberships)
        if self.surplus is not None:
            self.statistics = (counts + self.seen.total(torch.stack([self.surplus, -self.surplus], -1))).clamp(min=0)
        posterior[self.sites[0]] = self.seen.mirrored(BetaFactor(self.prior + self.statistics))
        if self.surplus is None:
            return self.evidence()
        return self.evidence() + float(((counts - self.statistics) * mean_log(self.prior + self.statistics)).sum())


class _Counted(Conjugate):
    """A log likelihood that is linear in some features of the cells, up to a ``constant``."""

    def __init__(
        self, site: str, prior: Tensor, seen: Observations, features: Sequence[np.ndarray], constant: float
    ) -> None:
        self.sites, self.prior, self.seen = [site], prior, seen
        self._constant = float(seen.whole.total(tensor(constant)))
        self._features = Features(seen.present, [tensor(feature) for feature in features])

    @abstractmethod
    def table(self, factor: Any) -> Tensor:
        """Each feature's expected coefficient."""

    @abstractmethod
    def factor(self, natural: Tensor) -> Any:
        """The posterior with these natural parameters."""

    def add_scores(self, scores: Tensor, axis: int, memberships: Memberships, posterior: Any) -> None:
        self._features.add_scores(scores, axis, memberships, self.table(posterior[self.sites[0]]))

    def update(self, memberships: Memberships, posterior: Any) -> float:
        self.statistics = self.seen.total(self._features.pool(memberships))
        posterior[self.sites[0]] = self.seen.mirrored(self.factor(self.prior + self.statistics))
        return self.evidence() + self._constant


class PoissonValues(_Counted):
    """The features are each component's count, and then whether each is filled in."""

    def log_normaliser(self, natural: Tensor) -> Tensor:
        return gamma_normaliser(*natural.chunk(2, -1)).sum(-1)

    def table(self, factor: Any) -> Tensor:
        return torch.cat([factor.mean_log, -factor.mean], -1)

    def factor(self, natural: Tensor) -> Any:
        return GammaFactor(*natural.chunk(2, -1))


class DirichletValues(_Counted):
    """The features are the counts of each word, or the indicators of each level."""

    def log_normaliser(self, natural: Tensor) -> Tensor:
        return log_beta(natural)

    def factor(self, natural: Tensor) -> Any:
        return DirichletFactor(natural)

    def table(self, factor: Any) -> Tensor:
        return mean_log(factor.weights)


def match_bernoulli(probe: Probe, seen: Observations) -> Match | None:
    """A chance of presence for each block."""
    name, prior = probe.sole_block_site("present", torch.distributions.Beta)
    if prior is None or probe.values[name].shape != probe.program.clusters:
        return None
    weights = beta_weights(prior, probe.program.clusters)
    return Match([name], lambda at: dist.Bernoulli(at(name)), lambda: BetaPresence(name, weights, seen))


def match_poisson(probe: Probe, seen: Observations) -> Match | None:
    """A rate for each block and component."""
    name, prior = probe.sole_block_site("value", torch.distributions.Gamma)
    values = seen.relation.values
    shape = *probe.program.clusters, values.shape[1]
    if prior is None or probe.values[name].shape != shape:
        return None

    def build() -> PoissonValues:
        natural = torch.cat([prior.concentration.expand(shape), prior.rate.expand(shape)], -1)
        features = [*np.nan_to_num(values).T, *~np.isnan(values).T]
        return PoissonValues(name, natural, seen, features, -float(np.nansum(special.gammaln(values + 1))))

    return Match([name], lambda at: dist.Poisson(at(name)).to_event(1), build)


def match_dirichlet(probe: Probe, seen: Observations) -> Match | None:
    """Each block's chances of some levels, or of the words in a bag."""
    name, prior = probe.sole_block_site("value", torch.distributions.Dirichlet)
    if prior is None:
        return None
    values, value = seen.relation.values, probe.cell.value
    natural = prior.concentration.expand(probe.values[name].shape)
    kinds, blank = natural.shape[len(seen.relation.axes) :], np.isnan(values)

    def of_levels() -> DirichletValues:
        return DirichletValues(name, natural, seen, [values[:, 0] == level for level in value.levels.tolist()], 0.0)

    def of_words() -> DirichletValues:
        counts = np.nan_to_num(values)
        orders = special.gammaln(counts.sum(axis=1) + 1).sum() - special.gammaln(counts + 1).sum()
        return DirichletValues(name, natural, seen, list(counts.T), orders)

    if isinstance(value, Levels) and kinds == value.levels.shape:
        return Match([name], lambda at: Levels(value.levels, at(name)), of_levels)
    is_bag = isinstance(value, torch.distributions.Multinomial) and kinds == values.shape[1:]
    if is_bag and (blank.any(axis=1) == blank.all(axis=1)).all():
        return Match([name], lambda at: dist.Multinomial(1, at(name)), of_words)
    return None
