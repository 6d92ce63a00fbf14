"""Sums over each label's paths of clusters. Tensors have the shape (steps, labels, clusters).

A fit keeps only the chance of each cluster at each step. Given those, the best posterior over paths is a Markov chain,
and its pairs of steps are found by matching the two steps' chances under the transitions.
"""

import torch
from torch import Tensor

TINY = 1e-100
_MATCHING_TURNS = 40
_NEWTON_TURNS = 4


def messages(scores: Tensor, first: Tensor, transitions: Tensor) -> Tensor:
    """Forward-backward: what the prior and all other steps add to each step's log scores."""
    likely, transitions = scores.double().softmax(-1), transitions.clamp(min=TINY)
    ahead, behind = [first.clamp(min=TINY).expand_as(likely[0])], [torch.ones_like(likely[0])]
    for earlier, later in zip(likely[:-1], likely.flip(0)[:-1], strict=True):
        forward, backward = ahead[-1] * earlier, behind[-1] * later
        ahead.append((forward / forward.sum(1, keepdim=True)) @ transitions)
        behind.append((backward / backward.sum(1, keepdim=True)) @ transitions.T)
    return (torch.stack(ahead) * torch.stack(behind[::-1])).log_().to(scores.dtype)


def entropy(chances: Tensor) -> Tensor:
    """Summed."""
    return -(chances * chances.clamp(min=TINY).log()).sum()


def matched(memberships: Tensor, transitions: Tensor) -> tuple[Tensor, Tensor]:
    """By Sinkhorn's scaling, factors such that ``left[k] transitions[k, l] right[l]`` is the chance of k and then l."""
    before, after, transitions = memberships[:-1].double(), memberships[1:].double(), transitions.clamp(min=TINY)
    left = right = after
    for _ in range(_MATCHING_TURNS):
        left = before / (right @ transitions.T)
        right = after / (left @ transitions)
    return left, right


def kept(before: Tensor, after: Tensor, odds: Tensor) -> Tensor:
    """For a sticky chain, the chance of each cluster being kept. ``odds`` are those of keeping against drawing it.

    Given the chance m of a draw, each solves kept x m = odds (before - kept) (after - kept). That leaves one root to
    find. Any m gives a chain with the right chances at each step, so the bound holds however few turns are taken.
    """
    gap, total = before - after, before + after
    draw = (
        gap.abs().sum(-1, keepdim=True) / 2 + (before.minimum(after) / odds).sqrt().sum(-1, keepdim=True) ** 2
    ).clamp(1e-30, 1)
    for turn in range(_NEWTON_TURNS + 1):
        small = draw / odds
        root = (small + 2 * total).mul_(small).addcmul_(gap, gap).sqrt_().clamp_(min=TINY)
        found = 2 * before * after / (total + small + root)
        if turn < _NEWTON_TURNS:
            implied = (before - found).sum(-1, keepdim=True).clamp_(min=1e-30)
            slope = ((found * small / root).sum(-1, keepdim=True) / implied).clamp_(max=0.9)
            draw = (draw * (implied / draw) ** (1 / (1 - slope))).clamp_(1e-30, 1)
    return found
