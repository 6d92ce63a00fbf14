"""An IRM in which each row and column has its own activity and offset, so that clusters mean taste, not popularity."""

import math
from collections.abc import Mapping
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from torch.distributions import constraints

from cobayes.data import Relation
from cobayes.models.likelihoods import Measured, Nominal
from cobayes.models.parts import (
    AtFirst,
    BlockModel,
    Cell,
    CellParameters,
    Globals,
    Likelihood,
    block_plates,
    labels_of,
    number_or_site,
    offset_prior_of,
    offset_unit,
    per_component,
    require_count,
    require_likelihood,
    require_prior,
    sample_effects,
    stick_breaking,
    with_offset,
)


class CorrectedIRM(BlockModel):
    """Clusters every axis by presence and, if the data has any, by values.

    Parameters
    ----------
    likelihood : Likelihood
        The distribution of a block's values before the offsets, with its priors.
    concentration : float or Distribution
        The larger, the more clusters are expected.
    intensity_prior : Distribution
        Of a block's rate of presence. The default is nearly flat on the log scale, from empty blocks to full ones.
    activity_prior : Distribution
        Of a label's multiplier of that rate.
    offset_prior : Distribution, optional
        Of a label's offset to its values. The default is a normal, as wide as the axis's labels differ.
    effect_prior : Distribution, optional
        Of what one unit of a covariate adds to a value. The default is a normal, scaled to both.
    max_clusters : int or dict
        The most clusters, for all axes or by axis. The default is only where `fit` begins.
    max_raises : int
        How often `fit` may raise that default where it is reached, by half each time. The fit's model has the last one.
    network : torch.nn.Module or dict, optional
        For all axes or by axis: it maps a label's encoded features to any numbers, from which its priors are learned.

    Examples
    --------
    >>> CorrectedIRM(activity_prior=dist.LogNormal(0.0, 1.0), max_clusters=8).max_clusters
    8
    """

    likelihood: Likelihood = Measured()
    intensity_prior: Any = dist.Gamma(0.05, 0.3)
    activity_prior: Any = dist.Gamma(1.0, 1.0)
    offset_prior: Any = None
    effect_prior: Any = None
    max_clusters: int | Mapping[str, int] = AtFirst(40)
    max_raises: int = 2
    default_restarts = 8
    of_numbers, of_levels = Measured(), Nominal()  # the likelihoods of an ordinary table's columns
    predicts_unmerged = True

    def sample_globals(self, relation: Relation) -> Globals:
        weights = {}
        for axis in relation.clusterings:
            concentration = number_or_site(f"{axis}_concentration", self.concentration)
            weights[axis] = stick_breaking(axis, dist.Beta(1.0, concentration), self.truncation(relation, axis))
        drawn = Globals(weights, {})

        with block_plates(relation, weights):
            if relation.absences:
                drawn.blocks["intensity"] = pyro.sample("intensity", self.intensity_prior)
            if relation.value_names:
                drawn.blocks |= self.likelihood.sample_blocks(relation)

        if relation.value_names:
            drawn.labels |= labels_of(self.likelihood, relation)
            any_value = self.likelihood.distribution(drawn.at(relation, [0] * len(relation.axes)))
            drawn.shared |= sample_effects(relation, any_value, self.effect_prior)

        for axis in relation.roles:
            if relation.absences:
                activity = self.sample_labels("activity", relation, axis, self.activity_prior)
                drawn.labels.setdefault("activity", {})[axis] = activity
            if relation.value_names and (prior := offset_prior_of(self, any_value, relation, axis)):
                prior, unit = per_component(prior, len(relation.value_names)), offset_unit(any_value, relation)
                offset = self.sample_labels("offset", relation, axis, prior, unit)
                drawn.labels.setdefault("offset", {})[axis] = offset
        return drawn

    def cell(self, at: CellParameters) -> Cell:
        present = value = None
        if at.relation.absences:
            # The chance that a Poisson count of this rate is not 0.
            rate = at["intensity"] * math.prod(at.each("activity"))
            present = dist.Bernoulli(-torch.expm1(-rate))
        if at.relation.value_names:
            value = self.likelihood.distribution(at)
            if shifts := at.shifts():
                value = with_offset(value, sum(shifts[1:], shifts[0]))
        return Cell(present, value)

    def validate(self) -> None:
        super().validate()
        require_likelihood(self.likelihood)
        require_count("max_raises", self.max_raises, 0)
        for name in ("intensity_prior", "activity_prior"):
            require_prior(name, getattr(self, name), constraints.positive)
        for name in ("offset_prior", "effect_prior"):
            if getattr(self, name) is not None:
                require_prior(name, getattr(self, name))
