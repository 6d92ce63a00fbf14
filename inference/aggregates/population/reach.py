"""The items that together reach the most people."""

import math

import numpy as np
import torch
from torch import Tensor

from cobayes.inference.aggregates.population.people import People

_WORK = 4e9
"""The chances that a search may look at after its first, greedy descent."""


def best_items(
    people: People, free: np.ndarray, kept: np.ndarray, slots: int, costs: np.ndarray, budget: float
) -> list[int]:
    """The ``kept`` items and at most ``slots`` of the ``free`` ones, each part in order of what it adds.

    The search is a branch and bound: what an item adds can only fall as others are taken.
    """
    items, rows, weights = np.r_[kept, free], [], []
    for each in people.segments:
        mean, members = each.stratum.mean, each.stratum.members
        rows += [mean.chances[:, items], torch.as_tensor(members[:, items]).float()]
        weights += [each.stratum.others * mean.weights, torch.ones(len(members))]
    chances, missed = torch.cat(rows).T.contiguous(), torch.cat(weights).float()
    first, missed = _in_order(chances, missed, list(range(len(kept))), len(kept))
    costs, best, most, work = costs[items], list[int](), 0.0, 0.0

    def search(missed: Tensor, chosen: list[int], reach: float, left: np.ndarray, money: float, by_cost: bool) -> None:
        nonlocal best, most, work
        best, most = (chosen, reach) if reach > most else (best, most)
        left, places = left[costs[left] <= money + 1e-9], slots - len(chosen)
        if not places or not len(left):
            return
        gains, work = (chances @ missed).double().numpy()[left], work - chances.numel()
        order = np.argsort(-gains / (costs[left] + 1e-12) ** by_cost, kind="stable")
        gains, left = gains[order], left[order]
        for at, item in enumerate(left):
            bound = np.sort(gains[at:])[-places:].sum()
            if by_cost:  # as if the last item could be bought in part
                bound = min(
                    bound,
                    np.interp(
                        money + 1e-6, np.r_[0, (costs[left[at:]] + 1e-12).cumsum()], np.r_[0, gains[at:].cumsum()]
                    ),
                )
            if reach + bound <= most * (1 + 1e-6 * (at > 0)) or (at and work < 0):
                break
            search(
                missed * (1 - chances[item]),
                [*chosen, item],
                reach + gains[at],
                left[at + 1 :],
                money - costs[item],
                by_cost,
            )

    money, left = budget - costs[: len(kept)].sum(), np.arange(len(kept), len(items))
    for by_cost in [False, True][: 1 + math.isfinite(budget)]:
        work = _WORK * (by_cost == math.isfinite(budget))
        search(missed, [], 0.0, left, money, by_cost)
    spare = [] if math.isfinite(budget) else [item for item in left.tolist() if item not in best][: slots - len(best)]
    return items[[*first, *_in_order(chances, missed, [*best, *spare], slots)[0]]].tolist()


def _in_order(chances: Tensor, missed: Tensor, items: list[int], count: int) -> tuple[list[int], Tensor]:
    found: list[int] = []
    while items and len(found) < count:
        found.append(items.pop(int((chances[items] @ missed).argmax())))
        missed = missed * (1 - chances[found[-1]])
    return found, missed
