"""What the joint models share: each person has hidden tastes, and each item or level has a loading on each taste."""

import math
import weakref
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from torch import Tensor
from torch.distributions import constraints

from cobayes.data.core.errors import require_count
from cobayes.models.core.distributions import base_of, require_prior, tensor
from cobayes.models.core.mean_field import MeanField, find_coordinates, latent_sites
from cobayes.models.core.priors import hold, prior_table, require_sites
from cobayes.models.core.settings import Configurable

_FEATURE_DIRECTIONS = 24
_views: "weakref.WeakKeyDictionary[Any, View]" = weakref.WeakKeyDictionary()


class View(NamedTuple):
    """Data as tensors. A *column* is an item, or a level of a variable.

    Attributes
    ----------
    shares : (columns,) the share of the population in each column.
    features : (columns, D) centred principal components, whose rows have a mean squared length of 1.
    records : (records, ...) NaN where blank.
    weights : (records,)
    """

    shares: Tensor
    features: Tensor
    records: Tensor
    weights: Tensor


def view(data: Any) -> View:
    """The tensors of an `Aggregates` or a `Margins`, built once."""
    if data not in _views or _views[data].shares.device != torch.empty(()).device:
        features = data.feature_matrix - data.feature_matrix.mean(axis=0)
        left, strength, _ = np.linalg.svd(features, full_matrices=False)
        kept = (left * strength)[:, strength > 1e-9][:, :_FEATURE_DIRECTIONS]
        kept = kept * np.sign(kept[np.abs(kept).round(9).argmax(axis=0), np.arange(kept.shape[1])])
        arrays = (
            data.shares,
            kept / max(1e-9, np.sqrt((kept**2).sum(axis=1).mean())),
            data.records.to_numpy(dtype=float),
        )
        _views[data] = View(*map(tensor, [*arrays, data.record_weights]))
    return _views[data]


def standard_normals(name: str, *shape: int) -> Tensor:
    """A site of independent standard normals; scaling them afterwards keeps a hierarchy easy to fit."""
    prior = dist.Normal(torch.zeros(shape, dtype=torch.float64), 1.0).to_event(len(shape))
    return pyro.sample(name, prior).reshape(shape)  # Predictive puts dimensions of 1 in front


class TasteModel(Configurable):
    """The base of `CopulaCooccurrence` and `Crosstab`."""

    factors: int = 8
    taste_prior: Any = dist.Normal(0.0, 1.0)
    misfit: float = 1.0

    def sample_globals(self, data: Any) -> dict[str, Tensor]:
        """Sample all that people share. ``"loadings"`` has shape (columns, tastes)."""
        raise NotImplementedError

    def model(self, data: Any) -> None:
        """The whole program."""
        raise NotImplementedError

    def sample_taste(self, size: int) -> Tensor:
        """One person's tastes; a plate repeats it for each person."""
        return pyro.sample("taste", self.taste_prior.expand([size]).to_event(1))

    def misfit_variance(self, dependence: float, records: float) -> float:
        """How far the population is expected to stray from any model of this form, as a variance of correlations.

        A few records cannot show this, so it is not fitted: it grows with the ``dependence`` found (the
        mean squared correlation) and shrinks slowly as records accumulate. It widens intervals, and moves no mean.
        """
        return self.misfit * dependence**1.25 * math.sqrt(40 / (20 + records))

    def guide(self, data: Any) -> None:
        """A mean-field guide for `model`."""
        MeanField(find_coordinates(lambda: self.model(data)))()

    def priors(self, data: Any) -> pd.Series:
        """Each site's prior."""
        return prior_table(lambda: self.model(data))

    def validate(self) -> None:
        require_count("factors", self.factors)
        require_prior("taste_prior", self.taste_prior)
        require_prior("misfit", self.misfit, constraints.nonnegative, number=True)

    def _prior_draw(self, data: Any, given: Mapping[str, Any] | None) -> tuple[dict[str, Tensor], dict[str, Any]]:
        held = hold(given)
        trace = poutine.trace(poutine.condition(self.sample_globals, held)).get_trace(data)
        require_sites(held, trace)
        drawn = trace.nodes["_RETURN"]["value"]
        values = {name: site["value"] for name, site in latent_sites(trace)} | held | drawn
        return drawn, {name: value.numpy() for name, value in values.items()}


def typical_tastes(model: TasteModel, people: int, size: int) -> Tensor:
    """Tastes of shape (people, size) from the program. Normal ones get exactly their mean and covariance."""
    with poutine.block(), poutine.trace() as tracer, pyro.plate("people", people):
        drawn = model.sample_taste(size)
    site = tracer.trace.nodes.get("taste")
    prior = base_of(site["fn"]) if site and site["value"] is drawn else None
    if not isinstance(prior, torch.distributions.Normal) or people < 4 * size or people % 2:
        return drawn
    half = ((drawn - prior.loc) / prior.scale)[: people // 2]
    half = torch.linalg.solve_triangular(torch.linalg.cholesky(half.T @ half / len(half)), half.T, upper=False).T
    return prior.loc + prior.scale * torch.cat([half, -half])
