"""Where sums over the data are completed.

A sweep's decisions rest only on values that have passed through here. That lets a relation be one part of the data:
some labels of the first axis with their cells, and every label of the other axes.
"""

from typing import Any

from torch import Tensor

from cobayes.data import Relation


class Whole:
    """For a relation that is all of the data, completing changes nothing."""

    def total(self, value: Tensor) -> Tensor:
        """Complete a sum over cells."""
        return value

    def over_labels(self, axis: int, value: Tensor) -> Tensor:
        """Complete a sum over the labels of an axis."""
        return self.total(value) if axis == 0 else self.agreed(value)

    def over_cells(self, axis: int, value: Tensor) -> Tensor:
        """Complete, for each label of an axis, a sum over its cells."""
        return value if axis == 0 else self.total(value)

    def agreed(self, value: Tensor) -> Tensor:
        """One value for all parts, where each works out the same but for rounding."""
        return value

    def gathered(self, value: Any) -> list[Any]:
        """Every part's value."""
        return [value]

    def cells(self, relation: Relation) -> tuple[int, int]:
        """How many cells are present, and how many unknown."""
        return relation.entries, relation.unknown.shape[1]

    def labels(self, axis: int, held: Tensor) -> int:
        """How many labels an axis has, given a matrix with a row for each that is held."""
        return len(held)

    def rows(self, axis: int, held: Tensor, positions: Tensor) -> Tensor:
        """The rows of such a matrix at these positions among all the labels."""
        return held[positions]

    def own(self, axis: int, every: Tensor) -> Tensor:
        """This part's rows of a matrix over all the labels."""
        return every


def whole_of(relation: Any) -> Whole:
    """The data that a relation is, or is a part of."""
    return getattr(relation, "whole", None) or Whole()
