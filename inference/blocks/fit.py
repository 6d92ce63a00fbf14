"""Fitting a block model: restarts, each a search in closed form and then, if need be, gradient sweeps."""

import math
import warnings
from dataclasses import replace

import torch

from cobayes.data import InputError, Relation
from cobayes.data.core.errors import memory_limit
from cobayes.data.core.labels import locate
from cobayes.inference.blocks.conjugate.terms import Observations
from cobayes.inference.blocks.distributed.assembly import joined, require_shardable
from cobayes.inference.blocks.gradient import dense
from cobayes.inference.blocks.plan import Plan
from cobayes.inference.blocks.program.program import Program, sweep_bytes
from cobayes.inference.blocks.restart import Restart
from cobayes.inference.blocks.results.checks import full_axes
from cobayes.inference.blocks.results.result import BlockFit
from cobayes.inference.blocks.search.annealing import anneal
from cobayes.inference.blocks.search.moves import Mover
from cobayes.inference.blocks.search.start import k_means
from cobayes.inference.blocks.state import State
from cobayes.inference.core.options import Options, Run
from cobayes.models.core.isolation import isolated
from cobayes.models.families.block_model import BlockModel

_MAX_SWEEPS = 1000
_TOLERANCE = 1e-4
"""A fit has converged when a sweep gains less than this for each present entry, and no move helps."""


class _Climb:
    """One restart. ``state`` is always the latest whole one, which is what an interrupt leaves."""

    def __init__(self, plan: Plan, options: Options, earlier: Restart | None) -> None:
        self.plan, self.options, self.run = plan, options, Run()
        self.unmerged: Restart | None = None
        program, relation = plan.program, plan.program.relation
        ranks = plan.seen.ranks
        self.least_gain = (options.tolerance or _TOLERANCE) * ranks.cells(relation)[0]
        self.points = plan.embedder.embed(program.clusters)
        if earlier is None:
            axes = {name: relation.axes.index(name) for name in self.points}
            start = {name: k_means(self.points[name], program.clusters[at], at, ranks) for name, at in axes.items()}
        else:
            start = {name: each.to(plan.seen.present.dtype) for name, each in earlier.responsibilities.items()}
        self.earlier = {} if earlier is None else earlier.posterior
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
                if self.unmerged is None and self.plan.is_closed and self.plan.program.model.predicts_unmerged:
                    self.unmerged = self.restart()
                moved = mover.improve(self.state, self.state.bound - before)
                if moved is not self.state:
                    self.state = moved
                elif patience == 1:
                    self.run.converged = True
                    return
                else:
                    patience = 1.0

    def refine(self) -> None:
        """Sweeps of the program's own terms, with gradient steps for the sites that have no closed form."""
        gradient = self.plan.gradient()
        known = {name: factor for name, factor in self.state.posterior.items() if name in self.plan.program.sites}
        gradient.begin(self.state.shares(), self.earlier | known, self.options)
        stepper, self.run = gradient.stepper, Run(interrupted=self.run.interrupted)
        state = replace(self.state, terms=[*self.plan.kept(self.state.terms), gradient], posterior=known)
        self._record(state.global_step(state.responsibilities))
        try:
            # The guide settles on the start's clusters before they may move, or its first, wide draws scatter them.
            settled, turn = False, 0
            while self._has_sweeps_left() and not self.run.converged and not self.run.interrupted:
                state = self.state
                self._record(state.global_step(gradient.local_step(state, turn) if settled else state.responsibilities))
                if settled:
                    turn += 1
                    if not stepper.converged:
                        stepper.judge(self.state.bound, 4 * self.least_gain)  # smaller gains are lost in the noise
                settled = settled or self.state.bound - state.bound < 30 * self.least_gain
                self.run.converged = stepper.converged and turn >= gradient.turns
        except KeyboardInterrupt:
            self.run.interrupted = True
        self.state = replace(self.state, posterior=self.state.posterior | stepper.posterior())

    def restart(self) -> Restart:
        """What is kept."""
        last = joined(Restart.of(self.state, self.run), self.plan)
        if self.unmerged is None:
            return last
        # If merging more than halved the clusters, the finer ones were mostly noise, and would predict badly.
        shrinkage = math.prod(
            len(self.unmerged.occupied[axis]) / len(last.occupied[axis]) for axis in self.state.relation.owners
        )
        return replace(last, unmerged=self.unmerged) if 1 < shrinkage <= 2 ** len(self.state.relation.axes) else last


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
        posterior = {
            name: f.map(lambda value: value.to(torch.get_default_device())) for name, f in restart.posterior.items()
        }
        restarts.append(Restart(matched, posterior, restart.run))
    return restarts


