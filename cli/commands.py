"""What each command reads, runs, writes and prints."""

import csv
import logging
import re
import sys
import warnings
from contextlib import ExitStack, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import pandas as pd
import typer

from cobayes.cli import launch
from cobayes.cli.folder import ResultFolder
from cobayes.data import (
    FileFormat,
    InputError,
    InputWarning,
    Relation,
    Relations,
    read_aggregates,
    read_cells,
    read_margins,
)
from cobayes.data.core.errors import tails
from cobayes.data.files.feature_files import read_features
from cobayes.data.files.relation_files import read_shard
from cobayes.data.files.writing import write_csv

_BLOCK_MODELS = {
    "corrected": "CorrectedIRM",
    "continuous": "ContinuousIRM",
    "binary": "IRM",
    "factor": "FactorIRM",
    "dynamic": "DynamicIRM",
}
_FURTHER_TABLES = {"factor": ["factors.csv"], "dynamic": ["moves.csv"]}
_LIKELIHOODS = {"student": "StudentT", "lognormal": "LogNormal"}
_PAIR_MODELS = {"copula": "CopulaCooccurrence", "dirichlet": "DirichletCooccurrence"}
_AREA_TABLES = ["rates.csv", "gaps.csv", "areas.csv", "area_rates.csv"]
_OF_CELLS = [
    "values",
    "covariates",
    "unknown",
    "axis_features",
    "shared",
    "directed",
    "time",
    "every",
    "steps",
    "zeros",
    "duplicates",
    "presence",
    "layout",
    "total_rows",
]
"""The options of cocluster that mean nothing for an ordinary table."""
_FLIGHTS = "The bundled flights from New York, 2013."
_INPUTS = ("totals", "margins", "file", "records", "features", "validation", "impossible", "unknown", "known", "sizes")


