"""The blocks of normal values, under a Normal-Wishart prior.

The factor for a block's mean and precision is a joint Normal-Wishart, which is tighter than Eq. 20 of Suzuki et al.
(2012).
"""

import math
from collections.abc import Callable, Collection
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from cobayes.inference.blocks.program.probe import Probe
from cobayes.inference.blocks.sparse.observations import Memberships, Observations
from cobayes.inference.blocks.terms.base import Conjugate
from cobayes.inference.blocks.terms.moments import (
    NORMALS,
    Pattern,
    Quadratic,
    Scale,
    apply,
    normal_parameters,
    outer,
    patterns_of,
    standardised,
)
from cobayes.inference.blocks.terms.points import Point
from cobayes.inference.core.posterior import NormalFactor, WishartFactor
from cobayes.models.core.distributions import base_of, tensor
from cobayes.models.core.wishart import Wishart, as_wishart, inverse, log_determinant, normal

_WEIGHT_TURNS = 5


class BlockPrior(NamedTuple):
    """``sites`` are the mean, the precision and any ``weight``, which then multiplies that of the ``mean``."""

    sites: list[str]
    mean: NormalFactor
    precision: WishartFactor
    weight: Point | None = None

    @classmethod
    def of(cls, probe: Probe, names: Collection[str]) -> Self | None:
        """If these are two sites, and Normal-Wishart."""
        program = probe.program
        if len(names) != 2 or not set(names) <= set(program.sites):
            return None
        mean_site, precision_site = sorted(names, key=lambda name: program.sites[name].event_dim)
        blocks = program.clusters if precision_site in program.block_sites else ()
        size, drawn = len(program.relation.value_names), probe.values[precision_site]
        weight = Point.among(probe, probe.uses(("prior", mean_site)) - {precision_site})
        above = [precision_site, weight.site] if weight else [precision_site]
        wishart = probe.prior(precision_site, (Wishart, torch.distributions.Wishart))
        conditional = probe.prior(mean_site, NORMALS, given=above)
        if wishart is None or conditional is None or drawn.shape != (*blocks, size, size):
            return None
        shapes = {probe.values[mean_site].shape, conditional.loc.shape}
        if mean_site not in program.block_sites or shapes != {(*program.clusters, size)}:
            return None

        # The mean's prior must have a fixed centre, and a precision that is the block's times a weight.
        loc, precision = normal_parameters(conditional)
        multiple, passed = precision[..., 0, 0] / drawn[..., 0, 0], "precision_matrix" if size > 1 else "scale"

        def is_passed(build: Callable[[], Tensor]) -> bool:
            return probe.are_alike(
                lambda: (getattr(conditional, passed), getattr(base_of(normal(loc, build())), passed))
            )

        if probe.formulas.sources(loc) or not hasattr(conditional, passed):
            return None
        if weight:
            is_weighted, multiple = is_passed(lambda: probe.values[weight.site] * drawn), torch.ones_like(multiple)
        else:
            is_weighted = is_passed(lambda: multiple[..., None, None] * drawn) or is_passed(lambda: drawn)
        wishart = as_wishart(wishart, size).expand(blocks)
        factors = NormalFactor(loc, multiple, precision_site), WishartFactor(wishart.df, wishart.scale)
        return cls([mean_site, *above], *factors, weight) if is_weighted else None


