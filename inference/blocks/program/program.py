"""Running a block model's program: its sites, and its cells under given values."""

import copy
import math
from collections.abc import Callable, Collection, Mapping
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, Self

import pyro
import torch
from pyro import poutine
from torch import Tensor

from cobayes.data import InputError, Relation, Relations
from cobayes.data.core.errors import listing, require_memory
from cobayes.inference.blocks.program.composition import has_own_program
from cobayes.inference.blocks.program.formulas import Formulas
from cobayes.inference.core.learned import Learned
from cobayes.models.core.distributions import PartlyObserved, base_of, tensor, unmasked
from cobayes.models.core.tracing import find_coordinates, read_site, trace_of, typical_values
from cobayes.models.families.block_model import BlockModel, continuous_sites
from cobayes.models.families.blocks import Cell, CellParameters, Globals, mirrored
from cobayes.models.families.dense import assigned
from cobayes.models.families.informing import cluster_chances, holding
from cobayes.models.families.linking import clustering_sites, scopes_of
from cobayes.models.families.relating import parts_of

_MOST_DENSE_TERMS = 5_000_000
"""Cells x blocks: every step of the dense path visits that many."""


def chance_of(present: Any) -> Tensor:
    """The probability of presence under a cell's distribution."""
    if present is None:
        return torch.ones(())
    present = unmasked(present)
    return present.probs if isinstance(present, torch.distributions.Bernoulli) else present.log_prob(tensor(1.0)).exp()


def _repeats(value: Tensor, site: Tensor) -> bool:
    """Whether a tensor is a site itself, or the site expanded over leading dimensions."""
    if value is site or value.data_ptr() != site.data_ptr() or value.shape[value.dim() - site.dim() :] != site.shape:
        return value is site
    return value.stride() == site.expand(value.shape).stride()


def sweep_bytes(relation: Relation, clusters: tuple[int, ...]) -> float:
    """The memory of the block tables, and of one axis spread over the other axes' clusters."""
    features, blocks = (len(relation.value_names) + 1) ** 2, math.prod(clusters)
    spread = max(size * blocks / count for size, count in zip(relation.members, clusters, strict=True))
    steps = len(relation.labels[relation.time]) if relation.time else 1
    chains = 200.0 * (
        steps * blocks + max(size * count for size, count in zip(relation.members, clusters, strict=True))
    )
    return min(features, 64) * (400.0 * blocks + 4 * spread) + chains * bool(relation.moving)


