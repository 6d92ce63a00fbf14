"""Frozen: block models as formats 1 and 2 saved them, with fewer sites than today's programs have."""

import copy
from collections.abc import Mapping
from typing import Any

from torch.distributions import Distribution

from cobayes.models import NormalWishart

State = dict[str, Any]
_USUAL_WEIGHT = 3.0
"""The default of the models that now have a prior for it."""


def _without_loosens(spec: Any) -> Any:
    if isinstance(spec, list):
        return [_without_loosens(part) for part in spec]
    if not isinstance(spec, dict):
        return spec
    if spec.get("class") in ("NormalWishart", "LogNormal"):
        return spec | {"settings": {key: part for key, part in spec["settings"].items() if key != "loosens"}}
    return {key: _without_loosens(part) for key, part in spec.items()}


def from_2(state: State) -> State:
    """One relation and several are now saved alike."""
    is_joint = state["kind"] == "relations"
    return state | {
        "kind": "blocks",
        "model": _without_loosens(state["model"]),
        "data": state["data"] if is_joint else {"": state.get("outline") or state["data"]},
        "is_dense": state.get("is_dense", False),
        "block_entries": state.get("block_entries"),
        "mean_weights": state.get("mean_weights", {}),
    }


def with_saved_weights(model: Any, state: State) -> Any:
    """A copy of the model with the weights that each relation was fitted with."""
    model, found = model.fresh(), {}
    given = getattr(model, "likelihood", None)
    for name in (name for name, relation in state["data"].items() if relation["value_names"] or not name):
        own = given.get(name, type(model).likelihood) if isinstance(given, Mapping) else given
        found[name] = own = own and own.fresh()
        if isinstance(own, NormalWishart) and (
            name in state["mean_weights"] or isinstance(own.mean_weight, Distribution)
        ):
            own.mean_weight = state["mean_weights"].get(name, _USUAL_WEIGHT)
    if any(isinstance(each, NormalWishart) for each in found.values()):
        model.likelihood = found.get("", found)
    return model


def with_saved_sites(model: Any, state: State) -> Any:
    """A copy of the model without persistence, and without offsets for a likelihood, where the fit has none."""
    model, sites = model.fresh(), state["restarts"][0]["posterior"]["factors"]
    if getattr(model, "persistence_prior", None) and not any(site.endswith("persistence") for site in sites):
        model.persistence_prior = None
    given = getattr(model, "likelihood", None)
    if not hasattr(model, "offset_prior") or given is None:
        return model
    names = [name for name, relation in state["data"].items() if relation["value_names"]]
    lacking = [name for name in names if f"{name and name + '/'}{state['data'][name]['axes'][0]}_offset" not in sites]
    if lacking:
        found = dict(given) if isinstance(given, Mapping) else {name: copy.copy(given) for name in names}
        for name in found.keys() & lacking:
            found[name].has_offsets = False
        model.likelihood = found.get("", found)
    return model
