"""A few distinct values, such as star ratings."""

from typing import Any

import pyro
from torch import Tensor

from cobayes.data import Relation
from cobayes.models.parts import CellParameters, Levels, Likelihood, levels_for, simplex_prior


class Categorical(Likelihood):
    """One of a few numeric levels, with its own probabilities in each block.

    Parameters
    ----------
    levels : sequence of float, optional
        By default, those in the data.
    probs_prior : float or Distribution
        A symmetric Dirichlet's concentration, or any prior on the simplex.

    Examples
    --------
    >>> Categorical(levels=[1, 2, 3], probs_prior=0.5).levels
    [1, 2, 3]
    """

    levels: Any = None
    probs_prior: Any = 1.0

    def levels_of(self, relation: Relation) -> Tensor:
        """The possible values, sorted."""
        return levels_for(self, relation)

    def sample_blocks(self, relation: Relation) -> dict[str, Tensor]:
        levels = self.levels_of(relation)
        return {"probs": pyro.sample("probs", simplex_prior("probs_prior", self.probs_prior, len(levels)))}

    def distribution(self, block: CellParameters) -> Any:
        return Levels(self.levels_of(block.relation), block["probs"])
