"""The posterior mode of the affinities' evenness, by a held-out likelihood.

At a low evenness the affinities part, on pure noise too, and at a high one they say nothing. The bound is no guide,
since it charges low values far too much. So the affinities are first fitted without a tenth of the entries, and the
evenness's prior is weighed by how well they then predict those.
"""

from typing import Any

import torch
from torch import Tensor

from cobayes.inference.blocks.sparse.observations import Memberships
from cobayes.inference.blocks.terms.product import GammaProduct
from cobayes.inference.core.driver import Driver
from cobayes.inference.core.posterior import Factor, GammaFactor

_TURNS, _HIDDEN = 25, 0.1
_LEVELS = [0.01, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99]
"""The quantiles of its prior among which it is chosen."""


def with_evenness(
    term: GammaProduct, memberships: Memberships, posterior: dict[str, Factor], driver: Driver
) -> dict[str, Factor]:
    """The posterior once the affinities have had the turns to part, and any evenness is chosen."""
    point, posterior = term.factors[0].evenness, dict(posterior)
    if term.factors[0].site in posterior and point is None:
        return posterior
    is_hidden = torch.rand(len(term.seen.present)) < (_HIDDEN if point else 0)
    term = term.thinned(~is_hidden | is_hidden.all())
    for _ in range(1 if driver.interrupted else _TURNS):
        term.update(memberships, posterior)
    if point is None:
        return posterior

    def score(candidate: dict[str, Factor]) -> Tensor:
        """The log chance that just these cells are the hidden ones, among those that were fitted as absent."""
        rates, of_absent = term.rates(memberships, candidate)
        rates = rates[is_hidden]
        logs, total, count = term.whole.total(torch.stack([rates.log().sum(), rates.sum(), is_hidden.sum()]))
        return logs - count * (of_absent.clamp(min=0) + total).clamp(min=1e-300).log()

    nodes = point.quantiles(_LEVELS)
    scores = torch.stack([score(_reweighted(term, posterior, node)) for node in nodes]) + point.log_prior(nodes)
    return _reweighted(term, posterior, nodes[term.whole.agreed(scores).argmax()])


def _reweighted(term: GammaProduct, posterior: dict[str, Any], node: Tensor) -> dict[str, Factor]:
    """With the same evidence for each affinity, under the prior of another evenness."""
    point = term.factors[0].evenness
    assert point
    other = posterior | {point.site: point.at(node)}
    for each in term.factors:
        fitted, before, after = posterior[each.site], each.prior_in(posterior), each.prior_in(other)
        counts, exposure = (fitted.shape - before.shape).clamp(min=0), (fitted.rate - before.rate).clamp(min=0)
        other[each.site] = GammaFactor(after.shape + counts, after.rate + exposure)
    return other
