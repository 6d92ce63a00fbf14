"""Closed forms that stand in for the outputs of a program that have none, until the clusters are found."""

from typing import Any

import numpy as np
import torch

from cobayes.inference.blocks.conjugate.activity import ActivityPresence
from cobayes.inference.blocks.conjugate.bursts import BurstPresence
from cobayes.inference.blocks.conjugate.chain import StickyChain
from cobayes.inference.blocks.conjugate.normal import NormalValues, Scale
from cobayes.inference.blocks.conjugate.offsets import OffsetValues
from cobayes.inference.blocks.conjugate.tastes import LabelPriors, TasteValues
from cobayes.inference.blocks.conjugate.terms import BetaPresence, Observations, Sticks, Term
from cobayes.inference.blocks.program.probe import Probe
from cobayes.inference.blocks.search.scores import quantile_scores
from cobayes.inference.core.posterior import GammaFactor, NormalFactor, WishartFactor
from cobayes.models.likelihoods.offsets import offset_unit


def stand_in(output: Any, probe: Probe, seen: Observations) -> Term:
    """Its own sites begin with ``~``."""
    relation, clusters = probe.program.relation, probe.program.clusters
    if isinstance(output, tuple):
        axis = relation.axes.index(output[1])
        sticks = f"~{output[1]}_sticks", axis, torch.ones(clusters[axis] - 1, 2)
        if output[1] in probe.drawn.transitions:
            return StickyChain(*sticks, relation, (f"~{output[1]}_stickiness", torch.ones(2)))
        return Sticks(*sticks, seen.whole)
    if output == "value":
        return _values(probe, seen)
    if probe.varies_by_label(output):
        priors = [GammaFactor(torch.ones(shape), torch.ones(shape)) for shape in (clusters, *zip(relation.shape))]
        sites = ["~intensity", *(f"~{relation.role_of(axis)}_activity" for axis in relation.axes)]
        return BurstPresence(sites, priors, seen, {}) if relation.moving else ActivityPresence(sites, priors, seen)
    return BetaPresence("~presence", torch.full((*clusters, 2), 0.5), seen)


def _values(probe: Probe, seen: Observations) -> Term:
    """A normal on the values' ranks. It also fits the program's own tastes, which gradient steps are slow to find."""
    relation, clusters = probe.program.relation, probe.program.clusters
    scores, own = quantile_scores(relation), LabelPriors.recognise(probe)
    size = scores.shape[1]
    mean, freedom = NormalFactor(torch.zeros(*clusters, size), torch.ones(clusters)), torch.tensor(size + 2.0)
    if own and own.tastes and size == len(relation.value_names):
        unit = offset_unit(probe.cell.value, relation)
        prior, spread = (mean, WishartFactor(freedom, (unit**-2).diag() / freedom)), unit.cpu().numpy()
        return TasteValues(
            ["~mean", "~shared_precision"], prior, seen, Scale(scores * spread, np.zeros(size), spread), own=own
        )
    freedom = freedom.expand(clusters)
    prior = mean, WishartFactor(freedom, torch.eye(size) / freedom[..., None, None])
    arguments = ["~mean", "~precision"], prior, seen, Scale(scores, np.zeros(size), np.ones(size))
    if not probe.varies_by_label("value"):
        return NormalValues(*arguments)
    offsets = {
        axis: (f"~{name}_offset", NormalFactor(torch.zeros(count, size), 5 * torch.eye(size).expand(count, -1, -1)))
        for axis, (name, count) in enumerate(zip(map(relation.role_of, relation.axes), relation.shape, strict=True))
    }
    return OffsetValues(*arguments, offsets)
