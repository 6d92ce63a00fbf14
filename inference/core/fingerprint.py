"""What a program does, in a few numbers, so that a saved fit is never opened with another program."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from pyro import poutine
from torch import Tensor

from cobayes.models.core.distributions import tensor
from cobayes.models.core.tracing import find_coordinates, trace_of, typical_values

_BUCKETS = 64
_SHIFTS = (0.0, 3.0)
"""The program is run at the fitted values, and this many units away from them."""
Fingerprint = dict[str, Tensor]


def fingerprint(program: Callable[[], Any], fitted: Mapping[str, Tensor]) -> Fingerprint:
    """For each site, sums of its log probabilities, or of its values if it is deterministic. Nothing is random."""
    found: dict[str, list[Tensor]] = {}
    for shift in _SHIFTS:
        trace = trace_of(program, typical_values(find_coordinates(program, fitted, shift)))
        trace.compute_log_prob()
        for name, site in trace.nodes.items():
            if site["type"] == "sample" and not poutine.util.site_is_subsample(site):
                output = site["value"] if site["infer"].get("_deterministic") else site["log_prob"]
                # On this scale, rounding is as small for a huge number as for an ordinary one.
                flat = tensor(output).flatten().asinh().nan_to_num(-1e3, 1e3, -1e3)
                found.setdefault(name, []).append(torch.bincount(torch.arange(len(flat)) % _BUCKETS, flat))
    return {name: torch.cat(parts) for name, parts in found.items()}


def changed_sites(saved: Fingerprint, found: Fingerprint) -> list[str]:
    """The sites at which two fingerprints differ by more than rounding."""
    return [
        name
        for name in saved | found
        if name not in saved.keys() & found.keys()
        or saved[name].shape != found[name].shape
        or not torch.allclose(saved[name], found[name], rtol=1e-9, atol=5e-4)
    ]
