"""Showing a program's priors, and holding its sites at given values."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd
import torch
from pyro.poutine.messenger import Messenger
from torch import Tensor

from cobayes.data import InputError
from cobayes.models.core.isolation import isolated
from cobayes.models.core.settings import describe
from cobayes.models.core.tracing import find_coordinates, latent_sites, trace_of, typical_values


def prior_table(program: Callable[[], Any]) -> pd.Series:
    """Each latent site's prior, with the sites that it depends on at typical values."""
    with isolated(0):
        values = typical_values(find_coordinates(program))
        trace = trace_of(program, values)
        return pd.Series({name: describe(trace.nodes[name]["fn"]) for name in values}, name="prior")


def hold(given: Mapping[str, Any] | None, assignments: Collection[str] = ()) -> dict[str, Tensor]:
    """Values for ``poutine.condition``: whole numbers for ``assignments``, and floats for the rest."""
    return {
        name: torch.tensor(np.asarray(value), dtype=torch.long if name in assignments else torch.float64)
        for name, value in (given or {}).items()
    }


class ShapeCheck(Messenger):
    """Refuses a held value that does not broadcast to its site's shape. It goes outside ``poutine.condition``."""

    def __init__(self, held: Collection[str]) -> None:
        super().__init__()
        self._held = held

    def _pyro_sample(self, site: Any) -> None:
        if site["name"] not in self._held:
            return
        given, wanted = tuple(site["value"].shape), tuple(site["fn"].shape())
        if len(given) > len(wanted) or any(a not in (1, b) for a, b in zip(given[::-1], wanted[::-1], strict=False)):
            raise InputError(f"given= has the shape {given} for {site['name']!r}, whose shape is {wanted}.")
        site["value"] = site["value"].expand(wanted)


def require_sites(given: Mapping[str, Any], trace: Any) -> None:
    """Check that each held value names a site of the program."""
    unknown = [name for name in given if name not in trace.nodes]
    if unknown:
        raise InputError(f"given= names {unknown}; the sites are {[name for name, _ in latent_sites(trace)]}.")