def _unquoted(message: str) -> str:
    """For a report, which is shared. What a message quotes from a file may be a person's id, but for columns' names."""
    quoted = r"""(?<!\w)(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
    return re.sub(rf"((?i:column)\S* (?:{quoted}(?:, )?)+)|{quoted}", lambda found: found[1] or "[...]", message)


def run(command: str, arguments: dict[str, Any], typed: str = "") -> None:
    """Run a command, with plain messages in place of tracebacks. A report repeats what was ``typed``."""
    if hasattr(sys.stdout, "reconfigure"):  # a label may have letters that the console lacks
        sys.stdout.reconfigure(errors="backslashreplace")
    logger, said = logging.getLogger("cobayes"), list[Any]()
    handler = logging.StreamHandler(sys.stderr if command in ("predict", "ask") else sys.stdout)
    handler.setFormatter(logging.Formatter("Read %(message)s"))
    handler.addFilter(lambda record: not said.append(_unquoted(f"Read {record.getMessage()}")))  # type: ignore[func-returns-value]
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)

    def show(message: Any, category: type, *_: Any, **__: Any) -> None:
        typer.echo(f"Warning: {message}", err=True)
        if issubclass(category, InputWarning):
            said.append({"kind": "check", "mark": "warning", "topic": "input", "message": _unquoted(str(message))})

    try:
        with warnings.catch_warnings():
            warnings.showwarning = show
            tails(0.9 if arguments.get("level") is None else arguments["level"])
            if command != "cocluster" and launch.place()[1] > 1:
                raise InputError(f"Only cocluster runs as several ranks. Run {command} without torchrun.")
            globals()[command](SimpleNamespace(**arguments, typed=typed, said=said))
    except Exception as error:
        expected = isinstance(error, InputError | OSError | MemoryError) or type(error).__name__ == "DivergenceError"
        if not expected or isinstance(error, BrokenPipeError):
            raise
        typer.echo(f"Error: {error or 'out of memory.'}", err=True)
        raise typer.Exit(2 if isinstance(error, InputError) else 1) from None
    finally:
        logger.removeHandler(handler)


def _form(args: Any) -> FileFormat:
    return FileFormat(args.separator, args.decimal, args.encoding, args.header, args.sheet)


def _folder(args: Any, *names: str) -> ResultFolder:
    given = [getattr(args, name, None) for name in _INPUTS]
    given += [*(getattr(args, "joint", None) or []), *(_feature_files(args) or {}).values()]
    return ResultFolder(args.out, args.force, names, filter(None, given))


def _feature_files(args: Any) -> dict[str, Path] | None:
    files = {}
    for text in getattr(args, "axis_features", None) or []:
        axis, _, path = text.partition("=")
        if not path:
            raise InputError(f"--features {text} must name an axis and a file, as in --features movie=films.csv.")
        if axis.strip() in files:
            raise InputError(f"--features is given twice for {axis!r}. Join the two files into one.")
        files[axis.strip()] = Path(path).expanduser()
    return files or None


def _names(text: str | None) -> list[str]:
    """A name that holds a comma stands in quotes."""
    return [name.strip() for name in next(csv.reader([text or ""], skipinitialspace=True), [])]


def _fit_options(args: Any) -> dict[str, Any]:
    given = {name: getattr(args, name, None) for name in ("seed", "device", "method", "restarts")}
    return given | {"progress": sys.stderr.isatty() and launch.place()[0] == 0}


def _fit(model: str, data: Any, args: Any, **settings: Any) -> Any:
    from cobayes import models
    from cobayes.inference import fit

    result = fit(getattr(models, model)(**settings), data, **_fit_options(args))
    if any(run.interrupted for run in result.runs):
        raise KeyboardInterrupt  # Ctrl-C ends a command, and leaves earlier results as they are
    for finding in getattr(result, "_doubts", list)():
        if not finding.ok:
            warnings.warn(finding.message, stacklevel=1)
    return result


def _writer(args: Any, folder: Path, *read: str) -> Any:
    from cobayes.cli.outputs import Writer

    given = {name: getattr(args, name) for name in ("level", "include_data") if hasattr(args, name)}
    return Writer(folder, args.typed, [*read, *args.said], **given)


def demo(args: Any) -> None:
    """The jobs on the bundled data."""
    from cobayes.analysis import demo as jobs

    with _folder(args, "cooccurrence/fit.nc", "areas/fit.nc", "coclustering/fit.nc") as folder:
        pairs, report = jobs.cooccurrence(**_fit_options(args))
        typer.echo(report + "\n")
        _writer(args, folder.staging / "cooccurrence", _FLIGHTS).pairs(pairs)
        areas, report = jobs.areas(**_fit_options(args))
        typer.echo(report + "\n")
        _writer(args, folder.staging / "areas", _FLIGHTS).areas(areas)
        blocks, report = jobs.coclustering(**_fit_options(args))
        typer.echo(report + "\n")
        _writer(args, folder.staging / "coclustering", _FLIGHTS).blocks(blocks)


def cooccur(args: Any) -> None:
    """Pairs from totals."""
    try:
        population = args.population and float(args.population)
    except ValueError:
        population = args.sizes = Path(args.population)
        if not population.exists():
            raise InputError(f"--population {population} is neither a number, such as 25000, nor a file.") from None
    with _folder(args, "pairs.csv", "fit.nc", "report.html", "lift.png", "pairs.png") as folder:
        names = ("records", "features", "validation", "weights", "unit", "person", "presence", "blanks", "total_rows")
        given = {name: getattr(args, name) for name in (*names, "known", "outside", "segment")}
        data = read_aggregates(args.totals, population, layout=args.records_layout, form=_form(args), **given)
        from cobayes.inference.aggregates.results.pairs import require_room_for_pairs

        if args.top is None:
            require_room_for_pairs(len(data.items), len(data.published.sizes))
        result = _fit(_PAIR_MODELS[args.model], data, args)
        typer.echo(_writer(args, folder.staging).pairs(result, args.top, args.check))


def _variables(texts: list[str] | None) -> dict[str, list[str]] | None:
    found: dict[str, list[str]] = {}
    for text in texts or []:
        name, _, columns = text.partition("=")
        if not columns:
            raise InputError(f"--variable {text} must name a variable and its columns, as in --variable vote=a,b.")
        found.setdefault(name.strip(), []).extend(_names(columns))
    return found or None


def crosstab(args: Any) -> None:
    """Two-way tables from margins."""
    if args.given and not args.by:
        raise InputError("--given names the rows of the areas' tables, so it goes with --by.")
    by = [name for text in args.by or [] for name in _names(text)] or None
    with suppress(TypeError, ValueError):
        args.population = float(args.population)
    outcomes = [name for text in args.outcomes or [] for name in _names(text)] or None
    written = [*(_AREA_TABLES if by else []), *(["outcomes.csv"] if by or outcomes else [])]
    with _folder(args, "tables.csv", "fit.nc", "report.html", "tables.png", *written) as folder:
        names = ("records", "joint", "impossible", "features", "population", "rescale", "weights", "unit", "total_rows")
        given = {name: getattr(args, name) for name in (*names, "outside", "rest")}
        given["outcomes"] = outcomes
        data = read_margins(args.margins, by=by, variables=_variables(args.variables), form=_form(args), **given)
        if args.given or (data.has_plain_areas and (len(data.shape) == 2 or not len(data.records))):
            result = _fit("AreaCrosstab", data, args, given=args.given)
        else:
            result = _fit("Crosstab", data, args)
        writer = _writer(args, folder.staging)
        write = {"areas": writer.areas, "small areas": writer.small_areas, "crosstab": writer.tables}
        typer.echo(write[result.kind](result))


def _block_settings(args: Any) -> dict[str, Any]:
    from cobayes import models

    settings = {"max_clusters": args.max_clusters} if args.max_clusters else {}
    if args.likelihood == "normal" and args.model != "continuous":
        settings["likelihood"] = models.NormalWishart(mean_weight=models.Measured.mean_weight, shared_precision=True)
    elif args.likelihood not in (None, "normal"):
        name = _LIKELIHOODS.get(args.likelihood) or args.likelihood.title().replace("-", "")
        settings["likelihood"] = getattr(models, name)()
    return settings


def _cocluster_table(args: Any) -> None:
    from cobayes.cli.answers import coarse_counts

    if unused := [name for name in _OF_CELLS if name in args.given]:
        flag = {"axis_features": "features"}.get(unused[0], unused[0]).replace("_", "-")
        raise InputError(f"--{flag} needs --axes, the columns that name a cell. Without them, each row is a case.")
    if launch.place()[1] > 1 or args.model in ("binary", "dynamic"):
        raise InputError("An ordinary table is fitted in one process, by the model corrected, factor or continuous.")
    types = {name.strip(): kind.strip() for name, _, kind in (each.rpartition("=") for each in _names(args.types))}
    if "" in types:
        raise InputError("--types names columns and their types, as in --types age=count,zip=categorical.")
    if "column" in (coarse := coarse_counts(args.clusters, ["row", "column"])):
        raise InputError("A table's clusters can be coarser only by row here, as in --clusters row=3.")
    names = ["filled.csv", "outliers.csv", "columns.csv", "clusters.csv", "profiles.csv", "blocks.csv"]
    with _folder(args, *names, "fit.nc", "report.html") as folder:
        absences = "absences" in args.given and args.absences
        data = Relation.from_table(args.file, types=types, absences=absences, form=_form(args))
        result = _fit(_BLOCK_MODELS[args.model], data, args, **_block_settings(args))
        typer.echo(_writer(args, folder.staging).cases(result, coarse))


def cocluster(args: Any) -> None:
    """Clusters and blocks of a relation, in one process or as a rank of a job."""
    if args.axes is None:
        return _cocluster_table(args)
    if args.types:
        raise InputError("--types is for an ordinary table, which has no --axes.")
    (rank, count), axes = launch.place(), _names(args.axes)
    if args.steps and len(set(_names(args.steps))) < len(_names(args.steps)):
        raise InputError("--steps lists a step twice.")
    if (args.model == "dynamic" or args.steps) and not args.time:
        raise InputError("--model dynamic and --steps need the axis of steps. Name it with --time.")
    if args.time and count > 1:
        raise InputError("With --time, each label's path of clusters is kept whole. Run it without torchrun.")
    if (args.shared or args.directed is not None) and count > 1:
        raise InputError("Axes that share a clustering cannot be sharded by row. Run it without torchrun.")
    axes += [args.time] if args.time and args.time not in axes else []
    shared = _names(args.shared) or [axis for axis in axes if axis != args.time][: 2 * (args.directed is not None)]
    if args.likelihood not in (None, "normal") and (args.model == "binary" or not args.values):
        raise InputError("--likelihood is that of the values. It needs --values, and a --model other than binary.")
    coarse = {}
    if args.clusters:
        from cobayes.cli.answers import coarse_counts

        coarse = coarse_counts(args.clusters, [axis for axis in axes if axis != args.time])
        if count > 1 and not args.include_data:
            raise InputError("--clusters needs all the entries in one process. Under torchrun, pass --include-data.")
    with ExitStack() as stack:
        if count > 1:
            from cobayes.inference.blocks.distributed import assembly, sharding

            stack.enter_context(launch.ending_cleanly())
            stack.enter_context(sharding.joining_job())
        names = [
            "clusters.csv",
            "profiles.csv",
            "blocks.csv",
            "fit.nc",
            "report.html",
            *_FURTHER_TABLES.get(args.model, []),
            *(["effects.csv"] if args.covariates else []),
        ]
        folder = stack.enter_context(_folder(args, *names)) if rank == 0 else None
        given = {name: getattr(args, name) for name in ("layout", "presence", "absences", "duplicates", "total_rows")}
        given |= {"features": _feature_files(args), "directed": args.directed, "time": args.time}
        given |= {"every": args.every, "zeros": args.zeros, "covariates": _names(args.covariates)}
        if args.steps:
            given["labels"] = {args.time: pd.CategoricalIndex(_names(args.steps), _names(args.steps), ordered=True)}
        source = args.file, axes, _names(args.values), args.unknown
        data, rows = read_shard(*source, (rank, count), shared=shared, form=_form(args), **given)
        if count > 1:
            data, args.device = sharding.Shard.of(data, rows), launch.own_device(args.device)
        del rows
        result = _fit(_BLOCK_MODELS[args.model], data, args, **_block_settings(args))
        result = assembly.assemble(result, args.include_data) if count > 1 else result
        if folder and result:
            typer.echo(_writer(args, folder.staging).blocks(result, coarse))


def reproduce(args: Any) -> None:
    """A paper's experiments."""
    from cobayes.analysis.papers import Trials, cooccurrence, irm

    with _folder(args, "report.md") as folder:
        trials = Trials(folder.path / ".finished-trials.jsonl", args.jobs)
        report = {"cooccurrence": cooccurrence, "irm": irm}[args.paper].reproduce(
            trials, args.quick, args.repetitions, args.seed
        )
        typer.echo(report.write(folder.staging))
    trials.forget()


