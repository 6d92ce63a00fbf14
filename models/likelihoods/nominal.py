"""Categories that have no order."""

import numpy as np
import pyro
import pyro.distributions as dist
from torch import Tensor
from torch.distributions import constraints

from cobayes.data import Relation
from cobayes.models.parts import CellParameters, Levels, Likelihood, levels_for, require_prior, tensor


class Nominal(Likelihood):
    """One of a few levels, whose numbers are only names. A block's probabilities lie about the data's shares.

    Parameters
    ----------
    levels : sequence of float, optional
        By default, those in the data.
    weight : float
        How many observations the shares are worth in a block, for each root of the number of levels.

    Examples
    --------
    >>> Nominal(weight=5.0).has_offsets
    False
    """

    levels: object = None
    weight: float = 1.0
    has_offsets = False

    def sample_blocks(self, relation: Relation) -> dict[str, Tensor]:
        levels = levels_for(self, relation).cpu().numpy()
        counts = 1 + np.bincount(
            levels.searchsorted(relation.values[~np.isnan(relation.values)]), minlength=len(levels)
        )
        shares = tensor(counts / counts.sum())
        return {"probs": pyro.sample("probs", dist.Dirichlet(self.weight * len(levels) ** 0.5 * shares))}

    def distribution(self, block: CellParameters) -> Levels:
        return Levels(levels_for(self, block.relation), block["probs"])

    def validate(self) -> None:
        require_prior("weight", self.weight, constraints.positive, number=True)
