"""What goes with a program over separate pairs: reading its counts, its guide, and simulation."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import pandas as pd
import pyro
import torch
from pyro import poutine
from torch import Tensor

from cobayes.data import Aggregates, InputError
from cobayes.models.core.isolation import isolated
from cobayes.models.core.mean_field import MeanField, Rows
from cobayes.models.core.model import Model
from cobayes.models.core.tracing import Coordinates, find_coordinates, read_site, typical_values
from cobayes.models.families.pairs import Pairs


class PairModel(Model):
    """A program with a plate ``pairs``, in which the latent site ``position`` gives the count, ``both``."""

    @abstractmethod
    def model(self, data: Aggregates, batch: Tensor | None = None) -> None:
        """The program, over all pairs or over those numbered in ``batch``."""

    def global_sites(self, data: Aggregates) -> dict[str, Coordinates]:
        """The latent sites that all pairs share."""
        return {name: site for name, site in sites_of_a_pair(self, data).items() if not site.is_in("pairs")}

    def guide(self, data: Aggregates, batch: Tensor | None = None) -> None:
        """A mean-field guide for `model`, in which each pair starts at independence."""
        is_started = "position.loc" in pyro.get_param_store()
        sites = sites_of_a_pair(self, data) if is_started else PairProgram(self, data).at_independence()
        MeanField(sites, scales=FIRST_SCALES, rows=Rows("pairs", Pairs.of(data).count))(data, batch)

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


FIRST_SCALES = {"position": math.exp(-1)}
REACH = 32.0
"""No position lies further from 0 than this, in unconstrained coordinates."""


def sites_of_a_pair(model: PairModel, data: Aggregates, number: int = 0) -> dict[str, Coordinates]:
    """The latent sites of a batch that holds one pair."""
    return find_coordinates(lambda: model.model(data, torch.tensor([number])))


class PairProgram:
    """A pair model on some data. A pair's *place* is where the program puts its count: 0 and 1 at the two bounds."""

    def __init__(self, model: PairModel, data: Aggregates) -> None:
        self.model, self.data, self.pairs, self.sites = model, data, Pairs.of(data), sites_of_a_pair(model, data)
        last = sites_of_a_pair(model, data, self.pairs.count - 1)
        self.own = [name for name, site in self.sites.items() if site.is_in("pairs")]
        if "position" not in self.own or self.sites["position"].event_dim:
            raise InputError("The program must sample one number for each pair, at a site named 'position'.")
        for name in self.own:
            if not torch.equal(self.sites[name].typical, last[name].transform(self.sites[name].centre)):
                raise InputError(f"The range of site {name!r} differs by pair. Sample it on one range, and scale it.")
        self.transform = self.sites["position"].transform

    def of(self, batch: Tensor) -> Callable[[], None]:
        """The program over some pairs."""
        return lambda: self.model.model(self.data, batch)

    def held(self, values: Mapping[str, Tensor], batch: Tensor, position: Tensor | None = None) -> dict[str, Tensor]:
        """Values of the sites for all pairs, cut down to a batch. ``position`` has shape (..., batch)."""
        held = {name: value[batch] if name in self.own and len(value) > 1 else value for name, value in values.items()}
        return held if position is None else held | {"position": position}

    def place_of(self, both: Tensor, batch: Tensor) -> Tensor:
        """From counts of shape (..., batch)."""
        low, high = self.pairs.bounds(*self.pairs.items[:, batch])
        return torch.where(high > low, (both - low) / (high - low), 0.5).clamp(0, 1)

    def places(self, values: Mapping[str, Tensor], batch: Tensor, position: Tensor | None = None) -> Tensor:
        """Of some pairs, under these values; see `held`."""
        with torch.no_grad():
            return self.place_of(read_site(self.of(batch), "both", self.held(values, batch, position))["value"], batch)

    def positions(self, values: Mapping[str, Tensor], places: Tensor, batch: Tensor) -> Tensor:
        """The unconstrained positions that give these places, shape (..., batch), or else that come nearest."""

        def gap(free: Tensor) -> Tensor:
            return self.places(values, batch, self.transform(free)) - places

        low, high = self.pairs.bounds(*self.pairs.items[:, batch])
        if float((gap(guess := places.logit(1e-12)) * (high > low)).abs().max()) < 1e-6:
            return guess
        low, high = torch.full_like(places, -REACH), torch.full_like(places, REACH)
        rises = gap(high) >= gap(low)
        for _ in range(40):
            middle = (low + high) / 2
            beyond = (gap(middle) > 0) == rises
            low, high = low.where(beyond, middle), middle.where(beyond, high)
        return middle.where(gap(high) != gap(low), middle.clamp(-4, 4))

    def at_independence(self) -> dict[str, Coordinates]:
        """The sites for all pairs, with each position centred where its items are independent."""
        pairs, batch = self.pairs, torch.arange(self.pairs.count)
        independent = self.place_of(pairs.totals[pairs.items].prod(0) / pairs.population, batch)
        values = typical_values(self.sites)
        parts = zip(independent.split(2**18), batch.split(2**18), strict=True)
        centres = {
            name: self.sites[name].centre.expand(pairs.count, *self.sites[name].centre.shape[1:]) for name in self.own
        }
        centres["position"] = torch.cat([self.positions(values, *part) for part in parts])
        return self.sites | {
            name: replace(self.sites[name], centre=centre, unit=self.sites[name].unit.expand_as(centre))
            for name, centre in centres.items()
        }
