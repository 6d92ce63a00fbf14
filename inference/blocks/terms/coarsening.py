"""What merging two clusters costs the degree-corrected likelihood of Karrer and Newman (2011)."""

import torch
from torch import Tensor

from cobayes.data import Relation


def _lost(one: Tensor, other: Tensor) -> Tensor:
    """The entropy of a choice between two counts, times their sum."""
    return torch.xlogy(one + other, one + other) - torch.xlogy(one, one) - torch.xlogy(other, other)


def degree_corrected_gains(counts: Tensor, relation: Relation, axis: int, kept: Tensor, merged: Tensor) -> Tensor:
    """One axis's part of it, from the blocks' counts. That likelihood is the information in their table."""
    if not relation.directed:
        counts = (counts + counts.transpose(*relation.pair)) / 2
    rows = counts.movedim(axis, 0).flatten(1)
    totals, chunk = rows.sum(1), max(1, 2**22 // rows.shape[1])
    pairs = zip(kept.split(chunk), merged.split(chunk), strict=True)
    gains = torch.cat([_lost(rows[a], rows[b]).sum(1) for a, b in pairs]) - _lost(totals[kept], totals[merged])
    if relation.pair[1:] == [axis]:  # both axes have counted what the two clusters' own four blocks tell
        square = counts.movedim(relation.pair, [0, 1]).reshape(len(rows), len(rows), -1)
        aa, ab, ba, bb = (square[row, column] for row in (kept, merged) for column in (kept, merged))
        gains += (_lost(aa + ba, ab + bb) - _lost(aa, ab) - _lost(ba, bb)).sum(1)
    return gains
