"""Frozen: what the sites of the copula and the crosstab meant in formats 1 and 2, as today's parameters.

Those programs had continuous latent factors, which become a sample of classes here. Never change these formulas.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.special import ndtri

from cobayes.models.components.features import features_of
from cobayes.models.components.totals import totals_of
from cobayes.models.core.distributions import base_of, tensor

Values = Mapping[str, Tensor]
_PROBIT_TO_LOGIT = 1.7


def copula_1(data: Any, at: Values, taste_prior: Any, people: int) -> dict[str, Tensor]:
    """Its under-dispersion drew no full baskets, but had the same spread of sizes."""
    shares, features = tensor(data.shares), _components(data)
    rank = torch.arange(at["own_loadings"].shape[1])
    popularity = ndtri(shares.clamp(1e-6, 1 - 1e-6))
    popularity = (popularity - popularity.mean()) / popularity.std().clamp(min=0.1)
    predicted = torch.cat([popularity.unsqueeze(1) / 2, features], 1) @ at["trait_weights"]
    free = at["strength"] / (rank + 1).sqrt() * (predicted + at["own_share"] * at["own_loadings"])
    loadings = torch.cat([free + at["general"] * (rank == 0), at["similarity"] * features], 1)
    crowding, loadings = _crowded(at, shares, loadings)
    return {
        "prevalence": shares[None],
        "weights": torch.full((people,), 1 / people),
        "factors": _balanced(taste_prior, people, loadings.shape[1]),
        "loadings": loadings[None],
        "crowding": crowding,
        "shifts": 0 * shares,
    }


def copula_2(data: Any, at: Values, taste_prior: Any, people: int) -> dict[str, Tensor]:
    """Outside records had loadings of their own. No answer reads them, and only their shifts are kept."""
    shares, features = tensor(data.shares), features_of(data)
    rank = torch.arange(factors := at["own_loadings"].shape[1])
    scale = (4 * (shares * (1 - shares) + 1e-12).mean()) ** 0.75 * at["scale"]
    popularity = ndtri(shares.clamp(1e-6, 1 - 1e-6)).unsqueeze(1)
    popularity = (popularity - popularity.mean()) * (1 - 2 / len(shares))
    predicted = torch.cat([0.7 * popularity, features / 3], 1) @ at["trait_weights"]
    sizes = scale * at["strength"] * at["taste_sizes"] / (rank + 1).sqrt()
    free = sizes * (predicted + at["own_share"] * _heavy(at["own_loadings"])) + at["general"] * (rank == 0)
    by_feature = scale * at["similarity"] * features
    if features.shape[1]:
        places = ((features > 0).flatten().cumsum(0) - 1).clamp(min=0).view(features.shape)
        by_feature = by_feature * (1 + 0.6 * at["variety"] * _heavy(at["departures"])[places])
    ties = 4 * (at["strength"] * 5e-5 * (4 * at["ties"].clamp(-8, 8)).sinh()).tanh()
    crowding, loadings = _crowded(at, shares, torch.cat([free, by_feature, ties], 1))
    loadings, shifts = _by_segment(data, at, loadings), 0 * shares
    if "outside_shifts" in at:
        shifts = at["outside_shifts"]
        loadings, crowding = _beside_outsiders(at, loadings), crowding / (1 + (shifts.mean() / 0.07) ** 4)

    groups, size = at["group_sizes"].softmax(0), loadings.shape[-1]
    separation, centres = at["separation"] * (len(groups) > 1), at["group_tastes"] - groups @ at["group_tastes"]
    centres = pad(centres * (separation / (1 + 1e-9 - groups @ groups)).sqrt(), (0, size - centres.shape[1]))
    group = torch.searchsorted(groups.cumsum(0)[:-1], (torch.arange(people // 2) + torch.rand(())) / (people // 2))
    within = (1 - separation * (torch.arange(size) < factors)).sqrt() * _balanced(taste_prior, people, size)
    return {
        "prevalence": totals_of(data).at(at["totals"]) if "totals" in at else totals_of(data).shares,
        "weights": torch.full((people,), 1 / people),
        "factors": centres[group.repeat(2)] + within,
        "loadings": loadings,
        "crowding": crowding,
        "shifts": _PROBIT_TO_LOGIT * shifts,
    }


def crosstab_1(data: Any, at: Values, taste_prior: Any, people: int) -> dict[str, Tensor]:
    """Its classes were of one size."""
    features, loadings = _components(data), at["own_loadings"]
    if features.shape[1]:
        loadings = (loadings + features @ at["feature_weights"]) / 2**0.5
    sizes = at["strength"] / torch.arange(1, loadings.shape[1] + 1).sqrt()
    return {
        "weights": torch.full((people,), 1 / people),
        "factors": _balanced(taste_prior, people, loadings.shape[1]),
        "loadings": sizes * _following(data, at) * loadings,
        "shifts": torch.zeros(len(loadings)),
    }


def crosstab_2(data: Any, at: Values, taste_prior: Any, people: int) -> dict[str, Tensor]:
    """Its classes were sites."""
    features, loadings = features_of(data), _heavy(at["own_loadings"])
    if features.shape[1]:
        loadings = (loadings + features @ at["feature_weights"]) / 2**0.5
    sizes = at["strength"] * at["taste_sizes"] / torch.arange(1, loadings.shape[1] + 1).sqrt()
    return {
        "weights": at["class_sizes"].softmax(0),
        "factors": at["taste"],
        "loadings": sizes * _following(data, at) * loadings,
        "shifts": at.get("outside_shifts", torch.zeros(len(loadings))),
    }


def _heavy(normals: Tensor) -> Tensor:
    return 2 * (normals / 2).sinh()


def _following(data: Any, at: Values) -> Tensor:
    following = at["following"].expand(len(data.shape), at["own_loadings"].shape[1])
    return following.repeat_interleave(torch.tensor(data.shape), 0)


def _components(data: Any) -> Tensor:
    """The features' first principal components, whose rows have a mean squared length of 1."""
    left, strength, _ = np.linalg.svd(data.feature_matrix - data.feature_matrix.mean(axis=0), full_matrices=False)
    kept = (left * strength)[:, strength > 1e-9][:, :24]
    kept = kept * np.sign(kept[np.abs(kept).round(9).argmax(axis=0), np.arange(kept.shape[1])])
    return tensor(kept / max(1e-9, np.sqrt((kept**2).sum(axis=1).mean())))


