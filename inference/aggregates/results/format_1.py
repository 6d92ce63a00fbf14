"""The copula's and the crosstab's fits of format 1, which answer by the programs and intervals that they had."""

import re
from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from cobayes.inference.aggregates.counts import Counts
from cobayes.inference.aggregates.results.copula import CopulaFit
from cobayes.inference.aggregates.results.crosstab import CrosstabFit
from cobayes.inference.aggregates.results.tastes import TasteFit
from cobayes.models import CopulaCooccurrence, Crosstab
from cobayes.models.core.distributions import tensor
from cobayes.models.families import format_1
from cobayes.models.families.tables import ClassTables
from cobayes.models.families.taste_model import globals_at, typical_tastes


class _Matched(Counts):
    """A beta-binomial with the draws' mean and variance."""

    def __init__(self, draws: np.ndarray, noise: np.ndarray, low: np.ndarray, high: np.ndarray) -> None:
        super().__init__(draws.mean(axis=0), draws.var(axis=0) + noise, low, high)


class _Format1(TasteFit):
    _realised = _Matched
    _shipped: ClassVar[type]
    _methods: ClassVar[dict[str, Any]]

    @classmethod
    def _unpack(cls, model: Any, state: dict[str, Any]) -> Any:
        if found := re.search(r"misfit=([\d.e+-]+),", state["model"]["printed"]):
            model.misfit = float(found[1])  # its default was 1
        return super()._unpack(model, state)

    @cached_property
    def _fitted(self) -> Any:
        """The model with the old methods under any of the user's. Its program is its globals alone."""
        old, own = type("Old", (self._shipped,), self._methods), type(self.model)
        bases = (old,) if own is self._shipped else (own, old)
        model: Any = object.__new__(type(own.__name__, bases, {"model": lambda self, data: self.sample_globals(data)}))
        vars(model).update(vars(self.model))
        return model


class OldCopulaFit(_Format1, CopulaFit):
    """A `CopulaFit` of format 1."""

    _shipped, _methods = CopulaCooccurrence, {"sample_globals": format_1.copula_globals}
    _today = CopulaFit

    @property
    def _crowd_size(self) -> tuple[int, int]:
        items = len(self.data.items)
        return (64, 1024) if items <= 50 else (48, 512) if items <= 4000 else (24, 256)

    def _crowd(self, shares: np.ndarray, sites: Mapping[str, Tensor]) -> Tensor:
        drawn = globals_at(self._fitted, self.data, sites)
        return format_1.crowd(self._fitted, drawn, tensor(shares[0]), self._crowd_size[1])[None]


class OldCrosstabFit(_Format1, CrosstabFit):
    """A `CrosstabFit` of format 1."""

    _shipped, _methods = Crosstab, {"sample_globals": format_1.crosstab_globals, "appeal": format_1.crosstab_appeal}
    _draws = 64

    def _population(self, sites: Mapping[str, Tensor]) -> tuple[Tensor, Tensor]:
        classes = 2 * int(np.clip(1e7 / (self._draws * sum(group.allowed.size for group in self._groups)), 16, 128))
        loadings = globals_at(self._fitted, self.data, sites)["loadings"]
        appeal = self._fitted.appeal(typical_tastes(self._fitted, classes, loadings.shape[1]), loadings)
        return torch.ones(classes), appeal

    def _raked(self, groups: Any, populations: Any) -> ClassTables:
        return format_1.Classes(self.data, groups, torch.stack([appeal for _, appeal in populations]))


RESULTS: dict[str, type[TasteFit]] = {"copula": OldCopulaFit, "crosstab": OldCrosstabFit}
