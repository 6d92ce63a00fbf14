"""Belief propagation along a sparse relation's entries (Decelle et al. 2011).

Mean field takes all assignments as independent. With few entries a label then hears its own belief back from its
neighbours, and is too sure; and the bound falls so far short that weak groups lose to one cluster. Here the two ends of
each entry have a joint belief. The objective is then Bethe's estimate of the evidence, which is no bound.
"""

import copy
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor

from cobayes.inference.blocks.sparse.cells import Features
from cobayes.inference.blocks.sparse.observations import Memberships
from cobayes.inference.blocks.sparse.tall import cross
from cobayes.inference.blocks.terms.base import Presence, Term
from cobayes.models.core.distributions import LOWEST

_CHUNK = 2**15
_RAKING_TURNS = 5
_WIDEST = 30.0
"""Of the logs of the blocks' potentials, so that a message's inverse fits in float32."""


class Propagated(Term):
    """A term of presence, corrected on the ``used`` clusters of the two axes of its ties. The others are ruled out.

    Messages carry what two clusters give on average. What a step or a third axis adds to that is left to mean field.
    Unlike other terms it changes its messages in place, since they may take gigabytes. No move can be tried on it.
    """

    is_bound = False

    def __init__(self, inner: Presence, used: Sequence[Tensor]) -> None:
        self.inner, self.used, self.sites, seen = inner, used, inner.sites, inner.seen
        cells, self._plane = seen.subset(seen.is_tie), seen.plane
        self._features, self._block = Features(cells), (used[0].unsqueeze(1), used[1])
        self._ends = [cells.by_member.codes[axis] for axis in self._plane]
        self._messages = [torch.ones(len(cells), len(own), dtype=cells.dtype) for own in used]
        self._heard = [
            torch.zeros(seen.relation.members[at], len(own)) for at, own in zip(self._plane, used, strict=True)
        ]
        self._pairs: Tensor | None = None
        self._logs = torch.zeros(())

    def around(self, inner: Presence) -> Self:
        """With the same messages, for a fuller term."""
        other = copy.copy(self)
        other.inner, other.sites = inner, inner.sites
        return other

    def _in_plane(self, table: Tensor) -> Tensor:
        """Summed over any other axes."""
        return table.movedim(self._plane, [0, 1]).unsqueeze(-1).flatten(2).sum(2)

    def _widened(self, matrix: Tensor, like: Tensor) -> Tensor:
        return matrix.reshape([size if axis in self._plane else 1 for axis, size in enumerate(like.shape)]).expand_as(
            like
        )

    def add_scores(self, scores: Tensor, axis: int, memberships: Memberships, posterior: Any) -> None:
        self.inner.add_scores(scores, axis, memberships, posterior)
        if axis in self._plane:
            used, heard = self.used[self._plane.index(axis)], self._heard[self._plane.index(axis)]
            self._features.add_scores_of_one(scores, axis, memberships, -self._logs)
            scores.index_add_(1, used, heard.to(scores.dtype))
            scores += scores.new_full(scores.shape[1:], LOWEST).index_fill_(0, used, 0)

    def update(self, memberships: Memberships, posterior: Any) -> float:
        by_block, self.inner = self._features.pool(memberships)[..., 0], copy.copy(self.inner)
        independent, whole = self._in_plane(by_block), self.inner.seen.whole
        if self._pairs is not None:
            pairs = torch.zeros_like(independent).index_put_(self._block, self._pairs)
            for side in (0, 1) * _RAKING_TURNS:  # they are a sweep old, and the clusters' sizes would overshoot
                pairs *= independent.sum(side, keepdim=True) / pairs.sum(side, keepdim=True).clamp(min=1e-12)
            self.inner.surplus = by_block * self._widened((pairs - independent) / (independent + 1e-12), by_block)
        bound = self.inner.update(memberships, posterior)

        shares = whole.total(by_block.sum(self._plane, keepdim=True))
        logs = self._in_plane(self.inner.potentials(posterior) * shares / shares.sum().clamp(min=1e-12))
        logs = (logs - logs[self._block].max()).clamp(-_WIDEST, 0)
        self._logs = self._widened(logs, by_block)
        beliefs = [memberships[axis].index_select(1, used) for axis, used in zip(self._plane, self.used, strict=True)]
        of_messages = sum(float((own.double() * heard).sum()) for own, heard in zip(beliefs, self._heard, strict=True))
        of_pairs = self._pass_messages(beliefs, logs[self._block].exp().to(self._messages[0].dtype))
        return bound + float(whole.total(of_pairs + of_messages - (independent * logs).sum()))

    def coarsening_gains(self, axis: int, kept: Tensor, merged: Tensor) -> Tensor:
        return self.inner.coarsening_gains(axis, kept, merged)

    def _pass_messages(self, beliefs: Sequence[Tensor], potentials: Tensor) -> float:
        """Along every entry, both ways at once. Returns the sum of the logs of the joint beliefs' normalisers."""
        heard, pairs, total = [torch.zeros_like(each) for each in beliefs], torch.zeros(potentials.shape), 0.0
        for start in range(0, len(self._ends[0]), _CHUNK):
            run = slice(start, start + _CHUNK)
            ends, messages = [each[run].long() for each in self._ends], [each[run] for each in self._messages]
            # What each end believes without the other.
            cavities = [own.index_select(0, at).div_(old) for own, at, old in zip(beliefs, ends, messages, strict=True)]
            sizes = [each.sum(1, keepdim=True).clamp_(min=1e-30) for each in cavities]
            first, second = (each.div_(size) for each, size in zip(cavities, sizes, strict=True))
            messages[0].copy_((second @ potentials.T).clamp_(min=1e-15))
            messages[1].copy_((first @ potentials).clamp_(min=1e-15))
            normalisers = (first * messages[0]).sum(1, keepdim=True).clamp_(min=1e-30)
            pairs += cross(first.div_(normalisers), second)
            total += sum(float(each.log().sum(dtype=torch.float64)) for each in (normalisers, *sizes))
            for own, at, new in zip(heard, ends, messages, strict=True):
                own.index_add_(0, at, new.log())
        self._heard, self._pairs = heard, pairs * potentials
        return total
