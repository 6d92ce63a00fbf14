"""A few distinct values, such as star ratings."""

from typing import Any

import numpy as np
import pyro
from torch import Tensor

from cobayes.data import InputError, Relation
from cobayes.models.core.distributions import Levels, simplex_prior, tensor
from cobayes.models.families.blocks import CellParameters
from cobayes.models.likelihoods.base import Likelihood

_MOST_LEVELS = 100


def levels_for(likelihood: Any, relation: Relation) -> Tensor:
    """A likelihood's ``levels`` or else the data's, sorted, if they are few and of one column."""
    levels = relation.levels if likelihood.levels is None else np.unique(likelihood.levels)
    if len(relation.value_names) != 1 or len(levels) > _MOST_LEVELS:
        raise InputError(
            f"{type(likelihood).__name__} takes one value column with at most {_MOST_LEVELS} levels, not "
            f"{len(relation.value_names)} with {len(levels):,}. Use NormalWishart or StudentT for continuous values."
        )
    return tensor(levels)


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
