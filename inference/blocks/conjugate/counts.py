"""Closed forms for discrete values: Gamma-Poisson, Dirichlet-categorical and Dirichlet-multinomial."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pyro.distributions as dist
import torch
from scipy import special
from torch import Tensor

from cobayes.inference.blocks.conjugate.terms import Conjugate, Observations, Shares, log_beta, mean_log
from cobayes.inference.blocks.program.program import Probe
from cobayes.inference.blocks.sparse.cells import Features
from cobayes.inference.core.factors import DirichletFactor, GammaFactor
from cobayes.models.core.distributions import Levels, tensor


def gamma_normaliser(shape: Tensor, rate: Tensor) -> Tensor:
    """The log normaliser of a Gamma distribution."""
    return shape.lgamma() - shape * rate.log()


class _Counted(Conjugate):
    """A log likelihood that is linear in some features of the cells, up to a ``constant``."""

    def __init__(
        self, site: str, prior: Tensor, seen: Observations, features: Sequence[np.ndarray], constant: float
    ) -> None:
        self.sites, self.prior, self.ranks, self._constant = [site], prior, seen.ranks, constant
        self._features = Features(seen.present, [tensor(feature) for feature in features])

    def table(self, factor: Any) -> Tensor:
        """Each feature's expected coefficient."""
        raise NotImplementedError

    def factor(self, natural: Tensor) -> Any:
        """The posterior with these natural parameters."""
        raise NotImplementedError

    def add_scores(self, scores: Tensor, axis: int, shares: Shares, posterior: Any) -> None:
        self._features.add_scores(scores, axis, shares, self.table(posterior[self.sites[0]]))

    def update(self, shares: Shares, posterior: Any) -> float:
        self.statistics = self.ranks.total(self._features.pool(shares))
        posterior[self.sites[0]] = self.factor(self.prior + self.statistics)
        return self.ranks.leads * self.evidence() + self._constant


class PoissonValues(_Counted):
    """The features are each component's count, and then whether each is filled in."""

    @classmethod
    def recognise(cls, probe: Probe, seen: Observations) -> Self | None:
        """The term for the present cells' values."""
        name, values = probe.sole_block_site("value"), seen.relation.values
        prior, shape = (
            probe.prior(name, torch.distributions.Gamma) if name else None,
            (*probe.program.clusters, values.shape[1]),
        )
        if not name or prior is None or probe.values[name].shape != shape:
            return None
        if not probe.value_is(dist.Poisson(probe.at_cells(name)).to_event(1)):
            return None
        natural = torch.cat([prior.concentration.expand(shape), prior.rate.expand(shape)], -1)
        features = [*np.nan_to_num(values).T, *~np.isnan(values).T]
        return cls(name, natural, seen, features, -float(np.nansum(special.gammaln(values + 1))))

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

    @classmethod
    def recognise(cls, probe: Probe, seen: Observations) -> Self | None:
        """The term for the present cells' values."""
        name, values, value = probe.sole_block_site("value"), seen.relation.values, probe.cell.value
        prior = probe.prior(name, torch.distributions.Dirichlet) if name else None
        if not name or prior is None:
            return None
        chances, natural = probe.at_cells(name), prior.concentration.expand(probe.values[name].shape)
        if isinstance(value, Levels) and chances.shape[1:] == value.levels.shape:
            indicators = [values[:, 0] == level for level in value.levels.tolist()]
            return cls(name, natural, seen, indicators, 0.0) if probe.value_is(Levels(value.levels, chances)) else None
        if chances.shape[1:] != values.shape[1:] or not isinstance(value, torch.distributions.Multinomial):
            return None
        if (np.isnan(values).any(axis=1) != np.isnan(values).all(axis=1)).any() or not probe.value_is(
            dist.Multinomial(1, chances)
        ):
            return None
        counts = np.nan_to_num(values)
        orderings = special.gammaln(counts.sum(axis=1) + 1).sum() - special.gammaln(counts + 1).sum()
        return cls(name, natural, seen, list(counts.T), float(orderings))

    def table(self, factor: Any) -> Tensor:
        return mean_log(factor.weights)
