"""Numbers as they are recorded: in a range, perhaps rounded, and in units that may differ from label to label."""

from typing import Any

import numpy as np
import pyro.distributions as dist
from torch import Tensor
from torch.distributions import constraints

from cobayes.data import Relation
from cobayes.models.likelihoods.normal_wishart import NormalWishart
from cobayes.models.parts import CellParameters, Readings, Units, require_prior, sample_per_label, tensor


class Measured(NormalWishart):
    """A normal quantity, written down as the values' kind and range show; `Relation.units` says how.

    Grades and counts are rounded, skewed amounts are exponentials, and whatever lies beyond an end of the range is
    recorded at that end. Where the labels of an axis differ in scale, each has its own kind, centre and scale.
    Vectors, and real numbers on one scale, are simply normal.

    Parameters
    ----------
    scale_prior : Distribution
        Of such a label's scale, as a multiple of the ``spread`` in its units.
    mean_prior, mean_weight, precision_prior, precision_weight, shared_precision
        As for `NormalWishart`, on the normal scale.

    Examples
    --------
    >>> Measured(scale_prior=dist.LogNormal(0.0, 0.1)).shared_precision
    True
    """

    mean_weight: Any = dist.Uniform(0.0, 3.0)
    shared_precision: bool = True
    scale_prior: Any = dist.LogNormal(0.0, 0.5)

    def moments(self, relation: Relation) -> tuple[np.ndarray, np.ndarray]:
        return relation.latent.centre, relation.latent.spread

    def sample_labels(self, relation: Relation) -> dict[str, dict[str, Tensor]]:
        axis = relation.units.index.name
        return {"scale": {axis: sample_per_label("scale", relation, axis, self.scale_prior)}} if axis else {}

    def distribution(self, block: CellParameters) -> Any:
        if block.relation.is_plainly_real:
            return super().distribution(block)
        scales = block.each("scale") if len(block.positions) else []
        noise = block["precision"][..., 0, 0].rsqrt()
        units = Units.of(block.relation, block.known_positions)
        return Readings(block["mean"][..., 0], noise, scales[0] if scales else tensor(1.0), units)

    def validate(self) -> None:
        super().validate()
        require_prior("scale_prior", self.scale_prior, constraints.positive)
