"""A block model's export to ArviZ."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.distributions import constraints

from cobayes.data import InputError, Relation, Relations
from cobayes.data.core.cells.keys import cell_codes, cell_keys, contains
from cobayes.data.core.labels import require_columns, require_known
from cobayes.inference.blocks.answers.doubt import with_doubtful_blocks
from cobayes.inference.blocks.answers.moving import transitions_of
from cobayes.inference.blocks.answers.predictive import Draws
from cobayes.inference.blocks.answers.response import Response
from cobayes.inference.blocks.program.program import Program, chance_of
from cobayes.inference.blocks.restart import Restart
from cobayes.inference.blocks.sparse import paths
from cobayes.inference.core.export import Groups, Variables
from cobayes.models.components.covariates import covariates_at
from cobayes.models.core.distributions import PartlyObserved
from cobayes.models.core.tracing import trace_of
from cobayes.models.families.blocks import mirrored

_CELLS = 1000
_BLOCKS = 900
_LABELS = 50
_PRIOR_DRAWS = 200


def default_cells(relation: Relation) -> np.ndarray:
    """All known cells up to 1,000, and otherwise half present and half absent ones, picked by the data alone."""
    generator, cells = np.random.default_rng(0), math.prod(relation.shape)
    absent = np.zeros(0, dtype=np.int64)
    if relation.absences:
        keys = generator.choice(cells, min(cells, 100 * _CELLS), replace=False)
        absent = keys[relation.is_known(cell_codes(keys, relation.shape)) & ~contains(relation.keys, keys)]
    absent = absent[: max(_CELLS // 2, _CELLS - relation.entries)]
    present = generator.choice(relation.keys, min(relation.entries, _CELLS - len(absent)), replace=False)
    return cell_codes(np.sort(np.concatenate([present, absent])), relation.shape)


def chosen_cells(relation: Relation, cells: pd.DataFrame) -> np.ndarray:
    """The positions of a user's selection."""
    require_columns(cells, relation.axes, "cells")
    codes = relation.as_kept(
        np.stack([require_known(relation.labels[axis], cells[axis], axis) for axis in relation.axes])
    )
    is_first = ~pd.Index(cell_keys(codes, relation.shape)).duplicated()
    cells, codes = cells[is_first], codes[:, is_first]
    known = relation.is_known(codes)
    if not len(cells) or not known.all():
        example = f"; {tuple(cells[list(relation.axes)].iloc[int(np.argmin(known))])} is unknown" if len(cells) else ""
        raise InputError(f"cells must list present or absent cells{example}. Use predict() for unknown ones.")
    return codes


def _is_discrete(program: Program) -> bool:
    """Whether the values' ``log_prob`` is of a probability."""
    value = program.cell_at(program.typical, *program.some_cells(1)[:2]).value
    return not constraints.is_dependent(value.support) and value.support.is_discrete


