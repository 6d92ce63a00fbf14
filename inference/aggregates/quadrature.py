"""Each pair's own posterior. Given the other sites its position has one dimension, so the program is run on a grid."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from cobayes.inference.aggregates.measures import KNOT_LEVELS, KNOTS, quantile_of
from cobayes.models.core.tracing import trace_of
from cobayes.models.families.pair_model import REACH, PairProgram

_CHUNK = 2048
_POINTS = (32, 32, 96)
_NEGLIGIBLE = 12.0
_LEVELS = 400
Summary = tuple[np.ndarray, np.ndarray]
"""The mean of each pair's place between its bounds, and its quantiles at `KNOT_LEVELS`."""


def log_density(
    program: PairProgram, values: Mapping[str, Tensor], batch: Tensor, free: Tensor, without: str = ""
) -> tuple[Tensor, Tensor]:
    """Each pair's own terms of the objective, and its place, at unconstrained positions of shape (..., batch)."""
    position = program.transform(free)
    trace = trace_of(program.of(batch), program.held(values, batch, position))
    trace.compute_log_prob(
        lambda name, site: name != without and any(frame.name == "pairs" for frame in site["cond_indep_stack"])
    )
    total = sum(site["log_prob"] for site in trace.nodes.values() if "log_prob" in site)
    logs = total * (len(batch) / program.pairs.count) + program.transform.log_abs_det_jacobian(free, position)
    return logs, program.place_of(trace.nodes["both"]["value"], batch)


def knows_more(program: PairProgram, values: Mapping[str, Tensor]) -> bool:
    """Whether anything but the population's table bears on a count, such as a prior or a further observation."""
    for batch in torch.arange(program.pairs.count).split(2**16):
        free = torch.tensor([[-2.0], [0.5], [3.0]]).expand(-1, len(batch))
        logs, places = log_density(program, values, batch, free, without="population")
        low, high = program.pairs.bounds(*program.pairs.items[:, batch])
        flat = logs - (free.sigmoid() * (-free).sigmoid()).log()
        if not torch.allclose(flat, flat[:1]) or ((places - free.sigmoid()) * (high > low)).abs().max() > 1e-6:
            return True
    return False


def summarise(places: Tensor) -> Summary:
    """From draws of shape (draws, pairs)."""
    return places.mean(0).cpu().numpy(), np.quantile(places.numpy(), KNOT_LEVELS, axis=0).T


def _free_knots(free: Tensor, weights: Tensor) -> Tensor:
    """The quantiles, shape (knots, pairs), of densities on even grids."""
    reached = torch.nn.functional.pad(torch.cumulative_trapezoid(weights, dim=0).T, (1, 0))
    # On the normal scale, on which a cumulative probability is nearly straight between two points of the grid.
    reached = torch.special.ndtri((reached / reached[:, -1:]).clamp(1e-12, 1 - 1e-12)).contiguous()
    levels = torch.tensor(KNOTS).expand(len(reached), -1).contiguous()
    above = torch.searchsorted(reached, levels).clamp(1, len(free) - 1)
    before, after = reached.gather(1, above - 1), reached.gather(1, above)
    return free.gather(0, above.T - 1) + (free[1] - free[0]) * ((levels - before) / (after - before)).T


def marginals(program: PairProgram, draws: list[dict[str, Tensor]]) -> Summary:
    """Under the best mean-field factor for each position, given draws of the other sites."""
    means, knots = [], []
    for batch in torch.arange(program.pairs.count).split(_CHUNK):
        # The grid is even in the logit, which resolves a spike at a bound, and it closes in on the mass twice.
        low, high = torch.full((len(batch),), -REACH), torch.full((len(batch),), REACH)
        for points in _POINTS:
            free = torch.lerp(low, high, torch.linspace(0, 1, points).unsqueeze(1))
            found = [log_density(program, each, batch, free) for each in draws]
            logs, places = (torch.stack(part).mean(0) for part in zip(*found, strict=True))
            logs -= logs.amax(0)
            step, inside = (high - low) / (points - 1), logs > -_NEGLIGIBLE
            low, high = free.where(inside, torch.inf).amin(0) - step, free.where(inside, -torch.inf).amax(0) + step
        means.append(((logs.exp() * places).sum(0) / logs.exp().sum(0)).cpu().numpy())
        free = _free_knots(free, logs.exp())
        places = torch.stack([program.places(each, batch, program.transform(free)) for each in draws])
        if (places == places[0]).all() and (places[0].diff(dim=0) >= 0).all():
            knots.append(places[0].T.cpu().numpy())
        else:  # quantiles carry over only to a count that rises with the position, and with nothing else
            even = torch.as_tensor(
                quantile_of(free.T.cpu().numpy(), (np.arange(_LEVELS)[:, None] + 0.5) / _LEVELS + 0 * means[-1])
            )
            knots.append(
                summarise(torch.cat([program.places(each, batch, program.transform(even)) for each in draws]))[1]
            )
    return np.concatenate(means), np.concatenate(knots)
