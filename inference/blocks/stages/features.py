"""Training the networks that turn features into priors, on what a fit has found out about each label.

Each is trained on most labels, and kept as it was when it best predicted the others. One that never clearly beats
the plain prior there stays at 0, so useless features change nothing.
"""

import copy
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import pyro.distributions as dist
import torch
from pyro.params import param_with_module_name
from torch import Tensor

from cobayes.data import Relation
from cobayes.inference.blocks.plan import Plan
from cobayes.inference.blocks.stages.factors import settle
from cobayes.inference.blocks.stages.gradient import take_gradient_steps
from cobayes.inference.blocks.stages.start import Start
from cobayes.inference.blocks.state import Part, State
from cobayes.inference.core.posterior import Factor, GammaFactor, NormalFactor, Posterior
from cobayes.models.core.distributions import base_of, tensor
from cobayes.models.core.tracing import trace_of
from cobayes.models.families.informing import PriorNetwork, moved, prior_network

_TURNS, _HELD_OUT = 2, 0.2
_ROUNDS, _STEPS_A_ROUND, _PATIENCE = 40, 5, 4
_RATE, _DECAY = 0.02, 0.3
_LEAST_GAIN = 0.03
"""Nats for each held-out label. A training that gains less than this on the last one is the last."""

Score = Callable[[Tensor], Tensor]
"""How likely each label's cells are under some shifts: a log, up to a constant."""


def learn_from_features(start: Start) -> tuple[Start, dict[str, dict[str, Tensor]]]:
    """Train the networks and go on under their priors, in turn. Also returns each relation's networks' parameters."""
    priors = {name: _AmortisedPriors(plan.seen.relation) for name, plan in start.plans.items()}
    params: dict[str, dict[str, Tensor]] = {name: {} for name in priors}
    with start.driver.interruptible():
        for _ in range(_TURNS):
            plans = dict(start.plans)
            for name, own in priors.items():
                part = start.state.parts[name]
                if not own.is_done and not start.driver.interrupted and own.train(plans[name], part, start.state):
                    plans[name] = plans[name].at(part.posterior, own.shifts)
            is_last = plans == start.plans
            if not is_last:
                start = (settle if start.is_closed else take_gradient_steps)(replace(start, plans=plans))
            params = {name: dict(own.params) for name, own in priors.items()}
            if is_last:
                break
    return start, params


class _AmortisedPriors:
    """One relation's, for one restart.

    Attributes
    ----------
    shifts, params : dict
        What the networks give each site, and their values under the names that the program gives them.
    is_done : bool
        Whether another training would be in vain.
    """

    def __init__(self, relation: Relation) -> None:
        self.shifts: dict[str, Tensor] = {}
        self.params: dict[str, Tensor] = {}
        self.is_done = not relation.features
        sizes = {owner: len(relation.labels[owner]) for owner in relation.clusterings if owner in relation.features}
        self._held_out = {owner: torch.randperm(size) < _HELD_OUT * size for owner, size in sizes.items()}

    def train(self, plan: Plan, part: Part, state: State) -> bool:
        """Train every network afresh, and say whether any shift has changed."""
        program, relation, gain, changed = plan.program, plan.seen.relation, 0.0, False
        for site, axis, shape, score in _targets(plan, part, state):
            features = tensor(relation.encoded_features[axis].to_numpy())
            held_out = self._held_out[relation.owners[relation.axes.index(axis)]]
            network = _trained(prior_network(program.model, relation, axis, shape), features, score, held_out)
            with torch.no_grad():
                shift = network(features)
                before, self.shifts[site] = self.shifts.get(site, 0 * shift), shift
                gain = max(gain, float((score(shift) - score(before))[held_out].mean()))
            changed |= not torch.equal(shift, before)
            named: dict[str, Tensor] = {
                param_with_module_name(f"{site}_network", name): each for name, each in network.named_parameters()
            }
            named |= {f"buffer._networks.{site}.{name}": each for name, each in network.named_buffers()}
            self.params |= {name: each.detach().cpu() for name, each in named.items()}
        self.is_done = gain < _LEAST_GAIN
        return changed


def _targets(plan: Plan, part: Part, state: State) -> Iterator[tuple[str, str, torch.Size, Score]]:
    """Each site that features inform, with its axis and the shape of a label's shift. Sites are at their means."""
    program, means = plan.program, Posterior(part.posterior).means()
    with torch.no_grad(), plan.learned.active():
        nodes = trace_of(program.sample, {name: means[name] for name in program.sites}).nodes
    for axis, weights in nodes["_RETURN"]["value"].weights.items():
        if axis in program.relation.features:
            logs, now = weights.clamp(min=1e-300).log(), program.cluster_chances(axis, weights).clamp(min=1e-300).log()
            said = state.responsibilities[state.data.clustering_of[axis]].double().clamp(min=1e-30).log() - now
            yield f"{axis}_cluster", axis, logs.shape, lambda shift: (said + (logs + shift).log_softmax(1)).logsumexp(1)
    for name, axis in program.label_sites.items():
        if "before_features" in nodes[name]["infer"]:
            prior, unit = nodes[name]["infer"]["before_features"]
            evidence = _evidence(base_of(nodes[name]["fn"]), part.posterior[name])

            def score(shift: Tensor) -> Tensor:
                return evidence(moved(prior, unit * shift)).reshape(len(shift), -1).sum(1)

            yield name, axis, prior.event_shape, score


def _evidence(now: Any, factor: Factor) -> Callable[[Any], Tensor]:
    """Scores a prior by what the cells say of a site, which is its posterior less the prior that it has ``now``.

    Where no closed form sums the site out it is taken at its mean, and labels with few cells hold the network back.
    """
    if isinstance(factor, GammaFactor) and isinstance(now, dist.Gamma):
        exposure = (factor.rate - now.rate).clamp(min=0)
        return lambda prior: (
            now.concentration * (rate := base_of(prior).rate).log() - factor.shape * (rate + exposure).log()
        )
    if isinstance(factor, NormalFactor) and isinstance(now, dist.Normal | dist.MultivariateNormal):
        unexplained = torch.linalg.inv(factor.precision).diagonal(dim1=-2, dim2=-1) / now.variance
        gap, told = factor.loc - now.loc, (1 - unexplained).clamp(min=0)
        return lambda prior: (step := base_of(prior).loc - now.loc) * (gap - told * step / 2) / now.variance
    return lambda prior: prior.log_prob(factor.mean)


def _trained(network: PriorNetwork, features: Tensor, score: Score, held_out: Tensor) -> PriorNetwork:
    with torch.no_grad():
        plain = score(network(features))
    best, most, waited = copy.deepcopy(network), 0.0, 0
    optimiser = torch.optim.AdamW(network.parameters(), _RATE, weight_decay=_DECAY, fused=True)
    weights, nearest = (~held_out).double() / len(held_out), -math.inf
    for _ in range(_ROUNDS if held_out.sum() > 1 else 0):
        network.train()
        for _ in range(_STEPS_A_ROUND):
            optimiser.zero_grad()
            (-score(network(features)) @ weights).backward()
            optimiser.step()
        with torch.no_grad():
            gains = (score(network.eval()(features)) - plain)[held_out]
        gain, doubt = float(gains.mean()), float(gains.std()) / len(gains) ** 0.5
        if gain > max(most, 2 * doubt):
            best, most = copy.deepcopy(network), gain
        waited, nearest = 0 if gain > nearest + 1e-4 else waited + 1, max(nearest, gain)
        if waited >= _PATIENCE:
            break
    return best
