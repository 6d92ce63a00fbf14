"""One start of a block model: a search in closed form and then any factors, gradient sweeps and features."""

import itertools
import math
from collections.abc import Callable
from dataclasses import replace

from torch import Tensor
from torch.nn.functional import normalize, pad

from cobayes.inference.blocks.conjugate.affinities import TRIAL_TURNS, AffinityPresence
from cobayes.inference.blocks.plan import Plan
from cobayes.inference.blocks.restart import Restart
from cobayes.inference.blocks.search.annealing import anneal
from cobayes.inference.blocks.search.moves import Mover
from cobayes.inference.blocks.search.start import k_means
from cobayes.inference.blocks.state import State
from cobayes.inference.blocks.teaching import Teacher
from cobayes.inference.core.driver import Driver, Run
from cobayes.inference.core.learned import Learned
from cobayes.inference.core.posterior import DrawsFactor, FreeFactor

_MAX_SWEEPS = 1000
_TOLERANCE = 1e-4
"""A fit has converged when a sweep gains less than this for each present entry, and no move helps."""

_LOOSER = 6
"""Latent factors creep up for hundreds of sweeps, which hardly change a prediction. They stop at this many times that."""
_LESSONS = 2

_FEW_LABELS = 10
_COARSE = (3, 7, 15)


