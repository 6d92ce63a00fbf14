"""A relation without its cells."""

from typing import Any, NoReturn

import numpy as np
import pandas as pd

from cobayes.data.core.errors import InputError
from cobayes.data.core.overviews import of_relation
from cobayes.data.core.pages import Part
from cobayes.data.relation import Relation

KEPT_FIELDS = ("axes", "labels", "value_names", "shared", "self_links", "absences", "time")
SCALES = ("centre", "spread", "robust_moments", "label_covariance", "levels", "log_moments")
"""The summaries of the values to which priors may be scaled."""


class Outline(Relation):
    """A relation's labels, its numbers of present and unknown ``cells``, and those `SCALES` that its model used."""

    cells: tuple[int, int]

    def __init__(self, **known: Any) -> None:
        vars(self).update(known, notes=("entries left out",), features={}, listed={}, covariates=pd.DataFrame())

    def pack(self) -> dict[str, Any]:
        """The arguments that make it again."""
        return {name: value for name, value in vars(self).items() if name in (*KEPT_FIELDS, *SCALES, "cells")}

    def _overview(self) -> list[Part]:
        return of_relation(self, has_values=False)

    def _left_out(self) -> NoReturn:
        raise InputError(
            "This needs the data's entries, which a sharded fit leaves with its ranks. Pass --include-data to "
            "cocluster, or continue the fit in one process with fit(result.model, data, init=result)."
        )

    codes = values = unknown = property(_left_out)

    def some_values(self, count: int) -> np.ndarray:
        """Made-up ones, which a normal or a count can take."""
        centre, spread = (vars(self).get(name, np.ones(len(self.value_names))) for name in ("centre", "spread"))
        return np.floor(np.abs(centre + spread * np.sin(np.arange(count))[:, None]))

    @property
    def entries(self) -> int:
        return self.cells[0]

    @property
    def _unknown_cells(self) -> int:
        return self.cells[1]
