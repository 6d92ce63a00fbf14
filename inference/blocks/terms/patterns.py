"""The table of closed forms. A part of a program gets one only if it says exactly what the form assumes."""

from collections.abc import Callable
from typing import Any

from cobayes.inference.blocks.program.probe import Probe
from cobayes.inference.blocks.sparse.observations import Observations
from cobayes.inference.blocks.terms import chain, counts, gaussian_sum, product, weights
from cobayes.inference.blocks.terms.base import Match

_OF_WEIGHTS: list[Callable[[Probe, Observations, str], Match | None]] = [
    weights.match_fixed,
    weights.match_sticks,
    chain.match_sticky_chain,
]
_OF_CELLS: dict[str, list[Callable[[Probe, Observations], Match | None]]] = {
    "present": [counts.match_bernoulli, product.match_product],
    "value": [gaussian_sum.match_sum, counts.match_poisson, counts.match_dirichlet],
}


def recognise(output: Any, probe: Probe, seen: Observations) -> Match | None:
    """The first pattern that an output of the program follows, by the same operations and with the same result."""
    relation = seen.relation
    if isinstance(output, tuple):
        matches = (pattern(probe, seen, output[1]) for pattern in _OF_WEIGHTS)
    elif not relation.directed and relation.self_links and probe.varies_by_label(output):
        return None  # on a self-link, a label's own parameters meet themselves
    else:
        matches = (pattern(probe, seen) for pattern in _OF_CELLS[output])
    for match in filter(None, matches):
        if probe.serve_only(output, match.sites) and probe.says(output, match.statement):
            return match
    return None
