"""Totals and records as tensors."""

import functools
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from cobayes.models.core.distributions import tensor
from cobayes.models.core.isolation import current_device

T = TypeVar("T")


def built_once(build: Callable[[Any], T]) -> Callable[[Any], T]:
    """A function of the data that runs once for each device, and not at every step of a fit."""
    built: weakref.WeakKeyDictionary[Any, dict[torch.device, T]] = weakref.WeakKeyDictionary()

    @functools.wraps(build)
    def recall(data: Any) -> T:
        by_device, device = built.setdefault(data, {}), current_device()
        if device not in by_device:
            by_device[device] = build(data)
        return by_device[device]

    return recall


class View(NamedTuple):
    """A *column* is an item, or a level of a variable.

    Attributes
    ----------
    shares : (columns,) the share of the population in each column.
    records : (records, ...) NaN where blank.
    weights : (records,)
    strata : (records,) the position of each record's segment or area, or -1 where it is not known.
    """

    shares: Tensor
    records: Tensor
    weights: Tensor
    strata: Tensor


@built_once
def view(data: Any) -> View:
    """The tensors of an `Aggregates` or a `Margins`."""
    records = tensor(data.records.to_numpy(dtype=float))
    return View(tensor(data.shares), records, tensor(data.record_weights), torch.tensor(data.record_segments))


def with_blank_records(data: Any, people: int) -> Any:
    """The data with records of which nothing is known, for the program to speak of."""
    return data.with_records(np.full((people, data.records.shape[1]), np.nan))