class Export:
    """Of some cells. A ``numbered`` chain has its blocks and clusters; any other, only what is free of numbering."""

    def __init__(
        self,
        program: Program,
        restarts: Sequence[Restart],
        responses: Callable[[int], Response | None],
        cells: pd.DataFrame | None,
        numbered: bool,
    ) -> None:
        self._responses = responses
        relation, self._program, self._restarts, self._numbered = program.relation, program, restarts, numbered
        codes = default_cells(relation) if cells is None else chosen_cells(relation, cells)
        self._codes, keys = torch.as_tensor(codes).long(), cell_keys(codes, relation.shape)
        self.names = relation.value_names if program.has_values else ()
        self._present, self._values = (
            contains(relation.keys, keys),
            np.full((len(keys), len(relation.value_names)), np.nan),
        )
        self._values[self._present] = relation.values[np.searchsorted(relation.keys, keys[self._present])]
        labels = pd.Index([" | ".join(map(str, cell)) for cell in relation.cell_frame(codes).itertuples(index=False)])
        self._filled = {name: ~np.isnan(self._values[:, at]) for at, name in enumerate(self.names)}
        self.coords: dict[str, Any] = {"cell": labels, "component": self.names, "component_2": self.names}
        self.coords |= {f"{name}_cell": labels[rows] for name, rows in self._filled.items()}
        self.coords["covariate"] = relation.encoded_covariates.columns
        measure = " and ".join(["presence"] * relation.absences + [f"value of {name}" for name in self.names])
        if self.names:
            measure += ", as a probability" if _is_discrete(program) else ", as a density"
        self.measure, self.chains = measure, "the best restart" if numbered else "one for each restart"
        self.size = restarts[0].posterior.size / 2 + len(keys) * (1 + len(self.names)) ** 2

    def _cells(self, present: Any, values: Any) -> Variables:
        """From arrays of shape (..., cells) and (..., cells, components)."""
        variables: Variables = {"present": (["cell"], present)} if self._program.relation.absences else {}
        dims = {"chain", "draw", "cell", *(f"{name}_cell" for name in self.names)}
        return variables | {
            f"{name}_value" if name in dims else name: ([f"{name}_cell"], values[..., rows, at])
            for at, (name, rows) in enumerate(self._filled.items())
            if rows.any()
        }

    def _counts(self, draws: Draws) -> Variables:
        """The number of clusters, from the best restart and from each of its rivals in turn."""
        rivals, variables = [each for each in self._restarts[1:] if each.is_rival], Variables()
        for axis, clusters in draws.clusters.items():
            counts = _cluster_count(clusters)
            for turn, rival in enumerate(rivals, 1):
                counts[turn :: len(rivals) + 1] += len(rival.occupied[axis]) - len(draws.restart.occupied[axis])
            variables[f"{axis}_cluster_count"] = [], counts
        return variables

    def groups(self, number: int, count: int) -> Groups:
        """One restart's chain."""
        restart = self._restarts[number]
        relation = self._program.relation
        doubtful = with_doubtful_blocks(self._program, restart) if self._restarts[0].is_rival else restart
        draws = Draws(self._program, doubtful, count, paired=False, response=self._responses(number))
        covariates = None if relation.covariates.empty else covariates_at(relation, self._codes)
        program, (chance, value) = draws.program, draws.cells(self._codes, covariates)
        traces = [
            trace_of(program.dense if program.is_dense else program.sample) for _ in range(min(count, _PRIOR_DRAWS))
        ]
        prior = {name: torch.stack([trace.nodes[name]["value"] for trace in traces]) for name in draws.sites}
        if self._numbered:
            chosen = _Selection(program, restart, self._codes.numpy())
            groups = {
                "posterior": chosen.variables(draws.sites, count) | chosen.assignments(draws) | self._counts(draws),
                "prior": chosen.variables(prior, len(traces)),
            }
            self.coords |= chosen.coords
        else:
            groups = {
                "posterior": _unnumbered(draws, chance, value),
                "prior": {name: ([], each) for name, each in prior.items() if each.dim() == 1},
            }
        likelihood = _log_likelihood(draws, self._codes, torch.as_tensor(self._present), torch.as_tensor(self._values))
        observed = self._cells(self._present.astype(np.int64), self._values)
        rows = {"cell": slice(None)} | {f"{name}_cell": filled for name, filled in self._filled.items()}
        parts: Variables = {name: (dims, likelihood[:, rows[dims[0]]]) for name, (dims, _) in observed.items()}
        return groups | {
            "posterior_predictive": self._cells(
                torch.bernoulli(chance.T).long(), value and value.sample().transpose(0, 1)
            ),
            "log_likelihood": {"observation": (["cell"], likelihood), **parts},
            "observed_data": observed,
        }


