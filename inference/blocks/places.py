"""Where one relation stands in the sweep: which axes are its own, and what its sites are called there."""

import copy
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from cobayes.data import Relation, Relations
from cobayes.inference.blocks.conjugate.terms import Shares, Term
from cobayes.inference.blocks.sparse.cells import working_precision
from cobayes.inference.blocks.state import State
from cobayes.inference.core.learned import Learned
from cobayes.models.families.linking import Data, Names, clustering_of, leaders_of


@dataclass(frozen=True, eq=False)
class Place:
    """Of a relation that is alone, for which nothing changes. ``learned`` is what its program learns in one restart."""

    data: Any
    name: str
    relation: Relation
    axes: range
    learned: Learned | None = None

    @property
    def borrowed(self) -> list[str]:
        """Its axes whose clusterings another relation's story draws."""
        leaders = leaders_of(self.data)
        return [axis for axis in self.relation.clusterings if leaders[clustering_of(self.data, axis)][0] != self.name]

    def site(self, name: str) -> str:
        """The sweep's name for one of its sites or parameters."""
        return name

    def own(self, joint: Mapping[str, Any]) -> dict[str, Any]:
        """Its part of a mapping by those names."""
        return dict(joint)

    def term(self, term: Term) -> Term:
        """One of its terms, as the sweep takes it."""
        return term

    def active(self) -> AbstractContextManager[None]:
        """Inside it the program has what it has learned. A relation that is alone has that throughout."""
        return nullcontext()

    def shares(self, responsibilities: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """By its own names for the clusterings."""
        return {axis: responsibilities[clustering_of(self.data, axis)] for axis in self.relation.clusterings}

    def state(self, state: State) -> State:
        """Its part of a state, without terms."""
        return State(self.relation, self.shares(state.responsibilities), self.own(state.posterior), ())


class _Linked(Place):
    @cached_property
    def _names(self) -> Names:
        return Names(self.data, self.name)

    def site(self, name: str) -> str:
        return self._names(name)

    def own(self, joint: Mapping[str, Any]) -> dict[str, Any]:
        return self._names.own(joint)

    def term(self, term: Term) -> Term:
        return _Placed(term, self)

    def active(self) -> AbstractContextManager[None]:
        return self.learned.active() if self.learned else nullcontext()


def places_of(data: Data) -> list[Place]:
    """Of each relation."""
    if not isinstance(data, Relations):
        return [Place(data, "", data, range(len(data.axes)))]
    places: list[Place] = []
    for name, relation in data.items():
        start = places[-1].axes.stop if places else 0
        places.append(_Linked(data, name, relation, range(start, start + len(relation.axes))))
    return places


class _Renamed:
    """A posterior, under one relation's names for its sites."""

    def __init__(self, joint: Any, place: Place) -> None:
        self._joint, self._site = joint, place.site

    def __contains__(self, name: str) -> bool:
        return self._site(name) in self._joint

    def __getitem__(self, name: str) -> Any:
        return self._joint[self._site(name)]

    def __setitem__(self, name: str, factor: Any) -> None:
        self._joint[self._site(name)] = factor

    def get(self, name: str, default: Any) -> Any:
        return self._joint.get(self._site(name), default)


class _Placed(Term):
    """A term that sees only its own relation's axes and sites, in that relation's precision."""

    def __init__(self, term: Term, place: Place) -> None:
        self._term, self._place, self._dtype = term, place, working_precision(place.relation)
        self.sites, self.can_hold = [place.site(name) for name in term.sites], term.can_hold

    def __copy__(self) -> "_Placed":
        other = object.__new__(_Placed)
        vars(other).update(vars(self), _term=copy.copy(self._term))
        return other

    def _own(self, shares: Shares) -> Shares:
        return [shares[axis].to(self._dtype) for axis in self._place.axes]

    def add_prior(self, scores: Tensor, axis: int, posterior: Any) -> None:
        if axis in self._place.axes:
            self._term.add_prior(scores, self._place.axes.index(axis), _Renamed(posterior, self._place))

    def add_scores(self, scores: Tensor, axis: int, shares: Shares, posterior: Any) -> None:
        if axis in self._place.axes:
            own, at = torch.zeros_like(scores, dtype=self._dtype), self._place.axes.index(axis)
            with self._place.active():
                self._term.add_scores(own, at, self._own(shares), _Renamed(posterior, self._place))
            scores += own

    def update(self, shares: Shares, posterior: Any) -> float:
        with self._place.active():
            return self._term.update(self._own(shares), _Renamed(posterior, self._place))

    def update_blocks(self, shares: Shares, posterior: Any) -> float:
        with self._place.active():
            return self._term.update_blocks(self._own(shares), _Renamed(posterior, self._place))

    def leap(self, shares: Shares, posterior: Any) -> None:
        self._term.leap(self._own(shares), _Renamed(posterior, self._place))

    def merge_gains(self, axis: int, kept: Tensor, merged: Tensor) -> Tensor:
        if axis not in self._place.axes:
            return torch.zeros(len(kept))
        return self._term.merge_gains(self._place.axes.index(axis), kept, merged)

    def order_gain(self, axis: int) -> float:
        return self._term.order_gain(self._place.axes.index(axis)) if axis in self._place.axes else 0.0

    def entropy_share(self, axis: int) -> float:
        return self._term.entropy_share(self._place.axes.index(axis)) if axis in self._place.axes else 1.0
