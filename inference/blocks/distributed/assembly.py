"""A sharded fit: a check before its sweeps, and putting it together for the leading rank."""

from collections.abc import Sequence
from typing import Any, Self, cast

import numpy as np
import torch
from torch import Tensor

from cobayes.data import InputError, Relation
from cobayes.data.core.cells.keys import cell_keys
from cobayes.data.outline import KEPT_FIELDS, Outline, summaries_of
from cobayes.inference.blocks.answers.fit import BlockFit
from cobayes.inference.blocks.answers.summary import entries_by_block
from cobayes.inference.blocks.distributed.sharding import Shard
from cobayes.inference.blocks.fitting import Fitter
from cobayes.inference.blocks.plan import Plan
from cobayes.inference.blocks.restart import Restart
from cobayes.inference.blocks.stages.start import Start
from cobayes.inference.blocks.terms.base import Conjugate
from cobayes.inference.core.posterior import Posterior
from cobayes.models.families.block_model import BlockModel


class _ShardFitter(Fitter):
    def _plan(self, model: BlockModel, name: str, trusts: bool) -> Plan:
        self.driver.returns_partial = False  # the ranks may stop at different exchanges
        if self.data.moving:
            raise InputError("A dynamic model keeps each label's path of clusters whole. Fit it in one process.")
        plan = super()._plan(model, name, trusts)
        if not plan.is_closed:
            raise InputError(
                "Only closed-form fits can be sharded, and this one needs gradient steps. Use one process."
            )
        priors = torch.cat([term.prior.flatten() for term in plan.search.values() if isinstance(term, Conjugate)])
        if not torch.allclose(priors, plan.seen.whole.agreed(priors)):
            raise InputError(
                "The priors differ between ranks. Scale them to summaries such as relation.centre and .spread."
            )
        return plan

    def _abreast(self) -> int:
        return 1

    def _kept(self, start: Start, networks: dict[str, dict[str, Tensor]]) -> Restart:
        """For the leading rank, with every rank's rows."""
        own, shard = super()._kept(start, networks), cast(Shard, self.data[""])
        rows, join, sites = shard.axes[0], shard.whole.joined, start.plans[""].program.label_sites
        by_row = {name: own.posterior[name].map(join) for name, axis in sites.items() if axis == rows}
        responsibilities = own.responsibilities | {rows: join(own.responsibilities[rows])}
        return Restart(responsibilities, Posterior(own.posterior.factors | by_row), own.run)

    def _by_leader(self, verdict: Any) -> Any:
        """It alone has all the rows."""
        return self._seen[""].whole.gathered(verdict)[0]

    def _roomier(self, restart: Restart) -> dict[str, int]:
        return self._by_leader(super()._roomier(restart))

    def _agree(self, restarts: Sequence[Restart]) -> bool:
        return self._by_leader(super()._agree(restarts))


class ShardFit(BlockFit):
    """One rank's fit, which is to be put together by `assemble`."""

    _fitter = _ShardFitter

    def _sealed(self) -> Self:
        return self  # a part has no fingerprint


def assemble(result: BlockFit, include_data: bool) -> BlockFit | None:
    """The fit of the whole data, or None on the other ranks. Unless ``include_data``, no entry leaves its rank."""
    shard = result.data
    assert isinstance(shard, Shard)
    job, known = shard.whole, {name: getattr(shard, name) for name in KEPT_FIELDS}
    known["labels"] = job.all_labels

    def fit_of(data: Relation, entries: np.ndarray | None = None) -> BlockFit:
        return BlockFit(result.model, data, result.method, result.seed, result.restarts, entries)

    if include_data:
        cells = [
            np.vstack([job.positions[codes[0]].astype(np.int32), codes[1:]]) for codes in (shard.codes, shard.unknown)
        ]
        parts = job.to_leader((*cells, shard.values))
        return fit_of(_joined(known, *zip(*parts, strict=True))) if job.leads else None
    # Only the leader has the best restart whole, and so it hands out each label's cluster.
    best = result.restarts[0].responsibilities
    clusters = job.gathered(
        [best[axis].argmax(1).to(torch.int32).numpy() for axis in shard.axes] if job.leads else None
    )[0]
    clusters[0] = clusters[0][job.positions]
    counts = np.sum(
        job.to_leader(entries_by_block(shard.codes, clusters, [best[axis].shape[1] for axis in shard.axes])), axis=0
    )
    outline = Outline(**known, **summaries_of(shard), cells=job.cells(shard))
    return fit_of(outline, counts) if job.leads else None


def _joined(known: dict[str, Any], *parts: tuple[np.ndarray, ...]) -> Relation:
    shape = [len(known["labels"][axis]) for axis in known["axes"]]
    codes, unknown, values = np.hstack(parts[0]), np.hstack(parts[1]), np.vstack(parts[2])
    order, unknown_order = (np.argsort(cell_keys(each, shape), kind="stable") for each in (codes, unknown))
    return Relation(**known, codes=codes[:, order], values=values[order], unknown=unknown[:, unknown_order])
