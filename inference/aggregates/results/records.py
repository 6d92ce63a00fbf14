"""What the fits to totals and individual records share, above all that a saved file leaves the records out."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from cobayes.data import InputError
from cobayes.data.core.pages import Part
from cobayes.inference.aggregates.counts import Tally
from cobayes.inference.core.diagnosis import Finding
from cobayes.inference.core.driver import Driver, Options, Run
from cobayes.inference.core.export import Groups
from cobayes.inference.core.posterior import Posterior
from cobayes.inference.result import SAMPLERS, Fit

_DOUBTS = {
    "records": Finding("records", False, "The records contradicted the fit, so some counts cannot be relied on."),
    "sample": Finding("sample", False, "The sample disagreed with the totals, so expect biased lifts."),
    "selection": Finding("sample", None, "The sample disagreed with the totals, and the fit allowed for that."),
}
"""What a file without the records says of the checks that they did not pass."""
_REWEIGHTED = "The fit allows for that, as far as those totals can show who was selected."


@dataclass(eq=False, repr=False)
class RecordsFit(Fit):
    """A fit to totals and records.

    Attributes
    ----------
    posteriors : list of Posterior
        One for each restart or chain, best first.
    records_left_out : bool
        True for a fit that was loaded from a file without its records.
    """

    _runs: list[Run]
    posteriors: list[Posterior]
    records_left_out: bool = field(default=False, kw_only=True)
    _of_records: dict[str, Any] | None = field(default=None, kw_only=True)
    """What such a file says of them: their ``count``, and the checks that they ``failed``. Format 1 says nothing."""

    _data_type: ClassVar[Any]
    _data_fields: ClassVar[tuple[str, ...]]
    _own_fields: ClassVar[tuple[str, ...]]
    """What is saved of the data besides its records, and of the fit besides the fields here."""

    _unscored: ClassVar[str] = ""
    """Why the export has no ``log_likelihood``, if it never has."""
    _allows_selection: ClassVar[bool] = False
    """Whether the model corrects for a sample that disagrees with the totals."""

    @property
    def runs(self) -> list[Run]:
        return self._runs

    @property
    def _posteriors(self) -> list[Posterior]:
        return self.posteriors

    @classmethod
    def _program_of(cls, model: Any, data: Any) -> Callable[[], Any]:
        return lambda: model.model(data)

    def _sealed(self) -> Self:
        if self.method == "nuts" and self.converged and not self._mixing().ok:  # its chains have a set length
            for run in self.runs:
                run.converged = False
        return super()._sealed()

    @cached_property
    def _made_up(self) -> Any:
        """The data with a few fixed records in place of the real ones."""
        columns = self.data.records.columns
        levels = np.array(getattr(self.data, "shape", 2))
        codes = np.arange(6)[:, None] // (1 + np.arange(len(columns)) % 3) % levels
        return self.data.with_records(codes)

    @abstractmethod
    def _contradictions(self) -> Finding:
        """Whether any pair in the records is far from what the fit allows."""

    @property
    def _has_records(self) -> bool:
        return bool(len(self.data.records)) or self.records_left_out

    @property
    def _has_evidence(self) -> bool:
        """Whether anything was known of what goes together."""
        return self._has_records

    def _against_totals(self) -> Finding | None:
        """Whether the records agree with the totals, if that can be checked."""
        return None

    @cached_property
    def _record_checks(self) -> list[Finding]:
        """The records can contradict the fit only if they are a fair sample."""
        sample = self._against_totals()
        if sample is None or sample.ok:
            return [*filter(None, [sample]), *([] if self.data.outside else [self._contradictions()])]
        if self._allows_selection:
            return [replace(sample, ok=None, message=f"{sample.message} {_REWEIGHTED}")]
        return [replace(sample, message=f"{sample.message} Expect biased lifts."), self._contradictions()]

    def _estimates(self, tally: Tally, level: float) -> np.ndarray:
        """The means, and the two ends of their intervals."""
        ends = self._ends(level)
        found = ends and tally.interval(ends).clip(tally.low, tally.high)
        return np.array([tally.mean, *self._interval(tally.mean, found)])

    def _doubts(self) -> list[Finding]:
        if not self.records_left_out:
            return self._record_checks if len(self.data.records) else []
        if self._of_records is None:
            return [Finding("records", None, "The file left them out, so they cannot be checked against the fit.")]
        where = "The fit that still has its records says more."
        found = [_DOUBTS[name] for name in self._of_records["failed"]]
        return [replace(each, message=f"{each.message} {where}") for each in found]

    def _read(self) -> list[Part]:
        if not self.records_left_out:
            return super()._read()
        count = f"{self._of_records['count']:,} records" if self._of_records else "Records"
        return self.data._overview(f"{count}, which the saved file left out.")

    def _caveat(self) -> str:
        return super()._caveat() if self._has_evidence else "Without records, nothing could be checked against data."

    def _refitter(self) -> Driver:
        """For a refit of which only the means are wanted."""
        return Driver(Options("map" if self.method == "map" else "svi", self.seed))

    def _require_records(self, method: str) -> None:
        if self.records_left_out:
            raise InputError(f"{method} needs the records, which this file left out. Save with include_data=True.")

    def _export_records(
        self,
        draws: int,
        size: float,
        groups: Callable[[list[Posterior], int], Groups],
        coords: dict[str, Any],
        measure: str,
    ) -> Any:
        """A sampler's chains stay apart. Restarts are pooled into one."""
        labels = self.data.records.index
        notes, unscored = {}, "" if len(labels) else "there are no records"
        if self.records_left_out:
            notes["records"] = "left out of the saved file; save with include_data=True for their groups"
            unscored = f"the records were {notes['records']}"
        if reason := self._unscored or unscored:
            notes["log_likelihood"] = reason
        attrs = {"log_likelihood": {"unit": "record", "measure": measure}, "posterior": notes}
        chains = [[each] for each in self.posteriors] if self.method in SAMPLERS else [self.posteriors]
        coords = coords | {"record": labels if labels.is_unique else np.arange(len(labels))}
        return self._to_arviz(draws, size, chains, groups, coords, attrs)

    @property
    def _record_tables(self) -> list[str]:
        return [name for name in ("records", "validation") if hasattr(self.data, name)]

    def _without_records(self) -> Self:
        """With only their number, and the topics of the checks that they failed, whose messages count records."""
        if not any(len(getattr(self.data, name)) for name in self._record_tables):
            return self
        empty = {name: getattr(self.data, name).iloc[:0].reset_index(drop=True) for name in self._record_tables}
        doubts = {(each.topic, each.ok) for each in self._doubts()}
        failed = [name for name, each in _DOUBTS.items() if (each.topic, each.ok) in doubts]
        return replace(
            self,
            data=self.data.keep_records(np.arange(0)).replace(weights=None, **empty),
            records_left_out=True,
            _of_records={"count": len(self.data.records), "failed": failed},
        )

    @property
    def _shareable(self) -> Self:
        """A fit whose answers may be written beside a file that leaves the records out."""
        return self

    def _pack(self, include_data: bool) -> dict[str, Any]:
        kept = self if include_data else self._without_records()
        data = {name: getattr(kept.data, name) for name in (*self._data_fields, *self._record_tables, "weights")}
        return {name: getattr(self, name) for name in self._own_fields} | {
            "of_records": kept._of_records,
            "data": data | {"outside": self.data.outside},
            "runs": [vars(run) for run in self.runs],
            "posteriors": [each.pack() for each in self.posteriors],
            "records_left_out": kept.records_left_out,
        }

    @classmethod
    def _own_parts(cls, state: dict[str, Any]) -> dict[str, Any]:
        return {name: state[name] for name in cls._own_fields}

    @classmethod
    def _unpack(cls, model: Any, state: dict[str, Any]) -> Self:
        runs, posteriors = [Run(**run) for run in state["runs"]], list(map(Posterior.unpack, state["posteriors"]))
        own = {"records_left_out": state["records_left_out"], "_of_records": state["of_records"]} | cls._own_parts(
            state
        )
        data = object.__new__(cls._data_type).replace(**state["data"])
        return cls(model, data, state["method"], state["seed"], runs, posteriors, **own)
