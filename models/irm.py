"""The binary Infinite Relational Model: Suzuki et al. (2012), Eq. 3-9."""

from typing import Any

import pyro
import pyro.distributions as dist
from torch.distributions import constraints

from cobayes.data import Relation
from cobayes.models.parts import (
    BlockModel,
    Cell,
    CellParameters,
    Globals,
    block_plates,
    number_or_site,
    require_prior,
    stick_breaking,
)


class IRM(BlockModel):
    """Clusters every axis by which cells are present. Values are ignored.

    Parameters
    ----------
    concentration : float or Distribution
        The larger, the more clusters are expected.
    presence_prior : Distribution
        The prior of a block's chance that a cell is present.
    max_clusters : int or dict
        The truncation, for all axes or by axis.
    network : torch.nn.Module or dict, optional
        For all axes or by axis: it maps a label's encoded features to any numbers, from which its priors are learned.

    Examples
    --------
    >>> IRM(presence_prior=dist.Beta(1.0, 9.0), max_clusters=8).max_clusters
    8
    """

    concentration: Any = 10.0  # alpha
    presence_prior: Any = dist.Beta(0.1, 0.1)  # b_1, b_2

    def sample_globals(self, relation: Relation) -> Globals:
        weights = {}
        for axis in relation.clusterings:
            concentration = number_or_site(f"{axis}_concentration", self.concentration)
            sticks = dist.Beta(1.0, concentration)
            weights[axis] = stick_breaking(axis, sticks, self.truncation(relation, axis))  # pi, Eq. 3-4
        with block_plates(relation, weights):
            presence = pyro.sample("presence", self.presence_prior)  # eta, Eq. 7
        return Globals(weights, {"presence": presence})

    def cell(self, at: CellParameters) -> Cell:
        return Cell(present=dist.Bernoulli(at["presence"]))  # Eq. 8

    def validate(self) -> None:
        super().validate()
        require_prior("presence_prior", self.presence_prior, constraints.unit_interval)