class Climb:
    """``state`` is always the latest whole one, which is what an interrupt leaves.

    Attributes
    ----------
    unmerged : State or None
        The state before the first move, if the model predicts with that too.
    """

    def __init__(self, plan: Plan, driver: Driver, earlier: Restart | None) -> None:
        self.plan, self.driver = plan, driver
        self.unmerged: State | None = None
        program, relation, whole = plan.program, plan.program.relation, plan.seen.whole
        self.least_gain = (driver.options.tolerance or _TOLERANCE) * whole.cells(relation)[0]
        self.points = plan.embedder.embed(program.clusters)
        self._is_fresh = earlier is None
        if earlier is None:
            start = self._k_means(max(program.clusters))
        else:
            start = {name: each.to(plan.seen.present.dtype) for name, each in earlier.responsibilities.items()}
        self.earlier = {} if earlier is None else earlier.posterior.factors
        # An earlier fit's blocks that the search does not fit go along, so that they follow its clusters' order.
        searched = {site for term in plan.search for site in term.sites}
        carried = {
            name: factor
            for name, factor in self.earlier.items()
            if name in set(program.block_sites) - searched
            and all(each.shape[: len(relation.axes)] == program.clusters for each in factor.tensors().values())
        }
        self.state = State(relation, start, carried, plan.search).global_step(start)
        if earlier is None:
            self.state = anneal(self.state)

    def _k_means(self, most: int) -> dict[str, Tensor]:
        """At most this many clusters on each axis, from as many of the embedding's leading directions."""
        program, start = self.plan.program, {}
        for name, points in self.points.items():
            axis = program.relation.axes.index(name)
            count = min(most, size := program.clusters[axis])
            leading = points if count == size else normalize(points[:, -count:])
            start[name] = pad(k_means(leading, count, axis, self.plan.seen.whole), (0, size - count))
        return start

    def _sweeps(self, sweep: Callable[[State], State], has_converged: Callable[[float], bool]) -> Run:
        """``has_converged`` is given each sweep's gain."""
        gain = 0.0

        def step() -> float:
            nonlocal gain
            before, self.state = self.state.bound, sweep(self.state)
            gain = self.state.bound - before
            return self.state.bound

        return self.driver.climb(step, lambda _: has_converged(gain), _MAX_SWEEPS)

    def search(self) -> Run:
        """The best of a search from the start and, on short axes, of searches from a few coarse clusters.

        A start with a handful of labels in each cluster is mostly noise, and can melt into one cluster. No split
        of one axis then gains, if the groups show only against those of another.
        """
        run, relation, whole = self._search(), self.state.relation, self.plan.seen.whole
        best, first = (run, self.state, self.unmerged), self.state.responsibilities
        labels = {name: whole.labels(relation.axes.index(name), each) for name, each in first.items()}
        is_fine = any(labels[name] < _FEW_LABELS * each.shape[1] for name, each in first.items())
        for count in _COARSE if self._is_fresh and is_fine else ():
            shares = best[1].responsibilities.items()
            found = min(
                int((whole.over_labels(relation.axes.index(name), each.sum(0)) > 0.5).sum()) for name, each in shares
            )
            if (
                not self.driver.interrupted
                and found < count < max(self.plan.program.clusters)
                and 3 * count <= max(labels.values())
                and best[0].converged
            ):
                with self.driver.interruptible():
                    start = self._k_means(count)
                    self.state, self.unmerged = State(relation, start, {}, self.plan.search).global_step(start), None
                    if (run := self._search()).converged and run.objective > best[0].objective + self.least_gain:
                        best = run, self.state, self.unmerged
        run, self.state, self.unmerged = best
        return run

    def _search(self) -> Run:
        """Closed-form sweeps, with moves whenever they slow down."""
        mover = Mover([*self.plan.program.block_sites, "~mean", "~precision"], self.points, self.least_gain)
        patience = 10.0  # moves are first tried early, since sweeps take long to undo what one merge undoes

        def has_converged(gain: float) -> bool:
            nonlocal patience
            if gain > patience * self.least_gain:
                return False
            if self.unmerged is None and self.plan.program.model.predicts_unmerged:
                self.unmerged = replace(self.state, terms=())
            before, self.state = self.state, mover.improve(self.state, gain)
            is_done, patience = self.state is before and patience == 1, 1.0 if self.state is before else patience
            return is_done

        return self._sweeps(State.sweep, has_converged)

    def add_factors(self, plan: Plan) -> tuple[Plan, Run]:
        """Bring in the latent factors that the search left out.

        If most of its clusters then merge, they only stood in for the values' factors, and may have hidden real ones.
        Those of presence alone are then tried too.
        """
        searched, found = self.state.blocks_used, self._with_factors(plan)
        best, relation = self.state, self.state.relation
        if self._is_fresh and relation.absences and plan.program.has_values and searched > 4 * best.blocks_used:
            with self.driver.interruptible():
                self.points = plan.presence_embedder.embed(plan.program.clusters)
                start = self._k_means(max(plan.program.clusters))
                self.state = anneal(State(relation, start, {}, plan.search[:-1]).global_step(start))
                self._search()
                self.state = replace(self.state, terms=plan.search).global_step(self.state.responsibilities)
                if (other := self._with_factors(plan))[1].converged and self.state.bound > best.bound:
                    best, found = self.state, other
        self.state, self.unmerged = best, None
        if not plan.program.habits or not found[1].converged:
            return found
        plan = plan.at(best.posterior)  # the habits have moved with the clusters
        last = self.settle(plan)
        return plan, replace(last, history=found[1].history + last.history)

    def _with_factors(self, plan: Plan) -> tuple[Plan, Run]:
        """First those of presence, since they inform those of the values."""
        state, sites = self.state, plan.program.sites
        known = {
            name: factor
            for name, factor in self.earlier.items()
            if name in sites
            and factor.mean.shape == sites[name].typical.shape
            and not isinstance(factor, FreeFactor | DrawsFactor)
        }
        self.state = replace(state, posterior=known | state.posterior)
        for term in plan.terms:
            if isinstance(term, AffinityPresence):
                self.state, turns = replace(self.state, terms=[term], bound=-math.inf), itertools.count()
                self._sweeps(
                    lambda state: state.global_step(state.responsibilities),
                    lambda gain: next(turns) > TRIAL_TURNS + 2 and gain < 2 * _LOOSER * self.least_gain,
                )
        plan = plan.at(self.state.posterior)
        return plan, self.settle(plan, moves=True)

    def settle(self, plan: Plan, moves: bool = False) -> Run:
        """Closed-form sweeps of all of a plan's terms, from where the last ones ended."""
        has_factors, turns = plan.has_factors, itertools.count()
        least_gain = self.least_gain * (_LOOSER if has_factors else 1)
        mover = Mover([*plan.program.block_sites, "~mean", "~precision"], self.points, least_gain)
        self.state = replace(self.state, terms=[*plan.terms, *plan.leanings]).global_step(self.state.responsibilities)

        def has_converged(gain: float) -> bool:
            if (next(turns) < 10 and moves) or gain > least_gain:
                return False
            before, self.state = self.state, mover.merge(self.state, gain, 2) if moves else self.state
            return self.state is before

        run = self._sweeps(State.sweep, has_converged)
        run.history = run.history or [self.state.bound]
        return run

    def use_features(self, plan: Plan, learned: Learned, run: Run) -> tuple[Run, dict[str, Tensor]]:
        """Train the features' networks and go on under their priors, in turn. Also returns their parameters."""
        teacher = Teacher(plan.program)
        with self.driver.interruptible():
            for _ in range(_LESSONS):
                if self.driver.interrupted or teacher.is_done or not teacher.teach(plan.program, self.state):
                    break
                plan = plan.at(self.state.posterior, teacher.shifts)
                run = self.settle(plan) if plan.is_closed else self.refine(plan, learned)
        return run, teacher.params

    def refine(self, plan: Plan, learned: Learned) -> Run:
        """Sweeps of the program's own terms, with gradient steps for the sites that have no closed form."""
        gradient, self.unmerged = plan.gradient(), None
        known = {name: factor for name, factor in self.state.posterior.items() if name in plan.program.sites}
        gradient.begin(self.state.shares(), self.earlier | known, self.driver.options, learned)
        state = replace(self.state, terms=[*plan.kept, gradient], posterior=known)
        self.state, settled, turn = state.global_step(state.responsibilities), False, 0

        def sweep(state: State) -> State:
            # The guide settles on the start's clusters before they may move, or its first, wide draws scatter them.
            return state.global_step(gradient.local_step(state, turn) if settled else state.responsibilities)

        def has_converged(gain: float) -> bool:
            nonlocal settled, turn
            is_level = settled and gradient.stepper.judge(self.state.bound, 4 * self.least_gain)  # less is noise
            turn, settled = turn + settled, settled or gain < 30 * self.least_gain
            return is_level and turn >= gradient.turns

        run = self._sweeps(sweep, has_converged)
        run.history = run.history or [self.state.bound]  # Ctrl-C came before the first sweep
        self.state = replace(self.state, posterior=self.state.posterior | gradient.stepper.factors())
        return run
