"""Files of ratings and other relations, long or wide, and files that list cells."""

import re
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from cobayes.data.core import parsing
from cobayes.data.core.cells import arrays, entries, wide
from cobayes.data.core.errors import InputError, require_choice
from cobayes.data.core.frames import are_row_numbers, is_index
from cobayes.data.core.kinds import typed
from cobayes.data.core.labels import as_list, as_text, distinct, fold
from cobayes.data.core.totals import are_totals, set_aside, summary_rows
from cobayes.data.files import roles
from cobayes.data.files.collector import Collector
from cobayes.data.files.feature_files import read_features
from cobayes.data.files.grid import FileFormat
from cobayes.data.files.network_files import read_network
from cobayes.data.files.roles import Role, names_fields
from cobayes.data.files.sources import Source, blaming, name_of
from cobayes.data.files.tables import Table, log
from cobayes.data.relation import Relation


def _wide_start(table: Table, axes: Sequence[str]) -> int:
    top, start = table.top, table.top.first()
    if start == 1 and top.has_heading and fold(top.rows[0][0]) in map(fold, axes):
        return 0
    if (found := table.find_header(axes[:1])) == start + 1 and fold(top.rows[found][0]) == fold(axes[0]):
        return found if all(top.rows[found]) else start
    # A pivot table from Excel or pandas has a row over its header, which names the value.
    corner, *rest = map(fold, top.rows[start])
    is_over = "column labels" in rest or bool(re.match("(sum|average|count|min|max) of ", corner) and not rest[-1])
    is_over |= not corner and len(rest) > 1 and len(set(rest)) == 1
    return start + (is_over and start + 1 < len(top.rows))


def _square_kind(table: Table, is_network: bool) -> str | None:
    """Which of an adjacency matrix's sides have its nodes' labels, if the table is one: both, top or none."""
    header, *body = table.top.starting(table.top.first())
    is_labelled = not parsing.is_number(header[0]) or (header[0] == "0" and are_row_numbers(header[1:]))
    if is_labelled and len(body) > 1 and [row[0] for row in body] == header[1 : len(body) + 1]:
        return "both" if table.form.header is not False else None
    lines = len(body) + 1 if len(body) < 40 else np.count_nonzero(table.grid.filled)
    if not is_network or len(header) < 3 or lines - len(header) not in (0, 1):
        return None
    rows = body if lines > len(header) else [header, *body]
    if any(parsing.to_number(row[at]) != 0 for at, row in enumerate(rows[: len(header)])):
        return None  # only its diagonal of zeros tells it from a short list of edges
    return "top" if lines > len(header) else "none"


def _looks_wide(table: Table, axes: Sequence[str], values: Sequence[str]) -> bool:
    header, *body = table.top.starting(_wide_start(table, axes))
    if len(axes) != 2 or len(values) > 1 or not body or table.form.header is False:
        return False
    folded = list(map(fold, header))
    at = folded.index(fold(axes[0])) if fold(axes[0]) in folded else 0
    others = [*(name for name in header[:at] if not wide.is_lead(name)), *header[at + 1 :]]
    is_named = is_index(header[at]) or set(re.split(r" ?[/\\] ?", folded[at])) <= {*map(fold, axes), "row labels"}
    if not (is_named or (wide.is_corner(header[at], axes) and len(others) > 1 and all(map(str.isdecimal, others)))):
        return False
    names, fields = [*axes, *values], [name for name in others if not wide.is_lead(name) or len(others) < 3]
    if set(map(fold, others)) & set(map(fold, names)) or (len(others) < 12 and names_fields(fields, names)):
        return False
    columns = [set(column) for column in list(zip(*body, strict=True))[at + 1 : at + 200]]
    numeric = [2 * sum(parsing.to_answer(text) is not None for text in column) > len(column) for column in columns]
    if is_index(header[at]) and are_row_numbers(row[at] for row in body) and len(others) < 8:
        # A long table under pandas' index has labels that repeat, or ids, where a matrix has values.
        has_ids = any(len(column) > 11 and all(map(str.isdecimal, column)) for column in columns[:2])
        if (has_ids and not are_row_numbers(others)) or (not numeric[0] and len(columns[0]) < len(body)):
            return False
    return (all(numeric) or sum(numeric) >= max(2, len(numeric) / 2)) and len({row[at] for row in body}) == len(body)


def _take_columns(
    table: Table, axes: Sequence[str], values: Sequence[str], known: Relation | None = None, are_nodes: bool = True
) -> None:
    """By their names or, if there plainly are none, by position."""
    wanted = [Role(axis) for axis in axes] + [Role(name, is_figure=True) for name in values]
    for at, axis in enumerate(axes if known else ()):
        wanted[at] = Role(axis, known=roles.among(known.labels[axis]))  # type: ignore[union-attr]
    roles.find_header(table, wanted, axes)
    names = table.cells.columns
    if not table.is_named or are_row_numbers(names):
        roles.match_in_order(table, wanted, are_nodes)
        return
    advice = ""
    if names[0] and not names_fields(names, [*axes, *values]):
        advice += " Call the axes and the values by those names." * (known is None)
        advice += " If its first row is no header, pass --no-header."
    if known is None and len(names) > 2 and not names_fields(names[1:], [*axes, *values]):
        advice += " If its header holds labels, as a matrix's does, pass --layout wide."
    try:
        table.roles |= {role.name: table.position(role.name) for role in wanted}
    except InputError as error:
        raise InputError(f"{error}{advice}") from None


