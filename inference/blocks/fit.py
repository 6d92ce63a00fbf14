"""Fitting a block model: its plan, its restarts, and raising a truncation that is reached."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from cobayes.data import InputError, Relation
from cobayes.data.core.errors import memory_limit
from cobayes.data.core.labels import locate
from cobayes.inference.blocks.climb import Climb
from cobayes.inference.blocks.conjugate.terms import Observations
from cobayes.inference.blocks.gradient.dense import fit_dense
from cobayes.inference.blocks.plan import Plan
from cobayes.inference.blocks.program.program import Program, sweep_bytes
from cobayes.inference.blocks.restart import Restart
from cobayes.inference.blocks.results.checks import full_axes
from cobayes.inference.blocks.state import State
from cobayes.inference.core.driver import Driver, Run
from cobayes.inference.core.learned import Learned
from cobayes.models.core.isolation import isolated
from cobayes.models.core.tracing import require_fixed_supports
from cobayes.models.families.block_model import BlockModel


class Fitter:
    """Fits any block model. The first start settles the truncation, if the model lets it be raised.

    Attributes
    ----------
    model : BlockModel
        With the last truncation.
    by_gradient : bool
        Whether any start took gradient steps.
    """

    def __init__(self, model: BlockModel, relation: Relation, driver: Driver, earlier: Any = None) -> None:
        self.driver, self._raises, self._init = driver, getattr(model, "max_raises", 0), earlier
        if self._raises and earlier is not None:
            sizes = {axis: each.shape[1] for axis, each in earlier.restarts[0].responsibilities.items()}
            model.max_clusters = {axis: max(size, model.truncation(relation, axis)) for axis, size in sizes.items()}
            self._raises = 0
        with isolated(0, driver.options.device):
            self.model, self.plan = model, self._plan(model, Observations(relation))
        self.by_gradient = False

    def _plan(self, model: BlockModel, seen: Observations) -> Plan:
        with isolated(0, self.driver.options.device):
            program = Program(model.fresh(), seen.relation)  # with its priors on the device
            require_fixed_supports(program.dense if program.is_dense else program.story)
            if program.is_dense:
                self.driver.options.refuse("batch_size", "A model with its own `model` scores every cell at each step")
            if program.is_dense and seen.relation.features:
                raise InputError(
                    "A model with its own `model` takes features only in your own SVI loop, with from_guide. State "
                    "the change in `sample_globals` or `cell`."
                )
            return Plan(program, seen, self.driver.options)

    def _distrusted(self, plan: Plan) -> Plan:
        return Plan(plan.program, plan.seen, self.driver.options, trusted=lambda _: False)

    def restarts(self) -> list[Restart]:
        """Best first."""
        default = self.model.default_restarts if self._init is None else len(self._init.restarts)
        return self.driver.restarts(self._start_raising, default, lambda restart: restart.run.objective)

    def _start_raising(self, number: int) -> Restart:
        restart = self._start(self.plan, number)
        with self.driver.interruptible():
            for _ in range(0 if number else self._raises):
                if self.driver.interrupted or not (limits := self._roomier(restart)):
                    break
                model = self.model.fresh()
                model.max_clusters = limits
                plan = self._plan(model, self.plan.seen)
                with self.driver.isolated(number):
                    restart, self.model, self.plan = self._start(plan, number), model, plan
        return restart

    def _roomier(self, restart: Restart) -> dict[str, int]:
        """Half as many clusters again on the axes that a restart filled, if there are any and memory allows."""
        program, full = self.plan.program, full_axes(restart)
        sizes = {axis: each.shape[1] for axis, each in restart.responsibilities.items()}
        limits = {axis: size + (size + 1) // 2 * (axis in full) for axis, size in sizes.items()}
        needed = sweep_bytes(program.relation, tuple(limits[owner] for owner in program.relation.owners))
        return limits if full and needed <= memory_limit() and not program.is_dense else {}

    def _start(self, plan: Plan, number: int) -> Restart:
        program, earlier = plan.program, self._earlier(plan.program, number)
        learned = Learned(program.model, program.witness, earlier.posterior.params if earlier else {})
        with learned.active():
            climb = Climb(plan, self.driver, earlier)
            run = climb.search()
            if plan.has_factors:
                plan, run = climb.add_factors(plan)
            if not program.is_dense and not plan.holds_at(climb.state):
                plan = self._distrusted(plan)
            self.by_gradient |= not plan.is_closed
            if program.is_dense:
                return fit_dense(program, climb.state, climb.earlier, self.driver, learned)
            if not plan.is_closed:
                run = climb.refine(plan, learned)

            def finished(state: State) -> Restart:
                climb.state = state
                last, taught = climb.use_features(plan, learned, run)
                return self._kept(climb.state, last, learned.values() | taught)

            coarse, fine = climb.state, climb.unmerged
            # If merging more than halved the clusters, the finer ones were mostly noise, and would predict badly.
            if fine is None or not 1 < fine.blocks_used / coarse.blocks_used <= 2 ** len(program.clusters):
                return finished(coarse)
            return replace(finished(coarse), unmerged=finished(fine))

    def _kept(self, state: State, run: Run, params: dict[str, Tensor]) -> Restart:
        return Restart.of(state, run, params)

    def _earlier(self, program: Program, number: int) -> Restart | None:
        """An earlier fit's restart, with its responsibilities matched to this data by label."""
        if self._init is None or number >= len(self._init.restarts):
            return None
        relation, restart, device, matched = (
            program.relation,
            self._init.restarts[number],
            torch.get_default_device(),
            {},
        )
        for axis, old in restart.responsibilities.items():
            spare = program.clusters[relation.axes.index(axis)] - old.shape[1]
            if spare < 0:
                raise InputError(f"init has {old.shape[1]} clusters for {axis!r}; max_clusters must be at least that.")
            rows = torch.cat([old, old.mean(0, keepdim=True)])[
                locate(self._init.data.labels[axis], relation.labels[axis])
            ]
            matched[axis] = torch.nn.functional.pad(rows, (0, spare)).to(device)
        return Restart(matched, restart.posterior.to(device), restart.run)
