"""Grades on a scale, such as star ratings."""

from typing import Any

import pyro
import pyro.distributions as dist
from torch import Tensor

from cobayes.data import Relation
from cobayes.models.parts import (
    CellParameters,
    Graded,
    Likelihood,
    levels_for,
    outside_block_plates,
    require_prior,
    simplex_prior,
)


class Ordinal(Likelihood):
    """One of a few ordered levels, by cumulative logits. Each block has a place on the scale, which offsets move.

    Parameters
    ----------
    levels : sequence of float, optional
        By default, those in the data.
    place_prior : Distribution
        Of a block's place, in logits.
    shares_prior : float or Distribution
        Of the levels' chances at place 0, which set the cuts between them for all blocks: a symmetric Dirichlet's
        concentration, or any prior on the simplex.

    Examples
    --------
    >>> Ordinal(levels=[1, 2, 3, 4, 5]).levels
    [1, 2, 3, 4, 5]
    """

    levels: Any = None
    place_prior: Any = dist.Normal(0.0, 1.5)
    shares_prior: Any = 1.0

    def sample_blocks(self, relation: Relation) -> dict[str, Tensor]:
        levels = levels_for(self, relation)
        with outside_block_plates():
            shares = pyro.sample("level_shares", simplex_prior("shares_prior", self.shares_prior, len(levels)))
        place = pyro.sample("place", self.place_prior)
        return {"place": place, "cuts": shares.cumsum(-1)[..., :-1].logit(1e-15).expand(*place.shape, -1)}

    def distribution(self, block: CellParameters) -> Any:
        return Graded(levels_for(self, block.relation), block["place"], block["cuts"])

    def validate(self) -> None:
        require_prior("place_prior", self.place_prior)
