"""A block model's restart from a user's own draws."""

import math
from collections.abc import Mapping

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from cobayes.data import InputError, Relation, Relations
from cobayes.data.core.errors import listing
from cobayes.inference.blocks.plan import Plan
from cobayes.inference.blocks.program.program import Program
from cobayes.inference.blocks.restart import Restart
from cobayes.inference.blocks.sparse.observations import Observations
from cobayes.inference.blocks.state import State
from cobayes.inference.core.driver import Options, Run
from cobayes.inference.core.posterior import Posterior

_SWITCHED = 0.1
"""The share of labels that renumbering may bring into agreement, by chance alone."""


def restart_of(
    data: Relations, programs: Mapping[str, Program], posterior: Posterior, draws: Mapping[str, Tensor]
) -> Restart:
    """With each label's share of the draws in each cluster. One plain clustering may be inferred from the rest."""
    found, missing = {}, []
    for clustering, (name, axis) in data.leaders.items():
        count = programs[name].clusters[data[name].axes.index(axis)]
        found[clustering] = _memberships(data[name], axis, count, f"{clustering}_cluster", draws)
        if count > 1 and f"{clustering}_cluster" not in draws:
            missing.append(clustering)
    if missing:
        is_plain = data.is_alone and not (data.moving or programs[""].is_dense or missing[0] in data.shared)
        if len(missing) > 1 or not is_plain:
            sites = listing(f"{each}_cluster" for each in missing)
            raise InputError(f"There are no draws of {sites}. Give the assignments too, as model.guide does.")
        found[missing[0]] = _inferred(data, programs[""], posterior, found, missing[0])
    return Restart(found, posterior, Run(converged=True, external=True))


def _inferred(
    data: Relations, program: Program, posterior: Posterior, others: Mapping[str, Tensor], axis: str
) -> Tensor:
    """By a local step."""
    program = program.trained(posterior.params).held_at(posterior.means())
    plan = Plan(program, Observations(program.relation), Options("svi"))
    term = plan.gradient()
    part = plan.part([term, *plan.prior_logits], {})
    for piece in term.pieces:
        piece.prepare(part.memberships(others))
    term.take(posterior)
    return State(data, others, {"": part}).scores(axis).softmax(1)


def _memberships(relation: Relation, axis: str, count: int, name: str, draws: Mapping[str, Tensor]) -> Tensor:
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
    # With the numbers as they are, and under their best matching: how many labels each draw memberships with the last.
    shared = (members.mT @ members[-1]).numpy()
    gains = [each[linear_sum_assignment(each, maximize=True)].sum() - each.trace() for each in shared]
    if np.mean(gains) > _SWITCHED * shape[0]:
        raise InputError(
            f"The draws of {name!r} swap their cluster numbers within a chain, so they cannot be averaged. Pass each "
            "stretch with one numbering as a chain of its own."
        )
    return members.mean(0)
