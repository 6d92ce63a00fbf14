"""A block model and its data, relation by relation: the settings that concern each, and what moves in it."""

import copy
from collections.abc import Mapping
from typing import Any

from cobayes.data import InputError, Relation, Relations
from cobayes.data.case_table import CaseTable, Columns
from cobayes.data.core.errors import require_choice
from cobayes.models.core.tracing import find_coordinates, trace_of, typical_values
from cobayes.models.families.linking import Data, scopes_of
from cobayes.models.families.tabulating import columns_of, settings_for


def taken(model: Any, given: Data) -> Relations:
    """The data as this model reads it, which is with or without clusters that move."""
    if isinstance(given, CaseTable):
        given = columns_of(model, given)
    data = Relations.of(given)
    model.require_fit_for(list(data.values()))
    if isinstance(data, Columns):
        return data
    if isinstance(named := getattr(model, "likelihood", None), Mapping):
        if data.is_alone:
            raise InputError("A dict of likelihoods is for Relations. For one relation, give the likelihood itself.")
        for name in named:
            require_choice("The relation of a likelihood", name, [each for each in data if data[each].value_names])
    parts = dict(data)
    for name, part in data.items():
        if (moving := model.moving_axes(part)) != part.moving:
            parts[name] = copy.copy(part)
            vars(parts[name])["moving"] = moving
    return Relations._of_parts(parts)


def parts_of(model: Any, data: Relations) -> dict[str, tuple[Any, Relation]]:
    """Each relation by name, and the model with the settings that concern it."""
    return {name: (_for_one(model, data, name) if name else model, relation) for name, relation in data.items()}


def _for_one(model: Any, data: Relations, name: str) -> Any:
    own, relation = copy.copy(model), data[name]
    vars(own)["_networks"] = vars(model).setdefault("_networks", {}).setdefault(name, {})
    if isinstance(data, Columns):
        vars(own).update(settings_for(model, data, name))
        return own
    if isinstance(named := getattr(model, "likelihood", None), Mapping):
        default = type(model).likelihood
        if name not in named and relation.value_names and isinstance(default, Mapping):
            raise InputError(f"likelihood has none for {name!r}, which has values.")
        own.likelihood = named.get(name, default)
    for setting in ("max_clusters", "network"):
        if isinstance(given := getattr(model, setting), Mapping):
            for axis in given:
                require_choice(f"The axis of {setting}", axis, data.axes)
            by_clustering = {data.clustering_of[axis]: each for axis, each in given.items()}
            names = {axis: data.clustering_of[axis] for axis in relation.axes}
            setattr(own, setting, {axis: by_clustering[of] for axis, of in names.items() if of in by_clustering})
    return own


def truncations(model: Any, data: Relations) -> dict[str, int]:
    """The most clusters that the model's settings allow each clustering."""
    parts = parts_of(model, data)
    return {of: parts[name][0].truncation(data[name], axis) for of, (name, axis) in data.leaders.items()}


def sample_all_globals(model: Any, data: Relations) -> dict[str, Any]:
    """Those of each relation."""
    drawn, scopes = {}, scopes_of(data)
    for name, (own, relation) in parts_of(model, data).items():
        with scopes[name]:
            drawn[name] = own.sample_globals(relation)
    return drawn


def cluster_counts(model: Any, data: Relations) -> dict[str, int]:
    """How many weights the program gives each clustering."""

    def program() -> dict[str, Any]:
        return sample_all_globals(model, data)

    drawn = trace_of(program, typical_values(find_coordinates(program))).nodes["_RETURN"]["value"]
    return {of: drawn[name].weights[axis].shape[-1] for of, (name, axis) in data.leaders.items()}
