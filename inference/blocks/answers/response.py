"""The posterior of the sites that all cells share, by linear response (Giordano et al. 2015).

Mean field takes a slope as independent of the offsets and the blocks that could stand in for it. It so is far too sure
of the slope, and its sweeps approach it slowly. The inverse of the ELBO's curvature gives the covariance that mean
field leaves out, and one of Newton's steps to the mean. Only the shared sites' columns of it are needed.
"""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from pyro import poutine
from pyro.poutine.util import site_is_subsample
from torch import Tensor

from cobayes.inference.blocks.gradient.minibatches import Sampled
from cobayes.inference.blocks.plan import Plan
from cobayes.inference.blocks.program.program import Program
from cobayes.inference.blocks.restart import Restart
from cobayes.inference.blocks.sparse.observations import Observations
from cobayes.inference.blocks.terms import effects
from cobayes.inference.core.driver import Options
from cobayes.inference.core.posterior import FreeFactor, NormalFactor
from cobayes.models.families.blocks import open_grid

_SCALE_DRAWS = 32
_WORK, _MOST_PAIRS = 20_000, 4
"""The ELBO is averaged over pairs of opposite draws, until so many entries have been scored."""
_MOST_TURNS, _RESIDUAL = 200, 0.02


@dataclass(frozen=True)
class Response:
    """In unconstrained coordinates, a site is its mean-field draw + ``shifts`` + standard normals x ``loadings``.

    The ``shared`` sites have their mean-field centre in place of that draw.
    """

    shared: dict[str, Tensor]
    shifts: dict[str, Tensor]
    loadings: dict[str, Tensor]
    transforms: dict[str, Any]

    def applied(self, draws: Mapping[str, Tensor], paired: bool) -> dict[str, Tensor]:
        """To joint draws of the sites."""
        count, size = len(next(iter(draws.values()))), len(next(iter(self.loadings.values())))
        noise, found = torch.randn(count, size), dict(draws)
        if paired:
            noise[1::2] = -noise[: count // 2 * 2 : 2]
        for name in self.transforms.keys() & draws.keys():
            transform = self.transforms[name]
            own = self.shared[name] if name in self.shared else transform.inv(draws[name])
            found[name] = transform(own + self.shifts[name] + torch.tensordot(noise, self.loadings[name], 1))
        return found


def linear_response(program: Program, restart: Restart) -> Response | None:
    """None if no shared site has a mean-field normal."""
    posterior, normal = restart.posterior, _normal_sites(program, restart)
    shared = [
        name
        for name in normal
        if name not in (*program.block_sites, *program.label_sites)
        and "sticks_of" not in program.sites[name].role
        and (isinstance(posterior[name], FreeFactor) or name == effects.SITE)
    ]
    if not shared or program.is_dense:
        return None
    plan = Plan(program.trained(posterior.params), Observations(program.relation), Options("svi"))
    in_cells = set().union(*(plan.probe.uses(output) for output in program.outputs if isinstance(output, str)))
    direct = [name for name in shared if name in in_cells]
    above = [name for name in shared if name not in in_cells and not posterior[name].mean.dim()]
    others = [name for name in normal if name in in_cells and name not in shared]
    found = _response(plan, restart, direct + above, others) if above else None
    return found or (_response(plan, restart, direct, others) if direct else None)


def _response(plan: Plan, restart: Restart, shared: list[str], others: list[str]) -> Response | None:
    """None if the ELBO does not curve as at a maximum."""
    posterior, names = restart.posterior, shared + others
    drawn, locs = posterior.draw(_SCALE_DRAWS), {name: posterior[name].tensors()["loc"] for name in names}
    scales = [posterior[name].tensors().get("scale", drawn[name].std(0)) for name in names]
    sizes, count = [each.numel() for each in scales], sum(locs[name].numel() for name in shared)
    unit = torch.cat([each.flatten() for each in scales])

    def by_site(flat: Tensor) -> dict[str, Tensor]:
        parts = zip(names, (flat * unit).split(sizes, -1), strict=True)
        return {name: each.reshape((*flat.shape[:-1], *locs[name].shape)) for name, each in parts}

    def free_at(flat: Tensor) -> dict[str, Tensor]:
        return {name: locs[name] + each for name, each in by_site(flat).items()}

    with torch.enable_grad():
        point = torch.zeros(2, len(unit), requires_grad=True)  # how far each mean and each scale moves, in scales
        (gradient,) = torch.autograd.grad(_negative_elbo(plan, restart, free_at, point), point, create_graph=True)

        def curvature(vector: Tensor) -> Tensor:
            return torch.autograd.grad(gradient, point, vector, retain_graph=True)[0]

        columns = torch.stack([_solved(curvature, point.shape, at) for at in range(count)])
    covariance = columns[:, 0, :count]
    root, failed = torch.linalg.cholesky_ex((covariance + covariance.T) / 2)
    if failed or not columns.isfinite().all():
        return None
    loadings = torch.linalg.solve_triangular(root, columns[:, 0], upper=False)
    step = -columns.flatten(1) @ gradient.detach().flatten()
    shifts = torch.linalg.solve_triangular(root, step.unsqueeze(1), upper=False)[:, 0] @ loadings
    transforms = {name: plan.program.sites[name].transform for name in names}
    return Response({name: locs[name] for name in shared}, by_site(shifts), by_site(loadings), transforms)


def _normal_sites(program: Program, restart: Restart) -> list[str]:
    """But for the labels' latent factors, whose product has no one optimum."""
    return [
        name
        for name, factor in restart.posterior.items()
        if isinstance(factor, FreeFactor | NormalFactor)
        and not factor.is_point
        and not (name in program.label_sites and factor.mean.dim() > 2)
    ]


def _negative_elbo(
    plan: Plan, restart: Restart, free_at: Callable[[Tensor], dict[str, Tensor]], point: Tensor
) -> Tensor:
    """Under fixed noise of +-1, which is exact for a site's own quadratic. All other sites are held at their means.

    Blocks without cells are left out. They only repeat their prior, and would pin any site that it depends on.
    """
    program, term, means = plan.program, plan.gradient(), restart.posterior.means()
    moving = free_at(point[0]).keys()
    pieces = zip(plan.terms, term.pieces, strict=True)
    term.pieces = [piece for output, piece in pieces if plan.probe.uses(output) & moving]
    pairs = max(1, min(_MOST_PAIRS, _WORK // program.relation.entries))
    is_used = torch.zeros(program.clusters, dtype=torch.bool)
    occupied = [restart.occupied[owner] for owner in program.relation.owners]
    is_used[torch.meshgrid(*occupied, indexing="ij")] = True
    if not program.relation.directed:
        first, second = (open_grid(program.clusters)[axis] for axis in program.relation.pair)
        is_used &= first <= second
    total = -point[1].log1p().sum()
    for _ in range(pairs):
        for piece in term.pieces:
            piece.prepare(plan.part([], {}).memberships(restart.responsibilities))
            if isinstance(piece, Sampled):
                piece.batch_size = sys.maxsize
                piece.held = piece.minibatch()
        noise = torch.randn(point.shape[1]).sign() * (1 + point[1])
        for free in (free_at(point[0] + noise), free_at(point[0] - noise)):
            values = {name: program.sites[name].transform(each) for name, each in free.items()}
            trace = poutine.trace(poutine.condition(term.objective, means | values)).get_trace(program.relation)
            trace.compute_log_prob()
            for name, site in trace.nodes.items():
                if "log_prob" in site and not site_is_subsample(site):
                    logs = site["log_prob"]
                    if name in moving:
                        jacobian = program.sites[name].transform.log_abs_det_jacobian(free[name], values[name])
                        logs = logs + jacobian.reshape(*logs.shape, -1).sum(-1)
                    total = total - (logs[is_used] if name in program.block_sites else logs).sum() / (2 * pairs)
    return total


def _solved(curvature: Callable[[Tensor], Tensor], shape: torch.Size, column: int) -> Tensor:
    """One column of the curvature's inverse, by conjugate gradients."""
    found, residual = torch.zeros(shape), torch.zeros(shape)
    residual[0, column] = 1
    direction, squared = residual, 1.0
    for _ in range(_MOST_TURNS):
        product = curvature(direction)
        if (along := float((direction * product).sum())) <= 0:
            return found * torch.nan
        found, residual = found + squared / along * direction, residual - squared / along * product
        before, squared = squared, float(residual.square().sum())
        if squared < _RESIDUAL**2:
            break
        direction = residual + squared / before * direction
    return found
