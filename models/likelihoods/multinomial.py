"""A bag of words in each cell."""

from typing import Any

import pyro
import pyro.distributions as dist
from torch import Tensor

from cobayes.data import InputError, Relation
from cobayes.models.parts import CellParameters, Likelihood, simplex_prior


class Multinomial(Likelihood):
    """Counts of words, a value column a word, with word probabilities for each block.

    Each observed bag is scored at its own size. Predicted and simulated bags have ``total`` words.

    Parameters
    ----------
    probs_prior : float or Distribution
        A symmetric Dirichlet's concentration, or any prior on the simplex.
    total : int, optional
        By default, the mean size of the data's bags.

    Examples
    --------
    >>> Multinomial(probs_prior=0.1, total=50).total
    50
    """

    probs_prior: Any = 1.0
    total: int | None = None

    def sample_blocks(self, relation: Relation) -> dict[str, Tensor]:
        words = len(relation.value_names)
        if words < 2 or (relation.levels < 0).any() or (relation.levels % 1).any():
            raise InputError("Multinomial needs a value column for each of at least two words, holding whole counts.")
        return {"probs": pyro.sample("probs", simplex_prior("probs_prior", self.probs_prior, words))}

    def distribution(self, block: CellParameters) -> Any:
        total = self.total or max(1, round(block.relation.centre.sum()))
        return dist.Multinomial(total, block["probs"], validate_args=False)
