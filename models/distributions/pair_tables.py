"""The 2 x 2 table of a pair of items. Cells are in the order: neither, second only, first only, both."""

from typing import Any

import torch
from torch import Tensor


def frechet_bounds(first: Tensor, second: Tensor, population: float) -> tuple[Tensor, Tensor]:
    """The fewest and the most people who can have both of two items with these totals (Eq. 2)."""
    return (first + second - population).clamp(min=0), torch.minimum(first, second)


def table_of(both: Tensor, first: Tensor, second: Tensor, population: Tensor | float) -> Tensor:
    """The four cells that the count of both implies (Eq. 1), in the last dimension."""
    return torch.stack([population - first - second + both, second - both, first - both, both], -1).clamp(min=0)


def both_at(odds_ratio: Any, first: Any, second: Any, population: Any) -> Any:
    """The count of both at which a table with these totals has this odds ratio (Plackett 1965). Arrays or tensors."""
    rest = population - first - second
    square = (odds_ratio * (first - second)) ** 2 + rest**2
    square = square + 2 * odds_ratio * (first * (population - first) + second * (population - second))
    return 2 * odds_ratio * first * second / (rest + odds_ratio * (first + second) + (abs(square) + 1e-24) ** 0.5)
