"""The global step by gradient: SVI on the sites that have no closed form."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyro
import torch
from pyro import poutine
from torch import Tensor

from cobayes.data import Relation
from cobayes.inference.blocks.conjugate.terms import Shares, Term
from cobayes.inference.blocks.gradient.expectations import DRAWS, Piece, Weights
from cobayes.inference.blocks.gradient.minibatches import Sampled
from cobayes.inference.blocks.program.program import Program
from cobayes.inference.blocks.state import State
from cobayes.inference.core.factors import FreeFactor, Posterior, draw, means
from cobayes.inference.core.optimisers import Rprop
from cobayes.inference.core.options import Options
from cobayes.inference.core.svi import Stepper
from cobayes.models.core.distributions import is_real
from cobayes.models.core.mean_field import Coordinates, find_coordinates

STEPS_A_SWEEP = 20
_PLACING_STEPS = 50
_WORK_A_SWEEP = 2**26


class GradientTerm(Term):
    """The sites that no closed form claims, and the pieces of the likelihood that depend on them."""

    stepper: Stepper

    def __init__(self, program: Program, sites: Sequence[str], pieces: Sequence[Piece]) -> None:
        self.program, self.sites, self.pieces = program, sites, pieces
        self._fixed: dict[str, Tensor] = {}
        self.turns = max(1, math.ceil(sum(piece.work for piece in pieces) / _WORK_A_SWEEP))

    def objective(self, relation: Relation) -> None:
        """The program with the assignments summed out under the responsibilities."""
        with poutine.block(hide=list(self._fixed) or ["none"]), poutine.condition(data=self._fixed):
            drawn = self.program.model.sample_globals(relation)
        if self.pieces:
            pyro.factor("cells", sum(piece.log_likelihood(drawn) for piece in self.pieces))

    def begin(self, shares: Shares, known: Posterior, options: Options) -> None:
        """Set up the guide, centred on the ``known`` factors and, for other block sites, on their mode."""
        program = self.program
        fitting = {
            name: value
            for name, value in means(known).items()
            if name in program.sites and _fits(program.sites[name], value)
        }
        sites = find_coordinates(lambda: program.model.sample_globals(program.relation), fitting)
        self._fixed = {name: site.transform(site.centre) for name, site in sites.items() if name not in self.sites}
        sites = {name: self._in_data_units(sites[name]) for name in self.sites}
        for piece in self.pieces:
            piece.prepare(shares)
        sites |= self._place(sites, [name for name in sites if name not in fitting and name in program.block_sites])
        earlier = {name: known[name] for name in sites if name in fitting}
        scales = {name: factor.scale for name, factor in earlier.items() if isinstance(factor, FreeFactor)}
        # A fit that is continued is already close, and first steps at full pace would throw it off.
        self.stepper = Stepper(self.objective, program.relation, sites, options, rate=0.04 if scales else 0.1)
        if scales and options.guide is None:
            self.stepper.guide.resume(scales)

    def _in_data_units(self, site: Coordinates) -> Coordinates:
        """A vague prior's own scale would make every step too long."""
        relation = self.program.relation
        if not is_real(site.support):
            return site
        return replace(site, unit=site.unit.clamp(max=max([1.0, *relation.spread]) if relation.value_names else 1.0))

    def _place(self, sites: Mapping[str, Coordinates], names: list[str]) -> dict[str, Coordinates]:
        """Move sites to their mode."""
        free = {name: torch.zeros_like(sites[name].centre, requires_grad=True) for name in names}
        if not free:
            return {}
        for piece in self.pieces:
            if isinstance(piece, Sampled):
                piece.held = piece.minibatch()
        optimiser = Rprop(free.values())
        limits = {name: 1e15 if is_real(sites[name].support) else 25.0 for name in names}
        for _ in range(_PLACING_STEPS):
            points = {name: site.centre + site.unit * free.get(name, 0.0) for name, site in sites.items()}
            values = {name: sites[name].transform(point) for name, point in points.items()}
            trace = poutine.trace(poutine.condition(self.objective, values)).get_trace(self.program.relation)
            jacobian = sum(
                sites[name].transform.log_abs_det_jacobian(points[name], values[name]).sum() for name in names
            )
            optimiser.step(-trace.log_prob_sum() - jacobian)
            for name, value in free.items():
                value.data.clamp_(-limits[name], limits[name])
        return {
            name: replace(sites[name], centre=(sites[name].centre + sites[name].unit * free[name]).detach())
            for name in names
        }

    def update(self, shares: Shares, posterior: Any) -> float:
        for piece in self.pieces:
            piece.prepare(shares)
        objective = self.stepper.step(STEPS_A_SWEEP)
        for name, factor in self.stepper.posterior(DRAWS).items():
            posterior[name] = factor
        self.take(posterior)
        return objective

    def take(self, posterior: Posterior) -> None:
        """Give the pieces draws from a posterior."""
        with torch.no_grad():
            draws = draw({name: posterior[name] for name in self.sites}, DRAWS, paired=True)
            draws |= {name: value.expand(DRAWS, *value.shape) for name, value in self._fixed.items()}
            with_weights = any(isinstance(piece, Weights) for piece in self.pieces)
            stacked = (self.program.stack_all if with_weights else self.program.stack)(draws, DRAWS)
            for piece in self.pieces:
                piece.take(stacked)

    def local_step(self, state: State, turn: int) -> dict[str, Tensor]:
        """New responsibilities. Where scoring every cell would take long, the labels move in ``turns`` groups."""
        turn %= self.turns
        for piece in self.pieces:
            piece.turn = (turn, self.turns)

        def choose(clustering: str, scores: Tensor) -> Tensor:
            moving = torch.arange(len(scores)).unsqueeze(1) % self.turns == turn
            return state.damped(0.5)(clustering, scores).where(moving, state.responsibilities[clustering])

        return state.local_step(choose)

    def add_scores(self, scores: Tensor, axis: int, shares: Shares, posterior: Any) -> None:
        with torch.no_grad():
            for piece in self.pieces:
                piece.add_scores(scores, axis, shares)


def _fits(site: Coordinates, value: Tensor) -> bool:
    """Whether a value has a site's shape and lies inside its support."""
    if value.shape != site.transform.forward_shape(site.centre.shape):
        return False
    return bool(site.support.check(value).all()) and bool(site.transform.inv(value).isfinite().all())
