"""Fitting a block model: restarts, each a search in closed form and then, if need be, gradient sweeps."""

import warnings
from dataclasses import replace

import torch

from cobayes.data import InputError, Relation
from cobayes.data.labels import locate
from cobayes.inference.blocks import dense
from cobayes.inference.blocks.moves import Mover
from cobayes.inference.blocks.plan import Plan
from cobayes.inference.blocks.program import Program
from cobayes.inference.blocks.restart import Restart
from cobayes.inference.blocks.result import BlockFit
from cobayes.inference.blocks.start import k_means
from cobayes.inference.blocks.sweep import State
from cobayes.inference.blocks.terms import Observations
from cobayes.inference.factors import to_cpu
from cobayes.inference.options import Options, Run
from cobayes.models.block_model import BlockModel
from cobayes.models.isolation import isolated

_RESTARTS = 4
_MAX_SWEEPS = 1000
_TOLERANCE = 3e-5
"""A fit has converged when a sweep gains less than this for each present entry, and no move helps."""


class _Climb:
    """One restart. ``state`` is always the latest whole one, which is what an interrupt leaves."""

    def __init__(self, plan: Plan, options: Options, earlier: Restart | None) -> None:
        self.plan, self.options, self.run = plan, options, Run()
        program, relation = plan.program, plan.program.relation
        self.least_gain = (options.tolerance or _TOLERANCE) * relation.entries
        self.points = plan.embedder.embed(program.clusters)
        if earlier is None:
            start = {name: k_means(found, program.clusters[relation.axes.index(name)]) for name, found in self.points.items()}
        else:
            start = earlier.responsibilities
        self.earlier = {} if earlier is None else earlier.posterior
        self.state = State(relation, start, {}, plan.search).global_step(start)

    def _record(self, state: State) -> None:
        self.state = state
        self.run.history.append(state.bound)
        self.options.progress.advance(state.bound)

    def _has_sweeps_left(self) -> bool:
        return len(self.run.history) < (self.options.max_steps or _MAX_SWEEPS)

    def search(self) -> None:
        """Closed-form sweeps, with moves whenever they slow down."""
        block_sites = [*self.plan.program.block_sites, "~mean", "~precision"]
        mover = Mover(block_sites, self.points, self.least_gain)
        # Moves are first tried early, since sweeps take long to undo what one merge undoes.
        patience = 10.0
        while self._has_sweeps_left():
            before = self.state.bound
            self._record(self.state.sweep())
            if self.state.bound - before <= patience * self.least_gain:
                moved = mover.improve(self.state)
                if moved is not self.state:
                    self.state = moved
                elif patience == 1:
                    self.run.converged = True
                    return
                else:
                    patience = 1.0

    def refine(self) -> None:
        """Sweeps of the program's own terms, with gradient steps for the sites that have no closed form."""
        terms, gradient = self.plan.final(list(self.state.terms))
        known = {name: factor for name, factor in self.state.posterior.items() if name in self.plan.program.sites}
        gradient.begin(self.state.shares(), self.earlier | known, self.options)
        stepper, self.run = gradient.stepper, Run(interrupted=self.run.interrupted)
        state = replace(self.state, terms=terms, posterior=known)
        self._record(state.global_step(state.responsibilities))
        try:
            # The guide settles on the start's clusters before they may move, or its first, wide draws scatter them.
            settled = False
            while self._has_sweeps_left() and not stepper.converged and not self.run.interrupted:
                state = self.state
                self._record(state.global_step(state.local_step(state.damped(0.5)) if settled else state.responsibilities))
                if settled:
                    stepper.judge(self.state.bound, self.least_gain)
                settled = settled or self.state.bound - state.bound < 30 * self.least_gain
        except KeyboardInterrupt:
            self.run.interrupted = True
        self.run.converged = stepper.converged
        self.state = replace(self.state, posterior=self.state.posterior | stepper.posterior())

    def restart(self) -> Restart:
        """What is kept."""
        responsibilities = {name: value.cpu() for name, value in self.state.responsibilities.items()}
        return Restart(responsibilities, to_cpu(self.state.posterior), self.run)


def _climb(plan: Plan, options: Options, earlier: Restart | None, is_dense: bool) -> Restart:
    climb = _Climb(plan, options, earlier)
    try:
        climb.search()
    except KeyboardInterrupt:
        climb.run.interrupted = True
    if is_dense:
        return dense.fit_dense(plan.program, climb.state, options)
    if not plan.is_closed:
        climb.refine()
    return climb.restart()


def _earlier_restarts(init: object, program: Program) -> list[Restart]:
    """An earlier fit's restarts, best first, with the responsibilities matched to this data by label."""
    relation = program.relation
    if not isinstance(init, BlockFit) or init.data.clusterings != relation.clusterings:
        raise InputError(f"init must be an earlier block-model fit of data with the axes {list(relation.axes)}.")
    restarts = []
    for restart in init.restarts:
        matched = {}
        for axis, old in restart.responsibilities.items():
            spare = program.clusters[relation.axes.index(axis)] - old.shape[1]
            if spare < 0:
                raise InputError(f"init has {old.shape[1]} clusters for {axis!r}; max_clusters must be at least that.")
            rows = torch.cat([old, old.mean(0, keepdim=True)])[locate(init.data.labels[axis], relation.labels[axis])]
            matched[axis] = torch.nn.functional.pad(rows, (0, spare)).to(torch.get_default_device())
        posterior = {name: f.map(lambda value: value.to(torch.get_default_device())) for name, f in restart.posterior.items()}
        restarts.append(Restart(matched, posterior, restart.run))
    return restarts


def fit_blocks(model: BlockModel, relation: Relation, options: Options) -> BlockFit:
    """Fit any block model."""
    with isolated(0, options.device):
        program = Program(model, relation)
        plan = Plan(program, Observations(relation), options)
        is_dense = dense.needs_dense_path(program)
        earlier = [] if options.init is None else _earlier_restarts(options.init, program)
    method = "map" if options.method == "map" else "vb" if plan.is_closed and not is_dense else "svi"
    if options.method == "vb" and method != "vb":
        warnings.warn("This program has no closed-form updates, so gradient SVI is used.", stacklevel=3)
    count, restarts = options.restarts or len(earlier) or _RESTARTS, []
    for number in range(count):
        options.progress.stage(f"start {number + 1} of {count}")
        try:
            with isolated(options.seed_of(number), options.device):
                restarts.append(_climb(plan, options, earlier[number] if number < len(earlier) else None, is_dense))
        except KeyboardInterrupt:
            if not restarts:
                raise
            restarts[-1].run.interrupted = True
        if restarts[-1].run.interrupted:
            break
    restarts.sort(key=lambda restart: -restart.bound)
    return BlockFit(model, relation, method, options.seed, restarts, is_dense)
