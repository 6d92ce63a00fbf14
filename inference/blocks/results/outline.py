"""A relation whose cells stayed with the ranks that fitted it."""

from typing import Any, NoReturn

from cobayes.data.core.errors import InputError
from cobayes.data.relation import Relation

KEPT_FIELDS = ("axes", "labels", "value_names", "shared", "self_links", "absences")
SCALES = ("centre", "spread", "robust_moments", "label_covariance", "levels")
"""The summaries of the values to which priors may be scaled."""


class Outline(Relation):
    """A relation's labels, its numbers of present and unknown ``cells``, and those `SCALES` that its model used."""

    cells: tuple[int, int]

    def __init__(self, **known: Any) -> None:
        vars(self).update(known, notes=("entries left out",))

    def pack(self) -> dict[str, Any]:
        """The arguments that make it again."""
        return {name: value for name, value in vars(self).items() if name in (*KEPT_FIELDS, *SCALES, "cells")}

    def _left_out(self) -> NoReturn:
        raise InputError(
            "This needs the data's entries, which a sharded fit leaves with its ranks. Pass --include-data to "
            "cocluster, or continue the fit in one process with fit(result.model, data, init=result)."
        )

    codes = values = unknown = property(_left_out)

    @property
    def entries(self) -> int:
        return self.cells[0]

    @property
    def _unknown_cells(self) -> int:
        return self.cells[1]
