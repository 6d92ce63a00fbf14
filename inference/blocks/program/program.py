"""Reading a block model's program: its sites, what depends on what, and its cells under given values."""

import math
from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

import torch
from pyro import poutine
from torch import Tensor
from torch.distributions import constraints

from cobayes.data import InputError, Relation
from cobayes.data.core.errors import require_memory
from cobayes.models.core.distributions import PartlyObserved, base_of, is_real, tensor
from cobayes.models.core.mean_field import find_coordinates
from cobayes.models.families.block_model import BlockModel
from cobayes.models.families.blocks import Cell, CellParameters, Globals, open_grid


def chance_of(present: Any) -> Tensor:
    """The probability of presence under a cell's distribution."""
    return present.probs if isinstance(present, torch.distributions.Bernoulli) else present.log_prob(tensor(1.0)).exp()


def _repeats(value: Tensor, site: Tensor) -> bool:
    """Whether a tensor is a site itself, or the site expanded over leading dimensions."""
    if value is site or value.data_ptr() != site.data_ptr() or value.shape[value.dim() - site.dim() :] != site.shape:
        return value is site
    return value.stride() == site.expand(value.shape).stride()


class Program:
    """A model's two methods, applied to one relation."""

    def __init__(self, model: BlockModel, relation: Relation) -> None:
        self.model, self.relation = model, relation
        self.clusters = tuple(model.truncation(relation, axis) for axis in relation.axes)
        require_memory(
            sweep_bytes(relation, self.clusters),
            f"A sweep over {' x '.join(map(str, self.clusters))} blocks",
            "Lower max_clusters (--max-clusters)",
        )
        self.sites = find_coordinates(lambda: model.sample_globals(relation))
        plates = {name: {frame.name for frame in site.frames} for name, site in self.sites.items()}
        self.block_sites = [name for name in plates if plates[name] >= {f"{axis}_clusters" for axis in relation.axes}]
        self.label_sites = {
            name: axis
            for name in plates
            for axis in relation.axes
            if name.startswith(axis) and f"{name}_labels" in plates[name]
        }
        self._typical = {name: site.transform(site.centre) for name, site in self.sites.items()}
        self.typical = self.globals(self._typical)
        self.has_values = (
            self.cell_at(self.typical, [0] * len(self.clusters), [0] * len(self.clusters)).value is not None
        )
        if not relation.absences and not self.has_values:
            raise InputError(
                f"The data has no absences, so {type(model).__name__} has nothing to fit. Use ContinuousIRM."
            )

    def globals(self, values: Mapping[str, Tensor]) -> Globals:
        """The program's globals with every site held at a value."""
        with poutine.block():
            return poutine.condition(self.model.sample_globals, values)(self.relation)

    def stack(self, draws: Mapping[str, Tensor], count: int) -> Globals:
        """The globals of ``count`` draws, with a leading dimension of draws."""
        needed = Globals({}, self.typical.blocks, self.typical.labels)
        sites = [
            next((name for name, site in self._typical.items() if _repeats(value, site)), None)
            for value in needed.tensors()
        ]
        if None in sites:
            return self.stack_all(draws, count)
        # Blocks and labels are the sites themselves, so the program need not run again; weights are left out.
        found = (draws[name] for name in sites if name)

        def stacked(value: Tensor) -> Tensor:
            drawn = next(found)
            return drawn.reshape(count, *[1] * (value.dim() + 1 - drawn.dim()), *drawn.shape[1:]).expand(
                count, *value.shape
            )

        return needed.map(stacked)

    def stack_all(self, draws: Mapping[str, Tensor], count: int) -> Globals:
        """As `stack`, with the weights."""
        each = [self.globals({name: value[at] for name, value in draws.items()}).tensors() for at in range(count)]
        columns = iter(zip(*each, strict=True))
        return self.typical.map(lambda _: torch.stack(next(columns)))

    def cell_at(self, drawn: Globals, clusters: Any, cells: Any = (), draw: Any = None) -> Cell:
        """The distribution of some cells; see `Globals.at`."""
        return self.model.cell(drawn.at(self.relation, clusters, cells, draw))

    def every_block(self, drawn: Globals, stacked: bool = False) -> Cell:
        """The distribution of a cell of each block (and draw), for the first label of each axis."""
        first = (slice(None), slice(0, 1)) if stacked else (slice(0, 1),)
        spare = (None,) * (len(self.clusters) - 1)
        at = CellParameters(
            self.relation, drawn, drawn.blocks.__getitem__, lambda name, axis: drawn.labels[name][axis][first + spare]
        )
        return self.model.cell(at)

    @cached_property
    def probe(self) -> "Probe":
        """The program run at scattered values."""
        return Probe(self)


