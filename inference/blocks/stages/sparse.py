"""Sparse relations: starts from the Bethe Hessian, for groups that the search misses; and belief propagation."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from cobayes.inference.blocks.plan import Plan
from cobayes.inference.blocks.sparse.bethe_hessian import Spectrum
from cobayes.inference.blocks.sparse.tall import column_sums, cross
from cobayes.inference.blocks.sparse.whole import Whole
from cobayes.inference.blocks.stages import moves, spectral
from cobayes.inference.blocks.stages.start import Start, searching
from cobayes.inference.blocks.state import State
from cobayes.inference.blocks.terms.base import Presence
from cobayes.inference.blocks.terms.propagation import Propagated

_DENSITY, _DEGREE = 0.05, 40
"""Below this share of its cells, and with fewer entries than this for each label, a relation is sparse."""
_MANY_LABELS = 5000
_FURTHER_GROUPS, _FEW_GROUPS, _FEW_ENTRIES = 2, 6, 20_000
"""Among few entries noise swallows the weaker groups' eigenvalues, so a few more groups are tried than are shown."""
_SURE_GROUPS, _WORTH = 3, 20.0
"""Noise shows two groups one time in ten, and three hardly ever. From there on, each is worth so many nats."""
_K_MEANS_TRIES = 5
_MOST_MESSAGES = 2.5e8
"""Numbers, which take a gigabyte."""
_CALM_SWEEPS, _MOST_SWEEPS = 2, 40


def begin_at_spectrum(start: Start) -> Start:
    """Among very many labels, merging a truncation's worth of clusters down to a few would take most of the time."""
    plan = start.plans.get("")
    if not plan or start.is_placed or plan.program.has_values or len(plan.seen.shape) > 2 or not _sparse(start):
        return start
    if _labels(plan) < _MANY_LABELS or not 1 < (spectrum := _spectrum(plan)).groups < _room(plan) / 2:
        return start
    points = {
        owner: plan.seen.whole.own(axis, _points(start, owner, own))
        for (owner, axis), own in zip(_ends(plan).items(), spectrum.directions, strict=False)
    }
    return replace(
        start.begun_at(_from_spectrum(start, plan, spectrum.groups), searching), points=points, is_placed=True
    )


def propagate_beliefs(start: Start) -> Start:
    """From the search's clusters, and from the spectrum's. The highest evidence wins."""
    if not (names := _sparse(start)) or start.driver.interrupted or not start.run.converged:
        return start
    best = start
    with start.driver.interruptible():
        best = _with_allowance(_propagated(start, names) or start, names)
        for plan in (start.plans[name] for name in names):
            for count in _counts_to_try(best, plan):
                best = _better(best, _from_spectrum(best, plan, count), names)
        for clustering in start.state.data.clusterings:
            while (merged := _merged(best.state, clustering)) and (other := _better(best, merged, names)) is not best:
                best = other
    return best


def _better(start: Start, proposed: Mapping[str, Tensor], names: list[str]) -> Start:
    """The start, or what some clusterings' other responsibilities lead to. A tie goes to the fewer clusters."""
    other = _propagated(start.begun_at({**start.state.responsibilities, **proposed}, searching), names)
    if other is None:
        return start
    other = _with_allowance(replace(other, unmerged=()), names)
    gain = other.state.bound + other.allowance - start.state.bound - start.allowance
    is_simpler = other.state.blocks_used < start.state.blocks_used
    return other if gain > (-start.least_gain if is_simpler else start.least_gain) else start


def _merged(state: State, clustering: str) -> Mapping[str, Tensor]:
    """With two of a few clusters joined, if they are far the most alike. Propagation can keep one group as two."""
    used = state.used(clustering)
    if state.is_bound or not 2 < len(used) <= 2 * _FEW_GROUPS:
        return {}
    kept, merged = used[torch.triu_indices(len(used), len(used), 1)]
    gains = torch.stack([term.coarsening_gains(axis, kept, merged) for term, axis in state.terms_of(clustering)]).sum(0)
    gains = state.agreed(gains)
    if gains[pair := gains.argmax()] < gains.median() / 2:
        return {}
    joined = moves.joined(state.responsibilities[clustering], [(int(kept[pair]), int(merged[pair]))])
    return state.regrouped(clustering, joined)[0].responsibilities


def _ends(plan: Plan) -> dict[str, int]:
    """The clusterings between which its ties run, each with an axis."""
    return {plan.seen.owners[axis]: axis for axis in plan.seen.plane}


def _labels(plan: Plan) -> int:
    return sum(plan.seen.shape[axis] for axis in _ends(plan).values())


