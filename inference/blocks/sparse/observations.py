"""One relation as the terms of the bound see it."""

from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from cobayes.data import Relation
from cobayes.inference.blocks.sparse import bethe_hessian
from cobayes.inference.blocks.sparse.cells import Cells, Features
from cobayes.inference.blocks.sparse.known import KnownCells
from cobayes.inference.blocks.sparse.whole import whole_of
from cobayes.inference.core.posterior import Factor
from cobayes.models.families.blocks import mirrored, open_grid

Memberships = Sequence[Tensor]
"""For each axis, its labels' responsibilities: shape (labels, clusters)."""
AnyFactor = TypeVar("AnyFactor", bound=Factor)


class Observations:
    """A relation's cells in the forms that terms sum over, built once and shared by all terms and restarts.

    Attributes
    ----------
    owners : tuple of str
        The clustering of each axis, as the whole fit names it.
    roles : list of list of int
        The axes that have the same label parameters: each alone, but for the two ends of an undirected tie.
    patterns : dict
        The standardised values, which the first normal term leaves here for the others.
    """

    def __init__(self, relation: Relation, owners: Sequence[str] | None = None) -> None:
        self.relation, self.whole, self.owners = relation, whole_of(relation), tuple(owners or relation.owners)
        self.present = Cells(relation, relation.codes)
        self.patterns: dict[bool, Any] = {}
        self.roles = [
            [at for at, axis in enumerate(relation.axes) if relation.role_of(axis) == role] for role in relation.roles
        ]
        self._folds: dict[Any, Tensor] = {}
        self._spectra: dict[int, bethe_hessian.Spectrum] = {}

    @cached_property
    def known(self) -> KnownCells:
        """The present and the absent cells."""
        return KnownCells(self.relation)

    @cached_property
    def shape(self) -> list[int]:
        """Of all the data, of which the relation may be a part."""
        return [self.whole.labels(axis, torch.empty(size, 0)) for axis, size in enumerate(self.relation.shape)]

    @cached_property
    def plane(self) -> list[int]:
        """The two axes between which ties run: those of a network, or else the longest that are not of time."""
        axes = [at for at, axis in enumerate(self.relation.axes) if axis != self.relation.time]
        axes = axes if len(axes) > 1 else [0, 1]
        return self.relation.pair or sorted(sorted(axes, key=lambda at: -self.shape[at])[:2])

    @cached_property
    def is_tie(self) -> np.ndarray:
        """Whether each entry is the first between two labels of those axes."""
        first, second = self.relation.codes[self.plane]
        is_tie = first != second if self.relation.shared else np.ones(len(first), dtype=bool)
        if len(self.shape) > 2:
            is_tie &= ~pd.DataFrame({0: first, 1: second}).duplicated().to_numpy()
        return is_tie

    def spectrum(self, most: int) -> bethe_hessian.Spectrum:
        """Of all the data's ties, for at most so many groups. All restarts share it."""
        if most not in self._spectra:
            places = [self.whole.own(axis, torch.arange(self.shape[axis])).cpu().numpy() for axis in self.plane]
            own = [each[self.relation.codes[axis, self.is_tie]] for each, axis in zip(places, self.plane, strict=True)]
            ends, shape = np.hstack(self.whole.gathered(np.array(own, np.int32))), [self.shape[at] for at in self.plane]
            self._spectra[most] = self.whole.gathered(bethe_hessian.spectrum_of(self.relation, ends, shape, most))[0]
        return self._spectra[most]

    def subset(self, chosen: np.ndarray) -> Cells:
        """The present cells where ``chosen`` is true."""
        return self.present if chosen.all() else Cells(self.relation, self.relation.codes[:, chosen])

    def folded(self, sums: Tensor) -> Tensor:
        """Sums by block, with all that undirected ties give on and above the diagonal."""
        if self.relation.directed:
            return sums
        pair = self.present.pair
        if sums.shape not in self._folds:
            first, second = (open_grid(sums.shape)[at] for at in pair)
            self._folds[sums.shape] = ((second - first).sign() + 1) / 2
        return (sums + sums.transpose(*pair)) * self._folds[sums.shape]

    def total(self, sums: Tensor) -> Tensor:
        """Sums by block, folded and over all the data."""
        return self.whole.total(self.folded(sums))

    def mirrored(self, factor: AnyFactor) -> AnyFactor:
        """The blocks' posterior. The unused ones below the diagonal repeat those above, so that tables are whole."""
        return factor if self.relation.directed else factor.map(partial(mirrored, self.relation))

    def by_member(self, axis: int, table: Tensor) -> Tensor:
        """From (labels, columns) to a row for each assignment. Where clusters move, the columns are steps, or one."""
        if not self.relation.moving:
            return table
        return table.expand(-1, self.relation.members[axis] // len(table)).T.reshape(-1, 1)

    def by_label(self, axis: int, table: Tensor) -> Tensor:
        """The inverse of `by_member`."""
        return table.view(-1, self.relation.shape[axis]).T if self.relation.moving else table


class PresenceCounts:
    """Each block's expected number of present and of absent cells, without visiting an absent one."""

    def __init__(self, seen: Observations) -> None:
        self._present, self._known, self._seen = Features(seen.present), seen.known, seen

    def pool(self, memberships: Memberships) -> Tensor:
        """A table with (present, absent) in its last dimension."""
        present = self._present.pool(memberships)[..., 0]
        return self._seen.total(torch.stack([present, self._known.pool(memberships) - present], -1)).clamp(min=0)

    def add_scores(self, scores: Tensor, axis: int, memberships: Memberships, table: Tensor) -> None:
        """Score each label by a table of the log probabilities of (present, absent)."""
        self._known.add_scores(scores, axis, memberships, table[..., 1])
        self._present.add_scores(scores, axis, memberships, table[..., :1] - table[..., 1:])
