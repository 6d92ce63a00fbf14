"""Doubt about the assignments that one restart's factors leave out."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from cobayes.inference.blocks.program.program import Program
from cobayes.inference.blocks.restart import Restart

_MOST_WIDENING = 10.0


def with_rivals(restarts: Sequence[Restart]) -> list[Restart]:
    """Marks the first, and those whose bound is like its own: nearer than a sum over the labels varies by chance."""
    best = restarts[0]
    labels = sum(len(each) for each in best.responsibilities.values() if each.shape[1] > 1)
    least = best.score - math.sqrt(labels)
    return [replace(each, is_rival=each is best or (each.run.converged and each.score >= least)) for each in restarts]


def pooled_memberships(restarts: Sequence[Restart], clustering: str) -> Tensor:
    """The first restart's, averaged with its rivals' as far as leaves each label its likeliest cluster."""
    own = restarts[0].responsibilities[clustering]
    rivals = [_aligned(each.responsibilities[clustering], own) for each in restarts[1:] if each.is_rival]
    if not rivals:
        return own
    mean, likeliest = sum(rivals, own) / (1 + len(rivals)), own.argmax(1, keepdim=True)
    lead, later = (each.gather(1, likeliest) - each for each in (own, mean))
    part = torch.where(later < 0, 0.999 * lead / (lead - later), 1.0).amin(1, keepdim=True)
    return own.lerp(mean, part)


def _aligned(other: Tensor, own: Tensor) -> Tensor:
    """Another restart's cluster stands for the one that it overlaps most, and for any that lie mostly in it."""
    size = own.shape[1]
    overlap = torch.bincount(other.argmax(1) * size + own.argmax(1), minlength=size**2).view(size, size)
    overlap = overlap + 1e-6 * other.T @ own
    is_match = (overlap == overlap.amax(1, keepdim=True)) | ((overlap == overlap.amax(0)) & (overlap >= 1))
    matched = overlap * is_match
    return other @ (matched / matched.sum(1, keepdim=True).clamp(min=1e-300))


def with_doubtful_blocks(program: Program, restart: Restart) -> Restart:
    """With the blocks' variances as a regression on the responsibilities has them, and not on known clusters."""
    widening = torch.ones(())
    for owner in program.relation.owners:
        occupied, memberships = restart.occupied[owner], restart.responsibilities[owner]
        own = memberships[:, occupied]
        inflation = own.sum(0) * torch.linalg.pinv(own.T @ own, hermitian=True).diagonal()
        by_cluster = torch.ones(memberships.shape[1]).index_copy_(0, occupied, inflation.clamp(1, _MOST_WIDENING))
        widening = widening.unsqueeze(-1) * by_cluster
    wider = {name: restart.posterior[name].widened(widening) for name in program.block_sites}
    return replace(restart, posterior=replace(restart.posterior, factors=restart.posterior.factors | wider))
