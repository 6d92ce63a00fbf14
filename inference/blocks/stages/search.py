"""The search for clusters: closed-form sweeps, with moves whenever they slow down."""

import math
from collections import Counter
from dataclasses import replace

from cobayes.inference.blocks.stages import spectral
from cobayes.inference.blocks.stages.moves import Mover
from cobayes.inference.blocks.stages.start import Start, searching
from cobayes.inference.blocks.state import State, normalise

_EARLY = 10.0
"""Moves are first tried at this multiple of the least gain, since sweeps take long to undo what one merge undoes."""
_FEW_LABELS = 10
_FEW_CLUSTERS = (3, 7, 15)
_TINY, _LOW_CEILING, _LED_SWEEPS = 3, 8, 10


def search(start: Start) -> Start:
    """Sweeps are expanded for a while once no move helps.

    Sooner, an expansion would set the clusters: a label can then leave its own only if its activity or offset changes
    at the same time.
    """
    mover, unmerged = Mover(start.points, start.least_gain), list[State]()
    patience, is_expanded = _EARLY, False

    def conclude(state: State, gain: float) -> State | None:
        nonlocal patience, is_expanded
        if gain > patience * start.least_gain:
            return state
        if is_expanded:  # expansions end near the optimum, not at it
            is_expanded = False
            return state
        if not unmerged:
            unmerged.append(state.with_terms({}))
        if (moved := mover.improve(state, gain)) is not state:
            return moved
        if patience == 1:
            return None
        patience, is_expanded = 1.0, start.expands
        return state

    found = start.swept(lambda state: state.sweep("expanded" if is_expanded else "full"), conclude)
    predicts_unmerged = next(iter(start.plans.values())).program.model.predicts_unmerged
    return replace(found, unmerged=(*start.unmerged, *unmerged) if predicts_unmerged else ())


def _truncations(state: State) -> dict[str, int]:
    """Of the clusterings that a further search might mend."""
    counts = {name: each.shape[1] for name, each in state.responsibilities.items() if name not in state.data.unlike}
    return {name: count for name, count in counts.items() if count > 1}


def search_from_few_clusters(start: Start) -> Start:
    """On short axes, the best of further searches from a few coarse clusters.

    A start with a handful of labels in each cluster is mostly noise, and can melt into one cluster. No split of one
    axis then gains, if the groups show only against those of another.
    """
    state = start.state
    counts = _truncations(state)
    labels = {name: round(float(state.sizes(name).sum())) for name in counts}
    labels = {name: size // next(iter(state.data.values())).steps for name, size in labels.items()}
    if start.is_placed or all(labels[name] >= _FEW_LABELS * count for name, count in counts.items()):
        return start
    for count in _FEW_CLUSTERS:
        found = min(map(start.state.clusters_used, counts))
        if not (found < count < max(counts.values()) and 3 * count <= max(labels.values())):
            continue
        if start.driver.interrupted or not start.run.converged:
            break
        with start.driver.interruptible():
            other = search(
                start.begun_at(spectral.k_means(start.plans, start.points, dict.fromkeys(counts, count)), searching)
            )
            gain = other.state.bound - start.state.bound
            is_better = other.run.converged and gain > start.least_gain
            start = other if is_better else replace(start, unmerged=other.unmerged)
            if found > 1 and abs(gain) < _EARLY * start.least_gain:  # two ways have led to one place
                break
    return start


def search_from_extremes(start: Start) -> Start:
    """Two starts for searches that have ended at an extreme.

    If clusters have hardly a few labels each, no one merge may gain where all together would. And if a low ceiling has
    left one cluster, the axes' starts may have joined different groups, so the others are fitted to the first's.
    """
    state = start.state
    counts = _truncations(state)
    found = {name: state.clusters_used(name) for name in counts}
    if start.is_placed or not counts or start.driver.interrupted or not start.run.converged:
        return start
    with start.driver.interruptible():
        if any(_TINY * count > float(state.sizes(name).sum()) for name, count in found.items()):
            other = search(
                start.begun_at(spectral.k_means(start.plans, start.points, dict.fromkeys(counts, 1)), searching)
            )
        elif len(counts) > 1 and min(found.values()) == 1 and min(counts.values()) <= _LOW_CEILING:
            other = search(_led_by(start, next(iter(counts))))
        else:
            return start
        return other if other.run.converged and other.state.bound > state.bound + start.least_gain else start
    return start


def _led_by(start: Start, leader: str) -> Start:
    start = start.begun_at(spectral.k_means(start.plans, start.points), searching)
    state, held = start.state, start.state.responsibilities[leader]
    for _ in range(_LED_SWEEPS):
        state = state.global_step(state.local_step(lambda name, scores: held if name == leader else normalise(scores)))
    return replace(start, state=state)


def finest_unmerged(start: Start) -> State | None:
    """The finest such state that is not mostly noise, as it would be if merging more than halved its clusters.

    A cluster costs its blocks in every relation that has it, so with more relations more are merged for that alone.
    """
    state, data = start.state, start.state.data
    if not start.unmerged or start.has_factors or not start.is_closed:
        return None
    uses, used = Counter(owner for name in data for owner in set(data.owners(name))), state.blocks_used
    owners = [owner for name in data for owner in data.owners(name) if state.responsibilities[owner].shape[1] > 1]
    most = used * math.prod(2 * uses[owner] for owner in owners)
    fitting = [each for each in start.unmerged if used < each.blocks_used <= most]
    return max(fitting, key=lambda each: each.blocks_used, default=None)
