"""Putting a sharded fit together, for the leading rank."""

from dataclasses import replace

import numpy as np
import torch

from cobayes.data import Relation
from cobayes.data.keys import cell_keys
from cobayes.data.outline import KEPT_FIELDS, SCALES, Outline
from cobayes.inference.blocks.result import BlockFit
from cobayes.inference.blocks.sharding import Shard
from cobayes.inference.blocks.summary import entries_by_block


def assemble(result: BlockFit, include_data: bool) -> BlockFit | None:
    """The fit of the whole data, or None on the other ranks. Unless ``include_data``, no entry leaves its rank."""
    shard = result.data
    assert isinstance(shard, Shard)
    job, known = shard.ranks, {name: getattr(shard, name) for name in KEPT_FIELDS}
    known["labels"] = job.all_labels
    if include_data:
        cells = [
            np.vstack([job.positions[codes[0]].astype(np.int32), codes[1:]]) for codes in (shard.codes, shard.unknown)
        ]
        parts = job.to_leader((*cells, shard.values))
        return replace(result, data=_whole(known, *zip(*parts, strict=True))) if job.leads else None
    # Only the leader has the best restart whole, and so it hands out each label's cluster.
    best = result.restarts[0].responsibilities
    clusters = job.gathered(
        [best[axis].argmax(1).to(torch.int32).numpy() for axis in shard.axes] if job.leads else None
    )[0]
    clusters[0] = clusters[0][job.positions]
    counts = np.sum(
        job.to_leader(entries_by_block(shard.codes, clusters, [best[axis].shape[1] for axis in shard.axes])), axis=0
    )
    scales = {name: vars(shard)[name] for name in SCALES if name in vars(shard)}
    outline = Outline(**known, **scales, cells=job.cells(shard))
    return replace(result, data=outline, _block_entries=counts) if job.leads else None


def _whole(known: dict, *parts: tuple[np.ndarray, ...]) -> Relation:
    shape = [len(known["labels"][axis]) for axis in known["axes"]]
    codes, unknown, values = np.hstack(parts[0]), np.hstack(parts[1]), np.vstack(parts[2])
    order, unknown_order = (np.argsort(cell_keys(each, shape), kind="stable") for each in (codes, unknown))
    return Relation(**known, codes=codes[:, order], values=values[order], unknown=unknown[:, unknown_order])
