"""Sparse matrices: starts from the Bethe Hessian, for groups that the search misses; and belief propagation."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from cobayes.inference.blocks.sparse.tall import column_sums, cross
from cobayes.inference.blocks.sparse.whole import Whole
from cobayes.inference.blocks.stages import moves, spectral
from cobayes.inference.blocks.stages.start import Start, searching
from cobayes.inference.blocks.state import State
from cobayes.inference.blocks.terms.base import Presence
from cobayes.inference.blocks.terms.propagation import Propagated

_DENSITY, _DEGREE = 0.05, 40
_MANY_LABELS, _FEW_ENTRIES = 5000, 20_000
_FURTHER_GROUPS, _FEW_GROUPS = 2, 6
_K_MEANS_TRIES = 5
_MOST_MESSAGES = 2.5e8
"""Numbers, which take a gigabyte."""
_CALM_SWEEPS, _MOST_SWEEPS = 2, 40


def begin_at_spectrum(start: Start) -> Start:
    """Among very many labels, merging a truncation's worth of clusters down to a few would take most of the time."""
    plan = start.plans.get("")
    if not plan or start.is_placed or plan.program.has_values or not _is_sparse(start, ""):
        return start
    if _labels(start, "") < _MANY_LABELS:
        return start
    most = min(plan.program.clusters)
    groups, directions = plan.seen.spectrum(most)
    if not 1 < groups < most / 2:
        return start
    points = {
        owner: normalize(torch.as_tensor(own).flatten(1).to(start.points[owner].dtype))
        for owner, own in zip(plan.seen.owners, directions, strict=True)
    }
    return replace(start.begun_at(_from_spectrum(start, "", groups), searching), points=points, is_placed=True)


def propagate_beliefs(start: Start) -> Start:
    """From the search's clusters, and from the spectrum's. The highest evidence wins."""
    names = [name for name in start.plans if _is_sparse(start, name)]
    if not names or start.driver.interrupted or not start.run.converged:
        return start
    best = start
    with start.driver.interruptible():
        best = _with_allowance(_propagated(start, names) or start, names)
        for name in names:
            for count in _counts_to_try(best, name):
                best = _better(best, _from_spectrum(best, name, count), names)
        for clustering in start.state.data.clusterings:
            while (merged := _merged(best.state, clustering)) and (other := _better(best, merged, names)) is not best:
                best = other
    return best


def _better(start: Start, proposed: dict[str, Tensor], names: list[str]) -> Start:
    """The start, or what some clusterings' other responsibilities lead to. A tie goes to the fewer clusters."""
    other = _propagated(start.begun_at({**start.state.responsibilities, **proposed}, searching), names)
    if other is None:
        return start
    other = _with_allowance(replace(other, unmerged=()), names)
    gain = other.state.bound + other.allowance - start.state.bound - start.allowance
    is_simpler = other.state.blocks_used < start.state.blocks_used
    return other if gain > (-start.least_gain if is_simpler else start.least_gain) else start


def _merged(state: State, clustering: str) -> dict[str, Tensor]:
    """With two of a few clusters joined, if they are far the most alike. Propagation can keep one group as two."""
    current = state.responsibilities[clustering]
    used = current.argmax(1).unique()
    if state.is_bound or not 2 < len(used) <= 2 * _FEW_GROUPS:
        return {}
    kept, merged = used[torch.triu_indices(len(used), len(used), 1)]
    gains = torch.stack([term.coarsening_gains(axis, kept, merged) for term, axis in state.terms_of(clustering)]).sum(0)
    if gains[pair := gains.argmax()] < gains.median() / 2:
        return {}
    joined = moves.joined(current, [(int(kept[pair]), int(merged[pair]))])
    return {clustering: joined[:, column_sums(joined).argsort(descending=True, stable=True)]}


def _labels(start: Start, name: str) -> int:
    relation = start.state.data[name]
    return sum(len(relation.labels[axis]) for axis in relation.clusterings)


def _fewest_clusters(start: Start, name: str) -> int:
    return min(map(start.state.clusters_used, start.state.data.owners(name)))


def _is_sparse(start: Start, name: str) -> bool:
    """Whether a matrix of one process has so few entries that mean field errs, or may have for finding nothing."""
    relation = start.state.data[name]
    if len(relation.axes) > 2 or not relation.absences or type(start.plans[name].seen.whole) is not Whole:
        return False
    if relation.entries >= _DENSITY * relation.known_cells:
        return False
    return 2 * relation.entries < _DEGREE * _labels(start, name) or _fewest_clusters(start, name) == 1


def _counts_to_try(start: Start, name: str) -> range:
    """As many groups as the spectrum shows, unless the search has found clearly more.

    Among few labels noise swallows the weaker groups' eigenvalues, so a few more are tried too.
    """
    plan, found = start.plans[name], _fewest_clusters(start, name)
    if found == (most := min(plan.program.clusters)):
        return range(0)
    groups, directions = plan.seen.spectrum(most)
    if groups < max(2, found - _FURTHER_GROUPS) or (start.is_placed and groups <= found):
        return range(0)
    further = _FURTHER_GROUPS if groups <= _FEW_GROUPS and plan.seen.relation.entries < _FEW_ENTRIES else 0
    return range(groups, 1 + min(groups + further, directions[0].shape[1]))


def _from_spectrum(start: Start, name: str, count: int) -> dict[str, Tensor]:
    """Hard responsibilities for a relation's clusterings, by the tightest of a few runs of k-means."""
    plan, found = start.plans[name], {}
    directions = plan.seen.spectrum(min(plan.program.clusters)).directions
    for owner, own in dict(zip(plan.seen.owners, directions, strict=True)).items():
        like = start.state.responsibilities[owner]
        points = normalize(torch.as_tensor(own[:, :count]).flatten(1).to(like.dtype))
        tries = (spectral.clustered(points, count, 0, Whole()) for _ in range(_K_MEANS_TRIES))
        best = max(tries, key=lambda each: float((cross(points, each).square() / column_sums(each)).nansum()))
        found[owner] = pad(best, (0, like.shape[1] - count))
    return found


def _propagated(start: Start, names: list[str]) -> Start | None:
    """None if there is nothing to propagate; or if the beliefs do not settle, for their evidence then means nothing."""
    state, gains = start.state, list[float]()
    used = {clustering: each.argmax(1).unique() for clustering, each in state.responsibilities.items()}
    terms = {name: list(part.terms) for name, part in state.parts.items()}
    for name in names:
        own = [used[owner] for owner in state.data.owners(name)]
        if min(map(len, own)) > 1 and state.data[name].entries * sum(map(len, own)) <= _MOST_MESSAGES:
            terms[name] = [Propagated(term, own) if isinstance(term, Presence) else term for term in terms[name]]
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
    """What the fractional Bayes factor of O'Hagan (1995) adds to the evidence.

    A vague prior charges each block for all the rates that it might have had, which on a few hundred labels hides
    groups that the spectrum shows. The first few entries pay that charge, and so are left out: the root of them all.
    """
    allowance = 0.0
    for term in (term for name in names for term in start.state.parts[name].terms):
        if isinstance(own := getattr(term, "inner", term), Presence):
            fraction = own.seen.relation.entries**-0.5
            allowance += fraction * own.evidence() - own.evidence(fraction)
    return replace(start, allowance=allowance)
