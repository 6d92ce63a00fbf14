"""Belief propagation along a sparse relation's entries (Decelle et al. 2011).

Mean field takes all assignments as independent. With few entries a label then hears its own belief back from its
neighbours, and is too sure; and the bound falls so far short that weak groups lose to one cluster. Here the two ends of
each entry have a joint belief. The objective is then Bethe's estimate of the evidence, which is no bound.
"""

import copy
from collections.abc import Sequence
from typing import Any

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
    """A term of presence with two axes, corrected on the ``used`` clusters of each. The others are ruled out.

    Unlike other terms it changes its messages in place, since they may take gigabytes. No move can be tried on it.
    """

    is_bound = False

    def __init__(self, inner: Presence, used: Sequence[Tensor]) -> None:
        self.inner, self.used, self.sites, seen = inner, used, inner.sites, inner.seen
        self._cells = (
            seen.subset(seen.relation.codes[0] != seen.relation.codes[1]) if seen.relation.shared else seen.present
        )
        self._features, self._block = Features(self._cells), (used[0].unsqueeze(1), used[1])
        self._messages = [torch.ones(len(self._cells), len(own), dtype=self._cells.dtype) for own in used]
        self._heard = [torch.zeros(size, len(own)) for size, own in zip(seen.relation.shape, used, strict=True)]
        self._pairs: Tensor | None = None

    def _logs(self, posterior: Any) -> Tensor:
        logs = self.inner.potentials(posterior)
        return (logs - logs[self._block].max()).clamp(-_WIDEST, 0)

    def add_scores(self, scores: Tensor, axis: int, memberships: Memberships, posterior: Any) -> None:
        self.inner.add_scores(scores, axis, memberships, posterior)
        self._features.add_scores_of_one(scores, axis, memberships, -self._logs(posterior))
        scores.index_add_(1, self.used[axis], self._heard[axis].to(scores.dtype))
        scores += scores.new_full(scores.shape[1:], LOWEST).index_fill_(0, self.used[axis], 0)

    def update(self, memberships: Memberships, posterior: Any) -> float:
        independent, self.inner = self._features.pool(memberships)[..., 0], copy.copy(self.inner)
        if self._pairs is not None:
            pairs = torch.zeros_like(independent).index_put_(self._block, self._pairs)
            for side in (0, 1) * _RAKING_TURNS:  # they are a sweep old, and the clusters' sizes would overshoot
                pairs *= independent.sum(side, keepdim=True) / pairs.sum(side, keepdim=True).clamp(min=1e-12)
            self.inner.surplus = pairs - independent
        bound, logs = self.inner.update(memberships, posterior), self._logs(posterior)
        beliefs = [own.index_select(1, used) for own, used in zip(memberships, self.used, strict=True)]
        of_messages = sum(float((own.double() * heard).sum()) for own, heard in zip(beliefs, self._heard, strict=True))
        of_pairs = self._pass_messages(beliefs, logs[self._block].exp().to(self._cells.dtype))
        return bound + of_pairs + of_messages - float((independent * logs).sum())

    def coarsening_gains(self, axis: int, kept: Tensor, merged: Tensor) -> Tensor:
        return self.inner.coarsening_gains(axis, kept, merged)

    def _pass_messages(self, beliefs: Sequence[Tensor], potentials: Tensor) -> float:
        """Along every entry, both ways at once. Returns the sum of the logs of the joint beliefs' normalisers."""
        heard, pairs, total = [torch.zeros_like(each) for each in beliefs], torch.zeros(potentials.shape), 0.0
        for start in range(0, len(self._cells), _CHUNK):
            run = slice(start, start + _CHUNK)
            ends, messages = self._cells.codes[:, run].long(), [each[run] for each in self._messages]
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