def _saved(args: Any) -> Any:
    from cobayes.inference import load

    folder = Path(args.folder)
    result = load(folder / "fit.nc" if folder.is_dir() else folder)
    if isinstance(result.data, Relations):
        raise InputError(
            f"{folder} holds a fit of several relations. In Python, save one of them: result[name].save(...)."
        )
    return result


def _print(table: Any) -> None:
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(encoding="utf-8")
    write_csv(table, sys.stdout)


def predict(args: Any) -> None:
    """Predictions from a saved block model."""
    result: Any = _saved(args)
    if result.kind == "cases":
        raise InputError(
            f"{args.folder} holds a fit of a table. Fill new rows with: cobayes ask DIR impute --rows FILE."
        )
    if result.kind != "blocks":
        raise InputError(
            f"{args.folder} holds a fit of {type(result.model).__name__}; predict needs one from cocluster."
        )
    cells = read_cells(args.cells, result.data, _form(args))
    labels = {axis: pd.Index(cells[axis].unique()) for axis in result.data.axes}
    _print(result.predict(cells, args.level, features=read_features(_feature_files(args), labels, _form(args))))


def ask(args: Any) -> None:
    """A saved fit's answer to one question."""
    from cobayes.cli.answers import answer

    _print(answer(_saved(args), args))
