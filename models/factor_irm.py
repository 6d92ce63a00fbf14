"""An IRM in which each label also has latent factors, and in which what it is present with informs its values."""

import math
from collections.abc import Mapping
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor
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
    feedback_of,
    labels_of,
    moved,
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


class FactorIRM(BlockModel):
    """Clusters every axis, and predicts with what sets each label apart within its cluster.

    A cell's rate of presence is its block's intensity, times its labels' activities, times how well their affinities
    match. Its value is its block's, moved by its labels' offsets and by how well their tastes match.

    Parameters
    ----------
    likelihood, concentration, intensity_prior, activity_prior, offset_prior, effect_prior
    max_clusters, max_raises, network
        As for `CorrectedIRM`.
    affinities, tastes : int
        How many factors a label has for presence, and for each component of the values. 0 leaves them out.
    evenness : float or Distribution
        The larger, the more alike a label's affinities, and the less they matter. Below 0.5 they fit noise.
    taste_precision : float or Distribution
        How close an axis's tastes lie to what their implicit feedback predicts, where 1 is usual.
    taste_size, offset_size : float
        The usual size of one factor's part in a value, and of an offset, as a share of the values' spread.
    link_prior : Distribution
        Of what one number of feedback adds to a label's offset or taste, in that site's usual size.

    Examples
    --------
    >>> FactorIRM(tastes=5, evenness=1.0).tastes
    5
    """

    likelihood: Likelihood = Measured()
    affinities: int = 20
    tastes: int = 10
    intensity_prior: Any = dist.Gamma(0.05, 0.3)
    activity_prior: Any = dist.Gamma(1.0, 1.0)
    evenness: Any = dist.Pareto(0.5, 0.5)
    offset_prior: Any = None
    effect_prior: Any = None
    taste_precision: Any = dist.Gamma(1.0, 1.0)
    taste_size: float = 0.06
    offset_size: float = 0.3
    link_prior: Any = dist.Normal(0.0, 0.4)
    max_clusters: int | Mapping[str, int] = AtFirst(40)
    max_raises: int = 2
    default_restarts = 4
    of_numbers, of_levels = Measured(), Nominal()  # the likelihoods of an ordinary table's columns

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

        evenness = number_or_site("evenness", self.evenness) if relation.absences and self.affinities else None
        for axis in relation.roles:
            own, feedback = {}, None
            if relation.absences:
                own["activity"] = self.sample_labels("activity", relation, axis, self.activity_prior)
                if evenness is not None:
                    prior = dist.Gamma(evenness, evenness).expand([self.affinities]).to_event(1)
                    own["affinity"] = self.sample_labels("affinity", relation, axis, prior)
                feedback = feedback_of(axis, lambda: self.feedback(**own))
            if relation.value_names:
                own |= self.sample_tastes(relation, axis, any_value, feedback)
            for name, value in own.items():
                drawn.labels.setdefault(name, {})[axis] = value
        return drawn

    def feedback(self, activity: Tensor, affinity: Tensor | None = None) -> Tensor:
        """Implicit feedback: how much each label is present, and with what: shape (labels, 1 + affinities)."""
        how_much = activity.log().unsqueeze(-1)
        return how_much if affinity is None else torch.cat([how_much, affinity.sqrt() - 1], -1)

    def sample_tastes(
        self, relation: Relation, axis: str, any_value: Any, feedback: Tensor | None
    ) -> dict[str, Tensor]:
        """Each label's offset and taste, about a linear function of its feedback."""

        def sample(name: str, prior: Any, size: Any) -> Tensor:
            if feedback is not None:
                shape = [*prior.event_shape, feedback.shape[-1]]
                link = pyro.sample(f"{axis}_{name}_link", self.link_prior.expand(shape).to_event(len(shape)))
                prior = moved(prior, size * torch.inner(feedback, link.reshape(shape)))
            return self.sample_labels(name, relation, axis, prior, size)

        prior = offset_prior_of(self, any_value, relation, axis)
        components = len(relation.value_names)
        if prior is None:
            return {}
        own = {
            "offset": sample(
                "offset", per_component(prior, components), self.offset_size * offset_unit(any_value, relation)
            )
        }
        if self.tastes:
            size = self.taste_size ** (1 / len(relation.axes))
            precision = number_or_site(f"{axis}_taste_precision", self.taste_precision)
            prior = dist.Normal(0.0, size * precision.rsqrt()).expand([components, self.tastes]).to_event(2)
            own["taste"] = sample("taste", prior, size)
        return own

    def cell(self, at: CellParameters) -> Cell:
        present = value = None
        if at.relation.absences:
            rate = at["intensity"] * math.prod(at.each("activity"))
            if affinities := at.each("affinity"):
                rate = rate * math.prod(affinities[1:], start=affinities[0]).mean(-1)
            present = dist.Bernoulli(-torch.expm1(-rate))
        if at.relation.value_names:
            value = self.likelihood.distribution(at)
            if shifts := at.shifts():
                shift = sum(shifts[1:], shifts[0])
                if tastes := at.each("taste"):
                    shift = shift + offset_unit(value, at.relation) * math.prod(tastes[1:], start=tastes[0]).sum(-1)
                value = with_offset(value, shift)
        return Cell(present, value)

    def validate(self) -> None:
        super().validate()
        require_likelihood(self.likelihood)
        for name in ("affinities", "tastes", "max_raises"):
            require_count(name, getattr(self, name), 0)
        for name in ("intensity_prior", "activity_prior", "evenness", "taste_precision", "taste_size", "offset_size"):
            require_prior(name, getattr(self, name), constraints.positive, number="prior" not in name)
        require_prior("link_prior", self.link_prior)
        for name in ("offset_prior", "effect_prior"):
            if getattr(self, name) is not None:
                require_prior(name, getattr(self, name))
