"""Sums down matrices that have a row for each label.

They run over slabs of rows in the matrices' own precision, and add up the slabs in float64. That is both faster and
more exact than one long product.
"""

import numpy as np
import torch
from torch import Tensor

_SLAB = 1024
CACHED_ROWS = 2**14
"""Work done on this many rows at a time stays in the cache, and needs no fresh memory."""


def vector_for(count: int, like: Tensor) -> Tensor:
    """An empty one. A long one is NumPy's, which asks for large pages: torch's small ones take longer than the work."""
    if count < 2**22 or like.device.type != "cpu":
        return like.new_empty(count)
    return torch.from_numpy(np.empty(count * like.element_size(), np.uint8)).view(like.dtype)


def _slabs(matrix: Tensor) -> tuple[Tensor, Tensor]:
    whole = len(matrix) // _SLAB * _SLAB
    return matrix[:whole].unflatten(0, (-1, _SLAB)), matrix[whole:]


def cross(left: Tensor, right: Tensor) -> Tensor:
    """``left.T @ right``, in float64."""
    left = left.to(right.dtype)
    if len(left) < 4 * _SLAB:
        return (left.T @ right).double()
    (first, first_rest), (second, second_rest) = _slabs(left), _slabs(right)
    return (first.mT @ second).sum(0, dtype=torch.float64) + first_rest.T @ second_rest


def column_sums(matrix: Tensor) -> Tensor:
    """The sum of the rows, in float64."""
    if len(matrix) < 4 * _SLAB:
        return matrix.sum(0).double()
    slabs, rest = _slabs(matrix)
    return slabs.sum(0).sum(0, dtype=torch.float64) + rest.sum(0)
