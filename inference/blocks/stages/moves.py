"""Moves that coordinate ascent cannot make: merge, realign and split. Each must raise the bound."""

from collections.abc import Collection, Iterable, Mapping

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn.functional import pad

from cobayes.inference.blocks.sparse.tall import CACHED_ROWS, cross
from cobayes.inference.blocks.state import Effort, State, entropy_terms

MOVES = ["realign", "split"]
"""Those after the merges. They cost several sweeps a try, and so are tried until they first fail."""
_FURTHER_MERGES = 4
_OCCUPIED = 0.3
"""A cluster with a smaller expected size is empty."""


class Mover:
    """Tries moves on a closed-form state.

    ``points`` is the start's embedding, along which clusters are split.
    """

    def __init__(self, points: Mapping[str, Tensor], least_gain: float) -> None:
        self.points, self.least_gain = points, least_gain
        self._given_up: set[tuple[str, str]] = set()

    def _paced(self, state: State, pace: float) -> State:
        """Find what a sweep of each effort gains without any move."""
        self._paces = {"full": pace, "brief": pace}
        if not state.can_hold:
            return state
        state = state.global_step(effort="brief")
        later = state.sweep("brief") if pace > self.least_gain else state
        self._paces["brief"] = later.bound - state.bound
        return later

    def merge(self, state: State, pace: float, sweeps: int = 4) -> State:
        """As `improve`, by merges alone. One that loses at first gets this many sweeps to win."""
        paced = self._paced(state, pace)
        return state if (merged := self._merge_all(paced, sweeps)) is paced else merged

    def _merge_all(self, state: State, sweeps: int) -> State:
        for clustering in state.data.clusterings:
            while (merged := self._merge(state, clustering, sweeps)) is not state:
                state = merged
        return state

    def improve(self, state: State, pace: float) -> State:
        """A better state, or the same one if no move gains more than sweeps would, at ``pace`` each."""
        paced = self._paced(state, pace)
        return state if (moved := self._move(paced)) is paced else moved

    def _move(self, state: State) -> State:
        start, state = state, self._merge_all(state, 4)
        if state is not start:
            return state
        for name in MOVES:
            for clustering in state.data.clusterings:
                if (name, clustering) not in self._given_up:
                    moved = getattr(self, f"_{name}")(state, clustering)
                    if moved is state:
                        self._given_up.add((name, clustering))
                    state = moved
            if state is not start:
                return state
        return state

    def _attempt(
        self,
        state: State,
        clustering: str,
        proposed: Tensor,
        sweeps: int,
        margin: float = 1e-6,
        effort: Effort = "brief",
    ) -> State:
        """Give the proposed responsibilities some sweeps to win."""
        trial = state.regrouped(clustering, proposed)[0].global_step(effort="brief")
        goal = state.bound + self._paces["brief"] + margin
        for left in range(sweeps, 0, -1):
            if trial.bound > goal:
                break
            before, trial, goal = trial.bound, trial.sweep(effort), goal + self._paces[effort]
            # Gains shrink fast: all the sweeps left are taken to gain no more than this one did, beyond the pace.
            if trial.bound + min(1, left - 1) * (trial.bound - before - self._paces[effort]) < goal:
                break
        return trial if trial.bound > goal else state

    def _merge(self, state: State, clustering: str, sweeps: int) -> State:
        current = state.responsibilities[clustering]
        occupied = (state.sizes(clustering) > _OCCUPIED).nonzero()[:, 0]
        if len(occupied) < 2:
            return state
        kept, merged = occupied[torch.triu_indices(len(occupied), len(occupied), 1)]
        terms = state.terms_of(clustering)
        gains = torch.stack([term.merge_gains(axis, kept, merged) for term, axis in terms]).sum(0)
        gains, best = state.agreed(gains).topk(min(len(gains), 2 * len(occupied)))
        # Merging also loses entropy, which is dearer to work out, and so only is for the pairs that might gain.
        if hopeful := int((gains > 0).sum()):
            lost = _entropy_lost(current, kept[best[:hopeful]], merged[best[:hopeful]])
            share = min(term.entropy_share(axis) for term, axis in terms)
            gains[:hopeful] -= share * state.completed(clustering, lost)
        pairs = sorted(zip(gains.tolist(), kept[best].tolist(), merged[best].tolist(), strict=True), reverse=True)
        chosen = disjoint(pairs)
        if len(chosen) > 1 and (trial := self._attempt(state, clustering, joined(current, chosen), 0)) is not state:
            return trial
        # The likeliest pair gets sweeps even if it loses at first: the other terms may yet adapt to it.
        if pairs[0][0] <= 0 and ("merge", clustering) in self._given_up:
            return state
        trial = self._attempt(state, clustering, joined(current, [pairs[0][1:]]), sweeps, effort="full")
        if clustering in state.data.moving:  # whose gains are the hardest to foresee
            for _, a, b in pairs[1:_FURTHER_MERGES]:
                trial = self._attempt(state, clustering, joined(current, [(a, b)]), 0) if trial is state else trial
        elif trial is state:
            self._given_up.add(("merge", clustering))
        return trial

    def _realign(self, state: State, clustering: str) -> State:
        """Renumber each step's clusters to match the steps before. Over a long time a group can change its number."""
        if clustering not in state.data.moving:
            return state
        current = state.responsibilities[clustering]
        steps = list(current.split(len(state.data.labels[clustering])))
        recent = steps[0]
        for at, own in enumerate(steps):
            overlap = recent.T @ own + 0.5 * torch.eye(own.shape[1], dtype=own.dtype)
            steps[at] = own[:, linear_sum_assignment(overlap.cpu().numpy(), maximize=True)[1].tolist()]
            recent = recent.lerp(steps[at], 0.3)
        return (
            state
            if torch.equal(proposed := torch.cat(steps), current)
            else self._attempt(state, clustering, proposed, 4)
        )

    def _split(self, state: State, clustering: str) -> State:
        """Cut the cluster that is most drawn out in the embedding, if there is an empty one to take a half."""
        current, sizes = state.responsibilities[clustering], state.sizes(clustering)
        if clustering not in self.points or float(sizes.min()) > _OCCUPIED:
            return state
        assigned, points = current.argmax(1), pad(self.points[clustering], (1, 0), value=1.0)
        groups = assigned.argsort(stable=True).split(torch.bincount(assigned, minlength=len(sizes)).tolist())
        sums = state.completed(clustering, torch.stack([cross(points[group], points[group]) for group in groups]))
        counts = sums[:, 0, 0]
        if not (counts > 1).any():
            return state
        means = sums[:, 0, 1:] / counts.clamp(min=1).unsqueeze(1)
        scatter = sums[:, 1:, 1:] - sums[:, 1:, :1] * means.unsqueeze(1)
        # Noise stretches a large cluster too, but in all directions alike.
        stretch = pad(torch.linalg.eigvalsh(scatter), (1, 0)).diff()[:, -1].masked_fill(counts < 2, -1)
        cluster = int(state.agreed(stretch.argmax()))
        direction = torch.linalg.eigh(scatter[cluster]).eigenvectors[:, -1]
        along = (points[groups[cluster], 1:] - means[cluster]) @ state.agreed(direction)
        leaving, proposed = groups[cluster][along > 0], current.clone()
        proposed[leaving, sizes.argmin()] += current[leaving, cluster]
        proposed[leaving, cluster] = 0
        return self._attempt(state, clustering, proposed, 4, self.least_gain)


def _entropy_lost(responsibilities: Tensor, a: Tensor, b: Tensor) -> Tensor:
    lost = torch.zeros(len(a))
    for rows in responsibilities.split(CACHED_ROWS):
        columns = rows.T.contiguous()
        apart = entropy_terms(columns).sum(1)
        lost += apart[a] + apart[b] - entropy_terms(columns[a] + columns[b]).sum(1)
    return lost


def disjoint(pairs: Iterable[tuple[float, int, int]]) -> list[tuple[int, int]]:
    """Of pairs of clusters after their gains, the best that gain and share no cluster."""
    chosen: list[tuple[int, int]] = []
    for gain, a, b in sorted(pairs, reverse=True):
        if gain > 0 and not any(a in pair or b in pair for pair in chosen):
            chosen.append((a, b))
    return chosen


def joined(responsibilities: Tensor, pairs: Collection[tuple[int, int]]) -> Tensor:
    """With the second cluster of each pair added to the first."""
    found = responsibilities.clone()
    for a, b in pairs:
        found[:, a] += found[:, b]
        found[:, b] = 0
    return found
