"""The commands and their arguments."""

import os
import shlex
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from cobayes.cli import ask
from cobayes.cli.ask import Level

app = typer.Typer(
    help="Bayesian models of what goes together: co-occurrence from aggregates, and co-clustering.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_METHODS = "By default svi. nuts is far slower and more exact; map gives no intervals."
Out = Annotated[Path, typer.Option(help="The folder for the results.", metavar="DIR")]
Force = Annotated[bool, typer.Option("--force", help="Replace the results that the folder already holds.")]
Seed = Annotated[int, typer.Option(help="The same seed gives the same result.", min=0)]
Device = Annotated[str, typer.Option(help="cpu, or cuda for a GPU.")]
Outside = Annotated[bool, typer.Option("--outside", help="The records are of other people: another year or region.")]
Separator = Annotated[str | None, typer.Option(help="The files' separator, if it is misjudged.")]
Decimal = Annotated[str | None, typer.Option(help="The decimal mark, '.' or ',', if it cannot be told.")]
Encoding = Annotated[str | None, typer.Option(help="If not UTF-8, UTF-16 or Windows-1252.")]
Header = Annotated[
    bool | None, typer.Option("--header/--no-header", help="Whether the files have one.", show_default=False)
]
Sheet = Annotated[str | None, typer.Option(help="The sheet, in a workbook that has several.")]
Unit = Annotated[str | None, typer.Option(help="What bare counts are: count, share or percent.")]
TotalRows = Annotated[
    bool | None,
    typer.Option(
        "--total-rows/--no-total-rows",
        help="Whether a label such as Total or All is the table's own total. By default the numbers decide.",
        show_default=False,
    ),
]
IncludeData = Annotated[bool, typer.Option("--include-data", help="Keep the records in fit.nc.")]
AxisFeatures = Annotated[
    list[str] | None,
    typer.Option("--features", help="A file with a row for each label of an axis. Repeatable.", metavar="AXIS=FILE"),
]
Weights = Annotated[str | None, typer.Option(help="The records' column of survey weights.", metavar="COLUMN")]


class PairChoice(StrEnum):
    copula = "copula"
    dirichlet = "dirichlet"


class BlockChoice(StrEnum):
    corrected = "corrected"
    continuous = "continuous"
    binary = "binary"
    factor = "factor"
    dynamic = "dynamic"


class LikelihoodChoice(StrEnum):
    normal = "normal"
    measured = "measured"
    student = "student"
    lognormal = "lognormal"
    poisson = "poisson"
    negative_binomial = "negative-binomial"
    ordinal = "ordinal"
    categorical = "categorical"
    multinomial = "multinomial"


class Paper(StrEnum):
    cooccurrence = "cooccurrence"
    irm = "irm"


def _typed(context: typer.Context) -> str:
    """The command line that gives these arguments."""
    words = ["cobayes", str(context.info_name)]
    for each in context.command.params:
        name, flags = str(each.name), [flag for flag in each.opts if flag.startswith("--")][:1]
        if getattr(context.get_parameter_source(name), "name", None) == "DEFAULT":
            continue
        if isinstance(value := context.params[name], bool):
            words += flags if value else each.secondary_opts
        else:
            words += [str(word) for own in (value if each.multiple else [value]) for word in (*flags, own)]
    return shlex.join(words)


def _run(command: str, context: typer.Context) -> None:
    from cobayes.cli import commands

    commands.run(command, context.params, _typed(context))


@app.command()
def demo(context: typer.Context, out: Out, seed: Seed = 0, device: Device = "cpu", force: Force = False) -> None:
    """Run the jobs on bundled flight data, and score them against the truth."""
    _run("demo", context)


@app.command()
def cooccur(
    context: typer.Context,
    totals: Annotated[
        Path, typer.Argument(help="A file with the columns item and count, and any of se, low and high.")
    ],
    out: Out,
    population: Annotated[
        str | None, typer.Option(help="How many people there are, or a file of segments and their sizes.", metavar="N")
    ] = None,
    records: Annotated[Path | None, typer.Option(help="Some people's items: wide, long, or a basket a line.")] = None,
    features: Annotated[Path | None, typer.Option(help="Features of the items; the first column is the item.")] = None,
    validation: Annotated[Path | None, typer.Option(help="Further records, for early stopping.")] = None,
    known: Annotated[Path | None, typer.Option(help="Known overlaps: item_a, item_b and both.")] = None,
    outside: Outside = False,
    segment: Annotated[
        str | None, typer.Option(help="The totals' and the records' column of segments.", metavar="COLUMN")
    ] = None,
    model: PairChoice = PairChoice.copula,
    method: Annotated[str | None, typer.Option(help=_METHODS)] = None,
    records_layout: Annotated[str | None, typer.Option(help="wide, long or baskets, if it cannot be told.")] = None,
    weights: Weights = None,
    unit: Unit = None,
    top: Annotated[int | None, typer.Option(help="Write only this many pairs, with the highest lift.", min=1)] = None,
    level: Level = 0.9,
    check: Annotated[bool, typer.Option(help="Whether to cross-validate on the records, which refits.")] = True,
    include_data: IncludeData = False,
    seed: Seed = 0,
    device: Device = "cpu",
    force: Force = False,
    separator: Separator = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    header: Header = None,
    sheet: Sheet = None,
    total_rows: TotalRows = None,
    person: Annotated[str | None, typer.Option(help="In long records, the column that names the person.")] = None,
    presence: Annotated[str | None, typer.Option(help="In long records, a column of yes and no.")] = None,
    blanks: Annotated[str | None, typer.Option(help="What a blank in wide records says: unknown or no.")] = None,
) -> None:
    """Estimate how many people have both items, for each pair. Writes pairs.csv, and for segments segments.csv."""
    _run("cooccur", context)


@app.command()
def crosstab(
    context: typer.Context,
    margins: Annotated[
        Path, typer.Argument(help="A file with the columns variable, level and count, or a row an area.")
    ],
    out: Out,
    records: Annotated[Path | None, typer.Option(help="Some people's levels, a column a variable.")] = None,
    joint: Annotated[
        list[Path] | None,
        typer.Option(help="A known table: two variables and count, and with --by any areas. Repeatable."),
    ] = None,
    impossible: Annotated[Path | None, typer.Option(help="Cells that cannot occur, a column a variable.")] = None,
    features: Annotated[
        Path | None, typer.Option(help="Features of the levels, after variable and level; or of the areas.")
    ] = None,
    population: Annotated[
        str | None, typer.Option(help="Needed for shares. With --variable, the column of areas' sizes.", metavar="N")
    ] = None,
    by: Annotated[
        list[str] | None, typer.Option(help="The column or columns that name an area.", metavar="A[,B]")
    ] = None,
    variables: Annotated[
        list[str] | None,
        typer.Option(
            "--variable", "--variables", help="In a row an area, a variable's columns. Repeatable.", metavar="NAME=A,B"
        ),
    ] = None,
    rest: Annotated[
        str | None, typer.Option(help="With --by, a level for those whom a variable leaves uncounted.", metavar="LEVEL")
    ] = None,
    outcomes: Annotated[
        list[str] | None,
        typer.Option("--outcomes", "--outcome", help="Columns of the records that have no margin.", metavar="A[,B]"),
    ] = None,
    given: Annotated[str | None, typer.Option(help="With --by, the variable that the other follows from.")] = None,
    outside: Outside = False,
    rescale: Annotated[bool, typer.Option("--rescale", help="Scale margins that disagree to one total.")] = False,
    method: Annotated[str | None, typer.Option(help=_METHODS)] = None,
    weights: Weights = None,
    unit: Unit = None,
    level: Level = 0.9,
    include_data: IncludeData = False,
    seed: Seed = 0,
    device: Device = "cpu",
    force: Force = False,
    separator: Separator = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    header: Header = None,
    sheet: Sheet = None,
    total_rows: TotalRows = None,
) -> None:
    """Estimate the table of each two categorical variables from their margins. Writes tables.csv.

    With --by, it learns from how the margins of many areas differ, and also writes rates.csv, gaps.csv, and each
    area's figures to areas.csv and area_rates.csv. With records of more than two variables, or with --outcomes or
    --joint, it learns from the records, and writes outcomes.csv in place of the three files of rates.
    """
    _run("crosstab", context)


@app.command()
def cocluster(
    context: typer.Context,
    file: Annotated[
        Path, typer.Argument(help="The present cells: long, wide, or in a format for networks; or a table.")
    ],
    out: Out,
    axes: Annotated[
        str | None, typer.Option(help="The columns that name a cell. Without it, a row is a case.", metavar="A,B[,C]")
    ] = None,
    types: Annotated[
        str | None,
        typer.Option(help="Without --axes, some columns' types, such as age=count.", metavar="A=TYPE,B=TYPE"),
    ] = None,
    values: Annotated[str | None, typer.Option(help="The columns that hold its value.", metavar="V[,W]")] = None,
    covariates: Annotated[
        str | None, typer.Option(help="Columns that bear on the values. Writes effects.csv.", metavar="X[,Y]")
    ] = None,
    unknown: Annotated[Path | None, typer.Option(help="The cells that were not looked at.")] = None,
    model: Annotated[BlockChoice, typer.Option(help="With --time, the default is dynamic.")] = BlockChoice.corrected,
    likelihood: Annotated[LikelihoodChoice | None, typer.Option(help="How a block's values vary.")] = None,
    axis_features: AxisFeatures = None,
    method: Annotated[str | None, typer.Option(help="vb, svi or map.")] = None,
    max_clusters: Annotated[int | None, typer.Option(help="The most clusters that an axis may have.", min=1)] = None,
    clusters: ask.Clusters = None,
    restarts: Annotated[int | None, typer.Option(help="How many starts to run.", min=1)] = None,
    shared: Annotated[str | None, typer.Option(help="Two axes over the same entities.", metavar="A,B")] = None,
    directed: Annotated[
        bool | None,
        typer.Option(
            "--directed/--undirected",
            help="Whether ties between the shared axes, by default the first two, have a direction.",
            show_default=False,
        ),
    ] = None,
    time: Annotated[str | None, typer.Option(help="The axis of ordered steps.", metavar="AXIS")] = None,
    every: Annotated[
        str | None, typer.Option(help="With --time, bin its times: h, D, W, M and the like, or a number.")
    ] = None,
    steps: Annotated[
        str | None, typer.Option(help="With --time, the steps in order, if they show none.", metavar="A,B,C")
    ] = None,
    zeros: Annotated[str | None, typer.Option(help="What a matrix's 0 is: absent, or a value.")] = None,
    absences: Annotated[bool, typer.Option(help="Whether an unlisted cell is absent, or tells nothing.")] = True,
    duplicates: Annotated[str, typer.Option(help="For a repeated cell: error, mean, last or sum.")] = "error",
    presence: Annotated[str | None, typer.Option(help="A column: 1 present, 0 absent, blank unknown.")] = None,
    layout: Annotated[str | None, typer.Option(help="long or wide, if it cannot be told.")] = None,
    level: Level = 0.9,
    include_data: Annotated[
        bool, typer.Option("--include-data", help="Under torchrun, gather the entries into fit.nc.")
    ] = False,
    seed: Seed = 0,
    device: Device = "cpu",
    force: Force = False,
    separator: Separator = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    header: Header = None,
    sheet: Sheet = None,
    total_rows: TotalRows = None,
) -> None:
    """Cluster every axis of an incomplete matrix or tensor. Writes clusters.csv, profiles.csv and blocks.csv.

    Without --axes, FILE is an ordinary table. Also writes filled.csv, outliers.csv and columns.csv.

    With --time, clusters may change from step to step, and moves.csv says who moved and when.

    Under torchrun, the ranks share out the labels of the first axis.
    """
    given = [name for name in context.params if getattr(context.get_parameter_source(name), "name", "") != "DEFAULT"]
    if axes is None:
        context.params["given"] = given
    if time and "model" not in given:
        context.params["model"] = BlockChoice.dynamic
    _run("cocluster", context)


@app.command()
def predict(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(help="What cocluster wrote, or a saved fit.", metavar="DIR")],
    cells: Annotated[Path, typer.Argument(help="A file with a column for each axis.")],
    axis_features: AxisFeatures = None,
    level: Level = 0.9,
    separator: Separator = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    header: Header = None,
    sheet: Sheet = None,
) -> None:
    """Predict the presence and the values of cells, as CSV on standard output."""
    _run("predict", context)


app.add_typer(ask.app, name="ask")


@app.command()
def reproduce(
    context: typer.Context,
    paper: Annotated[Paper, typer.Argument(help="Iwata and Marumo (2020), or Suzuki et al. (2012).")],
    out: Out,
    quick: Annotated[bool, typer.Option("--quick", help="Fewer settings and repetitions: about two minutes.")] = False,
    repetitions: Annotated[
        int | None, typer.Option(help="Of each figure's points; by default the paper's.", min=1)
    ] = None,
    jobs: Annotated[int | None, typer.Option(help="How many cores to use; by default all.", min=1)] = None,
    seed: Seed = 0,
    force: Force = False,
) -> None:
    """Rerun a paper's tables and figures. After an interruption, the same command resumes."""
    _run("reproduce", context)


def main() -> None:
    """Run the command line."""
    try:
        app(prog_name="cobayes")
    except BrokenPipeError:  # as when the output goes to `head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
