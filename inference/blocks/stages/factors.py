"""Bringing in the latent factors that the search left out: first those of presence, which inform the values'."""

import itertools
from collections.abc import Collection
from dataclasses import replace

from cobayes.inference.blocks.plan import Plan
from cobayes.inference.blocks.stages import spectral
from cobayes.inference.blocks.stages.annealing import anneal
from cobayes.inference.blocks.stages.evenness import with_evenness
from cobayes.inference.blocks.stages.moves import Mover
from cobayes.inference.blocks.stages.search import search
from cobayes.inference.blocks.stages.start import Start, searching
from cobayes.inference.blocks.state import State
from cobayes.inference.blocks.terms.base import Term
from cobayes.inference.blocks.terms.product import GammaProduct
from cobayes.inference.blocks.terms.propagation import Propagated
from cobayes.inference.core.posterior import DrawsFactor, FreeFactor

_LOOSER = 6
"""Latent factors creep up for hundreds of sweeps that hardly change a prediction, so they stop at this multiple."""
_GROWING_SWEEPS = 10
"""No clusters are merged before the factors have had so many."""


def add_factors(start: Start) -> Start:
    """Clusters that only stood in for the factors are then merged, unless beliefs are propagated.

    The search's state is left in ``unmerged``.
    """
    if not start.has_factors:
        return start
    searched, parts = start.state.with_terms({}), {}
    for name, part in start.state.parts.items():
        plan = start.plans[name]
        known = {
            site: factor
            for site, factor in (start.earlier or {}).get(name, {}).items()
            if site in plan.program.sites
            and factor.mean.shape == plan.program.sites[site].typical.shape
            and not isinstance(factor, FreeFactor | DrawsFactor)
        }
        posterior = known | part.posterior
        for term in _with_affinities(plan):
            posterior = with_evenness(term, part.memberships(start.state.responsibilities), posterior, start.driver)
        terms: list[Term] = list(_with_affinities(plan))
        for propagated in (each for each in part.terms if isinstance(each, Propagated)):
            terms = [propagated.around(each) for each in _with_affinities(plan)] or [propagated]
        parts[name] = plan.part(terms, posterior)
    start = replace(start, state=replace(searched, parts=parts))
    if any(part.terms for part in parts.values()):
        enough = 2 * _LOOSER * start.least_gain
        start = start.swept(State.global_step, lambda state, gain: state if gain > enough else None)
    return replace(settle(_at_its_feedback(start), merges=True), unmerged=(searched,))


def _with_affinities(plan: Plan) -> list[GammaProduct]:
    return [term for term in plan.terms.values() if isinstance(term, GammaProduct) and term.factors]


def _at_its_feedback(start: Start) -> Start:
    parts = start.state.parts
    plans = {
        name: plan.at(parts[name].posterior) if plan.program.feedback else plan for name, plan in start.plans.items()
    }
    return replace(start, plans=plans)


def settle(start: Start, merges: bool = False) -> Start:
    """Closed-form sweeps of all the terms, from where the last ones ended."""
    least_gain, turns = start.least_gain * (_LOOSER if start.has_factors else 1), itertools.count()
    mover = Mover(start.points, least_gain)

    def conclude(state: State, gain: float) -> State | None:
        if (next(turns) < _GROWING_SWEEPS and merges) or gain > least_gain:
            return state
        return merged if merges and state.is_bound and (merged := mover.merge(state, gain, 2)) is not state else None

    terms = start.terms(lambda plan: [*plan.terms.values(), *plan.prior_logits])
    return replace(start, state=start.state.with_terms(terms).global_step()).swept(State.sweep, conclude)


def search_by_presence(start: Start) -> Start:
    """If most clusters merged, they only stood in for the values' factors, and may have hidden those of presence."""
    has_both = any({"present", "value"} <= plan.terms.keys() for plan in start.plans.values())
    if not (start.has_factors and has_both and start.earlier is None) or start.driver.interrupted:
        return start
    if start.unmerged[0].blocks_used <= 4 * start.state.blocks_used:
        return start

    def of_presence(plan: Plan) -> Collection[Term]:
        return [term for output, term in plan.search.items() if output != "value" or "present" not in plan.search]

    with start.driver.interruptible():
        data = start.state.data
        points = spectral.embed(data, start.plans, with_values=False)
        other = replace(start, points=points).begun_at(spectral.k_means(start.plans, points), of_presence)
        other = search(anneal(other))
        other = add_factors(replace(other, state=other.state.with_terms(other.terms(searching)).global_step()))
        if other.run.converged and other.state.bound > start.state.bound:
            return other
    return start


def refresh_feedback(start: Start) -> Start:
    """The implicit feedback has moved with the clusters."""
    if not (start.has_factors and start.run.converged and any(plan.program.feedback for plan in start.plans.values())):
        return start
    later = settle(_at_its_feedback(start))
    return replace(later, run=replace(later.run, history=start.run.history + later.run.history))