class NormalBlocks(Conjugate):
    """Suzuki et al. (2012), Eq. 15, 16 and 18.

    The natural parameters are (weight, degrees of freedom, weight x mean, scatter + weight x mean mean'). If the
    prior has one precision for all blocks, what the blocks add to the second and the fourth is pooled.
    """

    def __init__(self, prior: BlockPrior, scale: Scale, seen: Observations) -> None:
        self.block_prior, self.sites, self.scale, self.seen = prior, prior.sites, scale, seen
        self.centre, self.spread = tensor(scale.centre), scale.unit
        self.size, self.units = len(self.centre), outer(self.spread, self.spread)
        self._is_shared, self._curvature = not prior.precision.df.dim(), torch.eye(self.size)
        built = seen.patterns if scale.values is seen.relation.values else {}
        if self._is_shared not in built:
            built[self._is_shared] = patterns_of(seen, scale.values, scale.centre, scale.spread, self._is_shared)
        self.patterns: list[Pattern] = built[self._is_shared]
        start = inverse(prior.precision.scale * self.units)
        self._shared_prior = prior.precision.df, start, self._wishart_normaliser(prior.precision.df, start)
        self._set_weight(len(prior.weight.nodes) // 2 if prior.weight else 0)
        self._last: tuple[Any, Quadratic] | None = None
        stretch = sum(each.values.shape[1] * np.log(scale.spread[each.have]).sum() for each in self.patterns)
        stretch += np.nansum(scale.values) if scale.of_logs else 0
        self._jacobian = -float(seen.whole.total(tensor(stretch)))

    def _set_weight(self, node: int) -> None:
        """Set the prior, at this node of any weight's grid."""
        _, mean, precision, point = self.block_prior
        weight = (mean.precision * point.values[node] if point else mean.precision).unsqueeze(-1)
        loc = (mean.loc - self.centre) / self.spread
        scatter = self._shared_prior[1] + weight.unsqueeze(-1) * outer(loc, loc)
        freedom = precision.df.unsqueeze(-1).expand_as(weight)
        self._node, self.prior = node, torch.cat([weight, freedom, weight * loc, scatter.flatten(-2)], -1)
        self._prior_parts = self._split(self.prior)
        vars(self).pop("_prior_normaliser", None)

    def all_values(self) -> Tensor:
        """Every present cell's standardised value, shape (components, cells), with 0 for a blank."""
        if len(self.patterns) == 1 and self.patterns[0].values.shape == self.scale.values.shape[::-1]:
            return self.patterns[0].values
        return standardised(
            self.scale.values, self.scale.centre, self.scale.spread, self.patterns[0].values.dtype
        ).nan_to_num_()

    def _split(self, natural: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        weight, freedom, first = natural[..., 0], natural[..., 1], natural[..., 2 : 2 + self.size]
        loc = first / weight.unsqueeze(-1)
        scatter = natural[..., 2 + self.size :].unflatten(-1, (self.size, self.size)) - outer(loc, first)
        return weight, freedom, loc, scatter

    def _wishart_normaliser(self, freedom: Tensor, scatter: Tensor) -> Tensor:
        gammas = ((freedom.unsqueeze(-1) - torch.arange(self.size)) / 2).lgamma().sum(-1)
        return gammas - freedom * (log_determinant(scatter) + self.size * math.log(math.pi)) / 2

    def log_normaliser(self, natural: Tensor) -> Tensor:
        weight, freedom, _, scatter = self._split(natural)
        if self._is_shared:  # with the shared precision held at its mean, as merges need it
            return -((self._curvature * scatter).sum((-2, -1)) + self.size * weight.log()) / 2
        return self._wishart_normaliser(freedom, scatter) - self.size * weight.log() / 2

    def _pool(self, weight: Tensor, freedom: Tensor, scatter: Tensor) -> tuple[Tensor, Tensor, float]:
        """The shared precision's degrees of freedom and scatter, and the evidence."""
        before, (first_freedom, start, normaliser) = self._prior_parts, self._shared_prior
        freedom = first_freedom + (freedom - before[1]).sum()
        scatter = start + (scatter - before[3]).flatten(0, -3).sum(0)
        self._curvature = freedom * inverse(scatter)
        gain = self._wishart_normaliser(freedom, scatter) - normaliser
        return freedom, scatter, float(gain - self.size * (weight / before[0]).log().sum() / 2)

    def expectation(self, posterior: Any) -> Quadratic:
        """E[log Normal(y | mean, precision)] in standardised units."""
        mean, precision = (
            (posterior[name] for name in self.sites[:2]) if self.sites[0] in posterior else self.block_prior[1:3]
        )
        if self._last is None or self._last[0] is not mean:
            scale, loc = precision.scale * self.units, (mean.loc - self.centre) / self.spread
            curvature = precision.df[..., None, None] * scale
            linear = apply(curvature, loc)
            digammas = ((precision.df.unsqueeze(-1) - torch.arange(self.size)) / 2).digamma().sum(-1)
            volume = digammas + log_determinant(scale) - self.size * math.log(math.pi)
            constant = (volume - (linear * loc).sum(-1) - self.size / mean.precision) / 2
            self._last = (mean, Quadratic(constant, linear, curvature.expand(*linear.shape, -1)))
        return self._last[1]

    def add_scores(self, scores: Tensor, axis: int, memberships: Memberships, posterior: Any) -> None:
        full = self.expectation(posterior)
        for pattern in self.patterns:
            pattern.features.add_scores(scores, axis, memberships, pattern.table(full))

    def _fitted(self) -> tuple[Tensor, Tensor, Tensor, Tensor, float]:
        """The posterior's weight, degrees of freedom, mean and scatter; and the evidence, with any weight's prior."""
        weight, freedom, loc, scatter = self._split(self.prior + self.statistics)
        if self._is_shared:
            freedom, scatter, evidence = self._pool(weight, freedom, scatter)
        else:
            evidence = self.evidence()
        point = self.block_prior.weight
        return weight, freedom, loc, scatter, evidence + (float(point.logs[self._node]) if point else 0.0)

    def _with_best_weight(self, point: Point) -> tuple[Tensor, Tensor, Tensor, Tensor, float]:
        """As `_fitted`, after any steps of MacKay's (1992) update of the weight that raise the evidence."""
        best = self._fitted()
        for _ in range(_WEIGHT_TURNS):
            (weight, freedom, loc, scatter, _), node = best, self._node
            gaps = loc - self._prior_parts[2]
            squares = (freedom * (gaps * apply(inverse(scatter), gaps)).sum(-1)).sum()
            determined = self.size * (self.statistics[..., 0] / weight).sum()
            proposed = int((point.logs + (determined * point.values.log() - squares * point.values) / 2).argmax())
            if proposed == node:
                break
            self._set_weight(proposed)
            if (found := self._fitted())[-1] <= best[-1]:
                self._set_weight(node)
                break
            best = found
        return best

    def fit_blocks(self, memberships: Memberships, posterior: Any, learns_weight: bool) -> float:
        """The global step, for the values in ``patterns``."""
        full = self.expectation(posterior) if any(pattern.lack for pattern in self.patterns) else None
        parts = zip(*(pattern.sums(memberships, full) for pattern in self.patterns), strict=True)
        count, first, second, entropy = (sum(each[1:], each[0]) for each in parts)
        count = count.unsqueeze(-1)
        self.statistics = self.seen.total(torch.cat([count, count, first, second.flatten(-2)], -1))

        point = self.block_prior.weight
        fitted = self._with_best_weight(point) if point and learns_weight else self._fitted()
        weight, freedom, loc, scatter, evidence = fitted
        mean = NormalFactor(self.centre + self.spread * loc, weight, self.sites[1])
        precision = WishartFactor(freedom, inverse(scatter) / self.units)
        posterior[self.sites[0]] = self.seen.mirrored(mean)
        posterior[self.sites[1]] = precision if self._is_shared else self.seen.mirrored(precision)
        if point:
            posterior[point.site] = point.at(point.nodes[self._node])
        return evidence + float(self.seen.whole.total(tensor(entropy))) + self._jacobian
