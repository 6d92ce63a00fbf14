"""What the joint models share: each person has hidden tastes, and each item or level has a loading on each taste."""

import math
import weakref
from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd
import pyro
import pyro.distributions as dist
import torch
from pyro import poutine
from pyro.poutine.messenger import Messenger
from torch import Tensor
from torch.distributions import constraints

from cobayes.data.core.errors import InputError, require_count
from cobayes.models.core.distributions import base_of, require_prior, tensor, unmasked
from cobayes.models.core.isolation import current_device, isolated
from cobayes.models.core.mean_field import MeanField
from cobayes.models.core.model import Model
from cobayes.models.core.priors import hold, prior_table, require_sites
from cobayes.models.core.tracing import find_coordinates, latent_sites, read_site, trace_of

_FEATURE_DIRECTIONS = 24
_SITES = {
    "known overlaps": "known",
    "uncertain totals": "totals",
    "outside records": "outside_shifts",
    "segments": "segment_loadings",
}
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
    if data not in _views or _views[data].shares.device != current_device():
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
    return pyro.sample(name, prior)


def spread_around_1(name: str, log_scale: float, *shape: int) -> Tensor:
    """A site of log-normal multipliers."""
    prior = dist.LogNormal(torch.zeros(shape, dtype=torch.float64), log_scale).to_event(len(shape))
    return pyro.sample(name, prior).reshape(shape)


def heavy_tailed(normals: Tensor, weight: Tensor | float) -> Tensor:
    """sinh(weight x) / weight: small values stay as they are, and large ones get tails like a log-normal's."""
    return (weight * normals).sinh() / weight


class RecordModel(Model):
    """A program with a plate ``records``, in which each person's record is observed at the site ``observed``."""

    observed: ClassVar[str]

    @abstractmethod
    def sample_globals(self, data: Any) -> dict[str, Tensor]:
        """Sample all that people share."""

    def guide(self, data: Any) -> None:
        """A mean-field guide for `model`."""
        MeanField(find_coordinates(lambda: self.model(data)))()

    def priors(self, data: Any) -> pd.Series:
        """Each site's prior."""
        return prior_table(lambda: self.model(data))

    def _require_uses(self, data: Any) -> None:
        """Refuse knowledge for which the program has no site, as one that was edited may not."""
        if not data.extras:
            return
        with isolated(0):
            sites = trace_of(lambda: self.model(data)).nodes
        for extra in (each for each in data.extras if _SITES[each] not in sites):
            raise InputError(
                f"This {type(self).__name__}'s program has no site {_SITES[extra]!r}, so it cannot use {extra}. Copy "
                "that part from the shipped model's file."
            )

    def _adjust_start(self, values: dict[str, Tensor], data: Any) -> None:
        """Move a fit's starting values towards a mode that it would be slow to find."""

    def _prior_draw(self, data: Any, given: Mapping[str, Any] | None) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """The sites that all people share; and those with the globals, as `simulate` reports them."""
        held, blank = hold(given), with_blank_records(data, 2)
        trace = trace_of(lambda: self.model(blank), held)
        require_sites(held, trace)
        sites = {name: site["value"] for name, site in latent_sites(trace) if not is_personal(site)} | held
        return sites, {name: value.detach().numpy() for name, value in (sites | globals_at(self, data, sites)).items()}


class TasteModel(RecordModel):
    """Its globals have ``"loadings"``, of shape (columns, tastes)."""

    factors: int = 8
    taste_prior: Any = dist.Normal(0.0, 1.0)
    misfit: float = 0.0

    def sample_taste(self, size: int) -> Tensor:
        """One person's tastes; a plate repeats it for each person."""
        return pyro.sample("taste", self.taste_prior.expand([size]).to_event(1))

    def misfit_variance(self, dependence: float, records: float) -> float:
        """What ``misfit`` adds to every interval, as a variance of correlations. It moves no mean.

        It grows with the ``dependence`` found (the mean squared correlation), and shrinks as records accumulate.
        """
        return self.misfit * dependence**1.25 * math.sqrt(40 / (20 + records))

    def validate(self) -> None:
        require_count("factors", self.factors)
        require_prior("taste_prior", self.taste_prior)
        require_prior("misfit", self.misfit, constraints.nonnegative, number=True)


def is_personal(site: Any) -> bool:
    """Whether a site of a trace has a value for each record."""
    return any(frame.name == "records" for frame in site["cond_indep_stack"])


def globals_at(model: RecordModel, data: Any, sites: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """What `sample_globals` makes of these values."""
    return trace_of(lambda: model.sample_globals(data), sites).nodes["_RETURN"]["value"]


def with_blank_records(data: Any, people: int) -> Any:
    """The data with records of which nothing is known, for the program to speak of."""
    blank = np.full((people, data.records.shape[1]), np.nan)
    other = data.with_records(blank)
    _views[other] = view(data)._replace(records=tensor(blank), weights=tensor(np.ones(people)))
    return other


def with_weights(data: Any, weights: np.ndarray) -> Any:
    """The data with each record counted exactly this many times."""
    other = data.replace(weights=pd.Series(weights, data.records.index))
    _views[other] = view(data)._replace(weights=tensor(weights))
    return other


def balanced_draws(prior: Any) -> Tensor:
    """For many people. Normal draws get exactly their mean and covariance, which steadies any average over them."""
    if hasattr(prior, "balanced"):
        return prior.balanced()
    normal, drawn = base_of(prior), prior.sample()
    people, size = len(drawn), drawn[0].numel()
    if type(normal) is not dist.Normal or people < 4 * size or people % 2:
        return drawn
    half = ((drawn - normal.loc) / normal.scale)[: people // 2].reshape(-1, size)
    half = torch.linalg.solve_triangular(torch.linalg.cholesky(half.T @ half / len(half)), half.T, upper=False).T
    return normal.loc + normal.scale * torch.cat([half, -half]).view(drawn.shape)


class _Balanced(Messenger):
    def _pyro_sample(self, site: Any) -> None:
        if site["value"] is None and is_personal(site):
            site["value"] = balanced_draws(site["fn"])


def typical_tastes(model: TasteModel, people: int, size: int) -> Tensor:
    """Tastes of shape (people, size) from the program."""
    with poutine.block(), _Balanced(), pyro.plate("records", people):
        return model.sample_taste(size)


def people_at(model: RecordModel, blank: Any, sites: Mapping[str, Tensor], balanced: bool = True) -> Any:
    """The program's own distribution of the records in `with_blank_records`, given the sites that they share."""
    return unmasked(read_site(lambda: model.model(blank), model.observed, sites, *[_Balanced()] * balanced)["fn"])
