"""Positive amounts with a long tail, such as spending or durations."""

from typing import Any

import numpy as np
from torch import Tensor

from cobayes.data import Relation
from cobayes.models.likelihoods.normal_wishart import NormalWishart
from cobayes.models.parts import Amounts, CellParameters


class LogNormal(NormalWishart):
    """Positive values whose logs are normal, with independent components.

    The settings are those of `NormalWishart`, for the logs. By default all blocks share one precision: the mean of
    a small block would otherwise rest on the tail of its own.

    Examples
    --------
    >>> LogNormal(mean_prior=2.0).mean_prior
    2.0
    """

    shared_precision: bool = True

    def moments(self, relation: Relation) -> tuple[np.ndarray, np.ndarray]:
        return relation.log_moments

    def distribution(self, block: CellParameters) -> Any:
        precision: Tensor = block["precision"]
        own = precision[..., 0] if precision.shape[-1] == 1 else precision.diagonal(dim1=-2, dim2=-1)
        return Amounts(block["mean"], own.rsqrt()).to_event(1)