def _entries(plan: Plan) -> int:
    return plan.seen.whole.cells(plan.seen.relation)[0]


def _room(plan: Plan) -> int:
    return min(plan.program.clusters[axis] for axis in plan.seen.plane)


def _found(start: Start, plan: Plan) -> int:
    return min(map(start.state.clusters_used, _ends(plan)))


def _spectrum(plan: Plan) -> Spectrum:
    return plan.seen.spectrum(_room(plan))


def _sparse(start: Start) -> list[str]:
    """The relations with so few entries that mean field errs, or may have for finding nothing."""
    names = []
    for name, plan in start.plans.items():
        relation, entries = plan.seen.relation, _entries(plan)
        cells = sum(plan.seen.whole.gathered(relation.known_cells))
        is_thin = 2 * entries < _DEGREE * _labels(plan) or (_found(start, plan) == 1 and 4 * entries < _MOST_MESSAGES)
        names += [name] if relation.absences and entries < _DENSITY * cells and is_thin and _room(plan) > 1 else []
    return names


def _counts_to_try(start: Start, plan: Plan) -> range:
    """As many groups as the spectrum shows, unless the search has found clearly more."""
    if (found := _found(start, plan)) == _room(plan):
        return range(0)
    groups, directions = _spectrum(plan)
    if groups < max(2, found - _FURTHER_GROUPS) or (start.is_placed and groups <= found):
        return range(0)
    further = _FURTHER_GROUPS if groups <= _FEW_GROUPS and _entries(plan) < _FEW_ENTRIES else 0
    return range(groups, 1 + min(groups + further, directions[0].shape[1]))


def _points(start: Start, clustering: str, directions: np.ndarray) -> Tensor:
    return normalize(torch.as_tensor(directions).flatten(1).to(start.state.responsibilities[clustering].dtype))


def _from_spectrum(start: Start, plan: Plan, count: int) -> dict[str, Tensor]:
    """Hard responsibilities, the same at any step, by the tightest of a few runs of k-means."""
    found, whole = {}, plan.seen.whole
    for (owner, axis), own in zip(_ends(plan).items(), _spectrum(plan).directions, strict=False):
        like, points = start.state.responsibilities[owner], _points(start, owner, own[:, :count])
        tries = (spectral.clustered(points, count, 0, Whole()) for _ in range(_K_MEANS_TRIES))
        best = max(tries, key=lambda each: float((cross(points, each).square() / column_sums(each)).nansum()))
        best = whole.own(axis, whole.agreed(best))
        found[owner] = pad(best, (0, like.shape[1] - count)).repeat(len(like) // len(best), 1)
    return found


def _propagated(start: Start, names: list[str]) -> Start | None:
    """None if there is nothing to propagate; or if the beliefs do not settle, for their evidence then means nothing."""
    state, gains = start.state, list[float]()
    terms = {name: list(part.terms) for name, part in state.parts.items()}
    for name in names:
        plan = start.plans[name]
        used = [state.used(plan.seen.owners[axis]) for axis in plan.seen.plane]
        if min(map(len, used)) > 1 and _entries(plan) * sum(map(len, used)) <= _MOST_MESSAGES:
            terms[name] = [Propagated(term, used) if isinstance(term, Presence) else term for term in terms[name]]
    if (state := state.with_terms(terms)).is_bound:
        return None

    def conclude(state: State, gain: float) -> State | None:
        gains.append(abs(gain))
        return None if is_calm() or len(gains) == _MOST_SWEEPS else state

    def is_calm() -> bool:
        return len(gains) > _CALM_SWEEPS and max(gains[-_CALM_SWEEPS:]) < start.least_gain

    found = replace(start, state=state.global_step()).swept(State.sweep, conclude)
    return found if is_calm() else None


def _with_allowance(start: Start, names: list[str]) -> Start:
    """A vague prior charges each block for all the rates that it might have had, which among few labels hides groups.

    In the fractional Bayes factor of O'Hagan (1995) the first few entries pay that charge: the root of them all. And
    the spectrum's count is a test of its own, which rests on no prior.
    """
    allowance = 0.0
    for name in names:
        plan, fraction = start.plans[name], _entries(start.plans[name]) ** -0.5
        for term in start.state.parts[name].terms:
            if isinstance(own := getattr(term, "inner", term), Presence):
                allowance += fraction * own.evidence() - own.evidence(fraction)
        if _entries(plan) < _FEW_ENTRIES and _SURE_GROUPS <= (shown := _spectrum(plan).groups) < _room(plan) / 2:
            allowance += _WORTH * min(_found(start, plan), shown)
    return replace(start, allowance=float(start.state.agreed(torch.tensor(allowance))))
