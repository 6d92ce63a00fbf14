"""A saved fit's answer to each question of ``cobayes ask``."""

import csv
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import typer

from cobayes.data import InputError
from cobayes.data.core.areas.area_names import area_columns
from cobayes.data.core.errors import require_choice
from cobayes.data.core.labels import locate
from cobayes.data.files.aggregate_files import read_costs
from cobayes.data.files.case_files import frame_of, with_row_names
from cobayes.data.files.margin_files import read_districts
from cobayes.data.files.writing import as_label
from cobayes.inference import AreaFit, BlockFit, CaseFit, CopulaFit, Fit, PairFit, SmallAreaFit
from cobayes.inference.aggregates.results.tables import TableFit

_ASKED_OF: dict[str, tuple[Any, str]] = {
    **dict.fromkeys(["table", "rates", "gaps", "population"], (TableFit, "crosstab")),
    **dict.fromkeys(["recommend", "forecast", "clusters", "blocks", "hierarchy", "effects"], (BlockFit, "cocluster")),
    **dict.fromkeys(["impute", "outliers"], (CaseFit, "cocluster without --axes")),
    "baselines": ((AreaFit, SmallAreaFit), "crosstab --by"),
    "weights": ((TableFit, CopulaFit), "crosstab, or from cooccur with the copula"),
}
_SETS = ("all_of", "any_of", "none_of")


def _labels(texts: Sequence[str] | None, known: pd.Index) -> list[str] | None:
    """A label may itself hold a comma, if it stands alone or in quotes."""
    parts = (
        [text] if locate(known, [text])[0] >= 0 else next(csv.reader([text], skipinitialspace=True), [])
        for text in texts or []
    )
    return [part if part in known else as_label(part.strip()) for own in parts for part in own] if texts else None


def _by(data: Any, texts: Sequence[str] | None) -> Any:
    """Some columns, or each area's district from a file."""
    columns = pd.Index([*area_columns(data), *data.variables])
    if texts and texts[0] not in columns and data.by is not None and Path(texts[0]).suffix:
        return read_districts(texts[0], data)
    return _labels(texts, columns)


def _of_a_table(fit: Any, args: Any) -> pd.DataFrame:
    data, given = fit.data, _labels(args.given, fit.data.variables) or []
    options = {"level": args.level} | ({"by": _by(data, args.by)} if hasattr(args, "by") else {})
    if args.question == "table":
        names = _labels(args.names, data.variables) or []
        if not given and not args.among:
            return fit.table(names, **options)
        variable, question = names[0] if len(names) == 1 else names, fit.rates
    elif isinstance(fit, SmallAreaFit) and args.question == "baselines" and (given or args.among):
        raise InputError("The survey's own rates are of whole areas. For --given or --among, ask for rates.")
    elif isinstance(fit, SmallAreaFit) and not given and args.question != "gaps":
        variable = as_label(args.variable) if args.variable else fit._first_outcome
        if args.question == "baselines":
            return fit.baselines(variable, **options)
        question = fit.rates
    else:
        variable, first = fit._two_variables(args.variable and as_label(args.variable), given[0] if given else None)
        given, question = given if len(given) > 1 else first, getattr(fit, args.question)
    levels = data.counts.index.unique("level")
    return question(variable, given, among=_labels(args.among, levels), **options)


def _weights(fit: Any, args: Any) -> pd.DataFrame:
    if args.by and not isinstance(fit, TableFit):
        raise InputError("--by names the areas of a crosstab.")
    found = fit.weights(_by(fit.data, args.by)) if args.by else fit.weights().to_frame()
    sizes = pd.Series(found.attrs["effective_size"])
    span = f"{sizes.min():,.0f}" + f" to {sizes.max():,.0f}" * (len(sizes) > 1)
    typer.echo(f"The {len(found):,} records have an effective size of {span}.", err=True)
    names = [" / ".join(map(str, name)) if isinstance(name, tuple) else name for name in found]
    return found.set_axis(names, axis=1).reset_index(names="record")


