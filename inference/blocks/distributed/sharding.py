"""A relation's rows shared out over ``torch.distributed``: joining the job, and each rank's shard."""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.distributed as distributed
from torch import Tensor

from cobayes.data import InputError, Relation
from cobayes.data.core.cells.units import units_of
from cobayes.data.core.labels import canonical, locate
from cobayes.inference.blocks.sparse.whole import Whole

_SAMPLED = 1_000_000


def _exchange(call: Callable[..., Any], *args: Any) -> None:
    try:
        with torch.device("cpu"):
            call(*args)
    except RuntimeError as error:
        reason = str(error).strip().splitlines()[0]
        raise ConnectionError(
            f"Another rank has stopped or cannot be reached, so this one stops too ({reason})"
        ) from error


@contextmanager
def joining_job() -> Iterator[None]:
    """Join the job that torchrun's environment variables describe. What ranks exchange is small, and goes by gloo."""
    if missing := [name for name in ("MASTER_ADDR", "MASTER_PORT") if name not in os.environ]:
        raise InputError(f"RANK and WORLD_SIZE are set, but not {missing[0]}. Start the job with torchrun.")
    _exchange(distributed.init_process_group, "gloo")
    try:
        yield
    finally:
        distributed.destroy_process_group()


class Job(Whole):
    """The ranks of a job that has been joined. This one holds ``relation``, whose rows are some of ``all_rows``."""

    def __init__(self, relation: Relation, all_rows: pd.Index) -> None:
        self.count, self.leads = distributed.get_world_size(), distributed.get_rank() == 0
        rows = relation.axes[0]
        labels = relation.labels | {rows: canonical(all_rows, f"Axis {rows!r}")}
        digest = hashlib.sha256(repr([each.tolist() for each in labels.values()]).encode()).digest()
        if len(set(self.gathered(digest))) > 1:
            raise InputError("The ranks read different labels. Every machine must have the same copy of the files.")
        self.row_count, self.all_labels = len(all_rows), labels if self.leads else {}
        self.positions = locate(labels[rows], relation.labels[rows])
        self._cells = np.sum(self.gathered(super().cells(relation)), axis=0).tolist()

    def _exchanged(self, value: Tensor, call: Callable[..., Any], *args: Any) -> Tensor:
        sent = value.to("cpu", copy=True, memory_format=torch.contiguous_format)
        _exchange(call, sent, *args)
        return sent.to(value.device)

    def total(self, value: Tensor) -> Tensor:
        return self._exchanged(value, distributed.all_reduce)

    def agreed(self, value: Tensor) -> Tensor:
        return self._exchanged(value, distributed.broadcast, 0)

    def gathered(self, value: Any) -> list[Any]:
        values: list[Any] = [None] * self.count
        _exchange(distributed.all_gather_object, values, value)
        return values

    def to_leader(self, value: Any) -> list[Any]:
        """Every rank's value for the leader, and nothing for the others."""
        values: list[Any] | None = [None] * self.count if self.leads else None
        _exchange(distributed.gather_object, value, values, 0)
        return values or []

    def cells(self, relation: Relation) -> tuple[int, int]:
        return self._cells[0], self._cells[1]

    def labels(self, axis: int, held: Tensor) -> int:
        return self.row_count if axis == 0 else len(held)

    def rows(self, axis: int, held: Tensor, positions: Tensor) -> Tensor:
        if axis:
            return held[positions]
        own = torch.as_tensor(self.positions)
        at = torch.searchsorted(own, positions).clamp(max=len(own) - 1)
        return self.total(held[at] * (own[at] == positions).unsqueeze(1))

    def own(self, axis: int, every: Tensor) -> Tensor:
        return every[torch.as_tensor(self.positions)] if axis == 0 else every

    def joined(self, held: Tensor) -> Tensor:
        """For the leader, every rank's rows of a CPU tensor over the first axis. The others keep their own."""
        parts = self.to_leader((self.positions, held.numpy()))
        if not parts:
            return held
        whole = np.empty((self.row_count, *held.shape[1:]), parts[0][1].dtype)
        for positions, rows in parts:
            whole[positions] = rows
        return torch.from_numpy(whole)


@dataclass(frozen=True, eq=False, repr=False)
class Shard(Relation):
    """One rank's rows. The summaries to which priors are scaled are those of the whole data."""

    whole: Job = field(kw_only=True)

    @classmethod
    def of(cls, relation: Relation, all_rows: pd.Index) -> "Shard":
        """Given this rank's rows, and the labels of all ranks' rows. Every rank must call it."""
        if relation.shared:
            raise InputError("Axes that share a clustering cannot be sharded by row. Fit them in one process.")
        if relation.features:
            raise InputError("A network learns from the features of all labels at once. Fit them in one process.")
        if not relation.covariates.empty:
            raise InputError("The effects of covariates are fitted to all entries at once. Fit them in one process.")
        own = {each.name: getattr(relation, each.name) for each in fields(relation)}
        return cls(**own, whole=Job(relation, all_rows))

    @cached_property
    def units(self) -> pd.DataFrame:
        """From each rank's extremes, and an even sample of its values."""
        if len(self.value_names) != 1:
            return super().units
        values = self.values[:, 0]
        known = np.flatnonzero(~np.isnan(values))
        ends = known[[values[known].argmin(), values[known].argmax()]] if len(known) else known
        picked = np.union1d(known[:: 1 + len(known) // _SAMPLED], ends)
        codes = np.vstack([self.whole.positions[self.codes[0, picked]], self.codes[1:, picked]])
        values, codes = (np.hstack(self.whole.gathered(each)) for each in (values[picked], codes))
        labels = self.labels | {self.axes[0]: pd.RangeIndex(self.whole.row_count)}
        found = units_of(values, {axis: (at, labels[axis]) for axis, at in zip(self.axes, codes, strict=True)})
        if found.index.name == self.axes[0]:
            raise InputError(
                f"The labels of {self.axes[0]!r} differ in scale, and so cannot be shared out. Name another axis "
                "first, or take the values as they are with --likelihood normal."
            )
        return found

    def _by_part(self, part: Any) -> np.ndarray:
        return np.stack(self.whole.gathered(np.asarray(part)))

    @cached_property
    def levels(self) -> np.ndarray:
        return np.unique(np.concatenate(self.whole.gathered(super().levels)))
