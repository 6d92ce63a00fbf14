"""Merges under the program's own likelihood, where it has no closed form and the search had only a stand-in."""

from dataclasses import replace

import torch
from torch import Tensor

from cobayes.inference.blocks.plan import Plan
from cobayes.inference.blocks.stages import moves
from cobayes.inference.blocks.stages.gradient import take_gradient_steps
from cobayes.inference.blocks.stages.start import Start, searching
from cobayes.inference.blocks.state import Part, State
from cobayes.inference.core.posterior import FreeFactor
from cobayes.models.families.blocks import mirrored


def merge_before_map(start: Start) -> Start:
    """A point cannot say which clusters are alike, so those of a variational fit are taken."""
    if (
        start.driver.options.method != "map"
        or start.has_factors
        or not any(p.has_stand_in for p in start.plans.values())
    ):
        return start
    plans = {name: plan.by_method("svi") for name, plan in start.plans.items()}
    found = merge_by_gradient(take_gradient_steps(replace(start, plans=plans)))
    return start if found.state is start.state else start.begun_at(found.state.responsibilities, searching)


def merge_by_gradient(start: Start) -> Start:
    """The pairs whose blocks' posteriors overlap are merged at once, and more steps show whether the bound rises."""
    if start.is_closed or start.has_factors or any(plan.program.is_dense for plan in start.plans.values()):
        return start
    with start.driver.interruptible():
        while start.run.converged and (merged := _merged(start)) is not start.state:
            other = take_gradient_steps(replace(start, state=merged))
            if not other.run.converged or other.state.bound <= start.state.bound:
                break
            start = replace(other, run=replace(other.run, history=start.run.history + other.run.history))
    return start


def _merged(start: Start) -> State:
    state = start.state
    for clustering in state.data.clusterings:
        current = state.responsibilities[clustering]
        used = state.used(clustering)
        kept, merged = used[torch.triu_indices(len(used), len(used), 1)]
        if len(used) == 1 or (gains := _gains(start, clustering, kept, merged)) is None:
            continue
        if pairs := moves.disjoint(zip(gains.tolist(), kept.tolist(), merged.tolist(), strict=True)):
            state = state.regrouped(clustering, moves.joined(current, pairs))[0]
    return state


def _gains(start: Start, clustering: str, kept: Tensor, merged: Tensor) -> Tensor | None:
    """None unless the cells' sites that were fitted by gradient are all normal, and there are some."""
    state = start.state
    gains, has_own = [term.merge_gains(axis, kept, merged) for term, axis in state.terms_of(clustering)], False
    for name, part in state.parts.items():
        plan = start.plans[name]
        for site in set(plan.gradient_sites) & set(plan.program.block_sites) if part.axes_of(clustering) else ():
            factor, has_own = part.posterior[site], True
            if not isinstance(factor, FreeFactor) or factor.is_point:
                return None
            gains += [_reduction(plan, part, state, site, axis, kept, merged) for axis in part.axes_of(clustering)]
    return torch.stack(gains).sum(0) if has_own else None


def _reduction(plan: Plan, part: Part, state: State, site: str, axis: int, kept: Tensor, merged: Tensor) -> Tensor:
    """The Savage-Dickey ratio for two clusters' blocks being equal, but for a shift that the labels could take up."""
    factor, relation = part.posterior[site], part.seen.relation
    assert isinstance(factor, FreeFactor)

    def rows(table: Tensor) -> Tensor:
        """Shape (clusters, the other axes' occupied blocks, numbers)."""
        table = table.reshape(*plan.program.clusters, -1)
        table = mirrored(relation, table)
        for other, own in enumerate(part.memberships(state.responsibilities)):
            table = table if other == axis else table.index_select(other, own.argmax(1).unique())
        return table.movedim(axis, 0).flatten(1, -2)

    locs, variances, units = map(rows, (factor.loc, factor.scale.square(), plan.program.sites[site].unit))
    gaps, weights = locs[kept] - locs[merged], 1 / (variances[kept] + variances[merged])
    if plan.program.sites_of(relation.axes[axis]):
        gaps = gaps - (gaps * weights).sum(1, keepdim=True) / weights.sum(1, keepdim=True)
    saved = (2 * units[kept].square() * weights).log().clamp(min=0)
    return (saved - gaps.square() * weights).sum((1, 2)) / 2 / (1 if relation.directed else 2)