def sweep_bytes(relation: Relation, clusters: tuple[int, ...]) -> float:
    """The memory of the block tables, and of one axis spread over the other axes' clusters."""
    features, blocks = (len(relation.value_names) + 1) ** 2, math.prod(clusters)
    spread = max(size * blocks / count for size, count in zip(relation.shape, clusters, strict=True))
    return min(features, 64) * (400.0 * blocks + 4 * spread)


class Probe:
    """Finds out what a program says by running it at scattered values, and again with each site moved.

    Attributes
    ----------
    values : dict
        The value given to each site.
    uses : dict
        The sites on which each output depends. Outputs are ``"present"``, ``"value"``, ``("weights", axis)`` and
        ``("prior", site)``.
    """

    def __init__(self, program: Program) -> None:
        self.program, relation = program, program.relation
        count = max(256, math.prod(program.clusters))
        grid = torch.broadcast_tensors(*open_grid(program.clusters))
        self.clusters = [axis.flatten()[torch.arange(count) % axis.numel()] for axis in grid]
        self.cells = [torch.randint(size, (count,)) for size in relation.shape]
        self.observed = tensor(relation.values[torch.randint(relation.entries, (count,)).cpu().numpy()])
        self.values = {name: self._scattered(name) for name in program.sites}
        self.trace, self.drawn, self.cell = self._run(self.values)
        if self.cell.value is not None:
            self._check_values(self.cell.value)
        outputs = self._outputs(self.trace, self.drawn, self.cell)
        self.uses: dict[Any, set[str]] = {output: set() for output in outputs}
        for name in program.sites:
            for output, moved in self._outputs(*self._run(self.values | {name: self._scattered(name)})).items():
                if not torch.equal(moved.nan_to_num(), outputs[output].nan_to_num()):
                    self.uses[output].add(name)

    def _scattered(self, name: str) -> Tensor:
        site = self.program.sites[name]
        support = site.support
        support = getattr(support, "base_constraint", support)
        reach = (
            6.0 if isinstance(support, constraints.interval) else 1.0 if is_real(support) or support.event_dim else 3.0
        )
        return site.transform(site.centre + site.unit * reach * (2 * torch.rand_like(site.centre) - 1))

    def _run(self, values: Mapping[str, Tensor]) -> tuple[Any, Globals, Cell]:
        program = self.program
        with poutine.block():
            trace = poutine.trace(poutine.condition(program.model.sample_globals, values)).get_trace(program.relation)
        drawn = trace.nodes["_RETURN"]["value"]
        return trace, drawn, program.cell_at(drawn, self.clusters, self.cells)

    def _outputs(self, trace: Any, drawn: Globals, cell: Cell) -> dict[Any, Tensor]:
        outputs: dict[Any, Tensor] = {("weights", axis): weights for axis, weights in drawn.weights.items()}
        outputs["present"] = chance_of(cell.present) if self.program.relation.absences else tensor(0.0)
        outputs["value"] = tensor(0.0) if cell.value is None else PartlyObserved(cell.value).log_prob(self.observed)
        for name, site in trace.nodes.items():
            if site["type"] == "sample" and not poutine.util.site_is_subsample(site):
                outputs["prior", name] = site["fn"].log_prob(self.values.get(name, site["value"]))
        return outputs

    def _check_values(self, value: Any) -> None:
        relation, kind = self.program.relation, type(base_of(getattr(value, "base", value))).__name__
        if math.prod(value.event_shape) != len(relation.value_names) or len(value.batch_shape) > 1:
            raise InputError(
                f"The likelihood's {kind} has shape {tuple(value.batch_shape[1:] + value.event_shape)} for a cell, but "
                f"the data has {len(relation.value_names)} value column(s). Return a scalar distribution for one "
                "column, or one with .to_event(1) for several."
            )
        support = value.support
        while isinstance(support, constraints.independent):
            support = support.base_constraint
        if is_real(support) or constraints.is_dependent(support) or support.event_dim:
            return
        levels = tensor(relation.levels)
        # The ends and a sample of the rest: a support is an interval, the whole numbers in one, or a short list.
        levels = torch.cat([levels[:: 1 + len(levels) // 2000], levels[-1:], levels[levels % 1 != 0][:1]])
        allowed = support.check(levels.reshape(-1, *[1] * len(value.shape()))).flatten(1).any(1)
        if not allowed.all():
            raise InputError(
                f"The value {float(levels[~allowed][0]):g} is impossible under the likelihood's {kind}. "
                "Correct it, or choose a likelihood that allows it."
            )

    def prior(self, name: str, family: Any, given: Collection[str] = ()) -> Any:
        """A site's prior if it is exactly of this family, unscaled, and depends on no site but those given."""
        site = self.trace.nodes[name]
        prior = base_of(site["fn"])
        plain = site["mask"] is None and isinstance(site["scale"], float) and site["scale"] == 1
        owner = next(kind for kind in type(prior).__mro__ if "log_prob" in vars(kind))
        families = family if isinstance(family, tuple) else (family,)
        native = owner in families or (isinstance(prior, families) and owner.__module__.startswith("pyro."))
        return prior if plain and native and self.uses["prior", name] <= set(given) else None

    def prior_with(self, name: str, changed: Mapping[str, Tensor]) -> Any:
        """A site's prior when other sites take these values."""
        return base_of(self._run({**self.values, **changed})[0].nodes[name]["fn"])

    def serve_only(self, output: Any, sites: Collection[str]) -> bool:
        """Whether an output depends on exactly these sites, and nothing else in the program does."""
        own = {output, *(("prior", name) for name in sites)}
        elsewhere = set().union(*(used for other, used in self.uses.items() if other not in own))
        return self.uses[output] == set(sites) and elsewhere.isdisjoint(sites)

    def sole_block_site(self, output: Any) -> str | None:
        """The one site that an output depends on, if that is a block site which serves nothing else."""
        names = list(self.uses[output])
        alone = len(names) == 1 and names[0] in self.program.block_sites and self.serve_only(output, names)
        return names[0] if alone else None

    def at_cells(self, name: str) -> Tensor:
        """A site at the probed cells."""
        if name in self.program.label_sites:
            return self.values[name][self.cells[self.program.relation.axes.index(self.program.label_sites[name])]]
        return self.values[name][tuple(self.clusters) if name in self.program.block_sites else ()]

    def presence_is(self, chance: Tensor) -> bool:
        """Whether the probed cells are Bernoulli with these probabilities."""
        scored = self.cell.present.log_prob(tensor([[1.0], [0.0]])).exp()
        return chance.shape == scored.shape[1:] and torch.allclose(
            scored, torch.stack([chance, 1 - chance]), 1e-9, 1e-12
        )

    def value_is(self, distribution: Any) -> bool:
        """Whether the probed cells' values have this distribution."""
        scored = [PartlyObserved(each).log_prob(self.observed) for each in (self.cell.value, distribution)]
        return scored[0].shape == scored[1].shape and torch.allclose(scored[0], scored[1], rtol=1e-6, atol=1e-6)

    def varies_by_label(self, output: Any) -> bool:
        """Whether an output differs between the cells of one block."""
        if not self.drawn.labels:
            return False
        cell = self.program.cell_at(self.drawn, self.clusters, [position.roll(1) for position in self.cells])
        moved, first = (self._outputs(self.trace, self.drawn, each)[output] for each in (cell, self.cell))
        return not torch.equal(moved, first)
