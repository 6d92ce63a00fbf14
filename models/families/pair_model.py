"""What goes with a program over separate pairs: its guide, and simulation."""

from typing import Any

import pandas as pd
import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor

from cobayes.data import Aggregates
from cobayes.models.core.isolation import isolated
from cobayes.models.core.mean_field import Coordinates, MeanField, find_coordinates
from cobayes.models.core.settings import Configurable
from cobayes.models.families.pairs import Pairs


class PairModel(Configurable):
    """A program with a site ``position``, each pair's place between its Frechet bounds, in a plate ``pairs``."""

    def model(self, data: Aggregates, batch: Tensor | None = None) -> None:
        """The program, over all pairs or over those numbered in ``batch``."""
        raise NotImplementedError

    def global_sites(self, data: Aggregates) -> dict[str, Coordinates]:
        """The latent sites that all pairs share."""
        sites = find_coordinates(lambda: self.model(data, torch.zeros(1, dtype=torch.long)))
        return {name: site for name, site in sites.items() if name != "position"}

    def guide(self, data: Aggregates, batch: Tensor | None = None) -> None:
        """A guide for `model`: a logit-normal for each pair's position, and mean-field for any other site."""
        MeanField(self.global_sites(data))()
        position_guide(data, batch)

    def simulate(self, like: Aggregates, *, seed: int = 0) -> pd.DataFrame:
        """Draw, for each pair of ``like``, a table of the population and one of the records.

        The model has a separate table for each pair, with margins that vary around the totals. It has no joint
        distribution of whole records; `CopulaCooccurrence` does.
        """
        with isolated(seed), torch.no_grad():
            nodes = poutine.trace(poutine.uncondition(self.fresh().model)).get_trace(like).nodes
            first, second = Pairs.of(like).items.numpy()
        table: dict[str, Any] = {"item_a": like.items[first], "item_b": like.items[second]}
        for site, prefix in (("population", ""), ("records", "records_")):
            for at, cell in enumerate(["neither", "only_b", "only_a", "both"] if site in nodes else []):
                table[prefix + cell] = nodes[site]["value"][:, at].numpy()
        return pd.DataFrame(table)


def independent_logits(data: Aggregates) -> Tensor:
    """x' of Eq. 8 for independent items."""
    pairs = Pairs.of(data)
    low, high = pairs.bounds(*pairs.items)
    both = pairs.totals[pairs.items].prod(0) / pairs.population
    return torch.where(high > low, (both - low) / (high - low), 0.5).logit(1e-12)


def position_guide(data: Aggregates, batch: Tensor | None, *, point: bool = False, sparse: bool = False) -> None:
    """Eq. 8 as a guide. With ``sparse`` gradients a step costs nothing for the pairs outside its batch."""
    count = Pairs.of(data).count
    loc = pyro.param("position.loc", lambda: independent_logits(data).unsqueeze(1))
    log_scale = (
        None if point else pyro.param("position.log_scale", lambda: torch.full((count, 1), -1.0, dtype=torch.float64))
    )
    with pyro.plate("pairs", count, subsample=batch) as chosen:
        free = torch.nn.functional.embedding(chosen, loc, sparse=sparse)[:, 0]
        density = torch.zeros_like(free)
        if log_scale is not None:
            normal = dist.Normal(free, torch.nn.functional.embedding(chosen, log_scale, sparse=sparse)[:, 0].exp())
            free = normal.rsample()
            density = normal.log_prob(free) + torch.nn.functional.softplus(free) + torch.nn.functional.softplus(-free)
        pyro.sample("position", dist.Delta(free.sigmoid().clamp(1e-15, 1 - 1e-15), density))
