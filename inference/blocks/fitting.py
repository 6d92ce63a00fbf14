"""Fitting a block model: its plans, its restarts, and raising a truncation that is reached."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from cobayes.data import InputError, Relations
from cobayes.data.core.errors import listing, memory_limit
from cobayes.data.core.labels import locate
from cobayes.inference.blocks.plan import Plan
from cobayes.inference.blocks.program.probe import Probe
from cobayes.inference.blocks.program.program import Program, sweep_bytes
from cobayes.inference.blocks.restart import Restart
from cobayes.inference.blocks.sparse.observations import Observations
from cobayes.inference.blocks.stages.order import begin, finish, run_stages
from cobayes.inference.blocks.stages.start import Start
from cobayes.inference.core.diagnosis import adjusted_rand_index
from cobayes.inference.core.driver import Driver
from cobayes.models.core.isolation import current_device, isolated
from cobayes.models.core.tracing import require_fixed_supports
from cobayes.models.families.block_model import AtFirst, BlockModel
from cobayes.models.families.relating import parts_of, truncations

_MIDDLING = 2_000_000
"""Threads can share the operations on more cells than this."""
_TABLE_WORK = 2_000_000
"""A large table gets fewer starts by default, so that all have about so many cells; and one start is not run twice."""
_AGREEMENT = 0.98


class Fitter:
    """Fits any block model. The first start settles the truncation, and whether the closed forms can be trusted.

    Attributes
    ----------
    model : BlockModel
        With the truncation that was settled.
    plans : dict
        Each relation's.
    """

    def __init__(
        self, model: BlockModel, data: Relations, driver: Driver, init: Any = None, trusts: bool = True
    ) -> None:
        self.driver, self.data, self._init = driver, data, init
        self._raises = getattr(model, "max_raises", 0) if isinstance(model.max_clusters, AtFirst) else 0
        if data.unlike and sum(each.entries for each in data.values()) > _TABLE_WORK / 2:
            self._raises = 0
        if self._raises and init is not None:
            sizes = {axis: each.shape[1] for axis, each in init.restarts[0].responsibilities.items()}
            model.max_clusters = {axis: max(sizes[axis], size) for axis, size in truncations(model, data).items()}
            self._raises = 0
        with isolated(0, driver.options.device):
            self._seen = {name: Observations(relation, data.owners(name)) for name, relation in data.items()}
        self.model, self._trusts, self.plans = model, trusts, self._plans(model, trusts)

    def __reduce__(self) -> tuple[Any, ...]:
        """A new process makes the plans again."""
        return type(self), (self.model, self.data, self.driver, self._init, self._trusts)

    def _plans(self, model: BlockModel, trusts: bool) -> dict[str, Plan]:
        return {name: self._plan(own, name, trusts) for name, (own, _) in parts_of(model.fresh(), self.data).items()}

    def _plan(self, model: BlockModel, name: str, trusts: bool) -> Plan:
        relation, options, borrowed = self.data[name], self.driver.options, self.data.borrowed(name)
        with isolated(0, options.device):
            program = Program(model.fresh(), relation, borrowed)  # with its priors on the device
            require_fixed_supports(program.dense if program.is_dense else program.sample)
            if program.is_dense:
                options.refuse("batch_size", "A model with its own `model` scores every cell at each step")
            if program.is_dense and (relation.features or name):
                raise InputError(
                    "A model with its own `model` takes features, or several relations, only in your own SVI loop. "
                    "State the change in `sample_globals` or `cell`."
                )
            if borrowed:
                _require_lent_sites_unused(Program(model.fresh(), relation), program, name)
            return Plan(program, self._seen[name], options, lambda _: trusts)

    @property
    def by_gradient(self) -> bool:
        """Whether the starts take gradient steps."""
        return not all(plan.is_closed for plan in self.plans.values())

    def restarts(self) -> list[Restart]:
        """Best first."""
        default = self.model.default_restarts if self._init is None else len(self._init.restarts)
        if self.data.unlike and self._init is None:
            default = max(1, min(default, _TABLE_WORK // sum(each.entries for each in self.data.values())))
        return self.driver.restarts(
            self._start,
            default,
            lambda each: each.score,
            abreast=self._abreast(),
            settled=lambda: self.plans,
            agree=self._agree if self._init is None else None,
        )

    def _agree(self, restarts: Sequence[Restart]) -> bool:
        """Whether they put all but a label in a hundred with the same companions."""
        first, *others = restarts
        return all(
            adjusted_rand_index(first.assignments(axis), other.assignments(axis)) > _AGREEMENT
            for other in others
            for axis in first.responsibilities
        )

    def _abreast(self) -> int:
        """How many starts may run at once."""
        options, programs = self.driver.options, [plan.program for plan in self.plans.values()]
        cells = sum(each.entries + each.unknown.shape[1] for each in self.data.values())
        if cells > _MIDDLING or options.device != "cpu" or options.guide is not None or options.optim is not None:
            return 1
        needed = sum(sweep_bytes(each.relation, each.clusters) for each in programs)
        return 1 if programs[0].is_dense else max(1, int(memory_limit() / 4 / needed))

    def _run(self, plans: Mapping[str, Plan], number: int) -> tuple[Restart, Start]:
        with self.driver.isolated(number):
            start = run_stages(begin(self.data, plans, self.driver, self._earlier(number)))
            return finish(start, self._kept), start

    def _kept(self, start: Start, networks: dict[str, dict[str, Tensor]]) -> Restart:
        params = {name: plan.learned.values() | networks[name] for name, plan in start.plans.items()}
        return Restart.of(start.state, start.run, params)

    def _start(self, number: int) -> Restart:
        restart, start = self._run(self.plans, number)
        if number:
            return restart
        with self.driver.interruptible():
            for _ in range(self._raises):
                if self.driver.interrupted or not (limits := self._roomier(restart)):
                    break
                model = self.model.fresh()
                model.max_clusters = limits
                plans = self._plans(model, self._trusts)
                (restart, start), self.model, self.plans = self._run(plans, number), model, plans
        state = start.state
        if not all(plan.holds_at(state.parts[name], state.responsibilities) for name, plan in start.plans.items()):
            self._trusts, self.plans = False, self._plans(self.model, trusts=False)
            return self._run(self.plans, number)[0]
        return restart

    def _roomier(self, restart: Restart) -> dict[str, int]:
        """Half as many clusters again on the axes that a restart filled, if there are any and memory allows."""
        full, limits = restart.full(self.data), truncations(self.model, self.data)
        full = [axis for axis in full if restart.responsibilities[axis].shape[1] == limits[axis]]
        limits = {axis: size + (size + 1) // 2 if axis in full else size for axis, size in limits.items()}
        shapes = {name: tuple(limits[owner] for owner in self.data.owners(name)) for name in self.data}
        has_room = all(sweep_bytes(self.data[name], shape) <= memory_limit() for name, shape in shapes.items())
        return limits if full and has_room and not any(plan.program.is_dense for plan in self.plans.values()) else {}

    def _earlier(self, number: int) -> Restart | None:
        """An earlier fit's restart, with its responsibilities matched to this data by label."""
        if self._init is None or number >= len(self._init.restarts):
            return None
        restart, device, matched = self._init.restarts[number], current_device(), {}

        def places(axis: str) -> Tensor:
            return torch.as_tensor(locate(self._init._relations.labels[axis], self.data.labels[axis]), device="cpu")

        for clustering in self.data.clusterings:
            old = restart.responsibilities[clustering]
            name, axis = self.data.leaders[clustering]
            spare = self.plans[name].program.clusters[self.data[name].axes.index(axis)] - old.shape[1]
            if spare < 0:
                raise InputError(f"init has {old.shape[1]} clusters for {axis!r}; max_clusters must be at least that.")
            by_step = old.view(-1, len(self._init._relations.labels[clustering]), old.shape[1])
            rows = torch.cat([by_step, by_step.mean(1, keepdim=True)], 1)[:, places(clustering)]
            if clustering in self.data.moving:  # a new step starts as the one before it
                rows = rows[places(str(self.data[name].time)).cummax(0).values.clamp(0, len(rows) - 1)].flatten(0, 1)
            else:
                rows = rows.mean(0)
            matched[clustering] = torch.nn.functional.pad(rows, (0, spare)).to(device)
        return Restart(matched, restart.posterior.to(device), restart.run)


def _require_lent_sites_unused(alone: Program, borrowing: Program, name: str) -> None:
    """A relation that borrows a clustering does not fit that clustering's sites, so nothing else in it may use them."""
    probe, lent = Probe.scattered(alone), alone.sites.keys() - borrowing.sites.keys()
    for output in [*borrowing.outputs, *(("prior", site) for site in borrowing.sites)]:
        if used := probe.uses(output) & lent:
            raise InputError(
                f"The program of {name!r} uses {listing(sorted(used))} for more than its clusters' weights, and "
                "several relations share that site. Give the other use a site of its own."
            )
