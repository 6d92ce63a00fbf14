"""Where a fit's sums meet, when its rows are sharded over several processes.

Each process, or *rank*, holds some labels of the first axis with their cells, and every label of the other axes. What
a fit decides rests only on values that have passed through here, so all ranks take the same steps.
"""

from typing import Any

from torch import Tensor

from cobayes.data import Relation


class Ranks:
    """One process on its own, for which every exchange changes nothing."""

    count = 1
    leads = True

    def total(self, value: Tensor) -> Tensor:
        """The sum of every rank's value."""
        return value

    def agreed(self, value: Tensor) -> Tensor:
        """The leading rank's value, for what each works out alike but for rounding."""
        return value

    def gathered(self, value: Any) -> list[Any]:
        """Every rank's value."""
        return [value]

    def cells(self, relation: Relation) -> tuple[int, int]:
        """How many present and how many unknown cells all ranks hold together."""
        return relation.entries, relation.unknown.shape[1]

    def labels(self, axis: int, held: Tensor) -> int:
        """How many labels an axis has on all ranks together, given a matrix with a row for each that is held."""
        return len(held)

    def rows(self, axis: int, held: Tensor, positions: Tensor) -> Tensor:
        """The rows of such a matrix at these positions among all the labels."""
        return held[positions]

    def own(self, axis: int, whole: Tensor) -> Tensor:
        """This rank's rows of a matrix over all the labels."""
        return whole

    def joined(self, held: Tensor) -> Tensor:
        """For the leader, every rank's rows of a CPU tensor over the first axis. The others keep their own."""
        return held

    def over_labels(self, axis: int, value: Tensor) -> Tensor:
        """Complete a sum over the labels of an axis."""
        return self.total(value) if axis == 0 else self.agreed(value)

    def over_cells(self, axis: int, value: Tensor) -> Tensor:
        """Complete, for each label of an axis, a sum over its cells."""
        return value if axis == 0 else self.total(value)

    def speaks_for(self, axis: int) -> bool:
        """Whether this rank adds what must count once for each label of an axis."""
        return axis == 0 or self.leads


def ranks_of(relation: Relation) -> Ranks:
    """The ranks that share a relation."""
    return getattr(relation, "ranks", None) or Ranks()