class _Fitter:
    """The restarts of one program."""

    def __init__(self, model: BlockModel, seen: Observations, options: Options) -> None:
        self.model, self.options = model, options
        with isolated(0, options.device):
            program = Program(model.fresh(), seen.relation)  # with its priors on the device
            self.plan = Plan(program, seen, options)
            self.is_dense = dense.needs_dense_path(program)
            if seen.ranks.count > 1:
                require_shardable(self.plan, self.is_dense)
            self.earlier = [] if options.init is None else _earlier_restarts(options.init, program)

    def start(self, number: int) -> Restart:
        with isolated(self.options.seed_of(number), self.options.device):
            climb = _Climb(self.plan, self.options, self.earlier[number] if number < len(self.earlier) else None)
            try:
                climb.search()
            except KeyboardInterrupt:
                if self.plan.seen.ranks.count > 1:  # the ranks may have stopped at different exchanges
                    raise
                climb.run.interrupted = True
            if self.is_dense:
                return dense.fit_dense(self.plan.program, climb.state, self.options)
            if not self.plan.is_closed:
                climb.refine()
            return climb.restart()

    def raised(self, restart: Restart) -> "_Fitter | None":
        """A fitter with half as many clusters again on the axes that this restart filled, if memory allows."""
        relation, full = self.plan.program.relation, full_axes(restart)
        limits = {
            axis: r.shape[1] + (r.shape[1] + 1) // 2 * (axis in full) for axis, r in restart.responsibilities.items()
        }
        has_room = sweep_bytes(relation, tuple(limits[owner] for owner in relation.owners)) <= memory_limit()
        # The leading rank decides, since it alone has all the rows.
        limits = self.plan.seen.ranks.gathered(limits if full and has_room and not self.is_dense else {})[0]
        if not limits:
            return None
        model = self.model.fresh()
        model.max_clusters = limits
        return _Fitter(model, self.plan.seen, self.options)


def fit_blocks(model: BlockModel, relation: Relation, options: Options) -> BlockFit:
    """Fit any block model. The first start settles the truncation, if the model lets it be raised."""
    raises = getattr(model, "max_raises", 0)
    if raises and isinstance(options.init, BlockFit) and options.init.data.clusterings == relation.clusterings:
        earlier = options.init.restarts[0].responsibilities
        model.max_clusters, raises = (
            {axis: max(r.shape[1], model.truncation(relation, axis)) for axis, r in earlier.items()},
            0,
        )
    with isolated(0, options.device):
        fitter = _Fitter(model, Observations(relation), options)
    method = "map" if options.method == "map" else "vb" if fitter.plan.is_closed and not fitter.is_dense else "svi"
    if options.method == "vb" and method != "vb":
        warnings.warn("This program has no closed-form updates, so gradient SVI is used.", stacklevel=3)
    count = options.restarts or len(fitter.earlier) or model.default_restarts
    options.progress.stage(f"start 1 of {count}")
    restarts = [fitter.start(0)]
    try:
        for _ in range(raises):
            roomier = None if restarts[0].run.interrupted else fitter.raised(restarts[0])
            if roomier is None:
                break
            fitter, restarts = roomier, [roomier.start(0)]
        while len(restarts) < count and not restarts[-1].run.interrupted:
            options.progress.stage(f"start {len(restarts) + 1} of {count}")
            restarts.append(fitter.start(len(restarts)))
    except KeyboardInterrupt:
        if fitter.plan.seen.ranks.count > 1:
            raise
        restarts[-1].run.interrupted = True
    restarts.sort(key=lambda restart: -restart.bound)
    return BlockFit(fitter.model, relation, method, options.seed, restarts, fitter.is_dense)
