"""The continuous-valued Infinite Relational Model: Suzuki et al. (2012), Eq. 10-19."""

from collections.abc import Sequence
from typing import Any

import pyro
import pyro.distributions as dist
from torch.distributions import constraints

from cobayes.data import InputError, Relation
from cobayes.models.likelihoods import Measured, Nominal, NormalWishart
from cobayes.models.parts import (
    BlockModel,
    Cell,
    CellParameters,
    Globals,
    Likelihood,
    block_plates,
    labels_of,
    number_or_site,
    require_likelihood,
    require_prior,
    stick_breaking,
)


class ContinuousIRM(BlockModel):
    """Clusters every axis by which cells are present and by their values.

    Parameters
    ----------
    likelihood : Likelihood
        The distribution of a block's values, with its priors.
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
    >>> ContinuousIRM(likelihood=NormalWishart(), concentration=dist.Gamma(2.0, 1.0)).max_clusters
    20
    """

    likelihood: Likelihood = NormalWishart()  # f(y | theta)
    concentration: Any = 10.0  # alpha
    presence_prior: Any = dist.Beta(0.1, 0.1)  # b_1, b_2
    of_numbers, of_levels = Measured(), Nominal()  # the likelihoods of an ordinary table's columns

    def sample_globals(self, relation: Relation) -> Globals:
        weights = {}
        for axis in relation.clusterings:
            concentration = number_or_site(f"{axis}_concentration", self.concentration)
            sticks = dist.Beta(1.0, concentration)
            weights[axis] = stick_breaking(axis, sticks, self.truncation(relation, axis))  # pi, Eq. 10-11
        with block_plates(relation, weights):
            blocks = {}
            if relation.absences:
                blocks["presence"] = pyro.sample("presence", self.presence_prior)  # eta, Eq. 14
            if relation.value_names:
                blocks |= self.likelihood.sample_blocks(relation)  # Lambda and mu, Eq. 15-16
        return Globals(weights, blocks, labels_of(self.likelihood, relation))

    def cell(self, at: CellParameters) -> Cell:
        return Cell(
            present=dist.Bernoulli(at["presence"]) if at.relation.absences else None,  # x, Eq. 17
            value=self.likelihood.distribution(at) if at.relation.value_names else None,  # y, Eq. 18
        )

    def require_fit_for(self, relations: Sequence[Relation]) -> None:
        if not any(relation.value_names for relation in relations):
            raise InputError("ContinuousIRM needs values. Name a column with values= (--values), or use IRM.")

    def validate(self) -> None:
        super().validate()
        require_prior("presence_prior", self.presence_prior, constraints.unit_interval)
        require_likelihood(self.likelihood)
