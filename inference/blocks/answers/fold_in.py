"""Adding labels to a fit: the usual sweep, with everything held but the new labels' own."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cobayes.data import InputError, Relation, Relations
from cobayes.data.core.cells.covariates import encoded
from cobayes.data.core.labels import locate, require_columns
from cobayes.inference.blocks.answers.newcomers import further_features
from cobayes.inference.blocks.plan import Plan
from cobayes.inference.blocks.program.program import Program
from cobayes.inference.blocks.restart import Restart
from cobayes.inference.blocks.sparse.observations import Observations
from cobayes.inference.blocks.state import Part, State, normalise
from cobayes.inference.blocks.terms.base import Term
from cobayes.inference.core.driver import Options
from cobayes.inference.core.learned import Learned
from cobayes.inference.core.posterior import DrawsFactor, Factor, FreeFactor, Posterior
from cobayes.models.families.block_model import BlockModel
from cobayes.models.families.linking import Names
from cobayes.models.families.relating import parts_of

_SWEEPS = 12
_ROUNDS = 2


def extended(old: Relation, frame: pd.DataFrame, unknown: pd.DataFrame | None, features: Any = None) -> Relation:
    """The relation with these further entries, each of which must have a new label."""
    names = (*old.axes, *old.value_names, *old.covariates)
    require_columns(frame, names, "The new entries")
    frames, hidden = [old.to_frame()], [old.cell_frame(old.unknown)]
    for table, columns, into in ((frame, names, frames), (unknown, old.axes, hidden)):
        if table is not None:
            require_columns(table, columns, "unknown")
            table = table[list(columns)].reset_index(drop=True)
            codes = np.stack([locate(old.labels[axis], table[axis]) for axis in old.axes])
            if (codes >= 0).all(axis=0).any():
                cell = tuple(table.loc[int((codes >= 0).all(axis=0).argmax()), list(old.axes)])
                raise InputError(f"Cell {cell} has no new label. To add to known labels, refit with init=result.")
            for axis, at in zip(old.axes, codes, strict=True):  # a known label keeps the type it was fitted with
                table[axis] = (
                    table[axis]
                    .astype(object)
                    .mask(at >= 0, pd.Series(old.labels[axis][at], dtype=object))
                    .infer_objects()
                )
            into.append(table)
    if frame.empty:
        raise InputError("The new entries have no rows.")
    entries = pd.concat(frames)
    if not old.covariates.empty:  # they keep the fit's levels and means
        encoded(frame, old.covariates)
        texts = old.covariates.select_dtypes("category").dtypes.to_dict()
        entries = entries.astype(dict.fromkeys(texts, str)).astype(texts)
    relation = replace(old.with_cells(entries, pd.concat(hidden)), **further_features(old, features))
    if "units" in vars(old):
        relation = replace(relation, _units=old.units_for(relation))
    return relation if old.covariates.empty else replace(relation, _centred_on=old.covariate_means)


class _Held(dict[str, Factor]):
    """A posterior that takes updates only for the rows marked as new."""

    def __init__(self, values: Mapping[str, Factor], new: dict[str, Tensor]) -> None:
        super().__init__(values)
        self.new = new

    def __copy__(self) -> "_Held":
        return _Held(self, self.new)

    def __setitem__(self, name: str, factor: Factor) -> None:
        if name in self.new:
            old = self[name]
            if isinstance(old, DrawsFactor):
                factor = DrawsFactor.of(factor.sample(old.draws.shape[-1], {}, False))
            merged = {
                key: value.clone().index_put_((self.new[name],), factor.tensors()[key][self.new[name]])
                for key, value in old.tensors().items()
            }
            super().__setitem__(name, replace(old, **merged))


def _scores_with_own_sites(start: State, axis: str, is_new: Tensor, clusters: Tensor) -> Tensor:
    """The new labels' scores in these clusters, with the activity and the offset that they would have in each.

    Sweeps alone would keep a label in whichever cluster its own sites first adapted to. What a move gains, once
    they have followed it, is the mean of what it gains before and after they do, where the bound is quadratic.
    """
    memberships, state, before = start.responsibilities, start, start.scores(axis)
    found = torch.full_like(before, -torch.inf)
    for cluster in clusters.tolist():
        placed = torch.eye(before.shape[1], dtype=before.dtype)[cluster].where(is_new, memberships[axis])
        state = state.global_step({**memberships, axis: placed})
        mean = (before + state.scores(axis)) / 2
        found[:, cluster] = mean[:, cluster] - (mean * memberships[axis]).sum(1)
    return found


def fold_in(model: BlockModel, data: Relations, old: Relations, restarts: list[Restart], method: str) -> list[Restart]:
    """The restarts of a fit to the ``old`` data, extended to the labels of this."""
    source = {axis: torch.as_tensor(locate(old.labels[axis], labels)) for axis, labels in data.labels.items()}
    programs = {name: Program(*each, data.borrowed(name)) for name, each in parts_of(model, data).items()}
    seen = {name: Observations(relation, data.owners(name)) for name, relation in data.items()}
    for name, program in programs.items():
        _require_sampled(program, source, Names(data, name).own(restarts[0].posterior.params))

    def plans_for(restart: Restart) -> dict[str, Plan]:
        return {name: _plan(own, seen[name], restart.of_one(data, name).posterior) for name, own in programs.items()}

    shared_plans = None if restarts[0].posterior.params else plans_for(restarts[0])

    def folded(restart: Restart) -> Restart:
        found = _folded(restart, data, shared_plans or plans_for(restart), source, method)
        return replace(found, is_rival=restart.is_rival, unmerged=restart.unmerged and folded(restart.unmerged))

    return [folded(restart) for restart in restarts]


def _require_sampled(program: Program, source: Mapping[str, Tensor], params: Mapping[str, Tensor]) -> None:
    lengths = [(len(each), axis) for axes in program.typical.labels.values() for axis, each in axes.items()]
    shapes = {name: each.shape for name, each in Learned(program.model, program.sample, {}).tensors.items()}
    if any(length != len(source[axis]) for length, axis in lengths) or any(
        shapes.get(name, each.shape) != each.shape for name, each in params.items()
    ):
        raise InputError("A `pyro.param` has no value for a new label. Sample it with `sample_per_label`, or refit.")


def _plan(program: Program, seen: Observations, posterior: Posterior) -> Plan:
    def is_closed(sites: Collection[str]) -> bool:
        return not (sites and all(isinstance(posterior[name], FreeFactor | DrawsFactor) for name in sites))

    return Plan(program.trained(posterior.params), seen, Options(), trusted=is_closed)


def _widened(values: Tensor, source: Tensor) -> Tensor:
    return torch.cat([values, values.mean(0, keepdim=True)])[source]


def _held(program: Program, fitted: Posterior, source: Mapping[str, Tensor]) -> _Held:
    posterior = dict(fitted)
    for name, axis in program.label_sites.items():
        posterior[name] = posterior[name].map(lambda values: _widened(values, source[axis]))
    if any(posterior[name].mean.shape != site.typical.shape for name, site in program.sites.items()):
        raise InputError("The new entries have values that the fit has no parameters for, such as a new level. Refit.")
    return _Held(posterior, {name: source[axis] < 0 for name, axis in program.label_sites.items()})


def _terms(plan: Plan, part: Part, state: State, method: str) -> list[Term]:
    if plan.is_closed:
        return plan.kept
    gradient, options = plan.gradient(only=plan.program.label_sites), Options(method if method == "map" else None)
    gradient.begin(part.memberships(state.responsibilities), part.posterior, options)
    return [*plan.kept, gradient]


def _folded(
    restart: Restart, data: Relations, plans: Mapping[str, Plan], source: Mapping[str, Tensor], method: str
) -> Restart:
    fitted = {name: restart.of_one(data, name).posterior for name in data}
    dtype = min((plan.seen.present.dtype for plan in plans.values()), key=lambda each: each.itemsize)
    memberships = {axis: _widened(values, source[axis]).to(dtype) for axis, values in restart.responsibilities.items()}
    parts = {name: plan.part([], _held(plan.program, fitted[name], source)) for name, plan in plans.items()}
    state, programs = State(data, memberships, parts), [plan.program for plan in plans.values()]
    has_own_sites = any(each.label_sites for each in programs)
    is_quadratic = has_own_sites and all(plan.is_closed and not plan.has_factors for plan in plans.values())

    def choose(axis: str, scores: Tensor) -> Tensor:
        return normalise(scores).where(source[axis].unsqueeze(1) < 0, memberships[axis])

    # A new label's feedback is known only once its presence has been fitted.
    for _ in range(_ROUNDS if any(each.feedback for each in programs) else 1):
        plans = {
            name: plan.at(state.parts[name].posterior) if plan.program.feedback or data[name].features else plan
            for name, plan in plans.items()
        }
        terms = {name: _terms(plan, state.parts[name], state, method) for name, plan in plans.items()}
        state = state.with_terms(terms).global_step()
        for axis in memberships if is_quadratic else ():
            if (is_new := source[axis].unsqueeze(1) < 0).any():
                scores = _scores_with_own_sites(state, axis, is_new, restart.occupied[axis])
                state = state.global_step({**state.responsibilities, axis: choose(axis, scores)})
        for _ in range(_SWEEPS):
            state = state.global_step(state.local_step(choose))
    found = Restart.of(state, restart.run, {name: each.params for name, each in fitted.items()})
    for axis, values in restart.responsibilities.items():  # the known labels' own, without any rounding
        found.responsibilities[axis][source[axis] >= 0] = values[source[axis][source[axis] >= 0]]
    return found
