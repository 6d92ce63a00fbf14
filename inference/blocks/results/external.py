"""A block model's restart from a user's own draws."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from cobayes.data import InputError, Relation, Relations
from cobayes.data.core.errors import listing
from cobayes.inference.blocks.conjugate.terms import Observations
from cobayes.inference.blocks.plan import Plan
from cobayes.inference.blocks.program.program import Program
from cobayes.inference.blocks.restart import Restart
from cobayes.inference.blocks.sparse.cells import working_precision
from cobayes.inference.blocks.state import State
from cobayes.inference.core.driver import Options, Run
from cobayes.inference.core.posterior import Posterior
from cobayes.models.families.block_model import BlockModel, truncations
from cobayes.models.families.linking import leaders_of

_SWITCHED = 0.1
"""The share of labels that renumbering may bring into agreement, by chance alone."""


def restart_of(program: Program, posterior: Posterior, draws: Mapping[str, Tensor]) -> Restart:
    """With each label's share of the draws in each cluster. One clustering may be inferred from the rest."""
    relation, shares, missing = program.relation, {}, []
    for axis in relation.clusterings:
        count = program.clusters[relation.axes.index(axis)]
        shares[axis] = _shares(relation, axis, count, f"{axis}_cluster", draws)
        missing += [axis] * (count > 1 and f"{axis}_cluster" not in draws)
    if len(missing) > 1 or (missing and (missing[0] in relation.shared or program.is_dense or relation.moving)):
        raise InputError(
            f"There are no draws of {listing(f'{axis}_cluster' for axis in missing)}. Give the assignments too."
        )
    if missing:
        plan = Plan(
            program.trained(posterior.params).held_at(posterior.means()), Observations(relation), Options("svi")
        )
        term = plan.gradient()
        for piece in term.pieces:
            piece.prepare([shares[owner] for owner in relation.owners])
        term.take(posterior)
        state = State(
            relation,
            {axis: each.to(working_precision(relation)) for axis, each in shares.items()},
            {},
            [term, *plan.leanings],
        )
        shares[missing[0]] = state.scores(missing[0]).double().softmax(1)
    return Restart(shares, posterior, Run(converged=True, external=True))


def joint_restart_of(model: BlockModel, data: Relations, posterior: Posterior, draws: Mapping[str, Tensor]) -> Restart:
    """Likewise for several relations, all of whose assignments must be given."""
    counts, shares = truncations(model, data), {}
    for clustering, (name, axis) in leaders_of(data).items():
        if counts[clustering] > 1 and f"{clustering}_cluster" not in draws:
            raise InputError(f"There are no draws of '{clustering}_cluster'. Give the assignments too.")
        shares[clustering] = _shares(data[name], axis, counts[clustering], f"{clustering}_cluster", draws)
    return Restart(shares, posterior, Run(converged=True, external=True))


def _shares(relation: Relation, axis: str, count: int, name: str, draws: Mapping[str, Tensor]) -> Tensor:
    """Even ones, without any draws."""
    shape = relation.members[relation.axes.index(axis)], count
    if name not in draws:
        return torch.full(shape, 1 / count)
    if axis not in relation.moving or draws[name][0].numel() != shape[0]:
        return _frequencies(name, draws[name], shape)
    return _frequencies(
        name, draws[name].reshape(len(draws[name]), len(relation.labels[axis]), -1).mT.flatten(1), shape
    )


def _frequencies(name: str, drawn: Tensor, shape: tuple[int, int]) -> Tensor:
    """From draws of each label's cluster, or of its probabilities."""
    if drawn[0].numel() == math.prod(shape) and drawn.shape[-1] == shape[1] and (shape[1] > 1 or drawn.any()):
        return drawn.reshape(-1, *shape).mean(0)
    if drawn[0].numel() != shape[0] or not torch.isin(drawn, torch.arange(shape[1])).all():
        raise InputError(f"Each draw of {name!r} must give {shape[0]:,} labels a cluster from 0 to {shape[1] - 1}.")
    members = torch.nn.functional.one_hot(drawn.reshape(-1, shape[0]).long(), shape[1]).double()
    # With the numbers as they are, and under their best matching: how many labels each draw shares with the last.
    shared = (members.mT @ members[-1]).numpy()
    gains = [each[linear_sum_assignment(each, maximize=True)].sum() - each.trace() for each in shared]
    if np.mean(gains) > _SWITCHED * shape[0]:
        raise InputError(
            f"The draws of {name!r} swap their cluster numbers within a chain, so they cannot be averaged. Pass each "
            "stretch with one numbering as a chain of its own."
        )
    return members.mean(0)
