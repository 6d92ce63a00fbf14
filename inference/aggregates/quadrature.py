"""Each pair's own posterior. Given the shared sites it has one dimension, so the program is evaluated on a grid."""

from collections.abc import Mapping

import numpy as np
import torch
from pyro import poutine
from torch import Tensor

from cobayes.data import Aggregates
from cobayes.inference.aggregates.measures import KNOT_LEVELS
from cobayes.models.families.pair_model import PairModel
from cobayes.models.families.pairs import Pairs

_CHUNK = 2048
_POINTS = (32, 32, 96)
_NEGLIGIBLE = 12.0


def log_density(
    model: PairModel, data: Aggregates, shared: Mapping[str, Tensor], batch: Tensor, position: Tensor
) -> Tensor:
    """The terms of the objective that belong to each pair, at positions of shape (..., pairs)."""
    with poutine.block():
        trace = poutine.trace(poutine.condition(model.model, {**shared, "position": position})).get_trace(data, batch)
    trace.compute_log_prob(lambda _, site: any(frame.name == "pairs" for frame in site["cond_indep_stack"]))
    total = sum(site["log_prob"] for site in trace.nodes.values() if "log_prob" in site)
    return total * (len(batch) / Pairs.of(data).count) + torch.zeros_like(position)


def marginals(model: PairModel, data: Aggregates, shared: list[dict[str, Tensor]]) -> tuple[np.ndarray, np.ndarray]:
    """Each position's mean and quantiles under the best mean-field factor, given draws of the shared sites."""
    means, knots = [], []
    for batch in torch.arange(Pairs.of(data).count).split(_CHUNK):
        # The grid is even in the logit, which resolves a spike at a bound, and it closes in on the mass twice.
        low, high = torch.full((len(batch),), -32.0), torch.full((len(batch),), 32.0)
        for points in _POINTS:
            logits = torch.lerp(low, high, torch.linspace(0, 1, points).unsqueeze(1))
            logs = torch.stack([log_density(model, data, each, batch, logits.sigmoid()) for each in shared]).mean(0)
            logs += torch.nn.functional.logsigmoid(logits) + torch.nn.functional.logsigmoid(-logits)
            logs -= logs.amax(0)
            step, inside = (high - low) / (points - 1), logs > -_NEGLIGIBLE
            low, high = logits.where(inside, torch.inf).amin(0) - step, logits.where(inside, -torch.inf).amax(0) + step
        weights = logs.exp()
        means.append((weights * logits.sigmoid()).sum(0) / weights.sum(0))
        reached = torch.nn.functional.pad(torch.cumulative_trapezoid(weights, dim=0).T, (1, 0))
        reached = (reached / reached[:, -1:]).contiguous()
        levels = torch.tensor(KNOT_LEVELS).expand(len(batch), -1).contiguous()
        above = torch.searchsorted(reached, levels).clamp(1, points - 1)
        before, after = reached.gather(1, above - 1), reached.gather(1, above)
        knots.append(
            (logits.T.gather(1, above - 1) + step.unsqueeze(1) * (levels - before) / (after - before)).sigmoid()
        )
    return torch.cat(means).cpu().numpy(), torch.cat(knots).cpu().numpy()
