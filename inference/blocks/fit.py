"""Fitting a block model: its plan, its restarts, and raising a truncation that is reached."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from cobayes.data import InputError
from cobayes.data.core.errors import listing, memory_limit
from cobayes.data.core.labels import locate
from cobayes.inference.blocks.climb import Climb
from cobayes.inference.blocks.conjugate.terms import Observations
from cobayes.inference.blocks.gradient.dense import fit_dense
from cobayes.inference.blocks.loosening import implied_weights, loosen
from cobayes.inference.blocks.places import Place, places_of
from cobayes.inference.blocks.plan import Plan
from cobayes.inference.blocks.plans import Plans
from cobayes.inference.blocks.program.probe import Probe
from cobayes.inference.blocks.program.program import Program, sweep_bytes
from cobayes.inference.blocks.restart import Restart
from cobayes.inference.blocks.results.checks import full_axes
from cobayes.inference.blocks.state import State
from cobayes.inference.core.driver import Driver, Run
from cobayes.inference.core.posterior import Posterior
from cobayes.models.core.isolation import current_device, isolated
from cobayes.models.core.tracing import require_fixed_supports
from cobayes.models.families.block_model import BlockModel, has_own_program, parts_of, truncations
from cobayes.models.families.linking import Data, moving_clusterings

_MIDDLING = 2_000_000


class Fitter:
    """Fits any block model. The first start settles the truncation and the means' prior, if the model lets it.

    Attributes
    ----------
    model : BlockModel
        With what was settled.
    by_gradient : bool
        Whether any start took gradient steps.
    """

    def __init__(self, model: BlockModel, data: Data, driver: Driver, earlier: Any = None) -> None:
        self.driver, self.data, self._raises, self._init = driver, data, getattr(model, "max_raises", 0), earlier
        if self._raises and earlier is not None:
            sizes = {axis: each.shape[1] for axis, each in earlier.restarts[0].responsibilities.items()}
            model.max_clusters = {axis: max(sizes[axis], size) for axis, size in truncations(model, data).items()}
            self._raises = 0
        self._places, self._is_first, self._is_doubted = places_of(data), True, False
        with isolated(0, driver.options.device):
            self._seen = [Observations(place.relation) for place in self._places]
        self.model, self.plans, self.by_gradient = model, self._plans(model), False

    def _plans(self, model: BlockModel) -> Plans:
        parts = zip(parts_of(model.fresh(), self.data).values(), self._places, self._seen, strict=True)
        return Plans(self.data, self._places, [self._plan(own, place, seen) for (own, _), place, seen in parts])

    def _plan(self, model: BlockModel, place: Place, seen: Observations) -> Plan:
        with isolated(0, self.driver.options.device):
            program = Program(model.fresh(), seen.relation, place.borrowed)  # with its priors on the device
            require_fixed_supports(program.dense if program.is_dense else program.story)
            if program.is_dense:
                self.driver.options.refuse("batch_size", "A model with its own `model` scores every cell at each step")
            if program.is_dense and (seen.relation.features or place.name):
                raise InputError(
                    "A model with its own `model` takes features, or several relations, only in your own SVI loop. "
                    "State the change in `sample_globals` or `cell`."
                )
            if place.borrowed:
                _require_lent_sites_unused(Program(model.fresh(), seen.relation), program, place.name)
            return Plan(program, seen, self.driver.options)

    def _distrusted(self, plan: Plan) -> Plan:
        return plan.distrusted()

    def restarts(self) -> list[Restart]:
        """Best first."""
        default = self.model.default_restarts if self._init is None else len(self._init.restarts)
        found = self.driver.restarts(
            lambda number: (self._start_raising(number), self.by_gradient),
            default,
            lambda each: each[0].run.objective,
            self._abreast(),
            lambda: self.plans,
        )
        self.by_gradient = any(by_gradient for _, by_gradient in found)
        return [restart for restart, _ in found]

    def _abreast(self) -> int:
        """How many starts may run at once: none beside another on large data, whose operations threads can share."""
        options, relations = self.driver.options, [place.relation for place in self._places]
        cells = sum(each.entries + each.unknown.shape[1] for each in relations)
        if cells > _MIDDLING or options.device != "cpu" or options.guide is not None or options.optim is not None:
            return 1
        needed = sum(sweep_bytes(plan.program.relation, plan.program.clusters) for plan in self.plans.plans)
        return 1 if self.plans.plans[0].program.is_dense else max(1, int(memory_limit() / 4 / needed))

    def _start_raising(self, number: int) -> Restart:
        restart = self._start(self.plans, number)
        with self.driver.interruptible():
            for _ in range(0 if number else self._raises):
                if self.driver.interrupted or not (limits := self._roomier(restart)):
                    break
                model = self.model.fresh()
                model.max_clusters = limits
                plans = self._plans(model)
                with self.driver.isolated(number):
                    restart, self.model, self.plans = self._start(plans, number), model, plans
        return restart

    def _roomier(self, restart: Restart) -> dict[str, int]:
        """Half as many clusters again on the axes that a restart filled, if there are any and memory allows."""
        full, owners = full_axes(self.data, restart), self.data.owners
        limits = {axis: size + (size + 1) // 2 * (axis in full) for axis, size in self.plans.clusters.items()}
        needed = max(sweep_bytes(each.relation, tuple(limits[owners[at]] for at in each.axes)) for each in self._places)
        return limits if full and needed <= memory_limit() and not has_own_program(self.model) else {}

    def _start(self, plans: Plans, number: int, earlier: Restart | None = None) -> Restart:
        earlier = earlier or self._earlier(plans, number)
        plans = plans.started(earlier.posterior.params if earlier else {})
        with plans.active():
            climb = Climb(plans, self.driver, earlier)
            run, is_first, self._is_first = climb.search(), self._is_first, False
            if (
                is_first
                and not number
                and not self.driver.interrupted
                and (weights := implied_weights(plans, climb.state))
            ):
                loosen(self.model, self.data, weights)
                self.plans, carried = self._plans(self.model), earlier.posterior if earlier else Posterior({})
                return self._start(self.plans, number, Restart(dict(climb.state.responsibilities), carried, run))
            if plans.has_factors:
                plans, run = climb.add_factors(plans)
            if (program := plans.plans[0].program).is_dense:
                self.by_gradient = True
                return fit_dense(program, climb.state, climb.earlier, self.driver, plans.places[0].learned)
            if self._is_doubted or not number:
                plans = self._checked(plans, climb.state)
            if not plans.is_closed:
                self.by_gradient, run = True, climb.refine(plans)

            def finished(state: State) -> Restart:
                climb.state = state
                last, taught = climb.use_features(plans, run)
                return self._kept(climb.state, last, plans.params() | taught)

            coarse, fine = climb.state, climb.finer()
            return replace(finished(coarse), unmerged=finished(fine) if fine else None)

    def _checked(self, plans: Plans, state: State) -> Plans:
        """Without the closed forms that fail at the fitted values. If the first start's all hold, they are trusted."""
        checked = plans.changed(lambda at, plan: plan if plan.holds_at(at.state(state)) else self._distrusted(plan))
        if checked.plans != plans.plans and not self._is_doubted:
            self._is_doubted, self.plans = True, replace(self.plans)  # which any starts beside this one must learn
        return checked

    def _kept(self, state: State, run: Run, params: dict[str, Tensor]) -> Restart:
        return Restart.of(state, run, params)

    def _earlier(self, plans: Plans, number: int) -> Restart | None:
        """An earlier fit's restart, with its responsibilities matched to this data by label."""
        if self._init is None or number >= len(self._init.restarts):
            return None
        restart, device, matched = self._init.restarts[number], current_device(), {}
        time = self._places[0].relation.time

        def places(axis: str) -> Tensor:
            return torch.as_tensor(locate(self._init.data.labels[axis], self.data.labels[axis]), device="cpu")

        for axis, old in restart.responsibilities.items():
            spare = plans.clusters[axis] - old.shape[1]
            if spare < 0:
                raise InputError(f"init has {old.shape[1]} clusters for {axis!r}; max_clusters must be at least that.")
            by_step = old.view(-1, len(self._init.data.labels[axis]), old.shape[1])
            rows = torch.cat([by_step, by_step.mean(1, keepdim=True)], 1)[:, places(axis)]
            if time and axis in moving_clusterings(self.data):  # a new step starts as the one before it
                rows = rows[places(time).cummax(0).values.clamp(0, len(rows) - 1)]
            rows = rows.flatten(0, 1) if axis in moving_clusterings(self.data) else rows.mean(0)
            matched[axis] = torch.nn.functional.pad(rows, (0, spare)).to(device)
        return Restart(matched, restart.posterior.to(device), restart.run)


def _require_lent_sites_unused(alone: Program, borrowing: Program, name: str) -> None:
    """A story that borrows a clustering does not fit that clustering's sites, so nothing else in it may use them."""
    probe, lent = Probe.scattered(alone), alone.sites.keys() - borrowing.sites.keys()
    for output in [*borrowing.outputs, *(("prior", site) for site in borrowing.sites)]:
        if used := probe.uses(output) & lent:
            raise InputError(
                f"The story of {name!r} uses {listing(sorted(used))} for more than its clusters' shares, and several "
                "relations share that site. Give the other use a site of its own."
            )
