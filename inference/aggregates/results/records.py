"""What the fits to totals and individual records share, above all that a saved file leaves the records out."""

from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from cobayes.data import InputError
from cobayes.inference.core.export import Variables, one_chain, to_arviz
from cobayes.inference.core.options import Run
from cobayes.inference.core.result import Fit


@dataclass(eq=False, repr=False)
class RecordsFit(Fit):
    """``records_left_out`` is true for a fit that was loaded from a file without its records."""

    _runs: list[Run]
    records_left_out: bool = field(default=False, kw_only=True)

    _data_type: ClassVar[Any]
    _saved_fields: ClassVar[tuple[str, ...]]

    @property
    def runs(self) -> list[Run]:
        return self._runs

    def _require_records(self, method: str) -> None:
        if self.records_left_out:
            raise InputError(f"{method} needs the records, which this file left out. Save with include_data=True.")

    def _to_arviz(self, groups: dict[str, Variables], coords: dict[str, Any], measure: str) -> Any:
        labels = self.data.records.index
        chained = {name: group if name == "observed_data" else one_chain(group) for name, group in groups.items()}
        attrs = {"log_likelihood": {"unit": "record", "measure": measure}}
        if self.records_left_out:
            attrs["posterior"] = {"records": "left out of the saved file; save with include_data=True for their groups"}
        return to_arviz(chained, coords | {"record": labels if labels.is_unique else np.arange(len(labels))}, attrs)

    def _pack(self, include_data: bool) -> dict[str, Any]:
        tables = {name: getattr(self.data, name) for name in ("records", "validation") if hasattr(self.data, name)}
        private = any(len(table) for table in tables.values()) and not include_data
        if private:
            tables = {name: table.iloc[:0].reset_index(drop=True) for name, table in tables.items()}
        data = {name: getattr(self.data, name) for name in self._saved_fields} | tables
        data["weights"] = None if private else self.data.weights
        return {
            "data": data,
            "runs": [vars(run) for run in self.runs],
            "records_left_out": private or self.records_left_out,
        }

    @classmethod
    def _unpack_shared(cls, state: dict[str, Any]) -> dict[str, Any]:
        shared = {name: state[name] for name in ("method", "seed", "records_left_out")}
        data = object.__new__(cls._data_type).replace(**state["data"])
        return shared | {"data": data, "_runs": [Run(**run) for run in state["runs"]]}
