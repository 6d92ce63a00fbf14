"""Several relations whose axes of one name are the same entities."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import DisjointSet

from cobayes.data.core import overviews
from cobayes.data.core.cells.keys import cell_keys
from cobayes.data.core.cells.steps import in_time_order
from cobayes.data.core.errors import InputError, listing, warn
from cobayes.data.core.labels import canonical, joined, locate
from cobayes.data.core.pages import Part
from cobayes.data.relation import Relation


class Relations(Mapping[str, Relation]):
    """Relations by name, each with its own axes and values. Axes of one name share a clustering.

    They need not list the same labels. Each relation gains the others' labels, and knows nothing of their cells.

    Attributes
    ----------
    clustering_of : dict
        For each axis, the name of its clustering: the first of the axes that share it.
    labels : dict of pandas.Index
        Each axis's labels, from all the relations.

    Examples
    --------
    >>> likes = Relation.from_frame(pd.DataFrame({"who": ["al", "bo"], "film": "Up"}), ["who", "film"])
    >>> has = Relation.from_frame(pd.DataFrame({"who": ["bo", "cy"], "pet": "cat"}), ["who", "pet"])
    >>> list(Relations({"likes": likes, "has": has}).labels["who"])
    ['al', 'bo', 'cy']
    """

    def __init__(self, relations: Mapping[str, Relation]) -> None:
        if not isinstance(relations, Mapping) or not relations:
            raise InputError("Relations takes a dict of at least one, such as {'ties': ties, 'traits': traits}.")
        for name, relation in relations.items():
            if not isinstance(name, str) or not name or "/" in name:
                raise InputError(f"A relation's name must be text without a '/', not {name!r}.")
            if not isinstance(relation, Relation):
                raise InputError(
                    f"{name!r} must be a Relation, not a {type(relation).__name__}. See Relation.from_frame."
                )
        self.clustering_of = _clusterings(relations)
        unions = {name: self._union(name, relations) for name in self.clusterings}
        self.labels = {axis: unions[name] for axis, name in self.clustering_of.items()}
        self._parts = {name: _widened(relation, self.labels) for name, relation in relations.items()}
        self._warn_of_islands()

    def _union(self, clustering: str, relations: Mapping[str, Relation]) -> pd.Index:
        uses = [(name, own, axis) for name, own in relations.items() for axis in own.clusterings]
        uses = [use for use in uses if self.clustering_of[use[2]] == clustering]
        if len(described := [name for name, own, axis in uses if axis in own.features]) > 1:
            raise InputError(f"{listing(described)} each have features of {clustering!r}. Give them all to one.")
        union, *others = (own.labels[axis] for _, own, axis in uses)
        size, is_time = len(union), any(own.time == axis for _, own, axis in uses)
        for (name, _, _), labels in zip(uses[1:], others, strict=True):
            new = labels[locate(union, labels) < 0]
            if len(new) == len(labels) and not is_time:
                warn(
                    f"{name!r} and {uses[0][0]!r} have no {clustering} in common: {listing(labels, 2)} against "
                    f"{listing(union, 2)}. If some are the same, spell them alike."
                )
            union = joined(union, new) if len(new) else union
        if len(union) == size:
            return union
        union = canonical(union, f"Axis {clustering!r}")
        longest = max((own.labels[axis] for _, own, axis in uses), key=len)
        return in_time_order(union, pd.Series(longest, name=clustering), longest) if is_time else union

    def _warn_of_islands(self) -> None:
        linked = DisjointSet(self)
        for name, relation in self.items():
            for axis in relation.axes:
                linked.merge(name, self.leader(axis))
        if linked.n_subsets > 1:
            first = next(iter(self))
            warn(
                f"{listing(name for name in self if not linked.connected(name, first))} and {first!r} have no axis of "
                "one name, so neither informs the other. Give the same entities the same name."
            )

    def __getitem__(self, name: str) -> Relation:
        return self._parts[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._parts)

    def __len__(self) -> int:
        return len(self._parts)

    @property
    def axes(self) -> tuple[str, ...]:
        """Every axis's name, once."""
        return tuple(self.clustering_of)

    @cached_property
    def clusterings(self) -> tuple[str, ...]:
        """The axes that own a clustering."""
        return tuple(dict.fromkeys(self.clustering_of.values()))

    @property
    def is_alone(self) -> bool:
        """Whether it stands for a `Relation`, which has no name."""
        return "" in self._parts

    @property
    def given(self) -> "Relation | Relations":
        """The inverse of `of`."""
        return self._parts[""] if self.is_alone else self

    @property
    def unlike(self) -> list[str]:
        """The clusterings whose labels are measurements of different things, and so may well each have a cluster."""
        return []

    def owners(self, name: str) -> tuple[str, ...]:
        """The clustering of each axis of one relation."""
        return tuple(self.clustering_of[axis] for axis in self[name].axes)

    @cached_property
    def moving(self) -> tuple[str, ...]:
        """The clusterings in which a label has a cluster at each step. The only other is then that of the steps."""
        return tuple(dict.fromkeys(self.clustering_of[axis] for part in self.values() for axis in part.moving))

    @cached_property
    def shared(self) -> tuple[str, ...]:
        """The clusterings that meet themselves in some relation's cells."""
        return tuple(self.clustering_of[relation.shared[0]] for relation in self.values() if relation.shared)

    def leader(self, axis: str) -> str:
        """The relation whose program draws an axis's clusters: the one with its features, or else the first with it."""
        uses = [(name, own, each) for name, own in self.items() for each in own.axes]
        uses = [use for use in uses if self.clustering_of[use[2]] == self.clustering_of[axis]]
        return min(uses, key=lambda use: use[2] not in use[1].features)[0]

    @cached_property
    def leaders(self) -> dict[str, tuple[str, str]]:
        """For each clustering, its `leader` and its name there."""
        names = {clustering: self.leader(clustering) for clustering in self.clusterings}
        return {of: (name, self[name].axes[self.owners(name).index(of)]) for of, name in names.items()}

    def borrowed(self, name: str) -> list[str]:
        """A relation's axes whose clusterings another one draws."""
        return [axis for axis in self[name].clusterings if self.leaders[self.clustering_of[axis]][0] != name]

    @classmethod
    def of(cls, data: "Relation | Relations") -> "Relations":
        """Any data of a block model. One relation is the case of one."""
        return data if isinstance(data, Relations) else cls._of_parts({"": data})

    @classmethod
    def _of_parts(cls, parts: Mapping[str, Relation]) -> Self:
        """From relations that already have one another's labels."""
        own = object.__new__(cls)
        own._parts, own.clustering_of = dict(parts), _clusterings(parts)
        own.labels = {axis: labels for part in parts.values() for axis, labels in part.labels.items()}
        return own

    def _overview(self) -> list[Part]:
        return [part for name, each in self.items() for part in (f"{name}:", *each._overview())]

    def _repr_html_(self) -> str:
        return overviews.in_notebook(self, "CorrectedIRM")

    def __repr__(self) -> str:
        return f"Relations({', '.join(f'{name}={relation!r}' for name, relation in self.items())})"


