"""The closed form for clusters that are kept from step to step, or else drawn afresh from stick-breaking weights."""

from typing import Any

import torch
from torch import Tensor

from cobayes.inference.blocks.program.probe import Probe
from cobayes.inference.blocks.sparse import paths
from cobayes.inference.blocks.sparse.observations import Memberships, Observations
from cobayes.inference.blocks.terms.base import Match, beta_weights, log_beta, mean_log
from cobayes.inference.blocks.terms.weights import Sticks, sticks_of
from cobayes.inference.core.posterior import BetaFactor
from cobayes.models.core.distributions import tensor
from cobayes.models.families.blocks import weights_of_sticks

_FIRST_CHANCES = (0.9, 0.1)


class StickyChain(Sticks):
    """``stickiness`` is a site and its Beta prior's weights, or no site and the fixed chances of keeping and drawing.

    Whether a label drew afresh is a hidden variable, given which both the stickiness and the sticks are conjugate.
    """

    def __init__(self, site: str, axis: int, prior: Tensor, seen: Observations, stickiness: tuple[str, Tensor]) -> None:
        super().__init__(site, axis, prior, seen)
        self._site, self._stickiness = stickiness
        self._rough: Tensor | None = None
        self.sites, self._size = [site, *filter(None, [self._site])], seen.relation.shape[axis]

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

    def update(self, memberships: Memberships, posterior: Any) -> float:
        own = memberships[self.axis]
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


def match_sticky_chain(probe: Probe, seen: Observations, axis: str) -> Match | None:
    """Stick-breaking weights, and a stickiness that is a number or has a Beta prior."""
    if axis not in probe.drawn.transitions or not (found := sticks_of(probe, axis)):
        return None
    (name, sticks), typical = found, probe.program.typical.transitions[axis]
    fixed = tensor(float(typical[0, 0] - typical[1, 0]))
    site, weights = "", torch.stack([fixed, 1 - fixed])
    for site in probe.uses(("weights", axis)) & probe.values.keys() - {name}:
        if probe.values[site].dim() or not (prior := probe.prior(site, torch.distributions.Beta)):
            return None
        weights = beta_weights(prior, ())

    def statement(at: Any) -> Tensor:
        first, kept = weights_of_sticks(at(name, whole=True)), at(site, whole=True) if site else fixed
        return torch.cat([first.unsqueeze(0), kept * torch.eye(len(typical)) + (1 - kept) * first])

    at = seen.relation.axes.index(axis)
    return Match(
        [name, site] if site else [name], statement, lambda: StickyChain(name, at, sticks, seen, (site, weights))
    )
