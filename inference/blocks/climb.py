"""One start of a block model: a search in closed form and then any factors, gradient sweeps and features."""

import itertools
import math
from collections import Counter
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from cobayes.inference.blocks.conjugate.affinities import TRIAL_TURNS, AffinityPresence
from cobayes.inference.blocks.places import Place
from cobayes.inference.blocks.plan import Plan
from cobayes.inference.blocks.plans import Plans, Steps
from cobayes.inference.blocks.restart import Restart
from cobayes.inference.blocks.search.annealing import anneal
from cobayes.inference.blocks.search.moves import Mover
from cobayes.inference.blocks.search.start import k_means
from cobayes.inference.blocks.sparse.whole import whole_of
from cobayes.inference.blocks.state import State
from cobayes.inference.blocks.teaching import Teacher
from cobayes.inference.core.driver import Driver, Run
from cobayes.inference.core.posterior import DrawsFactor, FreeFactor

_MAX_SWEEPS = 1000
_TOLERANCE = 1e-4
"""A fit has converged when a sweep gains less than this for each present entry, and no move helps.

If it leaps, its small gains no longer hide a long creep, and with `_PLENTY` of entries twice as much will do.
"""
_PLENTY = 50_000

_LOOSER = 6
"""Latent factors creep up for hundreds of sweeps that hardly change a prediction, so they stop at this multiple."""
_LESSONS = 2

_FEW_LABELS = 10
_COARSE = (3, 7, 15)

_untracked = getattr(torch._C, "_AutoDispatchBelowADInplaceOrView", nullcontext)
"""For closed forms: it spares small operations autograd's bookkeeping, as inference mode does, but marks no tensor."""