def _covariates(table: Table, names: Sequence[str], like: pd.DataFrame | None = None) -> dict[str, pd.Series]:
    return {
        name: typed(
            table.column(name).astype(object),
            None if like is None else like[name].astype(object).infer_objects(),
            table.numbers,
        )
        for name in names
    }


def _cells(table: Table, axes: Sequence[str], values: Sequence[str], total_rows: bool | None = False) -> pd.DataFrame:
    """The part that is held: its labels as they stand, and its values. Rows of totals are set aside."""
    if total_rows or any((table.column(axis) == blank).any() for axis in axes for blank in ("", "NA", "NULL")):
        labels = pd.DataFrame({axis: table.labels(axis, blanks=True, alike=False) for axis in axes})
        kept = ~summary_rows(labels, total_rows)
        for axis in axes:
            named = labels[axis].cat.categories[are_totals(labels[axis].cat.categories) & bool(total_rows)]
            if len(named) and set_aside(f"The {axis} {named[0]!r}", True, True):
                kept &= ~labels[axis].isin(named).to_numpy()
        labels[kept].apply(table.without_blanks)
        table.cells = table.cells[kept]
    frame = pd.DataFrame({axis: table.column(axis) for axis in axes})
    return frame.assign(**{name: table.numbers(table.column(name)) for name in values})


def _long(table: Table, found: Collector, presence: Any, is_declared: bool, options: dict[str, Any]) -> None:
    axes, covariates = found.axes, as_list(options.get("covariates"))
    values = [name for name in found.values if name not in covariates]
    _take_columns(table, axes, [*values, *as_list(presence)], are_nodes=arrays.is_network(options))
    found.orders = {axis: table.order_of(table.column(axis)) for axis in axes}
    if not values and not presence and not is_declared:
        cells = table.cells.iloc[:, list(map(table.position, axes))]
        presence = roles.presence_column(table, table.others(axes), cells, "--layout")
    table.ignore_others([*axes, *values, *covariates, *as_list(presence)])
    for _ in table.parts():
        cells = _cells(table, axes, values, options["total_rows"]).assign(**_covariates(table, covariates))
        column = None if presence is None else table.column(presence)
        found.add(cells, np.ones(len(cells)) if column is None else parsing.answers(column, table.place(column)))


def _wide(
    table: Table, axes: Sequence[str], values: Sequence[str], square: str | None, options: dict[str, Any]
) -> dict[str, Any]:
    if len(axes) != 2 or len(values) > 1:
        raise InputError("A wide file has two axes and at most one value.")
    named = table.form.header is not False and square != "none"
    table.read_rest()
    start = None if square else _wide_start(table, axes) if named else int(table.top.has_heading)
    table.take_header(start, named=named, keep_blank_rows=not named)
    table.require_sound(with_header=True)
    if not named or square == "top":
        rows = table.cells.columns if named else (np.arange(len(table.cells)) + 1).astype(str)
        table.cells.insert(0, "", np.asarray(rows, dtype=object))
    elif fold(table.cells.iloc[0, 0]) == fold(axes[0]) and not any(table.cells.iloc[0, 1:]):  # pandas' index's name
        table.cells = table.cells.iloc[1:].set_axis([axes[0], *table.cells.columns[1:]], axis=1)
    if "" in table.cells.columns[1:]:
        raise InputError("A column of the matrix has no label.")
    at, cells = wide.labels_column(table.cells, axes) or 0, table.cells.copy()
    cells.iloc[:, at] = table.labels(at, alike=False).to_numpy(dtype=object)
    return wide.from_wide(cells, axes, values[0] if values else None, options, table.numbers)


def _add(found: Collector, listed: dict[str, Any]) -> None:
    for axis, book in found.books.items():
        labels = listed["labels"].get(axis, listed["frame"][axis].unique())
        distinct(map(as_text, labels), f"The labels of {axis!r}")
        for label in labels:
            book.add(label, as_text(label))
    found.add(listed["frame"])
    if listed.get("unknown") is not None:
        found.add(listed["unknown"], np.nan)


def read_cells(path: Source, like: Relation, form: FileFormat | None = None) -> pd.DataFrame:
    """Read a list of cells to predict, with any of the values of ``like`` that it has."""
    table = Table(path, form)
    with blaming(path):
        _take_columns(table, like.axes, [], like)
        values = [name for name in like.value_names if table.has(name)]
        table.ignore_others([*like.axes, *values, *like.covariates])
        frame = _cells(table, like.axes, values).assign(**{axis: table.labels(axis).astype(str) for axis in like.axes})
        frame = frame.assign(**_covariates(table, list(like.covariates), like.covariates))
    table.report(f"{len(frame):,} cells")
    return frame.rename_axis(None)


