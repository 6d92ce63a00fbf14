"""Each kind of fit's tables and figures, and its printed summary."""

from pathlib import Path

import pandas as pd

from cobayes import analysis
from cobayes.analysis.drawing import save_plot
from cobayes.data.files.writing import write_csv
from cobayes.inference import AreaFit, BlockFit, CrosstabFit, PairFit
from cobayes.inference.blocks.results.outline import Outline
from cobayes.inference.blocks.results.profiles import in_words
from cobayes.models import FactorIRM


def write_pairs(
    result: PairFit, folder: Path, level: float = 0.9, top: int | None = None, include_data: bool = False
) -> str:
    """Write a co-occurrence fit, and return its summary."""
    folder.mkdir(exist_ok=True)
    table = result.pairs(top=top, level=level)
    write_csv(table, folder / "pairs.csv")
    if result.data.segments is not None:
        each = {label: result.pairs(top=top, level=level, segment=label) for label in result.data.segments.index}
        write_csv(pd.concat(each, names=["segment"]).reset_index("segment"), folder / "segments.csv")
    result.save(folder / "fit.nc", include_data=include_data)
    save_plot(folder / "lift.png", lambda ax: analysis.plot_lift(result, ax=ax))
    save_plot(folder / "pairs.png", lambda ax: analysis.plot_pairs(result, table.nlargest(20, "both"), ax=ax))
    largest = table.nlargest(5, "both")[["item_a", "item_b", "both", "both_low", "both_high", "lift"]]
    shown = largest.dropna(axis=1, how="all").round(2).to_string(index=False)
    return f"{result}\n\nThe largest of {len(table):,} pairs:\n{shown}\n"


def write_tables(result: CrosstabFit | AreaFit, folder: Path, level: float = 0.9, include_data: bool = False) -> str:
    """Write a crosstab fit, and return its summary."""
    folder.mkdir(exist_ok=True)
    tables = result.tables(level)
    write_csv(tables, folder / "tables.csv")
    result.save(folder / "fit.nc", include_data=include_data)
    save_plot(folder / "tables.png", lambda ax: analysis.plot_crosstab(result, ax=ax))
    shown = tables.nlargest(5, "count").round(1).to_string(index=False)
    summary = f"{result}\n\nThe largest of {len(tables):,} cells:\n{shown}\n"
    if not isinstance(result, AreaFit):
        return summary
    write_csv(result.tables(level, by=result.data.by), folder / "areas.csv")
    save_plot(folder / "rates.png", lambda ax: analysis.plot_rates(result, level=level, ax=ax))
    save_plot(folder / "flow.png", lambda ax: analysis.plot_flow(result, ax=ax))
    save_plot(folder / "areas.png", lambda ax: analysis.plot_areas(result, level=level, ax=ax))
    return f"{summary}\n{result.diagnose()}\n"


def write_blocks(result: BlockFit, folder: Path, level: float = 0.9) -> str:
    """Write a block model's fit, and return its summary."""
    folder.mkdir(exist_ok=True)
    data = result.data
    axes = [axis for axis in data.roles if axis in (data.moving or data.axes)]
    owners = [axis for axis in axes if axis in data.clusterings]
    clusters = pd.concat(
        {axis: result.clusters(axis).join(result.stability(axis)["stability"]) for axis in axes},
        names=["axis"],
    )
    write_csv(clusters.reset_index("axis"), folder / "clusters.csv")
    profiles = pd.concat({axis: result.profiles(axis) for axis in owners}, names=["axis"])
    write_csv(profiles := profiles.reset_index("axis"), folder / "profiles.csv")
    if isinstance(result.model, FactorIRM):
        factors = pd.concat({axis: result.factors(axis) for axis in axes}, names=["axis", "label"])
        write_csv(factors.reset_index(), folder / "factors.csv")
    blocks = result.blocks(level)
    write_csv(blocks, folder / "blocks.csv")
    result.save(folder / "fit.nc")
    story = in_words(profiles)
    if data.moving:
        moves = pd.concat({axis: result.moves(axis) for axis in owners}, names=["axis"]).reset_index("axis")
        write_csv(moves, folder / "moves.csv")
        save_plot(folder / "flow.png", lambda ax: analysis.plot_flow(result, ax=ax), (10.0, 6.0))
        story += f"\n\n{len(moves):,} move(s) over {len(data.labels[str(data.time)]):,} steps."
    if not isinstance(result.data, Outline):
        save_plot(folder / "matrix.png", lambda ax: analysis.plot_matrix(result, ax=ax))
    if result.data.absences:
        save_plot(folder / "blocks.png", lambda ax: analysis.plot_blocks(result, ax=ax))
    if result.data.value_names and f"{result.data.value_names[0]}_mean" in blocks:
        save_plot(folder / "values.png", lambda ax: analysis.plot_blocks(result, result.data.value_names[0], ax=ax))
    return f"{result}\n\n{story}\n\n{result.diagnose()}\n"