class Climb:
    """``state`` is always the latest whole one, which is what an interrupt leaves.

    Attributes
    ----------
    unmerged : list of State
        Each search's state before its first move, if the model predicts with one of those too.
    """

    def __init__(self, plans: Plans, driver: Driver, earlier: Restart | None) -> None:
        self.plans, self.driver, self._whole = plans, driver, whole_of(plans.data)
        self.unmerged: list[State] = []
        entries = sum(self._whole.cells(place.relation)[0] for place in plans.places)
        self.points, self._is_fresh = plans.embed(), earlier is None
        self._searching = plans.terms(lambda plan: plan.search)
        is_last = plans.is_closed and not plans.has_factors  # no other terms follow the search's
        self._leaps = is_last and any(term.can_hold for term in self._searching)
        self.least_gain = (
            driver.options.tolerance or _TOLERANCE * (1 + self._leaps * min(1, entries / _PLENTY))
        ) * entries
        if earlier is None:
            start = self._k_means()
        else:
            start = {name: each.to(plans.dtype) for name, each in earlier.responsibilities.items()}
        self.earlier = {} if earlier is None else earlier.posterior.factors
        # An earlier fit's blocks that the search does not fit go along, so that they follow its clusters' order.
        searched, counts = {site for term in self._searching for site in term.sites}, plans.clusters
        carried = {
            name: self.earlier[name]
            for name, axes in plans.block_sites.items()
            if name in self.earlier.keys() - searched
            and all(
                list(each.shape[: len(axes)]) == [counts[plans.data.owners[axis]] for axis in axes]
                for each in self.earlier[name].tensors().values()
            )
        }
        with _untracked():
            self.state = State(plans.data, start, carried, self._searching).global_step(start)
            if earlier is None:
                self.state = anneal(self.state, self.least_gain, "brief" if self._leaps else "full")

    def _k_means(self, most: float = math.inf) -> dict[str, Tensor]:
        """At most this many clusters on each axis, from as many of the embedding's leading directions."""
        start = {}
        for name, size in self.plans.clusters.items():
            count, axis = int(min(most, size)), self.plans.data.owners.index(name)
            leading = self.points[name] if count == size else normalize(self.points[name][:, -count:])
            start[name] = pad(k_means(leading, count, axis, self._whole), (0, size - count))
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
        run, data, whole = self._search(), self.plans.data, self._whole
        best, sizes = (run, self.state), self.plans.sizes
        counts = {name: count for name, count in self.plans.clusters.items() if count > 1}
        labels = {name: whole.labels(data.owners.index(name), self.points[name][: sizes[name]]) for name in counts}
        is_fine = any(labels[name] < _FEW_LABELS * count for name, count in counts.items())
        for count in _COARSE if self._is_fresh and is_fine else ():
            found = min(
                int((whole.over_labels(data.owners.index(name), best[1].responsibilities[name].sum(0)) > 0.5).sum())
                for name in counts
            )
            if (
                not self.driver.interrupted
                and found < count < max(counts.values())
                and 3 * count <= max(labels.values())
                and best[0].converged
            ):
                with self.driver.interruptible():
                    start = self._k_means(count)
                    self.state = State(data, start, {}, self._searching).global_step(start)
                    if (run := self._search()).converged and run.objective > best[0].objective + self.least_gain:
                        best = run, self.state
        run, self.state = best
        return run

    def _search(self) -> Run:
        """Closed-form sweeps, with moves whenever they slow down.

        Sweeps turn bold for a while once no move helps, if no other terms follow. Sooner, a leap would set the
        clusters: a label can then leave its own only if its activity or offset changes at the same time.
        """
        mover = Mover(self.plans.block_sites, self.points, self.least_gain)
        earlier, is_bold = len(self.unmerged), False
        patience = 10.0  # moves are first tried early, since sweeps take long to undo what one merge undoes

        def has_converged(gain: float) -> bool:
            nonlocal patience, is_bold
            if gain > patience * self.least_gain:
                return False
            if is_bold:  # leaps end near the optimum, not at it
                is_bold = False
                return False
            if len(self.unmerged) == earlier and self.plans.plans[0].program.model.predicts_unmerged:
                self.unmerged.append(replace(self.state, terms=()))
            before, self.state = self.state, mover.improve(self.state, gain)
            if self.state is not before or patience == 1:
                return self.state is before
            patience, is_bold = 1.0, self._leaps
            return False

        with _untracked():
            return self._sweeps(lambda state: state.sweep("bold" if is_bold else "full"), has_converged)

    def finer(self) -> State | None:
        """The finest unmerged state that is not mostly noise, as it would be if merging more than halved its clusters.

        A cluster costs its blocks in every relation that has it, so with more relations more are merged for that alone.
        """
        counts, used = self.plans.clusters, self.state.blocks_used
        uses = Counter(
            owner for place in self.plans.places for owner in {self.plans.data.owners[at] for at in place.axes}
        )
        most = used * math.prod(2 * uses[owner] for owner in self.plans.data.owners if counts[owner] > 1)
        fitting = [each for each in self.unmerged if used < each.blocks_used <= most]
        return max(fitting, key=lambda each: each.blocks_used, default=None)

    def add_factors(self, plans: Plans) -> tuple[Plans, Run]:
        """Bring in the latent factors that the search left out.

        If most of its clusters then merge, they only stood in for the values' factors, and may have hidden real ones.
        Those of presence alone are then tried too.
        """
        searched, found = self.state.blocks_used, self._with_factors(plans)
        best = self.state = replace(self.state, terms=())
        if self._is_fresh and any(plan.has_both for plan in plans.plans) and searched > 4 * best.blocks_used:
            with self.driver.interruptible():
                self.points, terms = plans.embed(False), plans.terms(lambda plan: plan.search[: -plan.has_both or None])
                start = self._k_means()
                self.state = anneal(State(plans.data, start, {}, terms).global_step(start), self.least_gain)
                self._search()
                self.state = replace(self.state, terms=self._searching).global_step(self.state.responsibilities)
                if (other := self._with_factors(plans))[1].converged and self.state.bound > best.bound:
                    best, found = self.state, other
        self.state, self.unmerged, run = best, [], found[1]
        if not any(plan.program.habits for plan in plans.plans) or not run.converged:
            return found
        del found, best  # with the plans and the posterior that they hold
        plans = plans.at(self.state.posterior)  # the habits have moved with the clusters
        last = self.settle(plans)
        return plans, replace(last, history=run.history + last.history)

    def _with_factors(self, plans: Plans) -> tuple[Plans, Run]:
        """First those of presence, since they inform those of the values."""
        sites = plans.sites
        known = {
            name: factor
            for name, factor in self.earlier.items()
            if name in sites
            and factor.mean.shape == sites[name].typical.shape
            and not isinstance(factor, FreeFactor | DrawsFactor)
        }
        self.state, turns = replace(self.state, posterior=known | self.state.posterior), itertools.count()
        if terms := plans.terms(lambda plan: [term for term in plan.terms if isinstance(term, AffinityPresence)]):
            self.state = replace(self.state, terms=terms, bound=-math.inf)
            self._sweeps(
                lambda state: state.global_step(state.responsibilities),
                lambda gain: next(turns) > TRIAL_TURNS + 2 and gain < 2 * _LOOSER * self.least_gain,
            )
        plans = plans.at(self.state.posterior)
        return plans, self.settle(plans, moves=True)

    def settle(self, plans: Plans, moves: bool = False) -> Run:
        """Closed-form sweeps of all the terms, from where the last ones ended."""
        least_gain, turns = self.least_gain * (_LOOSER if plans.has_factors else 1), itertools.count()
        mover, terms = (
            Mover(plans.block_sites, self.points, least_gain),
            plans.terms(lambda plan: plan.terms + plan.leanings),
        )
        self.state = replace(self.state, terms=terms).global_step(self.state.responsibilities)

        def has_converged(gain: float) -> bool:
            if (next(turns) < 10 and moves) or gain > least_gain:
                return False
            before, self.state = self.state, mover.merge(self.state, gain, 2) if moves else self.state
            return self.state is before

        run = self._sweeps(State.sweep, has_converged)
        run.history = run.history or [self.state.bound]
        return run

    def use_features(self, plans: Plans, run: Run) -> tuple[Run, dict[str, Tensor]]:
        """Train the features' networks and go on under their priors, in turn. Also returns their parameters."""
        teachers = {place: Teacher(plan.program) for place, plan in plans}

        def taught(place: Place, plan: Plan) -> Plan:
            teacher, own = teachers[place], place.state(self.state)
            return (
                plan.at(own.posterior, teacher.shifts)
                if not teacher.is_done and teacher.teach(plan.program, own)
                else plan
            )

        with self.driver.interruptible():
            for _ in range(_LESSONS):
                if self.driver.interrupted or (later := plans.changed(taught)).plans == plans.plans:
                    break
                plans, run = later, self.settle(later) if later.is_closed else self.refine(later)
        return run, {place.site(name): each for place, own in teachers.items() for name, each in own.params.items()}

    def refine(self, plans: Plans) -> Run:
        """Sweeps of the programs' own terms, with gradient steps for the sites that have no closed form."""
        sites, self.unmerged = plans.sites, []
        known = {name: factor for name, factor in self.state.posterior.items() if name in sites}
        steps = Steps(plans, self.state, self.earlier | known)
        state = replace(self.state, terms=[*plans.terms(lambda plan: plan.kept), *steps.terms], posterior=known)
        self.state, settled, turn = state.global_step(state.responsibilities), False, 0

        def sweep(state: State) -> State:
            # The guide settles on the start's clusters before they may move, or its first, wide draws scatter them.
            return state.global_step(steps.local_step(state, turn) if settled else state.responsibilities)

        def has_converged(gain: float) -> bool:
            nonlocal settled, turn
            is_level = settled and steps.are_level(self.state.bound, 4 * self.least_gain)  # less is noise
            turn, settled = turn + settled, settled or gain < 30 * self.least_gain
            return is_level and turn >= steps.turns

        run = self._sweeps(sweep, has_converged)
        run.history = run.history or [self.state.bound]  # Ctrl-C came before the first sweep
        self.state = replace(self.state, posterior=self.state.posterior | steps.factors())
        return run
