"""A relation without its cells."""

from functools import cached_property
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


def summaries_of(relation: Relation) -> dict[str, Any]:
    """Those `SCALES` that have been used, with any units and the scales of the values in them."""
    used = vars(relation)
    found = {name: used[name] for name in SCALES if name in used}
    if "units" in used:
        latent = vars(relation.latent)
        found |= {"_units": relation.units, "of_latent": {name: latent[name] for name in SCALES if name in latent}}
    return found


class Outline(Relation):
    """A relation's labels, its numbers of present and unknown ``cells``, and those `SCALES` that its model used."""

    cells: tuple[int, int]
    of_latent: dict[str, Any]

    def __init__(self, **known: Any) -> None:
        vars(self).update(known, notes=("entries left out",), features={}, listed={}, covariates=pd.DataFrame())

    def pack(self) -> dict[str, Any]:
        """The arguments that make it again."""
        kept = (*KEPT_FIELDS, *SCALES, "cells", "_units", "of_latent")
        return {name: value for name, value in vars(self).items() if name in kept}

    @cached_property
    def _transformed(self) -> "Outline":
        return Outline(**self.pack() | self.of_latent)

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