class Joined:
    """The exports of some relations, by name, as one. The variables of one without a name keep their own.

    Attributes
    ----------
    size : float
        About how many numbers a draw has.
    """

    def __init__(self, data: Relations, parts: Mapping[str, Export]) -> None:
        self._data, self._parts, self.size = data, parts, sum(each.size for each in parts.values())
        self.coords: dict[str, Any] = {}
        measure = "; ".join(f"{name}: {each.measure}" if name else each.measure for name, each in parts.items())
        self.attrs = {
            "log_likelihood": {"unit": "cell, with its assignments summed out", "measure": measure},
            "posterior": {"chains": next(iter(parts.values())).chains},
        }

    def groups(self, number: int, count: int) -> Groups:
        """One restart's chain. A clustering's variables keep their names, and come from its leader."""
        if alone := self._parts.get(""):
            found = alone.groups(number, count)
            self.coords |= alone.coords
            return found
        joined: Groups = {}
        scores, kinds = [], ("weights", "assignment", "cluster_count", "concentration", "stickiness")
        for name, part in self._parts.items():
            found = part.groups(number, count)
            scores.append(found.pop("log_likelihood")["observation"][1])
            of_clusterings = {f"{axis}_{kind}": axis for axis in self._data[name].clusterings for kind in kinds}
            for group, variables in found.items():
                for variable, (dims, values) in variables.items():
                    if of_clusterings.get(variable) not in self._data.borrowed(name):
                        prefix = "" if variable in of_clusterings else f"{name}/"
                        joined.setdefault(group, {})[prefix + variable] = [prefix + dim for dim in dims], values
                        self.coords |= {prefix + dim: part.coords[dim] for dim in dims if dim in part.coords}
        self.coords["cell"] = np.concatenate([f"{name}: " + each.coords["cell"] for name, each in self._parts.items()])
        return joined | {"log_likelihood": {"observation": (["cell"], torch.cat(scores, 1))}}


def _cluster_count(clusters: Tensor) -> Tensor:
    """In each draw, from assignments of shape (labels, draws)."""
    return (clusters.sort(0).values.diff(dim=0) != 0).sum(0) + 1


def _unnumbered(draws: Draws, chance: Tensor, value: Any) -> Variables:
    relation = draws.program.relation
    variables: Variables = {name: ([], drawn) for name, drawn in draws.sites.items() if drawn.dim() == 1}
    for axis, clusters in draws.clusters.items():
        variables[f"{axis}_cluster_count"] = ([], _cluster_count(clusters))
    if "effects" in draws.sites and not relation.covariates.empty:
        variables["effects"] = (["component", "covariate"], draws.sites["effects"])
    if relation.absences:
        variables["cell_presence"] = (["cell"], chance.T)
    if value is not None:
        variables |= {
            f"cell_{name}_mean": (["cell"], value.mean[..., at].T) for at, name in enumerate(relation.value_names)
        }
    return variables


class _Selection:
    """The largest clusters, in the users' numbering, and the first labels of the selected cells."""

    def __init__(self, program: Program, restart: Restart, codes: np.ndarray) -> None:
        self.program, self.restart, relation = program, restart, program.relation
        limit = max(len(found) for found in restart.occupied.values())
        while limit > 1 and math.prod(min(limit, len(restart.occupied[owner])) for owner in relation.owners) > _BLOCKS:
            limit -= 1
        self.clusters = {
            axis: restart.occupied[owner][:limit] for axis, owner in zip(relation.axes, relation.owners, strict=True)
        }
        self.labels = {
            axis: pd.unique(at)[:_LABELS].astype(np.int64) for axis, at in zip(relation.axes, codes, strict=True)
        }
        taken = {"cell", "component", "component_2", "covariate", *program.sites}
        taken |= {f"{axis}_{part}" for axis in relation.axes for part in ("cluster", "weights", "assignment")}
        taken |= {f"{name}_cell" for name in relation.value_names}
        self.dims = {axis: f"{axis}_label" if axis in taken else axis for axis in relation.axes}
        if relation.moving:
            self.labels[str(relation.time)] = np.arange(relation.steps)
        self.coords = {self.dims[axis]: relation.labels[axis][at] for axis, at in self.labels.items()}

    def variables(self, sites: Mapping[str, Tensor], count: int) -> Variables:
        program, relation = self.program, self.program.relation
        weights = program.stack_all(sites, count).weights
        variables: Variables = {
            f"{axis}_weights": ([f"{axis}_cluster"], w[:, self.clusters[axis]])
            for axis, w in weights.items()
            if w.shape[1] > 1 or not relation.moving
        }
        for name, drawn in sites.items():
            dims = []
            if name in program.block_sites:
                drawn = mirrored(relation, drawn, 1)
                for at, axis in enumerate(relation.axes):
                    drawn = drawn.index_select(at + 1, self.clusters[axis])
                    dims.append(f"{axis}_cluster")
            elif name in program.label_sites:
                dims, drawn = [self.dims[program.label_sites[name]]], drawn[:, self.labels[program.label_sites[name]]]
            elif "sticks_of" in program.all_sites[name].role:
                continue  # the weights say the same, in the users' numbering
            dims += [self.dims[str(relation.time)]] if "by_step" in program.all_sites[name].role else []
            rest = drawn.shape[1 + len(dims) :]
            if name == "effects" and not relation.covariates.empty:
                dims = ["component", "covariate"]
            elif rest and name != "persistence" and set(rest) == {len(relation.value_names)}:
                dims += ["component", "component_2"][: len(rest)]
            variables[name] = (dims, drawn)
        return variables

    def assignments(self, draws: Draws) -> Variables:
        variables: Variables = {}
        for axis, clusters in draws.clusters.items():
            dims, drawn = [self.dims[axis]], clusters[self.labels[axis]].long().T
            if axis in self.program.relation.moving:
                dims, drawn = [*dims, self.dims[str(self.program.relation.time)]], self._paths(draws, axis)
            variables[f"{axis}_assignment"] = dims, self.restart.numbering(axis)[drawn]
        return variables

    def _paths(self, draws: Draws, axis: str) -> Tensor:
        """Whole ones, shape (draws, labels, steps)."""
        memberships, size = self.restart.responsibilities[axis], len(self.program.relation.labels[axis])
        memberships = memberships.view(-1, size, memberships.shape[1])[:, self.labels[axis]]
        transitions = transitions_of(draws.program, self.restart, axis)
        path = [draws.clusters[axis][self.labels[axis]].long().T]
        for right in paths.matched(memberships, transitions)[1]:
            path.append(torch.distributions.Categorical(transitions[path[-1]].clamp(min=paths.TINY) * right).sample())
        return torch.stack(path, -1)


