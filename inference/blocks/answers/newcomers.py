"""Labels that a fit has not seen: finding them among some cells, and drawing their sites from their features."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyro.distributions as dist
import torch
from pyro.poutine.messenger import Messenger
from torch import Tensor

from cobayes.data import InputError, Relation
from cobayes.data.core.cells.label_features import by_axis, feature_table
from cobayes.data.core.errors import listing, warn
from cobayes.data.core.labels import as_index, joined, locate, require_columns
from cobayes.data.outline import SCALES
from cobayes.models.core.distributions import base_of


def further_features(old: Relation, given: Any) -> dict[str, Any]:
    """The fields of a relation that also has these features, of labels that are new to ``old``, encoded as before."""
    tables = dict(old.features)
    for axis, table in by_axis(given, old.axes, old.shared).items():
        if axis not in tables:
            raise InputError(f"The fit has no features of {axis!r}. Give those of its own labels too, and refit.")
        new = feature_table(table, old.labels[axis], axis, tables[axis])
        new = new[locate(old.labels[axis], new.index) < 0]
        kept = tables[axis][locate(new.index, tables[axis].index) < 0]
        tables[axis] = pd.concat([kept, new]).set_axis(joined(kept.index, new.index)) if len(new) else kept
    return {"features": tables, "_encoded_by": {axis: old._encoded_by.get(axis, old.labels[axis]) for axis in tables}}


def locate_cells(relation: Relation, cells: pd.DataFrame, features: Any) -> tuple[np.ndarray, Relation | None]:
    """The cells' positions, and a relation of just the new labels that have features, if there are any.

    Their positions follow the known labels'. Any other new label is at -1, with one warning for all.
    """
    require_columns(cells, relation.axes, "cells")
    for axis in relation.axes:
        if cells[axis].isna().any():
            raise InputError(f"Row {cells.index[cells[axis].isna()][0]} of the cells has no {axis!r}.")
    codes = np.stack([locate(relation.labels[axis], cells[axis]) for axis in relation.axes])
    fields, has_any = further_features(relation, features), False
    labels: dict[str, pd.Index] = {}
    for owner in relation.clusterings:
        axes, rows = np.flatnonzero(np.array(relation.owners) == owner), np.zeros(0, int)
        if (table := fields["features"].get(owner)) is not None:
            found = np.stack([locate(table.index, as_index(cells[relation.axes[at]])) for at in axes])
            is_new = (codes[axes] < 0) & (found >= 0)
            rows = np.unique(found[is_new])
            codes[axes] = np.where(is_new, len(relation.labels[owner]) + np.searchsorted(rows, found), codes[axes])
        own, has_any = table.index[rows] if len(rows) else relation.labels[owner][:1], has_any or bool(len(rows))
        labels |= {relation.axes[at]: own for at in axes}
    new = [
        f"{axis} {listing(cells[axis][at < 0].unique(), 3)}"
        for axis, at in zip(relation.axes, codes, strict=True)
        if (at < 0).any()
    ]
    if new:
        warn(f"New labels ({'; '.join(new)}) get the prior prediction, for a typical member of their axis.")
    if not has_any:
        return codes, None
    newcomers = replace(relation, labels=labels, **fields)
    vars(newcomers).update(
        {name: vars(relation)[name] for name in (*SCALES, "units", "_transformed") if name in vars(relation)}
    )
    return codes, newcomers


def members(clusters: Tensor, count: int) -> Tensor:
    """From clusters (labels, draws): a random member of each cluster in each draw, or any label if it has none."""
    keys, chosen = torch.rand(clusters.shape).argsort(0), torch.full((count, clusters.shape[1]), -1)
    chosen.scatter_reduce_(0, clusters.long(), keys, "amax")
    return keys.argsort(0).gather(0, chosen.clamp(min=0))


class Playing(Messenger):
    """Each new label lies as far from its own prior as the known label that plays it does, where the prior allows.

    A prior is often wider than the labels are, and does not say how their sites go together.
    """

    def __init__(self, priors: dict[str, Any], values: dict[str, Tensor], players: dict[str, Tensor]) -> None:
        super().__init__()
        self._priors, self._values, self._players = priors, values, players

    def _pyro_sample(self, site: Any) -> None:
        if (at := self._players.get(site["name"])) is not None:
            prior, known, values = base_of(site["fn"]), self._priors[site["name"]], self._values[site["name"]]
            if isinstance(prior, dist.Normal | dist.MultivariateNormal):
                site["value"] = prior.loc + values[at] - known.loc.expand_as(values)[at]
            elif isinstance(prior, dist.LogNormal):
                site["value"] = values[at] * (prior.loc - known.loc.expand_as(values)[at]).exp()
            elif isinstance(prior, dist.Gamma):
                site["value"] = values[at] * known.rate.expand_as(values)[at] / prior.rate
