"""The questions of ``cobayes ask``, and their arguments."""

from pathlib import Path
from typing import Annotated, Any

import typer

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, subcommand_metavar="QUESTION [ARGS]...")


def _items(text: str) -> Any:
    return typer.Option(help=text, metavar="A,B")


AllOf = Annotated[list[str] | None, _items("Items that a person has all of.")]
AnyOf = Annotated[list[str] | None, _items("Items that a person has at least one of.")]
NoneOf = Annotated[list[str] | None, _items("Items that a person has none of.")]
AtLeast = Annotated[int, typer.Option(help="How many of --any-of a person must have.", min=0)]
Among = Annotated[list[str] | None, _items("The items to choose from; by default all.")]
Level = Annotated[float, typer.Option(help="The probability that an interval holds.")]
Variable = Annotated[str | None, typer.Argument(help="By default the first that is not given.", show_default=False)]
Given = Annotated[list[str] | None, _items("The variable whose levels are the groups.")]
AmongLevels = Annotated[list[str] | None, _items("For rates among those at these levels only, such as voters.")]
By = Annotated[
    list[str] | None,
    typer.Option(help="The areas' columns, or a file of areas and their districts.", metavar="A[,B]|FILE"),
]
Clusters = Annotated[
    list[str] | None, typer.Option(help="Give an axis's clusters as so many coarser groups.", metavar="AXIS=K")
]
Axis = Annotated[str | None, typer.Argument(help="By default the first.", show_default=False)]
Segment = Annotated[str | None, typer.Option(help="Ask of one segment, and not of everyone.")]
Size = Annotated[int | None, typer.Argument(help="How many.", min=1, metavar="[K]", show_default=False)]
Top = Annotated[int | None, typer.Option("-k", "--k", "--top", help="The same as K.", min=1)]


def _run(context: typer.Context) -> None:
    from cobayes.cli import commands

    commands.run("ask", context.params | {"question": context.info_name, "folder": context.obj})


@app.callback()
def ask(
    context: typer.Context,
    folder: Annotated[Path, typer.Argument(help="What a fitting command wrote, or a saved fit.", metavar="DIR")],
) -> None:
    """Put a question to a saved fit. The answer is CSV on standard output.

    List labels with commas between them, or repeat the option.
    """
    context.obj = folder


@app.command()
def count(
    context: typer.Context,
    all_of: AllOf = None,
    any_of: AnyOf = None,
    none_of: NoneOf = None,
    at_least: AtLeast = 1,
    level: Level = 0.9,
    segment: Segment = None,
) -> None:
    """How many people have these items."""
    _run(context)


@app.command()
def share(
    context: typer.Context,
    all_of: AllOf = None,
    any_of: AnyOf = None,
    none_of: NoneOf = None,
    at_least: AtLeast = 1,
    given_all_of: Annotated[
        list[str] | None, typer.Option("--given", "--given-all-of", help="Among those with all these.", metavar="A,B")
    ] = None,
    given_any_of: Annotated[list[str] | None, _items("Among those with any of these.")] = None,
    given_none_of: Annotated[list[str] | None, _items("Among those with none of these.")] = None,
    given_at_least: Annotated[int | None, typer.Option(help="How many of --given-any-of.", min=0)] = None,
    level: Level = 0.9,
    segment: Segment = None,
) -> None:
    """What share of everyone, or of the people who are given, have these items."""
    _run(context)


@app.command()
def frequency(
    context: typer.Context,
    names: Annotated[list[str] | None, typer.Argument(help="By default all.", metavar="[ITEMS]")] = None,
    items: Annotated[list[str] | None, _items("The same as ITEMS.")] = None,
    level: Level = 0.9,
    segment: Segment = None,
) -> None:
    """How many people have exactly 0, 1, 2, ... of some items."""
    _run(context)


@app.command()
def reach(
    context: typer.Context,
    size: Size = None,
    top: Top = None,
    among: Among = None,
    keep: Annotated[list[str] | None, _items("Items that must be chosen. They count towards K.")] = None,
    costs: Annotated[Path | None, typer.Option(help="A file with the columns item and cost.")] = None,
    budget: Annotated[float | None, typer.Option(help="The most that the items may cost together.")] = None,
    level: Level = 0.9,
    segment: Segment = None,
) -> None:
    """The K items that together reach the most people: five, or as many as the budget buys."""
    _run(context)


