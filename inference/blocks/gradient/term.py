"""The global step by gradient: SVI on the sites that have no closed form."""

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
from cobayes.inference.core.driver import Options
from cobayes.inference.core.learned import Learned
from cobayes.inference.core.posterior import Factor, Posterior
from cobayes.inference.core.svi import Stepper, continued
from cobayes.models.core.distributions import is_real
from cobayes.models.core.tracing import Coordinates, find_coordinates, typical_values

STEPS_A_SWEEP = 20
_PLACING_STEPS = 50


class GradientTerm(Term):
    """The sites that no closed form claims, and the pieces of the likelihood that depend on them."""

    stepper: Stepper

    def __init__(self, program: Program, sites: Sequence[str], pieces: Sequence[Piece]) -> None:
        self.program, self.sites, self.pieces = program, sites, pieces
        self._fixed: dict[str, Tensor] = {}

    def objective(self, relation: Relation) -> None:
        """The program with the assignments summed out under the responsibilities."""
        with poutine.block(hide=list(self._fixed) or ["none"]), poutine.condition(data=self._fixed):
            drawn = self.program.story()
        if self.pieces:
            pyro.factor("cells", sum(piece.log_likelihood(drawn) for piece in self.pieces))

    def begin(
        self, shares: Shares, known: Mapping[str, Factor], options: Options, learned: Learned | None = None
    ) -> None:
        """Set up the guide, centred on the ``known`` factors and, for other block sites, on their mode."""
        program = self.program
        earlier, scales = continued(program.sites, known)
        sites = find_coordinates(program.story, typical_values(earlier))
        self._fixed = {name: site.typical for name, site in sites.items() if name not in self.sites}
        sites = {name: self._in_data_units(sites[name]) for name in self.sites}
        for piece in self.pieces:
            piece.prepare(shares)
        sites |= self._place(sites, [name for name in sites if name not in earlier and name in program.block_sites])
        # A fit that is continued is already close, and first steps at full pace would throw it off.
        rate = 0.04 if scales.keys() & sites.keys() else 0.1
        self.stepper = Stepper(self.objective, program.relation, sites, options, learned, rate=rate, scales=scales)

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
        optimiser = torch.optim.Rprop(free.values(), 0.1, etas=(0.5, 1.4), step_sizes=(1e-8, 1e12))
        limits = {name: 1e15 if is_real(sites[name].support) else 25.0 for name in names}
        for _ in range(_PLACING_STEPS):
            points = {name: site.centre + site.unit * free.get(name, 0.0) for name, site in sites.items()}
            values = {name: sites[name].transform(point) for name, point in points.items()}
            trace = poutine.trace(poutine.condition(self.objective, values)).get_trace(self.program.relation)
            jacobian = sum(
                sites[name].transform.log_abs_det_jacobian(points[name], values[name]).sum() for name in names
            )
            optimiser.zero_grad()
            (-trace.log_prob_sum() - jacobian).backward(inputs=list(free.values()))
            optimiser.step()
            for name, value in free.items():
                value.data.clamp_(-limits[name], limits[name])
        return {
            name: replace(sites[name], centre=(sites[name].centre + sites[name].unit * free[name]).detach())
            for name in names
        }

    def update(self, shares: Shares, posterior: Any) -> float:
        for piece in self.pieces:
            piece.prepare(shares)
        objective = sum(self.stepper.step() for _ in range(STEPS_A_SWEEP)) / STEPS_A_SWEEP
        for name, factor in self.stepper.factors(DRAWS).items():
            posterior[name] = factor
        self.take(posterior)
        return objective

    def take(self, posterior: Mapping[str, Factor]) -> None:
        """Give the pieces draws from a posterior."""
        with torch.no_grad():
            draws = Posterior({name: posterior[name] for name in self.sites}).draw(DRAWS, paired=True)
            draws |= {name: value.expand(DRAWS, *value.shape) for name, value in self._fixed.items()}
            with_weights = any(isinstance(piece, Weights) for piece in self.pieces)
            stacked = (self.program.stack_all if with_weights else self.program.stack)(draws, DRAWS)
            for piece in self.pieces:
                piece.take(stacked)

    def add_prior(self, scores: Tensor, axis: int, posterior: Any) -> None:
        for piece in self.pieces:
            piece.add_prior(scores, axis)

    def add_scores(self, scores: Tensor, axis: int, shares: Shares, posterior: Any) -> None:
        with torch.no_grad():
            for piece in self.pieces:
                piece.add_scores(scores, axis, shares)
