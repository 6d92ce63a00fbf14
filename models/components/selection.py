"""Who gets into the records. A panel is seldom a fair sample, so every fit allows for selection."""

from typing import Any

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from cobayes.models.core.distributions import as_double, number_or_site
from cobayes.models.core.sites import sample_each
from cobayes.models.core.view import view
from cobayes.models.distributions.items import ItemClasses

SHIFT_PRIOR = dist.StudentT(3.0, 0.0, 1.0)
"""In units of the distance. Its tails let a few items or levels be far over-represented, and the rest not."""


def sample_selection(data: Any, distance_prior: Any) -> Tensor:
    """A shift for each item or level: having it multiplies a person's chance to be in the records by exp(shift).

    Such selection changes the records' shares, and keeps their odds ratios. It is what raking assumes.
    """
    columns = len(view(data).shares)
    if not len(data.records):
        return torch.zeros(columns, dtype=torch.float64)
    distance = number_or_site("distance", distance_prior)
    level = pyro.sample("outside_level", as_double(SHIFT_PRIOR))
    return distance * (level + sample_each("outside_shifts", as_double(SHIFT_PRIOR), columns))


def crowding_beside(panel: ItemClasses, prevalence: Tensor) -> Tensor:
    """The population's crowding. Picking heavy users makes baskets seem alike, and cannot be done where they are."""
    larger = (panel.cell_shares() - prevalence).sum(-1).mean()
    return panel.crowding * (-larger.square()).exp()


def hidden_scores(scores: Tensor, weights: Tensor, panel: ItemClasses, shifts: Tensor) -> Tensor:
    """The classes' scores on a factor that the selection may hide, shape (strata, classes, items).

    A panel that favours those who have more of everything may leave the lightest users out altogether. People then
    differ more than the records show, along the way from the population's mean score to the panel's. No number of
    records can tell by how much; known overlaps can.
    """
    way = shifts + (panel.weights - weights).unsqueeze(-2) @ scores
    is_general = shifts.mean() ** 2 / (shifts.square().mean() + 1e-12)
    classes = scores.shape[-2]
    factor = torch.special.ndtri((torch.arange(classes, dtype=torch.float64) + 0.5) / classes)
    return is_general * factor.unsqueeze(1) * way