def _log_likelihood(draws: Draws, codes: Tensor, present: Tensor, values: Tensor) -> Tensor:
    """Shape (draws, cells), with each cell's assignments summed out under the responsibilities."""
    program, relation = draws.program, draws.program.relation

    def score(rows: Tensor, chance: Tensor, value: Any) -> Tensor:
        chance = chance.clamp(1e-300, 1 - 1e-16)
        logs = torch.where(present[rows, None], chance.log(), (-chance).log1p()) * relation.absences
        return logs if value is None else logs + value.log_prob(values[rows, None])

    if program.is_dense:
        # The dense program takes whole assignments, so these are drawn with the other sites.
        return score(torch.arange(len(present)), *draws.cells(codes)).T
    rows, clusters, weights = torch.arange(len(present)), [], torch.ones(len(present))  # type: ignore[var-annotated]
    for axis, owner in enumerate(relation.owners):
        memberships = draws.restart.responsibilities[owner][relation.members_at(codes)[axis][rows]]
        if owner != relation.axes[axis]:
            first = relation.axes.index(owner)
            tied = torch.nn.functional.one_hot(clusters[first], memberships.shape[1]).double()
            memberships = torch.where((codes[first, rows] == codes[axis, rows]).unsqueeze(1), tied, memberships)
        kept, cluster = (weights.unsqueeze(1) * memberships > 1e-7).nonzero().T
        rows, weights = rows[kept], weights[kept] * memberships[kept, cluster]
        clusters = [*(earlier[kept] for earlier in clusters), cluster]
    total = torch.full((len(present), draws.count), -torch.inf)
    for chunk in torch.arange(len(rows)).split(max(1, 2**20 // (draws.count * max(1, values.shape[1]) ** 2))):
        at = rows[chunk]
        cell = program.cell_at(
            draws.globals, [each[chunk, None] for each in clusters], codes[:, at, None], torch.arange(draws.count)
        )
        chance = chance_of(cell.present).expand(len(at), draws.count)
        logs = (
            score(at, chance, None if cell.value is None else PartlyObserved(cell.value)) + weights[chunk, None].log()
        )
        peak = total.scatter_reduce(0, at[:, None].expand_as(logs), logs, "amax").clamp(min=-1e300)
        total = peak + (total - peak).exp().index_add(0, at, (logs - peak[at]).exp()).log()
    return total.T
