"""The closed form for clusters that are kept from step to step, or else drawn afresh from stick-breaking weights."""

from typing import Any, Self

import torch
from torch import Tensor

from cobayes.data import Relation
from cobayes.inference.blocks.conjugate.terms import Shares, Sticks, beta_weights, log_beta, mean_log
from cobayes.inference.blocks.program.probe import Probe
from cobayes.inference.blocks.sparse import paths
from cobayes.inference.blocks.sparse.whole import whole_of
from cobayes.inference.core.posterior import BetaFactor
from cobayes.models.core.distributions import tensor
from cobayes.models.families.blocks import weights_of_sticks

_FIRST_CHANCES = (0.9, 0.1)


class StickyChain(Sticks):
    """``stickiness`` is a site and its Beta prior's weights, or no site and the fixed chances of keeping and drawing.

    Whether a label drew afresh is a hidden variable, given which both the stickiness and the sticks are conjugate.
    """

    def __init__(self, site: str, axis: int, prior: Tensor, relation: Relation, stickiness: tuple[str, Tensor]) -> None:
        super().__init__(site, axis, prior, whole_of(relation))
        self._site, self._stickiness = stickiness
        self._rough: Tensor | None = None
        self.sites, self._size = [site, *filter(None, [self._site])], relation.shape[axis]

    @classmethod
    def recognise(cls, probe: Probe, axis: str) -> Self | None:
        """The term for one clustering."""
        output, program, transitions = ("weights", axis), probe.program, probe.drawn.transitions[axis]
        names = sorted(
            probe.uses(output) & program.sites.keys(), key=lambda name: "sticks_of" not in program.sites[name].role
        )
        if (
            len(names) not in (1, 2)
            or not probe.serve_only(output, names)
            or "sticks_of" not in program.sites[names[0]].role
        ):
            return None
        priors = [probe.prior(name, torch.distributions.Beta) for name in names]
        fixed = tensor(float(program.typical.transitions[axis][0, 0] - program.typical.transitions[axis][1, 0]))

        def statement(at: Any) -> Tensor:
            weights, kept = (
                weights_of_sticks(at(names[0], whole=True)),
                at(names[1], whole=True) if names[1:] else fixed,
            )
            return torch.cat([weights.unsqueeze(0), kept * torch.eye(len(transitions)) + (1 - kept) * weights])

        if None in priors or any(probe.values[name].dim() for name in names[1:]) or not probe.says(output, statement):
            return None
        own = (names[1], beta_weights(priors[1], ())) if names[1:] else ("", torch.stack([fixed, 1 - fixed]))
        sticks = beta_weights(priors[0], probe.values[names[0]].shape)
        return cls(names[0], program.relation.axes.index(axis), sticks, program.relation, own).stating(statement)

    def _log_chances(self, posterior: Any) -> Tensor:
        """Of keeping, and of drawing."""
        if not self._site:
            return self._stickiness.clamp(min=1e-30).log()
        return mean_log(posterior[self._site].weights) if self._site in posterior else tensor(_FIRST_CHANCES).log()

    def add_prior(self, scores: Tensor, axis: int, posterior: Any) -> None:
        if axis == self.axis:
            weights, (keep, draw) = self._logs(posterior).exp(), self._log_chances(posterior).exp()
            by_step = scores.view(-1, self._size, len(weights))
            by_step += paths.messages(by_step, weights, keep * torch.eye(len(weights)) + draw * weights)

    def update(self, shares: Shares, posterior: Any) -> float:
        own = shares[self.axis]
        used = own.any(0).nonzero()[:, 0]
        by_step = own[:, used].double().view(-1, self._size, len(used))
        by_step = by_step / by_step.sum(-1, keepdim=True)
        before, after, sizes = by_step[:-1], by_step[1:], torch.zeros(own.shape[1])
        # The last weights serve unless a move has renumbered the clusters. Then these rough ones do better.
        rough = sizes.index_copy(0, used, by_step[0].sum(0) + (after - before).clamp_(min=0).sum((0, 1)))
        if self._rough is None or ((rough - self._rough).abs() > 0.2 * rough + 1).any():
            self._count(rough, posterior)
        self._rough, (keep, draw) = rough, self._log_chances(posterior)
        odds = (keep - draw - self._logs(posterior)[used]).clamp(max=60)
        kept = paths.kept(before, after, odds.exp())
        left, drawn = (before - kept).clamp_(min=0), (after - kept).clamp_(min=0)
        flows = left.flatten(0, 1).T @ (drawn / drawn.sum(-1, keepdim=True).clamp(min=1e-30)).flatten(0, 1)
        self._saved = torch.zeros(len(sizes), len(sizes)).index_put_(
            (used.unsqueeze(1), used), flows * odds.exp().log1p()
        )
        pairs = paths.entropy(kept) + paths.entropy(left) + paths.entropy(drawn) - paths.entropy(drawn.sum(-1))
        apart = paths.entropy(by_step)
        shared = 2 * apart - paths.entropy(by_step[0]) - paths.entropy(by_step[-1]) - pairs  # the mutual information
        self._share = float((1 - shared / apart.clamp(min=1e-9)).clamp(0, 1))
        bound = self._count(sizes.index_copy(0, used, by_step[0].sum(0) + drawn.sum((0, 1))), posterior)
        counts = torch.stack([kept.sum(), drawn.sum()])
        if not self._site:
            return bound + float(counts @ self._log_chances(posterior) - shared)
        posterior[self._site] = BetaFactor(self._stickiness + counts)
        return bound + float(log_beta(self._stickiness + counts) - log_beta(self._stickiness) - shared)

    def merge_gains(self, axis: int, kept: Tensor, merged: Tensor) -> Tensor:
        # Those who moved between the two clusters would then have stayed.
        saved = self._saved[kept, merged] + self._saved[merged, kept]
        return super().merge_gains(axis, kept, merged) + saved * (axis == self.axis)

    def entropy_share(self, axis: int) -> float:
        return self._share if axis == self.axis else 1.0
