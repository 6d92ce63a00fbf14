"""Deterministic annealing (Ueda and Nakano 1998), which ends on a higher bound than sweeps alone."""

from dataclasses import replace

from torch import Tensor

from cobayes.inference.blocks.stages.start import Start

_COLDNESS = (0.2, 0.2, 0.25, 0.3, 0.37, 0.45, 0.55, 0.7)
"""What the scores are multiplied by in each sweep: the inverse of the temperature."""
_LEAST_CERTAINTY = 0.4
"""Labels less sure of their cluster than this, on average, would let clusters run together for good."""
_SET = 0.99


def anneal(start: Start) -> Start:
    """A few sweeps with tempered responsibilities. They stop early on clusters that are too plain to melt."""
    if start.is_placed:
        return start
    state, is_still = start.state, False
    floors, certainties = (dict.fromkeys(state.data.clusterings, 0.0) for _ in range(2))

    def choose(clustering: str, scores: Tensor) -> Tensor:
        labels = state.completed(clustering, scores.new_tensor(len(scores)))
        while True:
            used = min(1.0, max(coldness, floors[clustering]))
            new = state.damped(0.5)(clustering, scores * used)
            certainties[clustering] = float(state.completed(clustering, new.amax(1).sum()) / labels)
            if certainties[clustering] >= _LEAST_CERTAINTY or used == 1:
                return new
            floors[clustering] = 1.3 * used

    for turn, coldness in enumerate(_COLDNESS, 1):  # noqa: B007 (choose reads it)
        found = state.local_step(choose)
        if is_still or turn == len(_COLDNESS) or all(certainties[name] > _SET or floors[name] >= 1 for name in floors):
            break
        before, state = state.bound, state.global_step(found, "brief" if start.expands else "full")
        is_still = turn > 2 and abs(state.bound - before) < start.least_gain / 4
    return replace(start, state=state.global_step(found))
