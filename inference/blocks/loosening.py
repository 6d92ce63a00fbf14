"""Lowering a default prior's hold on the blocks' means, where they lie much further apart than it allows."""

from collections.abc import Mapping
from typing import Any

from cobayes.data import Relations
from cobayes.inference.blocks.conjugate.normal import NormalValues, apply
from cobayes.inference.blocks.plans import Plans
from cobayes.inference.blocks.state import State
from cobayes.models.families.block_model import BlockModel, parts_of
from cobayes.models.families.linking import Data

_MUCH = 6
"""By how many times the weight that the blocks imply must fall short of the prior's."""
_MEANT = 5
"""A higher weight than this is no vague default, and stays."""


def implied_weights(plans: Plans, state: State) -> dict[str, float]:
    """By relation, a ``mean_weight`` that suits its blocks, if its likelihood loosens and has one that is far too high.

    That is the inverse of the mean square of how far they lie from the centre, in the noise's own units.
    """
    found = {}
    for place, plan in plans:
        likelihood, term = getattr(plan.program.model, "likelihood", None), plan.search and plan.search[-1]
        if getattr(likelihood, "loosens", False) and isinstance(term, NormalValues) and plan.closed.get("value"):
            own: dict[str, Any] = place.own(state.posterior)
            mean, precision = (own[name] for name in term.sites[:2])
            prior = term.prior_factors[0]
            counts = mean.precision - prior.precision
            unshrunk = (mean.mean - prior.loc) * (mean.precision / counts.clamp(min=1)).unsqueeze(-1)
            squares = (unshrunk * apply(precision.mean, unshrunk)).mean(-1) - 1 / counts
            weight = float(plan.seen.whole.agreed(1 / squares[counts > 1].mean()))
            if 0 < _MUCH * weight < float(prior.precision.min()) <= _MEANT:
                found[place.name] = float(f"{max(weight, 1e-6):.2g}")
    return found


def weights_of(model: BlockModel, data: Data) -> dict[str, float]:
    """Those of the likelihoods that loosen."""
    likelihoods: dict[str, Any] = {
        name: getattr(own, "likelihood", None) for name, (own, _) in parts_of(model, data).items()
    }
    return {
        name: each.mean_weight
        for name, each in likelihoods.items()
        if getattr(each, "loosens", False) and _has_values(data, name)
    }


def _has_values(data: Data, name: str) -> bool:
    return bool((data[name] if isinstance(data, Relations) else data).value_names)


def loosen(model: Any, data: Data, weights: Mapping[str, float]) -> None:
    """Give a private copy of a model these weights."""
    if now := weights_of(model, data):
        changed = {name: weight for name, weight in weights.items() if now.get(name, weight) != weight}
        own = {
            name: vars(part)["likelihood"].fresh()
            for name, (part, _) in parts_of(model, data).items()
            if _has_values(data, name)
        }
        for name, weight in changed.items():
            own[name].mean_weight = weight
        if changed:
            model.likelihood = own if isinstance(data, Relations) else own[""]
