"""What a report says and shows of a block model."""

import textwrap
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import norm

from cobayes.data import Relations
from cobayes.data.core.pages import Part, table
from cobayes.data.outline import Outline
from cobayes.inference.core.diagnosis import one_cluster
from cobayes.inference.report.block_plots import plot_blocks, plot_matrix
from cobayes.inference.report.drawing import Figure
from cobayes.inference.report.flow import plot_moves
from cobayes.inference.report.hierarchy import is_quick, level_in_words, plot_hierarchy

SUBJECT = "What belongs together"
_SHOWN_CLUSTERS, _SHOWN_FEATURES = 6, 3


def _short(number: float) -> str:
    return f"{number:.2g}" if abs(number) < 1 else f"{number:.4g}"


def _largest_clusters(profiles: pd.DataFrame) -> pd.DataFrame:
    """Of one axis, with the features that differ from the rest by more than chance gives."""
    least, rows = norm.isf(0.025 / len(profiles)), []
    for cluster, own in profiles.groupby("cluster"):
        telling = own[own["z"].astype(float).abs() > least][:_SHOWN_FEATURES].itertuples()
        apart = "; ".join(f"{row.feature} {_short(row.inside)} against {_short(row.outside)}" for row in telling)
        rows.append((cluster, *own.iloc[0][["size", "typical"]], apart))
    return pd.DataFrame(rows, columns=["cluster", "size", "such as", "set apart by"])


def in_words(profiles: pd.DataFrame) -> str:
    """The largest clusters of each ``axis``."""
    lines = []
    for axis, own in profiles.groupby("axis", sort=False):
        clusters = _largest_clusters(own)
        if len(clusters) == 1:
            lines.append(one_cluster(axis))
            continue
        part = f"the largest {_SHOWN_CLUSTERS} of " * (len(clusters) > _SHOWN_CLUSTERS)
        lines.append(f"{axis}, {part}{len(clusters)} clusters:")
        for cluster, size, typical, apart in clusters[:_SHOWN_CLUSTERS].itertuples(index=False):
            lines.append(f"  {cluster}: {size:,}, such as {textwrap.shorten(typical, 90, placeholder=' ...')}")
            lines += [f"     {apart}"] * bool(apart)
    return "\n".join(lines)


def findings(result: Any, level: float) -> list[Part]:
    """Each clustering's largest clusters."""
    parts, data = list[Part](), Relations.of(result.data)
    for axis in data.moving or data.clusterings:
        shown, stability = _largest_clusters(result.profiles(axis)), result.stability(axis)["stability"].mean()
        if len(shown) == 1:
            parts.append(one_cluster(axis))
            continue
        text = f"{axis}: {len(data.labels[axis]):,} labels in {len(shown)} clusters."
        if not np.isnan(stability):
            text += f" Another start keeps, on average, {stability:.0%} of a label's companions"
            text += "." if stability >= 0.8 else ", so read these as one of several ways to divide them."
        text += level_in_words(result, axis) if is_quick(result) else ""
        if data.moving:
            text += f" There are {len(result.moves(axis)):,} move(s); a label counts in each cluster that it was in."
        if result.kind == "blocks" or axis == "row":
            shown.loc[shown["size"] == 1, ["such as", "set apart by"]] = (
                "(not named)",
                "",
            )  # its blocks are one label's own entries
        parts += [text, table(shown if shown["set apart by"].any() else shown.iloc[:, :3], most=8)]
    for name, relation in data.items():
        if not relation.covariates.empty:
            text = f"What one unit of each covariate adds{name and f' in {name}'}, with its {level:.0%} interval."
            parts += [text, table(result.effects(level, relation=name or None), most=50)]
    return parts


def figures(result: Any, level: float) -> dict[str, Figure]:
    """By the names of their files."""
    data, found = Relations.of(result.data), {}
    for name in data:
        for kind, figure in _of_one(result[name] if name else result, level).items():
            found[f"{name}-{kind}" if name else kind] = figure._replace(
                caption=f"{name and name + '. '}{figure.caption}"
            )
    for number, axis in enumerate((data.moving or data.clusterings) if is_quick(result) else (), 1):
        if len(result.hierarchy(axis)) > 1:
            draw = partial(lambda axis, ax: plot_hierarchy(result, axis, ax=ax), axis)
            found[f"hierarchy-{number}"] = Figure(f"How the clusters of {axis} merge into fewer.", draw, (8.0, 5.0))
    return found


def _of_one(result: Any, level: float) -> dict[str, Figure]:
    data, found, blocks = result.data, {}, result.blocks(level)
    has_groups = blocks.filter(regex="_cluster$").to_numpy().any()
    if has_groups and data.absences:
        caption = "How likely a cell is to be present, for each two clusters. Like clusters are adjacent."
        found["blocks"] = Figure(caption, lambda ax: plot_blocks(result, level=level, ax=ax))
    if has_groups and data.value_names and f"{data.value_names[0]}_mean" in blocks:
        caption = f"The mean {data.value_names[0]} of the present cells, for each two clusters."
        found["values"] = Figure(caption, lambda ax: plot_blocks(result, data.value_names[0], level=level, ax=ax))
    if has_groups and data.moving:
        found["flow"] = Figure("How labels move between clusters.", lambda ax: plot_moves(result, None, ax), (10, 6))
    if not isinstance(data, Outline):
        found["matrix"] = Figure("", lambda ax: plot_matrix(result, ax=ax), shows_entries=True)
    return found


def calls(result: Any) -> list[str]:
    """Some to try next."""
    data = result.data
    found = [f"result.clusters({data.axes[0]!r})", f"result.profiles({data.axes[0]!r})"]
    if Relations.of(data).moving:
        found.append("result.moves()")
    if isinstance(data, Relations):
        name = next(iter(data))
        return [*found, f"result[{name!r}].blocks()", f"analysis.plot_blocks(result[{name!r}])"]
    found.append("result.blocks()")
    if not isinstance(data, Outline):
        axis = (data.moving or data.axes)[0]
        labels = data.labels[axis][:1]
        label = labels.tolist()[0] if labels.dtype.kind in "iuf" else labels.astype(str)[0]
        found.append(f"result.recommend({label!r}, k=5, axis={axis!r})")
    return [*found, "analysis.plot_blocks(result)"]
