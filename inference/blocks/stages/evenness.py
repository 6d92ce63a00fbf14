"""Choosing the affinities' evenness by validation, between the two ends of its prior.

At a low evenness the affinities part, on pure noise too, and at a high one they say nothing. The bound is no guide,
since it charges low values far too much. Nor is a held-out likelihood over a grid: under one fit it favours a middling
value, at which mean-field affinities then fade, and a fit for each value would take several times as long.
"""

import torch

from cobayes.inference.blocks.sparse.observations import Memberships
from cobayes.inference.blocks.terms.product import GammaProduct
from cobayes.inference.core.driver import Driver
from cobayes.inference.core.posterior import Factor

_TURNS, _HIDDEN = 25, 0.1
_ENDS = [0.01, 0.95]
_SURE = 3
"""By how many standard errors the affinities must raise the hidden entries' rates above those of absent cells."""


def with_evenness(
    term: GammaProduct, memberships: Memberships, searched: dict[str, Factor], driver: Driver
) -> dict[str, Factor]:
    """The posterior once the affinities have had some turns to part, without a tenth of the entries."""
    point, posterior = term.factors[0].evenness, dict(searched)
    if point:
        low, high = map(point.at, point.quantiles(_ENDS))
        posterior[point.site] = low
    is_hidden = torch.rand(len(term.seen.present)) < (_HIDDEN if point else 0)
    thinned = term.thinned(~is_hidden | is_hidden.all())
    for _ in range(1 if driver.interrupted else _TURNS):
        thinned.update(memberships, posterior)
    if not point:
        return posterior

    rates, of_absent = term.rates(memberships, posterior)
    plain_rates, plain_of_absent = term.plain().rates(memberships, searched)
    gains = (rates / plain_rates)[is_hidden] / (of_absent / plain_of_absent).nan_to_num(1.0) - 1
    gain, squares = term.whole.total(torch.stack([gains.sum(), gains.square().sum()]))
    if gain > _SURE * squares.sqrt():
        return posterior
    even = {each.site: each.prior_in({point.site: high}) for each in term.factors}
    even = {site: prior.map(lambda each: each.expand_as(posterior[site].mean)) for site, prior in even.items()}
    return {**searched, **even, point.site: high}
