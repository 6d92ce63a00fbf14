"""The records that are members of the population, or as much of them as a saved fit keeps."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Members:
    """Their number, a ``root`` whose Gram matrix holds their pair counts, and their 0/1 ``rows`` if those are kept."""

    size: int
    root: np.ndarray
    rows: np.ndarray | None = None

    @classmethod
    def of(cls, rows: np.ndarray) -> "Members":
        """With a column for each item or level."""
        return cls(len(rows), rows, rows)

    @cached_property
    def counts(self) -> np.ndarray:
        """By column."""
        return np.square(self.root).sum(axis=0).round()

    def pairs(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """How many have both, for these columns by those."""
        return np.abs((self.root[:, rows].T @ self.root[:, columns]).round())

    def both(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """The same for a list of pairs."""
        (left, at), (right, other) = (np.unique(side, return_inverse=True) for side in (a, b))
        return self.pairs(left, right)[at, other]

    def without_rows(self) -> dict[str, Any]:
        """The singular values and vectors follow from the pair counts alone, and so tell no more than they do."""
        _, strength, directions = np.linalg.svd(self.root, full_matrices=False)
        return {"size": self.size, "root": (strength[:, None] * directions)[strength > 1e-6]}
