"""What passes from stage to stage."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace

from torch import Tensor

from cobayes.inference.blocks.plan import Plan
from cobayes.inference.blocks.state import Responsibilities, State
from cobayes.inference.blocks.terms.base import Term
from cobayes.inference.core.driver import Driver, Run
from cobayes.inference.core.posterior import Factor

_MAX_SWEEPS = 1000


@dataclass(frozen=True, eq=False)
class Start:
    """One start of a fit, as far as it has come.

    Attributes
    ----------
    plans : dict
        Each relation's.
    least_gain : float
        A sweep or a move that raises the bound by less counts as none.
    points : dict
        For each clustering, its labels' spectral embedding.
    earlier : dict or None
        Each relation's posterior in the fit that this one continues.
    unmerged : tuple of State
        Each search's state before its first move.
    run : Run
        How the last sweeps went.
    allowance : float
        What is added to its bound when it is compared with another start.
    is_placed : bool
        Whether it began at clusters that are about right, as an earlier fit's are.
    """

    driver: Driver
    plans: Mapping[str, Plan]
    least_gain: float
    points: Mapping[str, Tensor]
    state: State
    earlier: Mapping[str, Mapping[str, Factor]] | None = None
    unmerged: tuple[State, ...] = ()
    run: Run = field(default_factory=Run)
    allowance: float = 0.0
    is_placed: bool = False

    @property
    def is_closed(self) -> bool:
        """Whether no gradient step is needed."""
        return all(plan.is_closed for plan in self.plans.values())

    @property
    def has_factors(self) -> bool:
        """Whether the search leaves a part of some term out."""
        return any(plan.has_factors for plan in self.plans.values())

    @property
    def expands(self) -> bool:
        """Whether the search ends with expanded sweeps, which is worth it only if no other terms follow."""
        return self.is_closed and not self.has_factors and self.state.can_hold

    def terms(self, chosen: Callable[[Plan], Collection[Term]]) -> dict[str, list[Term]]:
        """Some terms of each plan."""
        return {name: list(chosen(plan)) for name, plan in self.plans.items()}

    def begun_at(self, responsibilities: Responsibilities, chosen: Callable[[Plan], Collection[Term]]) -> "Start":
        """With nothing fitted yet but one global step of these terms."""
        parts = {name: plan.part(chosen(plan), {}) for name, plan in self.plans.items()}
        return replace(self, state=State(self.state.data, responsibilities, parts).global_step())

    def swept(self, sweep: Callable[[State], State], conclude: Callable[[State, float], State | None]) -> "Start":
        """After each sweep, ``conclude`` gets the state and its gain. It gives the state to go on from, or None."""
        state, gain = self.state, 0.0

        def step() -> float:
            nonlocal state, gain
            before, state = state.bound, sweep(state)
            gain = state.bound - before
            return state.bound

        def has_converged(_: Run) -> bool:
            nonlocal state
            later = conclude(state, gain)
            state = later or state
            return later is None

        run = self.driver.ascend(step, has_converged, _MAX_SWEEPS)
        run.history = run.history or [state.bound]  # Ctrl-C came before the first sweep
        return replace(self, state=state, run=run)


def searching(plan: Plan) -> Collection[Term]:
    """The terms with which clusters are searched for."""
    return plan.search.values()