def _clusterings(relations: Mapping[str, Relation]) -> dict[str, str]:
    same = DisjointSet(axis for relation in relations.values() for axis in relation.axes)
    for relation in relations.values():
        if relation.shared:
            same.merge(*relation.shared)
    found = {axis: next(other for other in same if same.connected(axis, other)) for axis in same}
    for name, relation in relations.items():
        if len({found[axis] for axis in relation.axes}) < len(relation.clusterings):
            raise InputError(
                f"Two axes of {name!r} are the same entities in another relation. Say so there too, with shared=."
            )
    return found


def _widened(relation: Relation, labels: Mapping[str, pd.Index]) -> Relation:
    """With all of an axis's labels, of which its own are `listed`."""
    own = {axis: labels[axis] for axis in relation.axes}
    places, listed = [locate(own[axis], relation.labels[axis]).astype(np.int32) for axis in own], {}
    if all(np.array_equal(at, np.arange(len(own[axis]))) for axis, at in zip(own, places, strict=True)):
        return replace(relation, labels=own)
    for axis, at in zip(own, places, strict=True):
        at = at[relation.listed.get(axis, slice(None))]
        if len(at) < len(own[axis]):
            listed[axis] = np.bincount(at, minlength=len(own[axis])) > 0

    def moved(codes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        codes = relation.as_kept(np.stack([each[at] for each, at in zip(places, codes, strict=True)]))
        order = cell_keys(codes, [len(each) for each in own.values()]).argsort()
        return codes[:, order], order

    (codes, order), unknown = moved(relation.codes), moved(relation.unknown)[0]
    beside = relation.covariates if relation.covariates.empty else relation.covariates.iloc[order]
    entries: dict[str, Any] = {
        "codes": codes,
        "values": relation.values[order],
        "covariates": beside.reset_index(drop=True),
    }
    return replace(relation, labels=own, unknown=unknown, listed=listed, **entries)
