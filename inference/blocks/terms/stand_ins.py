"""Closed forms that stand in for the outputs of a program that have none, until the clusters are found."""

import math
from typing import Any

import numpy as np
import torch

from cobayes.inference.blocks.program.probe import Probe
from cobayes.inference.blocks.sparse.observations import Observations
from cobayes.inference.blocks.terms.base import Term
from cobayes.inference.blocks.terms.chain import StickyChain
from cobayes.inference.blocks.terms.counts import BetaPresence
from cobayes.inference.blocks.terms.effects import Effects
from cobayes.inference.blocks.terms.fisher import fisher_scores
from cobayes.inference.blocks.terms.gaussian_sum import GaussianSum, LabelParts
from cobayes.inference.blocks.terms.moments import Scale
from cobayes.inference.blocks.terms.multipliers import Multiplier
from cobayes.inference.blocks.terms.normal import BlockPrior
from cobayes.inference.blocks.terms.offsets import Offsets
from cobayes.inference.blocks.terms.persistence import Persistence
from cobayes.inference.blocks.terms.product import GammaProduct
from cobayes.inference.blocks.terms.scores import quantile_scores
from cobayes.inference.blocks.terms.weights import Sticks
from cobayes.inference.core.posterior import GammaFactor, NormalFactor, WishartFactor
from cobayes.models.components.offsets import normal_side, offset_unit
from cobayes.models.core.distributions import base_of
from cobayes.models.distributions.values import Levels

BLOCK_SITES = ("~mean", "~precision")
"""Those that an update reads before it writes them, and that so must follow when clusters are renumbered."""


def stand_in(output: Any, probe: Probe, seen: Observations) -> Term:
    """Its own sites begin with ``~``."""
    relation, clusters = seen.relation, probe.program.clusters
    if isinstance(output, tuple):
        axis = relation.axes.index(output[1])
        sticks = f"~{output[1]}_sticks", axis, torch.ones(clusters[axis] - 1, 2), seen
        if output[1] in probe.drawn.transitions:
            return StickyChain(*sticks, (f"~{output[1]}_stickiness", torch.ones(2)))
        return Sticks(*sticks)
    if output == "value":
        return _values(probe, seen)
    if not probe.varies_by_label(output):
        return BetaPresence("~presence", torch.full((*clusters, 2), 0.5), seen)
    vague = GammaFactor(torch.ones(1), torch.ones(1))
    activities = [[Multiplier(f"~{relation.role_of(axis)}_activity", vague)] for axis in relation.axes]
    persistence = Persistence.under("~persistence", vague, seen) if probe.program.reads_history else None
    return GammaProduct([Multiplier("~intensity", vague)], activities, seen, persistence)


def _values(probe: Probe, seen: Observations) -> Term:
    """A normal on the ranks of the values, or of their Fisher scores.

    It also fits the program's latent factors, which gradients are slow to find.
    """
    relation, clusters = seen.relation, probe.program.clusters
    value, own = probe.cell.value, LabelParts.of(probe, seen)
    own = own and own._replace(hidden=None)
    # Ranks would bend a strong covariate's line. Beside latent factors, the program's own effects are fitted.
    shifted = normal_side(value, relation)
    scores = quantile_scores(
        relation, (shifted.values if own and own.factors else shifted.net_values) if shifted else None
    )
    numbers = sum(probe.values[name].numel() for name in probe.program.block_sites if name in probe.uses("value"))
    has_shape = numbers > math.prod(clusters) * len(relation.value_names)  # its blocks have more than a location
    is_ranked = shifted or isinstance(base_of(value), Levels) or (own and own.factors)
    if has_shape and not is_ranked and not probe.program.is_dense and (fisher := fisher_scores(probe)).size:
        scores, has_shape = quantile_scores(relation, fisher), False
    size = scores.shape[1]
    mean, freedom = NormalFactor(torch.zeros(*clusters, size), torch.ones(clusters)), torch.tensor(size + 2.0)
    if own and own.factors and size == len(relation.value_names):
        unit = offset_unit(probe.cell.value, relation)
        precision, spread = WishartFactor(freedom, (unit**-2).diag() / freedom), unit.cpu().numpy()
        prior = BlockPrior(["~mean", "~shared_precision"], mean, precision)
        return GaussianSum(prior, own, Scale(scores * spread, np.zeros(size), spread), seen)

    offsets = []
    for axes in seen.roles if probe.varies_by_label("value") else ():
        count = relation.shape[axes[0]]
        narrow = NormalFactor(torch.zeros(count, size), 5 * torch.eye(size).expand(count, -1, -1))
        offsets.append(Offsets(f"~{relation.axes[axes[0]]}_offset", axes, narrow))
    effects = None if relation.covariates.empty else Effects.standing_in(size, seen)
    sites = ["~mean", "~shared_precision"]
    if has_shape:
        sites, freedom = list(BLOCK_SITES), freedom.expand(clusters)
    prior = BlockPrior(sites, mean, WishartFactor(freedom, torch.eye(size) / freedom[..., None, None]))
    return GaussianSum(prior, LabelParts(offsets, (), effects), Scale(scores, np.zeros(size), np.ones(size)), seen)
