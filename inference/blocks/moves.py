"""Moves that coordinate ascent cannot make: reorder, merge, delete and split. Each is kept only if the bound rises."""

from collections.abc import Collection, Mapping

import torch
from torch import Tensor

from cobayes.inference.blocks.sweep import State, entropy, normalise

_OCCUPIED = 0.3
"""A cluster with a smaller expected size is empty."""


class Mover:
    """Tries moves on a closed-form state. ``points`` is the start's embedding, along which clusters are split."""

    def __init__(self, block_sites: Collection[str], points: Mapping[str, Tensor], least_gain: float) -> None:
        self.block_sites, self.points, self.least_gain = block_sites, points, least_gain
        self._given_up: set[tuple[str, str]] = set()

    def improve(self, state: State, pace: float) -> State:
        """A better state, or the same one if no move gains more than sweeps would, at ``pace`` each."""
        start, self._pace = state, pace
        for clustering in state.relation.clusterings:
            while (merged := self._merge(state, clustering)) is not state:
                state = merged
        if state is not start:
            return state
        # These cost several sweeps a try, so each is tried until it first fails.
        for move in (self._delete, self._split):
            for clustering in state.relation.clusterings:
                if (move.__name__, clustering) not in self._given_up:
                    moved = move(state, clustering)
                    if moved is state:
                        self._given_up.add((move.__name__, clustering))
                    state = moved
            if state is not start:
                return state
        for clustering in state.relation.clusterings:
            if float(state.responsibilities[clustering].sum(0).diff().clamp(min=0).sum()) > 1:
                state = self._attempt(state, clustering, state.responsibilities[clustering], 0, self.least_gain)
        return state

    def _attempt(self, state: State, clustering: str, proposed: Tensor, sweeps: int, margin: float = 1e-6) -> State:
        """Put the proposed clusters in order of size, as stick-breaking favours, and give them some sweeps to win."""
        order = proposed.sum(0).argsort(descending=True, stable=True)
        posterior = dict(state.posterior)
        for axis, owner in enumerate(state.relation.owners):
            for name in set(self.block_sites) & set(posterior) if owner == clustering else ():
                posterior[name] = posterior[name].map(lambda value: value.index_select(axis, order))
        trial = state.global_step({**state.responsibilities, clustering: proposed[:, order]}, posterior)
        goal = state.bound + self._pace + margin
        for left in range(sweeps, 0, -1):
            if trial.bound > goal:
                break
            before, trial, goal = trial.bound, trial.sweep(), goal + self._pace
            if trial.bound + (left - 1) * (trial.bound - before) < goal:
                break
        return trial if trial.bound > goal else state

    def _merge(self, state: State, clustering: str) -> State:
        current = state.responsibilities[clustering]
        occupied = (current.sum(0) > _OCCUPIED).nonzero()[:, 0]
        if len(occupied) < 2:
            return state
        kept, merged = occupied[torch.triu_indices(len(occupied), len(occupied), 1)]
        axes = [axis for axis, owner in enumerate(state.relation.owners) if owner == clustering]
        gains = torch.stack([term.merge_gains(axis, kept, merged) for term in state.terms for axis in axes]).sum(0)
        best = gains.argsort(descending=True)[: 2 * len(occupied)].tolist()
        pairs = [(float(gains[at]), int(kept[at]), int(merged[at])) for at in best]
        # Merging also loses entropy, which is dearer to work out, and so only is for the pairs that might gain.
        pairs = [(gain - _entropy_lost(current, a, b), a, b) if gain > 0 else (gain, a, b) for gain, a, b in pairs]
        pairs.sort(reverse=True)
        chosen: list[tuple[int, int]] = []
        for gain, a, b in pairs:
            if gain > 0 and not any(a in pair or b in pair for pair in chosen):
                chosen.append((a, b))
        if len(chosen) > 1 and (trial := self._attempt(state, clustering, _joined(current, chosen), 0)) is not state:
            return trial
        # The likeliest pair gets sweeps even if it loses at first: the other terms may yet adapt to it.
        if pairs[0][0] <= 0 and ("merge", clustering) in self._given_up:
            return state
        trial = self._attempt(state, clustering, _joined(current, [pairs[0][1:]]), 4)
        if trial is state:
            self._given_up.add(("merge", clustering))
        return trial

    def _delete(self, state: State, clustering: str) -> State:
        """Send the members of the cluster that is least missed to their next best."""
        current = state.responsibilities[clustering]
        occupied = current.sum(0) > _OCCUPIED
        if int(occupied.sum()) < 2:
            return state
        scores = state.scores(clustering).masked_fill(~occupied, -torch.inf)
        best, second = scores.topk(2, dim=1).values.T
        missed = torch.zeros_like(current[0]).index_add_(0, scores.argmax(1), best - second)
        scores[:, missed.masked_fill(~occupied, torch.inf).argmin()] = -torch.inf
        return self._attempt(state, clustering, normalise(scores), 4)

    def _split(self, state: State, clustering: str) -> State:
        """Cut the cluster that is most drawn out in the embedding, if there is an empty one to take a half."""
        current = state.responsibilities[clustering]
        sizes, assigned = current.sum(0), current.argmax(1)
        if clustering not in self.points or float(sizes.min()) > _OCCUPIED:
            return state
        best: tuple[float, int, Tensor] | None = None
        for cluster in (torch.bincount(assigned) > 1).nonzero()[:, 0].tolist():
            members = (assigned == cluster).nonzero()[:, 0]
            points = self.points[clustering][members]
            points = points - points.mean(0)
            scatter, directions = torch.linalg.eigh(points.T @ points)
            # Noise stretches a large cluster too, but in all directions alike.
            stretch = float(scatter[-1] - scatter[-2:][0] * (len(scatter) > 1))
            if best is None or stretch > best[0]:
                best = (stretch, cluster, members[points @ directions[:, -1] > 0])
        if best is None:
            return state
        _, cluster, leaving = best
        proposed = current.clone()
        proposed[leaving, sizes.argmin()] += current[leaving, cluster]
        proposed[leaving, cluster] = 0
        return self._attempt(state, clustering, proposed, 4, self.least_gain)


def _entropy_lost(responsibilities: Tensor, a: int, b: int) -> float:
    pair = responsibilities[:, [a, b]]
    return entropy(pair) - entropy(pair.sum(1))


def _joined(responsibilities: Tensor, pairs: Collection[tuple[int, int]]) -> Tensor:
    joined = responsibilities.clone()
    for a, b in pairs:
        joined[:, a] += joined[:, b]
        joined[:, b] = 0
    return joined
