"""The pieces from which a block model's program is written."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import pyro
import torch
from pyro.poutine.messenger import block_messengers
from torch import Tensor
from torch.nn.functional import pad

from cobayes.data import InputError, Relation
from cobayes.models.components.covariates import covariates_at, effect_of
from cobayes.models.components.history import FADING, history_at
from cobayes.models.core.distributions import tensor


@dataclass
class Globals:
    """One draw of everything but the assignments and the cells.

    Attributes
    ----------
    weights : dict
        For each clustering, the clusters' weights, shape (K,).
    blocks : dict
        Parameters of the blocks by name, shape (K, L, ...): a leading dimension for each axis. One without
        those dimensions is shared by all blocks.
    labels : dict
        Parameters of the rows and columns, by name and then by axis, shape (labels, ...).
    steps : dict
        In a dynamic model, likewise those that a label has at each step, shape (labels, steps).
    block_steps : dict
        In a dynamic model, those that a block has at each step, shape (K, L, ..., steps).
    transitions : dict
        In a dynamic model, for each clustering that moves: the chance of each cluster after each, shape (K, K).
    shared : dict
        Parameters of any shape that all cells share.
    """

    weights: dict[str, Tensor]
    blocks: dict[str, Tensor]
    labels: dict[str, dict[str, Tensor]] = field(default_factory=dict)
    steps: dict[str, dict[str, Tensor]] = field(default_factory=dict)
    block_steps: dict[str, Tensor] = field(default_factory=dict)
    transitions: dict[str, Tensor] = field(default_factory=dict)
    shared: dict[str, Tensor] = field(default_factory=dict)

    def tensors(self) -> list[Tensor]:
        """Every tensor, in a fixed order."""
        by_label = [value for axes in (*self.labels.values(), *self.steps.values()) for value in axes.values()]
        return [
            *self.weights.values(),
            *self.blocks.values(),
            *by_label,
            *self.block_steps.values(),
            *self.transitions.values(),
            *self.shared.values(),
        ]

    def map(self, change: Callable[[Tensor], Tensor]) -> "Globals":
        """The same structure with each tensor changed, in the order of `tensors`."""

        def changed(part: Any) -> dict[str, Any]:
            return {name: changed(each) if isinstance(each, dict) else change(each) for name, each in part.items()}

        return Globals(*(changed(getattr(self, each.name)) for each in fields(self)))

    def transitions_of(self, axis: str) -> Tensor:
        """A clustering's. Without any, each step draws afresh from its weights."""
        weights = self.weights[axis]
        return self.transitions.get(axis, weights.unsqueeze(-2).expand(*weights.shape, -1))

    def by_block(self, relation: Relation) -> "Globals":
        """With a value for each block, where a parameter has one for all blocks or for all along an axis."""
        if not set(relation.clusterings) <= self.weights.keys():
            raise InputError(f"Globals needs weights for each of {list(relation.clusterings)}, by name.")
        shape = tuple(self.weights[owner].shape[-1] for owner in relation.owners)

        def spread(value: Any) -> Tensor:
            value = value if isinstance(value, Tensor) else tensor(value)
            leading = value.shape[: len(shape)]
            is_plated = len(leading) == len(shape) and all(a in (1, b) for a, b in zip(leading, shape, strict=True))
            return value if leading == shape else value.expand(*shape, *value.shape[len(shape) * is_plated :])

        weights = {axis: tensor(each) for axis, each in self.weights.items()}
        return replace(self, weights=weights, blocks={name: spread(value) for name, value in self.blocks.items()})

    def at(
        self,
        relation: Relation,
        clusters: Sequence[Any],
        cells: Sequence[Any] = (),
        draw: Any = None,
        given: Mapping[str, Tensor] | None = None,
        is_typical: bool = False,
    ) -> "CellParameters":
        """Look up cells by their cluster and position on each axis, and by ``draw`` in a stack of draws.

        Their covariates and history are the relation's, unless any are ``given``. A cell that ``is_typical`` is none of
        the relation's: its positions are only among these globals' labels.
        """
        first, blocks = ((), self.by_block(relation).blocks) if draw is None else ((draw,), self.blocks)
        places, clusters = dict(zip(relation.axes, cells, strict=False)), block_of(relation, clusters)

        def of_label(name: str, axis: str) -> Tensor:
            if name in self.steps:
                return self.steps[name][relation.role_of(axis)][(*first, places[axis], places[str(relation.time)])]
            values = self.labels[name][relation.role_of(axis)]
            if draw is None:
                return values[places[axis]]
            rows = draw * values.shape[1] + places[axis]  # whole rows are copied much faster than they are indexed
            return values.flatten(0, 1).index_select(0, rows.flatten()).reshape(*rows.shape, *values.shape[2:])

        def of_block(name: str) -> Tensor:
            if name in self.shared:
                return self.shared[name] if draw is None else self.shared[name][draw]
            if name in self.block_steps:
                return self.block_steps[name][(*first, *clusters, places[str(relation.time)])]
            return blocks[name][(*first, *clusters)]

        return CellParameters(relation, self, of_block, of_label, () if is_typical else cells, given)