def coarse_counts(texts: Sequence[str] | None, axes: Sequence[str]) -> dict[str, int]:
    """From the values of --clusters."""
    found = {}
    for text in (part for each in texts or [] for part in each.split(",")):
        axis, _, count = (each.strip() for each in text.rpartition("="))
        if not axis or not count.isdecimal() or not int(count):
            raise InputError(f"--clusters {text} must name an axis and a number, as in --clusters {axes[0]}=4.")
        require_choice("The axis of --clusters", axis, axes)
        found[axis] = int(count)
    return found


def _imputed(fit: Any, args: Any) -> pd.DataFrame:
    rows = args.rows and frame_of(args.rows, None, fit.data.types)
    found = fit.impute(rows, level=args.level, draws=args.draws)
    if not args.draws:
        return with_row_names(found)
    return pd.concat(map(with_row_names, found), keys=range(1, args.draws + 1), names=["draw"]).reset_index("draw")


def _of_blocks(fit: Any, args: Any, size: int | None) -> pd.DataFrame:
    data = fit.data
    axes = data.moving or data.axes
    match args.question:
        case "forecast":
            return fit.forecast(level=args.level, k=size or 100)
        case "impute":
            return _imputed(fit, args)
        case "outliers":
            return fit.outliers(size or 20)
        case "effects":
            return fit.effects(args.level)
        case "blocks":
            return fit.blocks(args.level, k=coarse_counts(args.clusters, axes))
        case "clusters" if not size and args.axis not in axes and (args.axis or "").isdecimal():
            return fit.clusters(axes[0], int(args.axis))
        case "clusters":
            return fit.clusters(args.axis or axes[0], size)
        case "hierarchy":
            merges = pd.DataFrame(fit.hierarchy(args.axis or axes[0]), columns=["first", "second", "fall", "size"])
            merges.insert(0, "clusters", range(len(merges), 0, -1))
            return merges.astype(dict.fromkeys(["first", "second", "size"], int))
    known = pd.Index(pd.concat([each.to_series().astype(str) for each in data.labels.values()]).unique())
    labels, among, exclude = (_labels(each, known) for each in (args.label and [args.label], args.among, args.exclude))
    return fit.recommend(labels, size or 10, among=among, exclude=exclude, by=args.by, axis=args.axis, value=args.value)


def answer(result: Fit, args: Any) -> pd.DataFrame:
    """As a table."""
    kind, command = _ASKED_OF.get(args.question, (PairFit, "cooccur"))
    if not isinstance(result, kind):
        raise InputError(
            f"{args.folder} holds a fit of {type(result.model).__name__}; {args.question} needs one from {command}."
        )
    fit: Any = result
    size = getattr(args, "size", None) or getattr(args, "top", None)
    if args.question == "weights":
        return _weights(fit, args)
    if args.question == "population":
        return fit.sample_records(size, seed=args.seed)
    if isinstance(result, TableFit):
        return _of_a_table(fit, args)
    if isinstance(result, BlockFit):
        return _of_blocks(fit, args, size)

    def items(*names: str) -> Any:
        return _labels([text for name in names for text in getattr(args, name) or []], fit.data.items)

    options = {"level": args.level, "segment": args.segment and as_label(args.segment)}
    if args.question == "frequency":
        return fit.frequency(items("names", "items"), **options)
    if args.question == "next":
        return fit.next_overlaps(size or 10, items("among"), **options)
    if args.question == "reach":
        size, costs = size or (5 if args.budget is None else None), args.costs and read_costs(args.costs)
        return fit.best_reach(size, items("among"), items("keep"), costs, args.budget, **options)
    if args.question == "share":
        given = {name: items(f"given_{name}") for name in _SETS} | {"at_least": args.given_at_least}
        options["given"] = {name: value for name, value in given.items() if value is not None} or None
    return getattr(fit, args.question)(*map(items, _SETS), at_least=args.at_least, **options).to_frame().T
