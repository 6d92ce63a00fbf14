"""Segments of a population. Each has its own totals, and loadings of its own beside the shared ones."""

from typing import Any

import pyro.distributions as dist
import torch
from torch import Tensor
from torch.nn.functional import pad

from cobayes.data import Aggregates
from cobayes.models.core.distributions import as_double, number_or_site, tensor
from cobayes.models.core.sites import sample_each, standard_normals
from cobayes.models.core.view import built_once, view

OWN_FACTORS = 2
"""A segment has loadings of its own on the first so many factors."""
UNEVENNESS_PRIOR = dist.LogNormal(0.0, 1.0)
"""Of each segment's multiple of the contrast: some are nearly uniform, and others hold further groups."""


def sample_segments(data: Aggregates, loadings: Tensor, contrast_prior: Any) -> Tensor:
    """From the shared loadings (items, factors) to each segment's: shape (segments, items, factors)."""
    segments, (items, factors) = len(data.published.sizes), loadings.shape
    if segments == 1:
        return loadings.unsqueeze(0)
    contrast = number_or_site("contrast", contrast_prior) * (1 + apart(data))
    unevenness = sample_each("segment_contrasts", as_double(UNEVENNESS_PRIOR), segments, 1, 1)
    own = standard_normals("segment_loadings", segments, items, min(factors, OWN_FACTORS))
    return loadings + pad(contrast * unevenness * own, (0, factors - own.shape[-1]))


@built_once
def apart(data: Aggregates) -> Tensor:
    """The standard deviation of an item's logit among the segments. Where it is large, people differ within them."""
    sizes, totals = tensor(data.published.sizes), tensor(data.published.total)
    logits, shares = ((totals + 0.5) / (sizes[:, None] + 1)).logit(1e-9), sizes / sizes.sum()
    variances = view(data).shares * (1 - view(data).shares) + 1e-12
    return (shares @ (logits - shares @ logits).square() @ variances / variances.sum()).sqrt()


@built_once
def segments_of(data: Aggregates) -> Tensor:
    """The chance that each record is of each segment, shape (records, segments)."""
    sizes, named = tensor(data.published.sizes), view(data).strata.unsqueeze(1)
    return torch.where(named < 0, sizes / sizes.sum(), named == torch.arange(len(sizes)))
