"""Sweeps of the programs' own terms, with gradient steps for the sites that have no closed form."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from cobayes.inference.blocks.gradient.term import GradientTerm
from cobayes.inference.blocks.stages.start import Start
from cobayes.inference.blocks.state import State

_LITTLE_WORK, _CANDIDATES = 2**20, 6
"""Where a local step would take more log probabilities than this, it scores only so many clusters for each label."""
_WORK_A_SWEEP = 2**26
"""Where it would still take more than this, the labels take turns to move."""
_SETTLED, _LEVEL = 30, 4
"""The multiples of the least gain below which the guide has settled, and below which its steps slow down."""


def take_gradient_steps(start: Start) -> Start:
    """The guide settles on the start's clusters before they may move, or its first, wide draws would scatter them."""
    if start.is_closed or any(plan.program.is_dense for plan in start.plans.values()):
        return start
    parts, stepped = {}, dict[str, GradientTerm]()
    for name, part in start.state.parts.items():
        plan = start.plans[name]
        known = {site: factor for site, factor in part.posterior.items() if site in plan.program.sites}
        if not plan.is_closed:
            stepped[name], earlier = plan.gradient(), (start.earlier or {}).get(name, {})
            stepped[name].begin(part.memberships(start.state.responsibilities), {**earlier, **known}, plan.options)
        kept = part.still_propagated(plan.kept)
        parts[name] = plan.part([*kept, stepped[name]] if name in stepped else kept, known)
    pieces = [piece for term in stepped.values() for piece in term.pieces]
    if sum(piece.work for piece in pieces) > _LITTLE_WORK:
        for piece in pieces:
            piece.candidates = _CANDIDATES
    turns = max(1, math.ceil(sum(piece.work for piece in pieces) / _WORK_A_SWEEP))
    is_settled, turn = False, 0

    def sweep(state: State) -> State:
        def choose(clustering: str, scores: Tensor) -> Tensor:
            labels = torch.arange(len(scores)).unsqueeze(1) % len(state.data.labels[clustering])
            new = state.damped(0.5)(clustering, scores)
            return new.where(labels % turns == turn % turns, state.responsibilities[clustering])

        for piece in pieces:
            piece.turn = turn % turns, turns
        return state.global_step(state.local_step(choose) if is_settled else None)

    def conclude(state: State, gain: float) -> State | None:
        nonlocal is_settled, turn
        noise = math.hypot(*(term.noise for term in stepped.values()))
        least_gain = _LEVEL * start.least_gain + noise if is_settled else -math.inf
        are_level = [term.stepper.judge(state.bound, least_gain) for term in stepped.values()]
        turn, is_settled = turn + is_settled, is_settled or gain < _SETTLED * start.least_gain + noise
        return None if all(are_level) and turn >= turns else state

    start = replace(start, state=replace(start.state, parts=parts).global_step()).swept(sweep, conclude)
    plans, parts = dict(start.plans), dict(start.state.parts)
    for name, term in stepped.items():
        parts[name] = parts[name]._replace(posterior=parts[name].posterior | term.factors())
        plans[name] = plans[name].with_params(term.learned.values())
    return replace(start, plans=plans, state=replace(start.state, parts=parts))