class Program:
    """A block model on one relation. The clusterings of the ``borrowed`` axes are drawn by another relation's program.

    Attributes
    ----------
    is_dense : bool
        Whether the model has its own ``model`` method, which then has to be run over every cell.
    sites, all_sites : dict
        The continuous sites of `sample_globals`, and of the whole program.
    outputs : list
        The parts of the likelihood: ``("weights", axis)``, ``"present"`` and ``"value"``.
    shifts, feedback : dict or None
        What the features' networks give each site, and each axis's implicit feedback, if held as constants.
    """

    def __init__(self, model: BlockModel, relation: Relation, borrowed: Collection[str] = ()) -> None:
        self.borrowed = borrowed
        self.model, self.relation, self.is_dense = model, relation, has_own_program(model, relation)
        self.clusters = tuple(model.truncation(relation, axis) for axis in relation.axes)
        self._learned: Learned | None = None
        self.shifts: dict[str, Tensor] | None = {}
        self.feedback: dict[str, Tensor] | None = None
        self._require_room()
        self._held: dict[str, Tensor] = {}
        self.sites = self.all_sites = find_coordinates(self.sample)
        for name in self.sites.keys() & {site for axis in borrowed for site in clustering_sites(axis)}:
            self._held[name] = self.sites.pop(name).typical
        if self.is_dense:  # its `model` may add sites, and may hold some of the others at values
            self.all_sites = continuous_sites(model, Relations.of(relation))
            nodes = trace_of(self.dense, typical_values(self.all_sites)).nodes
            for name in (self.sites.keys() & nodes.keys()) - self.all_sites.keys():
                self._held[name] = tensor(nodes[name]["value"]).expand_as(self.sites.pop(name).typical)
        plates = [f"{axis}_clusters" for axis in relation.axes]
        self.block_sites = [name for name, site in self.sites.items() if all(map(site.is_in, plates))]
        self.label_sites = {
            name: site.role["labels_of"] for name, site in self.sites.items() if "labels_of" in site.role
        }
        self._typical = typical_values(self.sites)
        self.typical = self.globals(self._typical)
        self.clusters = tuple(len(self.typical.weights[owner]) for owner in relation.owners)
        first = [0] * len(self.clusters)
        with Formulas() as formulas:
            self.globals({name: formulas.named(name, value) for name, value in self._typical.items()})
            # A program that looks at its sites' values might do something else at other ones.
            self._is_opaque, formulas.touched = bool(formulas.escaped), set()
            at = self.typical.at(relation, first, first)
            trace = trace_of(lambda: self.cell_of(at))
        self.reads_history = "history" in vars(at)
        if not relation.covariates.empty and "covariates" not in vars(at):
            raise InputError(
                f"{type(model).__name__} has no effects of covariates. Use CorrectedIRM, or leave out covariates=."
            )
        if kept := formulas.touched & self.sites.keys():
            raise InputError(
                f"A cell reads {listing(sorted(kept))} from somewhere other than its argument, such as `self`. Return "
                "it with the blocks' parameters, and read it from there."
            )
        if sampled := [name for name, site in trace.nodes.items() if site["type"] == "sample"]:
            raise InputError(
                f"`cell` and a likelihood's `distribution` only return distributions, so {listing(sampled)} cannot be "
                "sampled there. Move it to `sample_globals` or `sample_blocks`."
            )
        self.has_values = trace.nodes["_RETURN"]["value"].value is not None
        if not relation.absences and not self.has_values:
            raise InputError(
                f"The data has no absences, so {type(model).__name__} has nothing to fit. Use ContinuousIRM."
            )
        self.outputs: list[Any] = [
            ("weights", axis) for axis, each in self.typical.weights.items() if len(each) > 1 and axis not in borrowed
        ]
        self.outputs += [
            name for name, is_there in (("present", relation.absences), ("value", self.has_values)) if is_there
        ]

    def _require_room(self) -> None:
        what = f"A sweep over {' x '.join(map(str, self.clusters))} blocks"
        require_memory(sweep_bytes(self.relation, self.clusters), what, "Lower max_clusters (--max-clusters)")
        if self.is_dense and self.relation.moving:
            raise InputError(
                f"{type(self.model).__name__} has its own `model`, which `fit` cannot sum over paths. State "
                "the change in `sample_globals` or `cell`, or train it in your own SVI loop."
            )
        terms = math.prod(self.relation.shape) * math.prod(self.clusters)
        if self.is_dense and terms > _MOST_DENSE_TERMS:
            raise InputError(
                f"{type(self.model).__name__} has its own `model`, so it is fitted densely, over every cell in every "
                f"block: {terms:,} terms, above the limit of {_MOST_DENSE_TERMS:,}. State the change in "
                "`sample_globals` or `cell`, which work on sparse data, or lower max_clusters."
            )

    def sites_of(self, axis: str) -> list[str]:
        """The sites that have a value for each label of an axis."""
        return [name for name, of in self.label_sites.items() if of == self.relation.role_of(axis)]

    def held_at(self, values: Mapping[str, Tensor], shifts: Mapping[str, Tensor] | None = None) -> Self:
        """A copy whose feedback is held as it is at these values of some sites, and with any further shifts."""
        other = copy.copy(self)
        other.shifts, other.feedback = {**(self.shifts or {}), **(shifts or {})}, {}
        other._typical = {name: values.get(name, each) for name, each in self._typical.items()}
        other.typical = other.globals(other._typical)
        return other

    def released(self, networks: bool = False) -> Self:
        """A copy whose feedback follows its sites, and perhaps its shifts their ``networks``."""
        other = copy.copy(self)
        other.shifts, other.feedback = None if networks else self.shifts, None
        return other

    def for_labels(self, relation: Relation) -> Self:
        """A copy that samples the sites of other labels. It answers nothing else."""
        other = self.released()
        other.relation, other.shifts = relation, {}
        return other

    def cluster_chances(self, axis: str, weights: Tensor) -> Tensor:
        """The prior of a clustering's assignments: a row for each label if it has features."""
        chances = self._call(partial(cluster_chances, self.model, self.relation, axis), weights)
        return chances.flatten(0, -2) if chances.dim() > 1 else chances

    def prior_at(self, name: str, values: Mapping[str, Tensor]) -> Any:
        """A site's prior at these values of the others."""
        return base_of(read_site(self.sample, name, values)["fn"])

    def trained(self, params: Mapping[str, Tensor]) -> Self:
        """A copy whose parameters are held at these values, whatever else is running."""
        other = copy.copy(self)
        if params:
            other.model, other.shifts = self.model.fresh(), {}
            other._learned = Learned(other.model, other.released(networks=True).trace_all, params)
            other._learned.settle()
        return other

    def _call(self, method: Callable[[Any], Any], argument: Any) -> Any:
        with holding(self.shifts, self.feedback), nullcontext() if self._learned is None else self._learned.active():
            return method(argument)

    def sample(self) -> Globals:
        """Sample the globals."""
        sample = self.model.sample_globals
        if self._held:
            sample = poutine.block(poutine.condition(sample, self._held), hide=list(self._held))
        return self._call(sample, self.relation).by_block(self.relation)

    def globals(self, values: Mapping[str, Tensor]) -> Globals:
        """The globals with every site held at a value."""
        with poutine.block():
            return poutine.condition(self.sample, values)()

    def dense(self, clusters: Mapping[str, Tensor] | None = None) -> None:
        """Run ``model`` itself, with the assignments held; see `assigned`."""
        self._call(poutine.condition(self.model.model, assigned(self.relation, clusters)), self.relation)

    def some_cells(self, count: int) -> tuple[list[Tensor], list[Tensor], Tensor]:
        """The clusters, positions and values of cells spread over the blocks, the labels and the data's values."""
        turn, blocks = torch.arange(count), math.prod(self.clusters)
        clusters = list(torch.unravel_index(turn * max(1, blocks // count) % blocks, self.clusters))
        cells = [
            (turn * (2 * at + 1) * max(1, size // count) + at) % size for at, size in enumerate(self.relation.shape)
        ]
        return clusters, cells, tensor(self.relation.some_values(count))

    def trace_all(self) -> None:
        """Run all of the program, with the log probabilities of some cells at sites of their own."""
        if self.is_dense:
            counts = zip(self.relation.axes, self.relation.shape, self.clusters, strict=True)
            return self.dense({axis: torch.arange(size) % clusters for axis, size, clusters in counts})
        drawn, (clusters, cells, values) = self.sample(), self.some_cells(2048)
        cell = self.cell_at(drawn, clusters, cells)
        for axis, weights in drawn.weights.items():
            pyro.deterministic(f"{axis}_cluster", self.cluster_chances(axis, weights).log())
        for axis, transitions in drawn.transitions.items():
            pyro.deterministic(f"{axis}_transitions", transitions.log())
        pyro.deterministic("present", chance_of(cell.present).log())
        if cell.value is not None:
            pyro.deterministic("value", PartlyObserved(cell.value).log_prob(values))

    def stack(self, draws: Mapping[str, Tensor], count: int) -> Globals:
        """The globals of ``count`` draws, with a leading dimension of draws."""
        needed = replace(self.typical, weights={}, transitions={})
        sites = [
            next((name for name, site in self._typical.items() if _repeats(value, site)), None)
            for value in needed.tensors()
        ]
        if None in sites or self._is_opaque:
            return self.stack_all(draws, count)
        # Blocks and labels are the sites themselves, so the program need not run again; weights are left out.
        found = (draws[name] for name in sites if name)

        def stacked(value: Tensor) -> Tensor:
            drawn = next(found)
            spare = [1] * (value.dim() + 1 - drawn.dim())
            return drawn.reshape(count, *spare, *drawn.shape[1:]).expand(count, *value.shape)

        return needed.map(stacked)

    def stack_all(self, draws: Mapping[str, Tensor], count: int) -> Globals:
        """As `stack`, with the weights."""
        each = [self.globals({name: value[at] for name, value in draws.items()}).tensors() for at in range(count)]
        columns = iter(zip(*each, strict=True))
        return self.typical.map(lambda _: torch.stack(next(columns)))

    def cell_at(self, drawn: Globals, clusters: Any, cells: Any = (), draw: Any = None, given: Any = None) -> Cell:
        """The distribution of some cells; see `Globals.at`."""
        return self.cell_of(drawn.at(self.relation, clusters, cells, draw, given))

    def every_block(self, drawn: Globals, stacked: bool = False) -> Cell:
        """The distribution of a cell of each block (and draw), for the first label of each axis."""
        first = (slice(None), slice(0, 1)) if stacked else (slice(0, 1),)
        first += (None,) * (len(self.clusters) - 1)  # type: ignore[assignment]
        relation = self.relation

        def of_label(name: str, axis: str) -> Tensor:
            role = relation.role_of(axis)
            return (drawn.steps[name][role][..., 0] if name in drawn.steps else drawn.labels[name][role])[first]

        def of_block(name: str) -> Tensor:
            if name in drawn.shared:
                return (
                    drawn.shared[name][(slice(None), *[None] * len(self.clusters))] if stacked else drawn.shared[name]
                )
            table = drawn.block_steps[name][..., 0] if name in drawn.block_steps else drawn.blocks[name]
            return mirrored(relation, table, stacked)

        return self.cell_of(CellParameters(relation, drawn, of_block, of_label))

    def cell_of(self, at: CellParameters) -> Cell:
        """The distribution of the cells that have these parameters."""
        cell = self._call(self.model.cell, at)
        return cell if self.relation.absences else Cell(None, cell.value)


def programs_of(model: BlockModel, data: Relations) -> dict[str, Program]:
    """Each relation's, with all the sites that it samples."""
    return {name: Program(*each) for name, each in parts_of(model, data).items()}


def trace_programs(data: Relations, programs: Mapping[str, Program]) -> None:
    """`Program.trace_all` of each relation, with its networks, under the joint names."""
    for name, scope in scopes_of(data).items():
        with scope:
            programs[name].released(networks=True).trace_all()