def read_relation(
    path: Source,
    axes: Sequence[str],
    values: Sequence[str] | None = None,
    unknown: Source | None = None,
    *,
    layout: str | None = None,
    presence: str | None = None,
    form: FileFormat | None = None,
    **options: Any,
) -> Relation:
    """Read a `Relation` from a file or a table. How it was read is logged at level INFO, under ``"cobayes"``.

    Parameters
    ----------
    path : path or table
        Long, with a row a cell; wide, with a row and a column a label; Matrix Market; or a network's own format.
    axes, values : list of str
        The columns' names; without a header, the names to give the first columns.
    unknown : path, optional
        The cells that were not looked at.
    layout : {"long", "wide"}, optional
        Where it cannot be told.
    presence : str, optional
        A column that says whether a listed cell is present (1), absent (0) or unknown (blank).
    form : FileFormat, optional
    **options
        As for `Relation.from_frame`, and ``zeros`` as for `Relation.from_wide`. Each axis's ``features`` may be a path.
    """
    return read_shard(path, axes, values, unknown, (0, 1), layout=layout, presence=presence, form=form, **options)[0]


def read_shard(
    path: Source,
    axes: Sequence[str],
    values: Sequence[str] | None,
    unknown: Source | None,
    shard: tuple[int, int],
    *,
    layout: str | None,
    presence: str | None,
    form: FileFormat | None,
    **options: Any,
) -> tuple[Relation, pd.Index]:
    """As `read_relation`, for shard ``shard[0]`` of ``shard[1]``: its rows' relation, and the labels of all rows."""
    require_choice("The layout", layout, [None, "long", "wide"])
    axes, values, features = as_list(axes), as_list(values), options.pop("features", None)
    options = {"total_rows": None} | {name: each for name, each in options.items() if each is not None and each != []}
    covariates = as_list(options.get("covariates"))
    found, table, given = (
        Collector(axes, values + covariates, *shard),
        None,
        dict[str, Any](total_rows=False, values=values),
    )
    with blaming(path):
        entries.check_names(tuple(axes), tuple(values), tuple(covariates))
        if covariates and layout == "wide":
            raise InputError("Covariates are columns of a long file, with a row for each cell.")
        layout = "long" if covariates else layout
        is_file = isinstance(path, str | PathLike) and Path(path).is_file()
        if network := is_file and read_network(path, axes, values + covariates, form or FileFormat(), options):
            layout, listed = network
            options = {name: listed[name] for name in ("shared", "directed") if name in listed} | options
            _add(found, listed)
        elif layout == "wide" and isinstance(path, pd.DataFrame):
            _add(found, wide.from_wide(path, axes, values[0] if values else None, options))
        else:
            table = Table(path, form, in_parts=not covariates)
            square = None if layout == "long" or len(axes) > 2 else _square_kind(table, arrays.is_network(options))
            is_open = not layout and not presence and table.find_header(axes) is None
            if layout == "wide" or square or (is_open and _looks_wide(table, axes, values)):
                layout = "wide"
                _add(found, _wide(table, axes, values, square, options))
            else:
                _long(table, found, presence, layout is not None, options)
                layout, given["total_rows"] = "long", None if options["total_rows"] is None else False
            del table.cells
        if shard[1] > 1 and arrays.is_network(options):
            raise InputError("It is a network, which cannot be sharded by row. Run it without torchrun.")
        if shard[1] > 1 and given["total_rows"] is None and any(are_totals(found.labels(axis)).any() for axis in axes):
            raise InputError(
                "A label is named as a total, which one shard cannot check. Pass --total-rows to set it aside, or "
                "--no-total-rows to keep it."
            )
    if unknown is not None:
        hidden, count = Table(unknown, form, in_parts=True), 0
        with blaming(unknown):
            _take_columns(hidden, axes, [])
            hidden.ignore_others(axes)
            for _ in hidden.parts():
                found.add(_cells(hidden, axes, []), np.nan, is_other_file=True)
                count += len(hidden.cells)
        hidden.report(f"{count:,} unknown cells")
    part = f"shard {shard[0] + 1} of {shard[1]}" if shard[1] > 1 else ""
    with blaming(f"{name_of(path)}, {part}" if part else path):
        cells = found.hand_over()
        options.pop("zeros", None)
        relation = Relation.from_frame(
            **(cells | options | given | {"labels": cells["labels"] | options.get("labels", {})})
        )
    summary = ", ".join(filter(None, [layout, part, repr(relation).removeprefix("Relation(")[:-1]]))
    if table is None:
        log.info("%s: %s", path, summary)
    else:
        for book in found.books.values():
            table.warn_of_look_alikes(book.labels)
        table.report(summary)
    if features is not None:
        relation = relation.with_features(read_features(features, relation.labels, form))
    return relation, found.labels(axes[0])