class CellParameters(Mapping[str, Tensor]):
    """The parameters that govern some cells: ``at["presence"]`` is the presence of each cell's block.

    ``positions`` has the cells' on each axis, and is empty for a block's typical cell.
    """

    def __init__(
        self,
        relation: Relation,
        source: Globals,
        of_block: Callable[[str], Tensor],
        of_label: Callable[[str, str], Tensor],
        cells: Sequence[Any] = (),
        given: Mapping[str, Tensor] | None = None,
    ) -> None:
        self.relation, self.positions, self._given = relation, cells, given or {}
        self._cells = cells if given is None else ()
        self._source, self._of_block, self._of_label = source, of_block, of_label

    def __getitem__(self, name: str) -> Tensor:
        return self._of_block(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._source.blocks)

    def __len__(self) -> int:
        return len(self._source.blocks)

    @cached_property
    def covariates(self) -> Tensor:
        """The cell's covariates less their means, in a last dimension."""
        if len(self._cells):
            return covariates_at(self.relation, self._cells)
        return self._given.get("covariates", tensor([0.0] * self.relation.encoded_covariates.shape[1]))

    @cached_property
    def history(self) -> Tensor:
        """Whether the cell was present at the step before, and two moving averages of that, in a last dimension."""
        if len(self._cells):
            return history_at(self.relation, self._cells)
        return self._given.get("history", tensor([0.0] * len(FADING)))

    @property
    def known_positions(self) -> list[Any]:
        """The `positions`, with a label that is new to a fit at that of the known one that plays it."""
        places = zip(self.relation.axes, self.positions, strict=False)
        return [self._given.get(f"{axis}_player", at) for axis, at in places]

    def with_blocks(self, values: Mapping[str, Tensor]) -> "CellParameters":
        """The same cells, with these in place of some of their blocks' parameters."""
        other = copy.copy(self)
        other._of_block = lambda name: values[name] if name in values else self[name]
        return other

    def shifts(self) -> list[Tensor]:
        """What moves the cell's value from its block's: its labels' offsets, and its covariates' effects."""
        return self.each("offset") + ([effect_of(self["effects"], self.covariates)] if "effects" in self else [])

    def __contains__(self, name: object) -> bool:
        return name in self._source.blocks or name in self._source.shared

    def each(self, name: str) -> list[Tensor]:
        """A per-label parameter for the cell's row, its column and so on; empty if the model has none."""
        roles, relation = self._source.labels.get(name) or self._source.steps.get(name, {}), self.relation
        return [
            self._of_label(name, axis) for role in roles for axis in relation.axes if relation.role_of(axis) == role
        ]


class Cell(NamedTuple):
    """The distribution of whether a cell is present and, if it is, of its value."""

    present: Any
    value: Any = None


def block_of(relation: Relation, clusters: Sequence[Any]) -> list[Any]:
    """The block of cells with these clusters. Undirected ties use only the blocks on and above the diagonal."""
    found = list(clusters)
    if not relation.directed:
        first, second = relation.pair
        ends = torch.as_tensor(found[first]), torch.as_tensor(found[second])
        found[first], found[second] = torch.minimum(*ends), torch.maximum(*ends)
    return found


def mirrored(relation: Relation, table: Tensor, leading: int = 0) -> Tensor:
    """A table of blocks, after some ``leading`` dimensions, in which each place has what `block_of` finds for it."""
    if relation.directed:
        return table
    pair = [leading + at for at in relation.pair]
    square = table.movedim(pair, [-2, -1])
    return (square.triu() + square.triu(1).mT).movedim([-2, -1], pair)


def weights_of_sticks(sticks: Tensor) -> Tensor:
    """K weights from K - 1 fractions broken off a stick; the last cluster takes the rest."""
    return pad(sticks, (0, 1), value=1.0) * pad((1 - sticks).cumprod(-1), (1, 0), value=1.0)


def stick_breaking(axis: str, stick_prior: Any, clusters: int) -> Tensor:
    """Sample the weights of an axis's clusters by truncated stick-breaking."""
    if clusters == 1:
        return torch.ones(1, dtype=torch.float64)
    prior = stick_prior.expand([clusters - 1]).to_event(1)
    return weights_of_sticks(pyro.sample(f"{axis}_sticks", prior, infer={"sticks_of": axis}))


@contextmanager
def block_plates(relation: Relation, weights: Mapping[str, Tensor]) -> Iterator[None]:
    """A plate over the clusters of each axis: inside them a site has one value a block."""
    with ExitStack() as stack:
        for at, (axis, owner) in enumerate(zip(relation.axes, relation.owners, strict=True)):
            stack.enter_context(pyro.plate(f"{axis}_clusters", weights[owner].shape[-1], dim=at - len(relation.axes)))
        yield


def outside_block_plates() -> Any:
    """Inside the block plates, a context whose sites have one value for all blocks."""
    return block_messengers(lambda handler: isinstance(handler, pyro.plate) and handler.name.endswith("_clusters"))


def sample_per_label(name: str, relation: Relation, axis: str, prior: Any, **role: Any) -> Tensor:
    """Sample the site ``{axis}_{name}``, with one value for each label of the axis."""
    with pyro.plate(f"{axis}_{name}_labels", len(relation.labels[axis]), dim=-1):
        return pyro.sample(f"{axis}_{name}", prior, infer={"labels_of": axis, **role})


def sample_per_step(name: str, relation: Relation, axis: str | None, prior: Any) -> Tensor:
    """A number at each step: for each label of an axis or, without one and inside the block plates, for each block."""
    prior = prior.expand([relation.steps]).to_event(1)
    if axis is None:
        return pyro.sample(name, prior, infer={"by_step": True})
    return sample_per_label(name, relation, axis, prior, by_step=True)


def open_grid(sizes: Sequence[int]) -> list[Tensor]:
    """Index tensors that broadcast to every position of an array of this shape."""
    return [torch.arange(size).reshape(-1, *[1] * (len(sizes) - at - 1)) for at, size in enumerate(sizes)]
