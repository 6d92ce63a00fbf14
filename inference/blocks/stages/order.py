"""A start from beginning to end. ``python benchmarks/stages.py`` leaves out each stage that could be spared."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import torch
from torch import Tensor

from cobayes.data import Relations
from cobayes.inference.blocks.plan import Plan
from cobayes.inference.blocks.restart import Restart
from cobayes.inference.blocks.stages import spectral
from cobayes.inference.blocks.stages.annealing import anneal
from cobayes.inference.blocks.stages.dense import fit_densely
from cobayes.inference.blocks.stages.factors import add_factors, refresh_feedback, search_by_presence
from cobayes.inference.blocks.stages.features import learn_from_features
from cobayes.inference.blocks.stages.gradient import take_gradient_steps
from cobayes.inference.blocks.stages.reduction import merge_before_map, merge_by_gradient
from cobayes.inference.blocks.stages.search import (
    finest_unmerged,
    search,
    search_from_extremes,
    search_from_few_clusters,
)
from cobayes.inference.blocks.stages.sparse import begin_at_spectrum, propagate_beliefs
from cobayes.inference.blocks.stages.start import Start, searching
from cobayes.inference.blocks.state import State
from cobayes.inference.core.driver import Driver
from cobayes.inference.core.posterior import Factor
from cobayes.models.families.linking import Names

STAGES: list[Callable[[Start], Start]] = [
    begin_at_spectrum,
    anneal,
    search,
    search_from_extremes,
    search_from_few_clusters,
    propagate_beliefs,
    add_factors,
    search_by_presence,
    refresh_feedback,
    merge_before_map,
    take_gradient_steps,
    merge_by_gradient,
    fit_densely,
]
"""One that does not apply to a fit returns the start as it is."""

_TOLERANCE, _LEAST_GAIN = 1e-4, 0.05
"""A fit has converged when no move helps, and a sweep gains less than this for each entry, or than this in all."""
_PLENTY = 50_000
"""Expanded sweeps leave no long creep behind their small gains, so with so many entries twice the tolerance will do."""


def begin(data: Relations, plans: Mapping[str, Plan], driver: Driver, earlier: Restart | None) -> Start:
    """At k-means on a spectral embedding, or where an earlier fit ended."""
    posteriors, plans = {}, dict(plans)
    for name, plan in plans.items():
        names = Names(data, name)
        posteriors[name] = names.own(earlier.posterior) if earlier else {}
        plans[name] = plan.with_params(names.own(earlier.posterior.params) if earlier else {})
    points = spectral.embed(data, plans)
    if earlier is None:
        responsibilities = spectral.k_means(plans, points)
    else:
        responsibilities = {name: each.to(points[name].dtype) for name, each in earlier.responsibilities.items()}
    parts = {name: plan.part(searching(plan), _carried(plan, posteriors[name])) for name, plan in plans.items()}
    state = State(data, responsibilities, parts).global_step()
    start = Start(driver, plans, 0.0, points, state, posteriors if earlier else None, is_placed=bool(earlier))

    entries = sum(plan.seen.whole.cells(plan.seen.relation)[0] for plan in plans.values())
    usual = max(_LEAST_GAIN, _TOLERANCE * (1 + start.expands * min(1, entries / _PLENTY)) * entries)
    return replace(start, least_gain=driver.options.tolerance * entries if driver.options.tolerance else usual)


def _carried(plan: Plan, earlier: Mapping[str, Factor]) -> dict[str, Factor]:
    """An earlier fit's blocks that the search does not fit go along, so that they follow their clusters' order."""
    searched, shape = {site for term in searching(plan) for site in term.sites}, torch.Size(plan.program.clusters)
    return {
        name: earlier[name]
        for name in plan.program.block_sites
        if name in earlier.keys() - searched
        and all(each.shape[: len(shape)] == shape for each in earlier[name].tensors().values())
    }


def run_stages(start: Start) -> Start:
    """All of them."""
    for stage in STAGES:
        start = stage(start)
    return start


def finish(start: Start, kept: Callable[[Start, dict[str, dict[str, Tensor]]], Restart]) -> Restart:
    """What is ``kept`` of the last state and of any finer one that predictions average, each with its features."""
    restart = replace(kept(*learn_from_features(start)), allowance=start.allowance)
    if finer := finest_unmerged(start):
        return replace(restart, unmerged=kept(*learn_from_features(replace(start, state=finer))))
    return restart
