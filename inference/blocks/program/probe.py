"""What a block model's program says: what depends on what, and whether a part is what a closed form assumes."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import torch
from pyro.distributions.util import scale_and_mask
from pyro.poutine.util import site_is_subsample
from torch import Tensor
from torch.distributions import Distribution, constraints

from cobayes.data import InputError, Relation
from cobayes.data.core.errors import listing
from cobayes.inference.blocks.program.formulas import Formulas
from cobayes.inference.blocks.program.program import Program
from cobayes.models.components.covariates import covariates_at
from cobayes.models.components.history import history_at
from cobayes.models.core.distributions import PartlyObserved, base_of, is_real, tensor
from cobayes.models.core.tracing import find_coordinates, trace_of, typical_values
from cobayes.models.families.blocks import Globals, block_of

_LABEL, _CLUSTER = "~label", "~cluster"
COVARIATES, HISTORY, POSITIONS = "~covariates", "~history", "~positions"
"""A statement looks these up as it does sites."""
_FITTED_CELLS = 2**14
Statement = Callable[[Callable[..., Tensor]], Any]
"""Builds what an output should be, given a function that looks up a site, and a label site by axis, at the cells."""


class Probe:
    """One run of the program, with its `Formulas`: at some ``values`` of the sites, for some cells of some blocks.

    Outputs are named ``"present"``, ``"value"``, ``("weights", axis)`` and ``("prior", site)``.
    """

    def __init__(
        self,
        program: Program,
        values: Mapping[str, Tensor],
        clusters: Sequence[Tensor],
        cells: Sequence[Tensor],
        observed: Tensor,
    ) -> None:
        self.program, self.formulas, self._observed = program, Formulas(), observed
        self.values = {name: self.formulas.named(name, value) for name, value in values.items()}
        self._clusters = [self.formulas.named(_CLUSTER, each) for each in clusters]
        self._cells = [self.formulas.named(_LABEL, each) for each in cells]
        with self.formulas:
            self._trace = trace_of(program.sample, self.values)
            self.drawn: Globals = self._trace.nodes["_RETURN"]["value"]
            self.cell = program.cell_at(self.drawn, self._clusters, self._cells)
        self._escaped = set(self.formulas.escaped)

    @classmethod
    def scattered(cls, program: Program) -> Self:
        """At values away from the priors' centres, for a cell of every block."""
        count = max(256, math.prod(program.clusters))
        values = typical_values(find_coordinates(program.sample, shift=1.0))
        probe = cls(program, values, *program.some_cells(count))
        if probe.cell.value is not None:
            _check_values(probe.cell.value, program.relation, probe.formulas)
        return probe

    @classmethod
    def fitted(cls, program: Program, values: Mapping[str, Tensor], memberships: Sequence[Tensor]) -> Self:
        """At fitted values, for the data's own entries in their likeliest blocks."""
        relation = program.relation
        rows = slice(None, None, 1 + relation.entries // _FITTED_CELLS)
        cells = torch.as_tensor(relation.codes[:, rows]).long()
        clusters = [each.max(1).indices[at] for each, at in zip(memberships, relation.members_at(cells), strict=True)]
        return cls(program, values, clusters, list(cells), tensor(relation.values[rows]))

    def _score(self, output: Any, stated: Any = None) -> Tensor:
        """An output's log probabilities, or the weights above any transitions: the program's, or what is stated."""
        if output == "present":
            return (stated or self.cell.present).log_prob(tensor([[1.0], [0.0]]))
        if output == "value":
            return PartlyObserved(stated or self.cell.value).log_prob(self._observed)
        if output[0] == "weights":
            if stated is not None:
                return stated
            weights, transitions = self.drawn.weights[output[1]], self.drawn.transitions.get(output[1])
            return weights if transitions is None else torch.cat([weights.unsqueeze(0), transitions])
        site = self._trace.nodes[output[1]]
        return scale_and_mask(site["fn"].log_prob(site["value"]), site["scale"], site["mask"])

    @cached_property
    def _sources(self) -> dict[Any, set[str]]:
        sites = [
            name for name, site in self._trace.nodes.items() if site["type"] == "sample" and not site_is_subsample(site)
        ]
        outputs = [*self.program.outputs, *(("prior", name) for name in sites)]
        with self.formulas:
            return {output: {*self.formulas.sources(self._score(output)), *self._escaped} for output in outputs}

    def uses(self, output: Any) -> set[str]:
        """The sites on which an output depends, and `LEARNED` if it depends on a parameter."""
        return self._sources[output] - {_LABEL, _CLUSTER, output[1] if output[0] == "prior" else ""}

    def varies_by_label(self, output: Any) -> bool:
        """Whether an output can differ between the cells of one block."""
        return _LABEL in self._sources[output]

    def _at_cells(self, name: str, axis: int | None = None, whole: bool = False) -> Any:
        if name == POSITIONS:
            return self._cells
        if name in (COVARIATES, HISTORY):
            return (covariates_at if name == COVARIATES else history_at)(self.program.relation, self._cells)
        program, value, relation = self.program, self.values[name], self.program.relation
        step = [self._cells[relation.axes.index(str(relation.time))]] if "by_step" in program.sites[name].role else []
        if axis is not None:
            return value[(self._cells[axis], *step)]
        if whole:
            return value
        by_block = value if name in program.block_sites else value.expand(*program.clusters, *value.shape)
        return by_block[(*block_of(relation, self._clusters), *step)]

    def says(self, output: Any, statement: Statement) -> bool:
        """Whether an output is what is stated: by the same operations, and with the same result."""
        return self.are_alike(lambda: (self._score(output), self._score(output, statement(self._at_cells))))

    def are_alike(self, build: Callable[[], tuple[Tensor, Tensor]]) -> bool:
        """Whether the two tensors that are built have one formula and one value."""
        with self.formulas:
            own, stated = build()
        is_alike = self.formulas.of(own) == self.formulas.of(stated) and own.shape == stated.shape
        return is_alike and not self._escaped and torch.allclose(own, stated, rtol=1e-9, atol=1e-9)

    def prior(self, name: str, family: Any, given: Collection[str] = ()) -> Any:
        """A site's prior if it is exactly of this family, unscaled, and depends on no site but those given."""
        site = self._trace.nodes[name]
        prior = base_of(site["fn"])
        plain = site["mask"] is None and isinstance(site["scale"], float) and site["scale"] == 1
        owner = next(kind for kind in type(prior).__mro__ if "log_prob" in vars(kind))
        families = family if isinstance(family, tuple) else (family,)
        native = owner in families or family is Distribution
        native = native or (isinstance(prior, families) and owner.__module__.startswith("pyro."))
        return prior if plain and native and self.uses(("prior", name)) <= set(given) else None

    def is_scaled(self, value: Tensor, source: Tensor, change: Callable[[Tensor], Tensor] = lambda same: same) -> bool:
        """Whether a value is ``change(source)``, times any constants."""
        with self.formulas:
            forms = [change(source)]
            for _ in range(2):
                forms.append(forms[-1] * tensor(1.0))
        return self.formulas.of(value) in map(self.formulas.of, forms) and not self._escaped

    def serve_only(self, output: Any, sites: Collection[str]) -> bool:
        """Whether nothing but an output and their own priors uses these sites."""
        own = {output, *(("prior", name) for name in sites)}
        elsewhere = set().union(*(self.uses(other) for other in self._sources if other not in own))
        return set(sites) <= set(self.values) - elsewhere

    def sole_block_site(self, output: Any, family: Any) -> tuple[str, Any]:
        """The one site that an output depends on, and its `prior`: None unless it is of a block and of this family."""
        names = list(self.uses(output))
        is_sole = len(names) == 1 and names[0] in self.program.block_sites
        return (names[0], self.prior(names[0], family)) if is_sole else ("", None)


def _check_values(value: Any, relation: Relation, formulas: Formulas) -> None:
    kind = type(base_of(getattr(value, "base", value))).__name__
    if math.prod(value.event_shape) != len(relation.value_names) or len(value.batch_shape) > 1:
        raise InputError(
            f"The likelihood's {kind} has shape {tuple(value.batch_shape[1:] + value.event_shape)} for a cell, but "
            f"the data has {len(relation.value_names)} value column(s). Return a scalar distribution for one "
            "column, or one with .to_event(1) for several."
        )
    support = value.support
    while isinstance(support, constraints.independent):
        support = support.base_constraint
    if moving := {name for bound in vars(support).values() for name in formulas.sources(bound) if name[0] != "~"}:
        raise InputError(
            f"The range of the likelihood's {kind} depends on {listing(sorted(moving))}, and gradient steps cannot "
            "keep the data inside it. Fix its range, or choose a distribution with soft tails."
        )
    if is_real(support) or constraints.is_dependent(support) or support.event_dim:
        return
    levels = tensor(relation.levels)
    # The ends and a sample of the rest: a support is an interval, the whole numbers in one, or a short list.
    levels = torch.cat([levels[:: 1 + len(levels) // 2000], levels[-1:], levels[levels % 1 != 0][:1]])
    allowed = support.check(levels.reshape(-1, *[1] * len(value.shape()))).flatten(1).any(1)
    if not support.is_discrete and allowed.all():  # a range may list an end that has no density
        levels = torch.stack(levels.aminmax())
        ends = levels.view(2, 1, 1).expand(2, 1, len(relation.value_names))
        allowed = PartlyObserved(value).log_prob(ends).isfinite().any(1)
    if not allowed.all():
        raise InputError(
            f"The value {float(levels[~allowed][0]):g} is impossible under the likelihood's {kind}. "
            "Correct it, or choose a likelihood that allows it."
        )
