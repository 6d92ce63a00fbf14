"""Opening a copula or a crosstab of format 1 or 2, whose file has the sites of a program that is no longer shipped."""

import math
import re
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch.distributions import constraints

from cobayes.data.core.counts.records import FEWEST
from cobayes.inference.aggregates.draws import Draws
from cobayes.inference.aggregates.population.concentration import Concentration
from cobayes.inference.aggregates.population.sample import Sample
from cobayes.inference.aggregates.population.stratum import Evidence
from cobayes.inference.core.posterior import FreeFactor, Posterior
from cobayes.inference.saving import older_areas, older_programs, specs
from cobayes.inference.saving.migrations import State
from cobayes.models import AreaCrosstab, CopulaCooccurrence, Crosstab
from cobayes.models.core.distributions import as_double, bijection_to, tensor
from cobayes.models.distributions.classes import mixture
from cobayes.models.distributions.pair_tables import both_at, table_of

_SHIPPED: dict[str, Any] = {"copula": CopulaCooccurrence, "crosstab": Crosstab, "areas": AreaCrosstab}
_STORIES = {"model", "sample_globals", "sample_taste", "sample_groups", "sample_shares", "sample_segments"}
_STORIES |= {"sample_outsiders"}
"""The methods that made those programs' parameters. Only the shipped ones are frozen."""
_MULTIPLIERS = {"scale", "own_share", "taste_sizes", "variety", "segment_contrasts", "general_within"}
_PRIORS = {"following": "variable_prior", "taste": "taste_prior"}
_NO_DEPARTURES = 1e9
_MOST_COLUMNS = 400


def with_todays_settings(state: State) -> State:
    """Without the settings that have gone. The copula's link was the probit."""
    saved, shipped = state["model"], _SHIPPED[state["kind"]]
    settings = {"link": "probit"} if shipped is CopulaCooccurrence else {}
    if saved["spec"] is not None:
        kept = {name: value for name, value in saved["spec"]["settings"].items() if name in shipped.setting_names()}
        saved = saved | {"spec": saved["spec"] | {"settings": kept | settings}}
    then = {"settings_then": state["model"]["spec"] and state["model"]["spec"]["settings"]}
    return state | then | {"model": saved, "settings": settings}


def opened(result_type: Any, model: Any, state: State) -> Any:
    """With each draw's sites turned into today's parameters."""
    vars(model).update(state["settings"])
    empty = {"draws": {"parameters": {}, "sites": {}}, "concentration": _fixed(_NO_DEPARTURES)._asdict()}
    state = state | {"evidence_then": state["evidence"]}
    state = {name: part for name, part in state.items() if name != "fingerprint"} | empty | {"evidence": None}
    result = result_type._open(model, state)
    shipped = _SHIPPED[state["kind"]]
    own = {name for kind in type(model).__mro__ if kind not in shipped.__mro__ for name in vars(kind)}
    if state.get("is_stand_in"):
        result._refusal = (
            f"The answers need your own {state['model']['needs']}. Build the model again, and pass it: "
            f"load(path, model=...). It was:\n{state['model']['printed']}"
        )
    elif own & _STORIES:
        result._refusal = (
            "This file has the draws of a program of your own for cobayes 0.2 or earlier, whose parts have since "
            "changed. Its draws are in result.posteriors, and its data in result.data. Ask it questions with that "
            "version, or bring the program up to date and fit again."
        )
    else:
        with torch.no_grad():
            return _with_answers(result, state)
    return result


def _fixed(concentration: float) -> Concentration:
    return Concentration(tensor([concentration]), tensor([1.0]))


