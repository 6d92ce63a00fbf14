"""Bringing what an older format saved up to the current one, a version at a time."""

from typing import Any

from cobayes.inference.saving import older_blocks

State = dict[str, Any]


def _marking_priors(spec: Any) -> Any:
    """In version 1 these were always Pyro's distributions, and never likelihoods."""
    if isinstance(spec, list):
        return [_marking_priors(part) for part in spec]
    if not isinstance(spec, dict):
        return spec
    is_prior = spec.get("class") in ("LogNormal", "NegativeBinomial")
    return {key: _marking_priors(part) for key, part in spec.items()} | ({"is_prior": True} if is_prior else {})


def _from_1(state: State) -> State:
    """A posterior gained what its program learns, and a fit its fingerprint."""
    state = state | {"model": _marking_priors(state["model"])}

    def posterior(factors: State) -> State:
        return {"factors": factors, "params": {}}

    def restart(old: State | None) -> State | None:
        return old and old | {"posterior": posterior(old["posterior"]), "unmerged": restart(old["unmerged"])}

    if state["kind"] == "blocks":
        return state | {"restarts": [restart(each) for each in state["restarts"]]}
    if state["kind"] != "dirichlet":
        return state | {
            "posteriors": [posterior(each) for each in state["posteriors"]],
            "_kept": state["members"] and [state["members"]],
            "_is_format_1": True,
            "of_records": None,
        }
    # The default guide's parameters were saved among the program's.
    params = {name.replace("buffer.", "buffer._networks.", 1): value for name, value in state["parameters"].items()}
    factors = dict(state["posterior"])
    if "position.loc" in params:
        loc = params.pop("position.loc")[:, 0]
        scale = params.pop("position.log_scale")[:, 0].exp() if "position.log_scale" in params else 0 * loc
        factors["position"] = {"kind": "free", "given": "", "parameters": {"loc": loc, "scale": scale}}
    return state | {"posteriors": [{"factors": factors, "params": params}], "of_records": None}


def _from_2(state: State) -> State:
    """The copula and the crosstabs keep each draw's parameters, which `older_populations` makes from these sites."""
    if state["kind"] in ("blocks", "relations"):
        return older_blocks.from_2(state)
    return state | {"has_sites_only": True} if state["kind"] in ("copula", "crosstab", "areas") else state


_STEPS = {1: _from_1, 2: _from_2}
FORMAT_VERSION = max(_STEPS) + 1


def migrate(state: State, version: int) -> State:
    """The state as the current version would have saved it. Files of version 1 have no fingerprint to bring."""
    for old in range(version, FORMAT_VERSION):
        state = _STEPS[old](state)
    return state
