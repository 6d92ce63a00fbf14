"""Grades on a scale, such as star ratings."""

from functools import cached_property
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, pad

from cobayes.data import Relation
from cobayes.models.core.distributions import Levels, broadcast_shapes, require_prior, simplex_prior
from cobayes.models.families.blocks import CellParameters, outside_block_plates
from cobayes.models.likelihoods.base import Likelihood
from cobayes.models.likelihoods.categorical import levels_for

_FAR = 1e4


class Graded(Levels):
    """The level into which ``place`` plus logistic noise falls, between rising ``cuts``."""

    def __init__(self, levels: Tensor, place: Tensor, cuts: Tensor) -> None:
        self.levels, self.place, self.cuts = levels, place, cuts
        dist.TorchDistribution.__init__(self, broadcast_shapes(place.shape, cuts.shape[:-1]), validate_args=False)

    def expand(self, batch_shape: Any, _instance: Any = None) -> "Graded":
        return Graded(self.levels, self.place.expand(batch_shape), self.cuts)

    @cached_property
    def probs(self) -> Tensor:  # type: ignore[override]
        below = (self.cuts - self.place.unsqueeze(-1)).sigmoid()
        return pad(below, (0, 1), value=1.0) - pad(below, (1, 0))

    def log_prob(self, value: Tensor) -> Tensor:
        at = torch.searchsorted(self.levels, value.contiguous()).clamp(max=len(self.levels) - 1)
        ends = pad(pad(self.cuts, (1, 0), value=-_FAR), (0, 1), value=_FAR)
        shape = broadcast_shapes(at.shape, ends.shape[:-1])
        low, high = (ends.expand(*shape, -1).gather(-1, (at + up).expand(shape).unsqueeze(-1))[..., 0] for up in (0, 1))
        logs = logsigmoid(high - self.place) + logsigmoid(self.place - low) + (low - high).expm1().neg().log()
        return logs + (self.levels[at] == value).double().log()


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
