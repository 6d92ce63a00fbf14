"""Co-occurrence from totals, a few records and item features: Iwata and Marumo (2020), Section 3."""

from typing import Any

import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor, nn
from torch.distributions import constraints

from cobayes.data import Aggregates, InputError
from cobayes.models.parts import (
    DirichletMultinomial,
    PairModel,
    PairNetworks,
    Pairs,
    number_or_site,
    require_count,
    require_prior,
    tensor,
)


class DirichletCooccurrence(PairModel):
    """A Dirichlet-multinomial 2 x 2 table for each pair, whose concentrations come from the items' features.

    Parameters
    ----------
    latent_weight : float or "auto"
        The paper's lambda: the weight of the population's tables against the records'. With ``"auto"``, `fit`
        chooses it on held-out records, and the fit's ``model.latent_weight`` says which.
    alpha : float or Distribution, optional
        The strength of independence: fixed, or with a prior. By default it is a learned parameter, as in the paper.
    neither_network, one_network, both_network : torch.nn.Module, optional
        f_0, f_01 and f_1. Each maps two items' encoded features, side by side, to one number.
    free_concentrations : bool
        In place of Eq. 5, learn each pair's concentrations separately, as the paper's EB and CGM methods do.
    hidden, dropout, weight_decay
        Of the networks.

    Examples
    --------
    >>> DirichletCooccurrence(latent_weight=0.3, alpha=dist.LogNormal(2.0, 1.0)).latent_weight
    0.3
    """

    latent_weight: Any = 0.5
    alpha: Any = None
    neither_network: nn.Module | None = None
    one_network: nn.Module | None = None
    both_network: nn.Module | None = None
    free_concentrations: bool = False
    hidden: int = 32
    dropout: float = 0.1
    weight_decay: float = 0.01

    def model(self, data: Aggregates, batch: Tensor | None = None) -> None:
        pairs = Pairs.of(data)
        if self.alpha is None:
            # It starts where a typical pair's rarest cell gets 10, against the 1 at which the networks start.
            alpha = pyro.param("log_alpha", lambda: (10 / pairs.rarest_cell).log()).exp()
        else:
            alpha = number_or_site("alpha", self.alpha)

        with pyro.plate("pairs", pairs.count, subsample=batch) as chosen:
            first, second = pairs.items[:, chosen]
            low, high = pairs.bounds(first, second)  # Eq. 2
            position = pyro.sample("position", dist.Uniform(tensor(0.0), tensor(1.0)))
            both = pyro.deterministic("both", low + (high - low) * position, event_dim=0)  # x_ij, Eq. 8
            beta = pyro.deterministic("concentration", self.concentrations(data, alpha, first, second), event_dim=1)

            # Eq. 10 weighs two Dirichlet-multinomials (Eq. 9). A table that its totals fix has nothing to teach.
            latent_weight = 0.5 if self.latent_weight == "auto" else self.latent_weight  # until `fit` has chosen
            tables = {
                "population": (latent_weight, pairs.tables(both, first, second)),
                "records": (1 - latent_weight, pairs.records.tables(first, second)),
            }
            for name, (weight, table) in tables.items():
                total = pairs.population if name == "population" else table.sum(-1)
                with poutine.scale(scale=weight or 1.0), poutine.mask(mask=(high > low) & (weight > 0)):
                    pyro.sample(name, DirichletMultinomial(beta, total), obs=table)

    def concentrations(self, data: Aggregates, alpha: Tensor, first: Tensor, second: Tensor) -> Tensor:
        """beta of Eq. 5 for the pairs of the items at these positions, shape (pairs, 4)."""
        pairs = Pairs.of(data)
        if self.free_concentrations:
            # They start at independence, unless the totals are not to be used at all.
            start = (
                torch.ones(()) if self.latent_weight == 0 else 4 * pairs.independence(first, second).clamp(min=1e-10)
            )
            change = pyro.param("log_concentrations", lambda: torch.zeros(pairs.count, 4, dtype=torch.float64))
            return start * change[pairs.number(first, second)].exp()
        learned = self.networks(data)(pairs.features[first], pairs.features[second])
        return (alpha * pairs.independence(first, second) + learned).clamp(min=1e-10)

    def networks(self, data: Aggregates) -> PairNetworks:
        """The networks for this data's features, built on first use and registered with Pyro."""
        size = data.feature_matrix.shape[1]
        built = vars(self).setdefault("_networks", {})
        if size not in built:
            given = [self.neither_network, self.one_network, self.both_network]
            built[size] = PairNetworks(size, given, self.hidden, self.dropout)
        return pyro.module("networks", built[size], update_module_params=True)

    def validate(self) -> None:
        if isinstance(self.latent_weight, dist.Distribution):
            raise InputError("latent_weight weighs the objective, so it takes a number or 'auto', not a prior.")
        if self.latent_weight != "auto":
            require_prior("latent_weight", self.latent_weight, constraints.unit_interval, number=True)
        require_prior("dropout", self.dropout, constraints.half_open_interval(0, 1), number=True)
        require_prior("weight_decay", self.weight_decay, constraints.nonnegative, number=True)
        require_count("hidden", self.hidden)
        if self.alpha is not None:
            require_prior("alpha", self.alpha, constraints.positive, number=True)
        for name in ("neither_network", "one_network", "both_network"):
            if not isinstance(getattr(self, name), torch.nn.Module | None):
                raise InputError(f"{name} must be a torch.nn.Module, not {getattr(self, name)!r}.")
