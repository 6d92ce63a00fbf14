"""What the fits of `Crosstab` share, with areas or without: their checks, and their export."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from cobayes.data import Margins
from cobayes.data.core.errors import require_count
from cobayes.inference.aggregates import cross_validation
from cobayes.inference.aggregates.results.export import groups_of
from cobayes.inference.aggregates.results.tables import TableFit
from cobayes.inference.core.diagnosis import Diagnosis, Finding
from cobayes.inference.result import question


@dataclass(eq=False, repr=False)
class SurveyFit(TableFit):
    """A table whose variables go together as they do in the records."""

    @question
    def check(self, folds: int = 4) -> Diagnosis:
        """Should this be trusted? Cross-validates on the records, and compares them with the margins.

        It reports whether the model beats independence and raking, whether the sample disagrees with the margins, and
        whether a cell in it contradicts the fit. The model is refitted for each fold.
        """
        self._require_records("check()")
        require_count("folds", folds, 2)

        def estimate(data: Margins, pairs: Sequence[tuple[int, int]]) -> list[np.ndarray]:
            refit = self.fit(self.model.fresh(), data, self._refitter())
            return [next(refit._tallies(axes)).mean for axes in pairs]

        found = cross_validation.check_table(self.data, estimate, folds, self.seed)
        return Diagnosis([*found, *self._doubts()])

    def _against_totals(self) -> Finding | None:
        return cross_validation.against_margins(self.data)

    @question
    def to_arviz(self, variables: Sequence[Any] | None = None, *, draws: int = 500) -> Any:
        """Export the table of some variables, by default the first two, with the likelihood of each whole record."""
        axes = self._axes([list(self.data.variables[:2] if variables is None else variables)])
        labels = self._cell_labels(axes)
        measure = "joint over all variables, with the record's class summed out"
        size = 4 * len(labels) + len(self.data.records)
        return self._export_records(draws, size, partial(groups_of, self, axes), {"cell": labels}, measure)
