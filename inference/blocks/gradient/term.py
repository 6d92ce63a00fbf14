"""The global step by gradient: SVI on the sites that have no closed form."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyro
import torch
from pyro import poutine
from torch import Tensor

from cobayes.data import Relation
from cobayes.inference.blocks.gradient.expectations import DRAWS, Piece, Weights
from cobayes.inference.blocks.gradient.minibatches import Sampled
from cobayes.inference.blocks.gradient.natural import NaturalStepper
from cobayes.inference.blocks.program.program import Program
from cobayes.inference.blocks.sparse.observations import Memberships
from cobayes.inference.blocks.terms.base import Term
from cobayes.inference.blocks.terms.effects import SITE
from cobayes.inference.core.driver import Options
from cobayes.inference.core.learned import Learned
from cobayes.inference.core.posterior import Factor, Posterior
from cobayes.inference.core.rprop import Rprop
from cobayes.inference.core.svi import Stepper, continued
from cobayes.models.core.distributions import is_real
from cobayes.models.core.tracing import Coordinates, find_coordinates, typical_values

STEPS_A_SWEEP = 20
_PLACING_STEPS = 50


class GradientTerm(Term):
    """The sites that no closed form claims, and the pieces of the likelihood that depend on them."""

    stepper: Stepper

    def __init__(
        self, program: Program, sites: Sequence[str], pieces: Sequence[Piece], learned: Learned, has_factors: bool
    ) -> None:
        self.program, self.sites, self.pieces, self.learned = program, sites, pieces, learned
        self.has_factors = has_factors
        self._objectives: list[float] = []
        self._is_taken = False
        self._fixed: dict[str, Tensor] = {}

    def objective(self, relation: Relation) -> None:
        """The program with the assignments summed out under the responsibilities."""
        with poutine.block(hide=list(self._fixed) or ["none"]), poutine.condition(data=self._fixed):
            drawn = self.program.sample()
        if self.pieces:
            pyro.factor("cells", sum(piece.log_likelihood(drawn) for piece in self.pieces))

    def begin(self, memberships: Memberships, known: Mapping[str, Factor], options: Options) -> None:
        """Set up the guide, centred on the ``known`` factors and, for other block sites, on their mode."""
        with self.learned.active():
            self._begin(memberships, known, options)

    def _begin(self, memberships: Memberships, known: Mapping[str, Factor], options: Options) -> None:
        program = self.program
        earlier, scales = continued(program.sites, known)
        sites = find_coordinates(program.sample, typical_values(earlier))
        self._fixed = {name: site.typical for name, site in sites.items() if name not in self.sites}
        sites = {name: self._in_data_units(sites[name]) for name in self.sites}
        for piece in self.pieces:
            piece.prepare(memberships)
        placed = [*program.block_sites, SITE]
        sites |= self._place(sites, [name for name in sites if name not in earlier and name in placed])
        # A fit that is continued is already close, and first steps at full pace would throw it off.
        rate = 0.04 if scales.keys() & sites.keys() else 0.1
        is_plain = options.guide is None and options.optim is None and options.method != "map"
        # A product of latent factors is far from normal, and Newton's steps overshoot on it.
        kind = NaturalStepper if is_plain and sites and not self.has_factors else Stepper
        self.stepper = kind(self.objective, program.relation, sites, options, self.learned, rate=rate, scales=scales)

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
        self._hold_batches()
        steps, limits = Rprop(list(free.values())), [1e15 if is_real(sites[name].support) else 25.0 for name in names]
        densities: list[float] = []
        while len(densities) < _PLACING_STEPS and not _is_flat(densities):
            points = {name: site.centre + site.unit * free.get(name, 0.0) for name, site in sites.items()}
            values = {name: sites[name].transform(point) for name, point in points.items()}
            trace = poutine.trace(poutine.condition(self.objective, values)).get_trace(self.program.relation)
            jacobian = sum(
                sites[name].transform.log_abs_det_jacobian(points[name], values[name]).sum() for name in names
            )
            density = trace.log_prob_sum() + jacobian
            densities.append(density.item())
            steps.ascend(density, limits)
        return {
            name: replace(sites[name], centre=(sites[name].centre + sites[name].unit * free[name]).detach())
            for name in names
        }

    def update(self, memberships: Memberships, posterior: Any) -> float:
        for piece in self.pieces:
            piece.prepare(memberships)
        with self.learned.active():
            self._objectives[:] = [self._pair() for _ in range(STEPS_A_SWEEP // 2)]
            for name, factor in self.stepper.factors(DRAWS).items():
                posterior[name] = factor
        self._is_taken = False
        return sum(self._objectives) / len(self._objectives)

    def _pair(self) -> float:
        """Two steps, on one minibatch if their noise is opposite."""
        if isinstance(self.stepper, NaturalStepper):
            self._hold_batches()
        return (self.stepper.step() + self.stepper.step()) / 2

    def _hold_batches(self) -> None:
        for piece in self.pieces:
            if isinstance(piece, Sampled):
                piece.held = piece.minibatch()

    @property
    def noise(self) -> float:
        """The standard error of the last update's bound, without its trend. Adam's slower gains must not hide in it."""
        if not isinstance(self.stepper, NaturalStepper):
            return 0.0
        changes = np.diff(self._objectives, append=self._objectives[-1])
        return float(np.linalg.norm(changes - np.median(changes)) / len(self._objectives) / np.sqrt(2))

    def factors(self) -> dict[str, Factor]:
        """Those that a fit keeps."""
        with self.learned.active():
            return self.stepper.factors()

    def take(self, posterior: Mapping[str, Factor]) -> None:
        """Give the pieces draws from a posterior."""
        with torch.no_grad(), self.learned.active():
            draws = Posterior({name: posterior[name] for name in self.sites}).draw(DRAWS, paired=True)
            draws |= {name: value.expand(DRAWS, *value.shape) for name, value in self._fixed.items()}
            with_weights = any(isinstance(piece, Weights) for piece in self.pieces)
            stacked = (self.program.stack_all if with_weights else self.program.stack)(draws, DRAWS)
            for piece in self.pieces:
                piece.take(stacked)
        self._is_taken = True

    def add_prior(self, scores: Tensor, axis: int, posterior: Any) -> None:
        for piece in self.pieces:
            piece.add_prior(scores, axis)

    def add_scores(self, scores: Tensor, axis: int, memberships: Memberships, posterior: Any) -> None:
        if not self._is_taken:
            self.take(posterior)
        with torch.no_grad(), self.learned.active():
            for piece in self.pieces:
                piece.add_scores(scores, axis, memberships)


def _is_flat(densities: Sequence[float]) -> bool:
    """Whether the last few steps have moved the log density by less than 1."""
    return len(densities) >= 5 and max(densities[-5:]) - min(densities[-5:]) < 1
