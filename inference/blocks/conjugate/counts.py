"""Closed forms for discrete values: Gamma-Poisson, Dirichlet-categorical and Dirichlet-multinomial."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import pyro.distributions as dist
import torch
from scipy import special
from torch import Tensor

from cobayes.inference.blocks.conjugate.terms import Conjugate, Observations, Shares, log_beta, mean_log
from cobayes.inference.blocks.program.probe import Probe
from cobayes.inference.blocks.sparse.cells import Features
from cobayes.inference.core.posterior import DirichletFactor, GammaFactor
from cobayes.models.core.distributions import Levels, tensor


def gamma_normaliser(shape: Tensor, rate: Tensor) -> Tensor:
    """The log normaliser of a Gamma distribution."""
    return shape.lgamma() - shape * rate.log()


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

    def add_scores(self, scores: Tensor, axis: int, shares: Shares, posterior: Any) -> None:
        self._features.add_scores(scores, axis, shares, self.table(posterior[self.sites[0]]))

    def update(self, shares: Shares, posterior: Any) -> float:
        self.statistics = self.seen.total(self._features.pool(shares))
        posterior[self.sites[0]] = self.seen.mirrored(self.factor(self.prior + self.statistics))
        return self.evidence() + self._constant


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

        def statement(at: Any) -> Any:
            return dist.Poisson(at(name)).to_event(1)

        if not name or prior is None or probe.values[name].shape != shape or not probe.says("value", statement):
            return None
        natural = torch.cat([prior.concentration.expand(shape), prior.rate.expand(shape)], -1)
        features = [*np.nan_to_num(values).T, *~np.isnan(values).T]
        return cls(name, natural, seen, features, -float(np.nansum(special.gammaln(values + 1)))).stating(statement)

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
        natural, kinds = (
            prior.concentration.expand(probe.values[name].shape),
            probe.values[name].shape[len(seen.relation.axes) :],
        )

        def statement(at: Any) -> Any:
            return Levels(value.levels, at(name)) if isinstance(value, Levels) else dist.Multinomial(1, at(name))

        if isinstance(value, Levels) and kinds == value.levels.shape:
            features, constant = [values[:, 0] == level for level in value.levels.tolist()], 0.0
        elif isinstance(value, torch.distributions.Multinomial) and kinds == values.shape[1:]:
            if (np.isnan(values).any(axis=1) != np.isnan(values).all(axis=1)).any():
                return None
            counts = np.nan_to_num(values)
            features, constant = (
                list(counts.T),
                special.gammaln(counts.sum(axis=1) + 1).sum() - special.gammaln(counts + 1).sum(),
            )
        else:
            return None
        return (
            cls(name, natural, seen, features, constant).stating(statement) if probe.says("value", statement) else None
        )

    def table(self, factor: Any) -> Tensor:
        return mean_log(factor.weights)
