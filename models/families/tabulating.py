"""A block model on an ordinary table: the likelihood of each column, and the truncation of each kind of column."""

from collections.abc import Mapping
from typing import Any

from cobayes.data.case_table import COLUMN, ROW, CaseTable, Columns
from cobayes.data.core.cells.units import NUMBERS
from cobayes.data.core.errors import InputError, require_choice


def _chosen(model: Any, table: CaseTable) -> tuple[dict[Any, Any], Any]:
    """The likelihoods that are given by column, and that of the other numbers."""
    if model.of_numbers is None:
        raise InputError(f"{type(model).__name__} takes no ordinary table. Use CorrectedIRM or FactorIRM.")
    given = model.likelihood
    if isinstance(given, Mapping):
        return dict(given), model.of_numbers
    if isinstance(given, type(model.of_numbers)):
        return {}, given
    if repr(given) == repr(type(model).likelihood) and type(given).__module__.startswith("cobayes."):
        return {}, model.of_numbers
    return {name: given for name in table.labels[COLUMN] if table.types[name] in NUMBERS}, None


def columns_of(model: Any, table: CaseTable) -> Columns:
    """The table as this model reads it."""
    return table.parts(_chosen(model, table)[0])


def settings_for(model: Any, data: Columns, name: str) -> dict[str, Any]:
    """Those that differ for one of a table's relations."""
    (by_column, of_numbers), relation, limits = _chosen(model, data.table), data[name], model.max_clusters
    axis, first = relation.axes[1], relation.labels[relation.axes[1]][0]
    if not isinstance(limits, Mapping):
        limits = {ROW: limits, COLUMN: limits}
    for each in (each for each in limits if not str(each).endswith(f"_{COLUMN}")):  # which a fit has settled
        require_choice("The axis of max_clusters", each, [ROW, COLUMN])
    usual = type(model).max_clusters
    of_columns = min(limits.get(axis, limits.get(COLUMN, usual)), relation.shape[1])
    found: dict[str, Any] = {"max_clusters": {ROW: limits.get(ROW, usual), axis: of_columns}}
    if name == "numbers":
        return found | {"likelihood": of_numbers.fresh()}
    if first in by_column:
        return found | {"likelihood": by_column[first]}
    of_levels = model.of_levels.fresh()
    of_levels.levels = list(range(len(data.table.column_levels.get(first, ()))))
    return found | {"likelihood": of_levels, "offset_prior": None}
