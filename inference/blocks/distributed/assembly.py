"""What a sharded fit needs around its sweeps: a check before them, and putting it together for the leading rank."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from cobayes.data import InputError, Relation
from cobayes.data.core.keys import cell_keys
from cobayes.inference.blocks.conjugate.terms import Conjugate
from cobayes.inference.blocks.distributed.sharding import Shard
from cobayes.inference.blocks.plan import Plan
from cobayes.inference.blocks.restart import Restart
from cobayes.inference.blocks.results.outline import KEPT_FIELDS, SCALES, Outline
from cobayes.inference.blocks.results.result import BlockFit
from cobayes.inference.blocks.results.summary import entries_by_block


def joined(restart: Restart, plan: Plan) -> Restart:
    """For the leading rank, a restart with every rank's rows."""
    rows, join = plan.program.relation.axes[0], plan.seen.ranks.joined
    if plan.seen.ranks.count == 1:
        return restart
    by_row = {
        name: restart.posterior[name].map(join) for name, axis in plan.program.label_sites.items() if axis == rows
    }
    shares = restart.responsibilities | {rows: join(restart.responsibilities[rows])}
    return Restart(shares, restart.posterior | by_row, restart.run)


def require_shardable(plan: Plan, is_dense: bool) -> None:
    """Check that every rank has the same closed-form program."""
    if is_dense or not plan.is_closed:
        raise InputError("Only closed-form fits can be sharded, and this one needs gradient steps. Use one process.")
    priors = torch.cat([term.prior.flatten() for term in plan.search if isinstance(term, Conjugate)])
    if not torch.allclose(priors, plan.seen.ranks.agreed(priors)):
        raise InputError(
            "The priors differ between ranks. Scale them to summaries such as relation.centre and .spread."
        )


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


def _whole(known: dict[str, Any], *parts: tuple[np.ndarray, ...]) -> Relation:
    shape = [len(known["labels"][axis]) for axis in known["axes"]]
    codes, unknown, values = np.hstack(parts[0]), np.hstack(parts[1]), np.vstack(parts[2])
    order, unknown_order = (np.argsort(cell_keys(each, shape), kind="stable") for each in (codes, unknown))
    return Relation(**known, codes=codes[:, order], values=values[order], unknown=unknown[:, unknown_order])