def _with_answers(result: Any, state: State) -> Any:
    # A setting that was a number had no site.
    numbers = re.findall(r"^\s*(\w+?)(?:_prior)?=(-?[\d.][\d.e+-]*),$", state["model"]["printed"], re.MULTILINE)
    fixed = {"following" if name == "variable" else name: tensor(float(value)) for name, value in numbers}
    if state["kind"] == "areas":
        count = result._usual_draws(result.model, result.data) // len(result.posteriors)
        return older_areas.with_answers(
            result, _sites(result, state, result.posteriors[0].stored_draws or count), fixed
        )
    program = getattr(older_programs, f"{state['kind']}_{1 if state.get('_is_format_1') else 2}")
    cells = result._cells(result.data)
    people = 2 * int(np.clip(2e5 / cells, 64, 512))
    stored = result.posteriors[0].stored_draws
    count = min(stored or math.inf, max(2, int(np.clip(3e7 / people / cells, 24, 256)) // len(result.posteriors)))
    sites = _sites(result, state, int(count))
    unused = {"concentration": tensor(_NO_DEPARTURES), "tolerance": tensor(1.0), "hidden": tensor(0.0)}
    parameters = [program(result.data, fixed | each, result.model.taste_prior, people) | unused for each in sites]
    scalars = [{name: value for name, value in each.items() if not value.dim()} for each in sites]
    result = replace(result, _draws=Draws.stacked(parameters, scalars))
    strata = [result._stacked(result._records, at) for at in range(len(result._sizes))]
    if misfit := float(fixed.get("misfit", 0)):
        variance = misfit * _dependence(strata[0], len(result.data.shares)) ** 1.25
        variance *= math.sqrt(40 / (20 + state["evidence_then"]))
        result._concentration = _fixed(
            float(np.clip(1 / (variance + 1e-300) - state["evidence_then"] - 1, 1, _NO_DEPARTURES))
        )
    if misfit or result.records_left_out:  # that concentration only widens, and must not draw the fit to the records
        members = state["_kept"] or [_members_of(sample) for sample in result._samples]
        parts = zip(result._sizes, strata, members, strict=True)
        result._evidence = [_evidence(size, draws, kept["size"], kept["root"]) for size, draws, kept in parts]
    return result


def _sites(result: Any, state: State, count: int) -> list[dict[str, torch.Tensor]]:
    """So many draws of each chain or restart, which take turns."""
    chains = [_bound(each, result.model, state).each_draw(count, paired=True) for each in result.posteriors]
    return [draw for turn in zip(*chains, strict=True) for draw in turn]


def _bound(posterior: Posterior, model: Any, state: State) -> Posterior:
    """A guide's normals are in unconstrained coordinates, which follow from each site's prior."""
    for name, factor in posterior.items():
        if isinstance(factor, FreeFactor):
            posterior.factors[name] = replace(factor, transform=bijection_to(_support(name, model, state)))
    return posterior


def _support(site: str, model: Any, state: State) -> Any:
    setting = _PRIORS.get(site, f"{site}_prior")
    if state["settings_then"] and setting in state["settings_then"]:
        return as_double(specs.rebuild(state["settings_then"][setting])).support
    if hasattr(model, setting):
        return as_double(getattr(model, setting)).support
    if site in ("separation", "picked"):
        return constraints.interval(0.0, tensor([1.4, 0.7]) if site == "picked" else 1.0)
    return constraints.positive if site in _MULTIPLIERS | {"departure"} else constraints.real


def _dependence(draws: Any, count: int) -> float:
    """The mean squared correlation, by which ``misfit`` widened the intervals."""
    columns = torch.arange(count)[:: -(-count // 100)]
    both, is_pair = draws.both(columns), draws.is_unknown(columns)
    shares = both.diagonal(0, -2, -1).mean(0)
    squares = (both - shares.outer(shares)).square().mean(0)
    variances = (shares * (1 - shares)).outer(shares * (1 - shares))
    return min(1.0, float(squares[is_pair].sum() / variances[is_pair].sum().clamp(min=1e-300)))


def _members_of(sample: Sample | None) -> dict[str, Any]:
    """As a file without the records has them: their number, and a root of their pair counts."""
    if sample is None:
        return {"size": 0, "root": None}
    return {"size": len(sample.members), "root": sample.seen.panels[0].indicators(tensor(sample.members)).numpy()}


def _evidence(size: float, draws: Any, members: int, root: np.ndarray) -> Evidence:
    """The members were counted as they were, from their pair counts, and the model spoke for the others."""
    if not members:
        return Evidence.none()
    columns = np.sort(np.argsort(-np.square(root).sum(axis=0), kind="stable")[:_MOST_COLUMNS])
    counts, modelled = (
        tensor(root[:, columns].T @ root[:, columns]),
        mixture([draws]).both(tensor(columns).long()),
    )
    shares = modelled.diagonal()
    cells = table_of(modelled, shares.unsqueeze(1), shares, 1.0) + 1e-15
    left = (size * shares - counts.diagonal()).clamp(min=0)
    odds_ratios = cells[..., 0] * cells[..., 3] / (cells[..., 1] * cells[..., 2])
    both = counts + both_at(odds_ratios, left.unsqueeze(1), left, size - members).nan_to_num()
    departures = (both / size - modelled).fill_diagonal_(0).numpy()
    is_supported = (torch.maximum(counts, members * modelled) >= FEWEST).numpy()
    return Evidence(float(members), members, 0.0, 1.0, columns, departures, 0 * departures, is_supported)
