"""An IRM in which a label's cluster follows a sticky Markov chain along an ordered axis."""

import math
from collections.abc import Mapping
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from torch.distributions import constraints

from cobayes.data import Relation
from cobayes.models.likelihoods import Measured
from cobayes.models.parts import (
    FADING,
    AtFirst,
    Cell,
    CellParameters,
    DynamicModel,
    Globals,
    Likelihood,
    block_plates,
    labels_of,
    number_or_site,
    offset_prior_of,
    per_component,
    require_count,
    require_likelihood,
    require_prior,
    sample_effects,
    sample_per_label,
    sample_per_step,
    stick_breaking,
    with_offset,
)


class DynamicIRM(DynamicModel):
    """Clusters the labels at each step. The blocks last, so a cluster's number keeps its meaning.

    At each step a label keeps its cluster or else draws one afresh. Cells are as in `CorrectedIRM`, in which each step
    too has an activity and an offset. About their usual levels, a block's intensity has a surge at each step, and a
    label's activity a burst. A cell that has lately been present is likelier to be so again, whatever its block.

    Parameters
    ----------
    stickiness : float or Distribution
        The chance that a label keeps its cluster without a new draw.
    steadiness : float or Distribution
        The larger, the nearer surges and bursts stay to 1. The blocks have one, and so has each axis.
    persistence_prior : Distribution or None
        Of what a cell's presence at the step before, and each of two moving averages of it, adds to its rate. None
        draws each step's cells afresh.
    likelihood, concentration, intensity_prior, activity_prior, offset_prior, effect_prior, max_clusters, max_raises
        As for `CorrectedIRM`.

    Examples
    --------
    >>> DynamicIRM(stickiness=0.9).simulate({"user": 8, "shop": 5, "week": 3}).truth["user_cluster"].unstack().shape
    (8, 3)
    """

    stickiness: Any = dist.Beta(1.0, 1.0)
    steadiness: Any = dist.LogNormal(2.0, 3.0)
    persistence_prior: Any = dist.Gamma(0.5, 2.0)
    likelihood: Likelihood = Measured()
    intensity_prior: Any = dist.Gamma(0.05, 0.3)
    activity_prior: Any = dist.Gamma(1.0, 1.0)
    offset_prior: Any = None
    effect_prior: Any = None
    max_clusters: int | Mapping[str, int] = AtFirst(30)
    max_raises: int = 1
    predicts_unmerged = True

    def sample_globals(self, relation: Relation) -> Globals:
        drawn = Globals({}, {})
        for axis in relation.clusterings:
            concentration = number_or_site(f"{axis}_concentration", self.concentration)
            weights = stick_breaking(axis, dist.Beta(1.0, concentration), self.truncation(relation, axis))
            drawn.weights[axis] = weights
            if axis in relation.moving and len(weights) > 1:
                stickiness = number_or_site(f"{axis}_stickiness", self.stickiness)
                drawn.transitions[axis] = stickiness * torch.eye(len(weights)) + (1 - stickiness) * weights

        if relation.absences and self.persistence_prior is not None:
            prior = self.persistence_prior.expand([len(FADING)]).to_event(1)
            drawn.shared["persistence"] = pyro.sample("persistence", prior)

        steadiness = number_or_site("block_steadiness", self.steadiness) if relation.absences else None
        with block_plates(relation, drawn.weights):
            if relation.absences:
                drawn.blocks["intensity"] = pyro.sample("intensity", self.intensity_prior)
                drawn.block_steps["surge"] = sample_per_step(
                    "surge", relation, None, dist.Gamma(steadiness, steadiness)
                )
            if relation.value_names:
                drawn.blocks |= self.likelihood.sample_blocks(relation)

        if relation.value_names:
            drawn.labels |= labels_of(self.likelihood, relation)
            any_value = self.likelihood.distribution(drawn.at(relation, [0] * len(relation.axes)))
            drawn.shared |= sample_effects(relation, any_value, self.effect_prior)

        for axis in relation.roles:
            if relation.absences:
                activity = sample_per_label("activity", relation, axis, self.activity_prior)
                drawn.labels.setdefault("activity", {})[axis] = activity
                if axis in relation.moving:
                    steadiness = number_or_site(f"{axis}_steadiness", self.steadiness)
                    burst = sample_per_step("burst", relation, axis, dist.Gamma(steadiness, steadiness))
                    drawn.steps.setdefault("burst", {})[axis] = burst
            if relation.value_names and (prior := offset_prior_of(self, any_value, relation, axis)):
                offset = sample_per_label("offset", relation, axis, per_component(prior, len(relation.value_names)))
                drawn.labels.setdefault("offset", {})[axis] = offset
        return drawn

    def cell(self, at: CellParameters) -> Cell:
        present = value = None
        if at.relation.absences:
            rate = at["intensity"] * at["surge"] * math.prod(at.each("activity")) * math.prod(at.each("burst"))
            if "persistence" in at:
                rate = rate + (at["persistence"] * at.history).sum(-1)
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
        require_prior("stickiness", self.stickiness, constraints.unit_interval, number=True)
        require_prior("steadiness", self.steadiness, constraints.positive, number=True)
        if self.persistence_prior is not None:
            require_prior("persistence_prior", self.persistence_prior, constraints.positive)
        for name in ("intensity_prior", "activity_prior"):
            require_prior(name, getattr(self, name), constraints.positive)
        for name in ("offset_prior", "effect_prior"):
            if getattr(self, name) is not None:
                require_prior(name, getattr(self, name))
