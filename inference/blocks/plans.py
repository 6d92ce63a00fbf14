"""The plans of all the relations in a fit, as the one sweep takes them."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from cobayes.inference.blocks.conjugate.terms import Term
from cobayes.inference.blocks.gradient.term import GradientTerm
from cobayes.inference.blocks.places import Place
from cobayes.inference.blocks.plan import Plan
from cobayes.inference.blocks.search.start import together
from cobayes.inference.blocks.state import State
from cobayes.inference.core.posterior import Factor
from cobayes.models.core.tracing import Coordinates
from cobayes.models.families.linking import Data, clustering_of

_WORK_A_SWEEP = 2**26


@dataclass(frozen=True, eq=False)
class Plans:
    """A plan for each place. Axes, clusterings and sites have the sweep's names here."""

    data: Data
    places: list[Place]
    plans: list[Plan]

    def __iter__(self) -> Iterator[tuple[Place, Plan]]:
        return zip(self.places, self.plans, strict=True)

    def changed(self, change: Callable[[Place, Plan], Plan]) -> Self:
        """With each plan changed, under what its program has learned."""
        plans = []
        for place, plan in self:
            with place.active():
                plans.append(change(place, plan))
        return replace(self, plans=plans)

    def terms(self, chosen: Callable[[Plan], Iterable[Term]]) -> list[Term]:
        """Some terms of each plan."""
        found: list[Term] = []
        for place, plan in self:
            with place.active():
                found += map(place.term, chosen(plan))
        return found

    def started(self, params: Mapping[str, Tensor]) -> Self:
        """For one restart, whose programs learn on from these values."""
        learned = [plan.learned(place.own(params)) for place, plan in self]
        return replace(
            self, places=[replace(each, learned=own) for each, own in zip(self.places, learned, strict=True)]
        )

    def active(self) -> AbstractContextManager[None]:
        """Around a restart; see `Place.active`."""
        first = self.places[0]
        return first.learned.active() if first.learned and not first.name else nullcontext()

    def params(self) -> dict[str, Tensor]:
        """What the programs have learned."""
        return {
            each.site(name): own for each in self.places if each.learned for name, own in each.learned.values().items()
        }

    @property
    def clusters(self) -> dict[str, int]:
        """Each clustering's truncation."""
        return dict(zip(self.data.owners, (size for plan in self.plans for size in plan.program.clusters), strict=True))

    @property
    def sizes(self) -> dict[str, int]:
        """How many labels each clustering has here."""
        return {name: len(self.data.labels[name]) for name in self.data.clusterings}

    @property
    def dtype(self) -> torch.dtype:
        """Of the responsibilities."""
        return min((plan.seen.present.dtype for plan in self.plans), key=lambda each: each.itemsize)

    @property
    def sites(self) -> dict[str, Coordinates]:
        """The stories' sites."""
        return {place.site(name): site for place, plan in self for name, site in plan.program.sites.items()}

    @property
    def block_sites(self) -> dict[str, range]:
        """Those with a value for each block, and the stand-ins' that go on from their last, with their axes."""
        return {
            place.site(name): place.axes
            for place, plan in self
            for name in (*plan.program.block_sites, "~mean", "~precision")
        }

    @property
    def is_closed(self) -> bool:
        """Whether no gradient step is needed."""
        return all(plan.is_closed for plan in self.plans)

    @property
    def has_factors(self) -> bool:
        """Whether the search leaves a part of some term out."""
        return any(plan.has_factors for plan in self.plans)

    def at(self, posterior: Mapping[str, Factor]) -> Self:
        """With the habits of this posterior."""
        return self.changed(lambda place, plan: plan.at(place.own(posterior)))

    def embed(self, with_values: bool = True) -> dict[str, Tensor]:
        """Points for each clustering's labels, for the start and for splits."""
        found: dict[str, list[Tensor]] = {name: [] for name in self.data.clusterings}
        for place, plan in self:
            embedder = plan.embedder if with_values or not plan.has_both else plan.presence_embedder
            for axis, points in embedder.embed(plan.program.clusters).items():
                found[clustering_of(place.data, axis)].append(points.to(self.dtype))
        return {name: together(found[name], count) for name, count in self.clusters.items()}


class Steps:
    """The gradient terms of the relations that need one, begun from a state and from any ``earlier`` factors.

    Where scoring every cell would take long, the labels move in ``turns`` groups.
    """

    def __init__(self, plans: Plans, state: State, earlier: Mapping[str, Factor]) -> None:
        self._sizes = plans.sizes
        self._parts: list[tuple[Place, GradientTerm]] = []
        for place, plan in plans:
            if not plan.is_closed:
                with place.active():
                    own, shares = (
                        plan.gradient(),
                        [each.to(plan.seen.present.dtype) for each in place.state(state).shares()],
                    )
                    own.begin(shares, place.own(earlier), plan.options, place.learned)
                self._parts.append((place, own))
        self.terms = [place.term(own) for place, own in self._parts]
        self._pieces = [piece for _, own in self._parts for piece in own.pieces]
        self.turns = max(1, math.ceil(sum(piece.work for piece in self._pieces) / _WORK_A_SWEEP))

    def local_step(self, state: State, turn: int) -> dict[str, Tensor]:
        """New responsibilities, for the labels whose turn it is."""
        turn %= self.turns
        for piece in self._pieces:
            piece.turn = (turn, self.turns)

        def choose(clustering: str, scores: Tensor) -> Tensor:
            moving = torch.arange(len(scores)).unsqueeze(1) % self._sizes[clustering] % self.turns == turn
            return state.damped(0.5)(clustering, scores).where(moving, state.responsibilities[clustering])

        return state.local_step(choose)

    def are_level(self, objective: float, least_gain: float) -> bool:
        """See `Stepper.judge`."""
        return all([own.stepper.judge(objective, least_gain) for _, own in self._parts])  # noqa: C419 (each slows down)

    def factors(self) -> dict[str, Factor]:
        """Those that a fit keeps."""
        found: dict[str, Factor] = {}
        for place, own in self._parts:
            with place.active():
                found |= {place.site(name): factor for name, factor in own.stepper.factors().items()}
        return found