def _crowded(at: Values, shares: Tensor, loadings: Tensor) -> tuple[Tensor, Tensor]:
    crowding, variances = (1 - at["dispersion"] ** 2).clamp(min=0), shares * (1 - shares) + 1e-12
    return crowding, loadings - crowding * (variances @ loadings) / variances.sum()


def _plus(loadings: Tensor, first: Tensor) -> Tensor:
    return loadings + pad(first, (0, loadings.shape[-1] - first.shape[-1]))


def _by_segment(data: Any, at: Values, loadings: Tensor) -> Tensor:
    sizes, totals = tensor(data.published.sizes), tensor(data.published.total)
    if len(sizes) == 1:
        return loadings.unsqueeze(0)
    probits, weights = ndtri((totals + 0.5) / (sizes[:, None] + 1)), sizes / sizes.sum()
    variances = tensor(data.shares * (1 - data.shares) + 1e-12)
    apart = weights @ (probits - weights @ probits).square() @ variances / variances.sum()
    own = _plus(at["segment_loadings"], at["segment_generals"] + at["general_within"] / 3)
    return _plus(loadings, at["contrast"] * (0.2 + apart) * at["segment_contrasts"] * own)


def _beside_outsiders(at: Values, loadings: Tensor) -> Tensor:
    shifts, width = at["outside_shifts"], (1 + loadings.square().sum(-1, True)).sqrt()
    apart = (shifts.square().mean() + 0.001).sqrt()
    departure = apart * at["departure"]
    mixed = loadings @ at["mixing"] * 1.2 / at["mixing"].shape[1] ** 0.5
    loadings = _plus(loadings, departure * _plus(mixed, width * at["drift"] * 0.15))
    hidden = width * (shifts.unsqueeze(1) + 0.4 * departure * at["hidden_loadings"])
    hidden = at["picked"][0] * shifts.mean() / apart * hidden
    return torch.cat([loadings * (departure * at["volume"] / 2).exp(), hidden], -1)


def _balanced(prior: Any, people: int, size: int) -> Tensor:
    """Draws, shape (people, size). A normal's have exactly its mean and covariance."""
    normal = base_of(prior)
    if type(normal).__name__ != "Normal" or people < 4 * size:
        return tensor(prior.expand([people, size]).sample())
    half = torch.randn(people // 2, size)
    half = torch.linalg.solve_triangular(torch.linalg.cholesky(half.T @ half / len(half)), half.T, upper=False).T
    return normal.loc + normal.scale * torch.cat([half, -half])