@app.command("next")
def next_overlaps(
    context: typer.Context,
    size: Size = None,
    top: Top = None,
    among: Among = None,
    level: Level = 0.9,
    segment: Segment = None,
) -> None:
    """The K overlaps, by default ten, that are most worth measuring."""
    _run(context)


@app.command()
def table(
    context: typer.Context,
    names: Annotated[list[str], typer.Argument(help="One or more.", metavar="VARIABLES")],
    given: Annotated[list[str] | None, _items("For rates: of the one variable, at each level of these.")] = None,
    among: AmongLevels = None,
    by: By = None,
    level: Level = 0.9,
) -> None:
    """A crosstab's table of some variables."""
    _run(context)


@app.command()
def rates(
    context: typer.Context,
    variable: Variable = None,
    given: Given = None,
    among: AmongLevels = None,
    by: By = None,
    level: Level = 0.9,
) -> None:
    """How the people of each group divide by a crosstab's variable."""
    _run(context)


app.command("gaps", help="How far those rates differ between each two groups.")(rates)


@app.command()
def baselines(
    context: typer.Context,
    variable: Variable = None,
    given: Given = None,
    among: AmongLevels = None,
    level: Level = 0.9,
) -> None:
    """The areas' rates beside the classical ones, or an outcome's beside the survey's own."""
    _run(context)


@app.command()
def weights(context: typer.Context, by: By = None) -> None:
    """How many people each record stands for. The fit must have been made with --include-data."""
    _run(context)


@app.command()
def population(
    context: typer.Context,
    size: Size = None,
    seed: Annotated[int, typer.Option(help="Each gives another draw of the posterior.", min=0)] = 0,
) -> None:
    """A crosstab's synthetic population, a row a person; or a random K of them."""
    _run(context)


@app.command()
def recommend(
    context: typer.Context,
    label: Annotated[str | None, typer.Argument(help="Rows or columns; by default all.", metavar="[A,B]")] = None,
    size: Size = None,
    top: Top = None,
    among: Annotated[list[str] | None, _items("The only labels to recommend.")] = None,
    exclude: Annotated[list[str] | None, _items("Labels never to recommend.")] = None,
    by: Annotated[str | None, typer.Option(help="presence, value or both.")] = None,
    axis: Annotated[str | None, typer.Option(help="The label's axis, if several have it.")] = None,
    value: Annotated[str | None, typer.Option(help="The value to rank by.")] = None,
) -> None:
    """A block model's K best cells, by default ten, that each label does not have."""
    _run(context)


@app.command()
def clusters(context: typer.Context, axis: Axis = None, size: Size = None, top: Top = None) -> None:
    """A block model's clusters of an axis, or K coarser groups of them."""
    _run(context)


@app.command()
def blocks(context: typer.Context, clusters: Clusters = None, level: Level = 0.9) -> None:
    """A block model's blocks."""
    _run(context)


@app.command()
def hierarchy(context: typer.Context, axis: Axis = None) -> None:
    """How an axis's clusters merge into fewer, and how far the bound falls."""
    _run(context)


@app.command()
def effects(context: typer.Context, level: Level = 0.9) -> None:
    """What a block model's covariates add to a value."""
    _run(context)


@app.command()
def forecast(context: typer.Context, size: Size = None, top: Top = None, level: Level = 0.9) -> None:
    """A dynamic block model's K likeliest cells at the next step, by default a hundred."""
    _run(context)


@app.command()
def impute(
    context: typer.Context,
    rows: Annotated[Path | None, typer.Option(help="A file of new rows to fill, in place of the table's own.")] = None,
    level: Annotated[float | None, typer.Option(help="Adds intervals of this level.")] = None,
    draws: Annotated[int | None, typer.Option(help="So many tables of draws, one below the other.", min=1)] = None,
) -> None:
    """An ordinary table with its holes filled."""
    _run(context)


@app.command()
def outliers(context: typer.Context, top: Top = None) -> None:
    """An ordinary table's most surprising cells, by default twenty."""
    _run(context)
